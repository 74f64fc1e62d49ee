"""Run a session of any mechanism in one process, with dropouts and a count of its traffic."""

import os
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace

from privacy.errors import ClientLost, Refused
from privacy.identity import fresh_credentials
from privacy.mechanism import (
    Aggregator,
    Contributor,
    Mechanism,
    Party,
    Request,
    Seat,
    Session,
    Total,
)
from privacy.vector import Vector
from privacy.verifier import Signed, TranscriptVerifier, extended, first_transcript, is_active
from privacy.widths import rounded_down, rounded_up

SERVER = "server"


@dataclass(frozen=True)
class Message:
    round: int
    sender: str
    receiver: str
    payload: bytes


class Simulation:
    """One session of a mechanism, in one process. Round 1 opens it, and runs with the first sum.

    Parameters
    ----------
    mechanism : Mechanism
        What every party runs.
    clients : int or sequence of str
        Their names, or their number for `client-0`, `client-1` and so on.
    quorum : int, optional
        By default the mechanism's.
    dropouts : mapping of str to int, optional
        For a party's name, the round from which it answers nothing.
    records : mapping, optional
        For a party's name, what it keeps across sessions, such as a budget or a key.
    record : bool, default False
        Keep every message in `transcript`.
    rebuild : bool, default False
        Build each party anew from its seat for each message, as on Flower.
    adversary : "passive" or "active"
        Under "active", clients sign their replies and check each other's. Traffic leaves that out.

    Attributes
    ----------
    rounds : int
        The rounds so far.
    bytes_up, bytes_down : dict of str to int
        What each party has sent, and been sent.
    transcript : list
        With `record`, each message's `round`, `sender`, `receiver` and `payload`.

    Raises
    ------
    ValueError
        If names repeat or are unknown, or the mechanism does not suit the clients or quorum.
    """

    def __init__(
        self,
        mechanism: Mechanism,
        clients: int | Sequence[str],
        *,
        quorum: int | None = None,
        dropouts: Mapping[str, int] | None = None,
        records: Mapping[str, MutableMapping[str, bytes]] | None = None,
        record: bool = False,
        rebuild: bool = False,
        adversary: str = "passive",
    ) -> None:
        if isinstance(clients, int):
            clients = [f"client-{i}" for i in range(clients)]
        names = tuple(clients)
        parties = (*names, *mechanism.helpers)
        if not names or SERVER in parties or len(set(parties)) < len(parties):
            taken = [SERVER, *mechanism.helpers]
            raise ValueError(f"a session needs clients with distinct names, other than {taken}")
        least = mechanism.quorum(len(names))
        if quorum is not None and not least <= quorum <= len(names):
            raise ValueError(f"quorum must be from {least} to {len(names)}, not {quorum}")
        self._dropouts = dict(dropouts or {})
        if unknown := sorted(set(self._dropouts) - set(parties)):
            raise ValueError(f"dropouts names {unknown}, who are not in the session")

        self.mechanism = mechanism
        self.session = Session(os.urandom(16), names, quorum or least)
        self.seats = {
            name: Seat(self.session, name, {}, (records or {}).get(name, {})) for name in parties
        }
        self.rounds = 0
        self.bytes_up = dict.fromkeys(parties, 0)
        self.bytes_down = dict.fromkeys(parties, 0)
        self.transcript: list[Message] = []
        self._record, self._rebuild = record, rebuild
        self._parties: dict[str, Party] = {}
        self._aggregator: Aggregator | None = None
        self._n_sums = 0
        if is_active(adversary):
            mechanism.check_active(len(names))
        self._credentials = fresh_credentials(names if is_active(adversary) else ())
        self._evidence: dict[str, Signed] = {}
        self._hash = first_transcript(self.session.id, names, self.session.quorum, b"")
        # For scripted cheats: clients that the server plays, their signatures, and what each hears.
        self._unchecked: set[str] = set()
        self._forged: dict[str, bytes] = {}
        self._told: dict[str, bytes] = {}

    def sum(self, vectors: Sequence[Vector] | Mapping[str, Vector], context: bytes = b"") -> Total:
        """Run one sum.

        Parameters
        ----------
        vectors : sequence or mapping of Vector
            The clients' vectors, in order or by name. By name, lost clients' may be left out.
        context : bytes, optional
            A digest of what is asked.

        Returns
        -------
        Total

        Raises
        ------
        ValueError
            If the vectors' blocks differ, or a client that is asked has no vector.
        ClientLost
            If the sum cannot go on without a party.
        BudgetExceeded
            If a client has too little budget left.
        """
        if not isinstance(vectors, Mapping):
            vectors = dict(zip(self.session.clients, vectors, strict=True))
        layouts = {vector.blocks for vector in vectors.values()}
        if len(layouts) != 1:
            raise ValueError("a sum needs vectors that all have the same blocks")
        blocks = layouts.pop()
        if not self.mechanism.packs_bits and any(block.bits % 8 for block in blocks):
            wide = {name: rounded_up(vector) for name, vector in vectors.items()}
            return rounded_down(self._sum(wide, context), blocks)
        return self._sum(vectors, context)

    def _sum(self, vectors: Mapping[str, Vector], context: bytes) -> Total:
        blocks = next(iter(vectors.values())).blocks
        aggregator = self._aggregator or self._open()
        self._hash = extended(self._hash, context)
        transcript = self._hash if self._credentials else b""
        request = Request(self._n_sums, context, blocks, transcript)
        self._n_sums += 1

        def collect(party: Party, message: bytes) -> bytes:
            if not isinstance(party, Contributor):
                return party.respond(message)
            if party.seat.name not in vectors:
                raise ValueError(f'client "{party.seat.name}" is asked for a vector and has none')
            own = request
            verifier = party.seat.verifier
            if verifier is not None:
                verifier.learn(self._told.get(party.seat.name, context))
                own = replace(request, transcript=verifier.transcript)
            return party.contribute(own, vectors[party.seat.name], message)

        exchange = aggregator.sum(request)
        try:
            step = next(exchange)
            while True:
                has_collected = step.collect
                replies = self._exchange(step.messages, collect if has_collected else _respond)
                step = exchange.send(replies)
                if has_collected and self._credentials:
                    self._agree_on_survivors(replies)
        except StopIteration as finished:
            return finished.value

    def party(self, name: str) -> Party:
        """The client or helper that answers for a name.

        Parameters
        ----------
        name : str
            One of the session's clients, or of the mechanism's helpers.

        Returns
        -------
        Party
        """
        if self._rebuild or name not in self._parties:
            is_helper = name in self.mechanism.helpers
            build = self.mechanism.helper if is_helper else self.mechanism.contributor
            self._parties[name] = build(self.seats[name])
        return self._parties[name]

    def deliver(self, message: Message) -> bytes:
        """Carry one message. Override it to simulate damage.

        Parameters
        ----------
        message : Message
            Its `round`, `sender`, `receiver` and `payload`.

        Returns
        -------
        bytes
            What arrives.
        """
        if self._record:
            self.transcript.append(message)
        return message.payload

    def _open(self) -> Aggregator:
        session = self.session
        for name, own in self._credentials.items():
            seat = self.seats[name]
            verifier = TranscriptVerifier(
                name, own, session.id, session.clients, session.quorum, b"", seat.records
            )
            self.seats[name] = replace(seat, verifier=verifier)
        introductions = self._exchange(dict.fromkeys(self.seats, b""), _introduce)
        for seat in self.seats.values():
            if seat.verifier is not None:
                seat.verifier.introductions = introductions
        self._aggregator = self.mechanism.aggregator(session, introductions)
        return self._aggregator

    def _agree_on_survivors(self, survivors: Mapping[str, bytes]) -> None:
        quorum = self.session.quorum
        if self._n_sums > 1 or quorum == len(self.session.clients):
            return
        self._hash = extended(self._hash, b"survivors")
        replies = self._exchange(dict.fromkeys(survivors, b""), _confirm)
        if len(replies) < quorum:
            raise ClientLost(survivors.keys() - replies.keys(), "too few confirm the survivors")

    def _exchange(
        self, messages: Mapping[str, bytes], answer: Callable[[Party, bytes], bytes]
    ) -> dict[str, bytes]:
        self.rounds += 1
        replies, evidence = {}, {}
        for name, message in messages.items():
            self.bytes_down[name] += len(message)
            message = self.deliver(Message(self.rounds, SERVER, name, message))
            if name in self._dropouts and self.rounds >= self._dropouts[name]:
                continue
            self._forward_evidence(name)
            reply = answer(self.party(name), message)
            signature = self._signature(name, reply)
            self.bytes_up[name] += len(reply)
            replies[name] = self.deliver(Message(self.rounds, name, SERVER, reply))
            if signature:
                evidence[name] = Signed(replies[name], signature)
        self._evidence = evidence
        return replies

    def _forward_evidence(self, name: str) -> None:
        """Have a client check the last round's signed replies."""
        verifier = self.seats[name].verifier
        if verifier is None or not self._evidence:
            return
        try:
            verifier.hear(self._evidence)
        except Refused:
            if name not in self._unchecked:
                raise

    def _signature(self, name: str, reply: bytes) -> bytes:
        verifier = self.seats[name].verifier
        if verifier is None:
            return b""
        return self._forged.get(name) or verifier.sign(reply)


def _introduce(party: Party, message: bytes) -> bytes:
    return party.introduce()


def _respond(party: Party, message: bytes) -> bytes:
    return party.respond(message)


def _confirm(party: Party, message: bytes) -> bytes:
    assert party.seat.verifier is not None
    party.seat.verifier.confirm()
    return b""
