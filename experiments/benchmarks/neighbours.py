"""KNNImputer on 50,000 rows of 20 columns with 5% missing, under Masking."""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from sklearn.impute import KNNImputer
from threadpoolctl import threadpool_limits

from fedps import Federation

from .measure import Measurement, require

ROWS, COLUMNS, CLIENTS = 50_000, 20, 30


def _federated(X: np.ndarray) -> tuple[np.ndarray, float, int]:
    """The result, its CPU time, and the peak memory of the process that plays every party."""
    start = time.process_time()
    with threadpool_limits(1):
        fed = Federation(np.array_split(X, CLIENTS), allow_row_disclosure=True)
        filled = np.vstack(fed.fit_transform(KNNImputer()))
    resource = require("resource")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return filled, time.process_time() - start, peak * (1 if sys.platform == "darwin" else 1024)


def knn_imputer(n_rows: int = ROWS) -> Iterator[Measurement]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, COLUMNS))
    X[rng.random(X.shape) < 0.05] = np.nan
    # A child of the small fork server does not inherit the peak of earlier benchmarks.
    with ProcessPoolExecutor(1, get_context("forkserver")) as process:
        filled, seconds, peak = process.submit(_federated, X).result()
    start = time.process_time()
    expected = KNNImputer().fit_transform(X)
    pooled_seconds = time.process_time() - start

    name = f"KNNImputer, {n_rows:,} rows, {CLIENTS} clients"
    error = float(np.abs(filled - expected).max())
    yield Measurement(name, seconds, pooled_seconds, "s", "pooled scikit-learn", at_most=3)
    yield Measurement(f"{name}: peak memory", peak / 1e6, 2000, "MB", "limit", at_most=1)
    yield Measurement(f"{name}: largest difference", error, 1e-6, "σ", "limit", at_most=1)


BENCHMARKS = [knn_imputer]
