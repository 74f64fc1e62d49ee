"""`fedps serve` and `fedps join` in one process, with calls in place of HTTPS."""

import re
from contextlib import redirect_stdout
from io import StringIO

from typer.testing import CliRunner

from fedps.cli import across_sites
from fedps.sites.member import Member
from fedps.sites.roster import read_terms
from fedps.sites.server import Run
from fedps.sites.site_file import read_config
from fedps_experiments.cli import app


def command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


class Deployment:
    """Every party has run `fedps init`. After a run, `said` has what each of them printed."""

    def __init__(self, folder, tables, *options):
        self.folder, self.names, self.lines = folder, list(tables), {}
        self._init("server")
        for name, table in tables.items():
            self.write_rows(name, table)
            self._init(name, "--data", self.path(name, "rows.csv"), *options)

    def _init(self, name, *options):
        result = command("init", name, "--out", self.folder / name, *options)
        assert result.exit_code == 0, result.exception
        self.lines[name] = re.search(r'^\S+ = "ed25519:.*\n', result.output, re.MULTILINE)[0]

    def path(self, name, file="site.toml"):
        return self.folder / name / file

    def write_rows(self, name, table):
        (self.folder / name).mkdir(exist_ok=True)
        table.to_csv(self.path(name, "rows.csv"), index=False)

    def prepend(self, line, names=None):
        for name in names or self.names:
            self.path(name).write_text(f"{line}\n{self.path(name).read_text()}")

    def replace(self, old, new, names=None):
        for name in names or self.names:
            text = self.path(name).read_text()
            assert old in text
            self.path(name).write_text(text.replace(old, new))

    def recipe(self, text, names=None):
        roster = "".join(self.lines[name] for name in ("server", *(names or self.names)))
        (path := self.folder / "recipe.toml").write_text(f"{text}\n[roster]\n{roster}")
        return path

    def member(self, name, recipe, accept_change=False):
        config, self.said[name] = read_config(self.path(name)), []
        return Member(config, read_terms(recipe, config), self.said[name].append, accept_change)

    def run(self, text, names=None, accepting=(), interfere=lambda messages: messages):
        recipe, self.said, self.n_replies = self.recipe(text, names), {}, 0
        members = {n: self.member(n, recipe, n in accepting) for n in names or self.names}

        def transport(messages):
            self.n_replies += len(messages)
            return {name: members[name].answer(m) for name, m in interfere(messages).items()}

        terms = read_terms(recipe, read_config(self.path("server")))
        results = self.path("server", "fitted.json"), self.path("server", "report.html")
        try:
            with redirect_stdout(StringIO()) as output:
                across_sites._conduct(Run.on(terms, transport), terms, *results)
        finally:
            self.said["server"] = output.getvalue().splitlines()
            self.verdicts = {name: member.conclude() for name, member in members.items()}
