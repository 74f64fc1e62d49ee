"""Simulated time on a network, and each role's CPU time and traffic."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

from msgspec import Meta, Struct

from privacy import Party, Simulation
from privacy.simulation import SERVER

ROLES = ("client", "server", "helper")
BY_ROLE = tuple(f"{role}_{unit}" for role in ROLES for unit in ("seconds", "bytes"))
COSTS = ("seconds", *BY_ROLE)
UPLOAD = "bytes_up"

_Amount = Annotated[float, Meta(ge=1e-9, le=1e12)]


class Network(Struct, frozen=True):
    """`latency_ms` is one way. A slow client computes and transfers `slowdown` times slower.

    A client that would take longer than `deadline_s` is a dropout, and the round then lasts until
    the deadline. Since CPU time decides that, a run with clients close to it may not repeat.
    """

    latency_ms: Annotated[float, Meta(ge=0, le=1e9)] = 50.0
    mbit_per_s: _Amount = 20.0
    server_mbit_per_s: _Amount | None = None
    slow_share: Annotated[float, Meta(ge=0, le=1)] = 0.0
    slowdown: Annotated[float, Meta(ge=1, le=1e9)] = 10.0
    deadline_s: _Amount | None = None


class Meter:
    """Parties take turns on one thread here, and would work side by side on a network."""

    def __init__(
        self,
        network: Network | None = None,
        clients: Collection[str] = (),
        slow: Collection[str] = (),
    ) -> None:
        self.network, self._clients, self._slow = network or Network(), set(clients), set(slow)
        self._helpers: set[str] = set()
        self._worker: str | None = None
        self._since = 0.0
        # What each party has done in the round so far, and each role since the last lap.
        self._seconds: dict[str, float] = defaultdict(float)
        self._bytes: Counter[str] = Counter()
        self._costs = dict.fromkeys(COSTS, 0.0)
        self._upload = 0

    @contextmanager
    def charging(self, party: str | None) -> Iterator[None]:
        """The block's CPU time is that party's, or with None nobody's. Blocks may nest."""
        outer = self._switch(party)
        try:
            yield
        finally:
            self._switch(outer)

    def carry(self, party: str, n_bytes: int) -> None:
        """A message between a party and the server, in either direction."""
        self._bytes[party] += n_bytes

    def end_round(
        self, messages: Mapping[str, bytes], replies: Mapping[str, bytes], patient: bool = False
    ) -> dict[str, bytes]:
        """Adds the round's time, and gives the replies that met the deadline."""
        network = self.network
        for party, payload in (*messages.items(), *replies.items()):
            self.carry(party, len(payload))
        deadline = math.inf if patient or network.deadline_s is None else network.deadline_s
        taken = {party: self._round_trip(party) for party in replies}
        # The server always waits for a helper.
        in_time = {
            party: seconds
            for party, seconds in taken.items()
            if seconds <= deadline or party not in self._clients
        }
        wait = max(in_time.values(), default=0.0)
        # With no deadline, the server is taken to notice a lost party at once.
        if len(in_time) < len(messages) and deadline < math.inf:
            wait = max(wait, deadline)
        traffic = self._bytes.total()
        self._costs["seconds"] += wait + _transfer(traffic, network.server_mbit_per_s)
        self._costs["server_bytes"] += traffic
        for party in {*self._seconds, *self._bytes}:
            role = "client" if party in self._clients else "helper"
            self._costs[f"{role}_seconds"] += self._seconds.pop(party, 0.0)
            self._costs[f"{role}_bytes"] += self._bytes.pop(party, 0)
        self._helpers.update(set(messages) - self._clients)
        received = {party: replies[party] for party in in_time}
        self.count_upload(received.values())
        return received

    def count_upload(self, payloads: Iterable[bytes]) -> None:
        self._upload += sum(map(len, payloads))

    def lap(self) -> dict[str, float]:
        """The costs since the last lap. A client's and a helper's are means over their role."""
        self._switch(self._worker)
        costs, self._costs = self._costs, dict.fromkeys(COSTS, 0.0)
        costs["seconds"] += costs["server_seconds"]
        for role, parties in (("client", self._clients), ("helper", self._helpers)):
            for unit in ("seconds", "bytes"):
                costs[f"{role}_{unit}"] /= max(len(parties), 1)
        return costs

    def upload_lap(self) -> int:
        """The bytes that all parties have sent to the server since the last call."""
        upload, self._upload = self._upload, 0
        return upload

    def _round_trip(self, party: str) -> float:
        network = self.network
        busy = self._seconds[party] + _transfer(self._bytes[party], network.mbit_per_s)
        if party in self._slow:
            busy *= network.slowdown
        return busy + 2 * network.latency_ms / 1000

    def _switch(self, party: str | None) -> str | None:
        now, outer = time.thread_time(), self._worker
        if outer == SERVER:
            self._costs["server_seconds"] += now - self._since
        elif outer is not None:
            self._seconds[outer] += now - self._since
        self._worker, self._since = party, now
        return outer


def _transfer(n_bytes: int, mbit_per_s: float | None) -> float:
    return 8e-6 * n_bytes / mbit_per_s if mbit_per_s else 0.0


class MeteredSimulation(Simulation):
    """A session on the meter's network. If it is `patient`, no deadline applies."""

    def __init__(
        self, meter: Meter, *arguments: Any, patient: bool = False, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self._meter, self._patient = meter, patient

    def party(self, name: str) -> Party:
        with self._meter.charging(name):
            return super().party(name)

    def _exchange(
        self, messages: Mapping[str, bytes], answer: Callable[[Party, bytes], bytes]
    ) -> dict[str, bytes]:
        def charged(party: Party, message: bytes) -> bytes:
            with self._meter.charging(party.seat.name):
                return answer(party, message)

        with self._meter.charging(None):
            replies = super()._exchange(messages, charged)
            received = self._meter.end_round(messages, replies, self._patient)
        # A simulation's own total has the late replies too, which a fit's ledger never sees.
        self._meter.count_upload(replies[party] for party in replies.keys() - received.keys())
        return received
