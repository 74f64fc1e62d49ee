import csv
import gzip
import json
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedps.apply import workbooks
from fedps.apply.output import write_tables
from fedps.apply.reading_back import read_transformed
from fedps.storage.files import replacing

TEXTS = ["=1+1", "007", "#N/A", None]
NUMBERS = [0.1 + 0.2, None, -1e300, 2.0]


def table(**columns):
    kinds = {str: pa.large_string(), float: pa.float64()}
    return pa.table({name: pa.array(c, kinds.get(type(c[0]))) for name, c in columns.items()})


def write(path, rows):
    with replacing(path) as temporary:
        assert write_tables([rows[:1], rows[:0], rows[1:]], temporary) == len(rows)
    return path


def test_the_suffix_picks_the_format(tmp_path):
    rows = table(**{"=text": TEXTS, "number": NUMBERS})
    assert json.loads(write(tmp_path / "x.json", rows).read_text()) == rows.to_pylist()
    for name, separator in (("x.TSV", "\t"), ("x.tsv.gz", "\t"), ("x.txt", ","), ("x.json.a", ",")):
        opener = gzip.open if name.endswith("gz") else open
        with opener(write(tmp_path / name, rows), "rt") as file:
            lines = list(csv.reader(file, delimiter=separator))
        assert lines[:3] == [["'=text", "number"], ["'=1+1", repr(NUMBERS[0])], ["007", ""]]
    sheet = openpyxl.load_workbook(write(tmp_path / "x.xlsx", rows)).active
    assert list(sheet.values) == [("=text", "number"), *zip(TEXTS, NUMBERS, strict=True)]
    assert [cell.data_type for cell in sheet["A"][:4]] == ["s"] * 4


def test_a_target_from_parquet_keeps_its_digits(tmp_path):
    rows = table(a=[2**60 + 1], b=[Decimal("0.35")], c=[True])
    sheet = openpyxl.load_workbook(write(tmp_path / "x.xlsx", rows)).active
    assert list(sheet.values)[1] == (str(2**60 + 1), 0.35, True)
    written = json.loads(write(tmp_path / "x.json", rows).read_text())
    assert written == [{"a": 2**60 + 1, "b": 0.35, "c": True}]


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("x.xlsx", lambda: pa.table({"a": pa.nulls(2**20, pa.float64())}), "1,048,575 rows"),
        ("x.xlsx", lambda: table(**{f"x{j}": [1.0] for j in range(2**14 + 1)}), "16,384 columns"),
        ("x.xlsx", lambda: table(a=["x" * (workbooks.MAX_CHARACTERS + 1)]), "32,767 characters"),
        ("x.xlsx", lambda: table(a=[float("inf")]), "infinite"),
        ("x.json", lambda: table(a=[float("-inf")]), "infinite"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_and_leaves_no_file(tmp_path, name, make, message):
    with pytest.raises(ValueError, match=f"{message}.*Write CSV or Parquet"):
        write(tmp_path / name, make())
    assert not list(tmp_path.iterdir())


TEXT = st.lists(st.sampled_from([*"01.'=-\" ,\t\n\r\x1bé", "_x0041_"]), min_size=1).map("".join)
NUMBER = st.floats(allow_nan=False, allow_infinity=False)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "xlsx", "parquet"])
@pytest.mark.parametrize("names", [["=text"], ["number"], ["number", "=text"]], ids=range(3))
@settings(max_examples=15)
@given(rows=st.lists(st.tuples(st.none() | TEXT, st.none() | NUMBER), max_size=4))
def test_rows_come_back_as_they_were_written(tmp_path_factory, suffix, names, rows):
    texts, numbers = zip(("01", 1.0), *rows, (None, None), strict=True)
    written = table(**{"=text": texts, "number": numbers}).select(names)
    path = write(tmp_path_factory.mktemp("rows") / f"x.{suffix}", written)
    back = read_transformed(path, path.with_name("none.json"))
    values = {name: [None if pd.isna(v) else v for v in cells] for name, cells in back.items()}
    assert values == written.to_pydict()
    assert "number" not in names or back["number"].dtype == float
