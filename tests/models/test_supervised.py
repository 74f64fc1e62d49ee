"""Univariate selectors and least squares on hard tables, and under DP."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.feature_selection import (
    SelectKBest,
    SelectPercentile,
    chi2,
    f_classif,
    f_regression,
    mutual_info_classif,
)
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from fedps import DifferentialPrivacy, Federation, Masking, Plain
from tests.dp import support as dp
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.pooled import Case, assert_close, federate, fit_pooled
from tests.vertical import support as vertical

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]


rng = np.random.default_rng(0)
MANY = rng.uniform(0, 4, (2000, 4))
TARGET = MANY @ [1, 0, -2, 0.3] + rng.normal(size=2000)
LABELS = np.digitize(TARGET, [-3, 0])
X, Y, CLASSES = MANY[:20], TARGET[:20], LABELS[:20]
TABLES = {
    "float32": X.astype(np.float32),
    "constant": np.column_stack([X, np.full(20, 0.5), np.zeros(20)]),
    "collinear": np.column_stack([X, 2 * X[:, 0]]),
    "wide": rng.uniform(size=(20, 23)),
}
SELECTORS = {
    "f_classif": SelectKBest(f_classif, k=2),
    "chi2": SelectKBest(chi2, k=2),
    "f_regression": SelectPercentile(f_regression, percentile=50),
}


def both(estimator, X, y, weights=None):
    ours = federate(Case("", estimator, X, y, weights), Plain())[1]
    return ours, fit_pooled(Case("", estimator, X.astype(np.float64), y, weights))


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("score", SELECTORS)
def test_scores_equal_the_pooled_ones(score, table):
    ours, pooled = both(SELECTORS[score], TABLES[table], CLASSES)
    assert_close(ours, pooled, 1e-8)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    "model", [Ridge(), Ridge(fit_intercept=False), LinearRegression()], ids=repr
)
def test_coefficients_equal_the_pooled_ones(model, table):
    ours, pooled = both(model, TABLES[table], Y, 1 + np.arange(20) % 3)
    np.testing.assert_allclose(ours.coef_, pooled.coef_, atol=1e-9)
    assert ours.intercept_ == pytest.approx(pooled.intercept_)


@pytest.mark.parametrize("y", [Y, list(Y), Y[:, None], X[:, :2] ** 2], ids=np.shape)
@pytest.mark.parametrize("model", [Ridge(), LinearRegression(), LinearRegression(positive=True)])
def test_the_shape_of_y_sets_that_of_the_model(model, y):
    ours, pooled = both(model, X, y)
    assert_close(ours, pooled)
    assert_close(ours.predict(X), pooled.predict(X))


def test_a_positive_ridge_is_where_the_pooled_one_converges():
    ours, pooled = both(Ridge(positive=True, tol=1e-12), X, Y)
    assert (pooled.coef_ == 0).any()
    np.testing.assert_allclose(ours.coef_, pooled.coef_, atol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "table", "y", "message"),
    [
        (SelectKBest(mutual_info_classif), X, CLASSES, "would need the pooled rows"),
        (SelectKBest(chi2), X - 1, CLASSES, "negative value"),
        (SelectKBest(chi2), sp.csr_array(X - 1), CLASSES, "negative value"),
        (SelectKBest(), X, np.where(CLASSES, CLASSES, np.nan), "missing label"),
        (SelectKBest(), X, X, "y of one column"),
        (SelectKBest(), X, None, "reads labels"),
        (Ridge(np.array([1, 2])), X, Y, "2 values of alpha"),
        (Ridge(solver="lbfgs"), X, Y, "positive=True"),
        (LinearRegression(), np.where(X > 3, np.nan, X), Y, "has NaN"),
    ],
)
@pytest.mark.filterwarnings("ignore:SelectKBest keeps all")
def test_bad_input_is_named(estimator, table, y, message):
    with pytest.raises(ValueError, match=message):
        federate(Case("", estimator, table, y), Plain())


@pytest.mark.parametrize("alone", [False, True])
def test_the_ledger_notes_a_row_that_is_alone_in_its_class(alone):
    y = np.append(np.arange(19) % 2, 1 + alone)
    fed, _ = federate(Case("", SelectKBest(k=1), X, y), Masking())
    assert fed.ledger.to_frame()["learned"].str.contains("alone in its class").any() == alone


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Ridge(), "cannot fit Ridge. Use BayesianRidge"),
        (LinearRegression(), "cannot fit LinearRegression"),
        (SelectKBest(k=1), "SelectKBest needs y"),
        (make_union(StandardScaler()), "cannot fit FeatureUnion"),
    ],
)
def test_the_vertical_layout_refuses_by_name(estimator, message):
    fed = vertical.federation(X, [2, 2], CLASSES)
    with pytest.raises(ValueError, match=message):
        fed.fit(estimator)
    assert fed.ledger.rounds == 0


DECLARED = {"bounds": (0, 4), "target_bounds": (-15, 15), "target_classes": [0, 1, 2]}


@pytest.mark.parametrize("score", SELECTORS)
def test_with_next_to_no_noise_a_selector_is_the_pooled_one(score):
    recipe = make_pipeline(SELECTORS[score], StandardScaler())
    ours, pooled = dp.federation(MANY, LABELS, **DECLARED).fit(recipe), clone(recipe)
    pooled.fit(MANY, LABELS)
    np.testing.assert_allclose(ours[0].scores_, pooled[0].scores_, rtol=0.02, atol=0.05)
    np.testing.assert_allclose(ours.transform(MANY), pooled.transform(MANY), atol=0.01)


@pytest.mark.parametrize(
    "y", [TARGET, np.column_stack([TARGET, -TARGET + MANY[:, 1]])], ids=np.ndim
)
@pytest.mark.parametrize("model", [Ridge(500), LinearRegression()], ids=repr)
def test_with_next_to_no_noise_a_regression_is_the_pooled_one(model, y):
    ours, expected = dp.federation(MANY, y, **DECLARED).fit(model), clone(model).fit(MANY, y)
    assert ours.coef_.shape == expected.coef_.shape
    np.testing.assert_allclose(ours.predict(MANY), expected.predict(MANY), atol=0.02)


@pytest.mark.parametrize(
    "recipe",
    [
        *(make_pipeline(selector, MaxAbsScaler()) for selector in SELECTORS.values()),
        Ridge(),
        LinearRegression(),
    ],
    ids=[*SELECTORS, "ridge", "least squares"],
)
def test_odd_cells_and_heavy_noise_never_stop_a_fit(recipe):
    odd, labels = X.astype(object), CLASSES.astype(object)
    odd[:6, 0] = labels[3:9] = [np.inf, -1e308, "?", None, -5, np.nan]
    privacy = DifferentialPrivacy(0.1, **DECLARED)
    fed = Federation([odd, X[:0], X], [labels, CLASSES[:0], CLASSES], privacy=privacy)
    fitted = fed.fit(recipe)
    output = fitted.transform(X) if hasattr(fitted, "transform") else fitted.predict(X)
    assert np.isfinite(output).all()
    assert 0 < fed.ledger.epsilon <= 0.1
