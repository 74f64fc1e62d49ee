"""Pipeline and ColumnTransformer. Steps take turns; branches share their rounds."""

from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace as replace_fields
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from fedps.core.names import NAN
from fedps.core.retyping import MISSING_AS, missing_as_of
from fedps.core.steps import Outcome, apply_step, fit_step
from fedps.core.table import Table
from fedps.core.views import Respelled
from fedps.core.walk import Fitted, Run, in_turn, side_by_side
from fedps.dp.measurement import MeasuredTable
from fedps.dp.queries import FilledCells
from fedps.dp.statistic import statistic
from fedps.preprocessors.selectors import named_columns, resolve_selectors
from fedps.protocol.rules import unlisted
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps, done, together
from fedps.registry import Parameters, children, fits, is_passive, output_schema
from fedps.sklearn_compat import private as _sklearn
from fedps.sklearn_compat.known_outputs import trial_output
from fedps.statistics.density import pooled_density


def check_names(kind: str, names: list[str]) -> None:
    if len(set(names)) != len(names) or any("__" in name for name in names):
        raise ValueError(f'the names in a {kind} must differ, and hold no "__"; got {names}')


def _check_pipeline(pipeline: Pipeline) -> None:
    if not pipeline.steps:
        raise ValueError("the Pipeline has no steps")
    check_names("Pipeline", [name for name, _ in pipeline.steps])
    if pipeline.memory is not None:
        raise ValueError("Pipeline(memory=...) would cache rows on disk. Leave it as None.")
    for position, (name, step) in enumerate(pipeline.steps, start=1):
        transforms = step in (None, "passthrough") or hasattr(step, "transform")
        if step == "drop" or not (transforms or position == len(pipeline.steps)):
            raise ValueError(f'the Pipeline step "{name}" is not a transformer')


def _build_pipeline(pipeline: Pipeline, parameters: Parameters) -> None:
    pipeline.steps = parameters["steps"]


def _apply_steps(pipeline: Pipeline, table: Table) -> Steps[Table]:
    applied = yield from in_turn(pipeline, table, apply_step)
    return (yield from applied.output())


@fits(
    Pipeline,
    disclosure="result only",
    check=_check_pipeline,
    build=_build_pipeline,
    takes_flat=True,
    parts="steps",
    output=_apply_steps,
)
def fit_pipeline(pipeline: Pipeline, table: Table) -> Steps[Outcome]:
    fitted = yield from in_turn(pipeline, table, fit_step)
    steps = list((children(pipeline) | fitted.estimator).items())
    return Outcome({"steps": steps}, lambda _: fitted.output())


def _check_columns(transformer: ColumnTransformer) -> None:
    names = [name for name, _, _ in transformer.transformers]
    check_names("ColumnTransformer", [*names, "remainder"])
    for name, branch in children(transformer).items():
        if branch is None or not (is_passive(branch) or hasattr(branch, "transform")):
            raise ValueError(f'the ColumnTransformer branch "{name}" is not a transformer')


def _lay_out(
    transformer: ColumnTransformer, schema: Schema, columns: list[Any], widths: dict[str, int]
) -> None:
    """Let scikit-learn do its bookkeeping, with branches that only give zeros of their width."""
    original, branches = transformer.get_params(deep=False), children(transformer)
    output = _sklearn.own_output(transformer)

    def placeholder(name: str) -> Any:
        if isinstance(branches[name], str):
            return branches[name]
        zeros = np.zeros((1, widths.get(name, 1)))
        return FunctionTransformer(lambda _: zeros).set_output(transform="default")

    transformer.transformers = [
        (name, placeholder(name), partial(_resolved, chosen) if callable(selection) else chosen)
        for (name, _, selection), chosen in zip(original["transformers"], columns, strict=True)
    ]
    transformer.remainder = placeholder("remainder")
    transformer.n_jobs, transformer.verbose = None, False
    _sklearn.set_own_output(transformer, "default")
    transformer.fit(replace_fields(schema, library="pandas").wrap(np.zeros((1, schema.width))))
    # scikit-learn stops short of these if no branch has a column.
    vars(transformer).setdefault("sparse_output_", False)
    vars(transformer).setdefault("output_indices_", dict.fromkeys(branches, slice(0, 0)))
    vars(transformer).update(original)
    _sklearn.restore_remainder(transformer, original["remainder"])
    _sklearn.set_own_output(transformer, output)


