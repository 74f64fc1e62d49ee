import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from fedps_experiments import config
from fedps_experiments.data import partitions
from fedps_experiments.experiment import Experiment
from tests.experiments.support import document, results

MODELS = "tests.experiments.own_model"
GRID = {"partitions": ["iid", "label_skew"], "approaches": ["local", "federated"]}


@pytest.mark.slow
def test_centralized_and_federated_give_the_same_curve(tmp_path):
    # Separate folders, so that each trains for itself.
    setting = {"dataset": "breast_cancer", "partitions": list(partitions.NAMES), "repeats": 2}
    pooled, federated, local = (
        results(tmp_path / name, approaches=[name], **setting)["accuracy"].tolist()
        for name in ("centralized", "federated", "local")
    )
    assert pooled == federated != local
    assert pooled[: len(pooled) // 2] != pooled[len(pooled) // 2 :]


def test_runs_with_identical_inputs_train_once(tmp_path):
    rows = results(tmp_path, approaches=list(config.APPROACHES))
    assert rows["run"].nunique() == 5
    assert len(list((tmp_path / "checkpoints").iterdir())) == 4


@pytest.mark.parametrize(
    "training",
    [
        {"model": "mlp"},
        {"model": "logistic"},
        {"model": f"{MODELS}:Centres", "options": {"pull": 0.2}},
    ],
)
def test_every_model_learns(tmp_path, training):
    last = results(tmp_path, dataset="wine", training=training | {"rounds": 15}).iloc[-1]
    assert last["accuracy"] > 0.9
    assert last["majority_accuracy"] == pytest.approx(14 / 36, abs=1e-6)


@pytest.mark.slow
def test_results_are_the_same_for_any_jobs(tmp_path):
    pd.testing.assert_frame_equal(
        results(tmp_path / "2", 2, **GRID), results(tmp_path / "1", **GRID)
    )


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_run_resumes_where_it_stopped(tmp_path, monkeypatch):
    log, path, out = tmp_path / "rounds", tmp_path / "config.toml", tmp_path / "out"
    monkeypatch.setenv("ROUND_LOG", str(log))
    path.write_text(
        'dataset = "iris"\nclients = 3\napproaches = ["federated"]\n'
        f'[training]\nmodel = "{MODELS}:Doomed"\nrounds = 6\noptions.pull = 0.1\n'
    )
    arguments = [
        sys.executable,
        "-m",
        "fedps_experiments",
        "run",
        path,
        "--out",
        out,
        "--jobs",
        "1",
    ]
    root = Path(__file__).parents[2]
    killed = subprocess.run(arguments, env=os.environ | {"KILL_AT": "10"}, cwd=root, timeout=300)
    assert killed.returncode == -signal.SIGKILL

    assert list(Experiment(config.read(path), out).execute(1)) == ["label_skew-federated-0"]
    assert log.stat().st_size == 13  # 12 rounds, one of them twice
    list(Experiment(config.read(path), tmp_path / "whole").execute(1))
    assert (out / "results.csv").read_bytes() == (tmp_path / "whole/results.csv").read_bytes()


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"training": {"rounds": 4}}, "training.rounds"),
        ({"privacy": {"mechanism": "plain"}}, "privacy.mechanism"),
        ({"sweep": {"alpha": [0.5, 1]}}, "sweep.alpha"),
    ],
)
def test_a_changed_config_never_mixes_with_old_results(tmp_path, change, key):
    results(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    with pytest.raises(ValueError, match=f"differs in {key}"):
        results(tmp_path, **change)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before
    assert not list(Experiment(document(figures=["table"], alpha=0.5), tmp_path).execute())


def test_an_edited_model_never_mixes_with_old_results(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    module, training = tmp_path / "revised_model.py", {"model": "revised_model:Centres"}
    module.write_text(Path(__file__).with_name("own_model.py").read_text())
    results(tmp_path / "out", training=training)
    module.write_text(module.read_text().replace("pull=1.0", "pull=0.5"))
    with pytest.raises(ValueError, match="the code of revised_model"):
        results(tmp_path / "out", training=training)


def test_a_sweep_adds_a_column_for_each_key_and_counts_traffic_apart(tmp_path):
    both = ["plain", "masking"]
    sweep = {"privacy.mechanism": both, "training.privacy.mechanism": both}
    last = results(tmp_path, sweep=sweep).query("round == 3")
    assert last["accuracy"].nunique() == 1
    assert last["privacy"].tolist() == last["privacy.mechanism"].tolist()
    for key, column in zip(sweep, ["preprocess_bytes", "train_bytes"], strict=True):
        traffic = last.groupby(key)[column]
        assert traffic.nunique().tolist() == [1, 1]
        assert traffic.max()["plain"] < traffic.max()["masking"]


def test_dp_reports_its_epsilon_and_disturbs_the_fit(tmp_path):
    privacy = {"mechanism": "dp", "bounds": [0, 10]}
    rows = results(tmp_path, privacy=privacy, sweep={"privacy.epsilon": [0.5, 8]})
    assert rows["epsilon"].tolist() == pytest.approx(rows["privacy.epsilon"].tolist(), rel=1e-3)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 2
