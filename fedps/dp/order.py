"""Order statistics: a few quantiles by search, and the rest from hierarchical histograms."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from fedps.core.results import Moments
from fedps.dp.error_bars import record, warn_of_noise
from fedps.dp.histogram import EVERYWHERE, Histogram, grow
from fedps.dp.measurement import MeasuredTable
from fedps.dp.quantile_search import search_quantiles
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.statistics.order.line_kmeans import even_centres, padded

HISTOGRAM_WEIGHT = 2
# These steps of k-means cost nothing: they all read one histogram.
_LINE_STEPS = 50
# Each searched level takes a share of the budget, whereas one histogram serves any number.
_MOST_SEARCHED = 5
_LOST = 0.75


class StoredValues(Derivation, tag="fedps/stored-values"):
    """A sparse table with NaN where it stores nothing."""

    row_wise = True

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        X = rows.numbers()
        X = X.toarray() if sp.issparse(X) else X
        return rows.holding(np.where(X == 0, np.nan, X), rows.labels)


def histograms(table: MeasuredTable, ranks: np.ndarray) -> Steps[list[Histogram]]:
    """One for each column of `ranks`. A step pays once for those that are fine everywhere."""
    key = table.path, table.view
    if key in table.noisy_fit.histograms:
        return table.noisy_fit.histograms[key]
    low, high = yield from table.bounds()
    grown = list(map(Histogram, low, high, ranks.T))
    yield from grow(table, grown, table.allocation("histogram", HISTOGRAM_WEIGHT * table.width))
    if ranks.shape[0] == len(EVERYWHERE) and (ranks.T == EVERYWHERE).all():
        table.noisy_fit.histograms[key] = grown
    return grown


def _by_column(levels: np.ndarray, width: int) -> np.ndarray:
    return np.broadcast_to(levels[:, None] if levels.ndim == 1 else levels, (len(levels), width))


def noisy_quantiles(
    table: MeasuredTable, levels: np.ndarray, implicit_zeros: bool = True
) -> Steps[np.ndarray]:
    if table.schema.sparse and not implicit_zeros:
        yield from table.bounds()
        table = table.derive(StoredValues())
    ranks = _by_column(levels, table.width)
    is_inner = (ranks > 0) & (ranks < 1)
    if 0 < len(ranks) <= _MOST_SEARCHED and is_inner.all():
        rho = table.allocation("quantile search", HISTOGRAM_WEIGHT * table.width)
        values, low, high = yield from search_quantiles(table, ranks, rho)
    else:
        grown = yield from histograms(table, ranks)
        found = [(h.quantiles(r), *h.interval(r)) for h, r in zip(grown, ranks.T, strict=True)]
        values, low, high = np.transpose(found, (1, 2, 0))
    for k in np.flatnonzero(is_inner.any(axis=1)):
        record(table, "quantile", values[k], low[k], high[k], ranks[k])
    if is_inner.any():
        least, most = yield from table.bounds()
        # Even the best known of the column's quantiles could be nearly anywhere.
        widths = np.where(is_inner, high / 2 - low / 2, np.inf).min(axis=0)
        is_lost = is_inner.any(axis=0) & (widths > _LOST * (most / 2 - least / 2))
        warn_of_noise(table, "quantiles", is_lost)
    return values


def noisy_extremes(table: MeasuredTable) -> Steps[tuple[np.ndarray, np.ndarray]]:
    least, most = yield from noisy_quantiles(table, np.array([0.0, 1.0]))
    low, high = yield from table.bounds()
    # Noise may have hidden the few rows that differ, and a range of 0 would leave them unscaled.
    return np.where(least < most, least, low), np.where(least < most, most, high)


def noisy_modes(table: MeasuredTable) -> Steps[np.ndarray]:
    grown = yield from histograms(table, _by_column(EVERYWHERE, table.width))
    return np.array([histogram.mode() for histogram in grown])


def noisy_interval_moments(table: MeasuredTable, cuts: np.ndarray) -> Steps[Moments]:
    grown = yield from histograms(table, _by_column(EVERYWHERE, table.width))
    count, mean, variance = np.zeros((3, len(cuts) + 1, table.width))
    for j in np.flatnonzero(~np.isnan(cuts).any(axis=0)):
        values = grown[j].sample
        bins = np.searchsorted(cuts[:, j], values)
        sizes = np.bincount(bins, minlength=len(count))
        count[:, j] = sizes * grown[j].count / len(values)
        with np.errstate(all="ignore"):
            mean[:, j] = np.bincount(bins, values, len(count)) / sizes
            variance[:, j] = np.bincount(bins, (values - mean[bins, j]) ** 2, len(count)) / sizes
    return Moments(count, mean, variance, np.sqrt(variance))


def noisy_line_centres(
    table: MeasuredTable, counts: np.ndarray
) -> Steps[tuple[Any, Any, list[np.ndarray]]]:
    """A fixed number of steps, as a privacy budget needs. An empty cluster keeps its centre."""
    grown = yield from histograms(table, _by_column(EVERYWHERE, table.width))
    low, high = np.array([histogram.extremes for histogram in grown]).T
    centres = even_centres(low, high, counts)
    for _ in range(_LINE_STEPS):
        borders = {j: own[:-1] / 2 + own[1:] / 2 for j, own in enumerate(centres)}
        bins = yield from noisy_interval_moments(table, padded(borders, table.width))
        centres = [
            np.sort(np.where(bins.count[: len(own), j] > 0, bins.mean[: len(own), j], own))
            for j, own in enumerate(centres)
        ]
    return low, high, centres
