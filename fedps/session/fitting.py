"""One fit from start to end, as a program for the server."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fedps.core.job import Context, Job, LocalFit, Program, program_of, require_disclosure
from fedps.core.lineage import Lineage
from fedps.core.sketch import load_datasketches
from fedps.core.steps import fit_step, output_of
from fedps.core.table import Table
from fedps.core.training import Training
from fedps.core.views import Arranged, Widened, input_columns
from fedps.core.walk import named
from fedps.dp.budget import UNSPENT, Accounts
from fedps.dp.fitting import check_noisy, run_noisy
from fedps.dp.scores import check_left
from fedps.protocol.comparison import check_search
from fedps.protocol.disclosures import DisclosureClass
from fedps.protocol.messages import ClientMetadata
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.rules import Rules
from fedps.protocol.schema import Schema, agree, quoted
from fedps.protocol.steps import Steps, View, together
from fedps.registry import check_recipe, declaration_of, steps_in
from fedps.session.rules import check_rules
from fedps.session.scoring import check_metric, input_schema, model_input, score
from fedps.statistics.order import kll
from fedps.statistics.presence import with_table_checks
from fedps.statistics.table import ExactTable
from fedps.storage.documents import dumps, loads
from privacy import Mechanism

T = TypeVar("T")


def check_job(job: Job, mechanism: Mechanism, accounts: Accounts = UNSPENT) -> None:
    """Refuse what cannot be honoured, or paid for from the `accounts`, before any message."""
    check_recipe(job.recipe, job.weighted)
    if job.budget_share is not None and not mechanism.noisy:
        raise ValueError("budget_share needs privacy=DifferentialPrivacy(...)")
    if not isinstance(job.training, Training | None):
        raise ValueError(f"training must be a fedps.Training(...), not {job.training!r:.60}")
    check_search(job.search)
    width = job.search_width
    if width is not None and (type(width) is not int or not 2 <= width <= 1024):
        raise ValueError(f"search_width must be a whole number from 2 to 1,024, not {width!r:.60}")
    if job.training and not any(declaration_of(step).trains for step in steps_in(job.recipe)):
        raise ValueError(
            "the training settings have no model to train. End the recipe with MLPClassifier or "
            "LogisticRegression, or leave them out."
        )
    if job.program is None:
        _check_consent(job, mechanism)
    if job.sketch and job.program is None and kll.serves(mechanism, job.sketch.rank_error):
        load_datasketches()
    if mechanism.noisy and job.program is None:
        check_noisy(job, mechanism, accounts)
    if job.method == "score":
        check_metric(job.recipe, job.metric, mechanism.noisy)
        if mechanism.noisy:
            check_left(job, mechanism, accounts)
            check_noisy(job, mechanism, accounts)


def _check_consent(job: Job, mechanism: Mechanism) -> None:
    for step in steps_in(job.recipe):
        declaration, name = declaration_of(step), type(step).__name__
        if declaration.shows_rows:
            require_disclosure(name, declaration.shows_rows, job.allow_row_disclosure, mechanism)
        elif declaration.disclosure == DisclosureClass.NEEDS_CONSENT and not mechanism.noisy:
            shown = "exact totals that can hold whole rows"
            require_disclosure(name, shown, job.allow_row_disclosure, mechanism)


def check_public(job: Job) -> None:
    """Clients can replay only a fit that consists of sums."""
    if steps := _showing_rows(job.recipe):
        raise ValueError(
            f'{type(steps[0]).__name__} cannot meet adversary="active": its state stays with the '
            f"clients, who send each other rows. Use another imputer."
        )


def _showing_rows(recipe: Any) -> list[Any]:
    return [step for step in steps_in(recipe) if declaration_of(step).shows_rows]


def run_job(
    context: Context, metadata: Mapping[str, ClientMetadata]
) -> Steps[tuple[Any, View | None]]:
    """The fitted estimator, and the view of the transformed rows if they are cross-fitted."""
    if context.job.program is not None:
        return (yield from context.job.program(context, metadata))
    planned = {
        name: Rules(min_count=held.min_count, extremes=held.extremes)
        for name, held in metadata.items()
        if held.min_count or not held.extremes
    }
    check_rules(context.job.recipe, planned, context.mechanism.noisy)
    return (yield from _on_table(partial(_fit, context.job), context, metadata))


def _on_table(
    program: Callable[[Table], Steps[T]], context: Context, metadata: Mapping[str, ClientMetadata]
) -> Steps[T]:
    table = _agreed_table(context, metadata)
    if context.mechanism.noisy:
        accounts = {held.account for held in metadata.values()}
        return (yield from run_noisy(program, table, accounts))
    return (yield from with_table_checks(context, program(table)))


def score_program(fitted: Any) -> Program:
    """The session that scores a fitted estimator, or a LocalFit."""
    if isinstance(fitted, LocalFit):
        return program_of(fitted, "score")
    return partial(_score, fitted, input_schema(fitted))


def _score(
    fitted: Any, schema: Schema, context: Context, metadata: Mapping[str, ClientMetadata]
) -> Steps[tuple[float, None]]:
    def program(table: Table) -> Steps[float]:
        return score(fitted, context.job.metric, _align_columns(table, schema))

    value = yield from _on_table(program, context, metadata)
    return value, None


def _fit(job: Job, table: Table) -> Steps[tuple[Any, View | None]]:
    if job.screen is not None:
        table = yield from job.screen(table)
    others = (program(table) for program in job.beside)
    *_, fitted = yield from together(*others, fit_step(job.recipe, table))
    result = fitted.estimator
    if _showing_rows(job.recipe):
        methods = [name for name in ("transform", "predict") if hasattr(result, name)]
        programs: dict[str, Program] = dict.fromkeys(methods, partial(_apply, result, table.schema))
        result = LocalFit(job.recipe, programs | {"score": partial(_score, result, table.schema)})
    cross_fits = any(declaration_of(step).cross_fits for step in steps_in(job.recipe))
    if job.transform and cross_fits and hasattr(job.recipe, "transform"):
        output = yield from fitted.output()
        if unbounded_sensitivity := getattr(output, "unbounded_sensitivity", None):
            raise ValueError(
                f"DP cannot cross-fit a recipe with {unbounded_sensitivity}. Or use fit()."
            )
        return result, output.view
    return result, None


def _apply(
    fitted: Any, schema: Schema, context: Context, metadata: Mapping[str, ClientMetadata]
) -> Steps[tuple[None, View]]:
    """A session that applies a fitted recipe, since one of its steps needs other clients."""
    table = _align_columns(_agreed_table(context, metadata), schema)
    if context.job.method != "predict":
        output = yield from output_of(fitted, named(fitted, table))
        return None, output.view
    model, table = yield from model_input(fitted, table)
    return None, table.derive(ModelOutput(dumps(model, table.path)), Schema(1, flat=True)).view


def _align_columns(table: Table, schema: Schema) -> Table:
    """New rows with their columns in the order of the fit, whose table had this `schema`."""
    new, old = table.schema.names, schema.names
    if new is not None and old is not None:
        if odd := sorted(set(new) ^ set(old), key=str):
            raise ValueError(f"the new rows and the fitted ones differ in column {quoted(odd)}")
        positions = {name: position for position, name in enumerate(new)}
        return table.select([positions[name] for name in old])
    if table.width != schema.width:
        raise ValueError(f"the new rows have {table.width} columns, and the fit had {schema.width}")
    return table


class ModelOutput(Derivation, tag="fedps/model-output"):
    fitted: bytes

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        model = loads(self.fitted, rows.site.code)
        return rows.holding(model.predict(rows.X) if len(rows) else np.empty(0))


def _agreed_table(context: Context, metadata: Mapping[str, ClientMetadata]) -> Table:
    schemas, view = context.job.align({name: held.table for name, held in metadata.items()})
    named = [schema.names for schema in schemas.values() if schema.names is not None]
    if declaration_of(context.job.recipe).takes_any_columns and len(named) == len(schemas):
        every = tuple(dict.fromkeys(name for names in named for name in names))
        schema = Schema(len(every), every)
        view = View(Widened(every), (view,))
    else:
        schema = agree(schemas)
        if schema.names and any(names != schema.names for names in named):
            view = View(Arranged(schema.names), (view,))
    targets = {name: held.target for name, held in metadata.items() if held.target is not None}
    unlabelled = [name for name in metadata if name not in targets]
    if targets and unlabelled:
        raise ValueError(f"client {quoted(unlabelled)} has no y; the other clients do")
    weighted = context.job.weighted
    if odd := [name for name, held in metadata.items() if held.weighted != weighted]:
        raise ValueError(f"client {quoted(odd)} {'lacks' if weighted else 'has'} sample weights")
    target = agree(targets, "y") if targets else None
    context.server.ledger.columns = input_columns(schema.labels, target.width if target else 0)
    lineage = Lineage.of(range(schema.width))
    return ExactTable(context, view, schema, schema.labels, target, weighted, _lineage=lineage)
