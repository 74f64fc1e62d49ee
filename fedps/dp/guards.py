"""A fitted step's output for a client's rows, such that no value can raise or move another row.

scikit-learn checks a whole table at once, so one bad row would stop a client, and show itself.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils import get_tags

from fedps.core.column_types import objects
from fedps.core.names import value_of
from fedps.protocol.cells import LARGEST
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Schema
from fedps.statistics.categories.lenient_names import named, names_of, places_in


def on_numbers(step: Any, rows: Rows, transform: Callable[[Any], Any] | None = None) -> Any:
    return _each_row(step, numbers_for(step, rows), transform)


def numbers_for(step: Any, rows: Rows) -> Any:
    """The rows as numbers, with 0 for NaN unless the step takes that."""
    X = rows.numbers()
    takes_nan = get_tags(step).input_tags.allow_nan
    if sp.issparse(X):
        data = X.data if takes_nan else np.nan_to_num(X.data)
        X = sp.csc_array((data, X.indices, X.indptr), X.shape).tocsr()
        # A step may treat stored zeros apart, and one refused row loses them in all rows.
        X.eliminate_zeros()
    elif not takes_nan:
        X = np.nan_to_num(X)
    return X


def on_categories(encoder: Any, rows: Rows) -> Any:
    columns = [_among(rows, j, values) for j, values in enumerate(encoder.categories_)]
    labels = Schema.from_attributes(vars(encoder)).labels
    return _each_row(encoder, pd.concat(columns, axis=1, keys=labels))


def on_cells(step: Any, rows: Rows) -> Any:
    marker = getattr(step, "missing_values", np.nan)
    columns = [_canonical(rows, j, marker) for j in range(rows.width)]
    return _each_row(step, np.column_stack(columns))


def _each_row(step: Any, X: Any, transform: Callable[[Any], Any] | None = None) -> Any:
    return by_halves(transform or step.transform, X, len(step.get_feature_names_out()))


def _among(rows: Rows, column: int, known: np.ndarray) -> pd.Series:
    """A column of `known` values, and one stand-in for all others."""
    places = places_in(rows, column, names_of([known])[0])
    if known.dtype.kind in "biuf":
        return pd.Series(np.append(known.astype(np.float64), -LARGEST)[places])
    return pd.Series(objects([*known.tolist(), "\0 unknown"])[places], dtype=object)


def _canonical(rows: Rows, column: int, marker: Any) -> np.ndarray:
    names, codes = named(rows, column)
    cells = objects([value_of(name) for name in names])[codes]
    if isinstance(marker, str):
        # A marker such as "999" has the name of a number.
        cells[places_in(rows, column, names_of([[marker]])[0]) == 0] = marker
    return cells


def by_halves(transform: Callable[[Any], Any], X: Any, width: int) -> Any:
    """The transform of each row, or NaN for a row that it refuses, as on an overflow."""
    n_rows = X.shape[0]
    if not n_rows:
        return np.empty((0, width))
    # A step whose parameters have an entry for each of n rows would treat a row by its place.
    # Such a step fails on a single row.
    with suppress(Exception):
        # Copies, since a step may work in place before it fails.
        first = transform(X[:1].copy())
        output = first if n_rows == 1 else transform(X.copy())
        if first.shape[0] == 1 and output.shape[0] == n_rows:
            return output
    if n_rows == 1:
        return np.full((1, width), np.nan)
    halves = X[: n_rows // 2], X[n_rows // 2 :]
    return np.vstack([dense(by_halves(transform, half, width)) for half in halves])


def dense(X: Any) -> np.ndarray:
    return X.toarray() if sp.issparse(X) else np.asarray(X)
