"""The count, mean and variance of a column between each pair of neighbouring cuts."""

from dataclasses import astuple

import numpy as np
from gmpy2 import mpq

from fedps.core.fixed_point import RealQuery, real_sums
from fedps.core.power_sums import expand_centred, moments_from
from fedps.core.results import Moments
from fedps.core.table import Table
from fedps.exposure.noting import note_cells
from fedps.protocol.disclosures import ALL
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.statistics.order.sorted_columns import sorted_columns


class IntervalSums(RealQuery, tag="fedps/interval-sums"):
    """`cuts` has a row for each of `columns`. A value that equals a cut lies below it."""

    reveals = (
        "the count, sum and sum of squares in each bin; a small bin, or the change from one "
        "round to the next, can show a single row's value"
    )

    columns: np.ndarray
    cuts: np.ndarray

    @property
    def size(self) -> int:
        return 3 * (self.cuts.size + len(self.columns))

    def values(self, rows: Rows) -> np.ndarray:
        data = sorted_columns(rows)
        ends = np.full((len(self.columns), 1), np.inf)
        with np.errstate(over="ignore"):
            edges = np.hstack([-ends, np.nextafter(self.cuts, np.inf), ends])
        bounds = data.positions(self.columns, edges)
        centred = np.zeros((4, len(bounds), bounds.shape[1] - 1))
        units = np.ones((2, len(bounds), 1), dtype=object)
        for j, own in enumerate(bounds):
            if own[0] < own[-1]:
                span = slice(own[0], own[-1])
                values, units[0, j] = _tamed(data.values[span])
                weights = None
                if data.weights is not None:
                    weights, units[1, j] = _tamed(data.weights[span], data.weights[span].max())
                centred[:, j] = _centred_sums(values, weights, own - own[0])
        sums = expand_centred(centred, data.values)
        if (units != 1).any():
            sums = sums * np.array([units[0] ** power for power in range(3)]) * units[1]
        return sums


def _tamed(values: np.ndarray, largest: float | None = None) -> tuple[np.ndarray, object]:
    """Values whose products stay in range, and their unit. Without `largest` they are sorted."""
    exponent = int(np.frexp(max(-values[0], values[-1]) if largest is None else largest)[1])
    return (values, 1) if abs(exponent) < 200 else (np.ldexp(values, -exponent), mpq(2) ** exponent)


def _centred_sums(values: np.ndarray, weights: np.ndarray | None, bounds: np.ndarray) -> np.ndarray:
    """Sums around each bin's middle value, so that equal values have a variance of exactly 0."""
    sums = np.zeros((4, len(bounds) - 1))
    filled = bounds[:-1] < bounds[1:]
    starts, sizes = bounds[:-1][filled], np.diff(bounds)[filled]
    centres = values[starts + sizes // 2]
    deviations = values - np.repeat(centres, sizes)
    weighted = deviations if weights is None else deviations * weights
    sums[:, filled] = (
        sizes if weights is None else np.add.reduceat(weights, starts),
        centres,
        np.add.reduceat(weighted, starts),
        np.add.reduceat(weighted * deviations, starts),
    )
    return sums


def exact_interval_moments(table: Table, cuts: np.ndarray) -> Steps[Moments]:
    columns = np.flatnonzero(~np.isnan(cuts).any(axis=0))
    sums = yield from real_sums(table, IntervalSums(columns, cuts.T[columns]))
    # The cuts of successive calls slice a column ever finer, and no smaller bound is known.
    if table.step not in table.context.checked:
        table.context.checked.add(table.step)
        note_cells(table.select(columns.tolist()), ALL, ALL, bound=True)
    fields = np.full((4, len(cuts) + 1, table.width), np.nan)
    fields[0] = 0
    found = np.array(astuple(moments_from(sums.reshape(3, -1))))
    fields[:, :, columns] = found.reshape(4, len(columns), len(cuts) + 1).transpose(0, 2, 1)
    return Moments(*fields)
