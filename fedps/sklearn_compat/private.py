"""The private names of scikit-learn that FedPS relies on. CI runs its oldest and newest."""

from typing import Any

import numpy as np
from sklearn import get_config


def validate_options(estimator: Any) -> None:
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()


def own_output(estimator: Any) -> str | None:
    """What `set_output` chose for this estimator, if it was called."""
    return getattr(estimator, "_sklearn_output_config", {}).get("transform")


def set_own_output(estimator: Any, output: str | None) -> None:
    """Like `set_output`, but it leaves nested estimators alone."""
    vars(estimator).pop("_sklearn_output_config", None)
    if output is not None:
        estimator._sklearn_output_config = {"transform": output}


def effective_output(estimator: Any) -> str:
    return own_output(estimator) or get_config()["transform_output"]


def input_columns(transformer: Any) -> dict[str, list[int]]:
    """The positions that each branch of a fitted ColumnTransformer reads."""
    return dict(transformer._transformer_to_input_indices)


def restore_remainder(transformer: Any, remainder: Any) -> None:
    transformer.remainder = remainder
    transformer._remainder = ("remainder", remainder, transformer._remainder[2])


def complete_spline(spline: Any) -> None:
    """From 1.10 on, a column whose knots all coincide is marked, and transforms to zeros."""
    spline._unique_knot_mask = np.array([len(np.unique(b.t)) == 1 for b in spline.bsplines_])


def power_scaler(transformer: Any) -> Any:
    return transformer._scaler


def set_power_scaler(transformer: Any, scaler: Any) -> None:
    transformer._scaler = scaler
