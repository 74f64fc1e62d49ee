"""A workbook's sheet as the cells that a CSV file of it would hold."""

import datetime
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from fedps.csvfiles.chunks import Reading
from fedps.csvfiles.formats import check_not_misnamed
from fedps.csvfiles.options import ReadOptions
from fedps.csvfiles.sheet_survey import PACKED_WIDTH, Cell, Package, Survey, date_text
from fedps.protocol.schema import quoted

MAX_UNPACKED_BYTES = 2**31
# calamine holds every cell up to the last row and column, in 32 bytes each, however few are filled.
MAX_CELLS = 2**26
# Beyond this many cells, a sheet must have a value in one of every hundred.
_MAX_SPARSE_CELLS = 2**22

# A row's number, and its cells without the empty ones at its end.
Row = tuple[int, list[str]]

_DAMAGE = (
    CalamineError,
    EOFError,
    KeyError,
    RuntimeError,
    SyntaxError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


def sheet_rows(path: Path, options: ReadOptions, reading: Reading) -> Iterator[Row]:
    """Each row that has a value, below the skipped ones."""
    name, survey = _surveyed(path, options.sheet)
    _check_size(survey, reading)
    overrides = survey.overrides
    for cell in _unreadable(survey, options, reading):
        overrides.setdefault(cell.row, {})[cell.column] = ""
    if survey.n_spanned > MAX_CELLS:
        rows = _without_gaps(_scattered_texts(path, name, overrides, options), options)
    else:
        with _reporting_damage(), CalamineWorkbook.from_path(path) as book:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        rows = _with_merged_cells(_texts(sheet, overrides, options), sheet, options, reading)
    for number, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
        if number > options.skip_rows:
            yield number, cells


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(
            f"it is not a readable workbook, since it is damaged or cut short ({error!s:.100}). "
            f"Copy or export it again."
        ) from None


def _surveyed(path: Path, name: str | None) -> tuple[str, Survey]:
    """The sheet of that name, or else the only visible one with values."""
    with path.open("rb") as file:
        start = file.read(16)
    if not start.startswith(b"PK"):
        check_not_misnamed(path, start)
        raise ValueError("it is not a readable workbook. If it is text, end its name in .csv.")
    with _reporting_damage():
        archive = zipfile.ZipFile(path)
    with archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES:,} bytes. Save it as CSV.")
        with _reporting_damage():
            package = Package(archive)
        if name is not None and name not in package.sheets:
            raise ValueError(
                f"it has no sheet {name!r:.60}. Its sheets are {quoted([*package.sheets], 12)}."
            )
        candidates = package.visible if name is None else [name]
        with _reporting_damage():
            surveys = {sheet: package.survey(sheet) for sheet in candidates}
    filled = [sheet for sheet, survey in surveys.items() if survey.n_filled]
    if len(filled) > 1:
        raise ValueError(f"it has the sheets {quoted(filled, 12)}. Name one with --sheet.")
    if not surveys:
        raise ValueError("it has no visible sheet. Name a hidden one with --sheet.")
    chosen = (filled or candidates)[0]
    return chosen, surveys[chosen]


def _check_size(survey: Survey, reading: Reading) -> None:
    if survey.n_filled > MAX_CELLS:
        raise ValueError(f"it has over {MAX_CELLS:,} values. Save the sheet as CSV.")
    limit = min(MAX_CELLS, max(_MAX_SPARSE_CELLS, 100 * survey.n_filled))
    # A deployed site's refusal would tell the server that some row has a far cell.
    if survey.n_spanned > limit and reading != "lenient":
        raise ValueError(
            f"its values reach down to {survey.lowest} and across to {survey.rightmost}, which "
            f"spans more than {limit:,} cells. Delete any stray cell, or save the sheet as CSV."
        )


