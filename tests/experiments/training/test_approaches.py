import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import FunctionTransformer

from fedps_experiments.config import Config, Preprocessing
from fedps_experiments.data.datasets import Dataset
from fedps_experiments.training import approaches
from fedps_experiments.training.shards import Shards
from tests.expected_warnings import DISCLOSURES

pytestmark = DISCLOSURES

X = pd.DataFrame({"x": [1.0, 3, 50, 70, 900, 1100, 10, 20, 0, 4], "t": list("aabcccbzab")})
DATA = Dataset(X, np.arange(10) % 2, "x")
NUMBERS = Dataset(X[["x"]], DATA.y, "x")
ROWS = np.arange(10)
SHARDS = Shards(
    train=[ROWS[:2], ROWS[2:4], ROWS[4:6], ROWS[:0]],
    test=[ROWS[6:7], ROWS[7:8], ROWS[:0], ROWS[:0]],
    public=ROWS[8:],
)


def prepare(approach, data=NUMBERS, **settings):
    return approaches.BY_NAME[approach](data, SHARDS, Config("own.csv", clients=4, **settings), 0)


@pytest.mark.parametrize(
    ("approach", "means", "variances"),
    [
        ("centralized", [354, 354], [212585.667] * 2),
        ("federated", [354, 354], [212585.667] * 2),
        ("local", [2, 60], [1, 100]),
        ("transfer", [2, 2], [4, 4]),
        ("none", [0, 0], [1, 1]),
    ],
)
def test_each_approach_scales_by_the_rows_it_may_see(approach, means, variances):
    prepared = prepare(approach)
    clients, test = prepared.examples(NUMBERS, SHARDS)
    expected = ([[1, 3, 10], [50, 70, 20]] - np.c_[means]) / np.sqrt(np.c_[variances])
    np.testing.assert_allclose([c.X[:, 0] for c in clients[:2]], expected[:, :2], rtol=1e-6)
    np.testing.assert_allclose(test.X[:, 0], expected[:, 2], rtol=1e-6)
    assert clients[3].X.shape == (0, 1)
    assert (prepared.bytes > 0) == (approach in ("centralized", "federated"))


@pytest.mark.parametrize("approach", ["transfer", "centralized"])
def test_a_step_that_mixes_rows_never_mixes_clients(monkeypatch, approach):
    centring = FunctionTransformer(lambda rows: rows - rows.mean())
    monkeypatch.setattr(approaches, "recipe", lambda *_: centring)
    clients, _ = prepare(approach).examples(NUMBERS, SHARDS)
    assert [c.X[:, 0].tolist() for c in clients] == [[-1, 1], [-10, 10], [-100, 100], []]


def test_none_gives_text_shared_codes_and_gaps_zero():
    data = Dataset(X.replace({3.0: np.nan}), DATA.y, "x")
    clients, test = prepare("none", data).examples(data, SHARDS)
    assert [c.X.tolist() for c in clients[:2]] == [[[1, 0], [0, 0]], [[50, 1], [70, 2]]]
    assert test.X.tolist() == [[10, 1], [20, -1]]
    assert data.X["t"].tolist() == list("aabcccbzab")


def test_local_is_refused_where_widths_differ():
    steps = [{"use": "OneHotEncoder", "columns": "text", "handle_unknown": "ignore"}]
    assert prepare("federated", DATA, steps=steps).train[0].shape == (2, 4)
    with pytest.raises(ValueError, match='2 at "client-2", 3 at "client-1"'):
        prepare("local", DATA, steps=steps)


def test_steps_that_leave_text_or_gaps_are_refused():
    steps = [{"use": "StandardScaler", "columns": "numeric"}]
    with pytest.raises(ValueError, match="Add an encoder"):
        prepare("centralized", DATA, steps=steps)
    with pytest.raises(ValueError, match="Add an imputer"):
        prepare("federated", Dataset(NUMBERS.X.replace(3.0, np.nan), DATA.y, "x"), steps=steps)


@pytest.mark.parametrize("mechanism", ["plain", "masking"])
def test_a_client_that_drops_out_is_left_out_of_the_fit_and_still_scaled(monkeypatch, mechanism):
    monkeypatch.setattr(approaches.dropouts, "draw", lambda *_: {2})
    options = {"privacy": {"mechanism": mechanism}, "preprocessing": Preprocessing(0.25)}
    expected = (np.array([900, 1100]) - 31) / np.std([1, 3, 50, 70])
    np.testing.assert_allclose(prepare("federated", **options).train[2][:, 0], expected, rtol=1e-6)
