"""Sweeps on a cluster whose worker is another process, in another folder."""

import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.datasets import load_iris

from fedps_experiments.experiment import Experiment
from fedps_experiments.studies import Survey
from tests.experiments.support import document, results

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

IRIS = load_iris(as_frame=True).frame
OWN = {"dataset": "own.csv", "csv": {"label": "target"}}
MODEL = (Path(__file__).parent / "own_model.py").read_text("utf-8")


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # The scheduler serves its health over HTTP even with no dashboard.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    ) as cluster:
        yield cluster


@pytest.fixture
def on_worker(cluster):
    with distributed.Client(cluster, set_as_default=False) as client:
        yield lambda function: next(iter(client.run(function).values()))


@pytest.fixture(autouse=True)
def own_folder(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    IRIS.to_csv("own.csv", index=False)


def test_a_sweep_on_a_relative_path_gives_the_local_results(cluster, on_worker):
    assert not on_worker(lambda: Path("own.csv").exists())
    before = on_worker(lambda dask_worker: dask_worker.state.executed_count)
    setting = OWN | {"sweep": {"clients": [2, 3]}, "approaches": ["local", "federated"]}
    rows = results(Path("dask"), dask=cluster.scheduler_address, **setting)
    assert on_worker(lambda dask_worker: dask_worker.state.executed_count) == before + 4
    pd.testing.assert_frame_equal(rows, results(Path("here"), **setting))


@pytest.mark.parametrize("kind", ["experiment", "study"])
def test_a_worker_with_other_rows_is_refused_until_it_has_the_same(cluster, kind):
    study = {"study": "scaling", "client_counts": [3], "repeats": 1}
    study["mechanisms"] = {"Plain": {"mechanism": "plain"}}
    if kind == "study":
        batch = Survey(OWN | study, Path("out"))
    else:
        batch = Experiment(document(**OWN), Path("out"))
    # On one machine, a path holds other rows for the worker only if they change in between.
    IRIS.assign(target=IRIS["target"].to_numpy()[::-1]).to_csv("own.csv", index=False)
    with pytest.raises(ValueError, match=r"127\.0\.0\.1.* differs .* the rows of own\.csv\. Copy"):
        list(batch.execute(dask=cluster.scheduler_address))
    Path("own.csv").unlink()
    with pytest.raises(ValueError, match=r"lacks the rows of own\.csv"):
        list(batch.execute(dask=cluster.scheduler_address))
    assert not Path("out/results.csv").exists()
    IRIS.to_csv("own.csv", index=False)
    assert len(list(batch.execute(dask=cluster.scheduler_address))) == len(batch.tasks)


def test_a_worker_that_lacks_a_model_or_loaded_an_older_one_is_refused(
    cluster, on_worker, tmp_path, monkeypatch
):
    def run(out):
        training = {"model": "edited_model:Centres"}
        return results(Path(out), dask=cluster.scheduler_address, training=training)

    Path("edited_model.py").write_text(MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match="lacks the code of edited_model"):
        run("first")
    on_worker(lambda: sys.path.append(str(tmp_path)))
    assert len(run("first")) == 3
    Path("edited_model.py").write_text(MODEL.replace("pull=1.0", "pull=0.25"))
    with pytest.raises(ValueError, match=r"differs .* the code of edited_model.*restart"):
        run("second")


def test_a_worker_with_other_code_of_fedps_is_refused(cluster, tmp_path, monkeypatch):
    Path("__init__.py").write_text("# Another release\n")
    monkeypatch.setattr("fedps.__file__", str(tmp_path / "__init__.py"))
    with pytest.raises(ValueError, match=r"differs .* the code of fedps\."):
        results(Path("out"), dask=cluster.scheduler_address)


def test_a_worker_with_another_version_of_a_library_is_refused(cluster, tmp_path, monkeypatch):
    Path("numpy-1.0.dist-info").mkdir()
    Path("numpy-1.0.dist-info/METADATA").write_text("Name: numpy\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match=r"differs .* version 1\.0 of numpy"):
        results(Path("out"), dask=cluster.scheduler_address)
