"""A curious server attacks each guarded estimator. It reads a row only if the guard is lifted."""

import re
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, clone
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, SelectPercentile, f_regression
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import BayesianRidge, LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fedps
from fedps import Federation, Plain, Rules
from fedps.core.fixed_point import nearest_floats, read_slots
from fedps.core.job import SingledOut
from fedps.exposure.guard.leverage import Factors
from fedps.protocol.requests import Query, from_bytes, to_bytes, unpack
from fedps.registry import _DECLARATIONS
from fedps.statistics.linear.gram import symmetric
from fedps.transcripts import read_sums
from privacy import ProtocolError, Refused
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.pooled import assert_close, split

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]


N, ROW, rng = 150, 60, np.random.default_rng(0)
INDEX = np.arange(N)
AGE, LAB, REAL = rng.normal(50, 10, N), rng.normal(size=N), rng.normal(size=N)
CLASS = 1 * (rng.random(N) < 0.5)
CLASS[ROW] = 1
PRODUCTS = {"GramSums", "NewtonSums", "ClassSums", "TargetProducts"}

# In each table, a − b is 0, or next to it, in all rows but one.
TRAPS = {
    "lone category": (INDEX == ROW, 0 * LAB),
    "nested indicators": (INDEX <= ROW, INDEX < ROW),
    "wild outlier": (np.where(INDEX == ROW, 1e9, LAB), 0 * LAB),
    "corrected copy": (LAB + (INDEX == ROW), LAB),
    "faintly corrected copy": (LAB + 1e-6 * (INDEX == ROW), LAB),
}
GUARDED = [
    (PCA(), None),
    (Ridge(), REAL),
    (LinearRegression(), REAL),
    (BayesianRidge(), REAL),
    (IterativeImputer(max_iter=1, tol=0), None),
    (LogisticRegression(max_iter=1), CLASS),
    (SelectKBest(k=1), CLASS),
    (SelectPercentile(f_regression), REAL),
]
each_guarded = pytest.mark.parametrize(
    ("model", "y"), GUARDED, ids=[type(model).__name__ for model, _ in GUARDED]
)


def trapped(name):
    a, b = TRAPS[name]
    return pd.DataFrame({"a": a, "b": b, "age": AGE}, dtype=float)


def federation(X, y=None, cuts=(50, 100), **options):
    return Federation(split(X, cuts), split(y, cuts), record=True, **options)


def products_seen(fed):
    return [each for each in read_sums(fed.transcript) if each.name in PRODUCTS]


def read_row(seen, gap):
    """The marked row's age, or its y if only products with y are summed. There a − b is `gap`."""
    totals, contrast = nearest_floats(read_slots(seen.query, seen.total)), np.array([1, -1]) / gap
    if seen.name == "GramSums":
        units = 2.0 ** np.array([0, *(seen.query.exponents or [0] * seen.query.excerpt.width)])
        return contrast @ (symmetric(totals, len(units)) * np.outer(units, units))[1:3, 3]
    if seen.name == "NewtonSums":
        # At the first step, the Hessian is a multiple of the standardised columns' products.
        query, hessian = unpack(seen.query.query, Query), symmetric(totals[5:], 4)
        restore = np.vstack([np.diag([*query.scale, 0])[:3], [*query.centre, 1]])
        return contrast @ (restore.T @ hessian @ restore)[:2, 2] * N / hessian[3, 3]
    if seen.name == "TargetProducts":
        return contrast @ totals.reshape(-1, 6)[:2, 4]
    return contrast @ totals[:8].reshape(2, 4)[1, 1:3]


@each_guarded
@pytest.mark.parametrize("trap", TRAPS)
@pytest.mark.filterwarnings("ignore:.*it reached max_iter=1")
def test_a_row_is_read_only_if_the_guard_is_lifted(trap, model, y):
    X = trapped(trap)
    fed = federation(X, y)
    with pytest.raises(SingledOut, match='column "a"'):
        fed.fit(model)
    assert not products_seen(fed)

    fed = federation(X, y, allow_row_disclosure=True)
    fed.fit(model)
    secret = y[ROW] if hasattr(model, "score_func") else AGE[ROW]
    gap = X["a"][ROW] - X["b"][ROW]
    assert read_row(products_seen(fed)[0], gap) == pytest.approx(secret, abs=1e-4)


