"""From cells to values, and the choice of each column's type."""

import contextlib
import re
import unicodedata
import warnings
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedps.csvfiles.cells import Chunk, is_text
from fedps.csvfiles.options import ReadOptions

# A "code" is text in which the usual marks, such as NA, are values like any other.
ColumnType = Literal["number", "text", "code"]

USUAL_MARKS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", r"\N")

_NUMBER = r"(?i)^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)$"
# Numbers as people write them: with group marks, a decimal comma, a currency or a percent sign.
_WRITTEN_NUMBER = (
    r"^[-+−–('<>=]*(\p{Sc}|USD|EUR|GBP|CHF)?\pZ?[-−]?[.,]?\p{Nd}[\p{Nd}.,'’_\pZ]*([eE][-+]?[0-9]+)?"
    r"(\p{Sc}|USD|EUR|GBP|CHF|%)?[-)]?$"
)
_DATE = r"^[0-9]{1,4}[-/. ]([0-9]{1,2}|\pL{3,9})[-/. ][0-9]{1,4}($|[T ])"
_CODE = r"^(0[0-9]+|[0-9]{16,})$"


def infer(chunk: Chunk, name: str, options: ReadOptions) -> ColumnType | None:
    """The type of a whole column, or None if it has no values. ValueError if it is in doubt."""
    cells = chunk.columns[name]
    if not is_text(cells):
        if pa.types.is_integer(cells.type) and (pc.max(cells).as_py() or 0) > 2**53:
            raise ValueError(_loses_digits(chunk, name, pc.equal(cells, pc.max(cells))))
        return "number" if cells.null_count < len(cells) else None
    counts = pc.value_counts(_without_marks(chunk, cells, options).drop_null())
    values, counts = counts.field("values"), counts.field("counts").to_numpy()
    if not len(values):
        return None
    if chunk.typed:
        return "text"
    is_number = _matches(_spelled_plainly(values, options), _NUMBER)
    if is_number.all():
        _check_no_codes(chunk, name, values, options)
        return "number"
    is_date = _matches(values, _DATE) & ~_matches(values, r"[0-9][. ][0-9]{3}($|[. ])")
    like_number = is_number | (_matches(values, _WRITTEN_NUMBER) & ~is_date)
    if like_number.mean() >= 0.5 or counts[like_number].sum() >= counts.sum() / 2:
        raise ValueError(_not_a_number(chunk, name, pc.is_in(cells, values.filter(~is_number))))
    _check_text(chunk, name, values, options)
    if is_date.all():
        warnings.warn(
            f'column "{name}" holds dates such as {values[0].as_py()!r:.40}. They are read as '
            f"text, so each spelling is a category. Turn them into numbers, or --drop it.",
            stacklevel=2,
        )
    return "text"


