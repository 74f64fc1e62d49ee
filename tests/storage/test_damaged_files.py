"""Damaged and oversized fitted files."""

import json
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedps
from fedps.apply.applying import transform_file
from fedps.csvfiles import ReadOptions
from fedps.storage.documents import MAX_FILE_BYTES, dumps
from tests.damage import FITS, ODD_VALUES, edited_json, fit_through, no_runaway
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]

WITH_COLUMNS = (Path(__file__).parents[1] / "fixtures" / "fitted-columns-v1.json").read_bytes()


@cache
def document(name):
    return dumps(fit_through(name, fedps.Plain()))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fitted") / "fitted.json"


def refused(path, content, text=""):
    path.write_bytes(content)
    with no_runaway(), pytest.raises(ValueError, match=rf"cannot load .*fitted\.json: .*{text}"):
        fedps.load(path)


@given(st.integers(0, len(WITH_COLUMNS) - 1), st.binary(max_size=50))
def test_a_file_that_is_cut_short_or_junk_is_refused(path, length, junk):
    refused(path, WITH_COLUMNS[:length])
    refused(path, junk)


@pytest.mark.parametrize("name", FITS)
@given(place=st.integers(0, 10**6), value=st.sampled_from(ODD_VALUES))
def test_a_wrong_value_loads_or_gives_an_error_that_names_the_file(path, name, place, value):
    path.write_bytes(edited_json(document(name), place, value))
    with no_runaway():
        try:
            assert type(fedps.load(path)) is type(FITS[name][0])
        except ValueError as error:
            assert f"cannot load {path}: " in str(error)


@pytest.mark.slow
@settings(max_examples=40)
@given(place=st.integers(0, 10**6), value=st.sampled_from(ODD_VALUES))
def test_transform_with_a_wrong_value_writes_all_or_nothing(path, place, value):
    rows, out = path.with_name("rows.csv"), path.with_name("out.csv")
    rows.write_text("age,ward,label\n10,x,a\n,y,b\n")
    out.unlink(missing_ok=True)
    path.write_bytes(edited_json(WITH_COLUMNS, place, value))
    with no_runaway():
        try:
            assert transform_file(path, rows, out, ReadOptions()) == 2
        except ValueError as error:
            assert str(path.parent) in str(error) and not out.exists()


def test_an_oversized_file_is_refused_unread(path):
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="over the limit"):
        fedps.load(path)


def test_a_small_file_cannot_ask_for_much(path):
    refused(path, b"[" * 10**6)
    content = json.loads(document("polynomial"))
    content["estimator"]["options"]["degree"] = 10**6
    refused(path, json.dumps(content).encode(), "limit")
    texts = ["x" * 10**5, *[""] * 10**5]
    array = {"type": "array", "dtype": "str", "shape": [len(texts)], "values": texts}
    content["estimator"]["fitted"]["feature_names_in_"] = array
    refused(path, json.dumps(content).encode(), "1 GB")
