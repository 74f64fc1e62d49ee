import csv
import json
import re
import shlex
import shutil
import tracemalloc
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import fedps
from fedps.csvfiles import cells
from fedps.recipes.steps import build_pipeline
from fedps_experiments.cli import app

FIXTURES = Path(__file__).parents[1] / "fixtures"
A = "age,ward,label\n1,x,007\n3,y,NA\n,x,\n"
B = "ward,label,age\nz,1.50,50\n,-1,70\n"
DP = '[privacy]\nmechanism = "dp"\nepsilon = 1e6\nbounds = [0, 100]\n'
DP += 'categories = { ward = ["x", "y", "z"] }\n'

pytestmark = pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(a=A, b=B)


def write(**files):
    for name, content in files.items():
        Path(f"{name}.csv").write_text(content, encoding="utf-8")


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def fit(*options, recipe=None):
    if recipe is not None:
        Path("recipe.toml").write_text(recipe)
        options = (*options, "--recipe", "recipe.toml")
    # These files are so small that every value is rare.
    options = ("--min-count", "1", *options)
    return run("fit", "a.csv", "b.csv", "--out", "f.json", "--target", "label", *options)


def transform(name="a.csv", *options):
    printed = run("transform", "f.json", name, "--out", "out.csv", *options)
    with open("out.csv", newline="", encoding="utf-8") as file:
        return list(csv.reader(file)), printed


@pytest.mark.slow
def test_the_default_recipe_gives_the_pooled_fit_and_leaves_the_target_alone():
    printed = fit()
    ages = np.array([1, 3, 26.5, 50, 70])
    (header, *rows), _ = transform()
    assert header == ["age", "ward_x", "ward_y", "ward_z", "label"]
    assert np.allclose([float(row[0]) for row in rows], ((ages - ages.mean()) / ages.std())[:3])
    assert [row[1:] for row in rows] == [[*"100", "007"], [*"010", "NA"], [*"100", ""]]
    assert [row[1:] for row in transform("b.csv")[0][1:]] == [[*"001", "1.50"], [*"100", "-1"]]
    assert list(fedps.load("f.json").get_feature_names_out()) == header[:-1]
    assert all(text in printed for text in ("26.5", "x, y, z", "Masking", "rounds", "server: "))

    masked = Path("f.json").read_bytes()
    assert "Plain" in fit("--privacy", "plain")
    assert Path("f.json").read_bytes() == masked


def test_version_1_of_the_recipe_and_of_the_fitted_file():
    Path("in").mkdir()
    shutil.copy(FIXTURES / "recipe-v1.toml", "in/recipe.toml")
    Path("in/north.csv").write_text("id,age,ward,label\np1,10,x,a\np2,?,y,b\n")
    Path("in/south.txt").write_text("Title\nid;age;ward;label\np3;20,5;x;a\np4;30;NA;b\n")
    run("fit", "--recipe", "in/recipe.toml", "--min-count", "1", "--out", "f.json")
    expected = [["ward", "age", "label"], ["1", "-1", "a"]]
    for _ in range(2):
        rows = transform("in/north.csv")[0]
        assert rows[:2] == expected and float(rows[2][1]) == pytest.approx(0.05)
        shutil.copy(FIXTURES / "fitted-columns-v1.json", "f.json")


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        (B.replace("age", "years"), [], 'b.csv: it has the column "years" and no "age".*a.csv'),
        (B + "Total,,120\n", [], r"b.csv: .*--skip-footer 1.*every file.*\[clients.NAME\]"),
        ("ward,label,age\n1,1,1\n", [], 'numeric in b.csv and text in a.csv.*--text "ward"'),
        ("ward,label\nx,1\n", [], 'a.csv: it has the column "age", which b.csv lacks'),
        ("ward,label,age,more\nx,1,1,1\n", [], '^b.csv: .*"more".*--drop "more"'),
        (B, ["--drop", "nothing"], 'no column "nothing" to drop'),
        (B, ["--drop", "age,ward"], "no column is left"),
        ("ward,Label,LABEL,age\nx,1,1,1\n", [], "b.csv: .*letter case"),
        (B, ["--privacy", "dp"], "needs a recipe"),
        (B, ["./a.csv"], "named twice"),
        (B, ["--out", "a.csv"], "would be lost"),
    ],
)
def test_a_fit_is_refused_before_anything_is_sent(monkeypatch, b, options, message):
    monkeypatch.delattr(fedps.Federation, "fit")
    write(b=b)
    with pytest.raises(ValueError, match=message):
        fit(*options)
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "b.csv"]


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("version = 2", "version is 2"),
        ("step = []", "unknown key 'step'"),
        ("[[steps", "not valid TOML"),
        ("target = 3", "target"),
        ('[read]\nseparator = ";"', "no read option"),
        ('[[steps]]\nuse = "StandardScaler"\nwith_means = false', "step 1.*with_means"),
        ("[[steps]]\nuse = 3", "class name"),
        ('[[steps]]\nuse = "KNNImputer"', "no file may hold"),
        ('[privacy]\nmechanism = "mask"', "unknown privacy mechanism"),
    ],
)
def test_a_faulty_recipe_is_named(recipe, message):
    with pytest.raises(ValueError, match=f"recipe.toml: .*{message}"):
        fit(recipe=recipe)


