"""Rules in recipes and site files, the site's log, and the commands that explain a fit."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from fedps.sites.audit_log import read_log
from fedps_experiments.cli import app
from privacy import Refused
from tests.sites.support import Sites

pytestmark = pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning")

FIXTURES = Path(__file__).parent.parent / "fixtures"
SCALE = '[[steps]]\nuse = "StandardScaler"\ncolumns = ["age"]\n'


def table(first, rare=""):
    rows = [f"{first + k},{30 + k},{'flu' if k % 2 else 'cold'}" for k in range(12)]
    return "\n".join(["id,age,illness", *rows, *[f"{first + 50},77,{rare}"] * bool(rare), ""])


TABLES = {"north": table(1000, "kuru"), "south": table(2000), "east": table(3000)}


def fedps(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in TABLES.items():
        Path(f"{name}.csv").write_text(text)
    return [f"{name}.csv" for name in TABLES]


@pytest.mark.slow
def test_one_sites_rules_hold_for_the_whole_fit(tmp_path):
    sites = Sites(tmp_path, TABLES, '[rules]\ncolumns = ["AGE", "illness"]\n')
    sites.add("east", 'data = "rows.csv"\n[rules]\nmin_count = 5\ncolumns = ["age", "illness"]\n')
    result = sites.fit("")
    # One row is too small a group of unknown values, so "cold" joins it.
    assert list(result.fitted.get_feature_names_out()) == ["age", "illness_flu"]
    assert "kuru" not in sites.path("north", "fitted.json").read_text()
    with pytest.raises(Refused, match=r'refuses StandardScaler: .*do not list "id"'):
        sites.fit(SCALE.replace("age", "id"))


def test_a_recipe_can_tighten_a_sites_rules_but_not_loosen_them(tmp_path):
    sites = Sites(tmp_path, TABLES, "[rules]\nmin_rows = 13\n")
    with pytest.raises(Refused, match=r'"south" refuses .*min_rows=13'):
        sites.fit(f"{SCALE}[rules]\nmin_rows = 1\n")
    with pytest.raises(Refused, match=r'"north" refuses .*min_rows=14'):
        sites.fit(f"{SCALE}[rules]\nmin_rows = 14\n")


@pytest.mark.slow
def test_min_change_outlasts_a_restart_and_the_log_says_so(tmp_path):
    sites = Sites(tmp_path, TABLES, "[rules]\nmin_change = 5\n")
    sites.fit(SCALE)
    sites.fit(SCALE)
    sites.path("south", "rows.csv").write_text(TABLES["south"] + "2999,91,flu\n")
    with pytest.raises(Refused, match=r'"south" refuses .*min_change=5'):
        sites.fit(SCALE)
    entries = list(read_log(log := sites.path("south", "log.jsonl")))
    assert [e.event for e in entries if e.event != "disclosed"] == ["asked", "finished"] * 2 + [
        "asked",
        "refused",
    ]
    shown = fedps("show", log).output
    assert shown.count("by the server") == 3 and "to fit StandardScaler" in shown
    assert "disclosed  each column's count, sum and sum of squares [StandardScaler" in shown
    assert "min_change=5" in shown


def test_a_site_that_cannot_write_its_log_sends_nothing(tmp_path):
    with pytest.raises(Refused, match="see its own log"):
        Sites(tmp_path, TABLES, 'log = "absent/log.jsonl"').fit(SCALE)


def test_version_1_of_the_log_opens_even_with_a_line_cut_short(tmp_path):
    (cut := tmp_path / "log.jsonl").write_bytes(
        (FIXTURES / "site-log-1.jsonl").read_bytes() + b'{"for'
    )
    shown = fedps("show", cut).output
    assert 'site "north"' in shown and "finished   it has the fitted file" in shown
    assert "Damaged, and left out: line" in shown


def test_the_ledger_is_saved_beside_a_fit_and_shown_with_it(files):
    fitting = fedps("fit", *files, "--min-count", 1, "--out", "fitted.json")
    ledger = Path("fitted.ledger.txt").read_text("utf-8")
    assert ledger.startswith("Under Masking") and ledger in fitting.output
    shown = fedps("show", "fitted.json").output
    assert "cold, flu, kuru" in shown and ledger in shown


def test_the_ledger_is_printed_when_a_fit_fails(files):
    Path("r.toml").write_text(
        f'{SCALE}[[steps]]\nuse = "PowerTransformer"\ncolumns = ["age"]\nmethod = "box-cox"'
    )
    result = fedps("fit", *files, "--recipe", "r.toml", "--out", "fitted.json")
    assert result.exit_code and "It failed" in result.output and "sum of squares" in result.output
    assert not list(Path().glob("fitted*"))


def test_an_encoder_on_a_numeric_identifier_is_refused_until_it_is_kept(files):
    Path("r.toml").write_text('[[steps]]\nuse = "OneHotEncoder"\ncolumns = ["id"]\n')
    command = "fit", *files, "--recipe", "r.toml", "--out", "fitted.json"
    assert '--keep "id"' in str(fedps(*command).exception)
    assert not fedps(*command, "--keep", "id").exit_code


@pytest.mark.parametrize("n_files", [1, 3])
def test_a_dry_run_explains_and_writes_nothing(files, n_files):
    result = fedps("fit", *files[:n_files], "--dry-run")
    assert "the fit takes about" in result.output and "keyed tags" in result.output
    assert "kuru" not in result.output and len(list(Path().iterdir())) == 3


def test_a_wrong_rule_in_a_recipe_is_named(files):
    Path("r.toml").write_text("[rules]\nmin_cont = 5")
    error = fedps("fit", *files, "--recipe", "r.toml", "--out", "f.json").exception
    assert "no rule 'min_cont'" in str(error) and "min_count" in str(error)
