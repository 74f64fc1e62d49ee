"""The maximum-likelihood λ of a power transform, from only the sign of the likelihood's slope.

The log-likelihood is concave, so those signs follow from λ itself (Marchand et al., NeurIPS 2022).
Write t for a value's signed logarithm and ψ for its transform. The likelihood rises where
mean(t) · var(ψ) > cov(ψ, ∂ψ/∂λ). That still holds if t is measured from another origin, or if t
and ψ are rescaled. The extremes give scales that keep every term within ±1, as fixed point needs.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import exprel

from fedps.core.table import Table
from fedps.protocol.requests import Frozen, Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps, together
from fedps.statistics.comparison import compare, hide, multiply
from fedps.statistics.order.likelihood import (
    BLOCK_ROWS,
    SignedLogs,
    distinct_logs,
    require_variation,
    within_overflow_bounds,
)
from fedps.statistics.presence import cell_counts
from privacy.comparison.hidden import slot_bits

_FAN, _LEVELS = 16, 8
_LAST_POSITION = _FAN**_LEVELS
# A column's keys take about 40 kB at each level, and one message must hold them all.
_COLUMNS_AT_ONCE = 512
_LARGEST_EXPONENT = 1e300
_EPSILON = float(np.finfo(np.float64).eps)
# Below this rate the closed form of ∂ψ/∂λ cancels, and its Taylor series takes over.
_SMALL_RATE = 0.01
_SERIES = (1 / 2, 1 / 3, 1 / 8, 1 / 30, 1 / 144, 1 / 840)


class Column(Frozen):
    """What is public of a column. Each party derives the candidates for λ from it.

    So requests hold nothing that passed through libm, and replay compares them bit for bit.
    """

    index: int
    count: int
    low: float
    high: float
    box_cox: bool

    def log_ends(self) -> tuple[float, float]:
        if self.box_cox:
            return math.log(self.low), math.log(self.high)
        low, high = (math.copysign(math.log1p(abs(x)), x) for x in (self.low, self.high))
        return low, high

    def log_range(self) -> float:
        low, high = self.log_ends()
        return high - low

    def bounds(self) -> tuple[float, float]:
        # The optimum is furthest out, near count / range, if one row stands against all others.
        limit = min(3 + 6 * self.count / self.log_range(), _LARGEST_EXPONENT)
        lower, upper = (
            within_overflow_bounds(lam, self.low, self.high, self.box_cox)
            for lam in (-limit, limit)
        )
        return lower, upper

    def exponents(self, positions: np.ndarray) -> np.ndarray:
        """Candidates are evenly spaced in asinh((λ − 1) · range), which suits any scale of λ."""
        scale = self.log_range()
        first, last = (math.asinh((lam - 1) * scale) for lam in self.bounds())
        return 1 + np.sinh(first + (last - first) * (positions / _LAST_POSITION)) / scale


class SlopeTerms(Query, tag="fedps/slope-terms"):
    """For each of a column's `positions`, the means of t, ψ, ψ², ψ′ and ψψ′, in fixed point.

    Each has the `fraction` bits, or a multiple, that give all products in the slope the same unit.
    """

    reveals = "each column's moments after a power transform, for a grid of exponents"
    open_search = True

    columns: tuple[Column, ...]
    positions: np.ndarray
    fraction: int

    @property
    def length(self) -> int:
        return 5 * self.positions.size

    @property
    def bits(self) -> int:
        return slot_bits(3 * self.fraction + 1)

    def local(self, rows: Rows) -> np.ndarray:
        means = [
            _slope_sums(column, column.exponents(own), *distinct_logs(rows, column.index))
            / column.count
            for column, own in zip(self.columns, self.positions, strict=True)
        ]
        return _fixed_point(np.hstack(means), self.fraction * np.array([1, 1, 2, 2, 3]))


def _slope_sums(
    column: Column, exponents: np.ndarray, logs: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """ψ is the integral of exp(rate · t). The rate is λ, or λ − 2 for Yeo-Johnson below zero."""
    low, high = column.log_ends()
    scale, lam = high - low, exponents[:, None]
    rate_above = lam * scale
    rate_below = rate_above if column.box_cox else (lam - 2) * scale
    if low < 0 < high and not column.box_cox:
        origin = np.zeros_like(lam)
    else:
        rate_above = rate_below = rate_below if low < 0 else rate_above
        # From the end where ψ is steepest, nothing overflows and no detail rounds away.
        origin = np.where(rate_above > 0, high, low)
    start, stop = (low - origin) / scale, (high - origin) / scale
    height = stop * exprel(rate_above * stop) - start * exprel(rate_below * start)

    logs, n_below = np.clip(logs, low, high), int(np.searchsorted(logs, 0))
    sums = np.zeros((5, len(exponents)))
    for rate, side in ((rate_below, (0, n_below)), (rate_above, (n_below, len(logs)))):
        for block in _blocks(*side):
            t = (logs[block] - origin) / scale
            psi, derivative = _transform(rate, t)
            psi /= height
            derivative /= height
            for total, term in zip(
                sums, (t, psi, psi * psi, derivative, psi * derivative), strict=True
            ):
                total += term @ counts[block]
    return sums


def _blocks(start: int, stop: int) -> Iterator[slice]:
    return (slice(at, min(at + BLOCK_ROWS, stop)) for at in range(start, stop, BLOCK_ROWS))


def _transform(rate: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(exp(rate · t) − 1) / rate and its derivative by the rate, with a row for each rate."""
    is_small = np.abs(rate[:, 0]) < _SMALL_RATE
    divisor = np.where(is_small[:, None], 1, rate)
    growth = np.expm1(rate * t)
    psi = growth / divisor
    derivative = (t * (growth + 1) - psi) / divisor
    if is_small.any():
        near = t[is_small]
        psi[is_small] = near * exprel(rate[is_small] * near)
        derivative[is_small] = near * near * polyval(rate[is_small] * near, _SERIES)
    return psi, derivative


