"""Categories, declared or discovered, with noisy counts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedps.core.column_types import Kind, objects
from fedps.core.names import NAN, value_of
from fedps.core.results import Categories
from fedps.dp.discovery import declared_text, discover
from fedps.dp.measurement import MeasuredTable
from fedps.dp.queries import COUNT_BITS, norm
from fedps.protocol.cells import spelled_number
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.schema import quoted
from fedps.protocol.steps import Steps, done, together
from fedps.statistics.categories.lenient_names import names_of, places_in

# Spelling a name takes far more budget than counting it.
_DISCOVERY_WEIGHT = 16
# The dry run plans for the widest output, in which no category is rare.
_PLENTY = 2.0**32


class KnownCounts(Query, tag="fedps/known-counts"):
    """For each column, the count of each name and then of all other values."""

    reveals = "the count of each category, and of all other values together"

    known: tuple[tuple[bytes, ...], ...]

    @property
    def length(self) -> int:
        return sum(len(names) + 1 for names in self.known)

    @property
    def bits(self) -> int:
        return COUNT_BITS

    @property
    def sensitivity(self) -> float:
        return norm(len(self.known))

    def local(self, rows: Rows) -> np.ndarray:
        return np.concatenate(
            [
                np.bincount(places_in(rows, j, names), minlength=len(names) + 1)
                for j, names in enumerate(self.known)
            ]
        )


def noisy_categories(table: MeasuredTable, count: bool = True) -> Steps[list[Categories]]:
    private = table.to_discover("categories")
    known = [j for j in range(table.width) if j not in private]
    listed = [in_order(table.known_domains()[j].categories) for j in known]
    found, declared = yield from together(
        _discovered(table.select(private)) if private else done([]),
        known_categories(table.select(known), listed, count) if known else done([]),
    )
    by_column = dict(zip(private + known, found + declared, strict=True))
    return [by_column[j] for j in range(table.width)]


def _discovered(table: MeasuredTable) -> Steps[list[Categories]]:
    rho = table.allocation("names", _DISCOVERY_WEIGHT * table.width)
    columns, count_error, n_rows, n_rows_error = yield from discover(table, rho)
    text_columns = declared_text(table)
    results = []
    for j, counts in enumerate(columns):
        # A test of exact counts would break ε, so the rule applies to the noisy ones.
        if min_count := table.context.min_count:
            counts = {name: n for name, n in counts.items() if n >= min_count}
        if table.noisy_fit.is_dry_run:
            table.noisy_fit.guessed_names = True
            made_up = "abcd" if table.domains[j].kind == Kind.OBJECT else range(4)
            counts = dict.fromkeys(names_of([made_up])[0], _PLENTY)
        elif not counts:
            table.warn(j, "noise hides all its categories, so every value is unknown")
            counts = {NAN: 0.0}
        else:
            error = math.hypot(count_error * math.sqrt(len(counts)), n_rows_error / 2)
            if n_rows / 2 - sum(counts.values()) > error / 2:
                table.warn(j, "most of its rows seem to fall outside the categories found")
        found = _of_one_type([value_of(name) for name in counts], j in text_columns)
        counts = dict(zip(names_of([found])[0], counts.values(), strict=True))
        values = in_order(found)
        table.learn(j, categories=tuple(values.tolist()))
        tallies = whole(np.array([counts.get(name, 0) for name in names_of([values])[0]]))
        others = max(round(n_rows) - int(tallies.sum()), 0)
        results.append(Categories(values, tallies, others, noise=count_error))
    return results


def _of_one_type(values: list[Any], is_text: bool) -> list[Any]:
    """Clients give "7" the name of 7. In a column of text, it stands for the text."""
    if not is_text and not any(isinstance(value, str) for value in values):
        return values
    return [str(value) if _has_spelling(value) else value for value in values]


def _has_spelling(value: Any) -> bool:
    return isinstance(value, int | float) and spelled_number(str(value)) is not None


def known_categories(
    table: MeasuredTable, columns: Sequence[np.ndarray], count: bool
) -> Steps[list[Categories]]:
    if not count:
        return [Categories(values, np.zeros(len(values), dtype=np.int64)) for values in columns]
    query = KnownCounts(names_of(columns))
    totals, noise = yield from table.measure(query, table.allocation("counts", table.width))
    if table.noisy_fit.is_dry_run:
        totals = np.concatenate([[_PLENTY] * len(values) + [0] for values in columns])
    slots = np.split(whole(totals), np.cumsum([len(values) + 1 for values in columns])[:-1])
    return [
        Categories(v, s[:-1], int(s[-1]), noise=noise) for v, s in zip(columns, slots, strict=True)
    ]


def whole(counts: np.ndarray) -> np.ndarray:
    return np.rint(np.clip(counts, 0, 2**53)).astype(np.int64)


def in_order(values: Any) -> np.ndarray:
    return _as_array(sorted(values, key=_sort_key))


def _sort_key(value: Any) -> tuple[int, Any]:
    """scikit-learn's order: sorted, then None, then NaN. Numbers come before text."""
    if value is None:
        return 2, 0
    if value != value:
        return 3, 0
    return (1, value) if isinstance(value, str) else (0, value)


def as_declared(table: MeasuredTable, declared: Sequence[Sequence[Any]]) -> list[np.ndarray]:
    columns = [_as_array(values) for values in declared]
    for label, values in zip(table.labels, columns, strict=True):
        # scikit-learn looks numbers up by bisection.
        if values.dtype != object and not np.array_equal(values, np.sort(values), equal_nan=True):
            raise ValueError(
                f"{table.step}: column {quoted([label])} is numeric, so its declared categories "
                f"must be sorted"
            )
    return columns


def _as_array(values: Sequence[Any]) -> np.ndarray:
    """Categories in the dtype that a column of them would have."""
    if any(value is None or isinstance(value, str) for value in values):
        return objects(list(values))
    return np.array(values)
