"""Fits that rest on moments, with all 30 clients on one core, against the pooled fit."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.feature_selection import VarianceThreshold
from sklearn.preprocessing import PowerTransformer, StandardScaler

from fedps import Federation

from .data import cover_features
from .measure import Measurement, cpu_seconds


def moment_fits() -> Iterator[Measurement]:
    X = cover_features()
    fed = Federation(np.array_split(X, 30))
    for estimator, target in (
        (StandardScaler(), 1.5),
        (VarianceThreshold(), 3),
        (PowerTransformer(), 1),
    ):
        ours = cpu_seconds(partial(fed.fit, estimator))
        pooled = cpu_seconds(partial(clone(estimator).fit, X))
        name = f"{type(estimator).__name__} on Cover"
        yield Measurement(name, ours, pooled, "s", "pooled scikit-learn", at_most=target)


BENCHMARKS = [moment_fits]
