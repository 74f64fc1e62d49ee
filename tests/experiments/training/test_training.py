import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from fedps_experiments.benchmarks.training import torch_epoch
from fedps_experiments.config import Training
from fedps_experiments.training import dropouts
from fedps_experiments.training.averaging import Averager
from fedps_experiments.training.fedavg import Examples, FedAvg
from fedps_experiments.training.kernels import backpropagate
from fedps_experiments.training.models import MLP
from fedps_experiments.training.shards import Stream
from privacy import Masking, Plain, Simulation
from tests.shared_key import Paillier


def mean_of(averager, updates, n_clients):
    sent = {client: [update] for client, update in updates.items()}
    return averager.means(sent, range(n_clients), 1).values[0]


def examples(rows, width=5, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width)).astype(np.float32)
    return Examples(X, X[:, :classes].argmax(axis=1))


def logits(model, parameters, X):
    units = X.astype(float)
    for depth, (weights, bias) in enumerate(model.layers(parameters)):
        units = (np.maximum(units, 0) if depth else units) @ weights + bias
    return units


def finite_differences(model, parameters, X, y):
    def loss(at):
        return -log_softmax(logits(model, at, X), axis=1)[np.arange(len(y)), y].mean()

    steps = 1e-6 * np.eye(model.size)
    return np.array([(loss(parameters + h) - loss(parameters - h)) / 2e-6 for h in steps])


@pytest.mark.parametrize("hidden", [(), (6,), (7, 4), (3, 5, 4)])
@pytest.mark.parametrize("rows", [1, 9])
def test_gradient_matches_finite_differences(hidden, rows):
    model, batch = MLP(5, 3, hidden), examples(rows)
    parameters = model.initial(np.random.default_rng(1))
    activations, slopes = np.zeros((2, rows * model.widths.sum()), np.float32)
    activations[: batch.X.size] = batch.X.ravel()
    gradient = np.full(model.size, np.nan, np.float32)
    backpropagate(parameters, model.widths, batch.y, activations, slopes, gradient)
    expected = finite_differences(model, parameters, batch.X, batch.y)
    np.testing.assert_allclose(gradient, expected, atol=1e-6)


def test_training_is_textbook_adam_over_epochs_and_a_short_last_batch():
    model, data = MLP(5, 3, (4,)), examples(11)
    start = model.initial(np.random.default_rng(1))
    options = {"epochs": 2, "batch_size": 4, "learning_rate": 0.01}
    trained = model.train(start, data.X, data.y, **options, rng=np.random.default_rng(2))

    rng, expected, m, v = np.random.default_rng(2), start.astype(float), 0, 0
    batches = [rows for _ in range(2) for rows in np.split(rng.permutation(11), [4, 8])]
    for t, rows in enumerate(batches, 1):
        g = finite_differences(model, expected, data.X[rows], data.y[rows])
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        expected -= 0.01 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    np.testing.assert_allclose(trained, expected, atol=1e-6)


def test_one_epoch_matches_pytorch():
    torch = pytest.importorskip("torch")
    model, data = MLP(54, 7), examples(1000, 54, 7)
    start = model.initial(np.random.default_rng(1))
    options = {"epochs": 1, "batch_size": 32, "learning_rate": 1e-3}
    ours = model.train(start, data.X, data.y, **options, rng=np.random.default_rng(2))
    theirs = torch_epoch(torch, model, start, data, np.random.default_rng(2))
    assert np.abs(ours - start).max() > 0.01
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_prediction_is_the_largest_logit_across_chunks():
    model, data = MLP(5, 3, (6, 4)), examples(2500)
    parameters = np.random.default_rng(3).normal(size=model.size).astype(np.float32)
    expected = logits(model, parameters, data.X).argmax(axis=1)
    assert len(set(expected)) > 1
    np.testing.assert_array_equal(model.predict(parameters, data.X), expected)


def test_the_start_is_uniform_within_one_over_root_fan_in():
    model = MLP(54, 7)
    for weights, bias in model.layers(model.initial(np.random.default_rng(0))):
        assert 0.98 < np.abs(np.vstack([weights, bias])).max() * len(weights) ** 0.5 <= 1 + 1e-6


