"""Matrices of integers modulo 2**128, held as pairs of 64-bit words with the low word first."""

import numpy as np

from fedps.vertical.totals import keystream

BITS = 128
MODULUS = 1 << BITS
_LIMB_BITS = 16
_LIMBS = BITS // _LIMB_BITS
# Products of limbs add up exactly in float64 over far more rows. This many stay in the cache.
_BLOCK_ROWS = 2048


def uniform(key: bytes, n_rows: int, width: int) -> np.ndarray:
    return keystream(key, 2 * n_rows * width).view("<u8").reshape(n_rows, width, 2)


def masked(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Signed int64 `values` plus `mask`."""
    result = mask.copy()
    result[..., 0] += values.view(np.uint64)
    carries = (result[..., 0] < mask[..., 0]).astype(np.uint64)
    high_words = (values >> 63).view(np.uint64)
    result[..., 1] += high_words + carries
    return result


def products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """leftᵀ · right, in Python integers that are right modulo 2**128.

    Either may also be a plain int64 matrix, and if both are, the result is exact.
    """
    total = np.zeros((_LIMBS, left.shape[1], right.shape[1]), np.int64)
    if not total.size:
        return np.zeros(total.shape[1:], object)
    for start in range(0, len(left), _BLOCK_ROWS):
        a, b = (_limbs(side[start : start + _BLOCK_ROWS]) for side in (left, right))
        pairs = (a.reshape(len(a), -1).T @ b.reshape(len(b), -1)).astype(np.int64)
        pairs = pairs.reshape(*a.shape[1:], *b.shape[1:]).transpose(1, 3, 0, 2)
        for place, row in enumerate(pairs):
            total[place : place + len(row)] += row[: _LIMBS - place]
    shifts = _LIMB_BITS * np.arange(_LIMBS, dtype=object)
    return (total.astype(object) << shifts[:, None, None]).sum(axis=0)


def _limbs(matrix: np.ndarray) -> np.ndarray:
    if matrix.ndim == 3:
        return np.ascontiguousarray(matrix).view("<u2").astype(np.float64)
    words = np.ascontiguousarray(matrix)[..., None]
    limbs = words.view("<u2").astype(np.float64)
    limbs[..., -1] = words.view("<i2")[..., -1]
    return limbs


def to_words(integers: np.ndarray) -> np.ndarray:
    reduced = integers % MODULUS
    return np.stack([reduced % 2**64, reduced >> 64], axis=-1).astype(np.uint64)


def from_words(words: np.ndarray) -> np.ndarray:
    return words[..., 0].astype(object) + (words[..., 1].astype(object) << 64)


def signed(integers: np.ndarray) -> np.ndarray:
    return (integers + MODULUS // 2) % MODULUS - MODULUS // 2
