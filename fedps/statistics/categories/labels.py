"""What y holds: its classes, or real numbers."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils.multiclass import is_multilabel

from fedps.core.codes import column_values
from fedps.core.column_types import objects
from fedps.core.table import Table
from fedps.protocol.requests import Derivation, FlagQuery, flags
from fedps.protocol.rows import Rows, Site
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps
from fedps.statistics.categories.counts import require_classes


def _has_fraction(rows: Rows) -> bool:
    values = column_values(rows, 0)
    if pd.isna(values).any():
        raise rows.error(0, "it has missing labels. Drop those rows, or fill them in.")
    if values.dtype.kind == "O":
        values = np.array([value for value in values if isinstance(value, float | np.floating)])
    return values.dtype.kind == "f" and bool((values != np.floor(values)).any())


class FractionFlag(FlagQuery, tag="fedps/fraction-flag"):
    reveals = "whether y has a number that is not whole"

    def local(self, rows: Rows) -> np.ndarray:
        return flags([_has_fraction(rows)])


def is_continuous(target: Table) -> Steps[bool]:
    return bool((yield from target.ask(FractionFlag()))[0])


class OnlyClasses(Derivation, tag="fedps/only-classes"):
    """Stops a client before it lists a continuous y as classes."""

    is_check: ClassVar[bool] = True

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        if rows.width == 1 and _has_fraction(rows):
            raise rows.error(0, "it is continuous, and this step needs classes. Bin it first.")
        if rows.width > 1 and len(rows) and not is_multilabel(rows.X):
            raise rows.error(0, "a y of several columns must hold only 0 and 1 for this step")
        return rows


class OddLabelFlag(FlagQuery, tag="fedps/odd-label-flag"):
    reveals = "whether y has a value other than 0 and 1"

    def local(self, rows: Rows) -> np.ndarray:
        y = rows.numbers()
        return flags([not np.isin(y.data if sp.issparse(y) else y, (0, 1)).all()])


class AllCells(Derivation, tag="fedps/all-cells"):
    """One column with every cell of a table."""

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        cells = rows.numbers().reshape(-1, 1)
        site = _repeating_people(rows, rows.width)
        return Rows(site, cells.tocsc() if sp.issparse(cells) else cells, None, None, ("y",))


def _repeating_people(rows: Rows, n_entries: Any) -> Site:
    """The site of a table in which each of these rows has become `n_entries` rows."""
    if rows.site.people is None:
        return rows.site
    return replace(rows.site, people=np.repeat(rows.site.people, n_entries))


def require_indicators(target: Table) -> Steps[None]:
    """Each client's y of several columns may have two values, and the pooled one more."""
    if not (yield from target.ask(OddLabelFlag()))[0]:
        return
    (column,) = yield from target.derive(AllCells(), Schema(1), ("y",)).categories()
    if len(require_classes(target, column)) > 2:
        raise ValueError(
            f"{target.step}: Multioutput target data is not supported with label binarization. "
            f"The pooled y has {len(column.values)} different values, and must hold only 0 and 1."
        )


class AllLabels(Derivation, tag="fedps/all-labels"):
    """A column with an entry for each label of each row of y."""

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        y: Any = rows.y.to_numpy() if isinstance(rows.y, pd.DataFrame) else rows.y
        try:
            if sp.issparse(y):
                raise TypeError
            sets = [set(row) for row in y]
        except TypeError:
            raise ValueError(
                f'client "{rows.site.seat.name}" must give each row of y as a collection of '
                f"labels, such as a set. For one label a row, use LabelBinarizer."
            ) from None
        labels = objects([label for own in sets for label in own])
        site = _repeating_people(rows, np.array([len(own) for own in sets], dtype=np.intp))
        return Rows(site, labels[:, None], None, None, ("y",))


def pooled_labels(table: Table) -> Steps[np.ndarray]:
    schema = table.target().schema.select([0])
    labels = table.derive(AllLabels(), schema, ("y",))
    (column,) = yield from replace(labels, _lineage=table.target().lineage.select([0])).categories()
    if column.others and not len(column.values):
        problem, way_out = "no label of y has that many rows", "List them in classes, merge labels"
        raise table.context.refusal(table.step, problem, way_out)
    return column.values


def single_target(table: Table) -> Table:
    target = table.target()
    if target.width != 1:
        raise ValueError(f"{table.step} needs a y of one column, not {target.width}")
    return target


def classes_of(table: Table) -> Steps[np.ndarray]:
    """A classifier's `classes_`."""
    target = single_target(table)
    target.check(OnlyClasses())
    (column,) = yield from target.categories(count=False)
    is_missing = pd.isna(require_classes(target, column))
    table.require(
        not is_missing.any(), f"{table.step}: y has a missing label. Leave those rows out."
    )
    classes = column.values[~is_missing]
    if len(classes) < 2:
        advice = " that noise lets it see. List them in target_classes." if table.noisy else ""
        raise ValueError(f"{table.step} needs at least 2 classes, and y has {len(classes)}{advice}")
    return np.array(classes.tolist()) if is_missing.any() else classes
