"""The results after the last round, with confidence intervals, as a table."""

import re
from collections.abc import Callable, Iterator

import pandas as pd

from fedps.protocol.schema import printable

from .. import terminal
from ..metrics import LABELS, LOSSES
from ..results import ResultFolder
from . import style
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

# The first columns hold names, and the others figures.
NAME_COLUMNS = 3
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
    finals, lines = last_rounds(training_results(folder)), []
    kind = "mechanism" if "mechanisms" in folder.manifest().config else "approach"
    for title, setting in by_setting(finals, swept_keys(folder)):
        for partition, panel in setting.groupby("partition", sort=False):
            for name, runs in by_series(panel):
                where = style.partition_title(partition, finals["partition"])
                line = {"data": title, "partition": where, kind: name, "repeats": str(len(runs))}
                lines.append(line | _qualities(runs, metrics_of(folder)) | _costs(runs))
    cells = pd.DataFrame(lines).fillna("")
    return cells.loc[:, (cells != "").any()]


def _qualities(runs: pd.DataFrame, metrics: list[str]) -> dict[str, str]:
    cells = {}
    for metric in metrics:
        mean, deviation, label = runs[metric].mean(), runs[metric].std(), LABELS[metric]
        if pd.isna(deviation):
            cells[label] = f"{mean:.3f}"
            interval = ""
        else:
            cells[label] = f"{mean:.3f} ± {deviation:.3f}"
            half = margin(deviation, runs[metric].count())
            most = float("inf") if metric in LOSSES else 1
            interval = f"{max(mean - half, 0):.3f} to {min(mean + half, most):.3f}"
        cells["95% CI" if len(metrics) == 1 else f"{label}, 95% CI"] = interval
        if metric in BASELINES:
            column, label = BASELINES[metric]
            cells[label] = f"{runs[column].mean():.3f}"
    return cells


def _costs(runs: pd.DataFrame) -> dict[str, str]:
    epsilon = runs["total_epsilon"].max()
    return {
        "ε": f"{epsilon:.3g}" if pd.notna(epsilon) else "",
        "prep. rounds": f"{runs['preprocess_rounds'].mean():.3g}",
        "prep. sent": terminal.size(runs["preprocess_bytes"].mean()),
        "training sent": terminal.size(runs["train_bytes"].mean()),
        "seconds": f"{runs['seconds'].mean():,.1f}" if "seconds" in runs else "",
    }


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
    alignment = ("l" * NAME_COLUMNS).ljust(len(lines[0]), "r")
    opening = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    content = [rf"{head} \\", r"\midrule", *(rf"{line} \\" for line in body)]
    yield "table.tex", "\n".join([*opening, *content, r"\bottomrule", r"\end{tabular}", ""])
