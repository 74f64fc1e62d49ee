import json
import shutil
from functools import partial
from importlib.metadata import version
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

from fedps_experiments import config, figures
from fedps_experiments.benchmarks import _suite
from fedps_experiments.benchmarks.measure import Measurement, require
from fedps_experiments.data import datasets
from fedps_experiments.experiment import Experiment
from fedps_experiments.results import ResultFolder
from fedps_experiments.training import checkpoints
from tests.experiments import drawings
from tests.experiments.support import command, cover_like, results

pytestmark = pytest.mark.usefixtures("no_rehearsal", "quick_drawing")

ROOT = Path(__file__).parents[2]
FIXTURE = ROOT / "tests/fixtures/experiment-v1"
COMMITTED = sorted(path.parent for path in ROOT.glob("paper_figures/**/experiment.json"))


@pytest.fixture
def fedps(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(figures.style.SETTINGS, "savefig.dpi", 20)
    return partial(command, monkeypatch, capsys)


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(FIXTURE, tmp_path / "stored"))


@pytest.fixture
def redrawn(tmp_path):
    """A Figure 2 that FedPS 0.1.0 ran on `label_skew`, and its data."""
    np.savetxt(tmp_path / "covtype.data", cover_like(), "%d", ",")
    return Path(shutil.copytree(ROOT / "tests/fixtures/figure2-v1", tmp_path / "redrawn"))


@pytest.mark.slow
def test_run_needs_no_config(fedps, monkeypatch):
    read = config.read
    monkeypatch.setattr(
        config, "read", lambda path: read(path) | {"repeats": 2 if "demo" in path.name else 1}
    )
    status, out, _ = fedps("run", "--jobs", 1)
    last = pd.read_csv("results/demo/results.csv").query("round == 40 and partition != 'iid'")
    means = last.groupby("approach")["accuracy"].mean()
    assert status == 0
    assert means["federated"] > max(means["local"], means["none"]) + 0.02
    assert f"{means['federated']:.3f}" in out
    assert Path("results/demo/accuracy.png").read_bytes().startswith(b"\x89PNG")
    compared = pd.read_csv("results/tradeoff/results.csv").groupby("privacy").last()
    assert set(compared.index) == {"plain", "masking", "paillier", "dp"}
    assert compared["accuracy"].min() > 0.6 and Path("results/tradeoff/tradeoff.png").exists()


@pytest.mark.slow
def test_reproduce_writes_figure_2_and_its_results(fedps, monkeypatch):
    read = config.read
    monkeypatch.setattr(config, "read", lambda path: read(path) | {"clients": 2})
    np.savetxt("covtype.data", cover_like(), "%d", ",")
    options = "--data covtype.data --privacy plain --rounds 2 --repeats 1 --jobs 1 --out out"
    status, out, _ = fedps("reproduce", *options.split())
    rows = pd.read_csv("out/results.csv")
    assert (status, len(rows), out.count("label skew")) == (0, 12, 3)
    assert set(rows["partition"]) == {"iid", "paper_label_skew"}
    assert set(rows.query("preprocess_bytes > 0")["privacy"]) == {"plain"}
    assert {path.suffix for path in Path("out").glob("figure2.*")} == {".png", ".pdf"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "kept"), [("--privacy plain --rounds 2 --repeats 1", 5), ("", 0)]
)
def test_reproduce_resumes_a_folder_that_redraws_label_skew(
    fedps, redrawn, monkeypatch, flags, kept
):
    if not kept:
        # All six runs are made anew, so they get fewer clients.
        read, manifest = config.read, redrawn / "experiment.json"
        monkeypatch.setattr(config, "read", lambda path: read(path) | {"clients": 2})
        manifest.write_text(manifest.read_text().replace('"clients": 30', '"clients": 2'))
    path = redrawn / "results.csv"
    before, lines = ResultFolder(redrawn).manifest(), path.read_text().splitlines(keepends=True)
    path.unlink()
    if kept:
        path.write_text("".join(lines[: 1 + 2 * kept]))
    status, out, _ = fedps(*f"reproduce --data . --jobs 1 --out {redrawn} {flags}".split())
    assert (status, "keeps its stored config" in out) == (0, True)
    assert ResultFolder(redrawn).manifest().config == before.config
    after = path.read_text().splitlines(keepends=True)
    assert not kept or after[: 1 + 2 * kept] == lines[: 1 + 2 * kept]
    assert [line.split(",")[:8] for line in after] == [line.split(",")[:8] for line in lines]


def test_a_stored_config_overrules_no_flag_and_imports_no_module(fedps, redrawn):
    reproduce = partial(fedps, "reproduce", "--data", ".", "--out", redrawn)
    assert "differs in training.rounds. " in reproduce("--rounds", 3)[2]
    manifest = redrawn / "experiment.json"
    manifest.write_text(manifest.read_text().replace('"plain"', '"absent:Mechanism"', 1))
    assert "differs in privacy.mechanism. " in reproduce()[2]


def figure2_of(folder, partitions, **training):
    """Figure 2 of the folder's rows, as if from round 100 and under other partitions."""
    rows = pd.read_csv(folder / "results.csv").replace({"round": {2: 100}, "partition": partitions})
    rows.to_csv(folder / "results.csv", index=False)
    manifest = json.loads((folder / "experiment.json").read_text())
    manifest["config"]["training"].update(training)
    (folder / "experiment.json").write_text(json.dumps(manifest))
    return dict(figures.KINDS["figure2"](ResultFolder(folder)))["figure2"]


