import shutil
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

from fedps_experiments import checkpoints, config, datasets, figures
from fedps_experiments.benchmarks import _suite
from fedps_experiments.benchmarks.measure import Measurement, require
from fedps_experiments.experiment import Experiment
from fedps_experiments.results import ResultFolder
from tests.experiments.support import command, cover_like, results

ROOT = Path(__file__).parents[2]
FIXTURE = ROOT / "tests/fixtures/experiment-v1"
COMMITTED = sorted(path.parent for path in ROOT.glob("paper_figures/*/experiment.json"))


@pytest.fixture
def fedps(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(figures.style.SETTINGS, "savefig.dpi", 20)
    return partial(command, monkeypatch, capsys)


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(FIXTURE, tmp_path / "stored"))


def test_run_needs_no_config(fedps, monkeypatch):
    read = config.read
    monkeypatch.setattr(config, "read", lambda path: read(path) | {"repeats": 2})
    status, out, _ = fedps("run", "--jobs", 1)
    last = pd.read_csv("results/demo/results.csv").query("round == 40 and partition != 'iid'")
    means = last.groupby("approach")["accuracy"].mean()
    assert status == 0
    assert means["federated"] > max(means["local"], means["none"]) + 0.02
    assert f"{means['federated']:.3f}" in out
    assert Path("results/demo/accuracy.png").read_bytes().startswith(b"\x89PNG")


def test_reproduce_writes_figure_2_and_its_results(fedps, monkeypatch):
    read = config.read
    monkeypatch.setattr(config, "read", lambda path: read(path) | {"clients": 2})
    np.savetxt("covtype.data", cover_like(), "%d", ",")
    options = "--data covtype.data --privacy plain --rounds 2 --repeats 1 --jobs 1 --out out"
    assert fedps("reproduce", *options.split())[0] == 0
    rows = pd.read_csv("out/results.csv")
    assert len(rows) == 12
    assert set(rows.query("preprocess_bytes > 0")["privacy"]) == {"plain"}
    assert {path.suffix for path in Path("out").glob("figure2.*")} == {".png", ".pdf"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.toml", "absent.toml"),
        ("run broken.toml", "is not TOML"),
        ("run escape.toml", r'unknown key "[red]\x1b[2J"'),
        ("reproduce --out out --data nowhere", "Download covtype.data.gz"),
        ("reproduce --out out --privacy masked", "plain, masking"),
        ("plot .", "has no experiment.json"),
        ("bench nothing", "training"),
    ],
)
def test_a_mistake_is_one_line_and_a_failure(fedps, arguments, message):
    Path("broken.toml").write_text("dataset = iris")
    Path("escape.toml").write_text(r'"[red]\u001b[2J" = 1')
    status, out, error = fedps(*arguments.split())
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert message in error


def test_a_users_table_with_text_and_gaps_is_a_data_set(fedps):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(1e4, 9, 90), "town": rng.choice(["Å", "b"], 90)})
    frame["sold"] = np.where(frame["town"] == "b", "yes", "no")
    frame.iloc[:3, 0] = frame.iloc[3:5, 1] = np.nan
    frame.to_csv("=$_{$.csv", index=False)
    setting = {"dataset": "=$_{$.csv", "csv": {"label": "sold"}, "training": {"rounds": 20}}
    rows = results(Path("out"), approaches=list(config.APPROACHES), **setting)
    assert rows.query("approach == 'federated'")["accuracy"].iloc[-1] > 0.85
    assert set(rows["dataset"]) == {"'=$_{$.csv"}
    assert fedps("plot", "out", "--figure", "accuracy", "--figure", "table")[0] == 0
    assert r"\$\_\{\$" in Path("out/table.tex").read_text()

    frame[1:].to_csv("=$_{$.csv", index=False)
    with pytest.raises(ValueError, match="differs in the rows of"):
        results(Path("out"), approaches=list(config.APPROACHES), **setting)
    with pytest.raises(ValueError, match="Choose from: size, town, sold"):
        datasets.load("=$_{$.csv", csv={"label": "price"})


def test_version_1_of_a_config_results_and_checkpoint_still_opens(stored):
    experiment = Experiment(config.read(stored / "config.toml"), stored)
    assert len(experiment.finished) == len(experiment.runs) == 8
    checkpoint = checkpoints.read(stored / "checkpoint.json")
    assert checkpoint.weights.shape == (4 * 2 + 2 + 2 * 3 + 3,)
    assert (len(checkpoint.accuracy), len(checkpoint.train_bytes)) == (2, 2)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("experiment.json", '"version": 1\n}', '"version": 2}', "Upgrade FedPS"),
        ("experiment.json", "{", "", "is damaged"),
        ("results.csv", ",accuracy,", ",score,", 'no complete column "accuracy"'),
    ],
)
def test_damaged_or_newer_results_are_refused(fedps, stored, name, old, new, message):
    (stored / name).write_text((stored / name).read_text().replace(old, new))
    status, _, error = fedps("plot", stored)
    assert status == 1
    assert message in error


def test_figures_and_tables_show_the_stored_numbers(stored):
    folder, rows = ResultFolder(stored), pd.read_csv(stored / "results.csv")
    own = rows.query("approach == 'federated' and clients == 2")
    means = own.groupby("round")[["accuracy", "train_bytes"]].mean()
    finals = rows.query("approach == 'federated' and round == 2").groupby("clients")["accuracy"]
    expected = {
        "accuracy": np.c_[[1, 2], means["accuracy"]],
        "communication": means[["train_bytes", "accuracy"]],
        "sweep": np.c_[[2, 3], finals.mean()],
    }
    with matplotlib.rc_context(figures.style.SETTINGS):
        for kind, points in expected.items():
            _, figure = next(iter(figures.KINDS[kind](folder)))
            (line,) = (each for each in figure.axes[0].lines if each.get_label() == "federated")
            np.testing.assert_allclose(line.get_xydata(), points)
    markdown = dict(figures.KINDS["table"](folder))["table.md"].splitlines()
    assert f"| {finals.mean()[3]:.3f} ± {finals.std()[3]:.3f} |" in markdown[-1]


@pytest.mark.parametrize("folder", COMMITTED, ids=lambda folder: folder.name)
def test_plot_redraws_each_committed_figure_without_data(fedps, monkeypatch, folder):
    monkeypatch.delattr(datasets, "load")
    drawn = ("*.png", "*.pdf", "table.*")
    shutil.copytree(folder, "copy", ignore=shutil.ignore_patterns(*drawn, "checkpoints"))
    assert fedps("plot", "copy")[0] == 0
    for pattern in drawn:
        assert {p.name for p in Path("copy").glob(pattern)} == {
            p.name for p in folder.glob(pattern)
        }


def test_bench_prints_ratios_and_skips_missing_peers(fedps, monkeypatch):
    def measured():
        yield Measurement("quick", 1, 4, "s", at_most=0.5)
        yield Measurement("slow", 3, 2, "rounds/s", at_least=8)

    def lacking():
        yield require("no_such_peer")

    monkeypatch.setattr(_suite, "discover", lambda: {"topic": [lacking, measured]})
    status, out, _ = fedps("bench")
    words = " ".join(out.split())
    assert (status, fedps("bench", "--check")[0]) == (0, 1)
    for part in ("blas", "pip install no_such_peer", "0.25 ≤ 0.5 met", "1.5 ≥ 8 MISSED"):
        assert part in words
