"""Indicators that single out a few rows, whose products with other columns then show those rows."""

import math
import secrets
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import scipy.sparse as sp

from fedps.core.names import name_of
from fedps.core.table import Table
from fedps.protocol.exposure import RARE
from fedps.protocol.group_key import tags
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.rules import require_count
from fedps.protocol.schema import quoted
from fedps.protocol.steps import Steps, together
from fedps.statistics.moments import moments_from
from fedps.statistics.readings import EVERYONE, note_moments, note_rows, warn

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


def _small_groups(table: Table) -> dict[int, list[int]]:
    """By input column, the small sets of rows that earlier totals show this table to single out."""
    origins = set(table.lineage.origins.tolist())
    return {j: sizes for j, sizes in table.context.small_groups.items() if j in origins}


def require_common(table: Table, with_target: bool) -> Steps[None]:
    """Under `min_count`, refuse sums of products with an indicator of fewer rows."""
    context, inputs = table.context, table.context.server.ledger.columns
    if not (least := context.min_count):
        return
    small = [inputs[j] for j, sizes in _small_groups(table).items() if min(sizes) < least]
    tables = [] if small else [table, *([table.target()] if with_target else [])]
    found = yield from together(*map(minorities, tables))
    for part, sizes in zip(tables, found, strict=True):
        # By the input's name, since an encoder's output is named after its category.
        small += part.select([j for j, n in enumerate(sizes) if 0 < n < least])._sources
    if small:
        raise context.refusal(
            table.step,
            f"an indicator of column {quoted(small)}, its complement or its unknown rows "
            f"number fewer, so sums of products would show those rows",
            "Leave the column out, merge its rare values into a common one beforehand, use "
            "DifferentialPrivacy",
        )


def check_products(table: Table, with_target: bool) -> Steps[None]:
    """Before a step's first sums of products: refuse or warn if they would show single rows."""
    if table.step in table.context.checked:
        return
    table.context.checked.add(table.step)
    yield from require_common(table, with_target)
    lone = {j: sizes.count(1) for j, sizes in _small_groups(table).items()}
    _note_lone_rows(table, with_target, lone, sum(lone.values()))


def note_products(table: Table, with_target: bool, parts: Sequence[np.ndarray]) -> None:
    """For the moments within sums of products, which may show indicators that were not known.

    Each part has rows of Σw, Σwx and Σwx², for the table's columns and then those of y.
    """
    known = sum(sizes.count(1) for sizes in _small_groups(table).values())
    tables = {0: table} | ({table.width: table.target()} if with_target else {})
    lone: Counter[int] = Counter()
    for start, own in tables.items():
        moments = [moments_from(part[:, start : start + own.width]) for part in parts]
        for origin, count in zip(
            own.lineage.origins.tolist(), note_moments(own, moments), strict=True
        ):
            lone[origin] += int(count)
    if len(parts) > 1:
        # Under Plain a row need only be alone at its own client.
        note_rows(table, max(lone.total() - known, 0), with_target, [SERVER])
    elif lone.total() > known:
        _note_lone_rows(table, with_target, lone, lone.total() - known)
    if not table.weighted:
        few = sum(int(part[0, 0]) for part in parts if part[0, 0] <= 2)
        note_rows(table, few, with_target, [SERVER])


def _note_lone_rows(table: Table, with_target: bool, lone: dict[int, int], count: int) -> None:
    if count and not table.noisy:
        inputs = table.context.server.ledger.columns
        columns = quoted([inputs[j] if j >= 0 else "derived" for j in lone if lone[j]])
        y = ", y included" * with_target
        for party in EVERYONE:
            table.disclose(party, f"the whole of each row that is alone in its category{y}")
        note_rows(table, count, with_target, EVERYONE)
        warn(
            table,
            f"its sums of products show up to {count:,} whole row{'s' * (count > 1)}{y}, each "
            f"alone in a category of column {columns}. Rules(min_count={RARE}) would refuse that.",
        )
