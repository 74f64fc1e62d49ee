"""Calibration of a model that DP-SGD has trained, from a few more noisy sums.

Clipping shortens the gradients of the rows that a model gets wrong. So the model comes out too
sure of itself, and wrong about how common a rare class is. The sums here are bounded without
clipping, and so can measure both faults. One factor on the logits mends the first (Platt scaling),
and the last layer's biases the second.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp, softmax

from fedps.core.names import value_of
from fedps.core.training import Network
from fedps.dp.categories import KnownCounts
from fedps.dp.gradients import logits_of
from fedps.dp.measurement import MeasuredTable
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.schema import quoted
from fedps.protocol.steps import Steps
from fedps.statistics.linear.gradients import output_errors

_UNIT = 2**20
# The log odds, from those of the constant guess, at which hits and misses are counted.
_KNOTS = np.array([-20, -12, -7, -4.5, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 4.5, 7, 12, 20])
# The factors and shifts of the logits that are weighed against those counts.
_FACTORS, _SHIFTS = np.linspace(0.02, 1.3, 65), np.linspace(-4, 4, 161)
# A factor above this is left out. One above 1 would undo the model's penalty.
_NEAR_ONE = 0.9

# The parts of the calibration's budget: one round for the factor, and then those for the biases,
# each with how much of its correction is made. The early ones have far to go and can bear more
# noise. The last is averaged with those before it.
_FACTOR_SHARE = 0.3
_ROUNDS = ((0.05, 1.0), (0.1, 1.0), (0.15, 1.0), (0.4, 0.75))
# The noise that is aimed for in the last round, as a share of the rarest class's rows.
_PRECISION = 0.03
_LEAST_SHARE, _MOST_SHARE = 0.015, 0.25
# One round changes a class's odds by at most this factor.
_MOST_CHANGE = 4
# In deviations of the noise: a count that is surely not 0, and one that may be.
_SURE, _DOUBTFUL = 6, 4


class Reliability(Query, tag="fedps/reliability"):
    """The misses and then the hits at each knot. A row is shared between the two knots around it.

    With two classes a hit is a row of the second. With more, it is a row of its likeliest class.
    """

    reveals = "how often the model is right, by how sure it is"
    unit = _UNIT

    network: Network
    weights: np.ndarray
    centre: float

    @property
    def length(self) -> int:
        return 2 * len(_KNOTS)

    @property
    def sensitivity(self) -> float:
        return float(_UNIT)

    def local(self, rows: Rows) -> np.ndarray:
        logits, codes, weights = logits_of(self.network, self.weights, rows)
        if len(logits) == 1:
            odds, is_hit = logits[0], codes == 1
        else:
            ordered = np.sort(logits, axis=0)
            odds, is_hit = ordered[-1] - logsumexp(ordered[:-1], axis=0), logits.argmax(0) == codes
        places = np.interp(np.nan_to_num(odds - self.centre), _KNOTS, np.arange(len(_KNOTS)))
        lower = np.minimum(places.astype(np.intp), len(_KNOTS) - 2)
        counts = np.zeros((2, len(_KNOTS)), dtype=np.int64)
        for knot, part in ((lower, lower + 1 - places), (lower + 1, places - lower)):
            np.add.at(counts, (is_hit.astype(np.intp), knot), _whole(part * weights))
        return counts.ravel()


class ClassResiduals(Query, tag="fedps/class-residuals"):
    """For each output, the sum of its probabilities less its class's rows."""

    reveals = "by how many rows the model overestimates each class"
    unit = _UNIT

    network: Network
    weights: np.ndarray

    @property
    def length(self) -> int:
        return self.network.widths[-1]

    @property
    def sensitivity(self) -> float:
        # At worst a row is sure of one wrong class. The 1 covers the rounding of probabilities.
        return _UNIT * math.sqrt(min(self.length, 2)) + 1

    def local(self, rows: Rows) -> np.ndarray:
        logits, codes, weights = logits_of(self.network, self.weights, rows)
        with np.errstate(all="ignore"):
            return _whole(output_errors(logits, codes) * weights).sum(axis=1)


