"""Notes on which columns a client has, their types and their gaps; then on each one's values."""

import difflib
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fedps.describing.cells import as_numbers, exact_cells, holds_dates, spell_dates
from fedps.describing.figures import Column, Figures
from fedps.describing.notes.categories import on_categories
from fedps.describing.notes.note import BLANK, CHANCE, Note, normalised, suggesting
from fedps.describing.notes.numbers import on_numbers
from fedps.protocol.schema import Label, quoted

# A client, a column or None for the whole table, and the note.
SiteNote = tuple[str, Label | None, Note]

# With this many columns in dispute, a client says nothing of those that it shares with some.
_MANY_PARTIAL = 20


def notes_on(
    client: str, table: Mapping[Label, Any], figures: Figures, people: Any = None
) -> Iterator[tuple[Label | None, Note]]:
    """Each note with its column, or with None. `table` has the client's columns, y among them."""
    if table and not len(next(iter(table.values()))):
        yield None, Note("It has no rows.")
    yield from _on_names(client, table, figures)
    for name in figures.mixed:
        cells = _quotable(pd.Series(table[name]), people, figures.least)
        for note in _on_mixed(name, cells, figures):
            yield name, note
    for column in figures.columns:
        if column.name not in table:
            continue
        cells = pd.Series(table[column.name], copy=False)
        cells = _quotable(cells, people, figures.least, column.categories or ())
        for note in _on_column(cells, column, figures):
            yield column.name, note


def _quotable(cells: pd.Series, people: Any, least: int, common: Any = ()) -> pd.Series:
    """Without the values that enough rows hold only because a few people have many rows."""
    if people is None or cells.empty:
        return cells
    holders = pd.Series(pd.factorize(np.asarray(people))[0]).groupby(pd.factorize(cells)[0])
    is_personal = (holders.transform("size") >= least) & (holders.transform("nunique") < least)
    return cells[~is_personal.to_numpy() | cells.isna() | cells.isin(list(common))]


def _on_names(
    client: str, table: Mapping[Label, Any], figures: Figures
) -> Iterator[tuple[Label, Note]]:
    """For the columns that only some clients have."""
    own = {normalised(name): name for name in figures.partial if name in table}
    n_lacking = sum(name not in table for name in figures.partial)
    for name, holders in figures.partial.items():
        if client not in holders:
            yield name, _on_lacking(name, own, figures.partial)
        elif len(holders) == 1:
            yield name, Note("This column is not described, since it alone has it.")
        elif n_lacking + len(own) < _MANY_PARTIAL:
            yield name, Note(f"This column is not described, since only {quoted(holders)} have it.")


def _on_lacking(
    name: Label, own: Mapping[str, Label], holders: Mapping[Label, Sequence[str]]
) -> Note:
    """`own` has the client's columns that others lack, by normalised name. One may be this."""
    text = f"It lacks this column, unlike {quoted(holders[name])}."
    if not own:
        return Note(text)
    alike = difflib.get_close_matches(normalised(name), own, 1)
    candidates = [own[alike[0]]] if alike else list(own.values())
    # The few take the name of the many.
    if len(holders[candidates[0]]) > len(holders[name]):
        return Note(text)
    if len(candidates) == 1:
        text += f" If its {quoted(candidates)} is the same,"
        return suggesting(text, name, "from", candidates[0])
    return suggesting(f"{text} If it is one of its {quoted(candidates)},", name, "from", BLANK)


def _on_mixed(name: Label, cells: pd.Series, figures: Figures) -> Iterator[Note]:
    if as_numbers(cells) is not None:
        if cells.count():
            yield Note("This column is not described, since it is numbers here and text elsewhere.")
        return
    text = "This column is not described, since it is text here and numbers elsewhere."
    if name == figures.target:
        text = f"The target may be coded differently. {text}"
    yield Note(text)
    if note := _on_words(name, cells, figures):
        yield note


def _on_words(name: Label, cells: pd.Series, figures: Figures) -> Note | None:
    """For text that stands for numbers or dates."""
    counts = cells.astype(object).dropna().map(str).value_counts()
    texts = counts.index.to_series()
    half = counts.sum() / 2
    if counts[spell_dates(texts)].sum() > half:
        text = "It holds dates as text. To make them numbers,"
        return suggesting(text, name, "date", _date_format(texts[:200]))
    if counts[texts.str.fullmatch(r"-?[\d.]*,\d+")].sum() > half:
        return Note(
            'It holds numbers with commas. If those mark decimals, set decimal = "," to read it.'
        )
    is_word = pd.to_numeric(texts, errors="coerce").isna()
    if is_word.any() and counts[is_word].sum() < half:
        words = counts[is_word & (counts >= figures.least)].index[:5].tolist()
        text = "It holds numbers and a few words. If those stand for no value,"
        return suggesting(text, name, "missing", words or [BLANK])
    return None


def _date_format(texts: pd.Series) -> str:
    """The one format that reads all the texts, if there is just one."""
    if texts.str.match(r"\d{4}-\d\d-\d\d").all():
        return "ISO"
    with warnings.catch_warnings(action="ignore"):
        guesses = {
            guess_datetime_format(text, day_first)
            for text in texts[:20]
            for day_first in (True, False)
        }
        suited = [
            form
            for form in guesses
            if form and pd.to_datetime(texts, format=form, errors="coerce", utc=True).notna().all()
        ]
    return suited[0] if len(suited) == 1 else BLANK


def _on_column(cells: pd.Series, column: Column, figures: Figures) -> Iterator[Note]:
    if cells.empty:
        return
    numbers = as_numbers(cells)
    present = cells.dropna() if numbers is None else pd.Series(numbers[~np.isnan(numbers)])
    yield from _on_missing(len(cells), len(present), column, figures)
    if present.empty:
        return
    if numbers is not None and column.is_number:
        exact = pd.Series(exact_cells(cells, numbers)).dropna()
        # Days since 1970 have no unit or mark to get wrong, and rounded integers would mislead.
        if not column.is_date and not holds_dates(cells) and exact.dtype != object:
            yield from on_numbers(present.to_numpy(), column, figures)
        present = exact
    elif note := _on_words(column.name, present, figures):
        yield note
        return
    if column.categories is not None:
        # A categorical column would also count the values that no row holds.
        values = present if present.dtype.kind == "f" else present.astype(object)
        yield from on_categories(values.value_counts(), column, figures)


def _on_missing(n_rows: int, n_present: int, column: Column, figures: Figures) -> Iterator[Note]:
    here = 1 - n_present / n_rows
    other_rows = figures.n_rows - n_rows
    # `other_rows` is NaN if the pooled size is unknown.
    if not (here > 0.5 and other_rows > 0):
        return
    elsewhere = min(max(1 - (column.count - n_present) / other_rows, 0), 1)
    # Hoeffding's bound, with the noise in the pooled counts beside it.
    doubt = math.sqrt(-math.log(CHANCE) / 2 * (1 / n_rows + 1 / other_rows))
    doubt += 6 * column.noise / other_rows
    is_certain = n_present == 0 and elsewhere == 0 and n_rows >= figures.least
    if here - elsewhere > max(0.2, doubt) or is_certain:
        yield Note(
            f"It is mostly missing here: in {here:.0%} of rows, and {elsewhere:.0%} elsewhere."
        )
