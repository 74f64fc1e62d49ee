"""A file as chunks of named columns: trimmed text from CSV, and text or numbers from Parquet."""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fedps.csvfiles.options import ReadOptions

CHUNK_CELLS = 2**20
MAX_COLUMNS = 100_000

_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas", " ": "spaces"}
_DIGITS = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum):?", re.IGNORECASE)
_TITLE = "If a title stands above the header, skip its lines with --skip-rows."


@dataclass(frozen=True)
class Chunk:
    """`lines` numbers the rows from 1. A cell with line breaks counts as one line.

    In a `typed` chunk the file itself says which columns are text.
    """

    columns: dict[str, Any]
    lines: np.ndarray
    typed: bool = False

    def __len__(self) -> int:
        return len(self.lines)

    def rows(self, start: int, stop: int) -> "Chunk":
        columns = {name: cells[start:stop] for name, cells in self.columns.items()}
        return Chunk(columns, self.lines[start:stop], self.typed)

    def place(self, name: str, found: Any) -> str:
        """The first cell that `found` marks, for a message."""
        row = pc.index(found, True).as_py()
        where = f"{'row' if self.typed else 'line'} {self.lines[row]}"
        return f'{where}, column "{name}" has {self.columns[name][row].as_py()!r:.60}'


def joined(chunks: Sequence[Chunk]) -> Chunk:
    names = chunks[0].columns
    columns = {name: pa.concat_arrays([c.columns[name] for c in chunks]) for name in names}
    return Chunk(columns, np.concatenate([c.lines for c in chunks]), chunks[0].typed)


def is_text(cells: Any) -> bool:
    return bool(pa.types.is_large_string(cells.type))


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def read_chunks(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """At least one chunk, which may have no rows. Errors do not name the file."""
    if not path.is_file():
        raise ValueError("it is not a regular file" if path.exists() else "there is no such file")
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise ValueError("it is a workbook. Save the sheet as CSV.")
    if path.suffix.lower() in (".zip", ".xz", ".tar", ".7z"):
        raise ValueError("it is an archive. Unpack it; only .gz, .bz2 and .zst are read as such.")
    try:
        yield from _parquet(path) if is_parquet(path) else _without_footer(path, options)
    except UnicodeError:
        raise ValueError(
            f"it is not {options.encoding} text. Name its encoding, such as --encoding cp1252 "
            f"(Excel on Windows) or --encoding utf-16."
        ) from None
    except pd.errors.EmptyDataError:
        raise ValueError("it is empty. A file with no rows still needs its header.") from None
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"it cannot be read: {error}") from None


class _Text(io.TextIOWrapper):
    """pandas would drop the rest of a cell after a NUL, without a word."""

    def read(self, size: int | None = -1) -> str:
        if "\0" in (text := super().read(size)):
            raise ValueError("it has NUL characters. It is damaged, or needs another --encoding.")
        return text


@contextmanager
def _frames(path: Path, options: ReadOptions, **extent: Any) -> Iterator[Iterator[pd.DataFrame]]:
    with _Text(pa.input_stream(path), options.encoding, newline="") as text:
        yield pd.read_csv(
            text,
            sep=options.separator,
            skiprows=options.skip_rows,
            header=None,
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            low_memory=False,
            **extent,
        )


