"""The `[[steps]]` tables that recipes and experiment configs share."""

import inspect
import re
from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fedps.catalogue  # noqa: F401
from fedps.core.predictions import model_in
from fedps.registry import Declaration, check_recipe, class_name, declaration_named
from fedps.storage.functions import function_named

_NUMERIC = [np.number, bool]
# TOML has no tuples, and scikit-learn insists on them here.
_TUPLE_OPTIONS = ("feature_range", "quantile_range", "degree", "hidden_layer_sizes")
_FUNCTION_OPTIONS = ("func", "inverse_func", "score_func")
# Steps hand DataFrames on, so that later ones can choose columns by name, and those are dense.
_DENSE_OPTIONS: dict[str, dict[str, Any]] = {
    "OneHotEncoder": {"sparse_output": False},
    "KBinsDiscretizer": {"encode": "onehot-dense"},
}
# Under `min_count` rare values are unknown, and scikit-learn's default would fail on them.
_FOR_UNKNOWN_VALUES: dict[str, dict[str, Any]] = {
    "OneHotEncoder": {"handle_unknown": "ignore"},
    "OrdinalEncoder": {"handle_unknown": "use_encoded_value", "unknown_value": -1},
}


def imported(module: str) -> Any:
    try:
        return import_module(module)
    except (ImportError, TypeError, ValueError) as error:
        raise ValueError(
            f"cannot import {module!r:.100}: {error}. It must be installed or on PYTHONPATH."
        ) from error


def declaration_for(use: str) -> Declaration:
    """The declaration of a class, by name. "module:Class" imports that module."""
    module, is_own, name = use.partition(":")
    if is_own:
        kind = imported(module)
        for key in name.split("."):
            # A lazy attribute could import other modules, so none is evaluated.
            kind = inspect.getattr_static(kind, key, None)
        if not isinstance(kind, type):
            raise ValueError(f"the module {module!r} has no class {name!r:.100}")
        use = class_name(kind)
    return declaration_named(use)


def build_pipeline(
    steps: Sequence[Mapping[str, Any]],
    text: Collection[str] | None = None,
    text_labels: bool = False,
) -> Pipeline:
    """An unfitted Pipeline that gives DataFrames. Each step moves its columns to the front.

    Given the names of the `text` columns, "numeric" and "text" choose by name and not by dtype.
    Unless the target has `text_labels`, a `class_weight` whose keys all spell numbers means those.
    """
    if not steps:
        raise ValueError("there must be at least one [[steps]] table")
    built = []
    for number, step in enumerate(steps, start=1):
        try:
            estimator = _build_step(dict(step), text, text_labels)
            if number < len(steps) and model_in(estimator) is not None:
                raise ValueError(f"{step['use']} is a model, so it must be the last step")
            built.append((f"step{number}", estimator))
        except ValueError as error:
            raise ValueError(f"step {number}: {error}") from None
        if text is not None and (step["use"] == "drop" or step["use"].endswith("Encoder")):
            text = [name for name in text if not _takes(step, name, is_text=True)]
    return Pipeline(built).set_output(transform="pandas")


