"""A fit under DP: a dry run on made-up totals, which splits the budget, and then the fit."""

import warnings
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, TypeVar

import numpy as np

from fedps.core.column_types import Kind
from fedps.core.job import Job
from fedps.core.table import Table
from fedps.dp.budget import (
    Accounts,
    BudgetRequest,
    DryRun,
    Plan,
    available,
    check_options,
    learns,
    spent_in,
)
from fedps.dp.domains import OpenKinds, Undeclared, declared_domains, target_domain
from fedps.dp.measurement import NoisyFit
from fedps.dp.queries import TypeVotes
from fedps.dp.table import NoisyTable
from fedps.protocol.steps import Ask, Steps
from fedps.registry import declaration_of, steps_in
from privacy import Mechanism, NoisyMechanism

T = TypeVar("T")

_VOTE_SHARE = 0.02


def check_noisy(job: Job, mechanism: Mechanism, accounts: Accounts) -> None:
    """Refuse, before any message, what DP cannot honour or the budget cannot pay for."""
    if not isinstance(mechanism, NoisyMechanism):
        raise ValueError(
            f"{type(mechanism).__name__} is noisy, but has no budget and takes no bounds. To fit "
            f"estimators, subclass privacy.NoisyMechanism."
        )
    check_options(job.weighted, job.budget_share)
    if learns(job.recipe):
        available(mechanism, accounts, job.budget_share)


def run_noisy(program: Callable[[Table], Steps[T]], table: Table, accounts: Accounts) -> Steps[T]:
    """The program on the noisy form of `table`, whose clients pay from these `accounts`."""
    context, dp = table.context, table.context.mechanism
    assert isinstance(dp, NoisyMechanism)
    n_targets = table.target_schema.width if table.target_schema else 0
    noisy = NoisyTable(
        **{field.name: getattr(table, field.name) for field in fields(table)},
        noisy_fit=NoisyFit(dp, DryRun()),
        domains=declared_domains(dp, table.schema),
        target_domains=tuple(target_domain(dp) for _ in range(n_targets)),
    )
    requests = _dry_run(program, noisy)
    if requests == []:
        return (yield from program(replace(noisy, noisy_fit=NoisyFit(dp, Plan([], 0)))))
    job = context.job
    used = spent_in(context.server.ledger)
    pins = not job.method and any(declaration_of(step).trains for step in steps_in(job.recipe))
    rho = available(dp, accounts, job.budget_share, used, pins)
    if requests is None:
        _check_either_way(program, noisy)
        voter = replace(noisy, step="column types")
        votes, _ = yield from voter.measure(TypeVotes(table.width), _VOTE_SHARE * rho)
        noisy = _with_kinds(noisy, [Kind.FLOAT if vote > 0 else Kind.OBJECT for vote in votes])
        requests = _dry_run(program, noisy) or []
        rho *= 1 - _VOTE_SHARE
    plan = Plan(requests, rho, job.training.share if job.training else None)
    return (yield from program(replace(noisy, noisy_fit=NoisyFit(dp, plan, accounts))))


def _check_either_way(program: Callable[[Table], Steps[Any]], table: NoisyTable) -> None:
    """Raise, before a vote on the columns' types is paid for, what it could not mend."""
    errors = []
    for kind in (Kind.FLOAT, Kind.OBJECT):
        try:
            _dry_run(program, _with_kinds(table, [kind] * table.width))
        except Undeclared:
            raise
        except ValueError as error:
            errors.append(error)
    if len(errors) == 2 and str(errors[0]) == str(errors[1]):
        raise errors[0]


def _with_kinds(table: NoisyTable, kinds: list[Kind]) -> NoisyTable:
    pairs = zip(table.domains, kinds, strict=True)
    return replace(table, domains=tuple(replace(d, kind=d.kind or kind) for d, kind in pairs))


def _dry_run(
    program: Callable[[Table], Steps[Any]], table: NoisyTable
) -> list[BudgetRequest] | None:
    """Run the program against totals of 0. Nothing is sent, and nothing stays in the ledger.

    Gives None if the program depends on types that the declarations leave open.
    """
    dry_run = DryRun()
    noisy_fit = NoisyFit(table.noisy_fit.dp, dry_run)
    disclosures = table.context.server.ledger.disclosures
    noted = len(disclosures)
    steps = program(replace(table, noisy_fit=noisy_fit))
    answers = None
    try:
        with warnings.catch_warnings(action="ignore"):
            while True:
                batch = steps.send(answers)  # type: ignore[arg-type]
                asks = [ask for ask in batch if isinstance(ask, Ask)]
                table.context.server.check_size(asks)
                answers = [np.zeros(ask.query.length) for ask in asks]
    except StopIteration:
        return dry_run.requests
    except OpenKinds:
        return None
    except ValueError as error:
        if noisy_fit.guessed_names and not isinstance(error, Undeclared):
            raise ValueError(
                f'{error} (The budget is split before categories="private" has found any name, '
                f"so a recipe cannot rely on those names. Declare the categories that it uses.)"
            ) from error
        raise
    finally:
        del disclosures[noted:]
