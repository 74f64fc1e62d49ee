"""The names in a table's columns with their pooled counts, from a summed IBLT."""

from functools import partial

import numpy as np

from fedps.core.table import Table
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.schema import quoted
from fedps.protocol.steps import Steps, together
from fedps.protocol.withheld import WithheldQuery
from fedps.statistics.categories import iblt, name_counts
from privacy import ProtocolError

Counts = dict[bytes, int]

# In all columns of one step. A name of over 27 bytes counts once for every 16.
MAX_CATEGORIES = 500_000
_ADVICE = (
    f"over the limit of about {MAX_CATEGORIES:,} categories in one step (long names count several "
    f"times). Leave out identifiers and continuous columns, or group or hash their values first."
)
_MOST_SALTS = 5


class _OverItems(Query):
    width: int

    def items(self, rows: Rows, salt: int = 0) -> iblt.Items:
        name_counts.require_cleared(rows)

        def collect() -> iblt.Items:
            columns = [
                name_counts.name_counts(rows, j) for j in range(self.width if len(rows) else 0)
            ]
            sizes = [len(column) for column in columns]
            if sum(sizes) > MAX_CATEGORIES:
                raise rows.error(int(np.argmax(sizes)), f"its values go {_ADVICE}")
            return iblt.Items(name_counts.to_items(columns), salt)

        return rows.cached(("category items", salt), collect)


class CategoryTable(_OverItems, tag="fedps/category-table"):
    reveals = "each column's different values with their counts; a rare value can be a name"
    bits = iblt.CELL_BITS

    cells: int
    salt: int

    @property
    def length(self) -> int:
        return self.cells

    def local(self, rows: Rows) -> np.ndarray:
        return self.items(rows, self.salt).table(self.cells)


class SiftedTable(CategoryTable, tag="fedps/sifted-table"):
    reveals = "each column's frequent values and a few rare ones, with their counts"


class TagTable(CategoryTable, WithheldQuery, tag="fedps/tag-table"):
    """Clients hold the key to the tags, so they could test a guess against this total."""

    reveals = "how many rows hold each different value, but not the values, which have keyed tags"


class ChosenTable(CategoryTable, tag="fedps/chosen-table"):
    reveals = "the values behind the tags that it chose"


class CategoryCensus(_OverItems, tag="fedps/category-census"):
    reveals = "hashed counts that tell roughly how many different values there are"
    length = iblt.CENSUS_SLOTS
    bits = iblt.CENSUS_BITS

    def local(self, rows: Rows) -> np.ndarray:
        return self.items(rows).census()


class TagCensus(CategoryCensus, WithheldQuery, tag="fedps/tag-census"):
    """Its slots would confirm a guessed tag too."""


def first_cells(width: int) -> int:
    return min(24 + 16 * width, max(360, 4 * width))


def pooled_names(
    table: Table, query: type[CategoryTable] = CategoryTable, expected: int = 0
) -> Steps[list[Counts]]:
    """Counts by name: in one round if there are few names, and nearly always in two otherwise.

    The first round has room for about the `expected` number of names. The counts of a TagTable
    are the server's alone, and a client that replays the fit gets none.
    """
    width = table.width
    is_withheld = issubclass(query, WithheldQuery)
    cells = first = max(first_cells(width), iblt.SECTIONS * (expected // 2 + 1))
    total, census = yield from together(
        table.ask(query(width, cells, 0)),
        table.ask(TagCensus(width) if is_withheld else CategoryCensus(width)),
    )
    salt = 0
    while True:
        items = iblt.peel(total, salt)
        needed = partial(_room_needed, items, census)
        expected = table.context.server.hint(needed, int) if is_withheld else needed()
        if not expected:
            return name_counts.from_items(items or {}, width)
        if expected > MAX_CATEGORIES:
            raise ValueError(f"{table.step}: the columns {quoted(table.labels)} go {_ADVICE}")
        # The first growth keeps the salt, so that clients need not hash again.
        if cells != first:
            salt += 1
        if salt == _MOST_SALTS or cells > 3 * MAX_CATEGORIES:
            raise ProtocolError(f"{table.step}: the sum of the clients' categories is damaged")
        # Peeling needs 1.3 cells an item, and the rest covers the census's error.
        cells = iblt.SECTIONS * (max(2 * expected + 32, 3 * cells // 2) // iblt.SECTIONS)
        total = yield from table.ask(query(width, cells, salt))


def _room_needed(items: Counts | None, census: np.ndarray) -> int:
    """About how many items there are, or 0 once the table has given them all."""
    return iblt.estimate(census) if items is None else 0
