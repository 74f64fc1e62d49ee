"""A fitted model's score, as a program for the server."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from fedps.core.predictions import forward, has_layers, model_in
from fedps.core.steps import output_of
from fedps.core.table import Table
from fedps.core.views import wide_copy
from fedps.dp import guards
from fedps.dp.scores import noisy_score
from fedps.dp.statistic import statistic
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Schema, quoted
from fedps.protocol.steps import Steps
from fedps.registry import declaration_of, has_trait, is_fitted, is_passive
from fedps.statistics.categories.labels import OnlyClasses
from fedps.statistics.scores import exact_score
from fedps.storage.documents import dumps, join, loads
from privacy import Refused

_ON_PROBABILITIES = ("auc", "log_loss")
_FOR_CLASSES = ("accuracy", "balanced_accuracy", *_ON_PROBABILITIES)
_FOR_NUMBERS = ("rmse", "r2")
_NOT_ROW_WISE = (
    "nothing shows that it predicts each row alone. If it does, declare row_wise=True in fedps.fits"
)


def check_metric(recipe: Any, metric: str, noisy: bool) -> None:
    """Refuse, before any message, a metric that does not suit the recipe's model."""
    known = _FOR_CLASSES + _FOR_NUMBERS
    if metric not in known:
        raise ValueError(f"metric must be one of {quoted(known, most=6)}, not {metric!r}")
    model = model_in(recipe)
    if model is None:
        raise ValueError(
            f"this {type(recipe).__name__} has no score. Pass a classifier or a regressor, or a "
            f"Pipeline that ends with one."
        )
    name = type(model).__name__
    suited = _FOR_CLASSES if is_classifier(model) else _FOR_NUMBERS
    if metric not in suited:
        raise ValueError(f'{name} has no "{metric}". Set metric to one of {quoted(suited)}.')
    if metric in _ON_PROBABILITIES and not hasattr(model, "predict_proba"):
        raise ValueError(f'"{metric}" needs probabilities, and {name} has no predict_proba')
    if noisy and not _is_row_wise(model):
        raise ValueError(f"{name} cannot be scored under differential privacy: {_NOT_ROW_WISE}")


def _is_row_wise(model: Any) -> bool:
    return has_layers(model) or (model_in(model) is model and has_trait(model, "row_wise"))


def input_schema(fitted: Any) -> Schema:
    """The columns that an estimator was fitted on."""
    declaration_of(fitted)
    if not is_fitted(fitted):
        raise ValueError(f"this {type(fitted).__name__} is not fitted. Pass what fit() gave.")
    if isinstance(fitted, Pipeline):
        steps = [step for _, step in fitted.steps if not is_passive(step)]
        return input_schema(steps[0]) if steps else Schema(0)
    width, names = fitted.n_features_in_, getattr(fitted, "feature_names_in_", None)
    return Schema(width, None if names is None else tuple(names))


def model_input(fitted: Any, table: Table) -> Steps[tuple[Any, Table]]:
    """The last step of a recipe, and the table that reaches it."""
    while isinstance(fitted, Pipeline):
        path = join(table.path, fitted.steps[-1][0])
        output = yield from output_of(fitted[:-1], table)
        table = replace(output, path=path)
        fitted = fitted[-1]
    return fitted, table


def score(fitted: Any, metric: str, table: Table) -> Steps[float]:
    model, table = yield from model_input(fitted, table)
    table = replace(table, step=metric)
    target, classes = table.target(), np.empty(0)
    if is_classifier(model):
        if target.width != 1:
            raise ValueError(f"{metric} needs a y of one column, not {target.width}")
        target.check(OnlyClasses())
        classes = model.classes_
    elif has_layers(model):
        width = len(np.atleast_2d(model.coef_))
        if width != target.width:
            raise ValueError(f"the model predicts {width} columns, and y has {target.width}")
    wants_probabilities = metric in _ON_PROBABILITIES
    schema = Schema(len(classes) if wants_probabilities else target.width)
    table.disclose("all clients", "the model that is scored")
    predicted = Predicted(dumps(model, table.path), wants_probabilities, schema.width)
    predictions = table.derive(predicted, schema, ("probability",) * schema.width)
    return (yield from statistic(exact_score, noisy_score)(predictions, metric, classes))


class Predicted(Derivation, tag="fedps/scored-output"):
    """A regressor's values; a classifier's probabilities, or else the place of its class."""

    row_wise = True

    fitted: bytes
    probabilities: bool
    width: int

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        model = loads(self.fitted, rows.site.code)
        client = rows.site.seat.name
        noisy = rows.site.mechanism.noisy
        if noisy and not _is_row_wise(model):
            raise Refused(f'client "{client}" refuses to score a model: {_NOT_ROW_WISE}')
        if has_layers(model):
            X = guards.numbers_for(model, rows) if noisy else rows.complete_numbers()
            output = forward(model, X, self.probabilities)
        elif noisy:
            X = guards.numbers_for(model, rows)
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                output = guards.by_halves(partial(self._own, model), X, self.width)
        elif len(rows):
            output = self._own(model, wide_copy(rows.as_given))
        else:
            output = np.empty((0, self.width))
        return rows.holding(output, ("prediction",) * output.shape[1])

    def _own(self, model: Any, X: Any) -> np.ndarray:
        output = np.asarray(model.predict_proba(X) if self.probabilities else model.predict(X))
        if is_classifier(model) and not self.probabilities:
            output = (output[:, None] == model.classes_).argmax(axis=1)
        return output.astype(np.float64).reshape(X.shape[0], self.width)
