"""The work of the commands that set up, serve and join a run across real sites."""

import json
import math
import os
import shutil
import signal
import sys
import textwrap
import threading
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import typer

import fedps.transports
from fedps.apply.applying import refuse_overwriting
from fedps.apply.fitted import Score, ledger_path, save_score
from fedps.cli.terminal import notes
from fedps.exposure.ledger import Ledger
from fedps.protocol.messages import SERVER
from fedps.protocol.schema import printable
from fedps.sites.member import UNFINISHED, Member
from fedps.sites.roster import Terms, check_name, create_key, read_key, read_terms, roster_line
from fedps.sites.server import Run
from fedps.sites.site_file import SiteConfig, read_config
from fedps.storage.earlier import set_aside
from fedps.storage.files import require_place, write_atomically
from fedps.transports.https.joining import address_of, take_part
from fedps.transports.https.serving import listen, serving
from privacy import DifferentialPrivacy

_FOR_A_CLIENT = """data = {data}
# person = "COLUMN"  # if someone may have several rows, the rules then count people
min_clients = 3

[rules]  # what exact totals may show
min_count = 5
min_rows = 10
min_change = 5

[privacy]  # the least that this site accepts
{privacy}
"""
_VERDICT_LINES = 14
_FOR_A_HELPER = 'privacy = "plain"  # it has no rows, so it accepts what its recipe names\n'


def init(given: SimpleNamespace) -> None:
    name, data, path = given.name, given.data, given.out / "site.toml"
    check_name(name)
    if data is not None and name == SERVER:
        raise ValueError('"server" is the server\'s name, and it has no data. Choose another.')
    if data is not None and not data.is_file():
        raise ValueError(f"{data}: there is no such file")
    privacy = _privacy_table(given.epsilon, data)
    if path.exists():
        if given.epsilon is not None:
            _require_budget(path, given.epsilon)
        _say(f"Kept {path} as it is.")
    else:
        given.out.mkdir(parents=True, exist_ok=True)
        rest = "" if name == SERVER else _FOR_A_HELPER
        if data is not None:
            rest = _FOR_A_CLIENT.format(data=_as_toml(_seen_from(given.out, data)), privacy=privacy)
        write_atomically(path, f"version = 1\nname = {_as_toml(name)}\n{rest}".encode())
        _say(f"Wrote {path}.")
    if (config := read_config(path)).name != name:
        raise ValueError(f'{path} belongs to "{config.name}". Choose another --out.')
    if (key := Path(config.key)).exists():
        _say(f"Kept the key {key}.")
    else:
        create_key(key)
        _say(f"Wrote the key {key}. Keep it secret.")
    _say("This line is public, and goes under [roster] in the recipe:")
    typer.echo(roster_line(name, read_key(key)))


def _privacy_table(epsilon: float | None, data: Path | None) -> str:
    if epsilon is None:
        return 'mechanism = "masking"'
    if data is None:
        raise ValueError("--epsilon is the budget of a site's rows, so it needs --data")
    # This refuses a budget that no run could use.
    DifferentialPrivacy(epsilon)
    return f'mechanism = "dp"\nepsilon = {epsilon!r}  # for all runs together'


def _require_budget(path: Path, epsilon: float) -> None:
    mechanisms = read_config(path).policy().mechanisms
    if not any(
        isinstance(own, DifferentialPrivacy) and own.epsilon == epsilon for own in mechanisms
    ):
        raise ValueError(
            f'{path} exists, and `fedps init` never changes it. Set mechanism = "dp" and '
            f"epsilon = {epsilon!r} under its [privacy]."
        )


def _seen_from(folder: Path, file: Path) -> str:
    """A relative path stays one, so that the folders can move together."""
    if file.is_absolute():
        return str(file)
    return Path(os.path.relpath(file.resolve(), folder.resolve())).as_posix()


