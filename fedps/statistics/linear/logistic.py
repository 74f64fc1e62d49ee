"""Logistic regression by Newton's method, with one sum of gradients and Hessians for each step.

Clients standardise their columns, so that scales and offsets cost no precision. The first class's
logit is held at 0, which leaves the Hessian of the others regular.
"""

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp
from msgspec.structs import replace
from scipy.linalg import LinAlgWarning
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from fedps.core.codes import class_codes
from fedps.core.fixed_point import FRACTION_BITS
from fedps.core.table import Table
from fedps.exposure.guard.checks import guard_products
from fedps.exposure.guard.indicators import require_checked
from fedps.exposure.noting import SEEN_IN_TRAINING, note_training
from fedps.protocol.closeness import are_close
from fedps.protocol.disclosures import DisclosureClass
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps, together
from fedps.sklearn_compat.versions import SKLEARN
from fedps.statistics.linear.gram import symmetric

# The Hessian's width: (columns + 1) × (classes − 1).
MAX_UNKNOWNS = 1000
# Each Newton step gives one more equation for each column of a group's rows.
LEAST_GROUP = 20

_BLOCK_VALUES = 2**18
# Convergence is quadratic, so a step of this relative size leaves an error near its square.
_LAST_STEP = 1e-6
# Below this share of the loss, or of the Hessian's largest eigenvalue, is only rounding error.
_NEGLIGIBLE = 1e-13


@dataclass(frozen=True)
class LogisticLoss:
    """The sum of rows' weighted log losses, plus `alpha` / 2 times the squared coefficients.

    `classes` holds their names. Without `class_weights`, each class gets the same total weight.
    """

    classes: tuple[bytes, ...]
    class_weights: np.ndarray | None
    alpha: float
    fit_intercept: bool
    max_iter: int


class ClassTotals(Query, tag="fedps/class-totals"):
    reveals = "each class's total weight"
    real = True

    classes: tuple[bytes, ...]

    @property
    def length(self) -> int:
        return len(self.classes)

    def local(self, rows: Rows) -> np.ndarray:
        return np.bincount(class_codes(rows, self.classes), rows.weights, self.length)


