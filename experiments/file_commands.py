"""The arguments and help of the commands whose work is in `fedps.cli`.

They stand here, since importing anything from `fedps` loads scikit-learn, and help must be quick.
"""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

import typer

from . import file_options as o


def _run(module: str, given: dict[str, Any]) -> None:
    """Call the function of the command's name with its arguments, as Typer has converted them."""
    context = given.pop("context")
    name = context.command.name.replace("-", "_")
    getattr(import_module(f"fedps.cli.{module}"), name)(SimpleNamespace(**given))


def describe(
    context: typer.Context,
    files: o.Files = None,
    out: Annotated[Path | None, o.option("REPORT.html", "The report to write.")] = None,
    by: Annotated[str | None, o.option("COLUMN", "Also describe the rows of each value.")] = None,
    recipe: o.RecipeFile = None,
    privacy: o.Privacy = None,
    target: Annotated[str | None, o.option("COLUMN", "Check that all sites code it alike.")] = None,
    min_count: o.MinCount = None,
    keep: o.Keep = None,
    missing: o.Missing = None,
    also_missing: o.AlsoMissing = None,
    sep: o.Sep = None,
    decimal: o.Decimal = None,
    thousands: o.Thousands = None,
    encoding: o.Encoding = None,
    header: o.Header = None,
    names: o.Names = None,
    skip_rows: o.SkipRows = None,
    skip_footer: o.SkipFooter = None,
    multiline: o.Multiline = None,
    sheet: o.Sheet = None,
    drop: o.Drop = None,
    text: o.Text = None,
    numeric: o.Numeric = None,
) -> None:
    """Describe several files as one table, and note where they disagree.

    It simulates a site for each file, and leaves out whatever fewer than 5 rows hold.
    """
    _run("on_files", locals())


def fit(
    context: typer.Context,
    out: Annotated[
        Path | None, o.option("FITTED.json", "The fitted file to write. Its ledger goes beside it.")
    ] = None,
    files: o.Files = None,
    recipe: o.RecipeFile = None,
    privacy: o.Privacy = None,
    target: Annotated[
        str | None, o.option("COLUMN", "What a model predicts. Other steps leave it untouched.")
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Only say what it would disclose, and in how many rounds."),
    ] = False,
    site: Annotated[
        Path | None, o.option("SITE.toml", "With --dry-run: judge it by this site's own rules.")
    ] = None,
    min_count: o.MinCount = None,
    keep: o.Keep = None,
    missing: o.Missing = None,
    also_missing: o.AlsoMissing = None,
    sep: o.Sep = None,
    decimal: o.Decimal = None,
    thousands: o.Thousands = None,
    encoding: o.Encoding = None,
    header: o.Header = None,
    names: o.Names = None,
    skip_rows: o.SkipRows = None,
    skip_footer: o.SkipFooter = None,
    multiline: o.Multiline = None,
    sheet: o.Sheet = None,
    drop: o.Drop = None,
    text: o.Text = None,
    numeric: o.Numeric = None,
) -> None:
    """Fit preprocessing, or a model, on several files, simulating a site for each.

    Without a recipe, numbers get median imputation and scaling, and text gets most-frequent
    imputation and one-hot encoding.
    """
    if out is None and not dry_run:
        raise typer.BadParameter("name the fitted file to write", param_hint="'--out'")
    if site is not None and not dry_run:
        raise typer.BadParameter("it goes with --dry-run", param_hint="'--site'")
    _run("on_files", locals())


def transform(
    context: typer.Context,
    fitted: o.Fitted,
    file: o.File,
    out: o.Out,
    carry: o.Carry = None,
    recipe: o.ReadingRecipe = None,
    client: o.Client = None,
    site: o.ReadingSite = None,
    missing: o.Missing = None,
    also_missing: o.AlsoMissing = None,
    sep: o.Sep = None,
    decimal: o.Decimal = None,
    thousands: o.Thousands = None,
    encoding: o.Encoding = None,
    header: o.Header = None,
    names: o.Names = None,
    skip_rows: o.SkipRows = None,
    skip_footer: o.SkipFooter = None,
    multiline: o.Multiline = None,
    sheet: o.Sheet = None,
    drop: o.Drop = None,
    text: o.SavedText = None,
    imports: o.Imports = None,
) -> None:
    """Apply a fitted file to a table of any length.

    Column types and missing-value marks come from the fitted file.
    """
    _run("on_files", locals())


