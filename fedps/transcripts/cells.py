"""A curious server: the cells that it can read from each kind of total. Internal.

It shares no arithmetic with the ledger's count, so that each can be tested against the other.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from gmpy2 import mpq

from fedps.core.fixed_point import FRACTION_BITS, RealQuery, nearest_floats, read_slots
from fedps.core.names import value_of
from fedps.core.power_sums import PowerSums
from fedps.core.views import target_labels
from fedps.dp.categories import KnownCounts
from fedps.protocol.schema import Label
from fedps.statistics.categories import iblt
from fedps.statistics.categories.counts import DeclaredCounts
from fedps.statistics.categories.iblt_union import CategoryTable, TagTable
from fedps.statistics.categories.name_counts import from_items
from fedps.statistics.categories.targets import TargetSums
from fedps.statistics.linear.clusters import ClusterSums
from fedps.statistics.linear.gram import GramSums, symmetric
from fedps.statistics.linear.variation import ClassSums, TargetProducts
from fedps.statistics.moments.wide import PackedPowerSums
from fedps.statistics.order.extremes import PeakFlags, PeakProbe
from fedps.statistics.order.histogram_search import RankHistogram, RankPairs, RankProbe
from fedps.statistics.order.interval_moments import IntervalSums
from fedps.statistics.order.intervals import floats_of
from fedps.statistics.order.secure_search import CountsBelow
from fedps.transcripts.sums import Comparison, Sum
from privacy.comparison.roles import ANSWER_BITS

# A column's label, a value, how many cells hold it, and a number that the cells of one row share.
Cell = tuple[Label, Any, int, int | None]
_FIELDS = ["column", "value", "count", "derived", "row"]
_CLOSE = 1e-9


def read_cells(
    sums: Sequence[Sum], client: str | None = None, decimals: Mapping[Label, int] | None = None
) -> pd.DataFrame:
    """The cells whose value follows from some sums.

    It reads listed categories, the values that searches find, the sums of one or two rows or of an
    indicator, and the rows that sums of products, classes or clusters single out. A cleverer server
    can read more from power sums and from training, which is why the ledger gives bounds there.

    Parameters
    ----------
    sums : list of Sum
        From `read_sums` or `subtract`.
    client : str, optional
        Read this client's own replies, in place of the totals. From masked replies, whatever
        comes out is wrong.
    decimals : dict, optional
        For some columns, to how many decimals they were recorded. A bin of a histogram that has
        room for just one such value then shows it.

    Returns
    -------
    pandas.DataFrame
        `column`, `value`, and the `count` of cells known to hold it. `derived` marks the output of
        an earlier step. Where whole rows can be read, `row` numbers them.

    Examples
    --------
    >>> from sklearn.impute import SimpleImputer
    >>> import fedps
    >>> from fedps.transcripts import read_cells, read_sums
    >>> fed = fedps.Federation([[[7.0]] * 4 + [[1.0]], [[7.0], [2.0]]], record=True)
    >>> imputer = fed.fit(SimpleImputer(strategy="most_frequent"))
    >>> read_cells(read_sums(fed.transcript))[["value", "count"]].values.tolist()
    [[7, 5]]
    """
    found: dict[tuple[Any, ...], tuple[Any, ...]] = {}
    rows: dict[tuple[int, int], int] = {}
    seen = [(s, s.total if client is None else s.replies.get(client)) for s in sums]
    for number, (each, vector) in enumerate(seen):
        # Large noise comes in whole numbers, which would pass for counts.
        if vector is None or each.noise > 0.1:
            continue
        earlier, slots = seen[number - 1]
        follows = type(earlier.query) is RankHistogram and slots is not None
        histogram = _counts(earlier.query, slots) if follows else None
        for column, value, count, row in _cells(each, vector, histogram, decimals or {}):
            place = None if row is None else rows.setdefault((number, row), len(rows))
            derived = each.derived and column not in target_labels(1)
            key = column, each.step if derived else None, repr(_rounded(value)), place
            known_count = found[key][2] if key in found else 0
            if count > known_count:
                found[key] = column, value, count, derived, place
    frame = pd.DataFrame(list(found.values()), columns=_FIELDS, dtype=object)
    return frame.astype({"count": "int64", "derived": bool, "row": "Int64"})


def _rounded(value: Any) -> Any:
    return (
        float(f"{value:.12g}") if isinstance(value, int | float) and abs(value) < 2**53 else value
    )


def _cells(
    each: Sum, vector: np.ndarray, histogram: np.ndarray | None, decimals: Mapping[Label, int]
) -> Iterator[Cell]:
    query, columns = each.query, each.columns
    if isinstance(query, CategoryTable) and not isinstance(query, TagTable):
        items = iblt.peel(vector, query.salt, query.cell) or {}
        for column, counts in zip(columns, from_items(items, query.width), strict=False):
            yield from ((column, value_of(name), count, None) for name, count in counts.items())
    elif type(query) is DeclaredCounts:
        yield from _declared(columns, query.declared, vector)
    elif isinstance(query, KnownCounts):
        yield from _declared(columns, query.known, vector)
    elif type(query) in (RankHistogram, RankProbe, RankPairs):
        yield from _ranks(query, columns, vector, histogram, decimals)
    elif each.comparison is not None:
        yield from _compared_ranks(each.comparison, columns, vector)
    elif isinstance(query, PeakFlags) and not query.absolute:
        yield from _flagged_peaks(query, columns, vector)
    elif isinstance(query, PeakProbe) and not query.absolute:
        single, keys = query.intervals.read_probes(vector)
        for peak, value in zip(
            query.intervals.columns[single], floats_of(keys[single]), strict=True
        ):
            is_maximum, j = divmod(int(peak), len(columns))
            yield columns[j], float(value if is_maximum else 0.0 - value), 1, None
    elif isinstance(query, PackedPowerSums):
        fields = query.read(vector)
        if fields is None:
            return
        for column, n, *own in zip(columns, *fields, strict=False):
            yield from _moments(column, n, *(mpq(total, 2**FRACTION_BITS) for total in own))
    elif isinstance(query, RealQuery) and not query.retry:
        sums = read_slots(query, vector)
        if all(total is not None for total in sums):
            yield from _reals(query, columns, sums)


def _declared(columns: Sequence[Label], names: Any, counts: np.ndarray) -> Iterator[Cell]:
    """Noise makes counts fractional, and masks make them absurd."""
    if ((counts >= 0) & (counts < 2**32) & (np.abs(counts - np.rint(counts)) < 1e-3)).all():
        slots = iter(np.rint(counts).astype(int).tolist())
        for column, own in zip(columns, names, strict=True):
            yield from ((column, value_of(name), next(slots), None) for name in own)
            next(slots)


def _compared_ranks(
    comparison: Comparison, columns: Sequence[Label], answers: np.ndarray
) -> Iterator[Cell]:
    """Each answer bounds the count below a key. Between two adjacent keys lies just one value."""
    query = comparison.query
    is_masked = (answers % 2 ** (ANSWER_BITS - 1)).any()
    if not isinstance(query, CountsBelow) or is_masked:
        return
    keys = query.thresholds.keys()
    places = query.thresholds.intervals.columns.repeat(keys.shape[1])[comparison.slots]
    bounds = pd.Series(comparison.thresholds, [places, keys.ravel()[comparison.slots]])
    at_least = bounds[answers != 0].groupby(level=[0, 1]).max().to_dict()
    at_most = (bounds[answers == 0] - 1).groupby(level=[0, 1]).min().to_dict()
    is_weighted = query.counting.shift is not None
    for (place, key), below in at_most.items():
        count = at_least.get((place, key + 1), 0) - below
        if count > 0:
            value = float(floats_of(np.array([key]))[0])
            yield columns[place], value, 1 if is_weighted else count, None


def _flagged_peaks(query: PeakFlags, columns: Sequence[Label], flags: np.ndarray) -> Iterator[Cell]:
    """A peak is known once it reaches a key and not the next."""
    keys = query.thresholds.keys()
    raised = query.reached(flags)
    for peak, own, is_raised in zip(query.thresholds.intervals.columns, keys, raised, strict=True):
        is_maximum, j = divmod(int(peak), len(columns))
        for value in floats_of(np.intersect1d(own[is_raised], own[~is_raised] - 1)):
            yield columns[j], float(value if is_maximum else 0.0 - value), 1, None


def _ranks(
    query: Any,
    columns: Sequence[Label],
    vector: np.ndarray,
    histogram: np.ndarray | None,
    decimals: Mapping[Label, int],
) -> Iterator[Cell]:
    intervals, is_weighted = query.intervals, query.counting.shift is not None
    labels = [columns[j] for j in intervals.columns]
    if isinstance(query, RankPairs):
        for k, (total, squares) in enumerate(vector.reshape(-1, 2).tolist()):
            if 0 < total**2 <= 2 * squares <= 2 * total**2:
                gap = math.isqrt(2 * squares - total**2)
                # An offset of 0 may stand for no row.
                for offset in filter(None, {(total - gap) // 2, (total + gap) // 2}):
                    value = floats_of(intervals.low[k : k + 1] + offset)[0]
                    yield labels[k], float(value), 1 if gap else 2, None
    elif isinstance(query, RankProbe) and histogram is not None:
        single, keys = intervals.read_probes(vector)
        counts = histogram.sum(axis=1)
        for k in np.flatnonzero(single).tolist():
            value = float(floats_of(keys[k : k + 1])[0])
            yield labels[k], value, 1 if is_weighted else counts[k], None
    elif isinstance(query, RankHistogram) and not is_weighted:
        counts, edges = _counts(query, vector), floats_of(intervals.edges())
        for k, part in zip(*np.nonzero(counts), strict=True):
            scale = 10.0 ** decimals.get(labels[k], np.nan)
            if scale and abs(edges[k, part]) < 1e15:
                first, stop = np.ceil(edges[k, part : part + 2].clip(-1e15, 1e15) * scale)
                if stop - first == 1:
                    yield labels[k], float(first / scale), int(counts[k, part]), None


def _counts(query: Any, slots: Any) -> np.ndarray:
    """A histogram's slots are read as signed, and are as narrow as its counts allow."""
    return (slots & (2 ** min(query.bits, 63) - 1)).reshape(len(query.intervals), -1)


