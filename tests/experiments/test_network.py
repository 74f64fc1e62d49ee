"""Simulated time, the costs by role, and deadlines."""

import time

import numpy as np
import pytest

from fedps_experiments.config import Training
from fedps_experiments.metrics import Examples
from fedps_experiments.network import Meter, Network
from fedps_experiments.training.fedavg import FedAvg
from tests.experiments.support import results

CLOCK = [0.0]
# A byte takes a millisecond on a client's link, and half of that on the server's.
LINKS = {"latency_ms": 100, "mbit_per_s": 0.008, "server_mbit_per_s": 0.016}


class Ticking:
    """Five parameters, and a second of CPU time for each row."""

    def __init__(self, n_features, n_classes):
        pass

    def initial(self, rng):
        return np.zeros(5)

    def train(self, parameters, X, y, **options):
        CLOCK[0] += len(y)
        return parameters + len(y)

    def predict(self, parameters, X):
        CLOCK[0] += 1000
        return np.zeros(len(X))


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "thread_time", lambda: CLOCK[0])
    return CLOCK


def trained(folder, **network):
    clients = [Examples(np.zeros((n, 1), np.float32), np.zeros(n, int)) for n in (1, 2, 6)]
    training = Training(model="tests.experiments.test_network:Ticking", rounds=2)
    return FedAvg(clients, clients[0], 2, training, 1, 0, network=Network(**network)).run(folder)


def test_a_round_waits_for_its_slowest_party_and_then_for_the_server(clock):
    meter = Meter(Network(**LINKS, slowdown=3), ["a", "b"], slow=["a"])
    with meter.charging("server"):
        for party, seconds in (("a", 2), ("b", 5), ("helper", 1)):
            with meter.charging(party):
                clock[0] += seconds
        clock[0] += 0.25
    sent = {"a": bytes(100), "b": bytes(100), "helper": b""}
    meter.end_round(sent, {"a": bytes(400), "b": bytes(900), "helper": bytes(500)})
    # a takes 3 × (2 + 0.5) + 0.2, which is more than b's 5 + 1 + 0.2.
    assert meter.lap() == pytest.approx(
        {
            "seconds": 7.7 + 1.0 + 0.25,
            "client_seconds": 3.5,
            "client_bytes": 750,
            "server_seconds": 0.25,
            "server_bytes": 2000,
            "helper_seconds": 1,
            "helper_bytes": 500,
        }
    )


def test_fedavgs_seconds_are_those_worked_out_by_hand(tmp_path, clock):
    history = trained(tmp_path, **LINKS).history
    # The model is 20 bytes, and an update 24. The server's link carries three of each.
    training = (6 + 0.020 + 0.2) + (0.024 + 0.2) + 3 * (0.020 + 0.024) / 2
    # Before the first round, a sum of 8 bytes, whose total goes back to the clients.
    opening = 0.2 + (0.008 + 0.2) + 0.008 + 3 * (0.008 + 0.008) / 2
    assert history["seconds"] == pytest.approx([opening + training, training])
    assert history["client_seconds"].tolist() == [3, 3]
    assert history["server_bytes"].cumsum().tolist() == history["train_bytes"].tolist()


def test_a_client_that_misses_the_deadline_is_left_out_and_the_server_waits_no_longer(
    tmp_path, clock
):
    state = trained(tmp_path, latency_ms=0, mbit_per_s=1e9, deadline_s=4)
    assert state.weights == pytest.approx([2 * 1.5] * 5)
    assert state.history["seconds"] == pytest.approx([4, 4], abs=1e-6)


@pytest.mark.parametrize("algorithm", ["fedavg", "fedsgd"])
def test_slow_clients_drop_out_of_preprocessing_and_training(tmp_path, clock, algorithm):
    network = {"mbit_per_s": 1, "slow_share": 0.2, "slowdown": 1000}
    setting = {"clients": 5, "training": {"algorithm": algorithm}}
    patient = results(tmp_path / "a", network=network, **setting).iloc[-1]
    hasty = results(tmp_path / "b", network=network | {"deadline_s": 0.3}, **setting).iloc[-1]
    assert hasty["round"] == 3 and hasty["seconds"] < patient["seconds"] / 2
    assert hasty["train_bytes"] != patient["train_bytes"]


def test_too_few_clients_in_time_is_an_error_that_names_the_deadline(tmp_path, clock):
    with pytest.raises(ValueError, match="deadline_s"):
        results(tmp_path, network={"deadline_s": 0.01})
