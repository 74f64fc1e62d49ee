"""Options that several commands share. A new read option is one more field of `ReadFlags`."""

import csv
import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import typer

_COLUMN_LISTS = ("names", "text", "numeric", "drop")


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def column_names(lists: Iterable[str] | None) -> list[str]:
    """Comma-separated names. One that holds a comma goes in double quotes."""
    return [name.strip() for row in csv.reader(lists or (), skipinitialspace=True) for name in row]


@dataclass(frozen=True)
class ReadFlags:
    """The flags of every command that reads a table, named as the fields of `ReadOptions`."""

    missing: Annotated[
        list[str] | None,
        option(
            "MARK", "A mark for a missing value, in place of NA, NULL and the like. Repeatable."
        ),
    ] = None
    also_missing: Annotated[
        list[str] | None,
        option("MARK", "One more mark for a missing value, such as ?. Repeatable."),
    ] = None
    sep: Annotated[
        str | None,
        option(
            "CHAR", 'The separator, or "tab". By default a comma, or what the file clearly has.'
        ),
    ] = None
    decimal: Annotated[str | None, option("CHAR", "The decimal mark. By default a point.")] = None
    thousands: Annotated[str | None, option("CHAR", "The mark between groups of three digits.")] = (
        None
    )
    encoding: Annotated[
        str | None, option("NAME", "Such as cp1252 or utf-16. By default utf-8.")
    ] = None
    header: Annotated[
        bool | None,
        typer.Option(
            "--header/--no-header",
            help="Whether the first line holds names. By default it does, unless --names is given.",
            show_default=False,
        ),
    ] = None
    names: Annotated[list[str] | None, option("A,B,...", "The names of all columns, in order.")] = (
        None
    )
    skip_rows: Annotated[int | None, option("N", "Lines to skip at the top, such as a title.")] = (
        None
    )
    skip_footer: Annotated[int | None, option("N", "Rows to skip at the end, such as totals.")] = (
        None
    )
    multiline: Annotated[
        bool | None,
        typer.Option("--multiline", help="Trust quoted cells that span lines, whatever they hold."),
    ] = None
    sheet: Annotated[str | None, option("NAME", "A workbook's sheet, if several have values.")] = (
        None
    )
    drop: Annotated[list[str] | None, option("A,B,...", "Columns to leave out altogether.")] = None

    def as_table(self) -> dict[str, Any]:
        """The flags that were given, as a recipe's `[read]` table would hold them."""
        return {
            key: column_names(value) if key in _COLUMN_LISTS else value
            for key, value in asdict(self).items()
            if value not in (None, (), [])
        }


@dataclass(frozen=True)
class FitReadFlags(ReadFlags):
    """Before a fit, the columns' types are still open."""

    text: Annotated[list[str] | None, option("A,B,...", "Columns to keep as text: 007, NA.")] = None
    numeric: Annotated[
        list[str] | None, option("A,B,...", "Columns to read as numbers, leading zeros and all.")
    ] = None


@dataclass(frozen=True)
class ApplyReadFlags(ReadFlags):
    """A fitted file has the columns' types, unless `fedps.save` wrote it."""

    text: Annotated[
        list[str] | None, option("A,B,...", "The text columns, for a file from fedps.save.")
    ] = None


def with_read_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of the command's parameter `reading`, which it cannot group itself."""
    parameters = list(inspect.signature(command).parameters.values())
    position = [parameter.name for parameter in parameters].index("reading")
    group = parameters[position].annotation
    flags = inspect.signature(group).parameters
    parameters[position : position + 1] = [
        flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags.values()
    ]

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        reading = group(**{name: arguments.pop(name) for name in flags})
        command(**arguments, reading=reading)

    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags
