"""Every mechanism on one plot: quality against all the bytes sent, and against simulated time."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from fedps.storage.settings import as_struct
from privacy import DifferentialPrivacy

from ..network import Network
from ..results import ResultFolder
from . import style
from .panels import Pages, Quality, by_panel, looks_of, page_name
from .summary import last_rounds, named_value, swept_keys, training_results

_COSTS = {
    "total_bytes": ("Traffic of all parties, preprocessing included", "B"),
    "seconds": ("Simulated time", "s"),
}


def mechanism_keys(swept: list[str]) -> list[str]:
    return [key for key in swept if key.removeprefix("training.").startswith("privacy")]


def tradeoff(folder: ResultFolder) -> Pages:
    """A page for each setting and partition, with a row of panels for each metric."""
    swept, config = swept_keys(folder), folder.manifest().config
    keys, qualities = mechanism_keys(swept), Quality.each(folder, "tradeoff")
    everything = _named(training_results(folder), keys)
    costs = [cost for cost in _COSTS if cost in everything]
    pages = by_panel(everything, [key for key in swept if key not in keys])
    for page, (title, rows) in enumerate(pages):
        figure, grid = style.grid(len(qualities), len(costs), sharex="col", sharey="row")
        figure.set_size_inches(max(5 * len(costs), 7), 3.2 * len(qualities) + 1.8)
        for row, quality in zip(grid, qualities, strict=True):
            for axes, cost in zip(row, costs, strict=True):
                quality.draw_curves(axes, rows, cost, looks_of(rows))
            quality.leave_out_outliers(row, rows)
            row[0].set_ylabel(quality.label)
        for axes, cost in zip(grid[-1], costs, strict=True):
            style.log_axis(axes.xaxis, _COSTS[cost][1])
            axes.set_xlabel(_COSTS[cost][0] + (_link(config, swept) if cost == "seconds" else ""))
        figure.suptitle(title, fontsize="large")
        style.legend_below(figure, qualities[0].note(rows) + _remarks(rows, config))
        yield page_name("tradeoff", page), figure


def _named(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Swept mechanisms become curves of one plot, and a curve's name gives its ε."""
    names = rows["series"]
    if keys:
        values = [
            rows[key]
            if key.endswith(("privacy", "mechanism"))
            else rows[key].map(lambda v, key=key: named_value(key, v))
            for key in keys
        ]
        swept = values[0].str.cat(values[1:], sep=" / ") if values[1:] else values[0]
        names = swept.where(names == "federated", names + ", " + swept)
    finals = last_rounds(rows).set_index("run")
    whole, first = (rows["run"].map(finals[column]) for column in ("total_epsilon", "epsilon"))
    spent = whole.fillna(first).groupby([rows["dataset"], names]).transform("max")
    suffix = spent.map(", ε = {:.3g}".format).where(spent.notna() & ~names.str.contains("ε"), "")
    suffix = suffix.where(whole.notna() | first.isna(), suffix + " (preprocessing only)")
    return rows.assign(series=names + suffix)


def _link(config: Mapping[str, Any], swept: list[str]) -> str:
    if any(key.startswith("network") for key in swept):
        return ""
    network = as_struct(config.get("network") or {}, Network)
    return f" ({network.latency_ms:g} ms one way, {network.mbit_per_s:g} Mbit/s)"


def _remarks(rows: pd.DataFrame, config: Mapping[str, Any]) -> str:
    remarks = []
    if rows["algorithm"].nunique() > 1:
        remarks.append("Solid: FedAvg. Dashed: FedSGD.")
    if rows["total_epsilon"].notna().any():
        tables = config.get("mechanisms", {}).values()
        usual = DifferentialPrivacy(1).delta
        deltas = {table.get("delta", usual) for table in tables if "epsilon" in table}
        at = f", at δ = {deltas.pop():g}" if len(deltas) == 1 else ""
        remarks.append(f"ε covers preprocessing and all of training{at}.")
    return f"\n{' '.join(remarks)}" if remarks else ""