def _reals(query: RealQuery, columns: Sequence[Label], sums: np.ndarray) -> Iterator[Cell]:
    y = target_labels(1)[0]
    if isinstance(query, PowerSums):
        for column, own in zip(columns, sums.reshape(-1, query.width).T, strict=False):
            yield from _moments(column, *own)
    elif isinstance(query, IntervalSums):
        for j, bins in zip(
            query.columns, sums.reshape(3, len(query.columns), -1).swapaxes(0, 1), strict=True
        ):
            for own in bins.T:
                yield from _moments(columns[j], *own)
    elif isinstance(query, TargetSums):
        for own in sums.reshape(-1, query.powers):
            yield from _moments(y, *own)
    elif isinstance(query, GramSums) and query.exponents is None:
        labels = [columns[j] for j in query.excerpt.columns]
        labels += target_labels(query.excerpt.target) if query.excerpt.target else ()
        yield from _products(labels, symmetric(sums, len(labels) + 1))
    elif isinstance(query, TargetProducts):
        for column, own in zip(columns, sums.reshape(-1, 6), strict=True):
            yield from ((*cell[:3], None) for cell in _products([column, y], symmetric(own, 3)))
    elif isinstance(query, ClassSums):
        by_class = sums[: len(query.classes) * (query.width + 1)].reshape(len(query.classes), -1)
        n, *first = by_class.sum(axis=0)
        for column, total, squares in zip(columns, first, sums[by_class.size :], strict=False):
            yield from _moments(column, n, total, squares)
        for k in np.flatnonzero(by_class[:, 0] == 1).tolist():
            yield from _row([*columns, y], [*by_class[k, 1:], value_of(query.classes[k])], k)
    elif isinstance(query, ClusterSums):
        by_cluster = nearest_floats(sums).reshape(len(query.centres), -1)
        for k in np.flatnonzero(by_cluster[:, 0] == 1).tolist():
            yield from _row(columns, by_cluster[k, 2:] + query.origin, k)


