"""How one client's table differs from the pooled figures. It works that out alone.

A note quotes only values that enough rows hold, since reports get passed around.
"""

import difflib
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fedps.describing.cells import as_numbers, exact_cells, holds_dates, spell_dates
from fedps.describing.figures import Column, Figures
from fedps.protocol.schema import Label, quoted

# A difference is noted if a random split of the rows would show it less often than this.
_CHANCE = 1e-7
_MARKS = (0, -1, -9, -99, -999, -9999, 99, 999, 9999, 99999)
_MARK_WORDS = ("", "na", "nan", "none", "null", "unknown", "missing")
# Powers of ten; pounds, inches and months; creatinine, glucose and cholesterol in SI units.
_FACTORS = (10, 100, 1000, 1e6, 2.20462, 2.54, 12, 88.4, 18.016, 38.67)


def notes_on(
    client: str, table: Mapping[Label, Any], figures: Figures, people: Any = None
) -> Iterator[tuple[Any, str]]:
    """Each note with its column, or with None. `table` has the client's columns, y among them."""
    if table and not len(next(iter(table.values()))):
        yield None, "It has no rows."
    yield from _on_names(client, table, figures)
    for name in figures.mixed:
        cells = _quotable(pd.Series(table[name]), people, figures.least)
        yield from ((name, note) for note in _on_mixed(name, cells, figures))
    for column in (column for column in figures.columns if column.name in table):
        cells = pd.Series(table[column.name], copy=False)
        cells = _quotable(cells, people, figures.least, column.categories or ())
        if len(cells):
            yield from ((column.name, note) for note in _on_column(cells, column, figures))


def _quotable(cells: pd.Series, people: Any, least: int, common: Any = ()) -> pd.Series:
    """Without the values that enough rows hold only because a few people have many rows."""
    if people is None or cells.empty:
        return cells
    holders = pd.Series(pd.factorize(np.asarray(people))[0]).groupby(pd.factorize(cells)[0])
    is_personal = (holders.transform("size") >= least) & (holders.transform("nunique") < least)
    return cells[~is_personal.to_numpy() | cells.isna() | cells.isin(list(common))]


def _line(name: Label, key: str, value: Any) -> str:
    """The end of a note: the TOML that would mend it."""

    def toml(value: Any) -> str:
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{bare(k)} = {toml(v)}" for k, v in value.items()) + " }"
        return json.dumps(value, ensure_ascii=False)

    def bare(key: Any) -> str:
        return str(key) if re.fullmatch(r"[A-Za-z0-9_-]+", str(key)) else toml(str(key))

    return f"under [columns] write: {bare(name)} = {toml({key: value})}"


def _text(value: Any) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _listed(values: Sequence[Any]) -> str:
    return quoted([f"{v:.60}" if isinstance(v, str) else _whole(v) for v in values])


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _on_names(client: str, table: Mapping[Label, Any], figures: Figures) -> Iterator[Any]:
    own = {_plain(name): name for name in figures.partial if name in table}
    lacking = [name for name in figures.partial if name not in table]
    for name, holders in figures.partial.items():
        if client in holders:
            only = "it alone has" if len(holders) == 1 else f"only {quoted(holders)} have"
            if len(holders) == 1 or len(lacking) + len(own) < 20:
                yield name, f"This column is not described, since {only} it."
            continue
        note = f"It lacks this column, unlike {quoted(holders)}."
        alike = difflib.get_close_matches(_plain(name), own, 1)
        source = own[alike[0]] if alike else next(iter(own.values()), None)
        # The few take the name of the many.
        if source is not None and len(figures.partial[source]) <= len(holders):
            if alike or len(own) == 1:
                note += f" If its {quoted([source])} is the same, {_line(name, 'from', source)}"
            else:
                note += (
                    f" If it is one of its {quoted([*own.values()])}, {_line(name, 'from', '…')}"
                )
        yield name, note


def _on_mixed(name: Label, cells: pd.Series, figures: Figures) -> Iterator[str]:
    if as_numbers(cells) is not None:
        if cells.count():
            yield "This column is not described, since it is numbers here and text elsewhere."
        return
    coded = "The target may be coded differently. " * (name == figures.target)
    yield f"{coded}This column is not described, since it is text here and numbers elsewhere."
    yield from _on_words(name, cells, figures)


def _on_words(name: Label, cells: pd.Series, figures: Figures) -> Iterator[str]:
    """For text that stands for numbers or dates."""
    counts = cells.astype(object).dropna().map(str).value_counts()
    texts = counts.index.to_series()
    is_word = pd.to_numeric(texts, errors="coerce").isna()
    if counts[spell_dates(texts)].sum() > counts.sum() / 2:
        yield f"It holds dates as text. To make them numbers, {_date_line(name, texts[:200])}"
    elif counts[texts.str.fullmatch(r"-?[\d.]*,\d+")].sum() > counts.sum() / 2:
        yield 'It holds numbers with commas. If those mark decimals, set decimal = "," to read it.'
    elif is_word.any() and counts[is_word].sum() < counts.sum() / 2:
        words = counts[is_word & (counts >= figures.least)].index[:5].tolist()
        line = _line(name, "missing", words or ["…"])
        yield f"It holds numbers and a few words. If those stand for no value, {line}"


