"""FedAvg's weighted mean of updates, as a sum of integers under a privacy mechanism.

Plain takes the same path as the others, so the mechanism changes the traffic and never the model.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from privacy import Block, Mechanism, Vector
from privacy.simulation import SERVER

from ..network import MeteredSimulation
from .dropouts import client_name, worst_round
from .parties import Parties

# A client scales its update by its share of all batches, so the total is a mean and fits the same
# 32 bits as each term: 23 for the fraction, and the rest for the sign, this limit and rounding.
_SCALE, _LIMIT = 2.0**23, 255.0


class Averager:
    """Each round is a session of its own, with new keys and whichever clients answer.

    The opening sum covers all clients, under the mechanism `opening` if rounds ask only some.
    """

    def __init__(
        self,
        mechanism: Mechanism,
        batches: Sequence[int],
        parties: Parties | None = None,
        opening: Mechanism | None = None,
    ) -> None:
        self._mechanism, self._batches = mechanism, batches
        self._parties = parties or Parties(len(batches))
        block = Block(1, 64)
        counts = {i: Vector.of([block], [np.array([n])]) for i, n in enumerate(batches)}
        (total,), traffic = self._sum(opening or mechanism, counts, counts, patient=True)
        self._all_batches = int(total[0])
        self.opening_bytes = traffic + block.nbytes * len(batches)
        for name in self._parties.names:
            self._parties.meter.carry(name, block.nbytes)

    def mean(
        self, updates: Mapping[int, np.ndarray], asked: Iterable[int] | None = None
    ) -> tuple[np.ndarray, int]:
        """The mean of the updates by client number, and the bytes sent. Absent clients drop out."""
        vectors = {}
        for client, update in updates.items():
            with self._parties.meter.charging(client_name(client)):
                vectors[client] = self._encode(client, update)
        asked = range(len(self._batches)) if asked is None else asked
        (total, batches), traffic = self._sum(self._mechanism, vectors, asked)
        return total * (self._all_batches / _SCALE / max(int(batches[0]), 1)), traffic

    def _encode(self, client: int, update: np.ndarray) -> Vector:
        if not np.abs(update).max() <= _LIMIT:
            raise ValueError(
                f'training diverged at "{client_name(client)}": a parameter became NaN or moved '
                f"by more than {_LIMIT:g} in one round. Lower training.learning_rate."
            )
        batches = self._batches[client]
        scaled = update.astype(np.float64) * (_SCALE * batches / self._all_batches)
        slots = np.rint(scaled).astype("<i4").tobytes() + batches.to_bytes(4, "little")
        return Vector((Block(len(update), 32), Block(1, 32)), slots)

    def _sum(
        self,
        mechanism: Mechanism,
        vectors: Mapping[int, Vector],
        asked: Iterable[int],
        patient: bool = False,
    ) -> tuple[Sequence[np.ndarray], int]:
        meter, names = self._parties.meter, {i: client_name(i) for i in asked}
        lost = {name: worst_round(mechanism) for i, name in names.items() if i not in vectors}
        # A user's own mechanism may have helpers that keep something for good.
        records = {name: self._parties.records[name] for name in mechanism.helpers}
        session = MeteredSimulation(
            meter, mechanism, [*names.values()], patient=patient, dropouts=lost, records=records
        )
        with meter.charging(SERVER):
            total = session.sum({names[i]: vector for i, vector in vectors.items()})
        return total.values, sum(session.bytes_up.values()) + sum(session.bytes_down.values())
