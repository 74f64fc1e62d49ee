"""Counts, means and variances, from exact power sums."""

import numpy as np
from gmpy2 import mpq

from fedps.core.fixed_point import (
    seen_sums,
)
from fedps.core.power_sums import PowerSums, moments_from
from fedps.core.results import Moments
from fedps.core.table import Table
from fedps.exposure.noting import note_moments
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps, together
from fedps.statistics import sanity


class ColumnSums(PowerSums, tag="fedps/column-sums"):
    reveals = "each column's count and sum"

    @property
    def size(self) -> int:
        return 2 * self.width

    def values(self, rows: Rows) -> np.ndarray:
        return super().values(rows)[:2]


def pooled_means(table: Table) -> Steps[np.ndarray]:
    return (yield from _moments(table, ColumnSums(table.width))).mean


def exact_moments(table: Table) -> Steps[Moments]:
    return _moments(table, PowerSums(table.width))


def _moments(table: Table, query: PowerSums) -> Steps[Moments]:
    def moments_of(sums: np.ndarray) -> Moments:
        rows = sums.reshape(-1, table.width)
        if len(rows) == 2:
            # No squares were summed, so the variances are not used.
            rows = np.array([*rows, rows[0] * 0])
        return moments_from(rows)

    sums, parts = yield from seen_sums(table, query)
    pooled = moments_of(sums)
    _check(table, sums.reshape(-1, table.width), pooled)
    seen = [pooled] if len(parts) == 1 else list(map(moments_of, parts))
    note_moments(table, seen, has_squares=type(query) is PowerSums)
    return pooled


def _check(table: Table, sums: np.ndarray, moments: Moments) -> None:
    sanity.require(table, moments.count >= 0, "a count is negative")
    if table.weighted:
        sanity.check(table, mean=moments.mean)
    else:
        sanity.check(table, mean=moments.mean, count=moments.count)
    if len(sums) == 3:
        # Rounding can leave a constant's variance a little below 0.
        count, first, second = sums[:, ~(moments.variance > 0)]
        is_sound = np.ones(table.width, dtype=bool)
        is_sound[~(moments.variance > 0)] = count * second >= first * first * mpq(999_999, 10**6)
        sanity.require(table, is_sound, "a variance is negative")


def capped_variances(table: Table) -> Steps[np.ndarray]:
    """At a threshold of 0, scikit-learn stores a complete column's range if that is smaller."""
    moments, n_rows = yield from together(table.moments(), table.row_count())
    variances = moments.variance.copy()
    # A range is at least two deviations, so it cannot be below a variance of 4 or less.
    wide = np.flatnonzero((moments.count == n_rows) & (variances > 4))
    if len(wide):
        low, high = yield from table.select(wide.tolist()).extremes()
        variances[wide] = np.minimum(variances[wide], high - low)
    return variances


def missing_counts(table: Table) -> Steps[tuple[Moments, np.ndarray]]:
    moments, n_rows = yield from together(table.moments(), table.row_count())
    return moments, n_rows - moments.count
