"""The open search: sum histograms, keep the parts that hold a wanted rank, and split those."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedps.core.table import Table
from fedps.exposure.searches import SearchExposure
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.rules import EXTREMES_ADVICE, NO_EXTREMES, Breach, require_extremes
from fedps.protocol.steps import Steps, done, together
from fedps.statistics.order.intervals import (
    PROBE_BITS,
    Intervals,
    floats_of,
    keys_of,
    upper_product,
)
from fedps.statistics.order.sorted_columns import SortedColumns, sorted_columns

# A wide fan saves rounds, until there are so many intervals that bytes matter more.
_WIDE_FAN, _NARROW_FAN, _MANY_INTERVALS = 64, 16, 2000
# A probe takes twice a histogram's bytes, and helps only where values tie.
_TOO_MANY_TO_PROBE = 10_000
_MOST_ROWS = 2**48 - 1


class Counting(NamedTuple):
    """Whether zeros that are not stored count, and the fixed point of weights, if there are any."""

    implicit_zeros: bool
    shift: int | None
    # The server's word that it seeks a minimum or a maximum, which a client's rules may refuse.
    seeks_extremes: bool = False

    def sorted(self, rows: Rows) -> SortedColumns:
        if self.seeks_extremes:
            require_extremes(rows.site.policy.rules)
        return sorted_columns(rows, self.implicit_zeros, self.shift)

    def running_weights(self, rows: Rows) -> np.ndarray:
        """The weight before each sorted entry. It may wrap, but its differences are still right."""
        weights = self.sorted(rows).weights
        assert weights is not None
        return rows.cached(("running", self[:2]), lambda: np.r_[0, weights.cumsum()])


class _RankQuery(Query):
    open_search = True

    intervals: Intervals
    counting: Counting

    def counts(self, rows: Rows, positions: np.ndarray) -> np.ndarray:
        """The weight between neighbouring `positions` in the sorted columns."""
        if self.counting.sorted(rows).weights is None:
            return np.diff(positions)
        return np.diff(self.counting.running_weights(rows)[positions])

    def spans(self, rows: Rows) -> np.ndarray:
        """Where each interval starts and stops in the sorted columns."""
        ends = floats_of(np.column_stack([self.intervals.low, self.intervals.high]))
        return self.counting.sorted(rows).positions(self.intervals.columns, ends)

    def contents(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weight in each interval, and the first and last keys of those that have any."""
        data, positions = self.counting.sorted(rows), self.spans(rows)
        counts = self.counts(rows, positions).ravel()
        start, stop = positions[counts > 0].T
        return counts, keys_of(data.values[start]), keys_of(data.values[stop - 1])


class RankHistogram(_RankQuery, tag="fedps/rank-histogram"):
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
        data, intervals = self.counting.sorted(rows), self.intervals
        if intervals.fan and data.weights is None:
            start, stop = self.spans(rows).T
            # Where there are fewer values than parts, it is quicker to place each value.
            sizes = stop - start
            if sizes.sum() < 2 * self.length:
                home = np.repeat(np.arange(len(sizes)), sizes)
                keys = keys_of(data.values[np.arange(len(home)) + (stop - sizes.cumsum())[home]])
                part = (keys - intervals.low[home]).view(np.uint64) // intervals.steps[home]
                return np.bincount(home * intervals.fan + part.view(np.int64), None, self.length)
        return self.counts(rows, data.positions(intervals.columns, floats_of(intervals.edges())))


class RankProbe(_RankQuery, tag="fedps/rank-probe"):
    reveals = (
        "whether the values near each quantile are all equal, and if so that value, which is "
        "some person's own; or else at most the low bits that they share"
    )
    bits = PROBE_BITS

    @property
    def length(self) -> int:
        return 2 * len(self.intervals)

    def local(self, rows: Rows) -> np.ndarray:
        counts, first, last = self.contents(rows)
        return self.intervals.probe(counts > 0, first, last)


