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
from privacy.quorum import check_count, threshold_quorum
from privacy.vector import Vector, packed_size


@dataclass(frozen=True)
class Plain(Mechanism):
    """No protection: clients send their vectors in clear, and the server reads each one.

    Parameters
    ----------
    threshold : int, optional
        The first sum goes on while this many clients remain. It must be more than half of them. By
        default every client must answer.

    Raises
    ------
    ValueError
        For a value that an option cannot take.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.preprocessing import StandardScaler
    >>> import fedps
    >>> parts = [np.array([[1.0], [3.0]]), np.array([[8.0]])]
    >>> fedps.Federation(parts, privacy=fedps.Plain()).fit(StandardScaler()).mean_
    array([4.])
    """

    threshold: int | None = None

    inner_products = "dealer"

    def __post_init__(self) -> None:
        check_count("threshold", self.threshold, 1)

    @property
    def hides_inputs(self) -> bool:
        return False

    @property
    def packs_bits(self) -> bool:
        return type(self) is Plain

    def admits(self, run: Mechanism) -> bool:
        return type(self) is Plain or super().admits(run)

    def quorum(self, n_clients: int) -> int:
        return threshold_quorum(self.threshold, n_clients)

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
        replies = {name: replies[name] for name in self.cohort}
        return Total(add_replies(request, replies).integers(), self.cohort)


def add_replies(request: Request, replies: Mapping[str, bytes]) -> Vector:
    """The sum of packed vectors, with an error that names whoever sent the wrong length."""
    size = packed_size(request.blocks)
    check_lengths(replies, size)
    return Vector(request.blocks, bytes(size)).combine(plus=replies.values())


def check_lengths(replies: Mapping[str, bytes], size: int) -> None:
    for name, reply in replies.items():
        if len(reply) != size:
            raise ProtocolError(f'client "{name}" sent {len(reply)} bytes; {size} were expected')
