"""The methods that read several clients' columns, against scikit-learn on the whole table."""

from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler

from fedps import Masking, Plain
from fedps.sklearn_compat.versions import SKLEARN
from fedps.vertical import encrypted, ring, totals, trusted_dealer
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.mechanisms import EXACT
from tests.vertical.support import (
    assert_same_table,
    correlated,
    federation,
    framed,
    joined,
    pooled,
    split,
)

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]


WIDTHS = [2, 1, 0, 3]
OFFSET = 1e9 * (np.arange(6) == 2)


def awkward(n_rows, missing=0.15, seed=0):
    """Column 4 is the sum of two other clients' columns, and row 3 has nothing."""
    X = correlated(n_rows, 6, seed=seed)
    X[:, 4] = X[:, 0] + X[:, 2]
    if missing:
        X[np.random.default_rng(seed).random(X.shape) < missing] = np.nan
        X[3] = np.nan
    return X


def coefficients(fed, fitted, step=""):
    shares = fed.local_estimators(fitted, step)
    return np.concatenate([s.coef_ for s in shares]), sum(s.intercept_ for s in shares)


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
@pytest.mark.parametrize("container", [framed, sp.csr_matrix])
def test_normalizer(norm, container):
    X = awkward(30, missing=0) + OFFSET * (np.arange(30) % 2)[:, None]
    X[:8] *= np.array([0, 1e-12, 1e100, 1e-4, 1, 1, 1, 1])[:, None]
    X[8], X[9, :3] = -2, 0
    parts = federation(container(X), WIDTHS).fit_transform(Normalizer(norm))
    np.testing.assert_allclose(joined(parts), Normalizer(norm).fit_transform(X), rtol=1e-12)


@pytest.mark.slow
@settings(max_examples=15, deadline=None)
@given(
    arrays(float, (4, 3), elements=st.floats(-1e150, 1e150)), st.sampled_from(["l1", "l2", "max"])
)
def test_normalizer_at_any_magnitude(X, norm):
    parts = federation(X, [1, 1, 1], privacy=Plain()).fit_transform(Normalizer(norm))
    expected = Normalizer(norm).fit_transform(X)
    np.testing.assert_allclose(joined(parts), expected, rtol=1e-12, atol=1e-300)


RIDGES = [
    BayesianRidge(),
    BayesianRidge(fit_intercept=False, compute_score=True),
    BayesianRidge(max_iter=2, alpha_init=3.0, lambda_1=0.1),
]


@pytest.mark.parametrize("ridge", RIDGES, ids=repr)
@pytest.mark.parametrize("weighted", [False, True])
def test_ridge(ridge, weighted):
    X, new = (awkward(n, missing=0, seed=n) * [1, 1e-3, 1, 1e3, 1, 0] + 0.7 for n in (80, 9))
    X, new = (rows + OFFSET * ridge.fit_intercept for rows in (X, new))
    y = (X - X.mean(axis=0)) @ [1, 500, -2, 1e-3, 1, 0] + correlated(80, 1)[:, 0] + 50
    # A weight counts as that many rows, as it does from scikit-learn 1.7 on.
    weights = np.arange(80) % 4 if weighted else np.ones(80, int)
    reference = pooled(ridge).fit(X.repeat(weights, axis=0), y.repeat(weights))
    fed = federation(X, WIDTHS, y)
    fitted = fed.fit(ridge, sample_weight={"client-1": weights} if weighted else None)
    coef, intercept = coefficients(fed, fitted)
    np.testing.assert_allclose((coef - reference.coef_) * X.std(axis=0), 0, atol=1e-6 * y.std())
    np.testing.assert_allclose(intercept, reference.intercept_, rtol=1e-6)
    predictions = fed.predict(fitted, split(new, WIDTHS))
    np.testing.assert_allclose(predictions, reference.predict(new), rtol=0, atol=1e-6 * y.std())
    first, second, _, last = fed.local_estimators(fitted)
    shares = first.predict(new[:, :2]) + second.predict(new[:, 2:3]) + last.predict(new[:, 3:])
    np.testing.assert_allclose(shares, predictions, rtol=0, atol=1e-6 * y.std())
    np.testing.assert_allclose(first.alpha_, reference.alpha_, rtol=1e-6)


def test_ridge_after_encoding_with_y_at_a_client_without_columns():
    X = framed(correlated(60, 3)).assign(c1=list("abc") * 20)
    y = X.c0 + (X.c1 == "a") + correlated(60, 1, seed=1)[:, 0]
    encode = ColumnTransformer([("text", OneHotEncoder(), ["c1"])], remainder=StandardScaler())
    recipe, fed = make_pipeline(encode, BayesianRidge()), federation(X, [1, 2, 0], y)
    expected = pooled(recipe).fit(X, y).predict(X)
    np.testing.assert_allclose(fed.predict(fed.fit(recipe)), expected, atol=1e-9)


