"""From cells to values, and the choice of each column's type."""

import contextlib
import re
import shlex
import unicodedata
import warnings
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedps.csvfiles.chunks import Chunk, is_text
from fedps.csvfiles.names import argument
from fedps.csvfiles.options import USUAL_MARKS, LayoutError, ReadOptions
from fedps.csvfiles.records import NUMERAL

# A "code" is text in which the usual marks, such as NA, are values like any other.
ColumnType = Literal["number", "text", "code"]

_NUMBER = r"(?i)^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)$"
# Numbers as people write them: with group marks, a decimal comma, a currency or a percent sign.
_WRITTEN_NUMBER = (
    r"^[-+−–('<>=]*(\p{Sc}|USD|EUR|GBP|CHF)?\pZ?[-−]?[.,]?\p{Nd}[\p{Nd}.,'’_\pZ]*([eE][-+]?[0-9]+)?"
    r"(\p{Sc}|USD|EUR|GBP|CHF|%)?[-)]?$"
)
_DATE = r"^[0-9]{1,4}[-/. ]([0-9]{1,2}|\pL{3,9})[-/. ][0-9]{1,4}($|[T ])"
_DIGITS_AND_MARKS = r"^[-+−]?[.,]?[0-9][0-9.,'\pZ]*([eE][-+]?[0-9]+)?$"
_CODE = r"^[-+]?(0[0-9]+|[0-9]{16,})$"


def infer(chunk: Chunk, name: str, options: ReadOptions) -> ColumnType | None:
    """The type of a whole column, or None if it has no values. ValueError if it is in doubt."""
    cells = chunk.columns[name]
    if not is_text(cells):
        if pa.types.is_integer(cells.type) or pa.types.is_decimal(cells.type):
            _check_fits_a_float(chunk, name)
        return "number" if cells.null_count < len(cells) else None
    counts = pc.value_counts(_without_marks(chunk, cells, options).drop_null())
    values, counts = counts.field("values"), counts.field("counts").to_numpy()
    if not len(values):
        return None
    if chunk.typed and name not in chunk.recoded:
        return "text"
    is_number = _matches(_spelled_plainly(values, options), _NUMBER)
    if is_number.all():
        _check_no_codes(chunk, name, values, options)
        return "number"
    is_date = _matches(values, _DATE) & ~_matches(values, r"[0-9][. ][0-9]{3}($|[. ])")
    like_number = is_number | (_matches(values, _WRITTEN_NUMBER) & ~is_date)
    if like_number.mean() >= 0.5 or counts[like_number].sum() >= counts.sum() / 2:
        raise _not_a_number(chunk, name, pc.is_in(cells, values.filter(~is_number)), options)
    _check_text(chunk, name, values, options)
    if is_date.all():
        warnings.warn(
            f'column "{name}" holds dates such as {values[0].as_py()!r:.40}. They are read as '
            f"text, so each spelling is a category. Give a format under [columns], or --drop it.",
            stacklevel=2,
        )
    return "text"


def _check_fits_a_float(chunk: Chunk, name: str) -> None:
    cells = chunk.columns[name]
    for end in pc.min_max(cells).values():
        value = end.as_py()
        if value is not None and abs(value) > 2**53 and value == int(value):
            raise ValueError(_loses_digits(chunk, name, pc.equal(cells, end)))


