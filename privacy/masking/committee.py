"""Sums under masks that clients share with a few helpers, who return only the masks' total."""

from collections.abc import Mapping
from dataclasses import dataclass

from privacy.masking.helpers import (
    HelpedAggregator,
    HelpedContributor,
    SumHelper,
    check_names,
    heading,
)
from privacy.mechanism import (
    Aggregator,
    Contributor,
    Exchange,
    Mechanism,
    Party,
    Request,
    Round,
    Seat,
    Session,
    Total,
)
from privacy.plain import add_replies
from privacy.quorum import check_count, check_quorum, threshold_quorum, waits_as_long
from privacy.vector import Vector

MAX_MEMBERS = 1000


@dataclass(frozen=True)
class Committee(Mechanism):
    """Clients hide their vectors under masks that only a whole committee of helpers can remove.

    Each client adds one mask for each member, and each member gives the server the total of its
    masks. A client's vector stays hidden unless the server and all members collude. A client's
    work does not grow with the number of clients. A lost member ends the session.

    Parameters
    ----------
    members : int, default=3
        The number of helpers, from 1 to 1,000. They are called "member-0", "member-1" and so on.
    threshold : int, optional
        The first sum goes on while this many clients remain, at no extra cost. It must be more
        than half of them. By default every client must answer.

    Raises
    ------
    ValueError
        If an option is not a whole number in its range.

    Examples
    --------
    >>> from privacy import Committee, secure_sum
    >>> secure_sum([[1, 2], [10, 20], [100, 200]], Committee(members=2)).tolist()
    [111, 222]
    """

    members: int = 3
    threshold: int | None = None

    def __post_init__(self) -> None:
        if type(self.members) is not int or not 1 <= self.members <= MAX_MEMBERS:
            raise ValueError(
                f"members must be an int from 1 to {MAX_MEMBERS}, not {self.members!r}"
            )
        check_count("threshold", self.threshold, 2)

    @property
    def helpers(self) -> tuple[str, ...]:
        return tuple(f"member-{i}" for i in range(self.members))

    @property
    def packs_bits(self) -> bool:
        return type(self) is Committee

    def admits(self, run: Mechanism) -> bool:
        run = run.carrier
        if type(run) is not Committee or type(self) is not Committee:
            return super().admits(run)
        # A larger committee includes the smaller one, and one honest member is enough.
        return run.members >= self.members and waits_as_long(run.threshold, self.threshold)

    def quorum(self, n_clients: int) -> int:
        return threshold_quorum(self.threshold, super().quorum(n_clients))

    def disclosures(self, session: Session) -> list[tuple[str, str]]:
        learned = (
            "clients' public keys, who is in the cohort, and each sum's shape and a digest of its "
            "query, against which it can test guesses such as class names; all members together "
            "with the server could read every client's share"
        )
        return [
            ("server", "each party's public key, and each member's total of its masks"),
            *((name, learned) for name in self.helpers),
        ]

    def contributor(self, seat: Seat) -> Contributor:
        check_quorum(self, seat.session)
        return _CommitteeContributor(seat, self.helpers)

    def aggregator(self, session: Session, introductions: Mapping[str, bytes]) -> Aggregator:
        check_quorum(self, session)
        check_names("Committee", self.helpers, session)
        return _CommitteeAggregator(session, introductions, self.helpers)

    def helper(self, seat: Seat) -> Party:
        check_quorum(self, seat.session)
        return SumHelper(seat) if seat.name in self.helpers else super().helper(seat)


class _CommitteeContributor(HelpedContributor):
    def __init__(self, seat: Seat, members: tuple[str, ...]) -> None:
        super().__init__(seat)
        self._members = members

    def contribute(self, request: Request, vector: Vector, message: bytes) -> bytes:
        return self.masked(request, vector, self._members, message).data


class _CommitteeAggregator(HelpedAggregator):
    def __init__(
        self, session: Session, introductions: Mapping[str, bytes], members: tuple[str, ...]
    ) -> None:
        super().__init__(session, introductions, members)
        self.check_introductions(members)

    def sum(self, request: Request) -> Exchange[Total]:
        replies = yield Round(self.for_clients(), collect=True)
        self.settle(replies)
        masked = add_replies(request, {name: replies[name] for name in self.cohort})

        message = heading(request, self.session, set(self.cohort)) + self.order(request)
        answers = yield Round(dict.fromkeys(self.helpers, message))
        self.require_helpers(answers, "nobody else can remove a member's masks")
        masks = add_replies(request, {name: answers[name] for name in self.helpers})
        return Total((masked - masks).integers(), self.cohort)
