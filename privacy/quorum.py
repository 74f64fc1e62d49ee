"""Checks of the counts that mechanisms take as options, and the quorum that a `threshold` sets."""

from privacy.errors import Refused
from privacy.mechanism import Mechanism, Session


def check_count(option: str, value: object, least: int) -> None:
    """Raise ValueError unless an option is None or a whole number of `least` or more."""
    if value is not None and (type(value) is not int or value < least):
        raise ValueError(f"{option} must be an int of at least {least}, not {value!r}")


def threshold_quorum(threshold: int | None, n_clients: int) -> int:
    """The fewest clients that a first sum may cover: all of them, unless a threshold is set."""
    if threshold is None:
        return n_clients
    # Two quorums must overlap, or each half of the clients could be told that the other is lost.
    if not n_clients // 2 < threshold <= n_clients:
        raise ValueError(
            f"threshold={threshold} does not suit {n_clients} clients: it must be more than half "
            f"of them and at most all. Choose from {n_clients // 2 + 1} to {n_clients}."
        )
    return threshold


def check_quorum(mechanism: Mechanism, session: Session) -> None:
    """Refuse a session that would reveal totals of fewer clients than the mechanism allows."""
    least = mechanism.quorum(len(session.clients))
    if session.quorum < least:
        raise Refused(f"{mechanism} needs a quorum of at least {least}, not {session.quorum}")


def waits_as_long(threshold: int | None, least: int | None) -> bool:
    """Whether a sum needs at least as many clients as with `least`. None stands for all."""
    return threshold is None or (least is not None and threshold >= least)
