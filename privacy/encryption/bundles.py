"""Narrow slots side by side in wide ones, so that a ciphertext holds many of them.

Paillier and BFV put a guard of some 50 bits above each slot, which would undo any compression. In
a bundle, a slot has only the room that its carries need, and the server sees those. They tell it
nothing, because clients mask their vectors before they encrypt: they are carries of the very
numbers that the server of a `Committee` is sent in clear.
"""

import math
from dataclasses import dataclass

import numpy as np

from privacy.vector import Block, Vector, bit_rows

# A multiple of 8, so that a bundle is whole bytes. Its guard then adds a few percent.
_MOST_SLOTS = 256


@dataclass(frozen=True)
class Bundles:
    """The layout for adding up to `n_clients` vectors of `narrow` blocks. Others pass unchanged."""

    narrow: tuple[Block, ...]
    n_clients: int

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(self._wide(block) if _is_bundled(block) else block for block in self.narrow)

    def pack(self, vector: Vector) -> Vector:
        parts = []
        for block, data in zip(self.narrow, vector.parts(), strict=True):
            if _is_bundled(block):
                rows = bit_rows(data, block.length, block.bits)
                spaced = np.pad(rows, ((0, 0), (0, self._headroom)))
                data = np.packbits(spaced, bitorder="little").tobytes()
                data = data.ljust(self._wide(block).nbytes, b"\0")
            parts.append(data)
        return Vector(self.blocks, b"".join(parts))

    def unpack(self, total: Vector) -> Vector:
        parts = []
        for block, data in zip(self.narrow, total.parts(), strict=True):
            if _is_bundled(block):
                spaced = bit_rows(data, block.length, block.bits + self._headroom)
                data = np.packbits(spaced[:, : block.bits], bitorder="little").tobytes()
            parts.append(data)
        return Vector(self.narrow, b"".join(parts))

    @property
    def _headroom(self) -> int:
        return (self.n_clients - 1).bit_length()

    def _wide(self, block: Block) -> Block:
        count = math.ceil(block.length / _MOST_SLOTS)
        slots = 8 * math.ceil(block.length / (8 * count)) if count else 8
        return Block(count, slots * (block.bits + self._headroom))


def _is_bundled(block: Block) -> bool:
    return block.compact or block.bits % 8 != 0
