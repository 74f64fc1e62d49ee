"""The versions of the packages that a replay of the server's program depends on."""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import version

from fedps.protocol.schema import printable
from privacy import Refused

# A fit follows these wherever their minor versions differ.
_DECISIVE = ("fedps", "scikit-learn")
# These should change nothing but rounding.
_OTHERS = ("numpy", "scipy", "pandas")


@cache
def installed() -> dict[str, str]:
    return {package: version(package) for package in (*_DECISIVE, *_OTHERS)}


def check_versions(client: str, servers: Mapping[str, str]) -> None:
    """Refuse a replay that could go another way than an honest server's fit."""
    own = installed()
    odd = [name for name in _DECISIVE if _minor(own[name]) != _minor(servers.get(name, ""))]
    if odd:
        raise Refused(
            f'client "{client}" cannot replay the fit: {differences(servers, odd)}. Install the '
            f'same version everywhere, or set adversary = "passive" in the recipe.'
        )


def differences(servers: Mapping[str, str], packages: Iterable[str] | None = None) -> str:
    own = installed()
    return "; ".join(
        f"it has {name} {own[name]}, and the server {printable(servers.get(name, 'none')[:40])}"
        for name in packages or own
        if own[name] != servers.get(name)
    )


def _minor(release: str) -> list[str]:
    return release.split(".")[:2]
