"""A workbook's sheet as the cells that a CSV file of it would hold."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import Any

from fedps.csvfiles.options import ReadOptions
from fedps.protocol.schema import quoted

MAX_UNPACKED_BYTES = 2**31

_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")


def unescaped(text: str) -> str:
    """The format writes as _x001B_ what XML cannot hold."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)


def sheet_rows(path: Path, options: ReadOptions, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that has a value, after its number, and without the empty cells at its end."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(
                    f"it unpacks to over {MAX_UNPACKED_BYTES:,} bytes. Save it as CSV."
                )
        for number, row in islice(_values(path, options.sheet, strict), options.skip_rows, None):
            cells = [_text(value, options) for value in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells
    except (zipfile.BadZipFile, KeyError, IndexError, TypeError, SyntaxError, EOFError) as error:
        raise ValueError(
            f"it is not a readable workbook ({error!s:.100}). If it has a password, remove that."
        ) from None


def _values(path: Path, name: str | None, strict: bool) -> Iterator[tuple[int, list[Any]]]:
    with ExitStack() as stack:

        def rows(data_only: bool) -> Iterator[tuple[int, Any]]:
            # openpyxl is slow to import, and few runs need it.
            from openpyxl import load_workbook

            with warnings.catch_warnings(action="ignore"):
                book = load_workbook(path, read_only=True, data_only=data_only)
            sheet = _sheet(stack.enter_context(closing(book)), name)
            yield from enumerate(sheet.iter_rows(), start=1)

        # Only a formula's row is read twice: its result is stored apart, and may be absent.
        results = rows(data_only=True)
        for number, row in rows(data_only=False):
            if formulas := [k for k, cell in enumerate(row) if cell.data_type == "f"]:
                row = next(own for at, own in results if at == number)
                if strict and any(
                    row[k].value is None and row[k].data_type == "n" for k in formulas
                ):
                    raise ValueError(
                        f"row {number} has a formula with no stored result. Open the workbook in a "
                        f"spreadsheet program, and save it again."
                    )
            yield number, [cell.value for cell in row]


def _sheet(book: Any, name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    for sheet in sheets.values():
        # Some programs store a wrong size.
        sheet.reset_dimensions()
    if name is not None:
        if name not in sheets:
            raise ValueError(
                f"it has no sheet {name!r:.60}. Its sheets are {quoted([*sheets], 12)}."
            )
        return sheets[name]
    filled = [
        title
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible"
        if any(value is not None for row in sheet.iter_rows(values_only=True) for value in row)
    ]
    if len(filled) > 1:
        raise ValueError(f"it has the sheets {quoted(filled, 12)}. Name one with --sheet.")
    return sheets[filled[0]] if filled else book.worksheets[0]


def _text(value: Any, options: ReadOptions) -> str:
    if isinstance(value, float):
        text = repr(int(value) if value.is_integer() and abs(value) < 1e15 else value)
        return text.replace(".", options.decimal or ".")
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, str):
        return unescaped(value).encode(errors="replace").decode().strip()
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
