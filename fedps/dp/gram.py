"""Gram sums from standardised rows of bounded length."""

import math

import numpy as np

from fedps.core.results import Excerpt, Gram, Moments
from fedps.dp.measurement import MeasuredTable
from fedps.dp.queries import require_flat
from fedps.dp.views import GuardedTarget
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps, together
from fedps.statistics.linear.gram import check_width, excerpt_of, symmetric

# The longest row, in integer units.
_RADIUS = 2**14
# Products of this many rows add up exactly in float64.
_BLOCK_ROWS = 2**12
# Each product off the diagonal stands for two entries, so it may weigh up to √2 times as much.
_DIAGONAL, _OFF_DIAGONAL = 5, 7
# Rows are clipped less if the noise in each correlation still stays under this.
_HARMLESS_NOISE = 1e-3


class ClippedProducts(Query, tag="fedps/clipped-products"):
    """The upper triangle of Σzzᵀ, where z is `step` times (1, standardised row), cut to a length.

    Shortening z whole only lowers the row's weight, so it leaves linear relations as they are.
    """

    unit = _DIAGONAL * _RADIUS**2

    excerpt: Excerpt
    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    step: int

    def __post_init__(self) -> None:
        require_flat(self.low, self.high, self.centre, self.scale)

    @property
    def reveals(self) -> str:  # type: ignore[override]
        summed = self.excerpt.described
        return f"the count, and the sums of {summed} and of their products, after clipping"

    @property
    def length(self) -> int:
        return (self.excerpt.width + 1) * (self.excerpt.width + 2) // 2

    @property
    def sensitivity(self) -> float:
        # zzᵀ has the Frobenius norm |z|², and rounding moves each entry of z by at most a half.
        return _DIAGONAL * (_RADIUS + 1 + math.sqrt(self.excerpt.width + 1) / 2) ** 2

    def local(self, rows: Rows) -> np.ndarray:
        X = excerpt_of(self.excerpt, rows, GuardedTarget(self.excerpt.target))
        size = self.excerpt.width + 1
        products = np.zeros((size, size), dtype=np.int64)
        for start in range(0, len(X), _BLOCK_ROWS):
            block = X[start : start + _BLOCK_ROWS]
            z = np.ones((len(block), size), order="F")
            with np.errstate(all="ignore"):
                z[:, 1:] = (np.clip(block, self.low, self.high) - self.centre) / self.scale
                z = np.rint(clip_l2(z * self.step, _RADIUS))
            products += (z.T @ z).astype(np.int64)
        return products[np.triu_indices(size)] * _entry_weights(size)


def clip_l2(vectors: np.ndarray, radius: float) -> np.ndarray:
    """Each row scaled down to at most that length, with 0 in place of NaN."""
    vectors = np.clip(vectors, -1e100, 1e100)
    vectors[np.isnan(vectors)] = 0
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors * (radius / np.maximum(lengths, radius))[:, None]


def _entry_weights(size: int) -> np.ndarray:
    return np.where(np.equal(*np.triu_indices(size)), _DIAGONAL, _OFF_DIAGONAL)


def noisy_gram(
    table: MeasuredTable, excerpt: Excerpt, moments: Moments | None = None
) -> Steps[Gram]:
    check_width(table, excerpt.width)
    columns = list(excerpt.columns)
    if moments is None:
        parts = [table.select(columns)]
        if excerpt.target:
            parts.append(table.target())
        low, high, centre, scale, count = np.hstack((yield from together(*map(_frame, parts))))
        rho = table.allocation("Gram sums", 3 * excerpt.width)
    else:
        low, high, centre, scale, count = (yield from _frame(table, moments))[:, columns]
        # One of many: a sweep of an imputer weighs as much as one set of moments.
        rho = table.allocation("Gram sums", 1)
    size = excerpt.width + 1
    # A standardised row's squared length is `size` on average.
    harmless = min(_HARMLESS_NOISE * count.max() * math.sqrt(2 * rho), 2**12)
    step = int(_RADIUS / math.sqrt(max(3 * size + 9, harmless)))
    query = ClippedProducts(excerpt, low, high, centre, scale, step)
    totals, sigma = yield from table.measure(query, rho)
    in_rows = query.unit / step**2
    sums = symmetric(totals / _entry_weights(size), size) * in_rows
    weight, mean, root = project_psd(sums, sigma / _OFF_DIAGONAL * in_rows)
    return Gram(weight, np.clip(centre + scale * mean, low, high), root * scale)


def _frame(table: MeasuredTable, moments: Moments | None = None) -> Steps[np.ndarray]:
    low, high = yield from table.bounds()
    if moments is None:
        moments = yield from table.moments()
    return np.array([low, high, moments.mean, moments.deviation, moments.count])


def project_psd(sums: np.ndarray, noise: float) -> tuple[float, np.ndarray, np.ndarray]:
    """The count, mean and a root of the scatter, from Σzzᵀ with that `noise` in each entry.

    The scatter is projected onto the matrices whose eigenvalues are at least the noise's largest.
    A floor of 0 would leave directions in which a regression divides noise by nothing.
    """
    floor = 2 * noise * math.sqrt(len(sums))
    # With fewer rows than columns, a regression would find no degree of freedom for its error.
    weight = max(sums[0, 0], floor, len(sums))
    mean = _shrunk(sums[0, 1:], noise) / weight
    scatter = sums[1:, 1:] - weight * np.outer(mean, mean)
    pairs = np.triu_indices(len(scatter), 1)
    scatter[pairs] = _shrunk(scatter[pairs], noise)
    values, vectors = np.linalg.eigh(scatter, UPLO="U")
    return weight, mean, (vectors * np.sqrt(np.maximum(values, floor))).T


def _shrunk(values: np.ndarray, noise: float) -> np.ndarray:
    """Drawn towards 0 by the share of their energy that the noise explains."""
    energy, expected = values @ values, len(values) * noise**2
    return values * (1 - expected / energy) if energy > expected else np.zeros_like(values)
