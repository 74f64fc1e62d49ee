"""What a Table's statistics give."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Moments:
    """One entry per column. With no observed value, all but the count are NaN."""

    count: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    deviation: np.ndarray

    def is_constant(self) -> np.ndarray:
        """Whether the variance is within rounding error of 0 (Chan, Golub and LeVeque, 1983)."""
        error = self.count * np.finfo(np.float64).eps
        with np.errstate(invalid="ignore"):
            return self.deviation * np.sqrt(1 - error) <= error * np.abs(self.mean)


@dataclass(frozen=True)
class Categories:
    """One column's `values`, sorted, then None, then NaN. `others` counts the other rows.

    Under DP, `noise` is the standard deviation of each count.
    """

    values: np.ndarray
    counts: np.ndarray
    others: int = 0
    noise: float = field(default=0.0, kw_only=True)

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum()) + self.others


@dataclass(frozen=True)
class Clusters:
    """One entry per centre. `inertia` is the weighted sum of squared distances to it.

    `mean` is measured from the origin, like the centres. An empty cluster's is its centre.
    """

    weight: np.ndarray
    mean: np.ndarray
    inertia: np.ndarray


@dataclass(frozen=True)
class TargetMoments:
    """One column's, by fold, then category, then class (or one entry for a continuous target).

    A fold's entries describe the rows outside it, unless there is just one. The last category is
    all rows. Where `count` is 0 the others are NaN.
    """

    count: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class Gram:
    """The rows' total `weight` and `mean`, and a `root` of their scatter.

    `root.T @ root` is Σw(x − mean)(x − mean)ᵀ.
    """

    weight: float
    mean: np.ndarray
    root: np.ndarray

    def select(self, columns: Sequence[int] | np.ndarray) -> "Gram":
        return Gram(self.weight, self.mean[list(columns)], self.root[:, list(columns)])

    def correlations(self) -> np.ndarray:
        """NaN where a column is constant."""
        with np.errstate(invalid="ignore"):
            scaled = self.root / np.abs(self.root).max(axis=0, initial=0)
            scaled /= np.linalg.norm(scaled, axis=0)
        return scaled.T @ scaled


@dataclass(frozen=True)
class Variation:
    """Each column's `mean`, and sums of squares: `explained` by its link with y, and `residual`.

    The last two fields are their degrees of freedom.
    """

    mean: np.ndarray
    explained: np.ndarray
    residual: np.ndarray
    explained_df: float
    residual_df: float


@dataclass(frozen=True)
class Excerpt:
    """Part of a table: some `columns`, then y if `target`, which is y's width if that is over 1.

    With `observed`, the table is being imputed and only rows that came with that column count.
    """

    columns: tuple[int, ...]
    target: bool | int = False
    observed: int | None = None

    @property
    def width(self) -> int:
        return len(self.columns) + int(self.target)

    @property
    def described(self) -> str:
        return "the columns, of y" if self.target else "the columns"
