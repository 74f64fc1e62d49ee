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
    for setting, cells in final_cells(folder).groupby("data", sort=False):
        # What all rows share goes in the title, which keeps the table narrow.
        figures = cells.iloc[:, NAME_COLUMNS:]
        shared = [name for name in figures if len(cells) > 1 and cells[name].nunique() == 1]
        first = cells.iloc[0]
        notes = [f"{name}: {first[name]}" for name in shared if first[name]]
        shown = cells.drop(columns=["data", *shared])
        title = "; ".join([f"{setting}, after the last round", *notes])
        terminal.show_table(title, list(shown), shown.to_numpy().tolist(), NAME_COLUMNS - 1)
