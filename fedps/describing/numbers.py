"""The figures of numeric columns: moments, quartiles, histograms and correlations."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from fedps.core.fixed_point import nearest_floats, real_sums
from fedps.core.results import Excerpt, Moments
from fedps.core.table import Table
from fedps.describing.figures import LEVELS, Column
from fedps.describing.pairs import withheld_pairs
from fedps.describing.queries import EXTRA_PLACES, BinPeople, ExactPairSums, PairSums
from fedps.dp.measurement import MeasuredTable
from fedps.dp.queries import BinCounts
from fedps.exposure.guard.checks import flagged_columns
from fedps.exposure.guard.indicators import minorities
from fedps.exposure.noting import EVERYONE, note_cells, note_rows
from fedps.protocol.disclosures import RARE
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import Query
from fedps.protocol.schema import Label
from fedps.protocol.steps import Steps, done, together
from fedps.statistics.linear.gram import symmetric

MAX_CORRELATED = 500

Correlation = tuple[list[Label], Any]


def counts_people(table: Table) -> bool:
    """Whether rules count people. Under DP, only noisy counts of rows may be asked for."""
    return not table.noisy and any(own.counts_people for own in table.context.metadata.values())


def counted(table: Table, query: Query, weight: float) -> Steps[tuple[np.ndarray, float]]:
    """A query's counts, and the deviation of their noise."""
    if not isinstance(table, MeasuredTable):
        return (yield from table.ask(query)), 0.0
    counts, noise = yield from table.measure(query, table.allocation(type(query).__name__, weight))
    return np.rint(np.maximum(counts, 0)), float(noise)


def describe_numbers(
    table: Table, columns: Sequence[Column], n_rows: float, whole: Sequence[bool] | None
) -> Steps[Correlation]:
    """Fill in the `columns`. Given which are `whole` numbers, also histograms and correlations."""

    def spreads() -> Steps[Correlation]:
        gappy = {j for j, column in enumerate(columns) if column.count != n_rows}
        moments, (rarer, flagged) = yield from together(
            table.moments(), _guarded(table, gappy, whole is None)
        )
        for column, mean, deviation in zip(columns, moments.mean, moments.deviation, strict=True):
            n = math.inf if table.noisy else column.count
            column.mean = float(mean)
            column.std = float(deviation) / math.sqrt(1 - 1 / n) if n > 1 else math.nan
        if whole is None:
            return [], None
        return (yield from _correlation(table, moments, rarer, flagged, n_rows))

    quartiles, correlation = yield from together(table.quantiles(list(LEVELS.values())), spreads())
    for column, own in zip(columns, quartiles.T, strict=True):
        column.quartiles = own.tolist()
    _add_error_bars(table, columns)
    if whole is not None:
        yield from _histograms(table, columns, whole)
    return correlation


def _guarded(table: Table, gappy: set[int], is_needless: bool) -> Steps[Any]:
    """Each indicator's rarer count, and the columns whose products would show a row."""
    if is_needless or table.noisy or not 1 < table.width <= MAX_CORRELATED:
        return done(([0] * table.width, []))
    flagged = flagged_columns(replace(table, step="correlations"), gappy)
    return together(minorities(table), flagged)


def _add_error_bars(table: Table, columns: Sequence[Column]) -> None:
    names = {level: name for name, level in LEVELS.items()}
    for bars in table.context.server.ledger.error_bars:
        if bars.step != table.step:
            continue
        if bars.statistic == "mean":
            name = "mean"
        elif bars.statistic == "scale":
            name = "std"
        else:
            name = names[np.ravel(bars.level)[0]]
        for column, low, high in zip(columns, bars.low.tolist(), bars.high.tolist(), strict=True):
            column.bars[name] = [low, high]


def round_edges(quartiles: Sequence[float], deviation: float, is_whole: bool) -> list[float]:
    """Round numbers that reach about 1.5 times the quartiles' distance beyond them."""
    low, _, high = quartiles
    spread = high - low or (deviation if deviation > 0 else 0)
    if not (1e-300 < spread < 1e300 and max(-low, high) < spread * 1e12):
        return []
    power = math.floor(math.log10(spread / 5))
    digit = next(d for d in (1, 2, 5, 10) if d * 10.0**power >= spread / 5 * (1 - 1e-9))
    if is_whole and digit * 10.0**power < 1:
        digit, power = 1, 0
    step = digit * 10.0**power
    first, last = math.floor((low - 1.5 * spread) / step), math.floor((high + 1.5 * spread) / step)
    return [float(f"{k * digit}e{power}") for k in range(first, last + 2)]


def _histograms(table: Table, columns: Sequence[Column], whole: Sequence[bool]) -> Steps[None]:
    for column, is_whole in zip(columns, whole, strict=True):
        column.edges = round_edges(column.quartiles, column.std, is_whole)
        column.is_whole = is_whole
    edges = tuple(np.array(column.edges) for column in columns)
    sizes = [len(own) + 1 for own in edges]
    (counts, noise), people = yield from together(
        counted(table, BinCounts(edges, np.ones(sum(sizes), bool)), len(sizes)),
        table.ask(BinPeople(edges)) if counts_people(table) else done(None),
    )
    shown = counts if people is None else np.where(people < table.context.min_count, 0, counts)
    read = np.zeros((2, table.width))
    starts = np.cumsum(sizes)[:-1]
    for column, bins in zip(columns, np.split(shown, starts), strict=True):
        column.bins, column.bin_noise = bins.tolist(), noise
    for j, bins in enumerate(np.split(counts, starts)):
        if whole[j]:
            # A bin with room for one whole number shows its cells.
            single = bins[1:-1][np.diff(edges[j]) == 1]
            read[:, j] = single.sum(), single[single < RARE].sum()
    for party in EVERYONE:
        note_cells(table, read[0], read[1], party != SERVER, party)


