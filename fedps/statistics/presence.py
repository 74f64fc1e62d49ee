"""Whether there are rows, and how many."""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fedps.protocol.ledger import Disclosure
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import FlagQuery, Query, flags
from fedps.protocol.rows import Rows
from fedps.protocol.steps import OWN_TABLE, Ask, Steps

if TYPE_CHECKING:
    from fedps.table import Context, Table

T = TypeVar("T")

NO_ROWS = "no client has any rows, so there is nothing to fit"


class HasRows(FlagQuery):
    reveals = "whether there are any rows"

    def local(self, rows: Rows) -> np.ndarray:
        return flags([len(rows) > 0])


class RowCount(Query):
    reveals = "the number of rows"

    @property
    def length(self) -> int:
        return 1

    def local(self, rows: Rows) -> np.ndarray:
        return np.array([len(rows)])


def pooled_row_count(table: "Table") -> Steps[int]:
    return int((yield from table.ask(RowCount()))[0])


def requiring_rows(context: "Context", program: Steps[T]) -> Steps[T]:
    """The program, with a check in its first round that some client has rows."""
    answers: Any = None
    checked = False
    while True:
        try:
            batch = program.send(answers)
        except StopIteration as finished:
            return finished.value
        if checked:
            answers = yield batch
            continue
        who = "any client" if context.mechanism.hides_inputs else "each client"
        check = Ask(OWN_TABLE, HasRows(), Disclosure(SERVER, f"whether {who} has rows"))
        *answers, found = yield [*batch, check]
        if not found[0]:
            raise ValueError(NO_ROWS)
        checked = True
