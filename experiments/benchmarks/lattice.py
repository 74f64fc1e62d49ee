"""A BFV sum of Flamingo's workload, beside our Paillier and beside TenSEAL used directly."""

from collections.abc import Iterator, MutableMapping
from types import ModuleType

import numpy as np

from privacy import BFV, Block, Mechanism, Paillier, Simulation, Vector

from .measure import Measurement, cpu_seconds, require

CLIENTS = 10
VALUES = 16_000
PEER_DEGREE = 4096


def bfv_sum() -> Iterator[Measurement]:
    """All parties' CPU time. Ours includes making and sending a key, and the peers' do not."""
    tenseal = require("tenseal")
    values = np.random.default_rng(0).integers(-(2**31), 2**31, (CLIENTS, VALUES))
    name = f"BFV sum of {CLIENTS} × {VALUES:,} 32-bit values"
    bare, ours = _bare_seconds(tenseal, values), _seconds(BFV(), values, repeats=5)
    yield Measurement(name, ours, bare, "s", f"bare TenSEAL, N = {PEER_DEGREE}", at_most=4)
    paillier = _seconds(Paillier(), values, repeats=3)
    rates = values.size / ours, values.size / paillier
    yield Measurement(name, *rates, "values/s", "Paillier()", at_least=20)


def _seconds(mechanism: Mechanism, values: np.ndarray, repeats: int) -> float:
    records: dict[str, MutableMapping[str, bytes]] = {name: {} for name in mechanism.helpers}

    def add(rows: np.ndarray) -> None:
        vectors = [Vector.of([Block(len(row), 32)], [row]) for row in rows]
        (total,) = Simulation(mechanism, CLIENTS, records=records).sum(vectors).values
        if not np.array_equal(total, rows.sum(axis=0).astype(np.int32)):
            raise RuntimeError(f"the total under {mechanism} is wrong")

    add(values[:, :1])
    return cpu_seconds(lambda: add(values), repeats)


def _bare_seconds(tenseal: ModuleType, values: np.ndarray) -> float:
    """Encrypt, serialise, load, add and decrypt, with no guards, blinding or flooding."""
    modulus = require("tenseal.sealapi").PlainModulus.Batching(PEER_DEGREE, 40).value()
    context = tenseal.context(tenseal.SCHEME_TYPE.BFV, PEER_DEGREE, modulus, n_threads=1)

    def add() -> None:
        for part in np.split(values, range(PEER_DEGREE, VALUES, PEER_DEGREE), axis=1):
            sent = [tenseal.bfv_vector(context, row.tolist()).serialize() for row in part]
            total, *others = (tenseal.bfv_vector_from(context, data) for data in sent)
            for other in others:
                total += other
            opened = tenseal.bfv_vector_from(context, total.serialize()).decrypt()
            if opened != part.sum(axis=0).tolist():
                raise RuntimeError("TenSEAL's total is wrong")

    return cpu_seconds(add, repeats=5)


BENCHMARKS = [bfv_sum]
