"""BayesianRidge in the vertical layout: 20 columns at three clients, under Masking."""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.linear_model import BayesianRidge

from fedps import Federation, LocalFit

from .measure import Measurement, cpu_seconds

ROWS, COLUMNS, CLIENTS = 100_000, 20, 3


def _problem(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, COLUMNS)) @ random.normal(size=(COLUMNS, COLUMNS))
    return X, X @ random.normal(size=COLUMNS) + random.normal(size=n_rows)


def _fit(X: np.ndarray, y: np.ndarray) -> tuple[Federation, LocalFit]:
    fed = Federation(
        np.array_split(X, CLIENTS, axis=1),
        {"client-0": y},
        layout="vertical",
        allow_row_disclosure=True,
    )
    return fed, fed.fit(BayesianRidge())


def ridge_on_many_rows() -> Iterator[Measurement]:
    X, y = _problem(ROWS)
    tracemalloc.start()
    fed, fitted = _fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    name, fewer = f"vertical BayesianRidge, {ROWS:,} rows", ROWS // 4

    coef = np.concatenate([share.coef_ for share in fed.local_estimators(fitted)])
    error = np.abs((coef - BayesianRidge().fit(X, y).coef_) * X.std(axis=0)).max() / y.std()
    yield Measurement(f"{name}: coefficients' error", error, 1e-6, "σ", "limit", at_most=1)

    small, _ = _fit(X[:fewer], y[:fewer])
    sent, sent_small = (sum(f.ledger.bytes_up.values()) for f in (fed, small))
    at_fewer = f"at {fewer:,} rows"
    yield Measurement(
        f"{name}: upload a row", sent / ROWS, sent_small / fewer, "B", at_fewer, at_most=1.05
    )
    seconds = cpu_seconds(partial(_fit, X, y))
    per_row = cpu_seconds(partial(_fit, X[:fewer], y[:fewer])) / fewer
    yield Measurement(
        f"{name}: time a row", 1e6 * seconds / ROWS, 1e6 * per_row, "µs", at_fewer, at_most=1.5
    )
    pooled = cpu_seconds(lambda: BayesianRidge().fit(X, y))
    yield Measurement(f"{name}: time of all parties", seconds, pooled, "s", "pooled")
    yield Measurement(f"{name}: memory of all parties", peak / 1e6, X.nbytes / 1e6, "MB", "table")


BENCHMARKS = [ridge_on_many_rows]
