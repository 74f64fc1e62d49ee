"""FeatureUnion. Every branch reads the whole table, and they share their rounds."""

from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer

from fedps.core.steps import Outcome, apply_step, fit_step
from fedps.core.table import Table
from fedps.core.walk import side_by_side
from fedps.preprocessors.composite import check_names, run_branches
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps, done
from fedps.registry import Parameters, children, fits, is_passive, output_schema
from fedps.sklearn_compat.known_outputs import trial_union
from fedps.sklearn_compat.private import effective_output


def _check(union: FeatureUnion) -> None:
    if not union.transformer_list:
        raise ValueError("the FeatureUnion has no branches")
    check_names("FeatureUnion", [name for name, _ in union.transformer_list])
    branches = children(union)
    for name, branch in branches.items():
        if branch is None or not (is_passive(branch) or hasattr(branch, "transform")):
            raise ValueError(f'the FeatureUnion branch "{name}" is not a transformer')
    if unknown := [name for name in union.transformer_weights or () if name not in branches]:
        raise ValueError(f'the FeatureUnion has a weight for "{unknown[0]}", but no such branch')


def _build(union: FeatureUnion, parameters: Parameters) -> None:
    union.transformer_list = parameters["transformer_list"]


def _branches(union: FeatureUnion, table: Table) -> dict[str, tuple[object, Table]]:
    # scikit-learn fits this function in place of the word, and it names the output.
    identity = FunctionTransformer(feature_names_out="one-to-one")
    return {
        name: (identity if step == "passthrough" else step, table)
        for name, step in children(union).items()
        if step != "drop"
    }


def _apply(fitted: FeatureUnion, table: Table) -> Steps[Table]:
    _, outputs = yield from run_branches(_branches(fitted, table), table, apply_step)
    return _stacked(fitted, table, outputs)


@fits(
    FeatureUnion,
    disclosure="result only",
    check=_check,
    build=_build,
    takes_flat=True,
    parts="transformer_list",
    output=_apply,
    not_vertical="Use a ColumnTransformer, whose branches may select the same columns.",
)
def fit_union(union: FeatureUnion, table: Table) -> Steps[Outcome]:
    results = yield from side_by_side(_branches(union, table), table.path, fit_step)

    def output(fitted: FeatureUnion) -> Steps[Table]:
        # Only now, since a branch that cross-fits would show more than its fit alone does.
        branches = {name: (result, table) for name, result in results.items()}
        _, outputs = yield from run_branches(branches, table, lambda result, _: done(result))
        return _stacked(fitted, table, outputs)

    steps = children(union) | {name: result.estimator for name, result in results.items()}
    return Outcome({"transformer_list": list(steps.items())}, output)


def _stacked(fitted: FeatureUnion, table: Table, outputs: dict[str, Table]) -> Table:
    schemas = {name: output.schema for name, output in outputs.items()}
    is_sparse = any(schema.sparse for schema in schemas.values())
    schema = Schema(sum(schema.width for schema in schemas.values()), sparse=is_sparse)
    library = effective_output(fitted)
    if library != "default":
        if is_sparse:
            raise ValueError(f"{table.step}: {library} output cannot hold a sparse branch")
        try:
            schema = output_schema(fitted, table.schema)
        except AttributeError:
            # A function need not name its output, and then only a transform shows the names.
            schema = trial_union(fitted, table.schema, schemas)
    weights = [(fitted.transformer_weights or {}).get(name) for name in outputs]
    return table.stacked(list(outputs.values()), weights, schema)
