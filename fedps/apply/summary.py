"""Fitted parameters as text that a person can read."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fedps.core.predictions import has_layers
from fedps.protocol.disclosures import ErrorBars
from fedps.protocol.schema import printable
from fedps.registry import declaration_of, is_passive, public_attributes

MAX_ROWS = 60
MAX_ITEMS = 8
MAX_COEFFICIENTS = 15

_NOT_SHOWN = ("feature_names_in_", "n_features_in_")


def leaves(fitted: Any) -> Iterator[Any]:
    """The fitted steps inside composites."""
    if is_passive(fitted):
        return
    if parts := declaration_of(fitted).parts:
        # A ColumnTransformer keeps its fitted branches apart from those that it was given.
        for _, child, *_ in getattr(fitted, f"{parts}_", getattr(fitted, parts)):
            yield from leaves(child)
    elif hasattr(fitted, "n_features_in_"):
        yield fitted


def named_values(fitted: Any) -> Iterator[str]:
    """How many values of each column the fitted steps name."""
    for step in leaves(fitted):
        if not hasattr(step, "categories_"):
            continue
        names = getattr(step, "feature_names_in_", range(step.n_features_in_))
        for name, values in zip(names, step.categories_, strict=True):
            yield f'{type(step).__name__} names {len(values):,} values of "{name}" to every site'


def describe(fitted: Any, error_bars: Sequence[ErrorBars] = ()) -> Iterator[str]:
    """For each step, a table with a row per column, its parameters and their error bars."""
    if declaration_of(fitted).reads_labels:
        yield f"  classes: {_shown(fitted.classes_)}"
    for step in leaves(fitted):
        names = list(getattr(step, "feature_names_in_", range(step.n_features_in_)))
        if has_layers(step):
            yield from ("", printable(" ".join(repr(step).split())), *_model(step, names))
            continue
        by_column: dict[str, Sequence[Any]] = {}
        others = {}
        for key, value in public_attributes(step).items():
            if key in _NOT_SHOWN or value is None:
                continue
            # These have a column for each feature. A square one must not pass for its transpose.
            value = np.transpose(value) if key in ("quantiles_", "components_", "coef_") else value
            if isinstance(value, list | np.ndarray) and _has_length(value, len(names)):
                by_column[key.rstrip("_")] = list(value)
                if bars := _bars_of(step, value, error_bars):
                    by_column[f"{key.rstrip('_')}, 95% bar"] = _spans(bars)
            elif np.isscalar(value):
                others[key.rstrip("_")] = value
        if not by_column and not others:
            continue
        yield ""
        yield printable(" ".join(repr(step).split()))
        if by_column:
            rows = list(zip(names, *by_column.values(), strict=True))
            yield from _aligned([["column", *by_column], *rows[:MAX_ROWS]])
            if len(rows) > MAX_ROWS:
                yield f"  and {len(rows) - MAX_ROWS:,} more columns"
        yield from (f"  {key}: {_shown(value)}" for key, value in others.items())


def _model(model: Any, names: Sequence[Any]) -> Iterator[str]:
    """A linear model's largest coefficients, or only the shape of a network."""
    if hasattr(model, "coefs_"):
        n_weights = sum(layer.size for layer in (*model.coefs_, *model.intercepts_))
        yield f"  layers: {_shown([len(names), *map(len, model.intercepts_)])}"
        yield f"  weights: {n_weights:,}"
    else:
        coef = np.atleast_2d(model.coef_).T
        largest = np.argsort(-np.abs(coef).max(axis=1), kind="stable")[:MAX_COEFFICIENTS]
        yield from _aligned([["column", "coef"], *([names[j], coef[j]] for j in largest)])
        if len(names) > len(largest):
            yield f"  and {len(names) - len(largest):,} more, with smaller coefficients"
        yield f"  intercept: {_shown(model.intercept_)}"
    if hasattr(model, "classes_"):
        yield f"  classes: {_shown(model.classes_)}"


def _bars_of(step: Any, value: Any, error_bars: Sequence[ErrorBars]) -> ErrorBars | None:
    """The bars whose estimates are this parameter. Noise makes them unlike any other step's."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return None
    own = (bars for bars in error_bars if bars.step_class is type(step))
    return next((bars for bars in own if np.array_equal(bars.estimate, value)), None)


def _spans(bars: ErrorBars) -> list[str]:
    """Each bar's ends, with enough digits to show two of its width."""
    with np.errstate(all="ignore"):
        sizes = np.maximum(-bars.low, bars.high) / (bars.high - bars.low)
        digits = np.clip(np.nan_to_num(np.log10(sizes)) + 3, 3, 12).astype(int)
    return [
        f"{float(f'{low:.{n}g}'):.12g} to {float(f'{high:.{n}g}'):.12g}"
        for low, high, n in zip(bars.low, bars.high, digits, strict=True)
    ]


def _has_length(value: Any, length: int) -> bool:
    return getattr(value, "ndim", 1) > 0 and len(value) == length


def _aligned(rows: Sequence[Sequence[Any]]) -> Iterator[str]:
    cells = [[_shown(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        value = list(value) if value.ndim else value[()]
    if isinstance(value, list):
        more = f", ... ({len(value):,} in all)" if len(value) > MAX_ITEMS else ""
        return ", ".join(map(_shown, value[:MAX_ITEMS])) + more
    if isinstance(value, float | np.floating):
        return f"{value:.7g}"
    if not isinstance(value, str) and not np.isscalar(value):
        return type(value).__name__
    text = printable(str(value))
    return text if len(text) <= 40 else f"{text[:37]}..."
