import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.preprocessing import PowerTransformer

from fedps import Federation, Plain
from tests.pooled import Case, assert_equal_to_pooled, federate
from tests.preprocessors.cases.power import compare

SHAPES = {
    "log-normal": lambda rng, n: rng.lognormal(0, 3, n),
    "negative": lambda rng, n: -rng.gamma(2, 5, n),
    "two-sided": lambda rng, n: rng.standard_cauchy(n) * 100,
    "left-skewed": lambda rng, n: 1 - rng.beta(1, 8, n),
    "counts": lambda rng, n: rng.poisson(2, n).astype(float),
    "huge": lambda rng, n: rng.normal(0, 1e30, n),
    "tiny": lambda rng, n: rng.lognormal(-9, 1, n),
}


def fit(column, method="yeo-johnson"):
    parts = np.array_split(np.asarray(column, dtype=float)[:, None], 2)
    return Federation(parts, privacy=Plain()).fit(PowerTransformer(method))


@given(
    st.sampled_from(sorted(SHAPES)), st.integers(0, 99), st.lists(st.integers(0, 40), max_size=3)
)
def test_lambda_is_scipys_for_any_shape_and_split(shape, seed, cuts):
    column = SHAPES[shape](np.random.default_rng(seed), 40)
    case = Case(shape, PowerTransformer(standardize=False), column[:, None])
    lam, expected = (
        federate(case, Plain(), sorted(cuts))[1].lambdas_[0],
        stats.yeojohnson(column)[1],
    )
    as_likely = stats.yeojohnson_llf(lam, column) >= stats.yeojohnson_llf(expected, column) - 1e-9
    assert abs(lam - expected) < 1e-5 or as_likely


@pytest.mark.parametrize("shape", ["log-normal", "left-skewed", "tiny"])
def test_box_cox_equals_pooled(shape):
    X = SHAPES[shape](np.random.default_rng(0), 5000)[:, None]
    case = Case(shape, PowerTransformer("box-cox"), X, compare=compare)
    assert_equal_to_pooled(federate(case, Plain())[1], case)


@pytest.mark.parametrize("sign", [1, -1])
def test_rare_indicator_stops_at_the_overflow_bound(sign):
    column = sign * (np.arange(2000) == 0).astype(float)
    assert fit(column).lambdas_[0] == pytest.approx(stats.yeojohnson(column)[1], abs=1e-4)


def test_box_cox_stops_where_the_output_would_overflow():
    column = [2003.0, 1950.0, 1997.0, 2000.0, 2009.0, 2009.0, 1980.0, 1999.0, 2007.0, 1991.0]
    with pytest.warns(UserWarning, match="constrained"):
        expected = stats.boxcox(column)[1]
    assert fit(column, "box-cox").lambdas_[0] == pytest.approx(expected, abs=1e-5)


def test_box_cox_names_what_it_cannot_fit():
    with pytest.raises(ValueError, match=r'client "client-1", column 0.*strictly positive'):
        fit([1, 2, 3, 0], "box-cox")
    with pytest.raises(ValueError, match=r"column 0.*constant"):
        fit([2, 2, 2, 2], "box-cox")


@pytest.mark.slow
def test_costs_of_the_open_search_on_cover(cover):
    fed = Federation(np.array_split(cover, 30), search="open")
    fitted = fed.fit(PowerTransformer())
    assert fed.ledger.rounds <= 12
    assert max(fed.ledger.bytes_up.values()) <= 500_000
    assert np.isclose(fitted.lambdas_, -110.42, atol=0.01).sum() == 23
    assert fitted.lambdas_[0] == pytest.approx(stats.yeojohnson(cover[:, 0])[1], abs=1e-5)
