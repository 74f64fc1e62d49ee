"""How each step of a recipe is fitted when clients hold columns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from fedps.core.walk import Fitted, in_turn, named
from fedps.protocol.steps import Steps
from fedps.registry import declaration_of
from fedps.vertical import iterative, knn, normalizer, ridge  # noqa: F401 (they declare themselves)
from fedps.vertical.across import across_of
from fedps.vertical.branches import fit_branches
from fedps.vertical.checks import check_across, check_reach
from fedps.vertical.columns import PASSTHROUGH, Apply, Columns, Learned
from fedps.vertical.local_steps import fit_locally, is_per_column


def fit_step(step: Any, table: Columns) -> Steps[Fitted]:
    """Its `estimator` is what was `Learned`."""
    table = named(step, table)
    learned = yield from _fit(step, table)
    methods = {key: partial(_at, table.path, table.step, f) for key, f in learned.methods.items()}
    return Fitted(Learned(methods), learned.output or partial(_output, methods, table))


def _output(methods: dict[str, Any], table: Columns) -> Steps[Columns]:
    return methods["transform"](table)


def _at(path: str, step: str, apply: Apply, table: Columns) -> Steps[Columns]:
    return apply(replace(table, path=path, step=step))


def _fit(step: Any, table: Columns) -> Steps[Learned]:
    if isinstance(step, Pipeline):
        return (yield from _fit_pipeline(step, table))
    if isinstance(step, ColumnTransformer):
        return (yield from fit_branches(step, table, fit_step))
    if is_per_column(step) or declaration_of(step).reads_labels:
        return (yield from fit_locally(step, table))
    table = replace(table, owners=(yield from table.find_owners()))
    holders = sorted(set(table.owners or ()))
    check_reach(step, table.step, holders, table.target)
    across = across_of(step)
    # The client with y may not be the one with the columns.
    if across is None or (len(holders) < 2 and not declaration_of(step).needs_target):
        return (yield from fit_locally(step, table))
    if not holders:
        raise ValueError(f"{table.step} has no columns to fit")
    check_across(step, table.context.job, table.context.mechanism)
    return (yield from across.fit(step, table))


def _fit_pipeline(pipeline: Pipeline, table: Columns) -> Steps[Learned]:
    fitted = yield from in_turn(pipeline, table, fit_step)
    *steps, last = list(fitted.estimator.values()) or [PASSTHROUGH]
    before = [step.methods["transform"] for step in steps]
    methods = {name: partial(_in_turn, [*before, own]) for name, own in last.methods.items()}
    return Learned(methods, fitted.output)


def _in_turn(steps: Sequence[Apply], table: Columns) -> Steps[Columns]:
    for apply in steps:
        table = yield from apply(table)
    return table
