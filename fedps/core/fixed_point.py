"""Exact sums of real numbers, in fixed point, with no range for users to choose.

A slot is [whole part | fraction | check bits]. A client whose value does not fit sends a uniformly
random slot. That spoils the check bits of the total, and hides the other clients' sum, so the
retry in a wider window does not differ from the first total by one client's share.
"""

import math
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpq
from msgspec.structs import replace

from fedps.core.table import Table
from fedps.protocol.messages import MAX_CLIENTS
from fedps.protocol.requests import FLAG_BITS, Packed, Query, unpack
from fedps.protocol.rows import Rows, Site
from fedps.protocol.steps import Steps


class _Window(NamedTuple):
    whole: int
    fraction: int


FRACTION_BITS = 192
_ORDINARY = _Window(128, FRACTION_BITS)
# A weight times two values spans three float64 exponent ranges, and rows and clients add to that.
_WIDE = _Window(3168, 3248)

HEADROOM = MAX_CLIENTS.bit_length()

_ROUNDING = (
    "in the last digits of real sums, traces of each client's own rounding, which can confirm a "
    "guess at how the rows are split, or show the share of a client with much smaller values"
)


class RealQuery(Query, kw_only=True):
    """A query for `real_sums`. Subclasses give `size` finite floats or rationals in `values`."""

    retry: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        raise NotImplementedError

    def values(self, rows: Rows) -> Sequence[Any] | np.ndarray:
        raise NotImplementedError

    @property
    def length(self) -> int:
        return len(self.retry) or self.size

    @property
    def bits(self) -> int:
        return sum(self._window) + FLAG_BITS

    @property
    def _window(self) -> _Window:
        return _WIDE if self.retry else _ORDINARY

    def local(self, rows: Rows) -> np.ndarray:
        values = self.values(rows)
        values = values.ravel().tolist() if isinstance(values, np.ndarray) else values
        chosen = [values[slot] for slot in self.retry] if self.retry else values
        unit = 1 << self._window.fraction
        most_bits = sum(self._window) - HEADROOM
        slots = np.empty(len(chosen), dtype=object)
        for position, value in enumerate(chosen):
            scaled = mpq(value) * unit
            whole = round(scaled) if self.retry else scaled.numerator
            if (self.retry or scaled.denominator == 1) and whole.bit_length() <= most_bits:
                slots[position] = int(whole) << FLAG_BITS
            else:
                slots[position] = secrets.randbits(self.bits)
        return slots


def real_sums(table: Table, query: RealQuery) -> Steps[np.ndarray]:
    """The exact totals as rationals, in one round, or two if values are extreme."""
    return (yield from seen_sums(table, query, with_shares=False))[0]


def seen_sums(
    table: Table, query: RealQuery, with_shares: bool = True
) -> Steps[tuple[np.ndarray, list[np.ndarray]]]:
    """`real_sums`, and their finest parts that the server sees: under Plain, each client's."""
    server = table.context.server
    note_rounding(table)
    sums = _read((yield from table.ask(query)), _ORDINARY)
    shares = server.shares(query) if with_shares else None
    parts = [_read(share, _ORDINARY) for share in shares or ()]
    if spoiled := tuple(slot for slot, total in enumerate(sums) if total is None):
        table.disclose("server", "which sums have a very large or very small share from a client")
        query = replace(query, retry=spoiled)
        wide = _read((yield from table.ask(query)), _WIDE)
        if any(total is None for total in wide):
            raise ValueError(f"{table.step}: a sum is too large to represent. Rescale the data.")
        sums[list(spoiled)] = wide
        if parts:
            for part, share in zip(parts, server.shares(query) or (), strict=True):
                part[list(spoiled)] = _read(share, _WIDE)
    return sums, parts or [sums]


def note_rounding(table: Table) -> None:
    if table.context.mechanism.hides_inputs:
        table.disclose("server", _ROUNDING)


def read_slots(query: RealQuery, totals: np.ndarray) -> np.ndarray:
    """A total's rationals, with None where a client's value did not fit."""
    return _read(totals, query._window)


def _read(totals: np.ndarray, window: _Window) -> np.ndarray:
    unit, check = 1 << (window.fraction + FLAG_BITS), (1 << FLAG_BITS) - 1
    return np.array([None if t & check else mpq(t, unit) for t in totals], dtype=object)


def rationals(floats: np.ndarray) -> np.ndarray:
    """Finite floats as exact rationals, in an array of the same shape."""
    exact = np.array([mpq(value) for value in floats.ravel().tolist()], dtype=object)
    return exact.reshape(floats.shape)


def nearest_floats(values: np.ndarray) -> np.ndarray:
    """Rationals rounded to float64; beyond its range they become infinite."""
    return np.array([_nearest(value) for value in values.ravel()]).reshape(values.shape)


def _nearest(value: Any) -> float:
    try:
        return int(value.numerator) / int(value.denominator)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


class FixedPoint(RealQuery, tag="fedps/fixed-point"):
    """Carries a `real` query."""

    query: Packed

    @property
    def size(self) -> int:
        return unpack(self.query, Query).length

    def permit(self, site: Site) -> None:
        unpack(self.query, Query).permit(site)

    def values(self, rows: Rows) -> np.ndarray:
        query = unpack(self.query, Query)
        sums = np.asarray(query.local(rows), dtype=np.float64)
        if not np.isfinite(sums).all():
            name = type(query).__name__
            raise ValueError(f'client "{rows.site.seat.name}": {name} gave NaN or infinity')
        return sums

    @property
    def reveals(self) -> str:  # type: ignore[override]
        return unpack(self.query, Query).reveals

    @property
    def open_search(self) -> bool:  # type: ignore[override]
        return unpack(self.query, Query).open_search
