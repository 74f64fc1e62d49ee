"""OrdinalEncoder and OneHotEncoder, from category counts."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from fedps.core.column_types import objects
from fedps.core.names import NAN, name_of
from fedps.core.results import Categories
from fedps.core.table import Table
from fedps.dp import guards
from fedps.dp.domains import Domain, indicators, listed
from fedps.exposure.noting import note_small_groups
from fedps.preprocessors.later_steps import later_steps
from fedps.protocol.disclosures import DisclosureClass
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Schema, quoted
from fedps.protocol.steps import Steps
from fedps.registry import Parameters, fits, set_attributes
from fedps.sklearn_compat import encoders as private
from fedps.statistics.categories.counts import CommonCategories, common_categories, common_declared
from fedps.statistics.categories.folding import Needs
from fedps.statistics.categories.frequent import frequent_categories

# The count, mean and variance of up to three codes give the count of each.
_COUNTABLE_CODES = 3
ACCEPT_UNKNOWN = (
    'Set handle_unknown="ignore", or "use_encoded_value" with unknown_value=-1 for an '
    "OrdinalEncoder"
)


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


def check_columns(encoder: Any, table: Table) -> None:
    if table.schema.sparse:
        raise ValueError(f"{table.step} does not take sparse input. Make it dense first.")
    if not isinstance(encoder.categories, str) and len(encoder.categories) != table.width:
        raise ValueError(
            f"{table.step} declares categories for {len(encoder.categories)} columns, but the "
            f"table has {table.width}. Give one list for each."
        )


def categories_for(
    encoder: Any, table: Table, count: bool = False, strict: bool = False
) -> Steps[list[Categories]]:
    """The pooled categories, or those that the encoder declares."""
    if isinstance(encoder.categories, str):
        # A sketch leaves rare values unnamed, which suits only an encoder that takes unknown ones.
        if count and not strict and not table.noisy:
            return frequent_categories(table)
        return table.categories(count)
    return table.declared_categories(encoder.categories, count, strict)


def folded_categories(
    encoder: Any, table: Table, needs: Needs, strict: bool = False
) -> Steps[list[CommonCategories]]:
    """Under `min_count`: the values that do not fold. Declared ones that do have a count of 0."""
    context, origins = table.context, table.lineage.origins.tolist()
    flagged = context.flagged_groups
    needs = replace(needs, flagged={j: flagged[o] for j, o in enumerate(origins) if o in flagged})
    if isinstance(encoder.categories, str):
        columns = yield from common_categories(table, needs)
    else:
        columns = yield from common_declared(table, encoder.categories, strict, needs)
    context.foldable.update(o for o, c in zip(origins, columns, strict=True) if c.counts.any())
    return [_never_empty(column) for column in columns]


def _never_empty(column: CommonCategories) -> CommonCategories:
    """scikit-learn needs a category in each column, so this gives one that no row will hold."""
    if len(column.values):
        return column
    # scikit-learn writes it over unknown cells, so it must be of their kind.
    match column.values.dtype.kind:
        case "O":
            values = objects(["no common value"])
        case "U" | "T":
            values = np.array(["no common value"])
        case "M":
            values = np.array(["2262-01-01"], dtype=column.values.dtype)
        case "m":
            values = np.array([99_999], dtype="timedelta64[D]").astype(column.values.dtype)
        case _:
            values = np.array([10**18 - 1])
    return replace(column, values=values, counts=np.zeros(1, dtype=np.int64))


def _common_for(encoder: Any, table: Table, count: bool, strict: bool) -> Steps[list[Categories]]:
    """An encoder's categories under `min_count`, folded as far as the later steps need."""
    later = later_steps(table)
    is_ordinal = isinstance(encoder, OrdinalEncoder)
    sums = any(step.disclosure != DisclosureClass.RESULT_ONLY for step in later)
    least = max((step.least_group for step in later), default=0)
    if table.context.job.allow_row_disclosure:
        least = 0
    needs = Needs(encodes=True, sums=sums, least=least, ordinal=is_ordinal)
    if isinstance(encoder.categories, str):
        return [*(yield from folded_categories(encoder, table, needs))]
    # A declared value is public. It must go only if a later step's sums would count its rows.
    is_counted = [
        bool(later) and (not is_ordinal or len(values) <= _COUNTABLE_CODES)
        for values in encoder.categories
    ]
    if not any(is_counted):
        return (yield from categories_for(encoder, table, count, strict))
    columns = yield from folded_categories(encoder, table, needs, strict)
    folded = [j for j, column in enumerate(columns) if column.has_folded and is_counted[j]]
    if folded and strict:
        raise table.context.refusal(
            table.step,
            f"the later steps' sums would set apart a declared category of column "
            f"{quoted(table.select(folded).labels)}, which cannot fold into unknown",
            ACCEPT_UNKNOWN,
        )
    return [
        _counted_only(column) if j in folded else replace(column, has_folded=False)
        for j, column in enumerate(columns)
    ]


