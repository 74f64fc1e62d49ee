"""From two samples of test statistics to a lower bound on ε.

(ε, δ)-DP means P(event | one table) ≤ e^ε · P(event | the other) + δ for every event. So limits on
the two probabilities of any one event, fixed beforehand, bound ε from below.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

# A row for each run and a column for each statistic: without the extra row, and with it.
Samples = tuple[pd.DataFrame, pd.DataFrame]


@dataclass(frozen=True)
class Event:
    """`sign` × `statistic` ≥ `threshold`, which should be commoner on the table `likelier`."""

    statistic: str
    sign: int
    threshold: float
    likelier: int

    def count(self, sample: pd.DataFrame) -> int:
        return int((self.sign * sample[self.statistic] >= self.threshold).sum())


@dataclass(frozen=True)
class Finding:
    """`counts` say how often `event` came in `trials` runs on each table.

    `ceiling` is the bound that so many trials give if the tables are told apart every time.
    """

    epsilon: float
    event: Event
    counts: tuple[int, int]
    trials: int
    ceiling: float


def least_rate(count: Any, trials: int, risk: float) -> Any:
    """The one-sided limit of Clopper and Pearson, which is too high with probability `risk`."""
    return np.where(count > 0, betaincinv(np.maximum(count, 1), trials - count + 1, risk), 0)


def log_ratio(often: Any, seldom: Any, trials: int, delta: float, confidence: float) -> Any:
    """The bound from an event's counts on the two tables. It may be negative."""
    risk = (1 - confidence) / 2
    at_least = least_rate(often, trials, risk) - delta
    at_most = 1 - least_rate(trials - seldom, trials, risk)
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(at_least, 0) / at_most)


def lower_bound(samples: Samples, delta: float, confidence: float) -> Finding:
    """The first quarter of the runs chooses the event, and only the others count it."""
    n_choosing = len(samples[0]) // 4
    choosing = (samples[0][:n_choosing], samples[1][:n_choosing])
    _, event = max(_candidates(choosing, delta, confidence), key=lambda scored: scored[0])
    counts = (event.count(samples[0][n_choosing:]), event.count(samples[1][n_choosing:]))
    trials = len(samples[0]) - n_choosing
    often, seldom = counts[event.likelier], counts[1 - event.likelier]
    epsilon = max(0.0, float(log_ratio(often, seldom, trials, delta, confidence)))
    ceiling = max(0.0, float(log_ratio(trials, 0, trials, delta, confidence)))
    return Finding(epsilon, event, counts, trials, ceiling)


def _candidates(samples: Samples, delta: float, confidence: float) -> Iterator[tuple[float, Event]]:
    """The best threshold for each statistic and direction, with the bound that it gives here."""
    trials = len(samples[0])
    for statistic, sign in product(samples[0].columns, (1, -1)):
        ordered = [np.sort(sign * sample[statistic].to_numpy(float)) for sample in samples]
        seen = np.unique(ordered)
        thresholds = np.r_[seen[0], seen[:-1] / 2 + seen[1:] / 2]
        counts = [trials - np.searchsorted(values, thresholds) for values in ordered]
        for likelier in (1, 0):
            often, seldom = counts[likelier], counts[1 - likelier]
            bounds = log_ratio(often, seldom, trials, delta, confidence)
            # An event that tells nothing apart would win whenever all bounds are negative.
            bounds = np.where(often > seldom, bounds, -np.inf)
            best = int(bounds.argmax())
            yield float(bounds[best]), Event(statistic, sign, float(thresholds[best]), likelier)
