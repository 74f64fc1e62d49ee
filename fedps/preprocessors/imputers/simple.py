"""SimpleImputer and MissingIndicator."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from sklearn.impute import MissingIndicator, SimpleImputer

from fedps.core.column_types import ColumnType, Kind, objects
from fedps.core.names import NAN, name_of, value_of
from fedps.core.retyping import MISSING_AS, missing_as_of
from fedps.core.table import Table
from fedps.dp import guards
from fedps.dp.domains import INDICATOR, Domain, indicators
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps, done, together
from fedps.registry import Parameters, fits, output_schema, public_attributes, set_attributes
from fedps.sklearn_compat import encoders as private
from fedps.statistics.categories.missing import (
    Blanked,
    OnlyMarked,
    any_observed,
    blanked,
    missing_names,
)

_AVERAGES = ("mean", "median")
_WIDEST = {"O": object, "f": np.float64, "i": np.int64, "u": np.uint64}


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


def _pooled_dtype(imputer: Any, types: list[ColumnType], table: Table) -> np.dtype:
    """Imputers read a table as one array, so one column of text makes objects of all."""
    codes = {kind.array_dtype.kind for kind in types}
    if "O" not in codes and (codes == {"b"} or codes & set("UMm")):
        raise ValueError(
            f"{table.step} takes numbers or objects, not booleans, dates or NumPy's text dtype "
            f"alone. Convert the table with astype(object)."
        )
    dtype = np.dtype(next(wide for code, wide in _WIDEST.items() if code in codes))
    check_marker(imputer, dtype)
    return dtype


def _missing_as(types: list[ColumnType], dtype: np.dtype) -> dict[int, Any]:
    """For each column that some client has no value in, the missing value of the pooled array."""
    return {
        j: pd.NA if dtype.kind == "O" and kind.is_nullable else value_of(kind.missing or NAN)
        for j, kind in enumerate(types)
        if kind.respells
    }


def _with_blanks(found: np.ndarray, marker: Any, missing_as: dict[int, Any]) -> np.ndarray:
    """The positions of the columns with missing values, however a client with none spells them."""
    found = found.copy()
    for j, value in missing_as.items():
        found[j] = name_of(value) in missing_names(marker) or (found[j] and not pd.isna(marker))
    return np.flatnonzero(found)


def _build_imputer(imputer: SimpleImputer, parameters: Parameters) -> None:
    schema = Schema.from_attributes(parameters)
    if len(parameters["statistics_"]) != schema.width:
        raise ValueError("an imputer needs a statistic for each of its columns")
    set_attributes(imputer, schema.attributes() | {"statistics_": parameters["statistics_"]})
    private.complete_imputer(imputer, parameters["dtype"])
    imputer.indicator_ = indicator_for(imputer, parameters["indicated"])
    setattr(imputer, MISSING_AS, dict(parameters.get("missing_as", {})))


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
        **missing_as_of(imputer),
    }


def _imputed_domains(imputer: SimpleImputer, domains: Sequence[Domain], width: int) -> list[Domain]:
    filled = [
        _filled(imputer, *column) for column in zip(domains, imputer.statistics_, strict=True)
    ]
    return (filled + [INDICATOR] * width)[:width]


def _filled(imputer: Any, domain: Domain, fill: Any) -> Domain:
    """A column after imputing, where `fill` has taken the place of the missing values."""
    bounds, categories = domain.bounds, domain.categories
    if isinstance(bounds, tuple) and not isinstance(fill, str | None) and fill == fill:
        bounds = min(bounds[0], float(fill)), max(bounds[1], float(fill))
    if isinstance(categories, tuple):
        marker = imputer.missing_values
        is_nan = marker is not None and pd.isna(marker)
        kept = [v for v in categories if not (v != v if is_nan else v == marker)]
        fill = fill.item() if isinstance(fill, np.generic) else fill
        categories = tuple(dict.fromkeys([*kept, fill]))
    return replace(domain, bounds=bounds, categories=categories)


def _guarded_imputer(imputer: SimpleImputer, rows: Rows) -> Any:
    reads_text = private.imputer_dtype(imputer).kind == "O"
    return (guards.on_cells if reads_text else guards.on_numbers)(imputer, rows)


@fits(
    SimpleImputer,
    disclosure="result only",
    check=_check_imputer,
    build=_build_imputer,
    extract=_extract_imputer,
    row_wise=True,
    by_column=True,
    domain=_imputed_domains,
    guarded=_guarded_imputer,
)
def fit_simple_imputer(imputer: SimpleImputer, table: Table) -> Steps[Parameters]:
    _check_rows(imputer, table)
    marker, strategy = imputer.missing_values, imputer.strategy
    is_average = strategy in _AVERAGES
    marked = table.derive(Blanked(np.nan)) if is_average else table
    types, found, missing = yield from together(
        done([ColumnType.of(Kind.FLOAT)]) if is_average else table.column_types(),
        _statistic(imputer, table),
        marked.any_missing(marker) if imputer.add_indicator else done(None),
    )
    dtype = _pooled_dtype(imputer, types, table)
    missing_as = _missing_as(types, dtype)
    if strategy == "constant":
        statistics = _constants(imputer, found, dtype)
        statistics = statistics.astype(np.float64) if table.schema.sparse else statistics
    else:
        statistics = found if dtype.kind == "O" else np.array(found, dtype=np.float64)
        if imputer.keep_empty_features:
            statistics[statistics != statistics] = 0
    indicated = None if missing is None else _with_blanks(missing, marker, missing_as)
    return {
        "statistics_": statistics,
        "dtype": dtype,
        "indicated": indicated,
        "missing_as": missing_as,
    }


def _statistic(imputer: SimpleImputer, table: Table) -> Steps[np.ndarray]:
    """Each column's filling, or NaN. For a constant, whether the column is kept."""
    marker = imputer.missing_values
    if imputer.strategy == "mean":
        return (yield from blanked(table, marker).means())
    if imputer.strategy == "median":
        return (yield from blanked(table, marker).quantiles([0.5], "median"))[0]
    if imputer.strategy == "most_frequent":
        return objects((yield from table.most_frequent(marker)))
    if table.noisy or imputer.keep_empty_features or not private.constant_drops_empty_columns():
        return np.ones(table.width, dtype=bool)
    return (yield from any_observed(table, marker))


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
    set_attributes(indicator, {k: v for k, v in parameters.items() if k != "missing_as"})
    setattr(indicator, MISSING_AS, dict(parameters.get("missing_as", {})))
    private.complete_indicator(indicator, takes_masks=False)