def _whole(terms: np.ndarray) -> np.ndarray:
    """Rounded towards zero, so that a row's norm cannot grow."""
    return (terms * _UNIT).astype(np.int64)


def class_counts(
    table: MeasuredTable, network: Network, rho: float, checks_labels: bool
) -> Steps[np.ndarray]:
    """Each class's noisy number of rows, which is never less than its noise."""
    totals, sigma = yield from table.target().measure(KnownCounts((network.classes,)), rho)
    counts, others = totals[:-1], totals[-1]
    n_seen = np.count_nonzero(counts > _DOUBTFUL * sigma + 0.5)
    if checks_labels and n_seen < 2 and others > _SURE * sigma + 0.5:
        classes = quoted([value_of(name) for name in network.classes])
        raise ValueError(
            f"{table.step}: about {others:,.0f} rows have a label outside the classes {classes}, "
            f"and {'only one' if n_seen else 'none'} of those clearly has rows. List the labels "
            f"of y in target_classes, spelled as they are in the data."
        )
    return np.maximum(counts, max(sigma, 1))


@dataclass(frozen=True)
class Calibration:
    """`counts` are the classes' noisy rows times their weights, and `budget` is training's ρ."""

    table: MeasuredTable
    network: Network
    counts: np.ndarray
    budget: float

    @property
    def rho(self) -> float:
        """What it takes of the budget: more, the rarer a class is."""
        squared_sensitivity = 1 if len(self.counts) == 2 else 2
        last_round = squared_sensitivity / (2 * (_PRECISION * self.counts.min()) ** 2)
        share = last_round / _ROUNDS[-1][0] / self.budget
        return self.budget * float(np.clip(share, _LEAST_SHARE, _MOST_SHARE))

    @property
    def prior(self) -> np.ndarray:
        """The biases of the best constant guess."""
        return _biases(np.log(self.counts / self.counts.mean()))

    def apply(self, weights: np.ndarray) -> Steps[np.ndarray]:
        weights = weights.copy()
        last = self.network.layers(weights)[-1]
        is_binary = len(self.counts) == 2
        centre = float(self.prior[0]) if is_binary else 0.0
        reliability = Reliability(self.network, weights.astype(np.float32), centre)
        totals, sigma = yield from self.table.measure(reliability, _FACTOR_SHARE * self.rho)
        misses, hits = totals.reshape(2, -1)
        factor, shift = _platt(misses, hits, sigma, centre)
        if factor < _NEAR_ONE:
            last *= factor
            if is_binary:
                last[-1] += (1 - factor) * centre + shift

        # Iterative scaling: a class's odds are multiplied by its rows over its predicted rows.
        for share, gain in _ROUNDS:
            query = ClassResiduals(self.network, weights.astype(np.float32))
            excess, sigma = yield from self.table.measure(query, share * self.rho)
            # What is within the noise is left alone.
            excess = excess * (1 - sigma**2 / np.maximum(excess**2, sigma**2))
            if is_binary:
                excess = np.array([-excess[0], excess[0]])
            ratios = np.clip(1 + excess / self.counts, 1 / _MOST_CHANGE, _MOST_CHANGE)
            last[-1] -= gain * _biases(np.log(ratios))
        return weights


def _platt(
    misses: np.ndarray, hits: np.ndarray, sigma: float, centre: float
) -> tuple[float, float]:
    """The factor and shift of the logits that fit the counts, as a mean weighted by likelihood."""
    chances = expit(centre + _FACTORS[:, None, None] * _KNOTS + _SHIFTS[:, None])
    residuals = hits * (1 - chances) - misses * chances
    variances = np.maximum(hits + misses, 0) * chances * (1 - chances)
    variances += (sigma**2 + 1) * (chances**2 + (1 - chances) ** 2)
    # Where noise hides the counts, a small shift is likelier than a large one.
    weights = softmax(-((residuals**2 / variances).sum(axis=2) + _SHIFTS**2) / 2)
    return float(weights.sum(axis=1) @ _FACTORS), float(weights.sum(axis=0) @ _SHIFTS)


def _biases(logs: np.ndarray) -> np.ndarray:
    """From a logarithm for each class. Two classes share one output."""
    return np.diff(logs) if len(logs) == 2 else logs - logs.mean()
