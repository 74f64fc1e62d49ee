"""PCA, from one round of Gram sums. The server decomposes them exactly, whatever the solver."""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import scipy.linalg
from scipy.special import gammaln
from sklearn.decomposition import PCA
from sklearn.utils.extmath import svd_flip

from fedps.core.results import Excerpt
from fedps.core.steps import dense_output
from fedps.core.table import Table
from fedps.dp import guards
from fedps.dp.outputs import from_bounds
from fedps.protocol.closeness import are_close
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.registry import Parameters, fits

# As in scikit-learn, "mle" takes a variance below this for rounding error.
_NEGLIGIBLE = 1e-15


def _projection(pca: PCA) -> np.ndarray:
    """The matrix that takes a centred row to its output."""
    deviations = np.maximum(np.sqrt(pca.explained_variance_), np.finfo(np.float64).eps)
    return pca.components_.T / (deviations if pca.whiten else 1)


@from_bounds
def _domains(pca: PCA, low: np.ndarray, high: np.ndarray) -> tuple[Any, Any]:
    ends = (np.array([low, high]) - pca.mean_)[:, :, None] * _projection(pca)
    return ends.min(axis=0).sum(axis=0), ends.max(axis=0).sum(axis=0)


def _project(pca: PCA, X: Any) -> np.ndarray:
    # A matrix product rounds a row differently as the number of rows changes.
    output = np.zeros((X.shape[0], len(pca.components_)))
    for column, weights in zip((guards.dense(X) - pca.mean_).T, _projection(pca), strict=True):
        output += column[:, None] * weights
    return output


def _guarded(pca: PCA, rows: Rows) -> Any:
    return guards.on_numbers(pca, rows, partial(_project, pca))


@fits(
    PCA,
    disclosure="guarded sums",
    output=dense_output,
    row_wise=True,
    domain=_domains,
    guarded=_guarded,
)
def fit_pca(pca: PCA, table: Table) -> Steps[Parameters]:
    solver = _solver(pca, table)
    _check_count(pca, table, solver, table.width, "columns")
    gram = yield from table.gram(Excerpt(tuple(range(table.width))))
    n_rows = round(gram.weight)
    table.require(n_rows > 1, f"{table.step} needs at least 2 rows")
    _check_count(pca, table, solver, n_rows, "rows")
    if not np.isfinite(gram.root).all():
        raise ValueError(f"{table.step} has no finite solution for these values. Rescale them.")

    # Rows of zeros make the decomposition complete the basis where the rank falls short.
    most = min(n_rows, table.width)
    size = table.width if solver == "covariance_eigh" else most
    root = np.pad(gram.root, ((0, max(size - len(gram.root), 0)), (0, 0)))
    _, singular, axes = scipy.linalg.svd(root, full_matrices=False, lapack_driver="gesvd")
    _, axes = svd_flip(None, axes, u_based_decision=False)
    # Where variances are equal, or 0, another processor may choose other axes.
    singular, axes = table.context.server.agreed(
        (singular, axes), partial(_decomposes, root, axes.shape), tuple[np.ndarray, np.ndarray]
    )
    variances = singular[:size] ** 2 / (n_rows - 1)
    with np.errstate(invalid="ignore"):
        shares = variances / variances.sum()

    if pca.n_components is None:
        count = most - 1 if solver == "arpack" else most
    elif isinstance(pca.n_components, Integral):
        count = int(pca.n_components)
    elif table.planning:
        count = most
    elif pca.n_components == "mle":
        count = _likeliest(table, variances, n_rows)
    else:
        count = min(int(np.searchsorted(shares.cumsum(), pca.n_components, "right")) + 1, most)
    return {
        "mean_": gram.mean,
        "n_samples_": n_rows,
        "n_components_": count,
        "components_": axes[:count],
        "singular_values_": singular[:count],
        "explained_variance_": variances[:count],
        "explained_variance_ratio_": shares[:count],
        "noise_variance_": variances[count:].mean() if count < most else 0.0,
    }


def _decomposes(root: np.ndarray, shape: tuple[int, ...], svd: tuple[np.ndarray, ...]) -> bool:
    singular, axes = svd
    if axes.shape != shape or not are_close(scipy.linalg.svdvals(root), singular):
        return False
    unit = singular.max() or 1
    scaled, rebuilt = root / unit, axes * (singular / unit)[:, None]
    is_orthonormal = are_close(np.eye(len(axes)), axes @ axes.T)
    return is_orthonormal and are_close(scaled.T @ scaled, rebuilt.T @ rebuilt)


def _solver(pca: PCA, table: Table) -> str:
    """scikit-learn's solver, which decides only what `n_components` may be."""
    solver = "arpack" if pca.svd_solver == "auto" and table.schema.sparse else pca.svd_solver
    if table.schema.sparse and solver not in ("arpack", "covariance_eigh"):
        raise ValueError(
            f'{table.step} takes no sparse input with svd_solver="{solver}". Use "covariance_eigh".'
        )
    wanted = pca.n_components
    is_count = wanted is None or (isinstance(wanted, Integral) and int(wanted) > 0)
    if solver in ("arpack", "randomized") and not is_count:
        raise ValueError(
            f'{table.step} cannot take n_components={wanted!r} with the solver "{solver}". Pass a '
            f'count above 0, or svd_solver="covariance_eigh".'
        )
    return str(solver)


def _check_count(pca: PCA, table: Table, solver: str, size: int, unit: str) -> None:
    wanted = pca.n_components
    least = 1
    if isinstance(wanted, Integral):
        least = int(wanted)
    elif wanted == "mle":
        least = table.width
    if solver == "arpack":
        least += 1
    if size < least:
        raise ValueError(
            f'{table.step} needs {least} {unit} for n_components={wanted!r} and svd_solver="'
            f'{solver}", and has {size}. Lower n_components.'
        )


def _likeliest(table: Table, variances: np.ndarray, n_rows: int) -> int:
    ranks = range(1, min(int((variances >= _NEGLIGIBLE).sum()) + 1, len(variances)))
    evidence = np.array([_log_evidence(variances, rank, n_rows) for rank in ranks])
    is_defined = np.isfinite(evidence)
    table.require(
        bool(is_defined.all()),
        f'{table.step}: "mle" cannot choose among equal variances. Pass a count as n_components.',
    )
    best = int(np.append(-np.inf, np.where(is_defined, evidence, -np.inf)).argmax())
    # Noise can raise every variance to one floor, which must not leave the next step no column.
    return max(best, 1) if table.noisy else best


def _log_evidence(variances: np.ndarray, rank: int, n_rows: int) -> float:
    """Equation 30 of Minka, "Automatic choice of dimensionality for PCA" (2000)."""
    width = len(variances)
    noise = max(variances[rank:].mean(), _NEGLIGIBLE)
    modelled = np.append(variances[:rank], np.full(width - rank, noise))
    halves = (width - np.arange(rank)) / 2
    prior = (gammaln(halves) - halves * np.log(np.pi) - np.log(2)).sum()
    likelihood = -n_rows / 2 * np.log(modelled).sum()
    # Each pair of a kept axis and a later one is an angle, with this curvature at the peak.
    i, j = np.triu_indices(rank, 1, width)
    curvatures = n_rows * (1 / modelled[j] - 1 / modelled[i]) * (variances[i] - variances[j])
    with np.errstate(divide="ignore", invalid="ignore"):
        peak = np.log(2 * np.pi / curvatures).sum() + rank * np.log(2 * np.pi / n_rows)
    return float(prior + likelihood + peak / 2)
