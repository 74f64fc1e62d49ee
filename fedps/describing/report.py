"""A description for people: one HTML page with no script or link, or a few lines of text."""

import html
import math
from collections.abc import Iterator, Sequence
from typing import Any

from fedps.describing.figures import LEVELS, Column, Figures
from fedps.dp.error_bars import Z95
from fedps.protocol.ledger import printable
from fedps.protocol.schema import quoted

MAX_PLOTS, MAX_HEATMAP, MAX_CATEGORIES = 300, 60, 12

Notes = Sequence[Sequence[Any]]

_EXACT_NOTES = "These come from each site's own rows, without noise. ε does not cover them."
_STYLE = """
.fedps { font: 14px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1120px;
  margin: auto; padding: 8px 24px 32px; overflow-wrap: anywhere }
.fedps h2 { margin: 28px 0 8px; font-size: 19px; border-bottom: 1px solid #d5dae0 }
.fedps h3 { margin: 0 0 4px; font-size: 14px }
.fedps .wide { overflow-x: auto }
.fedps table { border-collapse: collapse; font-variant-numeric: tabular-nums }
.fedps th, .fedps td { padding: 3px 10px; text-align: right; vertical-align: top;
  border-bottom: 1px solid #e8ebef; white-space: nowrap }
.fedps .text { text-align: left; white-space: normal; min-width: 104px }
.fedps small, .fedps .aside { color: #5a6572 }
.fedps code { background: #eef1f5; padding: 1px 4px; border-radius: 3px; display: inline-block }
.fedps .plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(250px, 1fr));
  gap: 20px 28px }
.fedps .plots table { width: 100%; table-layout: fixed; font-size: 12px }
.fedps .plots td { padding: 1px 4px; border: 0; overflow: hidden; text-overflow: ellipsis }
.fedps .bar { height: 11px; margin-top: 3px; background: #0072b2; min-width: 1px }
.fedps svg text { font-size: 10px; fill: #5a6572 }
.fedps .heat th, .fedps .heat td { padding: 3px; font-size: 11px; border: 1px solid #fff;
  text-align: center }
.fedps .heat th { font-weight: 400; text-align: right }
.fedps .heat tr:first-child th { vertical-align: bottom; text-align: center }
.fedps .heat span { writing-mode: vertical-rl; transform: rotate(180deg) }
.fedps .dense th, .fedps .dense td { padding: 0 2px; font-size: 10px; line-height: 13px }
"""


def page(content: str) -> str:
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Description of the pooled table</title></head><body>{content}</body></html>\n"
    )


def body(figures: Figures, notes: Notes, verdict: Sequence[str]) -> str:
    plotted = [column for column in figures.columns if column.bins or column.categories]
    plots = "".join(_plot(column) for column in plotted[:MAX_PLOTS])
    key = "A pale bar has all the rows beyond its inner edge."
    key += f" The first {MAX_PLOTS} columns are shown." * (len(plotted) > MAX_PLOTS)
    sections = {
        "What this showed, and to whom": "".join(f"<li>{_safe(line)}</li>" for line in verdict),
        "Notes": _aside(_EXACT_NOTES) * bool(figures.noisy and notes) + _notes(notes),
        "Columns and missing values": _columns(figures),
        "Histograms and categories": plots and f'<div class="plots">{plots}</div>{_aside(key)}',
        "Correlations": _heatmap(figures),
        f"By {_short(figures.by)}": figures.groups and _grid(first_table(figures)),
    }
    content = "".join(
        f"<h2>{_safe(title)}</h2>{f'<ul>{part}</ul>' if part.startswith('<li>') else part}"
        for title, part in sections.items()
        if isinstance(part, str) and part
    )
    # The last two classes keep notebooks from reading users' dollar signs as mathematics.
    return (
        f'<div class="fedps tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>'
        f"<h1>The pooled table</h1><p>{_safe(_opening(figures))}</p>{content}</div>"
    )


def lines(figures: Figures, notes: Notes) -> Iterator[str]:
    yield from (printable(_opening(figures)), "")
    rows = [["column", "count", "missing", "mean", "std", *LEVELS]]
    for c in figures.columns[:MAX_HEATMAP]:
        numbers = c.count, figures.n_rows - c.count, c.mean, c.std, *c.quartiles
        rows.append([printable(_short(c.name)), *map(_figure, numbers)])
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
    if (more := len(figures.columns) - MAX_HEATMAP) > 0:
        yield f"and {more:,} more columns"
    yield from ["", "Notes", *[_EXACT_NOTES] * figures.noisy] * bool(notes)
    for client, column, note in notes:
        yield printable(f"  {client}{'' if column is None else f', {quoted([column])}'}: {note}")


