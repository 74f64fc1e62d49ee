"""What commands print beside their results."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from fedps.protocol.schema import printable


@contextmanager
def notes() -> Iterator[None]:
    """Print each warning as it comes, once, as a line without Python's trimmings."""
    said = set()

    def say(message: Any, *_: Any) -> None:
        if (line := " ".join(str(message).split())) not in said:
            said.add(line)
            typer.echo(printable(f"note: {line}"), err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = say  # type: ignore[assignment]
        yield


@contextmanager
def ledger_on_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if hasattr(error, "ledger"):
            typer.echo(f"What it cost, and who learned what\n{error.ledger}\n")
        raise
