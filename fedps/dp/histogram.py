"""A hierarchical histogram: each level splits the cells that matter, and counts them with noise.

Quantiles, extremes, k-means bins and power transforms are all read from one, at no further cost.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.optimize import isotonic_regression

from fedps.dp.domains import simplest
from fedps.dp.error_bars import Z95
from fedps.dp.measurement import MeasuredTable
from fedps.dp.queries import BinCounts
from fedps.dp.ranges import CLEAR, occupied, threshold
from fedps.protocol.steps import Steps

LEVELS = 4
_FAN_OUT = 32
_SAMPLE = 2048
_BINS_PER_LEVEL = 384
# Ranks that make a histogram follow the whole distribution.
EVERYWHERE = np.linspace(0, 1, 257)


@dataclass(eq=False)
class Cell:
    """The values from `low` up to `high`. `is_tie` means that they seem to be all the same."""

    low: float
    high: float
    count: float = 0.0
    is_tie: bool = False
    parts: list["Cell"] = field(default_factory=list)

    def leaves(self) -> list["Cell"]:
        return [leaf for part in self.parts for leaf in part.leaves()] if self.parts else [self]


class Histogram:
    """One column's cells. `ranks`, from 0 to 1, are where it is to be fine."""

    def __init__(self, low: float, high: float, ranks: np.ndarray) -> None:
        self._root = Cell(float(low), float(high))
        self._ranks = ranks
        self._sigma = 0.0
        self.cells = [self._root]
        # The cells that hold the least and the greatest values, while they can still be split.
        self._ends: list[Cell | None] = [None, None]
        self.extremes = [self._root.low, self._root.high]
        self._follows = [bool((ranks == end).any()) for end in (0, 1)]

    @property
    def count(self) -> float:
        return self._root.count

    @cached_property
    def sample(self) -> np.ndarray:
        """Made-up values in order, each standing for an equal share of the rows."""
        return self.quantiles((np.arange(_SAMPLE) + 0.5) / _SAMPLE)

    def quantiles(self, ranks: np.ndarray) -> np.ndarray:
        """In order, and between the extremes."""
        places, shares = self._find(ranks)
        starts, stops = np.array([self._span(cell) for cell in self.cells])[places].T
        values = np.minimum(starts + shares * (stops - starts), stops)
        values[ranks == 0], values[ranks == 1] = self.extremes
        low = self.extremes[0] if self._follows[0] else self._root.low
        return np.clip(values, low, self.extremes[1] if self._follows[1] else self._root.high)

    def interval(self, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outer edges of the cells in which noise leaves each quantile, 19 times in 20."""
        # A rank adds up the noise of about one level's bins.
        doubt = Z95 * self._sigma * np.sqrt(_FAN_OUT) / self.count
        lows, highs = np.array([(cell.low, cell.high) for cell in self.cells]).T
        below, above = ranks - doubt, ranks + doubt
        return (
            np.where(below > 0, lows[self._find(below)[0]], self._root.low),
            np.where(above < 1, highs[self._find(above)[0]], self._root.high),
        )

    def mode(self) -> float:
        """The commonest value if there is a tie, or else the median."""
        ties = [cell for cell in self.cells if cell.is_tie]
        if not ties:
            return float(self.quantiles(np.array([0.5]))[0])
        return self._span(max(ties, key=lambda cell: cell.count))[0]

    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """Split the cells that matter. Gives all inner edges, and which bins are new."""
        parents = self._parents()
        edges, is_new = [], []
        for cell in self.cells:
            cuts = np.linspace(cell.low, cell.high, parents.get(cell, 1) + 1).tolist()
            if cell in parents:
                cell.parts = [Cell(*ends) for ends in pairwise(cuts)]
            edges += cuts[:-1]
            is_new += [cell in parents] * (len(cuts) - 1)
        return np.array(edges[1:]), np.array(is_new)

    def fill(self, counts: np.ndarray, sigma: float) -> None:
        """Take the noisy counts of the new bins."""
        self._sigma = sigma
        start = 0
        for cell in (cell for cell in self.cells if cell.parts):
            noisy = counts[start : start + len(cell.parts)]
            start += len(cell.parts)
            if cell is self._root:
                cell.count = max(float(_trimmed(noisy, sigma).sum()), 1.0)
                self._start_ends(noisy)
            for part, count in zip(cell.parts, _repaired(noisy, cell.count, sigma), strict=True):
                part.count = float(count)
                is_most = len(noisy) >= 4 and count > max(cell.count / 2, threshold(sigma))
                part.is_tie = cell is not self._root and is_most
            for side in (0, 1):
                if self._ends[side] is cell:
                    self._follow_end(side, cell, noisy)
        self.cells = self._root.leaves()

    def _parents(self) -> dict[Cell, int]:
        if not self._root.parts:
            return {self._root: _FAN_OUT}
        inner = self._ranks[(self._ranks > 0) & (self._ranks < 1)]
        wanted = [self.cells[i] for i in np.unique(self._find(inner)[0])]
        total = sum(cell.count for cell in wanted) or 1.0
        parents = {}
        for cell in wanted:
            # Bins that hold less than their noise would only add to it.
            parts = min(cell.count / self._sigma / 2, _BINS_PER_LEVEL * cell.count / total)
            if parts >= 2:
                parents[cell] = int(min(parts, _FAN_OUT))
        parents |= {cell: _FAN_OUT for cell in self._ends if cell is not None}
        # Every level is counted, so that what a fit spends does not depend on the totals.
        return parents or {max(self.cells, key=lambda cell: cell.count): 2}

    def _start_ends(self, noisy: np.ndarray) -> None:
        root = self._root
        # Following an end can step over this many rows.
        if CLEAR * self._sigma * np.sqrt(_FAN_OUT) <= root.count / 8:
            self._ends = [root if follows else None for follows in self._follows]
        else:
            edges = np.array([*(part.low for part in root.parts), root.high])
            self.extremes = list(occupied(edges, noisy, self._sigma))

    def _follow_end(self, side: int, cell: Cell, noisy: np.ndarray) -> None:
        """Step into the outermost part by which rows have clearly begun."""
        order = -1 if side else 1
        counts, parts = noisy[::order], cell.parts[::order]
        reach = np.sqrt(np.arange(1, len(counts) + 1))
        limit = threshold(self._sigma)
        begun = (counts > limit) | (
            np.cumsum(counts) > np.maximum(CLEAR * self._sigma * reach, 0.5)
        )
        self._ends[side] = end = parts[int(begun.argmax())] if begun.any() else None
        if end is not None:
            self.extremes[side] = simplest(end.low, end.high, end.high == self._root.high)
            self.extremes.sort()

    def _find(self, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cell of each rank, and how far into its rows the rank lies."""
        counts = np.array([cell.count for cell in self.cells])
        through = np.cumsum(counts)
        places = np.minimum(np.searchsorted(through, ranks * through[-1]), len(counts) - 1)
        beyond = (through[places] - ranks * through[-1]) / np.maximum(counts[places], 1e-300)
        return places, np.clip(1 - beyond, 0, 1)

    def _span(self, cell: Cell) -> tuple[float, float]:
        if not cell.is_tie:
            return cell.low, cell.high
        value = simplest(cell.low, cell.high, cell.high == self._root.high)
        return value, value


def _trimmed(noisy: np.ndarray, sigma: float) -> np.ndarray:
    """Counts without the outer bins that hold, together, no more than noise would."""
    # The core is the run of bins that most exceeds a deviation each, with all heavy bins.
    excess = np.concatenate([[0], np.cumsum(noisy - sigma)])
    stop = int((excess - np.minimum.accumulate(excess)).argmax())
    start = int(excess[: stop + 1].argmin())
    counts = noisy.copy()
    if noisy[start:stop].sum() <= threshold(sigma) * np.sqrt(stop - start):
        return counts
    heavy = np.flatnonzero(noisy > threshold(sigma)).tolist()
    for outside in (counts[: min([start, *heavy])], counts[max([stop - 1, *heavy]) + 1 :]):
        if outside.sum() < 2.5 * sigma * np.sqrt(len(outside)):
            outside[:] = 0
    return counts


def _repaired(noisy: np.ndarray, total: float, sigma: float) -> np.ndarray:
    """Counts of at least 0 that add up to `total`.

    It is their running sum that is made to rise: clipping each at 0 would invent rows.
    """
    counts = _trimmed(noisy, sigma)
    kept = counts != 0 if counts.any() else np.ones(len(counts), dtype=bool)
    counts[kept] += (total - counts.sum()) / kept.sum()
    through = np.clip(isotonic_regression(np.cumsum(counts)[:-1]).x, 0, total)
    return np.diff(through, prepend=0, append=total)


def grow(
    table: MeasuredTable,
    histograms: Sequence[Histogram],
    rho: float,
    to_values: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Steps[None]:
    """Fill one histogram for each column. `to_values` maps their scale to the table's."""
    for _ in range(LEVELS):
        edges, is_new = zip(*(histogram.split() for histogram in histograms), strict=True)
        query = BinCounts(tuple(map(to_values, edges)), np.concatenate(is_new))
        counts, sigma = yield from table.measure(query, rho / LEVELS)
        ends = np.cumsum([new.sum() for new in is_new])
        for histogram, column in zip(histograms, np.split(counts, ends[:-1]), strict=True):
            histogram.fill(column, sigma)
