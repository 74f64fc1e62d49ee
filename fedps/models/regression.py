"""BayesianRidge, Ridge and LinearRegression, from one round of Gram sums."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
from scipy.optimize import nnls
from sklearn.linear_model import BayesianRidge, LinearRegression, Ridge

from fedps.core.results import Excerpt
from fedps.core.table import Table
from fedps.models.lines import agreed_coefficients, intercept_of
from fedps.models.ridge import solve_ridge
from fedps.protocol.steps import Steps, done, together
from fedps.registry import Parameters, fits
from fedps.sklearn_compat.versions import SKLEARN

_NOT_VERTICAL = "Use BayesianRidge, which has a protocol for several clients' columns."


@fits(BayesianRidge, disclosure="guarded sums", needs_target=True)
def fit_bayesian_ridge(ridge: BayesianRidge, table: Table) -> Steps[Parameters]:
    target = table.target()
    if table.schema.sparse or target.schema.sparse:
        raise ValueError(f"{table.step} does not take sparse input. Make it dense first.")
    if target.width != 1:
        raise ValueError(f"{table.step} predicts one column, and y has {target.width}")
    gram = yield from table.gram(Excerpt(tuple(range(table.width)), target=True))
    return solve_ridge(ridge, gram, table.context.server)


@dataclass(frozen=True)
class _LeastSquares:
    """A few rows `X` and `y` with the same sum of squared errors as the pooled, centred rows."""

    X: np.ndarray
    y: np.ndarray
    offset: np.ndarray
    n_rows: int

    @property
    def rounding(self) -> float:
        """The share of the largest singular value below which another is only rounding error."""
        return max(self.n_rows, self.X.shape[1]) * float(np.finfo(np.float64).eps)

    def agreed(self, table: Table, coef: np.ndarray) -> np.ndarray:
        return agreed_coefficients(table.context.server, coef, np.hstack([self.X, self.y]))

    def intercept(self, coef: np.ndarray) -> np.ndarray:
        X_offset, y_offset = np.split(self.offset, [self.X.shape[1]])
        pairs = zip(coef, y_offset, strict=True)
        return np.array([intercept_of(row, X_offset, mean) for row, mean in pairs])


def _least_squares(model: Any, table: Table, counts_rows: bool = False) -> Steps[_LeastSquares]:
    target = table.target()
    if target.schema.sparse:
        raise ValueError(f"{table.step} does not take a sparse y. Make it dense first.")
    gram, n_rows = yield from together(
        table.gram(Excerpt(tuple(range(table.width)), target=target.width)),
        table.row_count() if counts_rows and table.weighted else done(0),
    )
    if not gram.weight > 0:
        raise ValueError(f"{table.step} needs at least one row with a weight above 0")
    offset = gram.mean if model.fit_intercept else np.zeros_like(gram.mean)
    root = np.vstack([gram.root, np.sqrt(gram.weight) * (gram.mean - offset)])
    if not np.isfinite(root).all():
        raise ValueError(f"{table.step} has no finite solution for these values. Rescale them.")
    X, y = np.hsplit(root, [table.width])
    return _LeastSquares(X, y, offset, n_rows if table.weighted else round(gram.weight))


def _targets(table: Table) -> Any:
    """The index that drops the axis of the targets if y is 1-D."""
    return 0 if table.target_schema and table.target_schema.flat else ...


def _check_ridge(ridge: Ridge) -> None:
    if ridge.solver != "auto" and ridge.positive != (ridge.solver == "lbfgs"):
        raise ValueError('Ridge takes positive=True only with solver="lbfgs", and the reverse')
    alpha = np.asarray(ridge.alpha, dtype=np.float64)
    if not (np.isfinite(alpha) & (alpha >= 0)).all():
        raise ValueError("Ridge needs every alpha to be finite, and at least 0")


@fits(
    Ridge,
    disclosure="guarded sums",
    check=_check_ridge,
    needs_target=True,
    not_vertical=_NOT_VERTICAL,
)
def fit_ridge(ridge: Ridge, table: Table) -> Steps[Parameters]:
    target = table.target().schema
    given = np.size(ridge.alpha)
    if given not in (1, target.width):
        raise ValueError(f"{table.step} has {given} values of alpha, and y {target.width} columns")
    problem = yield from _least_squares(ridge, table)
    pairs = zip(problem.y.T, np.resize(ridge.alpha, target.width), strict=True)
    coef = np.array([_penalised(problem, y, alpha, ridge.positive) for y, alpha in pairs])
    coef = problem.agreed(table, coef)
    intercept = problem.intercept(coef)[_targets(table)]
    if ridge.solver != "auto":
        solver = ridge.solver
    elif ridge.positive:
        solver = "lbfgs"
    else:
        solver = "sparse_cg" if table.schema.sparse else "cholesky"
    return {
        "coef_": coef[0] if target.width == 1 else coef,
        "intercept_": intercept if ridge.fit_intercept else 0.0,
        "n_iter_": None,
        "solver_": solver,
    }


def _penalised(problem: _LeastSquares, y: np.ndarray, alpha: float, positive: bool) -> np.ndarray:
    width = problem.X.shape[1]
    X, y = np.vstack([problem.X, np.sqrt(alpha) * np.eye(width)]), np.pad(y, (0, width))
    if positive:
        return nnls(X, y)[0]
    if not alpha:
        return scipy.linalg.lstsq(X, y, cond=problem.rounding)[0]
    # Unlike an SVD, a QR factor loses no digits to columns of very different scales.
    Q, R = np.linalg.qr(X)
    return scipy.linalg.solve_triangular(R, Q.T @ y)


@fits(
    LinearRegression,
    disclosure="guarded sums",
    fit_only_options=("tol",),
    needs_target=True,
    not_vertical=_NOT_VERTICAL,
)
def fit_linear_regression(model: LinearRegression, table: Table) -> Steps[Parameters]:
    problem = yield from _least_squares(model, table, counts_rows=True)
    learned: Parameters = {}
    if model.positive:
        coef = np.array([nnls(problem.X, y)[0] for y in problem.y.T])
    else:
        cutoff = model.tol if SKLEARN >= (1, 9) and not table.schema.sparse else problem.rounding
        solution, _, rank, singular = scipy.linalg.lstsq(problem.X, problem.y, cond=cutoff)
        singular = np.pad(singular, (0, table.width))[: min(problem.n_rows, table.width)]
        coef, learned = solution.T, {"rank_": int(rank), "singular_": singular}
    coef, targets = problem.agreed(table, coef), _targets(table)
    intercept = problem.intercept(coef)[targets] if model.fit_intercept else 0.0
    return learned | {"coef_": coef[targets], "intercept_": intercept}
