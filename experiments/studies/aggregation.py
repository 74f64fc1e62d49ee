"""The cost of one secure sum by role, against the clients, the vector's length and dropouts."""

from collections.abc import Iterator, MutableMapping
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta, field

from privacy import Block, Mechanism, Simulation, Vector
from privacy.simulation import SERVER

from ..config import Count, Rate, choose
from ..network import MeteredSimulation, Network
from ..training import dropouts
from ..training.parties import Parties
from .base import Case, Figures, Repeated, Tables

Length = Annotated[int, Meta(ge=1, le=10**8)]


class Aggregation(Repeated, frozen=True, kw_only=True):
    """Each list varies one setting, while the others stay at `clients`, `length` and no dropouts.

    `most_values` spares a mechanism the runs in which clients times length is larger. Each run is
    a whole session, with its opening round and any making of keys. An exact total is checked, so
    the study also suits a mechanism of one's own.
    """

    name: ClassVar[str] = "aggregation"

    mechanisms: Tables
    length: Length = 16_000
    bits: Annotated[int, Meta(ge=8, le=8192, multiple_of=8)] = 32
    client_counts: tuple[Count, ...] = ()
    lengths: tuple[Length, ...] = ()
    dropout_rates: tuple[Rate, ...] = ()
    most_values: dict[str, Annotated[int, Meta(ge=1)]] = field(default_factory=dict)
    network: Network = Network()

    def cases(self) -> Iterator[Case]:
        for name in self.most_values:
            choose("a key of most_values", name, self.mechanisms)
        usual = {"clients": self.clients, "length": self.length, "dropout_rate": 0.0}
        lists = (self.client_counts, self.lengths, self.dropout_rates)
        points = [
            {"varied": key, **usual, key: value}
            for key, values in zip(usual, lists, strict=True)
            for value in dict.fromkeys(values)
        ]
        if not points:
            raise ValueError("nothing is varied. Set client_counts, lengths or dropout_rates.")
        for name in self.mechanisms:
            cases: list[Case] = [{"mechanism": name, **point} for point in points]
            most = self.most_values.get(name, np.inf)
            cases = [case for case in cases if case["clients"] * case["length"] <= most]
            if not cases:
                raise ValueError(f'most_values leaves "{name}" no run. Raise it.')
            for case in cases:
                self._mechanism(case).quorum(case["clients"])
                yield case

    def measure(self, case: Case, seed: int) -> Figures:
        clients, mechanism = case["clients"], self._mechanism(case)
        rng = np.random.default_rng(seed)
        lost = dropouts.draw(case["dropout_rate"], clients, rng)
        # The size of any noise barely changes what it costs, so any share of the budget will do.
        budget = (1, getattr(mechanism, "rho", 1) / 2) if mechanism.noisy else ()
        block = Block(case["length"], self.bits, *budget)
        vectors = {
            dropouts.client_name(i): Vector((block,), rng.bytes(block.nbytes))
            for i in range(clients)
        }
        # Helpers have served before, so their libraries are loaded and their records are made.
        records: dict[str, MutableMapping[str, bytes]] = {name: {} for name in mechanism.helpers}
        for name in mechanism.helpers:
            Simulation(mechanism, clients, records=records).party(name).introduce()

        stops = {dropouts.client_name(i): dropouts.worst_round(mechanism) for i in lost}
        meter = Parties(clients, self.network, seed).meter
        session = MeteredSimulation(meter, mechanism, clients, dropouts=stops, records=records)
        with meter.charging(SERVER):
            total = session.sum(vectors)
        if not mechanism.noisy:
            first, *rest = (vectors[name] for name in total.cohort)
            (expected,) = first.combine(vector.data for vector in rest).integers()
            if not np.array_equal(total.values[0], expected):
                raise ValueError("the mechanism's total is wrong. Run check_mechanism on it.")
        return {"bits": self.bits, "rounds": session.rounds, **meter.lap()}

    def _mechanism(self, case: Case) -> Mechanism:
        # Every rate gets the threshold of the highest, since nobody knows the rate beforehand.
        rate = max(self.dropout_rates) if case["varied"] == "dropout_rate" else 0
        table = self.mechanisms[case["mechanism"]]
        return dropouts.tolerant_mechanism(table, rate, case["clients"], self.network)
