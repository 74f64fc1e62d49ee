"""A site that has its own copy of the recipe. It takes part in that one run, and in no other."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from fedps.apply.fitted import ledger_path
from fedps.csvfiles.columns import ColumnType
from fedps.csvfiles.names import require
from fedps.csvfiles.tables import naming
from fedps.protocol.messages import Hello, step_of
from fedps.protocol.policy import settings_of
from fedps.recipes.data import SiteData
from fedps.recipes.recipe import Recipe
from fedps.session.client import Client
from fedps.sites.audit_log import log_refusal, logged
from fedps.sites.checks import Approval, check_held_out, check_records, check_steps
from fedps.sites.envelopes import Task
from fedps.sites.jobs import job_for
from fedps.sites.ledger import verdict_of, write_ledger
from fedps.sites.roster import Terms
from fedps.sites.site_file import SiteConfig
from fedps.sites.site_session import SiteSession, check_seat, policy_for, read_rows
from fedps.storage.earlier import set_aside
from privacy import Mechanism, ProtocolError, Refused, Session

UNFINISHED = "unfinished.ledger.txt"


def prepare_run(
    config: SiteConfig,
    recipe: Recipe,
    mechanism: Mechanism,
    tasks: Sequence[Task],
    clients: Sequence[str],
    accept_change: bool = False,
) -> tuple[dict[Task, SiteData], Approval]:
    """The site's rows for each task, and what `accept_change` approves.

    It raises for whatever the site is certain to refuse, and changes nothing.
    """
    config.policy().choose(config.name, settings_of(mechanism))
    session = Session(b"", tuple(clients), mechanism.quorum(len(clients)))
    check_seat(config, mechanism, session.quorum)
    if config.data is None:
        return {}, Approval()
    rows: dict[Task, SiteData] = {}
    approval = Approval()
    site = None
    for task in tasks:
        own = _config_for(task, config, recipe)
        earlier = site if own is config else None
        site = rows[task] = read_rows(
            own, recipe, mechanism, task, is_approved=True, earlier=earlier
        )
        if task != "score":
            check_steps(config, site, job_for(task, recipe, mechanism, {}), mechanism)
        else:
            site = rows[task] = replace(site, withheld=rows["fit"].withheld)
            if own is not config:
                check_held_out(rows["fit"], site)
        policy = policy_for(config, recipe, site)
        approval |= check_records(own, site, policy, session, mechanism.noisy, accept_change)
    return rows, approval


def _config_for(task: Task, config: SiteConfig, recipe: Recipe) -> SiteConfig:
    """Held-out rows are other people, with records and a budget of their own."""
    if task != "score" or recipe.score is None or not recipe.score.held_out or config.data is None:
        return config
    if config.test_data is None:
        raise ValueError("the recipe scores held-out rows, so the site file needs test_data")
    records = str(Path(config.records).with_suffix(".test.sqlite"))
    return msgspec.structs.replace(config, data=config.test_data, records=records)


class Member:
    """Making one reads the site's files and records, and raises for whatever it would refuse."""

    def __init__(
        self,
        config: SiteConfig,
        terms: Terms,
        say: Callable[[str], None],
        accept_change: bool = False,
    ) -> None:
        self._config, self._terms, self._say = config, terms, say
        try:
            self._rows, self._approval = prepare_run(
                config, terms.recipe, terms.mechanism, terms.tasks, terms.clients, accept_change
            )
        except Refused as error:
            log_refusal(config, error)
            raise
        for line in self._approval.gives_away:
            say(f"You have approved {line}.")
        if accept_change and not self._approval.gives_away:
            say("Nothing in this run needs --accept-change.")
        self._sessions: dict[str, SiteSession] = {}
        self._accepted: list[str] = []
        self._kept: list[str] = []
        self._to_come = deque(terms.tasks)
        self._current: SiteSession | None = None
        # A site that replays the fit works the columns' types out for itself.
        self._types: dict[str, ColumnType] = {}

    @property
    def has_results(self) -> bool:
        return not self._to_come and self._current is not None and self._current.has_ended

    def answer(self, request: bytes) -> bytes:
        """After an error, the site must answer nothing more."""
        with logged(self._config, request, "the server", self._terms.recipe) as exchange:
            if isinstance(exchange.body, Hello):
                self._current = self._next_session(exchange.body)
                self._sessions[exchange.session] = self._current
            if self._current is None or exchange.envelope.task != self._current.task:
                raise ProtocolError("a message came from a session that this site is not in")
            self._say(f"{self._current.task}, round {exchange.round}: {step_of(exchange.body)}")
            exchange.party = self._current.party
            reply = self._current.handle(
                exchange.envelope.message, self._types or exchange.envelope.types
            )
            if isinstance(exchange.party, Client):
                exchange.accepted = [
                    line for line in exchange.party.accepted if line not in self._accepted
                ]
                self._accepted += exchange.accepted
            return reply

    def conclude(self) -> list[str]:
        """Write the site's ledger, however the run has ended. Gives the verdict and the files."""
        config = self._config
        sessions = list(self._sessions.values())
        if config.data is None or not sessions:
            return []
        done = [session.task for session in sessions if session.has_ended]
        written = []
        ledger = Path(config.fitted).with_name(UNFINISHED)
        if "describe" in done:
            written.append(config.report)
            ledger = ledger_path(config.report)
        if "fit" in done:
            written += [path for path in (config.fitted, config.transformed) if Path(path).exists()]
            ledger = ledger_path(config.fitted)
        verdict = self._verdict(sessions)
        self._kept += set_aside([ledger])
        write_ledger(ledger, config, verdict, self._sessions)
        return [*verdict, *self._kept, *(f"Wrote {path}" for path in (*written, ledger))]

    def _verdict(self, sessions: Sequence[SiteSession]) -> list[str]:
        lines = [] if self.has_results else ["The run failed, but what the site sent has left it."]
        lines += [f"The site approved {line}." for line in self._accepted]
        latest = {}
        for session in sessions:
            is_own = _config_for(session.task, self._config, self._terms.recipe) is self._config
            latest["its rows" if is_own else "its held-out rows"] = session.party
        for rows, client in latest.items():
            assert isinstance(client, Client)
            lines += verdict_of(client, self._terms.mechanism, rows)
        return lines + [str(session.score) for session in sessions if session.score is not None]

    def _next_session(self, hello: Hello) -> SiteSession:
        terms, last = self._terms, self._current
        is_early = last is not None and isinstance(last.party, Client) and not last.has_ended
        if is_early or not self._to_come:
            raise Refused("it has approved no further run")
        if hello.mechanism != settings_of(terms.mechanism):
            raise Refused("the server asked for a weaker mechanism, or another than the recipe's")
        everyone = set(terms.clients)
        named = set(hello.clients)
        # Sites may drop out on the way, but the first session has them all.
        if not named <= everyone or (last is None and named != everyone):
            raise Refused("the server named other clients than the roster has")
        if self._approval.of_cohort:
            _require_approved_cohort(hello, last)
        task = self._to_come.popleft()
        site = self._rows.get(task)
        fitted = None
        if task == "score" and site is not None and last is not None:
            fitted, site = self._scored(last, site)
        credentials = None
        if terms.adversary == "active":
            roster = {name: terms.credentials.roster[name] for name in terms.clients}
            credentials = replace(terms.credentials, roster=roster)
        config = _config_for(task, self._config, terms.recipe)
        policy = policy_for(config, terms.recipe, site)
        if site is not None:
            policy = replace(self._approval.granted(policy), credentials=credentials)
        session = SiteSession(config, terms.recipe, task, site, policy, self._kept.append)
        session.party.credentials = terms.credentials
        if isinstance(session.party, Client):
            job = job_for(task, terms.recipe, terms.mechanism, self._types, fitted)
            session.party.prepare(job.recipe)
            session.party.approve(job, terms.mechanism)
        return session

    def _scored(self, fit: SiteSession, site: SiteData) -> tuple[Any, SiteData]:
        """The model that this site was handed, and its rows as that model reads them."""
        assert isinstance(fit.party, Client)
        assert fit.columns is not None
        site = site.spelled_as(list(fit.columns.types))
        with naming(site.path):
            require(site.types, fit.columns.types)
        return fit.party.fitted, replace(site, types=dict(fit.columns.types))


def _require_approved_cohort(hello: Hello, last: SiteSession | None) -> None:
    """An approval covers one change of cohort, and not one more in each session of the run."""
    if last is None or not isinstance(last.party, Client):
        return
    cohort = last.party.cohort() or hello.clients
    if set(hello.clients) != set(cohort) or hello.quorum < len(cohort):
        raise Refused("the server changed the cohort in the middle of an approved run")
