"""The names in a table's columns with their pooled counts, from a summed IBLT."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from fedps.core.table import Table
from fedps.protocol.disclosures import CLIENTS
from fedps.protocol.requests import FLAG_BITS, Query, flags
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
# From about this many items, a table is worth a further round that cuts it to size.
_MANY = 10_000
_BIT_FLAGS = 2 * iblt.ITEM_BITS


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

    cells: Annotated[int, Meta(ge=iblt.SECTIONS)]
    salt: int
    cell: iblt.Cell = iblt.WIDEST

    @property
    def bits(self) -> int:
        return self.cell.bits

    @property
    def length(self) -> int:
        return self.cells

    def local(self, rows: Rows) -> np.ndarray:
        return self.items(rows, self.salt).table(self.cells, self.cell)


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


class FineCensus(_OverItems, tag="fedps/fine-census"):
    """Flags for each bit that is 1 in some item and each that is 0, the total count, a census."""

    reveals = "about how many different values there are, their rows, and the bits that all share"
    length = _BIT_FLAGS + 1 + iblt.FINE_CENSUS_SLOTS
    bits = FLAG_BITS

    def local(self, rows: Rows) -> np.ndarray:
        items = self.items(rows)
        return np.r_[flags(items.bits_seen()), items.total(), items.census(iblt.FINE_CENSUS_SLOTS)]

    def read(self, total: np.ndarray) -> tuple[int, iblt.Cell]:
        """About how many items there are, and the least cell that has room for them."""
        raised, (count,), census = np.split(total, [_BIT_FLAGS, _BIT_FLAGS + 1])
        has_one, has_zero = raised.reshape(2, -1) != 0
        cell = iblt.Cell(int(count).bit_length(), self.pattern(has_one, has_zero))
        return iblt.estimate(census), cell

    def pattern(self, has_one: np.ndarray, has_zero: np.ndarray) -> iblt.Pattern:
        return iblt.Pattern.of(has_one, has_zero)


class FineTagCensus(FineCensus, WithheldQuery, tag="fedps/fine-tag-census"):
    """Withheld, like the rough one."""

    reveals = "about how many keyed tags there are, their rows, and the bits that all tags share"

    def pattern(self, has_one: np.ndarray, has_zero: np.ndarray) -> iblt.Pattern:
        """Clients are sent it, and a bit that few tags set could confirm a guess. So all vary."""
        is_open = name_counts.content_bits(self.width, has_one)
        return iblt.Pattern.of(has_one | is_open, has_zero | is_open)


def first_cells(width: int) -> int:
    return min(24 + 16 * width, max(360, 4 * width))


def pooled_names(
    table: Table, query: type[CategoryTable] = CategoryTable, expected: int = 0
) -> Steps[list[Counts]]:
    """Counts by name: in one round if there are few names, two if more, and three if many.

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

    def told(derive: Callable[[], Any], kind: Any) -> Any:
        return table.context.server.hint(derive, kind) if is_withheld else derive()

    salt, cell = 0, iblt.WIDEST
    while True:
        items = iblt.peel(total, salt, cell)
        expected = told(partial(_room_needed, items, census), int)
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
        needed = 2 * expected + 32
        if expected >= _MANY and not salt:
            fine = FineTagCensus(width) if is_withheld else FineCensus(width)
            fine_total = yield from table.ask(fine)
            expected, cell = told(partial(fine.read, fine_total), tuple[int, iblt.Cell])
            needed = 29 * expected // 20
            if not is_withheld:
                table.disclose(CLIENTS, "the bits that all values share, such as a common prefix")
        cells = iblt.SECTIONS * (max(needed, 3 * cells // 2) // iblt.SECTIONS)
        total = yield from table.ask(query(width, cells, salt, cell))


def _room_needed(items: Counts | None, census: np.ndarray) -> int:
    """About how many items there are, or 0 once the table has given them all."""
    return iblt.estimate(census) if items is None else 0
