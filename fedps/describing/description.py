"""A description as users hold it: DataFrames, and a report."""

import math
import os
from collections.abc import Iterable
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from fedps.describing import report, tables
from fedps.describing.figures import LEVELS, Column, Figures
from fedps.describing.notes import Note, SiteNote, notes_on
from fedps.describing.numbers import MAX_CORRELATED
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Label, Schema
from fedps.storage.files import write_atomically

_STATISTICS = ["count", "missing", "mean", "std", *LEVELS]


class Description:
    """What the pooled table looks like, and how clients differ from it.

    Only `Federation.describe` makes one. A figure that too few rows stand behind is NaN, or is
    left out. A notebook shows the report.

    Attributes
    ----------
    table : DataFrame
        A row for each column: `count`, `missing`, `mean`, `std`, `25%`, `50%` and `75%`.
    categories : dict of Series
        Counts by value, commonest first, for each column of text or of declared values.
    histograms : dict of Series
        Counts by interval, for each numeric column. The outer intervals are open.
    correlation : DataFrame
        Pearson's coefficients, each over the rows that have both columns.
    notes : DataFrame
        `client`, `column` and `note`: how that client differs from the pool.
    groups : dict of Description
        With `by`, the `table` and `categories` of the rows that have each of its values.
    errors : DataFrame
        Under DP, the ends `low` and `high` of a 95% bar for each `column` and `statistic`.
    recipe : str
        What the report says of how the description was made. Set it to add your own words.

    Examples
    --------
    >>> import pandas as pd
    >>> import fedps
    >>> parts = [pd.DataFrame({"age": ages}) for ages in ([30, 40, 50], [60, 70, None])]
    >>> fedps.Federation(parts).describe().table.round(1)
         count  missing  mean   std   25%   50%   75%
    age      5        1  50.0  15.8  40.0  50.0  60.0
    """

    def __init__(
        self,
        figures: Figures,
        notes: Iterable[SiteNote] = (),
        verdict: Iterable[str] = (),
        recipe: str = "",
    ) -> None:
        self._figures = figures
        self._verdict = list(verdict)
        self._date = date.today()
        self.recipe = recipe
        columns = figures.columns
        rows = [[c.count, figures.n_rows - c.count, c.mean, c.std, *c.quartiles] for c in columns]
        self.table = pd.DataFrame(rows, _index(c.name for c in columns), _STATISTICS)
        self.categories = {
            c.name: pd.Series(list(c.categories.values()), _index(c.categories), np.int64, "count")
            for c in columns
            if c.categories is not None
        }
        self.histograms = {c.name: _histogram(c) for c in columns if c.bins}
        self.correlation = _correlation(figures)
        notes = list(notes)
        self._notes_by_text = {str(note): note for *_, note in notes}
        as_text = [(client, column, str(note)) for client, column, note in notes]
        self.notes = pd.DataFrame(as_text, columns=["client", "column", "note"], dtype=object)
        self.groups = {value: Description(group) for value, group in figures.groups.items()}
        bars = [(c.name, *bar) for c in columns if figures.noisy for bar in _bars(c, figures)]
        self.errors = pd.DataFrame(bars, columns=["column", "statistic", "low", "high"])

    def first_table(self) -> pd.DataFrame:
        """The table that opens a clinical paper, as text.

        Returns
        -------
        DataFrame
            A row for each column's statistic or category, and a column for all rows and for each
            group.
        """
        header, *rows = tables.first_table(self._figures)
        index = pd.MultiIndex.from_tuples([tuple(row[:2]) for row in rows], names=header[:2])
        return pd.DataFrame([row[2:] for row in rows], index, header[2:])

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report, as one file that needs no network. Under DP it leaves the notes out.

        Parameters
        ----------
        path : str or path
            The file, which is replaced as a whole.

        Raises
        ------
        ValueError
            If `path` is a folder, or its folder does not exist.
        """
        write_atomically(path, report.page(self._repr_html_()).encode(errors="backslashreplace"))

    def _repr_html_(self) -> str:
        return report.body(self._figures, self._notes(), self._verdict, self.recipe, self._date)

    def __repr__(self) -> str:
        return "\n".join(tables.lines(self._figures, self._notes()))

    def _notes(self) -> list[SiteNote]:
        """What `notes` holds now, since a user may edit it before passing the report on."""
        return [
            (client, column, self._notes_by_text.get(text, Note(text)))
            for client, column, text in self.notes.to_numpy().tolist()
        ]


def notes_of(client: str, X: Any, y: Any, figures: Figures, people: Any = None) -> list[SiteNote]:
    """The notes that a client makes on its own table."""
    rows = Rows(None, X, None, None, Schema.of(X).labels)  # type: ignore[arg-type]
    table: dict[Label, Any] = {label: rows.column(j) for j, label in enumerate(rows.labels)}
    if figures.target is not None:
        table[figures.target] = pd.DataFrame(y).iloc[:, 0] if len(rows) else []
    return [(client, column, note) for column, note in notes_on(client, table, figures, people)]


def _index(labels: Iterable[Any]) -> pd.Index:
    return pd.Index(list(labels), tupleize_cols=False)


def _correlation(figures: Figures) -> pd.DataFrame:
    known = _index(figures.correlated)
    matrix = pd.DataFrame(figures.correlation, known, known, np.float64)
    numeric = _index(column.name for column in figures.columns if column.is_number)
    if len(numeric) > MAX_CORRELATED:
        return matrix
    return matrix.reindex(index=numeric, columns=numeric)


def _histogram(column: Column) -> pd.Series:
    bins = pd.IntervalIndex.from_breaks([-math.inf, *column.edges, math.inf], closed="left")
    return pd.Series(column.bins, bins, name="count").dropna().astype(np.int64)


def _bars(column: Column, figures: Figures) -> list[tuple[Any, ...]]:
    counts = {
        "count": (column.count, figures.margin),
        "missing": (figures.n_rows - column.count, figures.missing_margin),
    }
    bars = {name: [max(n - margin, 0), n + margin] for name, (n, margin) in counts.items()}
    bars |= column.bars
    return [(name, *bars[name]) for name in _STATISTICS if name in bars]
