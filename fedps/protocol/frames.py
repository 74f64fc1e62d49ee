"""polars frames and Arrow tables. FedPS works on pandas, and imports polars only if it meets it."""

import sys
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

Library = Literal["pandas", "polars", "arrow"]


def library_of(X: Any) -> Library | None:
    """The library of a frame or of one of its columns. None for anything else."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return "pandas"
    if isinstance(X, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray):
        return "arrow"
    polars = sys.modules.get("polars")
    return "polars" if polars and isinstance(X, polars.DataFrame | polars.Series) else None


def is_foreign(X: Any) -> bool:
    return library_of(X) in ("polars", "arrow")


def names_of(X: Any) -> list[Any] | None:
    """A frame's column names."""
    if library_of(X) is None or len(getattr(X, "shape", ())) != 2:
        return None
    return X.column_names if library_of(X) == "arrow" else list(X.columns)


def untyped_columns(X: Any) -> list[str]:
    """The columns of a foreign frame whose type is Null, as one inferred from no value is."""
    names = names_of(X)
    if names is None or not is_foreign(X):
        return []
    types = X.schema.types if library_of(X) == "arrow" else X.dtypes
    return [name for name, kind in zip(names, types, strict=True) if str(kind).lower() == "null"]


def take_columns(X: Any, positions: Sequence[int]) -> Any:
    if library_of(X) == "arrow":
        return X.select(list(positions))
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, list(positions)]
    return X[:, list(positions)]


def ordered_like(X: Any, names: Sequence[Any] | None) -> Any:
    """A frame with its columns in the order of `names`, if those are its columns."""
    own = names_of(X)
    if own is None or names is None or own == list(names) or set(own) != set(names):
        return X
    positions = {name: position for position, name in enumerate(own)}
    return take_columns(X, [positions[name] for name in names])


def to_pandas(X: Any) -> Any:
    """A foreign frame or column with the values that scikit-learn reads: None in text, else NaN."""
    if not is_foreign(X):
        return X
    names = names_of(X)
    if names is None:
        return _series(X)
    columns = X.get_columns() if library_of(X) == "polars" else X.columns
    frame = pd.DataFrame(dict(enumerate(map(_series, columns))), pd.RangeIndex(len(X)), copy=False)
    return frame.set_axis(names, axis=1)


def readable(X: Any) -> Any:
    """A table with nulls in place of the Arrow cells that Python cannot hold.

    Arrow does not check its cells, so text may be invalid UTF-8, and a time may be 24:00.
    """
    if library_of(X) == "arrow":
        return pa.table([_readable(column) for column in X.columns], names=X.column_names)
    if library_of(X) == "polars":
        for column in X.get_columns():
            if not (column.dtype.is_nested() or column.dtype.is_temporal()):
                continue
            if bad := _unreadable(column.to_arrow()):
                X = X.with_columns(column[_leaving_out(bad, len(column)).to_pylist()])
    elif isinstance(X, pd.DataFrame):
        for j, dtype in enumerate(X.dtypes):
            if getattr(dtype, "storage", None) != "pyarrow":
                continue
            cells = pa.array(X.iloc[:, j])
            if _unreadable(cells):
                X = X.copy(deep=False)
                X.isetitem(j, dtype.__from_arrow__(_readable(cells)))
    return X


def _readable(column: Any) -> Any:
    bad = _unreadable(column)
    if not bad:
        return column
    # Text views cannot be picked from, and a dictionary would keep the bad value.
    if pa.types.is_dictionary(column.type):
        return _readable(column.cast(column.type.value_type)).cast(column.type)
    if pa.types.is_string_view(column.type):
        return _readable(column.cast(pa.large_string()))
    return column.take(_leaving_out(bad, len(column)))


def _leaving_out(places: list[int], length: int) -> Any:
    everyone = np.arange(length)
    return pa.array(everyone, mask=np.isin(everyone, places))


def _unreadable(column: Any, start: int = 0) -> list[int]:
    """The places of the cells that raise when they are read."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    try:
        if pa.types.is_nested(column.type):
            column.to_pylist()
        elif pa.types.is_time(column.type) or not pa.types.is_primitive(column.type):
            column.validate(full=True)
    except (ValueError, OverflowError):
        if len(column) <= 1:
            return [start] * len(column)
        half = len(column) // 2
        return _unreadable(column[:half], start) + _unreadable(column[half:], start + half)
    return []


def without_arrow(X: Any) -> Any:
    """For functions and ColumnTransformer, which not every scikit-learn can give an Arrow table."""
    return to_pandas(X) if library_of(X) == "arrow" else X


def one_array(X: Any) -> np.ndarray:
    """A foreign frame as scikit-learn's estimators read it: in one dtype for all its columns."""
    if library_of(X) == "arrow":
        plain = [
            c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in X.columns
        ]
        X = pa.table(plain, names=X.column_names)
    try:
        return np.asarray(X)
    except TypeError:
        # Dates and numbers have no common dtype.
        return to_pandas(X).to_numpy(object)


def _series(column: Any) -> pd.Series:
    name = getattr(column, "name", None)
    if str(getattr(column, "dtype", "")) == "Object":
        # polars holds these outside Arrow, as after a step that gave text and numbers together.
        return pd.Series(column.to_list(), dtype=object, name=name)
    arrow = column.to_arrow() if library_of(column) == "polars" else column
    if pa.types.is_dictionary(arrow.type):
        # NumPy would get some category in place of each null.
        column = arrow = arrow.cast(arrow.type.value_type)
    if pa.types.is_time(arrow.type):
        column = arrow.cast(pa.time64("us"), safe=False)
    if pa.types.is_date(arrow.type):
        # pandas' own dates cannot count in days, as these do.
        return pd.Series(pd.arrays.ArrowExtensionArray(arrow), name=name)
    values = np.asarray(column)
    if values.ndim > 1:
        values = np.fromiter(values.tolist(), dtype=object)
    return pd.Series(values, dtype=values.dtype, name=name, copy=False)


def to_polars(X: Any) -> Any:
    import polars

    if isinstance(X, pd.Series):
        return polars.Series(str(X.name), pa.array(X))
    return polars.DataFrame({str(name): to_polars(column) for name, column in X.items()})


def widened(X: Any) -> Any:
    """A foreign frame with its floats in 64 bits."""
    if names_of(X) is None:
        return X
    if library_of(X) == "polars":
        return X.cast({name: float for name, dtype in X.schema.items() if dtype.is_float()})
    wide = [f.with_type(pa.float64()) if pa.types.is_floating(f.type) else f for f in X.schema]
    return X.cast(pa.schema(wide))
