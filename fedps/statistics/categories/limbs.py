"""Many wide integers at once: each is a row of 16-bit limbs, the lowest first.

In an int64, a limb has room for a factor or divisor of 47 bits, so carries can wait until the end.
"""

from collections.abc import Sequence

import numpy as np

LIMB = np.dtype("<u2")
_LIMB_BITS = 16


def of_integers(values: Sequence[int], bits: int) -> np.ndarray:
    """Python integers modulo 2**`bits`, in int64 limbs."""
    size, ring = bits // 8, 1 << bits
    data = b"".join([(value % ring).to_bytes(size, "little") for value in values])
    return np.frombuffer(data, LIMB).reshape(-1, bits // _LIMB_BITS).astype(np.int64)


def add_at(sums: np.ndarray, places: np.ndarray, terms: np.ndarray) -> None:
    """Add each of `terms` to every row of `sums` that its own row of `places` lists."""
    n_limbs = sums.shape[1]
    # Over flat arrays, `add.at` is many times faster.
    flat_sums, flat_terms, offsets = sums.reshape(-1), terms.ravel(), np.arange(n_limbs)
    for starts in places.T * n_limbs:
        np.add.at(flat_sums, np.add.outer(starts, offsets).ravel(), flat_terms)


def carried(sums: np.ndarray) -> np.ndarray:
    """The limbs after all carries. What the last one would carry is dropped."""
    while True:
        limbs, carries = sums.astype(LIMB), sums >> _LIMB_BITS
        carries[:, -1] = 0
        if not carries.any():
            return limbs
        sums = limbs.astype(np.int64)
        sums.reshape(-1)[1:] += carries.reshape(-1)[:-1]


def low_bits(limbs: np.ndarray, bits: int) -> np.ndarray:
    """Each carried integer modulo 2**`bits`, for up to 48 bits."""
    shifts = np.arange(0, bits, _LIMB_BITS)
    return (limbs[:, : len(shifts)] @ (1 << shifts)) & ((1 << bits) - 1)


def divided(limbs: np.ndarray, divisors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The quotients and remainders of carried integers, by long division."""
    quotients = np.empty(limbs.shape, dtype=LIMB)
    remainders = np.zeros(len(limbs), dtype=np.int64)
    for place in reversed(range(limbs.shape[1])):
        dividends = remainders << _LIMB_BITS | limbs[:, place]
        quotients[:, place], remainders = np.divmod(dividends, divisors)
    return quotients, remainders
