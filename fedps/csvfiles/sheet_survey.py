"""What calamine does not tell of a sheet: its size before it is loaded, formulas and formats."""

import datetime
import posixpath
import re
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

PACKED_WIDTH = 2**8
# A spreadsheet keeps 15 digits, so a longer whole number is a code that a program wrote.
_MOST_DIGITS = 15
_CODE_FORMAT = re.compile(r"0[0-]*0")
# Built in, but unknown to calamine.
_THAI_DATE_FORMATS = {str(number) for number in range(71, 82)}
# The other built-in formats that show a day.
_DATE_FORMATS = {
    str(number) for number in (*range(14, 18), 22, *range(27, 32), 34, 35, 36, *range(50, 59))
}
# Quoted or escaped text, padding, and a colour or locale in brackets.
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]')
_DAY_ZERO, _DAY_ZERO_1904 = datetime.datetime(1899, 12, 30), datetime.datetime(1904, 1, 1)


class Cell(NamedTuple):
    """Both count from 1."""

    row: int
    column: int

    def __str__(self) -> str:
        letters, rest = "", self.column
        while rest:
            rest, letter = divmod(rest - 1, 26)
            letters = chr(ord("A") + letter) + letters
        return f"{letters}{self.row}"


_NO_CELL = Cell(0, 0)


@dataclass
class Survey:
    """`overrides` has, by row and column, the text of the cells that calamine would garble."""

    n_filled: int = 0
    lowest: Cell = _NO_CELL
    rightmost: Cell = _NO_CELL
    overrides: dict[int, dict[int, str]] = field(default_factory=dict)
    unread_dates: list[Cell] = field(default_factory=list)
    without_result: list[Cell] = field(default_factory=list)
    # Formulas that store 0, in a workbook that no spreadsheet has calculated.
    doubtful_zeros: list[Cell] = field(default_factory=list)
    calculated_columns: set[int] = field(default_factory=set)

    @property
    def n_spanned(self) -> int:
        return self.lowest.row * self.rightmost.column


