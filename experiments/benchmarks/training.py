"""FedAvg on Cover: beside eager PyTorch, and with its updates masked."""

import time
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from ..config import Config, Training
from ..training import approaches
from ..training.fedavg import Examples, FedAvg
from ..training.models import MLP
from ..training.shards import Stream, deal
from .data import cover
from .measure import Measurement, require

SEED, LEARNING_RATE, BATCH_SIZE, ROUNDS = 0, 1e-3, 32, 3


def beside_pytorch() -> Iterator[Measurement]:
    """Whole rounds from the same start, over the same batches."""
    torch = require("torch", "torch==2.13.0")
    torch.set_num_threads(1)
    clients, _ = _examples()
    fedavg, model = _fedavg({"mechanism": "plain"}), MLP(54, 7)
    weights = [-(-len(client.y) // BATCH_SIZE) for client in clients]
    ours = theirs = fedavg.start()
    our_times, their_times = [], []
    for number in range(1, ROUNDS + 1):
        start = time.process_time()
        ours, _ = fedavg.round(ours, number)
        middle = time.process_time()
        trained = [
            torch_epoch(torch, model, theirs, client, Stream.BATCHES.rng(SEED, number, i))
            for i, client in enumerate(clients)
        ]
        theirs = np.average(trained, axis=0, weights=weights).astype(np.float32)
        our_times.append(middle - start)
        their_times.append(time.process_time() - middle)
    peer = "eager PyTorch"
    speeds = 1 / min(our_times), 1 / min(their_times)
    yield Measurement("FedAvg on Cover", *speeds, "rounds/s", peer, at_least=8)
    scores = fedavg.accuracy(ours), fedavg.accuracy(theirs)
    name = f"accuracy after {ROUNDS} rounds"
    yield Measurement(name, *scores, "share", peer, at_least=0.997, at_most=1.003)


def masked_updates() -> Iterator[Measurement]:
    """Rounds alternate between the mechanisms, so that a busy machine slows all alike."""
    trainings = {
        "plain": _fedavg({"mechanism": "plain"}),
        "masked": _fedavg({"mechanism": "masking"}),
        "masked, threshold=20": _fedavg({"mechanism": "masking", "threshold": 20}),
    }
    parameters = {name: fedavg.start() for name, fedavg in trainings.items()}
    seconds = dict.fromkeys(trainings, np.inf)
    for number in range(1, 2 * ROUNDS + 1):
        for name, fedavg in trainings.items():
            start = time.process_time()
            parameters[name], _ = fedavg.round(parameters[name], number)
            seconds[name] = min(seconds[name], time.process_time() - start)
    for name, limit in (("masked", 1.15), ("masked, threshold=20", 1.4)):
        times = seconds[name], seconds["plain"]
        yield Measurement(f"FedAvg round, {name}", *times, "s", "plain", at_most=limit)
    masked, plain = (trainings[name].accuracy(parameters[name]) for name in ("masked", "plain"))
    name = f"masked less plain accuracy, round {2 * ROUNDS}"
    yield Measurement(name, abs(masked - plain), 0.003, "share", "limit", at_most=1)


def torch_epoch(
    torch: Any, model: MLP, parameters: np.ndarray, examples: Examples, rng: np.random.Generator
) -> np.ndarray:
    """What `model.train` does in one epoch, with hand-sliced batches and the default Adam."""
    linears, modules = [], []
    for weights, bias in model.layers(parameters):
        linear = torch.nn.Linear(*weights.shape)
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
        linears.append(linear)
        modules += [linear, torch.nn.ReLU()]
    network = torch.nn.Sequential(*modules[:-1])
    optimizer = torch.optim.Adam(network.parameters(), lr=LEARNING_RATE)
    order = rng.permutation(len(examples.y))
    X, y = torch.from_numpy(examples.X[order]), torch.from_numpy(examples.y[order])
    for start in range(0, len(y), BATCH_SIZE):
        batch = slice(start, start + BATCH_SIZE)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(X[batch]), y[batch]).backward()
        optimizer.step()
    tensors = [each for linear in linears for each in (linear.weight.T, linear.bias)]
    return np.concatenate([each.detach().numpy().ravel() for each in tensors])


@cache
def _examples() -> tuple[list[Examples], Examples]:
    data, config = cover(), Config("cover")
    shards = deal(data, config, "iid", SEED, public=False)
    return approaches.centralized(data, shards, config, SEED).examples(data, shards)


def _fedavg(privacy: dict[str, Any]) -> FedAvg:
    return FedAvg(*_examples(), 7, Training(privacy=privacy), LEARNING_RATE, SEED)


BENCHMARKS = [beside_pytorch, masked_updates]