class NewtonSums(Query, tag="fedps/newton-sums"):
    """The log loss, its gradient, and the upper triangle of each upper block of its Hessian.

    `theta` has a row for each class but the first. It multiplies (x − centre) / scale, then a 1
    if it has a column for that. A row counts with its own weight times its class's `share`.
    """

    reveals = "at each step, the log loss of the model so far, with its gradient and Hessian"
    disclosure = DisclosureClass.GUARDED_SUMS
    guarded_by_caller = True
    real = True

    classes: tuple[bytes, ...]
    shares: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    theta: np.ndarray
    vouched: int = 0

    @property
    def length(self) -> int:
        free, width = self.theta.shape
        return 1 + free * width + free * (free + 1) * width * (width + 1) // 4

    def local(self, rows: Rows) -> np.ndarray:
        require_checked(rows, self.vouched)
        X, codes = rows.complete_numbers(), class_codes(rows, self.classes)
        X = rows.cached("csr numbers", X.tocsr) if sp.issparse(X) else X
        weights = self.shares[codes] * (1 if rows.weights is None else rows.weights)
        counted, size = np.flatnonzero(weights), max(_BLOCK_VALUES // self.theta.shape[1], 2048)
        sums = np.zeros(self.length)
        for start in range(0, len(counted), size):
            block = counted[start : start + size]
            Z = np.ones((len(block), self.theta.shape[1]))
            cells = X[block].toarray() if sp.issparse(X) else X[block]
            Z[:, : rows.width] = (cells - self.centre) / self.scale
            sums += self._sums(Z, codes[block], weights[block])
        # Digits below the ordinary window would cost a second round.
        return np.ldexp(np.rint(np.ldexp(sums, FRACTION_BITS)), -FRACTION_BITS)

    def _sums(self, Z: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        logits = np.pad(Z @ self.theta.T, ((0, 0), (1, 0)))
        p, is_own = softmax(logits, axis=1), codes[:, None] == np.arange(len(self.classes))
        # Adding the other classes keeps the digits that 1 − p would lose.
        rest = p @ (1 - np.eye(len(self.classes)))
        loss = logits.max(axis=1) - logits[is_own] - np.log1p(-rest.min(axis=1))
        errors = np.where(is_own, -rest, p)[:, 1:] * weights[:, None]
        sums, upper = [[weights @ loss], (errors.T @ Z).ravel()], np.triu_indices(Z.shape[1])
        for a, b in np.transpose(np.triu_indices(len(self.theta))) + 1:
            root = Z * np.sqrt(weights * p[:, a] * (rest[:, a] if a == b else p[:, b]))[:, None]
            sums.append((root.T @ root)[upper] * (1 if a == b else -1))
        return np.concatenate(sums)


@dataclass(frozen=True)
class _Point:
    """The penalised loss and its derivatives at the `theta` of a query."""

    query: NewtonSums
    loss: float
    gradient: np.ndarray
    hessian: np.ndarray

    def newton_step(self) -> tuple[np.ndarray, np.ndarray]:
        """The step, and a row for each direction without curvature, which the step leaves alone."""
        unit = np.sqrt(self.hessian.diagonal())
        unit[unit == 0] = 1
        values, vectors = np.linalg.eigh(self.hessian / unit / unit[:, None])
        curved, vectors = values > _NEGLIGIBLE * values[-1], vectors.T / unit
        step = -(vectors[curved] @ self.gradient / values[curved]) @ vectors[curved]
        return step.reshape(self.query.theta.shape), vectors[~curved]

    def moved(self, step: np.ndarray) -> NewtonSums:
        """The query after a step, centred on the rows that still have curvature.

        An outlier drags the mean far from the other rows, but soon has no curvature.
        """
        query, theta, width = self.query, self.query.theta + step, len(self.query.scale)
        if theta.shape[1] == width:
            return replace(query, theta=theta)
        sums = np.einsum("ajak->jk", self.hessian.reshape(*theta.shape, *theta.shape))[-1]
        centre = query.centre + query.scale * sums[:-1] / (sums[-1] or 1)
        theta[:, -1] += theta[:, :-1] @ ((centre - query.centre) / query.scale)
        return replace(query, theta=theta, centre=centre)


def _evaluate(table: Table, query: NewtonSums, penalty: np.ndarray) -> Steps[_Point]:
    theta = query.theta.ravel()
    free, width = query.theta.shape
    (loss,), gradient, triangles = np.split((yield from table.ask(query)), [1, 1 + theta.size])
    blocks = np.array([symmetric(part, width) for part in triangles.reshape(-1, _triangle(width))])
    hessian = blocks[symmetric(np.arange(len(blocks)), free)].swapaxes(1, 2).reshape(penalty.shape)
    pull = penalty @ theta
    return _Point(query, loss + theta @ pull / 2, gradient + pull, hessian + penalty)


def _triangle(size: int) -> int:
    return size * (size + 1) // 2


def newton_weights(table: Table, loss: LogisticLoss) -> Steps[tuple[np.ndarray, int]]:
    free = len(loss.classes) - 1
    width = table.width + 1 if loss.fit_intercept else table.width
    unknowns = free * (table.width + 1)
    if unknowns > MAX_UNKNOWNS:
        raise ValueError(
            f"{table.step} needs a Hessian {unknowns:,} wide for {table.width:,} columns and "
            f"{free + 1:,} classes, and the limit is {MAX_UNKNOWNS:,}. Use fewer of either."
        )
    moments, class_weights, _ = yield from together(
        table.moments(), _class_weights(table, loss), guard_products(table, classes=loss.classes)
    )
    total = moments.count.max() * class_weights.max()
    if not total > 0:
        raise ValueError(f"{table.step} needs at least one row with a weight above 0")
    # A column with no value is refused by the clients, in the next round.
    mean, deviation = np.nan_to_num([moments.mean, moments.deviation])
    centre = mean if loss.fit_intercept else np.zeros_like(mean)
    shrinkage = np.sqrt(loss.alpha / total)
    scale = np.hypot(np.hypot(deviation, mean - centre), shrinkage)
    scale[scale == 0] = 1
    # Of several classes, scikit-learn penalises each one's distance from their mean.
    coupling = np.eye(free)
    if free > 1:
        coupling -= 1 / (free + 1)
    penalty = np.kron(coupling, np.diag(np.append((shrinkage / scale) ** 2, 0)[:width]))
    start = NewtonSums(loss.classes, class_weights / total, centre, scale, np.zeros((free, width)))
    start = replace(start, vouched=table.context.min_count)
    if table.context.job.allow_row_disclosure:
        note_training(table)
    else:
        table.disclose("all clients", SEEN_IN_TRAINING["all clients"])
    query, idle, n_iter = yield from _minimise(table, start, penalty, loss.max_iter)

    weights = _in_units(query.theta, query)
    if len(idle):
        warnings.warn(
            f"{table.step}: the columns are collinear, so the Hessian is singular and many "
            f"coefficients fit equally well. These are the smallest. Drop a column, or use a "
            f"stronger penalty.",
            LinAlgWarning,
            stacklevel=2,
        )
        shifts = np.array([_in_units(row.reshape(free, width), start).ravel() for row in idle]).T
        # As with the penalty, the intercept's size does not count, unless there is no penalty.
        of_intercept = 0.0 if loss.alpha else 1.0
        counts = np.resize(np.append(np.ones(table.width), of_intercept), weights.size)
        amounts = np.linalg.lstsq(shifts * counts[:, None], weights.ravel() * counts, None)[0]
        weights -= (shifts @ amounts).reshape(weights.shape)
    return weights, n_iter


def _class_weights(table: Table, loss: LogisticLoss) -> Steps[np.ndarray]:
    if loss.class_weights is not None:
        return loss.class_weights
    counted = table if SKLEARN >= (1, 7) else table.unweighted()
    totals = yield from counted.ask(ClassTotals(loss.classes))
    problem = f'{table.step}: class_weight="balanced" needs some weight in every class'
    table.require(totals.all(), problem)
    return totals.mean() / totals


def _minimise(
    table: Table, query: NewtonSums, penalty: np.ndarray, max_iter: int
) -> Steps[tuple[NewtonSums, np.ndarray, int]]:
    """The last query, the directions that no row tells apart, and the number of sums."""
    point = yield from _evaluate(table, query, penalty)
    is_at_most = table.context.server.is_at_most

    def newton_step(point: _Point) -> tuple[np.ndarray, np.ndarray]:
        step, flat = point.newton_step()
        # A nearly singular Hessian magnifies rounding. The next step corrects it.
        slack = 1e-3 * np.abs(step).max() + 1e-12
        return table.context.server.agreed(step, partial(are_close, step, floor=slack)), flat

    step, idle = newton_step(point)
    flat = idle
    floor = _NEGLIGIBLE * point.loss
    length = 1.0
    stalls = 0
    for n_iter in range(1, max_iter + 1):
        query = point.moved(length * step)
        gain = -point.gradient @ step.ravel()
        size = (np.abs(step) / np.maximum(np.abs(point.query.theta), 1)).max()
        stalls = 0 if is_at_most(floor, gain) else stalls + 1
        if is_at_most(size, _LAST_STEP) or stalls == 3:
            # The loss has stopped falling. If the coefficients have not, they have no limit.
            if size > np.sqrt(_LAST_STEP) or len(flat) > len(idle):
                cause = "some classes are separable, so the coefficients grow without limit"
                _warn(table, f"{cause}. Use a stronger penalty.")
            return query, idle, n_iter
        if n_iter == max_iter:
            break
        trial = yield from _evaluate(table, query, penalty)
        if is_at_most(trial.loss - point.loss, floor - 1e-4 * length * gain):
            point = trial
            step, flat = newton_step(point)
            length = 1.0
        else:
            # The lowest point of the parabola through both losses.
            fall = length * gain
            length *= max(fall / (2 * (trial.loss - point.loss + fall)), 0.1)
    _warn(table, f"it reached max_iter={max_iter}. Raise that.")
    return point.query, idle, max_iter


def _warn(table: Table, cause: str) -> None:
    warnings.warn(f"{table.step} did not converge: {cause}", ConvergenceWarning, stacklevel=2)


def _in_units(theta: np.ndarray, query: NewtonSums) -> np.ndarray:
    """Coefficients for the columns as they are, then the intercept, in scikit-learn's rows."""
    coef = theta[:, : len(query.scale)] / query.scale
    intercept = theta[:, len(query.scale) :].sum(axis=1) - coef @ query.centre
    weights = np.column_stack([coef, intercept])
    if len(weights) == 1:
        return weights
    weights = np.pad(weights, ((1, 0), (0, 0)))
    return weights - weights.mean(axis=0)
