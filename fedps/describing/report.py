"""A description as one HTML page with no script or link."""

from collections.abc import Sequence
from datetime import date

from fedps.describing import wording
from fedps.describing.figures import LEVELS, Column, Figures
from fedps.describing.plots import aside, heatmap, plot, safe
from fedps.describing.tables import Notes, first_table

MAX_PLOTS = 300

_STYLE = """
.fedps { font: 14px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1120px;
  margin: auto; padding: 8px 24px 32px; overflow-wrap: anywhere }
.fedps h2 { margin: 28px 0 8px; font-size: 19px; border-bottom: 1px solid #d5dae0 }
.fedps h3 { margin: 0 0 4px; font-size: 14px }
.fedps dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 16px; color: #5a6572 }
.fedps dd { margin: 0 }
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


def body(figures: Figures, notes: Notes, verdict: Sequence[str], recipe: str, made: date) -> str:
    sections = {
        "What this showed, and to whom": _bullets(verdict),
        "Notes": _notes(notes, figures.noisy),
        "Columns and missing values": _columns(figures),
        "Histograms and categories": _plots(figures),
        "Correlations": heatmap(figures),
    }
    if figures.groups:
        sections[f"By {wording.short(figures.by)}"] = _grid(first_table(figures))
    content = "".join(f"<h2>{safe(title)}</h2>{part}" for title, part in sections.items() if part)
    # The last two classes keep notebooks from reading users' dollar signs as mathematics.
    return (
        f'<div class="fedps tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>'
        f"<h1>The pooled table</h1>{_origin(figures, recipe, made)}"
        f"<p>{safe(wording.opening(figures))}</p>{content}</div>"
    )


def _origin(figures: Figures, recipe: str, made: date) -> str:
    sites = ", ".join(figures.sites[:100])
    if len(figures.sites) > 100:
        sites += f" and {len(figures.sites) - 100:,} more"
    facts = {"Date": made.isoformat(), "Sites": sites, "Recipe": recipe}
    entries = (f"<dt>{term}</dt><dd>{safe(text)}</dd>" for term, text in facts.items() if text)
    return f"<dl>{''.join(entries)}</dl>"


def _bullets(lines: Sequence[str]) -> str:
    items = "".join(f"<li>{safe(line)}</li>" for line in lines)
    return f"<ul>{items}</ul>" if items else ""


def _row(cells: Sequence[str], texts: int, tag: str = "td") -> str:
    """The `cells` are HTML. The first ones are text, and the rest figures."""
    words = (f'<{tag} class="text">{cell}</{tag}>' for cell in cells[:texts])
    numbers = (f"<{tag}>{cell}</{tag}>" for cell in cells[texts:])
    return f"<tr>{''.join(words)}{''.join(numbers)}</tr>"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], texts: int) -> str:
    content = _row(header, texts, "th") + "".join(_row(row, texts) for row in rows)
    return f'<div class="wide"><table>{content}</table></div>'


def _grid(rows: list[list[str]]) -> str:
    """A column's name stands only in the first of its rows."""
    header, *rest = ([safe(cell[:100]) for cell in row] for row in rows)
    names = [row[0] for row in rest]
    for row, above in zip(rest[1:], names, strict=False):
        if row[0] == above:
            row[0] = ""
    return _table(header, rest, texts=2)


def _notes(notes: Notes, noisy: bool) -> str:
    if noisy:
        return aside("Notes rest on a site's exact rows, so a private report has none.")
    if not notes:
        return aside("There are none. A deployed site keeps its own in its own report.")
    rows = []
    for client, column, note in notes:
        text, lead, line = note.partition("under [columns] write: ")
        content = safe(text + lead)
        if line:
            content += f"<code>{safe(line)}</code>"
        rows.append([safe(client), "" if column is None else safe(wording.short(column)), content])
    return _table(["site", "column", "note"], rows, texts=3)


def _columns(figures: Figures) -> str:
    rows = []
    for column in figures.columns:
        missing = figures.n_rows - column.count
        width = 80 * missing / max(figures.n_rows, 1)
        rows.append(
            [
                safe(wording.short(column.name)),
                wording.count(column.count, figures.margin),
                wording.share(missing, figures.n_rows, figures.missing_margin),
                f'<div class="bar" style="width: {width:.0f}px"></div>' if missing else "",
                *(_statistic(name, column) for name in column.statistics),
            ]
        )
    table = _table(["column", "count", "missing", "", "mean", "std", *LEVELS], rows, texts=1)
    if figures.noisy:
        table += aside("Small figures and whiskers are 95% error bars.")
    return table


def _statistic(name: str, column: Column) -> str:
    text = wording.statistic(name, column.statistics[name], column)
    if name not in column.bars:
        return text
    low, high = (wording.statistic(name, end, column) for end in column.bars[name])
    return f"{text}<br><small>{low} to {high}</small>"


def _plots(figures: Figures) -> str:
    plotted = [column for column in figures.columns if column.bins or column.categories]
    if not plotted:
        return ""
    key = "A pale bar has all the rows beyond its inner edge."
    if len(plotted) > MAX_PLOTS:
        key += f" The first {MAX_PLOTS} columns are shown."
    return f'<div class="plots">{"".join(map(plot, plotted[:MAX_PLOTS]))}</div>{aside(key)}'