def _resolved(columns: Any, table: Any) -> Any:
    return columns


def _build_columns(transformer: ColumnTransformer, parameters: Parameters) -> None:
    schema = Schema.from_attributes(parameters)
    _lay_out(transformer, schema, parameters["columns"], parameters["widths"])
    unfitted, entries = children(transformer), []
    for name, placeholder, selection in transformer.transformers_:
        if not isinstance(unfitted[name], str):
            placeholder = parameters["branches"].get(name, unfitted[name])
        elif not isinstance(placeholder, str):
            placeholder.set_output(transform=_sklearn.effective_output(transformer))
        entries.append((name, placeholder, selection))
    transformer.transformers_ = entries
    transformer.sparse_output_ = parameters["sparse_output_"]
    setattr(transformer, MISSING_AS, parameters.get("missing_as", {}))


def _extract_columns(transformer: ColumnTransformer) -> Parameters:
    unfitted, inputs = children(transformer), _sklearn.input_columns(transformer)
    entries = transformer.transformers_
    return (
        Schema.from_attributes(vars(transformer)).attributes()
        | missing_as_of(transformer)
        | {
            "columns": [selection for name, _, selection in entries if name != "remainder"],
            "branches": {
                name: branch
                for name, branch, _ in entries
                if inputs[name] and not isinstance(unfitted[name], str)
            },
            "widths": {name: s.stop - s.start for name, s in transformer.output_indices_.items()},
            "sparse_output_": bool(transformer.sparse_output_),
        }
    )


def _apply_branches(fitted: ColumnTransformer, table: Table) -> Steps[Table]:
    unfitted = children(fitted)
    steps, selections = {}, {}
    for name, step, selection in fitted.transformers_:
        steps[name] = unfitted[name] if is_passive(unfitted[name]) else step
        selections[name] = selection
    branches = _inputs(steps, selections, _sklearn.input_columns(fitted), table)
    _, outputs = yield from run_branches(branches, table, apply_step)
    return _stacked(fitted, table, outputs)


@fits(
    ColumnTransformer,
    disclosure="result only",
    check=_check_columns,
    build=_build_columns,
    extract=_extract_columns,
    fit_only_options=("force_int_remainder_cols",),
    parts="transformers",
    output=_apply_branches,
)
def fit_columns(transformer: ColumnTransformer, table: Table) -> Steps[Outcome]:
    columns = yield from resolve_selectors(transformer, table)
    _check_listed(table, columns)
    probe = ColumnTransformer(**transformer.get_params(deep=False))
    _lay_out(probe, table.schema, columns, {})
    selections = dict(zip(children(transformer), columns, strict=False))
    branches = _inputs(children(transformer), selections, _sklearn.input_columns(probe), table)
    passed = {name: part for name, (step, part) in branches.items() if is_passive(step)}
    (fitted, outputs), *blanks = yield from together(
        run_branches(branches, table, fit_step), *map(_blank_columns, passed.values())
    )
    missing_as = {name: found for name, found in zip(passed, blanks, strict=True) if found}
    outputs |= {name: passed[name].derive(Respelled(found)) for name, found in missing_as.items()}
    parameters = {
        "columns": columns,
        "branches": fitted,
        "widths": {name: output.width for name, output in outputs.items()},
        "sparse_output_": (yield from _is_sparse(transformer, list(outputs.values()))),
        "missing_as": missing_as,
    }
    return Outcome(parameters, lambda fitted: done(_stacked(fitted, table, outputs)))


