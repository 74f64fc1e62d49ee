"""Counts, means and variances.

A client sums around a centre of its own in float64, and expands the result exactly into Σw, Σwx
and Σwx². The server subtracts in rationals, so a large offset costs no precision.

The total must not give the centres away. Whole numbers get a whole centre, which leaves nothing to
round. Otherwise the digits that a centre would leave below the client's rounding are overwritten.
"""

import hashlib
from typing import Any

import gmpy2
import numpy as np
import scipy.sparse as sp
from gmpy2 import mpq

from fedps.core.fixed_point import (
    FRACTION_BITS,
    RealQuery,
    nearest_floats,
    rationals,
    seen_sums,
)
from fedps.core.results import Moments
from fedps.core.table import Table
from fedps.exposure.noting import note_moments
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps, together
from fedps.statistics import sanity

# Small enough for a block's deviations to stay in the processor's cache.
_BLOCK_VALUES = 2**15
_HASHED_VALUES = 2**12
_FILLER_BYTES = 32


class PowerSums(RealQuery, tag="fedps/power-sums"):
    reveals = "each column's count, sum and sum of squares"

    width: int

    @property
    def size(self) -> int:
        return 3 * self.width

    def values(self, rows: Rows) -> np.ndarray:
        X = rows.numbers()
        return rows.cached("power sums", lambda: power_sums(X, rows.weights, rows.has_nan()))


class ColumnSums(PowerSums, tag="fedps/column-sums"):
    reveals = "each column's count and sum"

    @property
    def size(self) -> int:
        return 2 * self.width

    def values(self, rows: Rows) -> np.ndarray:
        return super().values(rows)[:2]


def pooled_means(table: Table) -> Steps[np.ndarray]:
    return (yield from _moments(table, ColumnSums(table.width))).mean


def exact_moments(table: Table) -> Steps[Moments]:
    return _moments(table, PowerSums(table.width))


def _moments(table: Table, query: PowerSums) -> Steps[Moments]:
    def moments_of(sums: np.ndarray) -> Moments:
        rows = sums.reshape(-1, table.width)
        if len(rows) == 2:
            # No squares were summed, so the variances are not used.
            rows = np.array([*rows, rows[0] * 0])
        return moments_from(rows)

    sums, parts = yield from seen_sums(table, query)
    pooled = moments_of(sums)
    _check(table, sums.reshape(-1, table.width), pooled)
    seen = [pooled] if len(parts) == 1 else list(map(moments_of, parts))
    note_moments(table, seen, has_squares=type(query) is PowerSums)
    return pooled


def _check(table: Table, sums: np.ndarray, moments: Moments) -> None:
    sanity.require(table, moments.count >= 0, "a count is negative")
    if table.weighted:
        sanity.check(table, mean=moments.mean)
    else:
        sanity.check(table, mean=moments.mean, count=moments.count)
    if len(sums) == 3:
        # Rounding can leave a constant's variance a little below 0.
        count, first, second = sums[:, ~(moments.variance > 0)]
        is_sound = np.ones(table.width, dtype=bool)
        is_sound[~(moments.variance > 0)] = count * second >= first * first * mpq(999_999, 10**6)
        sanity.require(table, is_sound, "a variance is negative")


def moments_from(sums: np.ndarray) -> Moments:
    """From the exact totals of `power_sums`."""
    count, first, second = sums
    observed = count > 0
    divisor = np.where(observed, count, 1)
    mean = first / divisor
    exact_variance = np.maximum(second / divisor - mean * mean, mpq(0))
    variance = nearest_floats(exact_variance)
    # A variance can overflow float64 where its root does not.
    deviation = np.sqrt(variance)
    for j in np.flatnonzero(np.isinf(variance)):
        deviation[j] = float(gmpy2.sqrt(exact_variance[j]))
    return Moments(
        nearest_floats(count),
        np.where(observed, nearest_floats(mean), np.nan),
        np.where(observed, variance, np.nan),
        np.where(observed, deviation, np.nan),
    )