def test_identifiers_may_be_dropped_kept_or_passed_through_unfitted():
    write(b="ward,label,age\n" + "".join(f"p{i},1,1\n" for i in range(9)))
    assert "p8" not in fit() + Path("f.json").read_text()
    assert "p8" not in fit("--drop", "ward") + Path("f.json").read_text()
    assert transform()[0][0] == ["age", "label"]
    fit("--keep", "ward")
    assert "ward_p8" in transform()[0][0]
    fit(recipe='[[steps]]\nuse = "StandardScaler"\ncolumns = "numeric"')
    assert "p8" not in Path("f.json").read_text()
    assert transform("b.csv")[0][-1][1] == "p8"


def test_empty_clients_and_columns_take_the_others_types():
    write(b="ward,label,age\n,1,\n", c="age,ward,label\n")
    fit("c.csv")
    assert transform("b.csv")[0][1] == ["0", "1", "0", "1"]
    assert transform("c.csv")[0] == [["age", "ward_x", "ward_y", "label"]]


def test_every_chunk_is_read_with_the_stored_types_and_marks(monkeypatch):
    write(a="code,x,label\n007,1,a\nA1,-9,a\n", b="code,x,label\n7,3,a\n")
    fit("--text", "code", "--missing", "-9")
    monkeypatch.setattr(cells, "CHUNK_CELLS", 1)
    write(c="x,code,note\n" + "-9,007,n\n" * 150 + "2,8,n\n" * 130)
    (header, *rows), printed = transform("c.csv")
    assert header == ["x", "code_007", "code_7", "code_A1"]
    assert rows == [[*"0100"]] * 150 + [[*"0000"]] * 130
    assert '"code" has 130 unknown values' in printed and '"note"' in printed

    write(c="x,code\n" + "1,7\n" * 250 + "oops,7\n")
    with pytest.raises(ValueError, match=r"c\.csv: line 252.*oops"):
        transform("c.csv")
    assert len(Path("out.csv").read_text().splitlines()) == 281
    assert not list(Path().glob(".*"))


def test_marks_that_differ_between_clients_must_be_given_again():
    clients = '[clients.a]\npath = "a.csv"\nmissing = ["1"]\n[clients.b]\npath = "b.csv"'
    Path("r.toml").write_text(clients)
    run("fit", "--recipe", "r.toml", "--target", "label", "--out", "f.json")
    with pytest.raises(ValueError, match="--missing"):
        transform()
    rows, _ = transform("a.csv", "--missing", "1")
    assert rows[1][0] == rows[3][0] != rows[2][0]


