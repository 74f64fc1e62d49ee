"""The compiled inner loop of training: a ReLU network, its loss, and Adam or SGD, in float32.

Parameters are one flat array: for each layer, its (inputs, outputs) weights and then its biases.
Plain loops stand where array expressions would allocate, and they compile several times sooner.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

# PyTorch's defaults.
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
# Many processors are a hundred times slower on subnormal floats. Probabilities and momenta below
# these floors would breed them, and are too small to move a float32 weight.
LOG_PROBABILITY_FLOOR = np.float32(-30)
MOMENTUM_FLOOR = np.float32(1e-30)
ZERO, ONE = np.float32(0), np.float32(1)

# No flag assumes finite values, so a run that diverges shows NaN.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},
}


def _compiled(function: Callable[..., Any]) -> Any:
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        # numba found no folder that it may write to, so each process compiles for itself.
        # NUMBA_CACHE_DIR names such a folder.
        return njit(**_OPTIONS)(function)


@_compiled
def _matrix(flat: np.ndarray, start: int | np.int64, rows: int, columns: int) -> np.ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@_compiled
def _add_bias(outputs: np.ndarray, bias: np.ndarray, floor: np.float32) -> None:
    for i in range(outputs.shape[0]):
        for j in range(outputs.shape[1]):
            value = outputs[i, j] + bias[j]
            outputs[i, j] = floor if value < floor else value


@_compiled
def _loss_slope(logits: np.ndarray, labels: np.ndarray, slope: np.ndarray) -> None:
    """The mean loss's derivative by each output: cross-entropy, or half the square for just one."""
    rows, classes = logits.shape
    share = ONE / np.float32(rows)
    for i in range(rows):
        if classes == 1:
            slope[i, 0] = (logits[i, 0] - labels[i]) * share
            continue
        top, total = logits[i, 0], ZERO
        for j in range(classes):
            top = max(top, logits[i, j])
        for j in range(classes):
            gap = logits[i, j] - top
            slope[i, j] = ZERO if gap < LOG_PROBABILITY_FLOOR else math.exp(gap)
            total += slope[i, j]
        for j in range(classes):
            slope[i, j] *= share / total
        slope[i, int(labels[i])] -= share


@_compiled
def _sum_rows(matrix: np.ndarray, total: np.ndarray) -> None:
    for j in range(len(total)):
        total[j] = ZERO
    for i in range(matrix.shape[0]):
        for j in range(len(total)):
            total[j] += matrix[i, j]


@_compiled
def _gate(slope: np.ndarray, activation: np.ndarray) -> None:
    for i in range(len(slope)):
        slope[i] = slope[i] if activation[i] > ZERO else ZERO


@_compiled
def backpropagate(
    parameters: np.ndarray,
    widths: np.ndarray,
    labels: np.ndarray,
    activations: np.ndarray,
    slopes: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Write a batch's `gradient`. The batch opens `activations`; the rest is scratch space."""
    rows, last = len(labels), len(widths) - 2
    weight_at = unit_at = np.int64(0)
    for layer in range(last + 1):
        n_in, n_out = widths[layer], widths[layer + 1]
        inputs = _matrix(activations, unit_at, rows, n_in)
        unit_at += rows * n_in
        outputs = _matrix(activations, unit_at, rows, n_out)
        np.dot(inputs, _matrix(parameters, weight_at, n_in, n_out), outputs)
        weight_at += (n_in + 1) * n_out
        floor = np.float32(-np.inf) if layer == last else ZERO
        _add_bias(outputs, parameters[weight_at - n_out : weight_at], floor)
    _loss_slope(outputs, labels, _matrix(slopes, unit_at, rows, widths[-1]))
    for layer in range(last, -1, -1):
        n_in, n_out = widths[layer], widths[layer + 1]
        slope = _matrix(slopes, unit_at, rows, n_out)
        _sum_rows(slope, gradient[weight_at - n_out : weight_at])
        weight_at -= (n_in + 1) * n_out
        end, unit_at = unit_at, unit_at - rows * n_in
        inputs = _matrix(activations, unit_at, rows, n_in)
        np.dot(inputs.T, slope, _matrix(gradient, weight_at, n_in, n_out))
        if layer:
            weights = _matrix(parameters, weight_at, n_in, n_out)
            np.dot(slope, weights.T, _matrix(slopes, unit_at, rows, n_in))
            _gate(slopes[unit_at:end], activations[unit_at:end])


@_compiled
def _adam_step(
    parameters: np.ndarray,
    gradient: np.ndarray,
    momentum: np.ndarray,
    energy: np.ndarray,
    step: float,
    learning_rate: float,
) -> None:
    # Both bias corrections fold into two scalars, leaving one root and one division per weight.
    correction = math.sqrt(1 - BETA2**step)
    rate = np.float32(learning_rate * correction / (1 - BETA1**step))
    epsilon = np.float32(EPSILON * correction)
    for i in range(len(parameters)):
        g = gradient[i]
        m = np.float32(BETA1) * momentum[i] + np.float32(1 - BETA1) * g
        m = ZERO if abs(m) < MOMENTUM_FLOOR else m
        v = np.float32(BETA2) * energy[i] + np.float32(1 - BETA2) * g * g
        momentum[i], energy[i] = m, v
        parameters[i] -= rate * m / (math.sqrt(v) + epsilon)


@_compiled
def _correct(
    gradient: np.ndarray, parameters: np.ndarray, correction: np.ndarray, mu: np.float32
) -> None:
    anchor, shift = correction[0], correction[1]
    for i in range(len(anchor)):
        gradient[i] += mu * (parameters[i] - anchor[i]) + shift[i]


@_compiled
def _gather(X: np.ndarray, rows: np.ndarray, batch: np.ndarray) -> None:
    for i in range(len(rows)):
        source = X[rows[i]]
        for j in range(len(source)):
            batch[i, j] = source[j]


@_compiled
def train_epoch(
    state: np.ndarray,
    widths: np.ndarray,
    X: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    batch_size: int,
    learning_rate: float,
    steps_before: int,
    scratch: np.ndarray,
    uses_adam: bool,
    correction: np.ndarray,
    mu: float,
) -> None:
    """One pass over the rows of `X` in `order`; `labels` are in that order already.

    The rows of `state` are the parameters, their gradient and Adam's two moments. Each of the two
    rows of `scratch` holds a batch of every layer's units. The rows of `correction` are an anchor
    and a shift, and may be empty. Each gradient gains `mu * (parameters - anchor) + shift`.
    """
    parameters, gradient, momentum, energy = state[0], state[1], state[2], state[3]
    activations, slopes = scratch[0], scratch[1]
    step = float(steps_before)
    for start in range(0, len(order), batch_size):
        rows = order[start : start + batch_size]
        _gather(X, rows, _matrix(activations, np.int64(0), len(rows), widths[0]))
        batch_labels = labels[start : start + batch_size]
        backpropagate(parameters, widths, batch_labels, activations, slopes, gradient)
        _correct(gradient, parameters, correction, np.float32(mu))
        step += 1
        if uses_adam:
            _adam_step(parameters, gradient, momentum, energy, step, learning_rate)
        else:
            for i in range(len(parameters)):
                parameters[i] -= np.float32(learning_rate) * gradient[i]
