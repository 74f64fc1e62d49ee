"""A metric after the last round: against a swept setting, and by client."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..results import CLIENTS, ResultFolder
from . import style
from .panels import Pages, Quality, by_panel, looks_of, page_name, panel_title
from .summary import (
    as_written,
    band_of,
    by_series,
    by_setting,
    last_rounds,
    swept_keys,
    training_results,
)

_OVER_CLIENTS, _OVER_ROWS = "mean of the clients", "all test rows"
# Test accuracy by both measures, from FLamby's result files (Ogier du Terrail et al., 2022).
FLAMBY = {
    "FLamby: FedAvg": (0.685, 0.748),
    "FLamby: FedYogi, FedAdagrad": (0.731, 0.779),
    "FLamby: pooled": (0.735, 0.795),
}


def sweep(folder: ResultFolder) -> Pages:
    """Against the first swept key, with a page for each combination of the others."""
    keys, finals = swept_keys(folder), last_rounds(training_results(folder))
    if not keys:
        raise ValueError('the figure "sweep" needs a [sweep] over something other than dataset')
    quality = Quality.each(folder, "sweep")[0]
    for page, (title, rows) in enumerate(by_setting(finals, keys[1:])):
        panels = list(rows.groupby("partition", sort=False))
        figure, (row,) = style.grid(1, len(panels), sharey=True)
        for axes, (partition, panel) in zip(row, panels, strict=True):
            _draw_sweep(axes, panel, keys[0], quality, looks_of(rows))
            axes.set(title=panel_title(title, partition, rows["partition"]), xlabel=keys[0])
        row[0].set_ylabel(quality.final_label)
        style.legend_below(figure, quality.note(rows, "bar"))
        yield page_name("sweep", page), figure


def clients(folder: ResultFolder) -> Pages:
    """Each client's test rows, the mean over clients, and all rows; on Heart, beside FLamby's."""
    finals, quality = last_rounds(training_results(folder)), Quality.each(folder, "clients")[0]
    by_client = folder.read(["run", "client"], CLIENTS)
    if not {"run", "client", quality.metric} <= set(by_client):
        raise ValueError(f"{folder.path} has no results by client. Run it again in a new folder.")
    pages = by_panel(finals, swept_keys(folder))
    for page, (title, rows) in enumerate(pages):
        yield page_name("clients", page), _by_client(title, rows, by_client, quality)


def _by_client(title: str, finals: pd.DataFrame, own: pd.DataFrame, quality: Quality) -> Figure:
    own = own[own["run"].isin(finals["run"])]
    each = own.pivot(index="run", columns="client", values=quality.metric)[own["client"].unique()]
    overall = finals.set_index("run")[quality.metric]
    both = pd.DataFrame({_OVER_CLIENTS: each.mean(axis=1), _OVER_ROWS: overall})
    figure, (panels,) = style.grid(1, 2, sharey=True, width_ratios=(min(each.shape[1], 10), 3.5))
    figure.set_size_inches(min(max(0.3 * each.shape[1] + 4, 9), 20), 4.6)
    looks = looks_of(finals)
    shifts = (np.arange(len(looks)) - (len(looks) - 1) / 2) * 0.5 / len(looks)
    for axes, table in zip(panels, (each, both), strict=True):
        places = np.arange(table.shape[1])
        for shift, (name, runs) in zip(shifts, by_series(finals), strict=True):
            values = table.reindex(runs["run"])
            look = looks[name] | {"linestyle": "", "markevery": None, "markersize": 7}
            axes.plot(places + shift, values.mean(), label=name, **look)
            axes.vlines(places + shift, *band_of(values, quality.band), color=look["color"])
        axes.set_xticks(places, map(as_written, table), rotation=90 if len(places) > 6 else 0)
        axes.set_xlim(-0.5, len(places) - 0.5)
    is_heart = finals[["dataset", "partition"]].iloc[0].tolist() == ["heart", "by_site"]
    if is_heart and quality.metric == "accuracy":
        _draw_flamby(panels[1])
    panels[0].set_ylabel(quality.final_label)
    figure.suptitle(title, fontsize="large")
    style.legend_below(figure, quality.note(finals, "bar"))
    return figure


def _draw_flamby(axes: Axes) -> None:
    for (label, (first, second)), dash in zip(FLAMBY.items(), (":", "--", "-"), strict=True):
        x, y = [-0.42, 0.42, np.nan, 0.58, 1.42], [first, first, np.nan, second, second]
        axes.plot(x, y, color="black", linewidth=1, linestyle=dash, label=label)


def _draw_sweep(
    axes: Axes, panel: pd.DataFrame, key: str, quality: Quality, looks: dict[str, dict[str, Any]]
) -> None:
    numbers = pd.to_numeric(panel[key], errors="coerce")
    is_numeric = numbers.notna().all()
    panel = panel.assign(x=numbers if is_numeric else panel[key].str.replace(", ", ",\n"))
    for name, runs in by_series(panel):
        scores = runs.groupby("x", sort=is_numeric)[quality.metric]
        mean = scores.mean()
        look: dict[str, Any] = looks[name] | {"markevery": None}
        axes.plot(mean.index, mean, label=name, **look)
        axes.vlines(mean.index, *band_of(scores, quality.band), color=look["color"], linewidth=1)
    quality.draw_baseline(axes, panel)
    if is_numeric and 0 < 20 * numbers.min() <= numbers.max():
        style.log_axis(axes.xaxis)
    if is_numeric and numbers.nunique() <= 8:
        axes.set_xticks(numbers.unique())
