"""What a deployed site does unasked, and the way out of each of its refusals."""

import io
import os
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedps
from fedps.apply.fitted import read_score
from fedps.recipes.recipe import Recipe
from fedps.sites.audit_log import read_log
from fedps.sites.roster import read_key, roster_line
from fedps.sites.site_file import read_config
from fedps.sites.site_session import read_rows
from fedps.storage.earlier import set_aside
from fedps_experiments.cli import main
from privacy import BudgetExceeded, Masking, Refused
from tests.sites.in_process import Deployment, command
from tests.sites.support import Sites

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

STORED = Path(__file__).parents[1] / "fixtures" / "site-folder-1"
NAMES = ("north", "east", "south")
SCALE = '[[steps]]\nuse = "StandardScaler"\ncolumns = ["age"]\n'
ENCODE = '[[steps]]\nuse = "OneHotEncoder"\ncolumns = ["illness"]\nhandle_unknown = "ignore"\n'
RIDGE = f'target = "stay"\n{SCALE}[[steps]]\nuse = "OneHotEncoder"\ncolumns = ["illness"]\n'
RIDGE += '[[steps]]\nuse = "Ridge"\n'
DESCRIBE = "fit = false\n[describe]\n"


def noise(epsilon):
    declared = 'bounds = [0, 100]\ncategories = { illness = ["flu", "cold", "kuru"] }\n'
    return f'[privacy]\nmechanism = "dp"\nepsilon = {epsilon}\n{declared}'


def table(seed, n=30):
    rng = np.random.default_rng(seed)
    illness = np.resize(["flu", "cold", "gout"], n).astype(object)
    return pd.DataFrame(
        {"age": rng.integers(40, 50, n), "illness": illness, "stay": rng.integers(1, 6, n)}
    )


def tables(names=NAMES):
    """North has the one row with a rare diagnosis."""
    made = {name: table(seed) for seed, name in enumerate(names)}
    made["north"].loc[0, "illness"] = "kuru"
    return made


def bare_nodes(folder, settings="", names=NAMES):
    texts = {name: rows.to_csv(index=False) for name, rows in tables(names).items()}
    return Sites(folder, texts, settings, strict=True)


def logged(sites, name, event):
    entries = read_log(sites.path(name, "log.jsonl"))
    return [text for entry in entries if entry.event == event for text in entry.details]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def sites(tmp_path):
    return Deployment(tmp_path, tables())


def test_a_site_file_with_only_a_name_and_data_has_the_default_rules(sites):
    for name in NAMES:
        sites.path(name).write_text(f'name = "{name}"\ndata = "rows.csv"\n')
    sites.run(ENCODE + "[rules]\nmin_count = 1\n")
    assert "kuru" not in sites.path("server", "fitted.json").read_text()
    assert "min_count=5, min_rows=10, min_change=5" in sites.verdicts["east"][0]
    for name in NAMES:
        sites.path(name).write_text(f'name = "{name}"\ndata = "rows.csv"\nrules.min_count = 1')
    sites.run(ENCODE)
    assert "kuru" in sites.path("server", "fitted.json").read_text()


@pytest.mark.slow
def test_so_has_a_flower_node(tmp_path):
    nodes = bare_nodes(tmp_path)
    nodes.fit(ENCODE + "[rules]\nmin_count = 1\n")
    assert "kuru" not in nodes.path("east", "fitted.json").read_text()
    assert "min_count=5, min_rows=10" in nodes.path("east", "fitted.ledger.txt").read_text("utf-8")


def test_two_sites_need_each_sites_consent(sites):
    with pytest.raises(Refused, match="lower min_clients in its site file"):
        sites.run(SCALE, NAMES[:2])
    sites.replace("min_clients = 3", "min_clients = 2")
    sites.run(SCALE, NAMES[:2])


