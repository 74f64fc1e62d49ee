"""Runs as real processes: beside one another, killed, and on a read-only install."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from fedps_experiments import config
from fedps_experiments import results as folders
from fedps_experiments.experiment import Experiment
from fedps_experiments.studies import Survey
from fedps_experiments.training import kernels
from tests.experiments.support import document, results

pytestmark = [pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL"), pytest.mark.versions]

ROOT = Path(__file__).parents[2]
STUDY = config.read(ROOT / "tests/fixtures/study-v1/config.toml")
FEDPS = [sys.executable, "-m", "fedps_experiments"]


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
def test_a_running_experiment_keeps_its_folder_until_it_is_killed_with_its_workers(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(folders, "_SECONDS_TO_CLAIM", 0)
    path, out, stalled = tmp_path / "config.toml", tmp_path / "out", tmp_path / "stalled"
    stalled.mkdir()
    path.write_text(
        'dataset = "iris"\nclients = 3\napproaches = ["federated"]\n'
        '[training]\nmodel = "tests.experiments.own_model:Stalled"\nrounds = 2\n'
    )
    with subprocess.Popen(
        [*FEDPS, "run", path, "--out", out, "--jobs", "2"],
        env=os.environ | {"STALL_IN": str(stalled)},
        cwd=ROOT,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as first:
        try:
            wait_until(lambda: len(list(stalled.iterdir())) == 2 or first.poll() is not None)
            manifest = (out / "experiment.json").read_bytes()
            for kind, other in ((Experiment, document()), (Survey, STUDY)):
                with pytest.raises(ValueError, match="is in use by another experiment"):
                    kind(other, out)
            same = Experiment(config.read(path), out)
            assert (out / "experiment.json").read_bytes() == manifest

            first.kill()
            # The workers share this pipe, so it closes only when the last of them has ended.
            first.communicate(timeout=120)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(first.pid, signal.SIGKILL)
    assert len(list(same.execute(1))) == 2


@pytest.mark.parametrize(("kind", "setting"), [(Experiment, document()), (Survey, STUDY)])
def test_of_two_configs_that_claim_an_empty_folder_only_one_runs(tmp_path, kind, setting):
    first, second = (kind(setting | {"seed": seed, "repeats": 1}, tmp_path) for seed in (1, 2))
    list(first.execute(1))
    with pytest.raises(ValueError, match="differs in seed"):
        list(second.execute(1))
    assert first.folder.manifest().config["seed"] == 1
    assert set(first.folder.read()["seed"]) == {1}


def test_the_same_config_waits_for_its_twin_and_repeats_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "_SECONDS_TO_CLAIM", 0)
    running = Experiment(document(repeats=2), tmp_path).execute(1)
    next(running)
    twin, is_waiting, repeated = Experiment(document(repeats=2), tmp_path), threading.Event(), []
    monkeypatch.setattr(folders.warnings, "warn", lambda *_, **__: is_waiting.set())
    thread = threading.Thread(target=lambda: repeated.extend(twin.execute(1)), daemon=True)
    thread.start()
    assert is_waiting.wait(120)
    assert list(running) == ["iid-federated-1"]
    thread.join(120)
    assert (repeated, len(twin.finished)) == ([], 2)


def test_a_file_system_without_locks_gives_a_warning(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", unsupported)
    with pytest.warns(UserWarning, match="no locks|flock not supported"):
        assert len(results(tmp_path)) == 3


@pytest.mark.slow
def test_training_needs_no_writable_cache(tmp_path):
    package = tmp_path / "fedps_experiments"
    shutil.copytree(ROOT / "experiments", package, ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions do not stop root, but nobody can make a folder where a file is.
    blocked = package / Path(kernels.__file__).parent.name / "__pycache__"
    blocked.touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    (tmp_path / "small.toml").write_text(
        'dataset = "iris"\nclients = 3\npartitions = ["iid"]\napproaches = ["federated"]\n'
        "[training]\nhidden = [4]\nrounds = 3\nlearning_rate = 0.05\n"
    )
    subprocess.run([*FEDPS, "run", "small.toml"], env=os.environ | homes, cwd=tmp_path, check=True)
    uncached = pd.read_csv(tmp_path / "results/small/results.csv")
    pd.testing.assert_frame_equal(uncached, results(tmp_path / "cached"))
