"""IterativeImputer across clients: a Gram for each regression, and a sum for its predictions."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import BayesianRidge

from fedps.core.results import Gram
from fedps.models.ridge import solve_ridge
from fedps.preprocessors.imputers.chained import Chain, Visit, run_chain
from fedps.preprocessors.imputers.iterative import column_limits
from fedps.protocol.disclosures import Disclosure
from fedps.protocol.messages import SERVER
from fedps.protocol.steps import Ask, Steps, done, together
from fedps.sklearn_compat.models import IterativeImputer
from fedps.storage.documents import dumps
from fedps.vertical import totals
from fedps.vertical.across import fits_across
from fedps.vertical.columns import Columns, Learned, chunks, new_tag, places_of
from fedps.vertical.gram import pooled_gram
from fedps.vertical.imputation import (
    Address,
    CountGaps,
    FilledColumns,
    FilledProducts,
    FitInitialValues,
    Imputations,
    Movement,
    ShowGaps,
    ShowMovement,
    StartImputation,
    WithinTolerance,
    gaps_tag,
)
from fedps.vertical.linear import OWN_COEFFICIENTS, KeepShare, Model, window_for
from fedps.vertical.sharing import share
from privacy import ProtocolError


def _check(step: Any, name: str) -> None:
    if not step.sample_posterior:
        return
    limits = [limit for limit in (step.min_value, step.max_value) if limit is not None]
    if any(np.isfinite(limit).any() for limit in limits):
        raise ValueError(
            f"{name} cannot draw within min_value and max_value: that needs each row's "
            f"predictive variance, which is no sum over clients. Drop the limits or "
            f"sample_posterior."
        )


@fits_across(
    IterativeImputer,
    shows="which cells are missing, and predictions from other clients' columns",
    needs_products=True,
    check=_check,
)
def fit_iterative(imputer: Any, table: Columns) -> Steps[Learned]:
    owners = table.owners
    assert owners is not None
    limits = column_limits(imputer, len(owners))
    yield from table.tell(FitInitialValues(table.path, dumps(imputer, table.path)))
    n_rows, missing = yield from _start(table, owners)
    empty = missing == n_rows
    kept = np.flatnonzero(~empty | imputer.keep_empty_features)
    if not (limits[0, kept] < limits[1, kept]).all():
        raise ValueError(f"{table.step} has min_value >= max_value for some column")
    addresses = [(owners[j], owners[:j].count(owners[j])) for j in kept]
    plan = _Plan(owners, kept, empty[kept], addresses, limits[:, kept])
    chain = Chain([], 0)
    if imputer.max_iter and len(kept) > 1:
        table.disclose(SERVER, _DIFFERENCES)
        table.disclose("all clients", f"in each regression, {OWN_COEFFICIENTS}")
        counts = np.where(empty, 0, missing)[kept]
        workspace = _Columnwise(table, plan, imputer.estimator or BayesianRidge(), n_rows, counts)
        tolerance = None if imputer.sample_posterior else imputer.tol
        if imputer.sample_posterior:
            table.disclose("all clients", _POSTERIOR)
        chain = yield from run_chain(imputer, workspace, counts, tolerance)
    output = partial(done, table.derive(FilledColumns(table.path)))
    return Learned({"transform": partial(_replay, plan, chain, itertools.count(1))}, output)


_POSTERIOR = (
    "their own rows of a root of each posterior covariance, and their own columns' residual "
    "deviations"
)
_DIFFERENCES = (
    "each regression; and by subtracting totals, the products over the rows that have one of two "
    "columns but not the other, which can be a single row"
)


@dataclass(frozen=True)
class _Plan:
    """`owners` is for the input's columns. The rest is for those that are `kept`."""

    owners: tuple[str, ...]
    kept: np.ndarray
    empty: np.ndarray
    addresses: list[Address]
    limits: np.ndarray

    def own(self, client: str, columns: Sequence[int]) -> list[int]:
        return [self.addresses[j][1] for j in columns if self.addresses[j][0] == client]


def _start(table: Columns, owners: tuple[str, ...]) -> Steps[tuple[int, np.ndarray]]:
    """The number of rows, and of each column's gaps."""
    table.disclose(SERVER, "the number of gaps in each column")
    table.disclose("all clients", "which cells of each other's columns are missing")
    yield from table.tell(StartImputation(table.path))
    tag = gaps_tag(table.path)
    n_rows, counts, _ = yield from together(
        table.count_rows(),
        table.ask(CountGaps(table.path), list[int]),
        share(table, tag, dict.fromkeys(table.clients, ShowGaps(tag, table.path))),
    )
    missing = np.zeros(len(owners), dtype=np.int64)
    for name, own in counts.items():
        if len(own) != owners.count(name):
            raise ProtocolError(f'client "{name}" counted the gaps of {len(own)} columns')
        missing[places_of(name, owners)] = own
    return n_rows, missing


