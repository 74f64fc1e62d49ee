"""IterativeImputer, from one round of Gram sums for each column with gaps in each sweep.

`fit_transform` and later steps use the values that the fit imputed. `transform` replays the
regressions, and draws again under `sample_posterior`. `verbose` prints nothing during the fit.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import BayesianRidge

from fedps.core.lineage import ANY, Lineage
from fedps.core.results import Excerpt, Moments
from fedps.core.steps import Outcome, fit_step
from fedps.core.table import Table
from fedps.dp.measurement import MeasuredTable
from fedps.dp.statistic import statistic
from fedps.exposure.guard.checks import guard_gaps
from fedps.exposure.noting import note_rows
from fedps.models.ridge import solve_ridge
from fedps.preprocessors.imputers.chained import Chain, Visit, run_chain
from fedps.protocol.messages import SERVER
from fedps.protocol.schema import Schema, quoted
from fedps.protocol.steps import Steps, done, together
from fedps.registry import Parameters, fits, output_schema, set_attributes
from fedps.sklearn_compat import models as _sklearn_models
from fedps.sklearn_compat import private as _sklearn
from fedps.sklearn_compat.models import IterativeImputer
from fedps.statistics.categories.missing import OnlyMarked, blanked, missing_names
from fedps.statistics.linear.gram import check_width
from fedps.statistics.linear.imputation import (
    ByGap,
    Completed,
    Filled,
    Posterior,
    Refilled,
    RowMagnitudes,
    has_settled,
)
from fedps.statistics.moments.columns import missing_counts


def _check(imputer: IterativeImputer) -> None:
    if imputer.estimator is not None:
        if type(imputer.estimator) is not BayesianRidge:
            raise ValueError(
                f"IterativeImputer cannot use {type(imputer.estimator).__name__}: only "
                f"BayesianRidge is fitted from sums. Pass one, or leave estimator as None."
            )
        _sklearn.validate_options(imputer.estimator)
    if not isinstance(imputer.missing_values, Real):
        raise ValueError(
            f"IterativeImputer needs missing_values to be a number or NaN, not "
            f"{imputer.missing_values!r}. NaN also matches None and pandas' NA."
        )
    fill = imputer.fill_value
    is_used = imputer.initial_strategy == "constant" and fill is not None
    if is_used and not (isinstance(fill, Real) and np.isfinite(float(fill))):
        raise ValueError(f"IterativeImputer needs a finite number as fill_value, not {fill!r}")


def _build(imputer: IterativeImputer, parameters: Parameters) -> None:
    schema, empty = Schema.from_attributes(parameters), parameters["empty"]
    observed = 1.0 if imputer.missing_values == 0 else 0.0
    stand_in = np.full((2, schema.width), observed)
    stand_in[1, parameters["indicated"]] = stand_in[:, empty] = imputer.missing_values
    # With no sweeps, scikit-learn sets up the initial imputer and the indicator and stops.
    max_iter, imputer.max_iter = imputer.max_iter, 0
    with warnings.catch_warnings(action="ignore"):
        imputer.fit(schema.wrap(stand_in))
    imputer.max_iter = max_iter
    imputer.initial_imputer_.statistics_[~empty] = parameters["initial"][~empty]
    imputer.imputation_sequence_ = [_sklearn_models.link(*link) for link in parameters["links"]]
    imputer.n_iter_ = parameters["n_iter_"]
    if imputer.n_iter_:
        imputer.n_features_with_missing_ = len(parameters["links"]) // imputer.n_iter_
        _sklearn_models.set_limits(imputer, *parameters["limits"])


def _extract(imputer: IterativeImputer) -> Parameters:
    empty, indicator = _sklearn_models.empty_columns(imputer), imputer.indicator_
    return Schema.from_attributes(vars(imputer)).attributes() | {
        "empty": empty,
        "initial": np.where(empty, 0, imputer.initial_imputer_.statistics_).astype(np.float64),
        "indicated": [] if indicator is None else indicator.features_.tolist(),
        "links": [[int(j), neighbours, m] for j, neighbours, m in imputer.imputation_sequence_],
        "limits": _sklearn_models.limits(imputer) if imputer.n_iter_ else None,
        "n_iter_": imputer.n_iter_,
    }


def _noisy_missing_counts(table: MeasuredTable) -> Steps[tuple[Moments, np.ndarray]]:
    # Noisy counts can rank the columns, but never show that one is complete.
    moments = yield from table.moments()
    return moments, moments.count.max() - moments.count + 1


# `moments()`, and each column's number of NaN.
_missing_counts = statistic(missing_counts, _noisy_missing_counts)


# It counts as cross-fitted since `transform` would draw again, and skips parts that are all gaps.
@fits(
    IterativeImputer,
    disclosure="guarded sums",
    check=_check,
    build=_build,
    extract=_extract,
    cross_fits=True,
    shows_extremes=lambda imputer: (
        imputer.tol and imputer.max_iter and not imputer.sample_posterior
    ),
)
def fit_iterative_imputer(imputer: IterativeImputer, table: Table) -> Steps[Outcome]:
    if table.schema.sparse:
        raise ValueError(f"{table.step} does not take sparse input. Make it dense first.")
    check_width(table, table.width)
    limits = column_limits(imputer, table.width)
    marked = blanked(table, imputer.missing_values)
    if marked is not table:
        table.check(OnlyMarked(missing_names(imputer.missing_values)))
    bounds = yield from marked.bounds()
    # A privacy budget is split over a number of sweeps that is known beforehand.
    tests_convergence = not imputer.sample_posterior and not table.noisy
    needs_largest = tests_convergence and imputer.tol and imputer.max_iter
    (moments, missing), initial, largest = yield from together(
        _missing_counts(marked),
        _initial_values(imputer, marked),
        _largest_magnitude(marked) if needs_largest else done(0.0),
    )
    empty = moments.count == 0
    initial = np.nan_to_num(moments.mean if initial is None else initial)
    kept = np.flatnonzero(~empty | imputer.keep_empty_features)
    if crossed := [table.labels[j] for j in kept if not limits[0, j] < limits[1, j]]:
        raise ValueError(f"{table.step} has min_value >= max_value for column {quoted(crossed)}")
    # Under DP, noise must not carry a guess out of its column's bounds.
    narrowed = np.clip(bounds, *limits)
    limits = np.where(narrowed[0] < narrowed[1], narrowed, limits)
    start = Filled(initial[kept], imputer.sample_posterior)
    workspace = _Rowwise(
        marked.select(kept.tolist()).derive(start),
        imputer.estimator or BayesianRidge(),
        Moments(*(field[kept] for field in vars(moments).values())),
        limits[:, kept],
        has_missing=((missing > 0) & ~empty)[kept],
    )
    chain = Chain([], 0)
    if imputer.max_iter and len(kept) > 1:
        if not table.noisy:
            table.disclose("server", _DIFFERENCES)
        counts = np.where(empty, 0, missing)[kept]
        yield from _guard(marked.select(kept.tolist()), workspace.table, counts)
        largest = np.abs(initial[kept][empty[kept]]).max(initial=largest)
        tolerance = imputer.tol * largest if tests_convergence else None
        chain = yield from run_chain(imputer, workspace, counts, tolerance)
    indicated = np.flatnonzero(missing > 0).tolist() if imputer.add_indicator else []
    parameters = {
        "empty": empty,
        "initial": initial,
        "indicated": indicated,
        "links": [(v.column, np.array(v.neighbours), model) for v, model in chain.links],
        "limits": limits[:, kept],
        "n_iter_": chain.sweeps,
    }

    def output(fitted: IterativeImputer) -> Steps[Table]:
        schema = output_schema(fitted, table.schema)
        completed = Completed(tuple(indicated), schema)
        return done(table.derive(completed, schema, others=[marked, workspace.table]))

    return Outcome(parameters, output)


_DIFFERENCES = (
    "the sums over the rows that have one of two columns but not the other, by subtracting "
    "totals; successive totals can differ by one whole row, or by all the rows of a client that "
    "alone lacks a column"
)


def column_limits(imputer: IterativeImputer, width: int) -> np.ndarray:
    """Each input column's `min_value` and `max_value`, as two rows."""
    limits = np.empty((2, width))
    for row, (name, default) in enumerate((("min_value", -np.inf), ("max_value", np.inf))):
        limit = default if getattr(imputer, name) is None else getattr(imputer, name)
        if np.shape(limit) not in ((), (width,)):
            raise ValueError(
                f"IterativeImputer's {name} must be one number or {width}, not {np.size(limit)}"
            )
        limits[row] = limit
    return limits


