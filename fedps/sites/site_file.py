"""A site's own file: its name, its data, what it agrees to, and where its results go."""

import os
from pathlib import Path
from typing import Any

import msgspec

from fedps.csvfiles import ReadOptions
from fedps.csvfiles.names import matched
from fedps.csvfiles.options import HEADER_OPTIONS
from fedps.csvfiles.tables import naming
from fedps.protocol.comparison import can_hide_totals, open_search_refusal
from fedps.protocol.rules import Rules, rules_from
from fedps.recipes.recipe import UNKNOWN_KEY, Recipe, merged
from fedps.recipes.steps import imported
from fedps.sites.minimum_policy import MinimumPolicy
from fedps.storage.settings import TOML_VERSION, as_struct, read_toml
from privacy import Mechanism, Refused, from_config

# They hold at every site, unless its own file sets another value.
DEFAULT_RULES = {"min_count": 5, "min_rows": 10, "min_change": 5}
_PATHS = ("data", "test_data", "key", "fitted", "transformed", "report", "records", "log")


class SiteConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A party without `data` is the server, or a mechanism's helper such as the key holder."""

    version: int = TOML_VERSION
    name: str
    data: str | None = None
    test_data: str | None = None
    key: str = "site.key"
    fitted: str = "fitted.json"
    transformed: str = "transformed.csv"
    report: str = "report.html"
    records: str = "records.sqlite"
    log: str | None = None
    keep: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    person: str | None = None
    min_clients: int = 3
    allow_row_disclosure: bool = False
    allow_cohort_change: bool = False
    allow_open_search: bool = False
    # On Flower, each new text approves one run, as `fedps join --accept-change` does.
    accept_change: str | None = None
    read: dict[str, Any] = {}
    columns: dict[str, Any] = {}
    rules: dict[str, Any] = {}
    privacy: str | dict[str, Any] | list[str | dict[str, Any]] = "masking"

    @property
    def log_path(self) -> Path:
        return Path(self.records).with_name("log.jsonl") if self.log is None else Path(self.log)

    @property
    def reading(self) -> dict[str, Any]:
        return merged(self.read, {"columns": self.columns})

    def policy(self, rules: Rules | None = None) -> MinimumPolicy:
        """`rules` are those in force, if they are not just the site's own."""
        tables = self.privacy if isinstance(self.privacy, list) else [self.privacy]
        mechanisms = [from_config(table) for table in tables]
        return MinimumPolicy(
            mechanisms,
            allow_row_disclosure=self.allow_row_disclosure,
            allow_cohort_change=self.allow_cohort_change,
            allow_open_search=self.allow_open_search,
            rules=rules or rules_from(DEFAULT_RULES | self.rules),
        )

    def check_consent(self, recipe: Recipe) -> None:
        if recipe.allow_row_disclosure and not self.allow_row_disclosure:
            raise Refused(
                "the recipe sets allow_row_disclosure, and its site file does not. Take that out "
                "of the recipe, or put allow_row_disclosure = true at the top of the site file."
            )

    def check_search(self, recipe: Recipe, mechanism: Mechanism) -> None:
        if recipe.search == "open" and can_hide_totals(mechanism) and not self.allow_open_search:
            way_out = 'Take search = "open" out of the recipe'
            raise open_search_refusal(self.name, "this recipe", way_out)

    def check_person(self, recipe: Recipe, is_approved: bool) -> None:
        """No recipe may recode the site's own ids, or pass a withheld column off as ids."""
        if self.person is not None:
            reading = recipe.reading_at(self.name) if is_approved else recipe.reading
            rules = ReadOptions.of(reading).columns
            touched = [*rules, *(rule.source for rule in rules.values() if rule.source)]
            if matched([self.person], touched)[0] in touched:
                raise Refused(
                    "the recipe's [columns] changes the column that its site file names as "
                    "person. Take that entry out of the recipe."
                )
        elif recipe.person is not None and not is_approved:
            raise Refused(
                "it takes person only from its own site file, since a recipe could otherwise "
                "count the values of any column. Set that at each site."
            )

    def check_imports(self, recipe: Recipe) -> None:
        for step in recipe.steps:
            module, is_own, _ = str(step.get("use")).partition(":")
            if is_own and module not in self.imports:
                raise Refused(
                    f"the recipe names the module {module!r:.100}, which its site file does not "
                    f"list under imports. Add it there, if the site trusts that code."
                )

    def read_options(self, recipe: Recipe, is_approved: bool = False) -> ReadOptions:
        """The recipe's options under the site's.

        Unless it is the site's own copy, it must leave the site's rows and names as they are.
        """
        own = ReadOptions.of(self.reading)
        if recipe.target is not None and recipe.target.casefold() in map(str.casefold, own.drop):
            raise Refused("the recipe's target is a column that its site file drops")
        if is_approved:
            return ReadOptions.of(merged(recipe.reading_at(self.name), self.reading))
        options = ReadOptions.of(merged(recipe.reading, self.reading))
        if taken := [key for key in HEADER_OPTIONS if getattr(options, key) != getattr(own, key)]:
            raise Refused(
                f"it takes {', '.join(taken)} only from [read] in its own site file, since a "
                f"recipe could otherwise pass a row off as column names. Set that at each site."
            )
        if recipe.reading["columns"]:
            raise Refused(
                "it takes [columns] only from its own site file, since a recipe could otherwise "
                "single out a person, or bring back a withheld column. Set that at each site."
            )
        return options


def read_config(path: str | os.PathLike[str]) -> SiteConfig:
    """The site's settings, with paths that start at the file's folder."""
    with naming(path):
        config = as_struct(read_toml(Path(path)), SiteConfig, UNKNOWN_KEY)
        for module in config.imports:
            imported(module)
        ReadOptions.of(config.reading)
        config.policy()
        paths = {}
        for key in _PATHS:
            relative = getattr(config, key)
            if relative is not None:
                paths[key] = str((Path(path).parent / relative).resolve())
        files = [*paths.values(), str(Path(path).resolve())]
        if len(set(files)) < len(files):
            raise ValueError(f"{', '.join(_PATHS)} must be different files")
    return msgspec.structs.replace(config, **paths)
