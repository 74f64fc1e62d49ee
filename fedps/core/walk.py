"""The one walker: steps take turns, and branches share their rounds.

A `run` fits or applies one step. Tables of either layout have a `path`, and that is all it needs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fedps.protocol.steps import Steps, done, together
from fedps.registry import children, is_passive
from fedps.storage.documents import join


@dataclass(frozen=True)
class Fitted:
    """What a run made of a step. `output` runs only if something needs the table that it gives."""

    estimator: Any
    output: Callable[[], Steps[Any]]


Run = Callable[[Any, Any], Steps[Fitted]]


def named(step: Any, table: Any) -> Any:
    """The table, with the step's name for messages and the ledger."""
    name = type(step).__name__
    if table.path:
        name += f" at {table.path}"
    return replace(table, step=name, step_class=type(step))


def in_turn(pipeline: Any, table: Any, run: Run) -> Steps[Fitted]:
    """Its `estimator` has the result of each step that is not passive, by name."""
    results, output = {}, partial(done, table)
    for name, step in children(pipeline).items():
        if not is_passive(step):
            source = replace((yield from output()), path=join(table.path, name))
            fitted = yield from run(step, source)
            results[name], output = fitted.estimator, partial(fitted.output)
    return Fitted(results, output)


def side_by_side(
    branches: Mapping[str, tuple[Any, Any]], path: str, run: Run
) -> Steps[dict[str, Fitted]]:
    """Each branch is a step and its input. A passive one has no estimator, and gives its input."""
    programs = [
        done(Fitted(None, partial(done, source)))
        if is_passive(step)
        else run(step, replace(source, path=join(path, name)))
        for name, (step, source) in branches.items()
    ]
    return dict(zip(branches, (yield from together(*programs)), strict=True))
