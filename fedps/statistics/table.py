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
from fedps.statistics import density, presence, scores
from fedps.statistics.categories import column_types, frequent, labels, missing, targets
from fedps.statistics.categories import counts as categories
from fedps.statistics.linear import clusters, gradients, gram, imputation, variation
from fedps.statistics.moments import columns as moments
from fedps.statistics.moments import wide as wide_moments
from fedps.statistics.order import extremes, interval_moments, likelihood, line_kmeans, quantiles


@dataclass(frozen=True, eq=False)
class ExactTable(Table):
    """Each statistic is a function of the table, in the module of its name."""

    any_missing = missing.any_missing
    any_observed = missing.any_observed
    all_labels = labels.pooled_labels
    capped_variances = moments.capped_variances
    class_variation = variation.exact_class_variation
    cluster_sums = clusters.exact_clusters
    declared_categories = categories.declared_categories
    frequent_categories = frequent.frequent_categories
    has_settled = imputation.has_settled
    is_continuous = labels.is_continuous
    line_centres = line_kmeans.exact_line_centres
    linear_variation = variation.exact_linear_variation
    max_abs = extremes.exact_max_abs
    means = moments.pooled_means
    missing_counts = moments.missing_counts
    most_frequent = frequent.most_frequent
    power_exponents = likelihood.exact_exponents
    require_indicators = labels.require_indicators
    row_count = presence.pooled_row_count
    schedule = gradients.exact_schedule
    score = scores.exact_score
    target_moments = targets.exact_target_moments
    # Last, since these hide their modules.
    categories = categories.pooled_categories
    column_types = exact_types = column_types.pooled_column_types
    density = density.pooled_density
    extremes = extremes.exact_extremes
    gram = gram.exact_gram
    interval_moments = interval_moments.exact_interval_moments
    moments = wide_moments.table_moments
    quantiles = quantiles.pooled_quantiles

    expose = Table.disclose

    def require(self, holds: Any, problem: str) -> None:
        if not holds:
            raise ValueError(problem)

    def tolerance(self, wanted: float) -> float:
        return wanted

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

    def dispatch(self, errands: Mapping[str, ClientTask]) -> Steps[dict[str, bytes]]:
        (replies,) = yield [Dispatch(self.view, errands, self.step)]
        return replies

    def check(self, check: Derivation) -> None:
        self.context.server.announce(View(check, (self.view,)))
