"""A few tiny cases for every mechanism. tests/models has the full list of options."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.cluster import KMeans
from sklearn.impute import IterativeImputer
from sklearn.linear_model import BayesianRidge

from tests.models import support
from tests.pooled import Case

X = support.correlated(30, 3)
# Collinear columns beside one that is offset by 1e9.
HARD = np.column_stack([X[:, 0], 2 * X[:, 0], X[:, 1] + 1e9])
GAPS = support.with_gaps(HARD)
GAPS[:10, 2] = np.nan  # the first client lacks a column
GAPS[10] = np.nan  # the only row of the third has nothing
BLOBS = support.blobs(30, 2, 2)
WEIGHTS = np.arange(30) % 4 / 2

CASES = [
    Case("ridge", BayesianRidge(compute_score=True), HARD, X[:, 2], compare=support.same_ridge),
    Case(
        "iterative",
        IterativeImputer(max_iter=2, add_indicator=True).set_output(transform="pandas"),
        pd.DataFrame(GAPS, columns=list("abc")),
        compare=support.same_imputer,
    ),
    Case("kmeans", KMeans(2, init=[[0, 0], [1, 1]]), BLOBS, compare=support.same_clusters),
    Case(
        "kmeans-sparse-weighted",
        KMeans(2, init=BLOBS[:2] + 1),
        sp.csr_array(np.where(BLOBS > 0.5, BLOBS, 0)),
        weights=WEIGHTS,
        compare=support.same_clusters,
    ),
]
