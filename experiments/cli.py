"""The experiments' commands. Each imports its own heavy libraries, so that help is quick."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from fedps.cli.app import add_commands, app, main
from fedps.cli.terminal import say

__all__ = ["app", "main"]

CONFIGS = Path(__file__).parent / "configs"

Data = Annotated[
    str | None,
    typer.Option(
        metavar="PATH", help="UCI's file or its folder, packed or not. By default FEDPS_DATA."
    ),
]
Jobs = Annotated[int | None, typer.Option(min=1, help="Worker processes. By default all cores.")]
Dask = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the cluster of this Dask scheduler.")
]
Pair = tuple[float, float] | None
_OUT_HELP = "The folder for results and figures. A stopped experiment resumes there."


def run(
    config: Annotated[
        Path | None, typer.Argument(metavar="[CONFIG.toml]", help="The experiment.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help=f"{_OUT_HELP} By default results/CONFIG.")
    ] = None,
    data: Data = None,
    jobs: Jobs = None,
    dask: Dask = None,
) -> None:
    """Compare ways of preprocessing, or privacy mechanisms, or run a study of their costs.

    Without a config, runs two small offline comparisons on data that scikit-learn bundles: of
    approaches in results/demo, and of mechanisms in results/tradeoff.
    """
    from .conducting import conduct
    from .config import read

    path = config or CONFIGS / "demo.toml"
    conduct(read(path), out or Path("results", path.stem), data, jobs, dask)
    if config is None:
        folder = (out or Path("results")) / "tradeoff"
        conduct(read(CONFIGS / "tradeoff.toml"), folder, data, jobs, dask)


def reproduce(
    out: Annotated[Path, typer.Option(metavar="DIR", help=_OUT_HELP)],
    data: Data = None,
    privacy: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="plain, masking (the default), committee, paillier, bfv or module:Class.",
        ),
    ] = None,
    rounds: Annotated[
        int | None, typer.Option(min=1, help="FedAvg rounds. By default 100.")
    ] = None,
    repeats: Annotated[
        int | None, typer.Option(min=1, help="Seeds for each curve. By default 5.")
    ] = None,
    jobs: Jobs = None,
    dask: Dask = None,
) -> None:
    """Reproduce the paper's Figure 2 on the Cover data.

    Without --data or FEDPS_DATA, scikit-learn downloads Cover. The full figure is 3,000 rounds of
    FedAvg; try --rounds 5 --repeats 1 first.
    """
    from .conducting import conduct
    from .config import read

    document = read(CONFIGS / "figure2.toml")
    if _adopt_redrawn_skew(document, out):
        say(
            f"{out} keeps its stored config, which redraws label skew for each repeat. "
            f"For the paper's own partition, choose another --out."
        )
    if privacy is not None:
        document["privacy"] = {"mechanism": privacy}
    document["repeats"] = repeats or document["repeats"]
    document["training"]["rounds"] = rounds or document["training"]["rounds"]
    conduct(document, out, data, jobs, dask)


def plot(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of results.")],
    figure: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help="Draw this instead of the folder's own figures: accuracy (by round), "
            "communication, tradeoff, compression, client_dp, clients, sweep or table. "
            "May be repeated.",
        ),
    ] = None,
    size: Annotated[Pair, typer.Option(metavar="WIDTH HEIGHT", help="In inches.")] = None,
    width: Annotated[
        float | None, typer.Option(metavar="INCHES", help="Such as 3.3. The height follows.")
    ] = None,
    xlim: Annotated[Pair, typer.Option(metavar="LOW HIGH", help="The horizontal axis.")] = None,
    ylim: Annotated[Pair, typer.Option(metavar="LOW HIGH", help="The vertical axis.")] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=>NEW", help="Replace a title or label. May be repeated."),
    ] = None,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="The one to show.")] = None,
    traffic: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The axis of bytes, such as bytes_up.")
    ] = None,
    target: Annotated[
        float | None, typer.Option(help="The table gives the costs of reaching this value.")
    ] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Of the table. May be repeated.")
    ] = None,
) -> None:
    """Redraw figures from stored results. Needs no data set."""
    from .figures import draw
    from .results import ResultFolder

    if stray := [each for each in label or () if "=>" not in each]:
        raise ValueError(f'--label needs the form "OLD=>NEW", not {stray[0]!r}')
    labels = dict(each.split("=>", 1) for each in label or ())
    given = {
        "size": size,
        "width": width,
        "xlim": xlim,
        "ylim": ylim,
        "labels": labels or None,
        "metric": metric,
        "traffic": traffic,
        "target": target,
        "columns": column or None,
    }
    options = {key: value for key, value in given.items() if value is not None}
    # A shell pattern such as paper_figures/* also matches the README beside the folders.
    for folder in [path for path in folders if not path.is_file()] or folders:
        for path in draw(ResultFolder(folder, options), figure or ()):
            say(f"Wrote {path}")


def bench(
    topics: Annotated[
        list[str] | None, typer.Argument(metavar="[TOPIC]...", help="By default all of them.")
    ] = None,
    data: Data = None,
    check: Annotated[bool, typer.Option("--check", help="Fail if a target is missed.")] = False,
) -> None:
    """Measure FedPS beside its peers, on one thread, and print the ratios.

    A benchmark whose peer or data is missing is skipped with a note.
    """
    from .benchmarks._suite import report

    if data:
        os.environ["FEDPS_DATA"] = data
    if not report(topics or ()) and check:
        raise typer.Exit(1)


def _adopt_redrawn_skew(document: dict[str, Any], out: Path) -> bool:
    """If `out` holds a Figure 2 on `label_skew`, copy into `document` what it was run with."""
    from fedps.storage.settings import as_struct

    from .config import Config, searching_openly
    from .results import ResultFolder

    try:
        manifest = ResultFolder(out).manifest()
        stored = as_struct(manifest.config, Config)
    except ValueError:
        # Nothing to resume. Claiming the folder names any damage that matters.
        return False
    if manifest.figures != ["figure2"] or stored.partitions != ("iid", "label_skew"):
        return False
    document.update(partitions=list(stored.partitions), repeats=stored.repeats)
    document["training"]["rounds"] = stored.training.rounds
    if "search" not in manifest.config.get("preprocessing", {}):
        document.update(searching_openly(document))
    # A folder may come from anyone, so only --privacy can name a module to import.
    mechanism = str(stored.privacy.get("mechanism", "masking"))
    if ":" not in mechanism:
        document["privacy"] = {"mechanism": mechanism}
    return True


add_commands(run, reproduce, plot, bench)
