"""The guard's linear algebra on one client's rows: relations among columns, and leverage."""

import numpy as np
from scipy.linalg import solve_triangular

# From this leverage on, the other rows blur a row by at most a tenth of a deviation.
NEAR_ONE = 0.99

# Below this share of the largest eigenvalue, a relation is exact but for rounding.
_NEGLIGIBLE = 1e-12
_FINELY_NEGLIGIBLE = 1e-28
_BLOCK_ROWS = 4096


def two_values(cells: np.ndarray) -> np.ndarray | None:
    """The different values, leaving NaN out, or None if there are over two."""
    # Most columns with many values show that in their first rows.
    for part in (cells[:16], cells):
        if (gaps := np.isnan(part)).any():
            part = part[~gaps]
        ends = np.unique([part.min(), part.max()]) if len(part) else part
        if len(ends) == 2 and ((ends[0] < part) & (part < ends[1])).any():
            return None
    return ends


def standardised(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A constant and the centred columns, each row times the root of its weight."""
    Z = np.ones((len(X), X.shape[1] + 1), order="F")
    cells, weights = Z[:, 1:], weights / weights.max()
    cells[:] = X
    _fill_gaps(cells)
    # A power of two keeps the squares in range, and rounds nothing.
    exponents = np.frexp(np.maximum(cells.max(axis=0), -cells.min(axis=0)))[1]
    cells *= np.ldexp(1.0, -exponents.clip(-1000, 1000))
    # Subtracting one of the rows first makes a constant column exactly 0.
    cells -= cells[0].copy()
    cells -= weights @ cells / weights.sum()
    Z *= np.sqrt(weights)[:, None]
    return Z


def _fill_gaps(cells: np.ndarray) -> None:
    gaps = np.isnan(cells)
    for j in np.flatnonzero(gaps.any(axis=0)):
        cells[gaps[:, j], j] = _filling(cells[~gaps[:, j], j])


def _filling(present: np.ndarray) -> float:
    """Beside a column's mark of gaps, any filling spans the same. It decides only what is free."""
    values = two_values(present)
    if values is None:
        # A far filling would drown the column's spread.
        middle = len(present) // 2
        return np.partition(present, middle)[middle]
    if len(values) == 2:
        # The pooled products put an indicator's gaps on its low side.
        return values[0]
    # One value may be an indicator's high side, so its gaps must differ from it.
    return 0.0 if values.any() else 1.0


def orthonormal(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A B for which Z @ B is orthonormal, and each later column's share in the relations."""
    products = Z.T @ Z
    norms = np.sqrt(products.diagonal())
    norms[norms == 0] = 1
    values, vectors = np.linalg.eigh(products / norms / norms[:, None])
    basis, shares = _split(values, vectors, _NEGLIGIBLE)
    return basis / norms[:, None], shares


def finely_orthonormal(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A slower `orthonormal`. It squares nothing, so it sees far smaller breaks of a relation.

    The columns stay scaled by their magnitude, since their rounding grows with that.
    """
    _, singular, axes = np.linalg.svd(np.linalg.qr(Z, mode="r"))
    values = np.pad(singular, (0, len(axes) - len(singular))) ** 2
    return _split(values, axes.T, _FINELY_NEGLIGIBLE)


def _split(
    values: np.ndarray, vectors: np.ndarray, negligible: float
) -> tuple[np.ndarray, np.ndarray]:
    spans = values > negligible * values.max()
    shares = np.square(vectors[1:, ~spans]).sum(axis=1)
    return vectors[:, spans] / np.sqrt(values[spans]), shares


def rarest_basis(products: np.ndarray) -> np.ndarray:
    """A B for which Z @ B is orthonormal, from ZᵀZ. It leaves out the commonest of a full set.

    So a row's combination holds the few columns that single it out, and not their whole sets.
    """
    size = len(products)
    factor, kept = np.zeros((size, size)), list[int]()
    for j in [0, *(1 + np.argsort(products.diagonal()[1:], kind="stable")).tolist()]:
        above = factor[: len(kept)]
        residual = products[j] - above[:, j] @ above
        if residual[j] > max(1e-6, _NEGLIGIBLE * products[j, j]):
            factor[len(kept)] = residual / np.sqrt(residual[j])
            kept.append(j)
    basis = np.zeros((size, len(kept)))
    basis[kept] = solve_triangular(factor[: len(kept), kept], np.eye(len(kept)))
    return basis


def high_leverage(
    Z: np.ndarray, basis: np.ndarray, people: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are singled out, and in terms of the basis, each combination that does it."""
    leverage = np.zeros(len(Z))
    for start in range(0, len(Z), _BLOCK_ROWS):
        block = Z[start : start + _BLOCK_ROWS] @ basis
        leverage[start : start + _BLOCK_ROWS] = np.einsum("ij,ij->i", block, block)
    if people is None:
        return leverage >= NEAR_ONE, Z[leverage >= NEAR_ONE] @ basis
    is_high, directions = np.zeros(len(Z), dtype=bool), [np.zeros((0, basis.shape[1]))]
    # The sum of a person's leverages bounds the share of any combination that their rows hold.
    for person in np.flatnonzero(np.bincount(people, leverage) >= NEAR_ONE):
        _, singular, axes = np.linalg.svd(Z[people == person] @ basis, full_matrices=False)
        is_high[people == person] = singular[0] ** 2 >= NEAR_ONE
        directions.append(axes[singular**2 >= NEAR_ONE])
    return is_high, np.vstack(directions)
