"""Wide tables and large searches take other paths, to the very same results."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    PolynomialFeatures,
    QuantileTransformer,
    StandardScaler,
)

from fedps import DifferentialPrivacy, Federation, Masking, Plain, Sketch
from fedps.protocol import sums
from fedps.statistics.moments import wide as wide_moments
from fedps.statistics.order import histogram_search, quantiles
from fedps.storage.documents import dumps, loads
from fedps.transcripts import read_cells, read_sums
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]


SEEDS = st.integers(0, 2**32)


def fitted_with(module, setting, value, estimator, parts, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, setting, value)
        fed = Federation(parts, record=True, **options)
        return dumps(fed.fit(estimator)), fed


def table(seed, n_rows=40):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(n_rows, 6))
    X = noise * [1, 1, 1e6, 1e-5, 0, 9] + [0, -1e8, 0, 0, 0.3, 0]
    X[:, 5] = X[:, 5].round()
    return np.where(rng.random(X.shape) < 0.2, np.nan, X)


@pytest.mark.slow
@given(SEEDS, st.integers(0, 40), st.booleans(), st.sampled_from([1, 1, 1e-200, 1e200]))
def test_packed_sums_give_the_bits_of_rational_ones(seed, cut, is_sparse, scale):
    X = table(seed) * scale
    X = sp.csr_array(np.where(table(seed + 1) > 0, X, 0)) if is_sparse else X
    scaler, parts = StandardScaler(with_mean=False), [X[:cut], X[cut:]]
    (packed, fed), (rational, slow) = (
        fitted_with(wide_moments, "WIDE", width, scaler, parts) for width in (1, 100)
    )
    assert packed == rational
    assert fed.ledger.rounds == slow.ledger.rounds + (scale != 1)


def test_a_sum_that_does_not_fit_spoils_the_whole_first_total():
    X = table(0)
    X[0, 0] = 1e30
    _, fed = fitted_with(wide_moments, "WIDE", 1, StandardScaler(), np.split(X, 2))
    (first,) = (each for each in read_sums(fed.transcript) if each.name == "PackedPowerSums")
    assert (first.total & 2**48 - 1).all()


@pytest.mark.parametrize("privacy", [Masking(), Plain()], ids=repr)
def test_the_ledger_and_a_curious_server_find_the_same_cells_in_packed_sums(privacy):
    parts = [np.array([[1.0, 5], [2, np.nan]]), np.array([[4.0, np.nan], [4, np.nan]])]
    packed, rational = (
        fitted_with(wide_moments, "WIDE", width, StandardScaler(), parts, privacy=privacy)[1]
        for width in (1, 100)
    )
    cells, expected = (read_cells(read_sums(fed.transcript)) for fed in (packed, rational))
    assert len(cells) and cells.equals(expected)
    assert packed.ledger.exposure().equals(rational.ledger.exposure())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "setting", "value"),
    [(quantiles, "_MOST_SEARCHES", 50), (histogram_search, "_TOO_MANY_TO_PROBE", 1)],
)
@given(SEEDS)
def test_searching_in_blocks_or_without_probes_finds_the_same(module, setting, value, seed):
    parts, transformer = np.split(table(seed, 200), 2), QuantileTransformer(n_quantiles=20)
    # Only the open search has probes.
    expected = dumps(Federation(parts, privacy=Plain()).fit(transformer))
    assert fitted_with(module, setting, value, transformer, parts, privacy=Plain())[0] == expected


def test_a_secure_search_in_blocks_finds_the_same():
    parts, transformer = np.split(table(0, 200), 2), QuantileTransformer(n_quantiles=5)
    expected = dumps(Federation(parts, privacy=Plain()).fit(transformer))
    assert fitted_with(quantiles, "_MOST_SEARCHES", 20, transformer, parts)[0] == expected


@pytest.mark.filterwarnings("ignore::RuntimeWarning:sklearn")
def test_large_arrays_travel_packed_and_are_saved_as_numbers():
    X = np.random.default_rng(0).normal(size=(3, 10_000))
    scaler = StandardScaler().fit(np.where(np.arange(10_000) == 7, np.nan, X))
    received = loads(packed := dumps(scaler, packs=True), {})
    assert len(packed) < 0.7 * len(dumps(scaler)) and dumps(received) == dumps(scaler)
    assert received.mean_.flags.writeable and b"base64" not in dumps(received)


@pytest.mark.slow
@given(SEEDS)
def test_sketched_kmeans_bins_take_two_rounds_and_find_clear_clusters(seed):
    rng = np.random.default_rng(seed)
    X = rng.choice([0, 10, 19, 30], (400, 2)) + rng.uniform(-1, 1, (400, 2))
    X, rounds = np.c_[X, np.full(400, 7.0)], {}
    for strategy in ("uniform", "kmeans"):
        fed = Federation(np.split(X, 2), sketch=Sketch())
        ours = fed.fit(binner := KBinsDiscretizer(4, strategy=strategy))
        rounds[strategy] = fed.ledger.rounds
    assert rounds["kmeans"] == rounds["uniform"] + 2
    for own, pooled in zip(ours.bin_edges_, binner.fit(X).bin_edges_, strict=True):
        assert own == pytest.approx(pooled)


def test_too_many_quantiles_are_refused_before_the_search():
    fed = Federation([sp.csr_array((600, 120_000))] * 2)
    with pytest.raises(ValueError, match="Ask for at most 838, or fit fewer columns"):
        fed.fit(QuantileTransformer())
    assert fed.ledger.rounds <= 2


@pytest.mark.parametrize(
    ("limit", "adversary", "way_out"),
    [("MAX_REPLY_BYTES", "passive", "Fit fewer"), ("MAX_MESSAGE_BYTES", "active", "passive")],
)
def test_a_round_over_the_limit_is_refused_before_any_sum(limit, adversary, way_out, monkeypatch):
    monkeypatch.setattr(sums, limit, 30_000)
    parts = np.split(np.random.default_rng(0).random((20, 300)), 2)
    fed = Federation(parts, adversary=adversary)
    with pytest.raises(ValueError, match=f"StandardScaler needs .*{way_out}"):
        fed.fit(StandardScaler())
    assert fed.ledger.rounds == 1


def test_under_dp_even_a_later_step_is_refused_before_anything_is_spent(monkeypatch):
    monkeypatch.setattr(sums, "MAX_REPLY_BYTES", 100_000)
    parts = np.split(np.random.default_rng(0).random((20, 20)), 2)
    fed = Federation(parts, privacy=DifferentialPrivacy(1, bounds=(0, 1)))
    with pytest.raises(ValueError, match=r"PCA at pca needs a reply"):
        fed.fit(make_pipeline(StandardScaler(), PolynomialFeatures(), PCA(2)))
    assert (fed.ledger.rounds, fed.ledger.epsilon) == (1, 0)
