"""SimpleImputer and MissingIndicator."""

from numbers import Real
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from sklearn.impute import MissingIndicator, SimpleImputer

from fedps.preprocessors import _sklearn_encoders as private
from fedps.preprocessors.registry import Outcome, Parameters, fits, output_schema, set_attributes
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps, done, together
from fedps.statistics.dtypes import objects
from fedps.statistics.missing import OnlyMarked, blanked, missing_names
from fedps.table import Table

_AVERAGES = ("mean", "median")


def _check_imputer(imputer: SimpleImputer) -> None:
    if callable(imputer.strategy):
        raise ValueError(
            "SimpleImputer: a callable strategy needs each column's pooled rows. Use mean, median, "
            "most_frequent or constant."
        )
    if imputer.strategy in _AVERAGES:
        check_marker(imputer, np.dtype(np.float64))


def check_marker(imputer: Any, dtype: np.dtype) -> None:
    marker = imputer.missing_values
    if dtype.kind != "O" and marker is not pd.NA and not isinstance(marker, Real):
        raise ValueError(
            f"{type(imputer).__name__}: missing_values={marker!r} cannot stand among numbers. "
            f"Use np.nan or a number."
        )


def _check_rows(imputer: Any, table: Table) -> None:
    marker = imputer.missing_values
    if table.schema.sparse and marker is not pd.NA and marker == 0:
        raise ValueError(
            f"{table.step} cannot use missing_values=0 on sparse input. Make it dense."
        )
    if getattr(imputer, "strategy", None) not in _AVERAGES or blanked(table, marker) is not table:
        table.check(OnlyMarked(missing_names(marker)))


def _pooled_dtype(imputer: Any, table: Table) -> Steps[np.dtype]:
    """Imputers read a table as one array, so one column of text makes objects of all."""
    if getattr(imputer, "strategy", None) in _AVERAGES:
        return np.dtype(np.float64)
    codes = set().union(*(kind.codes for kind in (yield from table.value_types())))
    if "O" not in codes and (codes == {"b"} or codes & {"U", "M"}):
        raise ValueError(
            f"{table.step} takes numbers or objects, not booleans, dates or NumPy's text dtype "
            f"alone. Convert the table with astype(object)."
        )
    dtype = np.dtype(object if "O" in codes else np.float64 if "f" in codes else np.int64)
    check_marker(imputer, dtype)
    return dtype


def _build_imputer(imputer: SimpleImputer, parameters: Parameters) -> None:
    schema = Schema.from_attributes(parameters)
    if len(parameters["statistics_"]) != schema.width:
        raise ValueError("an imputer needs a statistic for each of its columns")
    set_attributes(imputer, schema.attributes() | {"statistics_": parameters["statistics_"]})
    private.complete_imputer(imputer, parameters["dtype"])
    imputer.indicator_ = indicator_for(imputer, parameters["indicated"])


def indicator_for(imputer: Any, features: np.ndarray | None) -> MissingIndicator | None:
    """The `indicator_` of any imputer, for the positions of the columns with missing values."""
    if features is None:
        return None
    indicator = MissingIndicator(missing_values=imputer.missing_values, error_on_new=False)
    indicator.n_features_in_, indicator.features_ = imputer.n_features_in_, features
    private.complete_indicator(indicator, takes_masks=True)
    return indicator


def _extract_imputer(imputer: SimpleImputer) -> Parameters:
    return Schema.from_attributes(vars(imputer)).attributes() | {
        "statistics_": imputer.statistics_,
        "dtype": private.imputer_dtype(imputer),
        "indicated": None if imputer.indicator_ is None else imputer.indicator_.features_,
    }


@fits(SimpleImputer, check=_check_imputer, build=_build_imputer, extract=_extract_imputer)
def fit_simple_imputer(imputer: SimpleImputer, table: Table) -> Steps[Parameters]:
    _check_rows(imputer, table)
    marker, strategy = imputer.missing_values, imputer.strategy
    dtype, found, missing = yield from together(
        _pooled_dtype(imputer, table),
        _statistic(imputer, table),
        table.any_missing(marker) if imputer.add_indicator else done(None),
    )
    if strategy == "constant":
        statistics = _constants(imputer, found, dtype)
        statistics = statistics.astype(np.float64) if table.schema.sparse else statistics
    else:
        statistics = found if dtype.kind == "O" else np.array(found, dtype=np.float64)
        if imputer.keep_empty_features:
            statistics[statistics != statistics] = 0
    indicated = None if missing is None else np.flatnonzero(missing)
    return {"statistics_": statistics, "dtype": dtype, "indicated": indicated}


def _statistic(imputer: SimpleImputer, table: Table) -> Steps[np.ndarray]:
    """Each column's filling, or NaN. For a constant, whether the column is kept."""
    marker = imputer.missing_values
    if imputer.strategy == "mean":
        return (yield from blanked(table, marker).means())
    if imputer.strategy == "median":
        return (yield from blanked(table, marker).quantiles([0.5], "median"))[0]
    if imputer.strategy == "most_frequent":
        return objects((yield from table.most_frequent(marker)))
    if imputer.keep_empty_features or not private.constant_drops_empty_columns():
        return np.ones(table.width, dtype=bool)
    return (yield from table.any_observed(marker))


def _constants(imputer: SimpleImputer, kept: np.ndarray, dtype: np.dtype) -> np.ndarray:
    fill = imputer.fill_value
    if fill is None:
        fill = "missing_value" if dtype.kind == "O" else 0
    elif not np.can_cast(type(fill), dtype, casting="same_kind"):
        raise ValueError(
            f"SimpleImputer: fill_value={fill!r} cannot be cast to the table's {dtype}. Give it "
            f"the table's type."
        )
    return objects([fill if keep else np.nan for keep in kept])


def _build_indicator(indicator: MissingIndicator, parameters: Parameters) -> None:
    set_attributes(indicator, parameters)
    private.complete_indicator(indicator, takes_masks=False)


@fits(MissingIndicator, build=_build_indicator)
def fit_missing_indicator(indicator: MissingIndicator, table: Table) -> Steps[Outcome]:
    _check_rows(indicator, table)
    features = np.arange(table.width)
    # Noise hides a column's few gaps, and `transform` would then raise on them.
    if indicator.features != "all" and not (table.noisy and indicator.error_on_new):
        features = features[(yield from table.any_missing(indicator.missing_values))]

    def output(fitted: MissingIndicator) -> Steps[Table]:
        schema = output_schema(fitted, table.schema)
        if indicator.sparse != "auto":
            schema = msgspec.structs.replace(schema, sparse=bool(indicator.sparse))
        return done(table.transformed(fitted, schema))

    return Outcome({"features_": features}, output)
