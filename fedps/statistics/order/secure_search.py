"""Order statistics by secure comparison: of each count, only whether it passes a rank is opened."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedps.core.table import Table
from fedps.exposure.searches import note_order_statistics
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.statistics.comparison import compare, hide
from fedps.statistics.order.histogram_search import Counting, refuse_extremes
from fedps.statistics.order.intervals import Intervals, floats_of
from fedps.statistics.order.thresholds import Narrowed, Thresholds
from privacy.comparison.hidden import slot_bits

# A wide fan saves rounds, and a narrow one keys. Each is paired with the most intervals it serves.
_FANS = ((64, 64), (16, 2048))
_NARROWEST_FAN = 8
# A comparison's key takes up to 1 kB, so more of them than this go in turn, at more rounds.
_MOST_COMPARISONS = 2**18

_LEARNED = (
    "the one or two values on which each quantile rests, each of which is some person's own, and "
    "no count on the way to them"
)
_LEARNED_ROUGHLY = (
    "a range for each of the two values that lie half the rank error from each quantile, or that "
    "value if they are equal, and no count on the way to them"
)


class ColumnTotals(Query, tag="fedps/column-totals"):
    reveals = "the number of values in each column, or their total weight"

    counting: Counting
    width: int

    @property
    def length(self) -> int:
        return self.width

    def local(self, rows: Rows) -> np.ndarray:
        columns, beyond_all = np.arange(self.width), np.full((self.width, 1), np.inf)
        stops = self.counting.sorted(rows).positions(columns, beyond_all)
        return _weight_before(rows, self.counting, columns, stops)


class CountsBelow(Query, tag="fedps/counts-below"):
    reveals = "how many values lie below each of a series of thresholds"
    # It is meant to be hidden. Asked directly, it would be a histogram.
    open_search = True

    counting: Counting
    thresholds: Thresholds

    @property
    def length(self) -> int:
        n_intervals, n_keys = self.thresholds.shape
        return n_intervals * n_keys

    def local(self, rows: Rows) -> np.ndarray:
        data, intervals = self.counting.sorted(rows), self.thresholds.intervals
        ends = floats_of(np.column_stack([intervals.low, intervals.high]))
        start, stop = data.positions(intervals.columns, ends).T
        stops = np.broadcast_to(start[:, None], self.thresholds.shape).copy()
        # After a few levels, a client has no value in most intervals.
        is_filled = start < stop
        if is_filled.any():
            cuts = floats_of(self.thresholds.keys()[is_filled])
            stops[is_filled] = data.positions(intervals.columns[is_filled], cuts)
        return _weight_before(rows, self.counting, intervals.columns, stops)


def _weight_before(
    rows: Rows, counting: Counting, columns: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """The weight from the start of each sorted column to each of a row of positions."""
    data = counting.sorted(rows)
    starts = data.starts[columns, None]
    if data.weights is None:
        return (stops - starts).ravel()
    running = counting.running_weights(rows)
    return (running[stops] - running[starts]).ravel()


@dataclass(frozen=True)
class _Searches:
    """Each seeks a value from rank `first` to rank `last` of its column, between two keys.

    They are in the order of their columns and ranks. `places` number them from the start.
    """

    places: np.ndarray
    columns: np.ndarray
    first: np.ndarray
    last: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return type(self)(*(field[index] for field in vars(self).values()))

    def starts_interval(self) -> np.ndarray:
        """Neighbours in one interval share its counts."""
        is_new = (self.columns[1:] != self.columns[:-1]) | (self.low[1:] != self.low[:-1])
        return np.r_[True, is_new]


def order_statistics(
    table: Table, counting: Counting, totals: np.ndarray, ranks: np.ndarray, rank_error: float = 0
) -> Steps[np.ndarray]:
    """The values at `ranks`, which count from 0 and have a column for each of the table's.

    With a `rank_error`, a value may be anywhere within that share of the column of its rank.
    """
    result = np.full(ranks.shape, np.nan)
    is_sought = np.broadcast_to(totals > 0, ranks.shape)
    if not is_sought.any():
        return result
    pairs = np.column_stack([np.nonzero(is_sought)[1], ranks[is_sought]])
    distinct, place = np.unique(pairs, axis=0, return_inverse=True)
    columns, rank = distinct.T
    from_end = np.minimum(rank, totals[columns] - 1 - rank)
    if not from_end.all():
        refuse_extremes(table)
        counting = counting._replace(seeks_extremes=True)
    slack = np.minimum((rank_error / 2 * totals[columns]).astype(np.int64), from_end)
    whole = Intervals.everything(len(rank))
    searches = _Searches(
        np.arange(len(rank)), columns, rank - slack, rank + slack, whole.low, whole.high
    )
    values, is_held = yield from _search(table, counting, searches, int(totals.max()))

    held = np.where(is_held, values, np.nan)
    note_order_statistics(table, columns, searches.first, searches.last, held)
    # Rough answers may cross. Sorting them keeps each within the rank error.
    result[is_sought] = values[np.lexsort((values, columns))][place.ravel()]
    return result


def _search(
    table: Table, counting: Counting, searches: _Searches, most: int
) -> Steps[tuple[np.ndarray, np.ndarray]]:
    """Each search's value, and whether rows hold it. No count is over `most`."""
    values, is_held = np.full(len(searches), np.nan), np.zeros(len(searches), bool)
    fan = 0
    while True:
        size = _MOST_COMPARISONS // (fan or Intervals.everything(0).parts)
        for start in range(0, len(searches), size):
            # These are views, so narrowing the batch narrows `searches`.
            batch = searches[start : start + size]
            narrowed, rough = yield from _level(table, counting, batch, fan, most)
            batch.low[:], batch.high[:] = narrowed.low, narrowed.high
            is_held[batch.places] = np.isnan(rough)
            values[batch.places] = np.where(np.isnan(rough), narrowed.values, rough)
        searches = searches[np.isnan(values[searches.places])]
        if not len(searches):
            return values, is_held
        fan = table.context.job.search_width or _fan(searches)


