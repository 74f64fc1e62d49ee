"""Which declared values keep their names under `min_count`, found without showing a rare count.

Each declared value has a slot, in an order that only the clients know, and the slots stay hidden.
"""

import numpy as np

from fedps.core.table import Table
from fedps.protocol.disclosures import CLIENTS
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps, together
from fedps.statistics.categories.tags import PEOPLE, Groups, Names, Tagged, place_tags
from fedps.statistics.comparison import compare, hide, multiply
from privacy.comparison.hidden import HiddenTotal, slot_bits

# In all columns of one step. Each costs the dealer up to 300 bytes of keys.
MAX_DECLARED = 20_000
# The differences to compare at once, in the search for a column's rarest common value.
_PAIRS = 1024


class DeclaredSizes(Query, tag="fedps/declared-sizes"):
    reveals = "how many people hold each declared value, in an order that only clients know"
    open_search = True

    groups: Groups

    @property
    def length(self) -> int:
        return sum(map(len, self.groups.listed))

    def local(self, rows: Rows) -> np.ndarray:
        columns = self.groups.by_column(self.groups.sizes(rows))
        return np.concatenate([sizes[:-1, PEOPLE] for sizes in columns])


def common_tags(table: Table, tagged: Tagged, n_rows: int) -> Steps[tuple[Names, ...]]:
    """Each column's tags that reach `min_count`, and whose counts would give no rare one away."""
    assert tagged.declared is not None
    listed, least = tuple(map(place_tags, tagged.declared)), table.context.min_count
    bits = max(n_rows, least).bit_length()
    sizes = yield from hide(table, DeclaredSizes(Groups(tagged, listed)), bits, slot_bits(bits))
    learned = "how many declared values reach min_count"
    is_common = yield from compare(table, sizes, least, learned)
    table.disclose(
        CLIENTS,
        "which declared values reach min_count, and whether the others together hold a few people",
    )
    columns = np.split(np.arange(len(is_common)), np.cumsum([len(own) for own in listed])[:-1])
    kept = yield from together(*(_kept_slots(table, sizes, own, is_common) for own in columns))
    return tuple(
        tuple(tags[place] for place in slots - own[0])
        for tags, own, slots in zip(listed, columns, kept, strict=True)
    )


def _kept_slots(
    table: Table, sizes: HiddenTotal, slots: np.ndarray, is_common: np.ndarray
) -> Steps[np.ndarray]:
    common, rare = slots[is_common[slots]], slots[~is_common[slots]]
    if not (len(common) and len(rare)):
        return common
    rest = yield from multiply(table, sizes[rare].sum(), sizes.ticket.compare_bits)
    learned = "whether the unnamed declared values together reach min_count, or else have any row"
    thresholds = np.array([[1], [table.context.min_count]])
    (has_rows,), (is_enough,) = yield from compare(table, rest, thresholds, learned)
    if is_enough or not has_rows:
        return common
    table.disclose(CLIENTS, "part of the order by size of the declared values that reach min_count")
    # Or the one declared value that is left would be counted by elimination.
    return np.setdiff1d(common, (yield from _rarest(table, sizes, common)))


def _rarest(table: Table, sizes: HiddenTotal, slots: np.ndarray) -> Steps[np.ndarray]:
    """The slots that tie for the least size, by quickselect with several pivots at once."""
    while len(slots) > 1:
        pivots = slots[: max(_PAIRS // len(slots), 1)]
        gaps = sizes[np.tile(slots, len(pivots))] - sizes[pivots.repeat(len(slots))]
        total = yield from multiply(table, gaps, sizes.ticket.compare_bits)
        learned = "the order by size of the declared values that reach min_count"
        answers = yield from compare(table, total, np.array([[0], [1]]), learned)
        reaches, exceeds = answers.reshape(2, len(pivots), -1)
        least = exceeds.sum(axis=1).argmax()
        if reaches[least].all():
            return slots[~exceeds[least]]
        slots = slots[~reaches[least]]
    return slots
