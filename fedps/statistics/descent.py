"""Order statistics from summed histograms: keep the parts that hold a wanted rank, and split."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps, together
from fedps.statistics.intervals import PROBE_BITS, Intervals, floats_of, keys_of
from fedps.statistics.sorted_columns import SortedColumns, sorted_columns

if TYPE_CHECKING:
    from fedps.table import Table

# A wide fan saves rounds, until there are so many intervals that bytes matter more.
_WIDE_FAN, _NARROW_FAN, _MANY_INTERVALS = 64, 16, 2000
_MOST_ROWS = 2**48 - 1


class Counting(NamedTuple):
    """Whether zeros that are not stored count, and the fixed point of weights, if there are any."""

    implicit_zeros: bool
    shift: int | None


class _RankQuery(Query):
    intervals: Intervals
    counting: Counting

    def sorted(self, rows: Rows) -> SortedColumns:
        return sorted_columns(rows, *self.counting)


class RankHistogram(_RankQuery):
    reveals = (
        "a coarse histogram of each column, and finer ones around each quantile, which can "
        "narrow down single rows' values there"
    )

    count_bits: int

    @property
    def length(self) -> int:
        return len(self.intervals) * self.intervals.parts

    @property
    def bits(self) -> int:
        return self.count_bits

    def local(self, rows: Rows) -> np.ndarray:
        data = self.sorted(rows)
        ranks = data.positions(self.intervals.columns, floats_of(self.intervals.edges()))
        if (weights := data.weights) is not None:
            # The running total may wrap from column to column; its differences are still right.
            running = rows.cached(("running", self.counting), lambda: np.r_[0, weights.cumsum()])
            ranks = running[ranks]
        return np.diff(ranks)


class RankProbe(_RankQuery):
    reveals = (
        "whether the values near each quantile are all equal, and if so that value, which is "
        "some person's own; or else at most the low bits that they share"
    )

    @property
    def length(self) -> int:
        return 2 * len(self.intervals)

    @property
    def bits(self) -> int:
        return PROBE_BITS

    def local(self, rows: Rows) -> np.ndarray:
        data, intervals = self.sorted(rows), self.intervals
        ends = floats_of(np.column_stack([intervals.low, intervals.high]))
        start, stop = data.positions(intervals.columns, ends).T
        held = start < stop
        first, last = data.values[start[held]], data.values[stop[held] - 1]
        return intervals.probe(held, keys_of(first), keys_of(last))


@dataclass(frozen=True)
class Split:
    """What one round showed: each part's count, and the intervals with a `single` key."""

    intervals: Intervals
    counts: np.ndarray
    single: np.ndarray
    keys: np.ndarray


def first_split(table: "Table", counting: Counting) -> Steps[Split]:
    """Its counts add up to each column's total, which the caller needs to choose ranks."""
    most = _MOST_ROWS if counting.shift is None else 2**63 - 1
    return _split(table, Intervals.everything(table.width), counting, most)


def order_statistics(
    table: "Table", counting: Counting, split: Split, ranks: np.ndarray, rank_error: float = 0
) -> Steps[np.ndarray]:
    """The values at `ranks`, which count from 0 and have a column for each of the table's.

    With a `rank_error`, a value may be anywhere within that share of the column of its rank.
    """
    totals = split.counts.sum(axis=1)
    result = np.full(ranks.size, np.nan)
    # Each search has a place in the result, an interval, and a rank within that interval.
    home = np.tile(np.arange(table.width), len(ranks))
    place = np.flatnonzero(totals[home] > 0)
    home, within = home[place], ranks.ravel()[place]
    while True:
        running = split.counts.cumsum(axis=1)
        part = _parts_holding(running, home, within)
        count = split.counts[home, part]
        within = within - (running[home, part] - count)
        edges = split.intervals.edges()
        low, high = edges[home, part], edges[home, part + 1]
        column = split.intervals.columns[home]

        exact = split.single[home] | (low + 1 == high)
        result[place[exact]] = floats_of(np.where(split.single[home], split.keys[home], low)[exact])
        below = ranks.ravel()[place] - within
        # The outermost parts reach beyond the data, so no answer is guessed inside them.
        inner = (below > 0) & (below + count < totals[column])
        near = ~exact & inner & (count <= rank_error * totals[column])
        result[place[near]] = _between(low[near], high[near], (within + 0.5)[near] / count[near])

        left = np.flatnonzero(~exact & ~near)
        if not len(left):
            return result.reshape(ranks.shape)
        child = (home * split.intervals.parts + part)[left]
        _, firsts, home = np.unique(child, return_index=True, return_inverse=True)
        place, within, kept = place[left], within[left], left[firsts]
        fan = _WIDE_FAN if len(kept) < _MANY_INTERVALS else _NARROW_FAN
        intervals = Intervals(column[kept], low[kept], high[kept], fan)
        split = yield from _split(table, intervals, counting, int(count[kept].max()))
        if (split.counts.sum(axis=1) != count[kept]).any():
            raise ValueError(f"{table.step}: a client's rows changed during the fit. Fit again.")


def _split(table: "Table", intervals: Intervals, counting: Counting, most: int) -> Steps[Split]:
    """`most` bounds every count, and so sets the width of the slots."""
    bits = 8 * -(-most.bit_length() // 8)
    counts, probes = yield from together(
        table.ask(RankHistogram(intervals, counting, bits)),
        table.ask(RankProbe(intervals, counting)),
    )
    unsigned = counts & (2 ** min(bits, 63) - 1)
    return Split(intervals, unsigned.reshape(len(intervals), -1), *intervals.read_probes(probes))


def _parts_holding(running: np.ndarray, home: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    part = np.zeros(len(home), np.int64)
    for totals in running.T[:-1]:
        part += totals[home] <= ranks
    return part


def _between(low: np.ndarray, high: np.ndarray, share: np.ndarray) -> np.ndarray:
    first, last = floats_of(low), floats_of(high - 1)
    # No part spans both signs, so the difference cannot overflow.
    return np.minimum(first + (last - first) * share, last)
