"""Extremes and quantiles against NumPy, on drawn tables and splits."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedps import Plain
from fedps.statistics.order.interval_moments import exact_interval_moments
from fedps.statistics.order.intervals import floats_of, keys_of, upper_product
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.pooled import split
from tests.statistics.asking import ask

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]


BIG, TINY = np.finfo(float).max, 5e-324
AWKWARD = [0.0, -0.0, TINY, -TINY, 2 * TINY, BIG, -BIG, 1.0, np.nextafter(1, 2), 1e9, np.nan]
VALUES = st.floats(allow_infinity=False) | st.sampled_from(AWKWARD) | st.integers(-2, 2).map(float)
METHODS = [
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "linear",
    "median_unbiased",
    "normal_unbiased",
]


@st.composite
def tables(draw, values=VALUES):
    """A table, and where to cut it. Equal cuts make empty clients."""
    shape = draw(st.integers(1, 25)), draw(st.integers(1, 3))
    X = draw(arrays(float, shape, elements=values, fill=st.nothing()))
    return X, sorted(draw(st.lists(st.integers(0, len(X)), min_size=1, max_size=4)))


@given(st.lists(VALUES.filter(np.isfinite), min_size=2))
def test_keys_keep_the_order_and_the_values(values):
    values = np.sort(values)
    keys = keys_of(values)
    assert ((keys[1:] > keys[:-1]) == (values[1:] > values[:-1])).all()
    assert (floats_of(keys) == values).all()


@given(st.integers(0, 2**64 - 1), st.integers(2**63, 2**64 - 1))
def test_upper_product_matches_python_integers(a, b):
    assert upper_product(np.array([a], np.uint64), np.array([b], np.uint64))[0] == a * b >> 64


@pytest.mark.slow
@pytest.mark.versions
@settings(max_examples=50)
@given(tables(), st.booleans())
def test_extremes_are_exact(table, sparse):
    X, cuts = table
    parts = split(sp.csr_array(X) if sparse else X, cuts)
    low, high = ask(parts, lambda t: t.extremes())
    np.testing.assert_array_equal([low, high], [np.nanmin(X, axis=0), np.nanmax(X, axis=0)])
    np.testing.assert_array_equal(ask(parts, lambda t: t.max_abs()), np.nanmax(abs(X), axis=0))


@pytest.mark.slow
@pytest.mark.versions
@pytest.mark.filterwarnings("ignore:All-NaN slice")
@settings(max_examples=60)
@given(tables(), st.booleans(), st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_order_statistics_are_exact(table, sparse, levels):
    X, cuts = table
    parts = split(sp.csr_array(X) if sparse else X, cuts)
    found = ask(parts, lambda t: t.quantiles(levels, "inverted_cdf"))
    np.testing.assert_array_equal(found, np.nanquantile(X, levels, axis=0, method="inverted_cdf"))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_numpys_bits(method):
    X = np.random.default_rng(0).normal(size=(21, 21))
    X[np.triu_indices(21, 1)] = np.nan
    levels = np.linspace(0, 100, 41) / 100
    found = ask(split(X), lambda t: t.quantiles(levels, method))
    np.testing.assert_array_equal(found, np.nanquantile(X, levels, axis=0, method=method))


@given(tables(st.floats(-1e300, 1e300) | st.just(np.nan)))
@pytest.mark.filterwarnings("ignore:All-NaN slice")
def test_median_gives_numpys_bits(table):
    X, cuts = table
    found = ask(split(X, cuts), lambda t: t.quantiles([0.5], "median"))
    np.testing.assert_array_equal(found[0], [np.nanmedian(column) for column in X.T])


@pytest.mark.slow
@pytest.mark.versions
@given(tables(st.integers(-3, 3).map(float)), st.data(), st.sampled_from([1, 2.0**-900, 2.0**1000]))
def test_whole_weights_act_as_copies_at_any_scale(table, data, unit):
    X, cuts = table
    copies = data.draw(arrays(int, len(X), elements=st.integers(0, 3)).filter(np.any))
    method, levels = data.draw(st.sampled_from(METHODS[:2])), np.arange(9) / 8
    parts = split(sp.csr_array(X) if data.draw(st.booleans()) else X, cuts)
    weights, repeated = split(copies * unit, cuts), X.repeat(copies, axis=0)
    found = ask(parts, lambda t: t.quantiles(levels, method), weights)
    np.testing.assert_array_equal(found, np.quantile(repeated, levels, axis=0, method=method))
    np.testing.assert_array_equal(ask(parts, lambda t: t.extremes(), weights), found[[0, -1]])


def test_levels_may_differ_by_column():
    X = np.arange(22.0).reshape(11, 2)
    found = ask(split(X), lambda t: t.quantiles(np.array([[0.1, 0.9], [0.5, 1]])))
    np.testing.assert_array_equal(found, [[2, 19], [10, 21]])


def test_thousands_of_quantiles_are_exact():
    X = np.random.default_rng(0).lognormal(0, 3, (70_000, 3))
    levels = np.linspace(0, 1, 1000)
    found = ask(split(X), lambda t: t.quantiles(levels))
    np.testing.assert_array_equal(found, np.quantile(X, levels, axis=0))


def test_a_sparse_table_is_never_made_dense():
    # Dense, each part would take 80 GB.
    part = sp.csc_array(([5.0, -2.0, 0.0], ([0, 1, 2], [0, 0, 1])), shape=(5_000_000, 2000))
    low, high = ask([part, part], lambda t: t.extremes())
    assert (low[:2].tolist(), high[:2].tolist()) == ([-2, 0], [5, 0])
    found = ask([part, part], lambda t: t.quantiles([0, 0.5, 1]))
    assert found[:, 0].tolist() == [-2, 0, 5] and not found[:, 1:].any()
    stored = ask([part, part], lambda t: t.quantiles([0.5], implicit_zeros=False))
    np.testing.assert_array_equal(stored[0, :3], [1.5, 0, np.nan])


@pytest.mark.parametrize("scale", [1, 1e-100, 1e300])
def test_interval_moments_match_each_bin(scale):
    rng = np.random.default_rng(0)
    X, weights = rng.integers(0, 9, (60, 3)) * 1.0, rng.random(60)
    cuts = np.array([[2, np.nan, -1], [5.5, np.nan, np.inf]]) * scale
    bins = ask(split(X * scale), lambda t: exact_interval_moments(t, cuts), split(weights))
    for position, inside in enumerate([X[:, 0] <= 2, (X[:, 0] > 2) & (X[:, 0] < 6), X[:, 0] > 5]):
        assert bins.count[position, 0] == pytest.approx(weights[inside].sum())
        mean = np.average(X[inside, 0], weights=weights[inside])
        assert bins.mean[position, 0] / scale == pytest.approx(mean)
        deviation = np.cov(X[inside, 0], aweights=weights[inside], ddof=0) ** 0.5
        assert bins.deviation[position, 0] / scale == pytest.approx(deviation)
    np.testing.assert_allclose(bins.count[:, 1:], [[0, 0], [0, weights.sum()], [0, 0]])


@pytest.mark.parametrize(
    ("levels", "method", "message"),
    [([1.5], "linear", "between 0 and 1"), ([[0.5] * 3], "linear", "2 columns"), ([0], "x", "Use")],
)
def test_bad_levels_and_methods_are_refused(levels, method, message):
    with pytest.raises(ValueError, match=message):
        ask(split(np.ones((4, 2))), lambda t: t.quantiles(levels, method), privacy=Plain())
