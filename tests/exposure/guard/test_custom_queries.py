"""The guard runs for a custom query that declares guarded sums, whatever its fields are called."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import fedps
from fedps.core.job import SingledOut


class VouchedCubes(fedps.Query):
    disclosure, real, length = "guarded sums", True, 1

    vouched: int

    def local(self, rows):
        return np.array([(rows.numbers() ** 3).sum()])


class Vouching(BaseEstimator):
    pass


@fedps.fits(Vouching)
def fit_vouching(unfitted, table):
    return {"total_": (yield from table.ask(VouchedCubes(0)))}


def test_a_field_named_like_one_of_ours_does_not_lift_the_guard():
    X = np.column_stack([np.random.default_rng(0).normal(size=40), np.arange(40) % 2])
    fitted = fedps.Federation(np.split(X, 2)).fit(Vouching())
    assert fitted.total_ == pytest.approx([(X**3).sum()])

    X[:, 1] = np.arange(40) == 7
    with pytest.raises(SingledOut):
        fedps.Federation(np.split(X, 2)).fit(Vouching())
