import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fedps
from fedps import Plain
from tests.models.support import assert_columns_close, blobs, same_clusters
from tests.pooled import Case, assert_equal_to_pooled, consenting, federate, split

X = blobs(300, 4, 3, apart=2)
START = X[:4] + 0.01
FAR = np.array([1e9, 0, 0])
WEIGHTS = np.random.default_rng(0).random(300) * (np.arange(300) % 7 > 0)
SPARSE = np.where(np.abs(X) > 1, X, 0)

CASES = [
    Case("default", KMeans(4, init=START), X),
    Case("no-tolerance", KMeans(4, init=START, tol=0), X),
    Case("loose", KMeans(4, init=START, tol=0.05), X, weights=WEIGHTS),
    Case("cut-short", KMeans(4, init=START, max_iter=2), X),
    Case("elkan", KMeans(4, init=START, algorithm="elkan", copy_x=False), X),
    Case("one-cluster", KMeans(1, init=START[:1]), X),
    Case("frame", KMeans(4, init=START.tolist()), pd.DataFrame(X, columns=list("abc"))),
    Case("csr", KMeans(4, init=START), sp.csr_matrix(SPARSE)),
    Case("csc-weighted", KMeans(4, init=START), sp.csc_array(SPARSE), weights=WEIGHTS),
    Case("offset", KMeans(4, init=START + FAR), X + FAR),
]


def fit(kmeans, table, **options):
    return consenting(split(table), privacy=Plain()).fit(kmeans, **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_given_start_equals_pooled(case):
    case.compare = same_clusters
    fed, fitted = federate(case, Plain())
    assert_equal_to_pooled(fitted, case)
    assert fed.ledger.rounds <= fitted.n_iter_ + 4


@given(seed=st.integers(0, 999), k=st.integers(2, 5), init=st.sampled_from(["random", "k-means++"]))
def test_a_drawn_start_ends_at_a_fixed_point(seed, k, init):
    table = blobs(60, 3, 2, seed)
    fitted = fit(KMeans(k, init=init, n_init=1, tol=0, random_state=seed), table)
    labels = fitted.predict(table)
    means = [table[labels == label].mean(axis=0) for label in range(k)]
    np.testing.assert_allclose(fitted.cluster_centers_, means, atol=1e-9)
    assert fitted.inertia_ == pytest.approx(-fitted.score(table))


@pytest.mark.parametrize(("k", "width"), [(3, 1), (8, 2), (8, 20)])
def test_the_default_start_is_as_good_as_scikit_learns(k, width):
    ratios = []
    for seed in range(4):
        table = blobs(1000, k, width, seed)
        pooled = KMeans(k, n_init=3, random_state=seed).fit(table)
        ratios.append(fit(KMeans(k, random_state=seed), table).inertia_ / pooled.inertia_)
    assert np.mean(ratios) < 1.05


def test_starts_share_rounds_and_the_best_wins():
    table = blobs(400, 8, 2)
    fed = consenting(split(table), privacy=Plain())
    one, many = (
        fed.fit(KMeans(8, init="random", n_init=n, max_iter=5, random_state=0)) for n in (1, 10)
    )
    assert many.inertia_ < one.inertia_
    assert fed.ledger.fits[1].rounds <= 5 + 4


def test_a_seed_fixes_the_fit_whatever_the_client_order():
    kmeans = KMeans(4, random_state=np.random.RandomState(3))
    forward, backward = (consenting(split(X)[::step]).fit(kmeans) for step in (1, -1))
    assert forward.cluster_centers_.tobytes() == backward.cluster_centers_.tobytes()


def test_a_tie_goes_to_the_first_centre():
    table = np.array([[-2.0], [0.0], [2.0]])
    assert fit(KMeans(2, init=[[-1], [1]]), table).cluster_centers_.tolist() == [[-1], [2]]
    assert fit(KMeans(2, init=[[1], [-1]]), table).cluster_centers_.tolist() == [[1], [-2]]


def test_an_empty_cluster_splits_the_one_with_most_scatter():
    table = np.array([[0.0], [1], [100], [102], [110], [112]])
    fitted = fit(KMeans(3, init=[[0], [100], [1e6]]), table)
    np.testing.assert_allclose(np.sort(fitted.cluster_centers_.ravel()), [0.5, 101, 111])


def test_too_few_distinct_rows_warn_and_stop():
    table = np.repeat([[0.1, 0.7], [0.3, 0.2]], 20, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 2 of 3"):
        fitted = fit(KMeans(3, random_state=0), table)
    assert fitted.n_iter_ < 5
    assert fitted.inertia_ < 1e-25


def test_its_distances_feed_a_pipeline_as_a_dense_table():
    pipeline = make_pipeline(KMeans(4, init=START), StandardScaler())
    table = sp.csr_matrix(SPARSE)
    parts = consenting(split(table)).fit_transform(pipeline)
    assert_columns_close(np.vstack(parts), pipeline.fit_transform(table))


def test_labels_never_reach_a_file_and_the_ledger_warns_of_single_rows(tmp_path):
    fedps.save(KMeans(4, init=START).fit(X), tmp_path / "pooled")
    assert "labels_" not in (tmp_path / "pooled").read_text()
    fed = consenting(split(X))
    fed.fit(KMeans(4, init=START))
    assert fed.ledger.to_frame().learned.str.contains("a whole row").any()


@pytest.mark.parametrize(
    ("kmeans", "table", "weights", "message"),
    [
        (KMeans(2, init=lambda X, k, random_state: X[:k]), X, None, "init=<function>"),
        (KMeans(2, init=START), X, None, "4 centres in init, for 2"),
        (KMeans(4, init=START[:, :2]), X, None, "2 columns in init"),
        (KMeans(8), X[:5], None, "5 rows for 8 clusters"),
        (KMeans(2), np.where(X[0, 1] == X, np.nan, X), None, '"client-0", column 1.*NaN'),
        (KMeans(2), X * [1, 1e200, 1], None, "column 1.*overflow"),
        (KMeans(2), X, np.zeros(300), "weight above 0"),
    ],
)
def test_bad_input_is_explained(kmeans, table, weights, message):
    with pytest.raises(ValueError, match=message):
        fit(kmeans, table, sample_weight=split(weights))
