"""Every committed config runs under today's defaults, on a small stand-in for its size."""

import gzip
from itertools import islice
from pathlib import Path

import pandas as pd
import pytest

from fedps_experiments import config
from fedps_experiments.studies import batch_of
from tests import shared_key
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.public_data import HOSPITALS, path_of

pytestmark = [
    DEGENERATE_COLUMNS,
    DISCLOSURES,
    pytest.mark.slow,
    pytest.mark.usefixtures("no_rehearsal"),
]

ROOT = Path(__file__).parents[2]
CONFIGS = sorted([*ROOT.glob("paper_figures/**/*.toml"), *ROOT.glob("experiments/configs/*.toml")])
ROWS = 600
LIMITS = {"clients": 5, "repeats": 1, "length": 50, "rows": 200}
SHORT_LISTS = {
    "client_counts": [5],
    "lengths": [20],
    "dropout_rates": [0.2],
    "search_widths": [8],
    "epsilons": [1],
    "rank_errors": [0.1],
    "jitters": [1],
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Some rows of UCI's large files, and the whole of its small ones."""
    folder = tmp_path_factory.mktemp("data")
    for name in ("covtype.data.gz", "adult.data", "adult.test", "bank-full.csv"):
        opened = gzip.open if name.endswith(".gz") else open
        with opened(path_of(name), "rb") as file:
            lines = list(islice(file, 0, 8 * ROWS, 8))
        (folder / name.removesuffix(".gz")).write_bytes(b"".join(lines))
    for name in (f"processed.{hospital}.data" for hospital in HOSPITALS):
        (folder / name).write_bytes(path_of(name).read_bytes())
    return str(folder)


def shrunk(document):
    """Fewer clients, rounds and weights. Every step and every consent stays as it is."""
    for key in LIMITS.keys() & document.keys():
        document[key] = min(document[key], LIMITS[key])
    for key in SHORT_LISTS.keys() & document.keys():
        document[key] = SHORT_LISTS[key]
    if "sweep" in document:
        document["partitions"] = document["partitions"][-1:]
    if "preprocessors" in document:
        # Paillier takes minutes for so many steps, and gives the totals that Masking gives.
        entries = document["mechanisms"].items()
        document["mechanisms"] = {name: e for name, e in entries if e["mechanism"] != "paillier"}
    for table in (document, *document.get("mechanisms", {}).values()):
        if "training" in table:
            table["training"] |= {"rounds": 1, "hidden": [2]}
        if table.get("mechanism") == "paillier":
            table["mechanism"] = f"{shared_key.__name__}:ShortKeyPaillier"
            table.pop("key_bits", None)
    return document


def cases():
    for path in CONFIGS:
        marks = []
        if '"bfv"' in path.read_text("utf-8"):
            marks.append(pytest.mark.tenseal)
        if config.read(path).get("study") == "quantiles":
            marks.append(pytest.mark.datasketches)
        yield pytest.param(path, id=path.relative_to(ROOT).as_posix(), marks=marks)


@pytest.mark.parametrize("path", list(cases()))
def test_a_committed_config_runs(path, data, tmp_path):
    batch = batch_of(shrunk(config.read(path)), tmp_path, data)
    list(batch.execute(jobs=1))
    assert set(pd.read_csv(tmp_path / "results.csv")["run"]) == set(batch.tasks)
