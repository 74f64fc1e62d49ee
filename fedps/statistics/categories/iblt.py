"""An invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011) that counts byte strings.

Each item adds count * [item | check | 1] to one cell in each of four sections. The table is linear
in the counts, so its total depends on the pooled counts alone, and not on who held what. A cell
with one item in it divides exactly; taking that item out of its other cells frees more.

A large table leaves out the bits that all items share, such as padding and a common prefix.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from fedps.statistics.categories import limbs

ITEM_BYTES = 32
ITEM_BITS = 8 * ITEM_BYTES
SECTIONS = 4

# A mixed cell passes for an item only if the check fits, and the item hashes to that very cell.
# Even with the shortest check, that spoils under one table in a million, which is then sent again.
_LEAST_CHECK_BYTES, _MOST_CHECK_BYTES = 3, 6
_MOST_COUNT_BITS = 40

# The census is a Flajolet-Martin sketch whose bits are sums. It errs by 12%, or by 3% if fine.
_LEVELS = 18
CENSUS_SLOTS, FINE_CENSUS_SLOTS, CENSUS_BITS = _LEVELS * 32, _LEVELS * 512, 16


_Item = Annotated[bytes, Meta(min_length=ITEM_BYTES, max_length=ITEM_BYTES)]


class Pattern(NamedTuple):
    """The bits in which items differ are set in `varying`. All others are as in `shared`."""

    varying: _Item
    shared: _Item

    @classmethod
    def of(cls, has_one: np.ndarray, has_zero: np.ndarray) -> "Pattern":
        """From whether some item has a 1 in each bit, and whether some item has a 0."""
        return cls(_packed(has_one & has_zero).tobytes(), _packed(has_one & ~has_zero).tobytes())

    @property
    def places(self) -> np.ndarray:
        return np.flatnonzero(_unpacked(np.frombuffer(self.varying, np.uint8)))

    def compress(self, items: np.ndarray) -> np.ndarray:
        """Rows of bytes with just the varying bits of each item."""
        return _packed(_unpacked(items).take(self.places, axis=1))

    def expand(self, compressed: np.ndarray) -> np.ndarray:
        places = self.places
        bits = np.zeros((len(compressed), ITEM_BITS), dtype=np.uint8)
        bits[:, places] = _unpacked(compressed)[:, : len(places)]
        return np.bitwise_or(_packed(bits), np.frombuffer(self.shared, np.uint8))


class Cell(NamedTuple):
    """A cell's room: all counts add up to `count_bits`, and all items follow the `pattern`."""

    count_bits: Annotated[int, Meta(ge=1, le=_MOST_COUNT_BITS)] = _MOST_COUNT_BITS
    pattern: Pattern | None = None

    @property
    def bits(self) -> int:
        # Slots of whole 32-bit words add up fastest.
        return 32 * math.ceil((self._bits_besides_check + 8 * _LEAST_CHECK_BYTES) / 32)

    @property
    def check_bytes(self) -> int:
        return min((self.bits - self._bits_besides_check) // 8, _MOST_CHECK_BYTES)

    @property
    def _bits_besides_check(self) -> int:
        item_bits = ITEM_BITS if self.pattern is None else len(self.pattern.places)
        return 2 * self.count_bits + item_bits


WIDEST = Cell()


class Items:
    """One client's counts, hashed once for tables of any size."""

    def __init__(self, counts: Mapping[bytes, int], salt: int = 0) -> None:
        self._items = list(counts)
        self._counts = np.fromiter(counts.values(), np.int64, len(counts))
        self._digests = _digests(self._items, salt)

    @cached_property
    def _item_bytes(self) -> np.ndarray:
        return _byte_rows(self._items, ITEM_BYTES)

    def table(self, cells: int, cell: Cell = WIDEST) -> np.ndarray:
        """Each cell's bytes, for items that are ITEM_BYTES long. SECTIONS divides `cells`."""
        items = self._item_bytes
        if cell.pattern is not None:
            items = cell.pattern.compress(items)
        terms = _terms(np.hstack([_checks(self._digests, cell), items]), self._counts, cell)
        # Most of a large table is empty at any one client.
        touched, places = np.unique(_positions(self._digests, cells), return_inverse=True)
        sums = np.zeros((len(touched), terms.shape[1]), dtype=np.int64)
        limbs.add_at(sums, places.reshape(-1, SECTIONS), terms)
        table = np.zeros(cells, dtype=f"V{cell.bits // 8}")
        table[touched] = _byte_strings(limbs.carried(sums))
        return table

    def total(self) -> int:
        return int(self._counts.sum())

    def bits_seen(self) -> np.ndarray:
        """In two rows: whether some item has a 1 in each bit, and whether some item has a 0."""
        items = self._item_bytes
        seen = [np.bitwise_or.reduce(items, axis=0), np.bitwise_or.reduce(~items, axis=0)]
        return _unpacked(np.array(seen)).astype(bool)

    def census(self, n_slots: int = CENSUS_SLOTS) -> np.ndarray:
        """Slots whose total tells roughly how many different items there are."""
        words = self._digests.view("<u4").astype(np.int64)
        level = np.minimum(32 - np.frexp(words[:, 0])[1], _LEVELS - 1)
        slots, buckets = np.zeros(n_slots, dtype=np.int64), n_slots // _LEVELS
        amounts = self._counts * (words[:, 2] | 1)
        np.add.at(slots, level * buckets + words[:, 1] % buckets, amounts)
        return slots


def peel(total: np.ndarray, salt: int, cell: Cell = WIDEST) -> dict[bytes, int] | None:
    """The items of a summed table with their counts, or None if it is too full to read."""
    table = limbs.of_integers(total.tolist(), cell.bits)
    found: dict[bytes, int] = {}
    touched = np.arange(len(table))
    while len(touched):
        lone = _lone_items(table, touched, salt, cell)
        if not found.keys().isdisjoint(lone.items):
            return None  # Only a damaged table gives an item twice, and it might never end.
        found.update(zip(lone.items, lone.counts, strict=True))
        limbs.add_at(table, lone.positions, -lone.terms)
        touched = np.flatnonzero(np.bincount(lone.positions.ravel()))
    return None if limbs.carried(table).any() else found


def estimate(total: np.ndarray) -> int:
    """The number of items that would be expected to occupy as many slots of the census."""
    sizes, buckets = 2.0 ** np.arange(0, 26, 1 / 64), len(total) // _LEVELS
    chances = 0.5 ** np.minimum(np.arange(1, _LEVELS + 1), _LEVELS - 1) / buckets
    occupied = -buckets * np.expm1(np.outer(sizes, np.log1p(-chances))).sum(axis=1)
    return int(sizes[np.abs(occupied - np.count_nonzero(total)).argmin()])


class _Lone(NamedTuple):
    """Items with their counts, the cells that each is in, and the limbs that it adds to them."""

    items: list[bytes]
    counts: list[int]
    positions: np.ndarray
    terms: np.ndarray


def _lone_items(table: np.ndarray, cells: np.ndarray, salt: int, cell: Cell) -> _Lone:
    """The items that are alone in one of `cells`."""
    totals = limbs.carried(table[cells])
    counts = limbs.low_bits(totals, cell.count_bits)
    payloads, is_exact = _payloads(totals, counts, cell)
    exact = np.flatnonzero(is_exact)
    # An item can be alone in several cells, and must be taken out only once.
    different = dict(zip(_byte_strings(totals[exact]).tolist(), exact.tolist(), strict=True))
    tried = np.fromiter(different.values(), np.intp, len(different))

    checks, item_bytes = np.hsplit(payloads[tried], [cell.check_bytes])
    if cell.pattern is not None:
        item_bytes = cell.pattern.expand(item_bytes)
    items = _byte_strings(item_bytes[:, :ITEM_BYTES])
    digests = _digests(items.tolist(), salt)
    positions = _positions(digests, len(table))
    is_lone = (checks == _checks(digests, cell)).all(axis=1)
    is_lone &= (positions == cells[tried, None]).any(axis=1)
    lone = tried[is_lone]
    terms = totals[lone].astype(np.int64)
    return _Lone(items[is_lone].tolist(), counts[lone].tolist(), positions[is_lone], terms)


def _terms(payloads: np.ndarray, counts: np.ndarray, cell: Cell) -> np.ndarray:
    """count * [payload | 1] for each row of bytes, in limbs that have yet to carry."""
    start, shift = divmod(cell.count_bits, 8)
    padded = np.zeros((len(payloads), cell.bits // 8), dtype=np.uint8)
    padded[:, start : start + payloads.shape[1]] = payloads
    terms = padded.view(limbs.LIMB) * (counts[:, None] << shift)
    terms[:, 0] += counts
    return terms


def _payloads(totals: np.ndarray, counts: np.ndarray, cell: Cell) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `_terms`, and whether each total has that form."""
    start, shift = divmod(cell.count_bits, 8)
    multiples = totals & ~limbs.of_integers([(1 << cell.count_bits) - 1], cell.bits)
    quotients, remainders = limbs.divided(multiples, np.maximum(counts, 1) << shift)
    fractions, payloads = np.hsplit(quotients.view(np.uint8), [start])
    return payloads, (counts > 0) & (remainders == 0) & ~fractions.any(axis=1)


def _digests(items: Iterable[bytes], salt: int) -> np.ndarray:
    suffix = salt.to_bytes(2, "little")
    digests = [hashlib.blake2s(item + suffix).digest() for item in items]
    return _byte_rows(digests, hashlib.blake2s.MAX_DIGEST_SIZE)


def _checks(digests: np.ndarray, cell: Cell) -> np.ndarray:
    return digests[:, -cell.check_bytes :]


def _positions(digests: np.ndarray, cells: int) -> np.ndarray:
    section = cells // SECTIONS
    return digests.view("<u4")[:, :SECTIONS] % section + np.arange(SECTIONS) * section


def _byte_rows(strings: Iterable[bytes], width: int) -> np.ndarray:
    return np.frombuffer(b"".join(strings), np.uint8).reshape(-1, width)


def _byte_strings(rows: np.ndarray) -> np.ndarray:
    return np.frombuffer(rows.tobytes(), f"V{rows.shape[1] * rows.itemsize}")


def _unpacked(data: np.ndarray) -> np.ndarray:
    return np.unpackbits(data, axis=-1, bitorder="little")


def _packed(bits: np.ndarray) -> np.ndarray:
    return np.packbits(bits, axis=-1, bitorder="little")
