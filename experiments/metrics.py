"""How well a model does on test rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pkgutil import resolve_name
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

LABELS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "log_loss": "log loss",
    "rmse": "RMSE",
}
LOSSES = ("log_loss", "rmse")
_ON_PROBABILITIES = ("auc", "log_loss")
_ALL = slice(None)


@dataclass(frozen=True)
class Examples:
    """Preprocessed rows: a C-ordered float32 matrix, and a class number or target for each row.

    A target is standardised: the label is `y * scale + mean`.
    """

    X: np.ndarray
    y: np.ndarray
    mean: float = 0.0
    scale: float = 1.0


def label(name: str) -> str:
    """A metric's name for an axis or a table. It imports nothing, as results come from anyone."""
    return LABELS.get(name) or name.rpartition(":")[2].replace("_", " ")


def needs_probabilities(name: str) -> bool:
    if name in LABELS:
        return name in _ON_PROBABILITIES
    return bool(getattr(_own_function(name), "needs_proba", False))


class Outcome:
    """What a model makes of the test rows. It is asked once, and only for what the metrics read."""

    def __init__(self, model: Any, parameters: np.ndarray, test: Examples) -> None:
        self._model, self._parameters, self._X, self._y = model, parameters, test.X, test.y
        self._mean, self._scale = test.mean, test.scale

    def scores(self, metrics: Sequence[str], rows: slice = _ALL) -> dict[str, float]:
        found = {}
        for name in metrics:
            output = self._chances if needs_probabilities(name) else self._predicted
            if name in _METRICS:
                found[name] = float(_METRICS[name](self._y[rows], output[rows]))
            else:
                found[name] = self._own_score(name, self._y[rows].copy(), output[rows].copy())
        return found

    def _own_score(self, name: str, y: np.ndarray, output: np.ndarray) -> float:
        if y.dtype.kind == "f":
            y, output = (each.astype(float) * self._scale + self._mean for each in (y, output))
        score = _own_function(name)(y, output)
        if not isinstance(score, Real):
            raise ValueError(f"the metric {name!r} must give one number, not {score!r:.60}")
        return float(score)

    @cached_property
    def _predicted(self) -> np.ndarray:
        predicted = np.asarray(self._model.predict(self._parameters.copy(), self._X))
        if predicted.shape != self._y.shape:
            raise ValueError(f"the model's predict() must give a value per row: {predicted.shape}")
        return predicted

    @cached_property
    def _chances(self) -> np.ndarray:
        chances = np.asarray(self._model.predict_proba(self._parameters.copy(), self._X))
        if chances.ndim != 2 or len(chances) != len(self._y) or chances.shape[1] <= self._y.max():
            raise ValueError(
                f"the model's predict_proba() must give a column per class: {chances.shape}"
            )
        return chances


def _own_function(name: str) -> Callable[[np.ndarray, np.ndarray], Any]:
    try:
        function = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"cannot use the metric {name!r}: {error}. Its module must be installed or on "
            f"PYTHONPATH."
        ) from error
    if not callable(function):
        raise ValueError(f"the metric {name!r} must be a function (y, predicted)")
    return function


def _balanced_accuracy(y: np.ndarray, predicted: np.ndarray) -> Any:
    sizes, right = np.bincount(y), np.bincount(y, predicted == y)
    return np.mean(right[sizes > 0] / sizes[sizes > 0])


def _auc(y: np.ndarray, chances: np.ndarray) -> Any:
    """The mean over the classes that occur, each against the rest. One class alone has none."""
    classes = np.unique(y)
    if len(classes) < 2:
        return np.nan
    classes = classes[1:] if chances.shape[1] == 2 else classes
    return np.mean([roc_auc_score(y == k, chances[:, k]) for k in classes])


def _log_loss(y: np.ndarray, chances: np.ndarray) -> Any:
    own = chances[np.arange(len(y)), y].astype(np.float64)
    return -np.log(np.maximum(own, np.finfo(np.float64).eps)).mean()


_METRICS: dict[str, Callable[[np.ndarray, np.ndarray], Any]] = {
    "accuracy": lambda y, predicted: np.mean(predicted == y),
    "balanced_accuracy": _balanced_accuracy,
    "auc": _auc,
    "log_loss": _log_loss,
    "rmse": lambda y, predicted: np.sqrt(np.mean((predicted - y) ** 2, dtype=float)),
}
