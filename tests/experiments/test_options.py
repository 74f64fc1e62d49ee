"""Metrics, sites, partitions, a share of the clients, SGD and regression."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import fedps_experiments
from fedps_experiments import config
from fedps_experiments.data import datasets, partitions
from fedps_experiments.metrics import Examples, Outcome
from fedps_experiments.training.models import MLP
from fedps_experiments.training.shards import deal
from tests.experiments.support import document, results

HERE = "tests.experiments.test_options"
WINE = load_wine(as_frame=True).frame.assign(site=np.resize(["007", "=b", "c"], 178))


def halves(X, y, clients, rng):
    return [np.flatnonzero(X["alcohol"] > 13), np.flatnonzero(X["alcohol"] <= 13), []]


def twice(X, y, clients, rng):
    return [[0], [0], [1]]


@given(st.integers(2, 4), st.integers(0, 2**32 - 1))
def test_metrics_are_scikit_learns(classes, seed):
    rng, model = np.random.default_rng(seed), MLP(3, classes, (4,))
    X, y, weights = rng.normal(size=(30, 3)), np.arange(30) % 7 % classes, model.initial(rng)
    predicted, chances = model.predict(weights, X), model.predict_proba(weights, X)
    expected = {
        "accuracy": reference.accuracy_score(y, predicted),
        "balanced_accuracy": reference.balanced_accuracy_score(y, predicted),
        "auc": reference.roc_auc_score(
            y, chances if classes > 2 else chances[:, 1], multi_class="ovr"
        ),
        "log_loss": reference.log_loss(y, chances),
    }
    assert Outcome(model, weights, Examples(X, y)).scores(list(expected)) == pytest.approx(expected)


def test_sites_from_a_column_or_from_files_are_the_clients(tmp_path):
    WINE.to_csv(tmp_path / "all.csv", index=False)
    files = [str(tmp_path / f"{name}.csv") for name in ("007", "=b", "c")]
    for path, (_, rows) in zip(files, WINE.groupby("site"), strict=True):
        rows.drop(columns="site").iloc[:, :: -1 if path == files[1] else 1].to_csv(
            path, index=False
        )
    sources = [
        {"dataset": str(tmp_path / "all.csv"), "csv": {"label": "target", "site": "site"}},
        {"dataset": files, "csv": {"label": "target"}},
    ]
    for number, source in enumerate(sources):
        out = tmp_path / str(number)
        last = results(out, partitions=["by_site"], metrics=["log_loss"], **source).iloc[-1]
        own = pd.read_csv(out / "clients.csv")
        assert own["client"].tolist() == ["007", "'=b", "c"]
        assert (own["train_rows"] + own["test_rows"]).tolist() == [60, 59, 59]
        for metric in ("accuracy", "log_loss"):
            overall = np.average(own[metric], weights=own["test_rows"])
            assert overall == pytest.approx(last[metric], abs=1e-5)


@pytest.mark.parametrize(
    ("other", "message"), [("x,y\nlow,0\n", "numbers in .* text in"), ("z,y\n1,0\n", '"x"')]
)
def test_files_that_disagree_are_named(tmp_path, other, message):
    (tmp_path / "a.csv").write_text("x,y\n1,0\n2,1\n")
    (tmp_path / "b.csv").write_text(other)
    with pytest.raises(ValueError, match=message):
        datasets.load((str(tmp_path / "a.csv"), str(tmp_path / "b.csv")), csv={"label": "y"})


@given(st.integers(1, 200), st.integers(1, 9), st.integers(0, 2**32 - 1))
def test_quantity_skew_deals_every_row_once(n_rows, clients, seed):
    parts = partitions.quantity_skew(n_rows, clients, 0.5, np.random.default_rng(seed))
    assert len(parts) == clients and sorted(np.concatenate(parts)) == list(range(n_rows))


def test_a_researchers_own_partition():
    data, setting = datasets.load("wine"), config.Config("wine", clients=3)
    strong, weak, empty = deal(data, setting, f"{HERE}:halves", 0, public=False).train
    assert data.X["alcohol"][strong].min() > 13 >= data.X["alcohol"][weak].max()
    assert (len(strong) + len(weak), len(empty)) == (142, 0)
    for name, message in (("twice", "no position twice"), ("absent", "cannot use")):
        with pytest.raises(ValueError, match=message):
            fedps_experiments.run(document(partitions=[f"{HERE}:{name}"]), jobs=1)


def test_a_share_of_the_clients_sends_that_share_of_the_bytes(tmp_path):
    sweep = {"training.client_share": [1, 0.5], "training.privacy.mechanism": ["plain", "masking"]}
    rows = results(tmp_path, clients=6, sweep=sweep, training={"rounds": 8})
    (whole, _), (half, masked) = rows["accuracy"].to_numpy().reshape(2, 2, -1).tolist()
    assert whole != half == masked and half[-1] > 0.7
    per_round = rows["train_bytes"].diff().iloc[[7, 23]].tolist()
    assert per_round[0] == 2 * per_round[1]


@pytest.mark.parametrize("outputs", [1, 3])
def test_sgd_takes_a_textbook_step(outputs):
    rng, model = np.random.default_rng(0), MLP(2, outputs, (), "sgd")
    X, start = rng.normal(size=(6, 2)).astype(np.float32), model.initial(rng)
    if outputs == 1:
        errors = (model.predict(start, X) - (y := rng.normal(size=6)))[:, None]
    else:
        errors = model.predict_proba(start, X) - np.eye(3)[y := np.arange(6) % 3]
    after = model.train(start, X, y, epochs=1, batch_size=6, learning_rate=0.1, rng=rng)
    gradient = np.c_[X, np.ones(6)].T @ errors / 6
    np.testing.assert_allclose(after, start - 0.1 * gradient.ravel(), atol=1e-6)


def test_regression_reaches_the_least_squares_error(tmp_path):
    training = {"model": "logistic", "rounds": 40, "learning_rate": 0.02}
    setting = {"dataset": "diabetes", "metrics": ["rmse"], "partitions": ["iid", "label_skew"]}
    last = results(tmp_path, training=training, **setting).query("round == 40").iloc[0]
    X, X_test, y, y_test = train_test_split(
        *load_diabetes(return_X_y=True), test_size=0.2, random_state=42
    )
    best = np.sqrt(np.mean((LinearRegression().fit(X, y).predict(X_test) - y_test) ** 2))
    assert last["rmse"] == pytest.approx(best, rel=0.03)
    assert last["constant_rmse"] == pytest.approx(np.sqrt(np.mean((y_test - y.mean()) ** 2)))
    assert fedps_experiments.plot(tmp_path)["accuracy"].axes[0].get_ylabel() == "Test RMSE"


def test_heart_has_flambys_split_and_pooled_accuracy(public_data):
    data = datasets.load("heart", str(public_data))
    shards = deal(data, config.Config("heart"), "by_site", 0, public=False)
    sizes = [(len(a), len(b)) for a, b in zip(shards.train, shards.test, strict=True)]
    assert (sizes, data.X.shape[1]) == ([(199, 104), (172, 89), (30, 16), (85, 45)], 13)
    train, test = data.split
    X = StandardScaler().fit(data.X.iloc[train]).transform(data.X)
    model = LogisticRegression().fit(X[train], data.y[train])
    assert model.score(X[test], data.y[test]) == pytest.approx(0.795, abs=0.001)
