"""The cost of one fit against the number of clients, and against the share that drop out."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from msgspec import Meta, field

from privacy import Mechanism

from ..config import Count, Rate, choose
from ..data.datasets import Dataset
from ..data.partitions import BY_SITE
from ..training import dropouts
from ..training.shards import Stream
from .base import Case, Columns, Figures, Study, Tables, estimator_of, select, split, timed_fit


class Scaling(Study, frozen=True, kw_only=True):
    """Dropouts are measured at `clients`. `most_clients` spares a mechanism the larger counts."""

    name: ClassVar[str] = "scaling"

    mechanisms: Tables
    client_counts: Annotated[tuple[Count, ...], Meta(min_length=1)]
    most_clients: dict[str, Count] = field(default_factory=dict)
    dropout_rates: tuple[Rate, ...] = ()
    columns: Columns = "numeric"
    preprocessor: dict[str, Any] = field(default_factory=lambda: {"use": "StandardScaler"})

    def cases(self, data: Dataset) -> Iterator[Case]:
        select(data, self.columns)
        estimator_of(self.preprocessor)
        if self.partition == BY_SITE:
            raise ValueError(f'"{BY_SITE}" fixes the number of clients. Choose another partition.')
        self.shards(data, self.seed, max(self.clients, *self.client_counts))
        for name in self.most_clients:
            choose("a key of most_clients", name, self.mechanisms)
        points = [("clients", clients, 0.0) for clients in self.client_counts]
        points += [("dropouts", self.clients, rate) for rate in self.dropout_rates]
        for varied, clients, rate in points:
            for name in self.mechanisms:
                case = {
                    "varied": varied,
                    "mechanism": name,
                    "clients": clients,
                    "dropout_rate": rate,
                }
                if clients <= self.most_clients.get(name, clients):
                    self._mechanism(case).quorum(clients)
                    yield case

    def measure(self, data: Dataset, case: Case, seed: int) -> Figures:
        clients, mechanism = case["clients"], self._mechanism(case)
        lost = dropouts.draw(case["dropout_rate"], clients, Stream.PREPROCESSING_DROPOUTS.rng(seed))
        return timed_fit(
            split(select(data, self.columns), self.shards(data, seed, clients)),
            estimator_of(self.preprocessor),
            privacy=mechanism,
            search=self.search,
            dropouts={dropouts.client_name(i): dropouts.worst_round(mechanism) for i in lost},
        )[1]

    def _mechanism(self, case: Case) -> Mechanism:
        # Every rate gets the threshold of the highest, since nobody knows the rate beforehand.
        rate = max(self.dropout_rates) if case["varied"] == "dropouts" else 0
        table = self.mechanisms[case["mechanism"]]
        return dropouts.tolerant_mechanism(table, rate, case["clients"])
