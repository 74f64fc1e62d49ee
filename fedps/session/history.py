"""What a client remembers of the rows behind its earlier totals, for the rule `min_change`.

It keeps counts of hashed values, which take little room and tell the least number of rows that
must have changed. Columns are counted apart, since two fits may use different ones.
"""

import hashlib
from collections.abc import Iterator, MutableMapping
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import scipy.sparse as sp

from fedps.protocol.requests import from_bytes, to_bytes
from fedps.protocol.rows import Rows
from fedps.protocol.rules import Breach

_PREFIX = "fedps/rows/1/"
_ROW_BUCKETS, _COLUMN_BUCKETS = 4096, 256


class Summary(msgspec.Struct, frozen=True):
    """Rows by the bucket of their hash, and of each column's. `digest` covers them in any order."""

    digest: bytes
    rows: np.ndarray
    columns: dict[str, np.ndarray]


def check_change(rows: Rows, records: MutableMapping[str, bytes], least: int) -> tuple[str, bytes]:
    """Raise Breach if the rows are too like earlier ones. Gives the record to keep of them."""
    now = summary_of(rows)
    if (key := _PREFIX + now.digest.hex()) not in records:
        for earlier in (records[name] for name in records if name.startswith(_PREFIX)):
            if 0 < _change(from_bytes(earlier, Summary), now) < least:
                raise Breach(
                    f"min_change={least}, and its rows differ from those of earlier totals by "
                    f"fewer, so subtracting the totals would show them",
                    "Fit on the earlier rows, wait until more have changed",
                )
    return key, to_bytes(now)


def summary_of(rows: Rows) -> Summary:
    joint, columns = np.zeros(len(rows), np.uint64), {}
    for name, column in _columns(rows):
        hashes = _hashes(column)
        columns[name] = _buckets(hashes, _COLUMN_BUCKETS)
        salt = np.frombuffer(hashlib.sha256(name.encode()).digest(), "<u8")[0]
        joint += pd.util.hash_array(hashes ^ salt)
    digest = hashlib.sha256(np.sort(joint).astype("<u8").tobytes()).digest()
    return Summary(digest, _buckets(joint, _ROW_BUCKETS), columns)


def _columns(rows: Rows) -> Iterator[tuple[str, Any]]:
    yield from ((f"x/{label}".casefold(), rows.column(j)) for j, label in enumerate(rows.labels))
    if (y := rows.y) is not None:
        y = y.toarray() if sp.issparse(y) else y
        if hasattr(y, "shape"):
            yield from ((f"y/{j}", c) for j, (_, c) in enumerate(pd.DataFrame(y).items()))
        else:
            # A set of labels lists its members in another order in each process.
            yield "y/0", [sorted(map(str, v)) if isinstance(v, set | frozenset) else v for v in y]
    # A weight of 0 among ones removes a row.
    yield "weights", np.ones(len(rows)) if rows.weights is None else rows.weights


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


def _buckets(hashes: np.ndarray, count: int) -> np.ndarray:
    return np.bincount((hashes % count).astype(np.intp), minlength=count).astype("<i4")


def _change(before: Summary, now: Summary) -> int:
    """At least how many rows differ, on the columns that both have."""

    def moved(a: np.ndarray, b: np.ndarray) -> int:
        return int(max(np.maximum(a - b, 0).sum(), np.maximum(b - a, 0).sum()))

    changes = [moved(before.columns[n], c) for n, c in now.columns.items() if n in before.columns]
    if len(changes) == 1:
        # Only the weights are common, so these may be other people altogether.
        return 0
    # A column that was read in another way, such as in other units, hides nothing in the rest.
    kept = [change for change in changes if change <= now.rows.sum() // 4]
    if len(kept) == len(now.columns) == len(before.columns):
        return max(1, *kept, moved(before.rows, now.rows))
    return max(kept or changes, default=0)
