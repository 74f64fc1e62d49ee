"""Where a column's rows lie: bounds for those who declare none, and windows inside loose ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedps.dp.domains import Bounds
from fedps.dp.measurement import MeasuredTable
from fedps.dp.queries import BinCounts
from fedps.protocol.steps import Steps

# Noise passes this many deviations once in a billion counts.
CLEAR = 6.0

_POWERS = 2.0 ** np.arange(-64, 65)
_OCTAVES = np.concatenate([-_POWERS[::-1], _POWERS])
WIDEST = float(_OCTAVES[0]), float(_OCTAVES[-1])
WINDOW_BINS = (64, 32)


class Window(NamedTuple):
    """`is_point` marks columns whose rows nearly all share one of the finest bins."""

    low: np.ndarray
    high: np.ndarray
    is_point: np.ndarray


def histograms(
    table: MeasuredTable, edges: Sequence[np.ndarray], rho: float
) -> Steps[tuple[list[np.ndarray], float]]:
    """Noisy counts between each column's edges. The outer bins take what lies beyond."""
    sizes = [len(column) - 1 for column in edges]
    query = BinCounts(tuple(column[1:-1] for column in edges), np.ones(sum(sizes), dtype=bool))
    counts, sigma = yield from table.measure(query, rho)
    return np.split(counts, np.cumsum(sizes)[:-1]), sigma


def threshold(sigma: float) -> float:
    """The least count that noise alone will not make."""
    return max(CLEAR * sigma, 0.5)


def private_bounds(table: MeasuredTable, rho: float) -> Steps[list[Bounds | None]]:
    """The powers of two around the clearly occupied ones, or None where there are none."""
    counts, sigma = yield from histograms(table, [_OCTAVES] * table.width, rho)
    found: list[Bounds | None] = []
    for column in counts:
        heavy = np.flatnonzero(column > threshold(sigma))
        if not len(heavy):
            found.append(None)
            continue
        low, high = _OCTAVES[heavy[0]], _OCTAVES[heavy[-1] + 1]
        low, high = (0.0 if abs(end) == _POWERS[0] else float(end) for end in (low, high))
        if low == high == 0:
            found.append((0.0, 1.0))
            continue
        # Tails too thin to be seen lie further out.
        found.append((min(low / 2, low * 2), max(high / 2, high * 2)))
    return found


def occupied(edges: np.ndarray, counts: np.ndarray, sigma: float) -> Bounds:
    """The span of the clearly occupied bins, with room for the rows that noise may hide."""
    heavy = np.flatnonzero(counts > threshold(sigma))
    if not len(heavy):
        return float(edges[0]), float(edges[-1])
    start, stop, seen = heavy[0], heavy[-1] + 1, counts[heavy].sum()

    def room(tail: np.ndarray) -> int:
        hidden = threshold(sigma) + max(tail.sum() - 2 * sigma * np.sqrt(len(tail)), 0)
        return min(int(np.ceil((stop - start) * (0.4 + 10 * hidden / seen))), len(tail))

    first, last = start - room(counts[:start]), stop + room(counts[stop:])
    if not edges[first] < edges[last]:
        return float(edges[0]), float(edges[-1])
    return float(edges[first]), float(edges[last])


def find_window(
    table: MeasuredTable, low: np.ndarray, high: np.ndarray, rho: float
) -> Steps[Window]:
    """Bounds narrowed by two histograms. A column of one value keeps its bounds."""
    inner = np.column_stack([low, high])
    for bins in WINDOW_BINS:
        edges = [np.linspace(start, stop, bins + 1) for start, stop in inner]
        counts, sigma = yield from histograms(table, edges, rho / len(WINDOW_BINS))
        inner = np.array([occupied(*column, sigma) for column in zip(edges, counts, strict=True)])
    # All the variance of such a column is in its few other rows, which a window would cut off.
    heavy = [np.flatnonzero(column > threshold(sigma)) for column in counts]
    is_point = np.array([len(bins) > 0 and np.ptp(bins) < 2 for bins in heavy])
    return Window(
        np.where(is_point, low, inner[:, 0]), np.where(is_point, high, inner[:, 1]), is_point
    )


def narrowed_bounds(table: MeasuredTable) -> Steps[tuple[np.ndarray, np.ndarray]]:
    """Ranges inside the bounds that hold nearly all rows."""
    low, high = yield from table.bounds()
    rho = table.allocation("window", table.width / 4)
    window = yield from find_window(table, low, high, rho)
    return window.low, window.high
