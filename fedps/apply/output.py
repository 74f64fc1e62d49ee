"""Writing transformed rows, a chunk at a time, in the format of the file's suffix."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from fedps.apply.workbooks import write_workbook
from fedps.csvfiles.chunks import is_text
from fedps.csvfiles.formats import compression_of, is_parquet

SEPARATORS = {"csv": ",", "tsv": "\t"}

# Spreadsheets run a cell that starts like this, unless it is a plain number or a lone sign.
# Text that already looks escaped is escaped again, so that the escape can be undone.
_FORMULA = r"^'*(\s*[-+=@]|[\t\r])"
_HARMLESS = r"^'*[-+]([0-9.,]+([eE][-+]?[0-9]+)?)?$"


def arrow_table(rows: pd.DataFrame, types: Mapping[str, str | None]) -> pa.Table:
    """`rows`, with types that do not depend on the chunk."""
    arrays = []
    for name, column in rows.items():
        if column.dtype.kind in "biuf" or types.get(str(name), "number") == "number":
            try:
                arrays.append(pa.array(column.to_numpy(np.float64), from_pandas=True))
                continue
            except ValueError:
                pass  # A step turned numbers into text, as a constant fill value can.
        arrays.append(pa.array(column.astype("string"), pa.large_string()))
    return pa.table(arrays, names=[*map(str, rows.columns)])


def appended(
    table: pa.Table, after: Mapping[str, Any], before: Mapping[str, Any] | None = None
) -> pa.Table:
    """With the target `after` its columns, and those that are carried `before` them."""
    before = before or {}
    if repeated := [name for name in after if name in table.column_names]:
        raise ValueError(f'a step makes a column "{repeated[0]}", like the target. Rename one.')
    if repeated := [name for name in before if name in table.column_names]:
        raise ValueError(
            f'the output has a column "{repeated[0]}" already, so it cannot be carried'
        )
    names = [*before, *table.column_names, *after]
    return pa.table([*before.values(), *table.columns, *after.values()], names=names)


def format_of(path: Path) -> str:
    """One of parquet, xlsx, json, tsv and csv. The last three may be compressed."""
    if is_parquet(path):
        return "parquet"
    found = re.search(r"\.(xlsx$|(json|tsv)(?=(\.(gz|bz2|zst|lz4))?$))", path.name.lower())
    return found[1] if found else "csv"


def write_tables(tables: Iterable[pa.Table], path: Path) -> int:
    """Write at least one table, in the format of the path's suffix. Gives the number of rows."""
    lengths: list[int] = []

    def counted() -> Iterator[pa.Table]:
        for table in tables:
            lengths.append(len(table))
            yield table

    kind = format_of(path)
    rest = counted()
    first = next(rest)
    parts = chain([first], rest)
    if kind == "parquet":
        with pq.ParquetWriter(path, first.schema) as writer:
            for table in parts:
                writer.write_table(table)
    elif kind == "xlsx":
        write_workbook(map(_finite, parts), first.schema, path)
    else:
        pieces = _json(parts) if kind == "json" else _delimited(parts, SEPARATORS[kind])
        with pa.output_stream(path, compression_of(path)) as sink:
            for piece in pieces:
                sink.write(piece)
    return sum(lengths)


def _delimited(tables: Iterable[pa.Table], separator: str) -> Iterator[Any]:
    """Arrow puts quotes around all text and no number, so the file keeps its types."""
    for number, table in enumerate(tables):
        names = _escaped(pa.array(table.column_names, pa.large_string())).to_pylist()
        columns = [_escaped(c) if is_text(c) else c for c in table.columns]
        # Readers skip a blank line, which is what a lone missing value would be.
        is_lone = len(columns) == 1
        if is_lone and is_text(columns[0]):
            columns, is_lone = [columns[0].fill_null("")], False
        options = pyarrow.csv.WriteOptions(include_header=number == 0, delimiter=separator)
        buffer = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.table(columns, names=names), buffer, options)
        text = buffer.getvalue()
        yield re.sub(rb"(?m)^\n", b'""\n', text.to_pybytes()) if is_lone else text


def _json(tables: Iterable[pa.Table]) -> Iterator[bytes]:
    """A list with an object for each row."""
    encoder = msgspec.json.Encoder(decimal_format="number")
    before = b"\n"
    yield b"["
    for table in tables:
        if len(set(table.column_names)) < table.num_columns:
            raise ValueError("two columns of the output have one name, which JSON cannot hold")
        for batch in _finite(table).to_batches(2**10):
            if len(batch):
                yield before + b",\n".join(map(encoder.encode, batch.to_pylist()))
                before = b",\n"
    yield b"\n]\n"


def _finite(table: pa.Table) -> pa.Table:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_floating(column.type) and np.isinf(column.to_numpy()).any():
            raise ValueError(
                f'column "{name}" of the output has an infinite value, which JSON and workbooks '
                f"cannot hold. Write CSV or Parquet."
            )
    return table


def _is_risky(cells: Any) -> Any:
    is_formula = pc.match_substring_regex(cells, _FORMULA)
    return pc.and_not(is_formula, pc.match_substring_regex(cells, _HARMLESS))


def _escaped(cells: Any) -> Any:
    return pc.if_else(_is_risky(cells), pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def unescaped(cells: Any) -> Any:
    """Text from CSV or TSV output, without the apostrophes that keep it from being a formula."""
    return pc.if_else(
        _is_risky(cells), pc.replace_substring_regex(cells, "^'", "", max_replacements=1), cells
    )
