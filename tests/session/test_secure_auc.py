"""AUC by secure comparison: its value, its bound, and what its totals show."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fedps import Federation
from fedps.protocol.policy import Policy
from fedps.statistics import auc
from privacy import Refused, Vector
from privacy.comparison.roles import RoleHolder
from tests.mechanisms import EXACT
from tests.views import assert_same_view

# Log-odds and labels. Both tables have two positives, and four of their six pairs in order.
ONE = np.array([-2.0, -1, 0.5, 1, 3]), np.array([0, 1, 0, 0, 1])
OTHER = np.array([-4.0, 0, 1.5, 2, 6]), np.array([0, 0, 1, 1, 0])


def model_of(n_classes):
    """Its input is its log-odds."""
    width = 1 if n_classes == 2 else n_classes
    model = LogisticRegression().fit(np.eye(n_classes, width), range(n_classes))
    model.coef_, model.intercept_ = np.eye(width), np.zeros(width)
    return model


def scored(logits, y, n_clients=3, **options):
    """The AUC, scikit-learn's, and the federation."""
    X, model = logits.reshape(len(y), -1), model_of(y.max() + 1)
    federation = Federation(np.array_split(X, n_clients), np.array_split(y, n_clients), **options)
    p = model.predict_proba(X)
    expected = roc_auc_score(y, p[:, 1] if p.shape[1] == 2 else p, multi_class="ovr")
    return federation.score(model, metric="auc"), expected, federation


def noisy_logits(n_rows):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=n_rows)
    return rng.normal(y, 1), y


@given(st.lists(st.floats(0, 1), min_size=1), st.sampled_from(auc.GRIDS))
def test_bins_keep_the_order_of_probabilities(probabilities, n_bins):
    bins = auc.bins_of(np.sort([0.0, *probabilities, 1.0]), n_bins)
    assert (np.diff(bins) >= 0).all()
    assert bins[0] >= 0 and bins[-1] == n_bins - 1


SHAPES = {
    "ordinary": lambda z: z,
    "rare outcome": lambda z: z - 6,
    "near 0": lambda z: 20 * z - 200,
    "near 1": lambda z: 3 * z + 22,
    "saturated": lambda z: 40 * z,
    "few values": np.round,
    "constant": np.zeros_like,
    "one heavy tie": lambda z: np.maximum(z, 0),
}


QUICK = ("ordinary", "few values", "constant")


@pytest.mark.parametrize(
    "shape",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in SHAPES],
)
def test_auc_is_within_the_tolerance_with_no_warning(shape):
    logits, y = noisy_logits(1000)
    found, expected, _ = scored(SHAPES[shape](logits), y)
    assert found == pytest.approx(expected, abs=auc.TOLERANCE)


def test_true_ties_need_no_fine_grid_but_near_ties_are_not_taken_for_them(monkeypatch):
    monkeypatch.setattr(auc, "GRIDS", auc.GRIDS[:2])
    y = np.array([0, 1, 0, 1])
    assert scored(np.array([1.0, 1, 2, 2]), y)[2].ledger.rounds == 12
    with pytest.warns(UserWarning, match=r"off by up to 0\.2"):
        scored(np.array([1.0, 1, 2, 2 + 1e-14]), y)


def test_classes_of_unequal_sizes_count_alike():
    rng = np.random.default_rng(0)
    y = rng.choice(3, 60, p=[0.1, 0.3, 0.6])
    found, expected, _ = scored(rng.normal(np.eye(3)[y], 1), y)
    assert found == pytest.approx(expected, abs=auc.TOLERANCE)
    assert scored(np.eye(3)[y], y)[0] == 1
    assert scored(-np.eye(3)[y], y)[0] == 0


@pytest.mark.slow
def test_past_the_finest_grid_the_bound_is_reported():
    logits, y = noisy_logits(200)
    with pytest.warns(UserWarning, match=r'off by up to 0\.05.*search="open"'):
        found, expected, federation = scored(1 + logits / 4000, y)
    assert found == pytest.approx(expected, abs=0.05)
    assert "off by up to 0.05" in str(federation.ledger)
    assert scored(1 + logits / 4000, y, search="open")[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        *({"privacy": EXACT[name]} for name in sorted(set(EXACT) - {"plain"})),
        {"n_clients": 2},
        {"n_clients": 2, "adversary": "active"},
        {"n_clients": 6, "adversary": "active"},
    ],
)
def test_every_setting_gives_five_decimals_and_shows_no_cell(options):
    found, _, federation = scored(*ONE, **options)
    assert found == 0.66667
    assert not federation.ledger.fits[-1].readings


def test_a_class_without_rows_is_named():
    federation = Federation([np.ones((2, 1))] * 3, [np.zeros(2, int)] * 3)
    with pytest.raises(ValueError, match="a row of each class"):
        federation.score(model_of(2), metric="auc")


def test_a_default_site_scores_securely_and_refuses_the_open_search(monkeypatch):
    def as_at_a_site(*arguments, **options):
        return Policy(*arguments, **options | {"allow_open_search": False})

    monkeypatch.setattr("fedps.federation.Policy", as_at_a_site)
    assert scored(*ONE)[0] == 0.66667
    with pytest.raises(Refused, match=r'an open search shows .* search = "secure"'):
        scored(*ONE, search="open")


def views(**options):
    return [lambda own=own: scored(*own, record=True, **options)[2] for own in (ONE, OTHER)]


@pytest.mark.slow
def test_tables_with_the_same_auc_look_the_same():
    assert_same_view(*views())


def test_the_open_search_tells_them_apart():
    with pytest.raises(AssertionError, match=r"can tell the tables apart|lengths differ"):
        assert_same_view(*views(search="open"))


@pytest.mark.slow
def test_the_loss_of_one_mask_tells_them_apart(monkeypatch):
    def nothing(holder, ticket):
        return Vector((ticket.block,), bytes(ticket.block.nbytes))

    monkeypatch.setattr(RoleHolder, "sigma", nothing)
    with pytest.raises(AssertionError, match='"client-2" can tell the tables apart'):
        assert_same_view(*views())
