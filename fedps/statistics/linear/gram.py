"""Sums of products of columns, which are all that a linear model needs.

Forming XᵀX in float64 would square the condition number. So a client takes the QR factor R of its
centred rows and expands RᵀR exactly, and the server factors the total in wide integers. The result
is as accurate as a QR factor of the pooled rows.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from gmpy2 import isqrt, mpq, mpz

from fedps.core.fixed_point import RealQuery, nearest_floats, rationals, seen_sums
from fedps.core.results import Excerpt, Gram, Moments
from fedps.core.table import Table
from fedps.core.views import Target
from fedps.exposure.guard.checks import guard_products
from fedps.exposure.guard.indicators import note_known_rows, note_products, require_checked
from fedps.protocol.disclosures import DisclosureClass
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.statistics.linear.imputation import Imputation, is_imputing

MAX_WIDTH = 2000

# Products of two such limbs add up exactly in float64, for any width up to MAX_WIDTH.
_LIMB_BITS = 20
_GRID_BITS = 3 * _LIMB_BITS
# Sums of columns with known magnitudes are rounded to this grid, which the ordinary window holds.
_SUM_BITS = 190
_FACTOR_BITS = 200
# Above this least eigenvalue of the correlations, a float64 factor keeps 11 digits.
_WELL_CONDITIONED = 1e-5


def gram_from(sums: np.ndarray) -> Gram:
    """From the symmetric matrix Σw·zzᵀ in rationals, where z is a 1 followed by the row."""
    weight, first, second = sums[0, 0], sums[0, 1:], sums[1:, 1:]
    if weight <= 0:
        return Gram(0.0, np.zeros(len(first)), np.zeros((0, len(first))))
    mean = first / weight
    root = _root(second - np.outer(mean, first))
    return Gram(float(nearest_floats(sums[:1, 0])[0]), nearest_floats(mean), root)


def excerpt_of(excerpt: Excerpt, rows: Rows, read_target: Derivation) -> np.ndarray:
    """A dense copy of the excerpt, which must be complete."""
    if not isinstance(rows, Imputation):
        X = rows.complete_numbers()[:, list(excerpt.columns)]
        X = X.toarray() if sp.issparse(X) else X
    elif excerpt.observed is None:
        X = rows.X[:, list(excerpt.columns)]
    else:
        X = rows.X.T[list(excerpt.columns)].compress(~rows.missing[:, excerpt.observed], axis=1).T
    return np.hstack([X, read_target.apply(rows).complete_numbers()]) if excerpt.target else X


class GramSums(RealQuery, tag="fedps/gram-sums"):
    """With `exponents`, column j is in units of 2 ** exponents[j]."""

    disclosure = DisclosureClass.GUARDED_SUMS
    guarded_by_caller = True

    excerpt: Excerpt
    exponents: tuple[int, ...] | None = None
    vouched: int = 0

    @property
    def reveals(self) -> str:  # type: ignore[override]
        return f"the count, and the sums of {self.excerpt.described} and of their pairwise products"

    @property
    def size(self) -> int:
        return (self.excerpt.width + 1) * (self.excerpt.width + 2) // 2

    def values(self, rows: Rows) -> list[mpq]:
        require_checked(rows, self.vouched)
        X = excerpt_of(self.excerpt, rows, Target(self.excerpt.target))
        sums = product_sums(X, rows.weights, self.exponents)
        if self.exponents is None:
            return list(sums)
        return [mpq(round(value * (1 << _SUM_BITS)), 1 << _SUM_BITS) for value in sums]


def exact_gram(table: Table, excerpt: Excerpt, moments: Moments | None = None) -> Steps[Gram]:
    check_width(table, excerpt.width)
    exponents, units = np.zeros(excerpt.width, dtype=int), None
    if moments is not None:
        magnitudes = np.nan_to_num(np.maximum(np.abs(moments.mean), moments.deviation))
        exponents = np.frexp(magnitudes[list(excerpt.columns)])[1]
        units = tuple(exponents.tolist())
    # An imputer guards its table once, before the first guess.
    if not is_imputing(table):
        yield from guard_products(table.select(excerpt.columns), int(excerpt.target))
    note_known_rows(table, bool(excerpt.target))
    query = GramSums(excerpt, units, table.context.min_count)
    totals, parts = yield from seen_sums(table, query, with_shares=moments is None)
    if moments is None:
        own = table.select(excerpt.columns)
        note_products(own, bool(excerpt.target), [diagonal_sums(p, excerpt.width) for p in parts])
    gram = gram_from(symmetric(totals, excerpt.width + 1))
    with np.errstate(over="ignore"):
        return Gram(gram.weight, np.ldexp(gram.mean, exponents), np.ldexp(gram.root, exponents))


def diagonal_sums(triangle: np.ndarray, width: int) -> np.ndarray:
    """Each column's Σw, Σwx and Σwx², out of `product_sums`."""
    left, right = np.triu_indices(width + 1)
    return np.array([[triangle[0]] * width, triangle[1 : width + 1], triangle[left == right][1:]])


def check_width(table: Table, width: int) -> None:
    if width > MAX_WIDTH:
        raise ValueError(
            f"{table.step} needs the products of {width:,} columns, and the limit is "
            f"{MAX_WIDTH:,}. Select fewer columns."
        )


