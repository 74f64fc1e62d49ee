"""Under `min_count`: which values keep their names, and which fold into one unknown group.

It is all decided under tags, so the name of a value that is too rare is never decoded.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fedps.core.column_types import ColumnType
from fedps.core.table import Table
from fedps.protocol.requests import FlagQuery, Query, flags
from fedps.protocol.rows import Rows
from fedps.protocol.rules import require_count
from fedps.protocol.steps import Steps, together
from fedps.statistics import sanity
from fedps.statistics.categories.declared import MAX_DECLARED, common_tags
from fedps.statistics.categories.iblt_union import Counts
from fedps.statistics.categories.tags import (
    BY_FOLD,
    PEOPLE,
    ROWS,
    Chosen,
    Groups,
    Names,
    Tagged,
    counts_people,
    decode_names,
    may_hide_counts,
    tag_counts,
    tagging,
    verified_sizes,
)
from fedps.statistics.presence import pooled_row_count

# A count, a sum and a sum of squares give both values of two rows.
LEAST_IN_FOLD = 3
_UNKNOWN = -1


@dataclass(frozen=True)
class Needs:
    """What a step asks of each column's groups: its named values, and all other rows together.

    The default only leaves rare values unnamed.
    """

    # The unknown rows get a code, so they must reach `min_count` too.
    encodes: bool = False
    # Other columns, or y, will be summed within each group of at least `least` rows.
    sums: bool = False
    least: int = 0
    # Groups get numbers in one column, which sets a group apart only if there are just two.
    ordinal: bool = False
    # Sums are taken in this many folds. The table's rows must then be `Dealt`.
    folds: int = 0
    # By column, the sizes of the groups that the guard on sums of products has flagged.
    flagged: dict[int, Sequence[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Common:
    """A column's type, the rows of each named value and of all others, and whether any folded."""

    kind: ColumnType
    counts: Counts
    others: int
    has_folded: bool


class OneOutside(FlagQuery, tag="fedps/one-outside"):
    """A client that holds all of a group but one row could subtract its share to read that row."""

    reveals = "which tagged groups have just one row outside some client, but not which client"

    groups: Groups
    pooled: np.ndarray

    @property
    def length(self) -> int:
        return len(self.pooled)

    def local(self, rows: Rows) -> np.ndarray:
        own = self.groups.sizes(rows)[:, PEOPLE:]
        return flags(((own > 0) & (self.pooled - own == 1)).any(axis=1))


class NameHashes(Query, tag="fedps/name-hashes"):
    """For each of some tags of `count` rows: its rows, and its rows times a hash of its name."""

    reveals = "hashes of the common values that tie for rarest, to choose the one that folds"
    bits = 128

    tagged: Tagged
    column: int
    tags: Names
    count: int

    @property
    def length(self) -> int:
        return 2 * len(self.tags)

    def local(self, rows: Rows) -> np.ndarray:
        require_count(rows.site.policy.rules, self.count, "the server asks for a rarer value")
        own, slots = self.tagged.by_tag(rows, self.column), []
        for tag in self.tags:
            name, n_rows = own.get(tag, (b"", 0))
            slots += [n_rows, n_rows * int.from_bytes(hashlib.blake2s(name).digest()[:8])]
        return np.array(slots, dtype=object)


def common_names(
    table: Table, declared: tuple[Names, ...] | None = None
) -> Steps[tuple[list[ColumnType], list[Counts], list[int]]]:
    """The types, the counts of the names that reach `min_count`, and each column's other rows."""
    columns = yield from common_values(table, Needs(), declared)
    return [c.kind for c in columns], [c.counts for c in columns], [c.others for c in columns]


def common_values(
    table: Table, needs: Needs, declared: tuple[Names, ...] | None = None
) -> Steps[list[Common]]:
    """Each column's values that meet `min_count` and the step's `needs`."""
    types, tagged, n_rows, kept, sizes = yield from _common_groups(table, declared, needs.folds)
    if needs.encodes:
        columns = [_Column(table, tagged, j, needs, kept[j], own) for j, own in enumerate(sizes)]
        yield from _fold(table, tagged, needs, columns)
        kept, sizes = [column.kept for column in columns], [column.sizes for column in columns]
    found = yield from decode_names(table, Chosen(tagged, tuple(kept)), sum(map(len, kept)))
    others = [n_rows - sum(counts.values()) for counts in found]
    sanity.require(table, np.array(others) >= 0, "a count is negative")
    return [
        Common(types[j], found[j], others[j], bool(sizes[j][_UNKNOWN, ROWS]))
        for j in range(table.width)
    ]


