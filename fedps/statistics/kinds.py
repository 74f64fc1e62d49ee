"""Columns' pooled types. They come from a sum, since a dtype shows who has a missing value."""

from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fedps.protocol.requests import FlagQuery, flags
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps

if TYPE_CHECKING:
    from fedps.table import Table


class Kind(StrEnum):
    """A family of dtypes. Each value is the name of the family's widest member."""

    BOOL = "bool"
    INT = "int64"
    FLOAT = "float64"
    DATE = "datetime64[ns]"
    CATEGORY = "category"
    TEXT = "str"
    OBJECT = "object"

    @property
    def is_numeric(self) -> bool:
        return self in (Kind.BOOL, Kind.INT, Kind.FLOAT)


class KindFlags(FlagQuery):
    reveals = "which types each column has at some client"

    width: int

    @property
    def length(self) -> int:
        return self.width * len(Kind)

    def local(self, rows: Rows) -> np.ndarray:
        present = np.zeros((self.width, len(Kind)), dtype=bool)
        if len(rows):
            X = rows.X
            dtypes = X.dtypes if isinstance(X, pd.DataFrame) else [X.dtype] * self.width
            for position, dtype in enumerate(dtypes):
                kind = kind_of(dtype)
                # A column with no values at all says nothing but that some are missing.
                if not kind.is_numeric and pd.isna(rows.column(position)).all():
                    kind = Kind.FLOAT
                present[position, list(Kind).index(kind)] = True
        return flags(present)


def kind_of(dtype: Any) -> Kind:
    if isinstance(dtype, pd.CategoricalDtype):
        return Kind.CATEGORY
    if isinstance(dtype, pd.StringDtype) or dtype.kind == "U":
        return Kind.TEXT
    if dtype.kind in "biuf" and not isinstance(dtype, np.dtype):
        # scikit-learn reads pandas' nullable numbers as floats.
        return Kind.FLOAT
    by_code = {"b": Kind.BOOL, "i": Kind.INT, "u": Kind.INT, "f": Kind.FLOAT, "M": Kind.DATE}
    return by_code.get(dtype.kind, Kind.OBJECT)


def pooled_kinds(table: "Table") -> Steps[list[Kind]]:
    totals = yield from table.ask(KindFlags(table.width))
    found = totals.reshape(table.width, len(Kind)) != 0
    return [_common([k for k, seen in zip(Kind, row, strict=True) if seen]) for row in found]


def _common(kinds: list[Kind]) -> Kind:
    if not kinds:
        return Kind.FLOAT
    if len(kinds) == 1 or all(kind.is_numeric for kind in kinds):
        return kinds[-1]
    return Kind.OBJECT


def stand_in(schema: Schema, kinds: Sequence[Kind], n_rows: int = 1) -> Any:
    """Made-up rows with a table's columns and types, for selectors and functions to look at."""
    samples = {Kind.DATE: "2000-01-01", Kind.CATEGORY: "a", Kind.TEXT: "a", Kind.OBJECT: "a"}
    columns = [pd.Series([samples.get(k, 1)] * n_rows).astype(k.value) for k in kinds]
    frame = pd.concat(columns, axis=1, keys=schema.labels)
    if schema.flat:
        return frame.iloc[:, 0] if schema.names else frame.iloc[:, 0].to_numpy()
    return frame if schema.names else frame.to_numpy()
