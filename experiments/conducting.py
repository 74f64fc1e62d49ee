"""Run an experiment for the command line, and show its last round."""

from pathlib import Path
from typing import Any

from fedps.cli.terminal import say, warnings_as_lines

from . import terminal
from .figures import draw
from .figures.tables import NAME_COLUMNS, final_cells
from .results import ResultFolder
from .studies import batch_of


@warnings_as_lines("warning")
def conduct(
    document: dict[str, Any], out: Path, data: str | None, jobs: int | None, dask: str | None
) -> None:
    experiment = batch_of(document, out, data)
    done, total = len(experiment.finished), len(experiment.tasks)
    if done:
        say(f"{out} already holds {done} of the {total} runs.")
    terminal.follow(experiment.execute(jobs, dask), "Runs", done, total)
    if "study" not in document:
        _show_finals(experiment.folder)
    for path in (out / "results.csv", *draw(experiment.folder)):
        say(f"Wrote {path}")


def _show_finals(folder: ResultFolder) -> None:
    cells = final_cells(folder)
    settings = cells.groupby("data", sort=False) if "data" in cells else [("Results", cells)]
    for setting, rows in settings:
        names = [name for name in rows if name in NAME_COLUMNS and name != "data"]
        figures = [name for name in rows if name not in NAME_COLUMNS]
        # What all rows share goes in the title, which keeps the table narrow.
        shared = [name for name in figures if len(rows) > 1 and rows[name].nunique() == 1]
        first = rows.iloc[0]
        notes = [f"{name}: {first[name]}" for name in shared if first[name]]
        title = "; ".join([f"{setting}, after the last round", *notes])
        header = names + [name for name in figures if name not in shared]
        terminal.show_in_parts(title, header, rows[header].to_numpy().tolist(), len(names))
