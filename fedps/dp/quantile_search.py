"""A few quantiles, by a noisy search that spends most of its budget right beside them.

Each round asks how many more rows lie below some cuts than the quantile's level allows. That
excess rises with the cut, and crosses 0 at the quantile. While many rows lie between the cuts on
either side of 0, the next cuts divide that bracket. After that, one cut goes at the best guess.
"""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtri

from fedps.dp.domains import simplest
from fedps.dp.measurement import MeasuredTable
from fedps.dp.queries import NoisyRowCount, RankSums
from fedps.protocol.steps import Steps, together

_COUNT_SHARE, _FIRST_SHARE = 0.01, 0.17
_FIRST_CUTS, _MOST_CUTS = 5, 127
# A table with this many rows for each deviation of the noise can afford many cuts in a round.
_LARGE, _ROUNDS_IF_LARGE, _ROUNDS_IF_SMALL = 400, 4, 6
_SPACING = 2.5
_SMOOTH = 0.8
_TIE = 2.5
# Above the usual 1.96, since several runs of cuts are tried.
_SURE = 2.2
_NORMAL = ndtri((np.arange(16) + 0.5) / 16)


class Search:
    """What is known of one quantile: cuts in order, the noisy excess at each, and its noise."""

    def __init__(self, low: float, high: float, level: float) -> None:
        self.low, self.high, self.level = low, high, level
        self._cuts, self._excess, self._sigma = np.zeros((3, 0))

    def add(self, cuts: np.ndarray, excess: np.ndarray, sigma: float) -> None:
        known = np.hstack(
            [[self._cuts, self._excess, self._sigma], [cuts, excess, np.full(len(cuts), sigma)]]
        )
        # Equal cuts must keep one order on every processor, for clients that replay the search.
        self._cuts, self._excess, self._sigma = known[:, np.argsort(known[0], kind="stable")]

    def next_cuts(self, n_rows: float, sigma: float) -> np.ndarray:
        """For a round in which a lone cut would have noise `sigma`. k cuts have √k times that."""
        cuts, excess, noise, k = self._curve(n_rows)
        count = int(min(((excess[k] - excess[k - 1]) / (_SPACING * sigma)) ** (2 / 3), _MOST_CUTS))
        if count < 2:
            return np.array([_crossing(cuts, excess, sigma)])
        # Noise may have put either end of the bracket on the wrong side.
        start, stop = np.interp([-noise[k - 1], noise[k]], excess, cuts)
        return evenly(min(start, cuts[k - 1]), max(stop, cuts[k]), count)

    def estimate(self, n_rows: float, sigma: float) -> float:
        cuts, excess, noise, k = self._curve(n_rows)
        # A cut whose excess may be 0 is as good as the quantile, however wide its bracket.
        if min(excess[k], -excess[k - 1]) > _TIE * max(noise[k - 1], noise[k], sigma):
            # No cut has come between these rows, so they seem to share one value.
            return simplest(cuts[k - 1], cuts[k], cuts[k] == self.high)
        return _crossing(cuts, excess, sigma)

    def interval(self) -> tuple[float, float]:
        """The nearest cuts that are clearly below and above the quantile, or else the bounds."""
        precision = (self._sigma.min() / self._sigma) ** 2
        weight, total = (np.cumsum([0, *terms]) for terms in (precision, precision * self._excess))
        # The excess rises, so a run's mean is at least its first cut's, and at most its last's.
        first, last = np.triu_indices(len(weight), 1)
        error = self._sigma.min() * np.sqrt(weight[last] - weight[first])
        sums = total[last] - total[first]
        low = self._cuts[first[sums < -_SURE * error]].max(initial=self.low)
        high = self._cuts[last[sums > _SURE * error] - 1].min(initial=self.high)
        return min(low, high), max(low, high)

    def _curve(self, n_rows: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """Cuts from bound to bound, a rising excess, its noise, and the first place above 0."""
        fitted = isotonic_regression(self._excess, weights=(self._sigma.min() / self._sigma) ** 2).x
        # The count is noisy too, and the bounds must lie on either side.
        margin = self._sigma.min()
        least = min(-self.level * n_rows, fitted[0], -margin)
        most = max((1 - self.level) * n_rows, fitted[-1], margin)
        excess = np.array([least, *fitted, most])
        cuts = np.array([self.low, *self._cuts, self.high])
        return cuts, excess, np.pad(self._sigma, 1), int(np.searchsorted(excess, 0, "right"))


def _crossing(cuts: np.ndarray, excess: np.ndarray, sigma: float) -> float:
    """Where the excess is 0, averaged over the noise so that all cuts nearby have a say."""
    places = np.interp(_SMOOTH * sigma * _NORMAL, excess, cuts)
    return float(np.clip((places / len(places)).sum(), cuts[0], cuts[-1]))


def evenly(start: float, stop: float, count: int) -> np.ndarray:
    return np.linspace(start, stop, count + 2)[1:-1]


def search_quantiles(table: MeasuredTable, levels: np.ndarray, rho: float) -> Steps[np.ndarray]:
    """The estimates, their lower limits and their upper limits, each shaped like `levels`."""
    low, high = yield from table.bounds()
    columns = [[Search(low[j], high[j], q) for q in own] for j, own in enumerate(levels.T)]
    cuts = [[evenly(s.low, s.high, _FIRST_CUTS) for s in column] for column in columns]
    sigma, ((n_rows,), _) = yield from together(
        _probe(table, columns, cuts, _FIRST_SHARE * rho),
        table.measure(NoisyRowCount(), _COUNT_SHARE * rho),
    )
    rounds = _ROUNDS_IF_LARGE if n_rows > _LARGE * sigma else _ROUNDS_IF_SMALL
    share = (1 - _COUNT_SHARE - _FIRST_SHARE) / (rounds - 1)
    sigma *= np.sqrt(_FIRST_SHARE / share)
    for _ in range(rounds - 1):
        cuts = [[s.next_cuts(n_rows, sigma) for s in column] for column in columns]
        sigma = yield from _probe(table, columns, cuts, share * rho)
    found = np.array([[(s.estimate(n_rows, sigma), *s.interval()) for s in c] for c in columns]).T
    # Put the estimates in the order of their levels.
    order = np.argsort(levels, axis=0, kind="stable")
    np.put_along_axis(found[0], order, np.sort(found[0], axis=0), axis=0)
    return found


def _probe(
    table: MeasuredTable, columns: list[list[Search]], cuts: list[list[np.ndarray]], rho: float
) -> Steps[float]:
    """Measure the excess at each search's cuts. Gives the noise that a lone cut has."""
    pairs = [list(zip(*column, strict=True)) for column in zip(columns, cuts, strict=True)]
    probes = tuple(
        np.hstack([np.broadcast_arrays(own, s.level, len(own) ** -0.5) for s, own in column])
        for column in pairs
    )
    totals, sigma = yield from table.measure(RankSums(probes), rho)
    # Rows come whole, so at a huge ε there is no finer rank to look for.
    sigma = max(sigma, 0.05)
    start = 0
    for search, own in (pair for column in pairs for pair in column):
        root = np.sqrt(len(own))
        search.add(own, root * totals[start : start + len(own)], root * sigma)
        start += len(own)
    return sigma
