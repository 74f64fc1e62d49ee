"""Private models on real labels: rare, misdeclared or huge. Tolerances are many deviations wide."""

import warnings

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.feature_selection import SelectKBest, chi2, f_classif, f_regression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

from fedps import DifferentialPrivacy, Federation, Plain, Training
from fedps.dp.calibration import Calibration, ClassResiduals, Reliability
from fedps.protocol.steps import done
from tests.dp import support
from tests.dp.test_sensitivity import one_row
from tests.dp.test_training import STEPS, moved

DECLARED = {"n_clients": 1, "bounds": (-6, 6), "target_classes": [0, 1]}
SHORT = Training(steps=40)


def table(n_rows, bias, slope=1.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 8))
    chances = expit(slope * X[:, :2].sum(axis=1) + bias)
    return X, (rng.random(n_rows) < chances).astype(int), chances


@pytest.mark.parametrize("name", ["linear", "relu", "huge weights", "weights of NaN"])
@settings(max_examples=10)
@given(rows=st.lists(one_row, max_size=3), row=one_row)
@example(rows=[[1.0, 2.0, 5.0]], row=[1e6, -1e6, 0.0])
@example(rows=[[1.0, 2.0, 5.0]], row=[1e6, -1e6, 5.0])
@example(rows=[], row=[np.inf, 3e38, 5.0])
def test_no_row_moves_a_calibration_by_more_than_its_sensitivity(name, rows, row):
    model = STEPS[name].network, STEPS[name].weights
    for query in (ClassResiduals(*model), Reliability(*model, -3.0), Reliability(*model, np.nan)):
        assert moved(query, rows, row) <= query.sensitivity


@pytest.mark.parametrize("model", [LogisticRegression(), MLPClassifier((4,), random_state=0)])
def test_rare_positives_are_predicted_at_their_rate(model):
    """The benchmark has ε = 1. Here a factor of 1.3 is over ten deviations of the noise."""
    X, y, _ = table(20_000, -5.2)
    assert 0.013 < y.mean() < 0.017
    fitted = support.federation(X, y, 12, **DECLARED).fit(model, training=SHORT)
    predicted = fitted.predict_proba(X)[:, 1]
    assert 1 / 1.3 < predicted.mean() / y.mean() < 1.3
    assert log_loss(y, predicted) < log_loss(y, np.full(len(y), y.mean()))


def test_clipping_does_not_make_a_model_too_sure(monkeypatch):
    X, y, chances = table(6000, 0, slope=0.5)

    def excess_loss():
        training = Training(steps=40, sampling_rate=1, clip=0.1)
        fitted = support.federation(X, y, **DECLARED).fit(LogisticRegression(), training=training)
        return log_loss(y, fitted.predict_proba(X)) - log_loss(y, chances)

    assert excess_loss() < 0.005
    monkeypatch.setattr(Calibration, "apply", lambda _, weights: done(weights))
    assert excess_loss() > 0.05


def test_each_of_several_classes_is_predicted_at_its_rate():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 3))
    chances = softmax(X + np.array([0, -2, -4]), axis=1)
    y = (rng.random((len(X), 1)) > chances.cumsum(axis=1)).sum(axis=1)
    fed = support.federation(X, y, **DECLARED | {"target_classes": [0, 1, 2]})
    fitted = fed.fit(LogisticRegression(), training=Training(steps=40, sampling_rate=1))
    np.testing.assert_allclose(fitted.predict_proba(X).mean(0), np.bincount(y) / len(y), rtol=0.1)


X, Y, _ = table(1500, 0, slope=3)


@pytest.mark.parametrize("model", [LogisticRegression(), MLPClassifier((4,))])
def test_classes_that_no_row_has_are_an_error(model):
    with pytest.raises(ValueError, match=r"outside the classes 0, 1, .* target_classes"):
        support.federation(X, Y + 2, 1, **DECLARED).fit(model)
    mended = support.federation(X, Y + 2, 50, **DECLARED | {"target_classes": [2, 3]})
    assert mended.fit(model, training=SHORT).score(X, Y + 2) > 0.75


@pytest.mark.parametrize("hold", [np.array, list, lambda y: pa.array([*y[:-1], None])])
def test_labels_that_floats_cannot_tell_apart_are_two_classes(hold):
    y = (Y + 2**53).tolist()
    privacy = DifferentialPrivacy(1e6, target_classes=[2**53, 2**53 + 1], over=Plain())
    fed = Federation([X], [hold(y)], privacy=privacy)
    fitted = fed.fit(LogisticRegression(), budget_share=0.5, training=Training(steps=15))
    right = np.mean(fitted.predict(X) == np.array(y))
    assert right > 0.8
    assert fed.score(fitted) == pytest.approx(right, abs=0.005)


@pytest.mark.parametrize("score", [f_classif, f_regression, chi2])
def test_columns_of_noise_seldom_have_small_p_values(score):
    """Five of a hundred are due. All share the noise in the counts, so the limit is wide."""
    noise = np.random.default_rng(0).poisson(1, size=(len(Y), 100)).clip(0, 5)
    declared = {"bounds": (0, 5), "target_classes": [0, 1], "target_bounds": (0, 1)}
    small = [
        support.federation(noise, Y, 1, 1, **declared).fit(SelectKBest(score)).pvalues_ < 0.05
        for _ in range(7)
    ]
    assert np.median(np.mean(small, axis=1)) < 0.3


@pytest.mark.parametrize("training", [Training(steps=3), Training(steps=3, sampling_rate=0.1)])
def test_a_first_training_at_a_tiny_epsilon_runs(training):
    fed = support.federation(X, Y, 0.001, **DECLARED)
    assert np.isfinite(fed.fit(LogisticRegression(), training=training).coef_).all()
    assert fed.ledger.epsilon == pytest.approx(0.001)


def test_a_typed_default_learning_rate_says_what_is_used():
    def first_step(model, **settings):
        seen = []
        training = Training(3, 1, callback=lambda _, m: seen.append(m.coefs_[0]), **settings)
        support.federation(X, Y, **DECLARED).fit(model, training=training)
        return np.abs(seen[0]).max()

    typed = MLPClassifier((), learning_rate_init=0.001)
    with pytest.warns(UserWarning, match=r"learning rate of 0\.1, .* fedps\.Training"):
        assert first_step(typed) == pytest.approx(0.1, rel=1e-3)
    with warnings.catch_warnings(action="error"):
        assert first_step(typed, learning_rate=0.001) == pytest.approx(0.001, rel=1e-3)
        first_step(MLPClassifier(()))
