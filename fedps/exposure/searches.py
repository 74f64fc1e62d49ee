"""The cells that a search shows: the values that it finds, and if it is open those beside them."""

from dataclasses import dataclass, field

import numpy as np

from fedps.core.table import Table
from fedps.exposure.noting import note_cells
from fedps.protocol.disclosures import ALL, CLIENTS, RARE
from fedps.protocol.messages import SERVER

_MOST_DECIMALS = 6


def decimals_of(values: np.ndarray) -> int | None:
    """The fewest decimals that write all these values, or None if they look unrounded."""
    values = values[np.abs(values) < 2**53]
    fitting = (d for d in range(_MOST_DECIMALS + 1) if (values.round(d) == values).all())
    return next(fitting, None) if len(values) else None


def note_order_statistics(
    table: Table, columns: np.ndarray, first: np.ndarray, last: np.ndarray, values: np.ndarray
) -> None:
    """For a secure search, which found each value at all ranks from `first` to `last`.

    A value that is found at two ranks also fills those between. Nobody learns how many more rows
    hold it, so it may be rare. NaN stands for a sketch's two ranges, each of which may show a cell.
    """
    order = np.lexsort((values, columns))
    columns, first, last, values = (each[order] for each in (columns, first, last, values))
    is_new = (columns[1:] != columns[:-1]) | (values[1:] != values[:-1])
    starts = np.flatnonzero(np.r_[True, is_new])
    named = np.where(np.isnan(values[starts]), 2, 1)
    spans = np.maximum.reduceat(last, starts) - np.minimum.reduceat(first, starts) + 1
    # Weighted ranks do not count rows.
    cells = named if table.weighted else np.where(np.isnan(values[starts]), named, spans)
    for party, known in ((SERVER, cells), (CLIENTS, named)):
        readable = np.bincount(columns[starts], known, table.width)
        rare = np.bincount(columns[starts], np.where(cells < RARE, known, 0), table.width)
        note_cells(table, readable, rare, bound=True, party=party)


@dataclass
class SearchExposure:
    """What an open search shows.

    Each list has arrays of columns and counts. `_beside` also has its parts' two ends.
    """

    table: Table
    _found: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    _alone: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    _beside: list[tuple[np.ndarray, ...]] = field(default_factory=list)

    def found(self, columns: np.ndarray, counts: np.ndarray) -> None:
        """Values that the search has found, with how many rows hold each."""
        self._found.append((columns, counts))

    def passed(
        self, columns: np.ndarray, edges: np.ndarray, counts: np.ndarray, is_left: np.ndarray
    ) -> None:
        """One round's parts, and those of them that the search leaves behind."""
        home, part = np.nonzero(is_left & (counts > 0))
        self._beside.append((columns[home], counts[home, part], *edges[home, [part, part + 1]]))

    def probed(self, columns: np.ndarray, own: np.ndarray, is_left: np.ndarray) -> None:
        """A client's own counts under Plain. Its probe shows a value if it has no other nearby."""
        lone = np.count_nonzero(own, axis=1) == 1
        self._alone.append((columns[lone], (own[lone] * is_left[lone]).sum(axis=1)))

    def note(self, values: np.ndarray) -> None:
        """`values` are the search's results. They tell the precision of each column."""
        table = self.table
        if table.weighted:
            table.disclose(
                SERVER,
                "the weights of single rows near each quantile, which can join one row's cells "
                "across columns",
            )
            note_cells(table, ALL, ALL, bound=True)
        else:
            decimals = np.array([decimals_of(column) for column in values.T], dtype=np.float64)
            guessed = [self._on_grid(decimals, *parts) for parts in self._beside]
            possible, found = self._tally([*guessed, *self._alone]), self._tally(self._found)
            note_cells(table, found[0], found[1])
            note_cells(table, possible[0], possible[1], bound=True)
        named = self._tally([(columns, np.sign(counts)) for columns, counts in self._found])[0]
        one_if_rare = [(columns, np.where(counts < RARE, 1, 0)) for columns, counts in self._found]
        rare = self._tally(one_if_rare)[0]
        note_cells(table, named, named if table.weighted else rare, bound=True, party=CLIENTS)

    def _on_grid(
        self, decimals: np.ndarray, columns: np.ndarray, counts: np.ndarray, *ends: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The parts that have room for only one value of their column's precision."""
        with np.errstate(over="ignore", invalid="ignore"):
            low, high = (np.ceil(end * 10 ** decimals[columns]) for end in ends)
            is_read = (high - low <= 1) | (np.nextafter(ends[0], np.inf) == ends[1])
        return columns[is_read], counts[is_read]

    def _tally(self, parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """For each column, the cells of these parts, and then those of the rare parts."""
        width = self.table.width
        readable, rare = np.zeros((2, width))
        for columns, counts in parts:
            readable += np.bincount(columns, counts, width)
            rare += np.bincount(columns, np.where(counts < RARE, counts, 0), width)
        return np.array([readable, rare])
