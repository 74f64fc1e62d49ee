"""The report's pictures, as HTML and SVG."""

import html
import math
from collections.abc import Sequence
from typing import Any

from fedps.describing import wording
from fedps.describing.figures import Column, Figures
from fedps.dp.error_bars import Z95
from fedps.protocol.schema import printable

MAX_HEATMAP = 60


def safe(text: Any) -> str:
    return html.escape(printable(str(text)))


def aside(text: str) -> str:
    return f'<p class="aside">{safe(text)}</p>'


def plot(column: Column) -> str:
    content = _bars(column) if column.categories else _histogram(column)
    return f"<div><h3>{safe(wording.short(column.name))}</h3>{content}</div>"


def _bars(column: Column) -> str:
    shown = list((column.categories or {}).items())[: wording.MAX_CATEGORIES]
    margin, most = column.category_margin, max(shown[0][1], 1)
    rows = []
    for value, count in shown:
        name = wording.category(value, column)
        rows.append(
            f'<tr><td style="text-align: left" title="{safe(name[:200])}">'
            f"{safe(wording.short(name))}</td>"
            f'<td style="width: 28%"><div class="bar" style="width: {100 * count / most:.0f}%">'
            f'</div></td><td style="width: {34 if margin else 22}%">'
            f"{wording.count(count, margin)}</td></tr>"
        )
    table = f"<table>{''.join(rows)}</table>"
    rest = column.count - sum(count for _, count in shown)
    rest_margin = margin * math.sqrt(len(shown) + 1)
    if rest <= rest_margin:
        return table
    return f"{table}<small>{wording.count(rest, rest_margin)} rows have other values.</small>"


def _histogram(column: Column) -> str:
    """Only the bins from the first that is shown to the last."""
    shown = [k for k, count in enumerate(column.bins) if not math.isnan(count)]
    if not shown:
        return aside("No bin has enough rows.")
    if not column.edges:
        return aside(f"All values are about {wording.location(column.quartiles[1], column)}.")
    ends = ["", *(_edge(edge, column) for edge in column.edges), ""]
    first, n_bins, whisker = shown[0], shown[-1] - shown[0] + 1, Z95 * column.bin_noise
    width, most = min(220 / n_bins, 44), max(column.bins[k] for k in shown)
    unit, marks = 84 / (most + whisker), []
    for k in shown:
        x, count = 15 + (k - first) * width, column.bins[k]
        height = max(count * unit, 0.7)
        colour = "#0072b2" if ends[k] and ends[k + 1] else "#8fc1de"
        sides = {"from": ends[k], "below": ends[k + 1]}
        span = " ".join(f"{word} {end}" for word, end in sides.items() if end)
        marks.append(
            f'<rect x="{x:.1f}" y="{100 - height:.1f}" width="{width - 1:.1f}" '
            f'height="{height:.1f}" fill="{colour}">'
            f"<title>{span}: {wording.count(count, whisker)}</title></rect>"
        )
        if whisker:
            low, high = 100 - max(count - whisker, 0) * unit, 100 - (count + whisker) * unit
            marks.append(f'<path d="M{x + width / 2:.1f} {low:.1f}V{high:.1f}" stroke="#1c2430"/>')
    marks += _axis(column, ends, range(first, first + n_bins), width)
    marks.append(f'<text x="15" y="10">tallest bin: {wording.count(most, whisker)} rows</text>')
    return f'<svg viewBox="0 0 250 118" role="img" style="overflow: visible">{"".join(marks)}</svg>'


def _edge(edge: float, column: Column) -> str:
    if not column.is_date:
        return f"{edge:,.12g}"
    hours, minutes = divmod(math.floor(edge % 1 * 1440 + 1e-6), 60)
    return f"{wording.day(edge)} {hours:02}:{minutes:02}" if edge % 1 else wording.day(edge)


def _axis(column: Column, ends: Sequence[str], bins: range, width: float) -> list[str]:
    stride = math.ceil((6 * max(map(len, ends)) + 8) / width)
    # A bin with room for one whole number is labelled in its middle.
    is_single = column.is_whole and column.edges[-1] - column.edges[0] == len(column.edges) - 1
    stop, shift = (bins.stop, 0.5) if is_single else (bins.stop + 1, 0)
    marks = []
    for k in range(max(bins.start, 1), stop, stride):
        if ends[k]:
            x = 14.5 + (k - bins.start + shift) * width
            marks.append(f'<path d="M{x:.1f} 100v4" stroke="#5a6572"/>')
            marks.append(f'<text x="{x:.1f}" y="114" text-anchor="middle">{ends[k]}</text>')
    return marks


def heatmap(figures: Figures) -> str:
    names = [safe(wording.short(name)) for name in figures.correlated[:MAX_HEATMAP]]
    if len(names) < 2:
        return ""
    is_dense = len(names) > 24
    header = "".join(f"<th><span>{name}</span></th>" for name in names)
    rows = [f"<tr><th></th>{header}</tr>"]
    for name, values in zip(names, figures.correlation.tolist(), strict=False):
        pairs = zip(names, values, strict=False)
        cells = "".join(_heat(f"{name}, {other}", r, is_dense) for other, r in pairs)
        rows.append(f"<tr><th>{name}</th>{cells}</tr>")
    key = "Pearson's. Blue is positive, orange is negative, and grey is unknown."
    if len(figures.correlated) > MAX_HEATMAP:
        key += f" The first {MAX_HEATMAP} columns are shown."
    table = f'<table class="{"heat dense" if is_dense else "heat"}">{"".join(rows)}</table>'
    return f'<div class="wide">{table}</div>{aside(key)}'


def _heat(pair: str, r: float, is_dense: bool) -> str:
    if math.isnan(r):
        return '<td style="background: #ddd"></td>'
    colour = f"rgba({'0, 114, 178' if r > 0 else '213, 94, 0'}, {0.75 * abs(r):.2f})"
    text = "" if is_dense else f"{r:z.2f}"
    return f'<td title="{pair}: {r:.2f}" style="background: {colour}">{text}</td>'
