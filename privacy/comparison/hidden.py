"""What the server holds of a hidden total, and the sums of products that it can ask for."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privacy.comparison.point_function import BLOCK_BYTES, n_words
from privacy.vector import Block, Vector, check_whole_bytes


@dataclass(frozen=True)
class Ticket:
    """The name of one hidden total, from which its masks and keys derive.

    It has `length` slots of `bits` bits. With `compare_bits` = n it has keys too, for thresholds
    such that -2**n <= total - threshold < 2**n.
    """

    number: int
    length: int
    bits: int
    compare_bits: int | None = None

    def __post_init__(self) -> None:
        width = self.block.bits
        check_whole_bytes(width)
        if self.compare_bits is not None and not 0 <= self.compare_bits < width:
            raise ValueError(
                f"slots of {width} bits allow compare_bits from 0 to {width - 1}, not "
                f"{self.compare_bits}"
            )

    @property
    def block(self) -> Block:
        return Block(self.length, self.bits)

    @property
    def label(self) -> bytes:
        return f"{self.number}/{self.length}/{self.bits}/{self.compare_bits}".encode()

    @property
    def key_bytes(self) -> int:
        """For each slot, a tree's correction words and a byte for the top bit of the mask."""
        if self.compare_bits is None:
            return 0
        return self.length * (n_words(self.compare_bits) * BLOCK_BYTES + 1)


@dataclass(frozen=True)
class HiddenTotal:
    """A total under two masks, and the public part of its keys. Index it to form a `Polynomial`."""

    ticket: Ticket
    masked: bytes
    keys: bytes = b""

    def __getitem__(self, index: Any) -> "Polynomial":
        # Positions make up most of a polynomial on the wire, so they are narrow.
        slots = np.arange(self.ticket.length, dtype=np.uint32)[index].ravel()
        ones = pack(np.ones(len(slots), np.int64), self.ticket.bits)
        targets = np.arange(len(slots), dtype=np.uint32)
        term = Term(targets, ones, (Factor(self.ticket.number, slots),))
        totals = {self.ticket.number: replace(self, keys=b"")}
        return Polynomial(len(slots), self.ticket.bits, (term,), totals)


@dataclass(frozen=True)
class Factor:
    """Some `slots` of the hidden total whose ticket has this `number`."""

    number: int
    slots: np.ndarray


@dataclass(frozen=True)
class Term:
    """Packed public `weights` times one or two `factors`. Entry i is added to slot `targets[i]`."""

    targets: np.ndarray
    weights: bytes
    factors: tuple[Factor, ...]


@dataclass(frozen=True)
class Polynomial:
    """A vector of degree 1 or 2 in hidden totals, modulo 2**`bits`, that is yet to be computed.

    `+`, `-` and `*` work slot by slot, and `*` takes public integers too.
    """

    length: int
    bits: int
    terms: tuple[Term, ...]
    totals: dict[int, HiddenTotal]

    # Has NumPy leave `array * polynomial` to `__rmul__`.
    __array_ufunc__ = None

    def __post_init__(self) -> None:
        check_whole_bytes(self.bits)

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return self._joined(other, self.terms + other.terms)

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + other * np.int64(-1)

    def __mul__(self, other: Any) -> "Polynomial":
        if isinstance(other, Polynomial):
            pairs = [(left, right) for left in self.terms for right in other.terms]
            return self._joined(other, tuple(self._product(*pair) for pair in pairs))
        scales = unpack(
            pack(np.broadcast_to(as_integers(other), self.length), self.bits), self.bits
        )
        terms = [self._scaled(term, scales[term.targets]) for term in self.terms]
        return replace(self, terms=tuple(terms))

    __rmul__ = __mul__

    def sum(self, n_groups: int = 1) -> "Polynomial":
        """The sum of each of `n_groups` equal runs of slots."""
        if n_groups < 1 or self.length % n_groups:
            raise ValueError(f"{self.length} slots do not make {n_groups} equal groups")
        size = max(self.length // n_groups, 1)
        terms = [replace(term, targets=term.targets // size) for term in self.terms]
        return replace(self, length=n_groups, terms=tuple(terms))

    def _joined(self, other: "Polynomial", terms: tuple[Term, ...]) -> "Polynomial":
        if (self.length, self.bits) != (other.length, other.bits):
            raise ValueError(
                f"cannot combine {self.length} hidden slots of {self.bits} bits with "
                f"{other.length} of {other.bits}"
            )
        return replace(self, terms=terms, totals=self.totals | other.totals)

    def _product(self, left: Term, right: Term) -> Term:
        for term in (left, right):
            if len(term.factors) > 1 or not np.array_equal(term.targets, np.arange(self.length)):
                raise ValueError("compute a product or a sum before it is multiplied again")
        scaled = self._scaled(left, unpack(right.weights, self.bits))
        return replace(scaled, factors=left.factors + right.factors)

    def _scaled(self, term: Term, scales: np.ndarray) -> Term:
        return replace(term, weights=pack(unpack(term.weights, self.bits) * scales, self.bits))


def pack(values: np.ndarray, bits: int) -> bytes:
    return Vector.of([Block(values.size, bits)], [values]).data


def unpack(data: bytes, bits: int) -> np.ndarray:
    """Signed integers whose sums and products are right modulo 2**`bits`."""
    return Vector((Block(8 * len(data) // bits, bits),), data).integers()[0]


def as_integers(values: Any, what: str = "public factors") -> np.ndarray:
    """An array of integers. Lists go through objects, since NumPy would round 2**63 beside -1."""
    array = np.asarray(values, None if hasattr(values, "dtype") else object)
    if array.dtype.kind in "biu":
        return array
    if not all(isinstance(value, int | np.integer | np.bool_) for value in array.flat):
        raise ValueError(f"{what} must be integers. Scale other numbers, and round them.")
    return np.array([int(value) for value in array.flat], object).reshape(array.shape)


def fits_in(values: np.ndarray, bits: int) -> bool:
    """Whether each is a signed integer of that width."""
    limit = 1 << (bits - 1)
    return not values.size or -limit <= int(values.min()) <= int(values.max()) < limit


def slot_bits(compare_bits: int) -> int:
    """The narrowest slots that hold a difference and its sign."""
    return 8 * (compare_bits // 8 + 1)


def paired(slots: np.ndarray, thresholds: Any) -> tuple[np.ndarray, np.ndarray]:
    """The slot and the threshold of each comparison, in one shape."""
    integers = as_integers(thresholds, "thresholds")
    try:
        slots, integers = np.broadcast_arrays(slots, integers)
    except ValueError:
        raise ValueError(
            f"thresholds of shape {integers.shape} do not suit totals of shape {slots.shape}"
        ) from None
    return slots, integers
