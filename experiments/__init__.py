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

    The options are also the keys of a config's `[plot.KIND]` table, and `fedps plot` takes the
    commonest as flags.

    Each further setting of a sweep gets a page of its own. In `tradeoff`, `compression` and
    `client_dp`, a swept mechanism, `bits`, `compressor`, `algorithm`, `unit` or `noise` makes
    curves instead. In `client_dp`, entries whose names differ only in their ε make one curve.

    Parameters
    ----------
    folder : path
        What `run` or `fedps run` wrote.
    *kinds : str
        Such as "tradeoff". By default, the figures that the config lists.
    size : (float, float), optional
        The width and height, in inches.
    width : float, optional
        The width alone, such as 3.3 for one column of a paper. Narrow panels go below each other
        if they fit on a page, and long labels wrap.
    font_size : float, optional
        By default 10, and 7 below a width of 4.5 inches.
    xlim, ylim : sequence of float, optional
        Two numbers, or two for each column or row of panels. By default the vertical axis leaves
        out the first few rounds of a curve where they would squeeze the rest.
    labels : dict, optional
        Replaces any title, axis label or legend entry that has exactly that text.
    colours : dict, optional
        By a curve's name. By default the colour follows from the last part of the name, so it is
        the same in every figure.
    metric : str, optional
        By default the config's first, and for `tradeoff` all of them.
    band : {"range", "ci", "none"}, default "range"
        The spread over repeats. "ci" is the mean's 95% confidence interval, by Student's t.
    traffic : str, optional
        The axis of bytes in `communication`, `tradeoff` and `compression`: "total_bytes",
        "bytes_up", "bytes_down", "train_bytes" or "train_bytes_up".
    target : float, optional
        The table then counts the repeats that `reached` this value of the metric, and gives the
        `rounds to target`, `sent to target`, `upload to target` and `seconds to target`. Those are
        means that include preprocessing, and are empty unless every repeat got there.
    columns : sequence of str, optional
        Chooses and orders the table's columns by their headings, in its files and in the terminal.
        `sent`, `upload`, `download`, `prep. upload` and `training upload` appear only if listed.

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
