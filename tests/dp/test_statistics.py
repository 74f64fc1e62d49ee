"""Accuracy and repair of the noisy statistics."""

import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import preprocessing as steps
from sklearn.compose import make_column_transformer

from fedps import DifferentialPrivacy, Federation, Masking, Plain
from fedps.dp.domains import simplest
from fedps.dp.histogram import LEVELS, Histogram
from tests.dp.support import federation, split


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_moments_stand_loose_bounds_and_rare_indicators(rng):
    n_rows = 200_000
    X = np.column_stack([rng.normal(50, 5, n_rows), *(np.arange(n_rows) < k for k in (0, 3, 300))])
    bounds = {0: (-1000, 1000), 1: (0, 1), 2: (0, 1), 3: (0, 1)}
    fitted = federation(X, epsilon=1, over=Masking(), bounds=bounds).fit(steps.StandardScaler())
    assert fitted.mean_[0] == pytest.approx(X[:, 0].mean(), abs=0.1)
    assert fitted.scale_[0] == pytest.approx(X[:, 0].std(), rel=0.1)
    # Exactly scaled, one of 3 rows in 200,000 becomes 258.
    assert np.abs(fitted.transform(X)).max() < 258


def test_a_far_tail_outside_the_window_still_counts(rng):
    X = np.r_[rng.normal(0, 10, 200_000), rng.uniform(100, 1000, 3000)][:, None]
    for share in (0.05, 0.95):
        fitted = federation(X, epsilon=2, bounds=(-1000, 1000)).fit(
            steps.StandardScaler(), budget_share=share
        )
        assert fitted.scale_ == pytest.approx(X.std(), rel=0.3)


def test_quartiles_land_on_ties_and_near_their_ranks(rng):
    n_rows = 100_000
    X = np.column_stack(
        [rng.choice([0, 3, 7.5], n_rows), rng.normal(0, 9, n_rows), np.ones(n_rows)]
    )
    fitted = federation(X, epsilon=1, over=Masking(), bounds=(-99, 99)).fit(steps.RobustScaler())
    assert (fitted.center_[[0, 2]].tolist(), fitted.scale_[[0, 2]].tolist()) == ([3, 1], [7.5, 1])
    assert np.mean(X[:, 1] < fitted.center_[1]) == pytest.approx(0.5, abs=0.01)


def test_extremes_leave_out_a_lone_outlier_and_few_other_rows(rng):
    X = np.r_[rng.uniform(10, 20, 100_000), 90][:, None]
    fitted = federation(X, epsilon=1, bounds=(0, 100)).fit(steps.MinMaxScaler())
    (low,), (high,) = fitted.data_min_, fitted.data_max_
    assert (low, high) == pytest.approx((10, 20), abs=0.2)


@pytest.mark.parametrize("n_rows", [0, 1, 50, 5000])
def test_results_are_repaired_under_heavy_noise(n_rows, rng):
    X = rng.normal(3, 4, (n_rows, 6))

    def fit(estimator):
        return federation(X, epsilon=0.1, bounds=(-1, 5)).fit(estimator)

    standard, ranged = fit(steps.StandardScaler()), fit(steps.MinMaxScaler())
    quantiles = fit(steps.QuantileTransformer()).quantiles_
    assert ((standard.var_ > 0) & (standard.var_ <= 9)).all() and np.min(
        standard.n_samples_seen_
    ) > 0
    assert (np.diff(quantiles, axis=0) >= 0).all() and (ranged.data_min_ < ranged.data_max_).all()
    for values in (standard.mean_, quantiles, ranged.data_min_, ranged.data_max_):
        assert ((values >= -1) & (values <= 5)).all()


