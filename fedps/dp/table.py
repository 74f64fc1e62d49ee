"""The pooled table under DP: every statistic from noisy totals."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from fedps.core.column_types import ColumnType, Kind
from fedps.core.results import Categories, Moments
from fedps.dp import imputing, order, ranges, variation
from fedps.dp.categories import as_declared, in_order, known_categories, noisy_categories
from fedps.dp.clusters import noisy_clusters
from fedps.dp.domains import OpenKinds, Undeclared
from fedps.dp.gram import noisy_gram
from fedps.dp.measurement import MeasuredTable
from fedps.dp.moments import noisy_moments
from fedps.dp.power import noisy_exponents
from fedps.dp.queries import FilledCells, NoisyRowCount
from fedps.dp.schedule import noisy_schedule
from fedps.dp.scores import noisy_score
from fedps.dp.targets import noisy_target_moments
from fedps.protocol.steps import Steps, done


@dataclass(frozen=True, eq=False, kw_only=True)
class NoisyTable(MeasuredTable):
    any_missing = imputing.noisy_any_missing
    categories = noisy_categories
    class_variation = variation.noisy_class_variation
    cluster_sums = noisy_clusters
    extremes = order.noisy_extremes
    gram = noisy_gram
    interval_moments = order.noisy_interval_moments
    line_centres = order.noisy_line_centres
    linear_variation = variation.noisy_linear_variation
    moments = noisy_moments
    most_frequent = imputing.noisy_most_frequent
    power_exponents = noisy_exponents
    schedule = noisy_schedule
    score = noisy_score
    target_moments = noisy_target_moments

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

    def frequent_categories(self) -> Steps[list[Categories]]:
        return self.categories()

    def means(self) -> Steps[np.ndarray]:
        return (yield from noisy_moments(self, scales=False)).mean

    def any_observed(self, marker: Any = np.nan) -> Steps[np.ndarray]:
        return done(np.ones(self.width, dtype=bool))

    def is_continuous(self) -> Steps[bool]:
        bounds, classes = self.domains[0].bounds, self.domains[0].categories
        if (bounds is None) == (classes is None):
            raise Undeclared(
                f"{self.step} cannot look at y to tell its type under differential privacy. "
                f"Declare either target_classes or target_bounds, or set target_type."
            )
        return done(classes is None)

    def all_labels(self) -> Steps[np.ndarray]:
        if not isinstance(classes := self.noisy_fit.dp.target_classes, tuple):
            raise Undeclared(
                f"{self.step} cannot look for labels under differential privacy: nothing bounds "
                f"how many one row has. List them in classes= or target_classes=."
            )
        return done(in_order(classes))

    def column_types(self, dtypes: bool = False) -> Steps[list[ColumnType]]:
        if not dtypes and all(map(imputing.is_quantity, self.domains)):
            return done([ColumnType.of(Kind.FLOAT)] * self.width)
        if any(domain.kind is None for domain in self.domains):
            raise OpenKinds
        return done([ColumnType.of(domain.kind or Kind.FLOAT) for domain in self.domains])

    def density(self) -> Steps[Fraction]:
        if not self.schema.sparse or self.stored_share is not None:
            return self.stored_share or Fraction(1)
        (rows, filled), _ = yield from self.measure(FilledCells(), self.allocation("density", 0.2))
        return Fraction(float(np.clip(filled / max(rows, 1), 0, 1)))

    def row_count(self) -> Steps[int]:
        rho = self.allocation("row count", self.width / 20)
        (count,), _ = yield from self.measure(NoisyRowCount(), rho)
        return max(round(count), 2)

    def missing_counts(self) -> Steps[tuple[Moments, np.ndarray]]:
        # Noisy counts can rank the columns, but never show that one is complete.
        moments = yield from self.moments()
        return moments, moments.count.max() - moments.count + 1

    def capped_variances(self) -> Steps[np.ndarray]:
        return (yield from self.moments()).variance

    def exact_types(self) -> Steps[None]:
        return done(None)

    def require_indicators(self) -> Steps[None]:
        return done(None)

    def has_settled(self, tolerance: float) -> Steps[bool]:
        return done(False)

    def bounds(self) -> Steps[tuple[np.ndarray, np.ndarray]]:
        """Each column's declared bounds, or those that a share of the budget finds."""
        if private := self.to_discover("bounds"):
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
