"""Under min_count, rare values fold into unknown, and the fit goes on."""

from collections import Counter
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    LabelEncoder,
    MultiLabelBinarizer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    TargetEncoder,
)

from fedps import Federation, Rules
from fedps.exposure.guard import leverage
from fedps.statistics.categories import folding
from fedps.storage.documents import dumps, loads
from fedps.transcripts import read_sums
from privacy import Refused

FIVE = Rules(min_count=5)
ORDINAL = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


def one_hot(**options):
    return OneHotEncoder(**{"handle_unknown": "ignore", "sparse_output": False, **options})


def dealt(n_sites=3, **counts):
    """A column with these counts, dealt to the sites in turn."""
    cells = [value for value, count in counts.items() for _ in range(count)]
    return [pd.DataFrame({"illness": cells[k::n_sites]}) for k in range(n_sites)]


def noise(parts):
    rng = np.random.default_rng(0)
    return [rng.normal(size=len(part)) for part in parts]


def with_age(parts):
    return [part.assign(age=age) for part, age in zip(parts, noise(parts), strict=True)]


def then(model, encoder=None, columns=("illness",)):
    branch = encoder or one_hot(), list(columns)
    return make_pipeline(make_column_transformer(branch, remainder="passthrough"), model)


def kept(fitted, column=0):
    while not hasattr(fitted, "categories_"):
        fitted = fitted[0] if hasattr(fitted, "steps") else fitted.transformers_[0][1]
    return fitted.categories_[column].tolist()


@pytest.mark.parametrize("encoder", [one_hot(), ORDINAL, TargetEncoder()], ids=repr)
@pytest.mark.parametrize(
    ("rare", "expected"),
    [
        ({}, ["cold", "flu", "gout"]),
        ({"kuru": 1}, ["cold", "flu"]),
        ({"kuru": 3, "yaws": 2}, ["cold", "flu", "gout"]),
    ],
)
def test_the_next_rarest_value_joins_too_few_unknown_rows(encoder, rare, expected):
    parts = dealt(flu=30, cold=12, gout=6, **rare)
    assert kept(Federation(parts, noise(parts), rules=FIVE).fit(encoder)) == expected


def test_without_min_count_nothing_folds():
    with pytest.warns(UserWarning, match="fewer than 5 rows"):
        assert kept(Federation(dealt(flu=9, kuru=1)).fit(one_hot())) == ["flu", "kuru"]


def test_a_tie_for_rarest_folds_one_value_and_always_the_same():
    fed = Federation(dealt(a=9, b=9, c=9, d=9, kuru=1), rules=FIVE)
    (found,) = {tuple(kept(fed.fit(one_hot()))) for _ in range(5)}
    assert len(found) == 3


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.sampled_from("aaabbcde"), min_size=6, max_size=20), min_size=3, max_size=3)
)
def test_every_group_is_safe_before_sums(cells):
    parts = [pd.DataFrame({"illness": own}) for own in cells]
    names = kept(Federation(parts, noise(parts), rules=FIVE).fit(TargetEncoder()))
    sites = [Counter(cell if cell in names else None for cell in own) for own in cells]
    for group, size in sum(sites, Counter()).items():
        assert size >= 5
        assert all(size - own[group] != 1 for own in sites)


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("drop", ["first", "if_binary", ["f", "x"], ["m", "x"]])
def test_a_dropped_category_is_not_merged_with_a_folded_one(drop):
    parts = [p.assign(arm=np.resize(["x", "y"], len(p))) for p in dealt(f=20, m=22, other=1)]
    fitted = Federation(parts, rules=FIVE).fit(one_hot(drop=drop))
    new = pd.DataFrame({"illness": ["f", "m"], "arm": ["x", "y"]})
    for encoder in (fitted, loads(dumps(fitted), {})):
        assert encoder.get_feature_names_out().tolist() == ["illness_m", "arm_y"]
        assert encoder.transform(new).tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("encoder", [one_hot(), one_hot(min_frequency=2), ORDINAL, TargetEncoder()])
