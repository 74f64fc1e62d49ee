import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier

import fedps
from fedps_experiments import config
from fedps_experiments.data import datasets
from fedps_experiments.training import approaches
from fedps_experiments.training.shards import Stream, deal
from privacy.noise.budget import epsilon_for, rho_for
from tests.expected_warnings import DISCLOSURES
from tests.experiments.support import document, results

pytestmark = DISCLOSURES

DP = {"mechanism": "dp", "epsilon": 2, "bounds": [0, 10]}


@pytest.mark.parametrize(
    ("own", "share", "rho"),
    [(2, 0.8, 0.2 * rho_for(2, 1e-6)), (2, 0.5, 0.5 * rho_for(2, 1e-6)), (0.3, 0.8, None)],
)
def test_one_budget_pays_for_preprocessing_and_then_each_step(tmp_path, own, share, rho):
    training = {"privacy": {"mechanism": "dp", "epsilon": 2}, "share": share, "rounds": 5}
    rows = results(tmp_path, privacy=DP | {"epsilon": own}, training=training)
    first = epsilon_for(rho, 1e-6) if rho else own
    assert rows["epsilon"].tolist() == pytest.approx([first] * 5, rel=1e-3)
    assert (np.diff([first, *rows["total_epsilon"]]) > 0).all()
    assert 1.999 < rows["total_epsilon"].iloc[-1] <= 2
    assert (np.diff(rows["train_bytes"]) > 0).all()


def test_training_after_preprocessing_has_only_what_is_left(tmp_path):
    training = {"privacy": {"mechanism": "dp"}, "share": 0.25, "rounds": 4, "sampling_rate": 0.5}
    rows = results(tmp_path, privacy=DP, approaches=["none", "federated"], training=training)
    steps = rows.groupby("approach")["total_epsilon"].agg(lambda spent: np.diff(spent).mean())
    assert steps["federated"] / steps["none"] == pytest.approx(0.25, rel=0.01)


def test_no_epsilon_is_claimed_after_preprocessing_without_noise(tmp_path):
    with pytest.warns(UserWarning, match="no ε covers") as caught:
        rows = results(tmp_path, approaches=list(config.APPROACHES), training={"privacy": DP})
    assert set(rows.dropna(subset="total_epsilon")["approach"]) == {"none", "transfer"}
    assert sum("no ε covers" in str(each.message) for each in caught) == 3


def test_fedsgd_is_the_librarys_training_under_any_exact_mechanism(tmp_path):
    training = {"algorithm": "fedsgd", "rounds": 8, "sampling_rate": 0.5}
    sweep = {"training.privacy.mechanism": ["plain", "masking"]}
    rows = results(tmp_path, training=training, sweep=sweep)

    setting, data = config.settings(document())[0].config, datasets.load("iris")
    shards = deal(data, setting, "iid", 0, public=False)
    clients, test = approaches.centralized(data, shards, setting, 0).examples(data, shards)
    scores = []
    X, y = [c.X for c in clients], [c.y for c in clients]
    fedps.Federation(X, y, allow_row_disclosure=True).fit(
        MLPClassifier((4,), alpha=0, random_state=int(Stream.START.rng(0).integers(2**31 - 1))),
        training=fedps.Training(
            8, 0.5, learning_rate=0.05, callback=lambda _, m: scores.append(m.score(test.X, test.y))
        ),
    )
    assert len(set(scores)) > 1
    assert rows["accuracy"].tolist() == pytest.approx(scores * 2, abs=1e-6)
    assert rows["total_epsilon"].isna().all()


def test_dp_learns_although_different_clients_miss_preprocessing_and_training(tmp_path):
    rows = results(
        tmp_path,
        dataset="breast_cancer",
        clients=5,
        privacy={"mechanism": "dp", "epsilon": 1000, "bounds": "private"},
        preprocessing={"dropout_rate": 0.2},
        training={"privacy": {"mechanism": "dp"}, "dropout_rate": 0.4, "rounds": 20},
    )
    assert rows["accuracy"].iloc[-1] > 0.8
    assert rows["total_epsilon"].iloc[-1] <= 1000
