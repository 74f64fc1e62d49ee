"""The maximum-likelihood exponent λ of a Box-Cox or Yeo-Johnson transform.

Write t for a value's signed logarithm and m for the mean of t. The log-likelihood falls as the
variance of u = (ψ(t) − ψ(m)) / exp(λm) rises, and is concave in λ (Marchand et al., NeurIPS 2022).
So each round sums u and u² on a grid of λ, and narrows the grid around the least variance.

This is the open search, which shows those sums. `likelihood_slope` has the secure one.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import brentq

from fedps.core.fixed_point import RealQuery, nearest_floats, real_sums
from fedps.core.table import Table
from fedps.exposure.noting import note_cells
from fedps.exposure.searches import decimals_of
from fedps.protocol.disclosures import ALL
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.schema import quoted
from fedps.protocol.steps import Steps, together

# Each round after the first narrows the bracket eightfold, and a parabola closes it.
_ROUNDS = 5
_POINTS_PER_SIDE = 7
_N_SUMS = 2 * (2 * _POINTS_PER_SIDE * _ROUNDS + 1)
# In units of its deviation at λ = 1, a u this large already rules its λ out.
_CLIP = 2.0**30
BLOCK_ROWS = 2048
_FLOAT = np.finfo(np.float64)


class SignedLogs(Derivation, tag="fedps/signed-logs"):
    box_cox: bool

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        X = rows.numbers()
        if not self.box_cox:
            return rows.holding(np.copysign(np.log1p(np.abs(X)), X), rows.labels)
        invalid = (X <= 0).any(axis=0)
        if invalid.any():
            problem = "Box-Cox needs strictly positive values. Use Yeo-Johnson instead."
            raise rows.error(int(invalid.argmax()), problem)
        return rows.holding(np.log(X), rows.labels)


class LikelihoodSums(RealQuery, tag="fedps/likelihood-sums"):
    """`exponents` has a row of λ for each of `columns`; u is divided by exp(`log_units`)."""

    reveals = (
        "each column's mean and variance after a power transform, for a grid of exponents; for "
        "whole or rounded numbers, those sums can be solved for the count of every value"
    )
    open_search = True

    box_cox: bool
    columns: tuple[int, ...]
    centres: np.ndarray
    log_units: np.ndarray
    exponents: np.ndarray

    @property
    def size(self) -> int:
        return 2 * self.exponents.size

    def values(self, rows: Rows) -> np.ndarray:
        sums = np.zeros((2, *self.exponents.shape))
        for k, column in enumerate(self.columns):
            logs, counts = distinct_logs(rows, column)
            for start in range(0, len(logs), BLOCK_ROWS):
                block = slice(start, start + BLOCK_ROWS)
                u = self._deviations(k, logs[block])
                weighted = u * counts[block]
                sums[0, k] += weighted.sum(axis=1)
                sums[1, k] += np.einsum("ij,ij->i", weighted, u)
        return sums

    def _deviations(self, k: int, logs: np.ndarray) -> np.ndarray:
        """u for ascending logs, with a row for each λ."""
        lam, centre, log_unit = self.exponents[k][:, None], self.centres[k], self.log_units[k]
        flipped = centre < 0 and not self.box_cox
        if flipped:
            # Yeo-Johnson is symmetric under x → −x with λ → 2 − λ.
            lam, centre, logs = 2 - lam, -centre, -logs[::-1]
        n_negative = 0 if self.box_cox else int(np.searchsorted(logs, 0))
        with np.errstate(all="ignore"):
            u = _power(lam, logs[n_negative:] - centre) * np.exp(-log_unit)
            if n_negative:
                reach = _log_power(2 - lam, -logs[:n_negative])
                gap = np.logaddexp(reach, _log_power(lam, centre))
                u = np.hstack([-np.exp(gap - lam * centre - log_unit), u])
        return np.clip(u[:, ::-1] if flipped else u, -_CLIP, _CLIP)


def distinct_logs(rows: Rows, column: int) -> tuple[np.ndarray, np.ndarray]:
    def count() -> tuple[np.ndarray, np.ndarray]:
        logs = rows.numbers()[:, column]
        values, counts = np.unique(logs[~np.isnan(logs)], return_counts=True)
        return values, counts.astype(np.float64)

    return rows.cached(("distinct logs", column), count)


def _power(lam: np.ndarray, t: np.ndarray) -> np.ndarray:
    """(exp(λt) − 1) / λ. So small a λ gives the limit t, without a special case."""
    lam = np.where(lam == 0, 1e-100, lam)
    return np.expm1(lam * t) / lam


def _log_power(lam: np.ndarray, t: np.ndarray) -> np.ndarray:
    """The logarithm of `_power`, for t ≥ 0, where that would overflow."""
    return np.maximum(lam * t, 0) + np.log(_power(-np.abs(lam), t))


@dataclass
class _Search:
    """One column's search, over z = asinh((λ − 1) · spread), which suits any scale of λ."""

    spread: float
    low: float
    high: float
    variances: dict[float, float] = field(default_factory=dict)

    def exponents(self, z: np.ndarray) -> np.ndarray:
        return 1 + np.sinh(z) / self.spread

    def next_points(self) -> np.ndarray:
        if not self.variances:
            low, high = (math.asinh((lam - 1) * self.spread) for lam in (self.low, self.high))
            # λ = 1 is never clipped, so the best point never is.
            sides = [np.linspace(0, end, _POINTS_PER_SIDE + 1)[1:] for end in (low, high)]
            return np.concatenate([*sides, [0.0]])
        left, best, right = self._bracket()
        if best in (left, right):
            return np.linspace(left, right, 2 * _POINTS_PER_SIDE + 2)[1:-1]
        sides = [np.linspace(best, end, _POINTS_PER_SIDE + 2)[1:-1] for end in (left, right)]
        return np.concatenate(sides)

    def result(self) -> float:
        left, best, right = self._bracket()
        rise_left, rise_right = (self.variances[z] - self.variances[best] for z in (left, right))
        a, b = best - left, right - best
        curvature = rise_left * b + rise_right * a
        if curvature > 0:
            best += (rise_left * b * b - rise_right * a * a) / (2 * curvature)
        return float(self.exponents(np.array(best)))

    def _bracket(self) -> tuple[float, float, float]:
        points = sorted(self.variances)
        at = min(range(len(points)), key=lambda i: (self.variances[points[i]], abs(points[i])))
        return points[max(at - 1, 0)], points[at], points[min(at + 1, len(points) - 1)]


