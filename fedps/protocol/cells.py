"""A client's cells as DP reads them. Each is read alone, and none can raise.

One row can change its column's dtype, so a cell must mean the same whatever holds it.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

LARGEST = float(np.finfo(np.float64).max)
_PLAIN = {str, int, float, bool, type(None)}


def lenient_floats(column: Any) -> np.ndarray:
    """A column as float64, with NaN for whatever is not a number."""
    if column.dtype.kind in "biuf":
        return pd.Series(column, copy=False).to_numpy(np.float64, na_value=np.nan)
    return np.fromiter(map(_number, _cells(column)), np.float64, len(column))


def finite(X: Any) -> Any:
    """Floats with each infinity replaced by the largest number of its sign."""
    if sp.issparse(X):
        return sp.csc_array((finite(X.data), X.indices, X.indptr), X.shape)
    return np.clip(X, -LARGEST, LARGEST)


def factorised(column: Any) -> tuple[list[Any], np.ndarray]:
    """Values, of which NaN may repeat, and each cell's place among them. Odd objects are NaN."""
    if column.dtype.kind in "biuf" and isinstance(column.dtype, np.dtype):
        codes, values = pd.factorize(np.asarray(column), use_na_sentinel=False)
        return values.tolist(), codes
    cells = _cells(column)
    if not _PLAIN.issuperset(map(type, cells)):
        cells = list(map(_plain, cells))
    places = {value: place for place, value in enumerate(dict.fromkeys(cells))}
    return list(places), np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))


def spelled_number(text: str) -> int | float | None:
    """The number that `str` writes as this text. "7" and "0.5" have one, and "007" has none."""
    try:
        number = float(text)
    except ValueError:
        return None
    if not abs(number) < 2**53:
        return None
    plain = int(number) if number.is_integer() else number
    return plain if str(plain) == text else None


def _cells(column: Any) -> list[Any]:
    # Times count as missing, and listing one can raise.
    return [math.nan] * len(column) if column.dtype.kind in "Mm" else column.tolist()


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return math.nan
    if isinstance(cell, np.floating):
        return float(cell)
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, complex) and not cell.imag:
        return cell.real
    if isinstance(cell, str):
        return str.__str__(cell)
    return cell if type(cell) in _PLAIN else math.nan


def _number(cell: Any) -> float:
    try:
        return float(_plain(cell) if isinstance(cell, np.generic | complex) else cell)
    except OverflowError:
        return math.inf if cell > 0 else -math.inf
    except Exception:
        return math.nan
