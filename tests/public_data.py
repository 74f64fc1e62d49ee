"""UCI's files as DataFrames, for tests that are skipped without them."""

import os
from pathlib import Path

import pandas as pd
import pytest

HOSPITALS = ["cleveland", "hungarian", "switzerland", "va"]
HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"


def path_of(name):
    path = Path(os.environ.get("FEDPS_DATA", "no folder"), name)
    if not path.exists():
        pytest.skip(f"needs {name} in the folder FEDPS_DATA")
    return path


def heart():
    paths = {name: path_of(f"processed.{name}.data") for name in HOSPITALS}
    return {n: pd.read_csv(p, names=HEART.split(","), na_values="?") for n, p in paths.items()}


def adult():
    rows = pd.read_csv(path_of("adult.data"), header=None, skipinitialspace=True, na_values="?")
    return rows.rename(columns="c{}".format)


def bank():
    return pd.read_csv(path_of("bank-full.csv"), sep=";")


def dealt(rows, n_clients, seed=0):
    shuffled = rows.sample(frac=1, random_state=seed)
    return {f"site-{k}": shuffled[k::n_clients] for k in range(n_clients)}
