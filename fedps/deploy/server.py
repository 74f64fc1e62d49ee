"""The server's side of a fit across deployed sites, over any transport."""

from collections.abc import Sequence
from typing import Any

import msgspec

from fedps.core.job import Job
from fedps.core.table import Table
from fedps.csvfiles import ReadOptions
from fedps.csvfiles.columns import ColumnType
from fedps.deploy.envelopes import SiteEnvelope, pooled_types
from fedps.deploy.fitted import Result, columns_of, explained
from fedps.deploy.recipes import Describing, Recipe
from fedps.deploy.spellings import Spellings
from fedps.describing.describer import Describer
from fedps.describing.description import Description
from fedps.describing.figures import Figures
from fedps.protocol.ledger import Ledger
from fedps.protocol.requests import to_bytes
from fedps.protocol.steps import Steps
from fedps.session.coordinator import Coordinator, Transport
from privacy import from_config


def fit_sites(recipe: Recipe, sites: Sequence[str], transport: Transport) -> Result:
    mechanism = from_config(recipe.privacy)
    types: dict[str, ColumnType] = {}
    text = recipe.fixed_text(mechanism)

    def agree_on_types(table: Table) -> Steps[None]:
        types.update((yield from pooled_types(table)))

    job = Job(
        recipe.estimator(mechanism),
        transform=True,
        budget_share=recipe.budget_share,
        beside=(agree_on_types,) if text is None else (),
        training=recipe.training_settings(),
        search_width=recipe.search_width,
    )
    fitted, ledger = _run(job, recipe, sites, transport, types)
    columns = columns_of(fitted, text or types, recipe.target, ReadOptions.of(recipe.read))
    return Result(fitted, columns, ledger)


def describe_sites(recipe: Recipe, sites: Sequence[str], transport: Transport) -> Description:
    """It has no notes: each site writes its own into its own report."""
    share = (recipe.describe or Describing()).budget_share
    job = Job(recipe.describer(), budget_share=share, search_width=recipe.search_width)
    fitted, ledger = _run(job, recipe, sites, transport, {})
    return Description(Figures.of(fitted.figures_), (), ledger.verdict())


def _run(
    job: Job,
    recipe: Recipe,
    sites: Sequence[str],
    transport: Transport,
    types: dict[str, ColumnType],
) -> tuple[Any, Ledger]:
    if isinstance(sites, str) or len(set(sites)) != len(sites):
        raise ValueError(f"sites must be a list of different names, not {sites!r}")
    for_sites = msgspec.structs.replace(recipe, privacy={}, clients={}, keep=(), training={})
    describing = isinstance(job.recipe, Describer)
    spellings = Spellings(transport, must_agree=not describing)

    def wrap(message: bytes) -> bytes:
        return to_bytes(SiteEnvelope(1, message, for_sites, types, spellings.names, describing))

    coordinator = Coordinator(list(sites), from_config(recipe.privacy), wrap=wrap)
    with explained(coordinator.ledger):
        return coordinator.fit(job, spellings), coordinator.ledger
