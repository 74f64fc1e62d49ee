"""Counts of the cells whose value follows from a fit's totals."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from fedps.protocol.disclosures import ALL, CLIENTS, RARE, Exposure
from fedps.protocol.schema import Label, counted, quoted


def exposure_of(
    exposures: Iterable[tuple[Sequence[Label], Exposure]],
    parties: Sequence[str],
    columns: Sequence[Label],
    n_rows: int,
) -> pd.DataFrame:
    """Each exposure comes with its fit's input columns. `n_rows` is 0 if no total showed it."""
    place = {label: position for position, label in enumerate(columns)}
    shape, size = (len(parties), len(columns)), n_rows or ALL
    total, rare, largest, certain = (np.zeros(shape, np.int64) for _ in range(4))
    doubtful, rare_of_whole = np.zeros(shape, bool), np.full(shape, -1)
    for labels, entry in exposures:
        at = parties.index(entry.party), [place[labels[j]] for j in entry.columns.tolist()]
        # Of a column whose length no one knows, a party can point to one cell.
        readable, own_rare = (
            np.minimum(counts, size) if n_rows else np.where(counts < ALL, counts, 1)
            for counts in (entry.readable, entry.rare)
        )
        total[at] += readable
        rare[at] += own_rare
        largest[at] = np.maximum(largest[at], readable)
        doubtful[at] |= entry.bound
        if not entry.bound:
            certain[at] = np.maximum(certain[at], readable)
            rare_of_whole[at] = np.where(readable == size, own_rare, rare_of_whole[at])
    # Two statistics may show the same cells, so their sum is only a bound.
    is_whole, readable = rare_of_whole >= 0, np.minimum(total, size)
    return pd.DataFrame(
        {
            "party": np.repeat(np.array(parties, dtype=object), len(columns)),
            "column": pd.Series([*columns] * len(parties), dtype=object),
            "readable": readable.ravel(),
            "rare": np.where(is_whole, rare_of_whole, np.minimum(rare, readable)).ravel(),
            "bound": (~is_whole & (doubtful | (total > certain))).ravel(),
        }
    )


def findings(exposure: pd.DataFrame, exposures: Sequence[Exposure], n_rows: int) -> list[str]:
    """A line for each kind of exposure, worst first: whole rows, rare values, other cells."""
    of_rows, of_rare_values, of_cells = [], [], []
    for party, own in exposure.groupby("party", sort=False):
        who = {"server": "The server", CLIENTS: "Each client"}.get(str(party), f'"{party}"')
        if whole := [entry for entry in exposures if entry.party == party and entry.rows]:
            rows = min(sum(entry.rows for entry in whole), n_rows or ALL)
            count = "every row" if rows >= (n_rows or ALL) else counted(rows, "whole row")
            steps = ", ".join(list(dict.fromkeys(entry.step for entry in whole))[:3])
            of_rows.append(f"{who} may be able to read {_up_to(rows > 1)}{count}, from {steps}.")
        if own["rare"].any():
            value = f"whose value fewer than {RARE} rows hold"
            of_rare_values.append(f"{who} can read {_cells(own, 'rare', value)}")
        if own["readable"].sum() > own["rare"].sum():
            among = f"of {n_rows * len(own):,}" if n_rows else "in all"
            of_cells.append(f"{who} can read {_cells(own, 'readable', among)}")
    return [*of_rows, *of_rare_values, *of_cells]


def _cells(exposure: pd.DataFrame, measure: str, what: str) -> str:
    held = exposure[exposure[measure] > 0].sort_values(measure, ascending=False, kind="stable")
    worst = zip(held["column"][:3], held[measure][:3], strict=True)
    places = ", ".join(f"{count:,} in {quoted([column]):.60}" for column, count in worst)
    more = f", and more in {counted(len(held) - 3, 'other column')}" if len(held) > 3 else ""
    count = counted(held[measure].sum(), "cell")
    return f"{_up_to(held['bound'].any())}{count} {what}: {places}{more}."


def _up_to(is_bound: bool) -> str:
    return "up to " if is_bound else ""