@pytest.mark.slow
def test_too_few_rows_are_refused_before_the_site_connects(sites):
    sites.write_rows("east", table(1, n=9))
    with pytest.raises(Refused, match="min_rows=10"):
        sites.run(SCALE)
    assert sites.n_replies == 0 and "min_rows=10" in logged(sites, "east", "refused")[0]
    sites.replace("min_rows = 10", "min_rows = 9", ["east"])
    sites.run(SCALE)


@pytest.mark.slow
def test_token_noise_cannot_switch_a_sites_rules_off(sites, tmp_path):
    with pytest.raises(Refused, match='set mechanism = "dp"'):
        sites.run(ENCODE + noise(1e9))
    (tmp_path / "flower").mkdir()
    with pytest.raises(Refused, match="budget of its own"):
        bare_nodes(tmp_path / "flower").fit(ENCODE + noise(1e9))
    sites.replace('mechanism = "masking"', 'mechanism = "dp"\nepsilon = 1.0')
    with pytest.raises(Refused, match="its policy accepts"):
        sites.run(ENCODE + noise(1e9))
    sites.run(SCALE + noise(1.0))


@pytest.mark.slow
def test_init_writes_a_budget_and_a_spent_one_is_refused_before_connecting(tmp_path):
    sites = Deployment(tmp_path, tables(), "--epsilon", 2)
    with pytest.raises(Refused, match="its policy accepts"):
        sites.run(SCALE)
    sites.run(SCALE + noise(2.0))
    assert "ε = 2." in sites.verdicts["north"][0]
    with pytest.raises(BudgetExceeded):
        sites.run(SCALE + noise(2.0))
    assert sites.n_replies == 0


def test_init_never_ignores_an_epsilon(sites):
    again = "init", "north", "--out", sites.folder / "north", "--epsilon", 1
    assert "needs --data" in str(command(*again).exception)
    again += "--data", sites.path("north", "rows.csv")
    assert 'Set mechanism = "dp" and epsilon = 1.0' in str(command(*again).exception)
    sites.replace('mechanism = "masking"', 'mechanism = "dp"\nepsilon = 1.0')
    assert command(*again).exit_code == 0


@pytest.mark.slow
def test_no_epsilon_is_claimed_for_rows_with_exact_totals(sites):
    sites.run(SCALE)
    sites.replace('mechanism = "masking"', 'mechanism = "dp"\nepsilon = 1.0')
    sites.run(SCALE + noise(1.0))
    ledger = sites.path("north", "fitted.ledger.txt").read_text("utf-8")
    assert "no ε holds" in ledger and "ε =" not in ledger


@pytest.mark.slow
def test_showing_rows_needs_the_recipe_and_every_site(sites):
    steps = 'read.drop = ["illness"]\n[[steps]]\nuse = "KMeans"\nn_clusters = 2\nrandom_state = 0\n'
    sites.prepend("allow_row_disclosure = true", NAMES[1:])
    with pytest.raises(ValueError, match="allow_row_disclosure"):
        sites.run(steps)
    with pytest.raises(Refused, match="allow_row_disclosure = true at the top of the site file"):
        sites.run(f"allow_row_disclosure = true\n{steps}")
    sites.prepend("allow_row_disclosure = true", ["north"])
    sites.run(f"allow_row_disclosure = true\n{steps}")


def with_patients(rows):
    """Patient p0 has seven admissions, each for the rare illness."""
    rows["patient"] = [f"p{max(k - 6, 0)}" for k in range(len(rows))]
    rows["visit"] = [f"v{k}" for k in range(len(rows))]
    rows.loc[:6, "illness"] = "kuru"
    return rows


def test_a_recipe_cannot_weaken_a_sites_person(tmp_path):
    with_patients(table(0)).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "site.toml").write_text('name = "a"\ndata = "rows.csv"\nperson = "Patient"')
    config = read_config(tmp_path / "site.toml")
    for recipe in (Recipe(), Recipe(person="visit"), Recipe(read={"also_missing": ["p0"]})):
        site = read_rows(config, recipe, Masking(), "fit", is_approved=True)
        assert list(site.people[:8]) == ["p0"] * 7 + ["p1"] and "patient" not in site.types
    for rule in ({"patient": {"missing": ["p0"]}}, {"code": {"from": "PATIENT"}}):
        with pytest.raises(Refused, match="Take that entry out"):
            read_rows(config, Recipe(columns=rule), Masking(), "fit", is_approved=True)


