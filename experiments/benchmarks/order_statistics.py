"""Fits that rest on order statistics, beside scikit-learn on the pooled rows of Cover."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MaxAbsScaler,
    MinMaxScaler,
    QuantileTransformer,
    RobustScaler,
    SplineTransformer,
)

from fedps import Federation

from .data import cover_features
from .measure import Measurement, cpu_seconds

CLIENTS = 30


def _beside_pooled(name: str, estimator: Any, at_most: float, repeats: int = 3) -> Measurement:
    X = cover_features()
    federation = Federation(np.array_split(X, CLIENTS))
    # Cover's indicator columns fill too few bins, and both sides warn of that.
    with warnings.catch_warnings(action="ignore"):
        ours = cpu_seconds(partial(federation.fit, estimator), repeats)
        pooled = cpu_seconds(partial(estimator.fit, X), repeats)
    label = f"{name} on Cover, {CLIENTS} clients"
    return Measurement(label, ours, pooled, "CPU s", "pooled scikit-learn", at_most=at_most)


def scalers() -> Iterator[Measurement]:
    for scaler, at_most in ((MinMaxScaler(), 8), (MaxAbsScaler(), 8), (RobustScaler(), 1.5)):
        yield _beside_pooled(type(scaler).__name__, scaler, at_most)


def transformers() -> Iterator[Measurement]:
    yield _beside_pooled("QuantileTransformer", QuantileTransformer(subsample=None), 3)
    for knots in ("uniform", "quantile"):
        yield _beside_pooled(f"SplineTransformer ({knots})", SplineTransformer(knots=knots), 3)


def discretizers() -> Iterator[Measurement]:
    for strategy, repeats in (("uniform", 3), ("quantile", 3), ("kmeans", 1)):
        binner = KBinsDiscretizer(strategy=strategy, subsample=None)
        yield _beside_pooled(f"KBinsDiscretizer ({strategy})", binner, 3, repeats)


BENCHMARKS = [scalers, transformers, discretizers]
