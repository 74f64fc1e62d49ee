"""The work of the commands that read users' files in this process."""

import csv
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import typer
from msgspec.structs import replace

from fedps.apply import summary
from fedps.apply.applying import predict_file, refuse_overwriting, transform_file
from fedps.apply.column_rules import reading_for
from fedps.apply.fitted import ledger_path, load_fitted, read_score
from fedps.cli.terminal import ledger_on_failure, notes
from fedps.core.predictions import model_in
from fedps.csvfiles import ReadOptions
from fedps.protocol.disclosures import RARE
from fedps.protocol.schema import printable, quoted
from fedps.recipes.recipe import Describing, Recipe, merged, read_recipe
from fedps.recipes.steps import imported
from fedps.sites import simulation
from fedps.sites.audit_log import is_log, log_lines
from fedps.sites.rehearsal import rehearse
from fedps.sites.simulation import Source
from fedps.sites.site_file import read_config
from fedps.storage.earlier import set_aside
from fedps.storage.files import require_place
from privacy import Mechanism, from_config

_COLUMN_LISTS = ("names", "text", "numeric", "drop")
_UNRECORDED = (
    "The privacy budget covers this one run. Nothing records it, so running again on the same rows "
    "spends it again."
)


def describe(given: SimpleNamespace) -> None:
    recipe, sources, mechanism = _plan(given, [given.out] if given.out else [])
    if given.by is not None:
        recipe = replace(recipe, describe=replace(recipe.describe or Describing(), by=given.by))
    with notes(), ledger_on_failure():
        description, ledger = simulation.describe_files(sources, recipe, mechanism)
    if given.recipe is not None:
        description.recipe = f"{given.recipe.name} ({description.recipe})"
    typer.echo(f"{description!r}\n")
    if description.groups:
        table = description.first_table().to_string()
        typer.echo("\n".join([*map(printable, table.split("\n")), ""]))
    typer.echo("\n".join(map(printable, [*ledger.verdict(), *[_UNRECORDED] * mechanism.noisy])))
    if given.out:
        _keep_earlier(given.out)
        description.to_html(given.out)
        typer.echo(printable(f"Wrote {given.out}"))


def fit(given: SimpleNamespace) -> None:
    out = given.out
    if given.site is not None:
        _rehearse(given)
        return
    recipe, sources, mechanism = _plan(given, [] if given.dry_run else [out, ledger_path(out)])
    if given.dry_run:
        _dry_run(sources, recipe, mechanism)
        return
    with notes(), ledger_on_failure():
        result = simulation.fit_files(sources, recipe, mechanism)
    _keep_earlier(out, ledger_path(out))
    result.save(out)

    n_numeric = sum(kind == "number" for kind in result.columns.types.values())
    typer.echo(
        f"Fitted {n_numeric} numeric and {len(result.columns.types) - n_numeric} text columns of "
        f"{len(sources)} clients under {type(mechanism).__name__}."
    )
    typer.echo("\n".join(summary.describe(result.fitted, result.ledger.fits[-1].error_bars)))
    typer.echo(f"\nWhat it cost, and who learned what\n{result.ledger}\n")
    if mechanism.noisy:
        typer.echo(_UNRECORDED)
    use = "" if model_in(result.fitted) is None else ", which `fedps predict` applies"
    typer.echo(printable(f"Wrote {out}{use}"))


def _plan(
    given: SimpleNamespace, outputs: list[Path]
) -> tuple[Recipe, dict[str, Source], Mechanism]:
    recipe = _recipe(given.recipe)
    target = recipe.target if given.target is None else given.target
    recipe = replace(recipe, read=merged(recipe.read, _read_options(given)), target=target)
    mechanism, path = _mechanism(recipe.privacy, given.privacy), given.recipe or Path()
    recipe = replace(
        recipe,
        keep=(*recipe.keep, *_split(given.keep or ())),
        rules=_rules(recipe.rules, given.min_count, mechanism),
        privacy=recipe.privacy if mechanism.noisy else given.privacy or recipe.privacy,
    )
    sources = simulation.sources_of(given.files or (), recipe, path.parent, mechanism.helpers)
    for out in outputs:
        refuse_overwriting(out, [path, *(source.path for source in sources.values())])
        require_place(out)
    return recipe, sources, mechanism