def _check_no_codes(chunk: Chunk, name: str, values: Any, options: ReadOptions) -> None:
    cells = chunk.columns[name]
    is_code = _matches(_spelled_plainly(values, options), _CODE)
    if is_code.any():
        raise ValueError(_loses_digits(chunk, name, pc.is_in(cells, values.filter(is_code))))
    if options.decimal is None and chunk.separator == ";":
        dotted = values.filter(_matches(values, r"\."))
        if len(dotted) and _matches(dotted, r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$").all():
            raise LayoutError(
                f"{chunk.place(name, pc.is_in(cells, dotted))}, whose point may mark thousands. "
                f"Pass --decimal , --thousands . if it does, or else --decimal ."
            )


def _loses_digits(chunk: Chunk, name: str, found: Any) -> str:
    return (
        f"{chunk.place(name, found)}, which would lose digits as a number. "
        f"Pass --text {argument(name)} for codes, or --numeric {argument(name)}."
    )


def _check_text(chunk: Chunk, name: str, values: Any, options: ReadOptions) -> None:
    cells = chunk.columns[name]
    if len(chunk.columns) == 1 and _matches(values, r"[;\t]").all():
        warnings.warn(
            f'every cell of its only column, "{name}", has a semicolon or a tab. If that name is a '
            f"title above the header, pass --skip-rows.",
            stacklevel=2,
        )
    usual = [mark for mark in USUAL_MARKS if mark not in options.named_marks]
    marked = pc.is_in(cells, pa.array(usual, cells.type))
    if not marked.true_count:
        return
    if options.missing is None:
        fate = f"is read as missing. If it is a category, pass --text {argument(name)}"
    else:
        fate = "is a category, since --missing replaces the usual marks. --also-missing keeps them"
    warnings.warn(f"{chunk.place(name, marked)}, which {fate}.", stacklevel=2)


def numbers(chunk: Chunk, name: str, options: ReadOptions, strict: bool = True) -> np.ndarray:
    """A column as float64. Unless `strict`, whatever is not a finite number becomes NaN."""
    cells = chunk.columns[name]
    if is_text(cells):
        cells = _parsed(chunk, name, options, strict)
    elif chunk.as_written:
        cells = _by_its_digits(cells)
    values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if strict and np.isinf(values).any():
        raise ValueError(
            f"{chunk.place(name, pa.array(np.isinf(values)))}, which is infinite. Mend it, or "
            f"name it with --also-missing."
        )
    # -999 and -999.0 are the same mark.
    marks = _spelled_plainly(pa.array(options.named_marks, pa.large_string()), options)
    marks = marks.filter(_matches(marks, _NUMBER)).cast(pa.float64()).to_numpy()
    return np.where(np.isinf(values) | np.isin(values, marks), np.nan, values)


def _by_its_digits(cells: Any) -> Any:
    """A plain cast would make 0.35 as a decimal or a short float differ from 0.35 as text."""
    if pa.types.is_float16(cells.type):
        return pa.array(cells.to_numpy(zero_copy_only=False).astype(str).astype(np.float64))
    if pa.types.is_decimal(cells.type) or pa.types.is_float32(cells.type):
        return cells.cast(pa.large_string()).cast(pa.float64())
    return cells


def _parsed(chunk: Chunk, name: str, options: ReadOptions, strict: bool) -> Any:
    cells = _without_marks(chunk, chunk.columns[name], options)
    if options.decimal != ",":
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64())
    cells = _spelled_plainly(cells, options)
    unreadable = pc.invert(pc.match_substring_regex(cells, _NUMBER)).fill_null(False)
    if unreadable.true_count:
        if strict:
            raise _not_a_number(chunk, name, unreadable, options)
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


def _not_a_number(chunk: Chunk, name: str, found: Any, options: ReadOptions) -> ValueError:
    faulty = chunk.columns[name].filter(found)
    value = faulty[0].as_py()
    mark = f"--also-missing {shlex.quote(value[:100])}"
    row = pc.index(found, True).as_py()
    beside = [str(c[row].as_py() or "") for other, c in chunk.columns.items() if other != name]
    is_top = chunk.lines[row] <= options.skip_rows + 3 and not row
    has_digits = any(map(str.isdigit, value))
    has_numbers_beside = any(map(NUMERAL.fullmatch, beside))
    error_class = ValueError
    if notations := _notations(chunk, name, faulty, options):
        error_class = LayoutError
        advice = "Pass " + ", or ".join(notations)
    elif len(beside) > 1 and not any(beside) and not has_digits:
        advice = "The line has nothing else, so delete it"
    elif is_top and not has_numbers_beside and not _matches(faulty[:1], _WRITTEN_NUMBER)[0]:
        error_class = LayoutError
        advice = (
            "The line has no number. If it holds units, delete it; if it holds the columns' names, "
            f"check --header and --skip-rows. If it is a row that lacks this value, pass {mark}"
        )
    elif has_digits and not value.startswith("#"):
        advice = "Write each cell as a plain number, without units and signs other than a minus"
    else:
        advice = f"If it means that there is no value, pass {mark}"
    return error_class(
        f"{chunk.place(name, found)} where a number is expected. {advice}. "
        f"To fit the column as categories, pass --text {argument(name)}."
    )


