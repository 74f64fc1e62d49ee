"""A file as chunks of named columns: trimmed text, or from Parquet also numbers."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedps.csvfiles.chunks import Chunk, Reading, joined
from fedps.csvfiles.harmonising import harmonised
from fedps.csvfiles.names import distinct
from fedps.csvfiles.options import ReadOptions
from fedps.csvfiles.parquet import parquet_chunks
from fedps.csvfiles.records import (
    NUMERAL,
    Dialect,
    Record,
    checked,
    independent_rows,
    numbered,
    records,
)
from fedps.csvfiles.xlsx import sheet_rows

CHUNK_CELLS = 2**20
MAX_COLUMNS = 100_000

_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas", " ": "spaces"}
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum):?", re.IGNORECASE)
_TITLE = "If a title stands above the header, skip its lines with --skip-rows."


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def read_chunks(
    path: Path, options: ReadOptions, reading: Reading = "exact", as_written: bool = True
) -> Iterator[Chunk]:
    """At least one chunk, which may have no rows. Errors do not name the file."""
    for chunk in _own_chunks(path, options, reading, as_written):
        yield harmonised(chunk, options, reading != "lenient") if options.columns else chunk


def _own_chunks(
    path: Path, options: ReadOptions, reading: Reading, as_written: bool
) -> Iterator[Chunk]:
    if not path.is_file():
        raise ValueError("it is not a regular file" if path.exists() else "there is no such file")
    if path.suffix.lower() in (".xls", ".xlsb", ".ods"):
        raise ValueError("it is a workbook of another kind. Save it as .xlsx, or the sheet as CSV.")
    if path.suffix.lower() in (".zip", ".xz", ".tar", ".7z"):
        raise ValueError("it is an archive. Unpack it; only .gz, .bz2 and .zst are read as such.")
    try:
        if is_parquet(path):
            yield from parquet_chunks(path, options, reading, as_written, CHUNK_CELLS)
        else:
            options = options if _is_workbook(path) else _with_separator(path, options, reading)
            chunks = _named_chunks(path, options, reading)
            if reading != "lenient":
                chunks = _without_footer(chunks, options)
            elif _is_workbook(path) and options.skip_footer:
                whole = joined(list(chunks))
                chunks = iter([whole.rows(0, max(len(whole) - options.skip_footer, 0))])
            yield from chunks
    except UnicodeError:
        raise ValueError(
            f"it is not {options.encoding} text. Name its encoding, such as --encoding cp1252 "
            f"(Excel on Windows) or --encoding utf-16."
        ) from None
    except pd.errors.EmptyDataError:
        raise ValueError("it is empty. A file with no rows still needs its header.") from None
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"it cannot be read: {error}") from None


@contextmanager
def _lines(path: Path, options: ReadOptions, reading: Reading) -> Iterator[Iterator[Record]]:
    errors = "replace" if reading == "lenient" else "strict"
    with io.TextIOWrapper(pa.input_stream(path), options.encoding, errors, newline="") as text:
        yield numbered(text, options)


def _without_nul(text: str) -> str:
    """pandas would drop the rest of a cell after a NUL, without a word."""
    if "\0" in text:
        raise ValueError("it has NUL characters. It is damaged, or needs another --encoding.")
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
    raise pd.errors.EmptyDataError


def _with_separator(path: Path, options: ReadOptions, reading: Reading) -> ReadOptions:
    """The options, with the separator of a file that clearly has another than the comma."""
    if reading == "lenient" and not options.has_header:
        return options
    first = _first_cells(path, options, reading)
    line = options.separator.join(first)
    if not options.header and (declared := re.match(r"(?i)sep=(.?),*$", line)):
        # A tab is lost with the spaces around cells.
        mark = _sep_value(declared[1] or "\t")
        raise ValueError(
            f"it starts with {line!r}. Pass --skip-rows {options.skip_rows + 1} --sep {mark}."
        )
    if not (marks := _other_separators(first, options)):
        return options
    if (
        reading == "exact"
        and options.separator == ","
        and (found := _sniff(path, options)) in marks
    ):
        return msgspec.structs.replace(options, sep=found)
    raise ValueError(
        f"its first line, {line!r:.60}, is full of {_SEPARATORS[marks[0]]}. {_TITLE} If they "
        f"separate the columns, pass --sep {_sep_value(marks[0])}; if they are part of a name, "
        f"--header."
    )


def _other_separators(first: list[str], options: ReadOptions) -> list[str]:
    # Decimal commas or commas in names may have cut the line into a few cells.
    line, found = options.separator.join(first), []
    for mark in _SEPARATORS:
        least = max(2 if mark == " " else 1, len(first) - 1)
        between_numbers = mark != " " and re.search(rf"\d,\d+{re.escape(mark)}-?\d", line)
        if mark == options.separator or (mark == " " and (first[1:] or options.header is False)):
            continue
        if not options.header and (line.count(mark) >= least or between_numbers):
            found.append(mark)
    return found


def _sniff(path: Path, options: ReadOptions) -> str | None:
    with _lines(path, options, "exact") as lines:
        top = list(islice((text.rstrip("\r\n") for _, text in lines if text.strip()), 50))
    # The sniffer's time grows with the square of its sample.
    n_lines = max(int(np.searchsorted(np.cumsum([len(line) for line in top]), 2**13)), 2)
    try:
        return csv.Sniffer().sniff("\n".join(top[:n_lines])[: 2**15], ",;\t|").delimiter
    except csv.Error:
        return None


def _sep_value(mark: str) -> str:
    return "tab" if mark == "\t" else f"'{mark}'"


def _filled_rows(
    path: Path, options: ReadOptions, reading: Reading
) -> Iterator[tuple[list[Any], np.ndarray]]:
    first = _first_cells(path, options, reading)
    if (width := len(first)) < len(options.names):
        raise ValueError(_names_misfit(first, options))
    _check_width(width)
    try:
        with _lines(path, options, reading) as source:
            texts = checked(
                records(source, Dialect(options.separator)), options, reading != "exact"
            )
            for frame in pd.read_csv(
                _Feed(texts),
                sep=options.separator,
                header=None,
                # pandas cuts a long row short if it opens a chunk. A spare column shows that.
                names=range(width + 1),
                dtype=object,
                na_filter=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                chunksize=max(CHUNK_CELLS // width, 100),
            ):
                columns = [_trimmed(cells.to_numpy()) for _, cells in frame.items()]
                lines = frame.index.to_numpy() + options.skip_rows + 1
                if len(spilled := lines[_is_filled(columns.pop())]):
                    raise ValueError(_too_long(spilled[0], first, options))
                filled = np.logical_or.reduce([_is_filled(cells) for cells in columns])
                if not filled.all():
                    columns, lines = [cells.filter(filled) for cells in columns], lines[filled]
                if len(lines):
                    yield columns, lines
    except pd.errors.ParserError as error:
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise ValueError(_too_long(int(line[1]) + options.skip_rows, first, options)) from None
        raise ValueError(f"it is not a table ({str(error).split('error: ')[-1].strip()})") from None


def _lenient_rows(path: Path, options: ReadOptions) -> Iterator[tuple[list[Any], np.ndarray]]:
    with _lines(path, options, "lenient") as lines:
        rows = independent_rows(lines, options)
        while batch := list(islice(rows, 2**12)):
            _check_width(len(batch[0][1]))
            columns = zip(*(cells for _, cells in batch), strict=True)
            yield [_trimmed(cells) for cells in columns], np.array([line for line, _ in batch])


def _sheet_rows(
    path: Path, options: ReadOptions, strict: bool
) -> Iterator[tuple[list[Any], np.ndarray]]:
    rows, width = sheet_rows(path, options, strict), len(options.names)
    while batch := list(islice(rows, 2**12)):
        width = width or len(batch[0][1])
        if spilled := [number for number, cells in batch if len(cells) > width]:
            fault = f"row {spilled[0]} has values beyond the {width} columns of the first"
            if strict:
                raise ValueError(f"{fault}. {_TITLE} Otherwise name those columns.")
            warnings.warn(f"{fault}, which are left out", stacklevel=2)
        columns = zip(*((cells + [""] * width)[:width] for _, cells in batch), strict=True)
        yield [_trimmed(cells) for cells in columns], np.array([number for number, _ in batch])


def _check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"it has over {MAX_COLUMNS:,} columns, which is the limit")


def _trimmed(cells: Any) -> Any:
    return pc.utf8_trim_whitespace(pa.array(cells, pa.large_string()))


def _is_filled(cells: Any) -> np.ndarray:
    return pc.binary_length(cells).to_numpy() > 0


def _too_long(line: int, first: list[str], options: ReadOptions) -> str:
    return (
        f"line {line} has more cells than the {len(first)} of the first line, "
        f"{options.separator.join(first)!r:.60}. {_TITLE} Otherwise check --sep, and put quotes "
        f"around cells that hold it, such as numbers with decimal commas."
    )


def _named_chunks(path: Path, options: ReadOptions, reading: Reading) -> Iterator[Chunk]:
    names: list[str] | None = None
    is_lenient = reading == "lenient"
    if _is_workbook(path):
        rows = _sheet_rows(path, options, not is_lenient)
    else:
        rows = _lenient_rows(path, options) if is_lenient else _filled_rows(path, options, reading)
    for columns, lines in rows:
        if names is None:
            first = [cells[0].as_py() for cells in columns]
            names = _names(first, options)
            header = first if options.has_header else names
            if options.has_header:
                columns, lines = [cells[1:] for cells in columns], lines[1:]
        if not is_lenient:
            _check_no_header(header, columns, lines)
        for number, (name, cells) in enumerate(zip(names, columns, strict=True), start=1):
            if not name and _is_filled(cells).any():
                fault = f"column {number} has values but no name"
                if not is_lenient:
                    raise ValueError(f"{fault}. {_unnamed_advice(number, columns, lines)}")
                warnings.warn(f"{fault}, so it is left out", stacklevel=2)
        named = {name: cells for name, cells in zip(names, columns, strict=True) if name}
        yield Chunk(named, lines, separator=options.separator)
    if names is None and is_lenient and options.names:
        yield Chunk(dict.fromkeys(distinct(options.names), _trimmed([])), np.arange(0))
    elif names is None:
        raise pd.errors.EmptyDataError


def _unnamed_advice(number: int, columns: list[Any], lines: np.ndarray) -> str:
    """Dropping columns until a title passes for the header would make a row of the real one."""
    below = [cells[0].as_py() for cells in columns]
    if below[number - 1] and not any(map(NUMERAL.fullmatch, below)):
        return (
            f"If line {lines[0]} is the header, pass --skip-rows {lines[0] - 1}. If not, name it "
            f"in the file."
        )
    return f"{_TITLE} If it holds row numbers, pass --drop column{number}."


def _names(first: list[str], options: ReadOptions) -> list[str]:
    """An empty name marks a column that must hold nothing."""
    by_number = [f"column{number}" for number in range(1, len(first) + 1)]
    if options.names:
        if len(first) < len(options.names) or any(first[len(options.names) :]):
            raise ValueError(_names_misfit(first, options))
        names = [*options.names, *[""] * (len(first) - len(options.names))]
    elif not options.has_header:
        names = by_number
    else:
        if options.header is None and (numbers := list(filter(NUMERAL.fullmatch, first))):
            raise ValueError(
                f"its first line has the number {numbers[0]:.30} where a column's name should be. "
                f"Pass --names or --no-header if that line is data, or else --header. {_TITLE}"
            )
        names = [
            name or (number if number in options.drop else "")
            for name, number in zip(first, by_number, strict=True)
        ]
    return distinct(names, _TITLE)


def _names_misfit(first: list[str], options: ReadOptions) -> str:
    return (
        f"--names lists {len(options.names)} columns, but the first line has {len(first)}: "
        f"{options.separator.join(first)!r:.60}. Check --names and --sep, or skip a title with "
        f"--skip-rows."
    )


def _check_no_header(header: list[str], columns: list[Any], lines: np.ndarray) -> None:
    same = np.ones(len(lines), dtype=bool)
    for name, cells in zip(header, columns, strict=True):
        same &= pc.equal(cells, name).to_numpy(zero_copy_only=False)
        if not same.any():
            return
    raise ValueError(
        f"line {lines[same][0]} repeats the columns' names. Delete it, or check --header, "
        f"--no-header and --names."
    )


def _without_footer(chunks: Iterator[Chunk], options: ReadOptions) -> Iterator[Chunk]:
    footer = options.skip_footer or 0
    held = next(chunks)
    for chunk in chunks:
        if len(chunk) > footer:
            yield held
            held = chunk
        else:
            held = joined([held, chunk])
    if options.skip_footer != 0 and len(held):
        first, *others = (cells[-1].as_py() for cells in held.columns.values())
        is_note = len(others) > 1 and not any(others) and (" " in first or first == "```")
        is_footer = is_note or _TOTAL.fullmatch(first)
        if footer and not is_footer and any(others):
            warnings.warn(
                f"--skip-footer leaves out line {held.lines[-1]}, which starts with {first!r:.60} "
                f"and looks like data",
                stacklevel=2,
            )
        if is_footer and not footer:
            raise ValueError(
                f"line {held.lines[-1]}, the last, starts with {first!r:.60} and looks like a "
                f"total or a note. Pass --skip-footer 1, or --skip-footer 0 if it is data."
            )
    yield held.rows(0, max(len(held) - footer, 0))