def _check_no_codes(chunk: Chunk, name: str, values: Any, options: ReadOptions) -> None:
    cells = chunk.columns[name]
    if (is_code := _matches(values, _CODE)).any():
        raise ValueError(_loses_digits(chunk, name, pc.is_in(cells, values.filter(is_code))))
    if options.decimal is None and options.separator == ";":
        dotted = values.filter(_matches(values, r"\."))
        if len(dotted) and _matches(dotted, r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$").all():
            raise ValueError(
                f"{chunk.place(name, pc.is_in(cells, dotted))}, whose point may mark thousands. "
                f"Pass --decimal , --thousands . if it does, or else --decimal ."
            )


def _loses_digits(chunk: Chunk, name: str, found: Any) -> str:
    return (
        f"{chunk.place(name, found)}, which would lose digits as a number. "
        f'Pass --text "{name}" for codes, or --numeric "{name}".'
    )


def _check_text(chunk: Chunk, name: str, values: Any, options: ReadOptions) -> None:
    cells = chunk.columns[name]
    broken = values.filter(_matches(values, r"[\r\n]"))
    whole_rows = pc.count_substring(broken, options.separator).to_numpy() >= len(chunk.columns) - 1
    if whole_rows.any():
        raise ValueError(
            f"{chunk.place(name, pc.is_in(cells, broken.filter(whole_rows)))}, as if a stray quote "
            f'had swallowed whole rows. Mend it, or pass --text "{name}" if it is meant.'
        )
    marked = pc.is_in(cells, pa.array(USUAL_MARKS, cells.type))
    if options.missing is None and marked.true_count:
        warnings.warn(
            f"{chunk.place(name, marked)}, which is read as missing. If it is a category, pass "
            f'--text "{name}".',
            stacklevel=2,
        )


def numbers(chunk: Chunk, name: str, options: ReadOptions, strict: bool = True) -> np.ndarray:
    """A column as float64. Unless `strict`, whatever is not a finite number becomes NaN."""
    cells = chunk.columns[name]
    if is_text(cells):
        cells = _parsed(chunk, name, options, strict)
    values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if strict and np.isinf(values).any():
        raise ValueError(
            f"{chunk.place(name, pa.array(np.isinf(values)))}, which is infinite. Mend it, or "
            f"name it with --missing."
        )
    # -999 and -999.0 are the same mark.
    marks = _spelled_plainly(pa.array(options.missing or (), pa.large_string()), options)
    marks = marks.filter(_matches(marks, _NUMBER)).cast(pa.float64()).to_numpy()
    return np.where(np.isinf(values) | np.isin(values, marks), np.nan, values)


def _parsed(chunk: Chunk, name: str, options: ReadOptions, strict: bool) -> Any:
    cells = _without_marks(chunk, chunk.columns[name], options)
    if options.decimal != ",":
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64())
    cells = _spelled_plainly(cells, options)
    unreadable = pc.invert(pc.match_substring_regex(cells, _NUMBER)).fill_null(False)
    if unreadable.true_count:
        if strict:
            raise ValueError(_not_a_number(chunk, name, unreadable))
        warnings.warn(f"{chunk.place(name, unreadable)}, which is read as missing", stacklevel=2)
    return pc.if_else(unreadable, None, cells).cast(pa.float64())


def _spelled_plainly(cells: Any, options: ReadOptions) -> Any:
    if options.thousands:
        mark = r"\pZ" if options.thousands == " " else re.escape(options.thousands)
        grouped = rf"^[-+]?[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+([^0-9]|$)"
        ungrouped = pc.replace_substring_regex(cells, mark, "")
        cells = pc.if_else(pc.match_substring_regex(cells, grouped), ungrouped, cells)
    if options.decimal == ",":
        # A point that is left must not pass for the decimal mark.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    for written, plain in (("^−", "-"), ("(?i)^true$", "1"), ("(?i)^false$", "0")):
        cells = pc.replace_substring_regex(cells, written, plain)
    return cells


def _not_a_number(chunk: Chunk, name: str, found: Any) -> str:
    value = chunk.columns[name].filter(found)[0].as_py()
    if re.fullmatch(r"[-+−]?[\d.]*,\d+([eE][-+]?\d+)?", value):
        advice = "Pass --decimal , for decimal commas, or --thousands , if they group digits"
    elif re.fullmatch(r"[-+−]?\d[\d.,'\s]*", value):
        advice = "Check --decimal and --thousands"
    elif any(map(str.isdigit, value)) and not value.startswith("#"):
        advice = "Remove units and signs from the cells"
    else:
        advice = f"If it means that there is no value, pass --missing {value!r:.30}"
        if pc.index(found, True).as_py() == 0:
            advice += "; if the line is a header, check --header and --skip-rows"
    return (
        f"{chunk.place(name, found)} where a number is expected. {advice}. "
        f'To fit the column as categories, pass --text "{name}".'
    )


def texts(chunk: Chunk, name: str, options: ReadOptions, usual_marks: bool) -> np.ndarray:
    """A column as objects: text, or NaN where it is missing."""
    cells = chunk.columns[name]
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    cells = _without_marks(chunk, cells.cast(pa.large_string()), options, usual_marks)
    encoded = cells.dictionary_encode()
    # Systems differ in whether they store an accent apart from its letter.
    values = [unicodedata.normalize("NFC", value) for value in encoded.dictionary.to_pylist()]
    return np.array([*values, np.nan], dtype=object)[encoded.indices.fill_null(-1).to_numpy()]


def _without_marks(chunk: Chunk, cells: Any, options: ReadOptions, usual: bool = True) -> Any:
    marks = options.missing
    if marks is None:
        marks = USUAL_MARKS if usual and not chunk.typed else ()
    is_mark = pc.is_in(cells, pa.array(["", *(mark.strip() for mark in marks)], cells.type))
    return pc.if_else(is_mark, None, cells) if is_mark.true_count else cells


def _matches(values: Any, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(values, pattern).to_numpy(zero_copy_only=False)
