"""How well a model does on test rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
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
ON_PROBABILITIES, LOSSES = ("auc", "log_loss"), ("log_loss", "rmse")
_ALL = slice(None)


@dataclass(frozen=True)
class Examples:
    """Preprocessed rows: a C-ordered float32 matrix, and a class number or target for each row."""

    X: np.ndarray
    y: np.ndarray


class Outcome:
    """What a model makes of the test rows. It is asked once, and only for what the metrics read."""

    def __init__(self, model: Any, parameters: np.ndarray, test: Examples) -> None:
        self._model, self._parameters, self._X, self._y = model, parameters, test.X, test.y

    def scores(self, metrics: Sequence[str], rows: slice = _ALL) -> dict[str, float]:
        found = {}
        for name in metrics:
            output = self._chances if name in ON_PROBABILITIES else self._predicted
            found[name] = float(_METRICS[name](self._y[rows], output[rows]))
        return found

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