def test_ridge_traffic_is_linear_in_rows():
    def traffic(n_rows):
        fed = federation(correlated(n_rows, 6), WIDTHS, np.arange(n_rows) % 7.0)
        fed.fit(BayesianRidge())
        return sum(fed.ledger.bytes_up.values())

    # Each of seven columns goes to two other clients, in 16 bytes a row.
    assert traffic(4000) - traffic(2000) == pytest.approx(2000 * 7 * 2 * 16, rel=0.001)


IMPUTERS = [
    {"max_iter": 30},
    {"imputation_order": "descending", "initial_strategy": "median", "add_indicator": True},
    {"imputation_order": "random", "n_nearest_features": 2, "random_state": 3},
    {"imputation_order": "arabic", "min_value": [-1, -2, -1, -9, 0, -1], "max_value": 1.5},
    {"initial_strategy": "constant", "fill_value": 2, "keep_empty_features": True},
    {"initial_strategy": "most_frequent", "skip_complete": True, "missing_values": -99},
    {"estimator": BayesianRidge(fit_intercept=False), "imputation_order": "roman"},
    {"max_iter": 0},
]


@pytest.mark.parametrize("options", IMPUTERS, ids=repr)
def test_iterative_imputer(options):
    imputer = IterativeImputer(**{"max_iter": 3, "tol": 0.01} | options)
    X, new = framed(correlated(70, 6, 0.15)), framed(correlated(12, 6, 0.3, seed=1))
    X["c1"], X["c3"] = X.c1.fillna(0.5), np.nan
    X, new = (rows.fillna(imputer.missing_values) for rows in (X, new))
    imputer.set_output(transform="pandas")
    fed, reference = federation(X, WIDTHS), pooled(imputer)
    # As objects, since scikit-learn would write to a read-only view of a frame of floats.
    assert_same_table(fed.fit_transform(imputer), reference.fit_transform(X.astype(object)))
    parts = fed.transform(fed.fit(imputer), split(new, WIDTHS))
    assert_same_table(parts, reference.transform(new.astype(object)))


def test_iterative_imputer_with_an_offset_collinear_columns_and_an_empty_row():
    X, imputer = awkward(80) + OFFSET, IterativeImputer(max_iter=3, tol=0)
    # Centring first keeps scikit-learn's own rounding out of the reference.
    expected = pooled(imputer).fit_transform(X - OFFSET) + OFFSET
    with pytest.warns(ConvergenceWarning) if SKLEARN < (1, 10) else nullcontext():
        assert_same_table(federation(X, WIDTHS).fit_transform(imputer), expected, 1e-6)


def test_posterior_draws_have_the_pooled_mean_and_deviation():
    X = correlated(14, 3)
    X[:2, 0] = np.nan
    imputer = IterativeImputer(
        sample_posterior=True, max_iter=1, skip_complete=True, random_state=0
    )
    fed, new = federation(X, [1, 1, 1]), np.tile([np.nan, 12.0, -9.0], (40_000, 1))
    fitted = fed.fit(imputer)
    draws, again = (fed.transform(fitted, split(new, [1, 1, 1]))[0] for _ in range(2))
    model, centred = BayesianRidge().fit(X[2:, 1:], X[2:, 0]), new[0, 1:] - X[2:, 1:].mean(axis=0)
    deviation = np.sqrt(centred @ model.sigma_ @ centred + 1 / model.alpha_)
    assert deviation > 1.3 * model.alpha_**-0.5
    assert draws.mean() == pytest.approx(model.predict(new[:1, 1:])[0], abs=0.03 * deviation)
    assert draws.std() == pytest.approx(deviation, rel=0.03)
    assert (draws != again).all()


NEIGHBOURS = [
    {},
    {"n_neighbors": 2, "weights": "distance", "add_indicator": True},
    {"n_neighbors": 500, "keep_empty_features": True},
    {"missing_values": -99, "n_neighbors": 1},
]


@pytest.mark.parametrize("options", NEIGHBOURS, ids=repr)
def test_knn_imputer(options):
    imputer = KNNImputer(**options)
    X, new = (framed(awkward(n, seed=n) * [1, 1e-4, 1, 1, 1, 1] + OFFSET) for n in (60, 12))
    X["c5"] = np.nan
    fed = federation(X.fillna(imputer.missing_values), WIDTHS)
    reference = pooled(imputer).set_params(missing_values=np.nan).fit(X - OFFSET)
    fitted = fed.fit(imputer)
    for rows in (X, new):
        expected = reference.transform(rows - OFFSET)
        expected[:, 2] += 1e9
        parts = fed.transform(fitted, split(rows.fillna(imputer.missing_values), WIDTHS))
        if imputer.add_indicator:
            # Each client's indicators follow its own columns.
            expected = expected[:, [0, 1, 5, 6, 2, 7, 3, 4, 8, 9, 10]]
        assert_same_table(parts, expected, 1e-6)


def test_knn_donors_that_tie_share_the_last_places():
    X = np.array([[1, 0, 10], [0, 1, 20], [-1, 0, 40], [0, 0, np.nan]])
    parts = federation(X, [1, 1, 1]).fit_transform(KNNImputer(n_neighbors=2))
    assert parts[2][3, 0] == pytest.approx(70 / 3)


