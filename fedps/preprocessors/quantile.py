"""QuantileTransformer, from evenly spaced quantiles."""

import warnings

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import QuantileTransformer

from fedps.core.table import Table
from fedps.protocol.messages import MAX_MESSAGE_BYTES
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.registry import Parameters, fits
from fedps.sklearn_compat.versions import SKLEARN
from fedps.statistics.comparison import require_open_search
from fedps.statistics.order.quantiles import pooled_quantiles

MAX_QUANTILES = 1_000_000
# Of all columns together. On continuous values, each takes about 200 comparisons for each rank.
MAX_SECURE_QUANTILES = 10_000
# Eight bytes each, in base64.
_MOST_VALUES = MAX_MESSAGE_BYTES * 3 // 32


class NonNegativeNumbers(Derivation, tag="fedps/non-negative-numbers"):
    is_check = True

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        columns = sp.coo_array(rows.numbers() < 0).col
        if len(columns):
            raise rows.error(
                int(columns.min()),
                "it has a negative value, and QuantileTransformer takes only non-negative sparse "
                "input. Make it dense, or pass ignore_implicit_zeros=True.",
            )
        return rows


def _check(transformer: QuantileTransformer) -> None:
    if SKLEARN >= (1, 10) and transformer.n_quantiles > MAX_QUANTILES:
        raise ValueError(f"n_quantiles is over the limit of {MAX_QUANTILES:,}. Ask for fewer.")


@fits(
    QuantileTransformer,
    disclosure="result only",
    check=_check,
    row_wise=True,
    by_column=True,
    shows_extremes=True,
)
def fit_quantile_transformer(transformer: QuantileTransformer, table: Table) -> Steps[Parameters]:
    sparse, stored_only = table.schema.sparse, transformer.ignore_implicit_zeros
    if sparse and table.weighted:
        raise ValueError(
            f"{table.step} takes no sample_weight with sparse input. Make its columns dense."
        )
    if stored_only and not sparse:
        warnings.warn(
            "'ignore_implicit_zeros' takes effect only with sparse matrix input.", stacklevel=2
        )
    if sparse and not stored_only:
        table.check(NonNegativeNumbers())
    references = np.linspace(0, 1, (yield from _count_quantiles(transformer, table)))
    if len(references) * table.width > _MOST_VALUES:
        raise ValueError(
            f"{table.step}: {len(references):,} quantiles of {table.width:,} columns are over the "
            f"{_MOST_VALUES:,} values that a message holds. Ask for at most "
            f"{_MOST_VALUES // table.width:,}, or fit fewer columns at a time."
        )
    method = "averaged_inverted_cdf" if SKLEARN >= (1, 10) else "linear"
    # scikit-learn goes by way of percentages, which rounds some levels.
    levels = references * 100 / 100
    if table.context.search == "secure" and len(levels) * table.width > MAX_SECURE_QUANTILES:
        require_open_search(table, _fewer_quantiles(table.width))
        quantiles = yield from pooled_quantiles(table, levels, method, not stored_only, openly=True)
    else:
        quantiles = yield from table.quantiles(levels, method, not stored_only)
    if table.weighted and np.isnan(quantiles).all():
        raise ValueError(f"{table.step}: every sample_weight is zero, or on a row of NaN")
    if sparse and stored_only:
        quantiles = np.where(np.isnan(quantiles).all(axis=0), 0.0, quantiles)
    return {"n_quantiles_": len(references), "references_": references, "quantiles_": quantiles}


def _fewer_quantiles(width: int) -> str:
    limit = f"A secure search finds at most {MAX_SECURE_QUANTILES:,} quantiles in all columns"
    most = MAX_SECURE_QUANTILES // width
    if most < 2:
        return f"{limit}. Give each QuantileTransformer fewer columns"
    return f"{limit}. Use n_quantiles={most} or fewer"


def _count_quantiles(transformer: QuantileTransformer, table: Table) -> Steps[int]:
    """Before scikit-learn 1.10, there are no more quantiles than rows."""
    if SKLEARN >= (1, 10):
        return transformer.n_quantiles
    n_rows = yield from table.row_count()
    if transformer.n_quantiles > n_rows:
        warnings.warn(
            f"n_quantiles ({transformer.n_quantiles}) is greater than the total number of samples "
            f"({n_rows}), so there is one quantile for each.",
            stacklevel=2,
        )
    return max(1, min(transformer.n_quantiles, n_rows))
