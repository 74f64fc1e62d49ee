"""The work of the commands that set up, serve and join a run across real sites."""

import json
import math
import os
import shutil
import signal
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import typer

import fedps.transports
from fedps.cli.terminal import ledger_on_failure, notes
from fedps.core.files import require_place, write_atomically
from fedps.deploy import summary
from fedps.deploy.applying import refuse_overwriting
from fedps.deploy.config import SiteConfig, read_config
from fedps.deploy.fitted import ledger_path
from fedps.deploy.member import Member
from fedps.deploy.roster import Terms, check_name, create_key, read_key, read_terms, roster_line
from fedps.deploy.server import Run
from fedps.protocol.ledger import printable
from fedps.protocol.messages import SERVER
from fedps.transports.https.joining import address_of, take_part
from fedps.transports.https.serving import listen, serving

_FOR_A_CLIENT = """data = {data}

[rules]  # what exact totals may show
min_count = 5
min_rows = 10
min_change = 5

[privacy]  # the least that this site accepts
mechanism = "masking"
"""
_FOR_A_HELPER = 'privacy = "plain"  # it has no rows, so it accepts what its recipe names\n'


def init(given: SimpleNamespace) -> None:
    name, data, path = given.name, given.data, given.out / "site.toml"
    check_name(name)
    if data is not None and name == SERVER:
        raise ValueError('"server" is the server\'s name, and it has no data. Choose another.')
    if data is not None and not data.is_file():
        raise ValueError(f"{data}: there is no such file")
    if path.exists():
        _say(f"Kept {path} as it is.")
    else:
        given.out.mkdir(parents=True, exist_ok=True)
        rest = "" if name == SERVER else _FOR_A_HELPER
        if data is not None:
            rest = _FOR_A_CLIENT.format(data=_as_toml(_seen_from(given.out, data)))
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
    for path in [report] * ("describe" in terms.tasks) + [out] * ("fit" in terms.tasks):
        refuse_overwriting(path, [given.recipe, given.site, Path(config.key)])
        require_place(path)
    with listen(given.host, given.port) as listener, notes(), ledger_on_failure():
        host, port = listener.getsockname()[:2]
        _say(f"Listening on https://{f'[{host}]' if ':' in host else host}:{port}")
        with serving(listener, terms, given.wait, given.timeout, _say) as transport:

            def show(number: int, step: str) -> None:
                _say(f"{terms.tasks[len(run.ledger.fits) - 1]}, round {number}: {step}")

            run = Run.on(terms, transport, show)
            lines = _conduct(run, terms, out, report)
    typer.echo(f"What it cost, and who learned what\n{run.ledger}\n")
    typer.echo("\n".join(map(printable, lines)))


def _conduct(run: Run, terms: Terms, out: Path, report: Path) -> list[str]:
    """Each result is written as it comes, so that a later failure does not lose it."""
    lines = []
    if "describe" in terms.tasks:
        run.describe().to_html(report)
        lines.append(f"Wrote {report}")
    if "fit" in terms.tasks:
        (result := run.fit()).save(out)
        typer.echo(
            "\n".join(summary.describe(result.fitted, run.ledger.fits[-1].error_bars)) + "\n"
        )
        lines.append(f"Wrote {out}")
    if (scoring := terms.recipe.score) is not None:
        try:
            value = run.score(result.fitted)
        finally:
            write_atomically(ledger_path(out), f"{run.ledger}\n".encode())
        rows = "held-out rows" if scoring.held_out else "the rows that it was fitted on"
        lines.append(f"The model's {scoring.metric} on {rows} is {value:.6g}")
    return lines


def join(given: SimpleNamespace) -> None:
    address = address_of(given.url)
    config, terms = _prepare(given)
    if config.name == SERVER:
        raise ValueError(f"{given.site} is the server's. Join with a site's own file.")
    with notes():
        member = Member(config, terms, _say)
        take_part(address, terms, member, given.wait, given.timeout, _say)
    results = [config.report] * ("describe" in terms.tasks)
    results += [config.fitted, config.transformed] * ("fit" in terms.tasks)
    written = [f"Wrote {path}" for path in results if config.data and Path(path).exists()]
    typer.echo("\n".join(map(printable, written)) or "The run has ended.")


def _prepare(given: SimpleNamespace) -> tuple[SiteConfig, Terms]:
    for option in ("wait", "timeout"):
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
