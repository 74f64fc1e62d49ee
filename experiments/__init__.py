"""Experiments on federated preprocessing, installed as `fedps_experiments`."""

import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

# The `fedps` command imports this package, so the functions import what is slow to load.
if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

__all__ = ["plot", "run"]


def run(
    config: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    *,
    data: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
) -> "DataFrame":
    """Run an experiment or a study, as `fedps run` does, but draw and print nothing.

    Parameters
    ----------
    config : path or mapping
        A TOML file, or its content.
    out : path, optional
        The folder for the results, where a stopped run resumes. Without it, nothing is kept.
    data : path, optional
        Where UCI's files are. By default `FEDPS_DATA`.
    jobs : int, optional
        The number of worker processes. By default, one for each core.

    Returns
    -------
    DataFrame
        The rows of `results.csv`.

    Raises
    ------
    ValueError
        If the config or the data is not valid, or `out` holds another experiment.

    Examples
    --------
    >>> import fedps_experiments
    >>> config = {"dataset": "iris", "clients": 3, "partitions": ["iid"], "approaches": ["local"]}
    >>> rows = fedps_experiments.run(config | {"training": {"rounds": 2}}, jobs=1)
    >>> rows["round"].tolist()
    [1, 2]
    """
    from .config import read
    from .figures.summary import completed
    from .studies import batch_of

    document = config if isinstance(config, Mapping) else read(Path(config))
    with TemporaryDirectory() as scratch:
        batch = batch_of(document, Path(out or scratch), None if data is None else str(data))
        list(batch.execute(jobs))
        rows = batch.folder.read(["run", "mechanism"])
    return rows if "study" in document else completed(rows)


def plot(folder: str | os.PathLike[str], *kinds: str, **options: Any) -> dict[str, "Figure"]:
    """A folder's figures as Matplotlib objects. Nothing is written.

    Parameters
    ----------
    folder : path
        What `run` or `fedps run` wrote.
    *kinds : str
        Such as "tradeoff". By default, the figures that the config lists.
    **options
        Those of a `[plot.KIND]` table, such as `width`, `size`, `ylim`, `labels` and `traffic`.

    Returns
    -------
    dict
        Each figure by its name. Further pages are called "tradeoff-2" and so on.

    Raises
    ------
    ValueError
        If the folder has no results for that figure, or an option is not valid.
    """
    from .figures import render
    from .results import ResultFolder

    figures = {}
    for name, content in render(ResultFolder(Path(folder), options), kinds):
        if not isinstance(content, str):
            # Tick labels take their style when they are first drawn.
            content.draw_without_rendering()
            figures[name] = content
    return figures