def _initial_values(imputer: IterativeImputer, table: Table) -> Steps[np.ndarray | None]:
    """None for the mean, which the moments give."""
    if imputer.initial_strategy == "mean":
        return None
    if imputer.initial_strategy == "constant":
        return np.full(table.width, float(imputer.fill_value or 0))
    simple = SimpleImputer(strategy=imputer.initial_strategy, keep_empty_features=True)
    return (yield from fit_step(simple, table)).estimator.statistics_.astype(np.float64)


def _largest_magnitude(table: Table) -> Steps[float]:
    """`tol` is relative to it. One derived column shows less than every column's extremes."""
    magnitudes = table.derive(RowMagnitudes(), Schema(1), ("each row's largest magnitude",))
    magnitudes = replace(magnitudes, _lineage=Lineage.of([ANY]))
    return float(np.nan_to_num((yield from magnitudes.max_abs())[0]))


def _guard(marked: Table, filled: Table, missing: np.ndarray) -> Steps[None]:
    """Totals with and without a column's missing rows differ by those rows."""
    if marked.noisy:
        return
    parts = {
        j: (filled.derive(ByGap(j, lack=False)), filled.derive(ByGap(j, lack=True)))
        for j in np.flatnonzero(missing).tolist()
    }
    yield from guard_gaps(marked, parts)
    note_rows(marked, int(missing.sum()), False, [SERVER])


