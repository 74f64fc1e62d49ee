"""Exports that differ in every way fit as the clean table does, and are described before that."""

import datetime
import tomllib
from pathlib import Path

import msgspec
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import fedps
from fedps.csvfiles import ReadOptions, read_table
from fedps.recipes.steps import default_pipeline
from fedps_experiments.cli import app
from privacy import Refused
from tests.sites.support import Sites

pytestmark = pytest.mark.versions

rng, N = np.random.default_rng(0), 300
DATES = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 900, N), "D")
CLEAN = pd.DataFrame(
    {
        "id": [f"{k:05}" for k in range(N)],
        "weight": rng.normal(75, 12, N).round(1),
        "creatinine": rng.lognormal(0, 0.3, N).round(2),
        "chol": np.where(rng.random(N) < 0.2, np.nan, rng.integers(150, 300, N)),
        "sex": rng.choice(["F", "M"], N),
        "admitted": DATES,
    }
)
RECIPE = """
[read]
drop = ["id"]
[columns]
admitted = {}
[clients.north]
path = "north.csv"
[clients.south]
path = "south.csv"
sep = ";"
decimal = ","
[clients.south.columns]
weight = { from = "GEWICHT" }
creatinine = { scale = 0.01131221719457 }
sex = { map = { m = "M", w = "F" } }
chol = { missing = ["0"] }
admitted = { date = "%d.%m.%Y" }
[clients.east]
path = "east.xlsx"
columns.weight = { from = "grams", scale = 0.001 }
columns.sex = { map = { 1 = "M", 2 = "F" } }
columns.chol = { missing = [999] }
"""


@pytest.fixture(autouse=True)
def exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    north, south, east = (CLEAN[k::3] for k in range(3))
    north.to_csv("north.csv", index=False)
    south.assign(
        creatinine=south["creatinine"] * 88.4,
        sex=south["sex"].map({"M": "m", "F": "w"}),
        chol=south["chol"].fillna(0),
        admitted=south["admitted"].dt.strftime("%d.%m.%Y"),
    ).rename(columns={"weight": "gewicht"}).rename(columns=str.upper).to_csv(
        "south.csv", sep=";", decimal=",", index=False
    )
    east.assign(
        weight=east["weight"] * 1000,
        sex=east["sex"].map({"M": 1, "F": 2}),
        chol=east["chol"].fillna(999),
    ).rename(columns={"weight": "Grams"}).iloc[:, ::-1].to_excel("east.xlsx", index=False)
    Path("recipe.toml").write_text(RECIPE)


def run(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False).output


@pytest.mark.slow
def test_three_exports_fit_as_the_pooled_clean_table():
    assert "note:" not in run("fit --recipe recipe.toml --out f.json")
    days = (DATES - pd.Timestamp(0)).days.astype(float)
    clean = CLEAN.drop(columns="id").assign(admitted=days)
    expected = default_pipeline().fit_transform(clean)
    np.testing.assert_allclose(fedps.load("f.json").transform(clean), expected, atol=1e-9)
    for k, file in enumerate(["north.csv", "south.csv", "east.xlsx"]):
        own = f"--recipe recipe.toml --client {Path(file).stem}"
        run(f"transform f.json {file} {own} --carry id --out o.csv")
        rows = pd.read_csv("o.csv", dtype={0: str})
        assert rows.iloc[:, 0].tolist() == CLEAN["id"][k::3].tolist()
        np.testing.assert_allclose(rows.iloc[:, 1:], expected[k::3], atol=1e-9)


@pytest.mark.slow
def test_describe_runs_before_the_sites_agree_and_its_lines_are_valid_toml():
    printed = run("describe north.csv south.csv east.xlsx --decimal . --out report.html")
    assert "Not described, since the sites disagree" in printed
    assert "report.html" in printed
    lines = [line.partition("write: ")[2] for line in printed.splitlines() if "write: " in line]
    assert {"date": "%d.%m.%Y"} in [next(iter(tomllib.loads(line).values())) for line in lines]
    printed = run("describe --recipe recipe.toml --by sex")
    assert "300 rows and 5 columns" in printed
    assert "Notes" not in printed
    assert "mean (SD)" in printed


