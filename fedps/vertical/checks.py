"""What the vertical layout refuses, as far as the recipe alone shows it."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.pipeline import Pipeline

from fedps.core.job import Job, require_disclosure
from fedps.protocol.schema import quoted
from fedps.registry import check_recipe, declaration_of, is_passive, steps_in
from fedps.vertical.across import across_of
from fedps.vertical.local_steps import is_one_to_one, is_per_column, per_column_options
from privacy import Mechanism


def check_vertical(
    job: Job, mechanism: Mechanism, holders: Sequence[str], target: str | None
) -> None:
    """`holders` are the clients that have columns, and `target` the one that has y."""
    check_recipe(job.recipe, job.weighted)
    for step in steps_in(job.recipe):
        declaration = declaration_of(step)
        if reason := declaration.not_vertical:
            raise ValueError(f"the vertical layout cannot fit {type(step).__name__}. {reason}")
        if (declaration.needs_target or declaration.reads_labels) and target is None:
            raise ValueError(f"{type(step).__name__} reads labels. Pass y={{client: labels}}.")
        for name, _, selection in getattr(step, "transformers", ()):
            if callable(selection) and not isinstance(selection, make_column_selector):
                raise ValueError(
                    f'the branch "{name}" selects with a function of the pooled table, which no '
                    f"party has. Use names, positions or make_column_selector."
                )
    if job.weighted:
        require_disclosure(
            "sample_weight", "each row's weight", job.allow_row_disclosure, mechanism
        )
    _check_step(job.recipe, job, mechanism, whole=True, placed=True)
    for step in takewhile(lambda s: not isinstance(s, ColumnTransformer), steps_in(job.recipe)):
        if not isinstance(step, Pipeline) and not declaration_of(step).reads_labels:
            check_reach(step, type(step).__name__, holders, target)


def _check_step(step: Any, job: Job, mechanism: Mechanism, whole: bool, placed: bool) -> bool:
    """Whether the server will know who has each column of the step's output, without asking.

    `placed` says the same of its input, and `whole` that no ColumnTransformer selected it.
    """
    if is_passive(step):
        return placed
    if isinstance(step, Pipeline):
        for _, child in step.steps:
            placed = _check_step(child, job, mechanism, whole, placed)
        return placed
    needs_places = not is_per_column(step) or bool(per_column_options(step))
    if isinstance(step, ColumnTransformer):
        by_client = [callable(selection) for _, _, selection in step.transformers]
        for (_, branch, _), hidden in zip(step.transformers, by_client, strict=True):
            _check_step(branch, job, mechanism, whole=False, placed=placed and not hidden)
        _check_step(
            step.remainder, job, mechanism, whole=False, placed=placed and not any(by_client)
        )
        needs_places = not all(by_client)
    elif (whole or mechanism.noisy) and across_of(step):
        check_across(step, job, mechanism)
    if mechanism.noisy and needs_places and not placed:
        raise ValueError(
            f"{type(step).__name__} needs to know how many columns an earlier step left at each "
            f"client. That depends on the data and has no noise, so differential privacy cannot "
            f"cover it. Put this step first, or fit the steps separately."
        )
    return placed and is_one_to_one(step)


def check_across(step: Any, job: Job, mechanism: Mechanism) -> None:
    name = f"{type(step).__name__} across clients"
    across = across_of(step)
    assert across is not None
    if across.shows:
        require_disclosure(name, across.shows, job.allow_row_disclosure, mechanism)
    if across.needs_products:
        if mechanism.noisy:
            raise ValueError(
                f"{name} needs products of different clients' columns. No one client can clip or "
                f"add noise to a row's share of those, and their traffic shows the row count, so "
                f"differential privacy cannot cover it."
            )
        if mechanism.inner_products is None:
            raise ValueError(
                f"{name} needs products of different clients' columns, and "
                f"{type(mechanism).__name__} can only add. Use Masking() or Paillier()."
            )
    across.check(step, name)


def check_reach(step: Any, name: str, holders: Sequence[str], target: str | None) -> None:
    """Refuse a step that has no protocol for the columns of these `holders`."""
    if across_of(step):
        return
    without_y = [client for client in holders if client != target]
    if declaration_of(step).needs_target and without_y:
        raise ValueError(
            f'{name} needs y, which client "{target}" holds, for columns of client '
            f"{quoted(without_y)}. What it learns of them could show y for single rows. Give "
            f'it only columns of "{target}", and use another step for the rest.'
        )
    if len(holders) < 2 or is_per_column(step):
        return
    reason = declaration_of(step).mixes_columns
    raise ValueError(
        f"{name} reads columns of {quoted(holders)}. {reason} Give it one client's columns at a "
        f"time, in the branches of a ColumnTransformer."
    )
