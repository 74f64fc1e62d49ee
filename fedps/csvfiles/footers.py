"""Rows at the end of a table that are not data: totals, averages and notes.

A row of totals is known by its arithmetic, in any language. Data can add up by chance, as 1, 2, 3
does, so each cell is weighed by its surprise: the negative log10 of the chance that data fits so.
"""

import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow.compute as pc

from fedps.csvfiles.chunks import Chunk, is_filled, joined
from fedps.csvfiles.columns import numbers_as_written
from fedps.csvfiles.options import LayoutError, ReadOptions

_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum):?", re.IGNORECASE)
# Totals may be followed by averages and a note.
_LAST_ROWS = 3
# Enough rows to tell what a column usually holds.
_SAMPLE_ROWS = 50
# Each column that is added up is parsed a second time.
_MOST_COLUMNS = 64

_ENOUGH_SURPRISE = math.log10(500)
_SURPRISE_OF_A_LABEL = 1.5
_SURPRISE_OF_A_MISFIT = -1.3
# A value that is the sum of two others is common. Each further term makes it 50 times rarer.
_SURPRISE_OF_A_TERM = math.log10(50)


def without_footer(chunks: Iterator[Chunk], options: ReadOptions) -> Iterator[Chunk]:
    """Leave out the rows that `skip_footer` names. Without it, refuse what looks like a footer."""
    if options.skip_footer == 0:
        yield from chunks
        return
    n_skipped = options.skip_footer or 0
    held = next(chunks)
    earlier = _Tallies(options)
    for chunk in chunks:
        if len(chunk) > n_skipped + _SAMPLE_ROWS:
            earlier.add(held)
            yield held
            held = chunk
        else:
            held = joined([held, chunk])
    kept = held.without_last(n_skipped)
    n_summaries = earlier.summary_rows(kept)
    if n_summaries:
        fault = (
            f"line {kept.lines[-n_summaries]} holds the totals or averages of the rows above it. "
            f"Pass --skip-footer {n_skipped + n_summaries}"
        )
        if not n_skipped:
            raise LayoutError(f"{fault}, or --skip-footer 0 if it is data.")
        warnings.warn(f"{fault}, unless it is data.", stacklevel=2)
    elif len(held):
        _check_last_row(held, earlier, n_skipped)
    yield kept


def _check_last_row(held: Chunk, earlier: "_Tallies", n_skipped: int) -> None:
    first, *others = (cells[-1].as_py() for cells in held.columns.values())
    is_note = len(others) > 1 and not any(others) and (" " in first or first == "```")
    # A total that no longer adds up is still no row, unless other rows have that word too.
    labels = next(iter(held.columns.values()))
    is_footer = is_note or (_TOTAL.fullmatch(first) and pc.equal(labels, first).true_count == 1)
    if is_footer and not n_skipped:
        raise LayoutError(
            f"line {held.lines[-1]}, the last, starts with {first!r:.60} and looks like a "
            f"total or a note. Pass --skip-footer 1, or --skip-footer 0 if it is data."
        )
    if n_skipped and not is_footer and any(others) and not earlier.summary_rows(held):
        warnings.warn(
            f"--skip-footer leaves out line {held.lines[-1]}, which starts with {first!r:.60} "
            f"and looks like data",
            stacklevel=2,
        )


@dataclass(frozen=True)
class _Tally:
    """Of a column's numbers."""

    count: int = 0
    n_nonzero: int = 0
    total: float = 0.0
    largest: float = 0.0

    def plus(self, values: np.ndarray) -> "_Tally":
        values = values[np.isfinite(values)]
        with np.errstate(over="ignore", invalid="ignore"):
            total = self.total + float(values.sum())
        return _Tally(
            self.count + len(values),
            self.n_nonzero + int(np.count_nonzero(values)),
            total,
            float(np.abs(values).max(initial=self.largest)),
        )


