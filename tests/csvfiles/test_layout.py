"""What stands around a table: its packing, a title, a line that names the separator, totals."""

import bz2
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedps.apply.output import write_tables
from fedps.csvfiles import ReadOptions, cells, read_table
from fedps.csvfiles.tables import read_cells

TABLE = "ward,age\nA,34\nB,51\n"
EXPECTED = {"ward": ["A", "B"], "age": [34, 51]}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="site.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(("suffix", "codec"), [("BZ2", bz2), ("Gz", gzip)])
def test_a_suffix_counts_in_any_case(saved, suffix, codec):
    path = saved(codec.compress(TABLE.encode()), f"SITE.CSV.{suffix}")
    assert read_table(path).to_dict("list") == EXPECTED
    with pytest.raises(ValueError, match=f"End its name in .{suffix.lower()}"):
        read_table(saved(path.read_bytes()))
    write_tables([pa.table({"age": [34]})], path)
    assert codec.decompress(path.read_bytes()) == b'"age"\n34\n'


@pytest.mark.parametrize("reading", ["exact", "private", "lenient"])
@pytest.mark.parametrize(
    ("line", "mark"), [("sep=;", ";"), ("sep=,", ","), ("\ufeffSEP=\t", "\t"), ('"sep=|",,', "|")]
)
def test_a_line_that_names_the_separator_is_followed(saved, line, mark, reading):
    chunk = read_cells(saved(f"{line}\r\n{TABLE.replace(',', mark)}"), ReadOptions(), reading)
    assert chunk.columns["age"].to_pylist() == ["34", "51"]


def test_at_a_site_under_dp_a_first_row_cannot_name_the_separator(saved):
    path, options = saved("sep=;,1\nA,34\n"), ReadOptions(names=("ward", "age"))
    assert read_cells(path, options, "lenient").columns["age"].to_pylist() == ["1", "34"]


@pytest.mark.parametrize("mark", ",;\t")
@pytest.mark.parametrize("title", ["Report\n", "Report,\n,\n2024,\n", '"Two\nlines"\n\n'])
def test_a_title_is_skipped_with_a_note_whose_advice_works(saved, title, mark):
    path = saved((title + TABLE).replace(",", mark))
    with pytest.warns(UserWarning, match=r"--skip-rows \d") as notes:
        assert read_table(path).to_dict("list") == EXPECTED
    skip_rows = int(str(notes[0].message).split("--skip-rows ")[1][0])
    assert read_table(path, ReadOptions(skip_rows=skip_rows)).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        "Report\nA,34\nB,51\n",
        "Report\nSmith,NA\nJones,51\n",
        "name\nSmith, John\nDoe, Jane\n",
        ",age\nSmith,unknown\nJones,51\n",
    ],
)
def test_a_row_does_not_pass_for_the_header(saved, content):
    with pytest.raises(ValueError, match="--skip-rows"):
        read_table(saved(content))


@pytest.mark.parametrize(("reading", "find_header"), [("exact", False), ("private", True)])
def test_no_title_is_guessed_at_a_site_or_under_dp(saved, reading, find_header):
    with pytest.raises(ValueError, match="--skip-rows"):
        read_cells(saved("Report\nSmith,unknown\nJones,51\n"), ReadOptions(), reading, find_header)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("table", "footer"),
    [
        ("age,name\n34,a\n51,b\n35,c\n", "120,Total\n"),
        ("name,age,pay\na,34,1000\nb,51,2000\nc,35,1500\n", "Gesamt,120,4500\n"),
        ("name,age,pay\na,50,1500\nb,70,3000\n", "合計,120,4500\n"),
        ("name,days,cost\na,3,100\nb,4,150\nc,5,200\n", "Average,4,150\n"),
        ("sex,age\nf,34\nm,51\nf,36\n", "Moyenne,40.3\n"),
        ("age,pay\n34,1000\n51,2000\n35,1500\n", "120,4500\n"),
        ("year,dose\n2021,0.33\n2022,0.33\n2023,0.33\n", ",0.99\n"),
        ("name,age,pay\na,34,1000\nb,51,\nc,36,1700\n", "Summe,121,2700\nMittel,40.33,1350\n"),
    ],
)
def test_a_row_of_totals_is_refused_whatever_it_is_called(saved, table, footer):
    expected, n_rows = read_table(saved(table)), footer.count("\n")
    with pytest.raises(ValueError, match=f"totals or averages.*--skip-footer {n_rows},"):
        read_table(path := saved(table + footer))
    pd.testing.assert_frame_equal(read_table(path, ReadOptions(skip_footer=n_rows)), expected)
    assert len(read_table(path, ReadOptions(skip_footer=0))) == len(expected) + n_rows


@given(st.integers(0, 999), st.integers(5, 320), st.sampled_from(["sum", "mean"]))
def test_totals_are_found_across_chunks_and_with_decimal_commas(
    tmp_path_factory, seed, n_rows, summary
):
    rows = pd.DataFrame(np.random.default_rng(seed).gamma(2, 30, (n_rows, 2)), columns=[*"ab"])
    path, options = tmp_path_factory.mktemp("totals") / "t.csv", ReadOptions(sep=";", decimal=",")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "CHUNK_CELLS", 1)
        rows = rows.round(2)
        rows.to_csv(path, sep=";", decimal=",", index=False)
        assert len(read_table(path, options)) == n_rows
        rows.loc[n_rows] = rows.agg(summary).round(2)
        rows.to_csv(path, sep=";", decimal=",", index=False)
        with pytest.raises(ValueError, match=f"line {n_rows + 2} holds the totals"):
            read_table(path, options)


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1,10\n2,20\n3,30\n",
        "a,b\n" + "7,0\n" * 20,
        "a,b,c\n" + "0,0,0\n" * 300 + "90,80,70\n0,0,0\n",
        "a\n0\n0\n424\n424\n",
        "a\n-1000\n0\n1000\n0\n",
        "id,smokes\na,0\nb,1\nc,0\nd,0\ne,0\n",
        "knee,age\nTotal,71\nPartial,64\nTotal,58\n",
    ],
    ids=range(7),
)
def test_rows_that_add_up_by_chance_are_data(saved, content):
    assert len(read_table(saved(content))) == content.count("\n") - 1


def test_totals_above_a_skipped_note_are_noted(saved):
    with pytest.warns(UserWarning, match="line 5 holds the totals.*--skip-footer 2"):
        read_table(saved("age\n34\n51\n36\n121\nSource: ours\n"), ReadOptions(skip_footer=1))
