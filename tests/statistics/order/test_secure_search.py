"""Order statistics and extremes that show nothing but themselves."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MaxAbsScaler,
    MinMaxScaler,
    QuantileTransformer,
    RobustScaler,
    SplineTransformer,
)

from fedps import Federation, Masking, Rules, Sketch
from fedps.preprocessors import quantile
from fedps.protocol.requests import from_bytes, to_bytes
from fedps.statistics.order import extremes, secure_search
from fedps.statistics.order.intervals import keys_of
from privacy import ProtocolError, Refused, Vector
from privacy.comparison.roles import RoleHolder
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.mechanisms import EXACT
from tests.pooled import split
from tests.sites.support import Sites
from tests.statistics.asking import ask
from tests.statistics.order.test_order import tables
from tests.views import assert_same_view

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]

ask_masked = partial(ask, privacy=Masking())


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


@pytest.mark.slow
@pytest.mark.versions
@settings(max_examples=15)
@given(tables(), st.booleans(), st.lists(st.floats(0, 1), min_size=1, max_size=5))
def test_order_statistics_and_extremes_are_numpys(table, sparse, levels):
    X, cuts = table
    parts = split(sp.csr_array(X) if sparse else X, cuts)
    # Adding zero turns -0.0 into 0.0.
    expected = np.nanquantile(X, levels, axis=0, method="inverted_cdf") + 0.0
    assert_same_bits(ask_masked(parts, lambda t: t.quantiles(levels, "inverted_cdf")), expected)
    ends = np.array([np.nanmin(X, axis=0), np.nanmax(X, axis=0)]) + 0.0
    assert_same_bits(np.array(ask_masked(parts, lambda t: t.extremes())), ends)


@pytest.mark.slow
@settings(max_examples=15)
@given(tables(st.sampled_from([-1.5, -0.0, 0.0, 0.1, 7, np.nan])), st.data(), st.booleans())
def test_weights_and_stored_values_count_as_in_the_open_search(table, data, implicit_zeros):
    X, cuts = table
    weight = st.sampled_from([0, 1e-9, 0.3, 1, 5e8])
    weights = np.array(data.draw(st.lists(weight, min_size=len(X), max_size=len(X)).filter(any)))

    def quantiles(table):
        return table.quantiles(np.arange(5) / 4, "averaged_inverted_cdf", implicit_zeros)

    question = split(sp.csr_array(X), cuts), quantiles, split(weights, cuts)
    assert_same_bits(ask_masked(*question), ask(*question))


@pytest.mark.parametrize(
    ("name", "n_clients", "adversary"),
    [
        *((name, n, "passive") for name in sorted(EXACT) for n in (2, 3) if name != "committee"),
        ("committee", 5, "passive"),
        ("masking", 2, "active"),
        ("masking", 3, "active"),
    ],
)
def test_every_mechanism_gives_the_pooled_bits(name, n_clients, adversary):
    X = np.array([[-0.0, 3], [0, 2.5], [1, np.nan], [0, 2], [-1, 1]])
    fed = Federation(np.array_split(X, n_clients), privacy=EXACT[name], adversary=adversary)
    assert_same_bits(fed.fit(SimpleImputer(strategy="median")).statistics_, np.array([0, 2.25]))


def test_searches_that_go_in_turn_find_the_same(monkeypatch):
    monkeypatch.setattr(secure_search, "_MOST_COMPARISONS", 200)
    X, levels = np.random.default_rng(0).integers(-9, 9, (20, 3)), np.arange(6) / 5
    found = ask_masked(split(X), lambda t: t.quantiles(levels))
    np.testing.assert_array_equal(found, np.quantile(X, levels, axis=0))


def test_short_numbers_end_a_search_early():
    X = np.random.default_rng(0).normal(50, 9, (9, 1))
    rounds = []
    for values in (X > 50, X.round(1), X.astype(np.float32), X):
        fed = Federation(split(values.astype(float)))
        fed.fit(SimpleImputer(strategy="median"))
        rounds.append(fed.ledger.rounds)
    assert rounds == sorted(set(rounds)) and rounds[0] == 5


def test_a_sketch_keeps_its_rank_error_and_its_order():
    X, levels = np.random.default_rng(0).lognormal(0, 2, (500, 2)), np.arange(41) / 40
    X[:, 1] = X[:, 1].round()
    found = ask_masked(split(X), lambda t: t.quantiles(levels), sketch=Sketch(0.1))
    low, high = (np.quantile(X, (levels + error).clip(0, 1), axis=0) for error in (-0.1, 0.1))
    assert ((low <= found) & (found <= high)).all() and (np.diff(found, axis=0) >= 0).all()
    assert (found != np.quantile(X, levels, axis=0)).any()
    np.testing.assert_array_equal(found[[0, -1]], [X.min(axis=0), X.max(axis=0)])


# They agree in their extremes and quartiles, which lie at the even ranks, and in no other row.
ONE = np.array([0, 0, 1, 1, 16, 16, 256, 256, 4096.0])[:, None]
OTHER = np.array([4096, 4000, 0, 256, 100, 1, 16, 9, 0.5])[:, None]
LINEAR = {"quantile_method": "linear"} if hasattr(KBinsDiscretizer(), "quantile_method") else {}
FITS = {
    "median": lambda fed: fed.fit(SimpleImputer(strategy="median")),
    "robust": lambda fed: fed.fit(RobustScaler()),
    "bins": lambda fed: fed.fit(KBinsDiscretizer(2, encode="ordinal", **LINEAR)),
    "spline": lambda fed: fed.fit(SplineTransformer(3, knots="quantile")),
    "quantiles": lambda fed: fed.fit(QuantileTransformer(n_quantiles=3)),
}


def fitting(X, fit, **options):
    def run():
        federation = Federation(np.array_split(X, 3), record=True, **options)
        fit(federation)
        return federation

    return run


def assert_only_the_secure_search_hides(monkeypatch, fit, one, other):
    assert_same_view(fitting(one, fit), fitting(other, fit))
    with pytest.raises(AssertionError, match=r"differ|can tell the tables apart"):
        assert_same_view(fitting(one, fit, search="open"), fitting(other, fit, search="open"))

    def no_mask(holder, ticket):
        return Vector((ticket.block,), bytes(ticket.block.nbytes))

    monkeypatch.setattr(RoleHolder, "sigma", no_mask)
    with pytest.raises(AssertionError, match='"client-2" can tell the tables apart'):
        assert_same_view(fitting(one, fit), fitting(other, fit))


@pytest.mark.slow
@pytest.mark.parametrize("name", FITS)
def test_tables_with_the_same_quantiles_look_the_same(monkeypatch, name):
    assert_only_the_secure_search_hides(monkeypatch, FITS[name], ONE, OTHER)


@pytest.mark.slow
def test_descriptions_with_the_same_figures_look_the_same(monkeypatch):
    # The tails fall in one bin, and have the same sum and the same sum of squares.
    tails = [-11.0, -15, -16], [-12.0, -13, -17]
    one, other = (np.array([*tail, *[0] * 5, *[1] * 5, 9, 9, 9])[:, None] for tail in tails)
    assert_only_the_secure_search_hides(monkeypatch, lambda fed: fed.describe(), one, other)


@pytest.mark.parametrize("scaler", [MinMaxScaler(), MaxAbsScaler()], ids=str)
def test_extremes_do_not_show_how_near_another_client_is(monkeypatch, scaler):
    near, far = (np.array([0, 17, second, 0, 0, 0.0])[:, None] for second in (16.99, 2))

    def look_the_same(**options):
        assert_same_view(*(fitting(X, lambda fed: fed.fit(scaler), **options) for X in (near, far)))

    look_the_same()
    with pytest.raises(AssertionError, match=r"differ|can tell the tables apart"):
        look_the_same(search="open")
    monkeypatch.setattr(extremes, "flags", lambda raised, bits: raised.ravel().astype(int))
    with pytest.raises(AssertionError, match="can tell the tables apart"):
        look_the_same()


# Near 1e5, one level has parts of two floats, so an edge lies just above a guess's neighbour.
@pytest.mark.parametrize(
    "peak",
    [-1e12, 0.0, 0.5, 1.0, 3.25, np.nextafter(1, 2), np.pi, *(1e5 + np.spacing(1e5) * np.r_[1:4])],
)
def test_one_cancelled_flag_never_gives_a_wrong_extreme(peak):
    """Each raised flag of each level is zeroed in turn. The search then ends right, or fails."""
    rows = SimpleNamespace(
        site=SimpleNamespace(policy=SimpleNamespace(rules=Rules())),
        cached=lambda key, compute: keys_of(np.array([peak])),
    )
    totals = []

    def search(level=None, slot=None):
        totals.clear()

        def ask(query):
            total = query.local(rows)
            if len(totals) == level:
                total[slot] = 0
            totals.append(total)
            return total
            yield

        with pytest.raises(StopIteration) as finished:
            next(extremes._search_by_flags(SimpleNamespace(ask=ask, step="step"), 1, False))
        return finished.value.value[0]

    assert search() == peak
    raised = [(level, slot) for level, total in enumerate(totals) for slot in total.nonzero()[0]]
    for level, slot in raised:
        try:
            assert search(level, slot) == peak
        except ValueError as error:
            assert "Fit again" in str(error)


@pytest.mark.parametrize(
    "odd",
    [
        {"n_repeated": 0},
        {"n_repeated": 37},
        {"fan": 10**9, "n_repeated": -(10**9)},
        {"fan": -1},
        {"guesses": np.arange(1)},
        {"low": np.arange(2, dtype=np.int32)},
        {"high": np.full((2, 1), 99)},
        {"columns": np.zeros(2)},
        {"columns": np.zeros((2, 1), int)},
    ],
    ids=lambda odd: ",".join(odd),
)
def test_a_client_refuses_odd_thresholds_before_it_reads_its_rows(odd):
    """They would fail only where a peak is high enough, or outgrow the limit on a reply."""
    keys, ends = np.arange(2), np.full(2, 99)

    def received(columns=keys, low=keys, high=ends, fan=32, guesses=keys, n_repeated=36):
        fields = ((columns, low, high, fan), guesses), False, n_repeated
        return from_bytes(to_bytes(("fedps/peak-flags", *fields)), extremes.PeakFlags)

    assert received().length == 2 * 72
    with pytest.raises(ProtocolError, match="damaged message"):
        received(**odd)


def test_the_ledger_counts_only_the_values_on_which_quantiles_rest():
    X = np.column_stack([np.arange(40), np.arange(40) == 0])
    # Ranks 9, 10, 19, 20, 29 and 30. Equal quartiles fill all the ranks between them.
    for estimator, cells in ((SimpleImputer(strategy="median"), [2, 2]), (RobustScaler(), [6, 22])):
        fed = Federation(split(X))
        fed.fit(estimator)
        exposure = fed.ledger.fits[-1].exposure()
        assert exposure.readable[exposure.party == "server"].tolist() == cells


SITES = {name: f"x,z\n{k},1\n{k + 3},0\n{k + 6},1\n" for k, name in enumerate("abc")}


@pytest.mark.slow
def test_a_site_refuses_too_many_quantiles_and_says_how_many_would_do(tmp_path, monkeypatch):
    monkeypatch.setattr(quantile, "MAX_SECURE_QUANTILES", 7)

    def fit(sites, n_quantiles):
        recipe = f'[[steps]]\nuse = "QuantileTransformer"\nn_quantiles = {n_quantiles}\n'
        return sites.fit(recipe).fitted[0].quantiles_[:, 0].tolist()

    with pytest.raises(Refused, match=r"Use n_quantiles=3 or fewer, or put allow_open_search"):
        fit(Sites(tmp_path, SITES), 5)
    assert fit(Sites(tmp_path, SITES), 3) == [0, 4, 8]
    assert fit(Sites(tmp_path, SITES, "allow_open_search = true\n"), 5) == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("step", ["RobustScaler", "MinMaxScaler"])
def test_a_site_refuses_a_server_that_searches_openly_unasked(tmp_path, monkeypatch, step):
    monkeypatch.setattr("fedps.core.job.Context.search", "open")
    with pytest.raises(Refused, match="an open search shows"):
        Sites(tmp_path, SITES).fit(f'[[steps]]\nuse = "{step}"\n')
