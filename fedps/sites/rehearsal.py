"""A recipe judged by one site's own rules and records, which stay as they are."""

from pathlib import Path

from msgspec.structs import replace

from fedps.protocol.messages import SERVER
from fedps.protocol.schema import quoted
from fedps.recipes.recipe import Recipe
from fedps.sites.jobs import tasks_of
from fedps.sites.member import prepare_run
from fedps.sites.records import read_records
from fedps.sites.roster import adversary_of
from fedps.sites.simulation import Source, made_up_sites
from fedps.sites.site_file import SiteConfig
from fedps.sites.site_session import client_of, read_rows
from privacy import Mechanism


def rehearse(
    config: SiteConfig, recipe: Recipe, mechanism: Mechanism
) -> tuple[Recipe, dict[str, Source], str]:
    """Raise what `fedps join` would refuse before it connects.

    Gives the recipe as the site would run it, its file for a dry run, and a line on the outcome.
    """
    if config.data is None:
        raise ValueError(f'"{config.name}" has no data. Name the file of a site that has rows.')
    tasks = tasks_of(recipe, mechanism)
    clients = [name for name in recipe.roster if name not in (SERVER, *mechanism.helpers)]
    if clients and config.name not in clients:
        raise ValueError(f'the recipe\'s [roster] has no line for "{config.name}". Add it.')
    company = f"with {quoted(clients, most=12)}"
    if not clients:
        clients = _usual_clients(config, recipe, mechanism)
        company = "with the same sites as before, or with enough new ones"
    rows, _ = prepare_run(config, recipe, mechanism, tasks, clients)
    site = rows.get("fit") or rows["describe"]
    as_run = replace(recipe, person=config.person or recipe.person, keep=config.keep, clients={})
    if recipe.roster:
        # Sites that check the server see its totals, so the ledger depends on the adversary.
        as_run = replace(as_run, adversary=adversary_of(recipe))
    outcome = (
        f'The rules and records of "{config.name}" allow this recipe {company}. A rule on pooled '
        f"counts can still stop the real run."
    )
    return as_run, {config.name: Source(site.path, site.options, site.rules)}, outcome


def _usual_clients(config: SiteConfig, recipe: Recipe, mechanism: Mechanism) -> list[str]:
    """Stand-ins for a roster: the cohort of the site's earlier totals, if there were any."""
    site = read_rows(config, recipe, mechanism, "describe", is_approved=True)
    client = client_of(config, site, config.policy(), read_records(Path(config.records)))
    return client.cohort() or [config.name, *made_up_sites(mechanism, config.min_clients)]
