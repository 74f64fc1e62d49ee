"""FedAvg's weighted mean of updates, as a sum of integers under a privacy mechanism.

Plain takes the same path as the others, so the mechanism changes the traffic and never the model.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from privacy import Block, Mechanism, Simulation, Vector

from .dropouts import client_name, worst_round

# A client scales its update by its share of all batches, so the total is a mean and fits the same
# 32 bits as each term: 23 for the fraction, and the rest for the sign, this limit and rounding.
_SCALE, _LIMIT = 2.0**23, 255.0


class Averager:
    """Each round is a session of its own, with new keys and whichever clients answer."""

    def __init__(self, mechanism: Mechanism, batches: Sequence[int]) -> None:
        self._mechanism, self._batches = mechanism, batches
        # What helpers keep for good, such as a Paillier key.
        self._records: dict[str, dict[str, bytes]] = {name: {} for name in mechanism.helpers}
        block = Block(1, 64)
        counts = {i: Vector.of([block], [np.array([n])]) for i, n in enumerate(batches)}
        (total,), traffic = self._sum(counts)
        self._all_batches = int(total[0])
        self.opening_bytes = traffic + block.nbytes * len(batches)

    def mean(self, updates: Mapping[int, np.ndarray]) -> tuple[np.ndarray, int]:
        """The mean of the updates by client number, and the bytes sent. Absent clients drop out."""
        (total, batches), traffic = self._sum({i: self._encode(i, u) for i, u in updates.items()})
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

    def _sum(self, vectors: Mapping[int, Vector]) -> tuple[Sequence[np.ndarray], int]:
        clients = range(len(self._batches))
        lost = {client_name(i): worst_round(self._mechanism) for i in clients if i not in vectors}
        names = [client_name(i) for i in clients]
        session = Simulation(self._mechanism, names, dropouts=lost, records=self._records)
        total = session.sum({client_name(i): vector for i, vector in vectors.items()})
        return total.values, sum(session.bytes_up.values()) + sum(session.bytes_down.values())
