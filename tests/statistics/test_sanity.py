"""One client's faulty sums stop the fit, with the check that they fail."""

import numpy as np
import pytest
from sklearn.pipeline import make_union
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from fedps import Federation
from fedps.core.power_sums import PowerSums
from privacy import ProtocolError
from tests.expected_warnings import DISCLOSURES

pytestmark = DISCLOSURES

PARTS = [np.arange(10.0)[:, None] + k for k in range(3)]


@pytest.mark.parametrize(
    ("error", "problem"),
    [
        ((-100, 0, 0), "a count is negative"),
        ((5, 0, 0), "two counts disagree|more values than rows"),
        ((0, 1000, 10**6), "the mean lies beyond the extremes"),
        ((0, 0, -(10**6)), "a variance is negative"),
    ],
)
def test_faulty_sums_are_named(error, problem, monkeypatch):
    honest = PowerSums.values

    def faulty(self, rows):
        return honest(self, rows) + np.array(error)[:, None] * (rows.site.seat.name == "client-1")

    recipe = make_union(StandardScaler(), MinMaxScaler(), OneHotEncoder())
    Federation(PARTS * 2).fit(recipe)
    monkeypatch.setattr(PowerSums, "values", faulty)
    with pytest.raises(ProtocolError, match=f"faulty sums, since (there are )?({problem})"):
        Federation(PARTS * 2).fit(recipe)
