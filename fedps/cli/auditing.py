"""The work of `fedps audit`."""

import sys
from types import SimpleNamespace
from typing import Any

import typer

from fedps.audit.report import run_audit
from fedps.audit.subject import of_estimators, of_recipe
from fedps.cli.terminal import notes
from fedps.protocol.schema import printable
from fedps.recipes.recipe import read_recipe
from fedps.recipes.steps import declaration_for


def audit(given: SimpleNamespace) -> None:
    options = _set(given, "epsilon", "delta", "over", "mechanism")
    training = _set(given, "steps", "sampling_rate")
    names = [name for name in (given.preprocessor, given.model) if name]
    if given.recipe is None:
        classes = [declaration_for(name).name for name in names or ["StandardScaler"]]
        pairs = of_estimators(classes, options, **training)
    elif not names:
        with notes():
            recipe = read_recipe(given.recipe)
        pairs = of_recipe(recipe, options, **training)
    else:
        raise ValueError("give either --recipe or --preprocessor and --model, not both")
    with typer.progressbar(range(given.runs), file=sys.stderr) as bar:
        report = run_audit(
            pairs, given.runs, given.confidence, given.clients, lambda: bar.update(1)
        )
    typer.echo("\n".join(map(printable, report.lines())))
    if report.refutes_claim:
        raise typer.Exit(3)


def _set(given: SimpleNamespace, *keys: str) -> dict[str, Any]:
    return {key: value for key in keys if (value := getattr(given, key)) is not None}
