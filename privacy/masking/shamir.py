"""Shamir's secret sharing, word by word, modulo the largest 16-bit prime.

A secret is a string of 16-bit words below the prime, each shared with its own polynomial. So a
share is as long as the secret, and dealing is one matrix product.
"""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

PRIME = 65521
MAX_SHARES = PRIME - 1


def random_words(count: int, randomness: Callable[[int], bytes] = os.urandom) -> bytes:
    """`count` uniform field elements, by rejection. Any such string can be shared."""
    words = b""
    while len(words) < 2 * count:
        drawn = np.frombuffer(randomness(2 * count - len(words)), "<u2")
        words += drawn[drawn < PRIME].tobytes()
    return words


def share(
    secret: bytes, threshold: int, n_shares: int, randomness: Callable[[int], bytes] = os.urandom
) -> list[bytes]:
    """The shares at points 1 to `n_shares`, of which any `threshold` give the secret."""
    if not 1 <= threshold <= n_shares <= MAX_SHARES:
        raise ValueError(f"cannot deal {n_shares} shares with a threshold of {threshold}")
    words = secret + random_words((threshold - 1) * len(secret) // 2, randomness)
    coefficients = np.frombuffer(words, "<u2").reshape(threshold, -1)
    if coefficients[0].max() >= PRIME:
        raise ValueError(f"a secret's words must be below {PRIME}")
    # Exact in float64: at most 2**16 terms, each below 2**32.
    values = (_powers(n_shares, threshold) @ coefficients).astype(np.int64) % PRIME
    return [row.tobytes() for row in values.astype("<u2")]


def recover(points: Sequence[int], shares: Sequence[bytes]) -> bytes:
    """The secret, from at least a threshold of shares and their points."""
    values = np.frombuffer(b"".join(shares), "<u2").reshape(len(shares), -1)
    return (_lagrange_at_zero(tuple(points)) @ values % PRIME).astype("<u2").tobytes()


@lru_cache(maxsize=4)
def _powers(n_points: int, n_powers: int) -> np.ndarray:
    points = np.arange(1, n_points + 1)
    powers = np.ones((n_points, n_powers), np.int64)
    for exponent in range(1, n_powers):
        powers[:, exponent] = powers[:, exponent - 1] * points % PRIME
    return powers.astype(float)


@lru_cache(maxsize=64)
def _lagrange_at_zero(points: tuple[int, ...]) -> np.ndarray:
    # The weight of point i is the product of all points, over x_i times each x_j - x_i.
    xs = np.array(points, np.int64)
    factors = xs[:, None] - xs + np.diag(xs)
    numerator = 1
    denominators = np.ones_like(xs)
    for point, row in zip(points, factors, strict=True):
        numerator = numerator * point % PRIME
        denominators = denominators * row % PRIME
    return np.array([numerator * pow(d, -1, PRIME) % PRIME for d in denominators.tolist()])
