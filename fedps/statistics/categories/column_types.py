"""The type of each pooled column. It comes from a sum, since a dtype shows who lacks values.

A client that has rows but no value in a column says only that the column has missing values.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from fedps.core.codes import column_values
from fedps.core.column_types import BLANK, ColumnType, Trait, sample_of
from fedps.core.table import Table
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import FlagQuery, flags
from fedps.protocol.rows import Rows, has_no_values
from fedps.protocol.steps import Steps, together
from fedps.statistics.categories import name_counts

_BY_CODE = dict(zip("biufMmUO", Trait, strict=False))
_NUMBER_TYPES = {
    Trait.BOOL: (bool, np.bool_),
    Trait.INT: (int, np.integer),
    Trait.FLOAT: (float, np.floating),
}

_NUMPY_NUMBERS = [np.dtype(bool), *(np.dtype(f"{c}{n}") for c in "iu" for n in (1, 2, 4, 8))]
_NUMPY_NUMBERS += [np.dtype(f"f{size}") for size in (2, 4, 8)]
_UNITS = ("ns", "us", "ms", "s", "m", "h", "D", "W", "M", "Y")
_TIMES = [np.dtype(f"{code}8[{unit}]") for code in "Mm" for unit in ("ns", "us", "ms", "s")]
_ARROW = [*map(pa.from_numpy_dtype, _NUMPY_NUMBERS), pa.duration("us"), pa.date32()]
_ARROW += [pa.timestamp("us"), pa.timestamp("us", "UTC")]
# What selectors and functions can tell apart. The first of its class and kind stands for any other.
_DTYPES = [
    np.dtype(object),
    np.dtype(complex),
    *_NUMPY_NUMBERS,
    *_TIMES,
    *(pd.array(np.zeros(0, dtype)).dtype for dtype in _NUMPY_NUMBERS if dtype != np.float16),
    *map(pd.ArrowDtype, [*_ARROW, pa.string(), pa.binary()]),
    pd.StringDtype(),
    pd.Series([""]).dtype,
    pd.CategoricalDtype(),
    pd.DatetimeTZDtype(tz="UTC"),
    pd.PeriodDtype("D"),
    pd.IntervalDtype("float64", "right"),
    pd.SparseDtype(float),
    pd.SparseDtype(int),
]


class TraitFlags(FlagQuery, tag="fedps/trait-flags"):
    reveals = "which types each column has at some client, and if some client has no value in it"
    shows_values = False

    width: int

    @property
    def length(self) -> int:
        return self.width * len(Trait)

    def local(self, rows: Rows) -> np.ndarray:
        return flags([[trait in traits for trait in Trait] for traits in self.own(rows)])

    def own(self, rows: Rows) -> list[Trait]:
        return [_traits_of(rows, position) for position in range(self.width)]

    def pooled(self, table: Table) -> Steps[list[Trait]]:
        totals = yield from table.ask(self)
        return [reduce(or_, seen, Trait(0)) for seen in _raised(totals, list(Trait))]


def _traits_of(rows: Rows, position: int) -> Trait:
    if not len(rows):
        return Trait(0)
    if sp.issparse(rows.X):
        return _BY_CODE[rows.X.dtype.kind]
    dtype, values = rows.column(position).dtype, column_values(rows, position)
    if has_no_values(values):
        is_objects = values.dtype.kind == "O"
        return Trait.NO_VALUES_IN_OBJECTS if is_objects else Trait.NO_VALUES
    is_nullable = getattr(dtype, "na_value", None) is pd.NA and rows.native is None
    if is_nullable and dtype.kind in "biuf":
        return _BY_CODE[dtype.kind] | Trait.MISSING_IS_NA
    if values.dtype.kind not in "OT":
        return _BY_CODE.get(values.dtype.kind, Trait.OBJECT)
    held = _number_traits(name_counts.distinct(rows, position)[0])
    if rows.native is not None:
        is_text = dtype.kind not in "iuf"
        return held | (Trait.MISSING_IS_NONE if is_text else Trait.MISSING_IS_NAN)
    if not isinstance(dtype, np.dtype):
        return held | (Trait.MISSING_IS_NA if is_nullable else Trait.MISSING_IS_NAN)
    return held if rows.cached("upcast", lambda: _is_upcast(rows)) else held | Trait.OBJECT


def _number_traits(values: Sequence[Any]) -> Trait:
    present = (value for value in values if not (isinstance(value, float) and value != value))
    found = Trait(0)
    for kind in {type(v.left if isinstance(v, pd.Interval) else v) for v in present}:
        found |= next((t for t, k in _NUMBER_TYPES.items() if issubclass(kind, k)), Trait(0))
    return found


def _is_upcast(rows: Rows) -> bool:
    """Whether an array of numbers may hold objects only for a column that has no values."""
    if not isinstance(rows.X, np.ndarray) or rows.X.ndim != 2:
        return False
    filled = (column for column in rows.X.T if not has_no_values(column))
    kinds = [pd.api.types.infer_dtype(column, skipna=False) for column in filled]
    return len(kinds) < rows.width and set(kinds) <= {"integer", "floating", "mixed-integer-float"}


class DtypeFlags(FlagQuery, tag="fedps/dtype-flags"):
    """With `blank`, a client reports the columns in which it has no value, too."""

    reveals = "which dtypes each column has at some client"

    width: int
    blank: bool = False

    @property
    def length(self) -> int:
        return self.width * len(_DTYPES)

    def local(self, rows: Rows) -> np.ndarray:
        present = np.zeros((self.width, len(_DTYPES)), dtype=bool)
        for position in range(self.width if len(rows) else 0):
            if sp.issparse(rows.X):
                present[position, _place(rows.X.dtype)] = True
            elif self.blank or not has_no_values(rows.column(position)):
                present[position, _place(rows.column(position).dtype)] = True
        return flags(present)


class UnitFlags(FlagQuery, tag="fedps/unit-flags"):
    reveals = "which units each column of dates or durations has at some client"

    width: int

    @property
    def length(self) -> int:
        return self.width * len(_UNITS)

    def local(self, rows: Rows) -> np.ndarray:
        present = np.zeros((self.width, len(_UNITS)), dtype=bool)
        for position in range(self.width if len(rows) else 0):
            values = column_values(rows, position)
            if values.dtype.kind in "Mm" and not has_no_values(values):
                present[position] = np.equal(_UNITS, np.datetime_data(values.dtype)[0])
        return flags(present)


def _place(dtype: Any) -> int:
    family = np.dtype if isinstance(dtype, np.dtype) else type(dtype)
    alike = [j for j, d in enumerate(_DTYPES) if isinstance(d, family) and d.kind == dtype.kind]
    alike.sort(key=lambda j: _shape_of(_DTYPES[j]) != _shape_of(dtype))
    return next((j for j in alike if str(_DTYPES[j]) == str(dtype)), alike[0] if alike else 0)


def _shape_of(dtype: Any) -> tuple[str, bool]:
    """Arrow's kind of time, and whether it has a zone."""
    return str(dtype).partition("[")[0], "tz=" in str(dtype)


