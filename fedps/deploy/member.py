"""A site that has its own copy of the recipe. It takes part in that one run, and in no other."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from fedps.csvfiles.columns import ColumnType
from fedps.csvfiles.names import require
from fedps.csvfiles.tables import naming
from fedps.deploy.config import SiteConfig
from fedps.deploy.data import SiteData
from fedps.deploy.envelopes import Task
from fedps.deploy.jobs import job_for
from fedps.deploy.roster import Terms
from fedps.deploy.sitting import Sitting, check_identifiers, check_seat, read_rows
from fedps.deploy.turns import logged
from fedps.protocol.messages import Hello, step_of
from fedps.protocol.policy import settings_of
from fedps.session.client import Client
from privacy import ProtocolError, Refused


class Member:
    """Making one reads the site's files, and raises for whatever it would refuse later."""

    def __init__(self, config: SiteConfig, terms: Terms, say: Callable[[str], None]) -> None:
        self._config, self._terms, self._say = config, terms, say
        recipe, mechanism = terms.recipe, terms.mechanism
        config.policy().choose(config.name, settings_of(mechanism))
        check_seat(config, mechanism, mechanism.quorum(len(terms.clients)))
        self._rows: dict[Task, SiteData] = {}
        site = None
        for task in terms.tasks if config.data is not None else ():
            own = self._config_for(task)
            earlier = site if own is config else None
            site = self._rows[task] = read_rows(own, recipe, mechanism, task, True, earlier)
            if task != "score":
                check_identifiers(config, site, recipe, mechanism, task)
        self._to_come = deque(terms.tasks)
        self._sitting: Sitting | None = None
        # A site that replays the fit works the columns' types out for itself.
        self._types: dict[str, ColumnType] = {}

    @property
    def has_results(self) -> bool:
        return not self._to_come and self._sitting is not None and self._sitting.has_ended

    def answer(self, request: bytes) -> bytes:
        """After an error, the site must answer nothing more."""
        with logged(self._config, request, "the server", self._terms.recipe) as turn:
            if isinstance(turn.body, Hello):
                self._sitting = self._next_sitting(turn.body)
            if self._sitting is None or turn.envelope.task != self._sitting.task:
                raise ProtocolError("a message came from a session that this site is not in")
            self._say(f"{self._sitting.task}, round {turn.round}: {step_of(turn.body)}")
            turn.party = self._sitting.party
            return self._sitting.handle(turn.envelope.message, self._types or turn.envelope.types)

    def _config_for(self, task: Task) -> SiteConfig:
        """Held-out rows are other people, with records and a budget of their own."""
        config, scoring = self._config, self._terms.recipe.score
        if task != "score" or scoring is None or not scoring.held_out or config.data is None:
            return config
        if config.test_data is None:
            raise ValueError("the recipe scores held-out rows, so the site file needs test_data")
        records = str(Path(config.records).with_suffix(".test.sqlite"))
        return msgspec.structs.replace(config, data=config.test_data, records=records)

    def _next_sitting(self, hello: Hello) -> Sitting:
        terms, last = self._terms, self._sitting
        is_early = last is not None and isinstance(last.party, Client) and not last.has_ended
        if is_early or not self._to_come:
            raise Refused("it has approved no further run")
        if hello.mechanism != settings_of(terms.mechanism):
            raise Refused("the server asked for a weaker mechanism, or another than the recipe's")
        everyone = set(terms.clients)
        if set(hello.clients) - everyone or (last is None and everyone - set(hello.clients)):
            raise Refused("the server named other clients than the roster has")
        task = self._to_come.popleft()
        site, fitted = self._rows.get(task), None
        if task == "score" and site is not None and last is not None:
            fitted, site = self._scored(last, site)
        credentials = None
        if terms.adversary == "active":
            roster = {name: terms.credentials.roster[name] for name in terms.clients}
            credentials = replace(terms.credentials, roster=roster)
        sitting = Sitting(self._config_for(task), terms.recipe, task, site, credentials)
        if isinstance(sitting.party, Client):
            job = job_for(task, terms.recipe, terms.mechanism, self._types, fitted)
            sitting.party.prepare(job.recipe)
            sitting.party.approve(job, terms.mechanism)
        return sitting

    def _scored(self, fit: Sitting, site: SiteData) -> tuple[Any, SiteData]:
        """The model that this site was handed, and its rows as that model reads them."""
        assert isinstance(fit.party, Client)
        assert fit.columns is not None
        site = site.spelled_as(list(fit.columns.types))
        with naming(site.path):
            require(site.types, fit.columns.types)
        return fit.party.fitted, replace(site, types=dict(fit.columns.types))
