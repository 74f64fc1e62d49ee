"""Federated SGD under exact mechanisms."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter

from fedps import DisclosureWarning, Federation, Plain, Training
from tests.expected_warnings import DISCLOSURES
from tests.pooled import split
from tests.preprocessors.cases.logistic import converged, labelled

pytestmark = DISCLOSURES

X, Y = labelled(60, 3)


def trained(model, X=X, y=Y, weights=None, **training):
    fed = Federation(split(X, [20]), split(y, [20]), privacy=Plain(), allow_row_disclosure=True)
    return fed.fit(model, sample_weight=split(weights, [20]), training=Training(**training))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("activation", ["identity", "logistic", "relu", "tanh"])
def test_a_first_step_goes_where_scikit_learns_does(activation, classes):
    X, y = labelled(60, 3, classes)
    model = MLPClassifier((4, 3), activation, alpha=2, random_state=0)
    pooled = trained(model, X, y, steps=1, learning_rate=1e-12)
    # A large epsilon makes Adam's step grow with the gradient, and not only follow its sign.
    ours = trained(model.set_params(epsilon=100), X, y, steps=1, learning_rate=100)
    start = [weights.copy() for weights in pooled.coefs_ + pooled.intercepts_]
    reference = MLPClassifier((4, 3), activation, solver="sgd", alpha=2, momentum=0)
    reference.set_params(learning_rate_init=1).partial_fit(X, y, classes=np.unique(y))
    reference.coefs_, reference.intercepts_ = pooled.coefs_, pooled.intercepts_
    reference.partial_fit(X, y)
    ends = (fit.coefs_ + fit.intercepts_ for fit in (ours, reference))
    for before, own, theirs in zip(start, *ends, strict=True):
        np.testing.assert_allclose(own - before, theirs - before, rtol=0.01, atol=1e-6)


def test_with_no_hidden_layer_it_converges_to_the_weighted_logistic_fit():
    # scikit-learn 1.6 has no weights for this model, so FedPS refuses them there.
    takes_weights = has_fit_parameter(MLPClassifier(), "sample_weight")
    weights = 1.0 + np.arange(60) % 3 if takes_weights else None
    ours = trained(MLPClassifier((), alpha=1), sp.csr_array(X), Y, weights, steps=150)
    pooled = converged(LogisticRegression(), X, Y, weights)
    np.testing.assert_allclose(ours.predict_proba(X), pooled.predict_proba(X), atol=2e-3)


def test_the_callback_sees_each_steps_model():
    seen = {}
    last = trained(MLPClassifier(2), steps=3, sampling_rate=0.5, callback=seen.__setitem__)
    assert list(seen) == [1, 2, 3]
    assert (seen[3].predict_proba(X) == last.predict_proba(X)).all()
    assert (seen[1].predict_proba(X) != last.predict_proba(X)).any()


@pytest.mark.parametrize(
    ("model", "training", "message"),
    [
        (MLPClassifier(solver="lbfgs"), None, "solver='lbfgs'"),
        (MLPClassifier(early_stopping=True), None, "early_stopping"),
        (MLPClassifier((3, 0)), None, "hidden_layer_sizes"),
        (MLPClassifier(), {"steps": 3}, "must be a fedps.Training"),
        (StandardScaler(), Training(), "no model to train"),
    ],
)
def test_options_are_refused_before_any_message(model, training, message):
    fed = Federation([X], [Y], privacy=Plain(), allow_row_disclosure=True)
    with pytest.raises(ValueError, match=message):
        fed.fit(model, training=training)
    assert fed.ledger.rounds == 0


@pytest.mark.parametrize(
    "option", [{"steps": 0}, {"steps": 2.5}, {"clip": None}, {"share": True}, {"sampling_rate": 2}]
)
def test_a_bad_setting_is_named(option):
    with pytest.raises(ValueError, match=f"training's {next(iter(option))} must be"):
        Training(**option)


def test_options_with_no_effect_warn():
    with pytest.warns(UserWarning, match="max_iter has no effect"):
        trained(MLPClassifier(2, max_iter=5), steps=1)


def test_columns_that_overflow_the_sum_are_named():
    with pytest.raises(ValueError, match="Scale the columns"):
        trained(MLPClassifier(2, random_state=0), X * 1e200, steps=1)


def test_a_small_sample_warns_and_the_ledger_says_who_sees_what():
    fed = Federation(split(X, [20]), split(Y, [20]), allow_row_disclosure=True)
    with pytest.warns(DisclosureWarning, match="about 6 rows in each step"):
        fed.fit(MLPClassifier((2,)), training=Training(steps=2, sampling_rate=0.1))
    learned = {(entry.party, entry.learned[:24]) for entry in fed.ledger.fits[0].disclosures}
    assert {
        ("server", "the gradients of about 6"),
        ("all clients", "the weights at every ste"),
    } <= learned