def _correlation(
    table: Table, moments: Moments, rarer: Sequence[int], flagged: Sequence[int], n_rows: float
) -> Steps[Correlation]:
    if table.width > MAX_CORRELATED:
        limit = f"over the limit of {MAX_CORRELATED:,} numeric columns"
        warnings.warn(f"the description has no correlations: the table is {limit}", stacklevel=2)
        return [], None
    matrix = np.full((table.width, table.width), np.nan)
    kept = np.setdiff1d(np.flatnonzero(table.noisy | (moments.deviation > 0)), flagged).astype(int)
    part = replace(table.select(kept.tolist()), step="correlations")
    if len(kept) < 2:
        matrix[kept, kept] = 1
    elif table.noisy:
        with warnings.catch_warnings(action="ignore"):
            matrix = (yield from part.gram(Excerpt(tuple(range(table.width))))).correlations()
    else:
        note_rows(part, sum(rarer[j] == 1 for j in kept.tolist()), False, EVERYONE)
        own = np.array([moments.count, moments.mean, moments.deviation, rarer])[:, kept]
        matrix[np.ix_(kept, kept)] = yield from _pairwise(part, own, n_rows)
    return list(table.labels), np.clip(matrix, -1, 1)


def _pairwise(table: Table, columns: np.ndarray, n_rows: float) -> Steps[np.ndarray]:
    """Pearson's coefficient over the rows that have both columns, as pandas gives it."""
    count, mean, deviation, rarer = columns
    gappy = np.flatnonzero(count < n_rows)
    width = table.width
    least = table.context.min_count
    withheld = yield from withheld_pairs(table, gappy, np.flatnonzero(rarer), mean)
    query = PairSums(mean, deviation, tuple(gappy.tolist()), np.argwhere(np.triu(withheld)), least)
    sums = yield from real_sums(table, query)
    triangle, by_gappy = np.split(nearest_floats(sums), [width * (width + 1) // 2])
    products = symmetric(triangle, width)
    # Entry [i, j] is of column i, over the rows that have column j too.
    over_all_rows = np.array([count, np.zeros(width), products.diagonal()])
    by_pair = over_all_rows[..., None].repeat(width, axis=2)
    by_pair[:, :, gappy] = by_gappy.reshape(3, width, len(gappy))
    n, first, second = by_pair
    # The sums of one or two rows give their cells, as does a difference of that many.
    sizes = np.hstack([n[:, gappy], count[:, None] - n[:, gappy]])
    isolated = np.minimum(np.where(sizes <= 2, sizes, 0).sum(axis=1), count)
    note_cells(table, isolated, isolated, bound=True)
    is_shown = ~withheld & (n >= max(least, 2))
    with np.errstate(all="ignore"):
        scatter = second - first * first / n
        # The pair's rows may span a tiny part of the column, which an indicator's cannot.
        is_rounded = (scatter <= 1e-5 * np.maximum(second, 1e-7 * n)) & (rarer == 0)[:, None]
        scatter[(scatter <= 1e-12 * second) | ~is_shown] = np.nan
        # Among a pair's rows an indicator may mark fewer, k. Its scatter then gives k(n − k).
        product = scatter * n * (rarer / count * (1 - rarer / count))[:, None]
        marked = np.rint((n - np.sqrt(np.maximum(n * n - 4 * product, 0))) / 2)
        lone = ((marked == 1) & (rarer != 1)[:, None]).sum(axis=0)
        note_cells(table, lone, lone, bound=True)
        scatter[(marked > 0) & (marked < least)] = np.nan
        matrix = (products - first * first.T / n) / np.sqrt(scatter * scatter.T)
    is_usable = is_rounded | ~np.isnan(scatter)
    is_doubtful = (is_rounded | is_rounded.T) & is_usable & is_usable.T & is_shown
    if pairs := [(i, j) for i, j in np.argwhere(np.triu(is_doubtful, 1)).tolist()]:
        exponents = np.frexp(deviation)[1] - EXTRA_PLACES
        exact = yield from table.ask(ExactPairSums(tuple(pairs), tuple(exponents.tolist()), least))
        for (i, j), own_sums in zip(pairs, exact.reshape(-1, 5).tolist(), strict=True):
            matrix[i, j] = matrix[j, i] = _pearson(round(n[i, j]), *own_sums)
    return matrix


def _pearson(n: int, u: int, v: int, uu: int, vv: int, uv: int) -> float:
    covariance, variances = n * uv - u * v, (n * uu - u * u) * (n * vv - v * v)
    if not variances:
        return math.nan
    size = math.sqrt(Fraction(covariance**2, variances))
    return size if covariance >= 0 else -size
