"""Fits that rest on order statistics, beside scikit-learn on the pooled rows."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MaxAbsScaler,
    MinMaxScaler,
    QuantileTransformer,
    RobustScaler,
    SplineTransformer,
)

from fedps import Federation, Sketch

from .data import adult, cover_features
from .measure import Measurement, cpu_seconds

CLIENTS = 30


def _beside_pooled(name: str, estimator: Any, X: np.ndarray, at_most: float) -> Measurement:
    federation = Federation(np.array_split(X, CLIENTS))
    # Cover's indicator columns fill too few bins, and both sides warn of that.
    with warnings.catch_warnings(action="ignore"):
        ours = cpu_seconds(partial(federation.fit, estimator))
        pooled = cpu_seconds(partial(estimator.fit, X))
    label = f"{name}, {CLIENTS} clients"
    return Measurement(label, ours, pooled, "CPU s", "pooled scikit-learn", at_most=at_most)


def _on_cover(name: str, estimator: Any, at_most: float) -> Measurement:
    return _beside_pooled(f"{name} on Cover", estimator, cover_features(), at_most)


def scalers() -> Iterator[Measurement]:
    for scaler, at_most in ((MinMaxScaler(), 8), (MaxAbsScaler(), 8), (RobustScaler(), 1.5)):
        yield _on_cover(type(scaler).__name__, scaler, at_most)


def transformers() -> Iterator[Measurement]:
    yield _on_cover("QuantileTransformer", QuantileTransformer(subsample=None), 3)
    for knots in ("uniform", "quantile"):
        yield _on_cover(f"SplineTransformer ({knots})", SplineTransformer(knots=knots), 3)


def discretizers() -> Iterator[Measurement]:
    for strategy in ("uniform", "quantile", "kmeans"):
        binner = KBinsDiscretizer(strategy=strategy, subsample=None)
        yield _on_cover(f"KBinsDiscretizer ({strategy})", binner, 3)


def distinct_values() -> Iterator[Measurement]:
    """Cover's ties end a search early. Here none do, and fewer rows make pooling cheaper."""
    X = np.random.default_rng(0).normal(size=(100_000, 54))
    for estimator, at_most in (
        (MinMaxScaler(), 10),
        (RobustScaler(), 5),
        (QuantileTransformer(subsample=None), 10),
    ):
        name = f"{type(estimator).__name__} on 100,000 × 54 normal values"
        yield _beside_pooled(name, estimator, X, at_most)


def sketched_bins() -> Iterator[Measurement]:
    X = adult().select_dtypes("number").to_numpy(np.float64)
    binner = KBinsDiscretizer(10, strategy="kmeans", encode="ordinal", subsample=None)
    recipe = make_pipeline(SimpleImputer(strategy="median"), binner)
    fed = Federation(np.array_split(X, CLIENTS), sketch=Sketch(), search="open")

    def inertia(fitted: Any) -> float:
        bins = fitted.transform(X).astype(int).T
        means = [np.bincount(b, x)[b] / np.bincount(b)[b] for b, x in zip(bins, X.T, strict=True)]
        return float(((X - np.transpose(means)).var(axis=0) / X.var(axis=0)).sum())

    with warnings.catch_warnings(action="ignore"):
        ours, pooled = inertia(fed.fit(recipe)), inertia(recipe.fit(X))
    name = "a median imputer and ten k-means bins on Adult, with a sketch and the open search"
    yield Measurement(name, fed.ledger.rounds, 15, "rounds", "limit", at_most=1)
    yield Measurement(name, ours, pooled, "inertia", "pooled scikit-learn")


BENCHMARKS = [scalers, transformers, discretizers, distinct_values, sketched_bins]
