"""PowerTransformer by secure comparison: its λ, and what its totals show."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import brentq
from sklearn.preprocessing import PowerTransformer

from fedps import Federation, Plain
from fedps.statistics.order import likelihood, likelihood_slope
from privacy import Vector
from privacy.comparison.roles import RoleHolder
from tests.mechanisms import EXACT
from tests.preprocessors.test_power import SHAPES
from tests.views import assert_same_view

SMALL = np.array([[1.0], [2], [4], [8], [16], [90]])
YEARS = [2003.0, 1950.0, 1997.0, 2000.0, 2009.0, 2009.0, 1980.0, 1999.0, 2007.0, 1991.0]


def exponents(X, method="yeo-johnson", n_clients=3, **options):
    federation = Federation(np.array_split(X, n_clients), **options)
    return federation.fit(PowerTransformer(method, standardize=False)).lambdas_


def side_by_side(columns):
    X = np.full((max(map(len, columns)), len(columns)), np.nan)
    for j, column in enumerate(columns):
        X[: len(column), j] = column
    return X


@pytest.mark.slow
@settings(max_examples=3)
@given(st.integers(0, 999))
def test_lambda_is_scipys_for_any_shape(seed):
    columns = [shape(np.random.default_rng(seed), 40) for shape in SHAPES.values()]
    for column, lam in zip(columns, exponents(side_by_side(columns)), strict=True):
        expected = stats.yeojohnson(column)[1]
        loss = stats.yeojohnson_llf(expected, column) - stats.yeojohnson_llf(lam, column)
        assert abs(lam - expected) < 1e-5 or loss <= 1e-9


@pytest.mark.slow
@pytest.mark.versions
@pytest.mark.parametrize("method", ["yeo-johnson", "box-cox"])
def test_hard_columns_get_the_lambda_of_the_open_search(method):
    rng = np.random.default_rng(0)
    skewed, lone = rng.lognormal(0, 1, 300), (np.arange(2000) == 0).astype(float)
    columns = [YEARS, 1 + lone, 1 - lone / 2, 1e9 + skewed, 1 - rng.beta(1, 80, 99), [3, 5]]
    columns += [skewed * scale for scale in (1e-100, 1e-12, 1e30, 1e300)]
    columns += [skewed**60, np.r_[1e-9, 1e9, 5 + skewed / 100]]
    if method == "yeo-johnson":
        columns += [-np.array(column) for column in columns]
        columns += [lone, -lone, [0.7] * 9, [], [-1e308, 3, 1e308], (skewed - 1) * 1e-9]
        columns += [np.r_[-1e-9, skewed], np.r_[-1e6, skewed], (skewed - 1) * 1e100]
    X = side_by_side(columns)
    expected = exponents(X, method, privacy=Plain())
    np.testing.assert_allclose(exponents(X, method), expected, rtol=1e-5, atol=1e-6)


def test_a_column_that_varies_only_by_rounding_is_left_alone():
    rows = np.arange(200)
    X = 1 + np.column_stack([(rows == 0) * 2e-14, (rows == 0) * 4e-13, (rows < 60) * 4e-13])
    assert (PowerTransformer(standardize=False).fit(X).lambdas_ == 1).tolist() == [1, 1, 0]
    assert (exponents(X) == 1).tolist() == [1, 1, 0]


def test_a_wide_table_is_searched_in_parts(monkeypatch):
    X = SMALL ** np.array([1, 0, 2, 0.5])
    expected = exponents(X)
    monkeypatch.setattr(likelihood_slope, "_COLUMNS_AT_ONCE", 2)
    np.testing.assert_array_equal(exponents(X), expected)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if name in ("paillier", "bfv") else [])
        for name in sorted(set(EXACT) - {"plain", "masking"})
    ],
)
def test_exact_mechanisms_give_the_same_bits(name):
    assert exponents(SMALL, privacy=EXACT[name]) == exponents(SMALL)


@pytest.mark.parametrize(
    ("n_clients", "adversary"), [(2, "passive"), (2, "active"), (3, "active"), (7, "passive")]
)
def test_two_clients_replay_and_a_client_without_rows(n_clients, adversary):
    federation = Federation(np.array_split(SMALL, n_clients), adversary=adversary)
    found, expected = federation.fit(PowerTransformer()), PowerTransformer().fit(SMALL)
    np.testing.assert_allclose(found.transform(SMALL), expected.transform(SMALL), atol=1e-6)


@pytest.mark.parametrize(
    ("column", "cells"), [([1, 2, 4, 8, 16, 90], 2), ([3, 3, 7, 3, 7, 3], 6), ([5] * 6, 6)]
)
def test_the_ledger_counts_only_cells_that_are_extremes(column, cells):
    federation = Federation(np.array_split(np.array(column, float)[:, None], 3))
    federation.fit(PowerTransformer())
    exposure = federation.ledger.exposure()
    assert exposure.loc[exposure["party"] == "server", "readable"].sum() == cells


def test_box_cox_names_what_it_cannot_fit():
    with pytest.raises(ValueError, match=r'client "client-2", column 0.*strictly positive'):
        exponents(np.array([[1.0], [2], [3], [0]]), "box-cox")
    with pytest.raises(ValueError, match=r"column 1.*constant"):
        exponents(SMALL ** np.array([1, 0]), "box-cox")


def fitting(middle, **options):
    """Every client holds both extremes."""

    def fit():
        parts = [np.array([[1.0], [value], [90]]) for value in middle]
        federation = Federation(parts, record=True, **options)
        federation.fit(PowerTransformer("box-cox", standardize=False))
        return federation

    return fit


@pytest.fixture
def same_lambda(monkeypatch):
    """The values between the extremes, of two tables. Two levels show all that eight would."""
    monkeypatch.setattr(likelihood_slope, "_LAST_POSITION", 16**2)

    def lam(middle):
        return stats.boxcox_normmax(np.r_[middle, [1, 90] * 3], method="mle")

    one = [3, 4, 8]
    return one, [2, 5, brentq(lambda last: lam([2, 5, last]) - lam(one), 2, 80, xtol=1e-4)]


@pytest.mark.slow
def test_tables_with_the_same_lambda_look_the_same(same_lambda):
    assert_same_view(*map(fitting, same_lambda))


def test_the_open_search_tells_them_apart(same_lambda, monkeypatch):
    # Unrounded, the two results differ in their last digits, and so may their lengths as text.
    result = likelihood._Search.result
    monkeypatch.setattr(likelihood._Search, "result", lambda search: round(result(search), 2))
    with pytest.raises(AssertionError, match="the server can tell the tables apart"):
        assert_same_view(*(fitting(middle, search="open") for middle in same_lambda))


@pytest.mark.slow
def test_the_loss_of_one_mask_tells_them_apart(same_lambda, monkeypatch):
    def nothing(holder, ticket):
        return Vector((ticket.block,), bytes(ticket.block.nbytes))

    monkeypatch.setattr(RoleHolder, "sigma", nothing)
    with pytest.raises(AssertionError, match='"client-2" can tell the tables apart'):
        assert_same_view(*map(fitting, same_lambda))
