"""The manual's TOML runs as it stands, on small made-up files with the columns that it names."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedps
from fedps_experiments.cli import app
from fedps_experiments.studies import batch_of
from tests.experiments.test_committed_configs import shrunk
from tests.test_docs import PAGES, TUTORIAL, blocks

ROWS = 300


def examples(is_wanted):
    for page in PAGES:
        texts = [text for kind, text in blocks(page) if kind == "toml" and page != TUTORIAL]
        for number, text in enumerate(texts, start=1):
            if is_wanted(tomllib.loads(text)):
                yield pytest.param(text, id=f"{page.stem}-{number}")


def is_recipe(document):
    return "steps" in document and "dataset" not in document


def is_experiment(document):
    # A config that needs the page's own compressor runs in test_compression.py, which saves it.
    return bool({"dataset", "study"} & document.keys()) and "my_compressor:" not in str(document)


def patients(seed, target):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"age": rng.integers(20, 90, ROWS), "weight": rng.integers(50, 99, ROWS)})
    rows[target] = rng.integers(0, 2, ROWS)
    return rows.assign(ward=rng.choice(["cardiology", "oncology", "surgery"], ROWS))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("text", list(examples(is_recipe)))
def test_a_recipe_fits(text):
    # The roster's keys are placeholders, and only deployed sites need them.
    Path("recipe.toml").write_text(re.sub(r"\[roster\]\n(.+\n)*", "", text), "utf-8")
    recipe = tomllib.loads(text)
    clients = recipe.get("clients", {name: {} for name in ("north", "east", "south")})
    for seed, (name, client) in enumerate(clients.items()):
        rows = patients(seed, recipe["target"])
        if "read" in recipe:
            rows["patient"] = range(seed * ROWS, (seed + 1) * ROWS)
        if "ward" not in text and '"text"' not in text:
            del rows["ward"]
        rows.to_csv(f"{name}.csv", sep=client.get("sep", ","), index=False)
    files = [] if "clients" in recipe else [f"{name}.csv" for name in clients]
    command = ["fit", *files, "--recipe", "recipe.toml", "--out", "fitted.json"]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "weight" in fedps.load("fitted.json").feature_names_in_


@pytest.mark.slow
@pytest.mark.parametrize("text", list(examples(is_experiment)))
def test_an_experiment_runs(text):
    document = shrunk(tomllib.loads(text))
    if document.get("dataset") == "cover":
        document["dataset"] = "wine"
    if "csv" in document:
        rows = patients(0, "outcome").assign(patient_id=range(ROWS), hospital=[*"abc"] * 100)
        rows.to_csv(document["dataset"], index=False)
        document["training"] = {"rounds": 1}
    batch = batch_of(document, Path("out"), None)
    list(batch.execute(jobs=1))
    assert set(pd.read_csv("out/results.csv")["run"]) == set(batch.tasks)