def test_the_papers_partition_is_shown_as_label_skew_beside_the_papers_numbers(redrawn):
    panel = figure2_of(redrawn, {"label_skew": "paper_label_skew"}).axes[1]
    stars = [y for line in panel.lines if line.get_marker() == "*" for y in line.get_ydata()]
    assert (panel.get_title(), stars) == ("Cover: label skew", [0.742, 0.780, 0.879])
    assert "| label skew |" in dict(figures.KINDS["table"](ResultFolder(redrawn)))["table.md"]


def test_both_draws_of_label_skew_are_told_apart_when_shown_together(redrawn):
    titles = [axes.get_title() for axes in figure2_of(redrawn, {"iid": "paper_label_skew"}).axes]
    assert titles == ["Cover: the paper's label skew", "Cover: label skew"]


@pytest.mark.parametrize(
    ("rates", "caption"),
    [
        ({"none": 1e-4}, "“none” trains at a lower learning rate, as the paper's does."),
        ({"none": 1e-4, "label_skew": 1e-4}, "“none” trains at a lower learning rate under IID,"),
        ({}, "Preprocessing"),
    ],
)
def test_the_caption_says_where_none_has_a_lower_learning_rate(redrawn, rates, caption):
    (legend,) = figure2_of(redrawn, {"iid": "iid"}, learning_rates=rates).legends
    assert legend.get_title().get_text().startswith(caption)


def test_version_is_the_installed_one(fedps):
    assert fedps("--version") == (0, f"fedps {version('fedps')}\n", "")


@pytest.mark.parametrize(
    "setting",
    [
        'approaches = ["none"]\nsweep.clients = [2, 3]\nfigures = []',
        'study = "epsilon"\nclients = 3\nrepeats = 1\nepsilons = [1]\nbounds.size = [0, 300]\n'
        'over.Plain.mechanism = "plain"',
    ],
    ids=["experiment", "study"],
)
def test_a_regression_target_gets_one_warning_and_still_runs(fedps, setting):
    pd.DataFrame({"size": range(300), "age": np.arange(300) // 6}).to_csv("own.csv", index=False)
    Path("own.toml").write_text(
        f'dataset = "own.csv"\ncsv.label = "age"\ntraining.rounds = 1\n{setting}'
    )
    status, _, error = fedps("run", "own.toml", "--jobs", 1)
    assert (status, error.count("regression target")) == (0, 1)
    assert error.startswith('warning: own.csv: "age" has 50 different values in 300 rows')


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.toml", "absent.toml"),
        ("run broken.toml", "is not valid TOML"),
        ("run escape.toml", r'unknown key "[red]\x1b[2J"'),
        ("reproduce --out out --data nowhere", "Download covtype.data.gz"),
        ("reproduce --out out --privacy masked", "plain, masking"),
        ("plot .", "has no experiment.json"),
        ("bench nothing", "training"),
    ],
)
def test_a_mistake_is_one_line_and_a_failure(fedps, arguments, message, monkeypatch):
    monkeypatch.delenv("FEDPS_DATA", raising=False)
    monkeypatch.setattr("sklearn.datasets.fetch_covtype", lambda **_: pytest.fail("it downloads"))
    Path("broken.toml").write_text("dataset = iris")
    Path("escape.toml").write_text(r'"[red]\u001b[2J" = 1')
    status, out, error = fedps(*arguments.split())
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert message in error


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("folder", COMMITTED, ids=lambda folder: folder.name)
def test_plot_redraws_each_committed_figure_without_data(fedps, monkeypatch, folder):
    monkeypatch.delattr(datasets, "load")
    pages, render = {}, figures.render

    def recording(*arguments):
        for name, content in render(*arguments):
            pages[name] = drawings.contents(content)
            yield name, content

    monkeypatch.setattr(figures, "render", recording)
    drawn = ("*.png", "*.pdf", "table.*")
    shutil.copytree(folder, "copy", ignore=shutil.ignore_patterns(*drawn, "checkpoints"))
    assert fedps("plot", "copy")[0] == 0
    for pattern in drawn:
        assert {p.name for p in Path("copy").glob(pattern)} == {
            p.name for p in folder.glob(pattern)
        }
    drawings.assert_as_committed(folder, pages)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda axes: axes.lines[0].set_ydata(axes.lines[0].get_ydata() + 0.001),
        lambda axes: axes.lines[0].set_ydata(axes.lines[0].get_ydata()[::-1]),
        lambda axes: axes.lines[0].set_color("red"),
        lambda axes: axes.lines[0].remove(),
        lambda axes: axes.set_ylabel("loss"),
        lambda axes: axes.set_yscale("log"),
    ],
    ids=["values", "order", "colour", "line", "label", "scale"],
)
def test_a_figure_that_shows_something_else_is_told_from_the_committed_one(spoil):
    folder = ROOT / "paper_figures/figure2"
    ((name, figure),) = figures.render(ResultFolder(folder))
    drawings.assert_as_committed(folder, {name: drawings.contents(figure)})
    spoil(figure.axes[0])
    with pytest.raises(AssertionError):
        drawings.assert_as_committed(folder, {name: drawings.contents(figure)})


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
