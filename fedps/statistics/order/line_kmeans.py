"""K-means on each column alone. Clusters are then intervals, and all columns share their rounds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fedps.core.results import Moments
from fedps.core.table import Table
from fedps.protocol.steps import Steps, done, together
from fedps.sklearn_compat.versions import SKLEARN
from fedps.statistics.order.interval_moments import exact_interval_moments

# The defaults of scikit-learn's KMeans. The tolerance is relative to the column's variance.
_MAX_STEPS, _TOLERANCE = 300, 1e-4
_HALF_PARTS, _MOST_CUTS = 16, 1024


def exact_line_centres(
    table: Table, counts: np.ndarray
) -> Steps[tuple[Any, Any, list[np.ndarray]]]:
    # Before scikit-learn 1.7, rows of weight 0 count towards the range.
    ranged = table if SKLEARN >= (1, 7) else table.unweighted()
    (low, high), moments = yield from together(ranged.extremes(), table.unweighted().moments())
    centres = even_centres(low, high, counts)
    if table.context.job.sketch is None:
        bins_between = partial(exact_interval_moments, table)
        return low, high, (yield from _settle(table, centres, moments, bins_between))
    # The second histogram is finest where the first has put the most centres.
    for _ in range(2):
        cuts = {j: _fine_cuts(low[j], own, high[j]) for j, own in enumerate(centres)}
        histogram = yield from exact_interval_moments(table, padded(cuts, table.width))
        centres = yield from _settle(table, centres, moments, partial(_regrouped, histogram))
    return low, high, centres


def _fine_cuts(low: float, centres: np.ndarray, high: float) -> np.ndarray:
    """Even cuts between each two centres, with one on the border of their clusters."""
    ends = np.r_[low, centres, high] / 2
    parts = 2 * max(1, min(_HALF_PARTS, _MOST_CUTS // (2 * len(ends))))
    cuts = 2 * np.linspace(ends[:-1], ends[1:], parts, endpoint=False, axis=1).ravel()[1:]
    return np.maximum.accumulate(cuts)


def _regrouped(histogram: Moments, borders: np.ndarray) -> Steps[Moments]:
    """What `interval_moments` would give if each of the histogram's bins lay at its mean."""
    shape = len(borders) + 1, borders.shape[1]
    count, mean, deviation = np.zeros((3, *shape))
    for j in np.flatnonzero(~np.isnan(borders[0])):
        held = histogram.count[:, j] > 0
        n, x = histogram.count[held, j], histogram.mean[held, j]
        cluster = np.searchsorted(borders[:, j], x)
        count[:, j] = np.bincount(cluster, n, shape[0])
        share = n / count[cluster, j]
        mean[:, j] = np.bincount(cluster, share * x, shape[0])
        gaps = np.sqrt(share) * np.abs(x / 2 - mean[cluster, j] / 2)
        np.hypot.at(deviation[:, j], cluster, 2 * gaps)
    return done(Moments(count, mean, np.full(shape, np.nan), deviation))


def even_centres(low: np.ndarray, high: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    # Halving first keeps the widest range finite.
    # Only the last edge can still overflow, and linspace replaces that with the end itself.
    with np.errstate(over="ignore"):
        halves = [np.linspace(low[j] / 2, high[j] / 2, count + 1) for j, count in enumerate(counts)]
    return [edges[:-1] + edges[1:] for edges in halves]


def _settle(
    table: Table,
    starts: list[np.ndarray],
    moments: Moments,
    measure: Callable[[np.ndarray], Steps[Moments]],
) -> Steps[list[np.ndarray]]:
    """Lloyd's steps from ascending `starts`, until each column's centres settle."""
    centres = list(starts)
    moving = [j for j, own in enumerate(centres) if own[0] < own[-1]]
    for _ in range(_MAX_STEPS):
        if not moving:
            break
        borders = {j: _settle_ties(centres[j], moments.mean[j]) for j in moving}
        bins = yield from measure(padded(borders, table.width))
        moving = []
        for j in borders:
            before = centres[j]
            count, mean, deviation = (
                field[: len(before), j] for field in (bins.count, bins.mean, bins.deviation)
            )
            if not count.any():
                raise ValueError(f"{table.step}: every sample_weight is zero")
            centres[j] = after = _refilled(count, mean, deviation)
            # Centres are only ever dropped once each distinct value has its own.
            if len(after) == len(before):
                with np.errstate(all="ignore"):
                    shift = np.sum(((after - before) / moments.deviation[j]) ** 2)
                if shift > _TOLERANCE or not count.all():
                    moving.append(j)
    return centres


def padded(borders: dict[int, np.ndarray], width: int) -> np.ndarray:
    cuts = np.full((max(map(len, borders.values())), width), np.nan)
    for j, own in borders.items():
        cuts[:, j] = np.inf
        cuts[: len(own), j] = own
    return cuts


def _settle_ties(centres: np.ndarray, mean: float) -> np.ndarray:
    """The borders between clusters, with a value halfway between two going to the lower.

    Whole and decimal numbers often lie halfway but for rounding. They go where scikit-learn's
    rounding sends them: it compares c² − 2xc, after centring the column.
    """
    lower, upper = centres[:-1], centres[1:]
    halfway = lower / 2 + upper / 2
    short = np.array([float(f"{border:.13g}") for border in halfway])
    with np.errstate(over="ignore", invalid="ignore"):
        is_tie = np.abs(short - halfway) <= 4 * np.spacing(np.maximum(-lower, upper))
        x, a, b = short - mean, lower - mean, upper - mean
        goes_up = b * b - 2 * x * b < a * a - 2 * x * a
    borders = np.where(is_tie, np.where(goes_up, np.nextafter(short, -np.inf), short), halfway)
    return np.maximum.accumulate(borders)


def _refilled(count: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The new centres. Those of empty clusters go to split the clusters with the most inertia.

    scikit-learn moves them onto the farthest rows, which would show those rows to the server.
    A cluster splits into its mean ± half its deviation, and one of equal values does not split.
    """
    filled = count > 0
    mean, deviation = mean[filled], deviation[filled]
    widest = np.argsort(-np.sqrt(count[filled]) * deviation, kind="stable")[: np.sum(~filled)]
    widest = widest[mean[widest] + deviation[widest] / 2 > mean[widest]]
    centres = np.r_[mean, mean[widest] + deviation[widest] / 2]
    centres[widest] -= deviation[widest] / 2
    if len(widest):
        # Centres that are still spare wait on the highest, for a later step to place them.
        centres = np.r_[centres, np.full(len(count) - len(centres), centres.max())]
    return np.sort(centres)
