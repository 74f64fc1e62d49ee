"""Rounds and uploads of exact fits on Cover, with 30 clients under Masking, set-up included.

Searches are open here. The topic `comparison` has the secure ones.
"""

from collections.abc import Iterator

import numpy as np
from sklearn.preprocessing import (
    MinMaxScaler,
    OneHotEncoder,
    PowerTransformer,
    RobustScaler,
    StandardScaler,
)

from fedps import Federation, Sketch

from .data import cover_features
from .measure import Measurement

CLIENTS = 30


def rounds_and_uploads() -> Iterator[Measurement]:
    X = cover_features()
    for estimator, table, sketch, rounds, kilobytes in (
        (StandardScaler(), X, None, 4, 10),
        (MinMaxScaler(), X, None, 9, 40),
        (RobustScaler(), X, None, 9, 60),
        (RobustScaler(), X, Sketch(0.01), 6, 60),
        (OneHotEncoder(), X[:, 10:], None, 5, 25),
        (PowerTransformer(), X, None, 12, 500),
    ):
        fed = Federation(np.array_split(table, CLIENTS), sketch=sketch, search="open")
        fed.fit(estimator)
        name = f"{type(estimator).__name__}{' with a sketch' if sketch else ''} on Cover"
        upload = max(fed.ledger.bytes_up.values()) / 1000
        yield Measurement(name, fed.ledger.rounds, rounds, "rounds", "limit", at_most=1)
        yield Measurement(name, upload, kilobytes, "kB up per client", "limit", at_most=1)


BENCHMARKS = [rounds_and_uploads]
