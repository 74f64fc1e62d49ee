"""The mean of what clients send in a round, as a sum of integers under a privacy mechanism.

Plain takes the same path as the others, so the mechanism changes the traffic and never the model.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from privacy import Block, DifferentialPrivacy, Mechanism, Total, Vector
from privacy.simulation import SERVER

from ..config import Training
from ..network import MeteredSimulation, Network
from . import dropouts
from .client_dp import CentralNoise, DistributedNoise
from .compression import FULL_BITS, Plan, build_compressor, decoded, encoded, step_for
from .dropouts import client_name, worst_round
from .parties import Parties
from .shards import Stream

# A client scales its update by its share of all batches, so the total is a mean and fits the same
# 32 bits as each term: 23 for the fraction, and the rest for the sign, this limit and rounding.
_SCALE, _LIMIT = 2.0**23, 255.0
_BATCHES = Block(1, 32)
# The spread of fewer values says too little about the next round's.
_SHORTEST_COMPRESSED = 8
_DEFAULT_CLIP = 1.0

Sent = Mapping[int, Sequence[np.ndarray]]


class Means(NamedTuple):
    """One round's means, over the `counted` clients, who hold `share` of all clients' weight."""

    values: list[np.ndarray]
    counted: set[int]
    share: float
    bytes_up: int
    bytes_down: int


class _Sum(NamedTuple):
    total: Total
    counted: set[int]
    bytes_up: int
    bytes_down: int


class _State(msgspec.Struct):
    steps: list[float]
    records: dict[str, dict[str, bytes]]


def training_mechanism(
    training: Training, clients: int, network: Network | None = None
) -> Mechanism:
    """The mechanism of one round, among the share of `clients` that it asks."""
    rate, asked = training.dropout_rate, training.asked(clients)
    mechanism = dropouts.tolerant_mechanism(training.privacy, rate, asked, network)
    build_compressor(training)
    if training.unit == "client":
        if not isinstance(mechanism, DifferentialPrivacy):
            raise ValueError(
                'training.unit = "client" says what ε protects, so it needs the mechanism "dp" '
                "in training.privacy. Set that, or remove the unit."
            )
        if training.compressor is not None:
            raise ValueError(
                "client-level DP must bound the norm of what a client sends, and so rotates and "
                "rounds by itself. Remove training.compressor; training.bits still applies."
            )
    elif training.noise == "central":
        raise ValueError('training.noise = "central" needs training.unit = "client"')
    elif mechanism.noisy:
        raise ValueError(
            "FedAvg cannot add noise for a row, as updates have no bounded sensitivity to one. "
            'Set training.unit = "client", or choose from plain, masking, committee, paillier, '
            'bfv, or an exact "module:Class".'
        )
    return mechanism


def build_averager(
    training: Training,
    batches: Sequence[int],
    parties: Parties,
    seed: int,
    network: Network | None = None,
) -> "BaseAverager":
    mechanism, opening = training_mechanism(training, len(batches), network), None
    if isinstance(mechanism, DifferentialPrivacy):
        return PrivateAverager(mechanism, parties, training, seed)
    if training.client_share < 1:
        # A threshold is set for the clients of one round.
        table = dropouts.without_threshold(training.privacy)
        opening = dropouts.tolerant_mechanism(table, 0, len(batches))
    return Averager(mechanism, batches, parties, opening, training, seed)


class BaseAverager(ABC):
    """Each round is a session of its own, with new keys and whichever clients answer."""

    opening_bytes = 0

    def __init__(self, parties: Parties, training: Training, seed: int) -> None:
        self._parties, self._training, self._seed = parties, training, seed
        self._records = parties.records
        self._steps: list[float] = []

    @abstractmethod
    def means(self, sent: Sent, asked: Collection[int], number: int) -> Means:
        """The mean of each vector that clients have `sent` in a round. Absent clients drop out."""

    def asked(self, number: int) -> list[int]:
        """The clients that round `number` asks."""
        n_clients = len(self._parties.names)
        order = Stream.ASKED_CLIENTS.rng(self._seed, number).permutation(n_clients)
        return sorted(order[: self._training.asked(n_clients)].tolist())

    def epsilon(self) -> float | None:
        """Under client-level DP, the largest ε that any client's record shows."""
        return None

    def state(self) -> bytes:
        """What later rounds depend on, for a checkpoint."""
        records = {name: kept for name, kept in self._records.items() if kept}
        return msgspec.msgpack.encode(_State(self._steps, records))

    def restore(self, state: bytes) -> None:
        if not state:
            return
        try:
            stored = msgspec.msgpack.decode(state, type=_State)
        except msgspec.DecodeError as error:
            raise ValueError(
                f"a checkpoint is damaged ({error}). Delete it to train again."
            ) from error
        self._steps = stored.steps
        self._records.update(stored.records)

    def _sum(
        self,
        mechanism: Mechanism,
        vectors: Mapping[int, Vector],
        asked: Collection[int],
        patient: bool = False,
    ) -> _Sum:
        meter, names = self._parties.meter, {i: client_name(i) for i in asked}
        lost = {name: worst_round(mechanism) for i, name in names.items() if i not in vectors}
        records = {name: self._records[name] for name in (*names.values(), *mechanism.helpers)}
        session = MeteredSimulation(
            meter, mechanism, [*names.values()], patient=patient, dropouts=lost, records=records
        )
        with meter.charging(SERVER):
            total = session.sum({names[i]: vector for i, vector in vectors.items()})
        cohort = set(total.cohort)
        counted = {i for i, name in names.items() if name in cohort}
        traffic = sum(session.bytes_up.values()), sum(session.bytes_down.values())
        return _Sum(total, counted, *traffic)

    def _announce(self, asked: Collection[int], n_bytes: int) -> int:
        """Count a message from the server to each of these clients."""
        for client in asked:
            self._parties.meter.carry(client_name(client), n_bytes)
        return n_bytes * len(asked)


