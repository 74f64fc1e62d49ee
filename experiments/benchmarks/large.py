"""Very many clients, and very many columns."""

import multiprocessing
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from threadpoolctl import threadpool_limits

from fedps import Committee, Federation, Masking
from privacy import Mechanism

from .measure import Measurement, cpu_seconds


def _alone(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the peak gigabytes of a process that does nothing else."""
    # A spawned process would inherit the peak of this one.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_with_peak, work).result()


def _with_peak(work: Callable[[], Any]) -> tuple[Any, float]:
    import resource  # Windows lacks it, and must still list the benchmarks.

    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        result = work()
    unit = 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def _seconds_per_client(n_clients: int, privacy: Mechanism) -> float:
    parts = list(np.random.default_rng(0).normal(size=(n_clients, 50, 54)))
    fed = Federation(parts, privacy=privacy)
    return cpu_seconds(partial(fed.fit, StandardScaler())) / n_clients


def many_clients() -> Iterator[Measurement]:
    for name, privacy in (("neighbours=60", Masking(neighbours=60)), ("Committee", Committee())):
        few, _ = _alone(partial(_seconds_per_client, 1000, privacy))
        many, peak = _alone(partial(_seconds_per_client, 10_000, privacy))
        name = f"10,000 clients, {name}"
        yield Measurement(f"{name}: time for each", many, few, "CPU s", "at 1,000", at_most=2)
        yield Measurement(f"{name}: memory", peak, 3, "GB", "limit", at_most=1)


def _wide() -> np.ndarray:
    return np.random.default_rng(0).normal(size=(500, 20_000))


def wide_scaler() -> Iterator[Measurement]:
    X = _wide()
    fed = Federation(np.array_split(X, 5))
    ours = cpu_seconds(partial(fed.fit, StandardScaler()))
    pooled = cpu_seconds(partial(StandardScaler().fit, X))
    yield Measurement("StandardScaler, 500 × 20,000", ours, pooled, "CPU s", "pooled", at_most=4)


def sparse_scaler() -> Iterator[Measurement]:
    """Weights of 1 make a fit use a rational for each sum, as all fits of narrower tables do."""
    X, scaler = (
        sp.random(5000, 100_000, 0.001, "csr", None, np.random.default_rng(0)),
        StandardScaler(with_mean=False),
    )
    fed = Federation([X[start : start + 1000] for start in range(0, 5000, 1000)])
    seconds, sent = [], []
    for weights in (None, [np.ones(1000)] * 5):
        seconds.append(cpu_seconds(partial(fed.fit, scaler, sample_weight=weights)))
        sent.append(max(fed.ledger.fits[-1].bytes_up.values()))
    name = "StandardScaler, sparse 5,000 × 100,000"
    yield Measurement(name, seconds[0], seconds[1], "CPU s", "with rationals", at_most=0.1)
    yield Measurement(name, sent[0], sent[1], "B", "with rationals", at_most=0.5)


def _fit_wide_quantiles() -> None:
    Federation(np.array_split(_wide(), 5)).fit(QuantileTransformer())


def wide_quantiles() -> Iterator[Measurement]:
    _, peak = _alone(_fit_wide_quantiles)
    yield Measurement("QuantileTransformer, 500 × 20,000", peak, 2, "GB", "limit", at_most=1)


BENCHMARKS = [wide_scaler, sparse_scaler, many_clients, wide_quantiles]
