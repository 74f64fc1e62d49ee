"""The server's side of a run across deployed sites, over any transport."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from fedps.apply.column_rules import with_rules
from fedps.apply.fitted import Result, columns_of, explained
from fedps.csvfiles import ReadOptions
from fedps.csvfiles.columns import ColumnType
from fedps.describing.description import Description
from fedps.describing.figures import Figures
from fedps.protocol.requests import to_bytes
from fedps.recipes.recipe import Recipe, merged
from fedps.session.coordinator import Coordinator, Transport
from fedps.sites.envelopes import SiteEnvelope, Task
from fedps.sites.jobs import job_for
from fedps.sites.roster import Terms
from privacy import from_config


class Run:
    """Sessions with the same sites, in one ledger. `sent` is the recipe for sites with no copy."""

    def __init__(
        self, recipe: Recipe, coordinator: Coordinator, transport: Transport, sent: Recipe | None
    ) -> None:
        self._recipe, self._coordinator, self._transport = recipe, coordinator, transport
        self._sent = sent
        self.ledger = coordinator.ledger
        self._types: dict[str, ColumnType] = {}

    @classmethod
    def on(
        cls, terms: Terms, transport: Transport, progress: Callable[[int, str], None] | None = None
    ) -> "Run":
        coordinator = Coordinator(
            terms.clients, terms.mechanism, adversary=terms.adversary, progress=progress
        )
        return cls(terms.recipe, coordinator, transport, None)

    def describe(self) -> Description:
        """It has no notes: each site writes its own into its own report."""
        figures = Figures.of(self._session("describe").figures_)
        return Description(figures, (), self.ledger.verdict(), self._recipe.outline())

    def fit(self) -> Result:
        recipe = self._recipe
        fitted = self._session("fit")
        types = recipe.fixed_text(self._coordinator.mechanism) or self._types
        ids = {"drop": [] if recipe.person is None else [recipe.person]}
        columns = columns_of(fitted, types, recipe.target, ReadOptions.of(merged(recipe.read, ids)))
        return Result(fitted, with_rules(columns, recipe), self.ledger)

    def score(self, fitted: Any) -> float:
        return float(self._session("score", fitted))

    def _session(self, task: Task, fitted: Any = None) -> Any:
        def wrap(message: bytes) -> bytes:
            return to_bytes(SiteEnvelope(2, message, self._sent, self._types, task))

        job = job_for(task, self._recipe, self._coordinator.mechanism, self._types, fitted)
        self._coordinator.wrap = wrap
        with explained(self.ledger):
            return self._coordinator.fit(job, self._transport)


def fit_sites(recipe: Recipe, sites: Sequence[str], transport: Transport) -> Result:
    return _unapproved(recipe, sites, transport).fit()


def describe_sites(recipe: Recipe, sites: Sequence[str], transport: Transport) -> Description:
    return _unapproved(recipe, sites, transport).describe()


def _unapproved(recipe: Recipe, sites: Sequence[str], transport: Transport) -> Run:
    """A run at sites that take the recipe from the server."""
    if isinstance(sites, str) or len(set(sites)) != len(sites):
        raise ValueError(f"sites must be a list of different names, not {sites!r}")
    if recipe.adversary == "active":
        raise ValueError(
            'adversary = "active" needs `fedps serve` and `fedps join`. Here, as on Flower, sites '
            "have no copy of the recipe to hold the server to."
        )
    sent = msgspec.structs.replace(recipe, privacy={}, clients={}, keep=(), training={}, roster={})
    return Run(recipe, Coordinator(list(sites), from_config(recipe.privacy)), transport, sent)
