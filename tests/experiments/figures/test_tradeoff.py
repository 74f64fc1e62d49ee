"""[mechanisms], the figure `tradeoff`, the tables, and the Python functions."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fedps_experiments
from fedps_experiments import figures
from fedps_experiments.results import ResultFolder
from tests.experiments.support import command, document

pytestmark = pytest.mark.usefixtures("no_rehearsal", "quick_drawing")

DP = {"mechanism": "dp", "epsilon": 2, "bounds": [0, 10]}
MECHANISMS = {
    "Plain": {"mechanism": "plain"},
    "_C $x$": {"mechanism": "committee", "members": 2},
    "=DP": DP | {"training": {"rounds": 5}},
}
CONFIG = document(mechanisms=MECHANISMS, metrics=["accuracy", "auc"], repeats=3)


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    out = tmp_path_factory.mktemp("compared")
    return out, fedps_experiments.run(CONFIG, out, jobs=1)


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.slow
def test_each_entry_covers_preprocessing_and_training(compared):
    _, rows = compared
    last = rows.query("seed == 0").groupby("mechanism", sort=False).last()
    assert last[["privacy", "train_privacy", "algorithm", "round"]].to_dict("split")["data"] == [
        ["plain", "plain", "fedavg", 3],
        ["committee", "committee", "fedavg", 3],
        ["dp", "dp", "fedsgd", 5],
        ["masking", "masking", "fedsgd", 5],
    ]
    assert list(last.index[2:]) == ["'=DP", "FedSGD, no noise"]
    assert last["auc"].iloc[0] == last["auc"].iloc[1]
    assert last["total_epsilon"].dropna().tolist() == pytest.approx([2], rel=0.01)
    assert (rows["total_bytes"] == rows["preprocess_bytes"] + rows["train_bytes"]).all()
    helpers = 2 * rows["helper_bytes"]
    assert (rows["server_bytes"] == rows["total_bytes"]).all()
    np.testing.assert_allclose(3 * rows["client_bytes"] + helpers, rows["total_bytes"])
    assert (helpers > 0).tolist() == (rows["privacy"] == "committee").tolist()
    assert (rows["seconds"] > 0.1 * (rows["preprocess_rounds"] + rows["round"])).all()


def test_one_plot_has_a_named_curve_for_each_mechanism(compared):
    out, rows = compared
    (figure,) = fedps_experiments.plot(out).values()
    names = ["Plain", "_C $x$", "=DP, ε = 2", "FedSGD, no noise"]
    assert legend_of(figure)[:4] == names
    assert not figure.legends[0].get_texts()[1].get_parse_math()
    means = rows.query("privacy == 'dp'").groupby("round").mean(numeric_only=True)
    panels = [(y, x) for y in ("accuracy", "auc") for x in ("total_bytes", "seconds")]
    for axes, (y, x) in zip(figure.axes, panels, strict=True):
        np.testing.assert_allclose(axes.lines[2].get_xydata(), means[[x, y]])
    assert "δ = 1e-06" in figure.legends[0].get_title().get_text()


@pytest.mark.slow
def test_size_limits_and_labels_can_be_set_without_running_again(compared, tmp_path):
    out, rows = compared
    out = Path(shutil.copytree(out, tmp_path / "copy"))
    labels = {"Plain": "In clear", "Test AUC": "Area", "iris: IID": "Flowers"}
    plot = {"tradeoff": {"size": [5, 6], "xlim": [1e3, 1e6], "ylim": [0, 1], "labels": labels}}
    pd.testing.assert_frame_equal(fedps_experiments.run(CONFIG | {"plot": plot}, out), rows)
    figure = fedps_experiments.plot(out, "tradeoff", ylim=[0, 1, 0.4, 0.9])["tradeoff"]
    assert figure.get_size_inches().tolist() == [5, 6]
    assert [axes.get_ylim() for axes in figure.axes[::2]] == [(0, 1), (0.4, 0.9)]
    assert figure.axes[2].get_xlim() == (1e3, 1e6) != figure.axes[3].get_xlim()
    shown = legend_of(figure)[0], figure.axes[2].get_ylabel(), figure.get_suptitle()
    assert shown == tuple(labels.values())


def test_the_table_has_repeats_and_confidence_intervals(compared):
    out, rows = compared
    auc = rows.query("privacy == 'plain' and round == 3")["auc"]
    low, high = stats.ttest_1samp(auc, 0).confidence_interval()
    pages = dict(figures.KINDS["table"](ResultFolder(out)))
    assert "| Plain | 3 |" in pages["table.md"]
    assert (
        f"| {auc.mean():.3f} ± {auc.std():.3f} | {low:.3f} to {min(high, 1):.3f} |"
        in pages["table.md"]
    )
    assert r"\_C \$x\$ & 3" in pages["table.tex"] and pages["table.tex"].isascii()


@pytest.mark.slow
def test_a_sweep_of_whole_tables_is_one_plot_with_readable_names(tmp_path):
    sweep = {"privacy": [{"mechanism": "masking"}, DP, DP | {"epsilon": 8}]}
    fedps_experiments.run(document(sweep=sweep), tmp_path, jobs=1)
    drawn = fedps_experiments.plot(tmp_path)
    assert legend_of(drawn["tradeoff"])[:2] == ["masking", "dp, ε = 2 (preprocessing only)"]
    assert drawn["accuracy"].axes[2].get_title() == "iris, privacy: dp, ε = 8: IID"


def test_plot_takes_options_on_the_command_line(compared, tmp_path, monkeypatch, capsys):
    out = shutil.copytree(compared[0], tmp_path / "copy")
    options = [
        "--figure",
        "clients",
        "--size",
        "4",
        "3",
        "--metric",
        "auc",
        "--label",
        "Plain=>Clear",
    ]
    assert command(monkeypatch, capsys, "plot", out, *options)[0] == 0
    assert (out / "clients.png").read_bytes()[16:24] == (640).to_bytes(4) + (480).to_bytes(4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"privacy": {"mechanism": "plain"}}, "remove .privacy. and training.privacy"),
        ({"mechanisms": {"X": {"mechanism": "bfw"}}}, 'mechanisms."X".*bfw'),
        ({"mechanisms": {"X": {"training": {"round": 3}}}}, 'mechanisms."X".*training.round'),
        ({"approaches": ["local"]}, "Add that to approaches"),
        ({"metrics": ["f1"]}, "metrics cannot be 'f1'"),
        ({"metrics": ["rmse", "auc"]}, "for regression"),
        ({"network": {"latency": 3}}, 'unknown key "latency".*latency_ms'),
        ({"network": {"mbit_per_s": 0}}, "mbit_per_s"),
        ({"plot": {"tradeoff": {"ylim": [1]}}}, "pairs"),
        ({"plot": {"tradeoff": {"metric": "rmse"}}}, "metric cannot be"),
        ({"plot": {"size": [3, 3]}}, "cannot be 'size'"),
        ({"training": {"client_share": 0.7}}, "for FedAvg alone"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        fedps_experiments.run(CONFIG | change, tmp_path / "out")
    assert not (tmp_path / "out").exists()
