"""The pooled table under DP: every statistic from noisy totals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedps.core.column_types import ColumnType, Kind
from fedps.core.results import Categories
from fedps.dp import imputing, order, ranges
from fedps.dp.categories import as_declared, known_categories, noisy_categories
from fedps.dp.domains import OpenKinds
from fedps.dp.gram import noisy_gram
from fedps.dp.measurement import MeasuredTable
from fedps.dp.moments import noisy_moments
from fedps.dp.queries import NoisyRowCount
from fedps.protocol.requests import Query
from fedps.protocol.steps import Steps, done


@dataclass(frozen=True, eq=False, kw_only=True)
class NoisyTable(MeasuredTable):
    any_missing = imputing.noisy_any_missing
    categories = noisy_categories
    extremes = order.noisy_extremes
    gram = noisy_gram
    moments = noisy_moments
    most_frequent = imputing.noisy_most_frequent

    def at_least(self, query: Query, thresholds: Any) -> Steps[np.ndarray]:
        return np.greater_equal((yield from self.ask(query)), thresholds)

    def max_abs(self) -> Steps[np.ndarray]:
        return np.abs((yield from self.extremes())).max(axis=0)

    def quantiles(
        self,
        levels: Sequence[float] | np.ndarray,
        method: str = "linear",
        implicit_zeros: bool = True,
    ) -> Steps[np.ndarray]:
        # The methods differ by one row's rank, which is far below the noise.
        return order.noisy_quantiles(self, np.asarray(levels, dtype=np.float64), implicit_zeros)

    def declared_categories(
        self, declared: Sequence[Sequence[Any]], count: bool = False, strict: bool = False
    ) -> Steps[list[Categories]]:
        return known_categories(self, as_declared(self, declared), count)

    def means(self) -> Steps[np.ndarray]:
        return (yield from noisy_moments(self, scales=False)).mean

    def column_types(self, dtypes: bool = False) -> Steps[list[ColumnType]]:
        if not dtypes and all(map(imputing.is_quantity, self.domains)):
            return done([ColumnType.of(Kind.FLOAT)] * self.width)
        if any(domain.kind is None for domain in self.domains):
            raise OpenKinds
        return done([ColumnType.of(domain.kind or Kind.FLOAT) for domain in self.domains])

    def row_count(self) -> Steps[int]:
        rho = self.allocation("row count", self.width / 20)
        (count,), _ = yield from self.measure(NoisyRowCount(), rho)
        return max(round(count), 2)

    def bounds(self) -> Steps[tuple[np.ndarray, np.ndarray]]:
        """Each column's declared bounds, or those that a share of the budget finds."""
        private = self.to_discover("bounds")
        if private:
            part = self.select(private)
            found = yield from ranges.private_bounds(part, self.allocation("bounds", part.width))
            for j, ends in zip(private, found, strict=True):
                if self.noisy_fit.is_dry_run:
                    ends = ranges.WIDEST
                elif ends is None:
                    self.warn(j, "noise hides its bounds, so -1 and 1 stand in")
                self.learn(j, bounds=ends or (-1.0, 1.0))
        low, high = np.array([domain.bounds for domain in self.known_domains()]).T
        return low, high
