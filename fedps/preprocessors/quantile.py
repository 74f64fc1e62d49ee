"""QuantileTransformer, from evenly spaced quantiles."""

import warnings

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import QuantileTransformer

from fedps.preprocessors.registry import Parameters, fits
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.table import Table


class NonNegativeNumbers(Derivation):
    is_check = True

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        if len(columns := sp.coo_array(rows.numbers() < 0).col):
            raise rows.error(
                int(columns.min()),
                "it has a negative value, and QuantileTransformer takes only non-negative sparse "
                "input. Make it dense, or pass ignore_implicit_zeros=True.",
            )
        return rows


@fits(QuantileTransformer)
def fit_quantile_transformer(transformer: QuantileTransformer, table: Table) -> Steps[Parameters]:
    sparse, stored_only = table.schema.sparse, transformer.ignore_implicit_zeros
    if stored_only and not sparse:
        warnings.warn(
            "'ignore_implicit_zeros' takes effect only with sparse matrix input.", stacklevel=2
        )
    if sparse and not stored_only:
        table.check(NonNegativeNumbers())
    n_rows = yield from table.row_count()
    if transformer.n_quantiles > n_rows:
        warnings.warn(
            f"n_quantiles ({transformer.n_quantiles}) is greater than the total number of samples "
            f"({n_rows}), so there is one quantile for each.",
            stacklevel=2,
        )
    references = np.linspace(0, 1, max(1, min(transformer.n_quantiles, n_rows)))
    # scikit-learn goes by way of percentages, which rounds some levels.
    quantiles = yield from table.quantiles(references * 100 / 100, implicit_zeros=not stored_only)
    if sparse and stored_only:
        quantiles = np.where(np.isnan(quantiles).all(axis=0), 0.0, quantiles)
    return {"n_quantiles_": len(references), "references_": references, "quantiles_": quantiles}
