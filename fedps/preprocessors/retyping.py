"""A client's column may have another dtype than the pooled one that a step was fitted on.

Text that is all missing at one client is read there as floats, and numbers with none missing as
integers. scikit-learn would refuse the first, and truncate or refuse a filling for the second.
"""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from fedps.preprocessors._sklearn import input_columns
from fedps.preprocessors._sklearn_encoders import imputer_dtype
from fedps.preprocessors.registry import is_passive


def retyped(fitted: Any, X: Any) -> Any:
    """`X` with such columns in the dtype that `fitted` expects."""
    if getattr(X, "ndim", 0) != 2 or not (expected := _expected(fitted)):
        return X
    is_frame = isinstance(X, pd.DataFrame)
    own = list(X.dtypes) if is_frame else [X.dtype] * X.shape[1]
    changes = {
        position: dtype
        for position, dtype in expected.items()
        if position < len(own) and own[position].kind in ("biuf" if dtype.kind == "O" else "biu")
    }
    if not changes:
        return X
    if is_frame:
        return X.astype({X.columns[position]: dtype for position, dtype in changes.items()})
    return X.astype(np.result_type(*changes.values()))


def _expected(step: Any) -> dict[int, np.dtype]:
    if isinstance(step, Pipeline):
        return _expected(next((s for _, s in step.steps if not is_passive(s)), None))
    if isinstance(step, ColumnTransformer):
        inputs = input_columns(step)
        return {
            inputs[name][position]: dtype
            for name, branch, _ in step.transformers_
            if inputs[name]
            for position, dtype in _expected(branch).items()
        }
    if isinstance(step, SimpleImputer) and imputer_dtype(step).kind == "f":
        return dict.fromkeys(range(step.n_features_in_), imputer_dtype(step))
    categories = getattr(step, "categories_", ())
    return {j: values.dtype for j, values in enumerate(categories) if values.dtype.kind == "O"}
