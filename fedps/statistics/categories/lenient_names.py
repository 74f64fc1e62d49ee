"""A client's cells as category names. A cell that cannot be one counts as missing."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fedps.core.names import NAN, name_of, value_of
from fedps.protocol.cells import LARGEST, factorised, spelled_number
from fedps.protocol.rows import Rows


def named(rows: Rows, column: int) -> tuple[list[bytes], np.ndarray]:
    """A column's different names, and each row's place among them."""

    def name() -> tuple[list[bytes], np.ndarray]:
        values, codes = factorised(rows.column(column))
        places: dict[bytes, int] = {}
        merged = [places.setdefault(_name_in(rows, column, value), len(places)) for value in values]
        return list(places), np.array(merged, dtype=np.intp)[codes]

    return rows.cached(("noisy names", column), name)


def _name_in(rows: Rows, column: int, value: Any) -> bytes:
    """Under DP a cell has the same name whichever type one other row gives its column."""
    if not rows.site.mechanism.noisy:
        return _name(value)
    if isinstance(value, str):
        number = spelled_number(value)
        return _name(value if number is None else number)
    if type(value) is int and not rows.is_label(column):
        # As a float column would round it.
        return _name(float(value)) if abs(value) <= LARGEST else NAN
    return _name(value)


def _name(value: Any) -> bytes:
    try:
        return name_of(value)
    except (TypeError, ValueError, OverflowError):
        return NAN


def name_counts(rows: Rows, column: int) -> dict[bytes, int]:
    names, codes = named(rows, column)
    return dict(zip(names, np.bincount(codes, minlength=len(names)).tolist(), strict=True))


def places_in(rows: Rows, column: int, known: Sequence[bytes]) -> np.ndarray:
    """Each row's place among `known` names, or `len(known)` if it has none of them."""
    names, codes = named(rows, column)
    if rows.site.mechanism.noisy:
        known = [_name_in(rows, column, value_of(name)) for name in known]
    places = {name: place for place, name in enumerate(known)}
    return np.array([places.get(name, len(known)) for name in names], dtype=np.intp)[codes]


def names_of(columns: Iterable[Iterable[Any]]) -> tuple[tuple[bytes, ...], ...]:
    return tuple(tuple(map(_name, column)) for column in columns)
