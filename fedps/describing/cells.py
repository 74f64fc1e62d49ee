"""A client's column as a description reads it: as numbers, as dates or as text."""

from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import pandas as pd

from fedps.protocol.cells import lenient_floats
from fedps.protocol.rows import times_as_numbers

_NUMBERS = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")
_DATES = ("datetime64", "datetime", "date")
_DATE_TEXT = r"\d{1,4}[-/. ](\d{1,2}|[^\W\d]{3,9})[-/. ]\d{1,4}($|[T ])"
# From here on, floats skip whole numbers.
_EXACT_BELOW = 2**53


def as_numbers(column: Any) -> np.ndarray | None:
    """A column as floats, with times in days since 1970 and infinities as NaN. None for text."""
    cells = pd.Series(column, copy=False)
    kind = pd.api.types.infer_dtype(cells, skipna=True)
    if cells.dtype.kind in "Mm":
        # In the column's own unit, since nanoseconds reach only from 1677 to 2262.
        counts, unit = times_as_numbers(cells)
        one_unit = np.array(1, f"timedelta64[{unit}]")
        return counts / (np.timedelta64(1, "D") / one_unit)
    if cells.dtype.kind in "biuf" or kind in _NUMBERS:
        try:
            values = cells.to_numpy(np.float64, na_value=np.nan)
        except OverflowError:
            # An integer beyond the largest float counts as infinite.
            values = lenient_floats(cells)
        is_infinite = np.isinf(values)
        return np.where(is_infinite, np.nan, values) if is_infinite.any() else values
    if kind in _DATES:
        return np.fromiter(map(_days, cells), np.float64, len(cells))
    return np.full(len(cells), np.nan) if cells.isna().all() else None


def _days(time: Any) -> float:
    if pd.isna(time):
        return np.nan
    if isinstance(time, np.datetime64):
        return float((time - np.datetime64(0, "D")) / np.timedelta64(1, "D"))
    if not isinstance(time, datetime):
        return float((time - date(1970, 1, 1)).days)
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() / 86_400


def exact_cells(column: Any, numbers: np.ndarray) -> np.ndarray:
    """The column's `numbers`, or objects if floats would merge some of its integers."""
    is_large = np.abs(numbers) >= _EXACT_BELOW
    if not is_large.any():
        return numbers
    given = pd.Series(column, copy=False).astype(object).to_numpy()
    if pd.api.types.infer_dtype(given[is_large]) != "integer":
        return numbers
    return np.where(is_large, given, numbers)


def is_date(column: Any) -> bool:
    cells = pd.Series(column, copy=False)
    return cells.dtype.kind == "M" or pd.api.types.infer_dtype(cells, skipna=True) in _DATES


def spell_dates(texts: pd.Series) -> pd.Series:
    """Which of the texts start with a date."""
    return texts.str.match(_DATE_TEXT)


def holds_dates(cells: pd.Series) -> bool:
    """Whether it holds dates or durations, or text that mostly spells dates."""
    if cells.dtype.kind == "m" or is_date(cells):
        return True
    if cells.dtype.kind in "biuf":
        return False
    texts = cells.dropna()[:1000].astype(str)
    # The pattern of a date fits 123-45-6789 too, but no year or day has three digits.
    are_dates = spell_dates(texts) & ~texts.str.match(r"\d{3}\D")
    return bool(are_dates.sum() > len(texts) / 2)
