"""Hashes by which a client knows its own rows again. They never leave it."""

import hashlib
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import bdtrc

from fedps.protocol.frames import to_pandas
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Label

WEIGHTS = "weights"
_FEATURE, _TARGET = "x/", "y/"
# How often other people's rows may be taken for a client's own.
_FALSE_ALARM = 1e-9
# If a new row repeats a held one at most this often, a table of repeats is a copy, however short.
_RARE_REPEATS = 0.05


class Overlap(Enum):
    """How many of some rows are ones that the client holds."""

    NONE = auto()
    SOME = auto()
    ALL = auto()


def feature_key(label: Label) -> str:
    return f"{_FEATURE}{label}".casefold()


def target_keys(rows: Rows) -> list[str]:
    if rows.y is None:
        return []
    shape: tuple[int, ...] = getattr(rows.y, "shape", ())
    return [f"{_TARGET}{j}" for j in range(shape[1] if len(shape) == 2 else 1)]


def shown_name(key: str) -> str:
    """What a message calls the column with this key."""
    if key == WEIGHTS:
        return "the sample weights"
    if key.startswith(_TARGET):
        return "the target"
    return f'column "{key.removeprefix(_FEATURE)}"'


def column_hashes(rows: Rows) -> dict[str, np.ndarray]:
    """A hash of each cell, by the key of its column. Sites' records rest on these."""
    return {key: _hashes(column) for key, column in _columns(rows)}


def row_hashes(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """The same for equal rows, in whatever order their columns stand."""
    joint = np.zeros(len(next(iter(columns.values()), ())), np.uint64)
    for key, hashes in columns.items():
        salt = np.frombuffer(hashlib.sha256(key.encode()).digest(), "<u8")[0]
        joint += pd.util.hash_array(hashes ^ salt)
    return joint


def overlap(held: Any, given: Any) -> Overlap:
    """Whether the `given` table repeats rows of the `held` one. They have the same columns."""
    return overlap_of(table_hashes(held), table_hashes(given))


def overlap_of(held: np.ndarray, given: np.ndarray) -> Overlap:
    """`overlap`, from `table_hashes`.

    Other people can have the same values, so repeats count only if chance cannot explain them. A
    new row equals a row that is held once about as often as rows are held twice (Good, 1953).
    """
    n_held, n_given = len(held), len(given)
    if not n_held or not n_given:
        return Overlap.NONE
    ours, theirs = pd.Series(held).value_counts(), pd.Series(given).value_counts()
    ours_of_theirs = ours.reindex(theirs.index, fill_value=0)
    is_contained = bool((theirs <= ours_of_theirs).all())
    if is_contained and n_given == n_held:
        return Overlap.ALL

    n_repeats = int((ours_of_theirs == 1).sum())
    n_pairs = int((ours == 2).sum())
    # Twice the estimate, with one more pair, allows for the estimate's own error.
    rate = min(4 * (n_pairs + 1) / n_held, 1)
    if n_repeats == n_given and rate <= _RARE_REPEATS:
        return Overlap.ALL
    if not n_repeats or bdtrc(n_repeats - 1, n_given, rate) > _FALSE_ALARM:
        return Overlap.NONE
    return Overlap.ALL if is_contained else Overlap.SOME


def table_hashes(X: Any) -> np.ndarray:
    """A hash of each row, for comparing tables whose columns stand in one order."""
    if sp.issparse(X):
        cells = sp.coo_array(sp.csr_array(X))
        cells.eliminate_zeros()
        joint = np.zeros(X.shape[0], np.uint64)
        places = pd.util.hash_array(cells.col.astype(np.int64))
        np.add.at(joint, cells.row, pd.util.hash_array(_hashes(cells.data) ^ places))
        return joint
    columns = enumerate(pd.DataFrame(to_pandas(X), copy=False).items())
    return row_hashes({str(j): _hashes(column) for j, (_, column) in columns})


def _columns(rows: Rows) -> Iterator[tuple[str, Any]]:
    for j, label in enumerate(rows.labels):
        yield feature_key(label), rows.column(j)
    y = rows.y.toarray() if sp.issparse(rows.y) else rows.y
    if hasattr(y, "shape"):
        for key, (_, column) in zip(target_keys(rows), pd.DataFrame(y).items(), strict=True):
            yield key, column
    elif y is not None:
        # A set of labels lists its members in another order in each process.
        (key,) = target_keys(rows)
        yield key, [sorted(map(str, v)) if isinstance(v, set | frozenset) else v for v in y]
    # A weight of 0 among ones removes a row.
    yield WEIGHTS, np.ones(len(rows)) if rows.weights is None else rows.weights


def _hashes(column: Any) -> np.ndarray:
    """The same for equal cells, although one more row may change a column's dtype."""
    cells = pd.Series(column, copy=False)
    if cells.dtype.kind in "biuf":
        numbers = cells.to_numpy(np.float64, na_value=np.nan)
        return pd.util.hash_array(np.where(np.isnan(numbers), np.nan, numbers + 0.0))
    objects = cells.astype(object)
    # Text that spells a number is that number, since a column can be read either way.
    may_be = objects.map(lambda v: isinstance(v, str | int | float | np.number | np.bool_))
    numbers = pd.to_numeric(objects.where(may_be.astype(bool), np.nan), errors="coerce")
    is_number = (numbers.notna() | objects.isna()).to_numpy()
    hashes = pd.util.hash_array(objects.map(ascii).to_numpy(object))
    hashes[is_number] = _hashes(numbers[is_number].astype(float))
    return hashes