class _CommonGroups(NamedTuple):
    """By column: the people of each tag that is `kept`, and the `sizes` of all groups."""

    types: list[ColumnType]
    tagged: Tagged
    n_rows: int
    kept: list[Counts]
    sizes: list[np.ndarray]


def _common_groups(
    table: Table, declared: tuple[Names, ...] | None, folds: int
) -> Steps[_CommonGroups]:
    """Only declared values have slots to compare. Clients could test guesses on a list of tags."""
    is_comparable = declared is not None and sum(map(len, declared)) <= MAX_DECLARED
    if is_comparable and table.context.search == "secure":
        types, tagged, n_rows = yield from tagging(table, declared=declared)
        # The roles are known only once a total has fixed the cohort.
        if may_hide_counts(table):
            listed = yield from common_tags(table, tagged, n_rows)
            sizes = yield from Groups(tagged, listed, folds).pooled(table)
            kept = [
                dict(zip(tags, own[:_UNKNOWN, PEOPLE].tolist(), strict=True))
                for tags, own in zip(listed, sizes, strict=True)
            ]
            return _CommonGroups(types, tagged, n_rows, kept, sizes)

    (types, tagged, _, people), n_rows = yield from together(
        tag_counts(table, declared=declared), pooled_row_count(table)
    )
    least, is_declared = table.context.min_count, declared is not None
    kept = table.context.server.hint(
        lambda: [_candidates(column, least, is_declared) for column in people], list[Counts]
    )
    sizes = yield from _first_sizes(table, tagged, kept, n_rows, folds)
    return _CommonGroups(types, tagged, n_rows, kept, sizes)


def _candidates(counts: Counts, least: int, is_declared: bool) -> Counts:
    """The tags that reach `least`, and that clients may be told with their counts."""
    kept = {tag: count for tag, count in sorted(counts.items()) if count >= least}
    n_hidden = sum(counts.values()) - sum(kept.values())
    if is_declared and kept and 0 < n_hidden < least:
        # Or the one declared value that is left would be counted by elimination.
        rarest = min(kept.values())
        return {tag: count for tag, count in kept.items() if count > rarest}
    return kept


def _first_sizes(
    table: Table, tagged: Tagged, kept: list[Counts], n_rows: int, folds: int
) -> Steps[list[np.ndarray]]:
    if table.context.server.is_active or counts_people(table) or folds:
        groups = Groups(tagged, tuple(map(tuple, kept)), folds)
        return (yield from verified_sizes(table, groups, kept, PEOPLE))
    rows = ([*counts.values(), n_rows - sum(counts.values())] for counts in kept)
    return [np.column_stack([own, own]) for own in rows]


