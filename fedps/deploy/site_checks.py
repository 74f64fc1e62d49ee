"""What a site can refuse from its own file and records alone, before any total."""

from dataclasses import replace
from pathlib import Path

from fedps.core.job import Job
from fedps.deploy.config import SiteConfig
from fedps.deploy.data import SiteData
from fedps.deploy.records import read_records
from fedps.deploy.sitting import client_of
from fedps.protocol.policy import Policy
from fedps.session.fitting import check_job
from fedps.session.rules import check_rules
from privacy import Mechanism, Refused, Seat, Session
from privacy.noisy import account_of


def foresee(
    config: SiteConfig,
    site: SiteData,
    policy: Policy,
    mechanism: Mechanism,
    session: Session,
    job: Job | None,
    how_to_accept: str,
) -> list[str]:
    """Raise whatever the site's rules and records would refuse, and change neither.

    Gives what the policy's `accept_change` would give away. A score has no `job` until it begins.
    """
    records = read_records(Path(config.records))
    if job is not None:
        check_rules(job.recipe, {config.name: site.rules}, mechanism.noisy)
        seat = Seat(session, config.name, {}, records, policy.budget_over(mechanism))
        check_job(job, mechanism, {account_of(mechanism, seat)})

    def given_away(policy: Policy) -> list[str]:
        client = client_of(config, site, policy, dict(records))
        client.foresee(session.clients, session.quorum, mechanism.noisy)
        return list(client.accepted)

    try:
        return given_away(policy)
    except Refused as refusal:
        # This raises in turn if no approval would help.
        given_away(replace(policy, accept_change=True))
        raise Refused(f"{refusal} {how_to_accept}") from None
