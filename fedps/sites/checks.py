"""What a site can refuse from its own file and records alone, before any total."""

from collections.abc import MutableMapping
from dataclasses import replace
from pathlib import Path

import msgspec
import pandas as pd

from fedps.core.job import Job
from fedps.exposure.change.fingerprints import Overlap, overlap_of, table_hashes
from fedps.protocol.policy import Policy
from fedps.recipes.data import SiteData
from fedps.session.fitting import check_job
from fedps.session.rules import check_rules
from fedps.sites.records import read_records
from fedps.sites.site_file import SiteConfig
from fedps.sites.site_session import client_of
from privacy import Mechanism, Refused, Seat, Session
from privacy.noise.budget import Account
from privacy.noise.noisy import account_of


class Approval(msgspec.Struct, frozen=True):
    """The changes that one run needs approved, and what they give away.

    A run gets only those, so that the server cannot use an approval for a change of its own.
    """

    of_rows: bool = False
    of_cohort: bool = False
    gives_away: tuple[str, ...] = ()

    def __or__(self, other: "Approval") -> "Approval":
        both = tuple(dict.fromkeys((*self.gives_away, *other.gives_away)))
        return Approval(self.of_rows or other.of_rows, self.of_cohort or other.of_cohort, both)

    def granted(self, policy: Policy) -> Policy:
        return replace(policy, accept_change=self.of_rows, accept_cohort=self.of_cohort)


def check_records(
    config: SiteConfig, site: SiteData, policy: Policy, session: Session, noisy: bool, accepts: bool
) -> Approval:
    """Raise what the site's rows and records rule out, unless it `accepts` such a change."""
    policy = Approval(accepts, accepts).granted(policy)
    client = client_of(config, site, policy, read_records(Path(config.records)))
    client.releases.check_cohort(session.clients, session.quorum)
    n_of_cohort = len(client.accepted)
    client.foresee(session.clients, session.quorum, noisy)
    return Approval(
        of_rows=len(client.accepted) > n_of_cohort,
        of_cohort=n_of_cohort > 0,
        gives_away=tuple(client.accepted),
    )


def check_steps(config: SiteConfig, site: SiteData, job: Job, mechanism: Mechanism) -> None:
    """Raise if a step breaks the site's rules, or if its budget cannot pay for the job."""
    check_rules(job.recipe, {config.name: site.rules}, mechanism.noisy)
    records = read_records(Path(config.records))
    check_job(job, mechanism, {account_in(records, config.policy(), mechanism)})


def account_in(records: MutableMapping[str, bytes], policy: Policy, run: Mechanism) -> Account:
    """A site's standing outside any session."""
    return account_of(run, Seat(Session(b"", (), 0), "", {}, records, policy.budget_over(run)))


def check_held_out(own: SiteData, test: SiteData) -> None:
    """Held-out rows have records of their own, so the same people would be guarded twice over."""
    test = test.spelled_as(list(own.types))
    shared = {name: kind for name, kind in own.types.items() if name in test.types}
    if own.people is not None and test.people is not None:
        repeats = pd.Series(test.people).dropna().isin(own.people).any()
    elif shared:
        held, given = (replace(site, types=shared).features() for site in (own, test))
        repeats = overlap_of(table_hashes(held), table_hashes(given)) is not Overlap.NONE
    else:
        return
    if repeats:
        raise Refused(
            "its test_data repeats people of its data, and held-out rows must be other people. "
            "Take them out of one file, or set held_out = false under [score]."
        )
