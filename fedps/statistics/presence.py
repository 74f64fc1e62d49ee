"""Whether there are rows, how many, and the other checks that every exact fit makes."""

from typing import Any, TypeVar

import numpy as np
import pandas as pd

from fedps.core.job import Context
from fedps.core.table import Table
from fedps.exposure.noting import note_size
from fedps.protocol.disclosures import Disclosure
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import FlagQuery, Query, flags
from fedps.protocol.rows import TIME_UNITS, Rows, time_unit, unit_key
from fedps.protocol.schema import quoted
from fedps.protocol.steps import OWN_TABLE, Ask, Steps
from fedps.statistics import sanity

T = TypeVar("T")

NO_ROWS = "no client has any rows, so there is nothing to fit"


class TableFlags(FlagQuery):
    """The base of flags that say what kind of table a client has, and show none of its values."""

    shows_values = False


class HasRows(TableFlags, tag="fedps/has-rows"):
    reveals = "whether there are any rows"

    def local(self, rows: Rows) -> np.ndarray:
        return flags([len(rows) > 0])


class RowCount(Query, tag="fedps/row-count"):
    reveals = "the number of rows"
    shows_values = False
    length = 1

    def local(self, rows: Rows) -> np.ndarray:
        return np.array([len(rows)])


def pooled_row_count(table: Table) -> Steps[int]:
    n_rows = int((yield from table.ask(RowCount()))[0])
    sanity.check(table, n_rows=n_rows)
    note_size(table, n_rows)
    return n_rows


class CellCounts(Query, tag="fedps/cell-counts"):
    reveals = "how many cells of each column are not missing"

    width: int

    @property
    def length(self) -> int:
        return self.width

    def local(self, rows: Rows) -> np.ndarray:
        return np.count_nonzero(~np.isnan(rows.numbers()), axis=0)


def cell_counts(table: Table) -> Steps[np.ndarray]:
    """For a dense table of numbers."""
    counts = yield from table.ask(CellCounts(table.width))
    sanity.check(table, count=counts)
    note_size(table, counts.max(initial=0))
    return counts


class TimeUnits(TableFlags, tag="fedps/time-units"):
    """The units of the table's dates and durations, or of those that were `read` as numbers."""

    reveals = "in which units dates and durations are stored"
    length = len(TIME_UNITS)

    read: bool

    def local(self, rows: Rows) -> np.ndarray:
        if self.read:
            return flags([unit_key(unit) in rows.site.seat.memory for unit in TIME_UNITS])
        dtypes = rows.X.dtypes if isinstance(rows.X, pd.DataFrame) else [rows.X.dtype]
        units = {time_unit(dtype) for dtype in dtypes if dtype.kind in "Mm" and len(rows)}
        return flags([unit in units for unit in TIME_UNITS])


def with_table_checks(context: Context, program: Steps[T]) -> Steps[T]:
    """The program, with checks that some client has rows and that sums of times had one unit."""
    who = "any client" if context.mechanism.hides_inputs else "each client"
    learned = f"whether {who} has rows, and the units of its dates"
    checks = [Ask(OWN_TABLE, q, Disclosure(SERVER, learned)) for q in (HasRows(), TimeUnits(False))]
    answers: Any = None
    units = np.zeros(0)
    while True:
        try:
            batch = program.send(answers)
        except StopIteration as finished:
            result = finished.value
            break
        answers = yield [*batch, *checks]
        if checks:
            *answers, found, units = answers
            checks = []
            if not found[0]:
                raise ValueError(NO_ROWS)
    if np.count_nonzero(units) > 1:
        note = Disclosure(SERVER, "the units of the dates that were read as numbers")
        (units,) = yield [Ask(OWN_TABLE, TimeUnits(True), note)]
        used = [TIME_UNITS[j] for j in np.flatnonzero(units)]
        if len(used) > 1:
            raise ValueError(
                f"dates or durations are stored in the units {quoted(used)}, and scikit-learn "
                f'reads each as a count of its unit. Convert them all, as with dt.as_unit("us").'
            )
    return result
