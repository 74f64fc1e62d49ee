"""A run of a file's rows, as named Arrow arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedps.csvfiles.names import respelled

# Under DP no line may change how another is read. A "private" reading warns of a line that does,
# and refuses one that swallows rows. A "lenient" one leaves either out, since a deployed site's
# refusal would tell the server of it.
Reading = Literal["exact", "private", "lenient"]
# Columns of text that have no names yet, and the number of each row's line.
Batch = tuple[list[Any], np.ndarray]


@dataclass(frozen=True)
class Chunk:
    """`lines` numbers the rows from 1. A cell with line breaks counts as one line.

    In a `typed` chunk the file itself says which columns are text. With `as_written`, its
    decimals and short floats count as the digits that a CSV file would hold. The text of a
    `recoded` column may stand for numbers even so. Those among them that are `dates` hold days
    since 1970.
    """

    columns: dict[str, Any]
    lines: np.ndarray
    typed: bool = False
    separator: str = ","
    as_written: bool = True
    recoded: frozenset[str] = frozenset()
    dates: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        # Before pyarrow 24, if_else garbles the text of an array that is a slice of another.
        for name, cells in self.columns.items():
            if cells.offset:
                self.columns[name] = pa.concat_arrays([cells])

    def __len__(self) -> int:
        return len(self.lines)

    def rows(self, start: int, stop: int) -> "Chunk":
        columns = {name: cells[start:stop] for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[start:stop])

    def without_last(self, n_rows: int) -> "Chunk":
        return self.rows(0, max(len(self) - n_rows, 0))

    def spelled_as(self, wanted: Iterable[str]) -> "Chunk":
        """With the wanted names in place of those that differ from them only in letter case."""
        names = respelled(self.columns, wanted)
        spelling = dict(zip(self.columns, names, strict=True))
        recoded = frozenset(spelling[own] for own in spelling if own in self.recoded)
        dates = frozenset(spelling[own] for own in spelling if own in self.dates)
        columns = dict(zip(names, self.columns.values(), strict=True))
        return replace(self, columns=columns, recoded=recoded, dates=dates)

    def place(self, name: str, found: Any) -> str:
        """The first cell that `found` marks, for a message."""
        row = pc.index(found, True).as_py()
        where = f"{'row' if self.typed else 'line'} {self.lines[row]}"
        return f'{where}, column "{name}" has {self.columns[name][row].as_py()!r:.60}'


def joined(chunks: Sequence[Chunk]) -> Chunk:
    names = chunks[0].columns
    columns = {name: pa.concat_arrays([c.columns[name] for c in chunks]) for name in names}
    lines = np.concatenate([c.lines for c in chunks])
    dates = frozenset(name for c in chunks for name in c.dates)
    return replace(chunks[0], columns=columns, lines=lines, dates=dates)


def is_text(cells: Any) -> bool:
    return bool(pa.types.is_large_string(cells.type))


def trimmed(cells: Any) -> Any:
    return pc.utf8_trim_whitespace(pa.array(cells, pa.large_string()))


def is_filled(cells: Any) -> np.ndarray:
    return pc.binary_length(cells).to_numpy() > 0
