"""Secure comparison beside MPyC's, and secure searches beside open ones."""

import asyncio
import multiprocessing
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial, partialmethod
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.preprocessing import MinMaxScaler, RobustScaler

from fedps import Federation
from privacy import secure_compare

from .comparison_power import power_transformer
from .data import cover_features
from .measure import Measurement, Skipped, cpu_seconds

PARTIES, CLIENTS = 3, 30
COMPARISONS, PEER_COMPARISONS = 20_000, 1_000
# Three counts of 18 bits make a total of 20, which is enough for a million rows.
BITS, TOTAL_BITS = 18, 20
_HOST = "127.0.0.1"
_PATIENCE_SECONDS = 120


def one_comparison() -> Iterator[Measurement]:
    """The CPU time of all parties, from private counts to the open bit, with one threshold each.

    Ours runs in one process, and counts its key agreement, its keys and both masked sums. MPyC
    runs in three, on arrays, and counts neither its start nor its connecting.
    """
    # Importing MPyC starts its runtime from the command line, so only its parties may do that.
    if find_spec("mpyc") is None:
        raise Skipped("needs mpyc: pip install mpyc")
    counts, thresholds = _problem(COMPARISONS)

    def ours() -> None:
        answers = secure_compare(list(counts), thresholds, bits=BITS)
        np.testing.assert_array_equal(answers, counts.sum(axis=0) >= thresholds)

    yield Measurement(
        f"Comparison of a hidden {TOTAL_BITS}-bit total, {PARTIES} parties",
        ours=COMPARISONS / cpu_seconds(ours),
        peer=PEER_COMPARISONS / _mpyc_seconds(),
        unit="comparisons/s",
        peer_name="MPyC",
        at_least=100,
    )


def _problem(size: int) -> tuple[np.ndarray, np.ndarray]:
    rng, most = np.random.default_rng(0), 2 ** (BITS - 1)
    return rng.integers(most, size=(PARTIES, size)), rng.integers(PARTIES * most, size=size)


def _mpyc_seconds() -> float:
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_server((_HOST, 0))) for _ in range(PARTIES)]
        ports = [each.getsockname()[1] for each in free]
    with multiprocessing.get_context("spawn").Pool(PARTIES, maxtasksperchild=1) as pool:
        parties = [pool.apply_async(_mpyc_party, (i, ports)) for i in range(PARTIES)]
        return sum(party.get(_PATIENCE_SECONDS) for party in parties)


def _mpyc_party(index: int, ports: list[int]) -> float:
    """The least CPU time that one party spends on the comparisons, of three tries."""
    addresses = [f"-P{_HOST}:{port}" for port in ports]
    sys.argv = ["mpyc", "--no-log", "--no-uvloop", f"-I{index}", *addresses]
    # MPyC has no option for the address that it listens on, and would take every one. This binds
    # asyncio's own loop, which is why uvloop is off.
    loop: Any = asyncio.BaseEventLoop
    loop.create_server = partialmethod(loop.create_server, host=_HOST)
    from mpyc.runtime import mpc

    counts, thresholds = _problem(PEER_COMPARISONS)
    secure_int = mpc.SecInt(TOTAL_BITS)

    async def compare() -> float:
        start = time.process_time()
        first, second, third = mpc.input(secure_int.array(counts[index]))
        answers = await mpc.output(first + second + third >= thresholds)
        seconds = time.process_time() - start
        np.testing.assert_array_equal(answers.astype(bool), counts.sum(axis=0) >= thresholds)
        return seconds

    mpc.run(mpc.start())
    seconds: float = min(mpc.run(compare()) for _ in range(3))
    mpc.run(mpc.shutdown())
    return seconds


class _Cost(NamedTuple):
    rounds: int
    megabytes_up: float
    seconds: float


def searches_on_cover() -> Iterator[Measurement]:
    yield from _searches(RobustScaler(), cover_features(), "Cover", 1, rounds=15, megabytes=10)


def searches_on_distinct_values() -> Iterator[Measurement]:
    """No value is short, so each search must settle all 64 bits."""
    X, name = np.random.default_rng(0).normal(size=(100_000, 54)), "100,000 × 54 normal values"
    yield from _searches(RobustScaler(), X, name, 5, rounds=40)
    yield from _searches(MinMaxScaler(), X, name, 10)


def _searches(
    scaler: Any,
    X: np.ndarray,
    table: str,
    times_pooled: float,
    rounds: int | None = None,
    megabytes: float | None = None,
) -> Iterator[Measurement]:
    """The secure search beside the open one, the pooled fit, and any limits that are given."""
    name, pooled = f"{type(scaler).__name__} on {table}, {CLIENTS} clients", clone(scaler)
    pooled_seconds = cpu_seconds(partial(pooled.fit, X))
    secure, openly = (_cost(pooled, X, search) for search in ("secure", "open"))
    yield Measurement(name, secure.seconds, pooled_seconds, "CPU s", "pooled", times_pooled)
    for unit, ours, theirs in zip(("rounds", "MB up", "CPU s"), secure, openly, strict=True):
        yield Measurement(name, ours, theirs, unit, "open search")
    if rounds:
        yield Measurement(name, secure.rounds, rounds, "rounds", "limit", at_most=1)
    if megabytes:
        yield Measurement(name, secure.megabytes_up, megabytes, "MB up", "limit", at_most=1)


def _cost(pooled: Any, X: np.ndarray, search: str) -> _Cost:
    federation = Federation(np.array_split(X, CLIENTS), search=search)

    def fit() -> None:
        np.testing.assert_array_equal(federation.fit(clone(pooled)).scale_, pooled.scale_)

    seconds, last = cpu_seconds(fit), federation.ledger.fits[-1]
    return _Cost(last.rounds, sum(last.bytes_up.values()) / 1e6, seconds)


BENCHMARKS = [one_comparison, searches_on_cover, searches_on_distinct_values, power_transformer]
