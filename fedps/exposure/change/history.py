"""What a client remembers of the rows behind its earlier totals, for the rule `min_change`.

It keeps counts of hashed values, which take little room and tell the least number of rows that
must have changed. Columns are counted apart, since two fits may release different ones.
"""

import hashlib
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np
import pandas as pd

from fedps.exposure.change.fingerprints import WEIGHTS, column_hashes, row_hashes
from fedps.protocol.requests import from_bytes, to_bytes
from fedps.protocol.rows import Rows

_PREFIX = "fedps/rows/1/"
_ROW_BUCKETS, _COLUMN_BUCKETS = 4096, 256

Counts = dict[str, np.ndarray]


class Summary(msgspec.Struct, frozen=True, omit_defaults=True):
    """Rows by the bucket of their hash, and of each column's. `digest` covers them in any order.

    `people` counts persons in the same way, by the hash of all their cells in each column.
    No person has over `most_rows`.
    """

    digest: bytes
    rows: np.ndarray
    columns: Counts
    people: Counts = {}
    most_rows: int = 1


@dataclass(frozen=True)
class Change:
    """At least `size` rows or people differ. It shows in these `columns`.

    A swap shows only in the columns together, since each holds the values that it held.
    """

    size: int
    columns: frozenset[str]
    is_swap: bool = False


class History:
    """A client's rows of today, beside the summaries in its `records`."""

    def __init__(self, rows: Rows, people: np.ndarray | None) -> None:
        self._hashes = column_hashes(rows)
        self._people = people

    def record_of(self, released: Collection[str]) -> tuple[str, bytes]:
        """The key and the value under which to remember these columns."""
        summary = self.summary({*released, WEIGHTS})
        suffix = "/people" if summary.people else ""
        return _PREFIX + summary.digest.hex() + suffix, to_bytes(summary)

    def summary(self, names: Collection[str]) -> Summary:
        """Of those of the named columns that the client has."""
        hashes = {name: cells for name, cells in self._hashes.items() if name in names}
        joint = row_hashes(hashes)
        digest = hashlib.sha256(np.sort(joint).astype("<u8").tobytes()).digest()
        columns = {name: _buckets(cells, _COLUMN_BUCKETS) for name, cells in hashes.items()}
        rows = _buckets(joint, _ROW_BUCKETS)
        if self._people is None:
            return Summary(digest, rows, columns)
        people = {name: _by_person(cells, self._people) for name, cells in hashes.items()}
        return Summary(digest, rows, columns, people, int(np.bincount(self._people).max(initial=1)))

    def slightly_changed(self, records: Mapping[str, bytes], least: int) -> set[str]:
        """The released columns that differ from an earlier version in under `least` rows.

        A version that has been released already is no news, however near it is to another.
        """
        summaries = (from_bytes(records[key], Summary) for key in filter(_is_summary, records))
        changes = [self._change_since(before, least) for before in summaries]
        known = [change.columns for change in changes if not change.size]
        changed: set[str] = set()
        for change in changes:
            if not 0 < change.size < least:
                continue
            if not change.is_swap:
                changed |= change.columns.difference(*known)
            elif not any(change.columns <= columns for columns in known):
                changed |= change.columns
        return changed

    def _change_since(self, before: Summary, least: int) -> Change:
        """With a size of 0, its columns are those that are as they were."""
        now = self.summary(before.columns)
        if now.columns.keys() == {WEIGHTS}:
            # No values were released of both, so these may be other people altogether.
            return Change(0, frozenset())
        if now.digest == before.digest:
            return Change(0, frozenset(now.columns))

        moved = _moved_by_column(before.columns, now.columns)
        # A column that was read in another way, such as in other units, hides nothing in the rest.
        most = max(now.rows.sum() // 4, least - 1)
        comparable = [name for name in moved if moved[name] <= most] or list(moved)
        differing = frozenset(name for name in comparable if moved[name])
        n_rows = max(moved[name] for name in comparable)
        if len(comparable) == len(before.columns):
            # Rows can differ although each column holds the same values as before.
            n_rows = max(1, n_rows, _moved(before.rows, now.rows))
        elif not n_rows:
            return Change(0, frozenset(comparable))
        size = _people_behind(n_rows, before, now, comparable)
        return Change(size, differing or frozenset(comparable), is_swap=not differing)


def _people_behind(n_rows: int, before: Summary, now: Summary, columns: Iterable[str]) -> int:
    """The fewest people whose rows those can be."""
    if before.people and now.people:
        moved = _moved_by_column(before.people, now.people)
        return max(1, *(moved[name] for name in columns))
    return math.ceil(n_rows / max(before.most_rows, now.most_rows))


def has_summary(records: Mapping[str, bytes]) -> bool:
    return any(map(_is_summary, records))


def _is_summary(key: str) -> bool:
    return key.startswith(_PREFIX)


def _by_person(hashes: np.ndarray, people: np.ndarray) -> np.ndarray:
    sums = np.zeros(people.max(initial=-1) + 1, np.uint64)
    np.add.at(sums, people, hashes)
    return _buckets(pd.util.hash_array(sums), _COLUMN_BUCKETS)


def _buckets(hashes: np.ndarray, count: int) -> np.ndarray:
    return np.bincount((hashes % count).astype(np.intp), minlength=count).astype("<i4")


def _moved_by_column(before: Counts, now: Counts) -> dict[str, int]:
    return {name: _moved(before[name], counts) for name, counts in now.items()}


def _moved(before: np.ndarray, now: np.ndarray) -> int:
    """How many entries have left their bucket, or else how many have come, if that is more."""
    return int(max(np.maximum(before - now, 0).sum(), np.maximum(now - before, 0).sum()))
