"""Clients' labels as they really differ: in their columns' order, their spelling and their type."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.preprocessing import LabelBinarizer, LabelEncoder, TargetEncoder

from fedps import DifferentialPrivacy, Federation

RNG = np.random.default_rng(0)
X = RNG.integers(-2, 3, (200, 2)).astype(float)
PARTS = [X[:100], X[100:]]
IS_HIGH = X[:, 0] > 0
TARGETS = pd.DataFrame({"low": X[:, 0] - 5, "high": 3 * X[:, 1] + 5}) + RNG.normal(size=(200, 2))


def halves(first, second):
    """Each client's labels in its own two words."""
    return [np.take(first, IS_HIGH[:100] * 1), np.take(second, IS_HIGH[100:] * 1)]


@pytest.mark.parametrize("frame", [pd.DataFrame, lambda y: pl.DataFrame(y.to_dict("list"))])
def test_the_columns_of_y_are_matched_by_name(frame):
    swapped = TARGETS[["high", "low"]]
    fed = Federation(PARTS, [frame(TARGETS[:100]), frame(swapped[100:])])
    model, pooled = fed.fit(Ridge()), Ridge().fit(X, TARGETS)
    np.testing.assert_allclose(model.coef_, pooled.coef_)
    score = fed.score(model, PARTS, [frame(swapped[:100]), frame(swapped[100:])], metric="r2")
    assert score == pytest.approx(pooled.score(X, TARGETS))


def test_columns_of_y_with_other_names_are_refused_until_they_are_arrays():
    y = [TARGETS[:100], TARGETS[100:].rename(columns={"low": "least"})]
    with pytest.raises(ValueError, match=r'"client-1" has the columns "least".*pass arrays'):
        Federation(PARTS, y)
    model = Federation(PARTS, [own.to_numpy() for own in y]).fit(Ridge())
    np.testing.assert_allclose(model.coef_, Ridge().fit(X, TARGETS).coef_)


@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(), LabelEncoder(), LabelBinarizer(), TargetEncoder(), SelectKBest(k=1)],
    ids=repr,
)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["no", "yes"], ["No", "Yes"]),
        (["<=50K", ">50K"], ["<=50K.", ">50K."]),
        (["no", "yes"], ["no", " yes"]),
    ],
)
def test_one_class_in_two_spellings_is_refused(estimator, first, second):
    with pytest.raises(ValueError, match="map = ") as refusal:
        Federation(PARTS, halves(first, second)).fit(estimator)
    assert f'"{first[1]}"' in str(refusal.value)
    assert f'"{second[1]}"' in str(refusal.value)


def test_classes_that_only_look_alike_are_kept():
    labels = halves(["A+", "A-"], ["1.1", "1.10"])
    assert len(Federation(PARTS, labels).fit(LabelEncoder()).classes_) == 4


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "auc", "log_loss"])
@pytest.mark.parametrize(
    ("classes", "own"),
    [
        ([0, 1], ["0", "1"]),
        (["0", "1"], [0, 1]),
        (["no", "yes"], ["no", "Yes"]),
        (["no", "yes"], ["N", "Y"]),
    ],
)
def test_a_score_names_the_client_that_spells_the_classes_otherwise(metric, classes, own):
    model = LogisticRegression().fit(X, np.take(classes, IS_HIGH * 1))
    with pytest.raises(ValueError, match=r'client "client-1".*Spell the labels as in the fit'):
        Federation(PARTS, halves(classes, own)).score(model, metric=metric)


@pytest.mark.parametrize(("classes", "own"), [([0, 1], ["0", "1"]), (["no", "yes"], ["No", "Yes"])])
def test_under_dp_another_spelling_counts_as_its_class(classes, own):
    model = LogisticRegression(C=100).fit(X, np.take(classes, IS_HIGH * 1))
    privacy = DifferentialPrivacy(1e4, bounds=(-2, 2), target_classes=classes)
    score = Federation(PARTS, halves(classes, own), privacy=privacy).score(model)
    assert score == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("metric", "pooled"),
    [("accuracy", accuracy_score), ("balanced_accuracy", balanced_accuracy_score)],
)
def test_large_whole_labels_stay_apart_in_a_score(metric, pooled):
    y = 2**53 + (IS_HIGH ^ (RNG.random(200) < 0.2))
    model = LogisticRegression().fit(X, y)
    score = Federation(PARTS, [y[:100], y[100:]]).score(model, metric=metric)
    assert score == pytest.approx(pooled(y, model.predict(X)))
