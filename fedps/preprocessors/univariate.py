"""SelectKBest and SelectPercentile, from how much of each column's variation goes with y."""

import warnings
from typing import Any

import numpy as np
from scipy import special
from sklearn.feature_selection import SelectKBest, SelectPercentile, chi2, f_classif, f_regression

from fedps.core.results import Variation
from fedps.core.table import Table
from fedps.dp.domains import selected
from fedps.dp.statistic import statistic
from fedps.dp.variation import noisy_class_variation, noisy_linear_variation
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.registry import Parameters, fits
from fedps.statistics.categories.labels import single_target
from fedps.statistics.linear.variation import exact_class_variation, exact_linear_variation

Scores = tuple[np.ndarray, np.ndarray]

# Each column's sums of squares between and within the classes of y. The latter need `spread`.
_class_variation = statistic(exact_class_variation, noisy_class_variation)
# The same, along and around the column's straight line on y.
_linear_variation = statistic(exact_linear_variation, noisy_linear_variation)


class NonNegative(Derivation, tag="fedps/non-negative"):
    is_check = True

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        negative = np.flatnonzero((rows.complete_numbers() < 0).sum(axis=0))
        if len(negative):
            problem = "it has a negative value, which chi2 does not take. Use f_classif."
            raise rows.error(int(negative[0]), problem)
        return rows


def _f_test(found: Variation) -> Scores:
    with np.errstate(all="ignore"):
        scores = (found.explained / found.explained_df) / (found.residual / found.residual_df)
    return scores, special.fdtrc(found.explained_df, found.residual_df, scores)


def _f_classif(table: Table) -> Steps[Scores]:
    found = yield from _class_variation(table)
    constant = np.flatnonzero(found.explained + found.residual == 0)
    if len(constant):
        warnings.warn(f"{table.step}: the features {constant} are constant.", stacklevel=2)
    return _f_test(found)


def _f_regression(table: Table) -> Steps[Scores]:
    scores, pvalues = _f_test((yield from _linear_variation(table)))
    return np.nan_to_num(scores), np.where(np.isnan(scores), 1.0, pvalues)


def _chi2(table: Table) -> Steps[Scores]:
    table.check(NonNegative())
    found = yield from _class_variation(table, spread=False)
    # A class's expected sum is its count times the mean, so Pearson's sum reduces to this.
    with np.errstate(all="ignore"):
        is_defined = (found.mean > 0) & (found.explained_df > 0)
        scores = np.where(is_defined, found.explained / found.mean, np.nan)
    return scores, special.chdtrc(found.explained_df, scores)


_SCORES = {f_classif: _f_classif, f_regression: _f_regression, chi2: _chi2}


def _check(selector: Any) -> None:
    if not any(selector.score_func is known for known in _SCORES):
        name = getattr(selector.score_func, "__name__", type(selector.score_func).__name__)
        raise ValueError(
            f"{type(selector).__name__}(score_func={name}) would need the pooled rows. Use "
            f"scikit-learn's f_classif, f_regression or chi2."
        )


@fits(
    SelectKBest,
    disclosure="guarded sums",
    check=_check,
    needs_target=True,
    row_wise=True,
    domain=selected,
    function_options=("score_func",),
)
@fits(
    SelectPercentile,
    disclosure="guarded sums",
    check=_check,
    needs_target=True,
    row_wise=True,
    domain=selected,
    function_options=("score_func",),
)
def fit_selector(selector: Any, table: Table) -> Steps[Parameters]:
    if single_target(table).schema.sparse:
        raise ValueError(f"{table.step} does not take a sparse y. Make it dense first.")
    k = selector.get_params().get("k", "all")
    if k != "all" and k > table.width:
        message = f"{table.step} keeps all {table.width} features, since k={k} is greater"
        warnings.warn(message, stacklevel=2)
    scores, pvalues = yield from _SCORES[selector.score_func](table)
    if table.planning:
        # Ties would narrow a percentile's output.
        scores = np.arange(float(table.width))
    return {"scores_": scores, "pvalues_": pvalues}
