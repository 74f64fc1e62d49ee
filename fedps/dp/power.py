"""PowerTransformer's exponents, fitted at the server on a noisy histogram of logarithms."""

from functools import partial

import numpy as np
from scipy import special, stats
from scipy.optimize import minimize_scalar

from fedps.dp.histogram import EVERYWHERE, Histogram, grow
from fedps.dp.measurement import MeasuredTable
from fedps.dp.order import HISTOGRAM_WEIGHT
from fedps.protocol.closeness import are_close
from fedps.protocol.schema import quoted
from fedps.protocol.steps import Steps
from fedps.statistics.order.likelihood import within_overflow_bounds


def noisy_exponents(table: MeasuredTable, box_cox: bool) -> Steps[np.ndarray]:
    low, high = yield from table.bounds()
    bad = np.flatnonzero(high <= 0)
    if box_cox and len(bad):
        labels = quoted([table.labels[j] for j in bad])
        raise ValueError(f"Box-Cox needs positive values, which the bounds of {labels} rule out")
    low = positive(low, high) if box_cox else low
    to_logs, to_values = (np.log, np.exp) if box_cox else (_signed_log, _signed_exp)
    histograms = [Histogram(a, b, EVERYWHERE) for a, b in to_logs(np.array([low, high]).T)]
    rho = table.allocation("histogram", HISTOGRAM_WEIGHT * table.width)
    yield from grow(table, histograms, rho, to_values)
    exponents = np.ones(table.width)
    for j, histogram in enumerate(histograms):
        logs = histogram.sample
        spread = logs[-1] - logs[0]
        if not spread > 1e-9 * abs(logs[0]):
            continue
        # A transform can stretch the empty part of loose bounds until the rows are one point.
        least, most = histogram.extremes
        ends = to_values(np.array([least - spread / 4, most + spread / 4]))
        start, stop = np.clip(ends, low[j], high[j])
        table.learn(j, bounds=(float(start), float(stop)))
        best = _likeliest(to_values(logs), 3 + 8 / spread, box_cox)
        exponents[j] = within_overflow_bounds(best, start, stop, box_cox)
    # Rounding moves the optimiser's answer within its own tolerance.
    return table.context.server.agreed(exponents, partial(are_close, exponents, floor=1e-4))


def _likeliest(values: np.ndarray, limit: float, box_cox: bool) -> float:
    """The λ within `limit` of 1 that makes the values likeliest."""
    transform = special.boxcox if box_cox else stats.yeojohnson
    if box_cox:
        values = values / np.median(values)
    logs = np.log(values) if box_cox else _signed_log(values)
    limit = min(limit, 300 / np.abs(logs).max())

    def cost(lam: float) -> float:
        variance = transform(values, lam).var()
        return np.log(variance) / 2 - (lam - 1) * logs.mean() if variance > 0 else 1e300

    with np.errstate(all="ignore"):
        return float(minimize_scalar(cost, bounds=(1 - limit, 1 + limit)).x)


def _signed_log(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)


def _signed_exp(logs: np.ndarray) -> np.ndarray:
    return np.copysign(np.expm1(np.minimum(np.abs(logs), 709)), logs)


def positive(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Lower bounds that have a logarithm."""
    return np.where(low > 0, low, high * 2.0**-30)
