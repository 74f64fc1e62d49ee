"""The commands that work on users' own files and recipes."""

import csv
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from fedps.audit.report import run_audit
from fedps.audit.subject import of_estimators, of_recipe
from fedps.core.files import require_place
from fedps.core.predictions import model_in
from fedps.csvfiles import ReadOptions
from fedps.deploy import simulation
from fedps.deploy.applying import predict_file, refuse_overwriting, transform_file
from fedps.deploy.fitted import ledger_path, load_fitted
from fedps.deploy.recipes import Recipe, merged, read_recipe
from fedps.deploy.simulation import Source, fit_files, sources_of
from fedps.deploy.site_log import is_log, log_lines
from fedps.deploy.steps import declaration_for, imported
from fedps.deploy.summary import describe
from fedps.protocol.ledger import printable
from fedps.protocol.schema import quoted
from privacy import Mechanism, from_config

_COLUMN_LISTS = ("names", "text", "numeric", "drop")


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


Sep = Annotated[
    str | None,
    _option("CHAR", 'The separator, or "tab". By default a comma, or what the file clearly has.'),
]
Decimal = Annotated[str | None, _option("CHAR", "The decimal mark. By default a point.")]
Thousands = Annotated[str | None, _option("CHAR", "The mark between groups of three digits.")]
Encoding = Annotated[str | None, _option("NAME", "Such as cp1252 or utf-16. By default utf-8.")]
Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header",
        help="Whether the first line holds names. By default it does, unless --names is given.",
        show_default=False,
    ),
]
Names = Annotated[list[str] | None, _option("A,B,...", "The names of all columns, in order.")]
SkipRows = Annotated[int | None, _option("N", "Lines to skip at the top, such as a title.")]
SkipFooter = Annotated[int | None, _option("N", "Rows to skip at the end, such as totals.")]
Missing = Annotated[
    list[str] | None,
    _option("MARK", "A mark for a missing value, in place of NA, NULL and the like. Repeatable."),
]
AlsoMissing = Annotated[
    list[str] | None, _option("MARK", "One more mark for a missing value, such as ?. Repeatable.")
]
Multiline = Annotated[
    bool | None,
    typer.Option("--multiline", help="Trust quoted cells that span lines, whatever they hold."),
]
Text = Annotated[list[str] | None, _option("A,B,...", "Columns to keep as text: 007, NA.")]
Drop = Annotated[list[str] | None, _option("A,B,...", "Columns to leave out altogether.")]
Fitted = Annotated[Path, typer.Argument(metavar="FITTED.json", help="What `fedps fit` wrote.")]
File = Annotated[Path, typer.Argument(metavar="FILE", help="A CSV or Parquet file.")]
Out = Annotated[Path, _option("OUT.csv", "CSV, or by its suffix .tsv, .json, .xlsx or .parquet.")]
SavedText = Annotated[
    list[str] | None, _option("A,B,...", "The text columns, for a file from fedps.save.")
]
Imports = Annotated[
    list[str] | None,
    typer.Option("--import", metavar="MODULE", help="Where your own estimator is. Repeatable."),
]


