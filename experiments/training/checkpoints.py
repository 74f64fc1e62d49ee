"""The state of one training after some rounds, kept so that a killed run can go on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from fedps.storage.files import write_atomically

VERSION = 2


class StoredArray(msgspec.Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    data: bytes

    def __post_init__(self) -> None:
        # msgspec reports what this raises as a fault in the file.
        self.values()

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        return cls(values.dtype.str, values.shape, values.tobytes())

    def values(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape).copy()


StoredState = dict[str, StoredArray]


def stored(state: Mapping[str, np.ndarray]) -> StoredState:
    return {name: StoredArray.of(values) for name, values in state.items()}


def restored(state: StoredState) -> dict[str, np.ndarray]:
    return {name: array.values() for name, array in state.items()}


class Checkpoint(msgspec.Struct):
    """Float32 `parameters` as little-endian bytes, and each finished round's results.

    `measures` has the metrics other than accuracy, and the costs of each round alone. `server`
    and `clients` hold the algorithm's state, and `averaging` that of the secure sum.
    """

    parameters: bytes
    accuracy: list[float]
    train_bytes: list[int]
    version: int = VERSION
    # JSON has no NaN, and holds it as null.
    measures: dict[str, list[float | None]] = {}
    server: StoredState = {}
    clients: dict[int, StoredState] = {}
    averaging: bytes = b""

    @property
    def weights(self) -> np.ndarray:
        return np.frombuffer(self.parameters, "<f4").copy()

    @property
    def history(self) -> dict[str, np.ndarray]:
        lists: dict[str, Any] = {"accuracy": self.accuracy, **self.measures}
        columns = {name: np.array(values, float) for name, values in lists.items() if values}
        return columns | {"train_bytes": np.array(self.train_bytes)}

    def add(self, parameters: np.ndarray, train_bytes: int, measures: Mapping[str, float]) -> None:
        self.parameters = parameters.astype("<f4").tobytes()
        # A checkpoint from an earlier release may lack a measure.
        unknown: list[float | None] = [None] * len(self.train_bytes)
        self.train_bytes.append(train_bytes)
        for name, value in measures.items():
            if name == "accuracy":
                self.accuracy.append(value)
            else:
                self.measures.setdefault(name, unknown.copy()).append(value)


def read(path: Path) -> Checkpoint | None:
    if not path.exists():
        return None
    try:
        checkpoint = msgspec.json.decode(path.read_bytes(), type=Checkpoint)
    except msgspec.DecodeError as error:
        raise ValueError(f"{path} is damaged ({error}). Delete it to train again.") from error
    if checkpoint.version == 1:
        # It is FedAvg's at 32 bits, which needs none of the state that later versions add.
        checkpoint.version = VERSION
    if checkpoint.version != VERSION:
        raise ValueError(f"{path} has version {checkpoint.version}. Upgrade FedPS, or delete it.")
    return checkpoint


def write(path: Path, checkpoint: Checkpoint) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, msgspec.json.encode(checkpoint))
