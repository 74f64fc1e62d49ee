"""`fedps audit`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from fedps.cli.options import option
from fedps.cli.terminal import notes, say


def audit(
    preprocessor: Annotated[
        str | None, option("NAME", "A class, or module:Class. By default StandardScaler.")
    ] = None,
    model: Annotated[
        str | None,
        option("NAME", "LogisticRegression or MLPClassifier, alone or after --preprocessor."),
    ] = None,
    recipe: Annotated[
        Path | None, option("RECIPE.toml", "Audit its steps and [privacy] table instead.")
    ] = None,
    epsilon: Annotated[float | None, option("X", "The claim. By default 1.")] = None,
    delta: Annotated[float | None, option("X", "By default 1e-6.")] = None,
    over: Annotated[
        str | None,
        option("NAME", "plain, masking (the default), committee, paillier, bfv or module:Class."),
    ] = None,
    mechanism: Annotated[
        str | None, option("MODULE:CLASS", "Your own subclass of NoisyMechanism.")
    ] = None,
    steps: Annotated[int | None, option("N", "Steps of training. By default 4.")] = None,
    sampling_rate: Annotated[
        float | None, option("Q", "A row's chance to be in a step. By default 0.5.")
    ] = None,
    clients: Annotated[int, typer.Option(metavar="N", help="How many take part.")] = 3,
    runs: Annotated[int, typer.Option(metavar="N", help="Fits on each table.")] = 500,
    confidence: Annotated[float, typer.Option(metavar="P", help="Of the bound.")] = 0.99,
) -> None:
    """Test a claim of differential privacy, by a lower bound on epsilon.

    Fits many times on two made-up tables that differ in one row, and tries to tell them apart
    from what the server sees. Exits with status 3 if the bound exceeds the claim.
    """
    from fedps.audit.report import run_audit
    from fedps.audit.subject import of_estimators, of_recipe
    from fedps.recipes.recipe import read_recipe
    from fedps.recipes.steps import declaration_for

    options = _given(epsilon=epsilon, delta=delta, over=over, mechanism=mechanism)
    training = _given(steps=steps, sampling_rate=sampling_rate)
    names = [name for name in (preprocessor, model) if name]
    if recipe is None:
        classes = [declaration_for(name).name for name in names or ["StandardScaler"]]
        pairs = of_estimators(classes, options, **training)
    elif not names:
        with notes():
            audited = read_recipe(recipe)
        pairs = of_recipe(audited, options, **training)
    else:
        raise ValueError("give either --recipe or --preprocessor and --model, not both")
    with typer.progressbar(range(runs), file=sys.stderr) as bar:
        report = run_audit(pairs, runs, confidence, clients, lambda: bar.update(1))
    say(*report.lines())
    if report.refutes_claim:
        raise typer.Exit(3)


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}
