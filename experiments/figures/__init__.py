"""Figures and tables, drawn from a result folder alone.

A kind of figure is a function from the folder to pairs of a file name and its content: a Figure,
which is saved as PNG and PDF, or text. To add one, list it in `KINDS`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from fedps.storage.files import replacing, write_atomically

from ..config import Config, choose
from ..results import ResultFolder
from . import colours, curves, final, names, options, studies, style, tables, tradeoff
from .panels import options_for
from .summary import training_results

__all__ = ["KINDS", "TRAINING_KINDS", "defaults", "draw", "render", "training_results"]

Kind = Callable[[ResultFolder], Iterable[tuple[str, Figure | str]]]

TRAINING_KINDS: dict[str, Kind] = {
    "accuracy": curves.accuracy,
    "communication": curves.communication,
    "sweep": final.sweep,
    "tradeoff": tradeoff.tradeoff,
    "compression": tradeoff.compression,
    "client_dp": tradeoff.client_dp,
    "clients": final.clients,
    "table": tables.table,
    "figure2": curves.figure2,
    "paper": curves.paper,
}
KINDS: dict[str, Kind] = {
    **TRAINING_KINDS,
    "aggregation": studies.aggregation,
    "costs": studies.costs,
    "epsilon": studies.epsilon,
    "exposure": studies.exposure,
    "quantiles": studies.quantiles,
    "scaling": studies.scaling,
}


def defaults(sweep: Mapping[str, Any], config: Config) -> list[str]:
    swept = [key for key in sweep if key != "dataset"]
    kinds = ["tradeoff", "table"] if config.mechanisms else ["accuracy"]
    if swept:
        kinds.append("sweep")
    if names.curve_keys(swept) and "tradeoff" not in kinds:
        kinds.append("tradeoff")
    if any(key.startswith(("training.bits", "training.compressor")) for key in swept):
        kinds.append("compression")
    return kinds


def render(folder: ResultFolder, kinds: Sequence[str] = ()) -> Iterator[tuple[str, Figure | str]]:
    """The folder's own figures, or those of `kinds`, each while its style is in force."""
    kinds = kinds or folder.manifest().figures
    for kind in kinds:
        choose("the figure", kind, KINDS)
    for kind in kinds:
        chosen = options_for(folder, kind)
        settings: dict[Any, Any] = style.SETTINGS | {"font.size": chosen.points}
        with matplotlib.rc_context(settings), colours.choosing(chosen.colours):
            for name, content in KINDS[kind](folder):
                yield name, content if isinstance(content, str) else options.apply(chosen, content)


def draw(folder: ResultFolder, kinds: Sequence[str] = ()) -> list[Path]:
    """Write the folder's own figures, or those of `kinds`, and return their paths."""
    pages = render(folder, kinds)
    return [path for name, content in pages for path in _save(folder.path / name, content)]


def _save(path: Path, content: Figure | str) -> list[Path]:
    if isinstance(content, str):
        write_atomically(path, content.encode())
        return [path]
    png, pdf = (path.with_name(f"{path.name}.{suffix}") for suffix in ("png", "pdf"))
    # Without a date, redrawing the same results gives the same file.
    for target, metadata in ((png, None), (pdf, {"CreationDate": None})):
        with replacing(target) as temporary:
            content.savefig(temporary, metadata=metadata)
    return [png, pdf]
