"""A metric during training: by round, and by the bytes sent."""

import math
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedps.storage.settings import as_struct

from .. import terminal
from ..config import Training
from ..data.partitions import kind
from ..results import ResultFolder
from . import style
from .colours import colour_of
from .options import TRAFFIC
from .panels import Pages, Quality, looks_of, page_name, panel_title, traffic_for
from .summary import by_series, by_setting, last_rounds, swept_keys, training_results

# Accuracy on Cover at round 100, read from the plots of Xu and Cormode (arXiv 2602.10870).
PAPER_ROUND = 100
PAPER_ACCURACY = {
    "iid": {"none": 0.751, "local": 0.878, "federated": 0.879},
    "label_skew": {"none": 0.742, "local": 0.780, "federated": 0.879},
    "feature_skew": {"none": 0.536, "local": 0.581, "federated": 0.709},
}
_SETTINGS_PER_PAGE = 4


def accuracy(folder: ResultFolder) -> Pages:
    """A row of panels for each setting, and a column for each partition."""
    settings = by_setting(training_results(folder), swept_keys(folder))
    quality = Quality.each(folder, "accuracy")[0]
    for page, start in enumerate(range(0, len(settings), _SETTINGS_PER_PAGE)):
        shown = settings[start : start + _SETTINGS_PER_PAGE]
        yield page_name("accuracy", page), _by_round(shown, quality)


def figure2(folder: ResultFolder) -> Pages:
    yield "figure2", _beside_the_paper(folder, "figure2")


def paper(folder: ResultFolder) -> Pages:
    yield "paper", _beside_the_paper(folder, "paper")


def communication(folder: ResultFolder) -> Pages:
    """For each setting: the metric against training's bytes, above the bytes of each phase."""
    settings = by_setting(training_results(folder), swept_keys(folder))
    quality = Quality.each(folder, "communication")[0]
    for page, (title, rows) in enumerate(settings):
        panels, looks = list(rows.groupby("partition", sort=False)), looks_of(rows)
        traffic = traffic_for(folder, "communication", rows, "train_bytes")
        height = 0.22 * len(looks) + 0.5
        figure, grid = style.grid(2, len(panels), sharey="row", height_ratios=(2.6, height))
        figure.set_figheight(4.8 + height)
        for (above, below), (partition, panel) in zip(grid.T, panels, strict=True):
            quality.draw_curves(above, panel, traffic, looks)
            style.log_axis(above.xaxis, "B")
            above.set_title(panel_title(title, partition, rows["partition"]))
            above.set_xlabel(TRAFFIC[traffic])
            _draw_traffic(below, last_rounds(panel), looks, traffic.endswith("_up"))
        quality.leave_out_outliers(grid[0], rows)
        grid[0, 0].set_ylabel(quality.label)
        style.legend_below(figure, quality.note(rows))
        yield page_name("communication", page), figure


def _beside_the_paper(folder: ResultFolder, name: str) -> Figure:
    rows = training_results(folder)
    rows = rows[rows["dataset"] == "cover"]
    if rows.empty or swept_keys(folder):
        raise ValueError("the paper's figures need results on Cover, with no other key swept")
    training = as_struct(folder.manifest().config.get("training", {}), Training)
    quality = Quality(band=Quality.each(folder, name)[0].band)
    mark_paper = rows["round"].max() == PAPER_ROUND
    return _by_round([("Cover", rows)], quality, mark_paper, _learning_rate_caption(training, rows))


def _learning_rate_caption(training: Training, rows: pd.DataFrame) -> str:
    """Says where `none` has a lower rate than every other approach, if it has anywhere."""
    partitions, approaches = list(rows["partition"].unique()), set(rows["approach"])
    others = approaches - {"none"}
    if not others or others == approaches:
        return ""
    lower = [
        style.partition_title(each, partitions)
        for each in partitions
        if training.rate_for(each, "none") < min(training.rate_for(each, other) for other in others)
    ]
    if not lower:
        return ""
    where = "" if len(lower) == len(partitions) else f" under {' and '.join(lower)}"
    return f"“none” trains at a lower learning rate{where}, as the paper's does."


def _by_round(
    settings: list[tuple[str, pd.DataFrame]],
    quality: Quality,
    mark_paper: bool = False,
    caption: str = "",
) -> Figure:
    everything = pd.concat([rows for _, rows in settings])
    partitions, looks = list(everything["partition"].unique()), looks_of(everything)
    figure, grid = style.grid(len(settings), len(partitions), sharey="row")
    is_fedavg = (everything["algorithm"] == "fedavg").all()
    for row, (title, rows) in zip(grid, settings, strict=True):
        row[0].set_ylabel(quality.label)
        for axes, partition in zip(row, partitions, strict=True):
            panel = rows[rows["partition"] == partition]
            quality.draw_curves(axes, panel, "round", looks)
            axes.set_title(panel_title(title, partition, partitions))
            axes.set_xlabel("FedAvg round" if is_fedavg else "Training round")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
            if mark_paper:
                _mark_paper(axes, partition, set(panel["approach"]))
        if not mark_paper:
            quality.leave_out_outliers(row, rows)
    style.legend_below(figure, f"{caption}\n{quality.note(everything)}".strip())
    return figure


def _mark_paper(axes: Axes, partition: str, approaches: set[str]) -> None:
    mark: dict[str, Any] = {"marker": "*", "markersize": 11, "linestyle": "", "mec": "black"}
    axes.plot(
        [], [], markerfacecolor="white", label="paper, round 100", markeredgewidth=0.6, **mark
    )
    for approach, value in PAPER_ACCURACY.get(kind(partition), {}).items():
        if approach in approaches:
            colour = colour_of(approach)
            axes.plot(PAPER_ROUND, value, color=colour, zorder=7, markeredgewidth=0.6, **mark)


def _draw_traffic(
    axes: Axes, finals: pd.DataFrame, looks: dict[str, dict[str, Any]], is_upload: bool
) -> None:
    """A bar for each curve's preprocessing, and one for the whole of the least costly training."""
    suffix, what = ("_up", "upload") if is_upload else ("", "traffic")
    sent = {name: runs[f"preprocess_bytes{suffix}"].mean() for name, runs in by_series(finals)}
    training = finals.groupby("series")[f"train_bytes{suffix}"].mean()
    sizes = [*(sent.get(name, 0) for name in looks), training.min()]
    colours = [*(look["color"] for look in looks.values()), "#BBBBBB"]
    # A logarithmic axis has no 0, so the bars start at this size.
    least = min(size for size in sizes if size > 0)
    start = 10 ** (math.floor(math.log10(least)) - 1)
    lengths = [max(size - start, 0) for size in sizes]
    bars = axes.barh(range(len(sizes)), lengths, left=start, color=colours)
    axes.bar_label(bars, list(map(terminal.size, sizes)), padding=3, fontsize="small")
    last = "training" if training.max() < 1.01 * training.min() else "training, at least"
    axes.set_yticks(range(len(sizes)), [*looks, last])
    axes.set(xlim=(start, 8 * max(sizes)), ylim=(len(sizes) - 0.4, -0.6))
    axes.set_xlabel(f"Preprocessing {what}, all parties")
    axes.grid(False, axis="y")
    style.log_axis(axes.xaxis, "B")
