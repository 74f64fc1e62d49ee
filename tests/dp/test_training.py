"""DP-SGD: what one row can do to a step, what the steps cost, and what they learn."""

import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fedps
from fedps import BudgetExceeded, DifferentialPrivacy, Federation, Plain, Training
from fedps.core.names import name_of
from fedps.core.training import Network, n_outputs
from fedps.dp import schedule
from fedps.dp.gradients import ClippedGradients
from fedps_experiments.benchmarks.private_training import pld_epsilon
from privacy.noise import budget
from tests.dp import support
from tests.dp.test_sensitivity import WIDTH, one_row, rows_of
from tests.preprocessors.cases.logistic import converged, labelled

X, Y = labelled(600, 3)
DECLARED = {"bounds": (-5, 5), "target_classes": [0, 1]}


def step_of(hidden, classes, activation="relu", size=1.0, clip=1.0):
    widths = (WIDTH, *hidden, n_outputs(classes))
    network = Network(widths, tuple(map(name_of, classes)), np.ones(len(classes)), activation)
    weights = size * np.random.default_rng(0).normal(size=network.size)
    return ClippedGradients(1.0, network, weights.astype(np.float32), clip)


STEPS = {
    "linear": step_of((), [0, 5]),
    "relu": step_of((7, 4), [0, 5, "a"]),
    "tanh, in float64": step_of((513,), [5, 0.3], "tanh"),
    "huge weights": step_of((3,), [0, 5, "a"], "logistic", size=1e37),
    "weights of NaN": step_of((3,), [0, 5], size=math.nan),
    "tiny clip": step_of((3,), [0, 5], clip=1e-300),
    "clip of 0": step_of((3,), [0, 5], clip=0.0),
    "negative clip": step_of((3,), [0, 5], clip=-1.0),
}


def moved(step, table, row, place=0):
    before = step.local(rows_of(table))
    return np.linalg.norm(step.local(rows_of([*table[:place], row, *table[place:]])) - before)


@pytest.mark.parametrize("name", STEPS)
@settings(max_examples=15)
@given(table=st.lists(one_row, max_size=3), row=one_row)
@example(table=[[1.0, 2.0, 5.0]], row=[math.inf, -1e308, 0.0])
@example(table=[[1.0, 2.0, 5.0]], row=[3e38, 1e-45, 0.0])
@example(table=[[1.0, 2.0, 5.0]], row=[1e19, math.nan, 5.0])
@example(table=[[1.0, 2.0, 5.0]], row=["a", None, 0])
def test_no_odd_row_moves_a_step_by_more_than_its_sensitivity(name, table, row):
    assert moved(STEPS[name], table, row) <= STEPS[name].sensitivity


def test_a_row_moves_a_large_sum_alike_wherever_it_falls():
    """It shifts all later rows across the blocks of the matrix products."""
    rng, step = np.random.default_rng(1), step_of((40, 20), [0, 5], clip=1e-3)
    table = np.column_stack([rng.normal(size=(700, WIDTH)), rng.choice([0, 5], 700)]).tolist()
    for place in (0, 511, 700):
        worst = max(moved(step, table, [30.0, -9.0, label], place) for label in (0.0, 5.0))
        assert 0.98 < worst / step.sensitivity <= 1


@pytest.mark.parametrize("classes", [[0, 5], [0, 5, 7]], ids=len)
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_step_sums_each_rows_clipped_gradient(activation, classes):
    step, rng = step_of((4,), classes, activation, clip=2.0), np.random.default_rng(2)
    cells, codes = rng.normal(size=(30, WIDTH)), np.arange(30) % len(classes)
    activate = np.tanh if activation == "tanh" else lambda z: np.maximum(z, 0)

    def losses(weights):
        first, last = step.network.layers(weights)
        logits = activate(cells @ first[:-1] + first[-1]) @ last[:-1] + last[-1]
        chances = softmax(logits, axis=1) if len(classes) > 2 else expit(logits * [-1, 1])
        return -np.log(chances[np.arange(30), codes])

    nudges = 1e-6 * np.eye(step.length)
    slopes = np.array([losses(step.weights + h) - losses(step.weights - h) for h in nudges]) / 2e-6
    norms = np.linalg.norm(slopes, axis=0)
    assert norms.min() < 2 < norms.max()
    total = step.local(rows_of(np.column_stack([cells, np.take(classes, codes)]).tolist()))
    np.testing.assert_allclose(total * 2 / step.unit, slopes @ np.minimum(1, 2 / norms), atol=0.03)


