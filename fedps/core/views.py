"""Tables that a client derives from its own, so that later steps can be fitted on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from fedps.core.retyping import transform_as_pooled, with_nan
from fedps.protocol.frames import (
    is_foreign,
    library_of,
    one_array,
    ordered_like,
    to_polars,
    widened,
)
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.rules import unlisted
from fedps.protocol.schema import Label, Schema
from fedps.storage.documents import loads


class Arranged(Derivation, tag="fedps/arranged"):
    """A DataFrame's columns in the agreed order."""

    row_wise = True

    names: tuple[Label, ...]

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        listed = rows.site.policy.rules.columns
        if listed is not None:
            known = {*listed, *rows.labels}
            if unknown := [name for name in self.names if name not in known]:
                raise unlisted(unknown)
        return rows.holding(ordered_like(rows.as_given, self.names))


class Widened(Derivation, tag="fedps/widened"):
    """A DataFrame with these columns, which are empty where the client lacks them."""

    row_wise = True

    names: tuple[Label, ...]

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        return rows.holding(rows.X.reindex(columns=list(self.names)), self.names)


class Selected(Derivation, tag="fedps/selected"):
    row_wise = True

    columns: tuple[int, ...]
    flat: bool = False

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        beyond: list[Label] = [j for j in self.columns if j >= rows.width]
        if beyond and rows.site.policy.rules.columns is not None:
            raise unlisted(beyond)
        if not self.flat:
            return rows.select(self.columns)
        (j,) = self.columns
        column = rows.native[:, j] if library_of(rows.native) == "polars" else rows.column(j)
        return rows.holding(column, [rows.labels[j]])


class Subset(Derivation):
    """The base of views that leave rows out. Under DP, no other view may change their number."""

    row_wise = True


class Unweighted(Derivation, tag="fedps/unweighted"):
    keeps_columns = True

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        return Rows(rows.site, rows.as_given, rows.y, None, rows.labels)


class Reweighted(Derivation, tag="fedps/reweighted"):
    keeps_columns = True

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        return Rows(rows.site, rows.as_given, rows.y, others[0].weights, rows.labels)


class Target(Derivation, tag="fedps/target"):
    """y as a table of `width` columns."""

    width: int

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        y = rows.y
        if isinstance(y, pd.Series):
            y = y.to_frame()
        elif not isinstance(y, pd.DataFrame) and not sp.issparse(y):
            y = np.asarray(y)
            y = y[:, None] if y.ndim == 1 else y
        if y.shape[1:] != (self.width,):
            raise ValueError(
                f'client "{rows.site.seat.name}" has several labels per row in a list. '
                f"Pass y as a 2-D array, or use MultiLabelBinarizer."
            )
        return rows.holding(y, target_labels(self.width))


def target_labels(width: int) -> tuple[Label, ...]:
    return ("y",) if width == 1 else tuple(f"y[{j}]" for j in range(width))


def input_columns(features: Sequence[Label], target_width: int) -> tuple[Label, ...]:
    """What the ledger calls a fit's columns, y last."""
    targets = target_labels(target_width)
    return (*features, *(f"{name} (target)" if name in features else name for name in targets))


class Transformed(Derivation, tag="fedps/transformed"):
    """The output of a fitted step, which arrives in the saved-file format."""

    fitted: bytes
    schema: Schema

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        if not len(rows):
            return rows.holding(self.schema.wrap(np.empty((0, self.schema.width))))
        step = loads(self.fitted, rows.site.code)
        client, name = rows.site.seat.name, type(step).__name__
        try:
            output = transform_as_pooled(step, wide_copy(rows.as_given))
        except (TypeError, ValueError) as error:
            raise ValueError(f'client "{client}" cannot apply {name}: {error}') from error
        output = output if hasattr(output, "shape") else np.asarray(output)
        if not self.schema.width:
            # A polars frame with no columns has no rows either.
            return rows.holding(np.empty((len(rows), 0)) if is_foreign(output) else output)
        if output.shape[0] != len(rows) or Schema.of(output).width != self.schema.width:
            raise ValueError(
                f'client "{client}": {name} gave a table of shape {output.shape}, where '
                f"{len(rows)} rows of {self.schema.width} columns were expected"
            )
        return rows.holding(output, self.schema.labels)


class Stacked(Derivation, tag="fedps/stacked"):
    """The branches of a composite side by side, each times its weight."""

    schema: Schema
    weights: tuple[float | int | None, ...]

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        blocks = [self.block(part, w) for part, w in zip(others, self.weights, strict=True)]
        try:
            return rows.holding(stack(blocks, self.schema, rows.X), self.schema.labels)
        except (TypeError, ValueError) as error:
            client = rows.site.seat.name
            raise ValueError(f'client "{client}" cannot join the branches: {error}') from error

    def block(self, part: Rows, weight: float | None) -> Any:
        keeps_columns = part.native is None or self.schema.library == "polars"
        X = part.X if keeps_columns else one_array(part.native)
        return X if weight is None else X * weight


def stack(blocks: Sequence[Any], schema: Schema, like: Any) -> Any:
    """Blocks with the rows of `like`, in the container that `schema` describes."""
    if schema.sparse:
        matrices = [b if sp.issparse(b) else sp.csr_matrix(np.asarray(b, float)) for b in blocks]
        return sp.hstack(matrices, "csr")
    dense = [block.toarray() if sp.issparse(block) else block for block in blocks]
    dense = dense or [np.empty((like.shape[0], 0))]
    if schema.names is None:
        return np.hstack(dense)
    index = getattr(like, "index", range(like.shape[0]))
    frames = [pd.DataFrame(block).set_axis(index) for block in dense]
    frame = pd.concat(frames, axis=1).set_axis(list(schema.names), axis=1)
    return to_polars(frame) if schema.library == "polars" and schema.width else frame


class Respelled(Derivation, tag="fedps/respelled"):
    """The table with NaN in those of these `columns` in which this client has no value."""

    keeps_columns = True

    columns: tuple[int, ...]

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        return rows.holding(with_nan(self.columns, rows.as_given), rows.labels)


def wide_copy(X: Any) -> Any:
    """A copy, since a step may work in place; and in float64, as the pooled reference is."""
    if is_foreign(X):
        return widened(X)
    if isinstance(X, pd.DataFrame):
        narrow = [name for name, dtype in X.dtypes.items() if _is_narrow(dtype)]
        return X.astype(dict.fromkeys(narrow, np.float64)) if narrow else X.copy()
    return X.astype(np.float64) if _is_narrow(X.dtype) else X.copy()


def _is_narrow(dtype: Any) -> bool:
    return dtype.kind == "f" and getattr(dtype, "itemsize", 8) < 8