def _notations(chunk: Chunk, name: str, faulty: Any, options: ReadOptions) -> list[str]:
    """For each decimal mark, the options under which the column's digits are all numbers."""
    if not _matches(faulty[:1], _DIGITS_AND_MARKS)[0]:
        return []
    values = chunk.columns[name].unique()
    values = values.filter(_matches(values, _DIGITS_AND_MARKS))
    found = []
    for decimal, word, other in ((",", "commas", "."), (".", "points", ",")):
        for thousands in (None, other, " ", "'"):
            trial = msgspec.structs.replace(options, decimal=decimal, thousands=thousands)
            if _matches(_spelled_plainly(values, trial), _NUMBER).all():
                grouping = f" --thousands {shlex.quote(thousands)}" if thousands else ""
                found.append(f"--decimal {decimal}{grouping} if {word} mark the decimals")
                break
    return found


def texts(chunk: Chunk, name: str, options: ReadOptions, usual_marks: bool) -> np.ndarray:
    """A column as objects: text, or NaN where it is missing."""
    cells = as_text(chunk.columns[name], chunk.as_written)
    cells = _without_marks(chunk, cells, options, usual_marks)
    encoded = cells.dictionary_encode()
    # Systems differ in whether they store an accent apart from its letter.
    values = [unicodedata.normalize("NFC", value) for value in encoded.dictionary.to_pylist()]
    return np.array([*values, np.nan], dtype=object)[encoded.indices.fill_null(-1).to_numpy()]


def as_text(cells: Any, as_written: bool) -> Any:
    if not pa.types.is_floating(cells.type):
        return cells.cast(pa.large_string())
    # pandas stores whole numbers as floats if one is missing, and Arrow writes 1e+10 for them.
    values = cells.to_numpy(zero_copy_only=False).astype(np.float64)
    digits = pc.if_else(np.isnan(values), None, cells.cast(pa.large_string()))
    is_whole = as_written & (np.abs(values) <= 2**53) & (values == np.round(values))
    wholes = pa.array(np.where(is_whole, values, 0).astype(np.int64)).cast(pa.large_string())
    return pc.if_else(is_whole, wholes, digits)


def numbers_in(cells: Any, options: ReadOptions) -> np.ndarray:
    """The number that each text spells, or NaN."""
    plain = _spelled_plainly(cells, options)
    numeric = pc.if_else(pc.match_substring_regex(plain, _NUMBER), plain, None)
    return numeric.cast(pa.float64()).to_numpy(zero_copy_only=False)


def numbers_as_written(cells: Any, options: ReadOptions) -> np.ndarray:
    """As `numbers_in`, but quick where all cells are plain numbers or missing."""
    if options.decimal != ",":
        is_missing = pc.is_in(cells, pa.array(["", *USUAL_MARKS], cells.type))
        with contextlib.suppress(pa.ArrowInvalid):
            values = pc.if_else(is_missing, None, cells).cast(pa.float64())
            return values.to_numpy(zero_copy_only=False)
    return numbers_in(cells, options)


def is_marked(chunk: Chunk, cells: Any, options: ReadOptions, usual: bool = True) -> Any:
    marks = USUAL_MARKS if usual and not chunk.typed and options.missing is None else ()
    return pc.is_in(cells, pa.array(["", *marks, *options.named_marks], cells.type))


def _without_marks(chunk: Chunk, cells: Any, options: ReadOptions, usual: bool = True) -> Any:
    is_mark = is_marked(chunk, cells, options, usual)
    return pc.if_else(is_mark, None, cells) if is_mark.true_count else cells


def _matches(values: Any, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(values, pattern).to_numpy(zero_copy_only=False)
