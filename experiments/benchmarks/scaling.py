"""How a fit's time and memory grow with ten times the rows, and with ten times the columns."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from fedps import Federation

from .measure import Measurement, cpu_seconds

CLIENTS, ROWS, COLUMNS = 10, 100_000, 20
# Linear growth gives 10. The rest allows for a sort's logarithm and for leaving the cache.
AT_MOST = 15


def _costs(estimator: Any, n_rows: int, n_columns: int) -> tuple[float, float]:
    """CPU seconds, and the most megabytes that all parties allocate beyond the table itself."""
    X = np.random.default_rng(0).normal(size=(n_rows, n_columns))
    fit = partial(Federation(np.array_split(X, CLIENTS)).fit, estimator)
    seconds = cpu_seconds(fit)
    tracemalloc.start()
    try:
        fit()
        return seconds, tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def growth() -> Iterator[Measurement]:
    base_name = f"{ROWS:,} × {COLUMNS}"
    for estimator in (StandardScaler(), MinMaxScaler(), RobustScaler()):
        base = _costs(estimator, ROWS, COLUMNS)
        for axis, shape in (("rows", (10 * ROWS, COLUMNS)), ("columns", (ROWS, 10 * COLUMNS))):
            grown = zip(("time", "memory"), ("CPU s", "MB"), _costs(estimator, *shape), strict=True)
            for (what, unit, cost), base_cost in zip(grown, base, strict=True):
                name = f"{type(estimator).__name__}: {what} at 10 times the {axis}"
                yield Measurement(name, cost, base_cost, unit, base_name, at_most=AT_MOST)


BENCHMARKS = [growth]
