"""The models that FedAvg trains, and the interface for bringing another."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pkgutil import resolve_name
from typing import Any, Protocol, Self

import numpy as np
from scipy.special import softmax

from ..config import Training
from ..own_code import code_fingerprint

# Rows scored at a time: enough to keep BLAS busy, few enough to stay in the cache.
_PREDICTION_BATCH = 1024


@dataclass(frozen=True)
class Correction:
    """What an algorithm adds to each batch's gradient. Call it with the current parameters."""

    anchor: np.ndarray
    mu: float
    shift: np.ndarray

    @classmethod
    def of(cls, start: np.ndarray, mu: float, shift: np.ndarray | None) -> Self:
        shift = np.zeros_like(start) if shift is None else np.asarray(shift, np.float32)
        if shift.shape != start.shape:
            raise ValueError(f"shift needs the parameters' shape, {start.shape}: {shift.shape}")
        # A model may train in place on the array that it starts from.
        return cls(start.copy(), float(mu), shift)

    def __call__(self, parameters: np.ndarray) -> np.ndarray:
        return self.mu * (parameters - self.anchor) + self.shift


class Model(Protocol):
    """A classifier whose whole state is one flat float array, which FedAvg averages.

    A class needs only these methods, and no base. It is built as
    `Class(n_features, n_classes, **options)`, with `options` from `[training]`. `X` is a float32
    matrix, and `y` holds class numbers from 0. For regression `n_classes` is 1, and `y` is the
    standardised target. AUC and log loss also need `predict_proba(parameters, X)`.

    FedProx and SCAFFOLD need `train` to take the keyword `correction=None`. Where that is given,
    add `correction(parameters)` to each batch's gradient. SCAFFOLD also assumes plain SGD, with
    one step for each batch.
    """

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """The parameters before the first round."""

    def train(
        self,
        parameters: np.ndarray,
        X: np.ndarray,
        y: np.ndarray,
        *,
        epochs: int,
        batch_size: int,
        learning_rate: float,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """The parameters after one client's training."""

    def predict(self, parameters: np.ndarray, X: np.ndarray) -> np.ndarray:
        """A class number, or a target, for each row."""


class MLP:
    """A ReLU network under SGD, or under Adam, which starts afresh at each call of `train`.

    With no hidden layers it is multinomial logistic regression, or with one output linear.
    """

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        hidden: Sequence[int] = (128, 64),
        optimizer: str = "adam",
    ) -> None:
        self._uses_adam, self._regresses = optimizer == "adam", n_classes == 1
        self.widths = np.array([n_features, *hidden, n_classes], np.int64)
        self.size = int(sum((n_in + 1) * n_out for n_in, n_out in pairwise(self.widths)))

    def layers(self, parameters: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Views of each layer's (inputs, outputs) weights and its biases."""
        start = 0
        for n_in, n_out in pairwise(self.widths):
            block = parameters[start : start + (n_in + 1) * n_out].reshape(n_in + 1, n_out)
            yield block[:-1], block[-1]
            start += block.size

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        blocks = [
            rng.uniform(-1, 1, (n_in + 1) * n_out) / np.sqrt(n_in)
            for n_in, n_out in pairwise(self.widths)
        ]
        return np.concatenate(blocks).astype(np.float32)

    def train(
        self,
        parameters: np.ndarray,
        X: np.ndarray,
        y: np.ndarray,
        *,
        epochs: int,
        batch_size: int,
        learning_rate: float,
        rng: np.random.Generator,
        correction: Correction | None = None,
    ) -> np.ndarray:
        # Importing numba takes a second, which commands that do not train should not pay.
        from .kernels import train_epoch

        X = np.require(X, np.float32, ["C", "W"])
        y = np.asarray(y, np.float32 if self._regresses else np.int64)
        # The kernel checks no index.
        is_stray = not self._regresses and ((y < 0) | (y >= self.widths[-1])).any()
        if X.shape != (len(y), self.widths[0]) or is_stray:
            raise ValueError(
                f"expected {self.widths[0]} columns and a label below {self.widths[-1]} per row"
            )
        terms, mu = np.empty((2, 0), np.float32), 0.0
        if correction is not None:
            terms, mu = np.empty((2, self.size), np.float32), correction.mu
            terms[0], terms[1] = correction.anchor, correction.shift
        batch_size = max(1, min(batch_size, len(y)))
        state = _aligned_zeros(4, self.size)
        scratch = _aligned_zeros(2, batch_size * int(self.widths.sum()))
        state[0, : self.size] = parameters
        batches, rate = -(-len(y) // batch_size), float(learning_rate)
        for epoch in range(epochs):
            order = rng.permutation(len(y))
            pace = batch_size, rate, epoch * batches
            rule = self._uses_adam, terms, mu
            train_epoch(state, self.widths, X, y[order], order, *pace, scratch, *rule)
        return state[0, : self.size].copy()

    def predict(self, parameters: np.ndarray, X: np.ndarray) -> np.ndarray:
        outputs = self._outputs(parameters, X)
        return outputs[:, 0] if self._regresses else outputs.argmax(axis=1)

    def predict_proba(self, parameters: np.ndarray, X: np.ndarray) -> np.ndarray:
        return softmax(self._outputs(parameters, X).astype(np.float64), axis=1)

    def _outputs(self, parameters: np.ndarray, X: np.ndarray) -> np.ndarray:
        outputs = np.empty((len(X), self.widths[-1]), np.result_type(X, parameters))
        for start in range(0, len(X), _PREDICTION_BATCH):
            units = X[start : start + _PREDICTION_BATCH]
            for depth, (weights, bias) in enumerate(self.layers(parameters)):
                units = (np.maximum(units, 0, out=units) if depth else units) @ weights
                units += bias
            outputs[start : start + _PREDICTION_BATCH] = units
        return outputs


def model_class(training: Training) -> Any:
    """The class that `training.model` names, checked against `Model` and the options."""
    if ":" not in training.model:
        return MLP
    try:
        found = resolve_name(training.model)
        inspect.signature(found).bind(1, 2, **training.options)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise ValueError(
            f"cannot use the model {training.model!r}: {error}. Its module must be installed or on "
            f"PYTHONPATH, and it must take (n_features, n_classes, **training.options)."
        ) from error
    if missing := [name for name in ("initial", "train", "predict") if not hasattr(found, name)]:
        raise ValueError(f"the model {training.model!r} lacks the methods {', '.join(missing)}")
    return found


def model_fingerprint(training: Training) -> str:
    """A digest of the module of a researcher's model, so that an edit never meets old results."""
    return code_fingerprint(model_class(training)) if ":" in training.model else ""


def build_model(
    training: Training, n_features: int, n_classes: int, optimizer: str | None = None
) -> Model:
    """`optimizer` is the one that the algorithm needs, if any."""
    if ":" not in training.model:
        return MLP(n_features, n_classes, training.layers, optimizer or training.optimizer)
    return model_class(training)(n_features, n_classes, **training.options)


def _aligned_zeros(rows: int, length: int) -> np.ndarray:
    """Float32 rows of at least `length` that each start a 64-byte cache line."""
    padded = -(-length // 16) * 16
    memory = np.zeros(rows * padded + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + rows * padded].reshape(rows, padded)