def _date_line(name: Label, texts: pd.Series) -> str:
    if texts.str.match(r"\d{4}-\d\d-\d\d").all():
        return _line(name, "date", "ISO")
    with warnings.catch_warnings(action="ignore"):
        guesses = {guess_datetime_format(t, first) for t in texts[:20] for first in (True, False)}
        suited = [
            form
            for form in sorted(filter(None, guesses))
            if pd.to_datetime(texts, format=form, errors="coerce", utc=True).notna().all()
        ]
    return _line(name, "date", suited[0] if len(suited) == 1 else "…")


def _on_column(cells: pd.Series, column: Column, figures: Figures) -> Iterator[str]:
    numbers = as_numbers(cells)
    present = cells.dropna() if numbers is None else pd.Series(numbers[~np.isnan(numbers)])
    yield from _on_missing(len(cells), len(present), column, figures)
    if not len(present):
        return
    if numbers is not None and column.is_number:
        exact = pd.Series(exact_cells(cells, numbers)).dropna()
        # Days since 1970 have no unit or mark to get wrong, and rounded integers would mislead.
        if not column.is_date and not holds_dates(cells) and exact.dtype != object:
            yield from _on_numbers(present.to_numpy(), column, figures)
        present = exact
    elif words := list(_on_words(column.name, present, figures)):
        yield from words
        return
    if column.categories is not None:
        yield from _on_categories(present.astype(object).value_counts(), column, figures)


def _on_missing(n_rows: int, count: int, column: Column, figures: Figures) -> Iterator[str]:
    own, other_rows = 1 - count / n_rows, figures.n_rows - n_rows
    if own > 0.5 and other_rows > 0:
        others = min(max(1 - (column.count - count) / other_rows, 0), 1)
        # Hoeffding's bound, with the noise in the pooled counts beside it.
        doubt = math.sqrt(-math.log(_CHANCE) / 2 * (1 / n_rows + 1 / other_rows))
        is_certain = not count and not others and n_rows >= figures.least
        if own - others > max(0.2, doubt + 6 * column.noise / other_rows) or is_certain:
            yield f"It is mostly missing here: in {own:.0%} of rows, and {others:.0%} elsewhere."


def _on_numbers(values: np.ndarray, column: Column, figures: Figures) -> Iterator[str]:
    distinct, counts = np.unique(values, return_counts=True)
    n, name = len(values), column.name
    others = _others(values, column, figures)
    if len(distinct) == 1:
        if n >= max(figures.least, 2) and _chance_of(distinct[0], column, others) ** n < _CHANCE:
            value = _text(float(distinct[0]))
            line = f" If that stands for no value, {_line(name, 'missing', [value])}"
            yield f"It is constant here: {value} in every row.{line * (distinct[0] in _MARKS)}"
        return
    is_mark = np.isin(distinct, _MARKS) & (counts >= max(figures.least, 3, n / 100))
    for mark, count in zip(distinct[is_mark].tolist(), counts[is_mark].tolist(), strict=True):
        if len(distinct) > 10 and _stands_apart(mark, count, values[values != mark]):
            yield (
                f"{_text(mark)} looks like a mark for missing: {count / n:.0%} of the values here, "
                f"far from the rest. If it is, {_line(name, 'missing', [_text(mark)])}"
            )
            return
    if len(distinct) >= 8 and (factor := _factor(values, column, others)):
        size, side = (factor, "smaller") if factor > 1 else (1 / factor, "larger")
        yield (
            f"It is on another scale here: about {float(f'{size:.2g}'):,.12g} times {side} than "
            f"elsewhere. If the units differ, check the factor, and "
            f"{_line(name, 'scale', _usual(factor))}"
        )


def _others(values: np.ndarray, column: Column, figures: Figures) -> tuple[float, float]:
    """The other clients' mean and deviation, by subtraction. Noise would swamp that."""
    n, total = len(values), column.count
    if figures.noisy or not total - n >= max(figures.least, 5):
        return math.nan, math.nan
    with np.errstate(all="ignore"):
        offsets = values - column.mean
        shift = -offsets.sum() / (total - n)
        squares = (np.square(column.std) * (total - 1) - offsets @ offsets) / (total - n)
        return float(column.mean + shift), float(np.sqrt(np.maximum(squares - shift**2, 0)))


def _chance_of(value: float, column: Column, others: tuple[float, float]) -> float:
    """At most how likely another client's row is to hold the value."""
    low, high = (
        column.bars.get("25%", column.quartiles[:1])[-1],
        column.bars.get("75%", column.quartiles[2:])[0],
    )
    mean, deviation = others
    gap = abs(value - mean) - 1e-6 * (abs(mean) + column.std)
    # Cantelli's inequality.
    by_moments = (deviation / math.hypot(deviation, gap)) ** 2 if gap > 0 else 1.0
    return min(0.75 if low < high else 1.0, by_moments)


