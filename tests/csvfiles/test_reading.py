import gzip
import unicodedata
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedps.csvfiles import ReadOptions, cells, read_table
from fedps.csvfiles.chunks import Chunk
from fedps.csvfiles.tables import to_frame

CLEAN = "age,income,city\n34,52000.5,Zürich\n51,,New York\n28,-1234.75,\n"
EXPECTED = {
    "age": [34, 51, 28],
    "income": [52000.5, None, -1234.75],
    "city": ["Zürich", "New York", None],
}
BODY = CLEAN.split("\n", 1)[1]
GERMAN = "age;income;city\n34;52.000,5;Zürich\n51;;New York\n28;-1.234,75;\n"


def read(folder, content, **options):
    path = folder / "site.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return values(read_table(path, ReadOptions.of(options)))


def values(frame):
    return {name: [None if pd.isna(v) else v for v in column] for name, column in frame.items()}


@pytest.fixture(params=[2**20, 1], ids=["one chunk", "many chunks"])
def chunking(request, monkeypatch):
    monkeypatch.setattr(cells, "CHUNK_CELLS", request.param)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN, {}),
        ('\ufeff"age"' + CLEAN[3:], {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        ("\n\n" + CLEAN.replace("\n", "\n\n  \n"), {}),
        (",,\n" + CLEAN.replace("\n", "\n, ,\n"), {}),
        (CLEAN.replace(",", "  ,\u00a0 "), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("-", "−").replace("51,", "5.1E+01,NA"), {}),
        (unicodedata.normalize("NFD", CLEAN), {}),
        (CLEAN.replace(",", "\t"), {"sep": "tab"}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", ";").replace("\n", "\r \r"), {}),
        (CLEAN.replace(",", "|"), {}),
        (CLEAN, {"text": ["CITY"], "numeric": ["Age"]}),
        ('age  income city\n 34 52000.5 Zürich\n51 "" "New York"\n28 -1234.75 \n', {"sep": " "}),
        (CLEAN.replace(",,", ",NULL,").replace(",\n", ",?\n"), {"also_missing": ["?"]}),
        ('"A title\nof two lines"\n' + CLEAN, {"skip_rows": 1}),
        (GERMAN, {"decimal": ",", "thousands": "."}),
        (GERMAN, {"sep": ";", "decimal": ",", "thousands": "."}),
        (GERMAN.replace(".", "\u202f"), {"sep": ";", "decimal": ",", "thousands": " "}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ("Report, 2024\n\n" + CLEAN, {"skip_rows": 1}),
        (CLEAN + "Total,1,\n\nSource: ours\n", {"skip_footer": 2}),
        (BODY, {"names": ["age", "income", "city"]}),
        ("A,B,C\n" + BODY, {"names": ["age", "income", "city"], "header": True}),
        (CLEAN.replace(",,", ",-9.0,").replace(",\n", ",?\n"), {"missing": ["?", "-9"]}),
        (
            "".join(f"{i or ''},{x}\n" for i, x in enumerate(CLEAN.splitlines())),
            {"drop": ["column1"]},
        ),
    ],
)
def test_ways_of_saving_give_the_same_table(tmp_path, content, options):
    assert read(tmp_path, content, **options) == EXPECTED


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a;b,c\n1;2,3\n4;5,6\n", {}, "semicolons.*--sep ';'"),
        ("height;cm\n1\n2\n3\n", {}, "semicolons.*--header"),
        ("sep=;\na;b\n1;2\n", {"sep": "|"}, "--skip-rows 1 --sep ';'"),
        ("a;b\n1,5;2,5\n", {}, "--decimal ,"),
        ("a;b\n1.234;2\n950;3\n", {}, "may mark thousands"),
        ("a b c\n1 2 3\n4  6\n", {"sep": " "}, "line 3.*which are empty"),
        ("a b c\n 5 6\n1 2 3\n", {"sep": " "}, "line 2.*which are empty"),
        ("a,b\n-007,1\n12,2\n", {}, "'-007'.*--text"),
        ("a,b\n+007,1\n12,2\n", {}, "--text"),
        ("a,b\n−12345678901234567,1\n", {}, "lose digits"),
        ('a,b\n"-12,345,678,901,234,567",1\n', {"thousands": ","}, "lose digits"),
        ("Age,AGE\n1,2\n", {"text": ["age"]}, "letter case"),
        ("1,5;2,5\n3,5;4,5\n", {"header": False}, "--sep ';'"),
        (CLEAN, {"sep": ";"}, "commas.*--sep ','"),
        (GERMAN, {"sep": ";"}, "line 2.*income.*52.000,5.*--decimal ,"),
        ("a,b\n1,5,2\n", {}, "line 2 has more cells.*decimal commas"),
        ("a;b\n1.5;2\n", {"sep": ";", "decimal": ","}, "'1.5'.*--decimal"),
        ("a;b\n1.234;2\n950;3\n", {"sep": ";"}, "may mark thousands"),
        ('a,b\n"1,23",2\n', {"thousands": ","}, "'1,23'"),
        ("a,b\n1.234.567,2\n", {}, "--thousands"),
        ("Report\na,b\nx,y\n", {}, "--skip-rows"),
        ("Report,,\n\na,b,c\nx,y,z\n", {}, r"--skip-rows 2\. If not, name it in the file.$"),
        ("sep=\t\na\tb\n", {"sep": ";"}, "--skip-rows 1 --sep tab"),
        ("```\n" + CLEAN + "```\n", {"skip_rows": 1}, "--skip-footer 1"),
        ("a,b,c\n1,2,3\nWomen,,\n4,5,6\n", {}, "nothing else, so delete it"),
        ("a,b\nkg/m2,cm\n1,2\n3,4\n", {}, "If it holds units, delete it"),
        ("Report,by,ward\n" + CLEAN, {}, "line 2.*--skip-rows"),
        (BODY, {}, "--no-header"),
        (CLEAN, {"names": ["age", "income", "city"]}, "line 1 repeats"),
        (BODY, {"names": ["age", "income"]}, "--names lists 2"),
        (BODY, {"names": ["a", "b", "c", "d"]}, "--names lists 4"),
        (CLEAN + CLEAN, {}, "line 5 repeats"),
        ("a,a\n1,2\n", {}, "two columns"),
        (",a\n0,1\n", {}, "--drop column1"),
        ("a,b\n007,1\n12,2\n", {}, "'007'.*--text \"a\""),
        ("a,b\n123456789012345678,1\n", {}, "--text"),
        ("a,b\n1,1\n?,2\n3,3\n", {}, r"line 3.*--also-missing '\?'"),
        ("a,b\n?,1\n?,2\n?,3\n4,4\n", {}, "--also-missing"),
        ("a,b\n$1,1\n$2,2\n", {}, "units and signs"),
        ("a,b\n10%,1\n20%,2\n", {}, "units and signs"),
        ("a,b\n1e999,1\n", {}, "infinite"),
        ("a,b\nx,1\nTotal,1\n", {}, "--skip-footer"),
        ('a,b\n1,"x\n2,y\n3,z"\n', {}, "stray quote"),
        ('a,b\n1,"x\n2,y\n', {}, "unclosed quote"),
        (b"a,b\n1\x002,3\n", {}, "NUL"),
        (CLEAN.encode("cp1252"), {}, "--encoding"),
        (CLEAN.encode("utf-16"), {}, "--encoding"),
        ("", {}, "empty"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_way_out(tmp_path, content, options, message):
    with pytest.raises(ValueError, match=rf"site\.csv: .*{message}"):
        read(tmp_path, content, **options)


def test_codes_and_the_category_na_can_stay_text(tmp_path):
    content = "code,country\n007,NA\n,DE\n12,\n"
    kept = read(tmp_path, content, text=["code", "country"])
    assert kept == {"code": ["007", None, "12"], "country": ["NA", "DE", None]}
    with pytest.warns(UserWarning, match="'NA', which is read as missing"):
        read_as_usual = read(tmp_path, content, numeric=["code"])
    assert read_as_usual == {"code": [7, None, 12], "country": [None, "DE", None]}


def test_truth_values_are_numbers_in_any_case(tmp_path):
    assert read(tmp_path, "a,b\nTRUE,None\nfalse,x\n") == {"a": [1, 0], "b": ["None", "x"]}


@pytest.mark.parametrize("date", ["2024-01-15", "15.01.2024", "1/15/24 10:00", "15 Jan 2024"])
def test_dates_are_text_and_say_so(tmp_path, date):
    with pytest.warns(UserWarning, match="holds dates"):
        assert read(tmp_path, f"a,b\n{date},1\n")["a"] == [date]


@pytest.mark.parametrize("row", [99, 100, 101])
@pytest.mark.parametrize("extra", [",9", ",9,9"])
def test_a_long_row_is_caught_at_the_edge_of_a_chunk(tmp_path, chunking, row, extra):
    lines = ["a,b", *["1,2"] * 150]
    lines[row] += extra
    with pytest.raises(ValueError, match=f"line {row + 1} has more cells"):
        read(tmp_path, "\n".join(lines))


@pytest.mark.parametrize("footer", [0, 3, 120, 500])
@pytest.mark.filterwarnings("ignore:.*looks like data")
def test_blank_runs_and_footers_span_chunks(tmp_path, chunking, footer):
    content = "a,b\n" + "".join(f"{i},x\n" + "\n" * 250 * (i == 98) for i in range(201))
    assert read(tmp_path, content, skip_footer=footer)["a"] == list(range(201 - footer))


def test_options_that_were_meant_for_another_file_are_noted(tmp_path):
    with pytest.warns(UserWarning, match="leaves out line 4.*looks like data"):
        read(tmp_path, CLEAN, skip_footer=1)
    with pytest.warns(UserWarning, match="'NULL', which is a category.*--also-missing"):
        assert read(tmp_path, "a\nx\n?\nNULL\n", missing=["?"]) == {"a": ["x", None, "NULL"]}


def test_very_long_rows_are_read_whole(tmp_path):
    long = "x" * 200_000
    assert read(tmp_path, "a,b\n" + f'1,"{long}"\n' * 3) == {"a": [1] * 3, "b": [long] * 3}


@given(st.lists(st.sampled_from(["", "NA", "1", "22.5", "-333"]), min_size=2), st.data())
def test_any_run_of_a_chunks_rows_has_the_values_of_the_whole(texts, data):
    start = data.draw(st.integers(0, len(texts) - 1))
    chunk = Chunk({"a": pa.array(texts, pa.large_string())}, np.arange(len(texts)))
    part, kept = chunk.rows(start, len(texts)), [None if t in ("", "NA") else t for t in texts]
    assert values(to_frame(part, {"a": "text"}, ReadOptions()))["a"] == kept[start:]
    numbers = [text and float(text) for text in kept]
    assert values(to_frame(part, {"a": "number"}, ReadOptions()))["a"] == numbers[start:]


def parquet(folder, options=None, **columns):
    pq.write_table(pa.table(columns), folder / "site.parquet")
    return values(read_table(folder / "site.parquet", ReadOptions.of(options or {})))


@pytest.mark.parametrize(
    ("column", "text", "options"),
    [
        (pa.array([Decimal("0.35")]), "0.35", {}),
        (pa.array([Decimal("-0.35")], pa.decimal256(50, 30)), "-0.35", {}),
        (pa.array([Decimal("0")], pa.decimal128(20, 12)), "0", {}),
        (pa.array([0.35], pa.float32()), "0.35", {}),
        (pa.array(np.array([0.35], np.float16)), "0.35", {}),
        (pa.array([-99.9], pa.float32()), "-99.9", {"missing": ["-99.9"]}),
        (pa.array([12345678901.0]), "12345678901", {"text": ["a"]}),
        (pa.array([0.35], pa.float32()), "0.35", {"text": ["a"]}),
        (pa.array([datetime(2024, 1, 15)]), "2024-01-15", {"text": ["a"]}),
        (pa.array([datetime(2024, 1, 15, 10)]), "2024-01-15 10:00:00", {"text": ["a"]}),
    ],
)
def test_a_value_is_the_same_in_parquet_and_csv(tmp_path, column, text, options):
    column = pa.concat_arrays([column, pa.nulls(1, column.type)])
    expected = read(tmp_path, f"a,b\n{text},1\n,2\n", **options)
    assert parquet(tmp_path, options, a=column, b=[1, 2]) == expected


@pytest.mark.parametrize("code", [-(2**53) - 1, Decimal(2**53 + 1), Decimal(-(10**20))])
def test_long_whole_numbers_in_parquet_are_not_merged(tmp_path, code):
    with pytest.raises(ValueError, match="lose digits"):
        parquet(tmp_path, a=[code])


@pytest.mark.parametrize("cell", [[1, 2], {"x": 1}, b"\xff\x00"])
def test_a_parquet_column_that_cannot_be_read_can_be_dropped(tmp_path, cell):
    with pytest.raises(ValueError, match='--drop "Blob"'):
        parquet(tmp_path, Blob=[cell], a=[1])
    assert parquet(tmp_path, {"drop": ["blob"]}, Blob=[cell], a=[1]) == {"a": [1]}


def test_parquet_and_gzip(tmp_path):
    frame = pd.DataFrame(EXPECTED, index=[7, 3, 5]).astype({"age": "int32", "city": "category"})
    frame.assign(code=["007", "NA", "1"]).to_parquet(tmp_path / "a.parquet")
    assert values(read_table(tmp_path / "a.parquet")) == EXPECTED | {"code": ["007", "NA", "1"]}
    pd.DataFrame({"id": [2**53 + 1]}).to_parquet(tmp_path / "id.parquet")
    with pytest.raises(ValueError, match="lose digits"):
        read_table(tmp_path / "id.parquet")
    assert read_table(tmp_path / "id.parquet", ReadOptions(text=("id",)))["id"][0] == str(2**53 + 1)
    packed = gzip.compress(CLEAN.encode())
    (tmp_path / "a.csv.gz").write_bytes(packed)
    assert values(read_table(tmp_path / "a.csv.gz")) == EXPECTED
    for name in ("cut.parquet", "cut.csv.gz"):
        (tmp_path / name).write_bytes(packed[:-12])
        with pytest.raises(ValueError, match=f"{name}: it cannot be read"):
            read_table(tmp_path / name)


@pytest.mark.parametrize(
    "options",
    [{"sep": "::"}, {"decimal": ";"}, {"thousands": "."}, {"encoding": "rot13"}, {"skip_rows": -1},
     {"text": "a"}, {"separator": ";"}, {"text": ["a"], "numeric": ["a"]}],
)  # fmt: skip
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ReadOptions.of(options)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.booleans())
def test_every_float_is_read_to_the_last_bit(tmp_path_factory, numbers, commas):
    content = "x\n" + "\n".join(map(repr, numbers))
    options = {"sep": ";", "decimal": ","} if commas else {}
    content = content.replace(".", ",") if commas else content
    assert read(tmp_path_factory.mktemp("floats"), content, **options) == {"x": numbers}


@given(st.text(',;"\n\r 1a.-\ufeff', max_size=30))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_text_gives_a_table_or_an_error_that_names_the_file(tmp_path_factory, content):
    try:
        table = read(tmp_path_factory.mktemp("any"), content)
    except ValueError as error:
        assert "site.csv: " in str(error)
    else:
        assert table


@pytest.mark.slow
def test_adult_and_bank_load_as_they_are(public_data):
    adult = ReadOptions(header=False, missing=("?",))
    train = read_table(public_data / "adult.data", adult)
    plain = pd.read_csv(public_data / "adult.data", header=None, sep=", ", engine="python")
    assert np.array_equal(train.fillna("?").to_numpy(), plain.to_numpy())
    test = read_table(public_data / "adult.test", ReadOptions(header=False, skip_rows=1))
    assert test.shape == (16281, 15)
    bank = read_table(public_data / "bank-full.csv", ReadOptions(sep=";"))
    assert np.array_equal(bank, pd.read_csv(public_data / "bank-full.csv", sep=";"))
