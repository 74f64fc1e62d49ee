"""The pairs of columns whose sums would show a few rows, found from counts before any is summed.

The guard judges whole columns. But a pair's sums cover only the rows that have both, so the other
column splits those of a column with gaps: by its own gaps, and by its values if it has just two.
Subtraction gives the sums of each side, so no side may be small.
"""

import numpy as np
import scipy.sparse as sp

from fedps.core.table import Table
from fedps.exposure.guard.checks import FEWEST_ROWS
from fedps.protocol.requests import FlagQuery, Frozen, Query, flags
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps


class Splits(Frozen):
    """Where `asked`, the rows that have one of the `columns`, split by one of the `others`.

    Those split them at their `means`. Without means, they split them by their gaps.
    """

    columns: np.ndarray
    others: np.ndarray
    asked: np.ndarray
    means: np.ndarray

    @property
    def n_sides(self) -> int:
        return 2 * int(np.count_nonzero(self.asked))

    def people(self, rows: Rows) -> np.ndarray:
        """On each side of each split. If a client does not know its people, each row is one."""
        X, people = rows.numbers(), rows.site.people
        has, cells = ~np.isnan(X[:, self.columns]), X[:, self.others]
        if len(self.means):
            sides = np.hstack([cells <= self.means, cells > self.means])
        else:
            sides = np.hstack([np.isnan(cells), ~np.isnan(cells)])
        if people is None:
            counts = has.T.astype(np.float64) @ sides.astype(np.float64)
        else:
            counts = np.array([_count_people(people[own], sides[own]) for own in has.T])
        by_side = counts.astype(np.int64).reshape(len(self.columns), 2, len(self.others))
        return by_side.transpose(0, 2, 1)[self.asked].ravel()


def _count_people(people: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """For each column of `marks`, the people with a marked row."""
    n_rows = len(people)
    shape = (people.max(initial=0) + 1, n_rows)
    rows_of = sp.csr_array((np.ones(n_rows), (people, np.arange(n_rows))), shape)
    return np.asarray(np.count_nonzero(rows_of @ marks, axis=0))


class PairPeople(Query, tag="fedps/pair-people"):
    reveals = (
        "of the people with a value in a column, how many have or lack each column with gaps, "
        "and how many hold each value of an indicator"
    )

    splits: Splits

    @property
    def length(self) -> int:
        return self.splits.n_sides

    def local(self, rows: Rows) -> np.ndarray:
        return self.splits.people(rows)


class PairOutsiders(FlagQuery, tag="fedps/pair-outsiders"):
    """`pooled` is the total of `PairPeople`."""

    reveals = "which pairs of columns mark just one row outside some client, but not which client"

    splits: Splits
    pooled: np.ndarray

    @property
    def length(self) -> int:
        return self.splits.n_sides

    def local(self, rows: Rows) -> np.ndarray:
        return flags(self.pooled - self.splits.people(rows) == 1)


def withheld_pairs(
    table: Table, gappy: np.ndarray, indicators: np.ndarray, mean: np.ndarray
) -> Steps[np.ndarray]:
    """A symmetric matrix that is true for each pair to leave out."""
    # Gaps come first, since an indicator's counts among a few rows are those rows' cells.
    withheld = yield from _withheld_from_full_columns(table, gappy)
    for others, means in ((gappy, np.empty(0)), (indicators, mean[indicators])):
        asked = (gappy[:, None] != others) & ~withheld[np.ix_(gappy, others)]
        if _least_side(table) > 1 and asked.any():
            is_unsafe = yield from _unsafe(table, Splits(gappy, others, asked, means))
            first, second = np.argwhere(asked)[is_unsafe].T
            withheld[gappy[first], others[second]] = True
            withheld |= withheld.T
    return withheld


def _withheld_from_full_columns(table: Table, gappy: np.ndarray) -> Steps[np.ndarray]:
    """A column's gaps split all full columns alike, so one of those stands for the rest."""
    withheld = np.zeros((table.width, table.width), bool)
    full = np.setdiff1d(np.arange(table.width), gappy)
    # The guard has held these splits to `min_count` already.
    if len(full) and len(gappy) and _least_side(table) > max(table.context.min_count, 1):
        asked = np.ones((1, len(gappy)), bool)
        is_unsafe = yield from _unsafe(table, Splits(full[:1], gappy, asked, np.empty(0)))
        withheld[np.ix_(full, gappy[is_unsafe])] = True
    return withheld | withheld.T


def _least_side(table: Table) -> int:
    """Consent lifts all but `min_count`, as it does for the guard."""
    if table.context.job.allow_row_disclosure:
        return table.context.min_count
    return max(table.context.min_count, FEWEST_ROWS)


def _unsafe(table: Table, splits: Splits) -> Steps[np.ndarray]:
    people = (yield from table.ask(PairPeople(splits))).astype(np.int64)
    is_unsafe = (people > 0) & (people < _least_side(table))
    if table.context.min_count > 1 and table.context.server.is_active:
        # Clients that replay see the sums, and one could subtract its own share.
        is_unsafe |= (yield from table.ask(PairOutsiders(splits, people))) != 0
    return np.asarray(is_unsafe.reshape(-1, 2).any(axis=1))
