"""Reading transformed rows back, with the values and types that were written."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fedps.apply.fitted import read_columns, read_fitted
from fedps.apply.output import SEPARATORS, format_of, unescaped
from fedps.apply.workbooks import read_workbook
from fedps.csvfiles.formats import compression_of
from fedps.csvfiles.records import NUMERAL, Dialect, records

_QUOTED = re.compile('"[^"]*"')


def read_transformed(path: Path, fitted: Path) -> pd.DataFrame:
    """Features are float64 or text. The target is text unless it is plainly numbers."""
    kind = format_of(path)
    if kind == "parquet":
        return pd.read_parquet(path)
    columns = read_columns(fitted) if fitted.exists() else None
    target = None if columns is None else columns.target
    if kind in SEPARATORS:
        rows = _delimited(path, SEPARATORS[kind], target)
    elif kind == "xlsx":
        names, *cells = read_workbook(path)
        rows = pd.DataFrame(cells, columns=names)
    else:
        with pa.input_stream(path, compression_of(path)) as source:
            rows = pd.DataFrame(msgspec.json.decode(source.read()))
        if not len(rows):
            names = list(read_fitted(fitted)[0].get_feature_names_out())
            if target is not None:
                names.append(target)
            rows = pd.DataFrame(columns=names)
    rows = rows.astype({name: float for name, empty in rows.isna().all().items() if empty})
    if columns is not None and target in rows and not columns.target_is_text:
        rows[target] = _labels(rows[target])
    return rows


def _delimited(path: Path, separator: str, target: str | None) -> pd.DataFrame:
    with io.TextIOWrapper(pa.input_stream(path, compression_of(path)), "utf-8", newline="") as text:
        rows = (row for _, row in records(enumerate(text), Dialect(separator)))
        header = next(csv.reader(rows, delimiter=separator), [])
        names = unescaped(pa.array(header, pa.string())).to_pylist()
        # A column's first value shows its type, since text has quotes and numbers have none.
        is_quoted: dict[str, bool] = {}
        for row in rows:
            cells = _QUOTED.sub('"', row.rstrip("\r\n")).split(separator)
            values = next(csv.reader([row], delimiter=separator)) or [""]
            for name, cell, value in zip(header, cells, values, strict=True):
                if value:
                    is_quoted.setdefault(name, cell.startswith('"'))
            if len(is_quoted) == len(header):
                break
    types = {
        written: pa.string() if is_quoted.get(written) else pa.float64()
        for written, name in zip(header, names, strict=True)
        if is_quoted.get(written) or name != target
    }
    table = pyarrow.csv.read_csv(
        pa.input_stream(path, compression_of(path)),
        parse_options=pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
        ),
        convert_options=pyarrow.csv.ConvertOptions(
            column_types=types, null_values=[""], strings_can_be_null=True
        ),
    )
    columns = [unescaped(c) if c.type == pa.string() else c for c in table.columns]
    return pa.table(columns, names=names).to_pandas()


def _labels(column: pd.Series) -> pd.Series:
    """A target that was passed through as text, as numbers if that loses nothing."""
    texts = column.dropna().unique()
    if not all(isinstance(text, str) for text in texts):
        return column
    values = {text: _value(text) for text in texts}
    if None in values.values() or len(set(values.values())) < len(values):
        return column
    return column.astype(object).map(values)


def _value(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if "," in text or not NUMERAL.fullmatch(text.removesuffix(".")):
        return None
    digits = text.lstrip("+-")
    if not digits.isdigit():
        return float(text)
    has_leading_zero = len(digits) > 1 and digits.startswith("0")
    if len(digits) > 15 or has_leading_zero:
        return None
    return int(text)
