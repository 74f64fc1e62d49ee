"""Every preprocessor under DP: near the pooled fit at a huge ε, and usable at a tiny one."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import preprocessing as steps
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline, make_union

from fedps import DifferentialPrivacy, Federation, Masking, Sketch
from fedps.recipes.steps import build_pipeline
from tests.dp.support import HUGE, NUMERIC, TEXT, declared_for, federation, people, split
from tests.shared_key import Paillier

SMOOTH = ["age", "income"]
EVERY = NUMERIC + TEXT
DEFAULT_STEPS = [
    {"use": "SimpleImputer", "strategy": "median", "columns": "numeric"},
    {"use": "StandardScaler", "columns": "numeric"},
    {"use": "SimpleImputer", "strategy": "most_frequent", "columns": "text"},
    {"use": "OneHotEncoder", "handle_unknown": "ignore", "columns": "text"},
]


def then_scaled(*first):
    return make_pipeline(*first, steps.StandardScaler(with_mean=False))


def one_hot(**options):
    return steps.OneHotEncoder(handle_unknown="ignore", **options)


def mixed(**options):
    numeric = make_pipeline(SimpleImputer(), steps.RobustScaler())
    return ColumnTransformer([("n", numeric, NUMERIC), ("t", one_hot(), TEXT)], **options)


# The estimator, its columns, and whether they have gaps.
CASES = {
    "standard": (steps.StandardScaler(), NUMERIC, True),
    "min-max": (then_scaled(steps.MinMaxScaler((2, 3))), NUMERIC, True),
    "max-abs": (then_scaled(steps.MaxAbsScaler()), NUMERIC, True),
    "robust": (then_scaled(steps.RobustScaler()), NUMERIC, True),
    "quantile": (then_scaled(steps.QuantileTransformer(n_quantiles=50)), NUMERIC, True),
    "yeo-johnson": (then_scaled(steps.PowerTransformer()), NUMERIC, True),
    "box-cox": (then_scaled(steps.PowerTransformer("box-cox")), SMOOTH, False),
    "spline": (then_scaled(steps.SplineTransformer()), SMOOTH, False),
    "spline knots": (then_scaled(steps.SplineTransformer(knots="quantile")), SMOOTH, False),
    "uniform bins": (then_scaled(steps.KBinsDiscretizer(3, strategy="uniform")), ["age"], False),
    "quantile bins": (then_scaled(steps.KBinsDiscretizer(4, encode="ordinal")), SMOOTH, False),
    "k-means bins": (
        then_scaled(steps.KBinsDiscretizer(2, encode="ordinal", strategy="kmeans")),
        SMOOTH,
        False,
    ),
    "binarizer": (then_scaled(steps.Binarizer(threshold=40)), ["age"], False),
    "normalizer": (
        make_pipeline(steps.Normalizer(), steps.StandardScaler()),
        ["age", "children"],
        False,
    ),
    "polynomial": (then_scaled(steps.PolynomialFeatures(include_bias=False)), SMOOTH, False),
    "ufunc": (then_scaled(steps.FunctionTransformer(np.log)), SMOOTH, True),
    "variance": (then_scaled(VarianceThreshold(5)), NUMERIC, False),
    "ordinal": (then_scaled(steps.OrdinalEncoder()), TEXT, False),
    "one-hot": (then_scaled(one_hot(drop="if_binary")), TEXT, True),
    "infrequent": (then_scaled(steps.OneHotEncoder(min_frequency=0.25)), TEXT, True),
    "mean": (then_scaled(SimpleImputer(add_indicator=True)), NUMERIC, True),
    "median": (then_scaled(SimpleImputer(strategy="median")), NUMERIC, True),
    "number": (then_scaled(SimpleImputer(strategy="constant", fill_value=-9)), NUMERIC, True),
    "numeric mode": (then_scaled(SimpleImputer(strategy="most_frequent")), ["children"], True),
    "text mode": (then_scaled(SimpleImputer(strategy="most_frequent"), one_hot()), TEXT, True),
    "constant": (
        then_scaled(SimpleImputer(strategy="constant", fill_value="?"), one_hot()),
        ["city"],
        True,
    ),
    "indicator": (then_scaled(MissingIndicator(error_on_new=False)), EVERY, True),
    "columns": (then_scaled(mixed(transformer_weights={"n": -100})), EVERY, True),
    "sparse columns": (then_scaled(mixed(sparse_threshold=1)), EVERY, True),
    "union": (
        then_scaled(
            make_union(steps.MinMaxScaler(), steps.FunctionTransformer(np.log1p)).set_params(
                transformer_weights={"minmaxscaler": -50}
            )
        ),
        NUMERIC,
        True,
    ),
    "sparse union": (then_scaled(make_union(one_hot(), steps.OrdinalEncoder())), TEXT, False),
    "recipe": (build_pipeline([*DEFAULT_STEPS, {"use": "MaxAbsScaler"}]), EVERY, True),
}


def dense(X):
    return X.toarray() if sp.issparse(X) else np.asarray(X, dtype=float)


def table_for(case, n_rows=3000):
    estimator, columns, gaps = CASES[case]
    X = people(n_rows, gaps)[columns]
    declared = declared_for(X)
    if not gaps and "city" in X:
        declared["categories"]["city"] = declared["categories"]["city"][:-1]
    return estimator, X, declared


def assert_near_pooled(fitted, estimator, X):
    found, expected = fitted.transform(X), clone(estimator).fit(X).transform(X)
    assert type(found) is type(expected)
    if isinstance(found, pd.DataFrame):
        assert list(found) == list(expected)
    found, expected = dense(found), dense(expected)
    assert np.array_equal(np.isnan(found), np.isnan(expected))
    assert np.nanmean(np.abs(found - expected), axis=0).max() < 0.04


@pytest.mark.parametrize("case", CASES)
def test_without_noise_to_speak_of_a_fit_is_near_the_pooled_one(case):
    estimator, X, declared = table_for(case)
    assert_near_pooled(federation(X, **declared).fit(estimator), estimator, X)


@pytest.mark.parametrize("case", ["standard", "box-cox", "ufunc", "variance", "constant", "recipe"])
def test_nothing_needs_declaring(case):
    estimator, X, _ = table_for(case)
    fed = federation(X, bounds="private", categories="private")
    assert_near_pooled(fed.fit(estimator), estimator, X)


@pytest.mark.parametrize("case", CASES)
def test_odd_cells_and_heavy_noise_never_stop_a_fit(case):
    estimator, X, declared = table_for(case, 30)
    odd = X.astype(object)
    for row, cell in enumerate([np.inf, -1e308, "?", None, pd.NA, [1], 10**400, 2j, -5, np.nan]):
        for column in range(X.shape[1]):
            odd.iat[row, column] = cell
    privacy = DifferentialPrivacy(0.1, **declared)
    fed = Federation([odd, X.iloc[:0], X], privacy=privacy)
    try:
        fitted = fed.fit(estimator)
    except ValueError as error:
        # Noise may leave no column. That error comes from the totals, not from a client.
        assert case in ("indicator", "variance") and "client" not in str(error)
        return
    output = dense(fitted.transform(X.dropna()))
    assert np.isfinite(output).all()
    assert 0 < fed.ledger.epsilon <= 0.1


@pytest.mark.parametrize("over", [Masking(), Masking(threshold=2), Paillier()], ids=repr)
def test_any_mechanism_carries_the_noise(over):
    X = people()[["age"]]
    fed = federation(X, n_clients=3, over=over, bounds=(0, 120))
    assert_near_pooled(fed.fit(steps.StandardScaler()), steps.StandardScaler(), X)


def test_a_sketch_changes_nothing():
    X, ledgers = people()[NUMERIC], []
    for sketch in (None, Sketch()):
        fed = Federation(
            split(X), privacy=DifferentialPrivacy(HUGE, bounds=(0, 1e6)), sketch=sketch
        )
        fed.fit(steps.RobustScaler())
        ledgers.append(fed.ledger.to_frame()[["learned", "rho"]])
    pd.testing.assert_frame_equal(*ledgers)


@pytest.mark.parametrize(
    "estimator",
    [
        then_scaled(steps.MaxAbsScaler()),
        steps.QuantileTransformer(n_quantiles=20, ignore_implicit_zeros=True),
        make_column_transformer((steps.MaxAbsScaler(), [0, 1])),
    ],
    ids=["max-abs", "stored quantiles", "density"],
)
def test_sparse_tables(estimator):
    X = sp.csr_matrix(sp.random(3000, 2, density=0.2, random_state=0))
    assert_near_pooled(federation(X, bounds=(0, 1)).fit(estimator), estimator, X)


def test_a_selector_is_not_refused_for_what_it_would_do_on_made_up_totals():
    X = np.array([[0.0, 0.0], [1.0, 0.0]] * 50)
    fed = federation(X, n_clients=5, over=Masking(), bounds=(0, 1))
    assert fed.fit(VarianceThreshold(0.24)).get_support().tolist() == [True, False]


def test_an_encoder_is_not_refused_for_categories_that_made_up_totals_leave_rare():
    X, encoder = people(300)[["job"]], steps.OneHotEncoder(min_frequency=10, drop=["nurse"])
    fitted = federation(X, **declared_for(X)).fit(encoder)
    assert fitted.get_feature_names_out().tolist() == ["job_cook"]


def test_a_marker_is_left_out_before_clipping():
    X = np.array([[-1.0]] * 60 + [[10.0], [20.0], [60.0]] * 10)
    fitted = federation(X, bounds=(0, 100)).fit(SimpleImputer(missing_values=-1))
    assert fitted.statistics_ == pytest.approx([30], abs=0.01)


@pytest.mark.parametrize(
    ("kind", "declared"),
    [
        ("binary", {"target_classes": [0, 1]}),
        ("multiclass", {"target_classes": "private"}),
        ("continuous", {"target_bounds": (-100, 100)}),
        ("continuous", {"target_bounds": "private"}),
    ],
)
def test_target_encoder(kind, declared):
    frame = people(6000)
    X, signal = frame[TEXT], frame.children + 2 * (frame.city == "Lima") + (frame.job == "cook")
    y = {"binary": (signal > 2).astype(int), "multiclass": signal.astype(int) // 3}.get(
        kind, signal + frame.age / 100
    )
    pooled = steps.TargetEncoder().fit(X, y)
    options = {"categories": declared_for(X)["categories"], **declared}
    fed = federation(X, y, **options)
    fitted = fed.fit(steps.TargetEncoder(), budget_share=0.5)
    assert fitted.target_type_ == kind
    np.testing.assert_allclose(fitted.transform(X), pooled.transform(X), atol=2e-3)
    crossed = np.vstack(fed.fit_transform(make_pipeline(steps.TargetEncoder(), SimpleImputer())))
    assert 1e-4 < np.abs(crossed - pooled.transform(X)).max() < 0.15

    odd = y.astype(object)
    odd.iloc[:4] = [np.inf, "?", None, np.nan]
    noisy = federation(X[:40], odd[:40], 0.1, **options).fit_transform(steps.TargetEncoder())
    assert np.isfinite(np.vstack(noisy)).all()


@pytest.mark.parametrize("classes", [["b", "a", "c"], "private"])
@pytest.mark.parametrize("encoder", [steps.LabelEncoder(), steps.LabelBinarizer()], ids=repr)
def test_label_encoders(encoder, classes):
    fed = federation(np.zeros((30, 1)), np.array(list("abc") * 10), target_classes=classes)
    assert fed.fit(encoder).classes_.tolist() == ["a", "b", "c"]
    assert (fed.ledger.epsilon > 0) == (classes == "private")