@pytest.mark.parametrize(
    "column",
    [
        pd.Series([f"note {k}" for k in range(12)]),
        pd.Series([*"abcdefghijk", None], dtype=object),
        pd.Series(np.arange(12), dtype=np.int8),
        pd.Series([*range(11), np.nan], dtype=np.float32),
        pd.Series(pd.date_range("2020-01-01", periods=12)),
    ],
    ids=lambda column: str(column.dtype),
)
def test_a_column_with_no_common_value_becomes_a_constant(encoder, column):
    X = column.to_frame("note")
    parts = [X[:6], X[6:]]
    fitted = Federation(parts, noise(parts), rules=FIVE).fit(encoder)
    assert not set(kept(fitted)) & set(column)
    assert len(np.unique(loads(dumps(fitted), {}).transform(X))) == 1


def test_the_most_frequent_imputer_fills_a_column_with_no_common_value():
    X = pd.DataFrame(
        {
            "note": [*"abcdefghi", np.nan],
            "age": [*range(9), np.nan],
            "dose": [7, *[np.nan] * 9],
            "sex": [*"ffffffmmm", np.nan],
            "empty": np.nan,
        }
    ).astype({"note": object, "sex": object})
    fitted = Federation([X[::2], X[1::2]], rules=FIVE).fit(SimpleImputer(strategy="most_frequent"))
    assert fitted.statistics_[:4].tolist() == ["missing_value", 4, 0, "f"]
    assert np.isnan(fitted.statistics_[4])


def test_a_category_with_one_row_outside_a_site_folds_before_pca():
    parts = dealt(flu=30, cold=24, gout=18)
    for k, n_rows in enumerate([4, 1]):
        parts[k] = pd.concat([parts[k], pd.DataFrame({"illness": ["kuru"] * n_rows})])
    parts = with_age(parts)

    def age_read_by_the_first_site(fitted):
        """From the covariance of the last indicator and age, less the site's own rows."""
        pca, own = fitted[-1], fitted[0].transform(parts[0])
        n_rows = pca.n_samples_
        covariance = (pca.components_.T * pca.explained_variance_) @ pca.components_
        products = covariance * (n_rows - 1) + n_rows * np.outer(pca.mean_, pca.mean_)
        return (products - own.T @ own)[:-1, -1]

    secret = parts[1]["age"].iloc[-1]
    fitted = Federation(parts, rules=FIVE).fit(then(PCA()))
    assert kept(fitted) == ["cold", "flu"]
    assert not np.isclose(age_read_by_the_first_site(fitted), secret).any()
    with (
        patch.object(folding.OneOutside, "local", lambda self, _: np.zeros(self.length, int)),
        patch.object(leverage.LoneOutsider, "local", lambda self, _: np.zeros(self.length, int)),
    ):
        unfolded = Federation(parts, rules=FIVE).fit(then(PCA()))
    assert np.isclose(age_read_by_the_first_site(unfolded), secret).any()
    # Counts alone show no row, so there is no need to fold for a scaler.
    assert "kuru" in kept(Federation(parts, rules=FIVE).fit(then(StandardScaler())))