class RankPairs(_RankQuery, tag="fedps/rank-pairs"):
    """The sum and sum of squares of the offsets in intervals of one or two rows, all wanted."""

    reveals = "the values at or beside each quantile, each of which is some person's own"
    bits = 128

    @property
    def length(self) -> int:
        return 2 * len(self.intervals)

    def local(self, rows: Rows) -> np.ndarray:
        counts, first, last = self.contents(rows)
        held = counts > 0
        low = self.intervals.low[held]
        a = (first - low).view(np.uint64)
        b = np.where(counts[held] == 2, last - low, 0).view(np.uint64)
        squares = a * a + b * b
        carry = (squares < a * a).astype(np.uint64)
        upper = upper_product(a, a) + upper_product(b, b) + carry
        words = np.zeros((len(counts), 4), "<u8")
        words[held] = np.column_stack([a + b, np.zeros_like(a), squares, upper])
        return words.view("V16")


@dataclass(frozen=True)
class Split:
    """What one round showed: each part's count, and the intervals with a `single` key.

    Under Plain, `shares` has each client's own counts.
    """

    intervals: Intervals
    counts: np.ndarray
    single: np.ndarray
    keys: np.ndarray
    shares: Sequence[np.ndarray] = ()


def first_split(table: Table, counting: Counting) -> Steps[Split]:
    """Its counts add up to each column's total, which the caller needs to choose ranks."""
    most = _MOST_ROWS if counting.shift is None else 2**63 - 1
    return _split(table, Intervals.everything(table.width), counting, most)


