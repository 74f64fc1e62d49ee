import struct

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import QuantileTransformer, RobustScaler

from fedps import DisclosureWarning, Federation, Masking, Plain, Sketch
from fedps.core.sketch import load_datasketches
from fedps.protocol.requests import to_bytes
from fedps.statistics.order.kll import KllSketches, read_sketch, size_for
from privacy import ProtocolError
from tests.expected_warnings import DISCLOSURES
from tests.pooled import split
from tests.statistics.asking import ask

pytestmark = DISCLOSURES

rng = np.random.default_rng(0)
N = 20_000
X = np.column_stack(
    [
        np.sort(rng.normal(size=N)),
        rng.lognormal(0, 3, N) * (rng.random(N) < 0.5),
        rng.integers(-3, 9, N),
        1e9 + np.where(rng.random(N) < 0.3, np.nan, rng.normal(size=N)),
    ]
)
LEVELS = np.linspace(0, 1, 41)


def worst_rank_error(found, table):
    errors = []
    for values, column in zip(found.T, table.T, strict=True):
        column = np.sort(column[~np.isnan(column)])
        low, high = (column.searchsorted(values, side) / len(column) for side in ("left", "right"))
        errors.append(np.maximum(low - LEVELS, LEVELS - high).max())
    return max(errors)


@pytest.mark.parametrize(
    "privacy",
    [pytest.param(Plain(), marks=pytest.mark.datasketches), Masking()],
    ids=["kll", "descent"],
)
@pytest.mark.parametrize("rank_error", [0.1, 0.01])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_quantiles_stay_within_the_rank_error(privacy, rank_error, container):
    options = {"privacy": privacy, "sketch": Sketch(rank_error)}
    found = ask(split(container(X)), lambda t: t.quantiles(LEVELS), **options)
    assert 1 / N < worst_rank_error(found, X) <= rank_error
    assert (np.diff(found, axis=0) >= 0).all()
    np.testing.assert_array_equal(found[[0, -1]], [np.nanmin(X, axis=0), np.nanmax(X, axis=0)])


def test_weighted_quantiles_stay_within_the_rank_error():
    copies = np.random.default_rng(1).integers(0, 4, N)
    options = {"privacy": Masking(), "sketch": Sketch(0.02)}
    found = ask(split(X), lambda t: t.quantiles(LEVELS, "inverted_cdf"), split(copies), **options)
    assert worst_rank_error(found, X.repeat(copies, axis=0)) <= 0.02


@pytest.mark.parametrize("implicit_zeros", [True, False])
@pytest.mark.datasketches
def test_small_and_empty_columns_are_exact_under_kll(implicit_zeros):
    table = sp.csr_array([[0, np.nan, 0, 3], [0, np.nan, -1, 4], [0, np.nan, 0, np.nan]])
    answers = [
        ask(split(table), lambda t: t.quantiles(LEVELS, "linear", implicit_zeros), sketch=sketch)
        for sketch in (None, Sketch())
    ]
    np.testing.assert_array_equal(*answers)


@pytest.mark.datasketches
def test_kll_takes_one_round_and_the_ledger_owns_up():
    fed = Federation(split(X), privacy=Plain(), sketch=Sketch())
    fitted = fed.fit(RobustScaler())
    assert fed.ledger.rounds == 3
    assert fed.ledger.to_frame().learned.str.contains("KLL sketch.*raw values").any()
    for client in fed._clients.values():
        np.testing.assert_array_equal(client.fitted.center_, fitted.center_)
        np.testing.assert_array_equal(client.fitted.scale_, fitted.scale_)


@pytest.mark.datasketches
def test_kll_warns_when_it_holds_every_row():
    with pytest.warns(DisclosureWarning, match="nearly every row"):
        Federation(split(X[:300]), privacy=Plain(), sketch=Sketch()).fit(RobustScaler())


def test_masking_sends_no_kll_sketch_and_saves_rounds():
    exact, sketched = (Federation(split(X[:, :1]), sketch=s) for s in (None, Sketch(0.05)))
    for fed in (exact, sketched):
        fed.fit(RobustScaler())
    assert sketched.ledger.rounds < exact.ledger.rounds
    assert "KLL" not in str(sketched.ledger)


def test_an_error_too_small_for_kll_gives_the_exact_answer():
    fed = Federation(split(X[:, :1]), privacy=Plain(), sketch=Sketch(1e-300))
    quantiles = fed.fit(QuantileTransformer(n_quantiles=3)).quantiles_[:, 0]
    np.testing.assert_array_equal(quantiles, np.quantile(X[:, 0], [0, 0.5, 1]))


@pytest.mark.datasketches
def test_k_follows_the_librarys_own_bound():
    bound = load_datasketches().kll_doubles_sketch.get_normalized_rank_error
    for error in (0.3, 0.01, 0.001):
        assert bound(size_for(error), False) <= error / 2


@pytest.mark.parametrize("error", [0, 1, -0.1, np.nan, "0.1", None, True])
def test_a_bad_rank_error_is_refused(error):
    with pytest.raises(ValueError, match="rank_error must be"):
        Sketch(error)


def test_only_a_sketch_is_taken_as_one():
    with pytest.raises(ValueError, match="sketch must be"):
        Federation(split(X), sketch=0.01)


def serialised(n, k):
    sketch = load_datasketches().kll_doubles_sketch(k)
    sketch.update(np.random.default_rng(n).normal(size=n))
    return sketch.serialize()


@pytest.mark.parametrize("k", [8, 9, 51, 545])
@pytest.mark.datasketches
def test_every_sound_sketch_is_read(k):
    for n in [*range(40), k, k + 1, 3 * k, 1000, 100_000]:
        assert read_sketch(serialised(n, k), k).n == n


@pytest.mark.parametrize("n", [0, 1, 5, 200])
@pytest.mark.datasketches
def test_damaged_sketches_are_refused_or_harmless(n):
    data = serialised(n, 8)
    for damaged in [*(data[:end] for end in range(len(data))), data + bytes(8)]:
        with pytest.raises(ProtocolError):
            read_sketch(damaged, 8)
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            sketch = read_sketch(bytes(damaged), 8)
        except ProtocolError:
            continue
        merged = read_sketch(serialised(100, 8), 8)
        merged.merge(sketch)
        assert merged.n == 100 + n
        assert merged.get_min_value() <= merged.get_quantile(0.5) <= merged.get_max_value()


@pytest.mark.parametrize(
    "reply",
    [
        lambda: b"\xc1",
        lambda: to_bytes([]),
        lambda: to_bytes([(serialised(0, 545), -1)]),
        lambda: to_bytes([(serialised(1, 545)[:8] + struct.pack("<d", np.nan), 0)]),
    ],
    ids=["not-a-list", "no-columns", "negative-count", "nan"],
)
@pytest.mark.datasketches
def test_a_damaged_reply_names_its_client(monkeypatch, reply):
    monkeypatch.setattr(KllSketches, "run", lambda self, rows: reply())
    with pytest.raises(ProtocolError, match='"client-0" sent a damaged sketch'):
        Federation(split(X[:, :1]), privacy=Plain(), sketch=Sketch()).fit(RobustScaler())
