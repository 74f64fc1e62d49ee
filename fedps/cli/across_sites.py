"""`fedps serve` and `fedps join`: the two ends of a run across real sites."""

import math
import signal
import sys
import textwrap
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedps.cli.options import option
from fedps.cli.terminal import notes, say, status

if TYPE_CHECKING:
    from fedps.exposure.ledger import Ledger
    from fedps.sites.roster import Terms
    from fedps.sites.server import Run
    from fedps.sites.site_file import SiteConfig

AgreedRecipe = Annotated[
    Path, typer.Argument(metavar="RECIPE.toml", help="Your own copy, with its [roster].")
]
OwnSite = Annotated[Path, option("SITE.toml", "What `fedps init` wrote.")]
Deadline = Annotated[
    float, typer.Option(metavar="SECONDS", help="For the whole run, once it has begun.")
]

_VERDICT_LINES = 14


def serve(
    recipe: AgreedRecipe,
    site: OwnSite,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", help="0 takes any that is free.")] = 8443,
    out: Annotated[
        Path | None, option("FITTED.json", "By default beside the site file, with its ledger.")
    ] = None,
    report: Annotated[
        Path | None, option("REPORT.html", "For [describe]. By default beside the site file.")
    ] = None,
    wait: Annotated[float, typer.Option(metavar="SECONDS", help="For all to join.")] = 3600,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For a silent site.")] = 300,
    deadline: Deadline = 21_600,
) -> None:
    """Run a recipe across the sites on its roster, once they have joined."""
    from fedps.apply.applying import refuse_overwriting
    from fedps.apply.fitted import ledger_path
    from fedps.protocol.messages import SERVER
    from fedps.sites.server import Run
    from fedps.storage.files import require_place
    from fedps.transports.https.serving import listen, serving

    _require_seconds(wait=wait, timeout=timeout, deadline=deadline)
    config, terms = _prepare(site, recipe)
    if config.name != SERVER:
        raise ValueError(f'{site} is that of "{config.name}", not of "server"')
    out = out or Path(config.fitted)
    report = report or Path(config.report)
    for task, result in (("describe", report), ("fit", out)):
        if task in terms.tasks:
            for path in (result, ledger_path(result)):
                refuse_overwriting(path, [recipe, site, Path(config.key)])
                require_place(path)
    with listen(host, port) as listener, notes():
        host, port = listener.getsockname()[:2]
        if ":" in host:
            host = f"[{host}]"
        status(f"Listening on https://{host}:{port}")
        with serving(listener, terms, wait, timeout, status, deadline) as transport:

            def show(number: int, step: str) -> None:
                status(f"{terms.tasks[len(run.ledger.fits) - 1]}, round {number}: {step}")

            run = Run.on(terms, transport, show)
            _conduct(run, terms, out, report)


def _conduct(run: "Run", terms: "Terms", out: Path, report: Path) -> None:
    """Each result is written as it comes, so that a later failure does not lose it."""
    from fedps.apply.fitted import Score, ledger_path, save_score
    from fedps.sites.member import UNFINISHED
    from fedps.storage.earlier import set_aside
    from fedps.storage.files import write_atomically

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
        scoring = terms.recipe.score
        if scoring is not None:
            score = Score(scoring.metric, run.score(result.fitted), scoring.held_out)
            save_score(out, score)
            lines.insert(0, str(score))
    finally:
        if run.ledger.fits:
            if ledger.name == UNFINISHED:
                lines += set_aside([ledger])
            write_atomically(ledger, f"{run.ledger}\n".encode())
            say(*_verdict(run.ledger), *lines, f"Wrote {ledger}")


def _verdict(ledger: "Ledger") -> list[str]:
    """As much of the verdict as one screen has room for. Its worst findings come first."""
    from fedps.protocol.schema import counted, printable

    wrapper = textwrap.TextWrapper(80, "  * ", "    ")
    findings = [wrapper.wrap(printable(finding)) for finding in ledger.verdict()]
    lines = [f"What {len(ledger.cohort)} sites disclosed, in {ledger.rounds} rounds"]
    for number, finding in enumerate(findings):
        if number and len(lines) + len(finding) > _VERDICT_LINES:
            more = counted(len(findings) - number, "more finding")
            return [*lines, f"  * The ledger has {more}."]
        lines += finding
    return lines


def join(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server, as https://HOST:PORT.")],
    recipe: AgreedRecipe,
    site: OwnSite,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", help="For a server that is not up yet.")
    ] = 3600,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="For a server that has gone silent.")
    ] = 300,
    deadline: Deadline = 21_600,
    accept_change: Annotated[
        bool,
        typer.Option(
            "--accept-change",
            help="Approve this one run, though a few rows or the other sites have changed.",
        ),
    ] = False,
) -> None:
    """Take part in one run of this recipe, and in no other, as a site or a helper."""
    from fedps.protocol.messages import SERVER
    from fedps.sites.member import Member
    from fedps.transports.https.joining import address_of, take_part

    address = address_of(url)
    _require_seconds(wait=wait, timeout=timeout, deadline=deadline)
    config, terms = _prepare(site, recipe)
    if config.name == SERVER:
        raise ValueError(f"{site} is the server's. Join with a site's own file.")
    with notes():
        member = Member(config, terms, status, accept_change)
        try:
            take_part(address, terms, member, wait, timeout, status, deadline)
        finally:
            say(*member.conclude())
    if config.data is None:
        say("The run has ended.")


def _require_seconds(**options: float) -> None:
    for name, seconds in options.items():
        if not 0 < seconds < math.inf:
            raise ValueError(f"--{name} must be a positive number of seconds")


def _prepare(site: Path, recipe: Path) -> tuple["SiteConfig", "Terms"]:
    from fedps.sites.roster import read_terms
    from fedps.sites.site_file import read_config

    if threading.current_thread() is threading.main_thread():
        # Unwinding removes half-written files, and lets the server tell the sites.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("error: stopped"))
    with notes():
        config = read_config(site)
        return config, read_terms(recipe, config)
