"""How one file is to be read."""

import io
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Self

import msgspec

from fedps.storage.settings import as_struct

USUAL_MARKS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", r"\N")

# These decide which bytes of a file are its columns' names. Names travel in clear, so a deployed
# site takes none of these from the server.
HEADER_OPTIONS = (
    "sep",
    "encoding",
    "header",
    "names",
    "skip_rows",
    "skip_footer",
    "multiline",
    "sheet",
)
SKIP_TITLE = "If a title stands above the header, skip its lines with --skip-rows."


class LayoutError(ValueError):
    """Its way out is an option, such as `sep`, that suits one file and could misread another."""


class ColumnRule(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How one of a site's columns becomes an agreed one. The fields apply in this order."""

    source: str | None = msgspec.field(default=None, name="from")
    missing: tuple[str | int | float, ...] = ()
    map: dict[str, str | int | float] = {}
    date: str | None = None
    scale: float | None = None
    offset: float | None = None

    def __post_init__(self) -> None:
        given = [number for number in (self.scale, self.offset) if number is not None]
        if self.scale == 0 or not math.isfinite(sum(given)):
            raise ValueError("scale and offset must be finite, and scale must not be 0")
        if "…" in (self.source, self.date, *self.missing, *self.map.values()):
            raise ValueError('a note leaves "…" for you to fill in')
        if self.date is not None and not _is_date_format(self.date):
            raise ValueError(f'date must be "ISO" or such as "%d.%m.%Y", not {self.date!r:.60}')

    @property
    def rescales(self) -> bool:
        return self.scale is not None or self.offset is not None

    @property
    def gives_dates(self) -> bool:
        """Whether it names a format, and leaves the days since 1970 as they are."""
        return self.date is not None and not self.rescales


def _is_date_format(form: str) -> bool:
    if form == "ISO":
        return True
    try:
        datetime.strptime(datetime.now(UTC).strftime(form), form)
    except (ValueError, re.error):
        return False
    has_year = re.search("%[YyxcG]", form) is not None
    return has_year


class ReadOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to read one file. Each is a key under `[read]`, and most are command-line options too.

    `header`, `decimal` and `skip_footer` default to None: assume the usual, and refuse a file
    that suggests otherwise. Setting one turns its check off.

    Parameters
    ----------
    sep : str, default ","
        One ASCII character, or "tab". The default gives way to what the file clearly has.
    decimal : {".", ","}, optional
        The decimal mark. By default a point.
    thousands : {".", ",", " ", "'"}, optional
        The mark between groups of three digits.
    encoding : str, default "utf-8"
        The text encoding, such as "cp1252".
    header : bool, optional
        Whether the first line holds names. By default it does, unless `names` is given.
    names : tuple of str
        The names of all columns, in order.
    skip_rows : int, default 0
        Lines to skip at the top. By default, a title that is clearly one is skipped with a note.
    skip_footer : int, optional
        Rows to skip at the end.
    multiline : bool, default False
        Trust quoted cells that span lines, even if those lines look like rows.
    missing : tuple of str, optional
        Marks of a missing value, in place of NA, NULL and the like.
    also_missing : tuple of str
        More marks of a missing value.
    text, numeric : tuple of str
        Columns to read as text, or as numbers, whatever they hold.
    drop : tuple of str
        Columns to leave out.
    sheet : str, optional
        Which sheet of a workbook to read, if several have values.
    columns : dict
        A `[columns]` table: how the file's own columns become the agreed ones. Pass it to `of`.

    Raises
    ------
    ValueError
        For a value that an option cannot take, or two options that contradict each other.
    """

    sep: str = ","
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    header: bool | None = None
    names: tuple[str, ...] = ()
    skip_rows: int = 0
    skip_footer: int | None = None
    multiline: bool = False
    missing: tuple[str, ...] | None = None
    also_missing: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    sheet: str | None = None
    columns: dict[str, ColumnRule] = {}

    def __post_init__(self) -> None:
        if len(self.separator.encode()) != 1 or self.separator in '"\r\n':
            raise ValueError(f'sep must be one ASCII character or "tab", not {self.sep!r}')
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}')
        if self.thousands not in (None, ".", ",", " ", "'"):
            raise ValueError(
                f"thousands must be a point, comma, space or apostrophe, not {self.thousands!r}"
            )
        if self.thousands == (self.decimal or "."):
            raise ValueError("thousands must differ from the decimal mark. Set decimal too.")
        if not 0 <= self.skip_rows <= 10**6 or not 0 <= (self.skip_footer or 0) <= 10**6:
            raise ValueError("skip_rows and skip_footer must be from 0 to 1,000,000")
        if both := sorted(set(self.text) & set(self.numeric)):
            raise ValueError(f'the column "{both[0]}" cannot be both text and numeric')
        if len({name.casefold() for name in self.columns}) < len(self.columns):
            raise ValueError("[columns] has two names that differ only in letter case. Keep one.")
        if not all(isinstance(rule, ColumnRule) for rule in self.columns.values()):
            raise ValueError('give columns as in TOML, with ReadOptions.of({"columns": ...})')
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {self.encoding!r}. Try utf-8 or cp1252.") from None

    def __hash__(self) -> int:
        return hash(msgspec.json.encode(self, order="sorted"))

    @property
    def separator(self) -> str:
        """The character that `sep` stands for."""
        return "\t" if self.sep in ("tab", r"\t") else self.sep

    @property
    def has_header(self) -> bool:
        """Whether the first line is taken for names."""
        return not self.names if self.header is None else self.header

    @property
    def named_marks(self) -> tuple[str, ...]:
        """The marks of a missing value that hold in every column, unlike the usual ones."""
        return tuple(mark.strip() for mark in (*(self.missing or ()), *self.also_missing))

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> Self:
        """The options in a TOML table, checked.

        Parameters
        ----------
        table : mapping
            Values by the names of the options.

        Returns
        -------
        ReadOptions

        Raises
        ------
        ValueError
            For an unknown option, or a value that it cannot take.
        """
        columns = table.get("columns")
        rules = columns if isinstance(columns, Mapping) else {}
        for name, rule in rules.items():
            try:
                if not isinstance(rule, Mapping):
                    raise ValueError('it must be a table, such as { from = "NAME" }')
                as_struct(rule, ColumnRule, "there is no key {key!r}. They are {keys}.")
            except ValueError as error:
                raise ValueError(f'[columns], "{name:.60}": {error}') from None
        return as_struct(table, cls, "there is no read option {key!r}. They are {keys}.")
