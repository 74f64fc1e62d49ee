"""Which proxy a site goes through, and what to do when it refuses."""

import ipaddress
from urllib.request import getproxies

import httpx

_WORTH_ANOTHER_TRY = (408, 429)


def proxy_for(address: httpx.URL) -> str | None:
    """From the environment. httpx would read it too, but fails on IPv6 ranges and brackets."""
    settings = getproxies()
    proxy = settings.get("https") or settings.get("all")
    exempt = settings.get("no", "").lower().replace(",", " ").split()
    if not proxy or any(_covers(entry, address) for entry in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, address: httpx.URL) -> bool:
    """An entry of NO_PROXY is *, a domain, an address or a range, and may have a port."""
    entry = entry.rpartition("://")[2]
    host, _, port = entry.rpartition(":")
    # The last group of a bare IPv6 address is no port.
    if not port.isdecimal() or not host or (":" in host and not host.endswith("]")):
        host = entry
    elif int(port) != (address.port or 443):
        return False
    host = host.replace("[", "").replace("]", "")
    try:
        return ipaddress.ip_address(address.host) in ipaddress.ip_network(host, strict=False)
    except ValueError:
        return host == "*" or f".{address.host}".endswith("." + host.lstrip("*."))


def lasting_refusal(error: httpx.ProxyError, address: httpx.URL) -> str | None:
    """The cause and the way out, unless trying again could help."""
    # httpx gives the proxy's status only as the start of its message.
    code = str(error)[:3]
    if not code.isdecimal() or not 400 <= int(code) < 500 or int(code) in _WORTH_ANOTHER_TRY:
        return None
    if int(code) == httpx.codes.PROXY_AUTHENTICATION_REQUIRED:
        return (
            f"the proxy wants a valid user name and password ({error!s:.100}). Set "
            f"HTTPS_PROXY=http://USER:PASSWORD@HOST:PORT, or list the server in NO_PROXY."
        )
    refusal = f"the proxy will not connect to {address.netloc.decode()} ({error!s:.100})"
    if address.port is None:
        return f"{refusal}. Have it allow that address, or list the server in NO_PROXY."
    return (
        f"{refusal}. Many proxies allow only port 443: run `fedps serve --port 443`, or have the "
        f"proxy allow port {address.port}, or list the server in NO_PROXY."
    )
