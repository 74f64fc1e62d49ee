"""A file as chunks of named columns: trimmed text, or from Parquet also numbers."""

import warnings
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedps.csvfiles.chunks import Batch, Chunk, Reading, joined, trimmed
from fedps.csvfiles.delimited import text_batches, with_layout
from fedps.csvfiles.footers import without_footer
from fedps.csvfiles.formats import check_supported, is_parquet, is_workbook
from fedps.csvfiles.harmonising import harmonised
from fedps.csvfiles.headers import (
    TOP_ROWS,
    may_have_title,
    named_chunks,
    note_title,
    title_length,
)
from fedps.csvfiles.options import SKIP_TITLE, LayoutError, ReadOptions
from fedps.csvfiles.parquet import parquet_chunks
from fedps.csvfiles.xlsx import Row, sheet_rows

CHUNK_CELLS = 2**20


def read_chunks(
    path: Path,
    options: ReadOptions,
    reading: Reading = "exact",
    as_written: bool = True,
    find_header: bool = False,
) -> Iterator[Chunk]:
    """At least one chunk, which may have no rows. Errors do not name the file.

    `find_header` skips a title by itself. A deployed site must not ask for that: its columns'
    names travel in clear, so no guess may ever make a header of a row.
    """
    check_supported(path)
    try:
        if is_parquet(path):
            chunks = parquet_chunks(path, options, reading, as_written, CHUNK_CELLS)
        elif is_workbook(path):
            chunks = _workbook_chunks(path, options, reading, find_header)
        else:
            chunks = _text_chunks(path, options, reading, find_header)
        for chunk in chunks:
            if options.columns:
                yield harmonised(chunk, options, strict=reading != "lenient")
            else:
                yield chunk
    except UnicodeError:
        raise LayoutError(
            f"it is not {options.encoding} text. Name its encoding, such as --encoding cp1252 "
            f"(Excel on Windows) or --encoding utf-16."
        ) from None
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"it cannot be read: {error}") from None


def _text_chunks(
    path: Path, options: ReadOptions, reading: Reading, find_header: bool
) -> Iterator[Chunk]:
    options = with_layout(path, options, reading, find_header)
    chunks = named_chunks(text_batches(path, options, reading, CHUNK_CELLS), options, reading)
    if reading == "lenient":
        # Its footer was cut off with the lines, before any of them was left out.
        return chunks
    return without_footer(chunks, options)


def _workbook_chunks(
    path: Path, options: ReadOptions, reading: Reading, find_header: bool
) -> Iterator[Chunk]:
    rows = sheet_rows(path, options, reading)
    if find_header and may_have_title(options, reading):
        rows = _below_title(rows)
    chunks = named_chunks(_sheet_batches(rows, options, reading), options, reading)
    if reading != "lenient":
        return without_footer(chunks, options)
    whole = joined(list(chunks))
    return iter([whole.without_last(options.skip_footer or 0)])


def _below_title(rows: Iterator[Row]) -> Iterator[Row]:
    top = list(islice(rows, TOP_ROWS))
    skipped = title_length(top)
    if skipped:
        note_title(skipped + 1)
    return chain([(number, cells) for number, cells in top if number > skipped], rows)


def _sheet_batches(rows: Iterator[Row], options: ReadOptions, reading: Reading) -> Iterator[Batch]:
    width = len(options.names)
    while batch := list(islice(rows, 2**12)):
        width = width or len(batch[0][1])
        too_long = [number for number, cells in batch if len(cells) > width]
        if too_long:
            fault = f"row {too_long[0]} has values beyond the {width} columns of the first"
            if reading != "lenient":
                raise LayoutError(f"{fault}. {SKIP_TITLE} Otherwise name those columns.")
            warnings.warn(f"{fault}, which are left out", stacklevel=2)
        padded = [(cells + [""] * width)[:width] for _, cells in batch]
        columns = [trimmed(cells) for cells in zip(*padded, strict=True)]
        yield columns, np.array([number for number, _ in batch])
