"""Whole sessions of the vertical layout: a fit, and each later use of it."""

from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from typing import Any

from fedps.core.job import Context, LocalFit
from fedps.core.views import input_columns
from fedps.protocol.disclosures import Disclosure
from fedps.protocol.messages import ClientMetadata
from fedps.protocol.peers import connect
from fedps.protocol.schema import Schema, quoted
from fedps.protocol.steps import OWN_TABLE, Steps, View
from fedps.registry import declaration_of
from fedps.vertical.alignment import check_alignment
from fedps.vertical.columns import Apply, Columns, with_local_tasks_deferred
from fedps.vertical.part import Placed
from fedps.vertical.sharing import share_weights
from fedps.vertical.steps import fit_step


def fit_session(
    context: Context, metadata: Mapping[str, ClientMetadata]
) -> Steps[tuple[Any, View | None]]:
    return with_local_tasks_deferred(_fit(context, metadata))


def _fit(
    context: Context, metadata: Mapping[str, ClientMetadata]
) -> Steps[tuple[Any, View | None]]:
    job = context.job
    table = _pooled_table(context, metadata)
    reads_labels = declaration_of(job.recipe).reads_labels
    if not table.owners and not reads_labels:
        raise ValueError("no client has any columns, so there is nothing to fit")
    yield from _open(table)
    for name, held in metadata.items():
        if held.weighted:
            yield from share_weights(table, name)
    fitted = yield from fit_step(job.recipe, table)
    learned = fitted.estimator
    exact = ", which are exact and have no noise" if context.mechanism.noisy else ""
    context.note(Disclosure("each client", f"the fitted parameters of its own columns{exact}"))
    schemas = {name: held.table for name, held in metadata.items()}
    programs = {
        method: partial(_use_session, apply, schemas) for method, apply in learned.methods.items()
    }
    output = None
    if job.transform and not reads_labels and "transform" in programs:
        output = (yield from fitted.output()).view
    return LocalFit(job.recipe, programs), output


def _use_session(
    apply: Apply,
    schemas: Mapping[str, Schema],
    context: Context,
    metadata: Mapping[str, ClientMetadata],
) -> Steps[tuple[Any, View | None]]:
    def use() -> Steps[tuple[Any, View | None]]:
        for name, held in metadata.items():
            _require_same_columns(name, held.table, schemas[name])
        table = _pooled_table(context, metadata)
        yield from _open(table)
        return None, (yield from apply(table)).view

    return with_local_tasks_deferred(use())


def _open(table: Columns) -> Steps[None]:
    yield from connect(table.context.server, table.disclose)
    yield from check_alignment(table)


def _pooled_table(context: Context, metadata: Mapping[str, ClientMetadata]) -> Columns:
    """The clients' columns side by side. They have names if every client's do."""
    schemas = {name: held.table for name, held in metadata.items()}
    holder: dict[str, str] = {}
    for client, schema in schemas.items():
        for column in _text_names(schema) or ():
            if holder.setdefault(column, client) != client:
                raise ValueError(
                    f'clients "{holder[column]}" and "{client}" both have a column "{column}". '
                    f"Rename or drop it at one of them. A key for joining rows goes in the index."
                )
    owners = tuple(client for client, schema in schemas.items() for _ in range(schema.width))
    starts = accumulate((schema.width for schema in schemas.values()), initial=0)
    view = View(Placed(dict(zip(schemas, starts, strict=False))), (OWN_TABLE,))
    names = tuple(holder) if len(holder) == len(owners) else None
    target = next((name for name, held in metadata.items() if held.target is not None), None)
    target_width = 1 if target else 0
    context.server.ledger.columns = input_columns(names or range(len(owners)), target_width)
    return Columns(context, view, owners, names, target)


def _text_names(schema: Schema) -> tuple[str, ...] | None:
    names = schema.attributes().get("feature_names_in_")
    return None if names is None else tuple(names)


def _require_same_columns(client: str, new: Schema, fitted: Schema) -> None:
    if (new.width, _text_names(new)) != (fitted.width, _text_names(fitted)):
        raise ValueError(
            f'client "{client}" has {_described(new)}, but in the fit it had {_described(fitted)}'
        )


def _described(schema: Schema) -> str:
    names = _text_names(schema)
    return quoted(names) if names else f"{schema.width} unnamed columns"
