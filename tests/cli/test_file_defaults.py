"""What `fedps fit` and `fedps describe` keep out of their files unless asked, and the ways out."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedps
from fedps_experiments.cli import app
from privacy import Refused
from tests.sites.support import Sites

rng, N = np.random.default_rng(5), 240
PHRASES = [f"seen in clinic {day} with no acute distress" for day in "ABCDEFGHIJ"]
ROWS = pd.DataFrame(
    {
        "record": 52_000 + rng.permutation(N),
        "who": ["P-7777"] * 7 + [f"P-{k:04}" for k in range(N - 7)],
        "history": rng.choice(PHRASES, N),
        "diagnosis": ["kuru", *rng.choice(["flu", "gout", "acne"], N - 1)],
        "x": rng.normal(5, 1, N).round(3),
        "y": rng.integers(2, size=N),
    }
)
FILES = ["a.csv", "b.csv", "c.csv"]
SECRETS = ["P-7777", "acute distress", "kuru"]
ENCODE = '[[steps]]\nuse = "OneHotEncoder"\ncolumns = "text"\n'
MODEL = '[[steps]]\nuse = "StandardScaler"\n[[steps]]\nuse = "LogisticRegression"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(ROWS)


def thirds(table):
    return [table[k * N // 3 : (k + 1) * N // 3] for k in range(3)]


def write(table):
    for file, part in zip(FILES, thirds(table), strict=True):
        part.to_csv(file, index=False)


def run(*arguments):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def on_files(command, out, options, recipe, files):
    Path("r.toml").write_text(f'target = "y"\n{recipe}')
    return (
        run(command, *files, "--recipe", "r.toml", "--out", out, *options) + Path(out).read_text()
    )


def fit(*options, recipe="", files=FILES):
    return on_files("fit", "f.json", options, recipe, files)


def describe(*options, recipe=""):
    return on_files("describe", "report.html", options, recipe, FILES)


def features(path="f.json"):
    return list(fedps.load(path).feature_names_in_)


@pytest.mark.slow
@pytest.mark.parametrize("command", [fit, describe])
def test_ids_free_text_and_rare_values_stay_out_unless_asked_for(command):
    shown = command()
    assert [secret for secret in SECRETS if secret in shown] == [] and "gout" in shown
    assert "52119.5" not in shown and "52,120" not in shown
    lines = [line for line in shown.splitlines() if "identifier or free text" in line]
    assert all(any(f'"{name}"' in line for line in lines) for name in ("record", "who", "history"))
    shown = command("--keep", "record,who,history", "--min-count", "1")
    assert all(secret in shown for secret in SECRETS)
    assert "52119.5" in shown or "52,120" in shown


@pytest.mark.slow
@pytest.mark.parametrize("command", [fit, describe])
def test_a_recipe_can_lower_min_count_beside_other_rules(command):
    assert "kuru" in command(recipe="[rules]\nmin_count = 1\nmin_rows = 10")
    assert "kuru" not in command(recipe="[rules]\nmin_rows = 10")


def test_small_files_still_fit_and_transform():
    for k, file in enumerate(FILES):
        Path(file).write_text(f"patient_id,x,ward,y\n00{k},1,w{k},0\n01{k},{k},v,1\n")
    assert "w0" not in fit()
    assert "left out" not in run("transform", "f.json", "a.csv", "--out", "out.csv")
    assert len(pd.read_csv("out.csv")) == 2 and features() == ["x", "ward"]


@pytest.mark.parametrize("encoder", ["OneHotEncoder", "OrdinalEncoder"])
def test_a_regression_over_all_columns_does_without_identifiers(encoder):
    shown = fit(recipe=ENCODE.replace("OneHotEncoder", encoder) + MODEL)
    assert features() == ["diagnosis", "x"] and "kuru" not in shown
    run("predict", "f.json", "a.csv", "--out", "out.csv", "--carry", "who")
    assert pd.read_csv("out.csv")["who"].tolist() == ROWS["who"][: N // 3].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("columns", ['["who", "diagnosis"]', '["record"]', "[1, 3]"])
def test_steps_that_choose_an_identifier_are_refused_with_ways_out(columns):
    recipe = ENCODE.replace('"text"', columns)
    with pytest.raises(ValueError, match=r"under drop in \[read\].*--keep"):
        fit(recipe=recipe)
    fit("--keep", "record,who,history", recipe=recipe)
    fit(recipe='[read]\ndrop = ["record", "who", "history"]\n' + ENCODE.replace('"text"', "[0]"))


def test_naming_a_column_of_numbers_keeps_it():
    fit(recipe='[[steps]]\nuse = "StandardScaler"\ncolumns = ["record"]')
    assert fedps.load("f.json")[0].named_transformers_["chosen"].mean_ == [52119.5]


def test_a_file_of_identifiers_alone_names_the_way_out():
    write(ROWS[["record", "y"]])
    with pytest.raises(ValueError, match=r'no column is left.*--keep "record"'):
        fit()
    fit("--keep", "record")


def test_under_noise_a_columns_name_alone_marks_it():
    write(ROWS[["who", "record", "y"]].rename(columns={"who": "patient_id"}))
    shown = fit(recipe='[privacy]\nmechanism = "dp"\nepsilon = 1.0\nbounds = [0, 60000]')
    assert features() == ["record"] and '"patient_id" looks like an identifier' in shown


@pytest.mark.parametrize("command", [fit, describe])
def test_with_a_person_column_rules_count_people(command):
    write(ROWS[["who", "x", "y"]].assign(diagnosis=["kuru"] * 7 + [*ROWS["diagnosis"][7:]]))
    assert "kuru" in command()
    shown = command(recipe='person = "WHO"')
    assert "kuru" not in shown and "P-7777" not in shown and "identifier" not in shown


def deployed(tmp_path, settings=""):
    # Site a has too few patients to see that "who" names them.
    table = ROWS.assign(who=["P-7777", "P-8888"] * (N // 6) + [*ROWS["who"][N // 3 :]])
    tables = {
        name: part.to_csv(index=False) for name, part in zip("abc", thirds(table), strict=True)
    }
    tables["c"] = tables["c"].replace("record,who", "RECORD,WHO", 1)
    return Sites(tmp_path, tables, settings, strict=True)


@pytest.mark.slow
def test_deployed_sites_leave_out_what_any_of_them_withholds(tmp_path):
    sites = deployed(tmp_path)
    description = sites.describe('target = "y"')
    assert list(description.table.index) == ["diagnosis", "x", "y"]
    with pytest.warns(UserWarning, match="every site's own file"):
        result = sites.fit(f'target = "y"\nkeep = ["who"]\n{ENCODE}{MODEL}')
    assert set(result.columns.dropped) == {"record", "who", "history"}
    for name in "abc":
        assert features(sites.path(name, "fitted.json")) == ["diagnosis", "x"]
        shown = (
            sites.path(name, "fitted.json").read_text()
            + sites.path(name, "report.html").read_text()
        )
        assert [secret for secret in SECRETS if secret in shown] == []
        assert "a, b, c" in shown and "target: y" in shown


@pytest.mark.slow
def test_a_site_sends_no_id_even_if_the_server_skips_the_question(tmp_path, monkeypatch):
    def unscreened(types, table):
        return table
        yield

    monkeypatch.setattr("fedps.sites.jobs.without_identifiers", unscreened)
    recipe = 'target = "y"\n[[steps]]\nuse = "StandardScaler"\ncolumns = "numeric"'
    for keep, means in (("", []), ('keep = ["record"]', [52119.5])):
        (folder := tmp_path / str(len(keep))).mkdir()
        scaler = deployed(folder, keep).fit(recipe).fitted[0].named_transformers_["chosen"]
        assert [mean for mean in scaler.mean_ if mean > 1000] == means


@pytest.mark.slow
def test_only_a_sites_own_file_lets_a_step_name_an_identifier(tmp_path, caplog):
    recipe = 'target = "y"\n[[steps]]\nuse = "StandardScaler"\ncolumns = ["record"]'
    with pytest.raises(Refused):
        deployed(tmp_path).fit(recipe)
    assert "under keep in every site's own file" in caplog.text
    deployed(tmp_path, 'keep = ["record"]').fit(recipe)


def test_a_report_has_its_recipe_and_dates_but_no_mapped_value():
    days = pd.date_range("2024-01-01", periods=N)
    write(
        ROWS[["diagnosis", "y"]].assign(
            seen=days.strftime("%Y-%m-%d"), left=days.strftime("%d.%m.%Y")
        )
    )
    columns = 'seen = {}\nleft = { date = "%d.%m.%Y" }\ndiagnosis = { map = { kuru = "flu" } }'
    describe(recipe=f"[columns]\n{columns}")
    report = Path("report.html").read_text()
    assert "r.toml (target: y; [columns] for: diagnosis, left, seen;" in report
    assert "min_count: 5" in report and "kuru" not in report
    assert "".join(report.split()).count("<td>2024-04-29</td>") == 4


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--numeric", "--text"])
def test_labels_that_floats_would_merge_stay_apart(option):
    write(ROWS[["x"]].assign(y=2**53 + (ROWS["x"] > 5)))
    labels = [str(2**53), str(2**53 + 1)]
    assert all(label in describe(option, "y", "--by", "y") for label in labels)
    with pytest.raises(ValueError, match='--text "y" for codes, or --numeric "y"'):
        fit(recipe=MODEL)
    fit(option, "y", recipe=MODEL)
    run("predict", "f.json", "a.csv", "--out", "out.csv")
    predicted = pd.read_csv("out.csv", dtype=str)
    assert sorted(set(predicted["prediction"])) == labels
    assert (predicted["prediction"] == predicted["y"]).mean() > 0.9


SCALED = '[[steps]]\nuse = "Ridge"\nalpha = 1e-9\n[columns]\nx = { scale = 10 }\n'


def predictions(file, *options):
    run("predict", "f.json", file, "--out", "out.csv", *options)
    return pd.read_csv("out.csv")["prediction"].to_numpy()


def test_the_fitted_file_holds_the_columns_table_of_all_clients():
    write(ROWS[["x"]].assign(y=3 * ROWS["x"]))
    fit(recipe=SCALED)
    for options in ([], ["--recipe", "r.toml"]):
        assert predictions("a.csv", *options) == pytest.approx(3 * ROWS["x"][: N // 3])
    assert json.loads(Path("f.json").read_text())["columns"]["rules"]["x"]["scale"] == 10


def test_it_asks_for_the_tables_that_differ_between_clients():
    table = ROWS[["x"]].assign(y=3 * ROWS["x"])
    write(table)
    a, _, c = thirds(table)
    c.assign(x=c["x"] * 1000).to_csv("c.csv", index=False)
    clients = '[clients]\na.path = "a.csv"\nb.path = "b.csv"\nc.path = "c.csv"\n'
    fit(recipe=f"{SCALED}{clients}c.columns.x.scale = 0.01", files=[])
    with pytest.raises(ValueError, match=r'own \[columns\] for "x".*--client'):
        predictions("c.csv")
    assert predictions("c.csv", "--recipe", "r.toml", "--client", "c") == pytest.approx(c["y"])
    Path("new.toml").write_text("[columns]")
    assert predictions("a.csv", "--recipe", "new.toml") == pytest.approx(a["y"])