def _rules(
    in_recipe: dict[str, Any], min_count: int | None, mechanism: Mechanism
) -> dict[str, Any]:
    """The results are files that other people get, so rare values stay out unless asked for."""
    if min_count is not None:
        return in_recipe | {"min_count": min_count}
    return in_recipe if mechanism.noisy else {"min_count": RARE} | in_recipe


def _keep_earlier(*results: Path) -> None:
    for line in set_aside(results):
        typer.echo(printable(line))


def _rehearse(given: SimpleNamespace) -> None:
    others = given.files, given.target, given.privacy, given.min_count, given.keep
    if any(others) or _read_options(given):
        raise ValueError(
            "with --site, the site file and the recipe decide everything, as in `fedps join`. "
            "Pass only --dry-run, --site and --recipe."
        )
    config = read_config(given.site)
    with notes():
        recipe = (
            Recipe() if given.recipe is None else read_recipe(given.recipe, config.check_imports)
        )
        mechanism = from_config(recipe.privacy)
        recipe, sources, outcome = rehearse(config, recipe, mechanism)
    if recipe.fit:
        _dry_run(sources, recipe, mechanism)
    typer.echo(printable(outcome))


def _dry_run(sources: Mapping[str, Source], plan: Recipe, mechanism: Mechanism) -> None:
    with notes():
        ledger = simulation.dry_run(sources, plan, mechanism)
    typer.echo(
        f"Dry run: nothing was sent or written, and no budget was spent. On made-up rows with "
        f"these columns, the fit takes about {ledger.rounds} rounds, and would disclose this."
        f"\n\n{ledger}"
    )


def show(given: SimpleNamespace) -> None:
    for module in given.imports or ():
        imported(module)
    if is_log(file := given.file):
        typer.echo("\n".join(log_lines(file)))
        return
    fitted, columns = load_fitted(file)
    typer.echo(printable(f"{file} holds a fitted {type(fitted).__name__}."))
    for kind in ("number", "text", "code") if columns is not None else ():
        if names := [name for name, own in columns.types.items() if own == kind]:  # type: ignore[union-attr]
            typer.echo(printable(f"Read as {kind}: {quoted(names, most=20)}"))
    typer.echo("\n".join(summary.describe(fitted)))
    if (score := read_score(file)) is not None:
        typer.echo(printable(f"\n{score}"))
    if (beside := ledger_path(file)).is_file():
        lines = beside.read_text("utf-8-sig", errors="replace").splitlines()
        typer.echo("\n".join(["", "What it cost, and who learned what", *map(printable, lines)]))


def transform(given: SimpleNamespace) -> None:
    _apply(transform_file, given)


def predict(given: SimpleNamespace) -> None:
    _apply(partial(predict_file, probabilities=given.proba), given)


def _apply(write: Callable[..., int], given: SimpleNamespace) -> None:
    for module in given.imports or ():
        imported(module)
    refuse_overwriting(given.out, [path for path in (given.recipe, given.site) if path])
    stored = reading_for(given.fitted, _stored_options(given))
    options = ReadOptions.of(merged(stored, _read_options(given)))
    with notes():
        n_rows = write(given.fitted, given.file, given.out, options, _split(given.carry or ()))
    typer.echo(printable(f"Wrote {n_rows:,} rows to {given.out}"))


def _stored_options(given: SimpleNamespace) -> dict[str, Any] | None:
    """How the recipe, and its client or a deployed site, read their files. None without either."""
    recipe = _recipe(given.recipe)
    if given.client is not None and (given.recipe is None or given.site is not None):
        raise ValueError("--client goes with --recipe, and not with --site")
    if given.site is not None:
        site = read_config(given.site)
        options = merged(recipe.reading_at(site.name), site.reading)
    elif given.client is not None:
        options = recipe.reading_of(given.client)
    elif any("columns" in table for table in recipe.clients.values()):
        raise ValueError(
            f"the recipe's clients have [columns] of their own. Say whose file this is with "
            f"--client: one of {quoted([*recipe.clients], most=12)}."
        )
    else:
        return None if given.recipe is None else recipe.reading
    # Its marks are then known, even if they are only the usual ones.
    return merged(options, {"also_missing": [""]})


def _recipe(path: Path | None) -> Recipe:
    with notes():
        return Recipe() if path is None else read_recipe(path)


def _read_options(given: SimpleNamespace) -> dict[str, Any]:
    return {
        key: _split(value) if key in _COLUMN_LISTS else value
        for key in ReadOptions.__struct_fields__
        if (value := getattr(given, key, None)) not in (None, (), [])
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
