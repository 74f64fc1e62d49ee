"""Queries over numbers. Whatever its fields hold, a row moves each by at most its sensitivity."""

import decimal
import math
import warnings
from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd
import scipy.sparse as sp

from fedps.protocol.cells import lenient_floats
from fedps.protocol.requests import Packed, Query, unpack
from fedps.protocol.rows import Rows

# Real values are rounded to multiples of 1 / UNIT.
UNIT = 2**24
COUNT_BITS = 48
RADIUS = 1.25
_RANK_UNIT = 2**20
# So that a column's squared terms add up within int64.
_MOST_RANK_CUTS = 2**20


def norm(squared: float) -> float:
    """A square root that rounding cannot have made too small."""
    return math.nextafter(math.sqrt(max(squared, 1)), math.inf)


def require_flat(*arrays: np.ndarray) -> None:
    """An array with a second axis would fit only a certain number of rows, and so test for it."""
    if any(np.ndim(array) > 1 for array in arrays):
        raise ValueError("a request needs one value for each column, not a matrix")


def position(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Values mapped from `low` … `high` to −1 … 1, and clipped."""
    with np.errstate(all="ignore"):
        scaled = (values - np.float64(low)) / (np.float64(high) - low) * 2 - 1
    return np.fmin(np.fmax(scaled, -1), 1)


def tallies(rows: Rows) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each column's different numbers in order, and how many rows hold each. NaN is left out."""

    def tally() -> list[tuple[np.ndarray, np.ndarray]]:
        X = rows.numbers()
        if not sp.issparse(X):
            return [_tally(np.sort(X[:, j]), 0) for j in range(rows.width)]
        stored = np.split(X.data, X.indptr[1:-1])
        return [_tally(np.sort(values), len(rows) - len(values)) for values in stored]

    return rows.cached("noisy tallies", tally)


def _tally(ordered: np.ndarray, zeros: int) -> tuple[np.ndarray, np.ndarray]:
    ordered = ordered[: ordered.searchsorted(np.nan)]
    is_boundary = np.ones(len(ordered) + 1, dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_boundary[1:-1])
    (boundaries,) = is_boundary.nonzero()
    starts, stops = boundaries[:-1], boundaries[1:]
    values, counts = ordered[starts], stops - starts
    if zeros:
        place = np.searchsorted(values, 0)
        return np.insert(values, place, 0), np.insert(counts, place, zeros)
    return values, counts


def _columns(rows: Rows, entries: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if entries != rows.width:
        raise ValueError(f"a query for {entries} columns was sent to a table of {rows.width}")
    return iter(tallies(rows))


class BinCounts(Query, tag="fedps/bin-counts"):
    """Each column's `edges` cut the whole line into bins. `wanted` picks among all the bins."""

    reveals = "a histogram of each column"

    edges: tuple[np.ndarray, ...]
    wanted: np.ndarray

    def __post_init__(self) -> None:
        # Each row of a matrix of edges would count every value again.
        require_flat(*self.edges, self.wanted)

    @property
    def length(self) -> int:
        return int(np.count_nonzero(self.wanted))

    @property
    def bits(self) -> int:
        return COUNT_BITS

    @property
    def sensitivity(self) -> float:
        # A row is in one bin of each column.
        return norm(len(self.edges))

    def local(self, rows: Rows) -> np.ndarray:
        bins = []
        for edges, (values, counts) in zip(
            self.edges, _columns(rows, len(self.edges)), strict=True
        ):
            below = np.concatenate([[0], counts.cumsum()])
            cuts = values.searchsorted(np.sort(edges.astype(np.float64)))
            running = below[np.concatenate([[0], cuts, [len(values)]])]
            bins.append(running[1:] - running[:-1])
        return np.concatenate(bins)[self.wanted.astype(bool)]


class ClippedSums(Query, tag="fedps/centred-clipped-sums"):
    """Rows of Σu, Σ(2u² − R) and R for each missing value, and then one weighted count of rows.

    u is a value's `position`. With R = `RADIUS`, a cell adds a vector of length R at most: it is
    the least circle around the curve (u, 2u²), and a missing value takes the place of a value.
    """

    reveals = "the number of rows, and each column's gaps, sum and sum of squares after clipping"
    unit = UNIT

    low: np.ndarray
    high: np.ndarray

    def __post_init__(self) -> None:
        require_flat(self.low, self.high)

    @property
    def length(self) -> int:
        return 3 * len(self.low) + 1

    @property
    def row_weight(self) -> float:
        """All columns share the count, so it is worth more the more of them there are."""
        return round(16 * len(self.low) ** 0.25) / 16

    @property
    def sensitivity(self) -> float:
        # Rounding moves a cell's vector by less than 1.
        return norm(len(self.low) * (RADIUS * UNIT + 1) ** 2 + (self.row_weight * UNIT) ** 2)

    def local(self, rows: Rows) -> np.ndarray:
        sums = np.zeros((3, len(self.low)), dtype=np.int64)
        for j, (values, counts) in enumerate(_columns(rows, len(self.low))):
            u = position(values, self.low[j], self.high[j])
            sums[:2, j] = (
                np.rint(UNIT * np.array([u, 2 * u * u - RADIUS])).astype(np.int64) @ counts
            )
            sums[2, j] = int(RADIUS * UNIT) * (len(rows) - counts.sum())
        return np.append(sums, int(self.row_weight * UNIT) * len(rows))


class RankSums(Query, tag="fedps/rank-sums"):
    """For each cut, its weight times Σ(1[value < cut] − level), which is 0 at that quantile.

    Each column has an array with a row of cuts, a row of levels and a row of weights.
    """

    reveals = "how far some values are, in rank, from each column's quantiles"
    unit = _RANK_UNIT

    probes: tuple[np.ndarray, ...]

    def __post_init__(self) -> None:
        if any(column.ndim != 2 for column in self.probes):
            raise ValueError("a column's cuts, levels and weights must form a matrix")
        if any(column.size > 3 * _MOST_RANK_CUTS for column in self.probes):
            raise ValueError(f"a column may have at most {_MOST_RANK_CUTS:,} cuts")

    @property
    def length(self) -> int:
        return sum(column.shape[1] for column in self.probes)

    @property
    def sensitivity(self) -> float:
        squared = 0
        for cuts, below, above in self._terms():
            # A value is below the cuts from some place on, in their order.
            gains = (above**2 - below**2)[np.argsort(cuts, kind="stable")]
            squared += int(below @ below + np.cumsum(gains).max(initial=0))
        return norm(squared)

    def local(self, rows: Rows) -> np.ndarray:
        sums = []
        columns = _columns(rows, len(self.probes))
        for (cuts, below, above), (values, counts) in zip(self._terms(), columns, strict=True):
            through = np.concatenate([[0], np.cumsum(counts)])
            n_below = through[np.searchsorted(values, cuts)]
            sums.append(below * n_below + above * (through[-1] - n_below))
        return np.concatenate(sums)

    def _terms(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """By column: the cuts, what a value below each one adds, and what any other value adds."""
        cuts, levels, weights = np.nan_to_num(np.hstack(self.probes, dtype=np.float64))
        levels, weights = np.clip(levels, 0, 1), _RANK_UNIT * np.clip(weights, 0, 1)
        below, above = np.rint([weights * (1 - levels), -weights * levels]).astype(np.int64)
        for start, stop in pairwise(accumulate((p.shape[1] for p in self.probes), initial=0)):
            yield cuts[start:stop], below[start:stop], above[start:stop]


class NoisyRowCount(Query, tag="fedps/noisy-row-count"):
    reveals = "the number of rows"

    @property
    def length(self) -> int:
        return 1

    @property
    def sensitivity(self) -> float:
        return 1.0

    def local(self, rows: Rows) -> np.ndarray:
        return np.array([len(rows)])


class FilledCells(Query, tag="fedps/filled-cells"):
    """The number of rows, and the sum of each row's share of cells that are not 0."""

    reveals = "the number of rows, and the share of cells that are not 0"
    unit = UNIT

    @property
    def length(self) -> int:
        return 2

    @property
    def sensitivity(self) -> float:
        return norm(2 * UNIT**2)

    def local(self, rows: Rows) -> np.ndarray:
        X = rows.numbers()
        filled = np.asarray((X != 0).sum(axis=1), dtype=np.int64)
        return np.array([len(rows) * UNIT, (filled * UNIT // max(rows.width, 1)).sum()])


class TypeVotes(Query, tag="fedps/type-votes"):
    """For each column, the cells that read as numbers less those that hold anything else."""

    reveals = "by how many cells each column is more numeric than not"

    width: int

    @property
    def length(self) -> int:
        return self.width

    @property
    def sensitivity(self) -> float:
        return norm(self.width)

    def local(self, rows: Rows) -> np.ndarray:
        votes = np.zeros(self.width, dtype=np.int64)
        for j in range(self.width):
            column = rows.column(j)
            numeric = ~np.isnan(lenient_floats(column))
            # pandas compares a Decimal with itself, which a signalling NaN would trap.
            with decimal.localcontext(decimal.Context(traps=[])):
                missing = np.asarray(pd.isna(column))
            votes[j] = numeric.sum() - (~numeric & ~missing).sum()
        return votes


class Rounded(Query, tag="fedps/rounded"):
    """Carries a `real` query, in units of its sensitivity. Each client rounds its own sums."""

    query: Packed

    @property
    def unit(self) -> float:  # type: ignore[override]
        return UNIT / (unpack(self.query, Query).sensitivity or 1)

    @property
    def length(self) -> int:
        return unpack(self.query, Query).length

    @property
    def bits(self) -> int:
        return 80

    @property
    def sensitivity(self) -> float | None:
        # Rounding moves each sum by at most a half, with the row and without it.
        bound = unpack(self.query, Query).sensitivity
        return None if bound is None else UNIT + 1 + 2 * norm(self.length)

    @property
    def reveals(self) -> str:  # type: ignore[override]
        return unpack(self.query, Query).reveals

    def local(self, rows: Rows) -> np.ndarray:
        query = unpack(self.query, Query)
        with np.errstate(all="ignore"):
            sums = np.asarray(query.local(rows), dtype=np.float64) / query.sensitivity * UNIT
        if not np.isfinite(sums).all():
            # A refusal would depend on the rows, and this stays at the client.
            warnings.warn(
                f'client "{rows.site.seat.name}": {type(query).__name__} gave a sum that is not '
                f"finite, so its sensitivity and ε do not hold. Replace NaN in each row, and clip.",
                stacklevel=2,
            )
        return np.rint(np.clip(np.nan_to_num(sums), -(2.0**52), 2.0**52)).astype(np.int64)
