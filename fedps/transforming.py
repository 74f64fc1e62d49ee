"""Applying a fitted estimator to clients' own tables. Nothing is sent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fedps.preprocessors.registry import output_schema
from fedps.preprocessors.retyping import retyped
from fedps.protocol.schema import Schema


def transform_parts(fitted: Any, parts: Mapping[str, Any]) -> list[Any]:
    """One result per part. scikit-learn refuses empty input, so those copy another's shape."""
    results = {name: transform_part(fitted, name, X) for name, X in parts.items() if _length(X)}
    if not results:
        return [_empty_output(fitted, X) for X in parts.values()]
    empty = next(iter(results.values()))[:0]
    return [results[name] if name in results else empty.copy() for name in parts]


def transform_part(fitted: Any, client: str, X: Any) -> Any:
    names = getattr(fitted, "feature_names_in_", None)
    if names is not None and isinstance(X, pd.DataFrame) and set(names) == set(X.columns):
        X = X[list(names)]
    # A step with copy=False would overwrite the table that later fits read.
    if any(k.rsplit("__", 1)[-1] == "copy" and not v for k, v in fitted.get_params().items()):
        X = X.copy()
    try:
        return fitted.transform(retyped(fitted, X))
    except ValueError as error:
        raise ValueError(f'client "{client}": {error}') from error


def _length(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def _empty_output(fitted: Any, X: Any) -> Any:
    if not hasattr(fitted, "n_features_in_") and hasattr(fitted, "classes_"):
        return fitted.transform(_one_label(fitted))[:0]
    schema = output_schema(fitted, Schema.of(X))
    return schema.wrap(np.empty((0, schema.width)))


def _one_label(fitted: Any) -> Any:
    return [[]] if hasattr(fitted, "classes") else fitted.classes_[:1]
