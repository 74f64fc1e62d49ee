"""Exact minima and maxima, without a histogram.

The server asks if any client reaches each of some thresholds. Those answers follow from the
maximum itself, so they show nothing more. An open search adds a probe, which ends it early, but
tells whether clients' own maxima differ. A minimum is the maximum of the negated column.
"""

import msgspec
import numpy as np
import scipy.sparse as sp

from fedps.core.table import Table
from fedps.exposure.noting import note_cells
from fedps.protocol.disclosures import ALL, CLIENTS
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import FLAG_BITS, Query, flags
from fedps.protocol.rows import Rows
from fedps.protocol.rules import require_extremes
from fedps.protocol.steps import Steps, together
from fedps.statistics import sanity
from fedps.statistics.order.intervals import PROBE_BITS, Intervals, floats_of, keys_of
from fedps.statistics.order.thresholds import Thresholds

_FAN = 32
_LONG_ROW = 2048
# Below every interval: the peak of a column in which a client has no value.
_ABSENT = np.iinfo(np.int64).min


def _own_peaks(rows: Rows, absolute: bool) -> np.ndarray:
    """The keys of the negated minima and then the maxima, or if `absolute` the larger of each."""
    require_extremes(rows.site.policy.rules)

    def compute() -> np.ndarray:
        low, high = _local_extremes(rows)
        peaks = np.fmax(-low, high) if absolute else np.r_[-low, high]
        return np.where(np.isnan(peaks), _ABSENT, keys_of(peaks))

    return rows.cached(("peaks", absolute), compute)