@pytest.mark.parametrize("model", [SelectKBest(k=1), LogisticRegression(max_iter=1)], ids=str)
@pytest.mark.filterwarnings("ignore:.*it reached max_iter=1")
def test_a_lone_class_is_read_only_if_the_guard_is_lifted(model):
    X, y = pd.DataFrame({"age": AGE}), np.where(INDEX == ROW, 2, CLASS)
    fed = federation(X, y)
    with pytest.raises(SingledOut, match="the rare classes of y, or drop their rows"):
        fed.fit(model)
    assert not products_seen(fed)
    federation(X, np.minimum(y, 1)).fit(model)

    fed = federation(X, y, allow_row_disclosure=True)
    fed.fit(model)
    seen = products_seen(fed)[0]
    totals = nearest_floats(read_slots(seen.query, seen.total))
    if seen.name == "ClassSums":
        assert totals[5] == pytest.approx(AGE[ROW])
    else:
        query = unpack(seen.query.query, Query)
        assert query.centre - N * totals[3] * query.scale == pytest.approx(AGE[ROW])


@pytest.mark.parametrize(
    "model", [Ridge(), SelectKBest(f_regression, k=1)], ids=["Ridge", "SelectKBest"]
)
def test_a_y_that_marks_one_row_is_refused(model):
    with pytest.raises(SingledOut, match='column "y"'):
        federation(AGE[:, None], 1.0 * (INDEX == ROW)).fit(model)


@each_guarded
def test_dropping_the_named_column_gives_the_pooled_fit(model, y):
    X = trapped("nested indicators").drop(columns="a")
    model = LogisticRegression(tol=1e-10) if isinstance(model, LogisticRegression) else model
    ours, pooled = federation(X, y).fit(model), clone(model).fit(X, y)
    method = "transform" if hasattr(model, "transform") else "predict"
    assert_close(getattr(ours, method)(X), getattr(pooled, method)(X), 1e-7)


def test_the_other_ways_out_work():
    with pytest.raises(SingledOut, match="clip or remove the outlier"):
        federation(X := trapped("wild outlier")).fit(PCA())
    federation(X.clip(upper=X["age"].max()).assign(a=X["a"].clip(upper=3))).fit(PCA())
    X = rng.normal(size=(7, 6))
    with pytest.raises(SingledOut, match=r"fewer than the 8 rows.*use fewer columns"):
        federation(X, cuts=[3]).fit(PCA())
    federation(X[:, :2], cuts=[3]).fit(PCA())


@pytest.mark.parametrize(("model", "y"), [(Ridge(), REAL), (LogisticRegression(), CLASS)])
def test_the_advised_min_count_folds_a_lone_category(model, y):
    X = pd.DataFrame({"illness": np.where(INDEX == ROW, "kuru", np.array([*"abc"])[INDEX % 3])})
    recipe = make_pipeline(OneHotEncoder(handle_unknown="ignore"), model)
    with pytest.raises(SingledOut, match=r'"illness".*set min_count=2'):
        federation(X, y).fit(recipe)
    assert "kuru" not in federation(X, y, rules=Rules(min_count=2)).fit(recipe)[0].categories_[0]


@pytest.mark.parametrize("options", [{}, {"allow_row_disclosure": True}, {"adversary": "active"}])
def test_nested_indicators_stop_before_the_ages_are_multiplied_under_min_count(options):
    i = np.arange(18)
    X = np.column_stack([i < 13, i < 12, AGE[:18]])
    fed = federation(X, cuts=[6, 12], rules=Rules(min_count=5), **options)
    with pytest.raises(Refused, match="min_count=5, and a combination of column 0, 1"):
        fed.fit(PCA())
    assert not products_seen(fed)


def test_logistic_regression_needs_groups_of_twenty():
    with pytest.raises(SingledOut, match="fewer than 20 rows"):
        federation(np.column_stack([AGE, INDEX < 19]), CLASS).fit(LogisticRegression())
    federation(np.column_stack([AGE, INDEX < 20]), CLASS).fit(LogisticRegression())


@pytest.mark.parametrize("marks", [[INDEX < 7], [INDEX < 30, (INDEX >= 7) & (INDEX < 30)]])
def test_one_persons_seven_rows_are_no_group(marks):
    X = np.column_stack([AGE, *marks])
    federation(X).fit(PCA())
    with pytest.raises(SingledOut):
        federation(X, people=split(np.maximum(INDEX, 6), (50, 100))).fit(PCA())