def first_table(figures: Figures) -> list[list[str]]:
    """A header, and then rows that start with a column and a statistic or category."""
    groups = [figures, *figures.groups.values()]
    rows = [["column", "statistic", "all", *map(_value, figures.groups)]]
    rows.append(["rows", "n", *(_figure(group.n_rows) for group in groups)])
    for j, column in enumerate(figures.columns):
        own, name = [group.columns[j] for group in groups], str(column.name)
        if column.name == figures.by:
            continue
        for value in list(column.categories or ())[:MAX_CATEGORIES]:
            counts = ((c.categories or {}).get(value, math.nan) for c in own)
            rows.append(
                [name, f"{_value(value)}, n (%)", *map(_share, counts, (c.count for c in own))]
            )
        if column.is_number and not column.categories:
            means = (_known(c.mean, f"{_figure(c.mean)} ({_figure(c.std)})") for c in own)
            medians = (
                _known(c.mean, "{1} [{0}, {2}]".format(*map(_figure, c.quartiles))) for c in own
            )
            rows += [[name, "mean (SD)", *means], [name, "median [IQR]", *medians]]
        if column.count < figures.n_rows:
            gaps = (_share(g.n_rows - c.count, g.n_rows) for g, c in zip(groups, own, strict=True))
            rows.append([name, "missing, n (%)", *gaps])
    return rows


def _opening(figures: Figures) -> str:
    text = "About " * figures.noisy
    text += f"{figures.n_rows:,.0f} rows and {len(figures.columns):,} columns."
    if left_out := [*figures.partial, *figures.mixed]:
        text += f" Not described, since the sites disagree: {quoted(left_out, most=8):.400}."
    if figures.least:
        text += f" Whatever fewer than {figures.least} rows hold is left out."
    return text + " Every pooled figure has noise." * figures.noisy


def _safe(text: Any) -> str:
    return html.escape(printable(str(text)))


def _short(name: Any) -> str:
    return str(name) if len(str(name)) <= 40 else f"{name!s:.39}…"


def _value(value: Any) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _figure(number: float) -> str:
    if not math.isfinite(number):
        return ""
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number + 0.0:.4g}"


def _known(number: float, text: str) -> str:
    return "" if math.isnan(number) else text


def _share(count: float, total: float) -> str:
    return _known(count, f"{count:,.0f} ({min(count / max(total, 1), 1):.1%})")


def _aside(text: str) -> str:
    return f'<p class="aside">{_safe(text)}</p>'


def _row(cells: Sequence[str], texts: int, tag: str = "td") -> str:
    """The `cells` are HTML. The first ones are text, and the rest figures."""
    kinds = [' class="text"'] * texts + [""] * len(cells)
    return (
        f"<tr>{''.join(f'<{tag}{k}>{c}</{tag}>' for k, c in zip(kinds, cells, strict=False))}</tr>"
    )


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], texts: int) -> str:
    content = _row(header, texts, "th") + "".join(_row(row, texts) for row in rows)
    return f'<div class="wide"><table>{content}</table></div>'


def _grid(rows: list[list[str]]) -> str:
    header, *rest = ([_safe(f"{cell:.100}") for cell in row] for row in rows)
    for row, above in reversed(list(zip(rest[1:], rest, strict=False))):
        row[0] *= row[0] != above[0]
    return _table(header, rest, texts=2)


def _notes(notes: Notes) -> str:
    rows = []
    for client, column, note in notes:
        text, lead, line = note.partition("under [columns] write: ")
        mended = _safe(text + lead) + f"<code>{_safe(line)}</code>" * bool(line)
        rows.append([_safe(client), "" if column is None else _safe(_short(column)), mended])
    if not rows:
        return _aside("There are none. A deployed site keeps its own in its own report.")
    return _table(["site", "column", "note"], rows, texts=3)


def _columns(figures: Figures) -> str:
    rows = []
    for c in figures.columns:
        missing = figures.n_rows - c.count
        bar = (
            f'<div class="bar" style="width: {80 * missing / max(figures.n_rows, 1):.0f}px"></div>'
        )
        noise = f"<br><small>± {_figure(Z95 * c.noise)}</small>" * bool(c.noise)
        row = [_safe(_short(c.name)), _figure(c.count) + noise, _share(missing, figures.n_rows)]
        row.append(bar * bool(missing))
        for name, number in zip(
            ("mean", "std", *LEVELS), (c.mean, c.std, *c.quartiles), strict=True
        ):
            ends = " to ".join(map(_figure, c.bars.get(name, ())))
            row.append(_figure(number) + f"<br><small>{ends}</small>" * bool(ends))
        rows.append(row)
    table = _table(["column", "count", "missing", "", "mean", "std", *LEVELS], rows, texts=1)
    return table + _aside("Small figures and whiskers are 95% error bars.") * figures.noisy