@pytest.mark.slow
def test_fit_and_transform_note_other_units():
    Path("recipe.toml").write_text(RECIPE.replace("creatinine = { scale", "# "))
    printed = run("fit --recipe recipe.toml --out f.json")
    assert 'client "south", column "creatinine": It is on another scale' in printed
    assert printed.count("another scale") == 1
    Path("recipe.toml").write_text(RECIPE)
    run("fit --recipe recipe.toml --out f.json")
    CLEAN.assign(weight=CLEAN["weight"] / 1000, chol=[99999] + [200] * (N - 1)).to_csv(
        "new.csv", index=False
    )
    printed = run("transform f.json new.csv --recipe recipe.toml --client north --out o.csv")
    assert '"weight" has 300 of 300 values far outside' in printed
    assert '"chol" has 1 of 300' in printed
    assert printed.count("far outside") == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("--recipe recipe.toml", "Say whose file this is"),
        ("--recipe recipe.toml --client west", r"no \[clients.west\]"),
        ("--client north", "goes with --recipe"),
        ("--recipe recipe.toml --client north --carry ident", 'no column "ident" to carry'),
        ("--recipe recipe.toml --client north --carry chol", "cannot be carried"),
    ],
)
def test_transform_names_what_is_wrong(options, problem):
    run("fit --recipe recipe.toml --out f.json")
    with pytest.raises(ValueError, match=problem):
        run(f"transform f.json north.csv --out o.csv {options}")
    assert not Path("o.csv").exists()


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        ({"form": "x"}, "no key 'form'. They are from, missing"),
        ({"from": "size"}, 'no column "size", which'),
        ({"from": "chol"}, "it has one already"),
        ({"scale": 0}, "must not be 0"),
        ({"date": "dd.mm.yyyy"}, "date must be"),
        ({"date": "%Y"}, 'line 2, column "weight" has .* not a date like'),
        ({"map": {"a": "…"}}, "to fill in"),
        ("kg", "columns"),
    ],
)
def test_a_wrong_rule_is_named(rule, problem):
    with pytest.raises(ValueError, match=problem):
        read_table("north.csv", ReadOptions.of({"columns": {"weight": rule}, "drop": ["id"]}))


@given(
    st.lists(
        st.datetimes(datetime.datetime(1000, 1, 1)).map(lambda t: t.replace(microsecond=0)),
        min_size=1,
        max_size=5,
    )
)
def test_a_date_is_the_same_number_in_every_format(tmp_path_factory, times):
    folder = tmp_path_factory.mktemp("dates")
    pd.DataFrame({"t": np.array(times, "M8[s]")}).to_parquet(folder / "a.parquet")
    (folder / "b.csv").write_text("t\n" + "".join(f"{t:%m/%d/%Y %H.%M.%S}\n" for t in times))
    options = ReadOptions.of({"columns": {"t": {"date": "%m/%d/%Y %H.%M.%S"}}})
    expected = np.array(times, "M8[s]").astype(np.int64) / 86_400
    for name in ("a.parquet", "b.csv"):
        np.testing.assert_array_equal(read_table(folder / name, options)["t"], expected)


def workbook(*sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"s{number}")
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return "book.xlsx"


def test_a_workbook_reads_as_its_csv_file():
    rows = [["Title"], [], ["a", "b", "c"], [0.1, " x ", True], [None, "NA", False], [], [3, "y"]]
    Path("same.csv").write_text("Title\n\na,b,c\n0.1, x ,true\n,NA,false\n\n3,y\n")
    options = ReadOptions(skip_rows=1, text=("b",))
    expected = read_table("same.csv", options)
    pd.testing.assert_frame_equal(read_table(workbook(rows), options), expected)
    chosen = msgspec.structs.replace(options, sheet="s1", decimal=",")
    pd.testing.assert_frame_equal(read_table(workbook([["z"]], rows), chosen), expected)


@pytest.mark.parametrize(
    ("sheets", "problem"),
    [
        ([[["a"], [1]], [["b"], [2]]], 'sheets "s0", "s1". Name one with --sheet'),
        ([[["a", "b"], [1, "=A2*2"]]], "cell B2 has a formula with no stored result"),
        ([[["Title"], ["a", "b"]]], "--skip-rows"),
        ([[["a"], [1], [2], ["#DIV/0!"]]], "line 4"),
        ([], "it is empty"),
    ],
)
def test_a_workbook_that_could_be_misread_is_refused(sheets, problem):
    with pytest.raises(ValueError, match=problem):
        read_table(workbook(*sheets))