def test_knn_sees_a_narrow_column_beside_a_wide_one():
    X = np.array([[1e9, 1e-4, 1], [-1e9, 3e-4, 2], [0, 9e-4, 3], [np.nan, 2.00001e-4, np.nan]])
    parts = federation(X, [1, 1, 1]).fit_transform(KNNImputer(n_neighbors=1))
    assert joined(parts)[3].tolist() == [-1e9, 2.00001e-4, 2]


@pytest.mark.parametrize(
    "step", [Normalizer(), KNNImputer(add_indicator=True), IterativeImputer(max_iter=2)], ids=type
)
def test_in_a_branch_between_other_steps(step):
    X = framed(correlated(30, 6, 0 if isinstance(step, Normalizer) else 0.15))
    X = X.astype({"c0": "Float64", "c5": "float32"})
    across = ColumnTransformer([("b", step, ["c5", "c0", "c2", "c3"])], remainder="passthrough")
    recipe = make_pipeline(StandardScaler(), across, StandardScaler())
    recipe.set_output(transform="pandas")
    fed, reference = federation(X, WIDTHS), pooled(recipe).fit(X.astype(float))
    fitted = fed.fit(recipe)
    parts = fed.transform(fitted, split(X[:9], WIDTHS))
    expected = reference.transform(X.astype(float))
    assert_same_table(fed.transform(fitted), expected)
    np.testing.assert_allclose(joined(parts)[expected.columns], expected[:9], atol=1e-9)
    nothing = fed.transform(fitted, split(X[:0], WIDTHS))
    assert [part.shape for part in nothing] == [(0, part.shape[1]) for part in parts]


@pytest.mark.parametrize("imputer", [KNNImputer(), IterativeImputer(max_iter=2)], ids=type)
def test_a_client_whose_only_column_is_empty(imputer):
    X = correlated(20, 6, 0.1)
    X[:, 2] = np.nan
    parts = federation(X, WIDTHS).fit_transform(imputer)
    assert parts[1].shape == (20, 0)
    assert_same_table(parts, pooled(imputer).fit_transform(X))


def everything(privacy, n_rows=8):
    X, widths = correlated(n_rows, 4) + OFFSET[:4], [2, 1, 1]
    fed = federation(X, widths, X[:, 0] - X[:, 3] ** 2, privacy)
    ridge = fed.fit(BayesianRidge())
    results = [*coefficients(fed, ridge), fed.predict(ridge), *fed.fit_transform(Normalizer())]
    X[1, 0] = X[2, 2] = X[5, 2] = np.nan
    fed = federation(X, widths, privacy=privacy)
    results += fed.fit_transform(KNNImputer(n_neighbors=2))
    results += fed.fit_transform(IterativeImputer(max_iter=1, skip_complete=True))
    return [np.asarray(result).tobytes() for result in results]


def test_mechanisms_agree_bit_for_bit():
    can_multiply = [privacy for privacy in EXACT.values() if privacy.inner_products]
    results = [everything(privacy) for privacy in (*can_multiply, Masking(threshold=2))]
    assert all(result == results[0] for result in results)


def test_chunks_change_nothing(monkeypatch):
    whole = everything(Masking(), 20)
    monkeypatch.setattr(totals, "MAX_SLOTS", 4)
    monkeypatch.setattr(trusted_dealer, "MAX_CELLS", 70)
    assert everything(Masking(), 20) == whole


def test_messages_stay_bounded_as_pairs_of_rows_grow(monkeypatch):
    monkeypatch.setattr(totals, "MAX_SLOTS", 2**14)
    fed = federation(correlated(400, 6, 0.1), WIDTHS, record=True)
    fed.fit_transform(KNNImputer())
    sizes = [len(message.payload) for message in fed.transcript]
    assert max(sizes) < 8 * 2**14 + 1000 < sum(sizes) / 100


def test_paillier_products_in_chunks_and_several_plaintexts(monkeypatch):
    monkeypatch.setattr(encrypted, "MAX_CIPHERTEXTS", 12)
    X, results = correlated(7, 18), []
    for privacy in (EXACT["paillier"], Plain()):
        fed = federation(X, [1, 17, 0], X[:, 0] - X[:, 5], privacy)
        results.append(coefficients(fed, fed.fit(BayesianRidge()))[0].tolist())
    assert results[0] == results[1]


@given(
    arrays(np.int64, (5, 3), elements=st.integers(-(2**48), 2**48)),
    st.binary(min_size=32, max_size=32),
)
def test_ring_arithmetic_against_python_integers(values, key):
    mask, exact = ring.uniform(key, 5, 3), values.astype(object)
    hidden = ring.masked(values, mask)
    assert not ((ring.from_words(hidden) - ring.from_words(mask) - exact) % 2**128).any()
    assert (ring.products(values, values) == exact.T @ exact).all()
    difference = ring.products(values, hidden) - ring.products(values, mask)
    assert (ring.signed(difference) == exact.T @ exact).all()
    expected = ring.from_words(hidden).T @ ring.from_words(mask)
    assert not ((ring.products(hidden, mask) - expected) % 2**128).any()
