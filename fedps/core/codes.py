"""A client's cells as positions among known categories or classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedps.core.names import as_array, name_of
from fedps.core.views import Target
from fedps.protocol.frames import one_array
from fedps.protocol.rows import Rows


def column_values(rows: Rows, position: int) -> np.ndarray:
    """One column in the array that scikit-learn's encoders would make of it."""
    if rows.native is not None and rows.X.ndim == 2:
        return rows.cached("one array", lambda: one_array(rows.native))[:, position]
    return as_array(rows.column(position))


def codes(column: np.ndarray, known: Sequence[bytes]) -> np.ndarray:
    """Each value's position among the `known` names, or their number if it is none of them."""
    positions, unknown = {name: code for code, name in enumerate(known)}, len(known)

    def code_of(value: Any) -> int:
        try:
            return positions.get(name_of(value), unknown)
        except (TypeError, UnicodeEncodeError):
            return unknown

    try:
        index, values = pd.factorize(column) if column.dtype.kind != "O" else _factorize(column)
    except TypeError:
        return np.fromiter(map(code_of, column), np.intp, len(column))
    return np.array([*map(code_of, values), code_of(np.nan)], dtype=np.intp)[index]


def _factorize(column: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    # pandas would merge None with NaN, and texts that differ only after a NUL.
    listed = column.tolist()
    index = {value: position for position, value in enumerate(dict.fromkeys(listed))}
    return np.fromiter(map(index.__getitem__, listed), np.intp, len(listed)), list(index)


def class_codes(rows: Rows, classes: tuple[bytes, ...]) -> np.ndarray:
    """Each row's place among the `classes`, or their number if its y is none of them."""

    def find() -> np.ndarray:
        return codes(column_values(Target(1).apply(rows), 0), classes)

    return rows.cached(("class codes", classes), find)
