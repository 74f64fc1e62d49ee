"""How one step of a recipe is fitted on a Table, or applied to one."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from fedps.core.job import Context, SingledOut
from fedps.core.lineage import State
from fedps.core.table import Table
from fedps.core.walk import Fitted, named
from fedps.protocol.closeness import documents_agree
from fedps.protocol.steps import Steps, done
from fedps.registry import Parameters, declaration_of, has_trait, output_schema
from fedps.storage.documents import code_in, dumps, loads


@dataclass(frozen=True)
class Outcome:
    """What a fit returns if the next step's input comes from the fit's own tables.

    `output` takes the fitted estimator, and runs only if something needs that table.
    """

    parameters: Parameters
    output: Callable[[Any], Steps[Table]]


def fit_step(unfitted: Any, table: Table) -> Steps[Fitted]:
    """If the guard flags a category that an encoder can fold, the whole recipe starts again."""
    context = table.context
    while True:
        try:
            return (yield from _fit_once(unfitted, table))
        except SingledOut as flag:
            foldable = [group for group in flag.groups if group[0] in context.foldable]
            if table.path or not foldable:
                raise
            _mark_for_folding(context, foldable)


def _mark_for_folding(context: Context, groups: list[tuple[int, int]]) -> None:
    """The smallest group at first. Each further pass folds more, so that there are few passes."""
    n_marked = sum(map(len, context.flagged_groups.values()))
    for origin, n_rows in sorted(groups, key=lambda group: group[1])[: 1 + n_marked // 2]:
        context.flagged_groups.setdefault(origin, []).append(n_rows)
    context.foldable.clear()
    context.checked.clear()
    context.small_groups.clear()


def _fit_once(unfitted: Any, table: Table) -> Steps[Fitted]:
    declaration = declaration_of(unfitted)
    table = named(unfitted, table)
    if table.schema.flat and not declaration.takes_flat:
        raise ValueError(f"{table.step} needs a 2-D table. Select its column with a list.")
    if not (table.width or declaration.reads_labels or (declaration.parts and table.path)):
        raise ValueError(f"{table.step} has no columns to fit")
    takes_weights = declaration.parts or has_fit_parameter(unfitted, "sample_weight")
    is_replayed = table.context.server.is_active and not declaration.parts
    seeded = unfitted
    # TargetEncoder draws only at the clients, whose folds must stay secret.
    draws_folds = declaration.cross_fits and "random_state" in declaration.fit_only_options
    if is_replayed and not draws_folds and getattr(unfitted, "random_state", 0) is None:
        seeded = clone(unfitted).set_params(random_state=table.context.seed_for(table.step))
    result = declaration.fit(seeded, table if takes_weights else table.unweighted())
    if inspect.isgenerator(result):
        result = yield from result
    parameters = result.parameters if isinstance(result, Outcome) else result
    if not declaration.reads_labels:
        parameters = table.schema.attributes() | parameters
    fitted = clone(unfitted)
    declaration.build(fitted, parameters)
    if is_replayed:
        fitted = _as_at_the_server(fitted, table)

    def output() -> Steps[Table]:
        if isinstance(result, Outcome):
            derived = _traced(fitted, table, (yield from result.output(fitted)))
        else:
            derived = yield from output_of(fitted, table)
        return derived.weighted_like(table)

    return Fitted(fitted, output)


def _as_at_the_server(fitted: Any, table: Table) -> Any:
    """So that rounding at a client that replays the fit does not carry into later steps."""
    context = table.context
    own = dumps(fitted, table.path)
    is_custom = not declaration_of(fitted).fit.__module__.startswith("fedps.")
    by_column = has_trait(fitted, "by_column")
    lenient = is_custom or context.mechanism.noisy
    accepts = partial(documents_agree, own, by_column=by_column, lenient=lenient)
    document = context.server.agreed(own, accepts)
    return fitted if document == own else loads(document, code_in(context.job.recipe))


def apply_step(fitted: Any, table: Table) -> Steps[Fitted]:
    """The walker's run for a recipe that is already fitted."""
    return done(Fitted(fitted, partial(output_of, fitted, named(fitted, table))))


def output_of(fitted: Any, table: Table) -> Steps[Table]:
    if (output := declaration_of(fitted).output) is not None:
        return _traced(fitted, table, (yield from output(fitted, table)))
    return _traced(fitted, table, table.transformed(fitted, output_schema(fitted, table.schema)))


def _traced(fitted: Any, source: Table, output: Table) -> Table:
    """A step's output with its lineage. A composite's has that of its steps already."""
    declaration = declaration_of(fitted)
    if declaration.parts:
        return output
    state = State.BLURRED if declaration.blurs else State.RECODED
    return replace(output, _lineage=source.lineage.after(fitted, output.width, state))


def dense_output(fitted: Any, table: Table) -> Steps[Table]:
    """The `output` of a step that gives a dense table even for a sparse one."""
    schema = msgspec.structs.replace(output_schema(fitted, table.schema), sparse=False)
    return done(table.transformed(fitted, schema))
