"""A note's line of TOML, from where it is written to the report."""

import tomllib

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from fedps import Federation
from fedps.describing.notes.note import suggesting


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(), st.dictionaries(st.text(), st.text(), max_size=3))
def test_a_suggested_line_reads_back(column, mapping):
    note = suggesting("To merge them,", column, "map", mapping)
    assert tomllib.loads(note.toml) == {column: {"map": mapping}}


def test_a_line_with_an_escape_character_reads_back():
    note = suggesting("If so,", "a\x1b", "missing", ["\x1b\x7f"])
    assert tomllib.loads(note.toml) == {"a\x1b": {"missing": ["\x1b\x7f"]}}


def test_the_report_sets_the_line_apart_and_follows_edits_to_the_notes():
    parts = [pd.DataFrame({"sex": [value] * n}) for value, n in (("male", 9), ("MALE", 6))]
    description = Federation(parts).describe()
    assert "<code>sex = { map = { MALE = " in description._repr_html_()
    description.notes["note"] = "Checked <by hand>."
    page = description._repr_html_()
    assert "Checked &lt;by hand&gt;." in page
    assert "<code>" not in page
