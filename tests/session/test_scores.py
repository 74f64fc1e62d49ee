"""Federation.score, against sklearn.metrics on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import BayesianRidge, LinearRegression, LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fedps
from fedps.core.predictions import forward
from fedps.statistics.scores import AUC_TOLERANCE
from tests.mechanisms import EXACT
from tests.pooled import split
from tests.preprocessors.cases.logistic import labelled

FOR_CLASSES = ["accuracy", "balanced_accuracy", "auc", "log_loss"]
pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:Stochastic Optimizer", "ignore::fedps.DisclosureWarning"
)


def pooled(model, X, y, metric):
    if metric in ("auc", "log_loss"):
        p = model.predict_proba(X)
        if metric == "log_loss":
            return metrics.log_loss(y, p, labels=model.classes_)
        return metrics.roc_auc_score(y, p[:, 1] if p.shape[1] == 2 else p, multi_class="ovr")
    name = "root_mean_squared_error" if metric == "rmse" else f"{metric}_score"
    return getattr(metrics, name)(y, model.predict(X))


def federation(X, y, privacy=None, **options):
    return fedps.Federation(split(X), split(y), privacy=privacy or fedps.Plain(), **options)


def noisy(X, y, epsilon=1e10, **declared):
    return federation(X, y, fedps.DifferentialPrivacy(epsilon, over=fedps.Plain(), **declared))


def records(n_rows, classes, seed=0):
    X, y = labelled(n_rows, 3, classes, seed)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.where(X[:, 2] > 0, "u", "v")})
    frame.loc[::7, "a"] = np.nan
    return frame, np.array(["no", "yes", "maybe"])[y]


def classifier(classes):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer((numbers, ["a", "b"]), (OneHotEncoder(), ["c"]))
    return federation(*records(90, classes)).fit(make_pipeline(columns, LogisticRegression()))


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifiers_metrics(classes):
    model, own, (X, y) = classifier(classes), records(90, classes), records(2000, classes, 1)
    for metric in FOR_CLASSES:
        found = federation(*own).score(model, metric=metric)
        assert found == pytest.approx(pooled(model, *own, metric), abs=1e-12)
        found = federation(*own).score(model, split(X[["c", "b", "a"]]), split(y), metric=metric)
        expected = pooled(model, X, y, metric)
        assert found == pytest.approx(expected, abs=AUC_TOLERANCE if metric == "auc" else 1e-12)
        assert noisy(X, y).score(model, metric=metric) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("model", "targets"), [(Ridge(), 2), (LinearRegression(), 1), (BayesianRidge(), 1)], ids=repr
)
def test_a_regressors_metrics(model, targets):
    X = labelled(300, 5)[0]
    X, y = X[:, :3], (X[:, :targets] + X[:, 3 : 3 + targets] * [1, 3][:targets] + 50).squeeze()
    model = federation(X, y).fit(model)
    for metric in ("rmse", "r2"):
        expected, rows = pooled(model, X, y + 1, metric), sp.csr_array(X)
        assert federation(rows, y + 1).score(model, metric=metric) == pytest.approx(expected)
        private = noisy(X, y + 1, target_bounds=(0, 100))
        assert private.score(model, metric=metric) == pytest.approx(expected, abs=2e-3)
    assert federation(X, 0 * y).score(model, metric="r2") == pooled(model, X, 0 * y, "r2")


@pytest.mark.slow
def test_exact_mechanisms_give_the_same_bits():
    model, rows = classifier(2), records(12, 2)
    for metric in ("auc", "log_loss"):
        federations = [federation(*rows, each, search="open") for each in EXACT.values()]
        assert len({each.score(model, metric=metric) for each in federations}) == 1


@pytest.mark.slow
@given(
    rows=st.lists(
        st.tuples(st.sampled_from([-900, -40, 0, 1e-15, 1, 900]) | st.floats(-9, 9), st.booleans())
    )
)
def test_auc_with_ties_and_near_ties(rows):
    model = LogisticRegression().fit([[0], [1]], [False, True])
    model.coef_[:], model.intercept_[:] = 1, 0
    X, y = map(np.array, zip((0.0, False), (0.0, True), *rows, strict=True))
    found = federation(X[:, None], y).score(model, metric="auc")
    assert found == pytest.approx(pooled(model, X[:, None], y, "auc"), abs=1e-12)


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic", "identity"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_network_predicts_as_scikit_learn_does(activation, classes):
    X, y = labelled(50, 3, classes)
    model = MLPClassifier((5, 4), activation=activation, max_iter=3, random_state=0).fit(X, y)
    np.testing.assert_allclose(forward(model, X, True), model.predict_proba(X), rtol=1e-12)
    np.testing.assert_array_equal(forward(model, X, False)[:, 0], model.predict(X))


def test_labels_that_the_model_does_not_know():
    model, (X, y) = classifier(2), records(60, 3)
    y[:2] = "never"
    for metric in ("accuracy", "balanced_accuracy"):
        expected = pooled(model, X, y, metric)
        assert federation(X, y).score(model, metric=metric) == pytest.approx(expected)
    for labels, metric, problem in [
        (y, "auc", "a label outside"),
        (y, "log_loss", "a label outside"),
        (
            np.arange(60) % 2,
            "accuracy",
            'client "client-.*outside the model\'s classes, "no", "yes"',
        ),
        (np.full(60, "never"), "accuracy", 'only labels outside the model\'s classes, "no", "yes"'),
        (np.full(60, "no"), "auc", "a row of each class"),
        (np.where(y == "no", None, y), "accuracy", "missing labels"),
    ]:
        with pytest.raises(ValueError, match=problem):
            federation(X, labels).score(model, metric=metric)


def test_refusals_come_before_any_message():
    X, y = labelled(20, 2)
    fed, model = federation(X, y), LogisticRegression().fit(X, y)
    for fitted, options, problem in [
        (model, {"metric": "f1"}, "metric must be one of"),
        (model, {"metric": "r2"}, 'has no "r2"'),
        (Ridge().fit(X, y), {}, '"rmse", "r2"'),
        (StandardScaler().fit(X), {}, "has no score"),
        (LogisticRegression(), {}, "not fitted"),
        (model, {"parts": split(X)}, "need their labels"),
        (model, {"parts": [X], "y": [y]}, "1 entries, for 4 clients"),
        (model, {"budget_share": 0.5}, "needs privacy="),
    ]:
        with pytest.raises(ValueError, match=problem):
            fed.score(fitted, **options)
    assert fed.ledger.rounds == 0


def test_a_fit_that_stays_with_the_clients():
    X, y = labelled(40, 3)
    X[::5, 0] = np.nan
    recipe = make_pipeline(KNNImputer(), LogisticRegression(tol=1e-10))
    fed = federation(X, y, allow_row_disclosure=True)
    found = fed.score(fed.fit(recipe), metric="log_loss")
    assert found == pytest.approx(pooled(recipe.fit(X, y), X, y, "log_loss"))


class Sign(ClassifierMixin, BaseEstimator):
    def predict(self, X):
        if (np.asarray(X) > 100).any():
            raise ValueError("too large")
        return self.classes_[(np.asarray(X)[:, 0] > 0).astype(int)]


class RowWiseSign(Sign):
    pass


for kind in (Sign, RowWiseSign):
    fedps.fits(kind, row_wise=kind is RowWiseSign)(lambda *_: {"classes_": np.array(["-", "+"])})


def test_a_model_of_ones_own_needs_to_be_row_wise_under_dp():
    X, y = np.array([[1.0], [-1], [2], [-2]]), np.array(list("+-++"))
    model, row_wise = (federation(X, y).fit(kind()) for kind in (Sign, RowWiseSign))
    assert federation(X, y).score(model) == 0.75
    with pytest.raises(ValueError, match="row_wise=True"):
        noisy(X, y).score(model)
    X[0] = 1000
    assert noisy(X, y).score(row_wise) == pytest.approx(0.5, abs=1e-3)


def test_new_rows_share_a_second_budget(recwarn):
    X, y = labelled(400, 2)
    model, new = LogisticRegression().fit(X, y), (split(X[:200] + 0.01), split(y[:200]))
    privacy = fedps.DifferentialPrivacy(1, bounds=(-5, 5))
    fed = fedps.Federation(own := split(X), split(y), privacy=privacy)
    fed.fit(StandardScaler(), budget_share=0.75)
    spent = fed.ledger.epsilon
    fed.score(model, *new, budget_share=0.75)
    assert fed.ledger.test_epsilon == pytest.approx(spent) and fed.ledger.epsilon == spent
    with pytest.raises(fedps.BudgetExceeded, match=r"more than the 0\.25"):
        fed.score(model, *new, budget_share=0.5)
    fed.score(model, *new, metric="auc")
    fed.score(model)
    assert (fed.ledger.epsilon, fed.ledger.test_epsilon) == pytest.approx((1, 1))
    assert "ε = 1, and apart from that ε = 1 on new rows" in str(fed.ledger)
    rounds = fed.ledger.rounds
    for rows, advice in [((), "Leave some over"), ((own, split(y)), "Leave"), (new, "each score")]:
        with pytest.raises(fedps.BudgetExceeded, match=advice):
            fed.score(model, *rows)
    assert fed.ledger.rounds == rounds


def test_noise_that_hides_a_score_warns():
    X, y = labelled(8, 2)
    model = LogisticRegression().fit(X, y)
    # Noise alone passes for the rows of both classes under once in 100,000 times.
    with pytest.warns(UserWarning, match="noise hides"):
        assert 0 <= noisy(X, y, epsilon=0.001).score(model, metric="balanced_accuracy") <= 1


@pytest.mark.parametrize("form", [np.ndarray.tolist, sp.coo_array, np.asarray])
@pytest.mark.parametrize("order", [1, -1])
def test_the_own_tables_never_get_the_second_budget(form, order):
    X, y = labelled(40, 2)
    parts, labels = [form(X[:20]), form(X[20:])], [y[:20], y[20:]]
    fed = fedps.Federation(parts, labels, privacy=fedps.DifferentialPrivacy(1e4, bounds=(-5, 5)))
    fed.score(model := LogisticRegression().fit(X, y))
    with pytest.raises(fedps.BudgetExceeded, match="own rows"):
        fed.score(model, parts[::order], labels[::order])
