"""An experiment's choice of search, and the search of one that resumes."""

import json

import pandas as pd
import pytest

from fedps_experiments.studies import batch_of

pytestmark = pytest.mark.usefixtures("no_rehearsal")

MEDIAN = {"use": "SimpleImputer", "strategy": "median"}
SMALL = {"dataset": "iris", "clients": 3, "repeats": 1}
MASKING = {"mechanisms": {"Masking": {"mechanism": "masking"}}}
STUDY = SMALL | MASKING | {"study": "costs", "preprocessors": {"median": MEDIAN}}
EXPERIMENT = SMALL | MASKING | {"partitions": ["iid"], "steps": [MEDIAN | {"columns": "numeric"}]}
EXPERIMENT["training"] = {"model": "logistic", "rounds": 1}


def rounds(document, out):
    list(batch_of(document, out, None).execute(jobs=1))
    rows = pd.read_csv(out / "results.csv")
    return rows["rounds" if "study" in document else "preprocess_rounds"].max()


def with_search(document, search):
    options = {"search": search}
    return document | (options if "study" in document else {"preprocessing": options})


@pytest.mark.parametrize(
    "document",
    [STUDY, pytest.param(EXPERIMENT, marks=pytest.mark.slow)],
    ids=["study", "experiment"],
)
def test_a_folder_resumes_with_the_search_that_it_began_with(document, tmp_path):
    earlier, results = tmp_path / "earlier", tmp_path / "earlier/results.csv"
    openly = rounds(with_search(document, "open"), earlier)
    assert openly < rounds(document, tmp_path / "new")
    # That is how a release with only the open search stored its config.
    stored = json.loads((earlier / "experiment.json").read_text())["config"]
    assert "search" not in json.dumps(stored)

    pd.read_csv(results)[:0].to_csv(results, index=False)
    assert rounds(document, earlier) == openly
    with pytest.raises(ValueError, match=r"differs in \S*search"):
        rounds(with_search(document, "secure"), earlier)
