"""Upload and download, a user's metric, and what a researcher meets while running experiments."""

import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedps_experiments
from fedps_experiments import config, terminal
from fedps_experiments.experiment import Experiment
from fedps_experiments.training import rehearsal, runs
from privacy import Plain
from tests.expected_warnings import DISCLOSURES
from tests.experiments.support import command, document, results

pytestmark = DISCLOSURES

HERE = "tests.experiments.test_harness"
DP = {"mechanism": "dp", "epsilon": 2, "bounds": [0, 10]}
PLAIN = {"mechanism": "plain"}


def errors(y, predicted):
    return np.mean(y != predicted)


def surprise(y, chances):
    return -np.log(chances[np.arange(len(y)), y]).mean()


surprise.needs_proba = True


def root_mean_square(y, predicted):
    return np.sqrt(np.mean((y - predicted) ** 2))


def mean_label(y, predicted):
    return y.mean()


def not_a_number(y, predicted):
    return y


@pytest.fixture
def clock(monkeypatch):
    """CPU time that passes only when a test says so."""
    now = [0.0]
    monkeypatch.setattr(time, "thread_time", lambda: now[0])
    return now


def test_upload_and_download_add_up(tmp_path):
    sweep = {"training.algorithm": ["fedavg", "fedsgd"]}
    rows = results(tmp_path, approaches=["centralized", "local", "federated"], sweep=sweep)
    assert (rows["bytes_up"] + rows["bytes_down"] == rows["total_bytes"]).all()
    assert (rows["preprocess_bytes_up"] + rows["train_bytes_up"] == rows["bytes_up"]).all()
    share = (rows["preprocess_bytes_up"] / rows["preprocess_bytes"]).groupby(rows["approach"]).max()
    assert share["centralized"] == 1 > share["federated"] > 0

    # Three clients each get and return 35 parameters of four bytes, with a little framing.
    steps = rows.query("approach == 'local' and algorithm == 'fedavg'")[["bytes_up", "bytes_down"]]
    assert steps.diff().dropna().stack().between(3 * 35 * 4, 3 * (35 * 4 + 100)).all()


@pytest.mark.parametrize("algorithm", ["fedavg", "fedsgd"])
def test_a_late_client_does_not_shift_bytes_between_directions(tmp_path, clock, algorithm):
    network = {"latency_ms": 0, "slow_share": 0.3, "slowdown": 1e9, "deadline_s": 5}
    training = {"algorithm": algorithm, "hidden": [200]}
    rows = results(tmp_path, approaches=["local"], network=network, training=training)
    senders = {"fedavg": (2, 3), "fedsgd": (2 * 2, 2)}[algorithm]
    model_bytes = 4 * (5 * 200 + 201 * 3)
    last_round = rows[["bytes_up", "bytes_down"]].diff().iloc[-1] / model_bytes
    assert last_round.tolist() == pytest.approx(senders, rel=0.05)


def test_a_metric_of_ones_own(tmp_path):
    own = [f"{HERE}:errors", f"{HERE}:surprise"]
    rows = results(tmp_path, metrics=[*own, "log_loss"])
    np.testing.assert_allclose(rows[own[0]], 1 - rows["accuracy"], atol=1e-5)
    np.testing.assert_allclose(rows[own[1]], rows["log_loss"], atol=1e-5)
    assert fedps_experiments.plot(tmp_path)["accuracy"].axes[0].get_ylabel() == "Test errors"


def test_a_regression_metric_gets_the_labels_own_units(tmp_path):
    own = [f"{HERE}:root_mean_square", f"{HERE}:mean_label"]
    rows = results(tmp_path, dataset="diabetes", metrics=["rmse", *own])
    np.testing.assert_allclose(rows[own[0]], rows["rmse"], rtol=1e-5)
    assert rows[own[1]].between(140, 160).all()


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "PYTHONPATH"), ("not_a_number", "one number")]
)
def test_a_bad_metric_is_named(tmp_path, name, cause):
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        results(tmp_path, metrics=[f"{HERE}:{name}"])


