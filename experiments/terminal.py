"""Tables and progress bars for the commands."""

import shutil
from collections.abc import Iterable, Sequence

from rich import box, filesize
from rich.cells import cell_len
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table

from fedps.cli.terminal import console, status
from fedps.protocol.schema import printable

_COLUMN_GAP = 3


def show_table(
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    names: int,
    width: int | None = None,
) -> None:
    """The first `names` columns hold names, and the others figures."""
    table = Table(title=printable(title), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for position, name in enumerate(header):
        table.add_column(name, justify="left" if position < names else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table, width=width)


def show_in_parts(
    title: str, header: Sequence[str], rows: Sequence[Sequence[str]], names: int
) -> None:
    """A table too wide for the terminal goes on below, and each part repeats the names."""
    room = shutil.get_terminal_size().columns
    widths = [_column_width(name, [row[i] for row in rows]) for i, name in enumerate(header)]
    # Long names fold, so that half of the room is left for figures.
    for_figures = max(room - sum(widths[:names]), room // 2)
    parts: list[list[int]] = [[]]
    for column in range(names, len(header)):
        if parts[-1] and sum(widths[i] for i in (*parts[-1], column)) > for_figures:
            parts.append([])
        parts[-1].append(column)
    for part in parts:
        shown = [*range(names), *part]
        cells = [[row[i] for i in shown] for row in rows]
        heading = title if part is parts[0] else ""
        show_table(heading, [header[i] for i in shown], cells, names, room)


def _column_width(name: str, cells: Sequence[str]) -> int:
    return max(cell_len(printable(text)) for text in (name, *cells)) + _COLUMN_GAP


def follow(steps: Iterable[str], label: str, done: int, total: int) -> None:
    """Exhaust `steps` behind a progress bar, or with a line for each where output is a log."""
    output = console(error=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=output, disable=not output.is_terminal) as progress:
        task = progress.add_task(label, total=total, completed=done)
        for number, step in enumerate(steps, done + 1):
            progress.advance(task)
            if not output.is_terminal:
                status(f"{number}/{total} {step}")


def size(n_bytes: float) -> str:
    return filesize.decimal(round(n_bytes)) if n_bytes else "0"