class Averager(BaseAverager):
    """Means weighted by clients' numbers of batches, and compressed if `training` says so.

    The opening sum covers all clients, under the mechanism `opening` if rounds ask only some.
    """

    def __init__(
        self,
        mechanism: Mechanism,
        batches: Sequence[int],
        parties: Parties | None = None,
        opening: Mechanism | None = None,
        training: Training | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(parties or Parties(len(batches)), training or Training(), seed)
        self._mechanism, self._batches = mechanism, batches
        self._compressor = build_compressor(self._training)
        block = Block(1, 64)
        counts = {i: Vector.of([block], [np.array([n])]) for i, n in enumerate(batches)}
        opened = self._sum(opening or mechanism, counts, counts, patient=True)
        self._all_batches = int(opened.total.values[0][0])
        bytes_down = opened.bytes_down + self._announce(counts, block.nbytes)
        self.opening_bytes = opened.bytes_up + bytes_down

    def means(self, sent: Sent, asked: Collection[int], number: int) -> Means:
        meter = self._parties.meter
        plans = self._plans(_lengths(sent), len(asked), number)
        # Each step travels as a float64.
        announced = self._announce(asked, 8 * sum(plan is not None for plan in plans))
        vectors = {}
        for client, updates in sent.items():
            with meter.charging(client_name(client)):
                vectors[client] = self._encode(client, updates, plans, number)
        if len({vector.blocks for vector in vectors.values()}) > 1:
            raise ValueError(
                "the compressor's encode() must give equally many integers at every client"
            )
        summed = self._sum(self._mechanism, vectors, asked)

        *integers, (batches,) = summed.total.values
        with meter.charging(SERVER):
            totals = list(map(self._decode, integers, plans))
            if self._compressor is not None:
                self._steps = [step_for(total, self._training.bits) for total in totals]
        values = [total * (self._all_batches / max(int(batches), 1)) for total in totals]
        share = int(batches) / self._all_batches
        return Means(values, summed.counted, share, summed.bytes_up, summed.bytes_down + announced)

    def _plans(self, lengths: Sequence[int], n_clients: int, number: int) -> list[Plan | None]:
        """A vector has no plan, and travels at full width, until a total has shown its spread."""
        steps = self._steps if len(self._steps) == len(lengths) else [0.0] * len(lengths)
        plans: list[Plan | None] = []
        for place, (length, step) in enumerate(zip(lengths, steps, strict=True)):
            if step > 0 and length >= _SHORTEST_COMPRESSED:
                bits = self._training.bits
                plans.append(Plan(length, bits, step, n_clients, self._seed, (number, place)))
            else:
                plans.append(None)
        return plans

    def _encode(
        self, client: int, updates: Sequence[np.ndarray], plans: Sequence[Plan | None], number: int
    ) -> Vector:
        batches = self._batches[client]
        blocks, parts = [], []
        for place, (update, plan) in enumerate(zip(updates, plans, strict=True)):
            _check_moved(client, update)
            if plan is None or self._compressor is None:
                scaled = update.astype(np.float64) * (_SCALE * batches / self._all_batches)
                blocks.append(Block(len(update), FULL_BITS))
                parts.append(np.rint(scaled).astype("<i4").tobytes())
            else:
                weighted = update.astype(np.float64) * (batches / self._all_batches)
                rng = Stream.ROUNDING.rng(self._seed, number, place, client)
                integers = encoded(self._compressor, weighted, plan, rng)
                blocks.append(Block(len(integers), plan.bits, compact=True))
                parts.append(Vector.of(blocks[-1:], [integers]).data)
        return Vector((*blocks, _BATCHES), b"".join(parts) + batches.to_bytes(4, "little"))

    def _decode(self, total: np.ndarray, plan: Plan | None) -> np.ndarray:
        if plan is None or self._compressor is None:
            return total / _SCALE
        return decoded(self._compressor, total, plan)


class PrivateAverager(BaseAverager):
    """Means under client-level DP. Weights are equal, and no client tells its number of rows.

    All the vectors that a client sends are clipped as one.
    """

    def __init__(
        self, dp: DifferentialPrivacy, parties: Parties, training: Training, seed: int
    ) -> None:
        super().__init__(parties, training, seed)
        self._dp = dp
        # What preprocessing has spent protects a row, and cannot be added to this.
        self._records = defaultdict(dict)
        # The server sees who takes part, so a round costs those in it the same, however few.
        rounds = range(1, training.rounds + 1)
        times_asked = Counter(client for number in rounds for client in self.asked(number))
        self._rho = dp.rho / max(times_asked.values())
        self._noises: dict[tuple[int, int], DistributedNoise | CentralNoise] = {}

    def means(self, sent: Sent, asked: Collection[int], number: int) -> Means:
        meter, lengths = self._parties.meter, _lengths(sent)
        noise = self._noise_for(sum(lengths), len(asked))
        plan = Plan(sum(lengths), noise.block.bits, noise.step, len(asked), self._seed, (number, 0))
        vectors = {}
        for client, updates in sent.items():
            with meter.charging(client_name(client)):
                update = np.concatenate(updates, dtype=np.float64)
                rng = Stream.ROUNDING.rng(self._seed, number, 0, client)
                vectors[client] = noise.encode(update, plan, rng)
        summed = self._sum(noise.mechanism, vectors, asked)
        with meter.charging(SERVER):
            mean = noise.decode(summed.total, plan, self._records) / len(summed.counted)
        values = np.split(mean, np.cumsum(lengths)[:-1])
        share = len(summed.counted) / len(self._parties.names)
        return Means(values, summed.counted, share, summed.bytes_up, summed.bytes_down)

    def epsilon(self) -> float:
        spent = [self._dp.spent(self._records[name]) for name in self._parties.names]
        return self._dp.epsilon_of(max(spent))

    def _noise_for(self, length: int, n_clients: int) -> DistributedNoise | CentralNoise:
        if (length, n_clients) not in self._noises:
            training = self._training
            terms = self._dp, self._rho, training.clip or _DEFAULT_CLIP, length
            if training.noise == "central":
                self._noises[length, n_clients] = CentralNoise(*terms, n_clients)
            else:
                self._noises[length, n_clients] = DistributedNoise(*terms, training.bits, n_clients)
        return self._noises[length, n_clients]


def _lengths(sent: Sent) -> tuple[int, ...]:
    shapes = {tuple(map(len, vectors)) for vectors in sent.values()}
    if len(shapes) != 1:
        raise ValueError("in one round, all clients must send vectors of the same lengths")
    return shapes.pop()


def _check_moved(client: int, update: np.ndarray) -> None:
    if not np.abs(update).max(initial=0) <= _LIMIT:
        raise ValueError(
            f'training diverged at "{client_name(client)}": a parameter became NaN or moved '
            f"by more than {_LIMIT:g} in one round. Lower training.learning_rate."
        )