def test_rows_without_weight_are_no_company():
    X, weights = np.column_stack([AGE, INDEX < 5]), split(1.0 * (INDEX > 3), (50, 100))
    with pytest.raises(SingledOut):
        federation(X, REAL).fit(Ridge(), sample_weight=weights)


@pytest.mark.parametrize("n_gaps", [1, 2, 12])
def test_an_imputer_guards_the_rows_that_lack_a_column(n_gaps):
    # Of the twelve, just one is marked.
    X = np.column_stack([np.where(n_gaps > INDEX, np.nan, LAB), AGE, (INDEX > 10) & (INDEX < 99)])
    fed = federation(X)
    with pytest.raises(SingledOut, match=r"column 0.*Use SimpleImputer"):
        fed.fit(IterativeImputer())
    assert not products_seen(fed)
    fed.fit(SimpleImputer())


@given(st.integers(0, 2**32), st.booleans())
def test_indicators_are_refused_just_if_leaving_out_a_row_lowers_their_rank(seed, sparse):
    random = np.random.default_rng(seed)
    X = 1.0 * (random.random((12, 5)) < 0.4)
    Z, cuts = np.column_stack([np.ones(12), X]), np.sort(random.integers(13, size=2))
    ranks = {np.linalg.matrix_rank(np.delete(Z, i, axis=0)) for i in range(12)}
    fed = federation(sp.csr_array(X) if sparse else X, cuts=cuts, privacy=Plain())
    if min(ranks) < np.linalg.matrix_rank(Z):
        with pytest.raises(SingledOut):
            fed.fit(PCA(1))
    else:
        fed.fit(PCA(1))


@given(st.integers(0, 2**32), st.sampled_from([0, 1e6, 1.7e9]), st.integers(-2, 4))
def test_a_total_that_is_off_in_one_row_is_refused_if_only_by_a_cent(seed, offset, exponent):
    a, b = np.random.default_rng(seed).normal(5e4, 1e4, (2, N)).round(2)
    total = offset + a + b + 10.0**exponent * (INDEX == ROW)
    with pytest.raises(SingledOut, match="singles out one row"):
        federation(np.column_stack([offset + a, b, total, AGE]), privacy=Plain()).fit(PCA())


def test_a_rounded_copy_of_another_column_hides_no_wrong_total():
    a, b = 1e4 * LAB, 1e4 * REAL
    X = np.column_stack([a, b, a + b + (INDEX == ROW), AGE, (1.8 * AGE).astype("f4")])
    with pytest.raises(SingledOut, match="singles out one row"):
        federation(X).fit(PCA())


def test_another_clients_odd_cents_hide_one_rows():
    a, b = 1e4 * LAB, 1e4 * REAL
    total = a + b + 0.01 * (INDEX == ROW) + 0.01 * CLASS * (INDEX >= 100)
    assert federation(np.column_stack([a, b, total])).fit(PCA()).n_samples_ == N


def test_another_clients_rounding_hides_no_wrong_total():
    a, b = 1e4 * LAB, 1e4 * REAL
    X = np.column_stack([a, b, a + b + 100 * (INDEX == ROW)]).astype("f4")
    with pytest.raises(SingledOut, match="singles out one row"):
        federation(X).fit(PCA())


@given(st.integers(0, 2**32), st.sampled_from([1, 3, 7, 30]), st.booleans())
def test_rounded_times_beside_a_full_set_of_indicators_fit(seed, days, is_centred):
    random = np.random.default_rng(seed)
    start, duration = 1.7e9 + random.uniform(0, 86400 * days, N), random.exponential(600, N)
    X = np.column_stack([start, start + duration, duration, np.eye(3)[INDEX % 3], INDEX % 50 == 0])
    X = X - is_centred * X.mean(axis=0)
    assert federation(X, privacy=Plain()).fit(PCA()).n_samples_ == N


@given(st.integers(0, 2**32), st.sampled_from([0, 1e6, 1.7e9]), st.sampled_from(["f4", "f8"]))
def test_rounding_breaks_no_total(seed, offset, dtype):
    """The indicator makes one row stand out at each client."""
    a, b = np.random.default_rng(seed).normal(5e4, 1e4, (2, N)).round(2)
    X = np.column_stack([offset + a, b, offset + a + b, INDEX % 50 == 0]).astype(dtype)
    assert federation(X, privacy=Plain()).fit(PCA()).n_samples_ == N


