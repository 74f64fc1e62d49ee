from fractions import Fraction
from statistics import mean, pvariance

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

from fedps import Federation, Plain
from fedps.session.client import Client
from fedps.statistics.categories import targets
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.pooled import Case, assert_close, assert_equal_to_pooled, federate, split

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]

rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.choice([*"pqr", None], 60), "b": rng.integers(9, size=60)})
X.index = X.index[::-1] * 2
TARGETS = {
    "continuous": rng.normal(size=60),
    "binary": rng.choice(["no", "yes"], 60),
    "multiclass": rng.integers(3, size=60),
}


@pytest.fixture
def folds(monkeypatch):
    """The folds that each client drew, every time that it was asked."""
    drawn, apply = {}, targets.Folded.apply

    def spy(self, rows):
        folded = apply(self, rows)
        drawn.setdefault(rows.site.seat.name, []).append(folded.folds)
        return folded

    monkeypatch.setattr(targets.Folded, "apply", spy)
    return drawn


def cross_fitted(encoder, y, folds):
    fold = np.concatenate([folds[name][0] for name in sorted(folds)])
    expected = np.empty_like(clone(encoder).fit(X, y).transform(X))
    for held in set(fold):
        fitted = clone(encoder).fit(X[fold != held], y[fold != held])
        expected[fold == held] = fitted.transform(X[fold == held])
    return expected


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("smooth", ["auto", 3.0])
@pytest.mark.parametrize(
    "categories", ["auto", [[*"qp"], [1, 2, 5, 99]]], ids=["found", "declared"]
)
def test_cross_fitting_equals_pooled_given_the_folds(kind, smooth, categories, folds):
    y, encoder = TARGETS[kind], TargetEncoder(categories, smooth=smooth, cv=3)
    ours = Federation(split(X), split(y)).fit_transform(encoder)
    assert_close(np.vstack(ours), cross_fitted(encoder, y, folds))


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_later_steps_are_fitted_on_cross_fitted_rows(output, folds):
    y = TARGETS["continuous"]
    columns = make_column_transformer((TargetEncoder(), ["a", "b"]), ("passthrough", ["b"]))
    recipe = make_pipeline(columns, StandardScaler()).set_output(transform=output)
    ours = Federation(split(X), split(y)).fit_transform(recipe)
    expected = np.column_stack([cross_fitted(TargetEncoder(), y, folds), X["b"]])
    assert_close(np.vstack(ours), StandardScaler().fit_transform(expected))
    if output == "pandas":
        assert pd.concat(ours).index.equals(X.index)


def test_a_rebuilt_client_keeps_its_folds(monkeypatch, folds):
    answer = Client._answer

    def forgetful(self, state, body):
        self._views.built = {0: self._views.own}
        return answer(self, state, body)

    monkeypatch.setattr(Client, "_answer", forgetful)
    Federation(split(X), split(TARGETS["binary"])).fit_transform(TargetEncoder())
    first, again = folds["client-0"]
    assert first.tolist() == again.tolist()


def test_a_row_never_sees_its_own_target_and_a_seed_repeats():
    y, encoder = TARGETS["continuous"], TargetEncoder(random_state=0)
    before, after = (
        np.vstack(Federation(split(X), split(labels)).fit_transform(encoder))
        for labels in (y, y + 1000 * (np.arange(60) == 7))
    )
    np.testing.assert_array_equal(before[7], after[7])
    assert np.abs(before - after).max() > 10


def test_clients_with_one_row_fill_all_folds(folds):
    parts = [[["a"]]] * 6
    ours = Federation(parts, [[i + 0.5] for i in range(6)]).fit_transform(TargetEncoder(cv=3))
    assert_close(np.vstack(ours).ravel(), np.array([3.5, 3, 2.5, 3.5, 3, 2.5]))


def test_without_shuffling_folds_are_runs_of_rows(folds):
    takes_splitters = isinstance(TargetEncoder().shuffle, str)
    encoder = TargetEncoder(cv=KFold(4)) if takes_splitters else TargetEncoder(cv=4, shuffle=False)
    Federation(split(X), split(TARGETS["continuous"])).fit_transform(encoder)
    assert folds["client-0"][0].tolist() == np.repeat(range(4), 5).tolist()


@pytest.mark.parametrize(("offset", "scale"), [(1e12, 1), (0, 1e-100), (0, 1e150)])
def test_automatic_smoothing_keeps_its_precision(offset, scale):
    y = offset + scale * (TARGETS["continuous"] + X["b"].to_numpy())
    fitted = Federation(split(X[["b"]]), split(y)).fit(TargetEncoder(target_type="continuous"))
    exact, expected = [Fraction(value) for value in y], []
    for category in range(9):
        own = [value for value, b in zip(exact, X["b"], strict=True) if b == category]
        trust = len(own) / (len(own) + pvariance(own) / pvariance(exact))
        expected.append(float(trust * mean(own) + (1 - trust) * mean(exact)))
    np.testing.assert_allclose(fitted.encodings_[0], expected, rtol=1e-15, atol=1e-12 * scale)


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([0, 1, 2, 0.5])), min_size=1),
    st.sampled_from(["auto", 0, 1.5]),
)
def test_any_table(rows, smooth):
    words, y = zip(*rows, strict=True)
    case = Case("", TargetEncoder(smooth=smooth), np.array(words)[:, None], np.array(y))
    assert_equal_to_pooled(federate(case, Plain())[1], case)


def test_the_type_is_that_of_the_pooled_target():
    def fit(*y):
        return Federation([[["a"]] * len(part) for part in y], list(y)).fit(TargetEncoder())

    assert fit([0, 1], [2]).target_type_ == "multiclass"
    assert fit([0, 1], [0.5]).target_type_ == "continuous"


def test_the_ledger_says_that_folds_can_show_whose_a_row_is():
    fed = Federation([[["a"]] * 5] * 3, [np.arange(5) + 0.5] * 3)
    fed.fit(TargetEncoder())
    fed.fit_transform(TargetEncoder())
    told = [fit.to_frame().learned.str.contains("whose a row is").any() for fit in fed.ledger.fits]
    assert told == [False, True]


def test_the_ledger_says_when_a_row_is_alone():
    for words, is_alone in (("aab", True), ("aaa", False)):
        fed = Federation([[[word]] for word in words], [[0.5], [1.5], [2.5]])
        fed.fit(TargetEncoder())
        learned = " ".join(fed.ledger.to_frame()["learned"])
        assert ("alone in" in learned) == ("has two rows" in learned) == is_alone


@pytest.mark.parametrize(
    ("y", "encoder", "message"),
    [
        (None, TargetEncoder(), "reads labels"),
        ([[0.5, 1], [np.nan]], TargetEncoder(), '"client-1", column "y".*missing'),
        ([[0, 1], [2]], TargetEncoder(target_type="binary"), "over 2 classes"),
        ([[0, 1], [1]], TargetEncoder(), "too few rows for 5 folds"),
        ([[0, 1], [1]], TargetEncoder(cv=ShuffleSplit()), "cv"),
    ],
)
def test_bad_input_is_explained(y, encoder, message):
    with pytest.raises(ValueError, match=message):
        Federation([[["a"], ["b"]], [["a"]]], y).fit_transform(encoder)


def test_a_quantity_that_is_mistaken_for_classes_is_refused_with_advice():
    values = np.array_split(np.arange(1500), 2)
    with pytest.raises(ValueError, match=r'limit\. Set target_type="continuous"'):
        Federation([part[:, None] for part in values], values).fit(TargetEncoder())
