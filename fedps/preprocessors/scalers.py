"""MinMaxScaler, MaxAbsScaler and RobustScaler, from order statistics."""

import numpy as np
from scipy.special import ndtri
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler

from fedps.core.table import Table
from fedps.protocol.steps import Steps, together
from fedps.registry import Parameters, fits


def _check_feature_range(scaler: MinMaxScaler) -> None:
    ends = scaler.feature_range
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ValueError(f"MinMaxScaler needs feature_range=(low, high), low < high, not {ends}")


@fits(
    MinMaxScaler,
    disclosure="result only",
    check=_check_feature_range,
    row_wise=True,
    by_column=True,
    shows_extremes=True,
    tuple_options=("feature_range",),
)
def fit_min_max_scaler(scaler: MinMaxScaler, table: Table) -> Steps[Parameters]:
    if table.schema.sparse:
        raise ValueError("MinMaxScaler does not take sparse input. Use MaxAbsScaler.")
    (low, high), n_rows = yield from together(table.extremes(), table.row_count())
    bottom, top = map(float, scaler.feature_range)
    scale = (top - bottom) / _divisor(high - low)
    return {
        "n_samples_seen_": n_rows,
        "data_min_": low,
        "data_max_": high,
        "data_range_": high - low,
        "scale_": scale,
        "min_": bottom - low * scale,
    }


@fits(MaxAbsScaler, disclosure="result only", row_wise=True, by_column=True, shows_extremes=True)
def fit_max_abs_scaler(scaler: MaxAbsScaler, table: Table) -> Steps[Parameters]:
    largest, n_rows = yield from together(table.max_abs(), table.row_count())
    return {"n_samples_seen_": n_rows, "max_abs_": largest, "scale_": _divisor(largest)}


def _check_quantile_range(scaler: RobustScaler) -> None:
    ends = scaler.quantile_range
    if len(ends) != 2 or not 0 <= ends[0] <= ends[1] <= 100:
        raise ValueError(
            f"RobustScaler needs quantile_range=(low, high), 0 ≤ low ≤ high ≤ 100, not {ends}"
        )


@fits(
    RobustScaler,
    disclosure="result only",
    check=_check_quantile_range,
    row_wise=True,
    by_column=True,
    shows_extremes=lambda scaler: scaler.with_scaling and {0, 100} & {*scaler.quantile_range},
    tuple_options=("quantile_range",),
)
def fit_robust_scaler(scaler: RobustScaler, table: Table) -> Steps[Parameters]:
    if scaler.with_centering and table.schema.sparse:
        raise ValueError("RobustScaler cannot centre sparse input. Pass with_centering=False.")
    low, high = (percent / 100 for percent in scaler.quantile_range)
    levels = []
    if scaler.with_centering:
        levels.append(0.5)
    if scaler.with_scaling:
        levels += [low, high]
    if not levels:
        return {"center_": None, "scale_": None}
    quantiles = yield from table.quantiles(levels, "median")
    scale = _divisor(quantiles[-1] - quantiles[-2]) if scaler.with_scaling else None
    if scale is not None and scaler.unit_variance:
        scale /= ndtri(high) - ndtri(low)
    return {"center_": quantiles[0] if scaler.with_centering else None, "scale_": scale}


def _divisor(spread: np.ndarray) -> np.ndarray:
    """scikit-learn leaves a column unscaled if its spread is under ten machine epsilons."""
    return np.where(spread < 10 * np.finfo(np.float64).eps, 1.0, spread)
