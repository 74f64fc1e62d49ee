"""Integer vectors whose slots wrap around: the one thing that a mechanism adds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from privacy.tally import BATCH_ROWS, Tally

_LONG_BYTES = 1 << 15


@dataclass(frozen=True)
class Block:
    """A run of integers, each added modulo 2**`bits` and read back as signed.

    Parameters
    ----------
    length : int
        How many integers.
    bits : int
        The width of each, from 1. Slots lie end to end, and the block is padded to a whole byte.
    sensitivity : float, optional
        For a noisy mechanism: the block's L2 sensitivity to one row.
    rho : float, optional
        For a noisy mechanism: the budget to spend on it, in zero-concentrated DP.
    sampling_rate : float, default 1
        The caller's word that each row was included in secret, independently, with this chance.
        `DifferentialPrivacy` then adds the noise of `rho`, and charges less for it.
    compact : bool, default False
        Send as few bits as can be. `Paillier` and `BFV` then pack the slots tightly.
        `DifferentialPrivacy` adds its noise modulo 2**`bits`, so the caller must leave room for it.

    Raises
    ------
    ValueError
        For a negative length, or a width below 1.
    """

    length: int
    bits: int
    sensitivity: float | None = None
    rho: float | None = None
    sampling_rate: float = 1.0
    compact: bool = False

    def __post_init__(self) -> None:
        if self.length < 0 or self.bits <= 0:
            raise ValueError(
                f"a block needs a length of 0 or more and a width of 1 or more, "
                f"not {self.length} slots of {self.bits} bits"
            )

    @property
    def nbytes(self) -> int:
        """The size of the packed block."""
        return (self.length * self.bits + 7) // 8


def check_whole_bytes(bits: int) -> None:
    """For code that reads slots byte by byte."""
    if bits % 8:
        raise ValueError(f"these slots need a width in whole bytes, not {bits} bits")


def bit_rows(data: bytes, length: int, bits: int) -> np.ndarray:
    """A row of bits for each packed slot, the lowest first."""
    flat = np.unpackbits(np.frombuffer(data, np.uint8), count=length * bits, bitorder="little")
    return flat.reshape(length, bits)


def packed_size(blocks: Iterable[Block]) -> int:
    """The bytes in a vector of these blocks."""
    return sum(block.nbytes for block in blocks)


@dataclass(frozen=True)
class Vector:
    """Blocks of little-endian integers, end to end. Random bytes make a uniform vector.

    `+` and `-` work slot by slot, and wrap around.

    Parameters
    ----------
    blocks : tuple of Block
        Its shape.
    data : bytes
        The packed integers.

    Raises
    ------
    ValueError
        If `data` does not have the blocks' size.
    """

    blocks: tuple[Block, ...]
    data: bytes

    def __post_init__(self) -> None:
        expected = packed_size(self.blocks)
        if len(self.data) != expected:
            raise ValueError(f"expected a vector of {expected} bytes, got {len(self.data)}")

    @classmethod
    def of(cls, blocks: Sequence[Block], integers: Sequence[np.ndarray]) -> Self:
        """Pack integers into a vector.

        Parameters
        ----------
        blocks : sequence of Block
            Its shape.
        integers : sequence of numpy.ndarray
            One array for each block. Python integers go in arrays of dtype object. Wide slots may
            also come as little-endian bytes, in a void dtype of their width.

        Returns
        -------
        Vector

        Raises
        ------
        ValueError
            If an array has the wrong length, or does not hold integers.
        """
        pairs = zip(blocks, integers, strict=True)
        return cls(tuple(blocks), b"".join(_pack(block, values) for block, values in pairs))

    def integers(self) -> list[np.ndarray]:
        """Unpack the vector.

        Returns
        -------
        list of numpy.ndarray
            One signed array for each block: int64 up to 64 bits, Python integers beyond.
        """
        return list(map(_unpack, self.blocks, self.parts()))

    def parts(self) -> list[bytes]:
        """Cut `data` into its blocks.

        Returns
        -------
        list of bytes
            The packed integers of each block.
        """
        parts, start = [], 0
        for block in self.blocks:
            stop = start + block.nbytes
            parts.append(self.data[start:stop])
            start = stop
        return parts

    def combine(self, plus: Iterable[bytes] = (), minus: Iterable[bytes] = ()) -> Self:
        """Add and subtract many packed vectors of these blocks, holding few at a time.

        Parameters
        ----------
        plus, minus : iterable of bytes
            The `data` of the vectors to add, and of those to subtract.

        Returns
        -------
        Vector

        Raises
        ------
        ValueError
            If one has the wrong size.
        """
        tally = Tally(
            [(block.length, block.bits) for block in self.blocks],
            np.frombuffer(self.data, np.uint8),
        )
        for vectors, operation in ((plus, np.add), (minus, np.subtract)):
            for rows in _batches(vectors, len(self.data)):
                tally.accumulate(rows, operation)
        return type(self)(self.blocks, tally.total().tobytes())

    def __add__(self, other: Self) -> Self:
        return self.combine(plus=[other.data])

    def __sub__(self, other: Self) -> Self:
        return self.combine(minus=[other.data])


def _pack(block: Block, values: np.ndarray) -> bytes:
    if block.bits % 8:
        wide = Block(block.length, block.bits + -block.bits % 8)
        rows = bit_rows(_pack(wide, values), wide.length, wide.bits)
        return np.packbits(rows[:, : block.bits], bitorder="little").tobytes()
    values = np.asarray(values).ravel()
    width = block.bits // 8
    if len(values) != block.length:
        raise ValueError(f"expected {block.length} integers, got {len(values)}")
    if values.dtype == np.dtype(f"V{width}"):
        return values.tobytes()
    if len(values) and values.dtype.kind not in "biuO":
        raise ValueError(f"only integers can be summed, not {values.dtype}")
    if values.dtype == object:
        # Tables of categories are mostly zeros.
        filled = np.flatnonzero(values)
        low_bits = (1 << block.bits) - 1
        packed = [(int(v) & low_bits).to_bytes(width, "little") for v in values[filled].tolist()]
        slots = np.zeros(len(values), f"V{width}")
        slots[filled] = np.frombuffer(b"".join(packed), slots.dtype)
        return slots.tobytes()
    if width in (1, 2, 4, 8):
        return values.astype(f"<u{width}", copy=False).tobytes()
    words = values.astype("<u8")[:, None]
    if width > 8:
        signs = -(values < 0).astype("<u8")[:, None]
        words = np.hstack([words, signs.repeat((width - 1) // 8, axis=1)])
    return words.view(np.uint8)[:, :width].tobytes()


def _unpack(block: Block, data: bytes) -> np.ndarray:
    if block.bits % 8:
        rows = bit_rows(data, block.length, block.bits)
        signs = rows[:, -1:].repeat(-block.bits % 8, axis=1)
        data = np.packbits(np.hstack([rows, signs]), bitorder="little").tobytes()
        block = Block(block.length, block.bits + signs.shape[1])
    width = block.bits // 8
    if width > 8:
        slots = np.frombuffer(data, f"V{width}").tolist()
        return np.array([int.from_bytes(s, "little", signed=True) for s in slots], dtype=object)
    if width in (1, 2, 4, 8):
        return np.frombuffer(data, f"<i{width}").astype(np.int64)
    # Filling the high bytes and shifting down extends the sign.
    words = np.zeros((block.length, 8), np.uint8)
    words[:, 8 - width :] = np.frombuffer(data, np.uint8).reshape(-1, width)
    return words.view("<i8").ravel() >> (64 - block.bits)


def _batches(vectors: Iterable[bytes], size: int) -> Iterator[np.ndarray]:
    """Matrices of bytes with a vector in each row. Long vectors come alone, which saves a copy."""
    vectors = iter(vectors)
    count = 1 if size > _LONG_BYTES else BATCH_ROWS
    while batch := list(islice(vectors, count)):
        if set(map(len, batch)) != {size}:
            raise ValueError(f"expected vectors of {size} bytes")
        yield np.frombuffer(b"".join(batch), np.uint8).reshape(len(batch), size)
