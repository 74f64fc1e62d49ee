"""A deployed site's part in one session: its checks, its party, its records and its results."""

from dataclasses import replace
from pathlib import Path

from fedps.csvfiles.columns import ColumnType
from fedps.deploy.config import SiteConfig
from fedps.deploy.data import SiteData, check_listed, read_site, refuse_identifiers
from fedps.deploy.envelopes import TYPES, Task
from fedps.deploy.fitted import Columns, columns_of
from fedps.deploy.recipes import Recipe
from fedps.deploy.records import open_records
from fedps.deploy.site_results import write_fit, write_report
from fedps.describing.describer import Describer
from fedps.describing.figures import Figures
from fedps.protocol.exposure import RARE
from fedps.protocol.party import Helper, Participant
from fedps.protocol.rules import Rules, rules_from
from fedps.session.client import Client
from fedps.session.wary import client_for
from privacy import Mechanism, ProtocolError, Refused
from privacy.identity import Credentials


def check_seat(config: SiteConfig, mechanism: Mechanism, quorum: int) -> None:
    if quorum < config.min_clients:
        raise Refused(
            f"its policy needs sums over at least {config.min_clients} clients, not {quorum}"
        )
    if (config.data is None) != (config.name in mechanism.helpers):
        raise Refused("a client's site file must name its data, and a helper's must not")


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
    options = config.read_options(recipe, is_approved)
    rules, describing = [config.policy().rules], task == "describe"
    if describing and not rules[0].min_count:
        # This stands in for the refusal of identifiers, so no recipe may lift it.
        rules.append(Rules(min_count=RARE))
    rules.append(rules_from(recipe.clients.get(config.name, {}).get("rules", {})))
    path, cells = Path(str(config.data)), None if earlier is None else earlier.cells
    site = read_site(path, options, recipe, mechanism, (), True, rules, describing, cells)
    check_listed(config.name, site, recipe, describing)
    return site


def check_identifiers(
    config: SiteConfig, site: SiteData, recipe: Recipe, mechanism: Mechanism, task: Task
) -> None:
    is_counted = task == "describe" and not mechanism.noisy
    if not (is_counted or config.policy().trusts_noise_of(mechanism)):
        refuse_identifiers(site, site.features(), recipe, config.keep)


class Sitting:
    """A helper has no `site`. After a fit, `columns` are those of the fitted file."""

    def __init__(
        self,
        config: SiteConfig,
        recipe: Recipe,
        task: Task,
        site: SiteData | None,
        credentials: Credentials | None = None,
    ) -> None:
        self._config, self._recipe, self.task, self._site = config, recipe, task, site
        self._records: dict[str, bytes] = {}
        self.columns: Columns | None = None
        self.party: Participant = Helper(config.name, config.policy(), self._records)
        if site is not None:
            X = site.features()
            X.attrs[TYPES] = site.types
            policy = replace(config.policy(site.rules), credentials=credentials)
            self.party = client_for(config.name, X, site.y, policy=policy, records=self._records)

    @property
    def has_ended(self) -> bool:
        return isinstance(self.party, Client) and self.party.fitted is not None

    def handle(self, message: bytes, types: dict[str, ColumnType], suspended: bytes = b"") -> bytes:
        """Whatever the reply costs is on disk when this returns."""
        with open_records(Path(self._config.records), self._records):
            if suspended:
                self.party.resume(suspended)
            reply = self.party.handle(message)
        if self.has_ended and self.task != "score":
            self._write(types)
        return reply

    def _write(self, types: dict[str, ColumnType]) -> None:
        client, site = self.party, self._site
        assert isinstance(client, Client)
        assert site is not None
        if isinstance(client.fitted, Describer) != (self.task == "describe"):
            raise ProtocolError("the result is not of the kind that was announced")
        if self.task == "describe":
            figures = Figures.of(client.fitted.figures_)
            names = [str(column.name) for column in figures.columns]
            write_report(self._config, site.spelled_as(names), figures)
            return
        site = site.spelled_as(list(client.fitted.feature_names_in_))
        types_here = site.types_given(types)
        self.columns = columns_of(client.fitted, types_here, self._recipe.target, site.options)
        write_fit(self._config, site, self.columns, client)