def fit(
    context: typer.Context,
    out: Annotated[
        Path | None, _option("FITTED.json", "The fitted file to write. Its ledger goes beside it.")
    ] = None,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="One CSV or Parquet file per client."),
    ] = None,
    recipe: Annotated[
        Path | None, _option("RECIPE.toml", "Steps, privacy settings and clients' files.")
    ] = None,
    privacy: Annotated[
        str | None,
        _option(
            "NAME", "plain, masking (the default), committee, paillier or bfv. DP needs a recipe."
        ),
    ] = None,
    target: Annotated[
        str | None, _option("COLUMN", "What a model predicts. Other steps leave it untouched.")
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Only say what it would disclose, and in how many rounds."),
    ] = False,
    drop: Drop = None,
    keep: Annotated[
        list[str] | None, _option("A,B,...", "Text columns to fit although most values are unique.")
    ] = None,
    text: Text = None,
    numeric: Annotated[
        list[str] | None, _option("A,B,...", "Columns to read as numbers, leading zeros and all.")
    ] = None,
    missing: Missing = None,
    also_missing: AlsoMissing = None,
    sep: Sep = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    encoding: Encoding = None,
    header: Header = None,
    names: Names = None,
    skip_rows: SkipRows = None,
    skip_footer: SkipFooter = None,
    multiline: Multiline = None,
) -> None:
    """Fit preprocessing, or a model, on several files, simulating a site for each.

    Without a recipe, numbers get median imputation and scaling, and text gets most-frequent
    imputation and one-hot encoding.
    """
    if out is None and not dry_run:
        raise typer.BadParameter("name the fitted file to write", param_hint="'--out'")
    plan = Recipe() if recipe is None else _recipe(recipe)
    plan = msgspec.structs.replace(
        plan,
        read=merged(plan.read, _read_options(context.params)),
        target=plan.target if target is None else target,
        keep=(*plan.keep, *_split(keep or ())),
    )
    mechanism = _mechanism(plan.privacy, privacy)
    sources = sources_of(files or (), plan, (recipe or Path()).parent, mechanism.helpers)
    if dry_run or out is None:
        _dry_run(sources, plan, mechanism)
        return
    for written in (out, ledger_path(out)):
        refuse_overwriting(written, [recipe or Path(), *(each.path for each in sources.values())])
    require_place(out)
    with _notes(), _ledger_on_failure():
        result = fit_files(sources, plan, mechanism)
    result.save(out)

    n_numeric = sum(kind == "number" for kind in result.columns.types.values())
    typer.echo(
        f"Fitted {n_numeric} numeric and {len(result.columns.types) - n_numeric} text columns of "
        f"{len(sources)} clients under {type(mechanism).__name__}."
    )
    typer.echo("\n".join(describe(result.fitted, result.ledger.fits[-1].error_bars)))
    typer.echo(f"\nWhat it cost, and who learned what\n{result.ledger}\n")
    if mechanism.noisy:
        typer.echo(
            "The privacy budget covers this one run. Nothing records it, so running again on the "
            "same rows spends it again."
        )
    use = "" if model_in(result.fitted) is None else ", which `fedps predict` applies"
    typer.echo(printable(f"Wrote {out}{use}"))


def _dry_run(sources: Mapping[str, Source], plan: Recipe, mechanism: Mechanism) -> None:
    with _notes():
        ledger = simulation.dry_run(sources, plan, mechanism)
    typer.echo(
        f"Dry run: nothing was sent or written, and no budget was spent. On made-up rows with "
        f"these columns, the fit takes about {ledger.rounds} rounds, and would disclose this."
        f"\n\n{ledger}"
    )


def show(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A fitted file, or a site's log.")],
    imports: Imports = None,
) -> None:
    """Print a fitted file, with its ledger if that is beside it, or a site's log."""
    for module in imports or ():
        imported(module)
    if is_log(file):
        typer.echo("\n".join(log_lines(file)))
        return
    fitted, columns = load_fitted(file)
    typer.echo(printable(f"{file} holds a fitted {type(fitted).__name__}."))
    for kind in ("number", "text", "code") if columns is not None else ():
        if names := [name for name, own in columns.types.items() if own == kind]:  # type: ignore[union-attr]
            typer.echo(printable(f"Read as {kind}: {quoted(names, most=20)}"))
    typer.echo("\n".join(describe(fitted)))
    if (beside := ledger_path(file)).is_file():
        lines = beside.read_text("utf-8-sig", errors="replace").splitlines()
        typer.echo("\n".join(["", "What it cost, and who learned what", *map(printable, lines)]))


def transform(
    context: typer.Context,
    fitted: Fitted,
    file: File,
    out: Out,
    missing: Missing = None,
    also_missing: AlsoMissing = None,
    sep: Sep = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    encoding: Encoding = None,
    header: Header = None,
    names: Names = None,
    skip_rows: SkipRows = None,
    skip_footer: SkipFooter = None,
    multiline: Multiline = None,
    drop: Drop = None,
    text: SavedText = None,
    imports: Imports = None,
) -> None:
    """Apply a fitted file to a table of any length.

    Column types and missing-value marks come from the fitted file.
    """
    _apply(partial(transform_file, fitted, file, out), context.params)


def predict(
    context: typer.Context,
    fitted: Fitted,
    file: File,
    out: Out,
    proba: Annotated[
        bool, typer.Option("--proba", help="Add a column with each class's probability.")
    ] = False,
    missing: Missing = None,
    also_missing: AlsoMissing = None,
    sep: Sep = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    encoding: Encoding = None,
    header: Header = None,
    names: Names = None,
    skip_rows: SkipRows = None,
    skip_footer: SkipFooter = None,
    multiline: Multiline = None,
    drop: Drop = None,
    text: SavedText = None,
    imports: Imports = None,
) -> None:
    """Predict for each row of a table, with a fitted file that ends in a model.

    The output keeps the rows' order, and has the target last if the table has it.
    """
    _apply(partial(predict_file, fitted, file, out, probabilities=proba), context.params)


