"""What a description asks of clients that may not agree on their columns yet."""

import math
from typing import Any

import numpy as np
import pandas as pd

from fedps.core.column_types import objects
from fedps.protocol.cells import factorised
from fedps.protocol.requests import Derivation, FlagQuery, Query, flags
from fedps.protocol.rows import Rows
from fedps.statistics import name_counts
from fedps.statistics.fixed_point import RealQuery
from fedps.statistics.indicators import require_checked
from fedps.statistics.lenient_names import places_in

# A column with more different values at one client is no list of categories.
MAX_LISTED = 20_000

_NUMBERS = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")
# Sums of standardised values are cut at this many binary places, which the ordinary window holds.
_PLACES = 80


def as_numbers(column: Any) -> np.ndarray | None:
    """A column as floats, with times in days since 1970 and infinities as NaN. None for text."""
    cells = pd.Series(column, copy=False)
    kind = pd.api.types.infer_dtype(cells, skipna=True)
    if cells.dtype.kind in "biuf" or kind in _NUMBERS:
        values = cells.to_numpy(np.float64, na_value=np.nan)
        return (
            np.where(is_infinite, np.nan, values)
            if (is_infinite := np.isinf(values)).any()
            else values
        )
    if kind in ("datetime64", "datetime", "date"):
        cells = pd.to_datetime(cells, utc=True, errors="coerce") - pd.Timestamp(0, tz="UTC")
    if cells.dtype.kind == "m":
        return (cells / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)
    return np.full(len(cells), np.nan) if cells.isna().all() else None


def _numbers(rows: Rows, position: int) -> np.ndarray | None:
    return rows.cached(("described", position), lambda: as_numbers(rows.column(position)))


class ColumnKinds(FlagQuery, tag="fedps/column-kinds"):
    reveals = "which columns have numbers, fractions, text or very many values at some client"

    width: int

    @property
    def length(self) -> int:
        return 4 * self.width

    def local(self, rows: Rows) -> np.ndarray:
        raised = np.zeros((self.width, 4), dtype=bool)
        for j in range(self.width):
            if (values := _numbers(rows, j)) is None:
                raised[j, 2:] = True, len(name_counts.distinct(rows, j)[0]) > MAX_LISTED
            else:
                raised[j, :2] = not np.isnan(values).all(), (np.floor(values) < values).any()
        return flags(raised)


class FilledCounts(Query, tag="fedps/filled-counts"):
    reveals = "the number of rows, and of each column's cells that are not missing"

    width: int

    @property
    def length(self) -> int:
        return self.width + 1

    @property
    def sensitivity(self) -> float:
        return math.nextafter(math.sqrt(self.length), math.inf)

    def local(self, rows: Rows) -> np.ndarray:
        counts: list[Any] = [len(rows)]
        for j in range(self.width):
            if rows.site.mechanism.noisy:
                # No row may change how another is read.
                distinct, places = factorised(rows.column(j))
                is_filled = pd.notna(objects(distinct))[places]
            else:
                values = _numbers(rows, j)
                is_filled = pd.notna(rows.column(j) if values is None else values)
            counts.append(np.count_nonzero(is_filled))
        return np.array(counts)


class Typed(Derivation, tag="fedps/typed"):
    """The table with floats in each column that holds numbers at this client."""

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        columns = {
            j: pd.Series(rows.column(j), copy=False).to_numpy(object) if own is None else own
            for j, own in enumerate(_numbers(rows, j) for j in range(rows.width))
        }
        series = {j: pd.Series(c, dtype=c.dtype, copy=False) for j, c in columns.items()}
        return rows.holding(pd.DataFrame(series), rows.labels)


class Members(Derivation, tag="fedps/members"):
    """The rows that have one value in a column."""

    row_wise = True

    column: int
    name: bytes

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        if rows.site.mechanism.noisy:
            places = places_in(rows, self.column, [self.name])
        else:
            places = name_counts.codes(name_counts.column_values(rows, self.column), [self.name])
        return Rows(rows.site, rows.X[places == 0], None, None, rows.labels)


class PairSums(RealQuery, tag="fedps/pair-sums"):
    """Of standardised columns, with 0 where one is missing.

    First their products. Then, over the rows that have each of the `gappy` columns, every column's
    count, sum and sum of squares.
    """

    reveals = "for each pair of columns, the count, sums and sums of products of the rows with both"

    centre: np.ndarray
    scale: np.ndarray
    gappy: tuple[int, ...]
    vouched: int

    @property
    def size(self) -> int:
        width = len(self.centre)
        return width * (width + 1) // 2 + 3 * width * len(self.gappy)

    def values(self, rows: Rows) -> np.ndarray:
        require_checked(rows, self.vouched)
        z = (rows.numbers() - self.centre) / self.scale
        by_gappy: Any = []
        if self.gappy:
            is_there = ~np.isnan(z)
            z[~is_there] = 0
            both = is_there[:, list(self.gappy)].astype(np.float64)
            by_gappy = [part.T @ both for part in (is_there.astype(np.float64), z, z * z)]
        sums = np.append((z.T @ z)[np.triu_indices(len(self.centre))], by_gappy)
        return np.ldexp(np.rint(np.ldexp(sums, _PLACES)), -_PLACES)
