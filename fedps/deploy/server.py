"""The server's side of a fit across deployed sites, over any transport."""

from collections.abc import Sequence

import msgspec

from fedps.core.job import Job
from fedps.core.table import Table
from fedps.csvfiles import ReadOptions
from fedps.csvfiles.columns import ColumnType
from fedps.deploy.envelopes import SiteEnvelope, pooled_types
from fedps.deploy.fitted import Result, columns_of, explained
from fedps.deploy.recipes import Recipe
from fedps.deploy.spellings import Spellings
from fedps.protocol.requests import to_bytes
from fedps.protocol.steps import Steps
from fedps.session.coordinator import Coordinator, Transport
from privacy import from_config


def fit_sites(recipe: Recipe, sites: Sequence[str], transport: Transport) -> Result:
    if isinstance(sites, str) or len(set(sites)) != len(sites):
        raise ValueError(f"sites must be a list of different names, not {sites!r}")
    mechanism = from_config(recipe.privacy)
    for_sites = msgspec.structs.replace(recipe, privacy={}, clients={}, keep=(), training={})
    types: dict[str, ColumnType] = {}
    spellings, text = Spellings(transport), recipe.fixed_text(mechanism)

    def agree_on_types(table: Table) -> Steps[None]:
        types.update((yield from pooled_types(table)))

    def wrap(message: bytes) -> bytes:
        return to_bytes(SiteEnvelope(1, message, for_sites, types, spellings.names))

    coordinator = Coordinator(list(sites), mechanism, wrap=wrap)
    job = Job(
        recipe.estimator(mechanism),
        transform=True,
        budget_share=recipe.budget_share,
        beside=(agree_on_types,) if text is None else (),
        training=recipe.training_settings(),
        search_width=recipe.search_width,
    )
    with explained(coordinator.ledger):
        fitted = coordinator.fit(job, spellings)
    columns = columns_of(fitted, text or types, recipe.target, ReadOptions.of(recipe.read))
    return Result(fitted, columns, coordinator.ledger)
