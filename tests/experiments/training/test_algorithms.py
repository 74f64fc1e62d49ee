"""Each algorithm against its paper, and what the interface promises to a researcher's own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from fedps_experiments.config import Training
from fedps_experiments.metrics import Examples
from fedps_experiments.network import Network
from fedps_experiments.training import algorithms, checkpoints, fedavg
from fedps_experiments.training.algorithms import Algorithm, Scaffold
from fedps_experiments.training.fedavg import FedAvg
from fedps_experiments.training.parties import Parties
from fedps_experiments.training.shards import Stream
from privacy import Plain
from tests.experiments.support import results

HERE = "tests.experiments.training.test_algorithms"
FIXTURES = Path(__file__).parents[2] / "fixtures"
SEED, RATE, BATCH, EPOCHS = 7, 0.1, 8, 2
SIZES = (30, 17, 0, 5, 12)
N_PARAMETERS = 5 * 3


def examples(rows, shift=0):
    # Whole numbers give the same rows on every platform, and so the same checkpoint's name.
    X = (np.arange(4 * rows).reshape(rows, 4) ** 2 + 3 * shift) % 11 / 4 - 1 + shift / 4
    return Examples(X.astype(np.float32), X[:, :3].argmax(axis=1).astype(np.int64))


CLIENTS = [examples(rows, shift) for shift, rows in enumerate(SIZES)]


def training_of(algorithm, network=None, parties=None, **options):
    defaults = {"model": "logistic", "optimizer": "sgd", "epochs": EPOCHS, "rounds": 3}
    training = Training(algorithm=algorithm, batch_size=BATCH, **defaults | options)
    return FedAvg(CLIENTS, examples(40), 3, training, RATE, SEED, network=network, parties=parties)


def local_sgd(x, number, client, extra=lambda w: 0):
    """Multinomial logistic regression in float64, over the batches that the seed gives."""
    data, rng, w = CLIENTS[client], Stream.BATCHES.rng(SEED, number, client), x.copy()
    inputs = np.column_stack([data.X, np.ones(len(data.y))])
    for _ in range(EPOCHS):
        order = rng.permutation(len(data.y))
        for start in range(0, len(order), BATCH):
            rows = order[start : start + BATCH]
            error = softmax(inputs[rows] @ w.reshape(5, 3), axis=1) - np.eye(3)[data.y[rows]]
            w = w - RATE * ((inputs[rows].T @ error).ravel() / len(rows) + extra(w))
    return w


BATCHES = np.ceil(np.array(SIZES) / BATCH)
EVERYONE = [[0, 1, 3, 4]] * 3


def mean(vectors, cohort):
    return np.average(vectors, axis=0, weights=BATCHES[cohort])


def paper_fedprox(x, cohorts, mu):
    for t, cohort in enumerate(cohorts, 1):
        x = mean([local_sgd(x, t, i, lambda w, x=x: mu * (w - x)) for i in cohort], cohort)
        yield x


def paper_fedopt(x, cohorts, yogi, server_rate, beta1, beta2, tau):
    m, v = 0, tau**2
    for t, cohort in enumerate(cohorts, 1):
        delta = mean([local_sgd(x, t, i) - x for i in cohort], cohort)
        m = beta1 * m + (1 - beta1) * delta
        if yogi:
            v = v - (1 - beta2) * delta**2 * np.sign(v - delta**2)
        else:
            v = beta2 * v + (1 - beta2) * delta**2
        x = x + server_rate * m / (np.sqrt(v) + tau)
        yield x


def paper_scaffold(x, cohorts, server_rate=1):
    """The server's control is taken by its definition, as the mean of all clients' controls."""
    controls = np.zeros((len(SIZES), len(x)))
    for t, cohort in enumerate(cohorts, 1):
        c, trained = np.average(controls, axis=0, weights=BATCHES), []
        for i in cohort:
            trained.append(local_sgd(x, t, i, lambda w, shift=c - controls[i]: shift))
            controls[i] += (x - trained[-1]) / (EPOCHS * BATCHES[i] * RATE) - c
        x = x + server_rate * (mean(trained, cohort) - x)
        yield x


def assert_follows(training, paper):
    parameters = training.start()
    expected = list(paper(parameters.astype(float)))
    assert len(expected) == 3
    for number, reference in enumerate(expected, 1):
        parameters, _ = training.round(parameters, number)
        np.testing.assert_allclose(parameters, reference, atol=5e-6)


ADAPTIVE = {"server_rate": 0.2, "beta1": 0.8, "beta2": 0.7, "tau": 0.05}
PAPERS = {
    "fedavg": ({}, lambda x: paper_fedprox(x, EVERYONE, mu=0)),
    "fedprox": ({"mu": 0.5}, lambda x: paper_fedprox(x, EVERYONE, mu=0.5)),
    "fedadam": (ADAPTIVE, lambda x: paper_fedopt(x, EVERYONE, False, **ADAPTIVE)),
    "fedyogi": (ADAPTIVE, lambda x: paper_fedopt(x, EVERYONE, True, **ADAPTIVE)),
    "scaffold": ({"server_rate": 0.8}, lambda x: paper_scaffold(x, EVERYONE, 0.8)),
}


@pytest.mark.parametrize("name", PAPERS)
def test_three_rounds_follow_the_paper_and_no_other(name):
    algorithm = {"use": name, **PAPERS[name][0]}
    assert_follows(training_of(algorithm), PAPERS[name][1])
    for other in PAPERS.keys() - {name}:
        with pytest.raises(AssertionError):
            assert_follows(training_of(algorithm), PAPERS[other][1])


def test_scaffold_follows_the_paper_when_only_some_are_asked():
    asked = [Stream.ASKED_CLIENTS.rng(SEED, t).permutation(5)[:3] for t in (1, 2, 3)]
    cohorts = [[i for i in cohort if SIZES[i]] for cohort in asked]
    assert_follows(training_of("scaffold", client_share=0.6), lambda x: paper_scaffold(x, cohorts))


def test_a_client_past_the_deadline_keeps_its_earlier_state():
    network = Network(deadline_s=1000, slowdown=1e9)
    parties = Parties(len(SIZES), network)
    training = training_of("scaffold", network, parties)
    parameters, cohorts = training.start(), [[0, 1, 3, 4], [1, 3, 4], [0, 1, 3, 4]]
    for number, expected in enumerate(paper_scaffold(parameters.astype(float), cohorts), 1):
        parties.meter._slow = {"client-0"} if number == 2 else set()
        parameters, _ = training.round(parameters, number)
        np.testing.assert_allclose(parameters, expected, atol=5e-6)


@settings(max_examples=10)
@given(st.sampled_from(["adam", "sgd"]), st.integers(1, 3), st.sampled_from([0, 0.2]))
def test_fedprox_without_its_term_is_fedavg_bit_for_bit(optimizer, epochs, dropout_rate):
    options = {"optimizer": optimizer, "epochs": epochs, "dropout_rate": dropout_rate}
    found = []
    for algorithm in (None, {"use": "fedprox", "mu": 0}, "fedprox"):
        training = training_of(algorithm, model="mlp", hidden=(4,), **options)
        parameters, _ = training.round(training.start(), 1)
        found.append(training.round(parameters, 2)[0].tobytes())
    assert found[0] == found[1] != found[2]


def test_an_algorithm_that_needs_sgd_gets_it():
    assert_follows(training_of("scaffold", optimizer="adam"), lambda x: paper_scaffold(x, EVERYONE))


def test_each_algorithm_has_its_own_default_rate(tmp_path):
    def rate(algorithm, **options):
        return algorithms.learning_rate(Training(algorithm=algorithm, **options), "iid", "local")

    assert rate(None) == rate("fedprox") == 1e-3
    assert rate("scaffold") == rate("scaffold", learning_rates={"fedavg": 1}) != 1e-3
    assert rate("scaffold", learning_rate=1) == 1
    assert rate("scaffold", learning_rate=1, learning_rates={"scaffold": 2}) == 2

    entries = {
        "usual": {"mechanism": "plain"},
        "default": {"mechanism": "plain", "training": {"algorithm": "scaffold"}},
        "typed": {
            "mechanism": "plain",
            "training": {"algorithm": "scaffold", "learning_rate": Scaffold.learning_rate},
        },
    }
    training = {"learning_rate": 1e-4, "rounds": 2}
    rows = results(tmp_path, mechanisms=entries, training=training, metrics=["log_loss"])
    last = rows.groupby("mechanism").last()
    assert last["algorithm"].to_dict() == dict.fromkeys(entries, "scaffold") | {"usual": "fedavg"}
    assert last["log_loss"]["default"] == last["log_loss"]["typed"] != last["log_loss"]["usual"]


def test_all_that_goes_up_or_down_is_counted(tmp_path):
    usual, double = (
        training_of(name, Network()).run(tmp_path).history for name in ("fedavg", "scaffold")
    )
    one_way = len(SIZES) * 4 * N_PARAMETERS
    assert (double["bytes_up"] - usual["bytes_up"]).tolist() == [one_way] * 3
    assert (double["server_bytes"] - usual["server_bytes"]).tolist() == [2 * one_way] * 3
    assert (double["train_bytes"] - usual["train_bytes"]).tolist() == [
        2 * one_way * number for number in (1, 2, 3)
    ]


class Forgetful(Algorithm):
    """Its state has Python numbers and several types, and both sides draw from their seeds."""

    def broadcast(self, server, parameters):
        server.state["pace"] = server.state.get("pace", 1.0) * 0.9
        return [[server.state["pace"]]]

    def update(self, client, parameters, received):
        change = client.train(parameters) - parameters
        client.state["visits"] = client.state.get("visits", 0) + 1
        client.state["trail"] = 0.3 * client.state.get("trail", 0.1) + change
        return [client.state["trail"] * received[0], [client.state["visits"]]]

    def step(self, server, parameters, means):
        return parameters + means[0] / means[1] + server.rng.normal(0, 0.01, len(parameters))


class Counting(Plain):
    """Each client counts its sums in its records."""

    seen = []  # noqa: RUF012

    def contributor(self, seat):
        seat.records["sums"] = seat.records.get("sums", b"") + b"."
        self.seen.append((seat.name, len(seat.records["sums"])))
        return super().contributor(seat)


def stopped_after(rounds, training, folder, monkeypatch):
    """Leaves the checkpoint that a run has written when it is killed."""
    write = checkpoints.write

    def write_then_stop(path, checkpoint):
        write(path, checkpoint)
        if len(checkpoint.train_bytes) == rounds:
            raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(fedavg, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(checkpoints, "write", write_then_stop)
        training.run(folder)
    (path,) = folder.iterdir()
    return path


@pytest.mark.parametrize("bits", [32, 8])
@pytest.mark.parametrize("name", [*PAPERS, f"{HERE}:Forgetful"])
def test_a_stopped_run_resumes_exactly(tmp_path, monkeypatch, name, bits):
    options = {"rounds": 5, "client_share": 0.8, "dropout_rate": 0.25, "bits": bits}
    stopped_after(2, training_of(name, **options), tmp_path / "stopped", monkeypatch)
    resumed = training_of(name, **options).run(tmp_path / "stopped")
    assert resumed == training_of(name, **options).run(tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fedprox", "fedadam", "scaffold"])
def test_under_client_level_dp_a_resumed_run_spends_the_budget_once(tmp_path, monkeypatch, name):
    options = {"unit": "client", "privacy": {"mechanism": "dp", "epsilon": 50}}
    stopped_after(2, training_of(name, **options), tmp_path, monkeypatch)
    spent = training_of(name, **options).run(tmp_path).history["total_epsilon"]
    assert spent[0] < spent[1] < spent[2] == pytest.approx(50, rel=0.01)


@pytest.mark.parametrize("side", ["server", "clients"])
def test_resuming_depends_on_the_stored_state(tmp_path, monkeypatch, side):
    path = stopped_after(2, training_of("scaffold"), tmp_path / "stopped", monkeypatch)
    path.write_text(json.dumps(json.loads(path.read_text()) | {side: {}}))
    resumed = training_of("scaffold").run(path.parent)
    assert resumed.parameters != training_of("scaffold").run(tmp_path / "whole").parameters


def test_a_clients_records_last_across_rounds_and_a_resume(tmp_path, monkeypatch):
    privacy = {"mechanism": f"{HERE}:Counting"}
    monkeypatch.setattr(Counting, "seen", [])
    stopped_after(2, training_of(None, privacy=privacy), tmp_path, monkeypatch)
    resumed = training_of(None, privacy=privacy)
    counts = [count for name, count in Counting.seen if name == "client-0"]
    assert counts[:3] == [1, 2, 3]  # The opening sum, and two rounds.
    resumed.run(tmp_path)
    assert Counting.seen[-len(SIZES) :] == [(f"client-{i}", 4) for i in range(len(SIZES))]


@pytest.mark.parametrize(("version", "name"), [(1, None), (2, "scaffold")])
def test_a_stored_checkpoint_resumes(tmp_path, version, name):
    """Each was written after two rounds of three, under the name that its release gave it."""
    shutil.copytree(FIXTURES / f"checkpoints-v{version}", tmp_path / "stored")
    resumed = training_of(name).run(tmp_path / "stored")
    whole = training_of(name).run(tmp_path / "whole")
    assert len(list((tmp_path / "stored").iterdir())) == 1
    np.testing.assert_allclose(resumed.weights, whole.weights, atol=1e-6)
    assert resumed.train_bytes == whole.train_bytes
    known = [False, False, True] if version == 1 else [True] * 3
    assert np.isfinite(resumed.history["bytes_up"]).tolist() == known


@pytest.mark.parametrize(("old", "new"), [('"<f8"', '"|O"'), ('"<f8"', '"?!"'), ("[15]", "[16]")])
def test_damaged_state_is_refused(tmp_path, old, new):
    (stored,) = (FIXTURES / "checkpoints-v2").iterdir()
    (tmp_path / "damaged.json").write_text(stored.read_text().replace(old, new))
    with pytest.raises(ValueError, match="is damaged"):
        checkpoints.read(tmp_path / "damaged.json")


def test_an_edited_algorithm_never_meets_old_results(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    module, name = tmp_path / "revised_algorithm.py", "revised_algorithm:Algorithm"
    module.write_text(
        "from fedps_experiments.training import algorithms\n"
        "class Algorithm(algorithms.Algorithm):\n"
        "    learning_rate = 0.1\n"
    )
    results(tmp_path / "out", training={"algorithm": name})
    module.write_text(module.read_text().replace("0.1", "0.2"))
    with pytest.raises(ValueError, match="the code of revised_algorithm"):
        results(tmp_path / "out", training={"algorithm": name})


class Faulty(Algorithm):
    def __init__(self, fault):
        self.fault, self.notes = fault, []

    def update(self, client, parameters, received):
        if self.fault == "side channel":
            self.notes.append(len(client.y))
        if self.fault == "object":
            client.state["model"] = client.model
        faults = {
            "bare": parameters,
            "matrix": [client.X],
            "nothing": [],
            "uneven": [np.zeros(len(client.y) + 1)],
        }
        return faults.get(self.fault, [parameters])

    def step(self, server, parameters, means):
        return {"short": parameters[1:], "nan": parameters * np.nan}.get(self.fault, parameters)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("side channel", "Faulty changed its own attributes"),
        ("object", "keeps 'model' in its state"),
        ("bare", "must give a list of flat arrays"),
        ("matrix", r"shape \(30, 4\)"),
        ("nothing", "at least one vector"),
        ("uneven", "same lengths"),
        ("short", "must give 15 flat parameters"),
        ("nan", "diverged at the server"),
    ],
)
def test_a_faulty_algorithm_is_told_what_is_wrong(tmp_path, fault, message):
    with pytest.raises(ValueError, match=message):
        training_of({"use": f"{HERE}:Faulty", "fault": fault}).run(tmp_path)


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"algorithm": "fedprocs"}, "Choose from: fedavg, fedsgd, fedprox"),
        ({"algorithm": {"mu": 1}}, "needs a name"),
        ({"algorithm": {"use": "fedprox", "nu": 1}}, "Its options are: mu"),
        ({"algorithm": {"use": "fedprox", "mu": -1}}, "mu must be a number from 0"),
        ({"algorithm": {"use": "fedyogi", "beta2": "high"}}, "beta2 must be a number"),
        ({"algorithm": {"use": "fedsgd", "mu": 1}}, "no options"),
        ({"algorithm": "fedsgd", "bits": 8}, "does not compress"),
        ({"algorithm": "fedsgd", "unit": "client"}, "choose another algorithm"),
        ({"algorithm": "nowhere:Thing"}, "PYTHONPATH"),
        ({"algorithm": "pathlib:Path"}, "must be a subclass"),
        ({"algorithm": "scaffold", "privacy": {"mechanism": "dp", "epsilon": 1}}, "fedsgd"),
    ],
)
def test_a_wrong_algorithm_is_refused_before_anything_is_written(tmp_path, training, message):
    with pytest.raises(ValueError, match=message):
        results(tmp_path / "out", training=training)
    assert not (tmp_path / "out").exists()


class Swallowing:
    def __init__(self, n_features, n_classes):
        pass

    def initial(self, rng):
        return np.zeros(N_PARAMETERS)

    def train(self, parameters, X, y, **settings):
        return parameters

    def predict(self, parameters, X):
        return np.zeros(len(X))


class Corrected(Swallowing):
    def train(self, parameters, X, y, *, rng, correction=None, **settings):
        inputs = np.column_stack([X, np.ones(len(y))])
        for _ in range(EPOCHS):
            for rows in np.split(rng.permutation(len(y)), range(BATCH, len(y), BATCH)):
                error = softmax(inputs[rows] @ parameters.reshape(5, 3), axis=1)
                gradient = (inputs[rows].T @ (error - np.eye(3)[y[rows]])).ravel() / len(rows)
                parameters -= RATE * (gradient + correction(parameters))
        return parameters


@pytest.mark.parametrize("name", ["fedprox", "scaffold"])
def test_a_model_of_ones_own_must_take_the_correction(tmp_path, name):
    options, paper = PAPERS[name]
    algorithm = {"use": name, **options}
    with pytest.raises(ValueError, match="needs the keyword correction"):
        training_of(algorithm, model=f"{HERE}:Swallowing").run(tmp_path)
    assert_follows(training_of(algorithm, model=f"{HERE}:Corrected"), paper)
