"""Intervals of floats that a histogram search splits, and the probe that ends it.

A float's key is an integer in the same order, so a fixed number of splits reaches any one float.
The probe saves most of them: it gives an interval's value as soon as there is only one.
"""

import secrets
from typing import Self

import gmpy2
import msgspec
import numpy as np

PROBE_BITS = 128

_MAGNITUDE = np.int64(2**63 - 1)
_HALF, _LOW_HALF = np.uint64(32), np.uint64(2**32 - 1)


def keys_of(values: np.ndarray) -> np.ndarray:
    """Integers in the order of the floats. Both zeros have the key 0."""
    bits = np.ascontiguousarray(values, dtype=np.float64).view(np.int64)
    return np.where(bits < 0, -(bits & _MAGNITUDE), bits)


def floats_of(keys: np.ndarray) -> np.ndarray:
    return np.copysign(np.abs(keys).view(np.float64), keys)


# The first split is finest among the magnitudes that tables usually hold.
_USUAL = 2.0 ** np.array([-16, -8, -4, 0, 4, 8, 16, 32])
_FIRST_EDGES = keys_of(np.r_[np.finfo(np.float64).min, -_USUAL[::-1], 0, _USUAL, np.inf])


class Intervals(msgspec.Struct, frozen=True, array_like=True):
    """The keys from `low` up to but not including `high`, in ascending `columns`.

    Each is split into `fan` parts. A fan of 0 stands for the first split, of all finite floats.
    """

    columns: np.ndarray
    low: np.ndarray
    high: np.ndarray
    fan: int

    def __post_init__(self) -> None:
        # Clients work only on the intervals that they hold values in. An error there would show it.
        if self.columns.ndim != 1 or self.columns.dtype.kind != "i" or self.fan < 0:
            raise ValueError("intervals need a list of columns, and a fan of 0 or more")
        self.check_keys(self.low)
        self.check_keys(self.high)

    def check_keys(self, keys: np.ndarray) -> None:
        if keys.shape != self.columns.shape or keys.dtype != np.int64:
            raise ValueError("expected one 64-bit key for each interval")

    @classmethod
    def everything(cls, width: int) -> Self:
        low, high = (np.full(width, key) for key in _FIRST_EDGES[[0, -1]])
        return cls(np.arange(width, dtype=np.int32), low, high, 0)

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def parts(self) -> int:
        return self.fan or len(_FIRST_EDGES) - 1

    @property
    def widths(self) -> np.ndarray:
        # The difference of two keys can exceed int64, but never uint64.
        return (self.high - self.low).view(np.uint64)

    @property
    def steps(self) -> np.ndarray:
        """The width of each interval's parts, given a fan."""
        return (self.widths - np.uint64(1)) // np.uint64(self.fan) + np.uint64(1)

    def edges(self) -> np.ndarray:
        """A row of `parts + 1` keys for each interval. Spare parts at the end are empty."""
        if not self.fan:
            return np.tile(_FIRST_EDGES, (len(self), 1))
        widths, step = self.widths[:, None], self.steps[:, None]
        offsets = np.minimum(step * np.arange(self.fan + 1, dtype=np.uint64), widths)
        return self.low[:, None] + offsets.view(np.int64)

    def probe(self, held: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """A client's slots, given which intervals it `held` values in, and their extreme keys.

        For a single value at offset x, the pair is r and r·x with a fresh random r. Pairs of one x
        add up to another such pair. Any other total is random, but for the low bits in which the
        offsets agree. So it shows neither the other values nor how many clients hold one.
        """
        noise = np.frombuffer(secrets.token_bytes(32 * len(first)), "<u8").reshape(-1, 4).copy()
        single = first == last
        offsets = (first - self.low[held]).view(np.uint64)[single]
        low, high = noise[single, 0], noise[single, 1]
        noise[single, 2] = low * offsets
        noise[single, 3] = high * offsets + upper_product(low, offsets)
        words = np.zeros((len(self), 4), "<u8")
        words[held] = noise
        return words.view("V16")

    def read_probes(self, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which intervals hold exactly one distinct value, and the keys of those values.

        A random pair gives an offset inside its interval with a probability under 2⁻⁵⁸.
        """
        single, offsets = np.zeros(len(self), bool), np.zeros(len(self), np.uint64)
        pairs = zip(totals[::2].tolist(), totals[1::2].tolist(), self.widths.tolist(), strict=True)
        for position, (factor, product, width) in enumerate(pairs):
            # Only the odd part of the factor has an inverse.
            twos = factor & -factor
            if 0 < twos < 2**64 and not product % twos:
                offset = gmpy2.divm(product // twos, factor // twos, 2**PROBE_BITS // twos)
                if offset < width:
                    single[position], offsets[position] = True, int(offset)
        return single, self.low + offsets.view(np.int64)


def upper_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The upper 64 bits of a·b."""
    a0, a1, b0, b1 = a & _LOW_HALF, a >> _HALF, b & _LOW_HALF, b >> _HALF
    inner = a1 * b0 + (a0 * b0 >> _HALF)
    outer = a0 * b1 + (inner & _LOW_HALF)
    return a1 * b1 + (inner >> _HALF) + (outer >> _HALF)
