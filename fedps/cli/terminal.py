"""What commands print. Users' text is shown as it is, with no markup or control codes."""

import codecs
import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from rich.console import Console

_HANDLER = "fedps-spell-out"
_SPELLINGS = {"ε": "epsilon", "δ": "delta", "ρ": "rho", "σ": "sigma", "±": "+/-", "…": "..."}


def console(error: bool = False) -> "Console":
    from rich.console import Console

    made = Console(stderr=error, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = 160
    return made


def say(*lines: str, error: bool = False) -> None:
    from fedps.protocol.schema import printable

    output = console(error)
    for line in lines:
        output.print(printable(line), soft_wrap=True)


def status(line: str) -> None:
    """A line about the work goes to standard error, apart from the result."""
    say(line, error=True)


@contextmanager
def warnings_as_lines(label: str) -> Iterator[None]:
    """Print each warning once, as it comes, without Python's file name and source line."""
    said = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        line = " ".join(str(message).split())
        if line not in said:
            said.add(line)
            status(f"{label}: {line}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


@contextmanager
def notes() -> Iterator[None]:
    """Print the library's warnings as notes, whatever Python's filters say."""
    with warnings_as_lines("note"):
        warnings.simplefilter("always", UserWarning)
        yield


@contextmanager
def ledger_on_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if hasattr(error, "ledger"):
            typer.echo(f"What it cost, and who learned what\n{error.ledger}\n")
        raise


def spell_out_unprintable() -> None:
    """On Windows, output that goes to a file or a pipe is often cp1252, which has no ε."""
    codecs.register_error(_HANDLER, _spelled_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_HANDLER)


def _spelled_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    characters = error.object[error.start : error.end]
    return "".join(_SPELLINGS.get(c, ascii(c)[1:-1]) for c in characters), error.end
