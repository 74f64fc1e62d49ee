"""FunctionTransformer. Its function never travels: each party calls its own copy."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import FunctionTransformer

from fedps.core.column_types import stand_in
from fedps.core.table import Table
from fedps.core.views import wide_copy
from fedps.dp import guards
from fedps.dp.domains import Domain
from fedps.dp.outputs import from_bounds, image
from fedps.protocol.frames import without_arrow
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps
from fedps.registry import Parameters, fits, output_schema
from fedps.sklearn_compat.private import effective_output
from fedps.storage.documents import dumps, loads


class LocalTrial(Derivation, tag="fedps/local-trial"):
    """scikit-learn's own fit, for its errors and warnings. The result is thrown away."""

    is_check = True

    unfitted: bytes

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        step = loads(self.unfitted, rows.site.code)
        try:
            if len(rows):
                step.fit(without_arrow(wide_copy(rows.as_given)))
        except (TypeError, ValueError) as error:
            raise ValueError(f'client "{rows.site.seat.name}": {error}') from error
        return rows


def _output(fitted: FunctionTransformer, table: Table) -> Steps[Table]:
    """The server tries its own copy of the function on made-up rows, to see the output's shape."""
    schema = table.schema
    if schema.sparse:
        example = sp.csr_matrix(np.ones((3, schema.width)))
    elif fitted.func is None:
        example = schema.wrap(np.ones((3, schema.width)))
    else:
        example = stand_in(schema, (yield from table.column_types(dtypes=True)), n_rows=3)
    try:
        with warnings.catch_warnings(action="ignore"):
            output = fitted.transform(example)
    except Exception as error:
        if fitted.feature_names_out is None:
            raise ValueError(
                f"{table.step}: its function fails on made-up rows ({error}), so the server "
                f"cannot tell its output's columns. Declare them with feature_names_out=."
            ) from error
        declared = output_schema(fitted, schema)
        if schema.names is not None and effective_output(fitted) == "default":
            names = tuple(fitted.get_feature_names_out())
            declared = Schema(declared.width, names, library=schema.library)
        return table.transformed(fitted, declared)
    output = output if hasattr(output, "shape") else np.asarray(output)
    return table.transformed(fitted, Schema.of(output))


def _is_row_wise(step: FunctionTransformer) -> bool:
    func = step.func
    if not isinstance(func, np.ufunc):
        return func is None
    # A ufunc may also wrap Python code, which can raise on a value, or work on whole matrices.
    is_compiled = any(loop.startswith("d->") for loop in func.types)
    return is_compiled and func.signature is None and func.nout == 1 and not step.kw_args


def _is_by_column(step: FunctionTransformer) -> bool:
    func = step.func
    is_elementwise = func is None or (isinstance(func, np.ufunc) and func.signature is None)
    return is_elementwise and step.feature_names_out in (None, "one-to-one")


def _domains(step: FunctionTransformer, domains: Sequence[Domain], width: int) -> Sequence[Domain]:
    if step.func is None:
        return domains
    return from_bounds(partial(image, transform=step.func))(step, domains, width)


def _guarded(step: FunctionTransformer, rows: Rows) -> Any:
    return rows.X if step.func is None else step.func(guards.dense(rows.numbers()))


def _frame_options(options: Mapping[str, Any]) -> dict[str, Any]:
    # Each function that a recipe can name keeps its columns.
    return {"feature_names_out": "one-to-one"} if "func" in options else {}


@fits(
    FunctionTransformer,
    disclosure="result only",
    takes_flat=True,
    output=_output,
    row_wise=_is_row_wise,
    by_column=_is_by_column,
    domain=_domains,
    guarded=_guarded,
    mixes_rows=(
        "a function may mix rows, as x - x.mean() does, and then one row moves them all. "
        "Use one of NumPy's own ufuncs, such as np.log1p, or apply a row-wise function to "
        "each table beforehand and declare bounds for its output"
    ),
    mixes_columns="Its function may combine columns, and only a NumPy ufunc is known not to.",
    function_options=("func", "inverse_func"),
    frame_options=_frame_options,
)
def fit_function(step: FunctionTransformer, table: Table) -> Parameters:
    if step.validate or (step.check_inverse and step.func and step.inverse_func):
        table.check(LocalTrial(dumps(step, table.path)))
    return {}
