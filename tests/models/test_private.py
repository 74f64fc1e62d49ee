"""The models under DP. Noise is real, so accuracy is checked at a huge ε or with a wide margin."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.cluster import KMeans
from sklearn.impute import IterativeImputer
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedps import DifferentialPrivacy
from fedps.core.results import Excerpt
from fedps.dp.clusters import ClippedClusterSums
from fedps.dp.gram import ClippedProducts, project_psd
from fedps.protocol.rows import Rows
from fedps.statistics.linear.imputation import Filled, Refilled
from fedps_experiments.benchmarks.models import imputation_errors
from tests.dp.support import HUGE, federation
from tests.models.support import assert_columns_close, blobs, correlated, with_gaps

TABLE = correlated(2000, 4)
X, Y, GAPS = TABLE[:, :3], TABLE[:, 3], with_gaps(TABLE[:, :3])
WIDE = (-30, 30)
SITE = SimpleNamespace(mechanism=DifferentialPrivacy(1))

anything = st.one_of(st.floats(), st.floats(-10, 10))
triples = arrays(np.float64, 3, elements=anything)
tables = arrays(np.float64, st.tuples(st.integers(1, 6), st.just(3)), elements=anything)


def moved(query, table, prepare=lambda rows: rows):
    """How far the last row moves the query's vector, as a share of the declared sensitivity."""
    with_it, without = (
        query.local(prepare(Rows(SITE, part, part[:, 0], None, "abc")))
        for part in (table, table[:-1])
    )
    return np.linalg.norm((with_it - without).astype(float)) / query.sensitivity


@given(tables, triples, triples, triples, triples, st.integers(-5, 2**20))
def test_a_row_moves_gram_sums_within_their_sensitivity(table, low, high, centre, scale, step):
    for excerpt in (Excerpt((0, 1, 2)), Excerpt((1, 2), target=True)):
        assert moved(ClippedProducts(excerpt, low, high, centre, scale, step), table) <= 1


@given(tables, triples, anything)
def test_that_holds_part_way_through_imputing(table, values, intercept):
    def imputed(rows):
        refill = Refilled(0, (1, 2), values[:2], intercept, (-np.inf, np.inf), True)
        return refill.apply(Filled(values).apply(rows))

    far = np.full(3, 1e9)
    query = ClippedProducts(Excerpt((0, 1, 2), observed=1), -far, far, 0 * far, far / 1e9, 3000)
    assert moved(query, table, imputed) <= 1


@given(tables, triples, triples, tables, anything)
def test_a_row_moves_cluster_sums_within_their_sensitivity(table, low, high, centres, radius):
    assert moved(ClippedClusterSums(low, high, centres, radius), table) <= 1


@pytest.mark.parametrize("row", [[1e9, 0, 0], [1e9, -1e9, 1e9], [np.inf, np.nan, -np.inf]])
def test_the_worst_row_nearly_reaches_each_sensitivity(row):
    far, table = np.full(3, 1e9), np.array([[1, 2, 3], row], dtype=float)
    products = ClippedProducts(Excerpt((0, 1, 2)), -far, far, np.zeros(3), np.ones(3), 3000)
    assert 0.98 < moved(products, table) <= 1
    assert 0.98 < moved(ClippedClusterSums(-far, far, np.eye(3), 2.0), table) <= 1


@given(arrays(np.float64, (4, 4), elements=st.floats(-1e4, 1e4)), st.floats(1e-3, 1e3))
def test_any_noisy_gram_matrix_is_made_positive_definite(sums, noise):
    weight, _, root = project_psd(sums + sums.T, noise)
    assert weight > 0
    assert np.linalg.svd(root, compute_uv=False).min() ** 2 >= noise


