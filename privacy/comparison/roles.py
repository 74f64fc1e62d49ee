"""Who holds the masks of a hidden total, and what each of them computes.

The dealer knows a mask ρ = ρ₀ + ρ₁, and evaluator i knows ρᵢ. Both evaluators know a mask σ. The
server sees y = total + ρ + σ, and passes it to the evaluators, who take z = y − σ = total + ρ.
"""

import hashlib
import heapq
from collections.abc import Collection, MutableMapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from privacy.comparison.hidden import HiddenTotal, Polynomial, Term, Ticket, unpack
from privacy.comparison.point_function import BLOCK_BYTES, PointFunction, bit_at
from privacy.errors import ProtocolError, Refused
from privacy.identity import digest
from privacy.keys import derive_key
from privacy.masking.masks import Stream
from privacy.simulation import SERVER
from privacy.vector import Block, Vector

# An answer is the top bit of a slot, where two shares add up without a carry.
ANSWER_BITS = 8
FLAG_BITS = 64

_SECRET = "comparison/secret/"
_USED = "comparison/used/"
_SEEN = "comparison/seen/"


@dataclass(frozen=True)
class Roles:
    """Any two of the three roles together can read a hidden total, once they are shown it."""

    dealer: str
    evaluators: tuple[str, str]

    @classmethod
    def among(cls, cohort: Collection[str], is_active: bool = False) -> Self:
        """The public rule: the first three clients by name, whatever order a server lists."""
        names = heapq.nsmallest(3, cohort)
        if len(names) < 2:
            raise ValueError("a secure comparison needs at least 2 clients")
        if len(names) == 3:
            dealer = names[2]
        elif is_active:
            # Clients could not replay a server that has secrets.
            dealer = names[0]
        else:
            dealer = SERVER
        return cls(dealer, (names[0], names[1]))

    @property
    def clients(self) -> list[str]:
        """The clients that hold a role."""
        return sorted({self.dealer, *self.evaluators} - {SERVER})

    def peers_of(self, name: str) -> set[str]:
        """Those with whom a party shares a secret. A holder of two roles is its own peer."""
        first, second = self.evaluators
        pairs = [(self.dealer, first), (self.dealer, second), (first, second)]
        return {b for a, b in pairs if a == name} | {a for a, b in pairs if b == name}


