"""The look that all figures share."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from .colours import PALE_GREY, colour_of
from .fitting import wrapped

# Centralized is wide and pale, so that it shows around federated when the two coincide.
APPROACH_LINES: dict[str, dict[str, Any]] = {
    "centralized": {"marker": "o", "linewidth": 4.5, "zorder": 2},
    "none": {"marker": "v", "linestyle": ":", "zorder": 3},
    "transfer": {"marker": "^", "linestyle": "-.", "zorder": 6, "linewidth": 1},
    "local": {"marker": "s", "linestyle": "--", "zorder": 5},
    "federated": {"marker": "D", "zorder": 4},
}
# For curves that share a colour. Plain dashes are kept for FedSGD.
_DASHES = ("-", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
PARTITION_TITLES = {
    "iid": "IID",
    "label_skew": "label skew",
    "paper_label_skew": "label skew",
    "feature_skew": "feature skew",
    "quantity_skew": "quantity skew",
    "by_site": "by site",
}

SETTINGS: dict[Any, Any] = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "font.size": 10,
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
    "lines.linewidth": 1.7,
    "pdf.fonttype": 42,
    "savefig.dpi": 160,
    # A name with dollar signs is text, not a formula.
    "text.parse_math": False,
}


def partition_title(partition: str, among: Iterable[str] = ()) -> str:
    """The two draws of label skew are told apart only where both are shown."""
    if partition == "paper_label_skew" and "label_skew" in set(among):
        return "the paper's label skew"
    return PARTITION_TITLES.get(partition, partition)


def looks(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A line for each approach or mechanism. Markers are staggered, so equal curves all show."""
    names, found = list(names), {}
    markers = cycle("osD^vPX<>*")
    uses: Counter[str] = Counter()
    for place, name in enumerate(names):
        colour = colour_of(name)
        look: dict[str, Any] = {"color": colour}
        if name in APPROACH_LINES:
            look |= APPROACH_LINES[name]
        else:
            look |= {"marker": next(markers), "linestyle": _DASHES[uses[colour] % len(_DASHES)]}
        # Plain is wide, so that it shows around Masking where the two coincide.
        if colour == PALE_GREY:
            look["linewidth"] = 4.5
        uses[colour] += 1
        spacing = (0.2 * (place + 0.5) / len(names), 0.2)
        found[name] = look | {"markevery": spacing, "markersize": 6.5, "markeredgewidth": 0}
    return found


def grid(rows: int, columns: int, **sharing: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure((max(4.0 * columns, 7.0), 3.0 * rows + 0.9), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def legend_below(figure: Figure, note: str = "", renamed: Mapping[str, str] | None = None) -> None:
    """One legend for all panels, with `note` as its heading."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        # Matplotlib's own search would skip a name that starts with an underscore.
        named = (each for each in axes.lines if not str(each.get_label()).startswith("_child"))
        entries.update((str(line.get_label()), line) for line in named)
    labels = [(renamed or {}).get(label, label) for label in entries]
    width, font_size = figure.get_figwidth() - 0.1, rcParams["font.size"]
    handle = 4 * font_size / 72
    labels = [wrapped(label, width - handle, font_size) for label in labels]
    longest = max((len(line) for label in labels for line in label.split("\n")), default=0)
    entry_width = handle + 0.56 * longest * font_size / 72
    rows = math.ceil(len(labels) / max(int(width / entry_width), 1))
    note_size = max(0.833 * font_size, min(font_size, 6.5))
    legend = figure.legend(
        list(entries.values()),
        ["?"] * len(labels),
        loc="outside lower center",
        ncols=math.ceil(len(labels) / max(rows, 1)) or 1,
        title=wrapped(note, width - 0.2, note_size) or None,
        title_fontsize=note_size,
        columnspacing=1.2,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    legend.get_title().set_multialignment("center")


def log_axis(axis: Any, unit: str = "") -> None:
    """Make `axes.xaxis` or `axes.yaxis` logarithmic. The default labels would need formulas."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    low, high = axis.get_view_interval()
    if high < 30 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(EngFormatter(unit) if unit else "{x:g}")
    axis.set_minor_formatter("")
