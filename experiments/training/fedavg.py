"""Federated averaging (McMahan et al., 2017), with clients weighted by their number of batches."""

import hashlib
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from privacy import Mechanism

from ..config import Training, stored_form
from ..metrics import Examples, Outcome
from ..network import Network
from . import checkpoints, dropouts
from .averaging import Averager
from .checkpoints import Checkpoint
from .models import MLP, build_model, model_fingerprint
from .parties import Parties
from .shards import Stream

_SECONDS_BETWEEN_CHECKPOINTS = 5


def training_mechanism(
    training: Training, clients: int, network: Network | None = None
) -> Mechanism:
    """The mechanism of one round, among the share of `clients` that it asks."""
    rate, asked = training.dropout_rate, training.asked(clients)
    mechanism = dropouts.tolerant_mechanism(training.privacy, rate, asked, network)
    if mechanism.noisy:
        raise ValueError(
            "FedAvg cannot add noise, as updates have no bounded sensitivity. "
            'Choose from plain, masking, committee, paillier, bfv, or an exact "module:Class".'
        )
    return mechanism


class FedAvg:
    """One training. A round depends only on the seed, its number and the parameters before it.

    With a `network`, each round's costs are recorded too. One class stands for regression.
    """

    def __init__(
        self,
        clients: list[Examples],
        test: Examples,
        n_classes: int,
        training: Training,
        learning_rate: float,
        seed: int,
        metrics: Sequence[str] = ("accuracy",),
        network: Network | None = None,
        parties: Parties | None = None,
    ) -> None:
        self._clients, self._test, self._n_classes = clients, test, n_classes
        self._training, self._learning_rate, self._seed = training, learning_rate, seed
        self._metrics, self._network = tuple(metrics), network
        self._model = build_model(training, test.X.shape[1], n_classes)
        parties = parties or Parties(len(clients), network, seed)
        self._meter = parties.meter
        batches = [-(-len(client.y) // training.batch_size) for client in clients]
        mechanism, opening = training_mechanism(training, len(clients), network), None
        if training.client_share < 1:
            # A threshold is set for the clients of one round.
            table = dropouts.without_threshold(training.privacy)
            opening = dropouts.tolerant_mechanism(table, 0, len(clients))
        self._averager = Averager(mechanism, batches, parties, opening)

    def start(self) -> np.ndarray:
        parameters = np.asarray(self._model.initial(Stream.START.rng(self._seed)), np.float32)
        if parameters.ndim != 1 or not parameters.size:
            raise ValueError(f"the model's initial() must give a flat array: {parameters.shape}")
        return parameters

    def round(self, parameters: np.ndarray, number: int) -> tuple[np.ndarray, int]:
        """The parameters after round `number`, and the bytes that all parties sent for it."""
        training, n_clients = self._training, len(self._clients)
        order = Stream.ASKED_CLIENTS.rng(self._seed, number).permutation(n_clients)
        asked = sorted(order[: training.asked(n_clients)].tolist())
        rng = Stream.TRAINING_DROPOUTS.rng(self._seed, number)
        lost = dropouts.draw(training.dropout_rate, len(asked), rng)
        updates = {}
        for place, client in enumerate(asked):
            name = dropouts.client_name(client)
            self._meter.carry(name, parameters.nbytes)
            if place not in lost:
                with self._meter.charging(name):
                    updates[client] = self._update(
                        parameters, number, self._clients[client], client
                    )
        mean, traffic = self._averager.mean(updates, asked)
        return (parameters + mean).astype(np.float32), traffic + len(asked) * parameters.nbytes

    def accuracy(self, parameters: np.ndarray) -> float:
        return Outcome(self._model, parameters, self._test).scores(["accuracy"])["accuracy"]

    def run(self, folder: Path) -> Checkpoint:
        """Train to the last round, going on from this training's checkpoint in `folder`.

        `outcome` is then the last model's.
        """
        path = folder / f"{self.digest()}.json"
        state = checkpoints.read(path) or Checkpoint(self.start().astype("<f4").tobytes(), [], [])
        self.outcome = Outcome(self._model, state.weights, self._test)
        if state.train_bytes:
            self._meter.lap()  # The checkpoint has the opening sum's costs already.
        if self._network and isinstance(self._model, MLP):
            # Compiling the kernel is no client's work.
            self._update(state.weights, 0, Examples(self._test.X[:1], self._test.y[:1]), 0)
        saved_at = time.monotonic()
        for number in range(len(state.train_bytes) + 1, self._training.rounds + 1):
            parameters, traffic = self.round(state.weights, number)
            before = state.train_bytes[-1] if state.train_bytes else self._averager.opening_bytes
            self.outcome = Outcome(self._model, parameters, self._test)
            measures = self.outcome.scores(self._metrics)
            state.add(parameters, before + traffic, measures | self._lap())
            is_due = time.monotonic() - saved_at >= _SECONDS_BETWEEN_CHECKPOINTS
            if is_due or number == self._training.rounds:
                checkpoints.write(path, state)
                saved_at = time.monotonic()
        return state

    def digest(self) -> str:
        """Names the checkpoint after every bit that the training reads.

        A run whose preprocessing came out differently, as with fresh noise, so starts again, and
        runs with identical inputs train once.
        """
        settings = stored_form(self._training) | {"learning_rate": self._learning_rate}
        del settings["learning_rates"]
        parts = [*self._clients, self._test]
        header = [settings, self._seed, self._n_classes, [part.X.shape for part in parts]]
        header.append(model_fingerprint(self._training))
        if self._network or self._metrics != ("accuracy",):
            header += [self._metrics, self._network]
        digest = hashlib.sha256(msgspec.json.encode(header, order="sorted"))
        for part in parts:
            digest.update(part.X.ravel().data)
            digest.update(part.y.data)
        return digest.hexdigest()[:32]

    def _lap(self) -> dict[str, float]:
        return self._meter.lap() if self._network else {}

    def _update(
        self, parameters: np.ndarray, number: int, examples: Examples, client: int
    ) -> np.ndarray:
        if not len(examples.y):
            return np.zeros_like(parameters)
        trained = self._model.train(
            parameters.copy(),
            examples.X,
            examples.y,
            epochs=self._training.epochs,
            batch_size=self._training.batch_size,
            learning_rate=self._learning_rate,
            rng=Stream.BATCHES.rng(self._seed, number, client),
        )
        if np.shape(trained) != parameters.shape:
            raise ValueError(f"the model's train() must give {len(parameters)} flat parameters")
        return trained - parameters
