"""Steps that learn nothing from the rows but their columns."""

from typing import Any

import numpy as np
from sklearn.preprocessing import Binarizer, Normalizer, PolynomialFeatures

from fedps.core.table import Table
from fedps.dp.domains import between, indicators
from fedps.dp.outputs import from_bounds
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.schema import MAX_COLUMNS, Schema
from fedps.registry import Parameters, fits


class CompleteNumbers(Derivation, tag="fedps/complete-numbers"):
    is_check = True

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        rows.complete_numbers()
        return rows


def _fit_on_zeros(step: Any, parameters: Parameters) -> None:
    schema = Schema.from_attributes(parameters)
    step.fit(schema.wrap(np.zeros((1, schema.width))))
    if step.n_output_features_ > MAX_COLUMNS:
        raise ValueError(f"that degree gives over {MAX_COLUMNS:,} columns, which is the limit")


@from_bounds
def _product_domains(
    step: PolynomialFeatures, low: np.ndarray, high: np.ndarray
) -> tuple[Any, Any]:
    largest = np.prod(np.maximum(-low, high) ** step.powers_, axis=1)
    is_positive = ((low >= 0) | (step.powers_ % 2 == 0)).all(axis=1)
    return np.where(is_positive, 0, -largest), largest


@fits(
    Normalizer,
    disclosure="result only",
    row_wise=True,
    blurs=True,
    domain=lambda step, domains, width: [between(-1, 1)] * width,
)
@fits(
    Binarizer,
    disclosure="result only",
    row_wise=True,
    by_column=True,
    blurs=True,
    domain=indicators,
)
@fits(
    PolynomialFeatures,
    disclosure="result only",
    build=_fit_on_zeros,
    row_wise=True,
    domain=_product_domains,
    tuple_options=("degree",),
)
def fit_stateless(step: Any, table: Table) -> Parameters:
    table.check(CompleteNumbers())
    return {}
