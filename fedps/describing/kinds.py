"""Whether a description takes each column for numbers or text, and lists its values."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from fedps.core.table import Table
from fedps.describing.queries import (
    ColumnKinds,
)
from fedps.dp.measurement import MeasuredTable
from fedps.protocol.cells import LARGEST
from fedps.protocol.schema import Label, quoted
from fedps.protocol.steps import Steps, together


class ColumnKind(NamedTuple):
    is_number: bool
    is_text: bool
    is_whole: bool = False
    is_listed: bool = False

    @property
    def is_mixed(self) -> bool:
        """Numbers at some clients, and text at others."""
        return self.is_number and self.is_text


def kinds_of(features: Table, table: Table, by: int | None) -> Steps[list[ColumnKind]]:
    if isinstance(table, MeasuredTable):
        return (yield from _declared_kinds(features, table, by))
    totals, _ = yield from together(
        table.ask(ColumnKinds(table.width)), table.context.server.share_key()
    )
    kinds = []
    for j, raised in enumerate((totals != 0).reshape(-1, 4).tolist()):
        has_numbers, has_fractions, has_text, has_many_values = raised
        is_whole = has_numbers and not has_fractions and not has_text
        is_listed = j == by or (has_text and not has_many_values)
        kinds.append(ColumnKind(has_numbers, has_text, is_whole, is_listed))
    return kinds


def _declared_kinds(
    features: Table, table: MeasuredTable, by: int | None
) -> Steps[list[ColumnKind]]:
    """Under DP the declarations decide, and no row does."""
    are_numbers = [d.kind.is_numeric if d.kind else d.categories is None for d in table.domains]
    if any(d.bounds and d.categories and not d.kind for d in table.domains[: features.width]):
        types = yield from features.column_types(dtypes=True)
        are_numbers[: features.width] = [own.is_number for own in types]
    are_numbers[features.width :] = [bool(d.bounds) for d in table.domains[features.width :]]
    declared = [d.categories if isinstance(d.categories, tuple) else () for d in table.domains]
    if by is not None and not declared[by]:
        raise ValueError(
            f"under differential privacy, by needs the values of {quoted([table.labels[by]])} to "
            f"split the budget. Declare them in categories, or for y in target_classes."
        )
    for label, values in zip(features.labels, declared, strict=False):
        _require_apart_as_floats(label, values)
    kinds = []
    for is_number, values in zip(are_numbers, declared, strict=True):
        is_whole = is_number and bool(values) and _are_whole(values)
        is_listed = bool(values) or not is_number
        kinds.append(ColumnKind(is_number, not is_number, is_whole, is_listed))
    return kinds


def _require_apart_as_floats(label: Label, values: Sequence[Any]) -> None:
    """One missing cell can turn a column into floats, so DP reads all but y as those."""
    numbers = {value for value in values if isinstance(value, int | float) and value == value}
    numbers -= {math.inf, -math.inf}
    as_floats = {float(value) for value in numbers if abs(value) <= LARGEST}
    if len(as_floats) < len(numbers):
        raise ValueError(
            f"under differential privacy, the categories of {quoted([label])} are numbers too "
            f"large to tell apart. Hold them as text, and declare them as text."
        )


def _are_whole(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | float) and not value % 1 for value in values)


def numeric_positions(kinds: Sequence[ColumnKind]) -> list[int]:
    return [j for j, kind in enumerate(kinds) if kind.is_number and not kind.is_text]
