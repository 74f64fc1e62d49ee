"""Which groups of `by` can be described, so that no subtraction shows a few rows."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedps.core import names
from fedps.core.table import Table
from fedps.describing.figures import Figures
from fedps.describing.queries import (
    GroupOutsiders,
    GroupPeople,
    Ungrouped,
)
from fedps.exposure.noting import EVERYONE, note_cells, note_rows, warn
from fedps.protocol.disclosures import RARE
from fedps.protocol.messages import SERVER
from fedps.protocol.schema import quoted
from fedps.protocol.steps import Steps


def safe_groups(table: Table, figures: Figures, by: int, values: list[Any]) -> Steps[list[Any]]:
    """The whole less all the groups is the rows in none. If those are few, a group joins them."""
    sizes = figures.columns[by].categories or {}
    problem = "the rows that are in no group"
    n_rows = n_outside = int(figures.n_rows - sum(sizes.values()))
    if n_rows and figures.counts_people:
        (n_outside,) = yield from table.ask(Ungrouped(by, tuple(map(names.name_of, values))))
    if 0 < n_outside < figures.least:
        smallest = min(values, key=sizes.__getitem__)
        warnings.warn(
            f"the group {quoted([smallest])} is left out, or subtracting the groups from the whole "
            f"would show {problem}, which are too few. Give them a common value of "
            f"{quoted([table.labels[by]])}, or take them out.",
            stacklevel=2,
        )
        return [value for value in values if value != smallest]
    if 0 < n_rows < RARE:
        table.disclose(SERVER, f"by subtraction, the sums of {problem}")
        note_rows(table, n_rows if n_rows <= 2 else 0, False, EVERYONE)
        warn(table, f"subtracting the groups from the whole gives the sums of {problem}: {n_rows}.")
    return values


def without_lone_outsiders(
    table: Table, figures: Figures, by: int, values: list[Any]
) -> Steps[list[Any]]:
    """A client that holds all of a group but one row could read that row from the group's means.

    That goes for the rows in no group too, which the smallest group then joins.
    """
    sizes = figures.columns[by].categories or {}
    while values and figures.least > 1:
        named = tuple(map(names.name_of, values))
        pooled = yield from table.ask(GroupPeople(by, named))
        raised = yield from table.ask(GroupOutsiders(by, named, pooled.astype(np.int64)))
        if not raised.any():
            break
        flagged = [values[k] for k in np.flatnonzero(raised[:-1])]
        left_out = flagged or [min(values, key=sizes.__getitem__)]
        warnings.warn(
            f"the group {quoted(left_out)} is left out, or a client could subtract its own share "
            f"from the figures and read another's row. Merge the small values of "
            f"{quoted([table.labels[by]])} with common ones.",
            stacklevel=2,
        )
        values = [value for value in values if value not in left_out]
    return values


def note_remainders(table: Table, figures: Figures, groups: Sequence[Figures]) -> None:
    """The whole less the groups that are described leaves the sums of the other cells."""
    counts = np.array([[column.count for column in own.columns] for own in groups])
    described = np.where(counts >= figures.least, counts, 0).sum(axis=0)
    left = np.array([column.count for column in figures.columns]) - described
    readable = np.where(left <= 2, left, 0)
    for party in EVERYONE:
        note_cells(table, readable, readable, True, party)
