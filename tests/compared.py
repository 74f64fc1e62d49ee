"""Estimators that compare hidden totals, for tests in this process and at deployed sites."""

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin

import fedps
from fedps.statistics.comparison import compare, hide, multiply, require_open_search, reveal


class ColumnSums(fedps.Query, tag="tests/column-sums"):
    reveals = "the sum of a power of each column"

    width: int
    power: int = 1
    n_bits: int = 64

    @property
    def length(self):
        return self.width

    @property
    def bits(self):
        return self.n_bits

    def local(self, rows):
        return (rows.numbers().astype(np.int64).astype(object) ** self.power).sum(axis=0)


class OpenSums(ColumnSums, tag="tests/open-sums"):
    open_search = True


class OpenRealSums(OpenSums, tag="tests/open-real-sums"):
    real = True


class _Step(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    def __init__(self, least=0):
        self.least = least

    def fit(self, X, y=None):
        raise NotImplementedError

    def transform(self, X):
        return X


class Reaches(_Step):
    """Whether each column's sum is at least `least`."""


@fedps.fits(Reaches, row_wise=True)
def fit_reaches(step, table):
    return {"answers_": (yield from table.at_least(ColumnSums(table.width), step.least))}


class Spread(_Step):
    """Whether Σx · (nΣx² − (Σx)²) is at least `least`, and its total over the columns."""


@fedps.fits(Spread, row_wise=True)
def fit_spread(step, table):
    n_rows, sums, squares = yield from fedps.together(
        table.row_count(),
        hide(table, ColumnSums(table.width, 1, 200)),
        hide(table, ColumnSums(table.width, 2, 200)),
    )
    spread = yield from multiply(table, n_rows * squares[:] - sums[:] * sums[:])
    product = yield from multiply(table, sums[:] * spread[:], compare_bits=199)
    answers, (total,) = yield from fedps.together(
        compare(table, product, step.least, "whether each spread is large"),
        reveal(table, product[:].sum(), "the total spread"),
    )
    return {"answers_": answers, "total_": str(total)}


class Searches(_Step):
    """Each column's sum, by a query of an open search."""

    def __init__(self, real=False, asks_first=False):
        self.real = real
        self.asks_first = asks_first


@fedps.fits(Searches, row_wise=True)
def fit_searches(step, table):
    if step.asks_first:
        require_open_search(table, "Ask for less")
    query = (OpenRealSums if step.real else OpenSums)(table.width)
    return {"sums_": (yield from table.ask(query)), "search_": table.context.search}
