"""Each column's most frequent tags, found without showing the counts of the others.

A comparison needs a slot that all clients agree on, and a list of the tags would let clients test
guesses at names. So tags fall into the buckets of a hidden count-min table. The server learns about
how full the fullest bucket is, and then counts only the tags whose buckets are all as full.
"""

from itertools import compress

import numpy as np

from fedps.core.table import Table
from fedps.protocol.disclosures import CLIENTS, RARE
from fedps.protocol.requests import Derivation, Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.statistics.categories.iblt_union import Counts, TagTable, pooled_names
from fedps.statistics.categories.name_counts import Cleared
from fedps.statistics.categories.tags import (
    LEAST_ROOM,
    Names,
    TagCounts,
    Tagged,
    counts_people,
    may_hide_counts,
    tag_counts,
    tagging,
)
from fedps.statistics.comparison import any_at_least, compare, hide
from privacy import Refused
from privacy.comparison.hidden import HiddenTotal, slot_bits

# Each of a tag's first bytes names its bucket in one row of the table.
_DEPTH, _BUCKETS = 2, 256
# A column costs the dealer up to 150 kB of keys.
MAX_COLUMNS = 32
# Rare values fill a bucket by chance up to about this share of the rows.
_LEAST_SHARE = 32
# Clients are told the full buckets, which must say next to nothing of a value that is too rare.
_TIMES_RARE = 4
# Thresholds rise by a sixteenth. The first sum tries every eighth, and the second those between.
_RISE, _STRIDE = 16, 8


def _buckets(counts: Counts) -> np.ndarray:
    starts = b"".join(tag[:_DEPTH] for tag in counts)
    return np.frombuffer(starts, np.uint8).reshape(-1, _DEPTH)


def _own_counts(tagged: Tagged, rows: Rows, column: int) -> Counts:
    return {tag: count for tag, (_, count) in tagged.by_tag(rows, column).items()}


class BucketCounts(Query, tag="fedps/bucket-counts"):
    reveals = "each column's rows in buckets of keyed tags"
    open_search = True

    tagged: Tagged

    @property
    def length(self) -> int:
        return len(self.tagged.traits) * _DEPTH * _BUCKETS

    def local(self, rows: Rows) -> np.ndarray:
        slots = np.zeros((rows.width, _DEPTH, _BUCKETS), dtype=np.int64)
        for column in range(rows.width):
            counts = _own_counts(self.tagged, rows, column)
            amounts = np.fromiter(counts.values(), np.int64, len(counts))[:, None]
            np.add.at(slots[column], (np.arange(_DEPTH), _buckets(counts)), amounts)
        return slots.ravel()


class Sieved(Derivation, tag="fedps/sieved-tags"):
    """The tags whose buckets are all marked in the packed bits `full`."""

    tagged: Tagged
    full: np.ndarray

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        is_full, columns = np.unpackbits(self.full, axis=2), []
        for column in range(rows.width):
            counts = _own_counts(self.tagged, rows, column)
            passes = is_full[column, np.arange(_DEPTH), _buckets(counts)].all(axis=1)
            columns.append(dict(compress(counts.items(), passes)))
        return Cleared(rows.site, rows.X, None, None, rows.labels, columns)