@pytest.mark.slow
def test_a_node_counts_the_people_that_its_own_file_names(tmp_path):
    made = {name: with_patients(rows).drop(columns="visit") for name, rows in tables().items()}
    nodes = Sites(tmp_path, {n: rows.to_csv(index=False) for n, rows in made.items()}, strict=True)
    with pytest.raises(Refused, match="person only from its own site file"):
        nodes.fit(f'person = "patient"\n{ENCODE}')
    for name in NAMES:
        nodes.add(name, 'data = "rows.csv"\nperson = "patient"')
    fitted = nodes.fit(f'person = "patient"\n{ENCODE}').fitted
    assert "illness_gout" in (names := fitted.get_feature_names_out())
    assert "illness_kuru" not in names and "patient" not in names


def test_one_rare_diagnosis_does_not_stop_a_regression_and_all_get_its_score(sites):
    sites.run(RIDGE + '[score]\nmetric = "r2"\n')
    pooled = pd.concat(tables().values()).astype({"age": float})
    model = fedps.load(sites.path("server", "fitted.json"))
    expected = model.score(pooled.drop(columns="stay"), pooled["stay"])
    for name in ("server", *NAMES):
        assert "kuru" not in (path := sites.path(name, "fitted.json")).read_text()
        assert read_score(path).value == pytest.approx(expected)
    line = f"The model's r2 on the rows that it was fitted on is {expected:.6g}"
    assert line in sites.verdicts["east"] and line in sites.said["server"]
    assert line in command("show", sites.path("east", "fitted.json")).output
    assert len(sites.said["server"]) <= 24 and len(sites.verdicts["east"]) <= 24
    for name in ("server", "east"):
        assert "In detail:" in sites.path(name, "fitted.ledger.txt").read_text("utf-8")


@pytest.mark.slow
def test_a_mended_cell_needs_one_logged_approval(sites):
    sites.run(DESCRIBE)
    mended = tables()["north"].replace("kuru", "flu")
    sites.write_rows("north", mended)
    with pytest.raises(Refused, match=r"min_change=5.*--accept-change"):
        sites.run(DESCRIBE)
    assert sites.n_replies == 0
    sites.run(DESCRIBE, accepting=["north"])
    (given_away,) = logged(sites, "north", "accepted")
    assert given_away in sites.said["north"][0] and not logged(sites, "east", "accepted")
    sites.run(SCALE)
    mended.loc[1, "age"] = 77
    sites.write_rows("north", mended)
    with pytest.raises(Refused, match="min_change=5"):
        sites.run(SCALE)


def test_a_column_that_was_never_released_may_change(sites):
    sites.run(SCALE)
    sites.write_rows("north", tables()["north"].replace("kuru", "flu"))
    sites.run(SCALE)


@pytest.mark.slow
def test_each_text_in_a_nodes_file_approves_one_run(tmp_path):
    nodes, rows = bare_nodes(tmp_path), tables()["north"]

    def fit_with_age(age):
        rows.loc[0, "age"] = age
        rows.to_csv(nodes.path("north", "rows.csv"), index=False)
        nodes.fit(SCALE)

    fit_with_age(70)
    for age, reason in ((71, "a typo"), (72, "another typo")):
        with pytest.raises(Refused, match=r"min_change=5.*put accept_change ="):
            fit_with_age(age)
        nodes.add("north", f'data = "rows.csv"\naccept_change = "{reason}"')
        fit_with_age(age)
    assert len(logged(nodes, "north", "accepted")) == 2


