"""Means and variances from clipped sums.

The first round takes sums over the whole bounds, a row count and a histogram. A column whose rows
clearly fill only a small window then gets its other sums over that window, which have less noise
but may miss a far tail. Every other column gets them over the bounds again, so on a small table,
or with tight bounds, nearly all of the budget goes to one release of the clipped sums.
"""

from typing import NamedTuple

import numpy as np

from fedps.core.results import Moments
from fedps.dp.error_bars import Z95, record, warn_of_noise
from fedps.dp.measurement import MeasuredTable
from fedps.dp.queries import RADIUS, ClippedSums
from fedps.dp.ranges import WINDOW_BINS, histograms, occupied, threshold
from fedps.protocol.steps import Steps, together

# The last sums take the rest. The second histogram costs this much if every column needs it.
_FIRST_SUMS, _FIRST_HISTOGRAM, _SECOND_HISTOGRAM = 0.2, 0.1, 0.1
# A window is worth the risk to the tails if it is at most this share of the bounds.
_NARROW = 0.5
# In deviations of the noise: what shows missing values, a tail, and the tail of a spike.
_GAPS, _TAIL, _SPIKE_TAIL = 2.5, 5.0, 2.0


class _Sums(NamedTuple):
    """Σu, Σ(2u² − RADIUS), missing values and rows. `sigma` is the noise in the first two."""

    first: np.ndarray
    second: np.ndarray
    gaps: np.ndarray
    n_rows: np.ndarray
    sigma: np.ndarray


class _Estimate(NamedTuple):
    """In units that put the bounds at −1 and 1."""

    mean: np.ndarray
    variance: np.ndarray
    mean_error: np.ndarray
    variance_error: np.ndarray


def noisy_moments(table: MeasuredTable, scales: bool = True) -> Steps[Moments]:
    """Without `scales`, the ledger and the warnings cover the means alone."""
    low, high = yield from table.bounds()
    half = (high - low) / 2
    rho = table.allocation("moments", table.width)
    query = ClippedSums(low, high)
    edges = list(np.linspace(low, high, WINDOW_BINS[0] + 1).T)
    early, (counts, sigma) = yield from together(
        _sums(table, query, _FIRST_SUMS * rho), histograms(table, edges, _FIRST_HISTOGRAM * rho)
    )
    pilot = _estimate(early, *_count(early, query))
    window, spent = yield from _window(table, pilot, edges, counts, sigma, _SECOND_HISTOGRAM * rho)
    rest = (1 - _FIRST_SUMS - _FIRST_HISTOGRAM) * rho - spent
    late = yield from _sums(table, ClippedSums(*window), rest)

    both = _pooled(early, late)
    count, count_error = _count(both, query)
    # A complete column's count has less noise. The error bars do not assume that it is complete.
    is_complete = both.gaps < _GAPS * both.sigma / RADIUS
    if_complete = np.maximum(both.n_rows, 1), both.sigma / query.row_weight
    likely = np.where(is_complete, if_complete, (count, count_error))
    is_whole = (window[0] == low) & (window[1] == high)
    whole = _Sums(*np.where(is_whole, both, early))
    reach = (window[1] - window[0]) / 2 / half
    frame = (window[0] - low) / half + reach - 1, reach
    wide, narrow = _estimate(whole, *likely), _estimate(late, likely[0], likely[1], *frame)
    uses_wide = is_whole | _contradicts(wide, narrow)
    chosen = _Estimate(*np.where(uses_wide, wide, narrow))

    # Dividing by a variance that is only noise would blow the column up.
    deviation = half * np.sqrt(np.minimum(np.maximum(chosen.variance, chosen.variance_error), 1))
    mean = np.clip(low + half * (chosen.mean + 1), low, high)
    if table.noisy_fit.is_dry_run:
        # It plans for the widest output, in which a selector keeps every column that it may.
        deviation = half

    # Only sums over the bounds can rule out a far tail, but clipping never raises a variance.
    outer = _estimate(whole, count, count_error)
    inner = _Estimate(*np.where(uses_wide, outer, _estimate(late, count, count_error, *frame)))
    means = np.clip(outer.mean + Z95 * np.outer([-1, 1], outer.mean_error), -1, 1)
    least = inner.variance - Z95 * inner.variance_error
    most = np.maximum(outer.variance, 0) + Z95 * outer.variance_error
    record(table, "mean", mean, *(low + half * (means + 1)))
    if scales:
        record(table, "scale", deviation, *(half * np.sqrt(np.clip([least, most], 0, 1))))
        warn_of_noise(table, "scale", chosen.variance < Z95 * chosen.variance_error)
    else:
        warn_of_noise(table, "mean", Z95 * half * chosen.mean_error > deviation)
    with np.errstate(over="ignore"):
        return Moments(likely[0], mean, deviation**2, deviation)