class _Tallies:
    """The numeric columns of the chunks that have gone by."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._columns: dict[str, _Tally] = {}

    def add(self, chunk: Chunk) -> None:
        self._columns = self._columns or self._numeric_columns(chunk)
        for name, tally in self._columns.items():
            self._columns[name] = tally.plus(self._numbers(chunk.columns[name]))

    def summary_rows(self, last: Chunk) -> int:
        """How many rows of the last chunk to cut, so that none sums up those above it."""
        tallies = self._columns or self._numeric_columns(last)
        values = {name: self._numbers(last.columns[name]) for name in tallies}
        for n_cut in range(min(_LAST_ROWS, len(last)), 0, -1):
            row = len(last) - n_cut
            surprise = 0.0
            for name, tally in tallies.items():
                above, value = values[name][:row], float(values[name][row])
                if math.isfinite(value):
                    surprise += _surprise(value, tally.plus(above), above[np.isfinite(above)])
            if surprise > 0 and _has_label(last, row, values):
                surprise += _SURPRISE_OF_A_LABEL
            # Rows further up are less often totals, so they need more evidence.
            if surprise >= _ENOUGH_SURPRISE + n_cut - 1:
                return n_cut
        return 0

    def _numeric_columns(self, chunk: Chunk) -> dict[str, _Tally]:
        found: dict[str, _Tally] = {}
        for name, cells in chunk.columns.items():
            sample = cells.filter(is_filled(cells))[:_SAMPLE_ROWS]
            if np.isfinite(self._numbers(sample)).any():
                found[name] = _Tally()
            if len(found) == _MOST_COLUMNS:
                break
        return found

    def _numbers(self, cells: Any) -> np.ndarray:
        return numbers_as_written(cells, self._options)


def _surprise(value: float, tally: _Tally, recent: np.ndarray) -> float:
    """Of a value that is the sum or the mean of those above it, as far as its digits go."""
    # Zeros add up in any column of data.
    if tally.count < 2 or not len(recent) or value == 0:
        return 0.0
    grain = 10.0 ** int(Decimal(repr(value)).normalize().as_tuple().exponent)
    last_digit = max(min(grain, 1.0), 1e-12 * tally.largest, 1e-300)
    slack = last_digit / 2
    if not value.is_integer():
        # The terms of a sum with decimals may each have been rounded for display.
        slack *= math.sqrt(tally.count)
    is_sum = abs(value - tally.total) <= slack
    if is_sum and abs(value) > tally.largest and tally.n_nonzero >= 2:
        digits = math.log10(abs(value) / max(grain, last_digit))
        return digits + _SURPRISE_OF_A_TERM * (tally.n_nonzero - 2)

    if is_sum and value in recent:
        return 0.0

    miss = abs(value - tally.total / tally.count)
    if not is_sum and not miss <= last_digit / 2:
        return _SURPRISE_OF_A_MISFIT
    spread = float(np.std(recent / tally.largest)) * tally.largest if tally.largest else 0.0
    if tally.count < 3 or not spread:
        return 0.0
    # The density of a normal distribution at its mean.
    chance = last_digit / (math.sqrt(2 * math.pi) * spread)
    if miss < last_digit / (2 * tally.count):
        # A mean seldom comes out with nothing to round.
        chance /= tally.count
    # In a column of mostly zeros, the rounded mean is just the usual value.
    share_alike = (np.count_nonzero(recent == value) - 1) / len(recent)
    return -math.log10(min(max(chance, share_alike, 1e-12), 1.0))


def _has_label(chunk: Chunk, row: int, numeric: dict[str, np.ndarray]) -> bool:
    """Whether the row has a word among numbers, or a new cell where the others repeat."""
    for name, cells in chunk.columns.items():
        above, cell = cells[:row], cells[row].as_py()
        if pc.equal(above, cell).true_count:
            continue
        if name in numeric:
            if cell and np.isnan(numeric[name][row]):
                return True
        elif not cell or len(above.unique()) < len(above):
            return True
    return False
