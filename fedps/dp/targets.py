"""The target's moments within each category, from noisy sums."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedps.core.results import TargetMoments
from fedps.dp.measurement import MeasuredTable
from fedps.dp.queries import COUNT_BITS, UNIT, norm, position
from fedps.dp.ranges import narrowed_bounds
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.statistics.categories.targets import MAX_TARGET_SUMS, CodedRows

# A sum is spread over the categories, so it needs more budget than a column's moments do.
_WEIGHT = 4


class _ByGroup(Query):
    """Slots by column, then fold, then category or unknown, then `depth`."""

    sizes: tuple[int, ...]
    folds: int
    depth: int

    def __post_init__(self) -> None:
        if min(self.sizes, default=0) < 0 or self.folds < 1:
            raise ValueError("sums by category need a slot for every row")

    @property
    def length(self) -> int:
        return sum(size + 1 for size in self.sizes) * self.folds * self.depth

    def groups(self, rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each column, every row's group, and empty sums for the groups."""
        assert isinstance(rows, CodedRows)
        for j, size in enumerate(self.sizes):
            group = rows.folds % self.folds * (size + 1) + np.clip(rows.X[:, j], 0, size)
            yield group, np.zeros((self.folds * (size + 1), self.depth), dtype=np.int64)


class ClassesByGroup(_ByGroup, tag="fedps/classes-by-group"):
    reveals = "the number of rows of each class in each category"

    @property
    def bits(self) -> int:
        return COUNT_BITS

    @property
    def sensitivity(self) -> float:
        return norm(len(self.sizes))

    def local(self, rows: Rows) -> np.ndarray:
        known = np.isin(rows.y, np.arange(self.depth))
        blocks = []
        for group, counts in self.groups(rows):
            np.add.at(counts, (group[known], rows.y[known].astype(np.intp)), 1)
            blocks.append(counts.ravel())
        return np.concatenate(blocks)


class TargetsByGroup(_ByGroup, tag="fedps/targets-by-group"):
    """With u the target's `position`: Σ1, Σu and, at a depth of 3, Σ(2u² − 1)."""

    reveals = "each category's row count, and sums of its clipped y"
    unit = UNIT

    low: float
    high: float

    @property
    def sensitivity(self) -> float:
        return norm(len(self.sizes) * self.depth * UNIT**2)

    def local(self, rows: Rows) -> np.ndarray:
        known = ~np.isnan(rows.y)
        blocks = []
        u = position(rows.y[known], self.low, self.high)
        terms = np.rint(UNIT * np.column_stack([np.ones_like(u), u, 2 * u * u - 1]))
        for group, sums in self.groups(rows):
            np.add.at(sums, group[known], terms[:, : self.depth].astype(np.int64))
            blocks.append(sums.ravel())
        return np.concatenate(blocks)


def noisy_target_moments(
    coded: MeasuredTable,
    sizes: Sequence[int],
    classes: int,
    folds: int,
    spread: bool,
    apart: bool = False,
) -> Steps[list[TargetMoments]]:
    """Other values always have a slot of their own."""
    query: _ByGroup = ClassesByGroup(tuple(sizes), folds, classes)
    if not classes:
        target = coded.target()
        (low,), (high,) = yield from narrowed_bounds(target)
        depth = 3 if spread else 2
        query = TargetsByGroup(tuple(sizes), folds, depth, float(low), float(high))
    if query.length > MAX_TARGET_SUMS:
        raise ValueError(f"{coded.step} needs over {MAX_TARGET_SUMS:,} sums, which is the limit")
    totals, sigma = yield from coded.measure(
        query, coded.allocation("targets", _WEIGHT * len(sizes))
    )
    ends = np.cumsum(np.add(sizes, 1))[:-1] * folds
    blocks = [
        b.reshape(folds, -1, query.depth) for b in np.split(totals.reshape(-1, query.depth), ends)
    ]
    if folds > 1:
        blocks = [b.sum(axis=0) - b for b in blocks]
        sigma *= np.sqrt(folds - 1)
    # Every column adds up to all rows, and one of fewer categories does so with less noise.
    overall = np.average([b.sum(axis=1) for b in blocks], axis=0, weights=1 / np.add(sizes, 1))
    for block in blocks:
        block[:, -1] = overall
    if classes:
        return [_of_classes(block, sigma) for block in blocks]
    return [_of_reals(block, sigma, low, high) for block in blocks]


def _of_classes(counts: np.ndarray, sigma: float) -> TargetMoments:
    counts = np.maximum(counts, 1e-9)
    count = counts.sum(axis=2, keepdims=True)
    shares = counts / count
    overall = shares[:, -1:]
    # One weight for all classes, so that the shares still add up to 1.
    variance = (overall * (1 - overall)).mean(axis=2, keepdims=True)
    shares = _shrunk(shares, variance, sigma / count)
    return TargetMoments(count, shares, shares * (1 - shares))


def _of_reals(sums: np.ndarray, sigma: float, low: float, high: float) -> TargetMoments:
    count, half = np.maximum(sums[..., :1], 1e-9), (high - low) / 2
    mean = np.clip(sums[..., 1:2] / count, -1, 1)
    if sums.shape[2] == 3:
        variance = np.clip((sums[..., 2:] / count + 1) / 2 - mean**2, sigma / count, 1)
    else:
        # What rows would have if they spread over half of the window.
        variance = np.full_like(mean, 1 / 12)
    mean = _shrunk(mean, variance[:, -1:], sigma / count)
    with np.errstate(over="ignore"):
        return TargetMoments(count, low + half * (mean + 1), variance * half**2)


def _shrunk(means: np.ndarray, variance: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Means pulled towards that of all rows, as far as their noise outweighs y's variance."""
    overall = means[:, -1:]
    return overall + (means - overall) * variance / (variance + (2 * error) ** 2)