def fitted_ridge(unfitted: BayesianRidge, parameters: dict[str, Any]) -> BayesianRidge:
    model = clone(unfitted)
    set_attributes(model, parameters)
    return model


@dataclass
class _Rowwise:
    """The workspace of the horizontal layout, in which each client refills its own rows."""

    table: Table
    ridge: BayesianRidge
    moments: Moments
    limits: np.ndarray
    has_missing: np.ndarray

    def correlations(self) -> Steps[np.ndarray]:
        everything = Excerpt(tuple(range(self.table.width)))
        return (yield from self.table.gram(everything, self.moments)).correlations()

    def regress(self, visits: Sequence[Visit]) -> Steps[list[BayesianRidge]]:
        # All complete columns are regressed over the same rows, so they share one set of sums.
        needed: dict[int | None, set[int]] = {}
        for visit in visits:
            needed.setdefault(self._rows_of(visit), set()).update(visit.neighbours, [visit.column])
        excerpts = [Excerpt(tuple(sorted(c)), observed=rows) for rows, c in needed.items()]
        grams = yield from together(*(self.table.gram(e, self.moments) for e in excerpts))
        sums = {e.observed: (e.columns, gram) for e, gram in zip(excerpts, grams, strict=True)}
        models = []
        for visit in visits:
            columns, gram = sums[self._rows_of(visit)]
            chosen = gram.select(np.searchsorted(columns, [*visit.neighbours, visit.column]))
            learned = solve_ridge(self.ridge, chosen, self.table.context.server)
            models.append(fitted_ridge(self.ridge, learned))
        return models

    def _rows_of(self, visit: Visit) -> int | None:
        return visit.column if self.has_missing[visit.column] else None

    def refill(self, visit: Visit, model: BayesianRidge, opens_sweep: bool) -> Steps[None]:
        posterior = None
        if visit.seed is not None:
            posterior = Posterior(model.X_offset_, model.sigma_, 1 / model.alpha_, visit.seed)
        low, high = self.limits[:, visit.column]
        refilled = Refilled(
            visit.column,
            visit.neighbours,
            model.coef_,
            model.intercept_,
            (low, high),
            opens_sweep,
            posterior,
        )
        self.table = self.table.derive(refilled)
        return done(None)

    def has_settled(self, tolerance: float) -> Steps[bool]:
        return done(False) if self.table.noisy else has_settled(self.table, tolerance)
