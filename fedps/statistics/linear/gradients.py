"""The gradient of a network's log loss, summed over a sample of the rows.

Arrays have a row for each unit and a column for each of the table's rows.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from fedps.core.codes import class_codes
from fedps.core.table import Table
from fedps.core.training import Network, Schedule, Training
from fedps.exposure.ledger import DisclosureWarning
from fedps.exposure.noting import note_training
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps

MOST_DEFAULT_STEPS = 800
_FEWEST_DEFAULT_STEPS = 200
# By default each row takes part in this many steps.
_EPOCHS = 24
_FEWEST_DEFAULT_ROWS = 200
# Few enough to stay in the processor's cache.
_BLOCK_ROWS = 512
_UNIT = 2**20
# 32 bits have room for a client's sum of this much for each row of the whole sample.
_LARGEST_MEAN = 64

# Each function works in place, and its slope is a function of its output.
ACTIVATIONS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "identity": (lambda z: z, lambda a: 1),
    "logistic": (lambda z: expit(z, out=z), lambda a: a * (1 - a)),
    "relu": (lambda z: np.maximum(z, 0, out=z), lambda a: a > 0),
    "tanh": (lambda z: np.tanh(z, out=z), lambda a: 1 - a * a),
}


def _backpropagate(
    network: Network, layers: Sequence[np.ndarray], units: np.ndarray, codes: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each layer's inputs and errors, whose outer product is one row's gradient."""
    activate, slope = ACTIVATIONS[network.activation]
    inputs: list[np.ndarray] = []
    for layer in layers:
        inputs.append(activate(units) if inputs else units)
        units = layer[:-1].T @ inputs[-1]
        units += layer[-1][:, None]
    errors = [output_errors(units, codes)]
    for depth in reversed(range(1, len(layers))):
        hidden = layers[depth][:-1] @ errors[-1]
        hidden *= slope(inputs[depth])
        errors.append(hidden)
    return list(zip(inputs, reversed(errors), strict=True))


def output_errors(logits: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The probabilities, less 1 for each row's own class."""
    if len(logits) == 1:
        return expit(logits) - codes.astype(logits.dtype)
    # Whole numbers, so that their sum is the same in any order.
    odds = np.rint(np.exp(logits - logits.max(axis=0)) * 2**24).astype(np.float64)
    errors = odds / odds.sum(axis=0)
    errors[codes, np.arange(len(codes))] -= 1
    return errors.astype(logits.dtype)


def _blocks(rows: Rows, sample: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The sample's positions and cells, a few rows at a time."""
    X = rows.complete_numbers()
    X = rows.cached("by row", X.tocsr if sp.issparse(X) else lambda: np.ascontiguousarray(X))
    for start in range(0, len(sample), _BLOCK_ROWS):
        block = sample[start : start + _BLOCK_ROWS]
        cells = X[block].toarray() if sp.issparse(X) else X[block]
        yield block, np.ascontiguousarray(cells.T)


class GradientSum(Query, tag="fedps/gradient-sum"):
    """The sample follows from a public `seed`, so that every exact mechanism gives one model."""

    reveals = "at each step, the sum of the gradients of a sample of the rows"
    disclosure = "needs consent"

    network: Network
    weights: np.ndarray
    rate: float
    seed: tuple[int, int]
    width: Literal[32, 64] = 64
    scale: float = float(_UNIT)

    @property
    def bits(self) -> int:
        return self.width

    @property
    def length(self) -> int:
        return self.network.size

    def local(self, rows: Rows) -> np.ndarray:
        network, seat = self.network, rows.site.seat
        rng = np.random.default_rng([*self.seed, *seat.name.encode()])
        codes, total = class_codes(rows, network.classes), np.zeros(self.length)
        layers = network.layers(self.weights.astype(np.float64))
        sample = np.flatnonzero(rng.random(len(rows)) < self.rate)
        with np.errstate(all="ignore"):
            for block, units in _blocks(rows, sample):
                pairs = _backpropagate(network, layers, units, codes[block])
                weights = network.class_weights[codes[block]]
                weights = weights if rows.weights is None else weights * rows.weights[block]
                for sums, (inputs, errors) in zip(network.layers(total), pairs, strict=True):
                    weighted = errors * weights
                    sums[:-1] += inputs @ weighted.T
                    if network.has_bias:
                        sums[-1] += weighted.sum(axis=1)
        if not np.abs(total).max() < 2 ** (self.bits - 2) / self.scale / len(seat.session.clients):
            raise ValueError(
                f'client "{seat.name}": the gradients are too large to sum. Scale the columns and '
                f"any sample weights, lower the learning rate, or keep gradient_bits at 64."
            )
        return np.rint(total * self.scale).astype(np.int64)


def default_rate(steps: int, n_rows: float) -> float:
    return min(max(_EPOCHS / steps, _FEWEST_DEFAULT_ROWS / n_rows), 1.0)


def exact_schedule(
    table: Table, network: Network, training: Training, seed: int
) -> Steps[Schedule]:
    n_rows = yield from table.row_count()
    usual = min(max(round(math.sqrt(n_rows)), _FEWEST_DEFAULT_STEPS), MOST_DEFAULT_STEPS)
    steps = training.steps or usual
    rate = training.sampling_rate or default_rate(steps, n_rows)
    numbers = iter(range(steps))
    note_training(table)
    if rate < min(_FEWEST_DEFAULT_ROWS / n_rows, 1):
        learned = (
            f"the gradients of about {rate * n_rows:.3g} rows in each step, from which it may read "
            f"single rows. It knows the samples' seed, and so can tell whose rows they are"
        )
        table.disclose(SERVER, learned)
        message = f"the server learns {learned}. Raise sampling_rate, or use DifferentialPrivacy."
        warnings.warn(message, DisclosureWarning, stacklevel=2)

    width: Literal[32, 64] = 32 if training.gradient_bits == 32 else 64
    scale = float(_UNIT)
    if width == 32:
        clients = len(table.context.server.session.clients)
        scale = min(scale, 2**30 / (clients * _LARGEST_MEAN * max(rate * n_rows, 1)))

    def gradient(weights: np.ndarray) -> Steps[np.ndarray]:
        seeds = seed, next(numbers)
        query = GradientSum(network, weights.astype(np.float32), rate, seeds, width, scale)
        return (yield from table.ask(query)) / (scale * rate * n_rows)

    return Schedule(steps, n_rows, gradient)