@dataclass
class _Column:
    """A column as it folds. `sizes` has a row for each `kept` tag, and one for the unknown rows."""

    table: Table
    tagged: Tagged
    position: int
    needs: Needs
    kept: Counts
    sizes: np.ndarray

    @property
    def is_summed(self) -> bool:
        n_groups = int(np.count_nonzero(self.sizes[:, ROWS]))
        return self.needs.sums and n_groups > 1 and (n_groups == 2 or not self.needs.ordinal)

    def too_small(self) -> np.ndarray:
        least = max(self.table.context.min_count, self.needs.least if self.is_summed else 0)
        people, by_fold = self.sizes[:, PEOPLE], self.sizes[:, BY_FOLD:]
        is_small = (people > 0) & (people < least)
        if len(self.kept) == 1 and not self.needs.sums and self.tagged.declared is None:
            # Folding the last name would hide only how many rows have some other value.
            is_small[_UNKNOWN] = False
        return is_small | ((by_fold > 0) & (by_fold < LEAST_IN_FOLD)).any(axis=1)

    def to_mend(self) -> np.ndarray:
        """The groups that are too small, as long as a name is left to fold."""
        return self.too_small() if self.kept else np.zeros(len(self.sizes), dtype=bool)

    def mend(self, is_unsafe: np.ndarray) -> Steps[None]:
        """Fold the unsafe groups. If only the unknown one is, the rarest value joins it."""
        if is_unsafe[:_UNKNOWN].any():
            self._merge(np.flatnonzero(is_unsafe[:_UNKNOWN]))
        elif is_unsafe[_UNKNOWN]:
            yield from self._fold_one(self.sizes[:_UNKNOWN, PEOPLE] > 0)

    def fold_flagged(self, n_rows: int) -> Steps[None]:
        """Merge a group of that many rows with another, or else the rarest."""
        had_unknown = self.sizes[_UNKNOWN, ROWS] > 0
        rows = self.sizes[:_UNKNOWN, ROWS]
        is_match = (rows == n_rows) | (rows == self.sizes[:, ROWS].sum() - n_rows)
        yield from self._fold_one(is_match if is_match.any() else rows > 0)
        if not had_unknown:
            # Alone among the unknown rows, it would be set apart as before.
            yield from self._fold_one(self.sizes[:_UNKNOWN, ROWS] > 0)

    def _fold_one(self, is_eligible: np.ndarray) -> Steps[None]:
        if not is_eligible.any():
            return
        people = self.sizes[:_UNKNOWN, PEOPLE]
        count = int(people[is_eligible].min())
        tied = np.flatnonzero(is_eligible & (people == count))
        if len(tied) > 1:
            # Tags differ from fit to fit, so their own order would change the result.
            tags = list(self.kept)
            query = NameHashes(self.tagged, self.position, tuple(tags[k] for k in tied), count)
            totals = (yield from self.table.ask(query)).reshape(-1, 2)
            tied = tied[[np.argmin(totals[:, 1] // totals[:, 0])]]
        self._merge(tied)

    def _merge(self, places: np.ndarray) -> None:
        """One person may be in several groups, so the unknown people need counting again."""
        unknown = self.sizes[_UNKNOWN] + self.sizes[places].sum(axis=0)
        self.sizes = np.delete(self.sizes, places, axis=0)
        self.sizes[_UNKNOWN] = unknown
        gone = set(places.tolist())
        self.kept = dict(pair for k, pair in enumerate(self.kept.items()) if k not in gone)


def _fold(table: Table, tagged: Tagged, needs: Needs, columns: list[_Column]) -> Steps[None]:
    """Fold until every group is safe, or its column has no name left."""

    def fold_flagged(column: _Column) -> Steps[None]:
        for n_rows in needs.flagged.get(column.position, ()):
            yield from column.fold_flagged(n_rows)

    def groups() -> Groups:
        return Groups(tagged, tuple(tuple(column.kept) for column in columns), needs.folds)

    def recount() -> Steps[None]:
        if counts_people(table):
            for column, sizes in zip(columns, (yield from groups().pooled(table)), strict=True):
                column.sizes = sizes

    has_flagged = bool(needs.flagged)
    while True:
        unsafe = [column.to_mend() for column in columns]
        if not _any(unsafe) and has_flagged:
            has_flagged = False
            yield from together(*map(fold_flagged, columns))
        else:
            if not _any(unsafe):
                unsafe = yield from _one_outside(table, groups(), columns)
            if not _any(unsafe):
                break
            yield from together(*map(_Column.mend, columns, unsafe))
        yield from recount()
    if any(column.too_small()[_UNKNOWN] for column in columns) and needs.folds:
        problem = f"a fold has fewer than {LEAST_IN_FOLD} rows, whose y its sums would show"
        raise table.context.refusal(table.step, problem, "Lower cv, use a OneHotEncoder")


def _one_outside(table: Table, groups: Groups, columns: list[_Column]) -> Steps[list[np.ndarray]]:
    if not any(column.is_summed for column in columns):
        return []
    # No client is sent a size that has not been checked, and against 0 none raises a flag.
    pooled = [
        c.sizes[:, PEOPLE:] if c.is_summed else np.zeros_like(c.sizes[:, PEOPLE:]) for c in columns
    ]
    raised = yield from table.ask(OneOutside(groups, np.vstack(pooled)))
    return groups.by_column(raised != 0)


def _any(columns: list[np.ndarray]) -> bool:
    return any(column.any() for column in columns)
