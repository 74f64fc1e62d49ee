"""Counts under keyed tags, after which the server decodes only the names that it may know.

Hiding a small count after decoding its name would protect nothing. The server lacks the key, so
it can neither read a tag nor test a guess against one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fedps.core.codes import codes, column_values
from fedps.core.column_types import ColumnType, Trait
from fedps.core.table import Table
from fedps.exposure.noting import note_size
from fedps.protocol.group_key import tags
from fedps.protocol.requests import Derivation, Frozen, Query
from fedps.protocol.rows import Rows
from fedps.protocol.rules import require_count
from fedps.protocol.steps import Steps, together
from fedps.statistics.categories.iblt_union import (
    ChosenTable,
    Counts,
    TagTable,
    first_cells,
    pooled_names,
)
from fedps.statistics.categories.name_counts import Cleared, name_counts
from fedps.statistics.comparison import has_separate_roles
from fedps.statistics.presence import pooled_row_count
from privacy import Refused

Names = tuple[bytes, ...]

# Tags differ in every fit. With room for this many, a few names all but never need a second round.
LEAST_ROOM = 80
# A group's sizes: its rows, its people, and from there on its people in each fold.
ROWS, PEOPLE, BY_FOLD = range(3)


class Tagged(Derivation, tag="fedps/tagged"):
    """The table with a tag for each value but the `omitted` ones, in the type that `traits` give.

    Where a column's names are `declared`, all its other values share one tag, and the tags are
    places in a keyed order. With `people`, a tag's count is of different people and not of rows.
    """

    scope: int
    traits: tuple[int, ...]
    omitted: Names = ()
    declared: tuple[Names, ...] | None = None
    people: bool = False

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        columns = []
        for j in range(rows.width):
            own = tuple(self.by_tag(rows, j))
            sizes = self.sizes(rows, j, own)[:-1, PEOPLE if self.people else ROWS]
            columns.append(dict(zip(own, sizes.tolist(), strict=True)))
        return Cleared(rows.site, rows.X, None, None, rows.labels, columns)

    def by_tag(self, rows: Rows, column: int) -> dict[bytes, tuple[bytes, int]]:
        """Each tag's name and count at this client."""

        def find() -> dict[bytes, tuple[bytes, int]]:
            kind, counts = self.type_of(column), name_counts(rows, column) if len(rows) else {}
            counts = kind.respelled(counts) if kind.respells else counts
            counts = {name: n for name, n in counts.items() if name not in self.omitted}
            scope = f"{column}/{self.scope}".encode()
            if self.declared is None:
                return dict(zip(tags(rows.site, scope, counts), counts.items(), strict=True))
            known = {name: counts.pop(name) for name in self.declared[column] if name in counts}
            if counts:
                known[b""] = sum(counts.values())
            names = list({*self.declared[column], b""})
            shuffled = sorted(zip(tags(rows.site, scope, names), names, strict=True))
            places = zip(place_tags(self.declared[column]), shuffled, strict=True)
            return {tag: (name, known[name]) for tag, (_, name) in places if name in known}

        declared = self.declared and self.declared[column]
        # The traits change a column's tags only if they change its names.
        traits = self.traits[column] if self.type_of(column).respells else 0
        return rows.cached((self.scope, column, traits, self.omitted, declared), find)

    def sizes(self, rows: Rows, column: int, listed: Names, folds: int = 0) -> np.ndarray:
        """At this client, the sizes of each `listed` tag's group, and then of all other values."""
        own = self.by_tag(rows, column)
        counts = [own[tag][1] if tag in own else 0 for tag in listed]
        counts.append(sum(count for _, count in own.values()) - sum(counts))
        sizes = np.zeros((len(counts), BY_FOLD + folds), dtype=np.int64)
        sizes[:, ROWS] = sizes[:, PEOPLE] = counts
        if not len(rows) or (rows.site.people is None and not folds):
            return sizes
        places = self._places(rows, column, listed)
        people = np.arange(len(rows)) if rows.site.people is None else rows.site.people
        sizes[:, PEOPLE] = _count_people(places, people, len(counts))
        for fold in range(folds):
            assert isinstance(rows, DealtRows)
            inside = rows.folds == fold
            sizes[:, BY_FOLD + fold] = _count_people(places[inside], people[inside], len(counts))
        return sizes

    def _places(self, rows: Rows, column: int, listed: Names) -> np.ndarray:
        """Each row's place among the `listed` tags. Other values come next, then omitted ones."""
        kind, own = self.type_of(column), self.by_tag(rows, column)
        place_of = {own[tag][0]: place for place, tag in enumerate(listed) if tag in own}
        tagged = {name for name, _ in own.values()}
        stored, places = list(name_counts(rows, column)), []
        for name in stored:
            (name,) = kind.respelled({name: 1}) if kind.respells else (name,)
            if name in self.omitted:
                places.append(len(listed) + 1)
            else:
                places.append(place_of.get(name if name in tagged else b"", len(listed)))
        return np.array([*places, len(listed)])[codes(column_values(rows, column), stored)]

    def type_of(self, column: int) -> ColumnType:
        return ColumnType(Trait(self.traits[column]))


