"""Server-side programs: generators that yield a round's requests and receive their answers."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from fedps.protocol.disclosures import Disclosure
from fedps.protocol.requests import ClientTask, Derivation, Query

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class View:
    """The name of a table that each client can make for itself from what it holds."""

    derivation: Derivation | None = None
    parents: tuple["View", ...] = ()


OWN_TABLE = View()


@dataclass(frozen=True)
class Ask:
    """A query to sum. Its answer is the total; `note.rho` is what it spends under DP."""

    view: View
    query: Query
    note: Disclosure

    @property
    def noise_rho(self) -> float | None:
        """The ρ that sets the noise. A sum over a sample spends less than that."""
        multiplier = self.note.noise_multiplier
        return self.note.rho if multiplier is None else 0.5 / multiplier**2


@dataclass(frozen=True)
class Dispatch:
    """Client tasks by client. Its answer is their replies by client."""

    view: View
    client_tasks: Mapping[str, ClientTask]
    step: str = ""


@dataclass(frozen=True)
class ShareKey:
    """Has a client deal the key that all clients share. It fails if that client is lost."""


@dataclass(frozen=True)
class Consult:
    """A message for one of the mechanism's helpers. Its answer is the helper's reply."""

    helper: str
    message: bytes


Steps = Generator[list[Ask | Dispatch | ShareKey | Consult], list[Any], T]


def together(*programs: Steps[Any]) -> Steps[list[Any]]:
    """Run statistics side by side, so that they share their rounds.

    Parameters
    ----------
    *programs : generators
        Statistics of a `Table`, or your own generators that use them.

    Returns
    -------
    list
        With `yield from`: their results, in order. An error in any of them ends all.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.base import BaseEstimator
    >>> import fedps
    >>> class Summary(BaseEstimator):
    ...     pass
    >>> @fedps.fits(Summary)
    ... def fit(unfitted, table):
    ...     ends, n_rows = yield from fedps.together(table.extremes(), table.row_count())
    ...     return {"high_": ends[1], "n_rows_": n_rows}
    >>> parts = [np.array([[1.0], [3.0]]), np.array([[8.0]])]
    >>> fitted = fedps.Federation(parts).fit(Summary())
    >>> fitted.high_, fitted.n_rows_
    (array([8.]), 3)
    """
    results: list[Any] = [None] * len(programs)
    answers: dict[int, Any] = dict.fromkeys(range(len(programs)))
    while True:
        batches = {}
        for position, answer in answers.items():
            try:
                batches[position] = programs[position].send(answer)
            except StopIteration as finished:
                results[position] = finished.value
        if not batches:
            return results
        replies = iter((yield [request for batch in batches.values() for request in batch]))
        answers = {position: [next(replies) for _ in batch] for position, batch in batches.items()}


def done(value: T) -> Steps[T]:
    """A program that needs no round."""
    yield from ()
    return value
