"""Counts under keyed tags, after which the server has only the values that it may know spelled out.

Hiding a small count after decoding its name would protect nothing. The server lacks the key, so
it can neither read a tag nor test a guess against one.
"""

from msgspec.structs import replace

from fedps.core.column_types import ColumnType, Trait
from fedps.core.table import Table
from fedps.protocol.group_key import tags
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.rules import require_count
from fedps.protocol.steps import Steps, together
from fedps.statistics.listing import ChosenTable, Counts, TagTable, first_cells, pooled_names
from fedps.statistics.name_counts import Cleared, name_counts
from fedps.statistics.readings import note_size

Names = tuple[bytes, ...]

# Tags differ in every fit. With room for this many, a few names all but never need a second round.
_LEAST_ROOM = 80


class Tagged(Derivation, tag="fedps/tagged"):
    """The table with a tag for each value but the `omitted` ones, spelled as its `traits` say.

    Where a column's names are `declared`, all its other values share one tag.
    """

    scope: int
    traits: tuple[int, ...]
    omitted: Names = ()
    declared: tuple[Names, ...] | None = None

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        columns = [
            {tag: count for tag, (_, count) in self.by_tag(rows, j).items()}
            for j in range(rows.width)
        ]
        return Cleared(rows.site, rows.X, None, None, rows.labels, columns)

    def by_tag(self, rows: Rows, column: int) -> dict[bytes, tuple[bytes, int]]:
        """Each tag's name and count at this client."""

        def find() -> dict[bytes, tuple[bytes, int]]:
            kind, counts = self.type_of(column), name_counts(rows, column) if len(rows) else {}
            counts = kind.respelled(counts) if kind.respells else counts
            counts = {name: n for name, n in counts.items() if name not in self.omitted}
            if self.declared is not None:
                known = {name: counts.pop(name) for name in self.declared[column] if name in counts}
                counts = known | ({b"": sum(counts.values())} if counts else {})
            scope = f"{column}/{self.scope}".encode()
            return dict(zip(tags(rows.site, scope, counts), counts.items(), strict=True))

        declared = self.declared and self.declared[column]
        spelling = self.type_of(column).respells and self.traits[column]
        return rows.cached((self.scope, column, spelling, self.omitted, declared), find)

    def type_of(self, column: int) -> ColumnType:
        return ColumnType(Trait(self.traits[column]))


class Chosen(Derivation, tag="fedps/chosen-tags"):
    """The values behind some tags, each of which comes with its pooled count."""

    tagged: Tagged
    counts: tuple[Counts, ...]

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        columns: list[Counts] = []
        for j, chosen in enumerate(self.counts):
            vouched = min(chosen.values(), default=2**62)
            require_count(rows.site.policy.rules, vouched, "the server asks for a rarer value")
            own = self.tagged.by_tag(rows, j)
            columns.append(dict(own[tag] for tag in chosen if tag in own and own[tag][0]))
        return Cleared(rows.site, rows.X, None, None, rows.labels, columns)


def tag_counts(
    table: Table, omitted: Names = (), declared: tuple[Names, ...] | None = None
) -> Steps[tuple[list[ColumnType], Tagged, list[Counts]]]:
    """The columns' types, how they were tagged, and each column's counts by tag."""
    server, room = table.context.server, max(_LEAST_ROOM, first_cells(table.width))
    # Each table has its own tags, or what one spells out would name another's counts.
    tagged = Tagged(next(table.context.scopes), (0,) * table.width, omitted, declared)
    early = (
        pooled_names(table.derive(tagged), TagTable, room) if server.has_key else server.share_key()
    )
    types, counts = yield from together(table.column_types(), early)
    tagged = replace(tagged, traits=tuple(kind.traits.value for kind in types))
    if counts is None or any(kind.respells for kind in types):
        counts = yield from pooled_names(table.derive(tagged), TagTable, room)
    note_size(table, max(sum(column.values()) for column in counts))
    return types, tagged, counts


def spelled(table: Table, choice: Derivation, n_names: int) -> Steps[list[Counts]]:
    """The names that a derivation such as `Chosen` keeps."""
    if not n_names:
        return [{} for _ in range(table.width)]
    return (yield from pooled_names(table.derive(choice), ChosenTable, n_names + 16))


def common_names(
    table: Table, declared: tuple[Names, ...] | None = None
) -> Steps[tuple[list[ColumnType], list[Counts], list[int]]]:
    """The types, the counts of the names that reach `min_count`, and each column's other rows."""
    types, tagged, counts = yield from tag_counts(table, declared=declared)
    least = table.context.min_count
    common = tuple({tag: n for tag, n in column.items() if n >= least} for column in counts)
    found = yield from spelled(table, Chosen(tagged, common), sum(map(len, common)))
    others = [_total(every) - _total(named) for every, named in zip(counts, found, strict=True)]
    return types, found, others


def _total(counts: Counts) -> int:
    return sum(counts.values())
