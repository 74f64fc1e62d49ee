"""The functions that a recipe can name, and that a file can hold without a recipe."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.feature_selection import chi2, f_classif, f_regression

_SCORE_FUNCTIONS = (chi2, f_classif, f_regression)
_NUMPY_FUNCTIONS = (
    *(np.log, np.log1p, np.log2, np.log10, np.exp, np.expm1, np.exp2),
    *(np.sqrt, np.cbrt, np.square, np.reciprocal, np.absolute, np.negative, np.sign),
    *(np.floor, np.ceil, np.rint, np.sin, np.cos, np.tanh, np.arctanh, np.sinh, np.arcsinh),
)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (*_SCORE_FUNCTIONS, *_NUMPY_FUNCTIONS)
}


def function_named(name: str) -> Callable[..., Any]:
    if name not in FUNCTIONS:
        raise ValueError(
            f"no function is named {name!r:.60}. Choose from: {', '.join(sorted(FUNCTIONS))}."
        )
    return FUNCTIONS[name]
