"""Sums under pairwise masks that cancel in the total. Every client must answer."""

import os
from collections.abc import Container, Iterable, Mapping
from functools import cached_property

import numpy as np

from privacy.channels import Channels
from privacy.errors import ClientLost, ProtocolError, Refused
from privacy.identity import require_signed
from privacy.keys import KEY_BYTES
from privacy.masking.graph import Graph, pack_set, set_bytes, unpack_set
from privacy.masking.masks import Stream, apply_masks
from privacy.mechanism import (
    Aggregator,
    Contributor,
    Exchange,
    Request,
    Round,
    Seat,
    Session,
    Total,
)
from privacy.plain import add_replies, check_lengths
from privacy.vector import Vector

_ROSTER, _NEXT_SUM = "masking/roster", "masking/next-sum"


class PairwiseContributor(Contributor):
    """Adds a mask for each later neighbour and subtracts one for each earlier.

    The server's first message is the roster: the graph's seed, its members, and this client's
    neighbours' introductions.
    """

    introduction_bytes = KEY_BYTES

    def __init__(self, seat: Seat, degree: int | None) -> None:
        super().__init__(seat)
        self.degree = degree
        self.names = seat.session.clients
        self.index = self.names.index(seat.name)
        self.channels = Channels(seat.session.id, seat.name, seat.memory, "masking")

    def introduce(self) -> bytes:
        return self.channels.public_key

    def contribute(self, request: Request, vector: Vector, message: bytes) -> bytes:
        self.claim(request)
        if _ROSTER not in self.seat.memory:
            self.accept_roster(message)
        elif message:
            raise self.damaged("request")
        return apply_masks(request, vector, *self._streams).data

    def claim(self, request: Request) -> None:
        """Use up a sum's number, since two vectors under one mask show their difference."""
        if request.number < int(self.seat.memory.get(_NEXT_SUM, b"0")):
            raise self.refusal(f"mask a second vector for sum {request.number}")
        self.seat.memory[_NEXT_SUM] = b"%d" % (request.number + 1)

    def accept_roster(self, roster: bytes) -> None:
        if _ROSTER in self.seat.memory:
            raise self.refusal("take a second set of neighbours")
        graph, introductions = self._read_roster(roster)
        self.require_quorum(int(graph.members.sum()))
        if (verifier := self.seat.verifier) is not None:
            given = {self.names[peer]: keys for peer, keys in introductions.items()}
            if given | {self.seat.name: self.introduce()} != verifier.introductions:
                raise verifier.refusal("swapped a key, or left one out")
        for peer, keys in introductions.items():
            require_signed(self.seat.memory, self.names[peer], keys)
        self.channels.connect(
            {self.names[peer]: keys[:KEY_BYTES] for peer, keys in introductions.items()}
        )
        self.seat.memory[_ROSTER] = roster
        self.roster = graph, introductions

    @cached_property
    def roster(self) -> tuple[Graph, dict[int, bytes]]:
        """The graph, and each neighbour's introduction."""
        if _ROSTER not in self.seat.memory:
            raise ProtocolError(f'"{self.seat.name}" has not been sent its neighbours yet')
        return self._read_roster(self.seat.memory[_ROSTER])

    def peers(self) -> Iterable[int]:
        """The neighbours that take part in every sum."""
        return self.roster[1]

    def require_quorum(self, n_clients: int) -> None:
        if n_clients < self.seat.session.quorum:
            raise self.refusal(
                f"join a sum of {n_clients} clients; it needs {self.seat.session.quorum}"
            )

    def refusal(self, action: str) -> Refused:
        return Refused(f'client "{self.seat.name}" will not {action}')

    def damaged(self, what: str) -> ProtocolError:
        return ProtocolError(f'the server sent "{self.seat.name}" a damaged {what}')

    @cached_property
    def _streams(self) -> tuple[list[Stream], list[Stream]]:
        keys = {peer: self.channels.shared_key(self.names[peer], "mask") for peer in self.peers()}
        return signed_streams(self.index, keys)

    def _read_roster(self, roster: bytes) -> tuple[Graph, dict[int, bytes]]:
        start = KEY_BYTES + set_bytes(len(self.names))
        if len(roster) < start:
            raise self.damaged("list of neighbours")
        members = unpack_set(roster[KEY_BYTES:start], len(self.names))
        if not members[self.index]:
            raise self.damaged("list of neighbours")
        graph = Graph(members, self.degree, roster[:KEY_BYTES])
        neighbours = graph.neighbours(self.index)
        if len(roster) != start + len(neighbours) * self.introduction_bytes:
            raise self.damaged("list of neighbours")
        introductions = split(roster[start:], self.introduction_bytes)
        return graph, dict(zip(neighbours, introductions, strict=True))


class PairwiseAggregator(Aggregator):
    introduction_bytes = KEY_BYTES

    def __init__(
        self, session: Session, introductions: Mapping[str, bytes], degree: int | None
    ) -> None:
        super().__init__(session, introductions)
        check_lengths({name: introductions[name] for name in self.cohort}, self.introduction_bytes)
        # All pairs need no lot, and clients that replay the fit must get the same messages.
        self._seed = bytes(KEY_BYTES) if degree is None else os.urandom(KEY_BYTES)
        self.graph = Graph(self.as_set(introductions), degree, self._seed)
        self.has_sent_rosters = False

    def sum(self, request: Request) -> Exchange[Total]:
        messages = dict.fromkeys(self.cohort, b"") if self.has_sent_rosters else self.rosters()
        replies = yield Round(messages, collect=True)
        self.settle(replies)
        replies = {name: replies[name] for name in self.cohort}
        return Total(add_replies(request, replies).integers(), self.cohort)

    def rosters(self) -> dict[str, bytes]:
        self.require_quorum(self.cohort)
        self.has_sent_rosters = True
        names, head = self.session.clients, self._seed + pack_set(self.graph.members)
        keys = [self.introductions.get(name, b"") for name in names]
        return {
            names[client]: head + b"".join([keys[peer] for peer in self.graph.neighbours(client)])
            for client in np.flatnonzero(self.graph.members).tolist()
        }

    def require_quorum(self, present: tuple[str, ...]) -> None:
        if len(present) < self.session.quorum:
            raise self.lost(present, f"the sum needs {self.session.quorum} clients")

    def lost(self, present: Iterable[str], reason: str) -> ClientLost:
        return ClientLost(set(self.session.clients) - set(present), reason)

    def as_set(self, names: Container[str]) -> np.ndarray:
        return np.array([name in names for name in self.session.clients])


def signed_streams(client: int, keys: Mapping[int, bytes]) -> tuple[list[Stream], list[Stream]]:
    """The streams that `client` adds and those that it subtracts, from its key with each peer."""
    return (
        [Stream(key) for peer, key in keys.items() if peer > client],
        [Stream(key) for peer, key in keys.items() if peer < client],
    )


def split(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]
