"""Federated SGD: each step is one sum of gradients, and the server moves the weights by Adam."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from fedps.core.table import Table
from fedps.core.training import Network, Training
from fedps.dp.schedule import noisy_schedule
from fedps.dp.statistic import statistic
from fedps.protocol.steps import Steps
from fedps.registry import Parameters, declaration_of
from fedps.statistics.linear.gradients import exact_schedule

MAX_WEIGHTS = 10_000_000
NOT_VERTICAL = "No protocol trains it on several clients' columns. Use the horizontal layout."
_LINEAR_RATE, _DEEP_RATE = 0.1, 0.03

# The plan of a classifier's gradient steps. The seed draws the samples of an exact fit only: under
# DP they are secret.
_schedule = statistic(exact_schedule, noisy_schedule)


@dataclass(frozen=True)
class Adam:
    """Kingma and Ba (2015). `alpha` / 2 times the squared weights joins the sum of the losses."""

    alpha: float
    learning_rate: float | None = None
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8


def train(
    model: Any,
    table: Table,
    network: Network,
    adam: Adam,
    learned: Callable[[list[np.ndarray], int], Parameters],
) -> Steps[Parameters]:
    """`learned` gives the model's attributes from its layers and the number of steps."""
    if network.size > MAX_WEIGHTS:
        raise ValueError(
            f"{table.step} would have {network.size:,} weights; the limit is {MAX_WEIGHTS:,}"
        )
    training = table.context.job.training or Training()
    rng = check_random_state(clone(model).random_state)
    weights, penalties = _initial(network, rng), np.zeros(network.size)
    schedule = yield from _schedule(table, network, training, int(rng.randint(2**31)))
    if schedule.prior is not None:
        network.layers(weights)[-1][-1] = schedule.prior
    for layer in network.layers(penalties):
        layer[:-1] = adam.alpha / schedule.n_rows
    first_rate = training.learning_rate or adam.learning_rate or usual_rate(network)
    # Under DP a bias that is not wanted would still gather noise.
    is_free = np.ones(network.size, dtype=bool)
    for layer in network.layers(is_free):
        layer[-1] = network.has_bias

    mean, square = np.zeros((2, network.size))
    for step in range(1, schedule.steps + 1):
        of_loss = yield from schedule.gradient(weights)
        gradient = np.where(is_free, of_loss, 0) + penalties * weights
        mean += (1 - adam.beta_1) * (gradient - mean)
        square += (1 - adam.beta_2) * (gradient**2 - square)
        rate = first_rate * (1 + math.cos(math.pi * (step - 1) / schedule.steps)) / 2
        deviation = np.sqrt(square / (1 - adam.beta_2**step)) + adam.epsilon
        weights = weights - rate * mean / (1 - adam.beta_1**step) / deviation
        if step == schedule.steps:
            weights = yield from schedule.calibrated(weights)
        if training.callback is not None:
            parameters = table.schema.attributes() | learned(network.layers(weights.copy()), step)
            so_far = clone(model)
            declaration_of(model).build(so_far, parameters)
            training.callback(step, so_far)
    return learned(network.layers(weights), schedule.steps)


def usual_rate(network: Network) -> float:
    return _DEEP_RATE if len(network.widths) > 2 else _LINEAR_RATE


def _initial(network: Network, rng: np.random.RandomState) -> np.ndarray:
    """Zeros for a linear model, and otherwise uniform within ±1 / √inputs."""
    weights = np.zeros(network.size)
    if len(network.widths) > 2:
        for layer in network.layers(weights):
            layer[:] = rng.uniform(-1, 1, layer.shape) / math.sqrt(len(layer) - 1)
    return weights
