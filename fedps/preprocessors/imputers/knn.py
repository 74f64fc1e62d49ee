"""KNNImputer. Its donors stay with the clients, so the server holds only an outline of it.

A `metric` function runs at the donor's client. `weights(distances)` runs at the asking client, with
a row for each missing value, nearest first. A place without a donor has the distance NaN.
"""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import KNNImputer
from sklearn.pipeline import Pipeline

from fedps.core.steps import Outcome
from fedps.core.table import Table
from fedps.preprocessors.imputers.donors import Gapped, StoreDonors, fill_from_donors, marker_of
from fedps.preprocessors.imputers.simple import check_marker, indicator_for
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps, done, together
from fedps.registry import (
    Parameters,
    children,
    fits,
    is_passive,
    output_schema,
    set_attributes,
)
from fedps.sklearn_compat import models as _sklearn_models
from fedps.storage.documents import dumps


def _check(imputer: KNNImputer) -> None:
    check_marker(imputer, np.dtype(np.float64))


def _build(imputer: KNNImputer, parameters: Parameters) -> None:
    set_attributes(imputer, {k: v for k, v in parameters.items() if k != "indicated"})
    imputer.indicator_ = indicator_for(imputer, parameters["indicated"])
    _sklearn_models.set_filled_columns(imputer, ~np.isnan(imputer.means_))


def _extract(imputer: KNNImputer) -> Parameters:
    if not hasattr(imputer, "means_"):
        raise ValueError("a fitted KNNImputer holds its training rows, which FedPS never stores")
    return Schema.from_attributes(vars(imputer)).attributes() | {
        "means_": imputer.means_,
        "n_neighbors_": imputer.n_neighbors_,
        "indicated": None if imputer.indicator_ is None else imputer.indicator_.features_,
    }


def imputed(fitted: KNNImputer, table: Table) -> Steps[Table]:
    """What the pooled imputer would make of `table`."""
    numbers = table.derive(Gapped(marker_of(fitted)))
    filled = yield from fill_from_donors(numbers, fitted.means_, fitted.n_neighbors_)
    return _laid_out(fitted, table, numbers, filled)


# It counts as cross-fitted so that `fit_transform` does not show the same rows twice.
@fits(
    KNNImputer,
    disclosure="needs consent",
    check=_check,
    build=_build,
    extract=_extract,
    cross_fits=True,
    output=imputed,
    shows_rows="each row that has a missing value to the other clients",
)
def fit_knn_imputer(imputer: KNNImputer, table: Table) -> Steps[Outcome]:
    if table.schema.sparse:
        raise ValueError(f"{table.step} takes no sparse table. Make it dense.")
    numbers = table.derive(Gapped(marker_of(imputer)))
    numbers.check(StoreDonors(table.path, dumps(imputer, table.path)))
    means, n_rows, missing = yield from together(
        numbers.means(),
        numbers.row_count(),
        numbers.any_missing() if imputer.add_indicator else done(None),
    )
    table.disclose("all clients", "the column means, and what the recipe's other steps fitted")

    def output(fitted: KNNImputer) -> Steps[Table]:
        job = table.context.job
        if job.transform or _feeds_a_fit(job.recipe, table.path):
            return imputed(fitted, table)
        # A ColumnTransformer asks only for its shape, which is no reason to show rows.
        return done(_laid_out(fitted, table, numbers, numbers))

    parameters = {
        "means_": means,
        "n_neighbors_": min(int(imputer.n_neighbors), n_rows),
        "indicated": None if missing is None else np.flatnonzero(missing),
    }
    return Outcome(parameters, output)


def _feeds_a_fit(recipe: Any, path: str) -> bool:
    """Whether a later step is fitted on the output of the step at `path`."""
    if not path:
        return False
    name, _, rest = path.partition("__")
    active = {name: step for name, step in children(recipe).items() if not is_passive(step)}
    if isinstance(recipe, Pipeline) and name != list(active)[-1]:
        return True
    return _feeds_a_fit(active[name], rest)


def _laid_out(fitted: KNNImputer, table: Table, numbers: Table, filled: Table) -> Table:
    kept = np.flatnonzero(~np.isnan(fitted.means_) | fitted.keep_empty_features)
    indicated = np.zeros(0, int) if fitted.indicator_ is None else fitted.indicator_.features_
    schema = output_schema(fitted, Schema(table.width))
    layout = ImputerOutput(kept, np.isnan(fitted.means_), indicated, schema)
    return table.derive(layout, schema, others=[numbers, filled])


class ImputerOutput(Derivation, tag="fedps/imputer-output"):
    """The `kept` columns of the filled table, zeros if `empty`, and then the indicators."""

    kept: np.ndarray
    empty: np.ndarray
    indicated: np.ndarray
    schema: Schema

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        gaps, filled = np.isnan(others[0].X), np.where(self.empty, 0, others[1].X)
        output = self.schema.wrap(np.hstack([filled[:, self.kept], gaps[:, self.indicated]]))
        if isinstance(output, pd.DataFrame) and isinstance(rows.X, pd.DataFrame):
            output.index = rows.X.index
        return rows.holding(output, self.schema.labels)
