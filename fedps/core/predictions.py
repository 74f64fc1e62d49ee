"""A fitted model's predictions at a client, each from its own row alone.

A dense matrix product rounds a row differently as the number of rows changes, and a model could
turn that into another class. So linear models and networks run on sparse products, which do not.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, softmax
from sklearn.base import is_classifier, is_regressor
from sklearn.linear_model import BayesianRidge, LinearRegression, LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline

from fedps.registry import is_passive

_LINEAR = (BayesianRidge, LinearRegression, LogisticRegression, Ridge)
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": np.asarray,
    "logistic": expit,
    "relu": lambda values: np.maximum(values, 0),
    "tanh": np.tanh,
}
_BLOCK_ROWS = 4096


def model_in(estimator: Any) -> Any:
    """The classifier or regressor that an estimator is, or ends with; or else None."""
    while isinstance(estimator, Pipeline) and estimator.steps:
        estimator = estimator.steps[-1][1]
    if is_passive(estimator) or isinstance(estimator, Pipeline):
        return None
    return estimator if is_classifier(estimator) or is_regressor(estimator) else None


def has_layers(model: Any) -> bool:
    return type(model) in (*_LINEAR, MLPClassifier)


def forward(model: Any, X: Any, probabilities: bool) -> np.ndarray:
    """A row of values, of probabilities or of the class's place, for each row of numbers."""
    X = X.tocsr() if sp.issparse(X) else X
    starts = range(0, max(X.shape[0], 1), _BLOCK_ROWS)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        output = np.vstack([_last_layer(model, X[i : i + _BLOCK_ROWS]) for i in starts])
        if not is_classifier(model):
            return output
        logits = np.pad(output, ((0, 0), (1, 0))) if output.shape[1] == 1 else output
        if not probabilities:
            return logits.argmax(axis=1)[:, None]
        if output.shape[1] > 1:
            return softmax(logits, axis=1)
        return np.hstack([1 - expit(output), expit(output)])


def _last_layer(model: Any, X: Any) -> np.ndarray:
    if type(model) in _LINEAR:
        return _affine(X, np.atleast_2d(model.coef_).T, model.intercept_)
    *hidden, last = zip(model.coefs_, model.intercepts_, strict=True)
    for layer in hidden:
        X = _ACTIVATIONS[model.activation](_affine(X, *layer))
    return _affine(X, *last)


def _affine(X: Any, weights: Any, bias: Any) -> np.ndarray:
    X = sp.csr_array(X, copy=True)
    X.eliminate_zeros()
    # The shapes come from the server, and a bias with several rows would tell them apart.
    weights = np.asarray(weights, dtype=np.float64).reshape(X.shape[1], -1)
    return X @ weights + np.asarray(bias, dtype=np.float64).reshape(1, -1)
