"""The error of a StandardScaler under differential privacy, and the accuracy of FedAvg after it."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta, field
from sklearn.preprocessing import StandardScaler

from privacy import DifferentialPrivacy, from_config

from ..config import Positive, Share
from ..data.datasets import Dataset, text_columns
from ..metrics import Examples
from ..training import algorithms
from ..training.averaging import training_mechanism
from ..training.fedavg import FedAvg
from .base import Case, Figures, Study, Tables, select, split, timed_fit

# Scalings that spend no budget. "bounds alone" takes each column as uniform between its bounds.
BASELINES = ("exact", "bounds alone", "unscaled")


class Epsilon(Study, frozen=True, kw_only=True):
    """The columns in `bounds` are scaled, and the model takes the others as they are."""

    name: ClassVar[str] = "epsilon"

    epsilons: Annotated[tuple[Positive, ...], Meta(min_length=1)]
    delta: Share = 1e-6
    over: Tables
    bounds: Annotated[dict[str, tuple[float, float]], Meta(min_length=1)]
    training: dict[str, Any] = field(default_factory=dict)

    def cases(self, data: Dataset) -> Iterator[Case]:
        if text_columns(data.X) or data.X.isna().any(axis=None):
            raise ValueError("this study needs numbers with no missing values, such as cover's")
        for name, spread in select(data, tuple(self.bounds)).std().items():
            if not spread:
                raise ValueError(f'column "{name}" is constant. Leave it out of bounds.')
        training_mechanism(self.experiment(training=self.training).training, self.clients)
        for method in self.over:
            for epsilon in self.epsilons:
                self._privacy(method, epsilon).quorum(self.clients)
                yield {"method": method, "epsilon": epsilon}
        for method in BASELINES:
            yield {"method": method, "epsilon": None}

    def measure(self, data: Dataset, case: Case, seed: int) -> Figures:
        shards, chosen = self.shards(data, seed), select(data, tuple(self.bounds))
        pooled = chosen.to_numpy()[np.concatenate(shards.train)]
        true_mean, true_scale = pooled.mean(axis=0), pooled.std(axis=0)
        mean, scale = self._scaling(split(chosen, shards), case)

        X = data.X.assign(**((chosen - mean) / scale)).to_numpy(np.float32)
        *clients, test = (
            Examples(np.ascontiguousarray(X[rows]), data.y[rows])
            for rows in (*shards.train, np.concatenate(shards.test))
        )
        training = self.experiment(training=self.training).training
        approach = "none" if case == {"method": "unscaled", "epsilon": None} else "federated"
        rate = algorithms.learning_rate(training, self.partition, approach)
        fedavg = FedAvg(clients, test, data.n_classes, training, rate, seed)
        parameters = fedavg.start()
        for number in range(1, training.rounds + 1):
            parameters, _ = fedavg.round(parameters, number)
        return {
            "clients": self.clients,
            "rows": len(pooled),
            "mean_error": _root_mean_square((mean - true_mean) / true_scale),
            "scale_error": _root_mean_square(scale / true_scale - 1),
            "training_rounds": training.rounds,
            "accuracy": fedavg.accuracy(parameters),
        }

    def _privacy(self, method: str, epsilon: float) -> DifferentialPrivacy:
        over = from_config(self.over[method])
        return DifferentialPrivacy(epsilon, self.delta, bounds=self.bounds, over=over)

    def _scaling(self, parts: list[Any], case: Case) -> tuple[np.ndarray, np.ndarray]:
        method, epsilon = case["method"], case["epsilon"]
        if epsilon is not None or method == "exact":
            privacy = None if epsilon is None else self._privacy(method, epsilon)
            fitted, _ = timed_fit(parts, StandardScaler(), privacy=privacy)
            return fitted.mean_, fitted.scale_
        low, high = np.transpose(list(self.bounds.values()))
        if method == "bounds alone":
            return (low + high) / 2, (high - low) / np.sqrt(12)
        return np.zeros_like(low), np.ones_like(low)


def _root_mean_square(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))
