"""Vectors as BFV plaintexts whose sums show each slot's total and no carry.

The two plaintext moduli together hold a piece of 95 bits. A slot is cut into limbs, one for each
piece. Above each limb a client puts a random guard, which swallows the limb's carry, and it takes
that amount from the next limb. The last guard lies beyond the slot, where nothing is read.
"""

import math
from dataclasses import dataclass

import numpy as np

from privacy.encryption.lattice import DEGREE, PLAIN_MODULI, random_bits
from privacy.encryption.paillier_packing import STATISTICAL_BITS
from privacy.vector import Block, Vector

_MODULUS = math.prod(PLAIN_MODULI)


@dataclass(frozen=True)
class LatticePacking:
    """The layout for adding up to `n_clients` vectors of `blocks`."""

    blocks: tuple[Block, ...]
    n_clients: int

    @property
    def _headroom(self) -> int:
        return (self.n_clients - 1).bit_length()

    @property
    def _guard_bits(self) -> int:
        # A carry is below n_clients.
        return STATISTICAL_BITS + self._headroom

    @property
    def _limb_bytes(self) -> int:
        # A piece's total may be negative, so it must stay below half of the modulus.
        return (_MODULUS.bit_length() - 2 - self._guard_bits - self._headroom) // 8

    def _limbs(self, block: Block) -> int:
        return -(-block.bits // (8 * self._limb_bytes))

    @property
    def count(self) -> int:
        """The number of plaintexts."""
        return -(-sum(block.length * self._limbs(block) for block in self.blocks) // DEGREE)

    def pack(self, vector: Vector) -> np.ndarray:
        pieces = np.zeros((len(PLAIN_MODULI), self.count * DEGREE), np.uint64)
        data = np.frombuffer(vector.data, np.uint8)
        start = 0
        for block in self.blocks:
            limbs = self._cut(block, data[: block.nbytes])
            data = data[block.nbytes :]
            guards = random_bits(limbs.shape, self._guard_bits)
            for row, modulus in zip(pieces, map(np.uint64, PLAIN_MODULI), strict=True):
                lent = raised = guards % modulus
                for _ in range(self._limb_bytes):  # A byte at a time stays within 64 bits.
                    raised = (raised << np.uint64(8)) % modulus
                raised = raised + limbs
                raised[:, 1:] += modulus - lent[:, :-1]
                row[start : start + limbs.size] = raised.ravel() % modulus
            start += limbs.size
        return pieces.reshape(len(PLAIN_MODULI), self.count, DEGREE).swapaxes(0, 1)

    def unpack(self, totals: np.ndarray) -> Vector:
        """The sum of the clients' vectors, from the sum of their plaintexts."""
        residues = totals.swapaxes(0, 1).reshape(len(PLAIN_MODULI), -1)
        limb_bits = 8 * self._limb_bytes
        slots = []
        for block in self.blocks:
            n_limbs = self._limbs(block)
            size = block.length * n_limbs
            pieces = _signed(residues[:, :size]).reshape(-1, n_limbs)
            residues = residues[:, size:]
            whole = pieces[:, -1]
            for position in reversed(range(n_limbs - 1)):
                whole = (whole << limb_bits) + pieces[:, position]
            padding = n_limbs * limb_bits - block.bits
            slots.append(whole >> padding)
        return Vector.of(self.blocks, slots)

    def _cut(self, block: Block, data: np.ndarray) -> np.ndarray:
        shape = (block.length, self._limbs(block))
        # Padding goes below the value. Above it, the padding would show the slot's carry.
        padded = np.zeros((block.length, shape[1] * self._limb_bytes), np.uint8)
        padded[:, -block.bits // 8 :] = data.reshape(-1, block.bits // 8)
        words = np.zeros((*shape, 8), np.uint8)
        words[..., : self._limb_bytes] = padded.reshape(*shape, self._limb_bytes)
        return words.view("<u8").reshape(shape)


def _signed(residues: np.ndarray) -> np.ndarray:
    """The integers nearest zero with these residues, by the Chinese remainder theorem."""
    first, second = residues.astype(object)
    s, t = PLAIN_MODULI
    values = first + (second - first) * (s * pow(s, -1, t))
    return (values + _MODULUS // 2) % _MODULUS - _MODULUS // 2
