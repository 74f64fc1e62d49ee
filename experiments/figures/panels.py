"""One metric of several runs, as curves in a panel."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import metrics
from ..results import ResultFolder
from . import colours, style
from .options import Options, options_of
from .summary import BASELINES, band_of, by_series, by_setting, metrics_of, repeats_note

Pages = Iterator[tuple[str, Figure]]


@dataclass(frozen=True)
class Quality:
    """What a figure shows on its vertical axis, and how it shows the spread over repeats."""

    metric: str = "accuracy"
    band: str = "range"

    @classmethod
    def each(cls, folder: ResultFolder, kind: str) -> list[Self]:
        """The metric that the figure's options name, or else all of the config's."""
        options = options_for(folder, kind)
        shown = [options.metric] if options.metric else metrics_of(folder)
        return [cls(metric, options.band) for metric in shown]

    @property
    def label(self) -> str:
        return f"Test {metrics.label(self.metric)}"

    @property
    def final_label(self) -> str:
        return f"Final test {metrics.label(self.metric)}"

    def note(self, rows: pd.DataFrame, mark: str = "band") -> str:
        return repeats_note(rows, mark, self.band)

    def draw_curves(
        self, axes: Axes, panel: pd.DataFrame, against: str, looks: Mapping[str, dict[str, Any]]
    ) -> None:
        for name, runs in by_series(panel):
            rounds, look = runs.groupby("round"), looks[name]
            x, scores = rounds[against].mean(), rounds[self.metric]
            if len(x) < 3:
                look = look | {"markevery": None}
            axes.plot(x, scores.mean(), label=name, **look)
            axes.fill_between(x, *band_of(scores, self.band), color=look["color"], alpha=0.15, lw=0)
        self.draw_baseline(axes, panel)

    def draw_baseline(self, axes: Axes, panel: pd.DataFrame) -> None:
        if len(panel) and self.metric in BASELINES:
            column, label = BASELINES[self.metric]
            axes.axhline(panel[column].mean(), color=colours.GREY, linewidth=0.8, label=label)

    def leave_out_outliers(self, panels: Sequence[Axes], rows: pd.DataFrame) -> None:
        """The shared axis ends a little beyond the worst that a curve is for a tenth of its rounds.

        A baseline that would squeeze the curves is left out too.
        """
        sign = -1 if is_loss(self.metric, rows) else 1
        keys = ["partition", "series"]
        curves = (sign * rows.groupby([*keys, "round"])[self.metric].mean()).groupby(keys)
        worst = min(curves.quantile(0.1).min(), curves.last().min())
        best = curves.max().max()
        if not worst < best:
            return
        column, label = BASELINES.get(self.metric, ("", ""))
        baseline = sign * rows[column].mean() if column else worst
        if worst - baseline < 1.5 * (best - worst):
            worst, best = min(worst, baseline), max(best, baseline)
        else:
            for line in [line for axes in panels for line in axes.lines]:
                if line.get_label() == label:
                    line.remove()
        reached, room = sign * rows[self.metric], best - worst
        low = max(worst - 0.2 * room, min(reached.min(), worst) - 0.05 * room)
        high = min(max(reached.max(), best), best + 0.5 * room) + 0.05 * room
        panels[0].set_ylim(*sorted((sign * low, sign * high)))


def is_loss(metric: str, rows: pd.DataFrame) -> bool:
    """Whether lower is better. A user's own metric is a loss if training has lowered it."""
    if metric in metrics.LABELS:
        return metric in metrics.LOSSES
    runs = rows.groupby("run")[metric]
    return bool(runs.last().mean() < runs.first().mean())


def options_for(folder: ResultFolder, kind: str) -> Options:
    measured = metrics_of(folder)
    if "rmse" not in measured:
        measured = ["accuracy", *measured]
    return options_of(folder.plot(kind), kind, measured)


def traffic_for(folder: ResultFolder, kind: str, rows: pd.DataFrame, default: str) -> str:
    """The column of bytes that the figure takes as its axis."""
    column = options_for(folder, kind).traffic or default
    if rows[column].isna().any():
        raise ValueError(
            f"{folder.path} does not tell upload from download. Plot it with the traffic "
            f'"total_bytes" or "train_bytes", or run it again in a new folder.'
        )
    return column


def looks_of(rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Among mechanisms, dashes mark FedSGD."""
    series = dict(by_series(rows))
    looks = style.looks(series)
    for name, runs in series.items():
        if name not in style.APPROACH_LINES and runs["algorithm"].iloc[0] == "fedsgd":
            looks[name]["linestyle"] = "--"
    return looks


def page_name(stem: str, page: int) -> str:
    return f"{stem}-{page + 1}" if page else stem


def panel_title(setting: str, partition: str, among: Iterable[str] = ()) -> str:
    return f"{setting}: {style.partition_title(partition, among)}"


def by_panel(rows: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows of each setting and partition, under a title."""
    for title, setting in by_setting(rows, keys):
        for partition, panel in setting.groupby("partition", sort=False):
            yield panel_title(title, partition, setting["partition"]), panel
