"""What an audit runs: a recipe, a mechanism, and two tables that differ in one row."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

from fedps.core.job import Job
from fedps.core.training import Training
from fedps.recipes.recipe import Recipe
from fedps.registry import declaration_named, declaration_of, steps_in
from fedps.session.fitting import check_job
from privacy import NoisyMechanism, from_config
from privacy.config import EXACT_NAMES
from privacy.noise.budget import epsilon_for, rho_at

ORDINARY_ROWS = 4000
MAX_COLUMNS = 10_000
# Searches for quantiles and names follow the extra row only in a crowd, whereas models scale it by
# the columns' spread, so that it moves their sums most when it stands nearly alone.
_CROWDS = (0.75, 0.05)
# A few steps spend the same budget as many. Nearly any gradient exceeds this clip.
_TRAINING = Training(steps=4, sampling_rate=0.5, clip=0.01)
# The model must not learn the canary, or its gradient would vanish. Only the server uses this rate.
_LEARNING_RATE = 1e-12


class _TrainingOnCanary(Training):
    """The canary may be the only row with a label, and the server goes on all the same."""

    checks_labels = False


@dataclass(frozen=True)
class Subject:
    """One table is `X` and `y`. The other lacks their last row."""

    job: Job
    mechanism: NoisyMechanism
    X: pd.DataFrame
    y: np.ndarray | None

    @property
    def claim(self) -> float:
        """The ε that this fit is said to spend."""
        dp = self.mechanism
        share = self.job.budget_share
        if share is None:
            return dp.epsilon
        training = self.job.training
        if dp.credits_sampling and training and training.sampling_rate != 1:
            return epsilon_for(share * rho_at(dp.order, dp.epsilon, dp.delta), dp.delta, dp.order)
        return dp.epsilon_of(share * dp.rho)

    def table(self, with_row: bool) -> tuple[pd.DataFrame, np.ndarray | None]:
        return self.first_rows(ORDINARY_ROWS + 1 if with_row else ORDINARY_ROWS)

    def first_rows(self, count: int) -> tuple[pd.DataFrame, np.ndarray | None]:
        return self.X[:count], None if self.y is None else self.y[:count]


def of_estimators(
    classes: Sequence[str], options: Mapping[str, Any], **training: Any
) -> list[Subject]:
    """Pairs for a chain of estimators with their defaults.

    `options` are those of a `[privacy]` table, and `training` those of `Training`.
    """
    steps = [_with_defaults(name) for name in classes]
    estimator = make_pipeline(*steps) if len(steps) > 1 else steps[0]
    has_classes = any(each.reads_labels or each.trains for each in map(declaration_of, steps))
    target = {"target_classes": (0, 1, 2)} if has_classes else {"target_bounds": (0, 1)}
    encodes = "categories" in steps[0].get_params()
    declared = {"categories": "private"} if encodes else {"bounds": (0, 1)}
    dp = _private({"mechanism": "dp", "epsilon": 1, **declared, **target, **options})
    names = ["x0", "x1"]
    return _subjects(Job(estimator), dp, names, {*names} if encodes else set(), training)


def _with_defaults(name: str) -> Any:
    try:
        return declaration_named(name).estimator()
    except TypeError:
        raise ValueError(f"{name} has no default options. Audit it through --recipe.") from None


def of_recipe(recipe: Recipe, options: Mapping[str, Any], **training: Any) -> list[Subject]:
    """Pairs for a recipe's steps and declarations, with any `options` in place of its own."""
    own = {"mechanism": recipe.privacy} if isinstance(recipe.privacy, str) else recipe.privacy
    if not from_config(own).noisy:
        raise ValueError("the recipe claims no ε to audit: its mechanism adds no noise")
    dp = _private({**own, **options})
    text = recipe.declared_text(dp)
    listed = [step["columns"] for step in recipe.steps if isinstance(step.get("columns"), list)]
    declared = [option for option in (dp.bounds, dp.categories) if isinstance(option, Mapping)]
    labels = dict.fromkeys(label for group in (*declared, text, *listed) for label in group)
    names = [label for label in labels if isinstance(label, str)]
    width = max([len(names) or 2, *(label + 1 for label in labels if isinstance(label, int))])
    if width > MAX_COLUMNS:
        raise ValueError(f"the recipe names {width:,} columns; an audit takes {MAX_COLUMNS:,}")
    names += [f"column {position}" for position in range(len(names), width)]
    takes_numbers = not recipe.steps or any(s.get("columns") == "numeric" for s in recipe.steps)
    if takes_numbers and isinstance(dp.bounds, tuple | str) and set(names) <= set(text):
        # Bounds for the whole table name no column, and the steps for numbers would go unaudited.
        names.append(f"column {width}")
    job = Job(recipe.estimator(dp), budget_share=recipe.budget_share)
    job = replace(job, training=recipe.training_settings())
    return _subjects(job, dp, names, set(text), training)


