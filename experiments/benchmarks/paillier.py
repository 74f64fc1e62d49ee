"""Packed Paillier sums beside `phe`, which encrypts one value at a time."""

from collections.abc import Iterator

import numpy as np
import phe

from privacy import Paillier, secure_sum

from .measure import Measurement, cpu_seconds

CLIENTS = 10
VALUES = 2_000
PEER_VALUES = 40


def paillier_sum() -> Iterator[Measurement]:
    """Ours counts everything, from a new key to the decrypted total. The peer only encrypts."""
    rng = np.random.default_rng(0)
    vectors = rng.integers(-(2**63), 2**63, (CLIENTS, VALUES))
    expected = vectors.astype(object).sum(axis=0)
    mechanism = Paillier()

    def ours() -> None:
        if not np.array_equal(secure_sum(list(vectors), mechanism), expected):
            raise RuntimeError("the Paillier total is wrong")

    public, _ = phe.generate_paillier_keypair(n_length=mechanism.key_bits)
    values = vectors[0, :PEER_VALUES].tolist()
    yield Measurement(
        f"Paillier sum of {CLIENTS} × {VALUES:,} 64-bit values, {mechanism.key_bits}-bit key",
        ours=vectors.size / cpu_seconds(ours),
        peer=len(values) / cpu_seconds(lambda: [public.encrypt(v) for v in values]),
        unit="values/s",
        peer_name="phe with gmpy2",
        at_least=100,
    )


BENCHMARKS = [paillier_sum]