def order_statistics(
    table: Table, counting: Counting, split: Split, ranks: np.ndarray, rank_error: float = 0
) -> Steps[np.ndarray]:
    """The values at `ranks`, which count from 0 and have a column for each of the table's.

    With a `rank_error`, a value may be anywhere within that share of the column of its rank.
    """
    totals = split.counts.sum(axis=1)
    result = np.full(ranks.size, np.nan)
    # Each search has a place in the result, a home interval, and a rank within that interval.
    home = np.tile(np.arange(table.width), len(ranks))
    place = np.flatnonzero(totals[home] > 0)
    home, within = home[place], ranks.ravel()[place]
    is_end = (within == 0) | (within == totals[home] - 1)
    counting = counting._replace(seeks_extremes=bool(is_end.any()))
    exposure = SearchExposure(table)
    if counting.seeks_extremes:
        refuse_extremes(table)
    while True:
        running = split.counts.cumsum(axis=1)
        part = _parts_holding(running, home, within)
        count = split.counts[home, part]
        within = within - (running[home, part] - count)
        edges = split.intervals.edges()
        column, low, high = split.intervals.columns[home], edges[home, part], edges[home, part + 1]
        children = Intervals(column, low, high, 1)
        child = home * split.intervals.parts + part

        exact = split.single[home] | (low + 1 == high)
        result[place[exact]] = floats_of(np.where(split.single[home], split.keys[home], low)[exact])
        below = ranks.ravel()[place] - within
        # The outermost parts reach beyond the data, so no answer is guessed inside them.
        inner = (below > 0) & (below + count < totals[column])
        near = ~exact & inner & (count <= rank_error * totals[column])
        result[place[near]] = _between(low[near], high[near], (within + 0.5)[near] / count[near])

        unfound = ~exact & ~near
        both_wanted = np.isin(child, child[within == 0]) & np.isin(child, child[within == 1])
        paired = unfound & ((count == 1) | ((count == 2) & both_wanted))
        left = unfound & ~paired
        _note_round(exposure, split, edges, child[exact], child[unfound])
        small, small_home = _distinct(table, children, child, paired)
        parent = home
        has_gaps = ~split.counts.all(axis=1)
        large, home = _distinct(table, children, child, left)
        # Equal values stay together, or leave gaps between them.
        is_tied = (count == running[parent, -1]) | ((count >= 8) & has_gaps[parent])
        probes = len(large) < _TOO_MANY_TO_PROBE or is_tied[left].mean() > 0.1
        pairs, split = yield from together(
            _pairs(table, small, counting),
            _split(table, large, counting, int(count[left].max(initial=1)), probes),
        )
        # A lone row is the larger of its pair, beside an offset of 0.
        result[place[paired]] = pairs[small_home, (within + 2 - count)[paired]]
        sizes = np.zeros(len(small), np.int64)
        sizes[small_home] = count[paired]
        are_two = (sizes == 2) & (pairs[:, 0] != pairs[:, 1])
        n_values = np.where(are_two, 2, 1)
        exposure.found(np.repeat(small.columns, n_values), np.repeat(sizes // n_values, n_values))
        if not left.any():
            exposure.note(result.reshape(ranks.shape))
            return result.reshape(ranks.shape)
        if (split.counts.sum(axis=1)[home] != count[left]).any():
            raise ValueError(f"{table.step}: a client's rows changed during the fit. Fit again.")
        place, within = place[left], within[left]


def refuse_extremes(table: Table) -> None:
    """What the clients would say, but also where the first round has already found the value."""
    for client, held in table.context.metadata.items():
        if not held.extremes:
            raise Breach(NO_EXTREMES, EXTREMES_ADVICE).by(client, table.step)


def _note_round(
    exposure: SearchExposure, split: Split, edges: np.ndarray, found: np.ndarray, kept: np.ndarray
) -> None:
    """`found` and `kept` number the parts whose one value is now known, and those split further."""
    columns, found = split.intervals.columns, np.unique(found)
    exposure.found(columns[found // split.intervals.parts], split.counts.ravel()[found])
    is_left = np.ones(split.counts.shape, dtype=bool)
    is_left.ravel()[np.r_[found, kept]] = False
    exposure.passed(columns, floats_of(edges), split.counts, is_left)
    for own in split.shares:
        exposure.probed(columns, own, is_left)


def _distinct(
    table: Table, children: Intervals, child: np.ndarray, chosen: np.ndarray
) -> tuple[Intervals, np.ndarray]:
    """The intervals of the `chosen` searches, once each, and where each search's is among them."""
    _, firsts, home = np.unique(child[chosen], return_index=True, return_inverse=True)
    kept = np.flatnonzero(chosen)[firsts]
    fan = _WIDE_FAN if len(kept) < _MANY_INTERVALS else _NARROW_FAN
    fan = table.context.job.search_width or fan
    return Intervals(children.columns[kept], children.low[kept], children.high[kept], fan), home


def _pairs(table: Table, intervals: Intervals, counting: Counting) -> Steps[np.ndarray]:
    if not len(intervals):
        return np.empty((0, 2))
    totals = (yield from table.ask(RankPairs(intervals, counting))).reshape(-1, 2).tolist()
    gaps = [(total, math.isqrt(2 * squares - total**2)) for total, squares in totals]
    offsets = np.array([((total - gap) // 2, (total + gap) // 2) for total, gap in gaps])
    return floats_of(intervals.low[:, None] + offsets)


def _split(
    table: Table, intervals: Intervals, counting: Counting, most: int, probes: bool = True
) -> Steps[Split]:
    """`most` bounds every count, and so sets the width of the slots."""
    if not len(intervals):
        return Split(intervals, *np.empty((3, 0)))
    bits = 8 * -(-most.bit_length() // 8)
    histogram = RankHistogram(intervals, counting, bits)
    total, probed = yield from together(
        table.ask(histogram),
        table.ask(RankProbe(intervals, counting))
        if probes
        else done(np.zeros(2 * len(intervals), object)),
    )
    counts, *shares = (
        (slots & (2 ** min(bits, 63) - 1)).reshape(len(intervals), -1)
        for slots in (total, *(table.context.server.shares(histogram) or ()))
    )
    return Split(intervals, counts, *intervals.read_probes(probed), shares)


def _parts_holding(running: np.ndarray, home: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    part = np.zeros(len(home), np.int64)
    for totals in running.T[:-1]:
        part += totals[home] <= ranks
    return part


def _between(low: np.ndarray, high: np.ndarray, share: np.ndarray) -> np.ndarray:
    first, last = floats_of(low), floats_of(high - 1)
    # No part spans both signs, so the difference cannot overflow.
    return np.minimum(first + (last - first) * share, last)
