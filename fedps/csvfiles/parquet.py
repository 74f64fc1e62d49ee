"""A Parquet file as chunks of numbers and trimmed text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fedps.csvfiles.chunks import Chunk, Reading
from fedps.csvfiles.names import argument, distinct, matched
from fedps.csvfiles.options import ReadOptions


def parquet_chunks(
    path: Path, options: ReadOptions, reading: Reading, as_written: bool, n_cells: int
) -> Iterator[Chunk]:
    """A dropped column is not read, and has only nulls."""
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
        # pandas stores an unnamed index as a column.
        fields = [f for f in file.schema_arrow if not f.name.startswith("__index_level_")]
        names = distinct([f.name for f in fields])
        dropped = set(matched(options.drop, names))
        kept = {name: f for name, f in zip(names, fields, strict=True) if name not in dropped}
        batch_size = max(n_cells // max(len(names), 1), 100)
        batches = file.iter_batches(batch_size, columns=[f.name for f in kept.values()])
        if not file.metadata.num_rows:
            batches = [pa.RecordBatch.from_pylist([], pa.schema(kept.values()))]
        start = 1
        for batch in batches:
            columns = dict.fromkeys(names, pa.nulls(len(batch)))
            for name, field in kept.items():
                try:
                    columns[name] = _plain(batch.column(field.name), reading, as_written)
                except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                    raise ValueError(
                        f'column "{name}" holds lists, records or bytes ({field.type!s:.60}). Turn '
                        f"it into numbers or text, or pass --drop {argument(name)}."
                    ) from None
            lines = np.arange(start, start + len(batch))
            yield Chunk(columns, lines, typed=True, as_written=as_written)
            start += len(batch)


def _plain(cells: Any, reading: Reading, as_written: bool) -> Any:
    types, kind = pa.types, cells.type
    numeric = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    if any(test(kind) for test in numeric):
        return cells
    if types.is_nested(kind):
        raise pa.ArrowNotImplementedError
    cells = _any_text(cells) if reading == "lenient" else cells.cast(pa.large_string())
    if as_written and (types.is_timestamp(kind) or types.is_time(kind)):
        # The zeros depend on the unit that the writer chose.
        cells = pc.replace_substring_regex(cells, r"( 00:00:00(\.0+)?|\.0+)$", "")
    return pc.utf8_trim_whitespace(cells).fill_null("")


def _any_text(cells: Any) -> Any:
    """Text, with a replacement character for bytes that are not UTF-8, however they are stored."""
    try:
        text = cells.cast(pa.large_string())
        # Nothing has yet checked a column that claims to be text.
        text.validate(full=True)
    except pa.ArrowInvalid:
        raw = cells.cast(pa.large_binary()).to_pylist()
        return pa.array([(cell or b"").decode(errors="replace") for cell in raw], pa.large_string())
    return text