@pytest.mark.parametrize(("width", "label"), [(4, 0), (5, 3), (5, -1)])
def test_the_kernel_never_sees_rows_that_do_not_fit(width, label):
    model, options = MLP(5, 3), {"epochs": 1, "batch_size": 2, "learning_rate": 1, "rng": None}
    with pytest.raises(ValueError, match="expected 5 columns"):
        model.train(np.zeros(model.size), np.zeros((1, width)), [label], **options)


@given(st.lists(st.integers(0, 10**6), min_size=2, max_size=6).filter(any), st.integers(0, 99))
def test_the_masked_mean_is_the_weighted_mean(batches, seed):
    updates = np.random.default_rng(seed).uniform(-255, 255, (len(batches), 4))
    updates[:, :2] = 255, -255
    mean = mean_of(Averager(Masking(), batches), dict(enumerate(updates)), len(batches))
    np.testing.assert_allclose(mean, np.average(updates, 0, batches), atol=5e-7, rtol=0)


@pytest.mark.parametrize("kind", [Plain, Masking, Paillier])
def test_dropouts_are_left_out_of_the_mean(kind):
    updates = {0: np.array([1.0, -2]), 2: np.array([5.0, 2]), 3: np.array([0.0, 0])}
    mean = mean_of(Averager(kind(threshold=3), [1, 100, 3, 0]), updates, 4)
    np.testing.assert_allclose(mean, [4, 1], atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf, 256])
def test_an_update_that_would_wrap_is_refused(value):
    with pytest.raises(ValueError, match='diverged at "client-1"'):
        mean_of(Averager(Plain(), [1, 1]), {0: np.zeros(1), 1: np.array([value])}, 2)


def fedavg(**options):
    clients = [examples(rows, seed=rows) for rows in (70, 33, 0, 5)]
    return FedAvg(clients, examples(200), 3, Training(hidden=(4,), **options), 0.05, seed=7)


def test_a_round_weights_clients_by_their_batches():
    training, model = fedavg(), MLP(5, 3, (4,))
    start, options = training.start(), {"epochs": 1, "batch_size": 32, "learning_rate": 0.05}
    held = {0: examples(70, seed=70), 1: examples(33, seed=33), 3: examples(5, seed=5)}
    trained = [
        model.train(start, own.X, own.y, **options, rng=Stream.BATCHES.rng(7, 1, client))
        for client, own in held.items()
    ]
    expected = np.average(trained, 0, [3, 2, 1])
    np.testing.assert_allclose(training.round(start, 1)[0], expected, atol=1e-6)


@pytest.mark.parametrize("dropout_rate", [0, 0.25])
def test_mechanisms_change_the_traffic_and_not_the_model(tmp_path, dropout_rate):
    paillier = {"mechanism": "tests.shared_key:Paillier", "threshold": 3}
    plain, masked, encrypted = (
        fedavg(rounds=3, privacy=table, dropout_rate=dropout_rate).run(tmp_path)
        for table in ({"mechanism": "plain"}, {"mechanism": "masking"}, paillier)
    )
    assert plain.parameters == masked.parameters == encrypted.parameters
    assert plain.train_bytes[-1] < masked.train_bytes[-1]
    assert plain.train_bytes[-1] < encrypted.train_bytes[-1]
    # 39 parameters go down to 4 clients, and come back with a batch count from those that stay.
    a_round = 4 * 39 * 4 + (3 if dropout_rate else 4) * 40 * 4
    assert plain.train_bytes == [4 * 16 + a_round * n for n in (1, 2, 3)]


@pytest.mark.parametrize(("name", "is_readable"), [("plain", True), ("masking", False)])
def test_only_plain_shows_the_server_an_update(monkeypatch, name, is_readable):
    sent = []
    monkeypatch.setattr(Simulation, "deliver", lambda _, m: sent.append(m.payload) or m.payload)
    averager = Averager(dropouts.tolerant_mechanism({"mechanism": name}, 0, 2), [1, 1])
    mean_of(averager, {0: np.full(8, 0.5), 1: np.full(8, 0.25)}, 2)
    assert any(np.full(8, 2**21, "<i4").tobytes() in each for each in sent) == is_readable