@pytest.mark.filterwarnings("ignore:.*Early stopping")
def test_with_next_to_no_noise_each_is_the_pooled_fit():
    ridge = federation(X, Y, HUGE, bounds=WIDE, target_bounds=WIDE).fit(BayesianRidge())
    assert_columns_close(ridge.predict(X), BayesianRidge().fit(X, Y).predict(X), 0.02)

    imputer = IterativeImputer(max_iter=2, tol=1e9, imputation_order="roman")
    ours = federation(GAPS, bounds=WIDE).fit(imputer)
    assert ours.n_iter_ == 2
    expected = imputer.set_params(tol=0).fit_transform(GAPS)
    assert_columns_close(ours.transform(GAPS), expected, 0.05)

    table = blobs(2000, 3, 2, apart=3)
    kmeans = KMeans(3, init=table[:3], max_iter=6, tol=0)
    ours = federation(sp.csr_array(table), bounds=WIDE).fit(kmeans)
    np.testing.assert_allclose(ours.cluster_centers_, kmeans.fit(table).cluster_centers_, atol=0.02)
    assert ours.inertia_ == pytest.approx(kmeans.inertia_, rel=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"add_indicator": True, "skip_complete": True, "imputation_order": "random"},
        {"sample_posterior": True, "n_nearest_features": 1, "min_value": -1},
        {"initial_strategy": "median"},
        {"initial_strategy": "constant", "fill_value": 99},
    ],
    ids=str,
)
@pytest.mark.parametrize("bounds", [WIDE, "private"])
def test_a_pipeline_of_all_three_spends_one_budget(options, bounds):
    frame = pd.DataFrame(GAPS, columns=list("abc"))
    fed = federation(frame, Y, epsilon=1000, bounds=bounds, target_bounds=bounds)
    imputer = IterativeImputer(max_iter=2, **options)
    steps = imputer, StandardScaler(), KMeans(6, random_state=0), BayesianRidge()
    fitted = fed.fit(make_pipeline(*steps))
    # A median's histogram may stop early, which leaves its last levels' share unspent.
    least = 900 if options.get("initial_strategy") == "median" else 999.99
    assert least < fed.ledger.epsilon <= 1000
    assert fitted.score(pd.DataFrame(X, columns=list("abc")), Y) > 0


@pytest.mark.parametrize("n_rows", [0, 5])
def test_results_stay_in_bounds_when_noise_drowns_the_rows(n_rows):
    hostile = np.array([[np.inf, "text"], [np.nan, 1], [-1e300, None], [0, 1], [1, 0]], object)
    fed = federation(
        hostile[:n_rows], hostile[:n_rows, 1], 0.1, bounds=(0, 1), target_bounds=(0, 1)
    )
    guesses = fed.fit(IterativeImputer(max_iter=2), budget_share=0.3).transform(
        [[np.nan, 1], [0, np.nan]]
    )
    centres = fed.fit(KMeans(3), budget_share=0.3).cluster_centers_
    assert np.isfinite(fed.fit(BayesianRidge()).coef_).all()
    assert ((guesses >= 0) & (guesses <= 1)).all()
    assert ((centres >= 0) & (centres <= 1)).all()


@pytest.mark.parametrize(
    ("estimator", "declared", "lacking"),
    [
        (BayesianRidge(), {"bounds": WIDE}, "target_bounds"),
        (IterativeImputer(), {}, "bounds"),
        (KMeans(), {}, "bounds"),
    ],
)
def test_missing_bounds_are_refused_before_anything_is_spent(estimator, declared, lacking):
    fed = federation(X, Y, HUGE, **declared)
    with pytest.raises(ValueError, match=f"needs {lacking}"):
        fed.fit(estimator)
    assert not fed.ledger.epsilon


@pytest.mark.slow
def test_on_cover_it_beats_the_exact_mean_at_epsilon_1(cover):
    # A tenth of the rows and two sweeps give about 0.7 of the means' error.
    ours, means = imputation_errors(cover[::10, :10], IterativeImputer(max_iter=2))
    assert ours < 0.85 * means
