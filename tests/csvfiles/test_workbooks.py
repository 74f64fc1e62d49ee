"""Workbooks as spreadsheets and other programs write them."""

import zipfile

import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fedps.apply.workbooks import read_workbook, write_workbook
from fedps.csvfiles import ReadOptions, read_table
from fedps.csvfiles.tables import read_cells

USUAL = (
    "http://schemas.openxmlformats.org/spreadsheetml/2006/main",
    "http://schemas.openxmlformats.org/officeDocument/2006/relationships",
)
STRICT = (
    "http://purl.oclc.org/ooxml/spreadsheetml/main",
    "http://purl.oclc.org/ooxml/officeDocument/relationships",
)
UNCALCULATED, CALCULATED = '<calcPr fullCalcOnLoad="1"/>', '<calcPr calcId="191029"/>'


def cell(value):
    if not isinstance(value, str):
        return "<c/>" if value is None else f"<c><v>{value}</v></c>"
    return value if value[0] == "<" else f'<c t="inlineStr"><is><t>{value}</t></is></c>'


def formula(stored):
    return f"<c><f>A2*2</f><v>{stored}</v></c>"


def styled(number):
    return f'<c s="1"><v>{number}</v></c>'


@pytest.fixture
def book(tmp_path):
    def write(rows, style=0, shared="", merged=(), settings=UNCALCULATED, form=USUAL):
        main, links = form

        def linked(**targets):
            each = (
                f'<Relationship Id="{kind}" Type="{links}/{kind}" Target="{target}"/>'
                for kind, target in targets.items()
            )
            namespace = "http://schemas.openxmlformats.org/package/2006/relationships"
            return f'<Relationships xmlns="{namespace}">{"".join(each)}</Relationships>'

        code, key = (style, 164) if isinstance(style, str) else ("General", style)
        data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
        merges = "".join(f'<mergeCell ref="{cells}"/>' for cells in merged)
        parts = {
            "_rels/.rels": linked(officeDocument="xl/workbook.xml"),
            "xl/_rels/workbook.xml.rels": linked(worksheet="worksheets/s.xml", styles="styles.xml"),
            "xl/workbook.xml": f'<workbook xmlns="{main}" xmlns:r="{links}"><sheets>'
            f'<sheet name="s" sheetId="1" r:id="worksheet"/></sheets>{settings}</workbook>',
            "xl/styles.xml": f'<styleSheet xmlns="{main}"><numFmts>'
            f'<numFmt numFmtId="164" formatCode="{code}"/></numFmts><cellXfs>'
            f'<xf numFmtId="0"/><xf numFmtId="{key}"/></cellXfs></styleSheet>',
            "xl/sharedStrings.xml": f'<sst xmlns="{main}"><si><t>{shared}</t></si></sst>',
            "xl/worksheets/s.xml": f'<worksheet xmlns="{main}"><sheetData>{data}</sheetData>'
            f"<mergeCells>{merges}</mergeCells></worksheet>",
        }
        with zipfile.ZipFile(tmp_path / "book.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, xml in parts.items():
                archive.writestr(name, xml)
        return tmp_path / "book.xlsx"

    return write


def texts(path, reading="exact", **options):
    chunk = read_cells(path, ReadOptions.of(options), reading)
    return {name: cells.to_pylist() for name, cells in chunk.columns.items()}


@pytest.mark.parametrize("form", [USUAL, STRICT], ids=["usual", "strict"])
@pytest.mark.parametrize(
    ("value", "style", "expected"),
    [
        *[(styled(45292), style, "2024-01-01") for style in (14, 27, 31, 55, 57, "dd.mm.yyyy")],
        (styled(45292.5), 22, "2024-01-01 12:00:00"),
        ('<c t="d" s="1"><v>2024-01-01T00:00:00</v></c>', 14, "2024-01-01"),
        *[(styled(-18198), style, "1850-03-04") for style in (14, 57, "[$-409]d mmm yyyy;@")],
        (styled(-18197.72916666667), 22, "1850-03-04 06:30:00"),
        (styled(-146000), 14, "1500-04-06"),
        (styled(-1e9), 14, "-1000000000.0"),
        (styled(-3), "0 &quot;days&quot;;[Red]-0", "-3"),
        (styled(2134), "00000", "02134"),
        (styled(2134), "00000;@", "02134"),
        (styled(123456), "00000", "123456"),
        (styled(21340001), r"00000\-0000", "02134-0001"),
        (styled(2.5), "00000", "2.5"),
        (styled(2134), "0.00", "2134"),
        (12345678901234567, 0, "12345678901234567"),
        ('<c t="e"><v>#DIV/0!</v></c>', 0, "#DIV/0!"),
        ('<c t="b"><v>1</v></c>', 0, "true"),
        ('<c t="s"><v>0</v></c>', 0, "a_x000D_b"),
    ],
)
def test_a_cell_is_read_as_a_spreadsheet_means_it(book, form, value, style, expected):
    path = book([[], [None, "a"], [None, value]], style, "a_x005F_x000D_b", form=form)
    assert texts(path) == {"a": [expected]}


def test_early_dates_count_from_1904_where_the_workbook_does(book):
    rows = [["a"], *([styled(days)] for days in (-19660, 0, 1))]
    path = book(rows, 14, settings='<workbookPr date1904="1"/>')
    assert texts(path) == {"a": ["1850-03-04", "1904-01-01", "1904-01-02"]}


def test_a_date_that_would_pass_for_a_number_is_refused(book):
    with pytest.raises(ValueError, match=r"cell A2 has a date.*yyyy-mm-dd"):
        texts(book([["a"], [styled(45292)]], 71))


@given(st.lists(st.sampled_from(["_x000D_", "_x005F_", "_x0041", "x005F_", "_", "\r", "\x1b"])))
@example(["_x0041", "\r"])
def test_written_text_is_read_back_the_same(tmp_path_factory, pieces):
    text, path = f"a{''.join(pieces)}b", tmp_path_factory.mktemp("written") / "out.xlsx"
    table = pa.table({"note": pa.array([text], pa.large_string())})
    write_workbook([table], table.schema, path)
    assert texts(path) == {"note": [text]}
    assert read_workbook(path) == [["note"], [text]]


@pytest.mark.parametrize("settings", [UNCALCULATED, ""])
def test_formulas_that_were_never_calculated_are_refused_until_they_are(book, settings):
    rows = [["a", "b", "c"], [1, formula(2), formula(0)], [0, formula(0), formula(0)]]
    with pytest.raises(ValueError, match=r"cell C2 .*never calculated.*save it again"):
        texts(book(rows, settings=settings))
    assert texts(book(rows, settings=CALCULATED))["c"] == ["0", "0"]


def test_the_flag_to_recalculate_is_no_fault_by_itself(book):
    assert texts(book([["a", "b"], [1, formula(2)], [0, formula(0)]]))["b"] == ["2", "0"]


@pytest.mark.parametrize("other", [0, 2, ""])
def test_at_a_site_under_dp_a_formula_neither_raises_nor_changes_another(book, other):
    path = book([["a", "b"], [1, formula(0)], [2, formula(other)]])
    with pytest.warns(UserWarning, match="read as missing"):
        assert texts(path, "lenient")["b"][0] == ""


def test_cells_merged_down_a_column_are_filled_except_under_dp(book):
    rows = [["ward", "age"], ["A", 30], [None, 41], [], ["B", 52], [None, 67], [None, 18]]
    path = book(rows, merged=["A2:A4", "A5:A6"])
    assert texts(path)["ward"] == ["A", "A", "B", "B", ""]
    with pytest.raises(ValueError, match=r"cell A2 is merged.*Unmerge"):
        texts(path, "private")
    with pytest.warns(UserWarning, match="cell A2 is merged"):
        assert texts(path, "lenient")["ward"] == ["A", "", "B", "", ""]


@pytest.mark.parametrize(
    ("stray", "n_rows"), [("A2000000000", 1), ("XFD1", 30_000), ("XFD1048576", 1)]
)
@pytest.mark.parametrize("reading", ["exact", "private"])
def test_a_far_cell_is_refused_before_the_sheet_is_loaded(
    book, monkeypatch, stray, n_rows, reading
):
    monkeypatch.delattr("fedps.csvfiles.xlsx.CalamineWorkbook")
    far = f'<c r="{stray}"><v>1</v></c>'
    rows = [["a", far], *[[1]] * n_rows] if stray == "XFD1" else [["a"], [1], [far]]
    with pytest.raises(ValueError, match=f"{stray}.*Delete any stray cell"):
        texts(book(rows), reading)


@pytest.mark.filterwarnings("ignore:.*(beyond the|never calculated)")
@pytest.mark.parametrize("form", [USUAL, STRICT])
@pytest.mark.parametrize(
    ("near", "far"), [("A303", "A2000000000"), ("F303", "XFD1048576"), ("F303", "ZZZZZZZ303")]
)
def test_at_a_site_under_dp_a_far_cell_is_read_like_a_near_one(book, form, near, far):
    def read(place):
        kinds = [styled(45292), '<c t="s"><v>0</v></c>', formula(0), "é &amp;&#13;b"]
        rows = [list("abcd"), kinds, *([n, None, 10**17 + n] for n in range(300))]
        rows.append([f'<c r="{place}"><v>7</v></c>'])
        return texts(book(rows, style=14, shared="ward", form=form), "lenient")

    table = read(far)
    assert table == read(near)
    assert [cells[0] for cells in table.values()][:3] == ["2024-01-01", "ward", ""]
    assert table["c"][300] == str(10**17 + 299)


def test_at_a_site_under_dp_a_far_cell_in_the_header_is_refused(book):
    rows = [["a", '<c r="XFD1"><v>1</v></c>'], *[[1]] * 5_000]
    with pytest.raises(ValueError, match=r"XFD1.*Delete any stray cell"):
        texts(book(rows), "lenient")


def test_a_far_cell_with_only_a_style_does_not_count(book):
    assert texts(book([["a"], [1], ['<c r="XFD1048576" s="1"/>']])) == {"a": ["1"]}


def test_a_merged_title_is_skipped(book):
    path = book([["Ward 3"], [], [], ["sex", "age"], ["f", 30]], merged=["A1:B2"])
    with pytest.warns(UserWarning, match="line 4 is read as the header"):
        assert read_table(path).to_dict("list") == {"sex": ["f"], "age": [30]}


def test_damage_anywhere_gives_the_table_or_an_error_that_says_so(book):
    path = book([["a", "b"], [1, "x"]])
    whole, refusals = path.read_bytes(), 0
    for place in range(4, len(whole), 7):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert texts(path) == {"a": ["1"], "b": ["x"]}
        except ValueError as error:
            assert "damaged" in str(error)
            refusals += 1
    assert refusals > 50


def test_a_file_under_another_formats_name_is_called_what_it_is(book, tmp_path):
    with pytest.raises(ValueError, match=r"a workbook.*End its name in \.xlsx"):
        read_table(book([["a"], [1]]).rename(tmp_path / "book.csv"))
    (tmp_path / "text.xlsx").write_text("a\n1\n")
    with pytest.raises(ValueError, match=r"end its name in \.csv"):
        read_table(tmp_path / "text.xlsx")
