"""The `[[steps]]` tables that recipes and experiment configs share."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.pipeline import Pipeline

import fedps.preprocessors.catalogue  # noqa: F401
from fedps.preprocessors.registry import check_recipe, preprocessor_named

_NUMERIC = [np.number, bool]
# TOML has no tuples, and scikit-learn insists on them here.
_TUPLE_OPTIONS = ("feature_range", "quantile_range", "degree")
# Steps hand DataFrames on, so that later ones can choose columns by name, and those are dense.
_DENSE_OPTIONS = {
    "OneHotEncoder": {"sparse_output": False},
    "KBinsDiscretizer": {"encode": "onehot-dense"},
}


def build_pipeline(steps: Sequence[Mapping[str, Any]]) -> Pipeline:
    """An unfitted Pipeline that gives DataFrames. Each step moves its columns to the front."""
    if not steps:
        raise ValueError("there must be at least one [[steps]] table")
    built = []
    for number, step in enumerate(steps, start=1):
        try:
            built.append((f"step{number}", _build_step(dict(step))))
        except ValueError as error:
            raise ValueError(f"step {number}: {error}") from None
    return Pipeline(built).set_output(transform="pandas")


def _build_step(options: dict[str, Any]) -> Any:
    if "use" not in options:
        raise ValueError('it needs a class name, such as use = "StandardScaler"')
    name, columns = options.pop("use"), options.pop("columns", "all")
    if name == "drop":
        estimator, valid = "drop", []
    else:
        kind = preprocessor_named(name).estimator
        if kind in (Pipeline, ColumnTransformer):
            raise ValueError(f"write a {name} as several [[steps]], each with its columns")
        valid = list(inspect.signature(kind).parameters)
    if unknown := [key for key in options if key not in valid]:
        choices = ", ".join(["use", "columns", *valid])
        raise ValueError(f"{name} has no option {unknown[0]!r}. The keys are {choices}.")
    if name != "drop":
        for key in _TUPLE_OPTIONS:
            if isinstance(options.get(key), list):
                options[key] = tuple(options[key])
        estimator = kind(**_DENSE_OPTIONS.get(name, {}) | options)
        check_recipe(Pipeline([("step", estimator)]), weighted=False)
        if columns == "all":
            return estimator
    return ColumnTransformer(
        [("chosen", estimator, _selection(columns))],
        remainder="passthrough",
        verbose_feature_names_out=False,
    )


def _selection(columns: Any) -> Any:
    if columns == "numeric":
        return make_column_selector(dtype_include=_NUMERIC)
    if columns == "text":
        return make_column_selector(dtype_exclude=_NUMERIC)
    if isinstance(columns, list) and {type(column) for column in columns} in ({str}, {int}):
        return columns
    raise ValueError(
        f'columns must be "numeric", "text", "all" or a list of names, not {columns!r}'
    )
