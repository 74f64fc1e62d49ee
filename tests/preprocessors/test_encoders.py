"""Categories of every type, however they are spread over clients."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    LabelBinarizer,
    LabelEncoder,
    MultiLabelBinarizer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

from fedps import Federation, Plain
from tests.pooled import Case, assert_close, assert_equal_to_pooled, federate

pytestmark = pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning")
NAN = np.nan


def column(*values, dtype=object):
    return np.array(values, dtype=dtype).reshape(-1, 1)


def assert_same_categories(ours, pooled):
    for found, expected in zip(ours.categories_, pooled.categories_, strict=True):
        assert found.dtype == expected.dtype
        assert list(map(repr, found.tolist())) == list(map(repr, expected.tolist()))


COLUMNS = {
    "scripts": pd.Series(["é", "e\u0301", "", "名前", "שם", "🙂", " ", "a\0"], dtype=object),
    "long": pd.Series(
        [c * n for c in "a\0\1" for n in (27, 28, 31, 32)] + ["x" * 5000], dtype=object
    ),
    "None and NaN": pd.Series(["b", None, NAN, "a", float("nan")], dtype=object),
    "large": pd.Series([2**53, 2**53 + 1, -(2**63), 2**63 - 1, -128, 128]),
    "unsigned": pd.Series([2**64 - 1, 0, 5], dtype="uint64"),
    "huge": pd.Series([10**80, 1, 2.5], dtype=object),
    "floats": pd.Series([1e308, 5e-324, -1.5, NAN, 3.0]),
    "bool": pd.Series([True, False, True]),
    "bool with gaps": pd.Series([True, NAN, False], dtype=object),
    "boxed floats": pd.Series([1.0, None, 2.0], dtype=object),
    "category": pd.Series(["b", None, "a"], dtype=pd.CategoricalDtype(["z", "b", "a"])),
    "category of numbers": pd.Series([3, None, 1], dtype="category"),
    "string": pd.Series(["b", "a", "b"], dtype="string"),
    "Int64": pd.Series([3, None, 1], dtype="Int64"),
    "boolean": pd.Series([True, None, False], dtype="boolean"),
    "dates": pd.Series(np.array(["2021-03-04", "1999-01-01", "2021-03-04"], "datetime64[us]")),
}


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_a_categorical_of_dates_is_encoded_as_in_the_pooled_fit(unit):
    X = COLUMNS["dates"].dt.as_unit(unit).astype("category").to_frame("x")
    _, fitted = federate(Case("", OrdinalEncoder(), X), Plain(), cuts=(1, 1, 2))
    pooled = OrdinalEncoder().fit(X)
    np.testing.assert_array_equal(fitted.categories_, pooled.categories_)
    np.testing.assert_array_equal(fitted.transform(X), pooled.transform(X))


@pytest.mark.parametrize("name", COLUMNS)
def test_values_and_dtype_are_those_of_the_pooled_fit(name):
    X = COLUMNS[name].to_frame("x")
    fed, fitted = federate(Case(name, OrdinalEncoder(), X), Plain(), cuts=(1, 1, 2))
    pooled = OrdinalEncoder().fit(X)
    assert_same_categories(fitted, pooled)
    np.testing.assert_array_equal(np.vstack(fed.transform(fitted)), pooled.transform(X))


@pytest.mark.parametrize(
    "parts",
    [
        [column(1, 2, dtype=int), column(2.0, 2.5, NAN, dtype=float)],
        [column(2**53, 2**53 + 1, dtype=int), column(0.5, dtype=float)],
        [column(True, dtype=bool), column(1, 2, dtype=np.uint8), column(3, dtype=int)],
        [column("a", dtype=str), column("long", dtype=str)],
        [column("a", "b"), column(NAN, NAN, dtype=float), column(dtype=float)],
    ],
)
def test_clients_may_store_a_column_in_different_types(parts):
    fed, pooled = Federation(parts), OneHotEncoder(min_frequency=2).fit(np.vstack(parts))
    fitted = fed.fit(OneHotEncoder(min_frequency=2))
    assert_same_categories(fitted, pooled)
    assert_close(sp.vstack(fed.transform(fitted)), pooled.transform(np.vstack(parts)))


def test_text_that_one_client_lacks_passes_through_a_pipeline():
    parts = [pd.DataFrame({"n": [1, 2], "t": ["a", "b"]}), pd.DataFrame({"n": [4], "t": [NAN]})]
    columns = make_column_transformer((OneHotEncoder(), ["t"]), remainder="passthrough")
    recipe = make_pipeline(columns, StandardScaler())
    ours = Federation(parts).fit_transform(recipe)
    assert_close(np.vstack(ours), recipe.fit_transform(pd.concat(parts)))


@pytest.mark.parametrize(("first", "second"), [(0.0, -0.0), (-0.0, 0.0), (-0.0, -0.0)])
def test_signed_zeros_are_one_category_without_a_sign(first, second):
    parts = [column(first, 1, dtype=float), column(second, dtype=float)]
    fitted = Federation(parts).fit(OneHotEncoder(min_frequency=2))
    assert fitted.get_feature_names_out().tolist() == ["x0_0.0", "x0_infrequent_sklearn"]


@st.composite
def tables(draw):
    n_rows, values = draw(st.integers(1, 25)), []
    for _ in range(draw(st.integers(1, 3))):
        kind = draw(st.sampled_from([st.text(max_size=40), st.integers()]))
        pool = draw(st.lists(kind | st.sampled_from([None, NAN]), min_size=1, max_size=6))
        values.append(draw(st.lists(st.sampled_from(pool), min_size=n_rows, max_size=n_rows)))
    cuts = sorted(draw(st.lists(st.integers(0, n_rows), min_size=1, max_size=4)))
    return np.array(values, dtype=object).T, cuts


@pytest.mark.slow
@pytest.mark.versions
@given(
    tables(),
    st.sampled_from([OrdinalEncoder(), OneHotEncoder(), OneHotEncoder(drop="first")]),
    st.sampled_from([None, 2, 0.3]),
    st.sampled_from([None, 1, 2, 3]),
)
def test_any_table_and_split(table, encoder, min_frequency, max_categories):
    X, cuts = table
    case = Case(
        "", encoder.set_params(min_frequency=min_frequency, max_categories=max_categories), X
    )
    assert_equal_to_pooled(federate(case, Plain(), cuts)[1], case)


@pytest.mark.slow
def test_the_hash_seed_and_the_order_of_clients_play_no_part():
    parts = [[["c"], ["a"]], [["b"], ["d"]], [[None], ["a"]]]
    script = (
        "from fedps import Federation; from sklearn.preprocessing import OneHotEncoder\n"
        f"fitted = Federation({parts[::-1]}).fit(OneHotEncoder(max_categories=3))\n"
        "print(*fitted.get_feature_names_out())"
    )
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    environment = os.environ | {"PYTHONHASHSEED": seed}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    here = Federation(parts).fit(OneHotEncoder(max_categories=3)).get_feature_names_out()
    assert printed.split() == here.tolist() == ["x0_a", "x0_None", "x0_infrequent_sklearn"]


A_B = [column("a", "b"), column("b")]
ONE_TWO = [column(1, 2, dtype=int), column(2, dtype=int)]


@pytest.mark.parametrize(
    ("parts", "encoder", "message"),
    [
        ([column(1), column("1")], OrdinalEncoder(), "column 0 mixes int and str"),
        ([column("a"), column(pd.NA)], OrdinalEncoder(), "column 0 mixes NAType and str"),
        (
            [*ONE_TWO, column(np.inf, dtype=float)],
            OneHotEncoder(),
            '"client-2", column 0.*infinite',
        ),
        ([*A_B, column(b"a")], OneHotEncoder(), '"client-2", column 0: bytes'),
        ([*A_B, column({1})], OneHotEncoder(), '"client-2", column 0.*sets'),
        ([*A_B, column("\ud800")], OneHotEncoder(), '"client-2", column 0.*Unicode'),
        ([*A_B, column("a" * 10**6)], OneHotEncoder(), '"client-2", column 0.*limit'),
        ([sp.eye_array(2)] * 2, OneHotEncoder(), "sparse"),
        (A_B, OneHotEncoder(categories=[["b"]]), '"client-0", column 0.*unknown categories "a"'),
        (A_B, OneHotEncoder(categories=[["a"], ["b"]]), "declares categories for 2 columns"),
        (A_B, OneHotEncoder(categories=[["a", "a"]]), "duplicates"),
        (A_B, OneHotEncoder(categories=[[NAN, "a"]]), "NaN only as its last"),
        (A_B, OneHotEncoder(drop=["z"]), "supposed to be dropped"),
        (A_B, OneHotEncoder(drop=["a"], min_frequency=2), "infrequent"),
        (A_B, OneHotEncoder(feature_name_combiner=lambda *_: 1), "must return text"),
        (ONE_TWO, OneHotEncoder(categories=[[2, 1]]), "must be sorted"),
        (ONE_TWO, OneHotEncoder(categories=[[1, 1.5, 2]]), "cannot hold its declared"),
        (A_B, OrdinalEncoder(unknown_value=-1), "together"),
        (A_B, OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=1), "already"),
        ([*A_B, column(NAN)], OrdinalEncoder(encoded_missing_value=0), "already"),
        ([*A_B, column(NAN)], OrdinalEncoder(dtype=int), "has missing values"),
    ],
)
def test_bad_input_is_explained(parts, encoder, message):
    with pytest.raises(ValueError, match=message):
        Federation(parts).fit(encoder)


def labelled(y):
    return Federation([np.zeros((len(part), 1)) for part in y], y)


def test_clients_with_different_classes_share_one_numbering():
    fed = labelled([["dog", "cat"], [], pd.Series(["emu", "ant"], dtype="category")])
    assert [part.tolist() for part in fed.fit_transform(LabelEncoder())] == [[2, 1], [], [3, 0]]
    assert fed.fit_transform(LabelBinarizer())[0].tolist() == [[0, 0, 1, 0], [0, 1, 0, 0]]
    sets = labelled([[{3, 1}, set()], [{2}]]).fit_transform(MultiLabelBinarizer())
    assert np.vstack(sets).tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("y", "encoder", "message"),
    [
        ([[1.0], [0.5]], LabelBinarizer(), '"client-1".*continuous'),
        ([[1.0], [NAN]], LabelBinarizer(), '"client-1".*missing labels'),
        ([np.eye(2), np.array([[0, 1], [2, 3]])], LabelBinarizer(), '"client-1".*only 0 and 1'),
        ([[1], [0]], LabelBinarizer(neg_label=2), "neg_label"),
        ([np.eye(2), np.eye(2)], LabelEncoder(), "one column"),
        ([[{1}], [2]], MultiLabelBinarizer(), '"client-1".*collection'),
        ([[{1}], [{None}]], MultiLabelBinarizer(), "missing label"),
        ([[{1}], [{2}]], MultiLabelBinarizer(classes=[1, 1]), "duplicate"),
    ],
)
def test_bad_labels_are_explained(y, encoder, message):
    with pytest.raises(ValueError, match=message):
        labelled(y).fit(encoder)


def test_one_hot_costs_on_cover(cover):
    fed = Federation(np.array_split(cover[:, 10:], 30))
    fitted = fed.fit(OneHotEncoder())
    assert [values.tolist() for values in fitted.categories_] == [[0, 1]] * 44
    assert fed.ledger.rounds <= 5
    assert max(fed.ledger.bytes_up.values()) <= 25_000
