"""The studies' figures. A point is the median of its repeats, with a bar over their range."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..network import BY_ROLE
from ..results import RESULTS, ResultFolder
from . import style
from .colours import colour_of
from .fitting import NARROW
from .panels import Pages, options_for, page_name
from .summary import complete_rows

_T = TypeVar("_T")
_COST = ("rounds", "bytes_up", "bytes_down", "cpu_seconds")
_ROLES = {"client": "One client", "server": "The server", "helper": "One helper"}
# The columns of text and of numbers that each study's figure reads.
_COLUMNS = {
    "aggregation": (("varied", "mechanism"), ("length", "bits", "dropout_rate", *BY_ROLE)),
    "costs": (("preprocessor", "mechanism"), _COST),
    "epsilon": (("method",), ("mean_error", "scale_error", "accuracy", "training_rounds")),
    "exposure": (
        ("preprocessor", "mechanism"),
        (
            "search_width",
            "cells",
            "refused",
            "refit_refused",
            "rounds",
            "read",
            "owned",
            "recovered",
        ),
    ),
    "quantiles": (("method",), (*_COST, "jitter", "allowed_error", "rank_error", "raw_bytes")),
    "scaling": (("varied", "mechanism"), (*_COST, "dropout_rate")),
}
_RAW_UPLOAD = {"color": "black", "marker": "|", "markersize": 13, "markeredgewidth": 1.6}
_BYTES = "Traffic per client, up and down (bytes)"
_MEASURES = (
    ("bytes", _BYTES, "B"),
    ("rounds", "Rounds", ""),
    ("cpu_seconds", "CPU time of all parties (s)", ""),
)
_EXPOSED = {
    "read": "Cells whose value it reads",
    "owned": "Cells that it reads and traces to a client",
    "recovered": "Cells of one added row, by subtracting two fits",
}


def study_results(folder: ResultFolder, study: str, required: bool = True) -> pd.DataFrame:
    own_text, own_numbers = _COLUMNS[study]
    text, numbers = ["run", *own_text], ["seed", "clients", *own_numbers]
    if study != "aggregation":
        text.append("dataset")
        numbers.append("rows")
    return complete_rows(folder, text, numbers, required)


def costs(folder: ResultFolder) -> Pages:
    rows = _with_traffic(study_results(folder, "costs"))
    names = list(rows["preprocessor"].unique())
    rows["place"] = rows["preprocessor"].map(names.index)
    for page, measures in enumerate(_by_page(folder, "costs", _MEASURES)):
        figure, (panels,) = style.grid(1, len(measures), sharey=True)
        figure.set_size_inches(12, 1.8 + 0.36 * len(names))
        for axes, (measure, label, unit) in zip(panels, measures, strict=True):
            _draw_costs(axes, rows, measure)
            style.log_axis(axes.xaxis, unit)
            axes.set_xlabel(label)
        _name_rows(panels, names)
        title = f"The cost of a fit on {_setting(rows)}"
        yield page_name("costs", page), _captioned(figure, rows, title)


def _draw_costs(axes: Axes, rows: pd.DataFrame, measure: str) -> None:
    series = list(_series(rows, "mechanism"))
    shifts = np.linspace(-0.3, 0.45, len(series))
    for shift, (name, runs, look) in zip(shifts, series, strict=True):
        if name == "raw upload":
            shift, look = np.float64(0), _RAW_UPLOAD
        values = runs.groupby("place")[measure]
        places = values.median().index + shift
        marks: dict[str, Any] = look | {"linestyle": ""}
        axes.plot(values.median(), places, label=name, **marks)
        axes.hlines(places, values.min(), values.max(), color=look["color"], linewidth=1)


def exposure(folder: ResultFolder) -> Pages:
    rows = study_results(folder, "exposure")
    rows[["read", "owned"]] = rows[["read", "owned"]].div(rows["cells"], axis=0)
    searches, rows = rows[rows["search_width"] > 0], rows[rows["search_width"] == 0]
    names = list(rows["preprocessor"].unique())
    for page, measures in enumerate(_by_page(folder, "exposure", list(_EXPOSED))):
        figure, (panels,) = style.grid(1, len(measures), sharey=True, sharex=True)
        figure.set_size_inches(12, 1.8 + 0.62 * len(names))
        for axes, measure in zip(panels, measures, strict=True):
            _draw_shares(axes, rows, measure, names)
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.set(xlabel=_EXPOSED[measure], xlim=(0, 1.14), xticks=(0, 0.5, 1))
        _name_rows(panels, names)
        title = f"A curious server on {_setting(rows)}"
        yield page_name("exposure", page), _captioned(figure, rows, title)
    if len(searches):
        yield "exposure-search", _search_widths(searches)


def _draw_shares(axes: Axes, rows: pd.DataFrame, measure: str, names: list[str]) -> None:
    series = list(_series(rows, "mechanism"))
    height = 0.84 / len(series)
    for k, (name, runs, look) in enumerate(series):
        values = runs.groupby("preprocessor")[measure]
        places = values.median().index.map(names.index) + (k + 0.5) * height - 0.42
        bars = axes.barh(places, values.median(), height, color=look["color"])
        axes.plot([], [], color=look["color"], linewidth=8, label=name)
        axes.hlines(places, values.min(), values.max(), color="black", linewidth=0.7)
        stopped = "refit_refused" if measure == "recovered" else "refused"
        refused = runs.groupby("preprocessor")[stopped].min()
        shares = zip(bars, values.median(), values.max(), refused, strict=True)
        for bar, share, end, is_refused in shares:
            text = "refused" if is_refused else _percent(share)
            axes.text(end + 0.01, bar.get_center()[1], text, va="center", fontsize="x-small")


def _search_widths(searches: pd.DataFrame) -> Figure:
    figure, (panels,) = style.grid(1, 2, sharex=True)
    for axes, measure in zip(panels, ("read", "rounds"), strict=True):
        for name, runs, look in _series(searches, "preprocessor"):
            _curve(axes, runs, "search_width", "search_width", measure, name, look)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel="search_width", xticks=searches["search_width"].unique())
        axes.set_ylim(bottom=0)
    panels[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panels[0].set_ylabel(_EXPOSED["read"])
    panels[1].set_ylabel("Rounds")
    title = f"A narrower open search under Masking, on {_setting(searches)}"
    return _captioned(figure, searches, title)


def epsilon(folder: ResultFolder) -> Pages:
    rows = study_results(folder, "epsilon")
    if "epsilon" not in rows or rows["epsilon"].dtype.kind not in "if":
        raise ValueError(f'{folder.path / RESULTS} has no column of numbers "epsilon"')
    rows["scale_error"] *= 100
    delta = float(folder.manifest().config.get("delta", 1e-6))
    noisy, baselines = rows[rows["epsilon"].notna()], rows[rows["epsilon"].isna()]
    labels = {
        "mean_error": "RMS error of the means (standard deviations)",
        "scale_error": "RMS error of the scales (%)",
        "accuracy": f"Test accuracy after {rows['training_rounds'].max()} rounds",
    }
    figure, (panels,) = style.grid(1, 3, sharex=True)
    figure.set_figheight(4.6)
    for axes, (measure, label) in zip(panels, labels.items(), strict=True):
        for name, runs, look in _series(noisy, "method"):
            _curve(axes, runs, "epsilon", "epsilon", measure, f"noise over {name}", look)
        dashes = cycle(("-", "--", ":"))
        for name, runs in baselines.groupby("method", sort=False):
            values, dash = runs[measure], next(dashes)
            # The errors of an exact fit, and of none, lie far off a useful axis.
            if measure == "accuracy" or name == "bounds alone":
                axes.axhline(values.median(), color="black", linewidth=1, ls=dash, label=name)
                axes.axhspan(values.min(), values.max(), color="black", alpha=0.08, linewidth=0)
        if measure != "accuracy":
            style.log_axis(axes.yaxis)
        style.log_axis(axes.xaxis)
        axes.set(xlabel=f"Privacy budget ε, at δ = {delta:g}", ylabel=label)
    yield "epsilon", _captioned(figure, rows, f"A private StandardScaler on {_setting(rows)}")


def quantiles(folder: ResultFolder) -> Pages:
    rows = _with_traffic(study_results(folder, "quantiles"))
    rows["rank_error"] *= 100
    search = "open" if folder.began_openly() else "secure"
    exact = {"exact descent": f"exact {search} search", "open search": "exact open search"}
    rows["method"] = rows["method"].replace(exact)
    groups = list(rows.groupby("jitter", sort=False))
    figure, panels = style.grid(2, len(groups), sharex=True, sharey="row", height_ratios=(2, 1))
    figure.set_figwidth(max(7, 5 * len(groups)))
    for (errors, rounds), (jitter, group) in zip(panels.T, groups, strict=True):
        for axes, measure in ((errors, "rank_error"), (rounds, "rounds")):
            for name, runs, look in _series(group, "method"):
                if name in exact.values():
                    look |= {"markersize": 9, "linestyle": ""}
                elif name.startswith("DP"):
                    look |= {"linestyle": ""}
                _curve(axes, runs, "allowed_error", "bytes", measure, name, look)
            raw = (group["raw_bytes"] / group["clients"]).median()
            axes.axvline(raw, color="black", linewidth=1, label="raw upload")
        errors.set_title(f"ties broken by a jitter of {jitter:g}" if jitter else "values as given")
        rounds.set_xlabel(_BYTES)
    errors, rounds = panels[:, 0]
    style.log_axis(rounds.xaxis, "B")
    # Linear below the least error, so that an exact answer has a place.
    least = 10 ** np.floor(np.log10(min([1, *rows["rank_error"][rows["rank_error"] > 0]])))
    errors.set_yscale("symlog", linthresh=least, linscale=0.5)
    errors.yaxis.set_major_formatter("{x:g}")
    errors.set_ylabel("Worst rank error (% of rows)")
    errors.set_ylim(-0.4 * least, 2 * max(least, rows["rank_error"].max()))
    rounds.set(ylabel="Rounds", ylim=(0, 1.1 * rows["rounds"].max()))
    rounds.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    yield "quantiles", _captioned(figure, rows, f"Quantiles of {_setting(rows)}")


def scaling(folder: ResultFolder) -> Pages:
    rows = _with_traffic(study_results(folder, "scaling"))
    groups = list(rows.groupby("varied", sort=False))
    figure, panels = style.grid(len(groups), 3)
    figure.set_figheight(3.6 * len(groups) + 1)
    looks = {name: look for name, _, look in _series(rows, "mechanism")}
    for row, (varied, group) in zip(panels, groups, strict=True):
        x = "clients" if varied == "clients" else "dropout_rate"
        for axes, (measure, label, unit) in zip(row, _MEASURES, strict=True):
            for name, runs in group.groupby("mechanism", sort=False):
                _curve(axes, runs, x, x, measure, name, looks[name])
            if measure == "rounds":
                axes.set_ylim(0, rows["rounds"].max() + 1)
                axes.yaxis.set_major_locator(MaxNLocator(integer=True))
            else:
                style.log_axis(axes.yaxis, unit)
            if varied == "clients":
                style.log_axis(axes.xaxis)
                axes.set(xlabel="Clients, none of which may drop out")
            else:
                axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
                axes.set(xlabel=f"Dropout rate among {group['clients'].max():,} clients")
            axes.set(ylabel=label, xticks=group[x].unique())
    title = f"The cost of a fit on {rows['dataset'].iloc[0]}: {rows['rows'].max():,} rows"
    yield "scaling", _captioned(figure, rows, title)


def aggregation(folder: ResultFolder) -> Pages:
    rows = study_results(folder, "aggregation")
    across = {
        "clients": "Clients, with {length:,} values each",
        "length": "Values, at each of {clients:,} clients",
        "dropout_rate": "Dropouts among {clients:,} clients, {length:,} values",
    }
    groups = [(x, rows[rows["varied"] == x]) for x in across if (rows["varied"] == x).any()]
    roles = [role for role in _ROLES if role != "helper" or rows["helper_bytes"].any()]
    looks = {name: look for name, _, look in _series(rows, "mechanism")}
    pages = (
        ("aggregation", "seconds", "CPU time", "s"),
        ("aggregation-bytes", "bytes", "Traffic, up and down", "B"),
    )
    for page, measure, label, unit in pages:
        figure, panels = style.grid(len(groups), len(roles), sharey=True)
        for row, (x, group) in zip(panels, groups, strict=True):
            for axes, role in zip(row, roles, strict=True):
                y = f"{role}_{measure}"
                for name, runs in group[group[y] > 0].groupby("mechanism", sort=False):
                    _curve(axes, runs, x, x, y, name, looks[name])
                if x == "dropout_rate":
                    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
                else:
                    style.log_axis(axes.xaxis)
                    axes.xaxis.set_major_formatter("{x:,.0f}")
                axes.set(xlabel=across[x].format(**group.iloc[0]), xticks=group[x].unique())
            row[0].set_ylabel(label)
        for axes, role in zip(panels[0], roles, strict=True):
            axes.set_title(_ROLES[role])
        style.log_axis(panels[0, 0].yaxis, unit)
        title = f"One sum of {rows['bits'].iloc[0]}-bit values, with its session's set-up"
        yield page, _captioned(figure, rows, title)


def _by_page(folder: ResultFolder, study: str, measures: Sequence[_T]) -> list[Sequence[_T]]:
    """These panels are too tall to stack, so in a paper's column each gets a page of its own."""
    inches = options_for(folder, study).inches
    if inches and inches < NARROW:
        return [[measure] for measure in measures]
    return [measures]


