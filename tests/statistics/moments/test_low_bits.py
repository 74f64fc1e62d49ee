"""Real sums are exact to 192 binary places, far below a client's rounding. What shows there?"""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import StandardScaler

from fedps import Federation, Masking, Plain
from fedps.core.fixed_point import real_sums
from fedps.core.power_sums import PowerSums
from fedps.statistics.categories.targets import Coded, TargetSums
from fedps.statistics.order.interval_moments import IntervalSums
from tests.statistics.asking import ask

rng = np.random.default_rng(0)
PRICES = rng.integers(1000, 9000, (41, 1)) / 100


def totals(parts, query, **options):
    found = ask(parts, lambda table: real_sums(table, query), **options)
    return [Fraction(int(total.numerator), int(total.denominator)) for total in found]


def centres_that_fit(sums, candidates):
    """Those around which the sum of squares is exactly a float64, as a client's own would be."""
    count, total, squares = sums
    around = {c: squares - Fraction(c) * (2 * total - count * Fraction(c)) for c in candidates}
    return [c for c, second in around.items() if Fraction(float(second)) == second]


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_totals_of_whole_numbers_do_not_depend_on_who_holds_the_rows(container):
    rng = np.random.default_rng(1)
    X = np.column_stack([rng.integers(0, 2, 90), 10**9 + rng.integers(0, 5000, 90)]).astype(float)
    X[::7, 1] = np.nan
    columns = [[int(x) for x in column if x == x] for column in X.T]
    pooled = [sum(x**power for x in column) for power in range(3) for column in columns]
    for cuts in ([7], [31, 60]):
        assert totals([container(part) for part in np.split(X, cuts)], PowerSums(2)) == pooled


def test_a_column_that_only_looks_whole_keeps_its_variance():
    rng = np.random.default_rng(1)
    X, weights = 0.5 + 1e-9 * rng.normal(size=(64, 1)), np.ones(64)
    X[::4], weights[::4] = 1, 1e-30
    scaler = Federation([X], privacy=Plain()).fit(StandardScaler(), sample_weight=[weights])
    np.testing.assert_allclose(scaler.var_, X[weights == 1].var(), rtol=1e-9)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_the_low_bits_do_not_confirm_a_clients_mean(container):
    sums = totals([container(PRICES), container(PRICES[:0])], PowerSums(1))
    nearby = PRICES.mean() + np.arange(-8, 9) * np.spacing(PRICES.mean())
    assert not centres_that_fit(sums, nearby.tolist())


def test_the_low_bits_do_not_single_out_a_row_of_a_bin():
    query = IntervalSums(np.array([0]), np.empty((1, 0)))
    assert not centres_that_fit(totals([PRICES, PRICES[:0]], query), PRICES.ravel().tolist())


def test_the_low_bits_do_not_single_out_a_target_in_a_category():
    def statistic(table):
        coded = table.derive(Coded(((b"i\0",),), ()), others=[table.target()])
        return real_sums(coded, TargetSums((1,), 1, 3))

    found = ask([np.zeros((41, 1))], statistic, y=[PRICES.ravel()])
    sums = [Fraction(int(total.numerator), int(total.denominator)) for total in found]
    assert not centres_that_fit(sums, PRICES.ravel().tolist())


def test_the_ledger_tells_of_rounding():
    fed = Federation(np.split(PRICES, [9, 20]), privacy=Masking())
    fed.fit(StandardScaler())
    assert fed.ledger.to_frame().learned.str.contains("rounding").any()
