"""A site's end. It answers each message once, and repeats the same bytes until they arrive."""

import hashlib
import math
import os
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import httpx
from msgspec.structs import replace

from fedps.protocol.messages import SERVER
from fedps.protocol.party import refusal
from fedps.protocol.requests import from_bytes
from fedps.protocol.schema import quoted
from fedps.sites.member import Member
from fedps.sites.roster import Terms
from fedps.transports.https import tls, wire
from fedps.transports.https.proxies import lasting_refusal, proxy_for
from fedps.transports.https.wire import Delivery, Ticket
from privacy import ProtocolError, Refused

_TRY_AGAIN = (408, 429, 500, 502, 503, 504)
_LAST_WORDS_SECONDS = 2.0
# A run lives in the server's memory, so it has ended if its port stays closed. This much time
# lets a tunnel restart.
_CLOSED_SECONDS = 10.0
# What the network may still hold of a body once it is written, and how slowly that may drain.
_BUFFERED_BYTES, _BYTES_PER_SECOND = 2**23, 2**14


class _Setback(NamedTuple):
    """Why a request is worth another try."""

    reason: str
    is_port_closed: bool = False


def address_of(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(url)
        if parsed.scheme == "https" and parsed.host:
            return parsed.copy_with(path=wire.ROUTE)
    raise ValueError(f"the server's address must look like https://HOST:PORT, not {url!r:.100}")


def take_part(
    address: httpx.URL,
    terms: Terms,
    member: Member,
    wait: float,
    timeout: float,
    say: Callable[[str], None],
    deadline: float = wire.DEADLINE_SECONDS,
) -> None:
    """`wait` is for a server that is not up yet, and `timeout` for one that has gone silent.

    `deadline` is for the whole run, from this site's first message.
    """
    with _client_for(address, terms) as client:
        link = _Link(client, address, terms, say)
        try:
            delivery = _answer_all(link, member, wait, timeout, deadline)
        except (KeyboardInterrupt, SystemExit):
            say("This site was stopped. Telling the server.")
            link.leave(excuse="stopped")
            raise
        except ConnectionError:
            if not member.has_results:
                raise
            say("This site has its results, but did not hear whether the others have theirs.")
            return
        link.leave()
    if delivery.failure:
        raise ConnectionAbortedError(f"the run has failed: {delivery.failure:.2000}")
    if terms.name in terms.clients and not member.has_results:
        raise ConnectionAbortedError("the server ended the run early")


def _client_for(address: httpx.URL, terms: Terms) -> httpx.Client:
    context = tls.client_context(terms.credentials.roster[SERVER])
    headers = {"accept-encoding": "identity"}
    proxy = proxy_for(address)
    try:
        return httpx.Client(verify=context, headers=headers, proxy=proxy, trust_env=False)
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        raise ValueError(f"cannot use the proxy that the environment names: {error}") from None


def _answer_all(
    link: "_Link", member: Member, wait: float, timeout: float, deadline: float
) -> Delivery:
    """The server's last delivery."""
    delivery = link.post(b"", wait)
    ends_at = math.inf
    while not delivery.has_ended:
        if time.monotonic() > ends_at and not member.has_results:
            link.leave(excuse="deadline")
            raise TimeoutError(
                f"the run has reached this site's deadline of {deadline:g} seconds. Raise "
                f"--deadline to allow more."
            )
        reply = b""
        if delivery.message is not None:
            ends_at = min(ends_at, time.monotonic() + deadline)
            try:
                reply = member.answer(delivery.message)
            except Exception as error:
                link.leave(refusal(error), min(timeout, wire.POLL_SECONDS))
                raise
        delivery = link.post(reply, timeout)
    return delivery


class _Link:
    def __init__(
        self, client: httpx.Client, address: httpx.URL, terms: Terms, say: Callable[[str], None]
    ) -> None:
        self._client, self._address, self._terms, self._say = client, address, terms, say
        self._ticket = Ticket(terms.name, os.urandom(16), terms.digests)
        self._is_direct = proxy_for(address) is None

    def post(
        self,
        body: bytes,
        patience: float,
        is_leaving: bool = False,
        excuse: wire.Excuse | None = None,
    ) -> Delivery:
        ticket = replace(self._ticket, length=len(body), sha256=hashlib.sha256(body).digest())
        ticket = replace(ticket, is_leaving=is_leaving, excuse=excuse)
        headers = {
            wire.HEADER: wire.signed_ticket(ticket, self._terms.credentials),
            "content-length": str(len(body)),
        }
        timeout = _LAST_WORDS_SECONDS if is_leaving else _time_for(body, patience)
        failing_since = math.inf
        pause = 0.02
        has_said = is_leaving
        delivery = self._try(headers, body, timeout)
        while isinstance(delivery, _Setback):
            # Counted from here, so that a long upload which breaks still gets its next try.
            failing_since = min(failing_since, time.monotonic())
            failing_for = time.monotonic() - failing_since
            server = f"the server at {self._address.netloc.decode()}"
            if delivery.is_port_closed and ticket.joined and failing_for >= _CLOSED_SECONDS:
                raise ConnectionError(f"{server} has stopped, and the run with it")
            if failing_for >= patience:
                raise ConnectionError(
                    f"{server} has been out of reach for {patience:g} seconds: {delivery.reason}"
                )
            if not has_said and (pause >= 1 or not ticket.joined):
                self._say(f"Waiting for the server: {delivery.reason}")
                has_said = True
            time.sleep(pause)
            pause = min(2 * pause, 1)
            delivery = self._try(headers, body, timeout)
        if delivery.joined and not is_leaving:
            self._say(f"Joined so far: {quoted(delivery.joined, most=30):.2000}")
        received = ticket.received
        if delivery.message is not None:
            received += 1
        joined = len(delivery.joined) or ticket.joined
        self._ticket = replace(self._ticket, received=received, joined=joined)
        return delivery

    def leave(
        self, body: bytes = b"", patience: float = 0, excuse: wire.Excuse | None = None
    ) -> None:
        with suppress(ConnectionError, Refused, ProtocolError):
            self.post(body, patience, is_leaving=True, excuse=excuse)

    def _try(
        self, headers: dict[str, str], body: bytes, timeout: float | httpx.Timeout
    ) -> Delivery | _Setback:
        content = bytearray()
        try:
            with self._client.stream(
                "POST", self._address, content=wire.pieces(body), headers=headers, timeout=timeout
            ) as response:
                for chunk in response.iter_raw():
                    content += chunk
                    if len(content) > wire.MAX_DELIVERY_BYTES:
                        raise ProtocolError("the server's message is over the limit")
        except httpx.ProxyError as error:
            if problem := lasting_refusal(error, self._address):
                raise ConnectionRefusedError(problem) from None
            return _Setback(f"the proxy says {error!s:.200}")
        except httpx.TransportError as error:
            if _is_caused_by(error, ssl.SSLCertVerificationError):
                raise Refused(
                    f"{self._address.netloc.decode()} showed a certificate that the server's key "
                    f"on the roster did not sign, so nothing was sent. Check the address and "
                    f"that line, and that no proxy opens TLS."
                ) from None
            is_port_closed = self._is_direct and _is_caused_by(error, ConnectionRefusedError)
            return _Setback(str(error) or type(error).__name__, is_port_closed)
        if response.is_success:
            return from_bytes(bytes(content), Delivery)
        reason = content[:500].decode(errors="replace")
        if response.status_code in _TRY_AGAIN:
            return _Setback(reason)
        raise Refused(f'the server refuses "{self._terms.name}": {reason}')


def _time_for(body: bytes, patience: float) -> httpx.Timeout:
    """A site cannot see its reply move through the network's buffers, so it allows for them."""
    usual = 2 * wire.POLL_SECONDS
    if not body:
        return httpx.Timeout(usual)
    # A third of the patience leaves room for two more tries, if the connection is dead.
    slow = max(usual, patience / 3) + min(len(body), _BUFFERED_BYTES) / _BYTES_PER_SECOND
    return httpx.Timeout(usual, write=slow, read=slow)


def _is_caused_by(error: BaseException | None, kind: type[Exception]) -> bool:
    while error is not None and not isinstance(error, kind):
        error = error.__cause__ or error.__context__
    return error is not None