def _plot(column: Column) -> str:
    content = _bars(column) if column.categories else _histogram(column)
    return f"<div><h3>{_safe(_short(column.name))}</h3>{content}</div>"


def _bars(column: Column) -> str:
    shown = list((column.categories or {}).items())[:MAX_CATEGORIES]
    noise, most = f" ± {Z95 * column.noise:,.0f}" * bool(column.noise), max(shown[0][1], 1)
    rows = "".join(
        f'<tr><td style="text-align: left" title="{_safe(f"{_value(value):.200}")}">'
        f'{_safe(_short(_value(value)))}</td><td style="width: 28%"><div class="bar" style="width: '
        f'{100 * count / most:.0f}%"></div></td><td style="width: {22 + 12 * bool(noise)}%">'
        f"{count:,.0f}{noise}</td></tr>"
        for value, count in shown
    )
    rest = column.count - sum(count for _, count in shown)
    more = f"<small>{rest:,.0f} rows have other values.</small>"
    return f"<table>{rows}</table>{more * (rest > Z95 * column.noise * math.sqrt(len(shown) + 1))}"


def _histogram(column: Column) -> str:
    """Only the bins from the first that is shown to the last."""
    if not (shown := [k for k, count in enumerate(column.bins) if not math.isnan(count)]):
        return _aside("No bin has enough rows.")
    if not column.edges:
        return _aside(f"All values are about {_figure(column.quartiles[1])}.")
    ends, whisker = ["", *(f"{edge:,.12g}" for edge in column.edges), ""], Z95 * column.bin_noise
    first, n_bins = shown[0], shown[-1] - shown[0] + 1
    width, most = min(220 / n_bins, 44), max(column.bins[k] for k in shown)
    unit, marks = 84 / (most + whisker), []
    for k in shown:
        x, count, is_open = 15 + (k - first) * width, column.bins[k], not (ends[k] and ends[k + 1])
        span = f"from {ends[k]} " * bool(ends[k]) + f"below {ends[k + 1]}" * bool(ends[k + 1])
        marks.append(
            f'<rect x="{x:.1f}" y="{100 - max(count * unit, 0.7):.1f}" width="{width - 1:.1f}" '
            f'height="{max(count * unit, 0.7):.1f}" fill="{"#8fc1de" if is_open else "#0072b2"}">'
            f"<title>{span.strip()}: {count:,.0f}</title></rect>"
        )
        if whisker:
            low, high = 100 - max(count - whisker, 0) * unit, 100 - (count + whisker) * unit
            marks.append(f'<path d="M{x + width / 2:.1f} {low:.1f}V{high:.1f}" stroke="#1c2430"/>')
    stride = math.ceil((6 * max(map(len, ends)) + 8) / width)
    # A bin with room for one whole number is labelled in its middle.
    is_single = column.is_whole and column.edges[-1] - column.edges[0] == len(column.edges) - 1
    for k in range(first + (not first), first + n_bins + (not is_single), stride):
        x = 14.5 + (k - first + is_single / 2) * width
        marks += [f'<path d="M{x:.1f} 100v4" stroke="#5a6572"/>'] * bool(ends[k])
        marks.append(f'<text x="{x:.1f}" y="114" text-anchor="middle">{ends[k]}</text>')
    marks.append(f'<text x="15" y="10">tallest bin: {most:,.0f} rows</text>')
    return f'<svg viewBox="0 0 250 118" role="img" style="overflow: visible">{"".join(marks)}</svg>'


def _heatmap(figures: Figures) -> str:
    if len(names := [_safe(_short(name)) for name in figures.correlated[:MAX_HEATMAP]]) < 2:
        return ""
    is_dense = len(names) > 24
    rows = [_row(["", *(f"<span>{name}</span>" for name in names)], 0, "th")]
    for name, values in zip(names, figures.correlation.tolist(), strict=False):
        cells = "".join(
            '<td style="background: #ddd"></td>'
            if math.isnan(r)
            else f'<td title="{name}, {other}: {r:.2f}" style="background: rgba('
            f'{"0, 114, 178" if r > 0 else "213, 94, 0"}, {0.75 * abs(r):.2f})">'
            f"{f'{r:z.2f}' * (not is_dense)}</td>"
            for other, r in zip(names, values, strict=False)
        )
        rows.append(f"<tr><th>{name}</th>{cells}</tr>")
    key = "Pearson's. Blue is positive, orange is negative, and grey is unknown."
    key += f" The first {MAX_HEATMAP} columns are shown." * (len(figures.correlated) > MAX_HEATMAP)
    table = f'<table class="heat{" dense" * is_dense}">{"".join(rows)}</table>'
    return f'<div class="wide">{table}</div>{_aside(key)}'
