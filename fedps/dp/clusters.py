"""Cluster sums from rows whose distance to their centre is clipped."""

import math

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from fedps.core.results import Clusters, Moments
from fedps.dp.gram import clip_l2
from fedps.dp.measurement import MeasuredTable
from fedps.dp.queries import UNIT, require_flat
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.statistics.linear.clusters import membership

_BLOCK_VALUES = 2**16
# A cluster whose count is within this many noise deviations of 0 is taken to be empty.
_CLEAR = 3
# Rows are clipped less if the noise in a centre still stays under this share of the spread.
_HARMLESS_NOISE = 1e-3


class ClippedClusterSums(Query, tag="fedps/clipped-cluster-sums"):
    """Per centre: Σ½, Σ(|v|² − ½) and Σv, where v is (row − centre) / radius, cut to length 1."""

    reveals = "each cluster's count, sum of rows and sum of squared distances, after clipping"
    unit = UNIT

    low: np.ndarray
    high: np.ndarray
    centres: np.ndarray
    radius: float

    def __post_init__(self) -> None:
        require_flat(self.low, self.high)

    @property
    def length(self) -> int:
        return self.centres.size + 2 * len(self.centres)

    @property
    def sensitivity(self) -> float:
        # A row is in one cluster, and rounding moves each of its terms by at most a half.
        return UNIT * math.sqrt(1.5) + 1 + math.sqrt(self.centres.shape[1] + 2) / 2

    def local(self, rows: Rows) -> np.ndarray:
        n_clusters, width = self.centres.shape
        X = rows.numbers()
        X = X.tocsr() if sp.issparse(X) else X
        sums = np.zeros((n_clusters, width + 2), dtype=np.int64)
        step = max(16, _BLOCK_VALUES // max(n_clusters, width))
        for start in range(0, len(rows), step):
            block = X[start : start + step]
            block = np.clip(block.toarray() if sp.issparse(block) else block, self.low, self.high)
            block = np.where(np.isnan(block), self.low / 2 + self.high / 2, block)
            with np.errstate(all="ignore"):
                # A matrix product's rounding, and so a near tie, could depend on the other rows.
                labels = cdist(block, self.centres, "sqeuclidean").argmin(axis=1)
                v = clip_l2((block - self.centres[labels]) / self.radius, 1)
            terms = np.column_stack([np.full(len(v), 0.5), np.einsum("ij,ij->i", v, v) - 0.5, v])
            members = membership(labels, np.ones(len(v)), n_clusters)
            sums += (members @ np.rint(UNIT * terms)).astype(np.int64)
        return sums.ravel()


def noisy_clusters(
    table: MeasuredTable, origin: np.ndarray, centres: np.ndarray, moments: Moments
) -> Steps[Clusters]:
    low, high = yield from table.bounds()
    rho = table.allocation("cluster sums", table.width / 2)
    rows_per_cluster = moments.count.max() / len(centres)
    harmless = _HARMLESS_NOISE * rows_per_cluster * math.sqrt(2 * rho / table.width)
    radius = min(math.hypot(*moments.deviation) * max(1.5, harmless), math.hypot(*(high - low)))
    query = ClippedClusterSums(low, high, centres + origin, radius)
    totals, sigma = yield from table.measure(query, rho)
    totals = totals.reshape(len(centres), -1)
    count = np.where(totals[:, 0] > max(_CLEAR * sigma, 0.25), 2 * totals[:, 0], 0)
    shift = clip_l2(totals[:, 2:] / np.where(count > 0, count, np.inf)[:, None], 1)
    mean = np.clip(centres + radius * shift, low - origin, high - origin)
    return Clusters(count, mean, radius * radius * np.clip(totals[:, 1] + count / 2, 0, count))
