"""A distributed point function (Boyle, Gilboa and Ishai, 2016), read as a comparison.

Two evaluators each hold a binary tree of seeds. The trees are equal off the path to a secret point,
and on the path their control bits differ. So the control bits to the right of a public point add
up, modulo 2, to whether the secret one is larger.

A block is 128 bits, as two 64-bit words. The upper 126 are a seed, and the lowest two are the
control bits of a left and a right child. A point is a row of little-endian bytes.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.ciphers.modes import ECB

BLOCK_BYTES = 16

# One block has a bit for each of the 2**7 leaves below a node.
_LEAF_LEVELS = 7
# So many trees at a time stay in the processor's cache.
_BATCH = 4096
_WORD = np.dtype("<u8")
_SEED = ~np.uint64(3)
# Row i has its lowest i bits set.
_STEPS = np.packbits(np.tri(128, k=-1, dtype=bool), axis=1, bitorder="little").view(_WORD)


class PointFunction:
    """Many trees over points of `bits` bits. `hash_key` is a public AES key."""

    def __init__(self, hash_key: bytes, bits: int) -> None:
        self._aes = Cipher(AES(hash_key), ECB()).encryptor()
        self._bits = bits

    def deal(self, roots: Sequence[bytes], points: np.ndarray) -> bytes:
        """The correction words for secret `points`, from both evaluators' root seeds."""
        seeds = np.stack([_blocks(own) for own in roots])
        words = np.empty((n_words(self._bits), len(points), 2), _WORD)
        for batch in _batches(len(points)):
            self._deal(seeds[:, batch].copy(), points[batch], words[:, batch])
        return words.tobytes()

    def exceeds(
        self, party: int, roots: bytes, words: bytes, trees: np.ndarray, points: np.ndarray
    ) -> np.ndarray:
        """Evaluator 0's or 1's share, modulo 2, of whether `trees`' secrets exceed `points`."""
        seeds = _blocks(roots)
        # A node whose control bit is 0 takes its correction from the first row, which is zeros.
        table = np.zeros((n_words(self._bits), 1 + len(seeds), 2), _WORD)
        table[:, 1:] = _blocks(words).reshape(len(table), len(seeds), 2)
        shares = np.empty(len(points), np.uint8)
        for batch in _batches(len(points)):
            nodes = seeds.take(trees[batch], axis=0)
            shares[batch] = self._descend(party, nodes, table, trees[batch] + 1, points[batch])
        return shares

    def _deal(self, nodes: np.ndarray, points: np.ndarray, words: np.ndarray) -> None:
        control = np.zeros((2, len(points)), _WORD)
        control[1] = 1
        for word, turn in zip(words[:-1], self._turns(points), strict=True):
            kept, lost = self._child(nodes, turn), self._child(nodes, turn ^ 1)
            # The word makes the children off the path equal, and the others' control bits differ.
            np.bitwise_xor(lost[0], lost[1], out=word)
            word[:, 0] ^= (word[:, 0] ^ ~(kept[0, :, 0] ^ kept[1, :, 0])) & (1 << turn)
            nodes = kept
            nodes[..., 0] ^= word[:, 0] * control
            nodes[..., 1] ^= word[:, 1] * control
            control = (nodes[..., 0] >> turn) & 1
        leaves = self._child(nodes, 0)
        words[-1] = leaves[0] ^ leaves[1] ^ _STEPS.take(self._leaf(points), axis=0)

    def _descend(
        self, party: int, nodes: np.ndarray, table: np.ndarray, rows: np.ndarray, points: np.ndarray
    ) -> np.ndarray:
        control = np.full(len(points), party, _WORD)
        share = np.zeros(len(points), _WORD)
        for words, turn in zip(table[:-1], self._turns(points), strict=True):
            nodes = self._child(nodes, turn)
            nodes ^= words.take(rows * control.view("<i8"), axis=0)
            below = (nodes[:, 0] >> turn) & 1
            # At a left turn, the secret lies to the right if it is under this node and no further.
            share ^= (control ^ below) & ~turn
            control = below
        leaves = self._child(nodes, 0) ^ table[-1].take(rows * control.view("<i8"), axis=0)
        leaf = self._leaf(points)
        octets = leaves.view(np.uint8)[np.arange(len(points)), leaf >> 3]
        return share ^ ((octets >> (leaf & 7)) & 1)

    def _child(self, nodes: np.ndarray, turn: np.ndarray | int) -> np.ndarray:
        """AES(x) ⊕ x (Matyas, Meyer and Oseas), where x overwrites the nodes' lowest two bits."""
        nodes[..., 0] = (nodes[..., 0] & _SEED) | turn
        encrypted = self._aes.update(nodes.data.cast("B"))
        return np.frombuffer(encrypted, _WORD).reshape(nodes.shape) ^ nodes

    def _turns(self, points: np.ndarray) -> Iterator[np.ndarray]:
        """From the root down, 0 where a point lies to the left, and 1 to the right."""
        for position in reversed(range(_LEAF_LEVELS, self._bits)):
            yield bit_at(points, position).astype(_WORD)

    def _leaf(self, points: np.ndarray) -> np.ndarray:
        return points[:, 0] & (2 ** min(self._bits, _LEAF_LEVELS) - 1)


def n_words(bits: int) -> int:
    """The correction words of one tree: one for each level, and one for the leaves."""
    return max(bits - _LEAF_LEVELS, 0) + 1


def bit_at(points: np.ndarray, position: int) -> np.ndarray:
    return (points[:, position // 8] >> (position % 8)) & 1


def _blocks(data: bytes) -> np.ndarray:
    return np.frombuffer(data, _WORD).reshape(-1, 2)


def _batches(length: int) -> Iterator[slice]:
    return (slice(start, start + _BATCH) for start in range(0, length, _BATCH))
