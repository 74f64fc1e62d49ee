"""What quality costs: in bytes, in simulated time, and in ε."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from fedps.storage.settings import as_struct
from privacy import DifferentialPrivacy

from ..network import Network
from ..results import ResultFolder
from . import style
from .colours import colour_of
from .names import as_curves, page_keys
from .options import TRAFFIC
from .panels import Pages, Quality, by_panel, looks_of, page_name, panel_title, traffic_for
from .summary import band_of, by_series, by_setting, last_rounds, swept_keys, training_results


def tradeoff(folder: ResultFolder) -> Pages:
    """A page for each setting and partition, with a row of panels for each metric."""
    swept, config = swept_keys(folder), folder.manifest().config
    qualities, everything = Quality.each(folder, "tradeoff"), _curves(folder)
    traffic = traffic_for(folder, "tradeoff", everything, "total_bytes")
    costs = {traffic: (TRAFFIC[traffic], "B")}
    if "seconds" in everything:
        costs["seconds"] = (f"Simulated time{_link(config, swept)}", "s")
    for page, (title, rows) in enumerate(by_panel(everything, page_keys(swept))):
        figure, grid = style.grid(len(qualities), len(costs), sharex="col", sharey="row")
        figure.set_size_inches(max(5 * len(costs), 7), 3.2 * len(qualities) + 1.8)
        for row, quality in zip(grid, qualities, strict=True):
            for axes, cost in zip(row, costs, strict=True):
                quality.draw_curves(axes, rows, cost, looks_of(rows))
            quality.leave_out_outliers(row, rows)
            row[0].set_ylabel(quality.label)
        for axes, (label, unit) in zip(grid[-1], costs.values(), strict=True):
            style.log_axis(axes.xaxis, unit)
            axes.set_xlabel(label)
        figure.suptitle(title, fontsize="large")
        style.legend_below(figure, qualities[0].note(rows) + _remarks(rows, config))
        yield page_name("tradeoff", page), figure


def compression(folder: ResultFolder) -> Pages:
    """The metric against training's upload, with a panel for each partition."""
    quality, everything = Quality.each(folder, "compression")[0], _curves(folder)
    traffic = traffic_for(folder, "compression", everything, "train_bytes_up")
    for page, (title, rows) in enumerate(by_setting(everything, page_keys(swept_keys(folder)))):
        panels = list(rows.groupby("partition", sort=False))
        figure, (row,) = style.grid(1, len(panels), sharex=True, sharey=True)
        figure.set_figheight(4.4)
        for axes, (partition, panel) in zip(row, panels, strict=True):
            quality.draw_curves(axes, panel, traffic, looks_of(rows))
            axes.set_title(panel_title(title, partition, rows["partition"]))
            axes.set_xlabel(TRAFFIC[traffic])
        style.log_axis(row[0].xaxis, "B")
        quality.leave_out_outliers(row, rows)
        row[0].set_ylabel(quality.label)
        style.legend_below(figure, quality.note(rows) + _remarks(rows, folder.manifest().config))
        yield page_name("compression", page), figure


def client_dp(folder: ResultFolder) -> Pages:
    """The final metric against the ε that was spent, with a panel for each partition."""
    quality, finals = Quality.each(folder, "client_dp")[0], last_rounds(_curves(folder))
    if finals["total_epsilon"].isna().all():
        raise ValueError(
            f'the figure "client_dp" needs a total_epsilon, and {folder.path} has none'
        )
    finals = finals.assign(point=finals["series"], series=finals["family"])
    for page, (title, rows) in enumerate(by_setting(finals, page_keys(swept_keys(folder)))):
        panels = list(rows.groupby("partition", sort=False))
        figure, (row,) = style.grid(1, len(panels), sharex=True, sharey=True)
        for axes, (partition, panel) in zip(row, panels, strict=True):
            _draw_against_epsilon(axes, panel, quality, looks_of(rows))
            axes.set_title(panel_title(title, partition, rows["partition"]))
            axes.set_xlabel(f"ε spent{_at_delta(folder.manifest().config)}")
        style.log_axis(row[0].xaxis)
        row[0].set_ylabel(quality.final_label)
        style.legend_below(figure, quality.note(rows, "bar"))
        yield page_name("client_dp", page), figure


def _curves(folder: ResultFolder) -> pd.DataFrame:
    return as_curves(training_results(folder), swept_keys(folder), folder.manifest().config)


def _draw_against_epsilon(
    axes: Axes, finals: pd.DataFrame, quality: Quality, looks: Mapping[str, dict[str, Any]]
) -> None:
    dashes = cycle(("--", "-.", ":"))
    for name, runs in by_series(finals):
        if runs["total_epsilon"].isna().all():
            level = runs[quality.metric].mean()
            axes.axhline(level, color=colour_of(name), linewidth=1, ls=next(dashes), label=name)
            continue
        spent = runs.groupby("point")["total_epsilon"].transform("max")
        scores = runs.groupby(spent)[quality.metric]
        mean = scores.mean()
        look: dict[str, Any] = looks[name] | {"markevery": None}
        axes.plot(mean.index, mean, label=name, **look)
        axes.vlines(mean.index, *band_of(scores, quality.band), color=look["color"], linewidth=1)


def _link(config: Mapping[str, Any], swept: list[str]) -> str:
    if any(key.startswith("network") for key in swept):
        return ""
    network = as_struct(config.get("network") or {}, Network)
    return f" ({network.latency_ms:g} ms one way, {network.mbit_per_s:g} Mbit/s)"


def _remarks(rows: pd.DataFrame, config: Mapping[str, Any]) -> str:
    remarks, algorithms = [], set(rows["algorithm"])
    if "fedsgd" in algorithms and len(algorithms) > 1:
        remarks.append("Dashed: FedSGD.")
    if rows["total_epsilon"].notna().any():
        remarks.append(f"ε covers preprocessing and all of training{_at_delta(config)}.")
    return f"\n{' '.join(remarks)}" if remarks else ""


def _at_delta(config: Mapping[str, Any]) -> str:
    """Empty unless all of training under DP has one δ."""
    sweep = config.get("sweep", {})
    if any(key.endswith("delta") for key in sweep):
        return ""
    tables = list(config.get("mechanisms", {}).values())
    tables = tables or [config["privacy"] | config["training"]["privacy"]]
    for key, values in sweep.items():
        if key.endswith("privacy") or key.startswith("mechanisms"):
            tables += [value for value in values if isinstance(value, dict)]
    usual = DifferentialPrivacy(1).delta
    deltas = {table.get("delta", usual) for table in tables if "epsilon" in table}
    return f", at δ = {deltas.pop():g}" if len(deltas) == 1 else ""
