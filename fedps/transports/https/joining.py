"""A site's end. It answers each message once, and repeats the same bytes until they arrive."""

import hashlib
import os
import ssl
import time
from collections.abc import Callable
from contextlib import suppress

import httpx
from msgspec.structs import replace

from fedps.deploy.member import Member
from fedps.deploy.roster import Terms
from fedps.protocol.messages import SERVER
from fedps.protocol.party import refusal
from fedps.protocol.requests import from_bytes
from fedps.protocol.schema import quoted
from fedps.transports.https import tls, wire
from fedps.transports.https.wire import Delivery, Ticket
from privacy import ProtocolError, Refused

_TRY_AGAIN = (408, 429, 500, 502, 503, 504)
_LAST_WORDS_SECONDS = 2.0


def address_of(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        if (parsed := httpx.URL(url)).scheme == "https" and parsed.host:
            return parsed.copy_with(path=wire.ROUTE)
    raise ValueError(f"the server's address must look like https://HOST:PORT, not {url!r:.100}")


def take_part(
    address: httpx.URL,
    terms: Terms,
    member: Member,
    wait: float,
    timeout: float,
    say: Callable[[str], None],
) -> None:
    """`wait` is for a server that is not up yet, and `timeout` for one that has gone silent."""
    context = tls.client_context(terms.credentials.roster[SERVER])
    try:
        client = httpx.Client(verify=context, headers={"accept-encoding": "identity"})
    except ImportError as error:
        raise ValueError(f"cannot use the proxy that the environment names: {error}") from None
    with client:
        link = _Link(client, address, terms, say)
        delivery = link.post(b"", wait)
        while not delivery.has_ended:
            try:
                reply = b"" if delivery.message is None else member.answer(delivery.message)
            except Exception as error:
                link.leave(refusal(error), min(timeout, wire.POLL_SECONDS))
                raise
            try:
                delivery = link.post(reply, timeout)
            except ConnectionError:
                if not member.has_results:
                    raise
                say("This site has its results, but did not hear whether the others have theirs.")
                return
        link.leave(b"", _LAST_WORDS_SECONDS)
    if delivery.failure:
        raise ConnectionAbortedError(f"the run has failed: {delivery.failure:.2000}")
    if terms.name in terms.clients and not member.has_results:
        raise ConnectionAbortedError("the server ended the run early")


class _Link:
    def __init__(
        self, client: httpx.Client, address: httpx.URL, terms: Terms, say: Callable[[str], None]
    ) -> None:
        self._client, self._address, self._terms, self._say = client, address, terms, say
        self._ticket = Ticket(terms.name, os.urandom(16), terms.digests)

    def post(self, body: bytes, patience: float, is_leaving: bool = False) -> Delivery:
        digest = hashlib.sha256(body).digest()
        ticket = replace(self._ticket, length=len(body), sha256=digest, is_leaving=is_leaving)
        headers = {wire.HEADER: wire.signed_ticket(ticket, self._terms.credentials)}
        deadline, pause, has_said = time.monotonic() + patience, 0.02, is_leaving
        while isinstance(delivery := self._try(headers, body, is_leaving), str):
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"the server at {self._address.netloc.decode()} has been out of reach for "
                    f"{patience:g} seconds: {delivery}"
                )
            if not has_said and (pause >= 1 or not ticket.joined):
                self._say(f"Waiting for the server: {delivery}")
                has_said = True
            time.sleep(pause)
            pause = min(2 * pause, 1)
        if delivery.joined:
            self._say(f"Joined so far: {quoted(delivery.joined, most=30):.2000}")
        received = ticket.received + (delivery.message is not None)
        joined = len(delivery.joined) or ticket.joined
        self._ticket = replace(self._ticket, received=received, joined=joined)
        return delivery

    def leave(self, body: bytes, patience: float) -> None:
        with suppress(ConnectionError, Refused, ProtocolError):
            self.post(body, patience * bool(body), is_leaving=True)

    def _try(self, headers: dict[str, str], body: bytes, is_leaving: bool) -> Delivery | str:
        """The server's answer, or why it is worth trying again."""
        seconds = _LAST_WORDS_SECONDS if is_leaving else 2 * wire.POLL_SECONDS
        content = bytearray()
        try:
            with self._client.stream(
                "POST", self._address, content=body, headers=headers, timeout=seconds
            ) as response:
                for chunk in response.iter_raw():
                    content += chunk
                    if len(content) > wire.MAX_DELIVERY_BYTES:
                        raise ProtocolError("the server's message is over the limit")
        except httpx.TransportError as error:
            if _is_about_the_certificate(error):
                raise Refused(
                    f"{self._address.netloc.decode()} showed a certificate that the server's key "
                    f"on the roster did not sign, so nothing was sent. Check the address and "
                    f"that line, and that no proxy opens TLS."
                ) from None
            return str(error) or type(error).__name__
        if response.is_success:
            return from_bytes(bytes(content), Delivery)
        reason = content[:500].decode(errors="replace")
        if response.status_code in _TRY_AGAIN:
            return reason
        raise Refused(f'the server refuses "{self._terms.name}": {reason}')


def _is_about_the_certificate(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
