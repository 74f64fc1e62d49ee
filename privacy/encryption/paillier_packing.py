"""Vectors as Paillier plaintexts whose sums show each slot's total and no carry.

A carry out of a slot would tell how many clients were negative there, or sent random filler. So
every slot is followed by a guard, which each client fills at random, and which swallows the carry.
The guarded slots form one long integer that is cut into plaintexts wherever they are full. Each cut
gets a guard too: a client adds a random amount above the lower piece and takes it from the upper.
"""

import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privacy.vector import Block, Vector

# Whatever a carry is, it moves the distribution of its guard's total by at most 2**-40.
STATISTICAL_BITS = 40


@dataclass(frozen=True)
class Packing:
    """The layout for adding up to `n_clients` vectors of `blocks` under a key of `key_bits`."""

    blocks: tuple[Block, ...]
    n_clients: int
    key_bits: int

    @property
    def _headroom(self) -> int:
        return (self.n_clients - 1).bit_length()

    @property
    def _guard_bytes(self) -> int:
        # A carry is below n_clients, and so is the growth of the guard itself. One more bit lets a
        # cut's guard start at 1.
        return -(-(STATISTICAL_BITS + 2 * self._headroom + 1) // 8)

    @property
    def _piece_bytes(self) -> int:
        return (self.key_bits - 1) // 8 - self._guard_bytes

    @property
    def count(self) -> int:
        """The number of plaintexts."""
        size = sum(block.nbytes + block.length * self._guard_bytes for block in self.blocks)
        return -(-size // self._piece_bytes)

    def pack(self, vector: Vector) -> list[int]:
        guarded = self._guard_slots(vector)
        width = self._piece_bytes
        plaintexts, borrowed = [], 0
        for start in range(0, len(guarded), width):
            # Lending at least 1 keeps the plaintext positive, whatever was borrowed from it.
            lent = 1 + secrets.randbits(8 * self._guard_bytes - self._headroom - 1)
            piece = int.from_bytes(guarded[start : start + width], "little")
            plaintexts.append(piece + (lent << (8 * width)) - borrowed)
            borrowed = lent
        return plaintexts

    def unpack(self, totals: Sequence[int]) -> Vector:
        """The sum of the clients' vectors, from the sums of their plaintexts."""
        pieces, carry = [], 0
        for total in totals:
            carry, piece = divmod(total + carry, 1 << (8 * self._piece_bytes))
            pieces.append(piece.to_bytes(self._piece_bytes, "little"))
        guarded = np.frombuffer(b"".join(pieces), np.uint8)
        slots, start = [], 0
        for block in self.blocks:
            width = block.bits // 8 + self._guard_bytes
            stop = start + block.length * width
            slots.append(guarded[start:stop].reshape(-1, width)[:, : block.bits // 8].tobytes())
            start = stop
        return Vector(self.blocks, b"".join(slots))

    def _guard_slots(self, vector: Vector) -> bytes:
        largest = (1 << (8 * self._guard_bytes - self._headroom)) - 1
        keep = np.frombuffer(largest.to_bytes(self._guard_bytes, "little"), np.uint8)
        data = np.frombuffer(vector.data, np.uint8)
        guarded, start = [], 0
        for block in self.blocks:
            slots = data[start : start + block.nbytes].reshape(-1, block.bits // 8)
            random = np.frombuffer(os.urandom(block.length * len(keep)), np.uint8)
            guarded.append(np.hstack([slots, random.reshape(-1, len(keep)) & keep]).tobytes())
            start += block.nbytes
        return b"".join(guarded)
