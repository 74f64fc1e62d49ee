"""Each column's pooled values and their counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedps.core import names
from fedps.core.column_types import ColumnType, objects
from fedps.core.results import Categories
from fedps.core.table import Table
from fedps.exposure.noting import EVERYONE, note_counts, note_size, warn
from fedps.protocol.disclosures import RARE
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.schema import counted, quoted
from fedps.protocol.steps import Steps, done, together
from fedps.statistics import sanity
from fedps.statistics.categories import name_counts
from fedps.statistics.categories.class_spellings import require_one_spelling
from fedps.statistics.categories.folding import Common, Needs, common_values
from fedps.statistics.categories.iblt_union import Counts, pooled_names
from fedps.statistics.categories.tags import counts_people

_NEARLY_ALL = 0.8


@dataclass(frozen=True)
class CommonCategories(Categories):
    """Under `min_count`. If it `has_folded`, that rule put some rows among the `others`."""

    has_folded: bool = False


def pooled_categories(table: Table, count: bool = True) -> Steps[list[Categories]]:
    if table.context.min_count:
        return [*(yield from common_categories(table, Needs()))]
    types, columns = yield from together(table.column_types(), pooled_names(table))
    _check_counts(table, [[*column.values()] for column in columns])
    note_named(table, columns)
    return [in_order(table, j, counts, types[j]) for j, counts in enumerate(columns)]


def _check_counts(table: Table, columns: Sequence[Any]) -> None:
    """Each column's counts cover all rows."""
    sanity.require(table, [min(own, default=0) >= 0 for own in columns], "a count is negative")
    for counts in columns:
        sanity.check(table, n_rows=sum(counts))
    note_size(table, sum(columns[0]))


def common_categories(table: Table, needs: Needs) -> Steps[list[CommonCategories]]:
    """The values that meet `min_count` and a step's `needs`. A column may have none."""
    columns = yield from common_values(table, needs)
    note_named(table, [column.counts for column in columns])
    listed = [in_order(table, j, column.counts, column.kind) for j, column in enumerate(columns)]
    return [
        CommonCategories(own.values, own.counts, column.others, column.has_folded)
        for own, column in zip(listed, columns, strict=True)
    ]


def note_named(table: Table, columns: Sequence[Counts]) -> None:
    """For names that the server has read with their counts, and that clients will be told."""
    for party in EVERYONE:
        note_counts(table, [counts.values() for counts in columns], party)
    present = [[n for name, n in c.items() if name not in (names.NAN, names.NONE)] for c in columns]
    listed = [j for j, counts in enumerate(present) if 0 < _NEARLY_ALL * sum(counts) <= len(counts)]
    if listed:
        table.select(listed).disclose(SERVER, "nearly every row's value, since few rows share one")
        warn(
            table,
            f"the categories list nearly every row's value in column "
            f"{quoted(table.select(listed).labels)}. Leave out identifiers and continuous columns, "
            f"or set Rules(min_count={RARE}).",
        )
    warn_of_rare(table, [[] if j in listed else counts for j, counts in enumerate(present)])


def warn_of_rare(table: Table, columns: Sequence[Sequence[int]]) -> None:
    """`columns` has the counts of the values that the step names."""
    n_rare = [sum(count < RARE for count in counts) for counts in columns]
    if total := sum(n_rare):
        exposed = table.select(np.flatnonzero(n_rare).tolist())
        warn(
            table,
            f"it names {counted(total, 'value')} that fewer than {RARE} rows hold, in "
            f"column {quoted(exposed.labels)}. Rules(min_count={RARE}) would keep such values from "
            f"every party; grouping infrequent categories does not.",
        )


def require_classes(target: Table, column: Categories) -> np.ndarray:
    """The classes of y. Unlike a feature's rare value, a rare class cannot count as unknown."""
    if column.others and not target.noisy:
        unit = "people" if counts_people(target) else "rows"
        way_out = "Merge rare classes, or drop their rows"
        raise target.context.refusal(target.step, f"y has a class of fewer {unit}", way_out)
    require_one_spelling(target.step, column.values)
    return column.values