def _as_toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def serve(given: SimpleNamespace) -> None:
    config, terms = _prepare(given)
    if config.name != SERVER:
        raise ValueError(f'{given.site} is that of "{config.name}", not of "server"')
    out, report = given.out or Path(config.fitted), given.report or Path(config.report)
    for task, result in (("describe", report), ("fit", out)):
        if task in terms.tasks:
            for path in (result, ledger_path(result)):
                refuse_overwriting(path, [given.recipe, given.site, Path(config.key)])
                require_place(path)
    with listen(given.host, given.port) as listener, notes():
        host, port = listener.getsockname()[:2]
        _say(f"Listening on https://{f'[{host}]' if ':' in host else host}:{port}")
        with serving(listener, terms, given.wait, given.timeout, _say, given.deadline) as transport:

            def show(number: int, step: str) -> None:
                _say(f"{terms.tasks[len(run.ledger.fits) - 1]}, round {number}: {step}")

            run = Run.on(terms, transport, show)
            _conduct(run, terms, out, report)


def _conduct(run: Run, terms: Terms, out: Path, report: Path) -> None:
    """Each result is written as it comes, so that a later failure does not lose it."""
    lines = []
    ledger = (out if "fit" in terms.tasks else report).with_name(UNFINISHED)
    try:
        if "describe" in terms.tasks:
            description = run.describe()
            lines += set_aside([report, ledger_path(report)])
            description.to_html(report)
            ledger_path(report).unlink(missing_ok=True)
            ledger = ledger_path(report)
            lines.append(f"Wrote {report}")
        if "fit" in terms.tasks:
            result = run.fit()
            lines += set_aside([out, ledger_path(out)])
            result.save(out)
            ledger = ledger_path(out)
            lines.append(f"Wrote {out}, which `fedps show` prints")
        if (scoring := terms.recipe.score) is not None:
            score = Score(scoring.metric, run.score(result.fitted), scoring.held_out)
            save_score(out, score)
            lines.insert(0, str(score))
    finally:
        if run.ledger.fits:
            if ledger.name == UNFINISHED:
                lines += set_aside([ledger])
            write_atomically(ledger, f"{run.ledger}\n".encode())
            _print([*_verdict(run.ledger), *lines, f"Wrote {ledger}"])


def _verdict(ledger: Ledger) -> list[str]:
    """As much of the verdict as one screen has room for. Its worst findings come first."""
    wrapper = textwrap.TextWrapper(80, "  * ", "    ")
    findings = [wrapper.wrap(printable(finding)) for finding in ledger.verdict()]
    lines = [f"What {len(ledger.cohort)} sites disclosed, in {ledger.rounds} rounds"]
    for number, finding in enumerate(findings):
        if number and len(lines) + len(finding) > _VERDICT_LINES:
            return [*lines, f"  * The ledger has {len(findings) - number} more findings."]
        lines += finding
    return lines


def _print(lines: Sequence[str]) -> None:
    for line in lines:
        typer.echo(printable(line))


def join(given: SimpleNamespace) -> None:
    address = address_of(given.url)
    config, terms = _prepare(given)
    if config.name == SERVER:
        raise ValueError(f"{given.site} is the server's. Join with a site's own file.")
    with notes():
        member = Member(config, terms, _say, given.accept_change)
        try:
            take_part(address, terms, member, given.wait, given.timeout, _say, given.deadline)
        finally:
            _print(member.conclude())
    if config.data is None:
        typer.echo("The run has ended.")


def _prepare(given: SimpleNamespace) -> tuple[SiteConfig, Terms]:
    for option in ("wait", "timeout", "deadline"):
        if not 0 < getattr(given, option) < math.inf:
            raise ValueError(f"--{option} must be a positive number of seconds")
    if threading.current_thread() is threading.main_thread():
        # Unwinding removes half-written files, and lets the server tell the sites.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("error: stopped"))
    with notes():
        return (config := read_config(given.site)), read_terms(given.recipe, config)


def flower_app(given: SimpleNamespace) -> None:
    if given.folder.exists():
        raise ValueError(f"{given.folder} exists already. Name a new folder.")
    source = Path(fedps.transports.__file__).with_name("flower-app")
    shutil.copytree(source, given.folder, ignore=shutil.ignore_patterns("__pycache__"))
    typer.echo(printable(f"Wrote {given.folder}. Its recipe is clinics/recipe.toml."))


def _say(line: str) -> None:
    typer.echo(printable(line), err=True)
