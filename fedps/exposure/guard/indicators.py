"""Indicators that single out a few rows, whose products with other columns then show those rows."""

import math
import secrets
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import scipy.sparse as sp

from fedps.core.names import name_of
from fedps.core.power_sums import moments_from
from fedps.core.table import Table
from fedps.exposure.noting import EVERYONE, note_moments, note_rows
from fedps.protocol.group_key import tags
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.rules import require_count
from fedps.protocol.steps import Steps

_POWERS, _TAG_BYTES = 5, 8


def dense_column(X: np.ndarray | sp.csc_array, position: int) -> np.ndarray:
    return X[:, position] if isinstance(X, np.ndarray) else X[:, [position]].toarray().ravel()


def require_checked(rows: Rows, vouched: int) -> None:
    """For a sum of products. `vouched` is the `min_count` that the server checked it against."""
    problem = "these sums of products have not been checked for an indicator of fewer rows"
    require_count(rows.site.policy.rules, vouched, problem)


class TagPowers(Query, tag="fedps/tag-powers"):
    """The sums of the powers of each column's keyed tags, which show if it has only two values.

    A client with more sends random slots, which hide the other clients' sums.
    """

    reveals = "which columns have at most two values at each client, and how many rows hold those"
    bits = 8 * _TAG_BYTES * (_POWERS - 1) + 64

    width: int
    scope: int

    @property
    def length(self) -> int:
        return _POWERS * self.width

    def local(self, rows: Rows) -> np.ndarray:
        slots = np.zeros((self.width, _POWERS), dtype=object)
        for j in range(self.width):
            cells = dense_column(rows.numbers(), j)
            cells = cells if rows.weights is None else cells[rows.weights > 0]
            values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
            if len(values) > 2:
                slots[j] = [secrets.randbits(self.bits) for _ in range(_POWERS)]
                continue
            own = tags(rows.site, f"{j}/{self.scope}".encode(), map(name_of, values))
            for tag, count in zip(own, counts.tolist(), strict=True):
                slots[j] += [count * int.from_bytes(tag[:_TAG_BYTES]) ** p for p in range(_POWERS)]
        return slots


def _minority(n: int, *sums: int) -> int:
    """The rarer value's count if there are just two. Only then is kurtosis 1 + skewness²."""
    if not 0 < n < 2**63:
        return 0
    mean, m2, m3, m4 = (Fraction(total, n) for total in sums)
    variance, third = m2 - mean**2, m3 - 3 * mean * m2 + 2 * mean**3
    fourth = m4 - 4 * mean * m3 + 6 * mean**2 * m2 - 3 * mean**4
    if variance <= 0 or fourth * variance != variance**3 + third**2:
        return 0
    product = n * n / (third**2 / variance**3 + 4)
    return (n - math.isqrt(int(n * n - 4 * product))) // 2


def minorities(table: Table) -> Steps[list[int]]:
    """For each column of two values, the rarer one's count. For any other, 0."""
    yield from table.context.server.share_key()
    totals = yield from table.ask(TagPowers(table.width, next(table.context.scopes)))
    return [_minority(*sums) for sums in totals.reshape(-1, _POWERS).tolist()]


def _count_alone(table: Table) -> int:
    """The rows that earlier totals show this table to single out, as only consent allows."""
    origins, known = set(table.lineage.origins.tolist()), table.context.small_groups
    return sum(sizes.count(1) for j, sizes in known.items() if j in origins)


def note_known_rows(table: Table, with_target: bool) -> None:
    """For a step's first sums of products: enter the rows that are known to be alone."""
    if table.step not in table.context.checked:
        table.context.checked.add(table.step)
        _note_lone_rows(table, with_target, _count_alone(table))


def note_products(table: Table, with_target: bool, parts: Sequence[np.ndarray]) -> None:
    """For the moments within sums of products, which may show indicators that were not known.

    Each part has rows of Σw, Σwx and Σwx², for the table's columns and then those of y.
    """
    known = _count_alone(table)
    lone = 0
    tables = {0: table}
    if with_target:
        tables[table.width] = table.target()
    for start, own in tables.items():
        moments = [moments_from(part[:, start : start + own.width]) for part in parts]
        lone += int(note_moments(own, moments).sum())
    if len(parts) > 1:
        # Under Plain a row need only be alone at its own client.
        note_rows(table, max(lone - known, 0), with_target, [SERVER])
    elif lone > known:
        _note_lone_rows(table, with_target, lone - known)
    if not table.weighted:
        few = sum(int(part[0, 0]) for part in parts if part[0, 0] <= 2)
        note_rows(table, few, with_target, [SERVER])


def _note_lone_rows(table: Table, with_target: bool, count: int) -> None:
    if count and not table.noisy:
        y = ", y included" if with_target else ""
        for party in EVERYONE:
            table.disclose(party, f"the whole of each row that is alone in its category{y}")
        note_rows(table, count, with_target, EVERYONE)
