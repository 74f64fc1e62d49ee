"""Deployed sites without Flower: each is rebuilt from its files for every message."""

import tomllib

import msgspec

from fedps.recipes.recipe import Recipe
from fedps.sites.node import answer
from fedps.sites.server import describe_sites, fit_sites
from fedps.sites.site_file import DEFAULT_RULES, read_config


def lowered(settings):
    """A site file's text, with each default that it leaves alone switched off."""
    rules = "".join(f"{rule} = 0\n" for rule in DEFAULT_RULES if rule not in settings)
    if "[rules]\n" not in settings:
        settings += "\n[rules]\n"
    settings = settings.replace("[rules]\n", f"[rules]\n{rules}")
    return settings if "min_clients" in settings else f"min_clients = 2\n{settings}"


class Sites:
    """Tiny tables pass no default rule, so each site lowers them unless it is to be `strict`."""

    def __init__(self, folder, tables, settings="", strict=False):
        self.folder, self.names, self.replies = folder, list(tables), []
        self.strict = strict
        for name, table in tables.items():
            self.add(name, f'data = "rows.csv"\n{settings}')
            self.path(name, "rows.csv").write_text(table)

    def add(self, name, settings):
        (self.folder / name).mkdir(exist_ok=True)
        if not self.strict:
            settings = lowered(settings)
        self.path(name, "site.toml").write_text(f'name = "{name}"\n{settings}')

    def path(self, name, file):
        return self.folder / name / file

    def describe(self, recipe):
        return self.fit(recipe, run=describe_sites)

    def fit(self, recipe, names=None, interfere=lambda number, messages: messages, run=fit_sites):
        states, rounds = {}, []

        def transport(messages):
            rounds.append({})
            for name, request in interfere(len(rounds), dict(messages)).items():
                config = read_config(self.path(name, "site.toml"))
                rounds[-1][name], states[name] = answer(config, request, states.get(name, b""))
            self.replies += rounds[-1].values()
            return rounds[-1]

        recipe = msgspec.convert(tomllib.loads(recipe), Recipe)
        return run(recipe, names or self.names, transport)

    def results(self):
        paths = (path for path in self.folder.glob("*/*") if path.is_file())
        files = {path.name for path in paths if not path.name.endswith(".ledger.txt")}
        return files - {"rows.csv", "site.toml", "records.sqlite", "log.jsonl"}