def test_with_next_to_no_noise_or_clipping_it_finds_the_pooled_model():
    model = LogisticRegression(C=0.1, class_weight={1: 2})
    training = Training(steps=150, sampling_rate=1, clip=10)
    ours = support.federation(X, Y, n_clients=1, **DECLARED).fit(model, training=training)
    np.testing.assert_allclose(ours.coef_, converged(model, X, Y).coef_, atol=0.01)


@pytest.mark.parametrize(("epsilon", "n_rows"), [(1, 600), (1, 30_000), (8, 600)])
def test_epsilon_is_at_most_a_fifth_above_the_tightest(epsilon, n_rows):
    rows = np.arange(n_rows) % len(X)
    fed = support.federation(X[rows], Y[rows], epsilon, n_clients=1, **DECLARED)
    fed.fit(make_pipeline(StandardScaler(), LogisticRegression()))
    assert 0.999 * epsilon < fed.ledger.epsilon <= epsilon
    assert 1 <= fed.ledger.epsilon / pld_epsilon(fed.ledger.fits[0], 1e-6) <= 1.2


def test_clients_refuse_the_step_after_the_last_that_was_planned(monkeypatch):
    planned, taken = schedule.Schedule, []
    monkeypatch.setattr(schedule, "Schedule", lambda steps, *rest: planned(2 * steps, *rest))
    fed = support.federation(X, Y, 1, **DECLARED)
    training = Training(steps=12, sampling_rate=0.2, callback=lambda step, _: taken.append(step))
    with pytest.raises(BudgetExceeded, match='client "client-0"'):
        # With no intercept, nothing is set aside for calibration.
        fed.fit(LogisticRegression(fit_intercept=False), training=training)
    assert taken[-1] == 12


def test_preprocessing_training_and_a_score_share_one_budget(tmp_path):
    fed = support.federation(X, Y, 1, over=fedps.Masking(), **DECLARED)
    recipe = make_pipeline(StandardScaler(), MLPClassifier((4,)))
    model = fed.fit(recipe, budget_share=0.9, training=Training(10, 0.3, share=0.5))
    costs = fed.ledger.to_frame().groupby("step").rho.sum()
    cap = budget.rho_at(22, 1, 1e-6)
    assert costs[costs > 0].tolist() == pytest.approx([0.45 * cap] * 2)
    assert 0 <= fed.score(model) <= 1
    assert fed.ledger.epsilon == pytest.approx(1)
    with pytest.raises(BudgetExceeded):
        fed.fit(StandardScaler())
    fedps.save(model, tmp_path / "model.json")
    assert (fedps.load(tmp_path / "model.json").predict_proba(X) == model.predict_proba(X)).all()


@pytest.mark.parametrize("model", [LogisticRegression(class_weight="balanced"), MLPClassifier(3)])
def test_odd_cells_and_heavy_noise_never_stop_training(model):
    odd, labels = X[:20].astype(object), Y[:20].astype(object)
    odd[:6, 0] = labels[3:9] = [np.inf, -1e308, "?", None, -5, np.nan]
    privacy = DifferentialPrivacy(0.1, over=Plain(), **DECLARED)
    fed = Federation([odd, X[:0]], [labels, Y[:0]], privacy=privacy)
    assert np.isfinite(fed.fit(model, training=Training(5)).predict_proba(X)).all()


@pytest.mark.parametrize(
    ("declared", "training", "message"),
    [({"bounds": (-5, 5)}, None, "target_classes"), (DECLARED, Training(share=1), "share=1")],
)
def test_what_cannot_train_costs_nothing(declared, training, message):
    fed = support.federation(X, Y, 1, **declared)
    with pytest.raises(ValueError, match=message):
        fed.fit(make_pipeline(StandardScaler(), LogisticRegression()), training=training)
    assert fed.ledger.epsilon == 0


def test_columns_that_are_declared_wide_and_not_scaled_warn():
    fed = support.federation(X, Y, 1, bounds={1: (0, 9000)}, target_classes=[0, 1])
    with pytest.warns(UserWarning, match="column 1 .* scaler"):
        fed.fit(LogisticRegression(), training=Training(2))