class PeakFlags(Query, tag="fedps/peak-flags"):
    """Its flags are machine words, which mask much faster than wider ones.

    Two clients' flags then cancel once in 2**32. The next level shows that, since it asks about
    its intervals' ends again. A search ends only on a flag that was sent twice.
    """

    reveals = "whether any value reaches each of a series of thresholds, as the extremes imply"
    bits = 32

    thresholds: Thresholds
    absolute: bool
    # How many of each interval's last keys have a second flag.
    n_repeated: int

    def __post_init__(self) -> None:
        if not 1 <= self.n_repeated <= self.thresholds.shape[1]:
            raise ValueError("from one to all of an interval's flags must be repeated")

    @property
    def length(self) -> int:
        n_intervals, n_keys = self.thresholds.shape
        return n_intervals * (n_keys + self.n_repeated)

    def local(self, rows: Rows) -> np.ndarray:
        intervals = self.thresholds.intervals
        peaks = _own_peaks(rows, self.absolute)[intervals.columns]
        # After a few levels, most clients have fallen out of most searches.
        (held,) = (peaks >= intervals.low).nonzero()
        slots = np.zeros((len(intervals), self.length // len(intervals)), np.uint32)
        if len(held):
            reaches = peaks[held, None] >= self.thresholds.subset(held).keys()
            twice = np.concatenate([reaches, reaches[:, -self.n_repeated :]], axis=1)
            slots[held] = flags(twice, self.bits).reshape(twice.shape)
        return slots.ravel()

    def reached(self, total: np.ndarray) -> np.ndarray:
        """Whether any value reaches each of the thresholds' keys."""
        n_intervals, n_keys = self.thresholds.shape
        is_raised = total.reshape(n_intervals, -1) != 0
        is_reached = is_raised[:, :n_keys]
        is_reached[:, -self.n_repeated :] |= is_raised[:, n_keys:]
        # A value that reaches one key reaches all lower ones, even if their flags have cancelled.
        keys = self.thresholds.keys()
        highest = np.where(is_reached, keys, _ABSENT).max(axis=1)
        return keys <= highest[:, None]

    def confirms(self, positions: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Whether the key just above each value, in the interval at its position, was asked twice.

        If not, the value may rest on one cancelled flag. The level before asked about `high`.
        """
        above = keys_of(values) + 1
        repeated = self.thresholds.keys()[positions, -self.n_repeated :]
        is_repeated = (repeated == above[:, None]).any(axis=1)
        return is_repeated | (above == self.thresholds.intervals.high[positions])


class _PeakQuery(Query):
    open_search = True

    intervals: Intervals
    absolute: bool

    def peaks(self, rows: Rows) -> np.ndarray:
        return _own_peaks(rows, self.absolute)[self.intervals.columns]


class PeakReaches(_PeakQuery, tag="fedps/peak-reaches"):
    reveals = "whether any value passes each of a series of thresholds"
    bits = FLAG_BITS

    @property
    def length(self) -> int:
        return len(self.intervals) * (self.intervals.parts - 1)

    def local(self, rows: Rows) -> np.ndarray:
        return flags(self.peaks(rows)[:, None] >= self.intervals.edges()[:, 1:-1])


class PeakProbe(_PeakQuery, tag="fedps/peak-probe"):
    reveals = (
        "whether every client with a value holds the extreme, such as a 1 in an indicator; if "
        "not, roughly how close the next client's is, and in how many low bits they agree"
    )
    bits = PROBE_BITS

    @property
    def length(self) -> int:
        return 2 * len(self.intervals)

    def local(self, rows: Rows) -> np.ndarray:
        peaks = self.peaks(rows)
        held = peaks >= self.intervals.low
        return self.intervals.probe(held, peaks[held], peaks[held])


def exact_extremes(table: Table) -> Steps[tuple[np.ndarray, np.ndarray]]:
    table.disclose(SERVER, "each column's minimum and maximum; each is some person's own value")
    peaks = yield from _search(table, 2 * table.width, absolute=False)
    low, high = 0.0 - peaks[: table.width], peaks[table.width :]
    sanity.check(table, low=low, high=high)
    _note_peaks(table, np.where(low < high, 2, 0), is_constant=low == high)
    return low, high


def exact_max_abs(table: Table) -> Steps[np.ndarray]:
    table.disclose(SERVER, "each column's largest magnitude, which is some person's own value")
    largest = yield from _search(table, table.width, absolute=True)
    _note_peaks(table, np.where(largest > 0, 1, 0), is_constant=largest == 0)
    return largest


def _note_peaks(table: Table, peaks: np.ndarray, is_constant: np.ndarray) -> None:
    """Flags do not tell how many rows hold a peak, so each counts as one cell, and may be rare."""
    context = table.context
    owners = 1 if context.mechanism.hides_inputs else len(context.clients)
    for party, cells in ((SERVER, peaks * owners), (CLIENTS, peaks)):
        note_cells(table, np.where(is_constant, ALL, cells), cells, bound=True, party=party)


def _search(table: Table, count: int, absolute: bool) -> Steps[np.ndarray]:
    if table.context.search == "open":
        return _search_with_probes(table, count, absolute)
    return _search_by_flags(table, count, absolute)


def _search_by_flags(table: Table, count: int, absolute: bool) -> Steps[np.ndarray]:
    peaks = np.full(count, np.nan)
    intervals = Intervals.everything(count)
    while len(intervals):
        thresholds = Thresholds.within(intervals)
        query = PeakFlags(thresholds, absolute, thresholds.n_decisive)
        is_reached = query.reached((yield from table.ask(query)))
        # At first, a column may turn out to have no value at all.
        is_inside = thresholds.encloses(is_reached)
        if intervals.fan and not is_inside.all():
            raise ValueError(
                f"{table.step}: a client's rows changed during the fit, or by a very rare chance "
                f"two clients' flags cancelled. Fit again."
            )
        inside = np.flatnonzero(is_inside)
        columns = intervals.columns[inside]
        values, low, high = thresholds.narrow(inside, is_reached[inside])
        found = np.flatnonzero(~np.isnan(values))
        if len(found):
            found = found[query.confirms(inside[found], values[found])]
        peaks[columns[found]] = values[found]
        left = np.isnan(peaks[columns])
        intervals = Intervals(columns[left], low[left], high[left], _FAN)
        # The last level needs no more parts than its intervals have keys.
        fan = min(_FAN, int(intervals.widths.max(initial=1)))
        intervals = msgspec.structs.replace(intervals, fan=fan)
    return peaks


def _search_with_probes(table: Table, count: int, absolute: bool) -> Steps[np.ndarray]:
    peaks = np.full(count, np.nan)
    intervals = Intervals.everything(count)
    while len(intervals):
        reached, probes = yield from together(
            table.ask(PeakReaches(intervals, absolute)), table.ask(PeakProbe(intervals, absolute))
        )
        part = np.count_nonzero(reached.reshape(len(intervals), -1), axis=1)
        edges, each = intervals.edges(), np.arange(len(intervals))
        low, high = edges[each, part], edges[each, part + 1]
        single, keys = intervals.read_probes(probes)
        occupied = probes[::2] != 0
        found = single | (low + 1 == high)
        peaks[intervals.columns[found]] = floats_of(np.where(single, keys, low)[found])
        left = occupied & ~found
        intervals = Intervals(intervals.columns[left], low[left], high[left], _FAN)
    return peaks


def _local_extremes(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    X = rows.numbers()
    if rows.weights is not None and not rows.weights.all():
        X = X[rows.weights > 0]
    if not sp.issparse(X):
        return _down_columns(np.fmin, X), _down_columns(np.fmax, X)
    stored = np.diff(X.indptr)
    low = np.where(stored < X.shape[0], 0.0, np.nan)
    high, filled = low.copy(), stored > 0
    for bound, reduction in ((low, np.fmin), (high, np.fmax)):
        bound[filled] = reduction(bound[filled], reduction.reduceat(X.data, X.indptr[:-1][filled]))
    return low, high


def _down_columns(reduction: np.ufunc, X: np.ndarray) -> np.ndarray:
    """NumPy is slow on short rows, so this lays many of them side by side first."""
    n_rows, width = X.shape
    abreast = _LONG_ROW // max(width, 1)
    if X.flags.c_contiguous and 1 < abreast < n_rows:
        whole = n_rows - n_rows % abreast
        long_rows = X[:whole].reshape(whole // abreast, abreast * width)
        X = np.concatenate([reduction.reduce(long_rows).reshape(abreast, width), X[whole:]])
    return reduction.reduce(X, axis=0, initial=np.nan)