class SpreadTerms(Query, tag="fedps/spread-terms"):
    """The means of x and x², where x runs from 0 to 1 between a column's extremes."""

    reveals = "the mean and variance of nearly constant columns"
    open_search = True

    columns: tuple[Column, ...]
    fraction: int

    @property
    def length(self) -> int:
        return 2 * len(self.columns)

    @property
    def bits(self) -> int:
        return slot_bits(2 * self.fraction)

    def local(self, rows: Rows) -> np.ndarray:
        means = np.zeros((2, len(self.columns)))
        for k, column in enumerate(self.columns):
            x = (rows.numbers()[:, column.index] - column.low) / (column.high - column.low)
            means[:, k] = np.nansum([x, x * x], axis=1) / column.count
        return _fixed_point(means, self.fraction * np.array([1, 2]))


def _fixed_point(terms: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    scaled = np.rint(np.ldexp(terms, fractions[:, None]))
    return np.array([int(value) for value in scaled.ravel().tolist()], dtype=object)


def _fraction_bits(columns: list[Column]) -> int:
    """Within a range of 1, a variance or a mean's distance from an end can be near 1 / count."""
    return 34 + max(column.count for column in columns).bit_length()


def compared_exponents(table: Table, box_cox: bool) -> Steps[tuple[np.ndarray, np.ndarray]]:
    """Each column's λ, and the two rows of extremes on which the search rests."""
    logs = table.derive(SignedLogs(box_cox))
    counts, (low, high) = yield from together(cell_counts(logs), table.extremes())
    columns = [
        Column(j, int(counts[j]), float(low[j]), float(high[j]), box_cox)
        for j in np.flatnonzero(low < high).tolist()
    ]
    columns = [column for column in columns if column.log_range() > 0]
    if box_cox:
        require_variation(table, np.isin(range(table.width), [each.index for each in columns]))
    else:
        constant = yield from _nearly_constant(table, columns)
        columns = [column for column in columns if column.index not in constant]
    exponents = np.ones(table.width)
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        found = yield from _search(logs, columns[start : start + _COLUMNS_AT_ONCE])
        exponents[list(found)] = list(found.values())
    return exponents, np.array([low, high])


def _nearly_constant(table: Table, columns: list[Column]) -> Steps[set[int]]:
    """The columns whose deviation scikit-learn takes for rounding, and leaves at λ = 1."""
    constant, doubtful, limits = set(), [], []
    for column in columns:
        # As a share of the range, a deviation lies between 1 / √(2 · count) and 1 / 2.
        limit = column.count * _EPSILON * abs(column.low) / (column.high - column.low)
        if limit >= 1 / 2:
            constant.add(column.index)
        elif 2 * column.count * limit * limit >= 1:
            doubtful.append(column)
            limits.append(limit)
    if not doubtful:
        return constant
    query = SpreadTerms(tuple(doubtful), _fraction_bits(doubtful))
    terms = yield from hide(table, query)
    mean, square = terms[: len(doubtful)], terms[len(doubtful) :]
    variance = yield from multiply(table, square - mean * mean, query.bits - 1)
    least = [int(math.ldexp(limit * limit, 2 * query.fraction)) + 1 for limit in limits]
    learned = "whether a nearly constant column varies by more than rounding"
    varies = yield from compare(table, variance, least, learned)
    return constant | {doubtful[k].index for k in np.flatnonzero(~varies)}


def _search(logs: Table, columns: list[Column]) -> Steps[dict[int, float]]:
    """λ by column. The first level tries the bounds too, where a rare indicator's search ends."""
    found, inside, starts = {}, [], []
    step = _LAST_POSITION // _FAN
    grid = np.tile(step * np.arange(_FAN + 1), (len(columns), 1))
    for column, n_rising in zip(columns, (yield from _rising(logs, columns, grid)), strict=True):
        lower, upper = column.bounds()
        if n_rising == 0:
            found[column.index] = lower
        elif n_rising > _FAN:
            found[column.index] = upper
        else:
            inside.append(column)
            starts.append(step * (n_rising - 1))
    positions = np.array(starts, dtype=np.int64)
    while inside and step > 1:
        step //= _FAN
        grid = positions[:, None] + step * np.arange(1, _FAN)
        positions += step * (yield from _rising(logs, inside, grid))
    for column, position in zip(inside, positions, strict=True):
        found[column.index] = float(column.exponents(position + 0.5))
    return found


def _rising(logs: Table, columns: list[Column], positions: np.ndarray) -> Steps[np.ndarray]:
    """At how many of each column's positions the likelihood still rises. It takes four sums."""
    query = SlopeTerms(tuple(columns), positions, _fraction_bits(columns))
    terms = yield from hide(logs, query)
    t, psi, square, derivative, product = (
        terms[slots] for slots in np.arange(query.length).reshape(5, -1)
    )
    variance = yield from multiply(logs, square - psi * psi)
    covariance = product - psi * derivative
    slope = yield from multiply(logs, t * variance[:] - covariance, query.bits - 1)
    learned = "on which side of each of a series of exponents λ lies, which follows from λ"
    rises = yield from compare(logs, slope, 0, learned)
    return rises.reshape(positions.shape).sum(axis=1)