def test_a_damaged_workbook_is_refused():
    Path("east.xlsx").write_bytes(Path("east.xlsx").read_bytes()[:-200])
    with pytest.raises(ValueError, match="not a readable workbook"):
        read_table("east.xlsx")


DP = '[privacy]\nmechanism = "dp"\nepsilon = 1e6\nbounds = [0, 20000]\n'
DP += 'categories = { sex = ["F", "M"] }\n'


@pytest.fixture
def sites(tmp_path):
    rows = CLEAN[["weight", "sex"]].assign(ward=0)
    odd = rows[200:].assign(weight=rows["weight"] * 1000, secret_name=1)
    tables = {"a": rows[:100], "b": rows[100:200], "c": odd}
    return Sites(tmp_path, {name: table.to_csv(index=False) for name, table in tables.items()})


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["", DP])
def test_a_deployed_site_keeps_its_notes(sites, privacy, caplog):
    for name in sites.names:
        sites.add(name, f'data = "rows.csv"\n{privacy}[rules]\nmin_count = 5\n')
    description = sites.describe(f'[describe]\nby = "sex"\n{privacy}')
    assert description.table.loc["sex", "count"] == pytest.approx(N, abs=2)
    assert list(description.groups) == ["F", "M"]
    assert description.notes.empty
    assert sites.results() == {"report.html"}
    # The notes are exact, so under DP they go to the site's log and stay out of its report.
    report = sites.path("c", "report.html").read_text("utf-8")
    assert ("on another scale" in report) == (not privacy)
    assert ('c, "weight": It is on another scale' in caplog.text) == bool(privacy)
    assert "on another scale" not in sites.path("a", "report.html").read_text("utf-8")
    assert not any(b"scale" in reply for reply in sites.replies)


@pytest.mark.slow
def test_a_site_applies_its_own_columns_and_takes_none_from_the_server(sites):
    sites.add("c", 'data = "rows.csv"\nread.drop = ["secret_name"]\ncolumns.weight.scale = 0.001')
    fitted = sites.fit('[[steps]]\nuse = "StandardScaler"\ncolumns = ["weight"]').fitted
    assert fitted[0]["chosen"].mean_ == pytest.approx(CLEAN["weight"].mean())
    run("transform c/fitted.json c/rows.csv --site c/site.toml --out o.csv")
    assert Path("o.csv").read_text() == sites.path("c", "transformed.csv").read_text()
    for recipe in ("columns.x.from = 'secret_name'", "read.columns.sex.map.F = 1"):
        with pytest.raises(Refused, match=r"takes .columns. only from its own site file"):
            sites.fit(recipe)


def test_under_dp_a_faulty_date_is_only_missing(tmp_path, caplog):
    tables = {"a": "day,sex\n1970-01-03,F\n1970-13-45,M\n", "b": "day,sex\n1970-01-05,F\n"}
    sites = Sites(tmp_path, tables, f"columns.day = {{}}\n{DP}")
    recipe = '[[steps]]\nuse = "SimpleImputer"\ncolumns = ["day"]\n' + DP.replace("20000", "6")
    assert sites.fit(recipe).fitted[0]["chosen"].statistics_ == pytest.approx(3, abs=0.3)
    assert "is not an ISO date" in caplog.text


def test_a_huge_epsilon_does_not_get_identifiers_described(tmp_path):
    table = "name\n" + "".join(f"P-{k}\n" for k in range(20))
    sites = Sites(tmp_path, {"a": table, "b": table}, "[rules]\nmin_count = 5\n")
    with pytest.raises(Refused, match="budget of its own"):
        sites.describe(DP.replace('sex = ["F", "M"]', 'name = "private"'))
    assert "name" not in sites.describe("").categories
    assert not any(b"P-1" in reply for reply in sites.replies)
    for name in sites.names:
        sites.add(name, 'data = "rows.csv"\nkeep = ["name"]\n[rules]\nmin_count = 5\n')
    assert sites.describe("").categories["name"].empty
