"""The sessions that a recipe calls for. The server and each site work them out alike."""

from dataclasses import replace
from functools import partial
from typing import Any

from sklearn.base import clone

from fedps.core.job import Job
from fedps.core.table import Table
from fedps.csvfiles.columns import ColumnType
from fedps.protocol.steps import Steps
from fedps.recipes.recipe import Describing, Recipe, Scoring
from fedps.session.fitting import check_job, score_program
from fedps.session.scoring import check_metric
from fedps.sites.agreement import pooled_types, spelled_alike, without_identifiers
from fedps.sites.envelopes import Task
from privacy import Mechanism


def tasks_of(recipe: Recipe, mechanism: Mechanism) -> list[Task]:
    """What a run consists of, in order. It raises for whatever is certain to fail later."""
    shares: dict[Task, float | None] = {}
    if recipe.describe is not None:
        shares["describe"] = recipe.describe.budget_share
    if recipe.fit:
        shares["fit"] = recipe.budget_share
    if recipe.score is not None:
        shares["score"] = recipe.score.budget_share
    tasks = list(shares)
    if not recipe.fit and tasks != ["describe"]:
        raise ValueError("fit = false needs a [describe] table, and leaves nothing to [score]")
    if recipe.score is not None:
        check_metric(recipe.estimator(mechanism), recipe.score.metric, mechanism.noisy)
        if recipe.score.held_out:
            # Held-out rows have a budget of their own.
            del shares["score"]
    if mechanism.noisy:
        _check_shares(shares)
    for task in tasks:
        # A score's job needs the fitted model.
        if task != "score":
            check_job(job_for(task, recipe, mechanism, {}), mechanism)
    return tasks


def _check_shares(shares: dict[Task, float | None]) -> None:
    """A task with no share takes all that is left, which must be something."""
    for task in list(shares)[:-1]:
        if shares[task] is None:
            place = "at the top of the recipe" if task == "fit" else f"under [{task}]"
            raise ValueError(
                f"{task} would leave no budget for what follows. Set budget_share {place}."
            )
    if sum(share or 1e-6 for share in shares.values()) > 1 + 1e-9:
        raise ValueError("its values of budget_share add up to more than the whole budget")


def job_for(
    task: Task,
    recipe: Recipe,
    mechanism: Mechanism,
    types: dict[str, ColumnType],
    fitted: Any = None,
) -> Job:
    """A fit puts the columns' agreed types in `types`, unless the recipe fixes them."""

    def agree_on_types(table: Table) -> Steps[None]:
        types.update((yield from pooled_types(table)))

    job = Job(
        None,
        allow_row_disclosure=recipe.allow_row_disclosure,
        search=recipe.search,
        search_width=recipe.search_width,
        text_columns=recipe.text_columns(mechanism),
        align=spelled_alike,
    )
    if task == "describe":
        return replace(
            job,
            recipe=recipe.describer(),
            budget_share=(recipe.describe or Describing()).budget_share,
            align=partial(spelled_alike, must_agree=False),
        )
    if task == "score":
        scoring = recipe.score or Scoring()
        return replace(
            job,
            recipe=clone(fitted),
            program=score_program(fitted),
            method="score",
            metric=scoring.metric,
            new_rows=scoring.held_out,
            budget_share=scoring.budget_share,
        )
    return replace(
        job,
        recipe=recipe.estimator(mechanism),
        screen=None if mechanism.noisy else partial(without_identifiers, types),
        transform=True,
        budget_share=recipe.budget_share,
        beside=(agree_on_types,) if recipe.fixed_text(mechanism) is None else (),
        training=recipe.training_settings(),
    )