def symmetric(triangle: np.ndarray, size: int) -> np.ndarray:
    """The matrix with this upper triangle, which is listed row by row."""
    matrix = np.empty((size, size), dtype=triangle.dtype)
    upper = np.triu_indices(size)
    matrix[upper] = matrix[upper[::-1]] = triangle
    return matrix


def product_sums(
    X: np.ndarray, weights: np.ndarray | None = None, units: Sequence[int] | None = None
) -> np.ndarray:
    """The upper triangle of Σw·zzᵀ in rationals, where z is a 1 followed by a row of X.

    Column j is divided by 2 ** units[j].
    """
    if weights is not None:
        X, weights = X[weights > 0], weights[weights > 0]
    left, right = np.triu_indices(X.shape[1])
    if not len(X):
        return np.zeros(1 + X.shape[1] + len(left), dtype=object)
    # Dividing by powers of two is exact, and keeps everything below from overflowing.
    exponents = np.frexp(np.maximum(X.max(axis=0), -X.min(axis=0)))[1]
    weight_exponent = 0 if weights is None else int(np.frexp(weights.max())[1])
    weights = None if weights is None else np.ldexp(weights, -weight_exponent)
    count, mean, factor = _centred_factor(np.ldexp(X, -exponents, order="F"), weights)

    exponents = exponents - np.array(units or 0)
    grid = np.frexp(np.abs(factor).max(axis=0))[1] - _GRID_BITS
    scatter = _exact_products(np.rint(np.ldexp(factor, -grid)), left, right)
    step, mean = _powers(grid + exponents), mean * _powers(exponents)
    first = count * mean
    second = scatter * step[left] * step[right] + first[left] * mean[right]
    return np.concatenate([[count], first, second]) * mpq(2) ** weight_exponent


def _centred_factor(X: np.ndarray, w: np.ndarray | None) -> tuple[mpq, np.ndarray, np.ndarray]:
    """The weight, the mean in rationals, and R. It overwrites X, whose values are below 1."""
    # Subtracting one of the rows first makes a constant column exactly 0.
    anchor = X[0 if w is None else w.argmax()].copy()
    X -= anchor
    shift = np.average(X, axis=0, weights=w)
    X -= shift
    if w is not None:
        X *= np.sqrt(w)[:, None]
    # Digits far below the data's own would only need the wide window.
    unit = 1 << (_GRID_BITS + 4)
    mean = [mpq(round(m * unit), unit) for m in rationals(anchor) + rationals(shift)]
    count = mpq(len(X) if w is None else float(w.sum()))
    return count, np.array(mean, dtype=object), np.asarray(np.linalg.qr(X, mode="r"))


def _exact_products(whole: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Entries of `whole.T @ whole` as Python integers, for whole numbers of _GRID_BITS."""
    integers, mask = whole.astype(np.int64), (1 << _LIMB_BITS) - 1
    parts = integers & mask, (integers >> _LIMB_BITS) & mask, integers >> 2 * _LIMB_BITS
    limbs = [part.astype(np.float64) for part in parts]
    by_power = np.zeros((5, len(left)), dtype=np.int64)
    for i, j in np.ndindex(3, 3):
        by_power[i + j] += (limbs[i].T @ limbs[j])[left, right].astype(np.int64)
    return np.array([1 << _LIMB_BITS * i for i in range(5)], dtype=object) @ by_power.astype(object)


def _powers(exponents: np.ndarray) -> np.ndarray:
    return np.array([mpq(2) ** exponent for exponent in exponents.tolist()], dtype=object)


def _root(scatter: np.ndarray) -> np.ndarray:
    varying = np.flatnonzero(scatter.diagonal() > 0)
    exponents = np.array(
        [(s.numerator.bit_length() - s.denominator.bit_length()) // 2 for s in scatter.diagonal()]
    )[varying]
    inverse = _powers(-exponents)
    balanced = scatter[np.ix_(varying, varying)] * inverse * inverse[:, None]
    rounded = nearest_floats(balanced)
    if (np.linalg.eigvalsh(rounded) > _WELL_CONDITIONED).all():
        factor = np.linalg.cholesky(rounded).T
    else:
        factor = _wide_cholesky(balanced)
    root = np.zeros((len(factor), len(scatter)))
    with np.errstate(over="ignore"):
        root[:, varying] = np.ldexp(factor, exponents)
    return root


def _wide_cholesky(matrix: np.ndarray) -> np.ndarray:
    """Pivoted, in fixed point, for a diagonal near 1. It has one row for each unit of rank."""
    to_fixed = np.frompyfunc(lambda value: mpz(value * (1 << 2 * _FACTOR_BITS)), 1, 1)
    fixed, size = to_fixed(matrix), len(matrix)
    # What is left of a column below 2**-56 of its norm is the clients' rounding.
    negligible = 1 << 2 * (_FACTOR_BITS - 56)
    factor = np.zeros((size, size), dtype=object)
    residual = fixed.diagonal().copy()
    rest = np.arange(size)
    rank = 0
    while len(rest):
        pivot = rest[residual[rest].argmax()]
        if residual[pivot] <= negligible:
            break
        row = fixed[pivot, rest] - factor[:rank, pivot] @ factor[:rank, rest]
        factor[rank, rest] = row // isqrt(residual[pivot])
        residual[rest] -= factor[rank, rest] ** 2
        rest = rest[rest != pivot]
        rank += 1
    return np.ldexp(factor[:rank].astype(np.float64), -_FACTOR_BITS)
