"""Totals that clients who replay the fit must not see.

A client signs its reply without the blocks of such queries, and with a hash in their place. That is
what the server forwards, so other clients can add up the rest of the round and nothing more.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from fedps.protocol.messages import Answer, Body, Work
from fedps.protocol.requests import Query, unpack
from fedps.protocol.sums import block_for
from privacy import ProtocolError
from privacy.identity import digest


class WithheldQuery(Query):
    """Its total is meaningless at a client that replays. Read it only inside `Server.hint`."""


class Redaction:
    """Which bytes of the replies to one message are withheld."""

    def __init__(self, message: Body) -> None:
        tasks = message.queries if isinstance(message, Work) else ()
        queries = [unpack(task.request, Query) for task in tasks]
        self._blocks: Sequence[tuple[int, bool]] = [
            (block_for(query, None).nbytes, isinstance(query, WithheldQuery)) for query in queries
        ]
        self.is_needed = any(is_withheld for _, is_withheld in self._blocks)

    def redacted(self, reply: Body) -> Body:
        """The reply as it is signed and forwarded."""
        if not self.is_needed or not isinstance(reply, Answer):
            return reply
        if len(reply.mechanism) != sum(size for size, _ in self._blocks):
            raise ProtocolError("a total can be withheld only if each reply is one masked vector")
        shown, start = [], 0
        for size, is_withheld in self._blocks:
            if not is_withheld:
                shown.append(reply.mechanism[start : start + size])
            start += size
        # One of two clients knows the other's masks, so it could test guesses at an unsalted hash.
        withheld = digest("withheld", reply.salt, reply.mechanism)
        return replace(reply, mechanism=b"".join(shown), salt=b"", withheld=withheld)

    def padded(self, forwarded: Body) -> Body:
        """A forwarded reply with zeros for what is withheld, so that the rest can be added up."""
        if not self.is_needed or not isinstance(forwarded, Answer):
            return forwarded
        blocks, start = [], 0
        for size, is_withheld in self._blocks:
            if is_withheld:
                blocks.append(bytes(size))
            else:
                blocks.append(forwarded.mechanism[start : start + size])
                start += size
        return replace(forwarded, mechanism=b"".join(blocks))