def _name_rows(panels: Sequence[Axes], names: list[str]) -> None:
    """List the names from the top down, with a stripe behind every other one."""
    for axes in panels:
        for place in range(0, len(names), 2):
            axes.axhspan(place - 0.5, place + 0.5, color="#F3F3F3", linewidth=0, zorder=0)
        axes.grid(False, axis="y")
    panels[0].set_yticks(range(len(names)), names)
    panels[0].set_ylim(len(names) - 0.5, -0.5)


def _percent(share: float) -> str:
    if share == 0:
        return "0"
    return "<0.1%" if share < 1e-3 else f"{share:.1%}"


def _with_traffic(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(bytes=(rows["bytes_up"] + rows["bytes_down"]) / rows["clients"])


def _series(rows: pd.DataFrame, key: str) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """Markers are hollow and lines are dashed differently, so that equal series all show."""
    markers, dashes = cycle("os^DvPX"), cycle(("-", "--", "-.", ":"))
    for name, runs in rows.groupby(key, sort=False):
        look = {"color": colour_of(name), "marker": next(markers), "linestyle": next(dashes)}
        yield name, runs, look | {"markerfacecolor": "none", "markeredgewidth": 1.4}


def _curve(
    axes: Axes, runs: pd.DataFrame, key: str, x: str, y: str, label: str, look: dict[str, Any]
) -> None:
    """One point for each value of `key`."""
    points = runs.groupby(key)
    across, up = points[x].median(), points[y].median()
    axes.plot(across, up, label=label, **look)
    axes.vlines(across, points[y].min(), points[y].max(), color=look["color"], linewidth=1)
    axes.hlines(up, points[x].min(), points[x].max(), color=look["color"], linewidth=1)


def _setting(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    return f"{first['dataset']}: {first['rows']:,} rows at {first['clients']:,} clients"


def _captioned(figure: Figure, rows: pd.DataFrame, title: str) -> Figure:
    counts = rows.groupby(rows["run"].str.partition(":")[2]).size()
    number = counts.max() if counts.nunique() == 1 else f"{counts.min()} to {counts.max()}"
    note = f"Median of {number} repeats; bar: lowest to highest"
    figure.suptitle(title, fontsize="large")
    style.legend_below(figure, "One run each" if counts.max() == 1 else note)
    return figure
