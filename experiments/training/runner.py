"""The parties' side of an algorithm: their state, and checks on all that its methods give."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import joblib
import numpy as np

from . import checkpoints
from .algorithms import Algorithm, Client, Server
from .checkpoints import Checkpoint

Arrays = dict[str, np.ndarray]


class Runner:
    """Calls an algorithm so that nothing passes between parties, or rounds, except as declared."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm, self._name = algorithm, type(algorithm).__name__
        self._attributes = joblib.hash(vars(algorithm))
        self._server: Arrays = {}
        self._clients: dict[int, Arrays] = {}
        self._pending: dict[int, Arrays] = {}

    def broadcast(self, server: Server, parameters: np.ndarray) -> list[np.ndarray]:
        server = replace(server, state=self._server)
        vectors = self._algorithm.broadcast(server, parameters.copy())
        self._server = self._as_arrays(server.state)
        return [each.astype(np.float32) for each in self._as_vectors("broadcast", vectors)]

    def update(
        self, number: int, client: Client, parameters: np.ndarray, received: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        client = replace(client, state=self._as_arrays(self._clients.get(number, {})))
        copies = [each.copy() for each in received]
        given = self._algorithm.update(client, parameters.copy(), copies)
        vectors = self._as_vectors("update", given)
        if not vectors:
            raise ValueError(f"{self._name}.update() must give at least one vector")
        if not len(client.y):
            return [np.zeros_like(each) for each in vectors]
        if client.state or number in self._clients:
            self._pending[number] = self._as_arrays(client.state)
        return vectors

    def step(
        self,
        server: Server,
        parameters: np.ndarray,
        means: Sequence[np.ndarray],
        counted: Collection[int],
    ) -> np.ndarray:
        """Ends the round. A client whose vectors were not `counted` keeps its earlier state."""
        self._clients.update({i: state for i, state in self._pending.items() if i in counted})
        self._pending = {}
        server = replace(server, state=self._server)
        after = self._algorithm.step(server, parameters.copy(), means)
        self._server = self._as_arrays(server.state)
        if np.shape(after) != parameters.shape:
            raise ValueError(f"{self._name}.step() must give {len(parameters)} flat parameters")
        if not (np.abs(after) <= np.finfo(np.float32).max).all():
            raise ValueError(
                f"training diverged at the server: {self._name}.step() gave a parameter that is "
                f"not finite. Lower the algorithm's rates."
            )
        if joblib.hash(vars(self._algorithm)) != self._attributes:
            raise ValueError(
                f"{self._name} changed its own attributes, which no party holds and no checkpoint "
                f"keeps. Put what changes in server.state or client.state."
            )
        return np.asarray(after, np.float32)

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.server = checkpoints.stored(self._server)
        checkpoint.clients = {i: checkpoints.stored(state) for i, state in self._clients.items()}

    def restore(self, checkpoint: Checkpoint) -> None:
        self._server = checkpoints.restored(checkpoint.server)
        self._clients = {i: checkpoints.restored(state) for i, state in checkpoint.clients.items()}

    def _as_vectors(self, method: str, given: Any) -> list[np.ndarray]:
        problem = f"{self._name}.{method}() must give a list of flat arrays of numbers"
        if not isinstance(given, list | tuple):
            raise ValueError(f"{problem}, and gave a {type(given).__name__}")
        vectors = [np.array(each) for each in given]
        for each in vectors:
            if each.ndim != 1 or not each.size or each.dtype.kind not in "biuf":
                raise ValueError(f"{problem}, and one has shape {each.shape} of {each.dtype}")
        return vectors

    def _as_arrays(self, state: Mapping[Any, Any]) -> Arrays:
        """A copy in the form that a checkpoint gives back, so that a resumed run rounds alike."""
        arrays = {name: np.array(value, order="C") for name, value in state.items()}
        for name, array in arrays.items():
            if not isinstance(name, str) or array.dtype.kind not in "biufc":
                raise ValueError(
                    f"{self._name} keeps {name!r} in its state, which must map text to numbers "
                    f"or arrays of numbers"
                )
        return arrays