def _unreadable(survey: Survey, options: ReadOptions, reading: Reading) -> list[Cell]:
    """The cells whose stored value is not what a spreadsheet shows. Unless lenient, one raises."""
    zeros = survey.doubtful_zeros
    if reading != "lenient":
        # Another result in the column shows that its writer calculated. Under DP no row may tell.
        zeros = [cell for cell in zeros if cell.column not in survey.calculated_columns]
    recalculate = "Open the workbook in a spreadsheet program, recalculate it, and save it again"
    faults = [
        (survey.without_result, "a formula with no stored result", recalculate),
        (zeros, "a formula that stores 0, as if it was never calculated", recalculate),
        (survey.unread_dates, "a date in a Thai format", "Format its column as yyyy-mm-dd"),
    ]
    unreadable = []
    for cells, fault, advice in faults:
        cells = [cell for cell in cells if cell.row > options.skip_rows]
        if not cells:
            continue
        if reading != "lenient":
            raise ValueError(f"cell {cells[0]} has {fault}. {advice}.")
        warnings.warn(
            f"cell {cells[0]} has {fault}. Such cells are read as missing. {advice}.", stacklevel=2
        )
        unreadable += cells
    return unreadable


def _texts(
    sheet: CalamineSheet, overrides: dict[int, dict[int, str]], options: ReadOptions
) -> Iterator[Row]:
    if sheet.start is None:
        return
    # calamine gives the empty rows above the first value, but not the columns to its left.
    margin = [""] * sheet.start[1]
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for number, values in enumerate(rows, start=1):
        cells = margin + [_text(value, options) for value in values]
        for column, text in overrides.get(number, {}).items():
            if column <= len(cells):
                cells[column - 1] = text
        if any(cells):
            yield number, cells


def _scattered_texts(
    path: Path, name: str, overrides: dict[int, dict[int, str]], options: ReadOptions
) -> dict[int, dict[int, str]]:
    """The texts by row and column, of a sheet that spans too many cells to be loaded as it is."""
    with _reporting_damage(), zipfile.ZipFile(path) as archive, tempfile.TemporaryFile() as packed:
        places = Package(archive).pack(name, packed)
        packed.seek(0)
        with CalamineWorkbook.from_filelike(packed) as book:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    texts: dict[int, dict[int, str]] = {}
    for number, cells in _texts(sheet, {}, options):
        start = (number - 1) * PACKED_WIDTH
        for (row, column), stored in zip(places[start : start + len(cells)], cells, strict=False):
            text = overrides.get(row, {}).get(column, stored)
            if text and row > options.skip_rows:
                texts.setdefault(row, {})[column] = text
    return texts


def _without_gaps(texts: dict[int, dict[int, str]], options: ReadOptions) -> Iterator[Row]:
    """One cell just beyond the table's columns stands for all that a row has there."""
    if not texts:
        return
    first = min(texts)
    width = len(options.names) or max(texts[first])
    if width * len(texts) > MAX_CELLS:
        raise ValueError(
            f"its columns reach across to {Cell(first, width)}, so its rows span more than "
            f"{MAX_CELLS:,} cells. Delete any stray cell, or save the sheet as CSV."
        )
    for number in sorted(texts):
        cells = [""] * (width + 1)
        for column, text in texts[number].items():
            cells[min(column - 1, width)] = text
        yield number, cells


def _with_merged_cells(
    rows: Iterator[Row], sheet: CalamineSheet, options: ReadOptions, reading: Reading
) -> Iterator[Row]:
    """A cell that is merged down a column gives its value to each row, except under DP."""
    last_rows = {
        Cell(top + 1, left + 1): bottom + 1
        for (top, left), (bottom, _) in sheet.merged_cell_ranges
        if bottom > top
    }
    if not last_rows:
        yield from rows
        return
    reaching: dict[Cell, str] = {}
    is_noted = False
    for number, cells in rows:
        reaching = {top: text for top, text in reaching.items() if last_rows[top] >= number}
        if reading == "exact":
            for top, text in reaching.items():
                cells[top.column - 1] = text
        elif reaching and number > options.skip_rows + 1 and not is_noted:
            fault = (
                f"cell {min(reaching)} is merged down its column, and under DP no row may take a "
                f"value from another. Unmerge such cells, and fill each one"
            )
            if reading == "private":
                raise ValueError(f"{fault}.")
            warnings.warn(f"{fault}. Meanwhile all but the first are missing.", stacklevel=2)
            is_noted = True
        for column, text in enumerate(cells, start=1):
            if text and (number, column) in last_rows:
                reaching[Cell(number, column)] = text
        yield number, cells


def _text(value: Any, options: ReadOptions) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float):
        text = repr(int(value) if value.is_integer() and abs(value) < 1e15 else value)
        return text.replace(".", options.decimal or ".")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime.datetime):
        return date_text(value)
    if isinstance(value, CellError):
        return value.value
    return str(value)