def exact_exponents(table: Table, box_cox: bool) -> Steps[np.ndarray]:
    # By concavity, the best λ within the overflow bounds is the best λ, clipped to them.
    exponents, (low, high) = yield from together(_search(table, box_cox), table.extremes())
    is_rounded = np.array(
        [decimals_of(np.array(ends)) is not None for ends in zip(low, high, strict=True)]
    )
    is_solvable = is_rounded | (table.context.server.ledger.n_rows <= _N_SUMS)
    cells = np.where(is_solvable & ~np.isnan(exponents), ALL, 0)
    note_cells(table, cells, cells, bound=True)
    for j in np.flatnonzero(~np.isnan(exponents)):
        exponents[j] = within_overflow_bounds(exponents[j], low[j], high[j], box_cox)
    return np.where(np.isnan(exponents), 1.0, exponents)


def _search(table: Table, box_cox: bool) -> Steps[np.ndarray]:
    """Each column's best λ, or NaN if it is constant."""
    logs = table.derive(SignedLogs(box_cox))
    raw, logged = yield from together(table.moments(), logs.moments())
    varies = (logged.deviation > 0) & (box_cox | ~raw.is_constant())
    if box_cox:
        require_variation(table, varies)
    columns = np.flatnonzero(varies)
    searches = []
    for j in columns:
        # One row's log is at most √n deviations out, so the optimum is nearer than this.
        limit = 3 + 4 * math.sqrt(raw.count[j]) / logged.deviation[j]
        if not box_cox:
            root_mean_square = math.hypot(raw.mean[j], raw.deviation[j])
            limit = min(limit, 2 - _yeo_johnson_bounds(root_mean_square)[0])
        searches.append(_Search(logged.deviation[j], -limit, limit))
    centres = logged.mean[columns]
    log_units = np.log(raw.deviation[columns]) - (centres if box_cox else np.abs(centres))
    for _ in range(_ROUNDS if searches else 0):
        grids = [search.next_points() for search in searches]
        exponents = np.array([s.exponents(z) for s, z in zip(searches, grids, strict=True)])
        query = LikelihoodSums(box_cox, tuple(columns.tolist()), centres, log_units, exponents)
        first, second = (yield from real_sums(logs, query)).reshape(2, *exponents.shape)
        counts = raw.count[columns, None].astype(np.int64).astype(object)
        variances = nearest_floats(second / counts - (first / counts) ** 2)
        for search, grid, found in zip(searches, grids, variances, strict=True):
            search.variances.update(zip(grid.tolist(), found.tolist(), strict=True))
    best = np.full(table.width, np.nan)
    best[columns] = [search.result() for search in searches]
    return best


def require_variation(table: Table, varies: np.ndarray) -> None:
    if not varies.all():
        labels = [table.labels[j] for j in np.flatnonzero(~varies)]
        raise ValueError(f"Box-Cox cannot fit column {quoted(labels)}: it is constant or all NaN")


def within_overflow_bounds(lam: float, low: float, high: float, box_cox: bool) -> float:
    """λ, limited as SciPy limits it so that values from `low` to `high` do not overflow."""
    if box_cox:
        log_extreme, log_most = math.log(high if lam > 0 else low), math.log(_FLOAT.max / 10000)

        def excess(exponent: float) -> float:
            return exponent * log_extreme - math.log(abs(exponent)) - log_most

        if lam * log_extreme > 1 and excess(lam) > 0:
            return float(brentq(excess, 1 / log_extreme, lam))
        return lam
    lower, upper = _yeo_johnson_bounds(max(-low, high))
    if high < 0:
        lower, upper = 2 - upper, 2 - lower
    elif low < 0:
        lower, upper = max(2 - upper, lower), min(2 - lower, upper)
    # Near the ends of the float range the bounds cross, and only λ = 1 is safe on both sides.
    return min(max(lam, lower), upper) if lower <= upper else 1.0


def _yeo_johnson_bounds(magnitude: float) -> tuple[float, float]:
    """The bounds of `scipy.stats.yeojohnson_normmax` for positive data up to this magnitude."""
    reach, log_eps = math.log1p(min(20 * float(magnitude), _FLOAT.max)), math.log(_FLOAT.eps)
    least, most = math.log(_FLOAT.tiny) - log_eps, math.log(_FLOAT.max) + log_eps
    return least / 2 / reach, most / 2 / reach