class RoleHolder:
    """One party's part in a session's comparisons, which is empty if it has no role.

    All its state is in `memory`, so it can be built anew for each message.
    """

    def __init__(
        self, name: str, roles: Roles, session_id: bytes, memory: MutableMapping[str, bytes]
    ) -> None:
        self.name = name
        self.roles = roles
        self._session_id = session_id
        self._memory = memory

    def strangers(self) -> list[str]:
        """The peers with whom it has no secret yet."""
        peers = self.roles.peers_of(self.name)
        return sorted(peer for peer in peers if _SECRET + peer not in self._memory)

    def keep_secret(self, peer: str, secret: bytes) -> None:
        self._memory.setdefault(_SECRET + peer, secret)

    def masked(self, ticket: Ticket, vector: Vector) -> Vector:
        """What this party puts into a hidden total, in place of `vector`."""
        self._use(ticket.number, ticket.label)
        if self.name == self.roles.dealer:
            vector += self.rho(ticket)
        if self.name == self.roles.evaluators[0]:
            vector += self.sigma(ticket)
        return vector

    def deal(self, ticket: Ticket) -> bytes:
        """The public part of the keys: a point function for ρ's low bits, and its top bit."""
        if self.name != self.roles.dealer:
            raise Refused(f'"{self.name}" is not the dealer')
        bits, points = _compare_bits(ticket), _rows(self.rho(ticket))
        roots, top = [], bit_at(points, bits)
        for party in (0, 1):
            own_roots, own_top = self._key_share(ticket, party)
            roots.append(own_roots)
            # Under both shares, since the server may show this to either evaluator.
            top = top ^ own_top
        return self._point_function(ticket).deal(roots, points) + top.tobytes()

    def compare(
        self, number: int, total: HiddenTotal, slots: np.ndarray, thresholds: bytes
    ) -> Vector:
        """An evaluator's share of whether each of `slots` reaches its packed threshold."""
        share = self._answer_bits(number, total, slots, thresholds)
        answers = (share << (ANSWER_BITS - 1)).tobytes()
        return self._padded(number, Vector((Block(len(slots), ANSWER_BITS),), answers))

    def compare_any(
        self, number: int, total: HiddenTotal, slots: np.ndarray, thresholds: bytes
    ) -> Vector:
        """A share of a flag for each row of `slots`: zero if none reaches its threshold.

        The two shares of a "no" are equal, so they cancel under a weight that both evaluators
        know. One "yes" makes the flag uniform, which hides how many there are, and where.
        """
        party = self._party()
        share = self._answer_bits(number, total, slots.ravel(), thresholds)
        other = self.roles.evaluators[1 - party]
        drawn = self._random(other, b"weights/%d" % number, slots.size * FLAG_BITS // 8)
        flags = (np.frombuffer(drawn, "<i8") * share).reshape(slots.shape).sum(axis=1)
        signed = flags if party == 0 else -flags
        return self._padded(number, Vector.of([Block(len(flags), FLAG_BITS)], [signed]))

    def _answer_bits(
        self, number: int, total: HiddenTotal, slots: np.ndarray, thresholds: bytes
    ) -> np.ndarray:
        """The two evaluators' bits differ where a slot reaches its threshold."""
        ticket, party = total.ticket, self._party()
        bits = _compare_bits(ticket)
        if len(total.keys) != ticket.key_bytes:
            raise ProtocolError(f'"{self.name}" got comparison keys of the wrong length')
        if slots.dtype.kind not in "iu" or slots.ndim != 1 or (slots < 0).any():
            raise ProtocolError(f'"{self.name}" got damaged positions to compare')
        self._use(number)
        slots = slots.astype(np.int64)
        blocks = (Block(len(slots), ticket.bits),)
        chosen = _rows(self._z(total)).take(slots, axis=0).tobytes()
        points = _rows(Vector(blocks, chosen) - Vector(blocks, thresholds))

        # total - threshold = point - ρ, whose sign is both top bits plus the borrow from below.
        roots, top = self._key_share(ticket, party)
        split = len(total.keys) - ticket.length
        function = self._point_function(ticket)
        share = function.exceeds(party, roots, total.keys[:split], slots, points) ^ top[slots]
        if party == 0:
            correction = np.frombuffer(total.keys, np.uint8)[split:]
            is_negative = share ^ correction[slots] ^ bit_at(points, bits)
            share = is_negative ^ 1
        return share

    def multiply(self, number: int, polynomial: Polynomial) -> Vector:
        """This party's share of the polynomial's value."""
        blocks = [Block(polynomial.length, polynomial.bits)]
        share = Vector(tuple(blocks), bytes(blocks[0].nbytes))
        self._use(number)
        if self.name == self.roles.dealer:
            share += Vector.of(blocks, [self._dealer_share(polynomial)])
        if self.name in self.roles.evaluators:
            share += self._padded(number, Vector.of(blocks, [self._evaluator_share(polynomial)]))
        return share

    def rho(self, ticket: Ticket) -> Vector:
        return self.rho_share(ticket, 0) + self.rho_share(ticket, 1)

    def rho_share(self, ticket: Ticket, party: int) -> Vector:
        data = self._dealt(party, b"rho/" + ticket.label, ticket.block.nbytes)
        return Vector((ticket.block,), data)

    def sigma(self, ticket: Ticket) -> Vector:
        other = self.roles.evaluators[1 - self._party()]
        data = self._random(other, b"sigma/" + ticket.label, ticket.block.nbytes)
        return Vector((ticket.block,), data)

    def _dealer_share(self, polynomial: Polynomial) -> np.ndarray:
        """Of (z − ρ)(z′ − ρ′), the dealer has ρρ′."""
        rho = {n: self.rho(total.ticket).integers()[0] for n, total in polynomial.totals.items()}
        value = _zeros(polynomial)
        for term in polynomial.terms:
            if len(term.factors) == 2:
                left, right = _gathered(term, rho)
                np.add.at(value, term.targets, unpack(term.weights, polynomial.bits) * left * right)
        return value

    def _evaluator_share(self, polynomial: Polynomial) -> np.ndarray:
        """Of (z − ρ)(z′ − ρ′), evaluator i has −zρ′ᵢ − z′ρᵢ, and the first has zz′ too."""
        party, z, rho = self._party(), {}, {}
        for number, total in polynomial.totals.items():
            z[number] = self._z(total).integers()[0]
            rho[number] = self.rho_share(total.ticket, party).integers()[0]
        value = _zeros(polynomial)
        for term in polynomial.terms:
            zs, rhos = _gathered(term, z), _gathered(term, rho)
            if len(term.factors) == 2:
                public, own = zs[0] * zs[1], zs[0] * rhos[1] + zs[1] * rhos[0]
            else:
                public, own = zs[0], rhos[0]
            share = public - own if party == 0 else -own
            np.add.at(value, term.targets, unpack(term.weights, polynomial.bits) * share)
        return value

    def _z(self, total: HiddenTotal) -> Vector:
        """The total under ρ alone. A ticket stays with the first total that came with it."""
        ticket, seen = total.ticket, hashlib.sha256(total.masked).digest()
        if self._memory.get(f"{_USED}{ticket.number}") != ticket.label:
            raise Refused(f'"{self.name}" has put no mask on the total that it is to work on')
        if self._memory.setdefault(f"{_SEEN}{ticket.number}", seen) != seen:
            raise Refused(f'"{self.name}" refuses to use one key for two totals')
        return Vector((ticket.block,), total.masked) - self.sigma(ticket)

    def _padded(self, number: int, share: Vector) -> Vector:
        """The two pads cancel in the sum. They keep a single share from the dealer."""
        party = self._party()
        pad = self._random(self.roles.evaluators[1 - party], b"pad/%d" % number, len(share.data))
        return share.combine(plus=[pad]) if party == 0 else share.combine(minus=[pad])

    def _key_share(self, ticket: Ticket, party: int) -> tuple[bytes, np.ndarray]:
        """An evaluator's root seeds and its share of ρ's top bits, neither of which travels."""
        split = ticket.length * BLOCK_BYTES
        data = self._dealt(party, b"key/" + ticket.label, split + ticket.length)
        return data[:split], np.frombuffer(data, np.uint8)[split:] & 1

    def _point_function(self, ticket: Ticket) -> PointFunction:
        # With a hash key for each total, one guess at a seed cannot be tried on many totals.
        hash_key = digest("point function", self._session_id, ticket.label)[:BLOCK_BYTES]
        return PointFunction(hash_key, _compare_bits(ticket))

    def _dealt(self, party: int, purpose: bytes, size: int) -> bytes:
        """Random bytes that the dealer shares with one evaluator."""
        evaluator = self.roles.evaluators[party]
        peer = self.roles.dealer if self.name == evaluator else evaluator
        return self._random(peer, purpose, size)

    def _random(self, peer: str, purpose: bytes, size: int) -> bytes:
        secret = self._memory.get(_SECRET + peer)
        if secret is None:
            raise Refused(f'"{self.name}" shares no secret with "{peer}" to make masks from')
        key = derive_key(secret, self._session_id, b"comparison/" + purpose)
        return Stream(key).expand(bytes(BLOCK_BYTES), bytes(size))

    def _party(self) -> int:
        if self.name not in self.roles.evaluators:
            raise Refused(f'"{self.name}" is not an evaluator')
        return self.roles.evaluators.index(self.name)

    def _use(self, number: int, label: bytes = b"") -> None:
        if f"{_USED}{number}" in self._memory:
            raise Refused(f'"{self.name}" refuses to use one mask twice')
        self._memory[f"{_USED}{number}"] = label


def _compare_bits(ticket: Ticket) -> int:
    if ticket.compare_bits is None:
        raise ProtocolError("a total that was hidden without compare_bits cannot be compared")
    return ticket.compare_bits


def _rows(vector: Vector) -> np.ndarray:
    """Each slot's bytes."""
    return np.frombuffer(vector.data, np.uint8).reshape(-1, vector.blocks[0].bits // 8)


def _zeros(polynomial: Polynomial) -> np.ndarray:
    return np.zeros(polynomial.length, np.int64 if polynomial.bits <= 64 else object)


def _gathered(term: Term, values: dict[int, np.ndarray]) -> list[np.ndarray]:
    if any(factor.number not in values for factor in term.factors):
        raise ProtocolError("a product names a total that did not come with it")
    return [values[factor.number][factor.slots] for factor in term.factors]
