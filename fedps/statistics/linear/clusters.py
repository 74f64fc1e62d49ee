"""Sums over the rows that are nearest to each of some centres: one step of k-means."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from fedps.core.fixed_point import RealQuery, nearest_floats, real_sums
from fedps.core.results import Clusters, Moments
from fedps.core.table import Table
from fedps.protocol.disclosures import DisclosureClass
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps

# Small enough for a block's distances to stay in the processor's cache.
_BLOCK_VALUES = 2**16


class ClusterSums(RealQuery, tag="fedps/cluster-sums"):
    reveals = "each cluster's count, sum of rows and sum of squared distances"
    disclosure = DisclosureClass.NEEDS_CONSENT

    origin: np.ndarray
    centres: np.ndarray

    @property
    def size(self) -> int:
        return self.centres.size + 2 * len(self.centres)

    def values(self, rows: Rows) -> np.ndarray:
        with np.errstate(all="ignore"):
            X = rows.cached(("from", self.origin.tobytes()), lambda: self._shifted(rows))
            weights = np.ones(len(rows)) if rows.weights is None else rows.weights
            sums = np.zeros((len(self.centres), rows.width + 2))
            for block in row_blocks(X, self.centres):
                sums += _cluster_sums(X[block], weights[block], self.centres)
        if not np.isfinite(sums).all():
            raise rows.error(int(abs(X).sum(axis=0).argmax()), "distances overflow. Rescale it.")
        return sums

    def _shifted(self, rows: Rows) -> Any:
        X = rows.complete_numbers()
        return X.tocsr() if sp.issparse(X) else np.subtract(X, self.origin, order="C")


def row_blocks(X: Any, centres: np.ndarray) -> list[slice]:
    step = 2**14 if sp.issparse(X) else max(256, _BLOCK_VALUES // max(centres.shape))
    return [slice(start, start + step) for start in range(0, X.shape[0], step)]


def nearest_centres(X: Any, centres: np.ndarray) -> np.ndarray:
    """A tie goes to the first centre."""
    scores = X @ (-2 * centres.T)
    scores += np.einsum("ij,ij->i", centres, centres)
    return scores.argmin(axis=1)


def membership(labels: np.ndarray, weights: np.ndarray, n_clusters: int) -> sp.csc_array:
    """The matrix whose product with a table gives each cluster's weighted sum of rows."""
    starts = np.arange(len(labels) + 1)
    return sp.csc_array((weights, labels, starts), shape=(n_clusters, len(labels)))


def _cluster_sums(X: Any, weights: np.ndarray, centres: np.ndarray) -> np.ndarray:
    labels = nearest_centres(X, centres)
    members = membership(labels, weights, len(centres))
    sums = members @ X
    if sp.issparse(X):
        row_of = np.repeat(np.arange(len(labels)), np.diff(X.indptr))
        stored = X.data * (X.data - 2 * centres[labels[row_of], X.indices])
        squares = np.bincount(row_of, stored, len(labels)) + (centres**2).sum(axis=1)[labels]
        sums, squares = sums.toarray(), np.maximum(squares, 0)
    else:
        differences = X - centres[labels]
        squares = np.einsum("ij,ij->i", differences, differences)
    return np.column_stack([np.bincount(labels, weights, len(centres)), members @ squares, sums])


def exact_clusters(
    table: Table, origin: np.ndarray, centres: np.ndarray, moments: Moments
) -> Steps[Clusters]:
    totals = yield from real_sums(table, ClusterSums(origin, centres))
    totals = totals.reshape(len(centres), -1)
    weight, inertia = nearest_floats(totals[:, :2]).T
    held, mean = weight > 0, centres.copy()
    mean[held] = nearest_floats(totals[held, 2:] / totals[held, :1])
    return Clusters(weight, mean, inertia)