def test_an_edited_mechanism_never_meets_old_results(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    module, out = tmp_path / "revised_mechanism.py", tmp_path / "out"
    module.write_text("import privacy\nclass Mine(privacy.Plain): ...\n")
    training = {"privacy": {"mechanism": "revised_mechanism:Mine"}}
    results(out, training=training)
    module.write_text(module.read_text() + "EDITED = True\n")
    with pytest.raises(ValueError, match="the code of revised_mechanism:Mine"):
        results(out, training=training)

    (out / "results.csv").unlink()
    results(out, training=training)
    assert len(list((out / "checkpoints").rglob("*.json"))) == 2

    # A folder from before such digests were kept still opens.
    manifest = json.loads((out / "experiment.json").read_text())
    del manifest["inputs"]["the code of revised_mechanism:Mine"]
    (out / "experiment.json").write_text(json.dumps(manifest))
    assert not list(Experiment(document(training=training), out).execute(1))


class SlowAtFirst(Plain):
    """Stands for a mechanism that imports or compiles something when it is first used."""

    first_use = None

    def contributor(self, *arguments):
        if SlowAtFirst.first_use:
            SlowAtFirst.first_use.pop()()
        return super().contributor(*arguments)


@pytest.mark.parametrize("rehearses", [True, False])
def test_the_first_mechanism_does_not_pay_for_loading(tmp_path, monkeypatch, clock, rehearses):
    def load():
        clock[0] += 100

    monkeypatch.setattr(SlowAtFirst, "first_use", [load])
    monkeypatch.setattr(rehearsal, "_done", set())
    if not rehearses:
        monkeypatch.setattr(runs, "rehearse", lambda *_: None)
    mechanisms = {name: {"mechanism": f"{HERE}:SlowAtFirst"} for name in "AB"}
    first, second = results(tmp_path, mechanisms=mechanisms).query("round == 3")["seconds"]
    assert first - second == pytest.approx(0 if rehearses else 100, abs=1e-3)


def test_a_folder_takes_the_mended_config_after_a_failure(tmp_path):
    with pytest.raises(ValueError, match="diverged"):
        results(tmp_path, sweep={"training.learning_rate": [0.05, 1e6]})
    earlier = (tmp_path / "results.csv").read_bytes()
    with pytest.warns(UserWarning, match="failed-1"):
        rows = results(tmp_path, sweep={"training.learning_rate": [0.05, 0.1]})
    assert rows["training.learning_rate"].unique().tolist() == [0.05, 0.1]
    assert (tmp_path / "failed-1/results.csv").read_bytes() == earlier
    assert len(list((tmp_path / "checkpoints").iterdir())) == 2
    with pytest.raises(ValueError, match="another experiment"):
        results(tmp_path, sweep={"training.learning_rate": [0.05, 0.2]})


@pytest.mark.parametrize(
    ("sweep", "computed"),
    [
        ({"privacy.mechanism": ["plain", "masking"]}, ["local", "federated", "federated"]),
        ({"alpha": [0.1, 1]}, ["local", "federated"]),
        ({"training.learning_rates.local": [0.1, 0.2]}, ["local", "federated", "local"]),
        ({"clients": [3, 4]}, ["local", "federated", "local", "federated"]),
    ],
)
def test_a_run_that_ignores_a_swept_key_is_computed_once(tmp_path, monkeypatch, sweep, computed):
    calls, execute = [], runs._execute

    def counted(run, *arguments):
        calls.append(run.approach)
        return execute(run, *arguments)

    monkeypatch.setattr(runs, "_execute", counted)
    rows = results(tmp_path, approaches=["local", "federated"], sweep=sweep)
    assert calls == computed
    ((key, values),) = sweep.items()
    assert rows.query("approach == 'local' and round == 3")[key].tolist() == values
    assert set(pd.read_csv(tmp_path / "clients.csv")["run"]) == set(rows["run"])


def test_four_noisy_runs_give_each_warning_once(tmp_path):
    privacy = {"mechanism": "dp", "epsilon": 0.01, "bounds": "private"}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        results(tmp_path, privacy=privacy, repeats=4)
    said = [str(each.message) for each in caught]
    assert sum("noise hides its bounds" in text for text in said) == 1
    assert sum("noise outweighs" in text for text in said) <= 1


def test_fedsgd_without_noise_uploads_no_more_than_dp(tmp_path):
    wide = PLAIN | {"training": {"algorithm": "fedsgd"}}
    training = {"hidden": [100], "sampling_rate": 1}
    rows = results(tmp_path / "a", mechanisms={"DP": DP}, training=training)
    step = rows.groupby("mechanism")["train_bytes_up"].agg(lambda sent: sent.diff().iloc[-1])
    # Three clients send 803 gradients of four bytes. DP adds room for its noise.
    assert step[config.WITHOUT_NOISE] == pytest.approx(3 * 803 * 4, rel=0.02)
    assert step[config.WITHOUT_NOISE] <= step["DP"]

    exact = results(tmp_path / "b", mechanisms={"64 bits": wide}, training=training)
    assert rows.query("privacy != 'dp'")["accuracy"].tolist() == exact["accuracy"].tolist()


def test_a_folder_of_an_earlier_release_resumes_with_the_rates_that_it_began_with(tmp_path):
    setting = document(mechanisms={"DP": DP})
    assert Experiment(setting, tmp_path).runs[0].setting.config.training.learning_rate is None
    rows = results(tmp_path, mechanisms={"DP": DP}).query("privacy == 'dp'")
    earlier = rows.drop(columns=["bytes_up", "bytes_down", "preprocess_bytes_up", "train_bytes_up"])
    earlier.to_csv(tmp_path / "results.csv", index=False)
    resumed = Experiment(setting, tmp_path)
    twin = resumed.runs[1].setting.config.training
    assert (twin.learning_rate, twin.gradient_bits) == (0.05, 64)
    assert len(list(resumed.execute(1))) == 1
    assert list(pd.read_csv(tmp_path / "results.csv")) == list(earlier)


def test_a_wide_table_fits_eighty_columns_and_loses_nothing(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    table = (Path(__file__).parents[2] / "paper_figures/tradeoff/table.md").read_text("utf-8")
    header, _, *rows = (line[2:-2].split(" | ")[1:] for line in table.splitlines())
    terminal.show_in_parts("Adult", header, rows, names=2)
    shown = capsys.readouterr().out
    assert max(map(len, shown.splitlines())) <= 80
    assert all(cell in shown for row in (header, *rows) for cell in row)


def test_the_command_shows_the_chosen_columns(tmp_path, monkeypatch, capsys):
    path = tmp_path / "config.toml"
    path.write_text(
        'dataset = "iris"\nclients = 3\nfigures = ["table"]\ntraining.rounds = 1\n'
        'plot.table.columns = ["approach", "upload"]\n'
    )
    status, shown, _ = command(
        monkeypatch, capsys, "run", path, "--out", tmp_path / "out", "--jobs", 1
    )
    assert status == 0 and "upload" in shown and "accuracy" not in shown
    assert (tmp_path / "out/table.md").read_text().startswith("| approach | upload |\n")