@pytest.mark.slow
def test_other_sites_need_an_approval_that_covers_one_run(tmp_path):
    everyone = (*NAMES, "west")
    sites = Deployment(tmp_path, tables(everyone))
    sites.run(SCALE)
    with pytest.raises(Refused, match=r"change of cohort.*--accept-change"):
        sites.run(SCALE, NAMES)
    sites.run("[describe]\n" + SCALE, NAMES, accepting=NAMES)
    assert '"west"' in sites.said["east"][0] and '"west"' in logged(sites, "east", "accepted")[0]
    with pytest.raises(Refused, match="change of cohort"):
        sites.run(SCALE)


def test_a_header_in_capitals_is_described_with_the_others(sites):
    sites.write_rows("east", tables()["east"].rename(columns=str.upper))
    sites.run(DESCRIBE)
    pooled = pd.concat(tables().values())
    for name in ("server", "east"):
        report = sites.path(name, "report.html").read_text("utf-8")
        assert "gout" in report and f"{pooled['age'].mean():.4g}" in report


@pytest.mark.slow
def test_a_second_run_loses_no_earlier_result(sites):
    def lose_east(messages):
        return {name: m for name, m in messages.items() if name != "east" or sites.n_replies < 4}

    sites.run(SCALE)
    files = ("fitted.json", "transformed.csv", "fitted.ledger.txt")
    first = {file: sites.path("north", file).read_bytes() for file in files}
    with pytest.raises(fedps.ClientLost):
        sites.run(RIDGE, interfere=lose_east)
    assert all(sites.path(n, "unfinished.ledger.txt").exists() for n in ("server", "north"))
    sites.run(DESCRIBE)
    assert {file: sites.path("north", file).read_bytes() for file in files} == first
    sites.run(RIDGE)
    assert not sites.path("north", "transformed.csv").exists()
    kept = contents(sites.path("north", "earlier"))
    assert {path.name: content for path, content in kept.items()} == first
    assert all(any(str(path) in line for line in sites.verdicts["north"]) for path in kept)
    (at_server,) = sites.path("server", "earlier").glob("*/fitted.json")
    assert at_server.read_bytes() == first["fitted.json"]


def test_results_of_the_same_second_are_all_kept_and_no_more_readable(tmp_path):
    path = tmp_path / "rows.csv"
    path.touch(0o600)
    for text, n_new in (("one", 1), ("two", 1), ("two", 0)):
        path.write_text(text)
        os.utime(path, (0, 0))
        assert len(set_aside([path, tmp_path / "absent"])) == n_new
    copies = contents(tmp_path / "earlier")
    assert sorted(copies.values()) == [b"one", b"two"]
    assert {stat.S_IMODE(copy.stat().st_mode) for copy in copies} == {0o600}


@pytest.mark.parametrize("name", ["fit", "describe"])
def test_the_commands_on_files_keep_what_they_replace(sites, name):
    (out := sites.folder / "result").write_text("earlier")
    result = command(name, *(sites.path(n, "rows.csv") for n in NAMES), "--out", out)
    (copy,) = sites.folder.glob("earlier/*/result")
    assert copy.read_text() == "earlier" != out.read_text("utf-8") and str(copy) in result.output


@pytest.mark.slow
@pytest.mark.parametrize("has_roster", [True, False])
def test_a_dry_run_judges_by_the_sites_rules_and_records_and_changes_nothing(sites, has_roster):
    def dry_run():
        before = contents(sites.folder)
        result = command("fit", "--dry-run", "--recipe", recipe, "--site", sites.path("north"))
        assert contents(sites.folder) == before
        return result

    recipe = sites.recipe(SCALE) if has_roster else sites.folder / "plain.toml"
    if not has_roster:
        recipe.write_text(SCALE)
    assert "allow this recipe" in dry_run().output
    sites.run(SCALE)
    assert "allow this recipe" in dry_run().output
    sites.write_rows("north", tables()["north"][1:])
    assert "min_change=5" in str(dry_run().exception)


