"""What y holds: its classes, or real numbers."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils.multiclass import is_multilabel

from fedps.protocol.requests import Derivation, FlagQuery, flags
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.statistics import names
from fedps.statistics.dtypes import objects

if TYPE_CHECKING:
    from fedps.table import Table


def _has_fraction(rows: Rows) -> bool:
    values = names.column_values(rows, 0)
    if pd.isna(values).any():
        raise rows.error(0, "it has missing labels. Drop those rows, or fill them in.")
    if values.dtype.kind == "O":
        values = np.array([value for value in values if isinstance(value, float | np.floating)])
    return values.dtype.kind == "f" and bool((values != np.floor(values)).any())


class FractionFlag(FlagQuery):
    reveals = "whether y has a number that is not whole"

    def local(self, rows: Rows) -> np.ndarray:
        return flags([_has_fraction(rows)])


def is_continuous(target: "Table") -> Steps[bool]:
    return bool((yield from target.ask(FractionFlag()))[0])


class OnlyClasses(Derivation):
    """Stops a client before it lists a continuous y as classes."""

    is_check: ClassVar[bool] = True

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        if rows.width == 1 and _has_fraction(rows):
            raise rows.error(0, "it is continuous, and this step needs classes. Bin it first.")
        if rows.width > 1 and len(rows) and not is_multilabel(rows.X):
            raise rows.error(0, "a y of several columns must hold only 0 and 1 for this step")
        return rows


class AllLabels(Derivation):
    """A column with an entry for each label of each row of y."""

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        y: Any = rows.y.to_numpy() if isinstance(rows.y, pd.DataFrame) else rows.y
        try:
            if sp.issparse(y):
                raise TypeError
            labels = objects([label for row in y for label in set(row)])
        except TypeError:
            raise ValueError(
                f'client "{rows.site.seat.name}" must give each row of y as a collection of '
                f"labels, such as a set. For one label a row, use LabelBinarizer."
            ) from None
        return Rows(rows.site, labels[:, None], None, None, ("y",))


def pooled_labels(table: "Table") -> Steps[np.ndarray]:
    schema = table.target().schema.select([0])
    (column,) = yield from table.derive(AllLabels(), schema, ("y",)).categories()
    return column.values
