"""Missing values, which an imputer's `marker` stands for."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy.sparse as sp

from fedps.core import names
from fedps.core.table import Table
from fedps.protocol.requests import Derivation, FlagQuery, flags
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.statistics.categories import name_counts


def missing_names(marker: Any) -> tuple[bytes, ...]:
    """As in scikit-learn, pd.NA stands for NaN and None too, but NaN only for itself."""
    return (names.NAN, names.NONE, names.NA) if marker is pd.NA else (names.name_of(marker),)


class MissingFlags(FlagQuery, tag="fedps/missing-flags"):
    reveals = "which columns have a missing value at some client"

    width: int
    missing: tuple[bytes, ...]

    @property
    def length(self) -> int:
        return self.width

    def local(self, rows: Rows) -> np.ndarray:
        return flags(_tally(rows, self.missing)[0])


class ObservedFlags(MissingFlags, tag="fedps/observed-flags"):
    reveals = "which columns have nothing but missing values"

    def local(self, rows: Rows) -> np.ndarray:
        return flags(_tally(rows, self.missing)[1])


class OnlyMarked(Derivation, tag="fedps/only-marked"):
    """Stops a client whose table has gaps that the marker does not cover."""

    is_check: ClassVar[bool] = True

    missing: tuple[bytes, ...]

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        _tally(rows, self.missing)
        return rows


def _tally(rows: Rows, missing: tuple[bytes, ...]) -> np.ndarray:
    """Each column's number of missing values, and of other stored values."""

    def count() -> np.ndarray:
        if not len(rows):
            return np.zeros((2, rows.width), dtype=np.int64)
        dtypes = rows.X.dtypes if isinstance(rows.X, pd.DataFrame) else [rows.X.dtype]
        if all(dtype.kind in "biuf" for dtype in dtypes) and missing != (names.NONE,):
            return _tally_numbers(rows, missing)
        gaps = np.array([_gaps(rows, position, missing) for position in range(rows.width)])
        return np.array([gaps, len(rows) - gaps])

    return rows.cached(("missing", missing), count)


def _tally_numbers(rows: Rows, missing: tuple[bytes, ...]) -> np.ndarray:
    X = rows.numbers() if names.NAN in missing else _without_nan(rows)
    values, marker = X.data if sp.issparse(X) else X, names.value_of(missing[0])
    mask = np.isnan(values) if names.NAN in missing else values == marker
    if sp.issparse(X):
        gaps = np.diff(np.r_[0, np.cumsum(mask)][X.indptr])
        return np.array([gaps, np.diff(X.indptr) - gaps])
    gaps = np.count_nonzero(mask, axis=0)
    return np.array([gaps, len(rows) - gaps])


def _gaps(rows: Rows, position: int, missing: tuple[bytes, ...]) -> int:
    counts = name_counts.name_counts(rows, position)
    for name, shown in ((names.NAN, "np.nan"), (names.NA, "pd.NA")):
        # A client with no value in a column has no say in how it spells them.
        if name in counts and name not in missing and not _is_blank(counts, missing):
            raise rows.error(position, _unmarked(shown))
    return sum(counts.get(name, 0) for name in missing)


def _is_blank(counts: dict[bytes, int], missing: tuple[bytes, ...]) -> bool:
    spellings = {names.NAN, names.NONE, names.NA}
    return counts.keys() <= spellings and missing[0] in spellings


def _without_nan(rows: Rows) -> Any:
    if rows.has_nan():
        X = rows.numbers()
        position = int(np.isnan(np.asarray(X.sum(axis=0))).argmax())
        raise rows.error(position, _unmarked("np.nan"))
    return rows.numbers()


def _unmarked(shown: str) -> str:
    return f"it has {shown}, which missing_values does not cover. Set missing_values={shown}."


def any_missing(table: Table, marker: Any = np.nan, certain: bool = False) -> Steps[np.ndarray]:
    return (yield from table.ask(MissingFlags(table.width, missing_names(marker)))) != 0


def any_observed(table: Table, marker: Any = np.nan) -> Steps[np.ndarray]:
    return (yield from table.ask(ObservedFlags(table.width, missing_names(marker)))) != 0


class Blanked(Derivation, tag="fedps/blanked"):
    """The table as numbers, with NaN in place of a marker."""

    row_wise: ClassVar[bool] = True

    marker: float

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        X = rows.numbers().copy()
        values = X.data if sp.issparse(X) else X
        values[values == self.marker] = np.nan
        return rows.holding(X, rows.labels)


def blanked(table: Table, marker: Any) -> Table:
    if not isinstance(marker, Real) or marker != marker:
        return table
    return table.derive(Blanked(float(marker)))