@pytest.mark.parametrize("gaps", [(-1,), (0, 0), (1, 0)])
def test_a_client_marks_each_columns_gaps_once_at_most(gaps):
    request = to_bytes(Factors(gaps=(0, 1)))
    sound, damaged = (msgspec.msgpack.encode(each) for each in [(0, 1), gaps])
    with pytest.raises(ProtocolError, match="damaged message"):
        from_bytes(request.replace(sound, damaged), Factors)


def test_ordinary_rows_take_one_more_round_and_clients_of_one_row_fit():
    X = np.column_stack([AGE, LAB, CLASS])
    (fed := federation(X)).fit(PCA())
    assert fed.ledger.rounds == 4
    federation(X[:12], cuts=range(1, 12), privacy=Plain()).fit(PCA())


def test_k_means_needs_consent_since_two_steps_differ_by_a_row():
    X = np.array([[0, 0]] * 10 + [[10, 0]] * 10 + [[4, 0.77]])
    kmeans, fed = KMeans(2, init=[[0, 0], [6, 0]]), federation(X, cuts=[10])
    with pytest.raises(ValueError, match=r"KMeans.*allow_row_disclosure=True"):
        fed.fit(kmeans)
    assert not fed.transcript
    (fed := federation(X, cuts=[10], allow_row_disclosure=True)).fit(kmeans)
    steps = [each for each in read_sums(fed.transcript) if each.name == "ClusterSums"]
    first, second = (nearest_floats(read_slots(s.query, s.total))[2:4] for s in steps[:2])
    assert second - first + steps[0].query.origin == pytest.approx([4, 0.77])


def without_consent_at_one_client(fed):
    client = fed._clients["client-1"]
    client.policy = type(client.policy)(**vars(client.policy) | {"allow_row_disclosure": False})
    return fed


def test_vertical_bayesian_ridge_needs_every_clients_consent():
    parts, y = [np.array([[1.0], [0], [0], [0]]), AGE[:4, None]], {"client-1": REAL[:4]}
    with pytest.raises(ValueError, match="allow_row_disclosure=True"):
        Federation(parts, y, layout="vertical").fit(BayesianRidge())
    fed = Federation(parts, y, layout="vertical", allow_row_disclosure=True)
    fed.fit(BayesianRidge())
    with pytest.raises(Refused, match=r'"client-1" refuses.*allow_row_disclosure'):
        without_consent_at_one_client(fed).fit(BayesianRidge())


class Custom(BaseEstimator):
    def __init__(self, statistic="covariance"):
        self.statistic = statistic


class GuardedCubes(fedps.Query):
    disclosure, real, length = "guarded sums", True, 1

    def local(self, rows):
        return np.array([(rows.numbers() ** 3).sum()])


class ConsentedCubes(GuardedCubes):
    disclosure = "needs consent"


@fedps.fits(Custom)
def fit_custom(custom, table):
    if custom.statistic == "covariance":
        return {"total_": (yield from table.covariance())[1]}
    query = GuardedCubes() if custom.statistic == "guarded" else ConsentedCubes()
    return {"total_": (yield from table.ask(query))}


@pytest.mark.parametrize(
    "model", [Custom(), Custom("guarded"), Custom("consented"), PCA(), KMeans(2)], ids=str
)
def test_consent_must_come_from_the_job_and_from_each_clients_policy(model):
    X = trapped("lone category")
    with pytest.raises(ValueError, match="allow_row_disclosure=True"):
        federation(X).fit(model)
    (fed := federation(X, allow_row_disclosure=True)).fit(model)
    with pytest.raises(Refused, match=r'"client-1" refuses.*allow_row_disclosure'):
        without_consent_at_one_client(fed).fit(model)


def test_the_manuals_table_of_classes_matches_the_declarations():
    manual = (Path(__file__).parents[3] / "docs/exposure.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (result only|guarded sums|needs consent) \|(.*?)\|", manual, re.M)
    listed = {name: kind for kind, members in rows for name in re.findall(r"`(\w+)`", members)}
    ours = [d for kind, d in _DECLARATIONS.items() if kind.__module__.startswith("sklearn.")]
    assert listed == {declaration.name: declaration.disclosure for declaration in ours}
