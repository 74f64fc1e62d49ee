"""The `fedps` command: its list of commands, and how it reports an error."""

import inspect
import sys
from collections.abc import Callable
from typing import Annotated

import typer

import fedps
from fedps.cli import across_sites, applying, auditing, fitting, setting_up
from fedps.cli.terminal import spell_out_unprintable, status

app = typer.Typer(
    help="Private federated preprocessing: your own files, experiments, figures and benchmarks.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def add_commands(*commands: Callable[..., None]) -> None:
    """The list of commands shows each one's whole first paragraph, which Typer would cut short."""
    for command in commands:
        paragraphs = inspect.cleandoc(command.__doc__ or "").split("\n\n")
        app.command(short_help=" ".join(paragraphs[0].split()))(command)


add_commands(
    fitting.describe,
    fitting.fit,
    applying.transform,
    applying.predict,
    applying.show,
    setting_up.init,
    across_sites.serve,
    across_sites.join,
    setting_up.flower_app,
    auditing.audit,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"fedps {fedps.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    spell_out_unprintable()
    try:
        app(prog_name="fedps")
    except Exception as error:
        from privacy import BudgetExceeded, ClientLost

        if not isinstance(error, ValueError | OSError | ClientLost | BudgetExceeded):
            raise
        status(f"error: {' '.join(str(error).split())}")
        sys.exit(1)
