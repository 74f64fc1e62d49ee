"""The notes of a description, as far as a fit's own parameters allow them."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from fedps.apply.summary import leaves
from fedps.describing.figures import Column, Figures
from fedps.describing.notes import notes_on


def _first_steps(fitted: Any) -> Iterator[tuple[Any, int, str]]:
    """Each step, with the position and name of each column that no step but an imputer has had."""
    changed: set[str] = set()
    for step in leaves(fitted):
        names = list(getattr(step, "feature_names_in_", ()))
        yield from ((step, j, name) for j, name in enumerate(names) if name not in changed)
        changed.update(() if isinstance(step, SimpleImputer) else names)


def figures_of(fitted: Any, noisy: bool = False) -> Figures:
    columns: dict[str, Column] = {}
    for step, j, name in _first_steps(fitted):
        column = columns.setdefault(name, Column(name, True))
        if isinstance(step, SimpleImputer) and step.strategy == "median" and not noisy:
            column.quartiles[1] = float(step.statistics_[j])
        elif isinstance(step, RobustScaler) and step.center_ is not None and not noisy:
            column.quartiles[1] = float(step.center_[j])
        elif isinstance(step, StandardScaler) and step.var_ is not None:
            column.count = n = float(np.broadcast_to(step.n_samples_seen_, step.var_.shape)[j])
            column.mean, column.std = (
                float(step.mean_[j]),
                math.sqrt(step.var_[j] * n / max(n - 1, 1)),
            )
        elif hasattr(step, "categories_"):
            column.is_number = False
            column.categories = dict.fromkeys(step.categories_[j].tolist(), math.nan)
    return Figures(math.nan, list(columns.values()), noisy=noisy)


def warn_of_differences(client: str, X: pd.DataFrame, fitted: Any, noisy: bool) -> None:
    for column, note in notes_on(client, dict(X.items()), figures_of(fitted, noisy)):
        place = f'client "{client}"'
        if column is not None:
            place += f', column "{column}"'
        warnings.warn(f"{place}: {note}", stacklevel=2)


class Outliers:
    """Counts, chunk by chunk, the numbers that lie far outside what was fitted."""

    def __init__(self, fitted: Any) -> None:
        # By column: ends that few fitted values were beyond, and ends that none was.
        self._ends: dict[str, tuple[float, ...]] = {}
        self._seen, self._far, self._beyond = Counter[str](), Counter[str](), Counter[str]()
        for step, j, name in _first_steps(fitted):
            if isinstance(step, StandardScaler) and step.var_ is not None:
                mean, deviation = step.mean_[j], step.scale_[j]
                # No value among n is more than √n deviations from their mean.
                reach = deviation * max(math.sqrt(np.max(step.n_samples_seen_)), 10)
                low = max(mean - 5 * deviation, mean / 10 if mean > 2 * deviation else -math.inf)
                self._ends[name] = low, mean + 5 * deviation, mean - reach, mean + reach
            elif isinstance(step, RobustScaler) and step.with_centering and step.with_scaling:
                # A scale of 1 stands in for quartiles that are equal.
                reach = math.inf if step.scale_[j] == 1 else 10 * step.scale_[j]
                self._ends[name] = (
                    step.center_[j] - reach,
                    step.center_[j] + reach,
                    -math.inf,
                    math.inf,
                )
            elif (ends := _range_of(step, j)) is not None:
                low, high = ends
                self._ends[name] = low, high, low - (high - low or 1), high + (high - low or 1)
        self._ends = {name: tuple(map(float, ends)) for name, ends in self._ends.items()}

    def count(self, X: pd.DataFrame) -> None:
        for name, (low, high, lowest, highest) in self._ends.items():
            if name in X and (values := X[name].to_numpy()).dtype.kind == "f":
                self._seen[name] += int((~np.isnan(values)).sum())
                self._far[name] += int(((values < low) | (values > high)).sum())
                self._beyond[name] += int(((values < lowest) | (values > highest)).sum())

    def warn(self) -> None:
        for name, seen in self._seen.items():
            is_most = self._far[name] > max(seen / 2, 4)
            if count := self._far[name] if is_most else self._beyond[name]:
                warnings.warn(
                    f'column "{name}" has {count:,} of {seen:,} values far outside what was '
                    f"fitted. Check its units and its marks for a missing value.",
                    stacklevel=2,
                )


def _range_of(step: Any, j: int) -> Any:
    if isinstance(step, MinMaxScaler):
        return step.data_min_[j], step.data_max_[j]
    if hasattr(step, "max_abs_"):
        return -step.max_abs_[j], step.max_abs_[j]
    if hasattr(step, "quantiles_"):
        return step.quantiles_[[0, -1], j]
    return step.bin_edges_[j][[0, -1]] if hasattr(step, "bin_edges_") else None
