"""Exact samples of the discrete Gaussian: P(x) is proportional to exp(−x² / 2σ²) on the integers.

The method is rejection. A proposal falls in band j with probability 2**-(j+1), uniformly within
it, and on either side of zero. Bands are at least σ·√(2 ln 2) wide, so the chance of acceptance,
2**j · exp(−x² / 2σ²), is at most 1. About half of all proposals are accepted.

A proposal is accepted if a uniform real number is below that chance. The real's first 16 bits
nearly always settle this. Floats only screen for those cases, with a margin of 2**-16 against a
rounding error under 2**-40. The rest draw more bits, and compare them with rigorous bounds.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import gmpy2
import numpy as np

RandomBytes = Callable[[int], bytes]

MAX_VARIANCE = 1 << 800
_PREFIX_BITS = 16
_MARGIN = 1.0  # in units of the prefix's last bit
_LAST_BAND = 15  # stands for every band from here on, which float screening can only reject
_BATCH = 1 << 15  # small enough to stay in the processor's cache


def discrete_gaussian(variance: Fraction, size: int, random_bytes: RandomBytes) -> np.ndarray:
    """`size` independent samples for σ² = `variance`: int64, or Python integers if σ is huge."""
    if not 1 <= variance <= MAX_VARIANCE:
        raise ValueError("the variance must be from 1 to 2**800")
    width = math.isqrt(math.ceil(variance * Fraction(1387, 1000))) + 1  # 1.387 > 2 ln 2
    batches = [np.zeros(0, np.int64)]
    missing = size
    while missing > 0:
        batches.append(_accepted(variance, width, min(2 * missing + 16, _BATCH), random_bytes))
        missing -= len(batches[-1])
    return np.concatenate(batches)[:size]


def _accepted(variance: Fraction, width: int, count: int, random_bytes: RandomBytes) -> np.ndarray:
    offsets = _uniform_below(width, count, random_bytes)
    prefixes, coins = np.frombuffer(random_bytes(4 * len(offsets)), "<u2").reshape(2, -1)
    # The top coin gives the side. The others give the band, as their number of trailing zeros.
    sides = (coins >> _LAST_BAND).astype(offsets.dtype)
    coins = coins | (1 << _LAST_BAND)
    bands = np.bitwise_count(~coins & (coins - 1))
    # On the negative side m becomes −1 − m, so zero is proposed no more often than its neighbours.
    values = (bands.astype(offsets.dtype) * width + offsets) ^ -sides

    z = values.astype(float) / math.sqrt(variance)
    room = np.exp((bands + float(_PREFIX_BITS)) * math.log(2) - z * z / 2) - prefixes
    accepted = room > 1 + _MARGIN
    for i in np.flatnonzero(~accepted & (room >= -_MARGIN)).tolist():
        band = int(bands[i])
        while band >= _LAST_BAND and random_bytes(1)[0] & 1:
            band += 1
        value = (band * width + int(offsets[i])) ^ -int(sides[i])
        if _is_below(int(prefixes[i]), band, value * value / (2 * variance), random_bytes):
            values[i] = value
            accepted[i] = True
    return values[accepted]


def _uniform_below(bound: int, count: int, random_bytes: RandomBytes) -> np.ndarray:
    """Up to `count` uniform integers. Words beyond the last multiple of `bound` are dropped."""
    n_bytes = 4 if bound < 2**24 else 8 * -(-(bound.bit_length() + 8) // 64)
    data = random_bytes(n_bytes * count)
    largest = (1 << (8 * n_bytes)) // bound * bound - 1
    if n_bytes <= 8:
        words = np.frombuffer(data, f"<u{n_bytes}")
        return (words[words <= largest] % bound).astype(np.int64)
    wide = (int.from_bytes(data[at : at + n_bytes]) for at in range(0, len(data), n_bytes))
    return np.array([word % bound for word in wide if word <= largest], object)


def _is_below(prefix: int, band: int, gamma: Fraction, random_bytes: RandomBytes) -> bool:
    """Whether the uniform real that starts with `prefix` is below 2**`band` · exp(−`gamma`)."""
    exponent = -gmpy2.mpq(gamma.numerator, gamma.denominator)
    bits = _PREFIX_BITS
    while True:
        # MPFR rounds correctly, so rounding every step one way gives a true bound.
        bounds = []
        for direction in (gmpy2.RoundDown, gmpy2.RoundUp):
            with gmpy2.context(precision=bits + 64, round=direction):
                bounds.append(gmpy2.mul_2exp(gmpy2.exp(gmpy2.mpfr(exponent)), band + bits))
        if prefix + 1 <= bounds[0]:
            return True
        if prefix >= bounds[1]:
            return False
        prefix = (prefix << 32) | int.from_bytes(random_bytes(4))
        bits += 32
