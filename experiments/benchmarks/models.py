"""The models on Cover's ten terrain columns, with 30 clients."""

import warnings
from collections.abc import Iterator

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.linear_model import BayesianRidge

from fedps import DifferentialPrivacy, Federation
from fedps.preprocessors.imputers.iterative import IterativeImputer

from .data import cover_features
from .measure import Measurement, cpu_seconds

CLIENTS = 30
# Round numbers, in the order of the columns.
TERRAIN_BOUNDS = dict(
    enumerate(
        [(1000, 4500), (0, 360), (0, 90), (0, 8000), (-1000, 1000), (0, 8000)]
        + [(0, 255)] * 3
        + [(0, 8000)]
    )
)


def with_gaps(X: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)


def imputation_errors(X: np.ndarray, imputer: IterativeImputer) -> tuple[float, float]:
    """The RMSE of the missing cells in standard deviations: at ε = 1, and with exact means."""
    holed = with_gaps(X)
    privacy = DifferentialPrivacy(epsilon=1, bounds=TERRAIN_BOUNDS)
    fitted = Federation(np.array_split(holed, CLIENTS), privacy=privacy).fit(imputer)

    def error(guesses: np.ndarray) -> float:
        return float(np.sqrt(np.mean(((guesses - X) / X.std(axis=0))[np.isnan(holed)] ** 2)))

    return error(fitted.transform(holed)), error(np.nanmean(holed, axis=0))


def private_imputation() -> Iterator[Measurement]:
    ours, means = imputation_errors(cover_features()[:, :10], IterativeImputer())
    name = "IterativeImputer at ε = 1, 10% missing"
    yield Measurement(name, ours, means, "RMSE in σ", "exact means", at_most=1)


def against_pooled() -> Iterator[Measurement]:
    """CPU time of all clients and the server together, under Masking."""
    terrain = np.ascontiguousarray(cover_features()[:, :10])
    start = terrain.mean(axis=0) + np.random.default_rng(0).normal(size=(7, 10)) * terrain.std(0)
    yield _timed(BayesianRidge(), terrain[:, 1:], terrain[:, 0])
    yield _timed(IterativeImputer(max_iter=2), with_gaps(terrain))
    yield _timed(KMeans(7, init=start, max_iter=20), terrain)


def _timed(estimator: BaseEstimator, X: np.ndarray, y: np.ndarray | None = None) -> Measurement:
    labels = None if y is None else np.array_split(y, CLIENTS)
    fed = Federation(
        np.array_split(X, CLIENTS), labels, allow_row_disclosure=isinstance(estimator, KMeans)
    )
    with warnings.catch_warnings(action="ignore"):
        ours = cpu_seconds(lambda: fed.fit(estimator))
        pooled = cpu_seconds(lambda: estimator.fit(X, y))
    return Measurement(type(estimator).__name__, ours, pooled, "s", "pooled scikit-learn")


BENCHMARKS = [private_imputation, against_pooled]