def place_tags(declared: Names) -> Names:
    """The tags of a column's declared names, and of all its other values."""
    return tuple(place.to_bytes(4) for place in range(len({*declared, b""})))


def _count_people(places: np.ndarray, people: np.ndarray, n_groups: int) -> np.ndarray:
    span = int(people.max(initial=0)) + 1
    return np.bincount(np.unique(places * span + people) // span, minlength=n_groups)[:n_groups]


@dataclass(frozen=True, eq=False)
class DealtRows(Rows):
    """Rows with the fold that each is in."""

    folds: np.ndarray


class Groups(Frozen):
    """In each column, the rows of each of its `listed` tags, and then those of all other values."""

    tagged: Tagged
    listed: tuple[Names, ...]
    folds: int = 0

    def sizes(self, rows: Rows) -> np.ndarray:
        columns = enumerate(self.listed)
        return np.vstack([self.tagged.sizes(rows, j, own, self.folds) for j, own in columns])

    def by_column(self, entries: np.ndarray) -> list[np.ndarray]:
        return np.split(entries, np.cumsum([len(own) + 1 for own in self.listed])[:-1])

    def pooled(self, table: Table) -> Steps[list[np.ndarray]]:
        totals = yield from table.ask(TagSizes(self))
        return self.by_column(totals.astype(np.int64).reshape(-1, BY_FOLD + self.folds))


class TagSizes(Query, tag="fedps/tag-sizes"):
    reveals = "how many rows and people hold each tag that it chose, and all others together"
    bits = 40

    groups: Groups

    @property
    def length(self) -> int:
        return sum(len(own) + 1 for own in self.groups.listed) * (BY_FOLD + self.groups.folds)

    def local(self, rows: Rows) -> np.ndarray:
        return self.groups.sizes(rows)


def verified_sizes(
    table: Table, groups: Groups, claimed: list[Counts], unit: int
) -> Steps[list[np.ndarray]]:
    """The groups' sizes. A client that replays checks them here, before any name is decoded.

    `claimed` has the server's word for each listed tag's ROWS or PEOPLE, as `unit` says.
    """
    columns = yield from groups.pooled(table)
    for counts, sizes in zip(claimed, columns, strict=True):
        is_rare = sizes[:-1, PEOPLE] < table.context.min_count
        if is_rare.any() or sizes[:-1, unit].tolist() != list(counts.values()):
            raise Refused(
                f"{table.step}: the server chose a value that is too rare, or gave a false count"
            )
    return columns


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


class TagCounts(NamedTuple):
    """The columns' types, how they were tagged, and each column's rows and people by tag.

    A client that replays the fit gets no counts, so read them only inside `Server.hint`.
    """

    types: list[ColumnType]
    tagged: Tagged
    rows: list[Counts]
    people: list[Counts]


def counts_people(table: Table) -> bool:
    return any(held.counts_people for held in table.context.metadata.values())


def may_hide_counts(table: Table) -> bool:
    """A client that could read hidden counts would know their names too, as it has the key."""
    return table.context.search == "secure" and has_separate_roles(table)


def tagging(
    table: Table, omitted: Names = (), declared: tuple[Names, ...] | None = None
) -> Steps[tuple[list[ColumnType], Tagged, int]]:
    """The columns' types, a way to tag them and the number of rows, with no count of a tag."""
    types, n_rows, _ = yield from together(
        table.column_types(), pooled_row_count(table), table.context.server.share_key()
    )
    traits = tuple(kind.traits.value for kind in types)
    return types, Tagged(next(table.context.scopes), traits, omitted, declared), n_rows


def tag_counts(
    table: Table, omitted: Names = (), declared: tuple[Names, ...] | None = None
) -> Steps[TagCounts]:
    server, room = table.context.server, max(LEAST_ROOM, first_cells(table.width))

    def count(tagged: Tagged) -> Steps[list[list[Counts]]]:
        units = [tagged, replace(tagged, people=True)] if counts_people(table) else [tagged]
        return together(*(pooled_names(table.derive(unit), TagTable, room) for unit in units))

    # Each table has its own tags, or what one decodes would name another's counts.
    tagged = Tagged(next(table.context.scopes), (0,) * table.width, omitted, declared)
    early = count(tagged) if server.has_key else server.share_key()
    types, counts = yield from together(table.column_types(), early)
    tagged = replace(tagged, traits=tuple(kind.traits.value for kind in types))
    if counts is None or any(kind.respells for kind in types):
        counts = yield from count(tagged)
    note_size(table, max(sum(column.values()) for column in counts[0]))
    return TagCounts(types, tagged, counts[0], counts[-1])


def decode_names(table: Table, choice: Derivation, n_names: int) -> Steps[list[Counts]]:
    """The names that a derivation such as `Chosen` keeps."""
    if not n_names:
        return [{} for _ in range(table.width)]
    return (yield from pooled_names(table.derive(choice), ChosenTable, n_names + 16))
