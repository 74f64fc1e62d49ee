"""Masks between clients and helpers, which come off only the total of a quorum.

A client adds one mask for each helper. A helper gives out the total of its own masks once for each
sum, and always for the same cohort. A mask is bound to the session, its clients and quorum, and the
sum's number, query and shape. So a helper that is lied to about any of them answers with noise.
"""

import hashlib
from abc import ABC
from collections.abc import Container, Iterable, Mapping
from typing import Self

import msgspec
import numpy as np

from privacy.channels import Channels
from privacy.errors import ClientLost, ProtocolError, Refused
from privacy.keys import KEY_BYTES
from privacy.masking.graph import pack_set, set_bytes, unpack_set
from privacy.masking.masks import Stream, apply_masks, claim_sum
from privacy.masking.pairwise import split
from privacy.mechanism import Aggregator, Contributor, Party, Request, Seat, Session
from privacy.vector import Block, Vector, packed_size

_NUMBER_BYTES = 4
# A helper builds a vector of whatever shape the server names.
_MAX_VECTOR_BYTES = 2**30
_NEXT_SUM, _COHORT, _MASK_KEYS = "helper/next-sum", "helper/cohort", "helper/mask-keys"


def channels(seat: Seat) -> Channels:
    """A client's channels to the helpers, or a helper's to the clients."""
    session = seat.session
    # Or the server could tell a helper of a smaller federation than the clients agreed to.
    terms = msgspec.msgpack.encode([session.id, session.clients, session.quorum])
    return Channels(hashlib.sha256(terms).digest(), seat.name, seat.memory, "helper")


def connect(seat: Seat, public_keys: Mapping[str, bytes]) -> Channels:
    """Open the channels to these peers. With a roster, each must have signed its key."""
    ends = channels(seat)
    ends.connect(public_keys)
    return ends


def heading(request: Request, session: Session, cohort: Container[str]) -> bytes:
    """The start of a message to a `SumHelper`: which sum it is, and whom it covers."""
    present = np.array([name in cohort for name in session.clients])
    return request.number.to_bytes(_NUMBER_BYTES, "big") + pack_set(present)


class Order(msgspec.Struct, array_like=True):
    """What a helper needs to make a sum's masks. Only the first has the clients' `public_keys`."""

    digest: bytes
    shapes: list[tuple[int, int]]
    public_keys: bytes = b""

    @classmethod
    def of(cls, request: Request, public_keys: bytes = b"") -> Self:
        shapes = [(int(block.length), int(block.bits)) for block in request.blocks]
        return cls(hashlib.sha256(request.context).digest(), shapes, public_keys)

    def request(self, number: int) -> Request:
        # Masks depend on the shapes too: their total in other widths would show their carries.
        context = msgspec.msgpack.encode([self.digest, self.shapes])
        blocks = tuple(Block(*shape) for shape in self.shapes)
        # As a transcript it binds in full. A counter holds only 64 bits of it, which can collide.
        return Request(number, context, blocks, transcript=context)


def _claim(seat: Seat, number: int) -> None:
    if not claim_sum(seat.memory, _NEXT_SUM, number):
        raise Refused(f'"{seat.name}" will not answer twice for sum {number}')


def _streams(seat: Seat, peers: tuple[str, ...], public_keys: bytes) -> Iterable[Stream]:
    """A stream for each peer. Their `public_keys` come once, with the first sum."""
    is_first = _MASK_KEYS not in seat.memory
    expected = len(peers) * KEY_BYTES if is_first else 0
    if len(public_keys) != expected:
        raise ProtocolError(f'the server sent "{seat.name}" a damaged or second list of keys')
    if is_first:
        ends = connect(seat, dict(zip(peers, split(public_keys, KEY_BYTES), strict=True)))
        # With the names in it, one public key listed twice gives two unrelated masks.
        seat.memory[_MASK_KEYS] = b"".join(
            ends.shared_key(peer, "mask" + msgspec.json.encode(sorted([seat.name, peer])).decode())
            for peer in peers
        )
    return map(Stream, split(seat.memory[_MASK_KEYS], KEY_BYTES))


