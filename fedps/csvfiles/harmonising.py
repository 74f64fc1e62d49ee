"""Turning a site's own columns into the agreed ones. Each cell is treated alone, as DP needs."""

import math
import re
import unicodedata
import warnings
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedps.csvfiles.chunks import Chunk, is_text
from fedps.csvfiles.columns import as_text, is_marked, numbers, numbers_in
from fedps.csvfiles.names import matched
from fedps.csvfiles.options import ColumnRule, ReadOptions

_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}($|[T ][0-9])")


def harmonised(chunk: Chunk, options: ReadOptions, strict: bool) -> Chunk:
    """A rule whose column the chunk lacks is passed over. Unless `strict`, no cell raises."""
    rules = options.columns
    sources = matched((rule.source or name for name, rule in rules.items()), chunk.columns)
    made: dict[str, dict[str, Any]] = {}
    dates = set()
    for (name, rule), source in zip(rules.items(), sources, strict=True):
        if source in chunk.columns:
            stays_text = name.casefold() in map(str.casefold, options.text)
            cells = _converted(chunk, source, rule, options, stays_text, strict)
            agreed = name if rule.source else source
            made.setdefault(source, {})[agreed] = cells
            if not stays_text and _become_days(chunk.columns[source], rule):
                dates.add(agreed)
    columns: dict[str, Any] = {}
    for own, cells in chunk.columns.items():
        for name, result in made.get(own, {own: cells}).items():
            if columns.setdefault(name, result) is not result:
                raise ValueError(
                    f'[columns] makes a column "{name}", and it has one already. Give that one '
                    f"another name there too."
                )
    recoded = frozenset(name for results in made.values() for name in results)
    return replace(chunk, columns=columns, recoded=recoded, dates=frozenset(dates))


def _become_days(cells: Any, rule: ColumnRule) -> bool:
    if rule.gives_dates:
        return True
    if rule.rescales or not is_text(cells):
        return False
    return bool(pc.match_substring_regex(cells, f"^{_ISO.pattern}").true_count)


def _converted(
    chunk: Chunk, name: str, rule: ColumnRule, options: ReadOptions, stays_text: bool, strict: bool
) -> Any:
    cells = chunk.columns[name]
    if is_text(cells) or rule.missing or rule.map or rule.date:
        text = as_text(cells, chunk.as_written).fill_null("")
        if not is_text(cells):
            text = pc.replace_substring(text, ".", options.decimal or ".")
        encoded = text.dictionary_encode()
        values: list[Any] = _recoded(encoded.dictionary, rule, options, stays_text)
        if rule.date or not stays_text:
            marked = is_marked(chunk, pa.array(values, text.type), options).to_pylist()
            values = [
                value if is_mark else _days(value, rule.date, options)
                for value, is_mark in zip(values, marked, strict=True)
            ]
        cells = pa.array(values, text.type).take(encoded.indices)
        if cells.null_count:
            form = "an ISO date" if rule.date in (None, "ISO") else f"a date like {rule.date!r:.40}"
            fault = f"{chunk.place(name, cells.is_null())}, which is not {form}"
            if strict:
                raise ValueError(f"{fault}. Mend it, or set date or missing under [columns].")
            warnings.warn(f"{fault}, and is read as missing", stacklevel=2)
            cells = cells.fill_null("")
    if not rule.rescales:
        return cells
    own = replace(chunk, columns=chunk.columns | {name: cells})
    scale = 1 if rule.scale is None else rule.scale
    offset = 0 if rule.offset is None else rule.offset
    with np.errstate(over="ignore"):
        scaled = numbers(own, name, options, strict) * scale + offset
    return pa.array(scaled, from_pandas=True)


def _recoded(distinct: Any, rule: ColumnRule, options: ReadOptions, stays_text: bool) -> list[str]:
    """A key matches the same text, or else the same number: "0" also stands for 0.0."""
    pairs = [*rule.map.items(), *((mark, "") for mark in rule.missing)]
    by_text = {_composed(_spelled(key, options)): _spelled(to, options) for key, to in pairs}
    values = distinct.to_pylist()
    if not by_text:
        return values
    by_number = {}
    if not stays_text:
        for key, to in pairs:
            # A key may be written as in the file, or with a point as in TOML.
            for notation in (ReadOptions(), options):
                (number,) = numbers_in(pa.array([str(key)], distinct.type), notation).tolist()
                by_number[number] = _spelled(to, options)
    return [
        by_text.get(_composed(value), by_number.get(number, value))
        for value, number in zip(values, numbers_in(distinct, options).tolist(), strict=True)
    ]


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _spelled(value: Any, options: ReadOptions) -> str:
    if isinstance(value, str):
        return value
    text = repr(int(value) if math.isfinite(value) and value == int(value) else value)
    return text.replace(".", options.decimal or ".")


def _days(text: str, form: str | None, options: ReadOptions) -> str | None:
    """A date as days since 1970, or None if it is none. With no `form`, other text stays."""
    time = None
    if form is not None and form != "ISO":
        with suppress(ValueError):
            time = datetime.strptime(text, form)
    # Workbooks and Parquet files give ISO dates, however they show them.
    if time is None and not _ISO.match(text):
        return None if form else text
    try:
        time = time or datetime.fromisoformat(text)
        seconds = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None
    return _spelled(seconds / 86_400, options)