def _moments(column: Label, n: Any, first: Any, second: Any = None) -> Iterator[Cell]:
    if n < 1 or n.denominator > 1:
        return
    mean = first / n
    spread = None if second is None else second / n - mean * mean
    if n == 1 or spread == 0:
        yield column, float(mean), int(n), None
    elif n == 2 and spread is not None and spread > 0:
        yield from ((column, float(mean) + s * math.sqrt(spread), 1, None) for s in (-1, 1))
    elif second is not None:
        ones = round(float(first))
        if 0 < ones < n and abs(first - ones) + abs(second - ones) < _CLOSE:
            yield column, 0.0, int(n) - ones, None
            yield column, 1.0, ones, None


def _products(labels: Sequence[Label], gram: np.ndarray) -> Iterator[Cell]:
    """The first column is all ones. One that is 0 but in one row picks that row out."""
    for j, label in enumerate(labels, start=1):
        yield from _moments(label, gram[0, 0], gram[0, j], gram[j, j])
    for j in range(len(gram)):
        if gram[0, j] and abs(gram[0, j] ** 2 - gram[j, j]) <= _CLOSE * gram[j, j]:
            yield from _row(labels, gram[j, 1:] / gram[0, j], j)
            if not j:
                return


def _row(labels: Sequence[Label], values: Any, number: int) -> Iterator[Cell]:
    for label, value in zip(labels, values, strict=True):
        yield label, float(value) if hasattr(value, "denominator") else value, 1, number
