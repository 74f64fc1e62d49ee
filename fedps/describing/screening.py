"""Agreement on which columns are identifiers. A column is left out if any client says so."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from fedps.core.table import Table
from fedps.describing.cells import is_date
from fedps.describing.identifiers import is_named_as_identifier, looks_like_identifier
from fedps.protocol.requests import flags
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Label
from fedps.protocol.steps import Steps
from fedps.statistics.presence import TableFlags

# A table that was read from a file carries its reader's findings under this key of its `attrs`.
FINDINGS = "fedps-findings"


class Findings(NamedTuple):
    """Columns by name: those that are identifiers, and those that hold dates."""

    identifiers: Collection[Label] = ()
    dates: Collection[Label] = ()


def is_among(name: Label, names: Collection[Label]) -> bool:
    """Sites may spell a name in different letter case."""
    return name in names or str(name).casefold() in {str(other).casefold() for other in names}


class ColumnRoles(TableFlags, tag="fedps/column-roles"):
    """The server's `kept` columns count only where no file's reader has judged already."""

    reveals = "which columns look like identifiers at some client, and which hold dates"

    width: int
    kept: tuple[int, ...]

    @property
    def length(self) -> int:
        return 2 * self.width

    def local(self, rows: Rows) -> np.ndarray:
        found = getattr(rows.X, "attrs", {}).get(FINDINGS)
        raised = np.zeros((self.width, 2), dtype=bool)
        for j, name in enumerate(rows.labels):
            if found is not None:
                raised[j] = is_among(name, found.identifiers), is_among(name, found.dates)
            else:
                column = rows.column(j)
                is_identifier = j not in self.kept and looks_like_identifier(name, column)
                raised[j] = is_identifier, is_date(column)
        return flags(raised)


def screen(table: Table, keep: Collection[Label] = ()) -> Steps[Findings]:
    """Under DP no row may decide, so only a name can mark an identifier."""
    names = table.labels
    kept = tuple(j for j, name in enumerate(names) if is_among(name, keep))
    if table.noisy or not names:
        return Findings(
            [n for j, n in enumerate(names) if j not in kept and is_named_as_identifier(n)]
        )
    raised = (yield from table.ask(ColumnRoles(table.width, kept))).reshape(-1, 2) != 0
    identifiers, dates = ([names[j] for j in np.flatnonzero(role)] for role in raised.T)
    return Findings(identifiers, dates)
