"""Figures as people read them, in the report and in the terminal alike."""

import math
from typing import Any

import numpy as np

from fedps.describing.figures import Column, Figures
from fedps.protocol.schema import quoted

MAX_CATEGORIES = 12


def opening(figures: Figures) -> str:
    size = f"{count(figures.n_rows, figures.margin)} rows and {len(figures.columns):,} columns."
    sentences = [f"About {size}" if figures.noisy else size]
    if disputed := [*figures.partial, *figures.mixed]:
        sentences.append(
            f"Not described, since the sites disagree: {quoted(disputed, most=8):.400}."
        )
    if figures.identifiers:
        sentences.append(
            f"Left out as an identifier or free text: {quoted(figures.identifiers, most=20):.800}. "
            f"Naming a column in keep restores it."
        )
    if figures.least:
        holders = "people" if figures.counts_people else "rows"
        sentences.append(f"Whatever fewer than {figures.least} {holders} hold is left out.")
    if figures.noisy:
        sentences.append("Every pooled figure has noise, and ± gives its 95% bar.")
    return " ".join(sentences)


def short(name: Any) -> str:
    return str(name) if len(str(name)) <= 40 else f"{name!s:.39}…"


def category(value: Any, column: Column | None = None) -> str:
    if column is not None and column.is_date:
        return day(value)
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e20 else f"{value:.15g}"


def figure(number: float) -> str:
    if not math.isfinite(number):
        return ""
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number + 0.0:.4g}"


def day(days: float) -> str:
    """The date of a time in days since 1970. NumPy's calendar has no last year."""
    if not abs(days) < 1e12:
        return figure(days)
    return str(np.datetime64(math.floor(days), "D"))


def location(number: float, column: Column) -> str:
    """A mean or a quartile."""
    return day(number) if column.is_date else figure(number)


def spread(number: float, column: Column) -> str:
    if column.is_date and math.isfinite(number):
        return f"{figure(number)} days"
    return figure(number)


def statistic(name: str, number: float, column: Column) -> str:
    return spread(number, column) if name == "std" else location(number, column)


def count(number: float, margin: float = 0.0) -> str:
    if math.isnan(number):
        return ""
    return f"{number:,.0f} ± {math.ceil(margin):,}" if margin else f"{number:,.0f}"


def share(number: float, total: float, margin: float = 0.0) -> str:
    if math.isnan(number):
        return ""
    return f"{count(number, margin)} ({min(number / max(total, 1), 1):.1%})"
