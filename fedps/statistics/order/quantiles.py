"""Quantiles: which ranks each definition needs, and how it blends the values found there.

The definitions are Hyndman and Fan's (1996). Ranks are worked out in the same floating-point
steps as in NumPy and scikit-learn, since rounding decides on which side of a row a level falls.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fedps.core.fixed_point import RealQuery, real_sums
from fedps.core.table import Table
from fedps.exposure.noting import note_cells, note_size, warn
from fedps.protocol.disclosures import CLIENTS
from fedps.protocol.messages import SERVER
from fedps.protocol.rows import Rows
from fedps.protocol.schema import quoted
from fedps.protocol.steps import Steps
from fedps.statistics.order import histogram_search, kll, secure_search
from fedps.statistics.order.histogram_search import Counting

WEIGHTED_METHODS = ("inverted_cdf", "averaged_inverted_cdf")

# Hyndman and Fan's α and β.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_METHODS = ("linear", "median", "closest_observation", *WEIGHTED_METHODS, *_PLOTTING_POSITIONS)
_NEARLY_ALL = 0.8
# Each search takes about 400 bytes, so more of them than this go in turn, at more rounds.
_MOST_SEARCHES = 2**20
# All the weights together, in fixed point, stay below 2**_WEIGHT_BITS.
_WEIGHT_BITS = 61


class TotalWeight(RealQuery, tag="fedps/total-weight"):
    reveals = "the total weight, and the number of rows that have any"
    size = 2

    def values(self, rows: Rows) -> list[Any]:
        assert rows.weights is not None
        # Scaling keeps the sum finite, and Python's integers undo it.
        exponent = max(0, math.frexp(rows.weights.max(initial=0))[1] - 900)
        total = float(np.ldexp(rows.weights, -exponent).sum())
        return [int(total) << exponent if exponent else total, int(np.count_nonzero(rows.weights))]


def pooled_quantiles(
    table: Table,
    levels: Sequence[float] | np.ndarray,
    method: str = "linear",
    implicit_zeros: bool = True,
    openly: bool = False,
) -> Steps[np.ndarray]:
    """`Table.quantiles`. It searches `openly` if asked to, whatever the fit's own search is."""
    openly = openly or table.context.search == "open"
    grid = _checked_levels(table, levels, method)
    step = max(1, _MOST_SEARCHES // max(len(grid), 1))
    if step < table.width:
        found = np.empty(grid.shape)
        for start in range(0, table.width, step):
            block = list(range(start, min(start + step, table.width)))
            found[:, block] = yield from pooled_quantiles(
                table.select(block), grid[:, block], method, implicit_zeros, openly
            )
        return found
    implicit_zeros = implicit_zeros or not table.schema.sparse
    sketch = table.context.job.sketch
    rank_error = 0.0 if sketch is None else sketch.rank_error
    if table.weighted:
        return (yield from _weighted(table, grid, method, implicit_zeros, rank_error, openly))
    # A KLL sketch holds its column's extremes.
    allows_extremes = all(held.extremes for held in table.context.metadata.values())
    if allows_extremes and kll.serves(table.context.mechanism, rank_error):
        merged = yield from kll.merged_sketches(table, rank_error, implicit_zeros)
        counts = merged.counts
        _warn_if_listed(table, merged.raw_values, counts, "Leave the sketch out, or use Masking()")
        ranks, share = _ranks(counts, grid, method)
        note_size(table, counts.max())
        shown = np.minimum(merged.raw_values + 2 * len(table.context.clients), counts)
        note_cells(table, shown, shown, bound=True)
        note_cells(table, len(ranks), len(ranks), bound=True, party=CLIENTS)
        values = merged.order_statistics(ranks)
    else:
        counts, find = yield from _begin_search(table, Counting(implicit_zeros, None), openly)
        note_size(table, counts.max())
        ranks, share = _ranks(counts, grid, method)
        _check_ranks_shown(table, ranks, counts, rank_error)
        values = yield from find(ranks, rank_error)
    lower, upper = np.split(values, 2)
    with np.errstate(over="ignore", invalid="ignore"):
        gap = upper - lower
        blend = np.where(share < 0.5, lower + gap * share, upper - gap * (1 - share))
        if method == "median":
            return np.where(grid == 0.5, np.where(counts % 2, lower, (lower + upper) / 2), blend)
    return blend


def _begin_search(
    table: Table, counting: Counting, openly: bool
) -> Steps[tuple[np.ndarray, Callable[[np.ndarray, float], Steps[np.ndarray]]]]:
    """Each column's total, and what finds the values at some ranks, given a rank error."""
    if openly:
        split = yield from histogram_search.first_split(table, counting)
        totals = split.counts.sum(axis=1)
        return totals, partial(histogram_search.order_statistics, table, counting, split)
    totals = yield from table.ask(secure_search.ColumnTotals(counting, table.width))
    return totals, partial(secure_search.order_statistics, table, counting, totals)


def _checked_levels(table: Table, levels: Any, method: str) -> np.ndarray:
    grid = np.asarray(levels, dtype=np.float64)
    if grid.shape[1:] not in ((), (table.width,)) or not grid.ndim:
        raise ValueError(f"levels must be a list, or an array with {table.width} columns")
    if not ((grid >= 0) & (grid <= 1)).all():
        raise ValueError("quantile levels must lie between 0 and 1")
    allowed = WEIGHTED_METHODS if table.weighted else _METHODS
    if method not in allowed:
        raise ValueError(
            f"{table.step} cannot find {'weighted ' if table.weighted else ''}quantiles by the "
            f"method {method!r}. Use one of {quoted(allowed, most=len(allowed))}."
        )
    return np.broadcast_to(grid if grid.ndim == 2 else grid[:, None], (len(grid), table.width))


def _ranks(counts: np.ndarray, levels: np.ndarray, method: str) -> tuple[np.ndarray, np.ndarray]:
    """The lower ranks stacked on the upper ones, and the upper one's share of each quantile."""
    if method in ("linear", "median"):
        position = (counts - 1) * levels
    elif method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        position = counts * levels + (alpha + levels * (1 - alpha - beta)) - 1
    else:
        position = counts * levels - 1
        if method == "inverted_cdf":
            position = np.ceil(position)
        elif method == "averaged_inverted_cdf":
            position = np.where(position % 1 == 0, position + 0.5, np.ceil(position))
        else:
            position = np.rint(position + 1) - 1
    # A level that falls on a row needs no second one, which would only show another value.
    ranks = np.vstack([np.floor(position), np.ceil(position)]).astype(np.int64)
    return np.clip(ranks, 0, np.maximum(counts - 1, 0)), position - np.floor(position)


def _weighted(
    table: Table,
    levels: np.ndarray,
    method: str,
    implicit_zeros: bool,
    rank_error: float,
    openly: bool,
) -> Steps[np.ndarray]:
    """Weights become integers, so a row of weight w takes up about w·2**shift ranks."""
    weight, n_rows = yield from real_sums(table, TotalWeight())
    note_size(table, n_rows)
    shift = _WEIGHT_BITS - (weight.numerator.bit_length() - weight.denominator.bit_length() + 1)
    totals, find = yield from _begin_search(table, Counting(implicit_zeros, int(shift)), openly)
    last = np.maximum(totals - 1, 0)
    target = levels * totals
    ranks = np.where(levels == 1, last, np.clip(np.ceil(target).astype(np.int64) - 1, 0, last))
    _check_ranks_shown(table, ranks, np.where(totals > 0, int(n_rows), 0), rank_error)
    if method == "averaged_inverted_cdf":
        # As in scikit-learn, a level within one machine epsilon below a step counts as on it.
        slack = int(2.0 ** (min(shift, _WEIGHT_BITS) - 52))
        beyond = np.clip(target.astype(np.int64) + slack, ranks, last)
        ranks = np.vstack([ranks, np.where(levels == 0, 0, beyond)])
    values = yield from find(ranks, rank_error)
    lower, upper = values[: len(levels)], values[-len(levels) :]
    with np.errstate(over="ignore"):
        return np.where(lower == upper, lower, (lower + upper) / 2)


def _check_ranks_shown(
    table: Table, ranks: np.ndarray, counts: np.ndarray, rank_error: float
) -> None:
    distinct = 1 + np.count_nonzero(np.diff(np.sort(ranks, axis=0), axis=0), axis=0)
    # A search that may stop at two rows or more does not single them out.
    listed = np.where(rank_error * counts < 2, distinct, 0)
    _warn_if_listed(table, listed, counts, "Ask for fewer quantiles")


def _warn_if_listed(table: Table, listed: np.ndarray, counts: np.ndarray, advice: str) -> None:
    exposed = np.flatnonzero((counts > 0) & (listed >= _NEARLY_ALL * counts))
    if len(exposed):
        columns = quoted([table.labels[j] for j in exposed])
        table.disclose(SERVER, f"nearly every row's value in column {columns}")
        warn(
            table,
            f"these quantiles list nearly every row's value in column {columns}. {advice}; only "
            f"DifferentialPrivacy hides single rows.",
        )
