"""Applying a fitted estimator to clients' own tables. Nothing is sent."""

import copy
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from fedps.core.retyping import transform_as_pooled
from fedps.protocol.frames import is_foreign, ordered_like, to_polars
from fedps.protocol.schema import Schema
from fedps.registry import is_passive, output_schema
from fedps.sklearn_compat.private import effective_output


def transform_parts(fitted: Any, parts: Mapping[str, Any]) -> list[Any]:
    """One result per part. scikit-learn refuses empty input, so those copy another's shape."""
    results = {name: transform_part(fitted, name, X) for name, X in parts.items() if _length(X)}
    if not results:
        return [_empty_output(fitted, X) for X in parts.values()]
    empty = next(iter(results.values()))[:0]
    return [results[name] if name in results else copy.deepcopy(empty) for name in parts]


def transform_part(fitted: Any, client: str, X: Any) -> Any:
    X = ordered_like(X, getattr(fitted, "feature_names_in_", None))
    # A step with copy=False would overwrite the table that later fits read.
    if _works_in_place(fitted) and not is_foreign(X):
        X = X.copy()
    try:
        return transform_as_pooled(fitted, X)
    except Exception as error:
        if _is_about_the_data(error):
            raise ValueError(f'client "{client}": {error}') from error
        raise


def _works_in_place(fitted: Any) -> bool:
    options = fitted.get_params().items()
    return any(name.split("__")[-1] == "copy" and not value for name, value in options)


def _is_about_the_data(error: Exception) -> bool:
    # polars has errors of its own, as for two columns of one name.
    polars = sys.modules.get("polars")
    if polars is not None and isinstance(error, polars.exceptions.PolarsError):
        return True
    return isinstance(error, TypeError | ValueError)


def in_library(recipe: Any, output: Any) -> Any:
    """A session's output as polars, if the recipe's last step is set to that."""
    while isinstance(recipe, Pipeline):
        recipe = next((step for _, step in recipe.steps[::-1] if not is_passive(step)), None)
    is_frame = isinstance(output, pd.DataFrame) and recipe is not None
    return to_polars(output) if is_frame and effective_output(recipe) == "polars" else output


def _length(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def _empty_output(fitted: Any, X: Any) -> Any:
    if not hasattr(fitted, "n_features_in_") and hasattr(fitted, "classes_"):
        return fitted.transform(_one_label(fitted))[:0]
    schema = output_schema(fitted, Schema.of(X))
    return schema.wrap(np.empty((0, schema.width)))


def _one_label(fitted: Any) -> Any:
    return [[]] if hasattr(fitted, "classes") else fitted.classes_[:1]
