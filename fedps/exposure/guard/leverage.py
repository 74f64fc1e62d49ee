"""What each client checks of its own rows for the guard on sums of products.

A row's leverage is 1 if some combination of the columns is 0 in every other row. That combination's
products with the columns are then the row itself. Where a client knows the person behind each row,
all of a person's rows count as one.
"""

import secrets
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fedps.core.codes import class_codes
from fedps.core.views import Target
from fedps.exposure.guard.indicators import dense_column
from fedps.exposure.guard.relations import (
    NEAR_ONE,
    finely_orthonormal,
    high_leverage,
    orthonormal,
    rarest_basis,
    standardised,
    two_values,
)
from fedps.protocol.requests import Derivation, FlagQuery, Query, flags
from fedps.protocol.rows import Rows
from privacy import Refused

# The most columns whose relations are looked into.
MAX_RELATED = 2048

# A column with less than this share in the relations is in none.
_FREE = 1e-8
# At the finer tolerance, rounding alone moves a share to and fro across `_FREE`.
_CLEARLY_RELATED = 1e-3


class Unguarded(Derivation, tag="fedps/unguarded"):
    """Tells clients that the guard is lifted, which their own policies must allow."""

    is_check = True

    step: str

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        if not rows.site.policy.allow_row_disclosure:
            raise Refused(
                f'client "{rows.site.seat.name}" refuses {self.step[:200]} without the guard on '
                f"its sums. Fit without allow_row_disclosure, or set it in that client's policy."
            )
        return rows


class Factors(Derivation, tag="fedps/factors"):
    """All that a step multiplies: the columns, then y, or its classes, or some columns' gaps."""

    target: int = 0
    classes: tuple[bytes, ...] = ()
    gaps: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if any(before >= after for before, after in pairwise((-1, *self.gaps))):
            raise ValueError("the columns with gaps must come once each, in order")

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        X = rows.numbers() if self.gaps else rows.complete_numbers()
        if self.gaps:
            X = X.toarray() if sp.issparse(X) else X
            further = np.isnan(X)[:, list(self.gaps)]
        elif self.classes:
            # The last column is for labels of no class.
            marks = sp.eye_array(len(self.classes) + 1, format="csr")
            further = marks[class_codes(rows, self.classes)][:, :-1]
        elif self.target:
            further = Target(self.target).apply(rows).complete_numbers()
        else:
            return rows
        if sp.issparse(X):
            return rows.holding(sp.hstack([X, sp.csc_array(further)], format="csc"))
        factors = np.empty((len(rows), rows.width + further.shape[1]), order="F")
        factors[:, : rows.width] = X
        factors[:, rows.width :] = further.toarray() if sp.issparse(further) else further
        return rows.holding(factors)


class Dropped(Derivation, tag="fedps/dropped"):
    """Has clients free a table that no query will read again."""

    is_check = True
    supersedes_parent = True

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        return rows.holding(np.empty((len(rows), 0)))


class _Counted:
    """A client's rows that have a weight above 0."""

    def __init__(self, rows: Rows) -> None:
        self.X, self.people = rows.numbers(), rows.site.people
        self.weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        if self.people is not None and len(self.people) != len(rows):
            raise Refused("people cannot be counted in a table that leaves out rows")
        if not self.weights.all():
            kept = np.flatnonzero(self.weights)
            self.X, self.weights = self.X[kept], self.weights[kept]
            self.people = None if self.people is None else self.people[kept]

    def __len__(self) -> int:
        return len(self.weights)

    def count_people(self, chosen: np.ndarray) -> int:
        if self.people is None:
            return int(np.count_nonzero(chosen))
        return len(np.unique(self.people[chosen]))

    def dense(self) -> np.ndarray:
        return self.X.toarray() if sp.issparse(self.X) else self.X

    def indicators(self, columns: np.ndarray, means: np.ndarray) -> np.ndarray:
        """A constant, and then for each of these columns a 1 where it is above its mean."""
        marks = np.ones((len(self), len(columns) + 1), order="F")
        for place, (j, mean) in enumerate(zip(columns.tolist(), means, strict=True), start=1):
            marks[:, place] = dense_column(self.X, j) > mean
        return marks


