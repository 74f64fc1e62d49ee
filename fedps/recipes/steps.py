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
    accept_unknown: bool = False,
) -> Pipeline:
    """An unfitted Pipeline that gives DataFrames. Each step moves its columns to the front.

    Given the names of the `text` columns, "numeric" and "text" choose by name and not by dtype.
    Unless the target has `text_labels`, a `class_weight` whose keys all spell numbers means those.
    With `accept_unknown`, an encoder does not fail on a new category, unless its step says so.
    """
    if not steps:
        raise ValueError("there must be at least one [[steps]] table")
    built = []
    for number, step in enumerate(steps, start=1):
        try:
            estimator = _build_step(dict(step), text, text_labels, accept_unknown)
            if number < len(steps) and model_in(estimator) is not None:
                raise ValueError(f"{step['use']} is a model, so it must be the last step")
            built.append((f"step{number}", estimator))
        except ValueError as error:
            raise ValueError(f"step {number}: {error}") from None
        if text is not None and (
            step["use"] == "drop" or declaration_for(step["use"]).encodes_categories
        ):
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
        if use == "drop":
            break
        declared = declaration_for(use)
        if declared.encodes_categories and "categories" not in step:
            return f"{use} in step {number}"
        if declared.encodes_categories or declared.blurs:
            break
    return None


def _takes(step: Mapping[str, Any], name: str, is_text: bool) -> bool:
    columns = step.get("columns", "all")
    if isinstance(columns, list):
        return name in columns
    if columns == "text":
        return is_text
    if columns == "numeric":
        return not is_text
    return True


def _build_step(
    options: dict[str, Any], text: Collection[str] | None, text_labels: bool, accept_unknown: bool
) -> Any:
    if not isinstance(options.get("use"), str):
        raise ValueError('it needs a class name, such as use = "StandardScaler"')
    name = options.pop("use")
    columns = options.pop("columns", "all")
    if name == "drop":
        _check_keys(name, options, [])
        return _on_columns("drop", columns, text)
    declared = declaration_for(name)
    if declared.parts:
        raise ValueError(f"write a {name} as several [[steps]], each with its columns")
    _check_keys(name, options, list(inspect.signature(declared.estimator).parameters))
    if isinstance(options.get("class_weight"), dict) and not text_labels:
        options["class_weight"] = _by_number(options["class_weight"])
    if accept_unknown and "handle_unknown" not in options:
        options = {**declared.unknown_options, **options}
    estimator = _estimator(declared, options)
    if columns == "all":
        return estimator
    if model_in(estimator) is not None:
        raise ValueError(
            f'{name} is a model, and takes every column. Leave the others out with use = "drop" '
            f"in an earlier step."
        )
    return _on_columns(estimator, columns, text)


def _check_keys(name: str, options: Mapping[str, Any], valid: Sequence[str]) -> None:
    if unknown := [key for key in options if key not in valid]:
        choices = ", ".join(["use", "columns", *valid])
        raise ValueError(f"{name} has no option {unknown[0]!r}. The keys are {choices}.")


def _on_columns(step: Any, columns: Any, text: Collection[str] | None) -> ColumnTransformer:
    return ColumnTransformer(
        [("chosen", step, _selection(columns, text))],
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
        if key in declared.tuple_options and isinstance(value, list):
            options[key] = tuple(value)
        elif key in declared.function_options and isinstance(value, str):
            options[key] = function_named(value)
    # Steps hand DataFrames on, so that later ones can choose columns by name.
    options = {**declared.frame_options(options), **options}
    try:
        estimator = declared.estimator(**options)
    except TypeError as error:
        raise ValueError(str(error)) from error
    check_recipe(Pipeline([("step", estimator)]), weighted=False)
    return estimator


def _selection(columns: Any, text: Collection[str] | None) -> Any:
    if text is not None and columns in ("numeric", "text"):
        names = "|".join(re.escape(name) for name in sorted(text))
        if columns == "text":
            return make_column_selector(rf"^(?=(?:{names})\Z)")
        return make_column_selector(rf"^(?!(?:{names})\Z)")
    if columns == "numeric":
        return make_column_selector(dtype_include=_NUMERIC)
    if columns == "text":
        return make_column_selector(dtype_exclude=_NUMERIC)
    if isinstance(columns, list) and {type(column) for column in columns} in ({str}, {int}):
        return columns
    raise ValueError(
        f'columns must be "numeric", "text", "all" or a list of names, not {columns!r}'
    )