def pooled_column_types(table: Table, dtypes: bool = False) -> Steps[list[ColumnType]]:
    """One round, and one more for the dtypes that turn out to be needed."""
    wanted = list(range(table.width if dtypes else 0))
    traits, held = yield from together(
        TraitFlags(table.width).pooled(table), _dtypes(table, wanted, blank=False)
    )
    if blank := [j for j, own in enumerate(traits) if own & BLANK]:
        learned = "from the fitted parameters, perhaps that some client has no value in a column"
        table.select(blank).disclose("all clients", learned)
        learned = "where values are counted, perhaps the row count of the clients that have none"
        table.select(blank).disclose(SERVER, learned)
    if not dtypes:
        return (yield from _with_units(table, [ColumnType(own) for own in traits]))
    unheld = [j for j in wanted if traits[j] and not held[j]]
    held |= yield from _dtypes(table, unheld, blank=True)
    return [ColumnType(own, _common(held[j], bool(own & BLANK))) for j, own in enumerate(traits)]


def _with_units(table: Table, types: list[ColumnType]) -> Steps[list[ColumnType]]:
    """Categories of dates come in the finest unit that any client has."""
    if times := [j for j, own in enumerate(types) if own.array_dtype.kind in "Mm"]:
        totals = yield from table.select(times).ask(UnitFlags(len(times)))
        for j, units in zip(times, _raised(totals, _UNITS), strict=True):
            dtype = np.dtype(f"{types[j].array_dtype.kind}8[{[*units, 'ns'][0]}]")
            types[j] = ColumnType(types[j].traits, dtype)
    return types


def _dtypes(table: Table, columns: list[int], blank: bool) -> Steps[dict[int, list[Any]]]:
    if not columns:
        return {}
    totals = yield from table.select(columns).ask(DtypeFlags(len(columns), blank))
    return dict(zip(columns, _raised(totals, _DTYPES), strict=True))


def _raised(totals: np.ndarray, choices: Sequence[Any]) -> list[list[Any]]:
    rows = totals.reshape(-1, len(choices))
    return [[choices[j] for j in np.flatnonzero(row).tolist()] for row in rows]


def _common(dtypes: Sequence[Any], has_blanks: bool) -> Any:
    """The dtype that pandas gives the clients' columns, one after the other."""
    if len(dtypes) == 1 and not has_blanks:
        return dtypes[0]
    column = pd.concat(
        [sample_of(dtype) for dtype in dtypes or [np.dtype(float)]], ignore_index=True
    )
    return (column.reindex([0, -1]) if has_blanks else column).dtype
