"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


Sep = Annotated[
    str | None,
    option("CHAR", 'The separator, or "tab". By default a comma, or what the file clearly has.'),
]
Decimal = Annotated[str | None, option("CHAR", "The decimal mark. By default a point.")]
Thousands = Annotated[str | None, option("CHAR", "The mark between groups of three digits.")]
Encoding = Annotated[str | None, option("NAME", "Such as cp1252 or utf-16. By default utf-8.")]
Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header",
        help="Whether the first line holds names. By default it does, unless --names is given.",
        show_default=False,
    ),
]
Names = Annotated[list[str] | None, option("A,B,...", "The names of all columns, in order.")]
SkipRows = Annotated[int | None, option("N", "Lines to skip at the top, such as a title.")]
SkipFooter = Annotated[int | None, option("N", "Rows to skip at the end, such as totals.")]
Missing = Annotated[
    list[str] | None,
    option("MARK", "A mark for a missing value, in place of NA, NULL and the like. Repeatable."),
]
AlsoMissing = Annotated[
    list[str] | None, option("MARK", "One more mark for a missing value, such as ?. Repeatable.")
]
Multiline = Annotated[
    bool | None,
    typer.Option("--multiline", help="Trust quoted cells that span lines, whatever they hold."),
]
Text = Annotated[list[str] | None, option("A,B,...", "Columns to keep as text: 007, NA.")]
Drop = Annotated[list[str] | None, option("A,B,...", "Columns to leave out altogether.")]
Fitted = Annotated[Path, typer.Argument(metavar="FITTED.json", help="What `fedps fit` wrote.")]
File = Annotated[Path, typer.Argument(metavar="FILE", help="A CSV, Parquet or .xlsx file.")]
Out = Annotated[Path, option("OUT.csv", "CSV, or by its suffix .tsv, .json, .xlsx or .parquet.")]
SavedText = Annotated[
    list[str] | None, option("A,B,...", "The text columns, for a file from fedps.save.")
]
Imports = Annotated[
    list[str] | None,
    typer.Option("--import", metavar="MODULE", help="Where your own estimator is. Repeatable."),
]


Sheet = Annotated[str | None, option("NAME", "A workbook's sheet, if several have values.")]
Numeric = Annotated[
    list[str] | None, option("A,B,...", "Columns to read as numbers, leading zeros and all.")
]
Files = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[FILE]...", help="One CSV, Parquet or .xlsx file per client."),
]
RecipeFile = Annotated[
    Path | None, option("RECIPE.toml", "Steps, privacy settings and clients' files.")
]
Privacy = Annotated[
    str | None,
    option("NAME", "plain, masking (the default), committee, paillier or bfv. DP needs a recipe."),
]
MinCount = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=1,
        help="Name no value that fewer rows hold. By default 5.",
        show_default=False,
    ),
]
Keep = Annotated[
    list[str] | None, option("A,B,...", "Columns to keep although they look like identifiers.")
]
Carry = Annotated[
    list[str] | None, option("A,B,...", "Columns to pass through untouched, such as a row's id.")
]
ReadingRecipe = Annotated[
    Path | None, option("RECIPE.toml", "Read the file as this recipe does, with its [columns].")
]
Client = Annotated[str | None, option("NAME", "Read it as this client of the recipe does.")]
ReadingSite = Annotated[Path | None, option("SITE.toml", "Read it as this deployed site does.")]
AgreedRecipe = Annotated[
    Path, typer.Argument(metavar="RECIPE.toml", help="Your own copy, with its [roster].")
]
OwnSite = Annotated[Path, option("SITE.toml", "What `fedps init` wrote.")]
Deadline = Annotated[
    float, typer.Option(metavar="SECONDS", help="For the whole run, once it has begun.")
]
