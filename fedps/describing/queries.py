"""What a description asks of clients that may not agree on their columns yet."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedps.core.codes import codes, column_values
from fedps.core.column_types import objects
from fedps.core.fixed_point import RealQuery
from fedps.core.views import Subset
from fedps.describing.cells import as_numbers, exact_cells
from fedps.exposure.guard.indicators import require_checked
from fedps.protocol.cells import factorised
from fedps.protocol.requests import Derivation, FlagQuery, Query, flags
from fedps.protocol.rows import Rows
from fedps.statistics.categories import name_counts
from fedps.statistics.categories.lenient_names import places_in

# A column with more different values at one client is no list of categories.
MAX_LISTED = 20_000

# Sums of standardised values are cut at this many binary places, which the ordinary window holds.
_PLACES = 80
# Exact sums keep this many binary places below a column's deviation.
EXTRA_PLACES = 400


def _numbers(rows: Rows, position: int) -> np.ndarray | None:
    return rows.cached(("described", position), lambda: as_numbers(rows.column(position)))


def _is_filled(rows: Rows, position: int) -> np.ndarray:
    values = _numbers(rows, position)
    return np.asarray(pd.notna(rows.column(position) if values is None else values))


class ColumnKinds(FlagQuery, tag="fedps/column-kinds"):
    reveals = "which columns have numbers, fractions, text or very many values at some client"

    width: int

    @property
    def length(self) -> int:
        return 4 * self.width

    def local(self, rows: Rows) -> np.ndarray:
        raised = np.zeros((self.width, 4), dtype=bool)
        for j in range(self.width):
            values = _numbers(rows, j)
            if values is None:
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
                is_filled = _is_filled(rows, j)
            counts.append(np.count_nonzero(is_filled))
        return np.array(counts)


class Typed(Derivation, tag="fedps/typed"):
    """The table with floats in each column that holds numbers at this client."""

    keeps_columns = True

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        columns = {}
        for j in range(rows.width):
            numbers = _numbers(rows, j)
            if numbers is None:
                cells = pd.Series(rows.column(j), copy=False).to_numpy(object)
            else:
                cells = exact_cells(rows.column(j), numbers)
            columns[j] = pd.Series(cells, dtype=cells.dtype, copy=False)
        return rows.holding(pd.DataFrame(columns), rows.labels)


class Members(Subset, tag="fedps/members"):
    """The rows that have one value in a column."""

    column: int
    name: bytes

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        if rows.site.mechanism.noisy:
            is_member = places_in(rows, self.column, [self.name]) == 0
        else:
            is_member = _places(rows, self.column, [self.name]) == 0
        site = rows.site
        if site.people is not None:
            site = replace(site, people=site.people[is_member])
        return replace(rows, site=site, X=rows.X[is_member], y=None, weights=None)


def _places(rows: Rows, column: int, names: Sequence[bytes]) -> np.ndarray:
    return codes(column_values(rows, column), names)


class HeldValues(FlagQuery, tag="fedps/held-values"):
    reveals = "which of the common values any row of a group holds"

    names: tuple[tuple[bytes, ...], ...]

    @property
    def length(self) -> int:
        return sum(map(len, self.names))

    def local(self, rows: Rows) -> np.ndarray:
        held = [
            np.isin(np.arange(len(own)), _places(rows, j, own)) for j, own in enumerate(self.names)
        ]
        return flags(np.concatenate(held))


def _n_people(rows: Rows, is_counted: np.ndarray) -> int:
    """At a client that does not know its people, each row is one."""
    if rows.site.people is None:
        return int(np.count_nonzero(is_counted))
    return len(pd.unique(rows.site.people[is_counted]))


class FilledPeople(Query, tag="fedps/filled-people"):
    reveals = "the number of people, and of those with a value in each column"

    width: int

    @property
    def length(self) -> int:
        return self.width + 1

    def local(self, rows: Rows) -> np.ndarray:
        filled = [_is_filled(rows, j) for j in range(self.width)]
        return np.array([_n_people(rows, own) for own in (np.ones(len(rows), bool), *filled)])


class BinPeople(Query, tag="fedps/bin-people"):
    reveals = "the number of people with a value in each bin"

    edges: tuple[np.ndarray, ...]

    @property
    def length(self) -> int:
        return sum(len(own) + 1 for own in self.edges)

    def local(self, rows: Rows) -> np.ndarray:
        counts = []
        for values, edges in zip(rows.numbers().T, self.edges, strict=True):
            bins = np.where(np.isnan(values), -1, np.searchsorted(edges, values, side="right"))
            counts += [_n_people(rows, bins == k) for k in range(len(edges) + 1)]
        return np.array(counts)


class Ungrouped(Query, tag="fedps/ungrouped"):
    reveals = "the number of people with a row that is in no group"
    length = 1

    column: int
    names: tuple[bytes, ...]

    def local(self, rows: Rows) -> np.ndarray:
        is_outside = _places(rows, self.column, self.names) == len(self.names)
        return np.array([_n_people(rows, is_outside)])


def _people_by_group(rows: Rows, column: int, names: Sequence[bytes]) -> np.ndarray:
    """The last count is of the people with a row in no group."""
    places = _places(rows, column, names)
    return np.array([_n_people(rows, places == k) for k in range(len(names) + 1)])


class GroupPeople(Query, tag="fedps/group-people"):
    reveals = "the number of people in each group, and with a row that is in none"

    column: int
    names: tuple[bytes, ...]

    @property
    def length(self) -> int:
        return len(self.names) + 1

    def local(self, rows: Rows) -> np.ndarray:
        return _people_by_group(rows, self.column, self.names)


class GroupOutsiders(FlagQuery, tag="fedps/group-outsiders"):
    """`pooled` is the total of `GroupPeople`."""

    reveals = "which groups have just one row outside some client, but not which client"

    column: int
    names: tuple[bytes, ...]
    pooled: np.ndarray

    @property
    def length(self) -> int:
        return len(self.pooled)

    def local(self, rows: Rows) -> np.ndarray:
        return flags(self.pooled - _people_by_group(rows, self.column, self.names) == 1)


class PairSums(RealQuery, tag="fedps/pair-sums"):
    """Of standardised columns, with 0 where one is missing.

    First their products. Then, over the rows that have each of the `gappy` columns, every column's
    count, sum and sum of squares. The `withheld` pairs, a row for each, have only zeros.
    """

    reveals = "for each pair of columns, the count, sums and sums of products of the rows with both"
    disclosure = "guarded sums"
    guarded_by_caller = True

    centre: np.ndarray
    scale: np.ndarray
    gappy: tuple[int, ...]
    withheld: np.ndarray
    vouched: int

    @property
    def size(self) -> int:
        width = len(self.centre)
        return width * (width + 1) // 2 + 3 * width * len(self.gappy)

    def values(self, rows: Rows) -> np.ndarray:
        require_checked(rows, self.vouched)
        z = (rows.numbers() - self.centre) / self.scale
        is_summed = np.ones((rows.width, rows.width), bool)
        first, second = self.withheld.T
        is_summed[first, second] = is_summed[second, first] = False
        by_gappy: Any = []
        if self.gappy:
            is_there = ~np.isnan(z)
            z[~is_there] = 0
            both = is_there[:, list(self.gappy)].astype(np.float64)
            by_gappy = [part.T @ both for part in (is_there.astype(np.float64), z, z * z)]
            by_gappy = np.where(is_summed[:, list(self.gappy)], by_gappy, 0)
        products = np.where(is_summed, z.T @ z, 0)
        sums = np.append(products[np.triu_indices(len(self.centre))], by_gappy)
        return np.ldexp(np.rint(np.ldexp(sums, _PLACES)), -_PLACES)


class ExactPairSums(Query, tag="fedps/exact-pair-sums"):
    """For pairs whose shared rows span too little of a column for floats to tell them apart.

    Each value becomes a whole number of units of 2 ** exponent. Each pair then has five sums: of
    each column, of their squares and of their product.
    """

    reveals = "for some pairs of columns, more digits of their sums over the rows with both"
    disclosure = "guarded sums"
    guarded_by_caller = True
    # A value has at most 53 + 32 bits above its column's deviation, and EXTRA_PLACES below.
    bits = 2 * (53 + 32 + EXTRA_PLACES) + 70

    pairs: tuple[tuple[int, int], ...]
    exponents: tuple[int, ...]
    vouched: int

    @property
    def length(self) -> int:
        return 5 * len(self.pairs)

    def local(self, rows: Rows) -> np.ndarray:
        require_checked(rows, self.vouched)
        X = rows.numbers()
        sums = []
        for i, j in self.pairs:
            shared = X[~np.isnan(X[:, i]) & ~np.isnan(X[:, j])]
            u, v = (_units(shared[:, k], self.exponents[k]) for k in (i, j))
            sums += [u.sum(), v.sum(), u @ u, v @ v, u @ v]
        return np.array(sums, dtype=object)


def _units(values: np.ndarray, exponent: int) -> np.ndarray:
    return np.array([int(value) for value in np.ldexp(values, -exponent).tolist()], dtype=object)
