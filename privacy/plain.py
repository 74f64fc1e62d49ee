"""No protection: the baseline that the other mechanisms are measured against."""

from collections.abc import Mapping
from dataclasses import dataclass

from privacy.errors import ProtocolError
from privacy.mechanism import (
    Aggregator,
    Contributor,
    Exchange,
    Mechanism,
    Request,
    Round,
    Seat,
    Session,
    Total,
)
from privacy.vector import Vector


@dataclass(frozen=True)
class Plain(Mechanism):
    """Clients send their vectors in clear, and the server reads each one."""

    @property
    def hides_inputs(self) -> bool:
        return False

    def contributor(self, seat: Seat) -> Contributor:
        return _PlainContributor(seat)

    def aggregator(self, session: Session, introductions: Mapping[str, bytes]) -> Aggregator:
        return _PlainAggregator(session, introductions)


class _PlainContributor(Contributor):
    def contribute(self, request: Request, vector: Vector, message: bytes) -> bytes:
        return vector.data


class _PlainAggregator(Aggregator):
    def sum(self, request: Request) -> Exchange[Total]:
        replies = yield Round(dict.fromkeys(self.cohort, b""), collect=True)
        self.settle(replies)
        return Total(add_replies(request, replies).integers(), self.cohort)


def add_replies(request: Request, replies: Mapping[str, bytes]) -> Vector:
    """The sum of packed vectors, with an error that names whoever sent the wrong length."""
    size = sum(block.nbytes for block in request.blocks)
    for name, reply in replies.items():
        if len(reply) != size:
            raise ProtocolError(f'client "{name}" sent {len(reply)} bytes; {size} were expected')
    return Vector(request.blocks, bytes(size)).combine(plus=list(replies.values()))
