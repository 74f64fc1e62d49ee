"""A model's metrics under DP. Its predictions meet only queries that clip for themselves."""

import warnings
from dataclasses import replace

import numpy as np

from fedps.core.job import Job
from fedps.core.table import Table
from fedps.dp.budget import Accounts, whole_and_left
from fedps.dp.domains import between
from fedps.dp.measurement import MeasuredTable
from fedps.dp.ranges import histograms
from fedps.protocol.steps import Steps, together
from fedps.statistics import scores
from fedps.statistics.categories.lenient_names import names_of
from privacy import BudgetExceeded, Mechanism, NoisyMechanism

# A class whose count is within this many standard deviations of 0 may have no rows.
_FLOOR = 3
_MOST_BINS = 64


def check_left(job: Job, mechanism: Mechanism, accounts: Accounts) -> None:
    if isinstance(mechanism, NoisyMechanism) and not whole_and_left(mechanism, accounts)[1]:
        advice = (
            "earlier scores spent the budget for new rows. Give each score a budget_share."
            if job.new_rows
            else "the clients' own rows have paid for earlier fits or scores. Leave some over, as "
            "with fit(..., budget_share=0.9), or pass other people's rows as parts."
        )
        raise BudgetExceeded(f"nothing is left of ε = {mechanism.epsilon:g} to score: {advice}")


def noisy_score(table: MeasuredTable, metric: str, classes: np.ndarray) -> Steps[float]:
    if metric in ("rmse", "r2"):
        target = table.target()
        low, high = yield from target.bounds()
        errors = scores.compared(table, scores.Errors(), "error", table.width)
        errors = _within(errors, low - high, high - low)
        return (yield from scores.regression_score(errors, target, metric))
    (names,) = names_of([classes])
    if metric == "log_loss":
        losses = scores.compared(table, scores.LogLosses(names), "log loss")
        most = -np.log([scores.LEAST_PROBABILITY])
        return float((yield from _within(losses, 0 * most, most).means())[0])
    if metric == "auc":
        return (yield from _auc(table, names))
    groups = 1 if metric == "accuracy" else len(names)
    label = "is right" if groups == 1 else "class, and if it is right"
    grades = scores.compared(table, scores.Graded(names, groups > 1), label)
    # The last bin takes the labels that the model does not know.
    (counts,), sigma = yield from _counts(grades, [np.arange(2 * groups + 2) - 0.5])
    wrong, right = counts[:-1].reshape(-1, 2).T
    n_rows = wrong + right
    floor = max(_FLOOR * np.sqrt(2) * sigma, 0.5)
    return _mean_share(right, n_rows, n_rows > floor, table)


def _auc(table: MeasuredTable, classes: tuple[bytes, ...]) -> Steps[float]:
    """From counts between noisy quantiles. Each bin adds noise, so few rows get few bins."""
    columns = [1] if len(classes) == 2 else list(range(len(classes)))
    everyone = _within(table.select(columns), np.zeros(len(columns)), np.ones(len(columns)))
    cuts, n_rows = yield from together(
        everyone.quantiles(np.arange(1, _MOST_BINS) / _MOST_BINS), everyone.row_count()
    )
    rho = table.allocation("counts", 6 * len(columns))
    wanted = 1.5 * (n_rows * np.sqrt(2 * rho / len(columns))) ** 0.4
    stride = _MOST_BINS >> int(np.clip(np.round(np.log2(wanted)), 2, np.log2(_MOST_BINS)))
    edges = [np.r_[0, own, 1.5, own + 2, 3] for own in cuts[stride - 1 :: stride].T]
    marked = scores.compared(table, scores.Marked(classes, 2, 0), "probability", table.width)
    counts, sigma = yield from _counts(marked.select(columns), edges, rho)
    zeros, ones = np.hsplit(np.array(counts), 2)
    in_order = scores.pairs_in_order(ones, zeros) + (ones * zeros).sum(axis=1) / 2
    sizes = np.array([ones.sum(axis=1), zeros.sum(axis=1)])
    is_clear = sizes.min(axis=0) > max(_FLOOR * np.sqrt(ones.shape[1]) * sigma, 0.5)
    return _mean_share(in_order, sizes.prod(axis=0), is_clear, table)


def _counts(
    table: Table, edges: list[np.ndarray], rho: float | None = None
) -> Steps[tuple[list[np.ndarray], float]]:
    assert isinstance(table, MeasuredTable)
    return histograms(table, edges, table.allocation("counts", 1) if rho is None else rho)


def _mean_share(part: np.ndarray, whole: np.ndarray, is_clear: np.ndarray, table: Table) -> float:
    if not is_clear.all():
        effect = "some classes, which are left out" if is_clear.any() else "the result"
        warnings.warn(
            f"{table.step}: with so few rows, noise hides {effect}. Score more rows, or give the "
            f"score more budget.",
            stacklevel=2,
        )
    shares = np.clip(part / np.maximum(whole, 1), 0, 1)
    return float(shares[is_clear].mean() if is_clear.any() else shares.mean())


def _within(table: Table, low: np.ndarray, high: np.ndarray) -> Table:
    assert isinstance(table, MeasuredTable)
    return replace(table, domains=tuple(map(between, low, high)))
