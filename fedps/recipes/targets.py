"""A file's target column, as the y that a recipe's steps and model read."""

import re
import warnings
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.base import is_classifier

from fedps.csvfiles import ReadOptions
from fedps.csvfiles.chunks import Chunk
from fedps.csvfiles.columns import ColumnType, as_text, infer
from fedps.csvfiles.names import argument, matched
from fedps.csvfiles.tables import to_frame, types_of
from fedps.protocol.schema import counted
from privacy import Mechanism

# From here on, floats skip whole numbers.
_EXACT_BELOW = 2**53


def read_target(
    cells: Chunk, target: str, options: ReadOptions, mechanism: Mechanism, model: Any, strict: bool
) -> np.ndarray:
    """`model` is the one that ends the recipe, or None. Under DP no cell decides y's type."""
    classes = getattr(mechanism, "target_classes", None) or ()
    kind: ColumnType
    if target in matched(options.text, cells.columns):
        kind = "code"
    elif mechanism.noisy:
        kind = "code" if any(isinstance(label, str) for label in classes) else "number"
    elif target in matched(options.numeric, cells.columns):
        kind = "number"
    else:
        kind = infer(cells, target, options) or "number"
    y = to_frame(cells, {target: kind}, options, strict)[target].to_numpy()
    if kind == "number" and mechanism.noisy:
        if any(isinstance(label, int) and abs(label) >= _EXACT_BELOW for label in classes):
            y = _with_exact_integers(cells, target, y)
    elif kind == "number" and (model is None or is_classifier(model)):
        y = _exact_labels(cells, target, y)
    if model is None:
        return y
    name = type(model).__name__
    if kind != "number" and not is_classifier(model):
        raise ValueError(
            f'{name} predicts numbers, and the target "{target}" is text. Name another --target, '
            f"or end the recipe with a classifier."
        )
    if mechanism.noisy:
        if is_classifier(model) and isinstance(classes, tuple) and classes:
            _note_other_labels(cells, target, y, classes)
        return y
    is_missing = pd.isna(y)
    if is_missing.any():
        raise ValueError(
            f"{cells.place(target, pa.array(is_missing))}, and {name} needs a target in every row. "
            f"Leave the rows without one out of the file."
        )
    return _whole_labels(cells, target, y) if is_classifier(model) and kind == "number" else y


def described_target(cells: Chunk, target: str, options: ReadOptions) -> np.ndarray:
    """For an exact description, which takes a target in doubt for text."""
    own = msgspec.structs.replace(options, drop=tuple(set(cells.columns) - {target}))
    types = types_of(cells, own, strict=False)
    y = to_frame(cells, types, options)[target].to_numpy()
    return _exact_labels(cells, target, y) if types[target] == "number" else y


def _with_exact_integers(cells: Chunk, target: str, y: np.ndarray) -> np.ndarray:
    """y as objects, with each integer that a float would round as the file writes it."""
    labels = y.astype(object)
    large = np.flatnonzero(np.abs(y) >= _EXACT_BELOW)
    written = as_text(cells.columns[target].take(large), cells.as_written).to_pylist()
    for row, text in zip(large, written, strict=True):
        if re.fullmatch(r"[-+]?[0-9]{1,400}", text):
            labels[row] = int(text)
    return labels


def _exact_labels(cells: Chunk, target: str, y: np.ndarray) -> np.ndarray:
    if not (np.abs(y) >= _EXACT_BELOW).any():
        return y
    labels = _with_exact_integers(cells, target, y)
    are_whole = all(isinstance(label, int) for label in labels[np.abs(y) >= _EXACT_BELOW])
    if are_whole and (y == np.round(y)).all() and (np.abs(y) < 2**63).all():
        return labels.astype(np.int64)
    return y


def _note_other_labels(cells: Chunk, target: str, y: np.ndarray, classes: tuple[Any, ...]) -> None:
    is_other = ~pd.Series(y, dtype=object).isin(classes).to_numpy()
    if count := np.count_nonzero(is_other):
        warnings.warn(
            f"{cells.place(target, pa.array(is_other))}, which target_classes does not list. The "
            f"model learns nothing from {counted(int(count), 'such row')}.",
            stacklevel=2,
        )


def _whole_labels(cells: Chunk, target: str, y: np.ndarray) -> np.ndarray:
    """Integers, or truth values if the file has those, so that predictions read like the file."""
    if y.dtype.kind == "i":
        return y
    is_odd = (y != np.round(y)) | (np.abs(y) >= _EXACT_BELOW)
    if is_odd.any():
        raise ValueError(
            f"{cells.place(target, pa.array(is_odd))}, and a class must be text or a whole number. "
            f"Pass --text {argument(target)}, or end the recipe with a regressor such as Ridge."
        )
    written = cells.columns[target].unique().cast(pa.large_string())
    are_truths = not pc.match_substring_regex(written, "(?i)^(true|false)$").false_count
    return y.astype(bool if are_truths else np.int64)
