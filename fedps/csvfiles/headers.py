"""Which row holds the columns' names, and what they are."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from fedps.csvfiles.chunks import Batch, Chunk, Reading, is_filled, trimmed
from fedps.csvfiles.names import distinct
from fedps.csvfiles.options import SKIP_TITLE, USUAL_MARKS, LayoutError, ReadOptions
from fedps.csvfiles.records import NUMERAL

EMPTY = "it is empty. A file with no rows still needs its header."
# How many of a file's first rows are searched for the header.
TOP_ROWS = 50


def may_have_title(options: ReadOptions, reading: Reading) -> bool:
    """The rows show where a title ends, and under DP they must not. Options settle it too."""
    is_settled = options.skip_rows or options.names or options.header is not None
    return reading == "exact" and not is_settled


def title_length(top: Sequence[tuple[int, list[str]]]) -> int:
    """How many rows stand above the header, or 0 unless that is beyond doubt.

    `top` has the first rows with a value, each after its number. A title's lines fill at most
    half as many cells as the header, which has a word for each column, and numbers below one.
    """
    filled = [[column for column, cell in enumerate(cells) if cell] for _, cells in top]
    columns = sorted({column for row in filled for column in row})
    if len(columns) < 2 or columns not in filled[1:] or filled[0] == columns:
        return 0
    at = filled.index(columns)
    if any(2 * len(row) > len(columns) or row[0] != columns[0] for row in filled[:at]):
        return 0
    number, header = top[at]
    if not all(_may_be_name(header[column]) for column in columns):
        return 0
    below = [cells for _, cells in top[at + 1 :]]
    return number - 1 if any(_holds_numbers(below, column) for column in columns) else 0


def _may_be_name(cell: str) -> bool:
    if cell in USUAL_MARKS or NUMERAL.fullmatch(cell) or any(mark in cell for mark in ";\t|"):
        return False
    return any(map(str.isalpha, cell))


def _holds_numbers(rows: list[list[str]], column: int) -> bool:
    cells = [row[column] for row in rows if column < len(row)]
    values = [cell for cell in cells if cell and cell not in USUAL_MARKS]
    return bool(values) and all(map(NUMERAL.fullmatch, values))


def note_title(header_line: int) -> None:
    warnings.warn(
        f"line {header_line} is read as the header, and what stands above it as a title. Pass "
        f"--skip-rows {header_line - 1} to confirm that.",
        stacklevel=2,
    )


def named_chunks(
    batches: Iterator[Batch], options: ReadOptions, reading: Reading
) -> Iterator[Chunk]:
    names: list[str] | None = None
    is_lenient = reading == "lenient"
    for columns, lines in batches:
        if names is None:
            first = [cells[0].as_py() for cells in columns]
            names = _names(first, options)
            header = first if options.has_header else names
            if options.has_header:
                columns, lines = [cells[1:] for cells in columns], lines[1:]
        if not is_lenient:
            _check_no_header(header, columns, lines)
        named = {}
        for number, (name, cells) in enumerate(zip(names, columns, strict=True), start=1):
            if name:
                named[name] = cells
            elif is_filled(cells).any():
                fault = f"column {number} has values but no name"
                if not is_lenient:
                    raise LayoutError(f"{fault}. {_unnamed_advice(number, columns, lines)}")
                warnings.warn(f"{fault}, so it is left out", stacklevel=2)
        yield Chunk(named, lines, separator=options.separator)
    if names is None:
        if not (is_lenient and options.names):
            raise ValueError(EMPTY)
        yield Chunk(dict.fromkeys(distinct(options.names), trimmed([])), np.arange(0))


def _names(first: list[str], options: ReadOptions) -> list[str]:
    """An empty name marks a column that must hold nothing."""
    by_number = [f"column{number}" for number in range(1, len(first) + 1)]
    if options.names:
        if len(first) < len(options.names) or any(first[len(options.names) :]):
            raise LayoutError(names_misfit(first, options))
        names = [*options.names, *[""] * (len(first) - len(options.names))]
    elif not options.has_header:
        names = by_number
    else:
        numbers = [cell for cell in first if NUMERAL.fullmatch(cell)]
        if numbers and options.header is None:
            raise LayoutError(
                f"its first line has the number {numbers[0]:.30} where a column's name should be. "
                f"Pass --names or --no-header if that line is data, or else --header. {SKIP_TITLE}"
            )
        names = list(first)
        for column, stand_in in enumerate(by_number):
            if not names[column] and stand_in in options.drop:
                names[column] = stand_in
    return distinct(names, may_be_title=True)


def names_misfit(first: list[str], options: ReadOptions) -> str:
    return (
        f"--names lists {len(options.names)} columns, but the first line has {len(first)}: "
        f"{options.separator.join(first)!r:.60}. Check --names and --sep, or skip a title with "
        f"--skip-rows."
    )


def _unnamed_advice(number: int, columns: list[Any], lines: np.ndarray) -> str:
    """Dropping columns until a title passes for the header would make a row of the real one."""
    below = [cells[0].as_py() for cells in columns]
    if below[number - 1] and not any(map(NUMERAL.fullmatch, below)):
        return (
            f"If line {lines[0]} is the header, pass --skip-rows {lines[0] - 1}. If not, name it "
            f"in the file."
        )
    return f"{SKIP_TITLE} If it holds row numbers, pass --drop column{number}."


def _check_no_header(header: list[str], columns: list[Any], lines: np.ndarray) -> None:
    same = np.ones(len(lines), dtype=bool)
    for name, cells in zip(header, columns, strict=True):
        same &= pc.equal(cells, name).to_numpy(zero_copy_only=False)
        if not same.any():
            return
    raise LayoutError(
        f"line {lines[same][0]} repeats the columns' names. Delete it, or check --header, "
        f"--no-header and --names."
    )
