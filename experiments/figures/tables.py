"""The results after the last round, with confidence intervals, as a table."""

import re
from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from fedps.protocol.schema import printable

from .. import metrics, terminal
from ..config import choose
from ..results import ResultFolder
from . import style
from .panels import is_loss, options_for
from .summary import (
    BASELINES,
    by_series,
    by_setting,
    last_rounds,
    margin,
    metrics_of,
    swept_keys,
    training_results,
)

# These columns hold names, and the others figures.
NAME_COLUMNS = ("data", "partition", "approach", "mechanism")
_TRAFFIC = {"prep. sent": "preprocess_bytes", "training sent": "train_bytes"}
_ON_REQUEST = {
    "sent": "total_bytes",
    "upload": "bytes_up",
    "download": "bytes_down",
    "prep. upload": "preprocess_bytes_up",
    "training upload": "train_bytes_up",
}
_TO_TARGET = {
    "rounds to target": "round",
    "sent to target": "total_bytes",
    "upload to target": "bytes_up",
    "seconds to target": "seconds",
}
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "ε": r"$\varepsilon$",
    "δ": r"$\delta$",
}


def final_cells(folder: ResultFolder) -> pd.DataFrame:
    """As text: each metric's mean ± standard deviation, and the mean's confidence interval."""
    rows, measured = training_results(folder), metrics_of(folder)
    options = options_for(folder, "table")
    check_columns(options.columns, measured)
    kind = "mechanism" if "mechanisms" in folder.manifest().config else "approach"
    metric = options.metric or measured[0]
    lines = []
    for title, setting in by_setting(rows, swept_keys(folder)):
        for partition, panel in setting.groupby("partition", sort=False):
            for name, runs in by_series(panel):
                finals = last_rounds(runs)
                where = style.partition_title(partition, rows["partition"].unique())
                line = {"data": title, "partition": where, kind: name, "repeats": str(len(finals))}
                line |= _qualities(finals, measured) | _costs(finals)
                if options.target is not None:
                    line |= _to_target(runs, metric, options.target, is_loss(metric, rows))
                lines.append(line)
    cells = pd.DataFrame(lines).fillna("")
    if options.columns:
        names = [name for name in cells if name in NAME_COLUMNS]
        if set(options.columns) & set(NAME_COLUMNS):
            names = []
        chosen = [kind if name in ("approach", "mechanism") else name for name in options.columns]
        return cells.reindex(columns=list(dict.fromkeys([*names, *chosen])), fill_value="")
    cells = cells.drop(columns=list(_ON_REQUEST))
    return cells.loc[:, (cells != "").any()]


def check_columns(columns: Sequence[str], measured: Sequence[str]) -> None:
    known = [*NAME_COLUMNS, "repeats", "95% CI"]
    for metric in measured:
        known += [metrics.label(metric), f"{metrics.label(metric)}, 95% CI"]
        if metric in BASELINES:
            known.append(BASELINES[metric][1])
    known += ["ε", "prep. rounds", *_TRAFFIC, *_ON_REQUEST, "seconds"]
    known += ["target", "reached", *_TO_TARGET]
    for column in columns:
        choose("a column of the table", column, known)


def _qualities(finals: pd.DataFrame, measured: list[str]) -> dict[str, str]:
    cells: dict[str, str] = {}
    for metric in measured:
        label, values = metrics.label(metric), finals[metric]
        heading = "95% CI" if len(measured) == 1 else f"{label}, 95% CI"
        if values.count() < 2:
            cells |= {label: f"{values.mean():.3f}", heading: ""}
        else:
            cells[label] = f"{values.mean():.3f} ± {values.std():.3f}"
            cells[heading] = _interval(values, metric)
        if metric in BASELINES:
            column, label = BASELINES[metric]
            cells[label] = f"{finals[column].mean():.3f}"
    return cells


def _interval(values: pd.Series, metric: str) -> str:
    half = margin(values.std(), values.count())
    low, high = values.mean() - half, values.mean() + half
    # The range of a user's own metric is not known.
    if metric in metrics.LABELS:
        low = max(low, 0)
        high = high if metric in metrics.LOSSES else min(high, 1)
    return f"{low:.3f} to {high:.3f}"


def _costs(finals: pd.DataFrame) -> dict[str, str]:
    epsilon = finals["total_epsilon"].max()
    columns = _TRAFFIC | _ON_REQUEST | {"seconds": "seconds"}
    return {
        "ε": f"{epsilon:.3g}" if pd.notna(epsilon) else "",
        "prep. rounds": f"{finals['preprocess_rounds'].mean():.3g}",
        **{heading: _mean(finals, column) for heading, column in columns.items()},
    }


def _to_target(runs: pd.DataFrame, metric: str, target: float, is_falling: bool) -> dict[str, str]:
    """The costs at the first round that meets the target."""
    meets = runs[metric] <= target if is_falling else runs[metric] >= target
    first = runs[meets].sort_values("round").drop_duplicates("run")
    repeats = runs["run"].nunique()
    cells = {"target": f"{target:g}", "reached": f"{len(first)} of {repeats}"}
    # A mean over only the repeats that got there would flatter an unreliable method.
    for heading, column in _TO_TARGET.items():
        cells[heading] = _mean(first, column) if len(first) == repeats else ""
    return cells


def _mean(rows: pd.DataFrame, column: str) -> str:
    if column not in rows or rows[column].isna().any():
        return ""
    mean = rows[column].mean()
    return f"{mean:,.1f}" if column in ("round", "seconds") else terminal.size(mean)


def table(folder: ResultFolder) -> Iterator[tuple[str, str]]:
    """In Markdown, and in LaTeX (booktabs)."""
    cells = final_cells(folder)
    lines = [list(cells), *cells.to_numpy().tolist()]

    def joined(separator: str, escape: Callable[[str], str]) -> list[str]:
        return [separator.join(escape(printable(c)) for c in line) for line in lines]

    head, *body = joined(" | ", lambda text: re.sub(r"([\\|*`<\[$])", r"\\\1", text))
    rule = " | ".join(["---"] * len(lines[0]))
    yield "table.md", "".join(f"| {line} |\n" for line in (head, rule, *body))

    head, *body = joined(" & ", lambda text: text.translate(str.maketrans(_LATEX)))
    alignment = "".join("l" if name in NAME_COLUMNS else "r" for name in cells)
    opening = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    content = [rf"{head} \\", r"\midrule", *(rf"{line} \\" for line in body)]
    yield "table.tex", "\n".join([*opening, *content, r"\bottomrule", r"\end{tabular}", ""])
