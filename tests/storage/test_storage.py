import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import fedps
from fedps.storage import values
from fedps.storage.functions import FUNCTIONS, function_named

X = np.array([[1.0], [2.0], [6.0]])


def round_trip(value):
    def encode(item):
        return values.encode(item, encode)

    def decode(node):
        return values.decode(node, decode)

    return decode(json.loads(json.dumps(encode(value), allow_nan=False)))


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_plain_values_survive(value):
    assert repr(round_trip(value)) == repr(value)


@given(arrays(st.sampled_from(["f8", "f4", "i8", "u8", "?", "M8[s]"]), array_shapes(min_side=0)))
def test_arrays_survive(array):
    np.testing.assert_array_equal(round_trip(array), array, strict=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_listed_function_loads_without_a_recipe(name, tmp_path):
    fedps.save(FunctionTransformer(function_named(name)).fit(X), tmp_path / "f.json")
    assert fedps.load(tmp_path / "f.json").func is FUNCTIONS[name]


def test_an_unlisted_name_is_refused_with_the_choices():
    with pytest.raises(ValueError, match=r"'eval'.*log1p"):
        function_named("eval")


def log(X):
    return np.log(X + 5)


def test_a_recipe_outranks_the_list_in_a_file_that_does_not_mark_its_function(tmp_path):
    fedps.save(FunctionTransformer(np.log).fit(X), tmp_path / "f.json")
    assert fedps.load(tmp_path / "f.json", FunctionTransformer(log)).func is log


def test_own_functions_come_from_the_recipe_even_with_a_listed_name(tmp_path):
    recipe, path = make_pipeline(FunctionTransformer(log), StandardScaler()), tmp_path / "f.json"
    fedps.save(fedps.Federation([X, X]).fit(recipe), path)
    with pytest.raises(ValueError, match=r"'log'.*recipe"):
        fedps.load(path)
    with pytest.raises(ValueError, match="of your own"):
        fedps.load(path, make_pipeline(FunctionTransformer(np.log), StandardScaler()))
    with pytest.raises(ValueError, match="the recipe has 'exp'"):
        fedps.load(path, make_pipeline(FunctionTransformer(np.exp), StandardScaler()))
    np.testing.assert_allclose(fedps.load(path, recipe).transform(X), recipe.fit_transform(X))


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "scaler.json"
    path.write_text("old")
    with pytest.raises(ValueError, match="not fitted"):
        fedps.save(StandardScaler(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_file_saved_by_an_editor_loads(tmp_path):
    path = tmp_path / "scaler.json"
    fedps.save(StandardScaler().fit(X), path)
    text = json.dumps(json.loads(path.read_text()), indent=2)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert fedps.load(path).mean_ == 3


def test_a_newer_format_is_refused(tmp_path):
    path = tmp_path / "scaler.json"
    path.write_text('{"format": "fedps-fitted", "version": 99}')
    with pytest.raises(ValueError, match="Upgrade"):
        fedps.load(path)
