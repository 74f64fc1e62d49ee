"""How much of each column's variation goes with y, from clipped sums."""

from collections.abc import Iterator

import numpy as np

from fedps.core.results import Variation
from fedps.dp.measurement import MeasuredTable
from fedps.dp.queries import UNIT, norm, position, require_flat
from fedps.dp.ranges import narrowed_bounds
from fedps.dp.views import GuardedTarget
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps, together
from fedps.statistics.categories.lenient_names import places_in
from fedps.statistics.linear.variation import class_names, dense_column

# A total within this many standard deviations of 0 may be only noise, so nothing is divided by it.
_FLOOR = 3


def _positions(rows: Rows, low: np.ndarray, high: np.ndarray) -> Iterator[np.ndarray]:
    for j in range(len(low)):
        yield position(np.nan_to_num(dense_column(rows.numbers(), j)), low[j], high[j])


def _whole(terms: np.ndarray) -> np.ndarray:
    return np.rint(UNIT * terms).astype(np.int64)


class ClippedClassSums(Query, tag="fedps/clipped-class-sums"):
    """With u a value's `position`: Σ1 and Σu in each class, then with `spread` Σ(2u² − 1)."""

    reveals = "each class's row count and sum of rows, and any sums of squares, after clipping"
    unit = UNIT

    classes: tuple[bytes, ...]
    low: np.ndarray
    high: np.ndarray
    spread: bool

    def __post_init__(self) -> None:
        require_flat(self.low, self.high)

    @property
    def _n_squares(self) -> int:
        return len(self.low) if self.spread else 0

    @property
    def length(self) -> int:
        return len(self.classes) * (len(self.low) + 1) + self._n_squares

    @property
    def sensitivity(self) -> float:
        # A row is in one class, and all terms lie between −1 and 1.
        return norm((1 + len(self.low) + self._n_squares) * UNIT**2)

    def local(self, rows: Rows) -> np.ndarray:
        codes = places_in(GuardedTarget(1).apply(rows), 0, self.classes)
        known = codes < len(self.classes)
        sums = np.zeros((len(self.classes), len(self.low) + 1), dtype=np.int64)
        squares = np.zeros(len(self.low), dtype=np.int64)
        np.add.at(sums[:, 0], codes[known], UNIT)
        for j, u in enumerate(_positions(rows, self.low, self.high)):
            np.add.at(sums[:, j + 1], codes[known], _whole(u[known]))
            squares[j] = _whole(2 * u[known] ** 2 - 1).sum()
        return np.append(sums, squares) if self.spread else sums.ravel()


def noisy_class_variation(table: MeasuredTable, spread: bool = True) -> Steps[Variation]:
    # Without `spread` the columns are counts, whose rare large values are the signal.
    classes, (low, high) = yield from together(
        class_names(table), narrowed_bounds(table) if spread else table.bounds()
    )
    query = ClippedClassSums(classes, low, high, spread)
    totals, sigma = yield from table.measure(query, table.allocation("classes", 2 * table.width))
    by_class, squares = np.split(totals, [len(classes) * (table.width + 1)])
    counts, sums = np.hsplit(by_class.reshape(len(classes), -1), [1])
    floor = _FLOOR * sigma + 1 / UNIT
    n_classes = max(int((counts > max(floor, 0.5)).sum()), 2)
    n_rows = max(counts.sum(), floor, n_classes + 1)
    mean = np.clip(sums.sum(axis=0) / n_rows, floor / n_rows - 1, 1)
    sizes = np.maximum(counts, max(floor, 1))
    between = ((sums - counts * mean) ** 2 / sizes).sum(axis=0)
    # What the noise alone adds to `between`, for each degree of freedom. A test must allow for it.
    noise = sigma**2 * (1 + mean**2) * ((1 - sizes / sizes.sum()) / sizes).sum() / (n_classes - 1)
    within = np.full(table.width, np.nan)
    if spread:
        within = np.maximum(_scatter(squares, mean, n_rows, floor) - between, floor)
        within += noise * (n_rows - n_classes)
    else:
        # chi2 takes a count's variance to be its mean. Both are in the units of a position here.
        half = (high - low) / 2
        variance = np.maximum(low / half + mean + 1, 0) / half
        between *= variance / (variance + noise)
    return _in_units(Variation(mean, between, within, n_classes - 1, n_rows - n_classes), low, high)


class ClippedTargetProducts(Query, tag="fedps/clipped-target-products"):
    """With v and u the `position` of y and of a value: Σ1, Σv, Σ(2v² − 1), then Σuv and so on."""

    reveals = (
        "the row count, the sums and sums of squares of y and of each column, and the sum of "
        "each column's products with y, after clipping"
    )
    unit = UNIT

    low: np.ndarray
    high: np.ndarray
    target_low: float
    target_high: float

    def __post_init__(self) -> None:
        require_flat(self.low, self.high)

    @property
    def length(self) -> int:
        return 3 * (len(self.low) + 1)

    @property
    def sensitivity(self) -> float:
        # All terms lie between −1 and 1.
        return norm(self.length * UNIT**2)

    def local(self, rows: Rows) -> np.ndarray:
        y = dense_column(GuardedTarget(1).apply(rows).numbers(), 0)
        known = ~np.isnan(y)
        v = position(y[known], self.target_low, self.target_high)
        sums = [_whole(np.array([np.ones_like(v), v, 2 * v * v - 1])).sum(axis=1)]
        for column in _positions(rows, self.low, self.high):
            u = column[known]
            sums.append(_whole(np.array([u * v, u, 2 * u * u - 1])).sum(axis=1))
        return np.concatenate(sums)


def noisy_linear_variation(table: MeasuredTable) -> Steps[Variation]:
    (low, high), ((y_low,), (y_high,)) = yield from together(
        narrowed_bounds(table), narrowed_bounds(table.target())
    )
    query = ClippedTargetProducts(low, high, float(y_low), float(y_high))
    totals, sigma = yield from table.measure(query, table.allocation("products", 2 * table.width))
    products, sums, squares = totals.reshape(-1, 3).T
    floor = _FLOOR * sigma + 1 / UNIT
    n_rows = max(products[0], floor, 3)
    mean = np.clip(sums / n_rows, -1, 1)
    scatter = _scatter(squares, mean, n_rows, floor)
    along = (products[1:] - n_rows * mean[0] * mean[1:]) ** 2 / scatter[0]
    # What the noise alone adds to `along`. A test must allow for it.
    noise = sigma**2 * (1 + mean[0] ** 2) * (1 + mean[1:] ** 2) / scatter[0]
    across = np.maximum(scatter[1:] - along, floor) + noise * (n_rows - 2)
    return _in_units(Variation(mean[1:], along, across, 1, n_rows - 2), low, high)


def _scatter(squares: np.ndarray, mean: np.ndarray, n_rows: float, floor: float) -> np.ndarray:
    # Each row's term was rounded, which is the larger error at a huge ε.
    return np.maximum((squares + n_rows) / 2 - n_rows * mean**2, floor + _FLOOR * n_rows / UNIT)


def _in_units(found: Variation, low: np.ndarray, high: np.ndarray) -> Variation:
    """From positions back to the columns' own units."""
    half = (high - low) / 2
    with np.errstate(over="ignore", invalid="ignore"):
        squares = found.explained * half**2, found.residual * half**2
    return Variation(low + half * (found.mean + 1), *squares, found.explained_df, found.residual_df)
