"""A deployed site's part in one session: its checks, its party, its records and its results."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fedps.apply.column_rules import with_rules
from fedps.apply.fitted import Columns, Score, columns_of, ledger_path, save_score
from fedps.csvfiles import ReadOptions
from fedps.csvfiles.columns import ColumnType
from fedps.csvfiles.names import matched
from fedps.csvfiles.tables import to_frame
from fedps.describing.describer import Describer
from fedps.describing.figures import Figures
from fedps.protocol.party import Helper, Participant
from fedps.protocol.policy import Policy
from fedps.protocol.rules import rules_from
from fedps.recipes.data import SiteData, check_listed, read_site
from fedps.recipes.recipe import Recipe, Scoring
from fedps.session.client import Client
from fedps.session.verifying_client import client_for
from fedps.sites.agreement import TYPES
from fedps.sites.envelopes import Task
from fedps.sites.records import open_records
from fedps.sites.results import write_fit, write_report
from fedps.sites.site_file import SiteConfig
from fedps.storage.earlier import set_aside
from privacy import Mechanism, ProtocolError, Refused


def check_seat(config: SiteConfig, mechanism: Mechanism, quorum: int) -> None:
    if quorum < config.min_clients:
        raise Refused(
            f"its policy needs sums over at least {config.min_clients} clients, not {quorum}. "
            f"Add sites, raise the recipe's threshold, or lower min_clients in its site file."
        )
    if (config.data is None) != (config.name in mechanism.helpers):
        raise Refused("a client's site file must name its data, and a helper's must not")
    # Noise stands in for the rules, so the site must have chosen how much of it there is.
    is_covered = config.policy().trusts_noise_of(mechanism)
    if mechanism.noisy and config.data is not None and not is_covered:
        raise Refused(
            "it accepts differential privacy only within a budget of its own. In its site file, "
            'set mechanism = "dp" under [privacy], with an epsilon of at least the recipe\'s.'
        )


def read_rows(
    config: SiteConfig,
    recipe: Recipe,
    mechanism: Mechanism,
    task: Task,
    is_approved: bool = False,
    earlier: SiteData | None = None,
) -> SiteData:
    """The site's `data`. With what an `earlier` task has read, the file is not read again."""
    for result in (config.fitted, config.transformed, config.report, config.records):
        if not Path(result).parent.is_dir():
            raise ValueError(f"cannot write {result}: its folder does not exist")
    config.check_imports(recipe)
    config.check_consent(recipe)
    config.check_search(recipe, mechanism)
    options = config.read_options(recipe, is_approved)
    config.check_person(recipe, is_approved)
    describing = task == "describe"
    rules_in_recipe = rules_from(recipe.clients.get(config.name, {}).get("rules", {}))
    site = read_site(
        Path(str(config.data)),
        options,
        recipe,
        mechanism,
        deployed=True,
        rules=[config.policy().rules, rules_in_recipe],
        describing=describing,
        cells=None if earlier is None else earlier.cells,
        person=config.person,
        # A score reads the columns of its fit, so its rows are not judged for identifiers anew.
        keep=None if task == "score" else config.keep,
    )
    check_listed(config.name, site, recipe, describing)
    if config.person is None:
        return site
    # A recipe's marks for a missing value could otherwise erase some of the ids.
    (name,) = matched([config.person], site.cells.columns)
    ids = to_frame(site.cells, {name: "code"}, ReadOptions.of(config.reading), site.strict)
    return replace(site, people=ids[name].to_numpy())


def policy_for(config: SiteConfig, recipe: Recipe, site: SiteData | None) -> Policy:
    """Rows may be shown only if both the site and the recipe say so."""
    policy = config.policy(None if site is None else site.rules)
    consents = config.allow_row_disclosure and recipe.allow_row_disclosure
    return replace(policy, allow_row_disclosure=consents)


def client_of(
    config: SiteConfig, site: SiteData, policy: Policy, records: dict[str, bytes]
) -> Client:
    X = site.features()
    X.attrs[TYPES] = site.types
    return client_for(config.name, X, site.y, policy=policy, records=records, people=site.people)


class SiteSession:
    """A helper has no `site`. After a fit, `columns` are those of the fitted file.

    `say` is told where earlier results have gone.
    """

    def __init__(
        self,
        config: SiteConfig,
        recipe: Recipe,
        task: Task,
        site: SiteData | None,
        policy: Policy,
        say: Callable[[str], None],
    ) -> None:
        self._config, self._recipe, self.task, self._site = config, recipe, task, site
        self._records: dict[str, bytes] = {}
        self.columns: Columns | None = None
        self.score: Score | None = None
        self._say = say
        self.party: Participant
        if site is None:
            self.party = Helper(config.name, policy, self._records)
        else:
            self.party = client_of(config, site, policy, self._records)

    @property
    def has_ended(self) -> bool:
        return isinstance(self.party, Client) and self.party.fitted is not None

    def handle(self, message: bytes, types: dict[str, ColumnType], suspended: bytes = b"") -> bytes:
        """Whatever the reply costs is on disk when this returns."""
        with open_records(Path(self._config.records), self._records):
            if suspended:
                self.party.resume(suspended)
            reply = self.party.handle(message)
        if self.has_ended and self.task == "score":
            self._write_score()
        elif self.has_ended:
            self._write(types)
        return reply

    def _write_score(self) -> None:
        assert isinstance(self.party, Client)
        if self.party.score is None:
            raise ProtocolError("the server ended a score without giving it")
        scoring = self._recipe.score or Scoring()
        self.score = Score(scoring.metric, self.party.score, scoring.held_out)
        save_score(Path(self._config.fitted), self.score)

    def _make_room(self, result: str, *others: str) -> None:
        ledger = ledger_path(result)
        for line in set_aside([result, *others, ledger]):
            self._say(line)
        # It must not pass for the new result's, should this run never write its own.
        ledger.unlink(missing_ok=True)

    def _write(self, types: dict[str, ColumnType]) -> None:
        client, site = self.party, self._site
        assert isinstance(client, Client)
        assert site is not None
        if isinstance(client.fitted, Describer) != (self.task == "describe"):
            raise ProtocolError("the result is not of the kind that was announced")
        if self.task == "describe":
            figures = Figures.of(client.fitted.figures_)
            names = [str(column.name) for column in figures.columns]
            names += map(str, (*figures.partial, *figures.mixed))
            self._make_room(self._config.report)
            write_report(self._config, site.spelled_as(names), figures, self._recipe)
            return
        site = site.spelled_as([*types, *client.fitted.feature_names_in_])
        types_here = site.types_given(types)
        columns = columns_of(client.fitted, types_here, self._recipe.target, site.options)
        self.columns = with_rules(columns, self._recipe, [site.options])
        for name in sorted(site.types.keys() - columns.types.keys()):
            self._say(f'Column "{name}" is left out: at some site it looks like an identifier.')
        self._make_room(self._config.fitted, self._config.transformed)
        write_fit(self._config, site, self.columns, client)
