"""Integer vectors whose slots wrap around: the one thing that a mechanism adds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Block:
    """`length` integers, each added modulo 2**`bits` and read back as signed.

    Noisy mechanisms also need the block's L2 `sensitivity` to one row, and the zCDP budget `rho`
    to spend on it.
    """

    length: int
    bits: int
    sensitivity: float | None = None
    rho: float | None = None

    def __post_init__(self) -> None:
        if self.length < 0 or self.bits <= 0 or self.bits % 8:
            raise ValueError(
                f"a block needs a length of 0 or more and a width in whole bytes, "
                f"not {self.length} slots of {self.bits} bits"
            )

    @property
    def nbytes(self) -> int:
        return self.length * self.bits // 8


@dataclass(frozen=True)
class Vector:
    """Blocks of little-endian integers, end to end. Random bytes make a uniform vector."""

    blocks: tuple[Block, ...]
    data: bytes

    def __post_init__(self) -> None:
        expected = sum(block.nbytes for block in self.blocks)
        if len(self.data) != expected:
            raise ValueError(f"expected a vector of {expected} bytes, got {len(self.data)}")

    @classmethod
    def of(cls, blocks: Sequence[Block], integers: Sequence[np.ndarray]) -> Self:
        """Pack one integer array per block. Python integers go in arrays of dtype object."""
        pairs = zip(blocks, integers, strict=True)
        return cls(tuple(blocks), b"".join(_pack(block, values) for block, values in pairs))

    def integers(self) -> list[np.ndarray]:
        """One signed array per block: int64 up to 64 bits, Python integers beyond."""
        arrays, start = [], 0
        for block in self.blocks:
            arrays.append(_unpack(block, self.data[start : start + block.nbytes]))
            start += block.nbytes
        return arrays

    def combine(self, plus: Sequence[bytes] = (), minus: Sequence[bytes] = ()) -> Self:
        """Add and subtract many packed vectors of these blocks in one pass."""
        if any(len(other) != len(self.data) for other in (*plus, *minus)):
            raise ValueError(f"expected vectors of {len(self.data)} bytes")
        rows = np.frombuffer(b"".join((self.data, *plus, *minus)), np.uint8)
        rows = rows.reshape(1 + len(plus) + len(minus), len(self.data))
        pieces, start = [], 0
        for bits, run in groupby(self.blocks, key=lambda block: block.bits):
            stop = start + sum(block.nbytes for block in run)
            pieces.append(_add(rows[:, start:stop], 1 + len(plus), bits // 8))
            start = stop
        return type(self)(self.blocks, b"".join(pieces))

    def __add__(self, other: Self) -> Self:
        return self.combine(plus=[other.data])

    def __sub__(self, other: Self) -> Self:
        return self.combine(minus=[other.data])


def _pack(block: Block, values: np.ndarray) -> bytes:
    values, width = np.asarray(values).ravel(), block.bits // 8
    if len(values) != block.length:
        raise ValueError(f"expected {block.length} integers, got {len(values)}")
    if len(values) and values.dtype.kind not in "biuO":
        raise ValueError(f"only integers can be summed, not {values.dtype}")
    if values.dtype == object or width > 8:
        modulus = 1 << block.bits
        return b"".join((int(v) % modulus).to_bytes(width, "little") for v in values.tolist())
    return values.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :width].tobytes()


def _unpack(block: Block, data: bytes) -> np.ndarray:
    width = block.bits // 8
    if width > 8:
        slots = (data[start : start + width] for start in range(0, len(data), width))
        return np.array([int.from_bytes(s, "little", signed=True) for s in slots], dtype=object)
    # Filling the high bytes and shifting down extends the sign.
    words = np.zeros((block.length, 8), np.uint8)
    words[:, 8 - width :] = np.frombuffer(data, np.uint8).reshape(-1, width)
    return words.view("<i8").ravel() >> (64 - block.bits)


def _add(rows: np.ndarray, n_positive: int, width: int) -> bytes:
    """The first `n_positive` rows less the others, in slots of `width` bytes."""
    native = width in (1, 2, 4, 8)
    limb = np.dtype(f"<u{width if native else min(4, width & -width)}")
    limbs, accumulator = rows.view(limb), limb if native else np.dtype(np.int64)
    total = limbs[:n_positive].sum(0, accumulator) - limbs[n_positive:].sum(0, accumulator)
    slots = total.reshape(-1, width // limb.itemsize)
    for position in range(1, slots.shape[1]):
        slots[:, position] += slots[:, position - 1] >> (8 * limb.itemsize)
    return slots.astype(limb).tobytes()