def default_pipeline(text: Collection[str] | None = None) -> ColumnTransformer:
    """Impute, then scale numbers and one-hot encode text. The two branches share their rounds."""
    numeric = [("impute", SimpleImputer(strategy="median")), ("scale", StandardScaler())]
    categorical = [
        ("impute", SimpleImputer(strategy="most_frequent")),
        ("encode", OneHotEncoder(sparse_output=False, handle_unknown="ignore")),
    ]
    return ColumnTransformer(
        [
            ("numeric", Pipeline(numeric), _selection("numeric", text)),
            ("text", Pipeline(categorical), _selection("text", text)),
        ],
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")


def accepting_unknown(step: Mapping[str, Any]) -> dict[str, Any]:
    """The step, with an encoder's `handle_unknown` set unless it names one."""
    if "handle_unknown" in step:
        return dict(step)
    return {**_FOR_UNKNOWN_VALUES.get(str(step.get("use")), {}), **step}


def is_read(steps: Sequence[Mapping[str, Any]], name: str, is_text: bool) -> bool:
    """Whether some step may compute statistics of this column. No steps mean the default."""
    for step in steps:
        if chooses_by_position([step]):
            return True
        if _takes(step, name, is_text):
            return step.get("use") != "drop"
    return not steps


def steps_naming(steps: Sequence[Mapping[str, Any]], name: str) -> list[str]:
    """The `use` of each step that lists this column."""
    return [str(step.get("use")) for step in steps if name in _listed(step)]


def chooses_by_position(steps: Sequence[Mapping[str, Any]]) -> bool:
    return any(isinstance(column, int) for step in steps for column in _listed(step))


def _listed(step: Mapping[str, Any]) -> list[Any]:
    columns = step.get("columns")
    return columns if isinstance(columns, list) else []


def first_to_name(steps: Sequence[Mapping[str, Any]], name: str) -> str | None:
    """The step that would list this numeric column's values as categories, if one would."""
    for number, step in enumerate(steps, start=1):
        use = str(step.get("use"))
        if not _takes(step, name, is_text=False):
            continue
        if use.endswith("Encoder") and "categories" not in step:
            return f"{use} in step {number}"
        if use == "drop" or use.endswith("Encoder") or declaration_for(use).blurs:
            break
    return None


def _takes(step: Mapping[str, Any], name: str, is_text: bool) -> bool:
    columns = step.get("columns", "all")
    if isinstance(columns, list):
        return name in columns
    return columns != ("numeric" if is_text else "text")


def _build_step(options: dict[str, Any], text: Collection[str] | None, text_labels: bool) -> Any:
    if not isinstance(options.get("use"), str):
        raise ValueError('it needs a class name, such as use = "StandardScaler"')
    name, columns = options.pop("use"), options.pop("columns", "all")
    declared = None if name == "drop" else declaration_for(name)
    if declared and declared.parts:
        raise ValueError(f"write a {name} as several [[steps]], each with its columns")
    valid = list(inspect.signature(declared.estimator).parameters) if declared else []
    if unknown := [key for key in options if key not in valid]:
        choices = ", ".join(["use", "columns", *valid])
        raise ValueError(f"{name} has no option {unknown[0]!r}. The keys are {choices}.")
    if isinstance(options.get("class_weight"), dict) and not text_labels:
        options["class_weight"] = _by_number(options["class_weight"])
    estimator = _estimator(declared, options) if declared else "drop"
    if declared and columns == "all":
        return estimator
    if model_in(estimator) is not None:
        raise ValueError(
            f'{name} is a model, and takes every column. Leave the others out with use = "drop" '
            f"in an earlier step."
        )
    return ColumnTransformer(
        [("chosen", estimator, _selection(columns, text))],
        remainder="passthrough",
        verbose_feature_names_out=False,
    )


def _by_number(weights: dict[str, Any]) -> dict[Any, Any]:
    """TOML's keys are always text, although the labels that they name may be numbers."""
    try:
        labels = [float({"false": 0, "true": 1}.get(key.lower(), key)) for key in weights]
    except ValueError:
        return weights
    if len(set(labels)) < len(labels):
        raise ValueError("class_weight names one number twice. List the target under text.")
    wholes = [int(label) if label.is_integer() else label for label in labels]
    return dict(zip(wholes, weights.values(), strict=True))


def _estimator(declared: Declaration, options: dict[str, Any]) -> Any:
    for key, value in options.items():
        if key in _TUPLE_OPTIONS and isinstance(value, list):
            options[key] = tuple(value)
        elif key in _FUNCTION_OPTIONS and isinstance(value, str):
            options[key] = function_named(value)
    if declared.name == "FunctionTransformer" and "func" in options:
        # Each listed function keeps its columns, and the output needs their names.
        options.setdefault("feature_names_out", "one-to-one")
    try:
        estimator = declared.estimator(**_DENSE_OPTIONS.get(declared.name, {}) | options)
    except TypeError as error:
        raise ValueError(str(error)) from error
    check_recipe(Pipeline([("step", estimator)]), weighted=False)
    return estimator


def _selection(columns: Any, text: Collection[str] | None) -> Any:
    if text is not None and columns in ("numeric", "text"):
        names = "|".join(re.escape(name) for name in sorted(text))
        return make_column_selector(rf"^(?{'=' if columns == 'text' else '!'}(?:{names})\Z)")
    if columns == "numeric":
        return make_column_selector(dtype_include=_NUMERIC)
    if columns == "text":
        return make_column_selector(dtype_exclude=_NUMERIC)
    if isinstance(columns, list) and {type(column) for column in columns} in ({str}, {int}):
        return columns
    raise ValueError(
        f'columns must be "numeric", "text", "all" or a list of names, not {columns!r}'
    )
