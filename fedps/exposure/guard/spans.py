"""Which indicators might single out a row together, found without their two-way counts.

Such a combination is 0 in every row that does not stand out at its own client. So it is enough to
know the linear relations among those rows. Clients send random combinations of their rows modulo a
prime. The total is uniform over the span of all rows, so it shows the relations and no count.
"""

import secrets

import numpy as np

from fedps.core.table import Table
from fedps.exposure.guard.leverage import IndicatorLeverage, IndicatorProducts, own_products
from fedps.protocol.disclosures import CLIENTS
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps

_PRIME = 2**31 - 1
# With this many more combinations than columns, they span less with a chance of 2⁻⁶².
_SPARE = 1


class IndicatorSpans(Query, tag="fedps/indicator-spans"):
    reveals = (
        "the linear relations among indicators that hold in all rows, and those that hold in the "
        "rows that do not stand out at their own client"
    )

    columns: np.ndarray
    mean: np.ndarray

    @property
    def length(self) -> int:
        size = len(self.columns) + 1
        return 2 * (size + _SPARE) * size

    def local(self, rows: Rows) -> np.ndarray:
        both = own_products(rows, self.columns, self.mean)
        residues = np.array([_random_combinations(products) for products in both])
        # Random multiples of the prime drown the carries, which would count the clients.
        room = 2**32 // len(rows.site.seat.session.clients)
        return residues + _PRIME * _random_below(room, residues.shape)


def related_indicators(
    table: Table, columns: np.ndarray, mean: np.ndarray, sizes: np.ndarray
) -> Steps[list[int]]:
    """Those of these indicators that single out a row together. Rare ones are named first."""
    size = len(columns) + 1
    totals = yield from table.ask(IndicatorSpans(columns, mean))
    of_all, of_ordinary = totals.astype(np.int64).reshape(2, -1, size) % _PRIME
    # Leaving out the commonest of each full set removes the relations that no row breaks.
    order = np.append(0, 1 + np.argsort(sizes, kind="stable"))
    independent = order[_reduced(of_all[:, order])[1]]
    related = independent[_in_a_relation(of_ordinary[:, independent])]
    doubtful = np.sort(related[related > 0]) - 1
    if not len(doubtful):
        return []
    columns, mean = columns[doubtful], mean[doubtful]
    products = yield from table.ask(IndicatorProducts(columns, mean))
    table.disclose(CLIENTS, IndicatorProducts.reveals)
    involved = yield from table.ask(IndicatorLeverage(columns, mean, products.astype(np.int64)))
    return list(columns[involved != 0].tolist())


def _random_below(bound: int, shape: tuple[int, ...]) -> np.ndarray:
    words = np.frombuffer(secrets.token_bytes(8 * int(np.prod(shape))), np.uint64)
    return (words % np.uint64(bound)).astype(np.int64).reshape(shape)


def _random_combinations(products: np.ndarray) -> np.ndarray:
    size = len(products)
    high, low = np.divmod(_random_below(_PRIME, (size + _SPARE, size)), 2**16)
    # Halves of the factors keep the products exact in floats.
    high, low = ((half @ products).astype(np.int64) % _PRIME for half in (high, low))
    return np.asarray((high * 2**16 + low) % _PRIME)


def _reduced(matrix: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """The reduced row echelon form modulo the prime, and its pivots' columns."""
    matrix, pivots = np.array(matrix, order="C"), list[int]()
    for j in range(matrix.shape[1]):
        rank = len(pivots)
        candidates = rank + np.flatnonzero(matrix[rank:, j])
        if not len(candidates):
            continue
        matrix[[rank, candidates[0]]] = matrix[[candidates[0], rank]]
        row = matrix[rank, j:] * pow(int(matrix[rank, j]), -1, _PRIME) % _PRIME
        matrix[:, j:] = (matrix[:, j:] - np.outer(matrix[:, j], row)) % _PRIME
        matrix[rank, j:] = row
        pivots.append(j)
    return matrix[: len(pivots)], pivots


def _in_a_relation(matrix: np.ndarray) -> np.ndarray:
    """Whether each column is a combination of the others."""
    reduced, pivots = _reduced(matrix)
    is_related = np.ones(matrix.shape[1], dtype=bool)
    is_related[pivots] = np.count_nonzero(reduced, axis=1) > 1
    return is_related