def predict(
    context: typer.Context,
    fitted: o.Fitted,
    file: o.File,
    out: o.Out,
    proba: Annotated[
        bool, typer.Option("--proba", help="Add a column with each class's probability.")
    ] = False,
    carry: o.Carry = None,
    recipe: o.ReadingRecipe = None,
    client: o.Client = None,
    site: o.ReadingSite = None,
    missing: o.Missing = None,
    also_missing: o.AlsoMissing = None,
    sep: o.Sep = None,
    decimal: o.Decimal = None,
    thousands: o.Thousands = None,
    encoding: o.Encoding = None,
    header: o.Header = None,
    names: o.Names = None,
    skip_rows: o.SkipRows = None,
    skip_footer: o.SkipFooter = None,
    multiline: o.Multiline = None,
    sheet: o.Sheet = None,
    drop: o.Drop = None,
    text: o.SavedText = None,
    imports: o.Imports = None,
) -> None:
    """Predict for each row of a table, with a fitted file that ends in a model.

    The output keeps the rows' order, and has the target last if the table has it.
    """
    _run("on_files", locals())


def show(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A fitted file, or a site's log.")],
    imports: o.Imports = None,
) -> None:
    """Print a fitted file, with its ledger if that is beside it, or a site's log."""
    _run("on_files", locals())


def init(
    context: typer.Context,
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="A site's name, a helper's, or \"server\".")
    ],
    out: Annotated[Path, o.option("DIR", "The folder for site.toml and the key.")],
    data: Annotated[Path | None, o.option("FILE", "The site's rows.")] = None,
    epsilon: Annotated[
        float | None, o.option("E", "Accept only differential privacy, with this budget in all.")
    ] = None,
) -> None:
    """Set up one party of a run across sites, and print its line for the recipe's [roster].

    It never replaces a key or a site file, so run it again to see the line again.
    """
    _run("across_sites", locals())


def serve(
    context: typer.Context,
    recipe: o.AgreedRecipe,
    site: o.OwnSite,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", help="0 takes any that is free.")] = 8443,
    out: Annotated[
        Path | None, o.option("FITTED.json", "By default beside the site file, with its ledger.")
    ] = None,
    report: Annotated[
        Path | None, o.option("REPORT.html", "For [describe]. By default beside the site file.")
    ] = None,
    wait: Annotated[float, typer.Option(metavar="SECONDS", help="For all to join.")] = 3600,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For a silent site.")] = 300,
    deadline: o.Deadline = 21_600,
) -> None:
    """Run a recipe across the sites on its roster, once they have joined."""
    _run("across_sites", locals())


def join(
    context: typer.Context,
    url: Annotated[str, typer.Argument(metavar="URL", help="The server, as https://HOST:PORT.")],
    recipe: o.AgreedRecipe,
    site: o.OwnSite,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", help="For a server that is not up yet.")
    ] = 3600,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="For a server that has gone silent.")
    ] = 300,
    deadline: o.Deadline = 21_600,
    accept_change: Annotated[
        bool,
        typer.Option(
            "--accept-change",
            help="Approve this one run, though a few rows or the other sites have changed.",
        ),
    ] = False,
) -> None:
    """Take part in one run of this recipe, and in no other, as a site or a helper."""
    _run("across_sites", locals())


def flower_app(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
) -> None:
    """Write an example Flower app, which fits a recipe and then trains a model."""
    _run("across_sites", locals())


def audit(
    context: typer.Context,
    preprocessor: Annotated[
        str | None, o.option("NAME", "A class, or module:Class. By default StandardScaler.")
    ] = None,
    model: Annotated[
        str | None,
        o.option("NAME", "LogisticRegression or MLPClassifier, alone or after --preprocessor."),
    ] = None,
    recipe: Annotated[
        Path | None, o.option("RECIPE.toml", "Audit its steps and [privacy] table instead.")
    ] = None,
    epsilon: Annotated[float | None, o.option("X", "The claim. By default 1.")] = None,
    delta: Annotated[float | None, o.option("X", "By default 1e-6.")] = None,
    over: Annotated[
        str | None,
        o.option("NAME", "plain, masking (the default), committee, paillier, bfv or module:Class."),
    ] = None,
    mechanism: Annotated[
        str | None, o.option("MODULE:CLASS", "Your own subclass of DifferentialPrivacy.")
    ] = None,
    steps: Annotated[int | None, o.option("N", "Steps of training. By default 4.")] = None,
    sampling_rate: Annotated[
        float | None, o.option("Q", "A row's chance to be in a step. By default 0.5.")
    ] = None,
    clients: Annotated[int, typer.Option(metavar="N", help="How many take part.")] = 3,
    runs: Annotated[int, typer.Option(metavar="N", help="Fits on each table.")] = 500,
    confidence: Annotated[float, typer.Option(metavar="P", help="Of the bound.")] = 0.99,
) -> None:
    """Test a claim of differential privacy, by a lower bound on epsilon.

    Fits many times on two made-up tables that differ in one row, and tries to tell them apart
    from what the server sees. Exits with status 3 if the bound exceeds the claim.
    """
    _run("auditing", locals())


COMMANDS: list[Callable[..., None]] = [
    describe,
    fit,
    transform,
    predict,
    show,
    init,
    serve,
    join,
    flower_app,
    audit,
]