def _filled_rows(path: Path, options: ReadOptions) -> Iterator[tuple[list[Any], np.ndarray]]:
    first: list[str] = []
    try:
        with _frames(path, options, chunksize=1) as frames:
            first = next(frames).iloc[0].tolist()
        _check_separator(first, options)
        if (width := len(first)) < len(options.names):
            raise ValueError(_names_misfit(first, options))
        if width > MAX_COLUMNS:
            raise ValueError(f"it has over {MAX_COLUMNS:,} columns, which is the limit")
        # pandas cuts a long row short if it opens a chunk. A spare column shows that.
        extent = {"names": range(width + 1), "chunksize": max(CHUNK_CELLS // width, 100)}
        with _frames(path, options, skip_blank_lines=False, **extent) as frames:
            for frame in frames:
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
            raise ValueError(_too_long(int(line[1]), first, options)) from None
        cause = str(error).split("error: ")[-1].strip()
        raise ValueError(f"it is cut short or has an unclosed quote ({cause})") from None


def _trimmed(cells: np.ndarray) -> Any:
    return pc.utf8_trim_whitespace(pa.array(cells, pa.large_string()))


def _is_filled(cells: Any) -> np.ndarray:
    return pc.binary_length(cells).to_numpy() > 0


def _check_separator(first: list[str], options: ReadOptions) -> None:
    # Decimal commas or commas in names may have cut the line into a few cells.
    line = options.separator.join(first)
    for mark, name in _SEPARATORS.items():
        least = max(2 if mark == " " else 1, len(first) - 1)
        between_numbers = mark != " " and re.search(rf"\d,\d+{re.escape(mark)}-?\d", line)
        if mark == options.separator or (mark == " " and (first[1:] or options.header is False)):
            continue
        if not options.header and (line.count(mark) >= least or between_numbers):
            if line.lower().startswith("sep="):
                raise ValueError(f"it starts with {line!r:.20}. Pass --skip-rows 1 and that --sep.")
            option = "tab" if mark == "\t" else f"'{mark}'"
            raise ValueError(
                f"its first line, {line!r:.60}, is full of {name}. If they separate the columns, "
                f"pass --sep {option}; if they are part of a name, --header. {_TITLE}"
            )


def _too_long(line: int, first: list[str], options: ReadOptions) -> str:
    return (
        f"line {line} has more cells than the {len(first)} of the first line, "
        f"{options.separator.join(first)!r:.60}. {_TITLE} Otherwise check --sep, and put quotes "
        f"around cells that hold it, such as numbers with decimal commas."
    )


def _named_chunks(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    names: list[str] | None = None
    has_header = not options.names if options.header is None else options.header
    for columns, lines in _filled_rows(path, options):
        if names is None:
            first = [cells[0].as_py() for cells in columns]
            names = _names(first, has_header, options)
            header = first if has_header else names
            if has_header:
                columns, lines = [cells[1:] for cells in columns], lines[1:]
        _check_no_header(header, columns, lines)
        for number, (name, cells) in enumerate(zip(names, columns, strict=True), start=1):
            if not name and _is_filled(cells).any():
                raise ValueError(
                    f"column {number} has values but no name. {_TITLE} If it holds row numbers, "
                    f"pass --drop column{number}."
                )
        yield Chunk({n: cells for n, cells in zip(names, columns, strict=True) if n}, lines)
    if names is None:
        raise pd.errors.EmptyDataError


def _names(first: list[str], has_header: bool, options: ReadOptions) -> list[str]:
    """An empty name marks a column that must hold nothing."""
    numbered = [f"column{number}" for number in range(1, len(first) + 1)]
    if options.names:
        if any(first[len(options.names) :]):
            raise ValueError(_names_misfit(first, options))
        names = [*options.names, *[""] * (len(first) - len(options.names))]
    elif not has_header:
        names = numbered
    else:
        if options.header is None and (numbers := list(filter(_DIGITS.fullmatch, first))):
            raise ValueError(
                f"its first line has the number {numbers[0]:.30} where a column's name should be. "
                f"Pass --names or --no-header if that line is data, or else --header. {_TITLE}"
            )
        names = [
            name or (number if number in options.drop else "")
            for name, number in zip(first, numbered, strict=True)
        ]
    return _distinct(names)


def _names_misfit(first: list[str], options: ReadOptions) -> str:
    return (
        f"--names lists {len(options.names)} columns, but the first line has {len(first)}: "
        f"{options.separator.join(first)!r:.60}. Check --names and --sep, or skip a title with "
        f"--skip-rows."
    )


def _distinct(names: Sequence[str]) -> list[str]:
    names = [unicodedata.normalize("NFC", name.strip()) for name in names]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(
            f"two columns are called {repeated[0]!r:.60}. Rename one, or give all names with "
            f"--names. {_TITLE}"
        )
    return names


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


def _without_footer(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    chunks, footer = _named_chunks(path, options), options.skip_footer or 0
    held = next(chunks)
    for chunk in chunks:
        if len(chunk) > footer:
            yield held
            held = chunk
        else:
            held = joined([held, chunk])
    if options.skip_footer is None and len(held):
        first, *others = (cells[-1].as_py() for cells in held.columns.values())
        is_note = len(others) > 1 and not any(others) and " " in first
        if is_note or _TOTAL.fullmatch(first):
            raise ValueError(
                f"line {held.lines[-1]}, the last, starts with {first!r:.60} and looks like a "
                f"total or a note. Pass --skip-footer 1, or --skip-footer 0 if it is data."
            )
    yield held.rows(0, max(len(held) - footer, 0))


def _parquet(path: Path) -> Iterator[Chunk]:
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
        # pandas stores an unnamed index as a column.
        fields = [f for f in file.schema_arrow if not f.name.startswith("__index_level_")]
        if nested := [f.name for f in fields if pa.types.is_nested(f.type)]:
            raise ValueError(f'column "{nested[0]}" holds lists or records. Flatten it.')
        names, start = _distinct([f.name for f in fields]), 1
        batches = file.iter_batches(max(CHUNK_CELLS // max(len(names), 1), 100))
        if not file.metadata.num_rows:
            batches = [pa.RecordBatch.from_pylist([], pa.schema(fields))]
        for batch in batches:
            columns = {n: _plain(batch.column(f.name)) for n, f in zip(names, fields, strict=True)}
            yield Chunk(columns, np.arange(start, start + len(batch)), typed=True)
            start += len(batch)


def _plain(cells: Any) -> Any:
    types = pa.types
    numeric = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    if any(test(cells.type) for test in numeric):
        return cells
    return pc.utf8_trim_whitespace(cells.cast(pa.large_string())).fill_null("")
