"""A description as plain text: its lines for a terminal, and a clinical paper's first table."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from fedps.describing import wording
from fedps.describing.figures import LEVELS, Column, Figures
from fedps.describing.notes import SiteNote
from fedps.protocol.schema import printable, quoted

MAX_LINES = 60

_EXACT_NOTES = (
    "These come from each site's own rows, without noise. ε does not cover them, so the report "
    "leaves them out."
)


def lines(figures: Figures, notes: Sequence[SiteNote]) -> Iterator[str]:
    yield from (printable(wording.opening(figures)), "")
    rows = [["column", "count", "missing", "mean", "std", *LEVELS]]
    for column in figures.columns[:MAX_LINES]:
        rows.append(
            [
                printable(wording.short(column.name)),
                wording.count(column.count, figures.margin),
                wording.count(figures.n_rows - column.count, figures.missing_margin),
                *(wording.statistic(name, n, column) for name, n in column.statistics.items()),
            ]
        )
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
    if len(figures.columns) > MAX_LINES:
        yield f"and {len(figures.columns) - MAX_LINES:,} more columns"
    if notes:
        yield from ("", "Notes")
        if figures.noisy:
            yield _EXACT_NOTES
    yield from (f"  {line}" for line in note_lines(notes))


def note_lines(notes: Sequence[SiteNote]) -> Iterator[str]:
    for client, name, note in notes:
        place = client if name is None else f"{client}, {quoted([name])}"
        yield printable(f"{place}: {note}")


def first_table(figures: Figures) -> list[list[str]]:
    """A header, and then rows that start with a column and a statistic or category."""
    groups = [figures, *figures.groups.values()]
    by = next((column for column in figures.columns if column.name == figures.by), None)
    rows = [["column", "statistic", "all", *(wording.category(v, by) for v in figures.groups)]]
    rows.append(["rows", "n", *(wording.count(group.n_rows, group.margin) for group in groups)])
    for j, column in enumerate(figures.columns):
        if column is by:
            continue
        name = str(column.name)
        own = [group.columns[j] for group in groups]
        for value in list(column.categories or ())[: wording.MAX_CATEGORIES]:
            label = f"{wording.category(value, column)}, n (%)"
            rows.append([name, label, *(_category_share(each, value) for each in own)])
        if column.is_number and not column.categories:
            rows.append([name, "mean (SD)", *map(_mean, own)])
            rows.append([name, "median [IQR]", *map(_median, own)])
        # A noisy 0 does not say that no cell is missing.
        if column.count < figures.n_rows or figures.noisy:
            gaps = (
                wording.share(group.n_rows - each.count, group.n_rows, group.missing_margin)
                for group, each in zip(groups, own, strict=True)
            )
            rows.append([name, "missing, n (%)", *gaps])
    return rows


def _category_share(column: Column, value: Any) -> str:
    """Blank if the count is withheld."""
    count = 0 if value in column.absent else (column.categories or {}).get(value, math.nan)
    return wording.share(count, column.count, column.category_margin)


def _mean(column: Column) -> str:
    if math.isnan(column.mean):
        return ""
    return f"{wording.location(column.mean, column)} ({wording.spread(column.std, column)})"


def _median(column: Column) -> str:
    if math.isnan(column.mean):
        return ""
    low, middle, high = (wording.location(quartile, column) for quartile in column.quartiles)
    return f"{middle} [{low}, {high}]"
