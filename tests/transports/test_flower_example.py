"""The example app's own server and client code, over the stand-in for the Grid."""

import ast
import tomllib
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from examples.flower.loopback import APP
from fedps_experiments.cli import app as command
from tests.transports.flower_grid import Context, Grid, Message, RecordDict, act_as_a_server_app

pytestmark = pytest.mark.flower


class Example:
    def __init__(self, folder):
        self.demo = import_module("demo")
        self.server, self.client = (import_module(f"clinics.{s}_app") for s in ("server", "client"))
        self.folder, self.site_files = folder, self.demo.make_sites(folder)

    def run(self):
        defaults = tomllib.loads((APP / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
        config = defaults["config"] | {"out": str(self.folder / "out.json"), "training-rounds": 1}
        self.grid = Grid(self.site_files, self.client.app)
        self.server.app(self.grid, Context(1, 1, {}, RecordDict(), config))

    def own_weights(self, name):
        """What a site trains from zeros, worked out apart from the app."""
        *features, y = pd.read_csv(self.folder / name / "transformed.csv").to_numpy(float).T
        X, weights = np.array([*features, np.ones(len(y))]), np.zeros(len(features) + 1)
        for _ in range(50):
            weights -= X @ (1 / (1 + np.exp(-weights @ X)) - y) / (2 * len(y))
        return weights

    def sites_read_by_the_server(self):
        """Those whose weights stand in a reply, as floats or as SecAgg+'s integers."""
        from flwr.common import bytes_to_ndarray

        limit, read, vectors = self.server.LARGEST_WEIGHT, set(), []
        for name, reply in self.grid.received:
            for record in reply.content.array_records.values():
                vectors += [(name, array) for array in record.to_numpy_ndarrays()]
            for record in reply.content.config_records.values():
                for data in record.get("masked_params", [])[1:]:
                    vectors.append((name, bytes_to_ndarray(data) / 2**22 * 2 * limit - limit))
        assert {name for name, _ in vectors} == set(self.site_files)
        for name, vector in vectors:
            if np.allclose(vector, self.own_weights(name), atol=1e-3):
                read.add(name)
        return read


@pytest.fixture
def example(tmp_path, monkeypatch):
    act_as_a_server_app(monkeypatch)
    monkeypatch.syspath_prepend(APP.parent)
    monkeypatch.syspath_prepend(APP)
    return Example(tmp_path)


def test_it_fits_as_one_process_does_and_the_server_gets_only_the_mean(example, capsys):
    example.run()
    folder, printed = example.folder, capsys.readouterr().out
    files = [folder / name / f"{name}.csv" for name in example.site_files]
    arguments = ["fit", *files, "--recipe", example.demo.RECIPE, "--out", folder / "local.json"]
    assert CliRunner().invoke(command, list(map(str, arguments))).exit_code == 0
    fits = [path.read_bytes() for path in (folder / "out.json", *folder.glob("*/fitted.json"))]
    assert fits == [(folder / "local.json").read_bytes()] * 4
    rows = pd.concat(map(pd.read_csv, folder.glob("clinic-*/transformed.csv")))
    assert len(rows) == 600 and rows["weight"].std(ddof=0) == pytest.approx(1)

    trained = ast.literal_eval(printed.split("intercept last:")[1].splitlines()[0].strip())
    expected = np.mean([example.own_weights(name) for name in example.site_files], axis=0)
    assert trained == pytest.approx(expected, abs=2e-4)
    assert not example.sites_read_by_the_server()
    for _, reply in example.grid.received:
        assert not reply.content.config_records.get("fitres.metrics")
        assert all(dict(r) == {"num_examples": 1} for r in reply.content.metric_records.values())

    for message_type in ("train", "train.default"):
        (reply,) = example.grid.send_and_receive([Message(in_clear(expected), 11, message_type)])
        assert reply.has_error()


def in_clear(weights):
    from flwr.common import FitIns, ndarrays_to_parameters
    from flwr.compat.common.recorddict_compat import fitins_to_recorddict

    return fitins_to_recorddict(FitIns(ndarrays_to_parameters([weights]), {}), keep_input=True)


def test_without_the_masks_that_check_reads_every_site(example, monkeypatch):
    def zeros(seed, modulus, shapes):
        return [np.zeros(shape, np.int64) for shape in shapes]

    module = import_module("flwr.client.mod.secure_aggregation.secaggplus_mod")
    monkeypatch.setattr(module, "pseudo_rand_gen", zeros)
    example.run()
    assert example.sites_read_by_the_server() == set(example.site_files)


def test_a_node_without_rows_is_left_out_and_a_site_without_them_stops_training(example):
    (example.folder / "helper.toml").write_text('name = "helper"\nprivacy = "plain"\n')
    example.site_files["helper"] = example.folder / "helper.toml"
    example.run()

    (example.folder / "clinic-b" / "transformed.csv").unlink()
    start = np.zeros_like(example.own_weights("clinic-a"))
    with pytest.raises(RuntimeError, match="only 0 of 1 training rounds"):
        example.server.train(example.grid, Context(1, 1, {}, RecordDict(), {}), start, 3, 1, 60)
