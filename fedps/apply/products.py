"""What a fitted file makes of rows: their transformed columns, or a model's predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
from sklearn.base import is_classifier

from fedps.apply.fitted import Columns
from fedps.apply.output import arrow_table
from fedps.core.predictions import model_in


@dataclass(frozen=True)
class Product:
    """`of` gives the output for any number of rows. Meanwhile each takes up to `width` cells."""

    width: int
    of: Callable[[pd.DataFrame], pa.Table]


def transformed(fitted: Any, columns: Columns) -> Product:
    if not hasattr(fitted, "transform"):
        raise ValueError(
            f"it ends in a model, {type(model_in(fitted)).__name__}, so use `fedps predict`. For "
            f"transformed rows, fit the recipe without its last step."
        )
    try:
        names = [str(name) for name in fitted.get_feature_names_out()]
    except Exception as error:
        raise ValueError(f"the fitted estimator cannot name its columns: {error}") from None

    def table(X: pd.DataFrame) -> pa.Table:
        rows = fitted.transform(X) if len(X) else pd.DataFrame(columns=names)
        if not isinstance(rows, pd.DataFrame):
            rows = pd.DataFrame(rows.toarray() if sp.issparse(rows) else rows, columns=names)
        return arrow_table(rows, columns.types)

    return Product(len(names), table)


def predicted(fitted: Any, columns: Columns, probabilities: bool) -> Product:
    """The column "prediction", and with `probabilities` one more for each class."""
    model = model_in(fitted)
    if model is None:
        raise ValueError(
            "it has no model, so use `fedps transform`. To predict, end the recipe with a model "
            "such as LogisticRegression, and fit again."
        )
    if probabilities and not hasattr(fitted, "predict_proba"):
        raise ValueError(f"its {type(model).__name__} gives no probabilities. Leave --proba out.")
    try:
        labels = _labels(model.classes_) if is_classifier(model) else None
        hidden = np.ravel(getattr(model, "hidden_layer_sizes", ()))
        width = int(max(model.n_features_in_, *hidden, 1 if labels is None else len(labels)))
    except Exception as error:
        raise ValueError(f"its model is damaged: {error}") from None
    name = "prediction_" if columns.target == "prediction" else "prediction"

    def table(X: pd.DataFrame) -> pa.Table:
        values = np.asarray(fitted.predict(X) if len(X) else np.empty(0))
        if labels is None:
            return _numbers(name, values if len(X) else _no_rows(model))
        output = {name: labels.take(pd.Index(model.classes_).get_indexer(values))}
        if probabilities:
            chances = fitted.predict_proba(X) if len(X) else np.empty((0, len(labels)))
            names = [f"probability_{label}" for label in labels.cast(pa.string()).to_pylist()]
            output.update(zip(names, chances.T, strict=True))
        return pa.table(output)

    return Product(width, table)


def _labels(classes: np.ndarray) -> Any:
    labels = pa.array(classes.tolist())
    if pa.types.is_floating(labels.type) and (classes % 1 == 0).all():
        return labels.cast(pa.int64())
    return labels.cast(pa.large_string()) if pa.types.is_string(labels.type) else labels


def _no_rows(regressor: Any) -> np.ndarray:
    """scikit-learn refuses to predict for no rows, so the coefficients give the shape."""
    return np.empty((0, len(np.atleast_2d(getattr(regressor, "coef_", 0)))))


def _numbers(name: str, values: np.ndarray) -> pa.Table:
    """A regressor that `fedps.save` wrote may have several targets."""
    targets = np.atleast_2d(values.T).astype(np.float64)
    names = [f"{name}_{number}" for number in range(1, len(targets) + 1)]
    return pa.table(list(targets), names=names if len(names) > 1 else [name])
