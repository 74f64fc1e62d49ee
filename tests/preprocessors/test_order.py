"""Awkward numbers, warnings and errors of the preprocessors that rest on order statistics."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MaxAbsScaler,
    MinMaxScaler,
    QuantileTransformer,
    RobustScaler,
    SplineTransformer,
)
from sklearn.utils.validation import has_fit_parameter

import fedps
from fedps import Federation, Plain
from fedps.sklearn_compat.versions import SKLEARN
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.pooled import Case, assert_close, assert_equal_to_pooled, federate, fit_pooled, split

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]


rng = np.random.default_rng(0)
X = rng.normal(size=(40, 2))
BIG = np.finfo(float).max
ESTIMATORS = [
    MinMaxScaler(),
    MaxAbsScaler(),
    RobustScaler(),
    QuantileTransformer(n_quantiles=7),
    SplineTransformer(),
    SplineTransformer(knots="quantile"),
    KBinsDiscretizer(strategy="uniform"),
    KBinsDiscretizer(encode="ordinal"),
]
COLUMNS = {
    "offset": 1e9 + X[:, 0],
    "small": 1e-4 * X[:, 0],
    "constant": np.full(40, 0.7),
    "ties": rng.choice([1.0, 1, 1, 1, 2, 50], 40),
    "zeros": rng.choice([0.0, -0.0, -1, 1], 40),
    "subnormal": 5e-324 * rng.integers(-9, 9, 40),
    "largest": BIG / rng.integers(3, 9, 40),
    "both-ends": np.r_[-BIG, BIG, X[2:, 0]],
}


def fit(estimator, table, weights=None):
    return federate(Case("", estimator, table, weights=weights), Plain())[1]


def messages(work):
    with warnings.catch_warnings(record=True, action="always") as caught:
        work()
    return sorted(str(w.message)[:44] for w in caught if w.category is UserWarning)


# A range past the largest float overflows in scikit-learn too, with the same warnings.
@pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered:RuntimeWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_awkward_numbers_give_the_pooled_parameters_and_warnings(estimator):
    table = np.column_stack(list(COLUMNS.values()))
    assert_close(fit(estimator, table), fit_pooled(Case("", estimator, table)), tolerance=1e-15)
    ours = messages(lambda: fit(estimator, table))
    pooled = messages(lambda: clone(estimator).fit(table))
    assert ours == pooled


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "bool", "Int64", "Float32"])
def test_every_dtype_gives_the_float64_result(dtype):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.integers(0, 2 if dtype == "bool" else 2**31, (20, 2))).astype(dtype)
    for estimator in (MinMaxScaler(), RobustScaler()):
        assert_close(fit(estimator, table), clone(estimator).fit(table.astype(float)))


@pytest.mark.slow
@settings(max_examples=60)
@given(st.sampled_from(ESTIMATORS), st.integers(0, 2**32), st.integers(2, 40), st.data())
def test_any_split_gives_the_pooled_fit(estimator, seed, n_rows, data):
    draw = np.random.default_rng(seed)
    table = draw.normal([0, 5e3], [1, 10], (n_rows, 2)).round(data.draw(st.integers(0, 9)))
    weights = None
    if (
        has_fit_parameter(estimator, "sample_weight")
        and getattr(estimator, "strategy", "") != "uniform"
    ):
        weights = data.draw(
            st.sampled_from([None, draw.random(n_rows), draw.integers(1, 4, n_rows)])
        )
    if not isinstance(estimator, KBinsDiscretizer | SplineTransformer):
        table[draw.random(table.shape) < 0.3] = np.nan
    cuts = sorted(data.draw(st.lists(st.integers(0, n_rows), min_size=1, max_size=5)))
    case = Case("", estimator, table, weights=weights)
    assert_close(federate(case, Plain(), cuts)[1], fit_pooled(case))


@pytest.mark.parametrize("estimator", [*ESTIMATORS[:4], KBinsDiscretizer(3)], ids=repr)
def test_a_loaded_estimator_inverts_and_resumes(estimator, tmp_path):
    fedps.save(fit(estimator, X), tmp_path / "fitted.json")
    ours, pooled = fedps.load(tmp_path / "fitted.json"), clone(estimator).fit(X)
    assert_close(*(each.inverse_transform(each.transform(X)) for each in (ours, pooled)))
    if hasattr(pooled, "partial_fit"):
        assert_close(ours.partial_fit(3 * X), pooled.partial_fit(3 * X))


@pytest.mark.parametrize("extrapolation", ["error", "constant", "linear", "continue", "periodic"])
@pytest.mark.parametrize("degree", [0, 1, 3])
def test_every_spline_equals_pooled(extrapolation, degree):
    spline = SplineTransformer(degree=degree, extrapolation=extrapolation)
    assert_close(fit(spline, X), clone(spline).fit(X))


def test_quantile_transformer_warns_as_scikit_learn_does():
    estimator = QuantileTransformer(ignore_implicit_zeros=True)
    assert messages(lambda: fit(estimator, X)) == messages(lambda: clone(estimator).fit(X)) != []


@pytest.mark.parametrize("seed", range(6))
def test_kmeans_equals_pooled_when_no_cluster_empties(seed):
    draw = np.random.default_rng(seed)
    table = np.column_stack([draw.normal(size=300), 1e9 + draw.beta(2, 3, 300)])
    assert_equal_to_pooled(
        fit(binner := KBinsDiscretizer([5, 3], strategy="kmeans"), table), Case("", binner, table)
    )


def test_kmeans_settles_most_ties_as_scikit_learn_does():
    # Each range divides by five, so whole numbers lie halfway between the first centres.
    draw = np.random.default_rng(1)
    table = draw.integers(0, draw.choice([11, 21, 31, 51, 101], 40), (400, 40)).astype(float)
    binner = KBinsDiscretizer(strategy="kmeans")
    pairs = list(zip(fit(binner, table).bin_edges_, binner.fit(table).bin_edges_, strict=True))
    assert sum(np.allclose(ours, pooled) for ours, pooled in pairs) >= 25
    for column, (ours, pooled) in zip(table.T, pairs, strict=True):
        assert inertia(column, ours) <= 1.5 * inertia(column, pooled)


def inertia(column, edges):
    return sum(
        group.var(ddof=0) * len(group)
        for _, group in pd.Series(column).groupby(edges[1:-1].searchsorted(column))
    )


@pytest.mark.parametrize("seed", range(4))
def test_kmeans_with_empty_clusters_converges_to_a_good_inertia(seed):
    draw = np.random.default_rng(seed)
    table = np.column_stack(
        [
            draw.lognormal(0, 2, 500),
            np.r_[1e6, draw.normal(size=499)],
            draw.integers(0, 3, 500) ** 4,
        ]
    )
    binner = KBinsDiscretizer(6, strategy="kmeans")
    fed, ours = federate(Case("", binner, table), Plain())
    pooled = clone(binner).fit(table)
    assert ours.n_bins_.tolist() == [6, 6, 3] and fed.ledger.rounds < 40
    for column, edges, reference in zip(table.T, ours.bin_edges_, pooled.bin_edges_, strict=True):
        # Both stop once a step is small beside the column's variance.
        assert (
            inertia(column, edges) <= 1.5 * inertia(column, reference) + 1e-4 * 500 * column.var()
        )


def test_kmeans_spans_the_whole_float_range():
    fitted = fit(KBinsDiscretizer(3, strategy="kmeans"), COLUMNS["both-ends"][:, None])
    np.testing.assert_allclose(fitted.bin_edges_[0], [-BIG, -BIG / 2, BIG / 2, BIG])


def test_kmeans_gives_each_of_a_few_values_its_own_bin():
    table = np.column_stack([COLUMNS["constant"], COLUMNS["ties"], X[:, 0] > 0])
    with pytest.warns(UserWarning, match="Bins whose width are too small"):
        fitted = fit(KBinsDiscretizer(strategy="kmeans"), table)
    expected = [[-np.inf, np.inf], [1, 1.5, 26, 50], [0, 0.5, 1]]
    assert [edges.tolist() for edges in fitted.bin_edges_] == expected


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_an_infinite_value_names_its_client_and_column(estimator):
    with pytest.raises(ValueError, match=r'"client-1", column 1: .* infinite'):
        Federation([X, np.array([[0, np.inf]])], privacy=Plain()).fit(estimator)


@pytest.mark.parametrize(
    ("estimator", "table", "message"),
    [
        (MinMaxScaler((1, 1)), X, "feature_range"),
        (MinMaxScaler(), sp.csr_array(X), "Use MaxAbsScaler"),
        (RobustScaler(), sp.csr_array(X), "with_centering=False"),
        (RobustScaler(quantile_range=(60, 40)), X, "quantile_range"),
        (QuantileTransformer(), sp.csr_array(X), '"client-0", column 0: it has a negative'),
        (SplineTransformer(), sp.csr_array(X), "sparse"),
        (SplineTransformer(), X * [1, np.nan], "column 1: it has NaN"),
        (SplineTransformer(knots=[[1, 1], [0, 2]]), X, "increasing"),
        (SplineTransformer(knots=[[0], [1]]), X, "knots for 1 columns"),
        (SplineTransformer(3, extrapolation="periodic"), X, "more than 3 knots"),
        (KBinsDiscretizer(), sp.csr_array(X), "sparse"),
        (KBinsDiscretizer(), X * [1, np.nan], "column 1: it has NaN"),
        (KBinsDiscretizer([2, 1]), X, "2 or more"),
        (KBinsDiscretizer([2, 2.5]), X, "whole numbers"),
        (KBinsDiscretizer([2, 2, 2]), X, "one for each of 2 columns"),
        (KBinsDiscretizer(10**9), X, "limit"),
        (SplineTransformer(10**9), X, "limit"),
    ],
)
def test_bad_input_is_refused(estimator, table, message):
    with pytest.raises(ValueError, match=message):
        Federation(split(table), privacy=Plain()).fit(estimator)


@pytest.mark.parametrize(
    "estimator", [*ESTIMATORS[4:], KBinsDiscretizer(strategy="kmeans")], ids=repr
)
def test_weights_that_are_all_zero_are_refused(estimator):
    with pytest.raises(ValueError, match="every sample_weight is zero"):
        fit(estimator, X, np.zeros(len(X)))


@pytest.mark.skipif(SKLEARN < (1, 10), reason="it takes no weights, and stops at the row count")
@pytest.mark.parametrize(
    ("n_quantiles", "table", "weights", "message"),
    [
        (5, X, np.zeros(len(X)), "every sample_weight is zero"),
        (5, X, -np.ones(len(X)), "negative"),
        (5, sp.csr_array(abs(X)), np.ones(len(X)), "no sample_weight with sparse input"),
        (10**9, X, None, "limit"),
    ],
)
def test_quantile_transformer_refuses_bad_weights_and_sizes(n_quantiles, table, weights, message):
    with pytest.raises(ValueError, match=message):
        fit(QuantileTransformer(n_quantiles=n_quantiles), table, weights)