def _stands_apart(mark: float, count: int, rest: np.ndarray) -> bool:
    low, middle, high = np.percentile(rest, [25, 50, 75])
    gap = max(rest.min() - mark, mark - rest.max())
    # Many a count or amount is mostly 0.
    is_plausible = count < len(rest) or abs(mark) > 1
    return bool(is_plausible and 0 < high - low < min(gap, abs(mark - middle) / 3))


def _factor(values: np.ndarray, column: Column, others: tuple[float, float]) -> float | None:
    """What would bring the values to the other clients' scale, if they are clearly off it."""
    low, middle, high = np.percentile(values, [10, 50, 90]).tolist()
    if low <= 0:
        return None
    mean, deviation = others
    ratio, median = mean / float(values.mean()), column.quartiles[1]
    are_apart = abs(mean - values.mean()) > 1.5 * (deviation + values.std())
    if are_apart and ratio > 0 and not 0.55 < ratio < 1.8:
        return ratio
    # One site's units skew the pooled mean, but hardly the pooled median.
    least, most = column.bars.get("50%", [median, median])
    if len(values) >= 20 and (least > max(2 * middle, high) or 0 < most < min(middle / 2, low)):
        return ratio if 1 / 3 < ratio * middle / median < 3 else median / middle
    return None


def _usual(factor: float) -> float:
    nearest = min((*_FACTORS, *(1 / f for f in _FACTORS)), key=lambda f: abs(math.log(f / factor)))
    return float(f"{nearest:.5g}" if abs(math.log(nearest / factor)) < 0.1 else f"{factor:.2g}")


def _plain(value: Any) -> str:
    """Without what spellings differ in: case, accents, spaces and some punctuation."""
    decomposed = unicodedata.normalize("NFKD", str(value)).casefold()
    return re.sub(r"[\u0300-\u036f\s_?/]|(?<=[^\W\d])[-.]|\.$|^-+$", "", decomposed)


def _on_categories(counts: pd.Series, column: Column, figures: Figures) -> Iterator[str]:
    pooled, name, n = column.categories or {}, column.name, int(counts.sum())
    own = dict(zip(counts.index.tolist(), counts.tolist(), strict=True))
    quotable = [value for value, count in own.items() if value in pooled or count >= figures.least]
    usual: dict[str, Any] = {}
    for value in (value for value in pooled if isinstance(value, str)):
        usual.setdefault(_plain(value), value)
    odd = {v: usual[_plain(v)] for v in own if isinstance(v, str) and usual.get(_plain(v), v) != v}
    if odd:
        shown = {value: odd[value] for value in quotable if value in odd}
        targets = _listed(list(dict.fromkeys(odd.values())))
        line = f" To merge them, {_line(name, 'map', dict([*shown.items()][:20]))}"
        yield f"Some values here differ only in spelling from {targets}.{line * bool(shown)}"
    if not column.count > n or math.isnan(sum(pooled.values())):
        return
    slack = 4 * column.noise
    elsewhere = {v: k - own.get(v, 0) for v, k in pooled.items() if k - own.get(v, 0) > slack}
    shared = set(map(_plain, (*odd, *elsewhere)))
    alone = [
        value
        for value in quotable
        if value not in elsewhere and _plain(value) not in shared
        if own[value] > 3 * slack and (n / column.count) ** own[value] < _CHANCE
    ]
    spelled = set(map(_plain, own))
    absent = [value for value in elsewhere if value not in own and _plain(value) not in spelled]
    if all((1 - n / column.count) ** (elsewhere[value] - slack) >= _CHANCE for value in absent):
        absent = []
    if name == figures.target and (alone or absent):
        has, lacks = f"only this site has {_listed(alone)}", f"this site lacks {_listed(absent)}"
        found = ", and ".join([has] * bool(alone) + [lacks] * bool(absent))
        yield f"The target may be coded differently: {found}.{_mending(name, alone, absent)}"
    elif alone:
        yield f"Only this site has {_listed(alone)}.{_mending(name, alone, absent)}"
    elif len(own) == 1 and quotable and absent and not column.is_number and not odd:
        yield f"It is constant here: {_listed(quotable)} in every row."


def _mending(name: Label, alone: Sequence[Any], absent: Sequence[Any]) -> str:
    """Values that this site alone has may be its words for those that it lacks."""
    if marks := [value for value in alone if _plain(value) in _MARK_WORDS]:
        return f" If {_listed(marks)} stands for no value, {_line(name, 'missing', marks)}"
    if not alone or not absent:
        return ""
    pairs = {}
    for value in alone[:20]:
        own = _plain(value)
        alike = [v for v in absent if _plain(v).startswith(own) or own.startswith(_plain(v))]
        pairs[_text(value)] = _text(alike[0]) if len(alike) == 1 and isinstance(value, str) else "…"
    return f" If they stand for {_listed(absent)}, {_line(name, 'map', pairs)}"
