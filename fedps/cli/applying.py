"""`fedps transform`, `predict` and `show`, which use a fitted file."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedps.cli.options import ApplyReadFlags, column_names, option, with_read_flags
from fedps.cli.terminal import notes, say

if TYPE_CHECKING:
    from fedps.csvfiles import ReadOptions

Fitted = Annotated[Path, typer.Argument(metavar="FITTED.json", help="What `fedps fit` wrote.")]
File = Annotated[Path, typer.Argument(metavar="FILE", help="A CSV, Parquet or .xlsx file.")]
Out = Annotated[Path, option("OUT.csv", "CSV, or by its suffix .tsv, .json, .xlsx or .parquet.")]
Carry = Annotated[
    list[str] | None, option("A,B,...", "Columns to pass through untouched, such as a row's id.")
]
ReadingRecipe = Annotated[
    Path | None, option("RECIPE.toml", "Read the file as this recipe does, with its [columns].")
]
Client = Annotated[str | None, option("NAME", "Read it as this client of the recipe does.")]
ReadingSite = Annotated[Path | None, option("SITE.toml", "Read it as this deployed site does.")]
Imports = Annotated[
    list[str] | None,
    typer.Option("--import", metavar="MODULE", help="Where your own estimator is. Repeatable."),
]


@with_read_flags
def transform(
    fitted: Fitted,
    file: File,
    out: Out,
    carry: Carry = None,
    recipe: ReadingRecipe = None,
    client: Client = None,
    site: ReadingSite = None,
    *,
    reading: ApplyReadFlags,
    imports: Imports = None,
) -> None:
    """Apply a fitted file to a table of any length.

    Column types and missing-value marks come from the fitted file.
    """
    from fedps.apply.applying import transform_file

    _import_estimators(imports)
    options = _read_options(fitted, out, recipe, client, site, reading)
    with notes():
        n_rows = transform_file(fitted, file, out, options, column_names(carry))
    say(f"Wrote {n_rows:,} rows to {out}")


@with_read_flags
def predict(
    fitted: Fitted,
    file: File,
    out: Out,
    proba: Annotated[
        bool, typer.Option("--proba", help="Add a column with each class's probability.")
    ] = False,
    carry: Carry = None,
    recipe: ReadingRecipe = None,
    client: Client = None,
    site: ReadingSite = None,
    *,
    reading: ApplyReadFlags,
    imports: Imports = None,
) -> None:
    """Predict for each row of a table, with a fitted file that ends in a model.

    The output keeps the rows' order, and has the target last if the table has it.
    """
    from fedps.apply.applying import predict_file

    _import_estimators(imports)
    options = _read_options(fitted, out, recipe, client, site, reading)
    with notes():
        n_rows = predict_file(fitted, file, out, options, column_names(carry), probabilities=proba)
    say(f"Wrote {n_rows:,} rows to {out}")


def show(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A fitted file, or a site's log.")],
    imports: Imports = None,
) -> None:
    """Print a fitted file, with its ledger if that is beside it, or a site's log."""
    from fedps.apply import summary
    from fedps.apply.fitted import ledger_path, load_fitted, read_score
    from fedps.protocol.schema import quoted
    from fedps.sites.audit_log import is_log, log_lines

    _import_estimators(imports)
    if is_log(file):
        typer.echo("\n".join(log_lines(file)))
        return
    fitted, columns = load_fitted(file)
    say(f"{file} holds a fitted {type(fitted).__name__}.")
    if columns is not None:
        for kind in ("number", "text", "code"):
            if names := [name for name, own in columns.types.items() if own == kind]:
                say(f"Read as {kind}: {quoted(names, most=20)}")
    typer.echo("\n".join(summary.describe(fitted)))
    score = read_score(file)
    if score is not None:
        say("", str(score))
    ledger = ledger_path(file)
    if ledger.is_file():
        lines = ledger.read_text("utf-8-sig", errors="replace").splitlines()
        say("", "What it cost, and who learned what", *lines)


def _import_estimators(modules: Sequence[str] | None) -> None:
    """A fitted file can name only registered estimators: ours, and those of `modules`."""
    import fedps.catalogue  # noqa: F401
    from fedps.recipes.steps import imported

    for module in modules or ():
        imported(module)


def _read_options(
    fitted: Path,
    out: Path,
    recipe_file: Path | None,
    client: str | None,
    site: Path | None,
    flags: ApplyReadFlags,
) -> "ReadOptions":
    """The flags, laid over what the files say. None of those files may be `out`."""
    from fedps.apply.applying import refuse_overwriting
    from fedps.apply.column_rules import reading_for
    from fedps.csvfiles import ReadOptions
    from fedps.recipes.recipe import merged

    refuse_overwriting(out, [path for path in (recipe_file, site) if path])
    stored = reading_for(fitted, _stored_options(recipe_file, client, site))
    return ReadOptions.of(merged(stored, flags.as_table()))


def _stored_options(
    recipe_file: Path | None, client: str | None, site: Path | None
) -> dict[str, Any] | None:
    """How the recipe, and its client or a deployed site, read their files. None without either."""
    from fedps.protocol.schema import quoted
    from fedps.recipes.recipe import Recipe, merged, read_recipe
    from fedps.sites.site_file import read_config

    with notes():
        recipe = Recipe() if recipe_file is None else read_recipe(recipe_file)
    if client is not None and (recipe_file is None or site is not None):
        raise ValueError("--client goes with --recipe, and not with --site")
    if site is not None:
        config = read_config(site)
        options = merged(recipe.reading_at(config.name), config.reading)
    elif client is not None:
        options = recipe.reading_of(client)
    elif any("columns" in table for table in recipe.clients.values()):
        raise ValueError(
            f"the recipe's clients have [columns] of their own. Say whose file this is with "
            f"--client: one of {quoted([*recipe.clients], most=12)}."
        )
    else:
        return None if recipe_file is None else recipe.reading
    # Its marks are then known, even if they are only the usual ones.
    return merged(options, {"also_missing": [""]})
