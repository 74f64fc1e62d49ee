"""Small experiments that run in the test's own process."""

import sys
import warnings

import numpy as np
import pandas as pd

from fedps_experiments import cli
from fedps_experiments.experiment import Experiment


def document(**changes):
    training = {"hidden": [4], "rounds": 3, "learning_rate": 0.05} | changes.pop("training", {})
    base = {"dataset": "iris", "clients": 3, "partitions": ["iid"], "approaches": ["federated"]}
    return base | {"training": training} | changes


def results(out, jobs=1, dask=None, **changes):
    list(Experiment(document(**changes), out).execute(jobs, dask))
    return pd.read_csv(out / "results.csv")


def command(monkeypatch, capsys, *arguments):
    """The exit status, output and error output of `fedps ARGUMENTS`."""
    monkeypatch.setattr(sys, "argv", ["fedps", *map(str, arguments)])
    try:
        # As in a process of its own, where the command prints its warnings.
        with warnings.catch_warnings(action="default", category=UserWarning):
            cli.main()
    except SystemExit as stop:
        return (stop.code, *capsys.readouterr())
    raise AssertionError("the command did not exit")


def cover_like(rows=200):
    """Made-up rows in Cover's layout."""
    rng = np.random.default_rng(0)
    columns = rng.integers(-9, 4000, (rows, 10)), rng.integers(0, 2, (rows, 44))
    return np.column_stack([*columns, np.arange(rows) % 7 + 1])
