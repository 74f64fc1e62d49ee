"""Cheap checks on exact totals. They catch a faulty client, and not one that lies with care."""

from typing import Any

import numpy as np

from fedps.core.table import Table
from fedps.protocol.schema import quoted
from privacy import ProtocolError


def require(table: Table, holds: Any, problem: str) -> None:
    """`holds` has an entry for each column, or one for all."""
    if not np.all(holds):
        faulty = np.flatnonzero(np.logical_not(holds)) if np.ndim(holds) else ()
        where = f" in column {quoted([table.labels[j] for j in faulty])}" if len(faulty) else ""
        raise ProtocolError(
            f"{table.step}: some client sent faulty sums, since {problem}{where}. The totals do "
            f"not say which. Check that all run the same release."
        )


def check(table: Table, **figures: Any) -> None:
    """Check `n_rows`, `count`, `mean`, `low` and `high` against those known of the same table."""
    known = table.context.figures.setdefault(table.view, {})
    for name in figures.keys() & {"n_rows", "count"}:
        require(table, figures[name] >= 0, "a count is negative")
        require(table, known.get(name, figures[name]) == figures[name], "two counts disagree")
    known.update(figures)
    if known.keys() >= {"n_rows", "count"}:
        require(table, known["count"] <= known["n_rows"], "there are more values than rows")
    if known.keys() >= {"mean", "low", "high"}:
        low, mean, high = known["low"], known["mean"], known["high"]
        slack = 1e-9 * np.maximum(-low, high) + 1e-300
        with np.errstate(over="ignore"):
            is_outside = (mean < low - slack) | (mean > high + slack)
        require(table, ~is_outside, "the mean lies beyond the extremes")