def in_order(
    table: Table, position: int, counts: Mapping[bytes, int], kind: ColumnType
) -> Categories:
    """Counts by name as scikit-learn would list them."""
    counts = kind.respelled(counts)
    last = [name for name in (names.NONE, names.NAN) if name in counts]
    by_value = {names.value_of(name): n for name, n in counts.items() if name not in last}
    try:
        ordered = sorted(by_value)
    except (TypeError, ArithmeticError):
        found = " and ".join(sorted({type(value).__name__ for value in by_value}))
        raise ValueError(
            f"{table.step}: column {quoted([table.labels[position]])} mixes {found} values, but "
            f"must be uniformly strings or numbers. Convert it, with NaN or None where missing."
        ) from None
    values = kind.array(ordered + [names.value_of(name) for name in last])
    tallies = np.array([by_value[v] for v in ordered] + [counts[name] for name in last], np.int64)
    if values.dtype.kind == "f" and len(values):
        # Large integers can fall together in a column that is float at another client.
        values, starts = np.unique(values, return_index=True)
        tallies = np.add.reduceat(tallies, starts)
    return Categories(values, tallies)


class DeclaredCounts(Query, tag="fedps/declared-counts"):
    """For each column, the count of each name and then of all other values."""

    reveals = "the count of each declared category, and of all other values together"

    declared: tuple[tuple[bytes, ...], ...]
    strict: bool

    @property
    def length(self) -> int:
        return sum(len(column) + 1 for column in self.declared)

    def local(self, rows: Rows) -> np.ndarray:
        name_counts.require_cleared(rows)
        return self.counts(rows)

    def counts(self, rows: Rows) -> np.ndarray:
        slots = []
        for position, declared in enumerate(self.declared):
            own = name_counts.name_counts(rows, position) if len(rows) else {}
            slots += [own.pop(name, 0) for name in declared] + [sum(own.values())]
            if own and self.strict:
                unknown = quoted([names.value_of(name) for name in own])
                advice = "Declare them, or set handle_unknown."
                raise rows.error(position, f"it has unknown categories {unknown:.200}. {advice}")
        return np.array(slots, dtype=np.int64)


class DeclaredCheck(DeclaredCounts, tag="fedps/declared-check"):
    reveals = "that no client has a value outside the declared categories"
    length = 1

    def local(self, rows: Rows) -> np.ndarray:
        self.counts(rows)
        return np.zeros(1, dtype=np.int64)


def declared_categories(
    table: Table, declared: Sequence[Sequence[Any]], count: bool = False, strict: bool = False
) -> Steps[list[Categories]]:
    if count and table.context.min_count:
        return [*(yield from common_declared(table, declared, strict, Needs()))]
    named = tuple(tuple(map(names.name_of, column)) for column in declared)
    query = DeclaredCounts(named, strict) if count else DeclaredCheck(named, strict)
    types, totals = yield from together(
        table.column_types(), table.ask(query) if count or strict else done(None)
    )
    ends = np.cumsum([len(column) + 1 for column in named])
    slots = np.split(totals if count else np.zeros(ends[-1], dtype=np.int64), ends[:-1])
    if count:
        _check_counts(table, slots)
    note_counts(table, [column[:-1] for column in slots])
    return [
        Categories(_as_declared(table, j, declared[j], types[j]), slots[j][:-1], int(slots[j][-1]))
        for j in range(table.width)
    ]


def common_declared(
    table: Table, declared: Sequence[Sequence[Any]], strict: bool, needs: Needs
) -> Steps[list[CommonCategories]]:
    """The declared values. Those that fail `min_count` or a step's `needs` have a count of 0."""
    named = tuple(tuple(map(names.name_of, column)) for column in declared)
    columns: list[Common]
    columns, _ = yield from together(
        common_values(table, needs, named),
        table.ask(DeclaredCheck(named, strict)) if strict else done(None),
    )
    note_counts(table, [column.counts.values() for column in columns])
    return [
        CommonCategories(
            _as_declared(table, j, declared[j], column.kind),
            np.array([column.counts.get(name, 0) for name in named[j]], dtype=np.int64),
            column.others,
            column.has_folded,
        )
        for j, column in enumerate(columns)
    ]


def _as_declared(table: Table, position: int, values: Sequence[Any], kind: ColumnType) -> Any:
    if not kind.is_number and kind.array_dtype.kind not in "Mm":
        return objects(list(values))
    column = f"{table.step}: column {quoted([table.labels[position]])}"
    try:
        array = kind.array(list(values))
        suits = list(map(names.name_of, array)) == list(map(names.name_of, values))
    except (TypeError, ValueError, OverflowError):
        suits = False
    if not suits:
        raise ValueError(f"{column} cannot hold its declared categories. Give them its type.")
    if not np.array_equal(array, np.sort(array), equal_nan=True):
        raise ValueError(f"{column} is numeric, so its declared categories must be sorted")
    return array
