"""OrdinalEncoder and OneHotEncoder, from category counts."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from fedps.core import _sklearn_encoders as private
from fedps.core.names import NAN, name_of
from fedps.core.registry import Parameters, fits, set_attributes
from fedps.core.results import Categories
from fedps.core.table import Table
from fedps.dp import guards
from fedps.dp.domains import Domain, indicators, listed
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Schema, quoted
from fedps.protocol.steps import Steps
from fedps.statistics.readings import note_small_groups


def check_declared(encoder: Any) -> None:
    if isinstance(encoder.categories, str):
        return
    for position, values in enumerate(encoder.categories):
        where = f"{type(encoder).__name__}: categories[{position}]"
        try:
            names = [name_of(value) for value in values]
        except TypeError as error:
            raise ValueError(f"{where} must list text or numbers; {error}") from None
        if not names or isinstance(values, str) or len(set(names)) < len(names):
            raise ValueError(f"{where} must list one or more values, without duplicates")
        if NAN in names[:-1]:
            raise ValueError(f"{where} may have NaN only as its last value")


def has_min_count(table: Table) -> bool:
    """Whether exact counts are subject to one. Under DP it applies to the noisy ones."""
    return bool(table.context.min_count) and not table.noisy


def categories_for(
    encoder: Any, table: Table, count: bool = False, strict: bool = False
) -> Steps[list[Categories]]:
    """The pooled categories, or those that the encoder declares."""
    if table.schema.sparse:
        raise ValueError(f"{table.step} does not take sparse input. Make it dense first.")
    if isinstance(encoder.categories, str):
        # A sketch leaves rare values unnamed, which suits only an encoder that takes unknown ones.
        return table.frequent_categories() if count and not strict else table.categories(count)
    if len(encoder.categories) != table.width:
        raise ValueError(
            f"{table.step} declares categories for {len(encoder.categories)} columns, but the "
            f"table has {table.width}. Give one list for each."
        )
    # If no value can be unknown, counting all the common ones would give the rare one's count.
    count = count or (has_min_count(table) and not strict)
    return table.declared_categories(encoder.categories, count, strict)


def _fit(encoder: Any, table: Table) -> Steps[Parameters]:
    groups = private.groups_infrequent(encoder)
    columns = yield from categories_for(encoder, table, groups, encoder.handle_unknown == "error")
    values, infrequent = [column.values for column in columns], None
    if groups:
        counts = [column.counts for column in columns]
        if encoder.min_frequency is None and isinstance(encoder.categories, str):
            # Only a sketch's example of the rare values has a count of 0.
            encoder = clone(encoder).set_params(min_frequency=1)
        infrequent = private.find_infrequent(encoder, values, counts, columns[0].n_rows)
    for j, column in enumerate(() if table.noisy else columns):
        sizes = _group_sizes(column, None if infrequent is None else infrequent[j])
        # Two codes are an indicator too.
        if isinstance(encoder, OneHotEncoder) or len(sizes) == 2:
            note_small_groups(table, j, sizes)
    return {"categories_": values, "infrequent": infrequent}


def _group_sizes(column: Categories, infrequent: np.ndarray | None) -> list[int]:
    """The rows of each category, of the infrequent ones together, and of the unknown ones."""
    pooled = np.array([] if infrequent is None else infrequent, dtype=np.intp)
    sizes = [*np.delete(column.counts, pooled).tolist(), int(column.counts[pooled].sum())]
    return [size for size in (*sizes, column.others) if size]


def _needs_every_category(encoder: Any) -> bool:
    # A dropped category has no indicator, so only its count can show that it is rare.
    counts = private.groups_infrequent(encoder) or getattr(encoder, "drop", None) is not None
    return encoder.handle_unknown == "error" and (counts or isinstance(encoder.categories, str))


def _build(encoder: Any, parameters: Parameters) -> None:
    if len(parameters["categories_"]) != Schema.from_attributes(parameters).width:
        raise ValueError("an encoder needs categories for each of its columns")
    set_attributes(encoder, {k: v for k, v in parameters.items() if k != "infrequent"})
    private.complete_encoder(encoder, parameters["infrequent"])


def _extract(encoder: Any) -> Parameters:
    # The counts stay at the server: clients need only know which categories are infrequent.
    infrequent = private.infrequent_of(encoder) if private.groups_infrequent(encoder) else None
    learned = {"categories_": encoder.categories_, "infrequent": infrequent}
    return Schema.from_attributes(vars(encoder)).attributes() | learned


def _check_one_hot(encoder: OneHotEncoder) -> None:
    check_declared(encoder)
    combine = encoder.feature_name_combiner
    if callable(combine) and not isinstance(combine("feature", "category"), str):
        raise ValueError("OneHotEncoder: feature_name_combiner must return text")


def _guarded_one_hot(encoder: OneHotEncoder, rows: Rows) -> Any:
    if encoder.handle_unknown == "error":
        encoder.handle_unknown = "ignore"
    return guards.on_categories(encoder, rows)


@fits(
    OneHotEncoder,
    check=_check_one_hot,
    build=_build,
    extract=_extract,
    row_wise=True,
    needs_every_category=_needs_every_category,
    by_column=True,
    column_options={"categories": 0, "drop": 0},
    one_hot=True,
    domain=indicators,
    guarded=_guarded_one_hot,
)
def fit_one_hot(encoder: OneHotEncoder, table: Table) -> Steps[Parameters]:
    return _fit(encoder, table)


def _check_ordinal(encoder: OrdinalEncoder) -> None:
    check_declared(encoder)
    code = encoder.unknown_value
    if (encoder.handle_unknown == "use_encoded_value") != (code is not None):
        raise ValueError(
            'OrdinalEncoder: set unknown_value and handle_unknown="use_encoded_value" together'
        )
    if code is None or isinstance(code, Integral):
        return
    if not np.isnan(code) or np.dtype(encoder.dtype).kind != "f":
        raise ValueError(
            "OrdinalEncoder: unknown_value must be an integer, or NaN for a float dtype"
        )


def _codes(encoder: Any, column: int) -> Domain:
    values = encoder.categories_[column].tolist()
    has_nan = values[-1] != values[-1]
    codes = [*range(len(values) - has_nan), encoder.unknown_value]
    codes += [encoder.encoded_missing_value] * has_nan
    return listed(tuple({float(c) for c in codes if c is not None and c == c}) or (0.0,))


def _guarded_ordinal(encoder: OrdinalEncoder, rows: Rows) -> Any:
    if encoder.handle_unknown == "error":
        unknown = np.nan if np.dtype(encoder.dtype).kind == "f" else 0
        encoder.handle_unknown, encoder.unknown_value = "use_encoded_value", unknown
    return guards.on_categories(encoder, rows)


@fits(
    OrdinalEncoder,
    check=_check_ordinal,
    build=_build,
    extract=_extract,
    row_wise=True,
    needs_every_category=_needs_every_category,
    by_column=True,
    column_options={"categories": 0},
    domain=lambda encoder, _, width: [_codes(encoder, j) for j in range(width)],
    guarded=_guarded_ordinal,
)
def fit_ordinal(encoder: OrdinalEncoder, table: Table) -> Steps[Parameters]:
    parameters = yield from _fit(encoder, table)
    infrequent = parameters["infrequent"] or [None] * table.width
    for label, values, rare in zip(
        table.labels, parameters["categories_"], infrequent, strict=True
    ):
        _check_codes(encoder, f"{table.step}, column {quoted([label])}", values, rare)
    return parameters


def _check_codes(encoder: OrdinalEncoder, where: str, values: np.ndarray, rare: Any) -> None:
    has_nan = private.ends_in_nan(values)
    n_codes = len(values) - has_nan - (0 if rare is None else len(rare))
    for option in ["unknown_value", *(["encoded_missing_value"] if has_nan else [])]:
        code = getattr(encoder, option)
        if code is not None and 0 <= code < n_codes:
            raise ValueError(f"{where}: {option}={code} is already a category's code. Use -1.")
    if has_nan and np.isnan(encoder.encoded_missing_value) and np.dtype(encoder.dtype).kind != "f":
        raise ValueError(
            f"{where}: it has missing values. Set encoded_missing_value, or use a float dtype."
        )