def audit(
    preprocessor: Annotated[
        str | None, _option("NAME", "A class, or module:Class. By default StandardScaler.")
    ] = None,
    model: Annotated[
        str | None,
        _option("NAME", "LogisticRegression or MLPClassifier, alone or after --preprocessor."),
    ] = None,
    recipe: Annotated[
        Path | None, _option("RECIPE.toml", "Audit its steps and [privacy] table instead.")
    ] = None,
    epsilon: Annotated[float | None, _option("X", "The claim. By default 1.")] = None,
    delta: Annotated[float | None, _option("X", "By default 1e-6.")] = None,
    over: Annotated[
        str | None,
        _option("NAME", "plain, masking (the default), committee, paillier, bfv or module:Class."),
    ] = None,
    mechanism: Annotated[
        str | None, _option("MODULE:CLASS", "Your own subclass of DifferentialPrivacy.")
    ] = None,
    steps: Annotated[int | None, _option("N", "Steps of training. By default 4.")] = None,
    sampling_rate: Annotated[
        float | None, _option("Q", "A row's chance to be in a step. By default 0.5.")
    ] = None,
    clients: Annotated[int, typer.Option(metavar="N", help="How many take part.")] = 3,
    runs: Annotated[int, typer.Option(metavar="N", help="Fits on each table.")] = 500,
    confidence: Annotated[float, typer.Option(metavar="P", help="Of the bound.")] = 0.99,
) -> None:
    """Test a claim of differential privacy, by a lower bound on epsilon.

    Fits many times on two made-up tables that differ in one row, and tries to tell them apart
    from what the server sees. Exits with status 3 if the bound exceeds the claim.
    """
    options = _given(epsilon=epsilon, delta=delta, over=over, mechanism=mechanism)
    training = _given(steps=steps, sampling_rate=sampling_rate)
    names = [name for name in (preprocessor, model) if name]
    if recipe is None:
        classes = [declaration_for(name).name for name in names or ["StandardScaler"]]
        pairs = of_estimators(classes, options, **training)
    elif not names:
        pairs = of_recipe(_recipe(recipe), options, **training)
    else:
        raise ValueError("give either --recipe or --preprocessor and --model, not both")
    with typer.progressbar(range(runs), file=sys.stderr) as bar:
        report = run_audit(pairs, runs, confidence, clients, lambda: bar.update(1))
    typer.echo("\n".join(map(printable, report.lines())))
    if report.refutes_claim:
        raise typer.Exit(3)


def _apply(write: Callable[[ReadOptions], int], given: Mapping[str, Any]) -> None:
    for module in given["imports"] or ():
        imported(module)
    with _notes():
        n_rows = write(ReadOptions.of(_read_options(given)))
    typer.echo(printable(f"Wrote {n_rows:,} rows to {Path(given['out'])}"))


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _recipe(path: Path) -> Recipe:
    with _notes():
        return read_recipe(path)


def _read_options(given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _split(given[key]) if key in _COLUMN_LISTS else given[key]
        for key in ReadOptions.__struct_fields__
        if given.get(key) not in (None, (), [])
    }


def _split(lists: Any) -> list[str]:
    """Comma-separated names. One that holds a comma goes in double quotes."""
    return [name.strip() for row in csv.reader(lists, skipinitialspace=True) for name in row]


def _mechanism(in_recipe: Any, chosen: str | None) -> Any:
    mechanism = from_config(in_recipe)
    named = in_recipe if isinstance(in_recipe, str) else in_recipe.get("mechanism", "masking")
    if chosen in (None, named):
        return mechanism
    if mechanism.noisy:
        raise ValueError(
            f"--privacy {chosen} would switch off the recipe's differential privacy. Change its "
            f'[privacy] table: over = "{chosen}" keeps the noise.'
        )
    if chosen == "dp":
        raise ValueError("DP needs a recipe whose [privacy] table gives epsilon and bounds")
    return from_config(str(chosen))


@contextmanager
def _notes() -> Iterator[None]:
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
def _ledger_on_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if hasattr(error, "ledger"):
            typer.echo(f"What it cost, and who learned what\n{error.ledger}\n")
        raise


COMMANDS: list[Callable[..., None]] = [fit, transform, predict, show, audit]