def leading_counts(table: Table, omitted: Names) -> Steps[tuple[TagCounts, list[bool]]]:
    """Counts that include each column's most frequent tags, and whether they cover all its tags."""
    everything = [True] * table.width
    # Many rows can be one person's, so a full bucket could show clients a rare value.
    if table.context.search == "open" or table.width > MAX_COLUMNS or counts_people(table):
        return (yield from tag_counts(table, omitted)), everything
    types, tagged, n_rows = yield from tagging(table, omitted)
    grid = _grid(n_rows, table.context.min_count)
    if not (grid and may_hide_counts(table)):
        return (yield from tag_counts(table, omitted)), everything

    bits = n_rows.bit_length()
    buckets = yield from hide(table, BucketCounts(tagged), bits, slot_bits(bits))
    thresholds = yield from _fullest(table, buckets, grid)
    table.disclose(CLIENTS, "the fullest buckets, which can confirm a guess at a frequent value")
    counts = yield from _counts_in_full_buckets(table, tagged, buckets, thresholds)
    # Values that share a bucket can outweigh the winner. Then try half as full, and then all.
    for lower in (np.maximum(thresholds // 2, grid[0]), 0):
        is_missed = _missed(table, counts, thresholds)
        if not any(is_missed):
            break
        thresholds = np.where(is_missed, lower, thresholds)
        counts = yield from _counts_in_full_buckets(table, tagged, buckets, thresholds)
    return TagCounts(types, tagged, counts, counts), (thresholds == 0).tolist()


def _grid(n_rows: int, min_count: int) -> list[int]:
    """In integers, so that clients who replay the fit get the same."""
    threshold, grid = max(n_rows // _LEAST_SHARE, _TIMES_RARE * max(min_count, RARE)), []
    while threshold <= n_rows:
        grid.append(threshold)
        threshold += threshold // _RISE
    return grid


def _fullest(table: Table, buckets: HiddenTotal, grid: list[int]) -> Steps[np.ndarray]:
    """For each column, the last threshold that a bucket reaches in each row. Else 0."""
    # No bucket holds more than all rows, so the padding is reached only if the last threshold is.
    padded = np.array([0, *grid, *[grid[-1]] * _STRIDE])
    coarse = np.tile(np.arange(1, len(grid) + 1, _STRIDE), (table.width, 1))
    n_coarse = yield from _count_reached(table, buckets, padded[coarse])
    if not n_coarse.any():
        return np.zeros(table.width, dtype=np.int64)
    start = 1 + _STRIDE * np.maximum(n_coarse - 1, 0)
    fine = start[:, None] + np.arange(1, _STRIDE)
    n_fine = yield from _count_reached(table, buckets, padded[fine])
    return np.where(n_coarse > 0, padded[start + n_fine], 0)


def _count_reached(table: Table, buckets: HiddenTotal, thresholds: np.ndarray) -> Steps[np.ndarray]:
    """How many of each column's rising `thresholds` some bucket reaches, in each row."""
    learned = "about how many rows each column's fullest bucket of keyed tags holds"
    answers = yield from any_at_least(table, buckets, thresholds.repeat(_DEPTH, axis=0), learned)
    by_column = answers.reshape(table.width, _DEPTH, -1)
    counts = table.context.server.hint(
        lambda: by_column.all(axis=1).sum(axis=1).tolist(), list[int]
    )
    if len(counts) != table.width or not 0 <= min(counts) <= max(counts) <= thresholds.shape[1]:
        raise Refused(f"{table.step}: the server chose a threshold that it had not tried")
    return np.array(counts)


def _counts_in_full_buckets(
    table: Table, tagged: Tagged, buckets: HiddenTotal, thresholds: np.ndarray
) -> Steps[list[Counts]]:
    is_full = np.ones(buckets.ticket.length, dtype=bool)
    if thresholds.any():
        learned = "which buckets of keyed tags are about as full as the fullest"
        is_full = yield from compare(table, buckets, thresholds.repeat(_DEPTH * _BUCKETS), learned)
    sieved = Sieved(tagged, np.packbits(is_full.reshape(table.width, _DEPTH, -1), axis=2))
    query = TagTable if (thresholds == 0).any() else LeadingTagTable
    return (yield from pooled_names(table.derive(sieved), query, LEAST_ROOM + 4 * table.width))


class LeadingTagTable(TagTable, tag="fedps/leading-tag-table"):
    reveals = "the counts of the values in the fullest buckets, under keyed tags"


def _missed(table: Table, counts: list[Counts], thresholds: np.ndarray) -> list[bool]:
    """If any tag reaches its threshold, then so does the winner, which has thus been counted."""

    def find() -> list[bool]:
        most = np.array([max(column.values(), default=0) for column in counts])
        return list((most < thresholds).tolist())

    is_missed = table.context.server.hint(find, list[bool])
    if len(is_missed) != table.width:
        raise Refused(f"{table.step}: the server gave a verdict for the wrong number of columns")
    return is_missed
