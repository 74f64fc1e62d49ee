"""Sums under pairwise masks that cancel in the total. Every client must answer."""

import os
from collections.abc import Container, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from privacy.channels import Channels
from privacy.errors import ClientLost, ProtocolError, Refused
from privacy.identity import require_signed
from privacy.keys import KEY_BYTES
from privacy.masking.graph import Graph, pack_set, set_bytes, unpack_set
from privacy.masking.masks import Stream, apply_masks, claim_sum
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

_NEIGHBOURHOOD, _NEXT_SUM = "masking/roster", "masking/next-sum"


class Neighbourhood(NamedTuple):
    """What a client knows of the others: the graph, and each neighbour's introduction."""

    graph: Graph
    introductions: dict[int, bytes]


class PairwiseContributor(Contributor):
    """Adds a mask for each later neighbour and subtracts one for each earlier.

    The server's first message is the client's neighbourhood: the graph's seed, its members, and
    the neighbours' introductions.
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
        if _NEIGHBOURHOOD not in self.seat.memory:
            self.accept_neighbourhood(message)
        elif message:
            raise self.damaged("request")
        return apply_masks(request, vector, *self._streams).data

    def claim(self, request: Request) -> None:
        if not claim_sum(self.seat.memory, _NEXT_SUM, request.number):
            raise self.refusal(f"mask a second vector for sum {request.number}")

    def accept_neighbourhood(self, message: bytes) -> None:
        if _NEIGHBOURHOOD in self.seat.memory:
            raise self.refusal("take a second set of neighbours")
        graph, introductions = self._read_neighbourhood(message)
        self.require_quorum(int(graph.members.sum()))
        verifier = self.seat.verifier
        if verifier is not None:
            given = {self.names[peer]: keys for peer, keys in introductions.items()}
            if given | {self.seat.name: self.introduce()} != verifier.introductions:
                raise verifier.refusal("swapped a key, or left one out")
        for peer, keys in introductions.items():
            require_signed(self.seat.memory, self.names[peer], keys)
        self.channels.connect(
            {self.names[peer]: keys[:KEY_BYTES] for peer, keys in introductions.items()}
        )
        self.seat.memory[_NEIGHBOURHOOD] = message
        self.neighbourhood = Neighbourhood(graph, introductions)

    @cached_property
    def neighbourhood(self) -> Neighbourhood:
        if _NEIGHBOURHOOD not in self.seat.memory:
            raise ProtocolError(f'"{self.seat.name}" has not been sent its neighbours yet')
        return self._read_neighbourhood(self.seat.memory[_NEIGHBOURHOOD])

    def peers(self) -> Iterable[int]:
        """The neighbours that take part in every sum."""
        return self.neighbourhood.introductions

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

    def _read_neighbourhood(self, message: bytes) -> Neighbourhood:
        start = KEY_BYTES + set_bytes(len(self.names))
        if len(message) < start:
            raise self.damaged("list of neighbours")
        members = unpack_set(message[KEY_BYTES:start], len(self.names))
        if not members[self.index]:
            raise self.damaged("list of neighbours")
        graph = Graph(members, self.degree, message[:KEY_BYTES])
        neighbours = graph.neighbours(self.index)
        if len(message) != start + len(neighbours) * self.introduction_bytes:
            raise self.damaged("list of neighbours")
        introductions = split(message[start:], self.introduction_bytes)
        return Neighbourhood(graph, dict(zip(neighbours, introductions, strict=True)))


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
        self.has_sent_neighbourhoods = False

    def sum(self, request: Request) -> Exchange[Total]:
        if self.has_sent_neighbourhoods:
            messages = dict.fromkeys(self.cohort, b"")
        else:
            messages = self.neighbourhoods()
        replies = yield Round(messages, collect=True)
        self.settle(replies)
        replies = {name: replies[name] for name in self.cohort}
        return Total(add_replies(request, replies).integers(), self.cohort)

    def neighbourhoods(self) -> dict[str, bytes]:
        self.require_quorum(self.cohort)
        self.has_sent_neighbourhoods = True
        names = self.session.clients
        head = self._seed + pack_set(self.graph.members)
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