def test_text_never_becomes_a_formula_or_a_terminal_code():
    write(a="=w,label\n,@x\n,-\n", b='=w,label\n=1+1,a\n=1+1,a\n"\x1b[2J,=A1",a\n')
    assert "\x1b" not in fit()
    assert transform()[0][0] == ["'=w_\x1b[2J,=A1", "'=w_=1+1", "label"]
    fit(recipe='[[steps]]\nuse = "SimpleImputer"\nstrategy = "most_frequent"')
    assert transform()[0] == [["'=w", "label"], ["'=1+1", "'@x"], ["'=1+1", "-"]]
    run("transform", "f.json", "a.csv", "--out", "out.parquet")
    assert pd.read_parquet("out.parquet").iloc[0].tolist() == ["=1+1", "@x"]


def test_spellings_that_differ_in_case_are_noted():
    write(b=B.replace("z", "X"))
    assert 'differ only in spelling from "X"' in fit()


def test_differential_privacy_comes_from_the_recipe_and_covers_one_run():
    printed = fit(recipe=DP)
    assert "covers this one run" in printed and "ε = 1e+06" in printed
    assert "which types" not in printed
    assert transform()[0][0] == ["age", "ward_x", "ward_y", "ward_z", "label"]
    with pytest.raises(ValueError, match="switch off"):
        fit("--privacy", "plain", recipe=DP)


def test_declared_text_columns_follow_the_steps():
    steps = [
        {"use": "OneHotEncoder", "columns": ["a+"]},
        {"use": "StandardScaler", "columns": "numeric"},
        {"use": "OrdinalEncoder", "columns": "text"},
        {"use": "MinMaxScaler", "columns": "numeric"},
    ]
    X = pd.DataFrame({"a+": [*"xyx"], "a": [1.0, 2, 4], "b": [*"uvw"], "bb": [0.0, 5, 1]})
    by_name = build_pipeline(steps, text=["a+", "b"]).fit_transform(X)
    pd.testing.assert_frame_equal(by_name, build_pipeline(steps).fit_transform(X))


def test_the_order_of_a_fitted_files_keys_does_not_matter():
    fit()
    expected, content = transform(), json.loads(Path("f.json").read_text())
    content["columns"]["types"] = dict(reversed(content["columns"]["types"].items()))
    Path("f.json").write_text(json.dumps(content, indent=2))
    assert transform() == expected


def test_a_file_from_fedps_save_transforms_too():
    parts = [pd.DataFrame({"age": ages}) for ages in ([0.0], [2.0])]
    fedps.save(fedps.Federation(parts).fit(StandardScaler()), "f.json")
    assert transform("b.csv")[0] == [["age"], ["49"], ["69"]]


def test_the_file_that_differs_from_most_is_named():
    write(b="ward,label\nx,1\n", c=A)
    with pytest.raises(ValueError, match=r'^b.csv: it has no column "age".*--drop "age"'):
        fit("c.csv")


@pytest.mark.parametrize("recipe", [None, '[[steps]]\nuse = "MinMaxScaler"\ncolumns = ["age"]'])
def test_the_letter_case_of_names_and_the_separator_change_nothing(recipe):
    fit(recipe=recipe)
    expected = Path("f.json").read_bytes(), transform("b.csv")[0]
    write(b=B.replace("ward,label,age", "WARD,Label,AGE").replace(",", ";"))
    if recipe:
        write(a=A.replace("age", "Age"))
    fit(recipe=recipe)
    assert (Path("f.json").read_bytes(), transform("b.csv")[0]) == expected


