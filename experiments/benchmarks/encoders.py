"""Encoders and simple imputers under Masking, against scikit-learn on the pooled rows."""

import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.preprocessing import (
    LabelBinarizer,
    LabelEncoder,
    OneHotEncoder,
    OrdinalEncoder,
    TargetEncoder,
)

from fedps import DisclosureWarning, Federation

from .data import cover, cover_features
from .measure import Measurement, cpu_seconds

CLIENTS = 30


def _federated(estimator: Any, X: np.ndarray, y: np.ndarray | None = None) -> Callable[[], Any]:
    labels = None if y is None else np.array_split(y, CLIENTS)
    return partial(Federation(np.array_split(X, CLIENTS), labels).fit, estimator)


def against_pooled() -> Iterator[Measurement]:
    X = cover_features()
    indicators = X[:, 10:].copy()
    holes = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    fits = {
        "OrdinalEncoder": (OrdinalEncoder(), indicators, None),
        "OneHotEncoder": (OneHotEncoder(), indicators, None),
        "TargetEncoder, 7 classes": (TargetEncoder(), indicators, np.asarray(cover().y)),
        "TargetEncoder, continuous": (TargetEncoder(), indicators, X[:, 0] / 7),
        "SimpleImputer, mean": (SimpleImputer(), holes, None),
        "SimpleImputer, median": (SimpleImputer(strategy="median"), holes, None),
        "SimpleImputer, most frequent": (SimpleImputer(strategy="most_frequent"), holes, None),
        "SimpleImputer, constant": (SimpleImputer(strategy="constant"), holes, None),
        "MissingIndicator": (MissingIndicator(), holes, None),
    }
    for name, (estimator, table, y) in fits.items():
        ours = cpu_seconds(_federated(estimator, table, y), repeats=2)
        pooled = cpu_seconds(partial(clone(estimator).fit, table, y), repeats=2)
        yield Measurement(f"{name} on Cover", ours, pooled, "CPU s", "pooled", at_most=3)


def labels() -> Iterator[Measurement]:
    y = np.asarray(cover().y)
    for encoder in (LabelEncoder(), LabelBinarizer()):
        ours = cpu_seconds(_federated(encoder, cover_features(), y))
        pooled = cpu_seconds(partial(clone(encoder).fit, y))
        name = f"{type(encoder).__name__} on Cover"
        yield Measurement(name, ours, pooled, "CPU s", "pooled", at_most=3)


def _peak_megabytes(work: Callable[[], Any]) -> float:
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def growth() -> Iterator[Measurement]:
    def cost(n_rows: int, width: int) -> tuple[float, float]:
        X = np.random.default_rng(0).integers(8, size=(n_rows, width))
        fit = _federated(OneHotEncoder(), X)
        return cpu_seconds(fit, repeats=2), _peak_megabytes(fit)

    base = cost(60_000, 20)
    for what, larger in (("rows", cost(600_000, 20)), ("columns", cost(60_000, 200))):
        for ours, small, unit in zip(larger, base, ("CPU s", "MB"), strict=True):
            name = f"OneHotEncoder at 10 times the {what}"
            yield Measurement(name, ours, small, unit, "60,000 by 20", at_most=12)


def many_names() -> Iterator[Measurement]:
    X = np.array([f"customer {i}" for i in range(100_000)], dtype=object)[:, None]
    with warnings.catch_warnings(action="ignore", category=DisclosureWarning):
        ours = cpu_seconds(_federated(OrdinalEncoder(), X), repeats=1)
    pooled = cpu_seconds(partial(OrdinalEncoder().fit, X))
    yield Measurement(
        "OrdinalEncoder on 100,000 different strings", ours, pooled, "CPU s", "pooled", at_most=20
    )


BENCHMARKS = [against_pooled, labels, growth, many_names]