@given(st.integers(0, 2**32), st.sampled_from([0, 1, 1e3]), st.sampled_from([1e-3, 1, 50]))
def test_a_histogram_is_consistent_whatever_the_totals(seed, size, sigma):
    noise, ranks = np.random.default_rng(seed), np.linspace(0, 1, 21)
    histogram = Histogram(-2, 7, ranks)
    for _ in range(LEVELS):
        _, is_new = histogram.split()
        histogram.fill(size * noise.standard_cauchy(is_new.sum()), sigma)
    counts, values = [cell.count for cell in histogram.cells], histogram.quantiles(ranks)
    assert min(counts) >= 0 and sum(counts) == pytest.approx(histogram.count)
    assert (np.diff(values) >= 0).all() and values[0] >= -2 and values[-1] <= 7


@given(st.floats(-1e308, 1e308), st.floats(-1e308, 1e308))
def test_the_simplest_number_is_inside_its_cell(a, b):
    assert min(a, b) <= simplest(min(a, b), max(a, b)) <= max(a, b)


def errors_of_equal_columns(over, n_clients, width):
    X = np.full((3000, width), 0.5)
    fed = federation(X, epsilon=10, n_clients=n_clients, over=over, bounds=(0, 1), colluders=0)
    return fed.fit(steps.StandardScaler()).mean_ - 0.5


def test_noise_is_fresh_for_each_column_and_fit():
    runs = []
    for _ in range(2):
        np.random.seed(0)
        random.seed(0)
        runs.append(errors_of_equal_columns(Masking(), 2, 20))
    assert len(np.unique(runs)) > 37


@pytest.mark.slow
def test_a_secure_sum_saves_the_root_of_the_number_of_clients():
    plain, masked = (errors_of_equal_columns(over, 9, 300).std() for over in (Plain(), Masking()))
    # The ratio's logarithm has a deviation of 0.058.
    assert 2.1 < plain / masked < 4.3


def test_replies_are_equally_long_whatever_a_client_holds(rng):
    parts = [np.zeros((0, 1)), np.full((1, 1), 1e-9), rng.normal(0, 1e30, (999, 1))]
    fed = Federation(parts, privacy=DifferentialPrivacy(9, bounds="private"), record=True)
    fed.fit(steps.RobustScaler())
    replies = {(m.round, len(m.payload)) for m in fed.transcript if m.receiver == "server"}
    assert len(replies) == fed.ledger.rounds


@pytest.mark.parametrize("scale", [1e-9, -1, 1e12])
def test_private_bounds_find_any_scale(scale, rng):
    X = scale * rng.normal(7, 1, (50_000, 1))
    fitted = federation(X, epsilon=2, bounds="private").fit(steps.StandardScaler())
    assert fitted.mean_ == pytest.approx(X.mean(), rel=0.01, abs=0)
    assert fitted.scale_ == pytest.approx(X.std(), rel=0.1, abs=0)


def test_private_categories_find_frequent_names_only():
    frequent = ["", "Zoë", "東京", "a\0b", "x" * 63, None]
    words = [*frequent * 3000, "Ada Lovelace", *["y" * 64] * 3000]
    numbers = np.resize([-2.5, 0, 7, np.nan], len(words))
    X = pd.DataFrame({"word": pd.Series(words, dtype=object), "number": numbers})
    fed = federation(X, epsilon=1, over=Masking(), categories="private")
    encoder = steps.OneHotEncoder(handle_unknown="ignore")
    fitted = fed.fit(make_column_transformer((encoder, [0, 1]))).transformers_[0][1]
    assert fitted.categories_[0].tolist() == [*sorted(frequent[:-1]), None]
    np.testing.assert_array_equal(fitted.categories_[1], [-2.5, 0, 7, np.nan])
    assert fed.ledger.rounds == 5


def test_what_noise_hides_altogether_is_warned_about():
    X = pd.DataFrame({"id": [f"p{i}" for i in range(20)]})
    privacy = DifferentialPrivacy(0.1, categories="private")
    with pytest.warns(UserWarning, match='column "id": noise hides all its categories'):
        fitted = Federation(split(X), privacy=privacy).fit(
            steps.OneHotEncoder(handle_unknown="ignore")
        )
    assert fitted.transform(X).nnz == 0