def _replay(plan: _Plan, chain: Chain, uses: Iterator[int], table: Columns) -> Steps[Columns]:
    use = next(uses)
    if not chain.links:
        yield from table.tell(StartImputation(table.path))
        return table.derive(FilledColumns(table.path))
    n_rows, missing = yield from _start(table, plan.owners)
    counts = np.where(plan.empty, 0, missing[plan.kept])
    # scikit-learn gives a table of nothing but gaps its initial values.
    if not (counts == n_rows).all():
        for visit, model in chain.links:
            yield from _refill(table, plan, visit, model, counts[visit.column], use)
    return table.derive(FilledColumns(table.path))


def _refill(
    table: Columns, plan: _Plan, visit: Visit, model: Model, count: int, use: int = 0
) -> Steps[None]:
    """Each `use` of a fit draws anew from the posterior."""
    owner, position = plan.addresses[visit.column]
    low, high = plan.limits[:, visit.column]
    seed = None if visit.seed is None else [visit.seed, use]
    for span in chunks(count, totals.MAX_SLOTS // totals.LIMBS):
        query = Imputations(new_tag(), owner, *span, model, table.path, position, low, high, seed)
        yield from totals.add_up(table, query)


def _root(covariance: np.ndarray) -> np.ndarray:
    # Scaling to correlations first keeps the directions of columns with small coefficients.
    scale = np.sqrt(np.diag(covariance))
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    return scale[:, None] * (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T


@dataclass
class _Columnwise:
    """The workspace of the vertical layout."""

    table: Columns
    plan: _Plan
    ridge: BayesianRidge
    n_rows: int
    missing: np.ndarray
    tops: list[int] = field(default_factory=list)

    def correlations(self) -> Steps[np.ndarray]:
        everything = range(len(self.missing))
        gram = yield from self._gram(new_tag(), everything, rows_of=None, with_means=False)
        return gram.correlations()

    def regress(self, visits: Sequence[Visit]) -> Steps[list[Model]]:
        # All complete columns are regressed over the same rows, so they share a Gram.
        groups: dict[int | None, list[Visit]] = {}
        for visit in visits:
            rows_of = visit.column if self.missing[visit.column] else None
            groups.setdefault(rows_of, []).append(visit)
        solved = yield from together(*(self._solve(*group) for group in groups.items()))
        models = {visit: model for group in solved for visit, model in group.items()}
        return [models[visit] for visit in visits]

    def _solve(self, rows_of: int | None, visits: list[Visit]) -> Steps[dict[Visit, Model]]:
        plan = self.plan
        tag = new_tag()
        columns = sorted({j for visit in visits for j in (*visit.neighbours, visit.column)})
        gram = yield from self._gram(tag, columns, rows_of, not self.ridge.fit_intercept)
        models = {}
        for visit in visits:
            chosen = gram.select(np.searchsorted(columns, [*visit.neighbours, visit.column]))
            solved = solve_ridge(self.ridge, chosen)
            models[visit] = model = Model(new_tag(), window_for(chosen))
            owners = [plan.addresses[j][0] for j in visit.neighbours]
            root = None if visit.seed is None else _root(solved["sigma_"])
            # Only the client that draws the residuals needs their deviation.
            drawer = None if visit.seed is None else plan.addresses[visit.column][0]
            tasks = {
                name: KeepShare(
                    model=model.tag,
                    gram=tag,
                    offered=plan.own(name, columns),
                    columns=plan.own(name, visit.neighbours),
                    coef=solved["coef_"][places_of(name, owners)],
                    target=next(iter(plan.own(name, [visit.column])), None),
                    root=None if root is None else root[places_of(name, owners)],
                    noise=float(solved["alpha_"] ** -0.5) if name == drawer else 0.0,
                )
                for name in self.table.clients
            }
            yield from self.table.tell(tasks)
        return models

    def _gram(
        self, tag: str, columns: Sequence[int], rows_of: int | None, with_means: bool
    ) -> Steps[Gram]:
        plan, path = self.plan, self.table.path
        observed = None
        n_rows = self.n_rows
        if rows_of is not None:
            observed = plan.addresses[rows_of]
            n_rows -= int(self.missing[rows_of])
        client_tasks = {
            name: FilledProducts(tag, with_means, path, plan.own(name, columns), observed)
            for name in self.table.clients
        }
        return pooled_gram(
            self.table, [plan.addresses[j][0] for j in columns], n_rows, client_tasks
        )

    def refill(self, visit: Visit, model: Model, opens_sweep: bool) -> Steps[None]:
        self.tops.append(model.top)
        return _refill(self.table, self.plan, visit, model, self.missing[visit.column])

    def has_settled(self, tolerance: float) -> Steps[bool]:
        """`tolerance` is relative to the largest value, which no party needs to learn."""
        table = self.table
        tag = new_tag()
        top = max(self.tops)
        judge = self.plan.addresses[int(self.missing.argmax())][0]
        for span in chunks(self.n_rows, totals.MAX_SLOTS // totals.LIMBS):
            yield from totals.add_up(table, Movement(new_tag(), judge, *span, table.path, top))
        table.disclose("all clients", "the most that any row's guesses moved in each sweep")
        yield from share(table, tag, {judge: ShowMovement(tag, table.path)})
        note = Disclosure(SERVER, WithinTolerance.reveals, table.step, table.names or ())
        (raised,) = yield [Ask(table.view, WithinTolerance(tag, table.path, tolerance), note)]
        return bool(raised[0])
