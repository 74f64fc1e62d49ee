"""The sizes and labels of the report's pictures. templates/plots.html draws them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedps.describing import wording
from fedps.describing.figures import Column, Figures
from fedps.dp.error_bars import Z95

MAX_HEATMAP = 60

# A histogram's plotting area, in the units of its SVG.
_LEFT, _WIDTH, _HEIGHT = 15, 220, 84
_WIDEST_BIN, _LOWEST_BIN = 44, 0.7
_LETTER_WIDTH, _LABEL_GAP = 6, 8
_MINUTES_IN_A_DAY = 24 * 60


@dataclass(frozen=True)
class CategoryBar:
    """`percent` is its length, beside that of the commonest category."""

    name: str
    percent: float
    count: str


@dataclass(frozen=True)
class CategoryChart:
    """`others` counts the rows in no bar. It is empty if there are none, or noise explains them."""

    bars: list[CategoryBar]
    others: str


@dataclass(frozen=True)
class Bin:
    """An open bin has only one edge. Under DP, `whisker` has the heights of its error bar."""

    x: float
    height: float
    is_open: bool
    span: str
    count: str
    whisker: tuple[float, float] | None


@dataclass(frozen=True)
class Tick:
    x: float
    label: str


@dataclass(frozen=True)
class Histogram:
    bins: list[Bin]
    bin_width: float
    ticks: list[Tick]
    tallest: str


@dataclass(frozen=True)
class Heatmap:
    """A coefficient is None if it is unknown."""

    names: list[str]
    coefficients: list[list[float | None]]


def category_chart(column: Column) -> CategoryChart:
    shown = list((column.categories or {}).items())[: wording.MAX_CATEGORIES]
    margin = column.category_margin
    longest = max(shown[0][1], 1)
    bars = []
    for value, count in shown:
        name = wording.category(value, column)
        bars.append(CategoryBar(name, 100 * count / longest, wording.count(count, margin)))
    rest = column.count - sum(count for _, count in shown)
    rest_margin = margin * math.sqrt(len(shown) + 1)
    return CategoryChart(bars, "" if rest <= rest_margin else wording.count(rest, rest_margin))


def shown_bins(column: Column) -> list[int]:
    """The positions of the bins that enough rows stand behind."""
    return [k for k, count in enumerate(column.bins) if not math.isnan(count)]


def histogram(column: Column) -> Histogram:
    """From the first bin that is shown to the last. The column must have such a bin, and edges."""
    shown = shown_bins(column)
    drawn = range(shown[0], shown[-1] + 1)
    # Bin k lies between labels k and k + 1.
    labels = ["", *(_edge_label(edge, column) for edge in column.edges), ""]
    width = min(_WIDTH / len(drawn), _WIDEST_BIN)
    margin = Z95 * column.bin_noise
    tallest = max(column.bins[k] for k in shown)
    row_height = _HEIGHT / (tallest + margin)

    bins = []
    for k in shown:
        count = column.bins[k]
        whisker = max(count - margin, 0) * row_height, (count + margin) * row_height
        bins.append(
            Bin(
                x=_LEFT + (k - drawn.start) * width,
                height=max(count * row_height, _LOWEST_BIN),
                is_open=not (labels[k] and labels[k + 1]),
                span=_span(labels[k], labels[k + 1]),
                count=wording.count(count, margin),
                whisker=whisker if margin else None,
            )
        )
    ticks = _ticks(column, labels, drawn, width)
    return Histogram(bins, width, ticks, wording.count(tallest, margin))


def _span(lower: str, upper: str) -> str:
    if not lower:
        return f"below {upper}"
    if not upper:
        return f"from {lower}"
    return f"from {lower} below {upper}"


def _edge_label(edge: float, column: Column) -> str:
    if not column.is_date:
        return f"{edge:,.12g}"
    if edge % 1 == 0:
        return wording.day(edge)
    hours, minutes = divmod(math.floor(edge % 1 * _MINUTES_IN_A_DAY + 1e-6), 60)
    return f"{wording.day(edge)} {hours:02}:{minutes:02}"


def _ticks(column: Column, labels: Sequence[str], drawn: range, width: float) -> list[Tick]:
    stride = math.ceil((_LETTER_WIDTH * max(map(len, labels)) + _LABEL_GAP) / width)
    # A bin with room for one whole number is labelled in its middle, and any other at its edges.
    is_single = column.is_whole and column.edges[-1] - column.edges[0] == len(column.edges) - 1
    stop = drawn.stop if is_single else drawn.stop + 1
    shift = 0.5 if is_single else 0
    return [
        Tick(_LEFT - 0.5 + (k - drawn.start + shift) * width, labels[k])
        for k in range(max(drawn.start, 1), stop, stride)
        if labels[k]
    ]


def heatmap(figures: Figures) -> Heatmap:
    names = [wording.short(name) for name in figures.correlated[:MAX_HEATMAP]]
    rows = figures.correlation[:MAX_HEATMAP, :MAX_HEATMAP].tolist()
    return Heatmap(names, [[None if math.isnan(r) else r for r in row] for row in rows])
