"""Notes on a client's numbers: a constant, a mark for missing values, or another unit."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedps.describing.figures import Column, Figures
from fedps.describing.notes.note import CHANCE, Note, as_cell, suggesting

# Numbers that often stand for no value.
_MARKS = (0, -1, -9, -99, -999, -9999, 99, 999, 9999, 99999)
# Powers of ten; pounds, inches and months; creatinine, glucose and cholesterol in SI units.
_FACTORS = (10, 100, 1000, 1e6, 2.20462, 2.54, 12, 88.4, 18.016, 38.67)


class _Elsewhere(NamedTuple):
    """The moments of the other clients' rows. NaN if they are unknown."""

    mean: float
    deviation: float


def on_numbers(values: np.ndarray, column: Column, figures: Figures) -> Iterator[Note]:
    """At most one note. `values` has no NaN."""
    distinct, counts = np.unique(values, return_counts=True)
    elsewhere = _moments_elsewhere(values, column, figures)
    if len(distinct) == 1:
        note = _on_constant(float(distinct[0]), len(values), column, figures, elsewhere)
    else:
        note = None
        if len(distinct) > 10:
            note = _on_mark(values, distinct, counts, column, figures)
        if note is None and len(distinct) >= 8:
            note = _on_scale(values, column, elsewhere)
    if note is not None:
        yield note


def _moments_elsewhere(values: np.ndarray, column: Column, figures: Figures) -> _Elsewhere:
    """By subtraction from the pooled ones. Noise would swamp that."""
    n_others = column.count - len(values)
    if figures.noisy or math.isnan(n_others) or n_others < max(figures.least, 5):
        return _Elsewhere(math.nan, math.nan)
    with np.errstate(all="ignore"):
        offsets = values - column.mean
        shift = -offsets.sum() / n_others
        squares = (np.square(column.std) * (column.count - 1) - offsets @ offsets) / n_others
        deviation = np.sqrt(np.maximum(squares - shift**2, 0))
        return _Elsewhere(float(column.mean + shift), float(deviation))


def _on_constant(
    value: float, n_rows: int, column: Column, figures: Figures, elsewhere: _Elsewhere
) -> Note | None:
    if n_rows < max(figures.least, 2) or _chance_of(value, column, elsewhere) ** n_rows >= CHANCE:
        return None
    text = f"It is constant here: {as_cell(value)} in every row."
    if value not in _MARKS:
        return Note(text)
    text += " If that stands for no value,"
    return suggesting(text, column.name, "missing", [as_cell(value)])


def _chance_of(value: float, column: Column, elsewhere: _Elsewhere) -> float:
    """At most how likely another client's row is to hold the value."""
    _, lower_quartile = _interval(column, "25%")
    upper_quartile, _ = _interval(column, "75%")
    by_quartiles = 0.75 if lower_quartile < upper_quartile else 1.0
    gap = abs(value - elsewhere.mean) - 1e-6 * (abs(elsewhere.mean) + column.std)
    if not gap > 0:
        return by_quartiles
    # Cantelli's inequality.
    by_moments = (elsewhere.deviation / math.hypot(elsewhere.deviation, gap)) ** 2
    return min(by_quartiles, by_moments)


def _interval(column: Column, statistic: str) -> list[float]:
    """Its error bar, whose two ends are the figure itself if that is exact."""
    figure = column.statistics[statistic]
    return column.bars.get(statistic, [figure, figure])


def _on_mark(
    values: np.ndarray, distinct: np.ndarray, counts: np.ndarray, column: Column, figures: Figures
) -> Note | None:
    is_common = counts >= max(figures.least, 3, len(values) / 100)
    is_mark = np.isin(distinct, _MARKS) & is_common
    for mark, count in zip(distinct[is_mark].tolist(), counts[is_mark].tolist(), strict=True):
        if _stands_apart(mark, count, values[values != mark]):
            text = (
                f"{as_cell(mark)} looks like a mark for missing: {count / len(values):.0%} of the "
                f"values here, far from the rest. If it is,"
            )
            return suggesting(text, column.name, "missing", [as_cell(mark)])
    return None


def _stands_apart(mark: float, count: int, rest: np.ndarray) -> bool:
    low, middle, high = np.percentile(rest, [25, 50, 75])
    gap = max(rest.min() - mark, mark - rest.max())
    # Many a count or amount is mostly 0.
    is_plausible = count < len(rest) or abs(mark) > 1
    return bool(is_plausible and 0 < high - low < min(gap, abs(mark - middle) / 3))


def _on_scale(values: np.ndarray, column: Column, elsewhere: _Elsewhere) -> Note | None:
    factor = _scale_factor(values, column, elsewhere)
    if not factor:
        return None
    times = float(f"{max(factor, 1 / factor):.2g}")
    side = "smaller" if factor > 1 else "larger"
    text = (
        f"It is on another scale here: about {times:,.12g} times {side} than elsewhere. If the "
        f"units differ, check the factor, and"
    )
    return suggesting(text, column.name, "scale", _usual_factor(factor))


def _scale_factor(values: np.ndarray, column: Column, elsewhere: _Elsewhere) -> float | None:
    """What would bring the values to the other clients' scale, if they are clearly off it."""
    low, median, high = np.percentile(values, [10, 50, 90]).tolist()
    if low <= 0:
        return None
    by_means = elsewhere.mean / float(values.mean())
    are_apart = abs(elsewhere.mean - values.mean()) > 1.5 * (elsewhere.deviation + values.std())
    if are_apart and by_means > 0 and not 0.55 < by_means < 1.8:
        return by_means

    # One site's units skew the pooled mean, but hardly the pooled median.
    pooled_median = column.statistics["50%"]
    at_least, at_most = _interval(column, "50%")
    is_far_below = at_least > max(2 * median, high)
    is_far_above = pooled_median > 0 and at_most < min(median / 2, low)
    if len(values) < 20 or not (is_far_below or is_far_above):
        return None
    by_medians = pooled_median / median
    return by_means if 1 / 3 < by_means / by_medians < 3 else by_medians


def _usual_factor(factor: float) -> float:
    """A well-known conversion within about 10% of it, or else the factor in two digits."""

    def distance(usual: float) -> float:
        return abs(math.log(usual / factor))

    nearest = min((*_FACTORS, *(1 / usual for usual in _FACTORS)), key=distance)
    return float(f"{nearest:.5g}" if distance(nearest) < 0.1 else f"{factor:.2g}")
