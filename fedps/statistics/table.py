"""The pooled table under an exact mechanism."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedps.core.fixed_point import FixedPoint, nearest_floats, real_sums
from fedps.core.table import Table
from fedps.exposure.guard import checks as guard
from fedps.protocol.disclosures import Disclosure
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import ClientTask, Derivation, Query, pack
from fedps.protocol.steps import Ask, Dispatch, Steps, View
from fedps.statistics import comparison, presence
from fedps.statistics.categories import column_types, frequent, missing
from fedps.statistics.categories import counts as categories
from fedps.statistics.linear import gram
from fedps.statistics.moments import columns as moments
from fedps.statistics.moments import wide as wide_moments
from fedps.statistics.order import extremes, quantiles


@dataclass(frozen=True, eq=False)
class ExactTable(Table):
    """Each statistic is a function of the table, in the module of its name."""

    any_missing = missing.any_missing
    at_least = comparison.at_least
    declared_categories = categories.declared_categories
    max_abs = extremes.exact_max_abs
    means = moments.pooled_means
    most_frequent = frequent.most_frequent
    row_count = presence.pooled_row_count
    # Last, since these hide their modules.
    categories = categories.pooled_categories
    column_types = column_types.pooled_column_types
    extremes = extremes.exact_extremes
    gram = gram.exact_gram
    moments = wide_moments.table_moments
    quantiles = quantiles.pooled_quantiles

    def require(self, holds: Any, problem: str) -> None:
        if not holds:
            raise ValueError(problem)

    def ask(self, query: Query, rho: float | None = None) -> Steps[np.ndarray]:
        yield from guard.hold_to_class(self, query)
        if query.real:
            return nearest_floats((yield from real_sums(self, FixedPoint(pack(query)))))
        learned = query.reveals
        if not self.context.mechanism.hides_inputs:
            learned = f"{learned}; and the same for each client alone"
        note = Disclosure(SERVER, learned, self.step, self._sources, rho=rho)
        (total,) = yield [Ask(self.view, query, note)]
        return total

    def dispatch(self, tasks: Mapping[str, ClientTask]) -> Steps[dict[str, bytes]]:
        (replies,) = yield [Dispatch(self.view, tasks, self.step)]
        return replies

    def check(self, check: Derivation) -> None:
        self.context.server.announce(View(check, (self.view,)))
