"""How much of each column's variation goes with y: what scores of single columns need."""

import numpy as np
import pandas as pd
from gmpy2 import mpq

from fedps.core.codes import class_codes
from fedps.core.fixed_point import RealQuery, nearest_floats, seen_sums
from fedps.core.names import name_of
from fedps.core.power_sums import moments_from, power_sums
from fedps.core.results import Variation
from fedps.core.table import Table
from fedps.core.views import Target
from fedps.exposure.guard.checks import guard_products
from fedps.exposure.guard.indicators import (
    dense_column,
    note_known_rows,
    note_products,
    require_checked,
)
from fedps.exposure.noting import note_moments, note_rows
from fedps.protocol.disclosures import DisclosureClass
from fedps.protocol.messages import SERVER
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.statistics.categories.counts import require_classes
from fedps.statistics.categories.targets import MAX_TARGET_SUMS
from fedps.statistics.linear.gram import diagonal_sums, gram_from, product_sums, symmetric


class ClassSums(RealQuery, tag="fedps/class-sums"):
    """For each class its count and sums, and then with `spread` the sums of squares of all rows."""

    disclosure = DisclosureClass.GUARDED_SUMS
    guarded_by_caller = True

    classes: tuple[bytes, ...]
    width: int
    spread: bool
    vouched: int = 0

    @property
    def reveals(self) -> str:  # type: ignore[override]
        squares = ", and each column's sum of squares" if self.spread else ""
        return f"each class's row count and sum of rows{squares}"

    @property
    def size(self) -> int:
        n_squares = self.width if self.spread else 0
        return len(self.classes) * (self.width + 1) + n_squares

    def values(self, rows: Rows) -> np.ndarray:
        require_checked(rows, self.vouched)
        X = rows.complete_numbers()
        codes = class_codes(rows, self.classes)
        sums = np.zeros((len(self.classes), self.width + 1), dtype=object)
        squares = np.zeros(self.width, dtype=object)
        for code in np.unique(codes):
            members = np.flatnonzero(codes == code)
            _, first, second = power_sums(X[members], has_nan=False)
            sums[code] = [len(members), *first]
            squares += second
        return np.append(sums, squares) if self.spread else sums


def class_names(table: Table) -> Steps[tuple[bytes, ...]]:
    (column,) = yield from table.target().categories(count=False)
    require_classes(table, column)
    problem = f"{table.step}: y has a missing label. Leave those rows out."
    table.require(not pd.isna(column.values).any(), problem)
    if len(column.values) * table.width > MAX_TARGET_SUMS:
        raise ValueError(
            f"{table.step}: {len(column.values):,} classes need over {MAX_TARGET_SUMS:,} sums, "
            f"which is the limit. Use f_regression if y is a quantity."
        )
    return tuple(map(name_of, column.values))


def exact_class_variation(table: Table, spread: bool = True) -> Steps[Variation]:
    classes = yield from class_names(table)
    yield from guard_products(table, classes=classes, all_pairs=False)
    query = ClassSums(classes, table.width, spread, table.context.min_count)
    totals, parts = yield from seen_sums(table, query)

    def unpacked(slots: np.ndarray) -> list[np.ndarray]:
        by_class, squares = np.split(slots, [len(classes) * (table.width + 1)])
        return [*np.hsplit(by_class.reshape(len(classes), -1), [1]), squares]

    seen = list(map(unpacked, parts))
    if n_alone := sum(int((counts == 1).sum()) for counts, _, _ in seen):
        table.disclose(SERVER, "the whole of each row that is alone in its class, with its y")
        note_rows(table, n_alone, False, [SERVER])
    if spread:
        columns = (np.array([[n.sum()] * table.width, x.sum(axis=0), xx]) for n, x, xx in seen)
        note_moments(table, list(map(moments_from, columns)))
    counts, sums, squares = unpacked(totals)
    n_rows, total, fitted = counts.sum(), sums.sum(axis=0), (sums * sums / counts).sum(axis=0)
    within = np.full(table.width, np.nan)
    if spread:
        within = nearest_floats(np.maximum(squares - fitted, mpq(0)))
    between = nearest_floats(fitted - total * total / n_rows)
    mean = nearest_floats(total / n_rows)
    return Variation(mean, between, within, len(classes) - 1, int(n_rows) - len(classes))


class TargetProducts(RealQuery, tag="fedps/target-products"):
    """The Gram sums of each column with y alone."""

    reveals = (
        "the row count, the sums and sums of squares of y and of each column, and the sum of "
        "each column's products with y"
    )
    disclosure = DisclosureClass.GUARDED_SUMS
    guarded_by_caller = True

    width: int
    vouched: int = 0

    @property
    def size(self) -> int:
        return 6 * self.width

    def values(self, rows: Rows) -> np.ndarray:
        require_checked(rows, self.vouched)
        X, y = rows.complete_numbers(), Target(1).apply(rows).complete_numbers()
        pairs = (np.column_stack([dense_column(X, j), y]) for j in range(self.width))
        return np.concatenate([product_sums(pair) for pair in pairs])


def exact_linear_variation(table: Table) -> Steps[Variation]:
    yield from guard_products(table, target=1, all_pairs=False)
    note_known_rows(table, with_target=True)
    totals, parts = yield from seen_sums(
        table, TargetProducts(table.width, table.context.min_count)
    )
    pairs = [[diagonal_sums(sums, 2) for sums in part.reshape(-1, 6)] for part in parts]
    columns = [np.column_stack([*(pair[:, 0] for pair in own), own[0][:, 1]]) for own in pairs]
    note_products(table, True, columns)
    grams = [gram_from(symmetric(sums, 3)) for sums in totals.reshape(-1, 6)]
    # With y first, a QR factor splits the column into its parts along y and across it.
    roots = np.array([np.pad(g.root[:, ::-1], ((0, 2 - len(g.root)), (0, 0))) for g in grams])
    along, across = np.asarray(np.linalg.qr(roots, mode="r"))[:, :, 1].T ** 2
    if not roots[:, :, 0].any():
        along, across = 0 * along, along + across
    return Variation(np.array([g.mean[0] for g in grams]), along, across, 1, grams[0].weight - 2)
