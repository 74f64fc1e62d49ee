"""Tables as Excel workbooks of one sheet, in which text is never a formula."""

import re
import tempfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fedps.csvfiles.chunks import is_text

# Excel's limits. The header takes one of its 2**20 rows.
MAX_ROWS = 2**20 - 1
MAX_COLUMNS = 2**14
MAX_CHARACTERS = 2**15 - 1

# The format writes as _x001B_ what XML cannot hold, and escapes text that looks like that, or
# would once the character after it is escaped.
_NOT_XML = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")


def write_workbook(tables: Iterable[pa.Table], schema: pa.Schema, path: Path) -> None:
    # openpyxl is slow to import, and few runs need it.
    from openpyxl import Workbook

    _check(len(schema), MAX_COLUMNS, "columns")
    _check_texts(pa.array(schema.names, pa.large_string()))
    # Filling a sheet is slow, so the rows wait on disk until all are known to fit.
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        with pa.ipc.new_stream(spool, schema) as writer:
            n_rows = 0
            for table in tables:
                n_rows += len(table)
                _check(n_rows, MAX_ROWS, "rows")
                for column in filter(is_text, table.columns):
                    _check_texts(column)
                writer.write_table(table, 2**10)
        spool.seek(0)
        book = Workbook(write_only=True)
        sheet = book.create_sheet("rows")
        sheet.append(_cells(sheet, schema.names))
        for batch in pa.ipc.open_stream(spool):
            for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                sheet.append(_cells(sheet, row))
        book.save(path)


def _check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(
            f"the output has more than the {limit:,} {what} that a workbook can hold. Write CSV "
            f"or Parquet."
        )


def _check_texts(cells: Any) -> None:
    # An escape takes seven characters, so a shorter text cannot reach the limit.
    long = cells.filter(pc.greater(pc.utf8_length(cells), MAX_CHARACTERS // 7))
    for text in long.to_pylist():
        _check(len(_escaped(text).encode("utf-16-le")) // 2, MAX_CHARACTERS, "characters in a cell")


def _escaped(text: str) -> str:
    return _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _cells(sheet: Any, values: Iterable[Any]) -> list[Any]:
    from openpyxl.cell import WriteOnlyCell

    cells: list[Any] = []
    for value in values:
        if value is None or value != value:
            cells.append(None)
            continue
        if isinstance(value, bool):
            cells.append(value)
            continue
        # Left to itself, openpyxl takes "=1" for a formula and rounds numbers to 16 digits.
        cell = WriteOnlyCell(sheet, _escaped(str(value)))
        is_code = not isinstance(value, str | float) and abs(value) >= 10**15
        cell.data_type = "s" if isinstance(value, str) or is_code else "n"
        cells.append(cell)
    return cells


def read_workbook(path: Path) -> list[list[Any]]:
    """The rows that `write_workbook` wrote, with the header first."""
    # calamine would turn whole numbers into floats, and lose last rows whose cells are all missing.
    from openpyxl import load_workbook

    with closing(load_workbook(path, read_only=True)) as book:
        rows = [list(map(_unescaped, row)) for row in book.active.iter_rows(values_only=True)]
    return [row + [None] * (len(rows[0]) - len(row)) for row in rows]


def _unescaped(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value)
