"""What a user declares in public about the data, so that one row's effect can be bounded."""

import math
from collections.abc import Callable, Iterable, Mapping, Set
from numbers import Integral
from typing import Any

import numpy as np

PRIVATE = "private"


def check_number(option: str, value: Any, low: float, high: float) -> float:
    """`value` as a float, which must lie strictly between `low` and `high`."""
    number = value.item() if isinstance(value, np.generic) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or not low < number < high:
        raise ValueError(
            f"{option} must be a number above {low:g} and below {high:g}, not {value!r}"
        )
    return float(number)


def check_range(option: str, value: Any) -> tuple[float, float] | str:
    if isinstance(value, str) and value == PRIVATE:
        return PRIVATE
    is_ordered = _is_collection(value) and not isinstance(value, Set)
    pair = tuple(value) if is_ordered else ()
    if len(pair) != 2:
        raise ValueError(f'{option} must be a (low, high) pair or "{PRIVATE}", not {value!r}')
    largest = float(np.finfo(float).max)
    low, high = (check_number(f"each end of {option}", end, -largest, largest) for end in pair)
    if not 0 < high - low < math.inf:
        raise ValueError(f"{option} needs low < high, a finite distance apart, not {value!r}")
    return low, high


def check_labels(option: str, value: Any) -> tuple[Any, ...] | str:
    if isinstance(value, str) and value == PRIVATE:
        return PRIVATE
    if not _is_collection(value):
        raise ValueError(f'{option} must be a list of values or "{PRIVATE}", not {value!r}')
    labels = [label.item() if isinstance(label, np.generic) else label for label in value]
    for label in labels:
        if not isinstance(label, str | int | float | None):
            raise ValueError(f"{option} may hold text, numbers and None, not {label!r}")
    # NaN differs from itself, so a set would keep each one.
    distinct = {label if label == label else math.nan for label in labels}
    if not labels or len(distinct) < len(labels):
        raise ValueError(f"{option} must list at least one value, and none twice")
    # The order of a set differs between processes, and the parties must agree.
    return tuple(sorted(labels, key=repr) if isinstance(value, Set) else labels)


def check_columns(
    option: str, columns: Mapping[Any, Any], check: Callable[[str, Any], Any]
) -> dict[str | int, Any]:
    """A checked copy of declarations by column name or index."""
    checked: dict[str | int, Any] = {}
    for column, value in columns.items():
        if isinstance(column, bool) or not isinstance(column, str | Integral):
            raise ValueError(f"{option} takes column names or indices as keys, not {column!r}")
        key = str(column) if isinstance(column, str) else int(column)
        checked[key] = check(f"{option}[{key!r}]", value)
    return checked


def to_json(declaration: Any) -> Any:
    """A checked declaration as values that survive JSON, which has no int keys and no NaN."""
    if isinstance(declaration, dict):
        columns = sorted(declaration, key=lambda column: (isinstance(column, str), column))
        return {"columns": [[column, to_json(declaration[column])] for column in columns]}
    if isinstance(declaration, tuple):
        return [to_json(item) for item in declaration]
    if isinstance(declaration, float) and not math.isfinite(declaration):
        return {"float": repr(declaration)}
    return declaration


def _is_collection(value: Any) -> bool:
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", 1) == 0
    return isinstance(value, Iterable) and not is_scalar and not isinstance(value, Mapping)
