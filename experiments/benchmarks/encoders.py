"""Encoders and simple imputers under Masking, against scikit-learn on the pooled rows."""

import string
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

from fedps import DisclosureWarning, Federation, Rules

from .data import cover, cover_features
from .measure import Measurement, cpu_seconds

CLIENTS = 30
MANY_NAMES = 100_000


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
        ours = cpu_seconds(_federated(estimator, table, y))
        pooled = cpu_seconds(partial(clone(estimator).fit, table, y))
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
        return cpu_seconds(fit), _peak_megabytes(fit)

    base = cost(60_000, 20)
    for what, larger in (("rows", cost(600_000, 20)), ("columns", cost(60_000, 200))):
        for ours, small, unit in zip(larger, base, ("CPU s", "MB"), strict=True):
            name = f"OneHotEncoder at 10 times the {what}"
            yield Measurement(name, ours, small, unit, "60,000 by 20", at_most=12)


def _identifiers(pattern: str) -> np.ndarray:
    return np.array([pattern.format(i) for i in range(MANY_NAMES)], dtype=object)[:, None]


def _megabytes_up(federation: Federation) -> float:
    """The most that one client sent in the last fit."""
    return max(federation.ledger.fits[-1].bytes_up.values()) / 1e6


def many_names() -> Iterator[Measurement]:
    # The bits that all names share are not sent, so names with no common prefix cost more.
    letters = np.random.default_rng(0).choice(list(string.ascii_lowercase), (MANY_NAMES, 14))
    tables = {
        "different strings": _identifiers("customer {}"),
        "strings of 14 random letters": letters.view("U14").astype(object),
    }
    for what, X in tables.items():
        federation = Federation(np.array_split(X, CLIENTS))
        with warnings.catch_warnings(action="ignore", category=DisclosureWarning):
            ours = cpu_seconds(partial(federation.fit, OrdinalEncoder()))
        pooled = cpu_seconds(partial(OrdinalEncoder().fit, X))
        name = f"OrdinalEncoder on 100,000 {what}"
        yield Measurement(name, ours, pooled, "CPU s", "pooled", at_most=40)
        sent = _megabytes_up(federation)
        yield Measurement(f"{name}, a client's upload", sent, 5, "MB", "limit", at_most=1)


def rare_names() -> Iterator[Measurement]:
    """A rare name is counted under a tag and never spelled, so its length costs nothing."""
    X = _identifiers("{:0200}")
    federation = Federation(np.array_split(X, CLIENTS), rules=Rules(min_count=5))
    federation.fit(OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1))
    name = "OrdinalEncoder on 100,000 rare strings of 200 bytes under min_count, a client's upload"
    yield Measurement(name, _megabytes_up(federation), 5, "MB", "limit", at_most=1)


BENCHMARKS = [against_pooled, labels, growth, many_names, rare_names]
