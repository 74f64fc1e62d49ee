"""Writing transformed rows, a chunk at a time, as CSV or Parquet."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from fedps.csvfiles.cells import is_parquet, is_text

# Spreadsheets run a cell that starts like this, unless it is a plain number or a lone sign.
_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_HARMLESS = r"^[-+]([0-9.,]+([eE][-+]?[0-9]+)?)?$"


def arrow_table(
    rows: pd.DataFrame, types: Mapping[str, str | None], extra: Mapping[str, Any]
) -> pa.Table:
    """`rows` and then the `extra` columns, with types that do not depend on the chunk."""
    if repeated := [name for name in extra if name in rows.columns]:
        raise ValueError(f'a step makes a column "{repeated[0]}", like the target. Rename one.')
    arrays = []
    for name, column in rows.items():
        if column.dtype.kind in "biuf" or types.get(str(name), "number") == "number":
            try:
                arrays.append(pa.array(column.to_numpy(np.float64), from_pandas=True))
                continue
            except ValueError:
                pass  # A step turned numbers into text, as a constant fill value can.
        arrays.append(pa.array(column.astype("string"), pa.large_string()))
    return pa.table([*arrays, *extra.values()], names=[*map(str, rows.columns), *extra])


def write_tables(tables: Iterable[pa.Table], path: Path) -> int:
    """Write in the format of the path's suffix. Gives the number of rows."""
    n_rows, writer = 0, None
    with ExitStack() as stack:
        for table in tables:
            table = table if is_parquet(path) else _without_formulas(table)
            if writer is None and is_parquet(path):
                writer = stack.enter_context(pq.ParquetWriter(path, table.schema))
            elif writer is None:
                sink = stack.enter_context(pa.output_stream(path))
                writer = stack.enter_context(pyarrow.csv.CSVWriter(sink, table.schema))
            writer.write_table(table)
            n_rows += len(table)
    return n_rows


def _without_formulas(table: pa.Table) -> pa.Table:
    names = _escaped(pa.array(table.column_names, pa.large_string())).to_pylist()
    return pa.table([_escaped(c) if is_text(c) else c for c in table.columns], names=names)


def _escaped(cells: Any) -> Any:
    risky = pc.and_not(*(pc.match_substring_regex(cells, p) for p in (_FORMULA, _HARMLESS)))
    return pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