class HelpedContributor(Contributor, ABC):
    def introduce(self) -> bytes:
        return channels(self.seat).public_key

    def masked(
        self, request: Request, vector: Vector, helpers: tuple[str, ...], public_keys: bytes
    ) -> Vector:
        """The vector under a mask for each helper. Their keys come with the first sum."""
        _claim(self.seat, request.number)
        streams = _streams(self.seat, helpers, public_keys)
        return apply_masks(Order.of(request).request(request.number), vector, streams, ())


class SumHelper(Party):
    """Answers once for each sum, and only for one cohort that reaches the quorum."""

    def introduce(self) -> bytes:
        return channels(self.seat).public_key

    def respond(self, message: bytes) -> bytes:
        seat = self.seat
        clients = seat.session.clients
        start = _NUMBER_BYTES + set_bytes(len(clients))
        if len(message) < start:
            raise self.damaged()
        if len(set(clients)) < len(clients):
            raise Refused(f'"{seat.name}" will not count a client twice towards the quorum')
        present = unpack_set(message[_NUMBER_BYTES:start], len(clients))
        cohort = tuple(name for name, is_in in zip(clients, present, strict=True) if is_in)
        if len(cohort) < seat.session.quorum:
            raise Refused(
                f'"{seat.name}" will not open a sum of {len(cohort)} clients; '
                f"it needs {seat.session.quorum}"
            )
        if seat.memory.setdefault(_COHORT, pack_set(present)) != pack_set(present):
            raise Refused(f'"{seat.name}" will not open sums of two different cohorts')
        number = int.from_bytes(message[:_NUMBER_BYTES], "big")
        _claim(seat, number)
        return self.answer(number, cohort, message[start:])

    def answer(self, number: int, cohort: tuple[str, ...], body: bytes) -> bytes:
        """The total of the cohort's masks, for the `Order` in a message that passed the checks."""
        try:
            order = msgspec.msgpack.decode(body, type=Order)
            request = order.request(number)
        except (msgspec.DecodeError, ValueError):
            raise self.damaged() from None
        size = packed_size(request.blocks)
        widest_slot = max((block.bits // 8 for block in request.blocks), default=0)
        # Adding slots that are not whole bytes takes a byte for each of their bits.
        unpacked = sum(8 * block.nbytes for block in request.blocks if block.bits % 8)
        if max(size, widest_slot, unpacked) > _MAX_VECTOR_BYTES:
            raise self.damaged()
        streams = _streams(self.seat, cohort, order.public_keys)
        return apply_masks(request, Vector(request.blocks, bytes(size)), streams, ()).data

    def damaged(self) -> ProtocolError:
        return ProtocolError(f'the server sent "{self.seat.name}" a damaged request')


class HelpedAggregator(Aggregator, ABC):
    """Passes keys between the clients and the `helpers`, with the first sum."""

    def __init__(
        self, session: Session, introductions: Mapping[str, bytes], helpers: tuple[str, ...]
    ) -> None:
        super().__init__(session, introductions)
        self.helpers = helpers
        self._has_sent_keys = False
        self.require_helpers(introductions, "clients need every helper's public key")
        self.check_introductions(self.cohort)

    def check_introductions(self, names: Iterable[str]) -> None:
        for name in names:
            if len(self.introductions[name]) != KEY_BYTES:
                raise ProtocolError(f'"{name}" sent a damaged introduction')

    def require_helpers(self, replies: Mapping[str, bytes], reason: str) -> None:
        if lost := [name for name in self.helpers if name not in replies]:
            raise ClientLost(lost, reason)

    def for_clients(self) -> dict[str, bytes]:
        """The messages of the round that collects."""
        return dict.fromkeys(self.cohort, self._keys(self.helpers))

    def order(self, request: Request) -> bytes:
        """The encoded `Order` for a sum whose cohort is settled."""
        order = Order.of(request, self._keys(self.cohort))
        self._has_sent_keys = True
        return msgspec.msgpack.encode(order)

    def _keys(self, names: Iterable[str]) -> bytes:
        return b"" if self._has_sent_keys else b"".join(self.introductions[name] for name in names)


def check_names(mechanism: str, helpers: Container[str], session: Session) -> None:
    for name in session.clients:
        if name in helpers:
            raise ValueError(f'{mechanism} reserves the name "{name}". Rename that client.')
