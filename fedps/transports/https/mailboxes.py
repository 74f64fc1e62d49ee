"""What the server holds for each party, and the route that empties and fills it.

All of this runs on one event loop, so it needs no lock.
"""

import asyncio
import hashlib
import math
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from fedps.protocol.messages import SERVER, VERSION
from fedps.protocol.schema import quoted
from fedps.sites.roster import Terms
from fedps.transports.https import wire
from fedps.transports.https.wire import Delivery, Ticket

# For each party's requests that bring no reply which is due.
_REQUESTS_PER_SECOND, _BURST = 20, 200
_LINGER_SECONDS = 5.0
_MOST_READERS = 2
_EXCUSES = {"stopped": "was stopped", "deadline": "has reached its own --deadline"}


class Overdue(TimeoutError):
    """The run has reached its deadline."""


class _Rejected(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


@dataclass
class _Mailbox:
    """`message` is the last of those `sent`. With a `failure`, the party is out of the run.

    `moved_at` is when bytes of that message or of its reply last moved. `waited` adds up the
    seconds that its replies have taken.
    """

    process: bytes | None = None
    sent: int = 0
    message: bytes = b""
    reply: bytes | None = None
    failure: str = ""
    has_left: bool = False
    readers: list[asyncio.Timeout] = field(default_factory=list)
    moved_at: float = 0.0
    waited: float = 0.0
    allowance: float = _BURST
    counted_at: float = field(default_factory=time.monotonic)


class Mailboxes:
    def __init__(
        self, terms: Terms, timeout: float, deadline: float, say: Callable[[str], None]
    ) -> None:
        self._terms, self._timeout, self._deadline, self._say = terms, timeout, deadline, say
        self._run_began = self._round_began = math.inf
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
        self._run_began = time.monotonic()

    async def exchange(self, messages: Mapping[str, bytes]) -> dict[str, bytes]:
        boxes = {name: self._boxes[name] for name in messages if not self._boxes[name].failure}
        self._round_began = time.monotonic()
        self._check_deadline([])
        for name, box in boxes.items():
            box.sent += 1
            box.message = messages[name]
            box.reply = None
            box.moved_at = self._round_began
        self._changed()

        def awaited() -> list[str]:
            return [name for name, box in boxes.items() if box.reply is None and not box.failure]

        while awaited():
            silent_since = min(boxes[name].moved_at for name in awaited())
            wake_at = min(silent_since + self._timeout, self._run_began + self._deadline)
            await self._until(lambda: not awaited(), wake_at - time.monotonic())
            for name in awaited():
                if time.monotonic() >= boxes[name].moved_at + self._timeout:
                    self._drop(name, f'"{name}" did not answer within {self._timeout:g} seconds')
            if late := awaited():
                self._check_deadline(late)
        return {name: box.reply for name, box in boxes.items() if box.reply is not None}

    def _check_deadline(self, late: list[str]) -> None:
        now = time.monotonic()
        if now < self._run_began + self._deadline:
            return
        for name in late:
            self._boxes[name].waited += now - self._round_began
        slowest, box = max(self._boxes.items(), key=lambda item: item[1].waited)
        raise Overdue(
            f"the run has reached its deadline of {self._deadline:g} seconds. The slowest party "
            f'was "{slowest}", which took {box.waited:.0f} of them. Raise --deadline to allow more.'
        )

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
            box.waited += time.monotonic() - self._round_began
        if ticket.is_leaving:
            box.has_left = True
        if ticket.excuse is not None:
            self._excuse(ticket.name, ticket.excuse)
        self._changed()
        if not ticket.is_leaving:
            await self._until(lambda: self._news(box, ticket) is not None, wire.POLL_SECONDS)
        return self._response(box, self._news(box, ticket) or Delivery())

    def _response(self, box: _Mailbox, delivery: Delivery) -> Response:
        content = msgspec.msgpack.encode(delivery)
        if delivery.message is None:
            return Response(content)

        async def download() -> AsyncIterator[bytes]:
            for piece in wire.pieces(content):
                yield piece
                box.moved_at = time.monotonic()

        return StreamingResponse(download(), headers={"content-length": str(len(content))})

    def _excuse(self, name: str, excuse: wire.Excuse) -> None:
        """Until the run begins, a party may leave and come back."""
        if self._run_began < math.inf:
            self._drop(name, f'"{name}" {_EXCUSES[excuse]}')
        elif name in self._joined:
            self._joined.remove(name)
            self._boxes[name].process = None
            self._say(f'"{name}" {_EXCUSES[excuse]}. Waiting for it to join again.')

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
        if box.allowance < 1 and not self._is_due(box, ticket):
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
            rest = f" Waiting for {quoted(awaited)}." if awaited else ""
            self._say(f'"{name}" has joined.{rest}')

    def _is_due(self, box: _Mailbox, ticket: Ticket) -> bool:
        is_latest = box.process == ticket.process and 0 < ticket.received == box.sent
        return is_latest and ticket.length > 0 and box.reply is None and not box.failure

    async def _body(self, request: Request, box: _Mailbox, ticket: Ticket) -> bytes:
        body = bytearray()
        who = f'"{ticket.name}"'
        loop = asyncio.get_running_loop()
        silence = asyncio.timeout(self._timeout)
        # A connection that has gone silent must not keep the next try out.
        if len(box.readers) == _MOST_READERS:
            oldest = box.readers.pop(0)
            if not oldest.expired():
                oldest.reschedule(loop.time())
        box.readers.append(silence)
        try:
            async with silence:
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > ticket.length:
                        raise self._rejected(413, who, "its body is longer than it announced")
                    if silence in box.readers and not silence.expired():
                        silence.reschedule(loop.time() + self._timeout)
                    if self._is_due(box, ticket):
                        box.moved_at = time.monotonic()
        except (TimeoutError, ClientDisconnect):
            raise _Rejected(408, "the request was cut short") from None
        finally:
            if silence in box.readers:
                box.readers.remove(silence)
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
        box = self._boxes[name]
        if not box.failure:
            box.failure = failure
            self._say(f"{failure}.")
            self._changed()

    def _rejected(self, status: int, who: str, reason: str) -> _Rejected:
        line = f"Refused {who}: {reason}"
        if line not in self._said:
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