def _check_listed(table: Table, selections: list[Any]) -> None:
    """A column that a client's rules withhold would otherwise seem not to exist."""
    client = next((n for n, held in table.context.metadata.items() if held.lists_columns), None)
    if client is not None and table.schema.names is not None:
        present = set(table.schema.names)
        if unknown := [name for name in named_columns(selections) if name not in present]:
            raise unlisted(unknown).by(client, table.step)


def _inputs(
    steps: dict[str, Any], selections: dict[str, Any], inputs: dict[str, list[int]], table: Table
) -> dict[str, tuple[Any, Table]]:
    return {
        name: (step, table.select(inputs[name], flat=np.isscalar(selections.get(name))))
        for name, step in steps.items()
        if inputs[name] and step != "drop"
    }


def run_branches(
    branches: dict[str, tuple[Any, Table]], table: Table, run: Run
) -> Steps[tuple[dict[str, Any], dict[str, Table]]]:
    """The estimators of the branches that have one, and the outputs of all, by name."""

    def with_output(step: Any, source: Table) -> Steps[Fitted]:
        # A quick branch need not wait for the slowest fit.
        fitted = yield from run(step, source)
        return Fitted(fitted.estimator, partial(done, (yield from fitted.output())))

    results = yield from side_by_side(branches, table.path, with_output)
    outputs = {}
    for name, result in results.items():
        outputs[name] = yield from result.output()
        if outputs[name].schema.flat:
            raise ValueError(f'the branch "{name}" gives a 1-D column. Select it with a list.')
    return {name: r.estimator for name, r in results.items() if r.estimator is not None}, outputs


def _blank_columns(table: Table) -> Steps[tuple[int, ...]]:
    """The columns of a frame that have NaN once pooled, and no value at some client."""
    # DP reads each cell alike, whatever its type.
    if table.schema.names is None or table.noisy:
        return ()
    types = yield from table.column_types()
    return tuple(
        j
        for j, kind in enumerate(types)
        if kind.respells and kind.missing == NAN and not kind.is_nullable and kind.dtype is None
    )


def _stacked(fitted: ColumnTransformer, table: Table, outputs: dict[str, Table]) -> Table:
    schema = Schema(sum(output.width for output in outputs.values()), sparse=fitted.sparse_output_)
    if _sklearn.effective_output(fitted) != "default":
        schema = _named_output(fitted, table.schema, outputs)
    weights = [(fitted.transformer_weights or {}).get(name) for name in outputs]
    return table.stacked(list(outputs.values()), weights, schema)


def _is_sparse(transformer: ColumnTransformer, outputs: list[Table]) -> Steps[bool]:
    if not transformer.sparse_threshold or not any(output.schema.sparse for output in outputs):
        return False
    if not all(output.width for output in outputs):
        # scikit-learn cannot stack a branch with no columns into a sparse table.
        return False
    width = sum(output.width for output in outputs)
    maybe_sparse = [output for output in outputs if output.schema.sparse]
    densities = yield from together(*(_density(output) for output in maybe_sparse))
    zeros = sum((1 - d) * o.width for d, o in zip(densities, maybe_sparse, strict=True))
    return bool(float(1 - zeros / width) < transformer.sparse_threshold)


def _named_output(fitted: ColumnTransformer, schema: Schema, outputs: dict[str, Table]) -> Schema:
    if not outputs:
        return Schema(0, ())
    try:
        return output_schema(fitted, schema)
    except AttributeError:
        # A function need not name its output, and then only a transform shows the names.
        return trial_output(fitted, schema, {name: t.schema for name, t in outputs.items()})


def _noisy_density(table: MeasuredTable) -> Steps[Fraction]:
    if not table.schema.sparse or table.stored_share is not None:
        return table.stored_share or Fraction(1)
    (rows, filled), _ = yield from table.measure(FilledCells(), table.allocation("density", 0.2))
    return Fraction(float(np.clip(filled / max(rows, 1), 0, 1)))


# The share of cells that are stored, which is 1 for a dense table.
_density = statistic(pooled_density, _noisy_density)
