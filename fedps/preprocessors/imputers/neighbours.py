"""Nearest donors of missing cells, and the values that they give. Nothing here sends anything.

Donors that tie for the last places share them: each such place holds the mean of their values.
That is the average over all ways to break the tie, so the order of rows never matters.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

# Squared differences of such values, summed over any number of columns, stay finite.
MAX_MAGNITUDE = 1e150
# The number of distances that a search holds at a time.
BLOCK = 2**20

Metric = Callable[[np.ndarray, np.ndarray], float]


@dataclass(frozen=True)
class Neighbours:
    """A row of places for each cell, nearest first. A vacant place is infinitely far away.

    `ties` counts the donors that share the places at the row's last distance.
    """

    distances: np.ndarray
    values: np.ndarray
    ties: np.ndarray

    @classmethod
    def vacant(cls, cells: int, k: int) -> "Neighbours":
        return cls(np.full((cells, k), np.inf), np.zeros((cells, k)), np.zeros(cells))

    def assign(self, cells: Any, found: "Neighbours") -> None:
        self.distances[cells], self.values[cells] = found.distances, found.values
        self.ties[cells] = found.ties

    def donors_per_place(self) -> np.ndarray:
        last = self.distances == self.distances[:, -1:]
        return np.where(last, (self.ties / last.sum(axis=1))[:, None], 1.0)


def closest(
    distances: np.ndarray, values: np.ndarray, k: int, counts: np.ndarray | float = 1.0
) -> Neighbours:
    """The `k` nearest in each row of a cells × donors matrix.

    `values` broadcast against it, and so do `counts`, the number of donors behind each entry.
    A donor whose distance or value is NaN is passed over.
    """
    cells, donors = distances.shape
    found, taken = Neighbours.vacant(cells, k), min(k, donors)
    if not taken:
        return found
    distances = np.where(np.isnan(distances) | np.isnan(values), np.inf, distances)
    values, counts = (np.broadcast_to(array, distances.shape) for array in (values, counts))
    places = np.argpartition(distances, taken - 1, axis=1)[:, :taken]
    near, given = (np.take_along_axis(array, places, axis=1) for array in (distances, values))
    order = np.lexsort((given, near), axis=1)
    found.distances[:, :taken] = np.take_along_axis(near, order, axis=1)
    found.values[:, :taken] = np.take_along_axis(given, order, axis=1)

    last = found.distances[:, -1:]
    tied = np.nonzero(distances == np.where(np.isinf(last), np.nan, last))
    found.ties[:] = np.bincount(tied[0], counts[tied], cells)
    total = np.bincount(tied[0], counts[tied] * values[tied], cells)
    mean = total / np.where(found.ties > 0, found.ties, 1)
    np.copyto(found.values, mean[:, None], where=found.distances == last)
    return found


def merge(parts: Sequence[Neighbours]) -> Neighbours:
    """The nearest donors overall, from those of each part of the table."""
    distances = np.hstack([part.distances for part in parts])
    values = np.hstack([part.values for part in parts])
    counts = np.hstack([part.donors_per_place() for part in parts])
    # Sorted, so that the order of the parts does not even change the rounding.
    order = np.lexsort((counts, values, distances), axis=1)
    distances, values, counts = (
        np.take_along_axis(array, order, axis=1) for array in (distances, values, counts)
    )
    return closest(distances, values, parts[0].distances.shape[1], counts)


def average(found: Neighbours, weights: Any, fallback: np.ndarray | float) -> np.ndarray:
    """Each cell's value under KNNImputer's `weights`, or `fallback` if no donor has weight."""
    occupied = np.isfinite(found.distances)
    weight = _weights(np.where(occupied, found.distances, np.nan), weights)
    weight = np.where(occupied & ~np.isnan(weight), weight, 0)
    total = weight.sum(axis=1)
    shares = weight / np.where(total == 0, 1, total)[:, None]
    return np.where(total == 0, fallback, (shares * found.values).sum(axis=1))


def _weights(distances: np.ndarray, weights: Any) -> np.ndarray:
    if weights == "distance":
        # Donors at distance 0 leave no weight for any other.
        nearest = distances[:, :1]
        with np.errstate(invalid="ignore"):
            return np.where(nearest == 0, distances == 0, nearest / distances)
    given = weights(distances) if callable(weights) and len(distances) else None
    return np.ones_like(distances) if given is None else np.asarray(given, dtype=np.float64)


class Donors:
    """A table to search, with NaN for its gaps. Without a `metric`, distances are NaN-Euclidean."""

    def __init__(self, table: np.ndarray, metric: Metric | None = None) -> None:
        self._columns = np.array(table.T, dtype=np.float64, order="C")
        self._metric = metric

    def search(self, queries: np.ndarray, cells: np.ndarray, k: int) -> Neighbours:
        """The nearest donors of `cells`, which are (row of `queries`, column) pairs."""
        found, donors = Neighbours.vacant(len(cells), k), self._columns.shape[1]
        step = max(1, BLOCK // max(donors, k, len(self._columns)))
        for start in range(0, len(cells) if donors else 0, step):
            block = slice(start, start + step)
            used, rows = np.unique(cells[block, 0], return_inverse=True)
            candidates = self._candidates(queries[used], rows, cells[block, 1], k)
            found.assign(block, closest(*candidates, k))
        return found

    def _candidates(
        self, queries: np.ndarray, rows: np.ndarray, columns: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each cell, the distances and values of donors that include all the nearest."""
        if self._metric is not None:
            measured = [[self._metric(q, donor) for donor in self._columns.T] for q in queries]
            return np.array(measured, dtype=np.float64)[rows], self._columns[columns]
        cell, donor = self._shortlist(queries, rows, columns, k)
        sizes = np.bincount(cell, minlength=len(rows))
        place = np.arange(len(cell)) - (np.cumsum(sizes) - sizes)[cell]
        distances, values = np.full((2, len(rows), sizes.max()), np.nan)
        distances[cell, place] = self._distances(queries, rows[cell], donor)
        values[cell, place] = self._columns[columns[cell], donor]
        return distances, values

    def _distances(self, queries: np.ndarray, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
        """From each pair's own differences, so neither offsets nor other rows affect them."""
        total, shared = np.zeros((2, len(rows)))
        for asked, held in zip(queries.T, self._columns, strict=True):
            square = np.square(asked[rows] - held[donors])
            shared += square == square
            total += np.fmax(square, 0)
        return np.sqrt(total / shared * len(self._columns))

    def _shortlist(
        self, queries: np.ndarray, rows: np.ndarray, columns: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """(cell, donor) pairs that matrix products, with their rounding, cannot rule out."""
        centre, expanded, present, barred = self._expansion
        observed = ~np.isnan(queries)
        centred = np.where(observed, queries - centre, 0)
        estimates = np.hstack([centred**2, centred, observed]) @ expanded
        shared = observed.astype(np.float32) @ present
        with np.errstate(invalid="ignore"):
            estimates /= shared
        estimates = estimates[rows]
        estimates += barred[columns]
        # NaN, for a donor with no such value or no column in common, sorts last.
        last = min(k, estimates.shape[1]) - 1
        cut = np.nan_to_num(np.partition(estimates, last, axis=1)[:, last], nan=np.inf)
        # A product errs by a multiple of ε(|q|² + |d|²), and |d|² ≤ 2|q|² + 2|q − d|².
        rounding = 64 * (len(centre) + 2) * np.finfo(np.float64).eps
        norms = np.square(centred).sum(axis=1)[rows]
        reach = cut + rounding * (np.abs(cut) + norms + np.finfo(np.float64).tiny)
        return np.divmod(np.flatnonzero(estimates <= reach[:, None]), estimates.shape[1])

    @cached_property
    def _expansion(self) -> tuple[np.ndarray, ...]:
        present = ~np.isnan(self._columns)
        kept = (column[mask] for column, mask in zip(self._columns, present, strict=True))
        centre = np.array([np.median(column) if len(column) else 0.0 for column in kept])
        centred = np.where(present, self._columns - centre[:, None], 0)
        expanded = np.vstack([present, -2 * centred, centred**2])
        barred = np.where(present, np.float32(0), np.float32(np.nan))
        return centre, expanded, present.astype(np.float32), barred