def test_init_needs_no_hard_links(tmp_path, monkeypatch):
    def link(*_, **__):
        raise PermissionError("this file system has no hard links")

    monkeypatch.setattr(os, "link", link)
    assert command("init", "server", "--out", tmp_path).exit_code == 0
    assert read_key(key := tmp_path / "site.key") and stat.S_IMODE(key.stat().st_mode) == 0o600


def test_commands_print_where_output_is_cp1252(sites, monkeypatch):
    def printed(*arguments):
        streams = {name: io.TextIOWrapper(io.BytesIO(), "cp1252") for name in ("stdout", "stderr")}
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stopped:
            for name, value in {**streams, "argv": ["fedps", *map(str, arguments)]}.items():
                patch.setattr(sys, name, value)
            main()
        streams["stdout"].flush()
        assert not stopped.value.code
        return streams["stdout"].buffer.getvalue().decode("cp1252")

    (recipe := sites.folder / "dp.toml").write_text(SCALE + noise(1.0))
    files, out = [sites.path(name, "rows.csv") for name in NAMES], sites.folder / "fit.json"
    assert "epsilon = 1" in printed("fit", *files, "--recipe", recipe, "--out", out)
    assert "epsilon = 1" in printed("describe", *files, "--recipe", recipe)
    assert "epsilon = 1" in printed("show", out)
    assert "\\u0141" in printed("transform", out, files[0], "--out", sites.folder / "Łódź.csv")


@pytest.mark.slow
def test_a_site_folder_of_the_first_release_still_guards_its_rows(tmp_path):
    """Its records hold a cohort, a seed, the rows' hashed counts and half of a budget."""
    sites = Deployment(tmp_path, {name: table(seed) for seed, name in enumerate((*NAMES, "west"))})
    shutil.copytree(STORED, tmp_path / "north", dirs_exist_ok=True)
    sites.lines["north"] = (STORED / "roster-line.txt").read_text()
    assert roster_line("north", read_key(STORED / "site.key")) == sites.lines["north"].strip()
    sites.said = {}
    with pytest.raises(Refused, match="change of cohort"):
        sites.member("north", sites.recipe(SCALE))
    with pytest.raises(BudgetExceeded):
        sites.member("north", sites.recipe(f"budget_share = 0.6\n{SCALE}{noise(1.0)}", NAMES))
    rows = pd.read_csv(STORED / "rows.csv")
    sites.write_rows("north", rows[1:])
    with pytest.raises(Refused, match="min_change=5"):
        sites.member("north", sites.recipe(SCALE, NAMES))
    sites.write_rows("north", rows)
    sites.run(SCALE, NAMES)


@pytest.mark.slow
def test_held_out_rows_must_be_other_people(sites):
    recipe = RIDGE + '[score]\nmetric = "r2"\nheld_out = true\n'
    sites.prepend('test_data = "test.csv"')
    for name, rows in tables().items():
        rows.to_csv(sites.path(name, "test.csv"), index=False)
    with pytest.raises(Refused, match="repeats people of its data"):
        sites.run(recipe)
    for seed, name in enumerate(NAMES, start=10):
        table(seed).to_csv(sites.path(name, "test.csv"), index=False)
    sites.run(recipe)
    assert read_score(sites.path("north", "fitted.json")).held_out


@pytest.mark.slow
def test_sites_that_disagree_about_an_identifier_all_leave_it_out(tmp_path):
    made = {name: rows.assign(code=["a", "b"] * 15) for name, rows in tables().items()}
    made["east"]["code"] = [f"secret-{k}" for k in range(30)]
    sites = Deployment(tmp_path, made)
    sites.run("[describe]\n")
    for name in ("server", *NAMES):
        assert "code" not in fedps.load(sites.path(name, "fitted.json")).feature_names_in_
    assert "secret" not in sites.path("server", "report.html").read_text("utf-8")
    assert any('"code" is left out' in line for line in sites.verdicts["north"])
    sites.prepend('keep = ["code"]', ["east"])
    sites.run("")
    assert "code" in fedps.load(sites.path("north", "fitted.json")).feature_names_in_