def _sums(table: MeasuredTable, query: ClippedSums, rho: float) -> Steps[_Sums]:
    totals, sigma = yield from table.measure(query, rho)
    first, second, gaps = totals[:-1].reshape(3, -1)
    n_rows, sigma = np.outer([totals[-1] / query.row_weight, sigma], np.ones(table.width))
    return _Sums(first, second, gaps / RADIUS, n_rows, sigma)


def _pooled(a: _Sums, b: _Sums) -> _Sums:
    """Two releases of the same sums, each weighted by its precision."""
    spread = np.hypot(a.sigma, b.sigma)
    pooled = np.array(b) + (b.sigma / spread) ** 2 * (np.array(a) - np.array(b))
    return _Sums(*pooled)._replace(sigma=a.sigma / spread * b.sigma)


def _count(sums: _Sums, query: ClippedSums) -> tuple[np.ndarray, np.ndarray]:
    """Each column's number of values, and the noise in it."""
    error = sums.sigma * np.hypot(1 / query.row_weight, 1 / RADIUS)
    return np.maximum(sums.n_rows - sums.gaps, 1), error


def _estimate(
    sums: _Sums,
    count: np.ndarray,
    count_error: np.ndarray,
    centre: np.ndarray | float = 0.0,
    reach: np.ndarray | float = 1.0,
) -> _Estimate:
    mean = np.clip(sums.first / count, -1, 1)
    square = np.clip(sums.second / count, -RADIUS, 2 - RADIUS)
    # Rounding to the query's unit is an error too, and the larger one at a huge ε.
    error, drift = sums.sigma / count + 1 / ClippedSums.unit, count_error / count
    return _Estimate(
        centre + reach * mean,
        reach**2 * ((square + RADIUS) / 2 - mean**2),
        reach * np.hypot(error, drift * mean),
        reach**2 * np.hypot(error * np.hypot(0.5, 2 * mean), drift * (square / 2 - 2 * mean**2)),
    )


def _contradicts(wide: _Estimate, narrow: _Estimate) -> np.ndarray:
    """Whether the sums over the bounds show a tail that a window has missed."""
    shift, excess = np.abs(wide.mean - narrow.mean), wide.variance - narrow.variance
    return (shift > _TAIL * np.hypot(wide.mean_error, narrow.mean_error)) | (
        excess > _TAIL * np.hypot(wide.variance_error, narrow.variance_error)
    )


def _window(
    table: MeasuredTable,
    pilot: _Estimate,
    edges: list[np.ndarray],
    counts: list[np.ndarray],
    sigma: float,
    rho: float,
) -> Steps[tuple[np.ndarray, float]]:
    """The ends to clip each column to, and how much of `rho` a closer look has taken."""
    window = np.array([column[[0, -1]] for column in edges])
    half = (window[:, 1] - window[:, 0]) / 2

    def is_safe(j: int, edges: np.ndarray, counts: np.ndarray, sigma: float) -> bool:
        """Whether the rows that a histogram shows can explain the variance over the bounds."""
        seen = np.where(counts > threshold(sigma) * 2 / 3, counts, 0)
        if not seen.any():
            return True
        places = np.arange(len(seen))
        offsets = places - np.average(places, weights=seen)
        spread = np.sqrt(np.average(offsets**2, weights=seen)) + 0.5
        excess = pilot.variance[j] - (spread * (edges[1] - edges[0]) / half[j]) ** 2
        # Beside a spike, as of zeros, a thin tail holds most of the variance. Less proof will do.
        is_spike = seen.max() > 0.75 * seen.sum() and np.ptp(places[seen > 0]) > 2
        return bool(excess < (_SPIKE_TAIL if is_spike else _TAIL) * pilot.variance_error[j])

    closer = {}
    for j, (own, column) in enumerate(zip(edges, counts, strict=True)):
        start, stop = occupied(own, column, sigma)
        if stop - start <= _NARROW * 2 * half[j] and is_safe(j, own, column, sigma):
            closer[j] = np.linspace(start, stop, WINDOW_BINS[1] + 1)
    if not closer:
        return window.T, 0.0
    spent = rho * len(closer) / table.width
    # Two more bins take the rows outside, which would otherwise pass for a part of the window.
    padded = [np.pad(own, 1, mode="edge") for own in closer.values()]
    for own, j in zip(padded, closer, strict=True):
        own[[1, -2]] = np.where(own[[1, -2]] == window[j], [-np.inf, np.inf], own[[1, -2]])
    counts, sigma = yield from histograms(table.select(list(closer)), padded, spent)
    for (j, own), column in zip(closer.items(), counts, strict=True):
        heavy = np.flatnonzero(column[1:-1] > threshold(sigma))
        # All the variance of a column of one value is in its few other rows.
        is_point = len(heavy) > 0 and np.ptp(heavy) < 2
        if not is_point and is_safe(j, own, column[1:-1], sigma):
            folded = np.add.reduceat(column, [0, *range(2, len(column) - 1)])
            window[j] = occupied(own, folded, sigma)
    return window.T, spent