def _counted_only(column: CommonCategories) -> Categories:
    kept = column.counts > 0
    return _never_empty(replace(column, values=column.values[kept], counts=column.counts[kept]))


def _fit(encoder: Any, table: Table) -> Steps[Parameters]:
    check_columns(encoder, table)
    groups = private.groups_infrequent(encoder)
    strict = encoder.handle_unknown == "error"
    find = _common_for if has_min_count(table) else categories_for
    columns = yield from find(encoder, table, groups, strict)
    values = [column.values for column in columns]
    infrequent = None
    if groups:
        counts = [column.counts for column in columns]
        if encoder.min_frequency is None and isinstance(encoder.categories, str):
            # Only a value that stands for the rare ones has a count of 0.
            encoder = clone(encoder).set_params(min_frequency=1)
        infrequent = private.find_infrequent(encoder, values, counts, columns[0].n_rows)
    if not table.noisy:
        for j, column in enumerate(columns):
            sizes = _group_sizes(column, None if infrequent is None else infrequent[j])
            # Two codes are an indicator too.
            if isinstance(encoder, OneHotEncoder) or len(sizes) == 2:
                note_small_groups(table, j, sizes)
    parameters: Parameters = {"categories_": values, "infrequent": infrequent}
    if getattr(encoder, "drop", None) is not None:
        # Folded rows are all zeros already. Dropping a category too would merge it with them.
        parameters["undropped"] = [
            j for j, c in enumerate(columns) if isinstance(c, CommonCategories) and c.has_folded
        ]
    return parameters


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
    learned = {k: v for k, v in parameters.items() if k not in ("infrequent", "undropped")}
    set_attributes(encoder, learned)
    private.complete_encoder(encoder, parameters["infrequent"], parameters.get("undropped", ()))


def _extract(encoder: Any) -> Parameters:
    # The counts stay at the server: clients need only know which categories are infrequent.
    infrequent = private.infrequent_of(encoder) if private.groups_infrequent(encoder) else None
    learned = {"categories_": encoder.categories_, "infrequent": infrequent}
    if undropped := private.undropped_of(encoder):
        learned["undropped"] = undropped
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
    disclosure="result only",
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
    encodes_categories=True,
    unknown_options={"handle_unknown": "ignore"},
    frame_options=lambda options: {"sparse_output": False},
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
    if has_nan:
        codes = [*range(len(values) - 1), encoder.unknown_value, encoder.encoded_missing_value]
    else:
        codes = [*range(len(values)), encoder.unknown_value]
    return listed(tuple({float(c) for c in codes if c is not None and c == c}) or (0.0,))


def _guarded_ordinal(encoder: OrdinalEncoder, rows: Rows) -> Any:
    if encoder.handle_unknown == "error":
        unknown = np.nan if np.dtype(encoder.dtype).kind == "f" else 0
        encoder.handle_unknown, encoder.unknown_value = "use_encoded_value", unknown
    return guards.on_categories(encoder, rows)


@fits(
    OrdinalEncoder,
    disclosure="result only",
    check=_check_ordinal,
    build=_build,
    extract=_extract,
    row_wise=True,
    needs_every_category=_needs_every_category,
    by_column=True,
    column_options={"categories": 0},
    domain=lambda encoder, _, width: [_codes(encoder, j) for j in range(width)],
    guarded=_guarded_ordinal,
    encodes_categories=True,
    unknown_options={"handle_unknown": "use_encoded_value", "unknown_value": -1},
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
    n_codes = len(values) - (0 if rare is None else len(rare))
    options = ["unknown_value"]
    if has_nan:
        n_codes -= 1
        options.append("encoded_missing_value")
    for option in options:
        code = getattr(encoder, option)
        if code is not None and 0 <= code < n_codes:
            raise ValueError(f"{where}: {option}={code} is already a category's code. Use -1.")
    if has_nan and np.isnan(encoder.encoded_missing_value) and np.dtype(encoder.dtype).kind != "f":
        raise ValueError(
            f"{where}: it has missing values. Set encoded_missing_value, or use a float dtype."
        )
