"""A text file's separator, and its rows as columns of trimmed text."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec.structs import replace

from fedps.csvfiles.chunks import Batch, Reading, is_filled, trimmed
from fedps.csvfiles.formats import check_not_misnamed, compression_of
from fedps.csvfiles.headers import (
    EMPTY,
    TOP_ROWS,
    may_have_title,
    names_misfit,
    note_title,
    title_length,
)
from fedps.csvfiles.options import SKIP_TITLE, LayoutError, ReadOptions
from fedps.csvfiles.records import Dialect, Record, checked, independent_rows, numbered, records

MAX_COLUMNS = 100_000

_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas", " ": "spaces"}
_USUAL_SEPARATORS = ",;\t|"
# Excel's own mark. A spreadsheet that saves the file again may quote it, or pad it with cells.
_DECLARED_SEPARATOR = re.compile(r'"?sep=([^"\w])"?[,;\s]*', re.IGNORECASE | re.ASCII)


def with_layout(
    path: Path, options: ReadOptions, reading: Reading, find_header: bool
) -> ReadOptions:
    """The options, with the separator and the lines to skip that the file leaves in no doubt."""
    if reading == "lenient" and not options.has_header:
        # The first line is a row, which must decide nothing.
        return options
    with pa.input_stream(path, compression_of(path)) as stream:
        check_not_misnamed(path, stream.read(16))
    find_header = find_header and may_have_title(options, reading)
    options = _below_declared_separator(path, options, reading)
    if find_header:
        options = _below_title(path, options)
    return _with_separator(path, options, reading)


def _below_declared_separator(path: Path, options: ReadOptions, reading: Reading) -> ReadOptions:
    with _lines(path, options, reading) as lines:
        _, line = next(lines, (0, ""))
    declared = _DECLARED_SEPARATOR.fullmatch(line.rstrip("\r\n"))
    if not declared or declared[1] in "\r\n":
        return options
    mark = declared[1]
    skip_rows = options.skip_rows + 1
    may_be_a_row = reading != "exact" and not options.has_header
    if may_be_a_row or options.separator not in (",", mark):
        raise LayoutError(
            f"it starts with {line.strip()!r:.60}. Pass --skip-rows {skip_rows} --sep "
            f"{_sep_value(mark)}."
        )
    return replace(options, sep=mark, skip_rows=skip_rows)


def _below_title(path: Path, options: ReadOptions) -> ReadOptions:
    candidates = _USUAL_SEPARATORS if options.separator == "," else options.separator
    for mark in candidates:
        dialect = Dialect(mark)
        top = []
        # Quotes may well be unbalanced under a separator that is not the file's.
        with _lines(path, options, "exact") as lines, suppress(ValueError):
            for number, (_, record) in enumerate(records(lines, dialect), options.skip_rows + 1):
                cells = dialect.cells(record)
                if any(cells):
                    top.append((number, cells))
                if len(top) == TOP_ROWS:
                    break
        if skip_rows := title_length(top):
            note_title(skip_rows + 1)
            return replace(options, sep=mark, skip_rows=skip_rows)
    return options


def _with_separator(path: Path, options: ReadOptions, reading: Reading) -> ReadOptions:
    first = _first_cells(path, options, reading)
    marks = [] if options.header else _other_separators(first, options)
    if not marks:
        return options
    if reading == "exact" and options.separator == ",":
        sniffed = _sniff(path, options)
        if sniffed in marks:
            return replace(options, sep=sniffed)
    raise LayoutError(
        f"its first line, {options.separator.join(first)!r:.60}, is full of "
        f"{_SEPARATORS[marks[0]]}. {SKIP_TITLE} If they separate the columns, pass --sep "
        f"{_sep_value(marks[0])}; if they are part of a name, --header."
    )


def _other_separators(first: list[str], options: ReadOptions) -> list[str]:
    # Decimal commas or commas in names may have cut the line into a few cells.
    line = options.separator.join(first)
    found = []
    for mark in _SEPARATORS:
        if mark == options.separator:
            continue
        if mark == " ":
            is_likely = len(first) == 1 and options.header is None and line.count(" ") >= 2
        else:
            is_frequent = line.count(mark) >= max(1, len(first) - 1)
            is_between_numbers = re.search(rf"\d,\d+{re.escape(mark)}-?\d", line) is not None
            is_likely = is_frequent or is_between_numbers
        if is_likely:
            found.append(mark)
    return found


def _sniff(path: Path, options: ReadOptions) -> str | None:
    with _lines(path, options, "exact") as lines:
        top = list(islice((text.rstrip("\r\n") for _, text in lines if text.strip()), TOP_ROWS))
    # The sniffer's time grows with the square of its sample.
    n_lines = max(int(np.searchsorted(np.cumsum([len(line) for line in top]), 2**13)), 2)
    try:
        return csv.Sniffer().sniff("\n".join(top[:n_lines])[: 2**15], _USUAL_SEPARATORS).delimiter
    except csv.Error:
        return None


def _sep_value(mark: str) -> str:
    return "tab" if mark == "\t" else f"'{mark}'"


@contextmanager
def _lines(path: Path, options: ReadOptions, reading: Reading) -> Iterator[Iterator[Record]]:
    errors = "replace" if reading == "lenient" else "strict"
    stream = pa.input_stream(path, compression_of(path))
    with io.TextIOWrapper(stream, options.encoding, errors, newline="") as text:
        yield numbered(text, options)


def _without_nul(text: str) -> str:
    """pandas would drop the rest of a cell after a NUL, without a word."""
    if "\0" in text:
        raise LayoutError("it has NUL characters. It is damaged, or needs another --encoding.")
    return text


class _Feed(io.TextIOBase):
    """Records as a file for pandas."""

    def __init__(self, texts: Iterator[str]) -> None:
        self._texts = texts

    def read(self, size: int | None = -1) -> str:
        return _without_nul("".join(islice(self._texts, 256)))


def _first_cells(path: Path, options: ReadOptions, reading: Reading) -> list[str]:
    dialect = Dialect(options.separator)
    with _lines(path, options, reading) as lines:
        for _, record in records(lines, dialect):
            if record.strip():
                return dialect.cells(_without_nul(record))
    raise ValueError(EMPTY)


def text_batches(
    path: Path, options: ReadOptions, reading: Reading, n_cells: int
) -> Iterator[Batch]:
    """The rows that have a value, about `n_cells` cells at a time."""
    if reading == "lenient":
        yield from _lenient_batches(path, options)
        return
    first = _first_cells(path, options, reading)
    if len(first) < len(options.names):
        raise LayoutError(names_misfit(first, options))
    _check_width(len(first))
    with _lines(path, options, reading) as source:
        rows = records(source, Dialect(options.separator))
        texts = checked(rows, options, private=reading == "private")
        for frame in _frames(texts, first, options, n_cells):
            *columns, spare = (trimmed(cells.to_numpy()) for _, cells in frame.items())
            lines = frame.index.to_numpy() + options.skip_rows + 1
            too_long = lines[is_filled(spare)]
            if len(too_long):
                raise LayoutError(_too_long(too_long[0], first, options))
            filled = np.logical_or.reduce([is_filled(cells) for cells in columns])
            if not filled.all():
                columns, lines = [cells.filter(filled) for cells in columns], lines[filled]
            if len(lines):
                yield columns, lines


def _frames(
    texts: Iterator[str], first: list[str], options: ReadOptions, n_cells: int
) -> Iterator[pd.DataFrame]:
    try:
        yield from pd.read_csv(
            _Feed(texts),
            sep=options.separator,
            header=None,
            # pandas cuts a long row short if it opens a chunk. A spare column shows that.
            names=range(len(first) + 1),
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            chunksize=max(n_cells // len(first), 100),
        )
    except pd.errors.EmptyDataError:
        raise ValueError(EMPTY) from None
    except pd.errors.ParserError as error:
        # pandas gives the line's number only in its message.
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise LayoutError(_too_long(int(line[1]) + options.skip_rows, first, options)) from None
        raise ValueError(f"it is not a table ({str(error).split('error: ')[-1].strip()})") from None


def _lenient_batches(path: Path, options: ReadOptions) -> Iterator[Batch]:
    with _lines(path, options, "lenient") as lines:
        rows = independent_rows(lines, options)
        while batch := list(islice(rows, 2**12)):
            _check_width(len(batch[0][1]))
            columns = zip(*(cells for _, cells in batch), strict=True)
            yield [trimmed(cells) for cells in columns], np.array([line for line, _ in batch])


def _check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"it has over {MAX_COLUMNS:,} columns, which is the limit")


def _too_long(line: int, first: list[str], options: ReadOptions) -> str:
    return (
        f"line {line} has more cells than the {len(first)} of the first line, "
        f"{options.separator.join(first)!r:.60}. {SKIP_TITLE} Otherwise check --sep, and put "
        f"quotes around cells that hold it, such as numbers with decimal commas."
    )
