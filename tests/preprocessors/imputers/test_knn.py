"""KNNImputer against scikit-learn on the pooled rows, and against its rule for ties."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
)

import fedps
from fedps import Federation, LocalFit, Masking
from fedps.preprocessors.imputers import donors, neighbours
from tests.mechanisms import EXACT
from tests.pooled import assert_close, split
from tests.preprocessors.imputers.knn_support import by_the_rule, federation, holed


def awkward():
    """With `split`, the first client lacks column 1, one client is empty and one has one row."""
    X = holed(60, 6)
    X[:, 3] = 2 * X[:, 2] - 1
    X[:, 5] = np.nan
    X[:20, 1] = X[20] = X[41] = np.nan
    X[:, 0] += 1e9
    return X


def manhattan(a, b, missing_values):
    shared = (a != missing_values) & (b != missing_values) & ~np.isnan(a - b)
    return np.abs(a - b)[shared].mean() if shared.any() else np.nan


def gaussian(distances):
    return np.exp(-(distances**2) / 50)


def joined(parts):
    if isinstance(parts[0], pd.DataFrame):
        return pd.concat(parts)
    return np.concatenate([part.toarray() if sp.issparse(part) else part for part in parts])


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_awkward_table_equals_pooled_on_centred_columns_under_every_mechanism(weights):
    X, imputer = awkward(), KNNImputer(weights=weights)
    centre = np.array([1e9, 0, 0, 0, 0, 0])
    expected = clone(imputer).fit_transform(X - centre)
    results = set()
    for mechanism in EXACT.values():
        fed = federation(X, privacy=mechanism)
        fitted = fed.fit(imputer)
        assert isinstance(fitted, LocalFit)
        parts = fed.transform(fitted)
        assert [part.shape for part in parts] == [(20, 5), (0, 5), (1, 5), (39, 5)]
        error = np.abs(joined(parts) - centre[:5] - expected) / expected.std(axis=0)
        assert error.max() < 1e-6
        results.add(joined(parts).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"n_neighbors": 1},
        {"n_neighbors": 10**9, "weights": "distance"},
        {"add_indicator": True},
        {"keep_empty_features": True, "add_indicator": True},
        {"missing_values": -1, "add_indicator": True},
        {"missing_values": 0},
        {"weights": gaussian},
        {"metric": manhattan},
        {"metric": manhattan, "missing_values": -1, "weights": "distance"},
        {"copy": False},
    ],
    ids=lambda options: "-".join(options),
)
def test_options_on_own_and_new_rows(options):
    imputer = KNNImputer(**options)
    X, new = holed(30, 6), holed(12, 6, 0.3, seed=1)
    X[:, 4], X[:, 0] = np.nan, np.arange(30) ** 0.5 + 1
    X, new = (np.nan_to_num(table, nan=imputer.missing_values) for table in (X, new))
    before, pooled = X.copy(), clone(imputer).fit(X.copy())
    fed = federation(X)
    assert_close(joined(fed.fit_transform(imputer)), pooled.transform(X.copy()))
    assert_close(joined(fed.transform(fed.fit(imputer), split(new))), pooled.transform(new.copy()))
    np.testing.assert_array_equal(X, before)


def frame(seed=0, n_rows=45):
    table = pd.DataFrame(holed(n_rows, 4, seed=seed), columns=list("abcd"))
    table["city"] = np.array(["Oslo", "Lima", "Pune"], dtype=object)[np.arange(n_rows) % 3]
    return table.set_index(np.arange(n_rows)[::-1] * 2)


NUMBERS = list("abcd")
BRANCHES = ColumnTransformer(
    [
        ("near", make_pipeline(StandardScaler(), KNNImputer(add_indicator=True)), NUMBERS),
        ("nearest", KNNImputer(n_neighbors=1), ["d", "c", "a"]),
        ("text", OneHotEncoder(sparse_output=False), ["city"]),
        ("none", KNNImputer(), []),
    ],
    remainder="passthrough",
)


def numbers_then(*steps):
    return make_pipeline(ColumnTransformer([("numbers", "passthrough", NUMBERS)]), *steps)


RECIPES = {
    "between scalers": numbers_then(StandardScaler(), KNNImputer(), "passthrough", MinMaxScaler()),
    "after a function": numbers_then(FunctionTransformer(np.tanh), KNNImputer(weights=gaussian)),
    "before an imputer": numbers_then(KNNImputer(), IterativeImputer(), SimpleImputer()),
    "branches": BRANCHES,
    "branches to pandas": clone(BRANCHES).set_output(transform="pandas"),
    "branches, then a scaler": make_pipeline(BRANCHES, StandardScaler()),
    "remainder": ColumnTransformer([("text", "drop", ["city"])], remainder=KNNImputer()),
    "sparse": ColumnTransformer(
        [("near", KNNImputer(), NUMBERS), ("text", OneHotEncoder(), ["city"])], sparse_threshold=1
    ),
}


@pytest.mark.parametrize("name", RECIPES)
def test_as_a_step_of_a_recipe(name):
    recipe, X, new = RECIPES[name], frame(), frame(1, 9)
    pooled, fed = clone(recipe).fit(X), federation(X)
    assert_close(joined(fed.fit_transform(recipe)), joined([pooled.transform(X)]))
    fitted = fed.fit(recipe)
    parts = [part[part.columns[::-1]] if i % 2 == 0 else part for i, part in enumerate(split(new))]
    assert_close(joined(fed.transform(fitted, parts)), joined([pooled.transform(new)]))


def test_a_cross_fitted_step_uses_its_whole_fit_on_new_rows():
    X, y = frame(), np.random.default_rng(0).normal(size=45)
    encode = ColumnTransformer([("text", TargetEncoder(), ["city"])], remainder="passthrough")
    recipe = ColumnTransformer([("all", encode, ["city"]), ("near", KNNImputer(), NUMBERS)])
    fed = federation(X, y)
    assert_close(joined(fed.transform(fed.fit(recipe))), clone(recipe).fit(X, y).transform(X))


def test_a_pipeline_that_ends_in_a_model_predicts():
    X, y = holed(), np.random.default_rng(0).normal(size=40)
    recipe, fed = make_pipeline(KNNImputer(), BayesianRidge()), federation(X, y)
    fitted = fed.fit(recipe)
    assert_close(joined(fed.predict(fitted)), clone(recipe).fit(X, y).predict(X), 1e-6)
    with pytest.raises(ValueError, match="has no transform"):
        fed.fit_transform(recipe)


def test_donors_that_tie_share_the_last_places():
    # The donor at distance 0 takes one place, and three at distance 1 share the other.
    X = np.array([[0, np.nan], [0, 10], [1, 1], [-1, 2], [1, 9], [5, 100]])
    for cuts in [(1, 3), (2, 5), (0, 0)]:
        filled = joined(federation(X, cuts=cuts).fit_transform(KNNImputer(n_neighbors=2)))
        assert filled[0, 1] == (10 + (1 + 2 + 9) / 3) / 2


@pytest.mark.slow
@pytest.mark.versions
@settings(max_examples=40, deadline=None)
@given(
    arrays(float, (12, 3), elements=st.sampled_from([0, 1, 2, np.nan]), fill=st.nothing()),
    st.integers(1, 6),
    st.sampled_from(["uniform", "distance"]),
    st.lists(st.integers(0, 12), min_size=2, max_size=2).map(sorted),
)
def test_heavy_ties_follow_the_rule_however_rows_are_split(X, k, weights, cuts):
    imputer = KNNImputer(n_neighbors=k, weights=weights, keep_empty_features=True)
    filled = joined(federation(X, cuts=cuts).fit_transform(imputer))
    assert_close(filled, by_the_rule(X, k, weights), 1e-12)


def test_far_apart_groups_keep_their_own_neighbours():
    """No one centre suits both groups, so the matrix products lose every digit."""
    X = holed(40, 4)
    X[::2, 0] += 1e9
    X[3, 1] = 1e140
    filled = joined(federation(X).fit_transform(KNNImputer(n_neighbors=3, weights="distance")))
    others = np.arange(40) != 3
    assert_close(filled[others], by_the_rule(X, 3, "distance")[others], 1e-12)


def test_chunks_and_the_order_of_clients_change_no_bit(monkeypatch):
    parts, imputer = split(np.round(holed(90, 4, 0.3), 0) / 10), KNNImputer(weights="distance")
    whole = Federation(parts, allow_row_disclosure=True)
    expected = joined(whole.fit_transform(imputer))
    monkeypatch.setattr(donors, "ROUND_BYTES", 8000)
    monkeypatch.setattr(neighbours, "BLOCK", 200)
    chunked = Federation(parts[::-1], allow_row_disclosure=True)
    np.testing.assert_array_equal(joined(chunked.fit_transform(imputer)[::-1]), expected)
    assert chunked.ledger.rounds > 3 * whole.ledger.rounds


def test_one_client_complete_rows_and_no_new_rows():
    X = holed()
    alone = federation(X, cuts=())
    assert_close(alone.fit_transform(KNNImputer())[0], KNNImputer().fit_transform(X))
    fed = federation(X)
    fitted = fed.fit(KNNImputer())
    whole = np.ones((6, 5), dtype=np.int32)
    assert_close(joined(fed.transform(fitted, split(whole))), whole)
    assert joined(fed.transform(fitted, split(whole[:0]))).shape == (0, 5)


def test_nullable_columns_and_pandas_na():
    X = np.round(holed() * 1000)
    table = pd.DataFrame(X).astype("Int64")
    filled = federation(table).fit_transform(KNNImputer(missing_values=pd.NA))
    assert_close(joined(filled), by_the_rule(X, 5))


def test_donors_are_copies_that_go_with_the_handle():
    X, new = holed(), holed(8, seed=1)
    fed, expected = federation(X), KNNImputer().fit(X.copy()).transform(new)
    fitted = fed.fit(KNNImputer())
    fed.fit(KNNImputer(n_neighbors=1))
    X[:] = 0
    assert_close(joined(fed.transform(fitted, split(new))), expected)
    kept = weakref.ref(fed._kept[fitted]["client-0"]["donors/"])
    del fitted
    gc.collect()
    assert kept() is None


def test_a_client_that_the_fit_left_out_neither_gives_nor_gets():
    X = holed(45)
    fed = federation(X, cuts=(15, 30), privacy=Masking(threshold=2), dropouts={"client-2": 2})
    for *parts, lost in (fed.fit_transform(KNNImputer()), fed.transform(fed.fit(KNNImputer()))):
        assert lost is None
        assert_close(joined(parts), KNNImputer().fit_transform(X[:30]))
    assert len(fed.ledger.fits) == 3


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (np.inf, {}, '"client-3", column 2: it has an infinite value'),
        (1e200, {}, '"client-3", column 2: it has a value beyond'),
        (np.nan, {"missing_values": -1}, '"client-3", column 2: it has NaN'),
        (0, {"missing_values": "?"}, "cannot stand among numbers"),
        (0, {"n_neighbors": 0}, "n_neighbors"),
    ],
)
def test_bad_input_is_named(value, options, message):
    X = holed(missing=0)
    X[-1, 2] = value
    with pytest.raises(ValueError, match=message):
        federation(X).fit(KNNImputer(**options))


def test_unsuitable_tables_are_refused():
    with pytest.raises(ValueError, match="no sparse table"):
        federation(sp.csr_matrix(holed())).fit(KNNImputer())
    X = frame()[NUMBERS]
    fed = federation(X)
    fitted = fed.fit(KNNImputer())
    with pytest.raises(ValueError, match='differ in column "a"'):
        fed.transform(fitted, split(X[["b", "c", "d"]]))
    with pytest.raises(ValueError, match="have 3 columns, and the fit had 4"):
        fed.transform(fitted, split(holed(width=3)))


def test_rows_are_never_saved(tmp_path):
    for fitted in (federation(holed()).fit(KNNImputer()), KNNImputer().fit(holed())):
        with pytest.raises(ValueError, match=r"LocalFit|training rows"):
            fedps.save(fitted, tmp_path / "imputer.json")
    assert not list(tmp_path.iterdir())
