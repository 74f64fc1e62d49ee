"""Derived tables under DP: each row comes from one row alone, and no value can raise."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils import get_tags

from fedps.core.column_types import objects
from fedps.core.views import Stacked, target_labels
from fedps.dp.guards import dense, on_numbers
from fedps.dp.outputs import why_not_row_wise
from fedps.dp.queries import require_flat
from fedps.protocol.cells import lenient_floats
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Labels, Rows
from fedps.protocol.schema import Schema
from fedps.registry import declaration_of
from fedps.sklearn_compat.private import set_own_output
from fedps.storage.documents import loads
from privacy import Refused


class GuardedTarget(Derivation, tag="fedps/guarded-target"):
    """y as a table. A list stays objects, since NumPy would retype all of it for one entry."""

    row_wise = True

    width: int

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        y = rows.y
        if not hasattr(y, "shape"):
            y = objects([_unwrapped(entry) for entry in y])
        if not isinstance(y, np.ndarray) and not sp.issparse(y):
            y = pd.DataFrame(y)
        table = y[:, None] if y.ndim == 1 else y
        return Labels(rows.site, table, rows.y, rows.weights, target_labels(self.width))


def _unwrapped(entry: Any) -> Any:
    return entry[0] if isinstance(entry, list | tuple) and len(entry) == 1 else entry


class Guarded(Derivation, tag="fedps/guarded"):
    """A fitted step's output. Values beyond `low` and `high` would make the step raise."""

    row_wise = True

    fitted: bytes
    schema: Schema
    low: np.ndarray
    high: np.ndarray

    def __post_init__(self) -> None:
        require_flat(self.low, self.high)

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        step = loads(self.fitted, rows.site.code)
        if reason := why_not_row_wise(step):
            raise Refused(f'client "{rows.site.seat.name}" refuses a statistic: {reason}')
        declaration, source = declaration_of(step), rows
        if declaration.accepts is not None and not sp.issparse(rows.X):
            X = np.clip(rows.numbers(), self.low, self.high)
            if not get_tags(step).input_tags.allow_nan:
                X = np.where(np.isnan(X), np.clip(0, self.low, self.high), X)
            source = rows.holding(X, rows.labels)
        # pandas would infer dtypes from all rows, and with them what None means.
        set_own_output(step, "default")
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            output = (declaration.guarded or on_numbers)(step, source)
        if output is rows.X:
            return rows.holding(output, self.schema.labels)
        return shaped(rows, output, self.schema)


def shaped(rows: Rows, output: Any, schema: Schema) -> Rows:
    """The same rows holding `output`, in the container that `schema` describes."""
    if schema.sparse:
        if not sp.issparse(output):
            cells = np.asarray(output).ravel()
            output = sp.csr_matrix(lenient_floats(cells).reshape(len(rows), schema.width))
    elif schema.names is None:
        output = dense(output).reshape(len(rows), schema.width)
    else:
        if not isinstance(output, pd.DataFrame):
            output = dense(output).reshape(len(rows), schema.width)
            output = pd.DataFrame(output, dtype=output.dtype, copy=False)
        index = rows.X.index if isinstance(rows.X, pd.DataFrame | pd.Series) else None
        output = output.set_axis(list(schema.names), axis=1)
        output = output.reset_index(drop=True) if index is None else output.set_axis(index)
    return rows.holding(output, schema.labels)


class GuardedStacked(Stacked, tag="fedps/guarded-stacked"):
    """No block's dtype, which one row can change, may change what the other rows' cells mean."""

    row_wise = True

    def __post_init__(self) -> None:
        if self.schema.library == "polars":
            raise ValueError("polars would refuse a column that one odd cell has given mixed types")

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        joined = super().apply(rows, *others)
        are_labels = [part.is_label(j) for part in others for j in range(part.width)]
        # Only a frame keeps each column's own type, and only if nothing multiplies it.
        is_as_given = self.schema.names is not None and set(self.weights) == {None}
        if self.schema.sparse or not (is_as_given and any(are_labels)):
            return joined
        features = frozenset(j for j, is_label in enumerate(are_labels) if not is_label)
        return Labels(joined.site, joined.X, joined.y, joined.weights, joined.labels, features)

    def block(self, part: Rows, weight: float | None) -> Any:
        if weight is not None or self.schema.sparse:
            with np.errstate(all="ignore"):
                return part.numbers() * (1 if weight is None else weight)
        frame = part.X
        if not isinstance(frame, pd.DataFrame):
            X = dense(part.X)
            frame = pd.DataFrame(X, dtype=object if X.dtype.kind in "OU" else None)
        if times := [j for j, dtype in enumerate(frame.dtypes) if dtype.kind in "Mm"]:
            # Times count as missing, and making an object of one can raise.
            frame = frame.copy(deep=False)
            frame.isetitem(times, np.full((len(frame), len(times)), np.nan))
        if self.schema.names is not None:
            return frame
        is_numeric = all(dtype.kind in "biuf" for dtype in frame.dtypes)
        return frame.to_numpy(float, na_value=np.nan) if is_numeric else frame.astype(object)