class Headcount(Query, tag="fedps/headcount"):
    reveals = "the number of rows that have any weight, and of their people"
    length = 2

    def local(self, rows: Rows) -> np.ndarray:
        own = _Counted(rows)
        return np.array([len(own), own.count_people(np.ones(len(own), dtype=bool))])


class Survey(FlagQuery, tag="fedps/survey"):
    """What a client can settle alone. A row's leverage at its client bounds its pooled leverage.

    There are six flags for each column. It has over two values; or two, each of `least` people.
    It is free of any relation among the rows of lower leverage; or only the other rows free it.
    Those two come again at a finer tolerance, at which the rounding of float32 frees a column.
    The last flag is for any row of high leverage.
    """

    reveals = (
        "which columns have over two values, or two common ones, or are no combination of the "
        "others, exactly or nearly, at some client; whether any row stands out at its own client; "
        "and in which columns such a row breaks a relation"
    )

    least: tuple[int, ...]

    @property
    def length(self) -> int:
        return 6 * len(self.least) + 1

    def local(self, rows: Rows) -> np.ndarray:
        own, raised = _Counted(rows), np.zeros((6, len(self.least)), dtype=bool)
        if not len(own):
            return flags(np.append(raised, False))
        has_many, is_common, is_free, is_broken, is_finely_free, is_finely_broken = raised
        for j, least in enumerate(self.least):
            cells = dense_column(own.X, j)
            if (values := two_values(cells)) is None:
                has_many[j] = True
            elif len(values) == 2:
                is_common[j] = min(own.count_people(cells == value) for value in values) >= least
        if len(self.least) > MAX_RELATED:
            return flags(np.append(raised, True))
        Z = standardised(own.dense(), own.weights)
        coarse = fine = _relations(own, Z, orthonormal)
        # One cent off in a total of large amounts passes for rounding there, yet shows its row.
        if (has_many & (coarse.before >= _FREE)).any():
            fine = _relations(own, Z, finely_orthonormal)
        is_free[:] = coarse.after < _FREE
        is_finely_free[:] = is_free | (fine.after < _FREE)
        is_broken[:] = coarse.broken(_FREE)
        is_finely_broken[:] = fine.broken(_CLEARLY_RELATED)
        return flags(np.append(raised, coarse.any_stands_out or is_finely_broken.any()))


class _Relations(NamedTuple):
    """Each column's share in the relations, with and then without the rows that stand out."""

    before: np.ndarray
    after: np.ndarray
    any_stands_out: bool
    has_enough_rows: bool

    def broken(self, least_share: float) -> np.ndarray:
        return (self.before < _FREE) & (self.after >= least_share) & self.has_enough_rows


