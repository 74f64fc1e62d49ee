"""The state of one training after some rounds, kept so that a killed run can go on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from fedps.storage.files import write_atomically

VERSION = 1


class Checkpoint(msgspec.Struct):
    """Float32 `parameters` as little-endian bytes, and each finished round's results.

    `measures` has the metrics other than accuracy, and the costs of each round alone.
    """

    parameters: bytes
    accuracy: list[float]
    train_bytes: list[int]
    version: int = VERSION
    # JSON has no NaN, and holds it as null.
    measures: dict[str, list[float | None]] = {}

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
        self.train_bytes.append(train_bytes)
        for name, value in measures.items():
            if name == "accuracy":
                self.accuracy.append(value)
            else:
                self.measures.setdefault(name, []).append(value)


def read(path: Path) -> Checkpoint | None:
    if not path.exists():
        return None
    try:
        checkpoint = msgspec.json.decode(path.read_bytes(), type=Checkpoint)
    except msgspec.DecodeError as error:
        raise ValueError(f"{path} is damaged ({error}). Delete it to train again.") from error
    if checkpoint.version != VERSION:
        raise ValueError(f"{path} has version {checkpoint.version}. Upgrade FedPS, or delete it.")
    return checkpoint


def write(path: Path, checkpoint: Checkpoint) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, msgspec.json.encode(checkpoint))
