"""`fedps describe` and `fedps fit`, which simulate a site for each file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from fedps.cli.options import FitReadFlags, column_names, option, with_read_flags
from fedps.cli.terminal import ledger_on_failure, notes, say

if TYPE_CHECKING:
    from fedps.recipes.recipe import Recipe
    from fedps.sites.simulation import Source
    from privacy import Mechanism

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

_UNRECORDED = (
    "The privacy budget covers this one run. Nothing records it, so running again on the same rows "
    "spends it again."
)


class _Plan(NamedTuple):
    sources: Mapping[str, "Source"]
    recipe: "Recipe"
    mechanism: "Mechanism"


@with_read_flags
def describe(
    files: Files = None,
    out: Annotated[Path | None, option("REPORT.html", "The report to write.")] = None,
    by: Annotated[str | None, option("COLUMN", "Also describe the rows of each value.")] = None,
    recipe: RecipeFile = None,
    privacy: Privacy = None,
    target: Annotated[str | None, option("COLUMN", "Check that all sites code it alike.")] = None,
    min_count: MinCount = None,
    keep: Keep = None,
    *,
    reading: FitReadFlags,
) -> None:
    """Describe several files as one table, and note where they disagree.

    It simulates a site for each file, and leaves out whatever fewer than 5 rows hold.
    """
    from msgspec.structs import replace

    from fedps.recipes.recipe import Describing
    from fedps.sites.simulation import describe_files

    outputs = [out] if out else []
    sources, agreed, mechanism = _plan(
        files, recipe, privacy, target, min_count, keep, reading, outputs
    )
    if by is not None:
        agreed = replace(agreed, describe=replace(agreed.describe or Describing(), by=by))
    with notes(), ledger_on_failure():
        description, ledger = describe_files(sources, agreed, mechanism)
    if recipe is not None:
        description.recipe = f"{recipe.name} ({description.recipe})"

    typer.echo(f"{description!r}\n")
    if description.groups:
        say(*description.first_table().to_string().split("\n"), "")
    say(*ledger.verdict())
    if mechanism.noisy:
        say(_UNRECORDED)
    if out:
        _keep_earlier(out)
        description.to_html(out)
        say(f"Wrote {out}")


@with_read_flags
def fit(
    out: Annotated[
        Path | None, option("FITTED.json", "The fitted file to write. Its ledger goes beside it.")
    ] = None,
    files: Files = None,
    recipe: RecipeFile = None,
    privacy: Privacy = None,
    target: Annotated[
        str | None, option("COLUMN", "What a model predicts. Other steps leave it untouched.")
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Only say what it would disclose, and in how many rounds."),
    ] = False,
    site: Annotated[
        Path | None, option("SITE.toml", "With --dry-run: judge it by this site's own rules.")
    ] = None,
    min_count: MinCount = None,
    keep: Keep = None,
    *,
    reading: FitReadFlags,
) -> None:
    """Fit preprocessing, or a model, on several files, simulating a site for each.

    Without a recipe, numbers get median imputation and scaling, and text gets most-frequent
    imputation and one-hot encoding.
    """
    if dry_run and site is not None:
        if files or target or privacy or min_count or keep or reading.as_table():
            raise ValueError(
                "with --site, the site file and the recipe decide everything, as in `fedps join`. "
                "Pass only --dry-run, --site and --recipe."
            )
        _rehearse(site, recipe)
    elif dry_run:
        _dry_run(_plan(files, recipe, privacy, target, min_count, keep, reading, outputs=[]))
    elif out is None:
        raise typer.BadParameter("name the fitted file to write", param_hint="'--out'")
    elif site is not None:
        raise typer.BadParameter("it goes with --dry-run", param_hint="'--site'")
    else:
        from fedps.apply.fitted import ledger_path

        outputs = [out, ledger_path(out)]
        _fit(_plan(files, recipe, privacy, target, min_count, keep, reading, outputs), out)


def _fit(plan: _Plan, out: Path) -> None:
    from fedps.apply import summary
    from fedps.apply.fitted import ledger_path
    from fedps.core.predictions import model_in
    from fedps.sites.simulation import fit_files

    with notes(), ledger_on_failure():
        result = fit_files(plan.sources, plan.recipe, plan.mechanism)
    _keep_earlier(out, ledger_path(out))
    result.save(out)

    n_numeric = sum(kind == "number" for kind in result.columns.types.values())
    say(
        f"Fitted {n_numeric} numeric and {len(result.columns.types) - n_numeric} text columns of "
        f"{len(plan.sources)} clients under {type(plan.mechanism).__name__}."
    )
    typer.echo("\n".join(summary.describe(result.fitted, result.ledger.fits[-1].error_bars)))
    typer.echo(f"\nWhat it cost, and who learned what\n{result.ledger}\n")
    if plan.mechanism.noisy:
        say(_UNRECORDED)
    if model_in(result.fitted) is None:
        say(f"Wrote {out}")
    else:
        say(f"Wrote {out}, which `fedps predict` applies")


def _dry_run(plan: _Plan) -> None:
    from fedps.sites.simulation import dry_run

    with notes():
        ledger = dry_run(plan.sources, plan.recipe, plan.mechanism)
    typer.echo(
        f"Dry run: nothing was sent or written, and no budget was spent. On made-up rows with "
        f"these columns, the fit takes about {ledger.rounds} rounds, and would disclose this."
        f"\n\n{ledger}"
    )


def _rehearse(site: Path, recipe_file: Path | None) -> None:
    from fedps.recipes.recipe import Recipe, read_recipe
    from fedps.sites.rehearsal import rehearse
    from fedps.sites.site_file import read_config
    from privacy import from_config

    config = read_config(site)
    with notes():
        recipe = Recipe() if recipe_file is None else read_recipe(recipe_file, config.check_imports)
        mechanism = from_config(recipe.privacy)
        recipe, sources, outcome = rehearse(config, recipe, mechanism)
    if recipe.fit:
        _dry_run(_Plan(sources, recipe, mechanism))
    say(outcome)


def _plan(
    files: Sequence[Path] | None,
    recipe_file: Path | None,
    privacy: str | None,
    target: str | None,
    min_count: int | None,
    keep: Sequence[str] | None,
    reading: FitReadFlags,
    outputs: Sequence[Path],
) -> _Plan:
    """The recipe with the flags laid over it, once it is clear that `outputs` can be written."""
    from msgspec.structs import replace

    from fedps.apply.applying import refuse_overwriting
    from fedps.recipes.recipe import Recipe, merged, read_recipe
    from fedps.sites.simulation import sources_of
    from fedps.storage.files import require_place

    with notes():
        recipe = Recipe() if recipe_file is None else read_recipe(recipe_file)
    recipe = replace(
        recipe,
        read=merged(recipe.read, reading.as_table()),
        target=recipe.target if target is None else target,
    )
    mechanism = _mechanism(recipe.privacy, privacy)
    recipe = replace(
        recipe,
        keep=(*recipe.keep, *column_names(keep)),
        rules=_rules(recipe.rules, min_count, mechanism),
        privacy=privacy if privacy and not mechanism.noisy else recipe.privacy,
    )
    path = recipe_file or Path()
    sources = sources_of(files or (), recipe, path.parent, mechanism.helpers)
    for out in outputs:
        refuse_overwriting(out, [path, *(source.path for source in sources.values())])
        require_place(out)
    return _Plan(sources, recipe, mechanism)


def _rules(
    in_recipe: dict[str, Any], min_count: int | None, mechanism: "Mechanism"
) -> dict[str, Any]:
    """The results are files that other people get, so rare values stay out unless asked for."""
    from fedps.protocol.disclosures import RARE

    if min_count is not None:
        return in_recipe | {"min_count": min_count}
    return in_recipe if mechanism.noisy else {"min_count": RARE} | in_recipe


def _mechanism(in_recipe: Any, chosen: str | None) -> "Mechanism":
    from privacy import from_config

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


def _keep_earlier(*results: Path) -> None:
    from fedps.storage.earlier import set_aside

    say(*set_aside(results))
