"""What the descents cost, and what they show."""

import warnings

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.preprocessing import KBinsDiscretizer, MinMaxScaler, QuantileTransformer, RobustScaler

from fedps import DisclosureWarning, Federation, Sketch
from fedps.core.table import Table
from fedps.sklearn_compat.versions import SKLEARN
from fedps.statistics.order.intervals import Intervals
from tests.expected_warnings import DEGENERATE_COLUMNS
from tests.pooled import assert_close, split

pytestmark = DEGENERATE_COLUMNS


def test_quantiles_that_list_the_rows_warn_before_they_are_found():
    fed = Federation(split(np.random.default_rng(0).normal(size=(800, 1))))
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(DisclosureWarning, match="column 0"),
    ):
        fed.fit(QuantileTransformer(n_quantiles=800))
    assert fed.ledger.rounds == (2 if SKLEARN >= (1, 10) else 3)
    with warnings.catch_warnings(action="error"):
        fed.fit(QuantileTransformer(n_quantiles=100))


@pytest.mark.parametrize(
    ("estimator", "search", "shown"),
    [
        (MinMaxScaler(), "secure", "minimum and maximum; each is some person's own value"),
        (MinMaxScaler(), "open", "whether every client with a value holds the extreme"),
        (RobustScaler(), "secure", "values on which each quantile rests"),
        (RobustScaler(), "open", "histogram of each column"),
        (KBinsDiscretizer(strategy="kmeans"), "secure", "can show a single row's value"),
    ],
)
def test_the_ledger_says_what_was_shown(estimator, search, shown):
    fed = Federation(split(np.random.default_rng(0).normal(size=(100, 1))), search=search)
    fed.fit(estimator)
    assert fed.ledger.to_frame().learned.str.contains(shown).any()


def test_thresholds_show_nothing_of_the_rows_between_the_extremes(monkeypatch):
    seen, ask = [], Table.ask

    def recording(self, query, rho=None):
        total = yield from ask(self, query, rho)
        seen.append((total != 0).tolist())
        return total

    monkeypatch.setattr(Table, "ask", recording)
    views = []
    for inner in ([1e-9, -5.0, 77.0], [3.0, 3.0, 3.0]):
        Federation([np.array([[-1e12], [1e12]]), np.array(inner)[:, None]]).fit(MinMaxScaler())
        views.append(seen[:])
        seen.clear()
    assert views[0] == views[1]


def probe_total(intervals, held_keys):
    """The sum of the probes of clients that each hold these first and last keys."""
    slots = [intervals.probe(np.array([True]), *np.array(keys)[:, None]) for keys in held_keys]
    numbers = [[int.from_bytes(slot, "little") for slot in own.ravel().tolist()] for own in slots]
    return np.array([sum(column) % 2**128 for column in zip(*numbers, strict=True)], dtype=object)


def test_a_probe_gives_a_value_only_if_it_is_the_only_one():
    intervals = Intervals.everything(1)
    for _ in range(200):
        single, keys = intervals.read_probes(probe_total(intervals, [(2**62, 2**62)] * 3))
        assert (single[0], keys[0]) == (True, 2**62)
        for held in ([(0, 0), (2**62, 2**62)], [(5, 5), (6, 6)], [(5, 6)]):
            assert not intervals.read_probes(probe_total(intervals, held))[0][0]


def test_probes_do_not_follow_a_seed():
    intervals, totals = Intervals.everything(1), []
    for _ in range(2):
        np.random.seed(0)
        totals.append(probe_total(intervals, [(5, 5)])[0])
    assert totals[0] != totals[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "sketch", "search", "rounds", "bytes_up"),
    [
        (MinMaxScaler(), None, "secure", 9, 40_000),
        (MinMaxScaler(), None, "open", 9, 40_000),
        (RobustScaler(), None, "secure", 15, 3_000_000),
        (RobustScaler(), None, "open", 9, 60_000),
        (RobustScaler(), Sketch(0.01), "open", 6, 60_000),
    ],
)
def test_costs_on_cover(cover, estimator, sketch, search, rounds, bytes_up):
    fed = Federation(np.array_split(cover, 30), sketch=sketch, search=search)
    fitted = fed.fit(estimator)
    assert fed.ledger.rounds <= rounds
    assert max(fed.ledger.bytes_up.values()) <= bytes_up
    if sketch is None:
        assert_close(fitted, estimator.fit(cover), tolerance=0)


@pytest.mark.slow
def test_kmeans_on_cover_takes_the_rounds_of_its_slowest_column(cover):
    fed = Federation(np.array_split(cover, 30))
    fitted = fed.fit(KBinsDiscretizer(strategy="kmeans"))
    steps = []
    # The other columns are indicators, which settle at once.
    for column, edges in zip(cover.T[:10], fitted.bin_edges_, strict=False):
        even = np.linspace(column.min(), column.max(), 6)
        pooled = KMeans(5, init=(even[1:] + even[:-1])[:, None] / 2).fit(column[:, None])
        centres = np.sort(pooled.cluster_centers_[:, 0])
        np.testing.assert_allclose(edges[1:-1], (centres[1:] + centres[:-1]) / 2, rtol=1e-9)
        steps.append(pooled.n_iter_)
    assert fed.ledger.rounds <= max(steps) + 12