def _private(table: Mapping[str, Any]) -> NoisyMechanism:
    kind = table["mechanism"]
    problem = f"{kind!r} claims no ε to audit. Name a subclass of NoisyMechanism"
    if kind in EXACT_NAMES:
        raise ValueError(f"{problem}, or pass --over {kind}.")
    dp = from_config(table)
    if not isinstance(dp, NoisyMechanism):
        raise ValueError(f"{problem}.")
    return dp


def _subjects(
    job: Job, dp: NoisyMechanism, names: list[str], text: set[str], training: Mapping[str, Any]
) -> list[Subject]:
    models = [step for step in steps_in(job.recipe) if declaration_of(step).trains]
    for model in models:
        # The trial fits can choose the canary's class only if all fits start alike.
        model.set_params(random_state=0)
    if models or training:
        job = replace(job, training=_training(job.training, dp, training))
    check_job(job, dp)
    subjects = []
    for crowd in _CROWDS:
        columns = {}
        for position, name in enumerate(names):
            bounds, categories = (
                option.get(name, option.get(position)) if isinstance(option, Mapping) else option
                for option in (dp.bounds, dp.categories)
            )
            columns[name] = _column(bounds, categories, name in text, crowd)
        targets = _canary_labels(dp) if models else [_target(dp, crowd)]
        subjects += [Subject(job, dp, pd.DataFrame(columns), y) for y in targets]
    return subjects


def _training(own: Training | None, dp: NoisyMechanism, given: Mapping[str, Any]) -> Training:
    """The settings that are `given`, or else the job's `own`, or else the audit's."""
    has_crowd = dp.target_classes == "private"
    training = replace(own or Training(clip=_TRAINING.clip), **given)
    # A sample that earns no credit would only hide the canary.
    takes_sample = dp.credits_sampling and not has_crowd
    rate = training.sampling_rate or (_TRAINING.sampling_rate if takes_sample else 1)
    if has_crowd and rate != 1:
        raise ValueError(
            "private target_classes need many labelled rows, whose random sample would hide the "
            "canary. Pass --sampling-rate 1, or list the classes."
        )
    steps = training.steps or _TRAINING.steps
    training = replace(training, steps=steps, sampling_rate=rate, learning_rate=_LEARNING_RATE)
    return _TrainingOnCanary(**vars(training))


def _target(dp: NoisyMechanism, crowd: float) -> np.ndarray | None:
    if dp.target_bounds is None and dp.target_classes is None:
        return None
    return _column(dp.target_bounds, dp.target_classes, dp.target_bounds is None, crowd)


def _canary_labels(dp: NoisyMechanism) -> list[np.ndarray]:
    """Two choices of y, as a model may give the canary one class and so no gradient for it."""
    if isinstance(dp.target_classes, tuple):
        # A row without a label adds no gradient, so which of them are sampled hides nothing.
        others = np.full(ORDINARY_ROWS, None)
        ends = (dp.target_classes[0], dp.target_classes[-1])
    else:
        others = _column(None, None, True, 0.5)[:-1]
        ends = (others[0], others[-1])
    return [np.array([*others, label], dtype=object) for label in ends]


def _column(bounds: Any, categories: Any, is_text: bool, crowd: float) -> np.ndarray:
    """Rows at the two ends of the column's range, a share `crowd` at the top; then the extra."""
    if isinstance(categories, tuple):
        ends = pd.Series([categories[0], categories[-1], categories[-1]]).to_numpy()
    elif is_text:
        ends = np.array(["a", "z", "z"], dtype=object)
    else:
        low, high = bounds if isinstance(bounds, tuple) else (0.0, 1.0)
        # Clipping should bring it back to the bound. If not, the audit sees a far larger step.
        ends = np.array([low, high, min(high + 1000 * (high - low), sys.float_info.max)])
    at_top = round(crowd * ORDINARY_ROWS)
    return ends.repeat([ORDINARY_ROWS - at_top, at_top, 1])