def _relations(
    own: _Counted, Z: np.ndarray, factorise: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> _Relations:
    basis, before = factorise(Z)
    rest = ~high_leverage(Z, basis, own.people)[0]
    if rest.all():
        after = before
    elif rest.any():
        after = factorise(standardised(own.dense()[rest], own.weights[rest]))[1]
    else:
        after = np.ones_like(before)
    # Among few rows, relations hold by chance.
    has_enough_rows = bool(np.count_nonzero(rest) >= 2 * basis.shape[1] + 5)
    return _Relations(before, after, not rest.all(), has_enough_rows)


class Dominance(FlagQuery, tag="fedps/dominance"):
    """From the pooled moments. A constant column has an infinite `deviation`."""

    reveals = "in which columns one row holds nearly all of the variance or of the weight"

    count: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray

    @property
    def length(self) -> int:
        return len(self.mean)

    def local(self, rows: Rows) -> np.ndarray:
        own, raised = _Counted(rows), np.zeros(self.length, dtype=bool)
        for j in range(self.length):
            with np.errstate(all="ignore"):
                z = (dense_column(own.X, j) - self.mean[j]) / self.deviation[j]
                leverage = own.weights / self.count[j] * (1 + z * z)
            if own.people is not None:
                leverage = np.bincount(own.people, np.nan_to_num(leverage))
            raised[j] = (leverage >= NEAR_ONE).any()
        return flags(raised)


class IndicatorSizes(Query, tag="fedps/indicator-sizes"):
    """For each column, the rows below and above its mean, and then their people.

    A client whose values do not fit the moments of a column of two sends random slots, which hide
    the others' counts. `count` is 0 if rows have weights.
    """

    reveals = "for each column of two values, how many rows and people hold each"

    columns: np.ndarray
    count: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray

    @property
    def length(self) -> int:
        return 4 * len(self.columns)

    def local(self, rows: Rows) -> np.ndarray:
        own, slots = _Counted(rows), np.zeros((len(self.columns), 4), dtype=np.int64)
        for place, j in enumerate(self.columns.tolist()):
            with np.errstate(all="ignore"):
                z = (dense_column(own.X, j) - self.mean[place]) / self.deviation[place]
                is_indicator = _fits_two_values(z, self.count[place])
            if is_indicator:
                sides = (z <= 0, z > 0)
                slots[place, :2] = [np.count_nonzero(side) for side in sides]
                slots[place, 2:] = [own.count_people(side) for side in sides]
            else:
                slots[place] = np.frombuffer(secrets.token_bytes(32), np.int64)
        return slots


class LoneOutsider(FlagQuery, tag="fedps/lone-outsider"):
    """A client that holds all of a group but one row could subtract its share to read that row.

    `people` has each indicator's pooled people, below and above its mean.
    """

    reveals = "which indicators mark just one row outside some client, but not which client"

    columns: np.ndarray
    mean: np.ndarray
    people: np.ndarray

    @property
    def length(self) -> int:
        return len(self.columns)

    def local(self, rows: Rows) -> np.ndarray:
        own, raised = _Counted(rows), np.zeros(self.length, dtype=bool)
        for place, j in enumerate(self.columns.tolist()):
            cells, mean = dense_column(own.X, j), self.mean[place]
            held = np.array([own.count_people(cells <= mean), own.count_people(cells > mean)])
            raised[place] = (self.people[place] - held == 1).any()
        return flags(raised)


class IndicatorProducts(Query, tag="fedps/indicator-products"):
    reveals = "the two-way counts of the indicators that might single out a row together"

    columns: np.ndarray
    mean: np.ndarray

    @property
    def length(self) -> int:
        return (len(self.columns) + 1) * (len(self.columns) + 2) // 2

    def local(self, rows: Rows) -> np.ndarray:
        Z = _Counted(rows).indicators(self.columns, self.mean)
        return (Z.T @ Z)[np.triu_indices(Z.shape[1])].astype(np.int64)


class IndicatorLeverage(FlagQuery, tag="fedps/indicator-leverage"):
    """It carries the pooled `products` as whole numbers, so a replay compares them exactly."""

    reveals = "which indicators single out a row together"

    columns: np.ndarray
    mean: np.ndarray
    products: np.ndarray

    @property
    def length(self) -> int:
        return len(self.columns)

    def local(self, rows: Rows) -> np.ndarray:
        own, size = _Counted(rows), self.length + 1
        products, upper = np.empty((size, size)), np.triu_indices(size)
        products[upper] = products[upper[::-1]] = self.products
        Z, basis = own.indicators(self.columns, self.mean), rarest_basis(products)
        combinations = np.abs(high_leverage(Z, basis, own.people)[1] @ basis.T)[:, 1:]
        largest = combinations.max(axis=1, keepdims=True)
        return flags((combinations > 0.1 * largest).any(axis=0))


def own_products(rows: Rows, columns: np.ndarray, mean: np.ndarray) -> list[np.ndarray]:
    """The indicators' products over all of a client's rows, and over those of lower leverage."""
    own = _Counted(rows)
    Z = own.indicators(columns, mean)
    products = Z.T @ Z
    if not len(own):
        return [products, products]
    standing_out = Z[high_leverage(Z, rarest_basis(products), own.people)[0]]
    return [products, products - standing_out.T @ standing_out]


def _fits_two_values(z: np.ndarray, count: float) -> bool:
    """A standardised column of two values has -1 as their product, and whole counts of each."""
    if (values := two_values(z)) is None:
        return False
    if len(values) == 2 and abs(values.prod() + 1) > 1e-3:
        return False
    holders = count / (1 + values * values)
    return bool(np.allclose(holders, np.rint(holders), rtol=1e-5, atol=1e-3))
