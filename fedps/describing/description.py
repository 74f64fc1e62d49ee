"""A description as users hold it: DataFrames, and a report."""

import math
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from fedps.core.files import write_atomically
from fedps.describing import report
from fedps.describing.figures import LEVELS, Column, Figures
from fedps.describing.notes import notes_on
from fedps.describing.numbers import MAX_CORRELATED
from fedps.dp.error_bars import Z95
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Label, Schema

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
        notes: Iterable[tuple[str, Any, str]] = (),
        verdict: Iterable[str] = (),
    ) -> None:
        self._figures, self._verdict, columns = figures, list(verdict), figures.columns
        rows = [[c.count, figures.n_rows - c.count, c.mean, c.std, *c.quartiles] for c in columns]
        self.table = pd.DataFrame(rows, _index(c.name for c in columns), _STATISTICS)
        self.categories = {
            c.name: pd.Series(list(c.categories.values()), _index(c.categories), np.int64, "count")
            for c in columns
            if c.categories is not None
        }
        self.histograms = {c.name: _histogram(c) for c in columns if c.bins}
        numeric = _index(c.name for c in columns if c.is_number)
        known = _index(figures.correlated)
        matrix = pd.DataFrame(figures.correlation, known, known, np.float64)
        is_narrow = len(numeric) <= MAX_CORRELATED
        self.correlation = matrix.reindex(index=numeric, columns=numeric) if is_narrow else matrix
        self.notes = pd.DataFrame(list(notes), columns=["client", "column", "note"], dtype=object)
        self.groups = {value: Description(group) for value, group in figures.groups.items()}
        bars = [(c.name, *bar) for c in columns if figures.noisy for bar in _bars(c)]
        self.errors = pd.DataFrame(bars, columns=["column", "statistic", "low", "high"])

    def first_table(self) -> pd.DataFrame:
        """The table that opens a clinical paper, as text.

        Returns
        -------
        DataFrame
            A row for each column's statistic or category, and a column for all rows and for each
            group.
        """
        header, *rows = report.first_table(self._figures)
        index = pd.MultiIndex.from_tuples([tuple(row[:2]) for row in rows], names=header[:2])
        return pd.DataFrame([row[2:] for row in rows], index, header[2:])

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report, as one file that needs no network.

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
        return report.body(self._figures, self.notes.to_numpy().tolist(), self._verdict)

    def __repr__(self) -> str:
        return "\n".join(report.lines(self._figures, self.notes.to_numpy().tolist()))


def notes_of(client: str, X: Any, y: Any, figures: Figures) -> list[tuple[str, Any, str]]:
    """The notes that a client makes on its own table."""
    rows = Rows(None, X, None, None, Schema.of(X).labels)  # type: ignore[arg-type]
    table: dict[Label, Any] = {label: rows.column(j) for j, label in enumerate(rows.labels)}
    if figures.target is not None:
        table[figures.target] = pd.DataFrame(y).iloc[:, 0] if len(rows) else []
    return [(client, column, note) for column, note in notes_on(client, table, figures)]


def _index(labels: Iterable[Any]) -> pd.Index:
    return pd.Index(list(labels), tupleize_cols=False)


def _histogram(column: Column) -> pd.Series:
    bins = pd.IntervalIndex.from_breaks([-math.inf, *column.edges, math.inf], closed="left")
    return pd.Series(column.bins, bins, name="count").dropna().astype(np.int64)


def _bars(column: Column) -> list[tuple[Any, ...]]:
    count = ("count", max(column.count - Z95 * column.noise, 0), column.count + Z95 * column.noise)
    return [count, *((name, *column.bars[name]) for name in _STATISTICS if name in column.bars)]
