"""How many steps DP-SGD takes, at which rate, and with how much noise."""

import math
import warnings
from functools import partial

import numpy as np

from fedps.core.training import Network, Schedule, Training
from fedps.dp.budget import TRAINING
from fedps.dp.calibration import Calibration, class_counts
from fedps.dp.gradients import ClippedGradients
from fedps.dp.measurement import MeasuredTable
from fedps.protocol.schema import quoted
from fedps.protocol.steps import OWN_TABLE, Steps
from fedps.statistics.linear.gradients import MOST_DEFAULT_STEPS, default_rate
from privacy.noise.sampling import sampled_cost

_COUNT_SHARE = 0.02
# What a class of weight 0 counts as, in rows.
_LEAST_WEIGHT = 1e-3
_FEWEST_DEFAULT_STEPS = 50
_WIDE = 50


def noisy_schedule(
    table: MeasuredTable, network: Network, training: Training, seed: int
) -> Steps[Schedule]:
    """The defaults depend on the budget and noisy counts, and never on trials."""
    rho = table.allocation(TRAINING, 1)
    _warn_if_unscaled(table)
    counts = yield from class_counts(table, network, _COUNT_SHARE * rho, training.checks_labels)
    n_rows = float(counts.sum())
    rho *= 1 - _COUNT_SHARE
    weighted = np.maximum(counts * network.class_weights, _LEAST_WEIGHT)
    calibration = Calibration(table, network, weighted, rho)
    if network.has_bias:
        rho -= calibration.rho
    # Rows over noise is n·√ρ. Steps grow as its root: 600 for half a million rows at ε = 1.
    usual = round(2.3 * math.sqrt(n_rows * math.sqrt(min(rho, 1))))
    steps = training.steps or min(max(usual, _FEWEST_DEFAULT_STEPS), MOST_DEFAULT_STEPS)
    # Without credit for it, a sample costs as much as all rows and says less.
    usual_rate = default_rate(steps, n_rows) if table.noisy_fit.dp.credits_sampling else 1.0
    rate = training.sampling_rate or usual_rate
    multiplier = _least_noise(partial(_cost, table, rate), rho / steps)
    cost = _cost(table, rate, multiplier)

    def gradient(weights: np.ndarray) -> Steps[np.ndarray]:
        query = ClippedGradients(rate, network, weights.astype(np.float32), training.clip)
        total, _ = yield from table.measure(query, cost, multiplier)
        return total * training.clip / (rate * n_rows)

    if table.planning:
        return Schedule(0, n_rows, gradient)
    if not network.has_bias:
        return Schedule(steps, n_rows, gradient)
    return Schedule(steps, n_rows, gradient, calibration.prior, calibration.apply)


def _warn_if_unscaled(table: MeasuredTable) -> None:
    """A column of large values would fill each clipped gradient, and drown the others."""
    declared = zip(table.labels, (domain.bounds for domain in table.domains), strict=True)
    wide = [
        name for name, ends in declared if isinstance(ends, tuple) and max(map(abs, ends)) > _WIDE
    ]
    if wide and table.view is OWN_TABLE:
        warnings.warn(
            f"{table.step}: column {quoted(wide)} may hold values over {_WIDE}, on which training "
            f"learns little. Put a scaler before the model, in one Pipeline.",
            stacklevel=2,
        )


def _cost(table: MeasuredTable, rate: float, multiplier: float) -> float:
    """The most that a step costs at any client's Rényi order, or at the run's own."""
    dp, rho = table.noisy_fit.dp, 0.5 / multiplier**2
    if not dp.credits_sampling:
        return rho
    orders = {dp.order, *(account.order for account in table.noisy_fit.accounts if account.order)}
    return max(sampled_cost(rho, rate, order) for order in orders)


def _least_noise(cost_of: partial[float], allowed: float) -> float:
    """By bisection of the multiplier's logarithm."""
    low, high = -50.0, 50.0
    for _ in range(48):
        middle = (low + high) / 2
        if cost_of(math.exp(middle)) <= allowed:
            high = middle
        else:
            low = middle
    return math.exp(high)
