"""An invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011) that counts byte strings.

Each item adds count * [item | check | 1] to one cell in each of four sections. The table is linear
in the counts, so its total depends on the pooled counts alone, and not on who held what. A cell
with one item in it divides exactly; taking that item out of its other cells frees more.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

ITEM_BYTES = 32
SECTIONS = 4

_CHECK_BYTES = 6

# The census is a Flajolet-Martin sketch whose bits are sums. It errs by 12%, or by 3% if fine.
_LEVELS = 18
CENSUS_SLOTS, FINE_CENSUS_SLOTS, CENSUS_BITS = _LEVELS * 32, _LEVELS * 512, 16


class Cell(NamedTuple):
    """A cell's room: all counts add up to `count_bits`, and items are zeros past `item_bytes`."""

    count_bits: int = 40
    item_bytes: int = ITEM_BYTES

    @property
    def bits(self) -> int:
        needed = 2 * self.count_bits + 8 * (_CHECK_BYTES + self.item_bytes)
        # Slots of whole 32-bit words add up fastest.
        return 32 * math.ceil(needed / 32)


WIDEST = Cell()


class Items:
    """One client's counts, hashed once for tables of any size."""

    def __init__(self, counts: Mapping[bytes, int], salt: int = 0) -> None:
        self._counts = counts
        self._digests = [_digest(item, salt) for item in counts]

    def table(self, cells: int, cell: Cell = WIDEST) -> np.ndarray:
        """Each cell's bytes, for items that are ITEM_BYTES long. SECTIONS divides `cells`."""
        pairs = zip(self._counts.items(), self._digests, strict=True)
        terms = [count * _term(item, digest, cell) for (item, count), digest in pairs]
        # Most of a large table is empty at any one client.
        touched, places = np.unique(_positions(self._digests, cells), return_inverse=True)
        sums = np.zeros(len(touched), dtype=object)
        np.add.at(sums, places.reshape(-1, SECTIONS), np.array(terms, dtype=object)[:, None])
        size, ring = cell.bits // 8, 1 << cell.bits
        table = np.zeros(cells, dtype=f"V{size}")
        data = b"".join((total % ring).to_bytes(size, "little") for total in sums.tolist())
        table[touched] = np.frombuffer(data, table.dtype)
        return table

    def total(self) -> int:
        return sum(self._counts.values())

    def longest(self) -> int:
        """The most bytes that an item has before its closing zeros."""
        return max((len(item.rstrip(b"\0")) for item in self._counts), default=0)

    def census(self, n_slots: int = CENSUS_SLOTS) -> np.ndarray:
        """Slots whose total tells roughly how many different items there are."""
        words = _words(self._digests).astype(np.int64)
        level = np.minimum(32 - np.frexp(words[:, 0])[1], _LEVELS - 1)
        slots, buckets = np.zeros(n_slots, dtype=np.int64), n_slots // _LEVELS
        amounts = np.fromiter(self._counts.values(), np.int64, len(words)) * (words[:, 2] | 1)
        np.add.at(slots, level * buckets + words[:, 1] % buckets, amounts)
        return slots


def peel(total: np.ndarray, salt: int, cell: Cell = WIDEST) -> dict[bytes, int] | None:
    """The items of a summed table with their counts, or None if it is too full to read."""
    table = total % (1 << cell.bits)
    found: dict[bytes, int] = {}
    touched = np.arange(len(table))
    while freed := _lone_items(table[touched].tolist(), salt, cell):
        if not found.keys().isdisjoint(freed):
            return None  # Only a damaged table gives an item twice, and it might never end.
        counts, cells, digests = zip(*freed.values(), strict=True)
        found.update(zip(freed, counts, strict=True))
        positions = _positions(digests, len(table))
        np.subtract.at(table, positions, np.array(cells, dtype=object)[:, None])
        touched = np.unique(positions)
    return None if table.any() else found


def estimate(total: np.ndarray) -> int:
    """The number of items that would be expected to occupy as many slots of the census."""
    sizes, buckets = 2.0 ** np.arange(0, 26, 1 / 64), len(total) // _LEVELS
    chances = 0.5 ** np.minimum(np.arange(1, _LEVELS + 1), _LEVELS - 1) / buckets
    occupied = -buckets * np.expm1(np.outer(sizes, np.log1p(-chances))).sum(axis=1)
    return int(sizes[np.abs(occupied - np.count_nonzero(total)).argmin()])


def _lone_items(totals: list[int], salt: int, cell: Cell) -> dict[bytes, tuple[int, int, bytes]]:
    lone = {}
    count_mask, item_mask = (1 << cell.count_bits) - 1, (1 << 8 * ITEM_BYTES) - 1
    item_start = cell.count_bits + 8 * _CHECK_BYTES
    for total in totals:
        count = total & count_mask
        if not count or total < 0 or total % count:
            continue
        term = total // count
        item = (term >> item_start & item_mask).to_bytes(ITEM_BYTES, "little")
        if item in lone:
            continue
        digest = _digest(item, salt)
        if term == _term(item, digest, cell):
            lone[item] = count, total, digest
    return lone


def _term(item: bytes, digest: bytes, cell: Cell) -> int:
    return int.from_bytes(digest[-_CHECK_BYTES:] + item, "little") << cell.count_bits | 1


def _digest(item: bytes, salt: int) -> bytes:
    return hashlib.blake2s(item + salt.to_bytes(2, "little")).digest()


def _words(digests: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(digests), "<u4").reshape(-1, 8)


def _positions(digests: Iterable[bytes], cells: int) -> np.ndarray:
    section = cells // SECTIONS
    return _words(digests)[:, :SECTIONS] % section + np.arange(SECTIONS) * section