def _fan(searches: _Searches) -> int:
    n_intervals = np.count_nonzero(searches.starts_interval())
    fan = next((fan for fan, most in _FANS if n_intervals <= most), _NARROWEST_FAN)
    widest = (searches.high - searches.low).view(np.uint64).max()
    return min(fan, int(widest))


def _level(
    table: Table, counting: Counting, searches: _Searches, fan: int, most: int
) -> Steps[tuple[Narrowed, np.ndarray]]:
    """Split each interval. Also gives a threshold within a search's ranks, or NaN if none is."""
    is_new = searches.starts_interval()
    home, kept = is_new.cumsum() - 1, searches[is_new]
    intervals = Intervals(kept.columns.astype(np.int32), kept.low, kept.high, fan)
    thresholds = Thresholds.within(intervals)
    query, bits = CountsBelow(counting, thresholds), most.bit_length()
    counts = yield from hide(table, query, bits, slot_bits(bits))

    is_exact = np.array_equal(searches.first, searches.last)
    ranks = np.array([searches.last] if is_exact else [searches.first, searches.last])
    slots = np.arange(query.length).reshape(thresholds.shape)[home]
    learned = _LEARNED if is_exact else _LEARNED_ROUGHLY
    # The value at rank r is below a threshold if r + 1 values are.
    is_reached = ~(yield from compare(table, counts, ranks[..., None] + 1, learned, slots))
    if not thresholds.encloses(is_reached[-1]).all():
        raise ValueError(f"{table.step}: a client's rows changed during the fit. Fit again.")

    is_between = is_reached[-1] & ~is_reached[0]
    has_any = is_between.any(axis=1)
    rough = np.full(len(searches), np.nan)
    rough[has_any] = _middle(thresholds.keys()[home[has_any]], is_between[has_any])
    return thresholds.narrow(home, is_reached[-1]), rough


def _middle(keys: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
    """The middle one of each row's chosen keys, as a float."""
    chosen_first = np.sort(np.where(is_chosen, keys, np.iinfo(np.int64).max), axis=1)
    return floats_of(chosen_first[np.arange(len(keys)), is_chosen.sum(axis=1) // 2])
