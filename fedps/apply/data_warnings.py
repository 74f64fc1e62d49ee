"""Warnings about rows that differ from what was fitted, judged by the fit's own parameters."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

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
        if not isinstance(step, SimpleImputer):
            changed.update(names)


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
            column.mean = float(step.mean_[j])
            column.std = math.sqrt(step.var_[j] * n / max(n - 1, 1))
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


class _Fences(NamedTuple):
    """Few fitted values were outside `low` to `high`, and none outside `lowest` to `highest`."""

    low: float
    high: float
    lowest: float = -math.inf
    highest: float = math.inf


class Outliers:
    """Counts, chunk by chunk, the numbers that lie far outside what was fitted."""

    def __init__(self, fitted: Any) -> None:
        self._fences: dict[str, _Fences] = {}
        self._seen, self._far, self._beyond = Counter[str](), Counter[str](), Counter[str]()
        for step, j, name in _first_steps(fitted):
            if fences := _fences_of(step, j):
                # A damaged fitted file must fail here, and not in the middle of the rows.
                self._fences[name] = _Fences(*map(float, fences))

    def count(self, X: pd.DataFrame) -> None:
        for name, (low, high, lowest, highest) in self._fences.items():
            if name not in X:
                continue
            values = X[name].to_numpy()
            if values.dtype.kind == "f":
                self._seen[name] += int((~np.isnan(values)).sum())
                self._far[name] += int(((values < low) | (values > high)).sum())
                self._beyond[name] += int(((values < lowest) | (values > highest)).sum())

    def warn(self) -> None:
        for name, seen in self._seen.items():
            is_most = self._far[name] > max(seen / 2, 4)
            count = self._far[name] if is_most else self._beyond[name]
            if count:
                warnings.warn(
                    f'column "{name}" has {count:,} of {seen:,} values far outside what was '
                    f"fitted. Check its units and its marks for a missing value.",
                    stacklevel=2,
                )


def _fences_of(step: Any, j: int) -> _Fences | None:
    if isinstance(step, StandardScaler) and step.var_ is not None:
        mean, deviation = step.mean_[j], step.scale_[j]
        # No value among n is more than √n deviations from their mean.
        reach = deviation * max(math.sqrt(np.max(step.n_samples_seen_)), 10)
        low = mean - 5 * deviation
        if mean > 2 * deviation:
            low = max(low, mean / 10)
        return _Fences(low, mean + 5 * deviation, mean - reach, mean + reach)
    if isinstance(step, RobustScaler) and step.with_centering and step.with_scaling:
        # A scale of 1 stands in for quartiles that are equal.
        reach = math.inf if step.scale_[j] == 1 else 10 * step.scale_[j]
        return _Fences(step.center_[j] - reach, step.center_[j] + reach)
    ends = _range_of(step, j)
    if ends is None:
        return None
    low, high = ends
    margin = 1 if low == high else high - low
    return _Fences(low, high, low - margin, high + margin)


def _range_of(step: Any, j: int) -> Any:
    if isinstance(step, MinMaxScaler):
        return step.data_min_[j], step.data_max_[j]
    if hasattr(step, "max_abs_"):
        return -step.max_abs_[j], step.max_abs_[j]
    if hasattr(step, "quantiles_"):
        return step.quantiles_[[0, -1], j]
    return step.bin_edges_[j][[0, -1]] if hasattr(step, "bin_edges_") else None
