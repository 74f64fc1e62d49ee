import json
import pickle

import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fedps
from tests.pooled import assert_close
from tests.preprocessors.cases.composite import FRAME, functions

SPELLINGS = [
    ["length__text", "weekday__day", "numbers__a", "numbers__b", "numbers__c"],
    [f"tmp_col_name_{place}" for place in ("0_0", "1_0", "2_0", "2_1", "2_2")],
]


def recipe():
    return make_pipeline(functions(), StandardScaler()).set_output(transform="pandas")


def loaded_with(names, path):
    """A fit as it comes from the scikit-learn that gives these names."""
    clients = {"a": FRAME[:7], "b": FRAME[7:]}
    fitted = fedps.Federation(clients, privacy=fedps.Plain()).fit(recipe())
    fedps.save(fitted, path)
    text = path.read_text()
    for own, other in zip(fitted[-1].feature_names_in_, names, strict=True):
        text = text.replace(json.dumps(own), json.dumps(other))
    path.write_text(text)
    return fedps.load(path, recipe())


@pytest.mark.parametrize("names", SPELLINGS)
def test_unnamed_columns_keep_the_names_of_their_fit(names, tmp_path):
    loaded = loaded_with(names, tmp_path / "fitted.json")
    for pipeline in (loaded, pickle.loads(pickle.dumps(loaded))):
        output = pipeline.transform(FRAME)
        assert list(output.columns) == names
        assert_close(output.to_numpy(), recipe().fit_transform(FRAME).to_numpy())


@pytest.mark.parametrize("names", SPELLINGS)
def test_a_new_fit_forgets_the_kept_names(names, tmp_path):
    narrower = FRAME.drop(columns="b")
    output = loaded_with(names, tmp_path / "fitted.json").fit_transform(narrower)
    assert list(output.columns) == list(recipe().fit_transform(narrower).columns)
