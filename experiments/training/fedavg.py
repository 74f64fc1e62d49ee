"""The rounds of FedAvg, or of another algorithm that averages what clients send."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from privacy.simulation import SERVER

from ..config import Training, stored_form
from ..metrics import Examples, Outcome
from ..network import UPLOAD, Network
from . import algorithms, checkpoints, dropouts
from .algorithms import Client, Server
from .averaging import build_averager
from .checkpoints import Checkpoint
from .models import MLP, build_model, model_fingerprint
from .parties import Parties
from .runner import Runner
from .shards import Stream

_SECONDS_BETWEEN_CHECKPOINTS = 5


class FedAvg:
    """One training. A round depends only on the seed, its number and what a checkpoint holds.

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
        algorithm = algorithms.build(training)
        self._runner = Runner(algorithm)
        self._model = build_model(training, test.X.shape[1], n_classes, algorithm.optimizer)
        parties = parties or Parties(len(clients), network, seed)
        self._meter = parties.meter
        batches = [-(-len(client.y) // training.batch_size) for client in clients]
        self._averager = build_averager(training, batches, parties, seed, network)

    def start(self) -> np.ndarray:
        parameters = np.asarray(self._model.initial(Stream.START.rng(self._seed)), np.float32)
        if parameters.ndim != 1 or not parameters.size:
            raise ValueError(f"the model's initial() must give a flat array: {parameters.shape}")
        return parameters

    def round(self, parameters: np.ndarray, number: int) -> tuple[np.ndarray, int]:
        """The parameters after round `number`, and the bytes that all parties sent for it."""
        asked = self._averager.asked(number)
        rng = Stream.TRAINING_DROPOUTS.rng(self._seed, number)
        lost = dropouts.draw(self._training.dropout_rate, len(asked), rng)
        server = Server({}, number, Stream.SERVER_STEP.rng(self._seed, number))
        with self._meter.charging(SERVER):
            extras = self._runner.broadcast(server, parameters)
        download = sum(vector.nbytes for vector in (parameters, *extras))

        updates = {}
        for place, i in enumerate(asked):
            name = dropouts.client_name(i)
            self._meter.carry(name, download)
            if place not in lost:
                client = self._client(self._clients[i], number, i)
                with self._meter.charging(name):
                    updates[i] = self._runner.update(i, client, parameters, extras)

        means = self._averager.means(updates, asked, number)
        with self._meter.charging(SERVER):
            server = replace(server, share=means.share)
            parameters = self._runner.step(server, parameters, means.values, means.counted)
        return parameters, len(asked) * download + means.bytes_up + means.bytes_down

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
            self._resume(state)
        if self._network and isinstance(self._model, MLP):
            # Compiling the kernel is no client's work.
            self._client(Examples(self._test.X[:1], self._test.y[:1]), 0, 0).train(state.weights)
        saved_at = time.monotonic()
        for number in range(len(state.train_bytes) + 1, self._training.rounds + 1):
            parameters, traffic = self.round(state.weights, number)
            before = state.train_bytes[-1] if state.train_bytes else self._averager.opening_bytes
            self.outcome = Outcome(self._model, parameters, self._test)
            state.add(parameters, before + traffic, self._measures())
            is_due = time.monotonic() - saved_at >= _SECONDS_BETWEEN_CHECKPOINTS
            if is_due or number == self._training.rounds:
                self._save(path, state)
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

    def _measures(self) -> dict[str, float]:
        """The last round's scores and costs."""
        measures = self.outcome.scores(self._metrics) | {UPLOAD: self._meter.upload_lap()}
        if self._network:
            measures |= self._meter.lap()
        epsilon = self._averager.epsilon()
        if epsilon is not None:
            measures["total_epsilon"] = epsilon
        return measures

    def _client(self, examples: Examples, number: int, client: int) -> Client:
        return Client(
            state={},
            round=number,
            rng=Stream.BATCHES.rng(self._seed, number, client),
            X=examples.X,
            y=examples.y,
            model=self._model,
            epochs=self._training.epochs,
            batch_size=self._training.batch_size,
            learning_rate=self._learning_rate,
        )

    def _resume(self, checkpoint: Checkpoint) -> None:
        self._runner.restore(checkpoint)
        self._averager.restore(checkpoint.averaging)
        # The checkpoint has the opening sum's costs already.
        self._meter.lap()
        self._meter.upload_lap()

    def _save(self, path: Path, checkpoint: Checkpoint) -> None:
        self._runner.save(checkpoint)
        checkpoint.averaging = self._averager.state()
        if len(checkpoint.train_bytes) == self._training.rounds:
            # No round is left to read these, and each may be as large as the model.
            checkpoint.clients = {}
        checkpoints.write(path, checkpoint)
