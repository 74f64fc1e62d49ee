"""What the server holds for each party, and the route that empties and fills it.

All of this runs on one event loop, so it needs no lock.
"""

import asyncio
import hashlib
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response

from fedps.deploy.roster import Terms
from fedps.protocol.messages import SERVER, VERSION
from fedps.protocol.schema import quoted
from fedps.transports.https import wire
from fedps.transports.https.wire import Delivery, Ticket

# For each party's requests that bring no reply which is due.
_REQUESTS_PER_SECOND, _BURST = 20, 200
_LINGER_SECONDS = 5.0


class _Rejected(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


@dataclass
class _Mailbox:
    """`message` is the last of those `sent`. With a `failure`, the party is out of the run."""

    process: bytes | None = None
    sent: int = 0
    message: bytes = b""
    reply: bytes | None = None
    failure: str = ""
    has_left: bool = False
    readers: int = 0
    allowance: float = _BURST
    counted_at: float = field(default_factory=time.monotonic)


class Mailboxes:
    def __init__(self, terms: Terms, timeout: float, say: Callable[[str], None]) -> None:
        self._terms, self._timeout, self._say = terms, timeout, say
        self._boxes = {name: _Mailbox() for name in terms.credentials.roster if name != SERVER}
        self._joined: list[str] = []
        self._ending: Delivery | None = None
        self._said: set[str] = set()
        self._waiting: dict[asyncio.Future[None], Callable[[], bool]] = {}

    def cause(self, name: str) -> str:
        return self._boxes[name].failure

    async def gather(self, seconds: float) -> None:
        """Wait for everyone to join. Whoever has not by then is out."""
        await self._until(lambda: len(self._joined) == len(self._boxes), seconds)
        for name in self._boxes.keys() - self._joined:
            self._drop(name, f'"{name}" did not join within {seconds:g} seconds')

    async def exchange(self, messages: Mapping[str, bytes]) -> dict[str, bytes]:
        boxes = {name: self._boxes[name] for name in messages if not self._boxes[name].failure}
        for name, box in boxes.items():
            box.sent, box.message, box.reply = box.sent + 1, messages[name], None
        self._changed()
        await self._until(
            lambda: all(box.reply is not None or box.failure for box in boxes.values()),
            self._timeout,
        )
        for name, box in boxes.items():
            if box.reply is None and not box.failure:
                self._drop(name, f'"{name}" did not answer within {self._timeout:g} seconds')
        return {name: box.reply for name, box in boxes.items() if box.reply is not None}

    async def end(self, failure: str) -> None:
        """Tell everyone, and stay a moment for those whose request is lost."""
        self._ending = Delivery(has_ended=True, failure=failure)
        self._changed()
        present = [self._boxes[name] for name in self._joined]
        await self._until(lambda: all(b.has_left or b.failure for b in present), _LINGER_SECONDS)

    async def handle(self, request: Request) -> Response:
        try:
            ticket = self._admit(request.headers.get(wire.HEADER, ""))
            box = self._boxes[ticket.name]
            self._limit(box, ticket)
            self._recognise(box, ticket)
            body = await self._body(request, box, ticket)
        except _Rejected as rejection:
            # Closing leaves the rest of the body unread.
            return PlainTextResponse(rejection.reason, rejection.status, {"connection": "close"})
        if body and self._is_due(box, ticket):
            box.reply = body
        box.has_left |= ticket.is_leaving
        self._changed()
        if not ticket.is_leaving:
            await self._until(lambda: self._news(box, ticket) is not None, wire.POLL_SECONDS)
        return Response(msgspec.msgpack.encode(self._news(box, ticket) or Delivery()))

    def _admit(self, header: str) -> Ticket:
        ticket = wire.verified_ticket(header, self._terms.credentials)
        if ticket is None or ticket.name == SERVER:
            raise self._rejected(
                403, "a request", "its name and key are not on the server's roster"
            )
        who = f'"{ticket.name}"'
        if ticket.version != VERSION:
            versions = f"it speaks protocol version {ticket.version}, and the server {VERSION}"
            raise self._rejected(409, who, f"{versions}. Install the same release.")
        own = self._terms.digests
        if odd := [key for key in own if own[key] != ticket.digests.get(key)]:
            raise self._rejected(409, who, f"its recipe differs from the server's in {quoted(odd)}")
        if ticket.length > wire.MAX_REPLY_BYTES:
            raise self._rejected(413, who, f"a reply may have {wire.MAX_REPLY_BYTES:,} bytes")
        return ticket

    def _limit(self, box: _Mailbox, ticket: Ticket) -> None:
        now = time.monotonic()
        box.allowance = min(_BURST, box.allowance + (now - box.counted_at) * _REQUESTS_PER_SECOND)
        box.counted_at = now
        if box.readers > 1 or (box.allowance < 1 and not self._is_due(box, ticket)):
            raise self._rejected(429, f'"{ticket.name}"', "it sends too many requests")
        if not self._is_due(box, ticket):
            box.allowance -= 1

    def _recognise(self, box: _Mailbox, ticket: Ticket) -> None:
        """A process may take another's place only until the run begins."""
        name = ticket.name
        if box.process == ticket.process:
            return
        if ticket.received:
            raise _Rejected(410, "the server has restarted, and the run that it was in has ended")
        if box.sent or box.failure:
            self._drop(name, f'"{name}" restarted during the run, and lost the keys to its masks')
            raise _Rejected(410, box.failure)
        box.process, box.has_left = ticket.process, False
        if name not in self._joined:
            self._joined.append(name)
            awaited = [other for other in self._boxes if other not in self._joined]
            self._say(f'"{name}" has joined.' + f" Waiting for {quoted(awaited)}." * bool(awaited))

    def _is_due(self, box: _Mailbox, ticket: Ticket) -> bool:
        is_latest = box.process == ticket.process and 0 < ticket.received == box.sent
        return is_latest and ticket.length > 0 and box.reply is None and not box.failure

    async def _body(self, request: Request, box: _Mailbox, ticket: Ticket) -> bytes:
        body, who = bytearray(), f'"{ticket.name}"'
        box.readers += 1
        try:
            chunks = request.stream()
            async with asyncio.timeout(self._timeout):
                # A connection that has gone silent must not keep the next try out for long.
                while chunk := await asyncio.wait_for(anext(chunks), wire.POLL_SECONDS):
                    body += chunk
                    if len(body) > ticket.length:
                        raise self._rejected(413, who, "its body is longer than it announced")
        except (TimeoutError, ClientDisconnect):
            raise _Rejected(408, "the request was cut short") from None
        finally:
            box.readers -= 1
        if hashlib.sha256(body).digest() != ticket.sha256:
            raise _Rejected(408, "the request was damaged on its way")
        return bytes(body)

    def _news(self, box: _Mailbox, ticket: Ticket) -> Delivery | None:
        if box.failure:
            return Delivery(has_ended=True, failure=box.failure)
        if self._ending is not None:
            return self._ending
        if box.process != ticket.process:
            return Delivery(has_ended=True, failure="another process has joined under this name")
        joined = tuple(self._joined) if ticket.joined < len(self._joined) else ()
        if box.sent == ticket.received + 1:
            return Delivery(box.message, joined)
        return Delivery(joined=joined) if joined or box.sent > ticket.received else None

    def _drop(self, name: str, failure: str) -> None:
        if not (box := self._boxes[name]).failure:
            box.failure = failure
            self._say(f"{failure}.")
            self._changed()

    def _rejected(self, status: int, who: str, reason: str) -> _Rejected:
        if (line := f"Refused {who}: {reason}") not in self._said:
            self._said.add(line)
            self._say(line)
        return _Rejected(status, reason)

    async def _until(self, holds: Callable[[], bool], seconds: float) -> None:
        if holds():
            return
        future = asyncio.get_running_loop().create_future()
        self._waiting[future] = holds
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(future, seconds)
        finally:
            del self._waiting[future]

    def _changed(self) -> None:
        for future, holds in self._waiting.items():
            if not future.done() and holds():
                future.set_result(None)