class Package:
    """The parts of a workbook. Names match in any namespace, so the strict form is read too."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        main = dict(self._links("").values())["officeDocument"]
        book, links = self._parsed(main), self._links(main)

        self.sheets: dict[str, str] = {}
        self.visible: list[str] = []
        for sheet in book.iterfind("{*}sheets/{*}sheet"):
            ids = {key.rpartition("}")[2]: value for key, value in sheet.items()}
            kind, part = links[ids["id"]]
            if kind == "worksheet":
                self.sheets[ids["name"]] = part
                if sheet.get("state", "visible") == "visible":
                    self.visible.append(ids["name"])

        # A spreadsheet writes these settings, and clears the flag once it has calculated.
        settings = book.find("{*}calcPr")
        awaits_calculation = settings is None or settings.get("fullCalcOnLoad") in ("1", "true")
        self._is_calculated = not awaits_calculation

        properties = book.find("{*}workbookPr")
        self._is_1904 = properties is not None and properties.get("date1904") in ("1", "true")

        self._code_formats: dict[str, str] = {}
        self._date_styles: set[str] = set()
        self._unread_date_styles: set[str] = set()
        styles = dict(links.values()).get("styles")
        if styles in self._members:
            self._read_styles(self._parsed(styles))

    def survey(self, sheet: str) -> Survey:
        survey = Survey()
        for row, column, cell, namespace in self._filled_cells(sheet):
            survey.n_filled += 1
            if row > survey.lowest.row:
                survey.lowest = Cell(row, column)
            if column > survey.rightmost.column:
                survey.rightmost = Cell(row, column)
            stored, is_number = cell.findtext(namespace + "v"), cell.get("t", "n") == "n"
            if cell.find(namespace + "f") is not None:
                if is_number and not stored:
                    survey.without_result.append(Cell(row, column))
                elif stored in ("0", "0.0") and not self._is_calculated:
                    survey.doubtful_zeros.append(Cell(row, column))
                else:
                    survey.calculated_columns.add(column)
            if is_number and stored:
                style = cell.get("s", "0")
                if style in self._unread_date_styles:
                    survey.unread_dates.append(Cell(row, column))
                elif text := self._override(stored, style):
                    survey.overrides.setdefault(row, {})[column] = text
        return survey

    def _override(self, stored: str, style: str) -> str | None:
        if style in self._date_styles:
            return _early_date(stored, self._is_1904)
        return _code(stored, self._code_formats.get(style))

    def pack(self, sheet: str, file: IO[bytes]) -> list[Cell]:
        """Copy the workbook with no gaps between the sheet's cells, in rows of `PACKED_WIDTH`.

        Gives the place that each cell had.
        """
        places: list[Cell] = []
        part = self._members[self.sheets[sheet]]
        with zipfile.ZipFile(file, "w") as copy:
            for name in set(self._archive.namelist()) - {part}:
                with self._archive.open(name) as source, copy.open(name, "w") as target:
                    shutil.copyfileobj(source, target)
            with copy.open(part, "w", force_zip64=True) as xml:
                xml.write(b"<worksheet><sheetData><row>")
                for row, column, cell, _ in self._filled_cells(sheet):
                    cell.attrib.pop("r", None)
                    xml.write(ElementTree.tostring(cell).replace(b"\r", b"&#13;"))
                    places.append(Cell(row, column))
                    if len(places) % PACKED_WIDTH == 0:
                        xml.write(b"</row><row>")
                xml.write(b"</row></sheetData></worksheet>")
        return places

    def _filled_cells(self, sheet: str) -> Iterator[tuple[int, int, Element, str]]:
        """A row or cell that does not give its place follows the one before it."""
        row = 0
        with self._archive.open(self._members[self.sheets[sheet]]) as xml:
            for _, element in ElementTree.iterparse(xml):
                if not element.tag.endswith("}row"):
                    continue
                namespace = element.tag.removesuffix("row")
                row, column = int(element.get("r", row + 1)), 0
                for cell in element:
                    if place := cell.get("r"):
                        letters = place.rstrip("0123456789")
                        row, column = int(place[len(letters) :]), _column_number(letters)
                    else:
                        column += 1
                    if len(cell):
                        yield row, column, cell, namespace
                element.clear()

    def _read_styles(self, styles: Element) -> None:
        formats = {
            each.get("numFmtId"): each.get("formatCode", "")
            for each in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        for number, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
            key = style.get("numFmtId")
            for_positives = re.sub(r'[\\"]', "", formats.get(key, "").partition(";")[0])
            if _CODE_FORMAT.fullmatch(for_positives):
                self._code_formats[str(number)] = for_positives
            elif key in _THAI_DATE_FORMATS and key not in formats:
                self._unread_date_styles.add(str(number))
            elif _shows_a_date(key, formats):
                self._date_styles.add(str(number))

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the path of each part that `part` refers to, by its id."""
        folder, name = posixpath.split(part)
        links = {}
        for link in self._parsed(posixpath.join(folder, "_rels", f"{name}.rels")):
            target = posixpath.normpath(posixpath.join(folder, link.attrib["Target"]))
            kind = posixpath.basename(link.attrib["Type"])
            links[link.attrib["Id"]] = kind, target.lstrip("/").lower()
        return links

    def _parsed(self, part: str) -> Element:
        return ElementTree.fromstring(self._archive.read(self._members[part]))


@lru_cache(maxsize=2**14)
def _column_number(letters: str) -> int:
    if not re.fullmatch("[A-Za-z]{1,7}", letters):
        raise ValueError(f"no column is called {letters!r:.20}")
    number = 0
    for letter in letters.upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number


def _shows_a_date(key: str | None, formats: dict[str | None, str]) -> bool:
    if key not in formats:
        return key in _DATE_FORMATS
    symbols = _LITERALS.sub("", formats[key]).partition(";")[0]
    return re.search("[dy]|mmm", symbols, re.IGNORECASE) is not None


def _early_date(stored: str, is_1904: bool) -> str | None:
    """A date before the workbook's day 1, of which calamine keeps only the time."""
    try:
        days = float(stored)
        # Excel has no day 0 in 1900. It stands for a time alone, or for an empty cell's value.
        if days >= (1 if is_1904 else 0):
            return None
        elapsed = datetime.timedelta(milliseconds=round(days * 86_400_000))
        date = (_DAY_ZERO_1904 if is_1904 else _DAY_ZERO) + elapsed
    except (OverflowError, ValueError):
        return stored
    return date_text(date)


def date_text(date: datetime.datetime) -> str:
    return date.isoformat(" ").removesuffix(" 00:00:00")


def _code(stored: str, pattern: str | None) -> str | None:
    """A whole number as a format such as 00000 or 000-0000 shows it, or all of its many digits."""
    if pattern is None:
        is_long = len(stored) > _MOST_DIGITS and stored.removeprefix("-").isdigit()
        return stored if is_long else None
    digits = stored.removesuffix(".0")
    if not digits.isdigit():
        return None
    groups: list[str] = []
    digits = digits.zfill(pattern.count("0"))
    for group in reversed(pattern.split("-")[1:]):
        cut = len(digits) - len(group)
        digits, groups = digits[:cut], [digits[cut:], *groups]
    return "-".join([digits, *groups])
