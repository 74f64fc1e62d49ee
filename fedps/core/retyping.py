"""A client's column may have another dtype than the pooled one that a step was fitted on.

A column with no values may be floats or None where the others hold text, and numbers with none
missing may be integers. scikit-learn would refuse those, miss their gaps or truncate a filling.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from fedps.core import names
from fedps.protocol.frames import is_foreign, names_of, one_array, without_arrow
from fedps.protocol.rows import has_no_values, times_as_numbers
from fedps.registry import is_passive
from fedps.sklearn_compat.encoders import imputer_dtype
from fedps.sklearn_compat.known_outputs import union_with, with_branches

# On a fitted imputer: by position, the missing value of each column that some client lacked.
# On a ColumnTransformer: by passive branch, the positions of such columns that have NaN.
MISSING_AS = "_fedps_missing_as"


def transform_as_pooled(fitted: Any, X: Any) -> Any:
    """`fitted.transform(X)`, with each step's input in the dtypes that it was fitted on."""
    if isinstance(fitted, Pipeline):
        for _, step in fitted.steps:
            X = X if is_passive(step) else transform_as_pooled(step, X)
        return X
    if isinstance(fitted, ColumnTransformer):
        steps = {name: step for name, step, _ in fitted.transformers_ if not is_passive(step)}
        transforms: dict[str, Any] = {
            name: partial(transform_as_pooled, step) for name, step in steps.items()
        }
        for name, columns in getattr(fitted, MISSING_AS, {}).items():
            transforms[name] = partial(_pass_on, steps[name], columns)
        return with_branches(fitted, transforms).transform(without_arrow(X))
    if isinstance(fitted, FeatureUnion):
        steps = {name: step for name, step in fitted.transformer_list if not is_passive(step)}
        transforms = {name: partial(transform_as_pooled, step) for name, step in steps.items()}
        return union_with(fitted, transforms).transform(without_arrow(X))
    if isinstance(fitted, FunctionTransformer):
        return fitted.transform(without_arrow(X))
    if not is_foreign(X):
        return fitted.transform(_retyped(fitted, X))
    if names_of(X) != list(getattr(fitted, "feature_names_in_", ())):
        return fitted.transform(X)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        return fitted.transform(_retyped(fitted, _with_pooled_floats(fitted, one_array(X))))


def _with_pooled_floats(step: Any, X: np.ndarray) -> np.ndarray:
    """Among objects, a foreign column of whole numbers turns float if any client has a gap."""
    if isinstance(step, SimpleImputer) and X.dtype.kind == "O":
        for column, fill in zip(X.T, step.statistics_, strict=True):
            if isinstance(fill, float) and pd.api.types.infer_dtype(column) == "integer":
                column[:] = column.astype(float)
    return X


def _pass_on(identity: Any, columns: Sequence[int], X: Any) -> Any:
    return identity.transform(with_nan(columns, X))


def with_nan(columns: Sequence[int], X: Any) -> Any:
    if not isinstance(X, pd.DataFrame):
        return X
    blank = [X.columns[j] for j in columns if has_no_values(X.iloc[:, j])]
    X = X.copy()
    X[blank] = np.nan
    return X


def _retyped(step: Any, X: Any) -> Any:
    is_table = isinstance(X, pd.DataFrame | np.ndarray) and X.ndim == 2
    if not is_table or X.shape[1] != getattr(step, "n_features_in_", None):
        return X
    dtypes = list(X.dtypes) if isinstance(X, pd.DataFrame) else [X.dtype] * X.shape[1]
    retype: Callable[[int, Any], Any]
    if hasattr(step, "categories_"):
        retype = partial(_for_encoder, step.categories_)
    elif isinstance(step, SimpleImputer | MissingIndicator):
        retype = partial(_for_imputer, step)
    elif type(step).__module__.startswith("sklearn.") and {d.kind for d in dtypes} & set("MmO"):
        retype = _for_numbers
    else:
        return X
    columns = [c for _, c in X.items()] if isinstance(X, pd.DataFrame) else list(X.T)
    retyped = [retype(j, column) for j, column in enumerate(columns)]
    changed = {j: column for j, column in enumerate(retyped) if column is not columns[j]}
    if not changed:
        return X
    if isinstance(X, np.ndarray):
        return np.column_stack(retyped)
    for j, values in changed.items():
        columns[j] = pd.Series(values, X.index, values.dtype)
    return pd.concat(columns, axis=1).set_axis(X.columns, axis=1)


def _for_encoder(categories: list[np.ndarray], position: int, column: Any) -> Any:
    known = categories[position]
    if has_no_values(column):
        if known.dtype.kind != "O":
            return np.full(len(column), np.nan).astype(
                known.dtype if known.dtype.kind in "Mm" else float
            )
        markers = [value for value in known[-2:] if pd.isna(value)]
        if len(markers) == 1:
            return np.full(len(column), markers[0], dtype=object)
    if known.dtype.kind == "O" and column.dtype.kind in "biuf":
        return names.as_array(column).astype(object)
    return column


def _for_imputer(imputer: Any, position: int, column: Any) -> Any:
    dtype = imputer_dtype(imputer) if isinstance(imputer, SimpleImputer) else column.dtype
    if has_no_values(column):
        missing = getattr(imputer, MISSING_AS, {})
        if position in missing:
            is_objects = dtype.kind == "O" or missing[position] is None
            return np.full(len(column), missing[position], dtype=object if is_objects else float)
        if dtype.kind == "f":
            return _for_numbers(position, column)
    if isinstance(imputer, MissingIndicator):
        return np.asarray(column, float) if column.dtype == bool else column
    if dtype.kind == "f" and column.dtype.kind in "Mm":
        return times_as_numbers(column)[0]
    if dtype.kind == "f" and column.dtype.kind in "biuO" and _holds_numbers(column):
        return pd.Series(column).to_numpy(dtype, na_value=np.nan)
    if dtype.kind in "iu" and isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu":
        return column if column.dtype.kind == dtype.kind else np.asarray(column, dtype)
    if dtype.kind == "O" and column.dtype.kind in "iu" and isinstance(column.dtype, np.dtype):
        # The pooled column is float if some client has a gap, and a later step may name its values.
        is_float = isinstance(imputer.statistics_[position], float)
        return np.asarray(column, float) if is_float else column
    return column


def _holds_numbers(column: Any) -> bool:
    return column.dtype.kind != "O" or pd.api.types.infer_dtype(column) in (
        "boolean",
        "integer",
        "floating",
        "mixed-integer-float",
    )


def _for_numbers(position: int, column: Any) -> Any:
    if column.dtype.kind != "f" and has_no_values(column):
        return np.full(len(column), np.nan)
    return times_as_numbers(column)[0] if column.dtype.kind in "Mm" else column


def missing_as_of(step: Any) -> dict[str, Any]:
    found = getattr(step, MISSING_AS, None)
    return {"missing_as": found} if found else {}