def rows_by_category_and_fold(fed):
    sums = [s for s in read_sums(fed.transcript) if s.name == "ClassCounts" and s.query.folds > 1]
    return sums[-1].total.reshape(-1, 2).sum(axis=1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("rare", [{"kuru": 6}, {"kuru": 3, "yaws": 3}])
def test_target_encoder_leaves_no_category_one_or_two_rows_in_a_fold(rare):
    parts = dealt(flu=600, cold=480, gout=360, **rare)
    y = [(own > 0).astype(int) for own in noise(parts)]
    recipe = make_pipeline(TargetEncoder(random_state=0), StandardScaler())
    fed = Federation(parts, y, rules=FIVE, record=True)
    assert kept(fed.fit(recipe)) == ["cold", "flu"]
    assert rows_by_category_and_fold(fed).min() >= 3
    with (
        patch.object(folding, "LEAST_IN_FOLD", 0),
        patch.object(folding.OneOutside, "local", lambda self, _: np.zeros(self.length, int)),
    ):
        fed.fit(recipe)
    assert {1, 2} & set(rows_by_category_and_fold(fed))


def test_folds_of_two_rows_are_refused_and_fewer_folds_work():
    parts = dealt(2, flu=10)
    fed = Federation(parts, noise(parts), rules=FIVE)
    with pytest.raises(Refused, match="Lower cv"):
        fed.fit_transform(TargetEncoder())
    assert [len(part) for part in fed.fit_transform(TargetEncoder(cv=2))] == [5, 5]


@pytest.mark.parametrize(
    ("model", "expected"),
    [(BayesianRidge(), ["cold", "flu"]), (LogisticRegression(), ["flu"])],
    ids=["ridge", "logistic"],
)
def test_one_rare_diagnosis_does_not_stop_a_regression(model, expected):
    parts = with_age(dealt(flu=90, cold=60, gout=12, kuru=1))
    y = [np.arange(len(part)) % 2 for part in parts]
    rules = Rules(min_count=5, min_rows=10, min_change=5)
    fitted = Federation(parts, y, rules=rules).fit(then(model))
    assert kept(fitted) == expected
    pooled = model.set_params(tol=1e-10).fit(fitted[0].transform(pd.concat(parts)), np.hstack(y))
    np.testing.assert_allclose(fitted[-1].coef_, pooled.coef_, atol=1e-3)


def test_an_ordinal_code_need_not_reach_a_later_steps_least_group():
    parts = dealt(flu=90, cold=60, gout=12)
    y = [np.arange(len(part)) % 2 for part in parts]
    fitted = Federation(parts, y, rules=FIVE).fit(make_pipeline(ORDINAL, LogisticRegression()))
    assert kept(fitted) == ["cold", "flu", "gout"]


def test_a_rare_declared_category_is_not_in_a_later_steps_moments():
    declared = [["cold", "flu", "gout", "kuru"]]
    fed = Federation(dealt(flu=30, cold=12, gout=6, kuru=2), rules=FIVE)
    assert kept(fed.fit(OneHotEncoder(categories=declared))) == declared[0]
    strict = one_hot(categories=declared, handle_unknown="error")
    with pytest.raises(Refused, match=r'column "illness".*Set handle_unknown="ignore"'):
        fed.fit(make_pipeline(strict, StandardScaler()))
    fitted = fed.fit(make_pipeline(one_hot(categories=declared), StandardScaler()))
    assert kept(fitted) == ["cold", "flu"]
    assert (fitted[-1].mean_ * 50).round().tolist() == [12, 30]


def test_declared_categories_stay_if_none_is_rare():
    declared = [["cold", "flu", "gout"]]
    recipe = make_pipeline(one_hot(categories=declared, handle_unknown="error"), StandardScaler())
    assert kept(Federation(dealt(flu=30, cold=12), rules=FIVE).fit(recipe)) == declared[0]


@pytest.mark.parametrize(
    ("strict", "mended"), [(OneHotEncoder(), one_hot()), (OrdinalEncoder(), ORDINAL)]
)
def test_an_encoder_that_raises_on_unknown_values_is_told_what_to_set(strict, mended):
    fed = Federation(dealt(flu=9, cold=6), rules=FIVE)
    with pytest.raises(Refused, match='"ignore", or "use_encoded_value" with unknown_value=-1'):
        fed.fit(strict)
    assert kept(fed.fit(mended)) == ["cold", "flu"]


def test_a_rare_class_is_refused_unnamed_and_merging_it_works():
    parts = dealt(flu=9, cold=6, kuru=1)
    y = [part["illness"] for part in parts]
    with pytest.raises(Refused, match=r"y has a class of fewer rows.*Merge") as refusal:
        Federation(parts, y, rules=FIVE).fit(LabelEncoder())
    assert "kuru" not in str(refusal.value)
    merged = [own.replace("kuru", "cold") for own in y]
    assert len(Federation(parts, merged, rules=FIVE).fit(LabelEncoder()).classes_) == 2


def test_labels_that_are_all_rare_are_refused_and_listing_them_works():
    fed = Federation(dealt(2, flu=2), [[{"a"}], [{"b"}]], rules=FIVE)
    with pytest.raises(Refused, match="List them in classes"):
        fed.fit(MultiLabelBinarizer())
    assert fed.fit(MultiLabelBinarizer(classes=["a", "b"])).classes_.tolist() == ["a", "b"]


@pytest.mark.parametrize("adversary", ["passive", "active"])
def test_min_count_counts_people_and_the_rest_counts_rows(adversary):
    parts = dealt(flu=18, cold=9, gout=6)
    people = [list(range(len(part))) for part in parts]
    # One patient has most rows. Five more rare values are all one other patient's.
    parts[0] = pd.concat([parts[0], pd.DataFrame({"illness": ["kuru"] * 40 + [*"vwxyz"]})])
    people[0] += [100] * 40 + [101] * 5
    # Cold has fewer people than flu, and more rows.
    parts[1] = pd.concat([parts[1], pd.DataFrame({"illness": ["cold"] * 12})])
    people[1] += [102] * 12
    fed = Federation(parts, rules=FIVE, people=people, adversary=adversary)
    assert kept(fed.fit(one_hot())) == ["cold", "flu"]
    assert fed.fit(one_hot(min_frequency=20)).infrequent_categories_[0].tolist() == ["flu"]
    assert fed.fit(SimpleImputer(strategy="most_frequent")).statistics_.tolist() == ["cold"]
    assert "kuru" in kept(Federation(parts, rules=FIVE).fit(one_hot()))


def test_labels_count_people_too():
    y = [[{"a", "b"}] * 5 + [{"a"}] * 2, [{"a"}] * 3]
    parts, people = [np.zeros((len(own), 1)) for own in y], [[0] * 5 + [1, 2], [0, 1, 2]]
    fitted = Federation(parts, y, rules=FIVE, people=people).fit(MultiLabelBinarizer())
    assert fitted.classes_.tolist() == ["a"]


def nested_columns():
    """Wards follow illnesses, but for one patient with gout who lies in the ward for colds."""
    illness = ["flu"] * 60 + ["cold"] * 45 + ["acne"] * 30 + ["gout"] * 21 + ["yaws"] * 12
    X = pd.DataFrame({"illness": illness, "ward": [f"{name} ward" for name in illness]})
    X.loc[illness.index("gout"), "ward"] = "cold ward"
    return with_age([X[k::3] for k in range(3)])


@pytest.mark.parametrize("adversary", ["passive", "active"])
def test_a_group_that_the_guard_flags_folds(adversary):
    parts, recipe = nested_columns(), then(PCA(), columns=("illness", "ward"))

    def greatest_leverage(fitted):
        indicators = fitted[0].transform(pd.concat(parts))[:, :-1]
        Z = np.column_stack([np.ones(len(indicators)), indicators])
        return np.diag(Z @ np.linalg.pinv(Z)).max()

    assert greatest_leverage(clone(recipe).fit(pd.concat(parts))) == pytest.approx(1)
    fitted = Federation(parts, rules=FIVE, adversary=adversary).fit(recipe)
    assert greatest_leverage(fitted) < 0.6
    assert {"flu", "acne"} <= set(kept(fitted))


def test_a_ready_made_indicator_is_refused_by_name_and_dropping_it_works():
    parts = with_age(dealt(flu=30, cold=24))
    marked = [p.assign(twins=(np.arange(len(p)) < 2) * (k == 0)) for k, p in enumerate(parts)]
    with pytest.raises(Refused, match='"twins"'):
        Federation(marked, rules=FIVE).fit(then(PCA()))
    assert kept(Federation(parts, rules=FIVE).fit(then(PCA()))) == ["cold", "flu"]
