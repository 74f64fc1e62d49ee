"""Tables and progress bars for the commands."""

from collections.abc import Iterable, Sequence

from rich import box, filesize
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table

from fedps.cli.terminal import console, status
from fedps.protocol.schema import printable


def show_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], names: int
) -> None:
    """The first `names` columns hold names, and the others figures."""
    table = Table(title=printable(title), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for position, name in enumerate(header):
        table.add_column(name, justify="left" if position < names else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table)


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
