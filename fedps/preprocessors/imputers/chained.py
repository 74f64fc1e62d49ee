"""IterativeImputer's schedule: which column is regressed on which, and when to stop.

It knows nothing of where the columns are. A layout supplies that as a `Workspace`.
"""

import copy
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fedps.protocol.steps import Steps, together
from fedps.sklearn_compat.versions import SKLEARN

# scikit-learn gives every column at least this chance of being a neighbour.
_LEAST_CORRELATION = 1e-6


@dataclass(frozen=True)
class Visit:
    """One regression. `seed` is for drawing from its posterior, and None for using its mean."""

    column: int
    neighbours: tuple[int, ...]
    seed: int | None = None


class Workspace(Protocol):
    """A table whose gaps hold the current guesses."""

    def correlations(self) -> Steps[np.ndarray]:
        """Of all pairs of columns; NaN for a constant one."""

    def regress(self, visits: Sequence[Visit]) -> Steps[list[Any]]:
        """A model for each visit, from the rows that came with its column. It changes nothing."""

    def refill(self, visit: Visit, model: Any, opens_sweep: bool) -> Steps[None]:
        """Replace the column's guesses. With `opens_sweep`, first forget how far rows moved."""

    def has_settled(self, tolerance: float) -> Steps[bool]:
        """Whether each row's absolute changes in this sweep add up to less than `tolerance`."""


@dataclass(frozen=True)
class Chain:
    """The regressions in the order in which `transform` replays them."""

    links: list[tuple[Visit, Any]]
    sweeps: int


def run_chain(
    imputer: Any, workspace: Workspace, missing: np.ndarray, tolerance: float | None
) -> Steps[Chain]:
    """`missing` counts each column's gaps. With no `tolerance`, all `max_iter` sweeps are run."""
    has_missing = missing > 0
    nearest, affinity = imputer.n_nearest_features, None
    if nearest is not None and nearest < len(missing):
        affinity = _affinity((yield from workspace.correlations()))
    schedule = _Schedule(imputer, missing, affinity)
    links: list[tuple[Visit, Any]] = []

    def has_settled() -> Steps[bool]:
        if not tolerance:
            return False
        return not has_missing.any() or (yield from workspace.has_settled(tolerance))

    for sweep in range(imputer.max_iter):
        batches = list(_batches(schedule.sweep(), has_missing))
        for position, batch in enumerate(batches):
            if sweep and not position:
                # The verdict on a sweep shares a round with the first sums of the next.
                settled, models = yield from together(has_settled(), workspace.regress(batch))
                if settled:
                    return Chain(links, sweep)
            else:
                models = yield from workspace.regress(batch)
            links += zip(batch, models, strict=True)
            if has_missing[batch[-1].column]:
                yield from workspace.refill(batch[-1], models[-1], opens_sweep=not position)
        if tolerance and not has_missing.any():
            return Chain(links, 1)
    # The last verdict serves only the warning, which scikit-learn 1.10 no longer gives.
    if SKLEARN < (1, 10) and tolerance is not None and not (yield from has_settled()):
        message = "[IterativeImputer] Early stopping criterion not reached."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return Chain(links, imputer.max_iter)


def _batches(visits: list[Visit], has_missing: np.ndarray) -> Iterator[list[Visit]]:
    """Visits that see the same table, because only the last of them can change it."""
    batch = []
    for visit in visits:
        batch.append(visit)
        if has_missing[visit.column]:
            yield batch
            batch = []
    if batch:
        yield batch


def _affinity(correlations: np.ndarray) -> np.ndarray:
    """Column j holds each other column's chance of being picked as a neighbour of j."""
    strength = np.fmax(np.abs(correlations), _LEAST_CORRELATION)
    np.fill_diagonal(strength, 0)
    return strength / strength.sum(axis=0)


class _Schedule:
    """It draws in the order that scikit-learn does, so a `random_state` gives the pooled chain."""

    def __init__(self, imputer: Any, missing: np.ndarray, affinity: np.ndarray | None) -> None:
        self._imputer, self._missing, self._affinity = imputer, missing, affinity
        self._random = check_random_state(copy.deepcopy(imputer.random_state))
        # scikit-learn draws one order that it never uses.
        self._order()

    def sweep(self) -> list[Visit]:
        return [Visit(j, self._neighbours(j), self._seed()) for j in self._order().tolist()]

    def _order(self) -> np.ndarray:
        order, missing = self._imputer.imputation_order, self._missing
        columns = np.flatnonzero((missing > 0) | (not self._imputer.skip_complete))
        if order == "random":
            self._random.shuffle(columns)
        elif order in ("ascending", "descending"):
            columns = columns[np.argsort(missing[columns], kind="stable")]
        return columns[::-1] if order in ("arabic", "descending") else columns

    def _neighbours(self, column: int) -> tuple[int, ...]:
        width = len(self._missing)
        if self._affinity is None:
            return tuple(j for j in range(width) if j != column)
        count, chances = self._imputer.n_nearest_features, self._affinity[:, column]
        return tuple(self._random.choice(width, count, replace=False, p=chances).tolist())

    def _seed(self) -> int | None:
        if not self._imputer.sample_posterior:
            return None
        return int(self._random.randint(2**63, dtype=np.int64))