def _extract_indicator(indicator: MissingIndicator) -> Parameters:
    return public_attributes(indicator) | missing_as_of(indicator)


def _indicator_output(fitted: MissingIndicator, table: Table) -> Steps[Table]:
    schema = output_schema(fitted, table.schema)
    if fitted.sparse != "auto":
        schema = msgspec.structs.replace(schema, sparse=bool(fitted.sparse))
    return done(table.transformed(fitted, schema))


def _guarded_indicator(indicator: MissingIndicator, rows: Rows) -> Any:
    indicator.error_on_new = False
    return guards.on_cells(indicator, rows)


@fits(
    MissingIndicator,
    disclosure="result only",
    build=_build_indicator,
    extract=_extract_indicator,
    output=_indicator_output,
    row_wise=True,
    by_column=True,
    domain=indicators,
    guarded=_guarded_indicator,
)
def fit_missing_indicator(indicator: MissingIndicator, table: Table) -> Steps[Parameters]:
    _check_rows(indicator, table)
    marker = indicator.missing_values
    missing_as = {}
    keeps_all = indicator.features == "all"
    # With error_on_new, `transform` would raise on a missing value that noise had hidden.
    types, missing = yield from together(
        # DP reads each cell alike, whatever its type.
        done(None) if table.noisy else table.column_types(),
        done(np.ones(table.width, bool))
        if keeps_all
        else table.any_missing(marker, indicator.error_on_new),
    )
    if types is not None:
        missing_as = _missing_as(types, _pooled_dtype(indicator, types, table))
    features = np.flatnonzero(missing) if keeps_all else _with_blanks(missing, marker, missing_as)

    return {"features_": features, "missing_as": missing_as}