def power_sums(X: Any, weights: np.ndarray | None = None, has_nan: bool = True) -> np.ndarray:
    """Σw, Σwx and Σwx² of each column as three rows of rationals, leaving NaN out."""
    if sp.issparse(X):
        return _sparse_power_sums(X, weights)
    with np.errstate(all="ignore"):
        centred = centred_sums(X, weights, has_nan)
        if np.isfinite(centred).all():
            return expand_centred(centred, X)
        # Squares overflowed. Dividing by a power of two is exact, and is undone in rationals.
        exponents = np.frexp(np.fmax.reduce(np.abs(X), axis=0, initial=0))[1]
        exponents[np.isfinite(centred).all(axis=0)] = 0
        weight_exponent = 0 if weights is None else int(np.frexp(weights.max())[1])
        weights = None if weights is None else np.ldexp(weights, -weight_exponent)
        sums = expand_centred(centred_sums(np.ldexp(X, -exponents), weights, has_nan), X)
    scale = np.array([mpq(2) ** int(exponent) for exponent in exponents], dtype=object)
    return sums * np.array([scale**0, scale, scale**2]) * mpq(2) ** weight_exponent


def expand_centred(centred: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Σw, Σwx and Σwx² in rationals, from Σw, a centre c, Σw(x − c) and Σw(x − c)² of `values`."""
    count, centre, first, second = rationals(centred)
    total = count * centre + first
    squares = second + centre * (total + first)
    return np.array([count, total, _without_centres(squares, centred, values)])


def _without_centres(squares: np.ndarray, centred: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Move each sum by up to half the last place of its centred sum, if it has digits below that.

    Those digits come from the centre alone, and the server could solve them for it. The filler is
    a hash of the client's values, since every mechanism must give the same total.
    """
    second, hidden = centred[3].ravel(), squares.flatten()
    places = np.frexp(second)[1] - 53
    steps = {k: mpq(2) ** int(places[k]) for k in np.flatnonzero(second > 0).tolist()}
    if not (telling := [k for k, step in steps.items() if (hidden[k] / step).denominator > 1]):
        return squares
    filler = np.frombuffer(fillers(centred, values, len(telling)), f"V{_FILLER_BYTES}")
    for k, drawn in zip(telling, filler.tolist(), strict=True):
        # Fill down to the end of the ordinary window, unless the sum needs the wide one anyway.
        depth = int(places[k]) + FRACTION_BITS
        depth = min(depth, 8 * _FILLER_BYTES) if depth >= 32 else 8 * _FILLER_BYTES
        grain = steps[k] / (1 << depth)
        offset = int.from_bytes(drawn) % (1 << depth) - (1 << depth - 1)
        hidden[k] = (round(hidden[k] / grain) + offset) * grain
    return hidden.reshape(squares.shape)


def fillers(centred: np.ndarray, values: np.ndarray, count: int) -> bytes:
    sample = values[:: max(1, values.size // _HASHED_VALUES)]
    return hashlib.shake_256(sample.tobytes() + centred.tobytes()).digest(_FILLER_BYTES * count)


def centred_sums(
    X: np.ndarray, weights: np.ndarray | None, has_nan: bool, try_whole: bool = True
) -> np.ndarray:
    """Rows of Σw, the centre c, Σw(x − c) and Σw(x − c)²."""
    n_rows, width = X.shape
    sums = np.zeros((4, width))
    if not n_rows:
        return sums
    step = max(16, _BLOCK_VALUES // max(width, 1))
    blocks = [
        (X[start : start + step], None if weights is None else weights[start : start + step])
        for start in range(0, n_rows, step)
    ]
    count, centre, first, second = sums
    for block, w in blocks:
        if has_nan:
            observed = ~np.isnan(block)
            count += _column_sums(observed.astype(np.float64), w)
            block = np.where(observed, block, 0)
        else:
            count += len(block) if w is None else w.sum()
        centre += _column_sums(block, w)
    centre /= np.where(count > 0, count, 1)
    # A mean near 0 has digits far below the data's own, which would need the wide window.
    sample = X[:: max(1, n_rows // 16)]
    if weights is not None:
        sample = sample[weights[:: max(1, n_rows // 16)] > 0]
    centre[np.abs(centre) < 2.0**-30 * np.fmax.reduce(np.abs(sample), axis=0, initial=0)] = 0
    looks_whole = try_whole & ~(sample % 1 > 0).any(axis=0)
    centre[looks_whole] = np.rint(centre[looks_whole])
    for block, w in blocks:
        deviations = block - centre
        if has_nan:
            deviations[np.isnan(block)] = 0
        first += _column_sums(deviations, w)
        weighted = deviations if w is None else deviations * w[:, None]
        second += np.einsum("ij,ij->j", weighted, deviations)
    # A whole centre is within one deviation of whole numbers' mean. Further off, it costs digits.
    if (misjudged := looks_whole & (first / count * first > 0.75 * second)).any():
        sums[:, misjudged] = centred_sums(X[:, misjudged], weights, has_nan, try_whole=False)
    return sums


def _column_sums(block: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    # BLAS would be as fast, but its rounding depends on the number of threads.
    return np.einsum("ij->j", block) if weights is None else np.einsum("ij,i->j", block, weights)


def sparse_centred_sums(X: Any, weights: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """`centred_sums` of the stored entries, those entries, their weights, and that of the rest."""
    n_rows, width = X.shape
    stored = np.diff(X.indptr)
    column = np.repeat(np.arange(width), stored)
    w = np.ones(X.nnz) if weights is None else weights[X.indices]
    zeros = (n_rows if weights is None else weights.sum()) - np.bincount(column, w, width)
    w = np.where(np.isnan(X.data), 0, w)
    values = np.where(w > 0, X.data, 0)
    with np.errstate(all="ignore"):
        count = np.bincount(column, w, width)
        centre = np.bincount(column, w * values, width) / np.where(count > 0, count, 1)
        is_whole = np.bincount(column, values != np.rint(values), width) == 0
        centre[is_whole] = np.rint(centre[is_whole])
        deviations = values - centre[column]
        first = np.bincount(column, w * deviations, width)
        second = np.bincount(column, w * deviations * deviations, width)
    zeros = np.where(stored < n_rows, np.maximum(zeros, 0), 0).astype(np.float64)
    return np.array([count, centre, first, second]), values, w, zeros


def _sparse_power_sums(X: Any, weights: np.ndarray | None) -> np.ndarray:
    centred, values, w, zeros = sparse_centred_sums(X, weights)
    overflowed = ~np.isfinite(centred).all(axis=0)
    sums = expand_centred(np.where(overflowed, 0, centred), values)
    for j in np.flatnonzero(overflowed):
        entries = slice(X.indptr[j], X.indptr[j + 1])
        sums[:, j] = power_sums(values[entries, None], w[entries])[:, 0]
    # The zeros that are not stored add to the count alone.
    sums[0] += rationals(zeros)
    return sums


def capped_variances(table: Table) -> Steps[np.ndarray]:
    """At a threshold of 0, scikit-learn stores a complete column's range if that is smaller."""
    moments, n_rows = yield from together(table.moments(), table.row_count())
    variances = moments.variance.copy()
    # A range is at least two deviations, so it cannot be below a variance of 4 or less.
    wide = np.flatnonzero((moments.count == n_rows) & (variances > 4))
    if len(wide):
        low, high = yield from table.select(wide.tolist()).extremes()
        variances[wide] = np.minimum(variances[wide], high - low)
    return variances


def missing_counts(table: Table) -> Steps[tuple[Moments, np.ndarray]]:
    moments, n_rows = yield from together(table.moments(), table.row_count())
    return moments, n_rows - moments.count
