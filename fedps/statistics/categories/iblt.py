"""An invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011) that counts byte strings.

Each item adds count * [item | check | 1] to one cell in each of four sections. The table is linear
in the counts, so its total depends on the pooled counts alone, and not on who held what. A cell
with one item in it divides exactly; taking that item out of its other cells frees more.
"""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

ITEM_BYTES = 32
SECTIONS = 4

_COUNT_BITS, _CHECK_BYTES = 40, 6
CELL_BITS = 2 * _COUNT_BITS + 8 * (_CHECK_BYTES + ITEM_BYTES)

# The census is a Flajolet-Martin sketch whose bits are sums. It errs by about 12%.
_LEVELS, _BUCKETS = 18, 32
CENSUS_SLOTS, CENSUS_BITS = _LEVELS * _BUCKETS, 16


class Items:
    """One client's counts, hashed once for tables of any size."""

    def __init__(self, counts: Mapping[bytes, int], salt: int = 0) -> None:
        self._counts = counts
        self._digests = [_digest(item, salt) for item in counts]

    @cached_property
    def _terms(self) -> np.ndarray:
        terms = np.array(list(map(_term, self._counts, self._digests)), dtype=object)
        return terms * np.array(list(self._counts.values()), dtype=object)

    def table(self, cells: int) -> np.ndarray:
        """For items that are ITEM_BYTES long. `cells` is a multiple of SECTIONS."""
        table = np.zeros(cells, dtype=object)
        np.add.at(table, _positions(self._digests, cells), self._terms[:, None])
        return table

    def census(self) -> np.ndarray:
        """Slots whose total tells roughly how many different items there are."""
        words = _words(self._digests).astype(np.int64)
        level = np.minimum(32 - np.frexp(words[:, 0])[1], _LEVELS - 1)
        slots = np.zeros(CENSUS_SLOTS, dtype=np.int64)
        amounts = np.fromiter(self._counts.values(), np.int64, len(words)) * (words[:, 2] | 1)
        np.add.at(slots, level * _BUCKETS + words[:, 1] % _BUCKETS, amounts)
        return slots


def peel(total: np.ndarray, salt: int) -> dict[bytes, int] | None:
    """The items of a summed table with their counts, or None if it is too full to read."""
    table = total % (1 << CELL_BITS)
    found: dict[bytes, int] = {}
    touched = np.arange(len(table))
    while freed := _lone_items(table[touched].tolist(), salt):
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
    sizes = 2.0 ** np.arange(0, 26, 1 / 16)
    chances = 0.5 ** np.minimum(np.arange(1, _LEVELS + 1), _LEVELS - 1) / _BUCKETS
    occupied = -_BUCKETS * np.expm1(np.outer(sizes, np.log1p(-chances))).sum(axis=1)
    return int(sizes[np.abs(occupied - np.count_nonzero(total)).argmin()])


def _lone_items(cells: list[int], salt: int) -> dict[bytes, tuple[int, int, bytes]]:
    lone = {}
    for cell in cells:
        count = cell & ((1 << _COUNT_BITS) - 1)
        if not count or cell < 0 or cell % count:
            continue
        term = cell // count
        item = term.to_bytes(CELL_BITS // 8, "little")[_COUNT_BITS // 8 + _CHECK_BYTES :]
        item = item[:ITEM_BYTES]
        if item in lone:
            continue
        digest = _digest(item, salt)
        if term == _term(item, digest):
            lone[item] = count, cell, digest
    return lone


def _term(item: bytes, digest: bytes) -> int:
    return int.from_bytes(digest[-_CHECK_BYTES:] + item, "little") << _COUNT_BITS | 1


def _digest(item: bytes, salt: int) -> bytes:
    return hashlib.blake2s(item + salt.to_bytes(2, "little")).digest()


def _words(digests: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(digests), "<u4").reshape(-1, 8)


def _positions(digests: Iterable[bytes], cells: int) -> np.ndarray:
    section = cells // SECTIONS
    return _words(digests)[:, :SECTIONS] % section + np.arange(SECTIONS) * section
