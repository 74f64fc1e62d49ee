import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedps import Federation, Masking, Plain
from tests.models.support import (
    RIDGE_IS_CURRENT,
    assert_columns_close,
    correlated,
    same_ridge,
)
from tests.pooled import Case, assert_equal_to_pooled, federate, split

TABLE = correlated(60, 5)
X, Y = TABLE[:, :4], TABLE[:, 4]
WIDE = correlated(8, 21)
ONE_HOT = np.eye(3)[np.arange(60) % 3]

OPTIONS = [
    {"fit_intercept": False},
    {"max_iter": 1},
    {"tol": 1e-9, "copy_X": False, "verbose": True},
    {"alpha_1": 2, "alpha_2": 3, "lambda_1": 4, "lambda_2": 5},
    {"alpha_1": 0, "alpha_2": 0, "lambda_1": 0, "lambda_2": 0},
    {"alpha_init": 30, "lambda_init": 1e-3, "max_iter": 2},
]
TABLES = {
    "collinear": (np.column_stack([X, X[:, 0] - X[:, 1], X[:, 2]]), Y),
    "one-hot": (np.column_stack([X, ONE_HOT]), Y),
    "perfect-fit": (X * 1e4, X @ [1e4, 2e4, 0, 3e4]),
    "more-columns-than-rows": (WIDE[:, 1:], WIDE[:, 0]),
    "offset": (X + np.array([0, 1e9, 0, 0]), Y + 1e6),
    "mixed-scales": (X * [1e-4, 1e9, 1, 1], Y),
    "huge": (X * 1e60, Y * 1e60),
    "constant-column": (np.column_stack([X, np.full(60, 0.7)]), Y),
    "constant-target": (X, np.full(60, 2.0)),
    "integers": (np.rint(X * 1e9).astype(np.int64), np.rint(Y).astype(np.int32)),
    "frames": (pd.DataFrame(X, columns=list("abcd")), pd.Series(Y)),
    "target-as-column": (X, Y[:, None]),
}


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_options_equal_pooled(options):
    case = Case("", BayesianRidge(compute_score=True, **options), X, Y, compare=same_ridge)
    assert_equal_to_pooled(federate(case, Plain())[1], case)


@pytest.mark.parametrize("name", TABLES)
def test_hard_tables_equal_pooled_in_at_most_5_rounds(name):
    case = Case(name, BayesianRidge(), *TABLES[name], compare=same_ridge)
    fed, fitted = federate(case, Masking())
    assert_equal_to_pooled(fitted, case)
    assert fed.ledger.rounds == (4 if name == "huge" else 3)


@given(seed=st.integers(0, 999), intercept=st.booleans())
def test_whole_weights_equal_repeated_rows(seed, intercept):
    counts = np.random.default_rng(seed).integers(0, 4, len(X))
    ridge = BayesianRidge(compute_score=True, fit_intercept=intercept)
    fitted = federate(Case("", ridge, X, Y, counts), Plain())[1]
    repeated = Case("", ridge, X.repeat(counts, axis=0), Y.repeat(counts), compare=same_ridge)
    assert_equal_to_pooled(fitted, repeated)


@pytest.mark.skipif(not RIDGE_IS_CURRENT, reason="this scikit-learn counts rows, not weights")
def test_fractional_weights_equal_pooled():
    weights = np.random.default_rng(0).lognormal(size=len(X))
    case = Case("", BayesianRidge(compute_score=True), X, Y, weights, compare=same_ridge)
    assert_equal_to_pooled(federate(case, Plain())[1], case)


def test_it_ends_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), BayesianRidge())
    fitted = Federation(split(X), split(Y)).fit(pipeline)
    expected = pipeline.fit(X, Y).predict(X, return_std=True)
    assert_columns_close(np.transpose(fitted.predict(X, return_std=True)), np.transpose(expected))


def test_client_order_changes_nothing():
    forward = Federation(split(X), split(Y)).fit(BayesianRidge())
    backward = Federation(split(X)[::-1], split(Y)[::-1]).fit(BayesianRidge())
    assert forward.coef_.tobytes() == backward.coef_.tobytes()


@pytest.mark.parametrize(
    ("features", "y", "weights", "message"),
    [
        (X, None, None, "Pass them as Federation"),
        (X, TABLE[:, :2], None, "y has 2"),
        (X, np.where(Y[0] == Y, np.nan, Y), None, 'client "client-0", column "y".*NaN'),
        (X, np.full(60, "a"), None, 'column "y".*text'),
        (np.where(X[59, 2] == X, np.nan, X), Y, None, 'client "client-3", column 2.*NaN'),
        (sp.csr_array(X), Y, None, "sparse"),
        (X, Y, np.zeros(60), "weight above 0"),
        (X * 1e300, Y * 1e300, None, "no finite solution"),
        (np.zeros((60, 2001)), Y, None, "the limit is 2,000"),
    ],
)
def test_bad_input_is_explained(features, y, weights, message):
    with pytest.raises(ValueError, match=message):
        federate(Case("", BayesianRidge(), features, y, weights), Plain())
