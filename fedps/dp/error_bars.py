"""Telling the user how far noise may have moved a statistic. It all follows from noisy totals."""

import warnings

import numpy as np

from fedps.dp.measurement import MeasuredTable, NoiseWarning
from fedps.protocol.disclosures import ErrorBars

# Noise stays within this many deviations 19 times in 20.
Z95 = 1.96


def record(
    table: MeasuredTable,
    statistic: str,
    estimate: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    level: np.ndarray | float = np.nan,
) -> None:
    """Enter an error bar for each column in the ledger, widened to hold its estimate."""
    if table.noisy_fit.is_dry_run:
        return
    ends = np.minimum(low, estimate), np.maximum(high, estimate)
    bars = ErrorBars(
        table.step, statistic, table.labels, estimate.copy(), *ends, level, table.step_class
    )
    table.context.server.ledger.error_bars.append(bars)


def warn_of_noise(table: MeasuredTable, statistics: str, is_lost: np.ndarray) -> None:
    if labels := [table.labels[j] for j in np.flatnonzero(is_lost)]:
        problem = (
            f"noise outweighs the signal in the {statistics}. See ledger.errors(). Tighten the "
            f"bounds, fit fewer columns, or give the step more budget."
        )
        warnings.warn(NoiseWarning(table.step, labels, problem), stacklevel=2)
