"""Lloyd's k-means on cluster sums, and starts that need no client's row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import kmeans_plusplus

from fedps.core.results import Clusters
from fedps.protocol.steps import Steps
from fedps.statistics.linear.clusters import membership, nearest_centres

# Gives the sums for some centres, in one round.
Assign = Callable[[np.ndarray], Steps[Clusters]]

_CELLS_PER_CLUSTER = 4
_ROWS_PER_CELL = 10
# The mean of fewer rows than this says too much about each of them to be sent out as a start.
_FEWEST_ROWS = 3
_MERGE_TRIALS = 10
_MERGE_STEPS = 10


@dataclass(frozen=True)
class Clustering:
    centres: np.ndarray
    inertia: float
    n_iter: int
    n_occupied: int


def converge(
    assign: Assign, centres: np.ndarray, max_iter: int, is_small: Callable[[float], bool]
) -> Steps[Clustering]:
    """Step until the centres' squared moves add up to a sum that `is_small`."""
    clusters = yield from assign(centres)
    n_iter, settled = 0, False
    while n_iter < max_iter and not settled:
        moved, has_split = _step(centres, clusters, clusters.weight > 0)
        settled = not has_split and is_small(np.sum((moved - centres) ** 2))
        if not np.array_equal(moved, centres):
            clusters = yield from assign(moved)
        centres, n_iter = moved, n_iter + 1
    inertia = float(clusters.inertia.sum())
    return Clustering(centres, inertia, n_iter, int((clusters.weight > 0).sum()))


def take_steps(assign: Assign, centres: np.ndarray, n_iter: int) -> Steps[Clustering]:
    """Exactly `n_iter` rounds. The inertia is that of the last assignment, around its means."""
    for _ in range(n_iter - 1):
        clusters = yield from assign(centres)
        centres, _ = _step(centres, clusters, clusters.weight > 0)
    clusters = yield from assign(centres)
    inertia = float(_scatter(centres, clusters).sum())
    return Clustering(clusters.mean, inertia, n_iter, int((clusters.weight > 0).sum()))


def _scatter(centres: np.ndarray, clusters: Clusters) -> np.ndarray:
    """Each cluster's inertia around its own mean; 0 if its rows are equal but for rounding."""
    scatter = clusters.inertia - clusters.weight * ((clusters.mean - centres) ** 2).sum(axis=1)
    size = clusters.inertia + clusters.weight * (clusters.mean**2).sum(axis=1)
    return np.where(scatter > 1e-13 * size, scatter, 0)


def _step(centres: np.ndarray, clusters: Clusters, kept: np.ndarray) -> tuple[np.ndarray, bool]:
    """The kept clusters' means, and whether one of them was split to replace another.

    The first lost centre shares the cluster with the most scatter, the second the next, and so on.
    """
    moved = np.where(kept[:, None], clusters.mean, centres)
    scatter = np.where(kept, _scatter(centres, clusters), 0)
    widest = np.argsort(-scatter, kind="stable")[: np.count_nonzero(scatter)]
    pairs = list(zip(np.flatnonzero(~kept), widest, strict=False))
    for lost, donor in pairs:
        # Any direction parts the rows. A seeded one keeps a fit from a given start repeatable.
        direction = np.random.default_rng([lost, donor]).normal(size=centres.shape[1])
        radius = np.sqrt(scatter[donor] / clusters.weight[donor])
        nudge = direction * (0.01 * radius / np.linalg.norm(direction))
        moved[lost], moved[donor] = moved[donor] + nudge, moved[donor] - nudge
    return moved, bool(pairs)


def random_start(
    mean: np.ndarray, deviation: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    return random.normal(mean, deviation, (count, len(mean)))


def cell_count(n_clusters: int, n_rows: float) -> int:
    """How many cells `surveyed_start` should begin with."""
    return int(np.clip(n_rows // _ROWS_PER_CELL, n_clusters, _CELLS_PER_CLUSTER * n_clusters))


def surveyed_start(
    assign: Assign,
    cells: np.ndarray,
    n_clusters: int,
    n_rows: float,
    n_rounds: int,
    random: np.random.Generator,
) -> Steps[np.ndarray]:
    """Spread more `cells` than clusters over the data, then cluster the cells' means."""
    for round_ in range(n_rounds):
        clusters = yield from assign(cells)
        rows = clusters.weight * n_rows / (clusters.weight.sum() or 1)
        kept = np.rint(rows) >= _FEWEST_ROWS
        if round_ == n_rounds - 1 and kept.sum() >= n_clusters:
            return _merge(clusters.mean[kept], clusters.weight[kept], n_clusters, random)
        cells, _ = _step(cells, clusters, kept)
    return cells[np.argsort(~kept, kind="stable")[:n_clusters]]


def _merge(
    points: np.ndarray, weights: np.ndarray, n_clusters: int, random: np.random.Generator
) -> np.ndarray:
    """Weighted k-means on the server. scikit-learn's own adds in an order that its threads pick."""
    trials = []
    for seed in random.integers(2**32, size=_MERGE_TRIALS).tolist():
        centres, _ = kmeans_plusplus(points, n_clusters, sample_weight=weights, random_state=seed)
        for _ in range(_MERGE_STEPS):
            labels = nearest_centres(points, centres)
            mass = np.bincount(labels, weights, n_clusters)[:, None]
            sums = membership(labels, weights, n_clusters) @ points
            np.divide(sums, mass, out=centres, where=mass > 0)
        trials.append((weights @ ((points - centres[labels]) ** 2).sum(axis=1), centres))
    # Trials often find one clustering in several orders, and rounding must not choose among them.
    least = min(inertia for inertia, _ in trials)
    return next((c for inertia, c in trials if inertia <= least * (1 + 1e-9)), trials[0][1])
