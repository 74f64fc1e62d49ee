"""Entering in the ledger the input cells that a statistic's exact totals show."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedps.core.lineage import ANY, State
from fedps.core.results import Moments
from fedps.core.table import Table
from fedps.exposure.ledger import DisclosureWarning
from fedps.protocol.disclosures import ALL, CLIENTS, RARE, Exposure
from fedps.protocol.messages import SERVER
from fedps.registry import declaration_of, steps_in

EVERYONE = (SERVER, CLIENTS)

SEEN_IN_TRAINING = {
    SERVER: "from the totals of successive steps together, more than one Gram sum shows: possibly "
    "whole rows with their labels, above all those of a rare category",
    "all clients": "the weights at every step, which show much of each step's total",
}


def note_cells(
    table: Table, readable: Any, rare: Any, bound: bool = False, party: str = SERVER, rows: int = 0
) -> None:
    """`readable` and `rare` are counts for each of the table's columns, or one for them all."""
    ledger, lineage = table.context.server.ledger, table.lineage
    counts = np.array([np.broadcast_to(c, table.width) for c in (readable, rare)], dtype=np.int64)
    counts[:, lineage.states >= State.BLURRED] = 0
    if table.noisy or not (counts.any() or rows):
        return
    own = lineage.origins >= 0
    summed = [np.bincount(lineage.origins[own], c[own], len(ledger.columns)) for c in counts]
    by_input = np.array(summed) + counts[:, lineage.origins == ANY].sum(axis=1, keepdims=True)
    readable, rare = np.minimum(by_input, ALL).astype(np.int64)
    columns = np.flatnonzero(readable)
    # A recoded column may hold values that were never in the input, such as imputed ones.
    bound = bound or bool(lineage.states[counts[0] > 0].any())
    exposure = Exposure(party, table.step, columns, readable[columns], rare[columns], bound, rows)
    if not table.context.server.is_active:
        ledger.readings.append(exposure)
    elif party == SERVER:
        ledger.readings += [exposure, replace(exposure, party=CLIENTS)]


def note_counts(table: Table, columns: Sequence[Any], party: str = SERVER) -> None:
    """For values that are known with their counts, given for each column.

    Clients are told the values and not the counts, so they can point to one cell for each.
    """
    counts = [np.fromiter(column, np.int64) for column in columns]
    cells = [own if party == SERVER else np.sign(own) for own in counts]
    rare = [own[count < RARE].sum() for own, count in zip(cells, counts, strict=True)]
    note_cells(table, [own.sum() for own in cells], rare, party=party)


def note_rows(table: Table, count: int, with_target: bool, parties: Sequence[str]) -> None:
    """For at most `count` whole rows."""
    if not count:
        return
    for party in parties:
        note_cells(table, count, count, True, party, rows=count)
        if with_target:
            note_cells(table.target(), count, count, True, party)


def note_training(table: Table) -> None:
    for party, learned in SEEN_IN_TRAINING.items():
        table.disclose(party, learned)
    note_rows(table, ALL, True, EVERYONE)


def note_size(table: Table, n_rows: Any) -> None:
    if not table.noisy:
        ledger = table.context.server.ledger
        ledger.n_rows = max(ledger.n_rows, int(n_rows))


def note_moments(table: Table, parts: Sequence[Moments], has_squares: bool = True) -> np.ndarray:
    """A count, a mean and a variance give every cell of two rows, a constant or an indicator.

    Under Plain, `parts` has each client's own. Otherwise it has the pooled ones. Gives the number
    of rows that each column singles out.
    """
    readable, rare, lone = np.zeros((3, table.width))
    for moments in parts:
        n = moments.count
        minority = _minority(moments) if has_squares else np.zeros(table.width)
        is_read = minority > 0
        if has_squares:
            is_read |= (moments.variance == 0) & ~np.isnan(moments.mean)
        if table.weighted:
            readable[is_read] += ALL
            rare[is_read] += ALL
        else:
            is_read |= n <= (2 if has_squares else 1)
            sizes = np.array([minority, n - minority])
            readable += np.where(is_read, np.rint(n), 0)
            rare += np.where(is_read & (sizes < RARE), sizes, 0).sum(axis=0)
        lone += (minority == 1) & (n > 2)
    if len(parts) == 1:
        for j in np.flatnonzero(lone).tolist():
            note_small_groups(table, j, [1])
    if not table.weighted:
        note_size(table, sum(moments.count for moments in parts).max(initial=0))  # type: ignore[union-attr]
    note_cells(table, readable, rare, bound=table.weighted or len(parts) > 1)
    return lone


def _minority(moments: Moments) -> np.ndarray:
    """For a column of 0 and 1, or of zeros and one other cell, the rarer value's count. Else 0."""
    n, mean, variance = moments.count, moments.mean, moments.variance
    with np.errstate(all="ignore"):
        is_indicator = np.abs(variance - mean * (1 - mean)) <= 1e-12 * variance
        is_lone = np.abs(variance - mean * mean * (n - 1)) <= 1e-12 * variance
        smaller = np.maximum(np.rint(n * np.minimum(mean, 1 - mean)), 1)
    varies = (variance > 0) & np.isfinite(variance)
    return np.where(varies & is_indicator, smaller, varies & is_lone)


def note_small_groups(table: Table, column: int, sizes: Sequence[int]) -> None:
    """For sets of rows that indicators made from this column will single out."""
    groups, origin = table.context.small_groups, int(table.lineage.origins[column])
    leasts = [
        RARE,
        *(declaration_of(step).least_group for step in steps_in(table.context.job.recipe)),
    ]
    small = [n for n in sizes if 0 < n < max(table.context.min_count, *leasts)]
    if origin >= 0 and small:
        # A later step finds again those of an encoder, one column at a time.
        known = groups.setdefault(origin, small)
        known += [size for size in small if size not in known]


def warn(table: Table, problem: str) -> None:
    warnings.warn(f"{table.step}: {problem}", DisclosureWarning, stacklevel=3)