def test_names_that_differ_only_in_case_within_a_file_stay_apart():
    write(a="x,X,label\n0,10,a\n", b="X,x,label\n30,2,a\n", c="X\n1\n")
    fit()
    assert transform("b.csv")[0] == [["x", "X", "label"], ["1", "1", "a"]]
    with pytest.raises(ValueError, match='no column "x"'):
        transform("c.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("a", "b"),
    [
        (A.replace("\n,x", "\n?,x"), B.replace("\n,-1", "\nNULL,-1")),
        (A.replace("\n,x", "\nn.k.,x"), B.replace("\n,-1", "\nNA,-1")),
        (A.replace("\n,x", "\ndon't know,x"), B),
        (A, B.replace("\n", ",1\n").replace("age,1", 'age,"$cost, ""net"""')),
        (A.replace("3,y", '"3,0",y'), B),
    ],
)
def test_advice_pasted_into_a_shell_gives_the_clean_result(a, b):
    fit()
    expected = [transform(name)[0] for name in ("a.csv", "b.csv")]
    write(a=a, b=b)
    with pytest.raises(ValueError) as caught:
        fit()
    advice = shlex.split(re.search(r"[Pp]ass (--.*?)(\. To| to | if )", str(caught.value))[1])
    fit(*advice)
    layout = advice if "--decimal" in advice else []
    assert [transform(name, *layout)[0] for name in ("a.csv", "b.csv")] == expected


@pytest.mark.slow
def test_under_dp_no_separator_is_guessed_and_a_cell_that_spans_lines_is_noted():
    write(b=B.replace(",", ";"))
    with pytest.raises(ValueError, match="--sep ';'"):
        fit(recipe=DP)
    write(b=B.replace("1.50", '"one\ntwo"'))
    assert "line 2 spans lines" in " ".join(fit(recipe=DP).split())
    assert "spans" not in fit("--multiline", recipe=DP)
    write(b=B.replace("1.50,50", '"one,50').replace("-1", 'two"'))
    with pytest.raises(ValueError, match="swallowed whole rows"):
        fit(recipe=DP)


@pytest.mark.parametrize("recipe", ["", "\ufeff\n# nothing\n"])
def test_an_empty_recipe_is_the_default_one_with_a_note(recipe):
    assert "empty" not in fit()
    expected = Path("f.json").read_bytes()
    assert "note: recipe.toml: it is empty" in fit(recipe=recipe)
    assert Path("f.json").read_bytes() == expected


def test_missing_cells_leave_the_other_rows_as_they_are():
    labels = ["first", "", "third", "", "last one"]
    write(c="label,age,ward\n" + "".join(f"{x},{'' if x else 70},{x and 'z'}\n" for x in labels))
    fit()
    rows = transform("c.csv")[0][1:]
    assert [row[1:] for row in rows] == [[*("001" if x else "100"), x] for x in labels]


def test_parquet_goes_with_csv_and_an_earlier_fit_still_knows_its_decimals():
    write(a="dose,label\n0.35,a\n")
    table = pd.DataFrame({"dose": [Decimal("0.35")], "tags": [[1]], "label": ["b"]})
    table.to_parquet("b.parquet")
    Path("r.toml").write_text('target = "label"\n[[steps]]\nuse = "OrdinalEncoder"')
    run(
        "fit",
        "a.csv",
        "b.parquet",
        "--recipe",
        "r.toml",
        "--drop",
        "tags",
        "--min-count",
        "1",
        "--out",
        "f.json",
    )
    assert fedps.load("f.json")[0].categories_[0].tolist() == [0.35]
    assert transform("b.parquet")[0][1] == ["0", "b"]

    write(a="dose,label\n0.35000000000000003,a\n", b="dose,label,tags\n")
    run(
        "fit",
        "a.csv",
        "b.csv",
        "--recipe",
        "r.toml",
        "--drop",
        "tags",
        "--min-count",
        "1",
        "--out",
        "f.json",
    )
    content = json.loads(Path("f.json").read_text())
    del content["columns"]["as_written"]
    Path("f.json").write_text(json.dumps(content))
    assert transform("b.parquet")[0][1] == ["0", "b"]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows(monkeypatch):
    fit()
    monkeypatch.setattr(cells, "CHUNK_CELLS", 6_000)
    peaks = []
    for n_rows in (8_000, 32_000):
        # Long rows fill pandas' read buffer in the smaller file too.
        write(c="age,ward,label\n" + f"12,x,{'1' * 90}\n" * n_rows)
        tracemalloc.start()
        run("transform", "f.json", "c.csv", "--out", "out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
