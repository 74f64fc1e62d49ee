"""What imputers need: the commonest value, and where values are missing."""

from typing import Any

import numpy as np

from fedps.core.column_types import Kind
from fedps.core.results import Categories
from fedps.dp.categories import KnownCounts
from fedps.dp.domains import Domain
from fedps.dp.measurement import MeasuredTable
from fedps.dp.order import noisy_modes
from fedps.dp.ranges import threshold
from fedps.protocol.steps import Steps, done, together
from fedps.statistics.categories.lenient_names import names_of
from fedps.statistics.categories.missing import blanked, missing_names


def is_quantity(domain: Domain) -> bool:
    """Whether a column is better known by its bounds than by its categories."""
    if domain.bounds is None or isinstance(domain.categories, tuple):
        return False
    return domain.categories is None or domain.kind == Kind.FLOAT


def noisy_most_frequent(table: MeasuredTable, marker: Any = np.nan) -> Steps[list[Any]]:
    numeric = [j for j, domain in enumerate(table.known_domains()) if is_quantity(domain)]
    others = [j for j in range(table.width) if j not in numeric]
    modes, columns = yield from together(
        noisy_modes(blanked(table.select(numeric), marker)) if numeric else done([]),  # type: ignore[arg-type]
        table.select(others).categories() if others else done([]),
    )
    found = dict(zip(numeric, map(float, modes), strict=True))
    for j, column in zip(others, columns, strict=True):
        found[j] = _commonest(column, marker, table.domains[j].kind)
    return [found[j] for j in range(table.width)]


def _commonest(column: Categories, marker: Any, kind: Kind | None) -> Any:
    observed = [name not in missing_names(marker) for name in names_of([column.values])[0]]
    if not any(observed):
        # scikit-learn's constants. Dropping the column would make the width depend on noise.
        return 0.0 if kind == Kind.FLOAT else "missing_value"
    return column.values[observed].tolist()[column.counts[observed].argmax()]


def noisy_any_missing(
    table: MeasuredTable, marker: Any = np.nan, certain: bool = False
) -> Steps[np.ndarray]:
    """Whether each column has clearly more missing values than noise would make up."""
    if certain:
        return np.ones(table.width, dtype=bool)
    query = KnownCounts((missing_names(marker),) * table.width)
    counts, sigma = yield from table.measure(query, table.allocation("gaps", table.width / 2))
    gaps = counts.reshape(table.width, -1)[:, :-1]
    # The dry run plans for the widest output.
    return (gaps.max(axis=1) > threshold(sigma)) | table.noisy_fit.is_dry_run
