"""What a client remembers of the rows behind its earlier totals, for the rule `min_change`.

It keeps counts of hashed values, which take little room and tell the least number of rows that
must have changed. Columns are counted apart, since two fits may release different ones.
"""

import hashlib
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fedps.exposure.change.fingerprints import WEIGHTS, column_hashes, row_hashes
from fedps.protocol.requests import from_bytes, to_bytes
from fedps.protocol.rows import Rows

_PREFIX = "fedps/rows/1/"
_ROW_BUCKETS, _COLUMN_BUCKETS = 4096, 256
# With fewer different values, another column may have nearly the same counts by chance.
_TELLING_VALUES = 8

Counts = dict[str, np.ndarray]
# The key that each column of an earlier summary has today, by the key that it had then.
Naming = dict[str, str]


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
        self._counts = {
            name: _buckets(cells, _COLUMN_BUCKETS) for name, cells in self._hashes.items()
        }

    def record_of(self, released: Collection[str]) -> tuple[str, bytes]:
        """The key and the value under which to remember these columns."""
        summary = self._summary(self._by_name({*released, WEIGHTS}))
        suffix = "/people" if summary.people else ""
        return _PREFIX + summary.digest.hex() + suffix, to_bytes(summary)

    def _by_name(self, names: Collection[str]) -> Naming:
        """Those of the named columns that the client has."""
        return {name: name for name in self._hashes if name in names}

    def _summary(self, naming: Naming) -> Summary:
        """Of today's columns, under their earlier keys."""
        hashes = {then: self._hashes[now] for then, now in naming.items()}
        joint = row_hashes(hashes)
        digest = hashlib.sha256(np.sort(joint).astype("<u8").tobytes()).digest()
        columns = {then: self._counts[now] for then, now in naming.items()}
        rows = _buckets(joint, _ROW_BUCKETS)
        if self._people is None:
            return Summary(digest, rows, columns)
        people = {name: _by_person(cells, self._people) for name, cells in hashes.items()}
        return Summary(digest, rows, columns, people, _most_rows(self._people))

    def slightly_changed(self, records: Mapping[str, bytes], least: int) -> set[str]:
        """The released columns that differ from an earlier version in under `least` rows.

        A version that has been released already is no news, however near it is to another.
        """
        summaries = (from_bytes(records[key], Summary) for key in filter(_is_summary, records))
        changes = []
        for before in summaries:
            for naming in self._namings(before, least):
                change = _change_between(before, self._summary(naming), least)
                todays = frozenset(naming[name] for name in change.columns)
                changes.append(replace(change, columns=todays))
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

    def _namings(self, before: Summary, least: int) -> list[Naming]:
        """The ways to find an earlier summary's columns today: by name, and by their values.

        Each is judged apart, so a wrong match cannot hide a small change.
        """
        by_name = self._by_name(before.columns)
        most_rows = before.most_rows if self._people is None else _most_rows(self._people)
        limit = least * max(before.most_rows, most_rows)
        kept = {
            name: name
            for name in by_name
            if _moved(before.columns[name], self._counts[name]) < limit
        }
        if abs(before.rows.sum() - len(self._hashes[WEIGHTS])) >= limit:
            # Enough rows have come or gone, whatever the columns are called.
            return [by_name]
        renamed = _nearest(_without(before.columns, kept), _without(self._counts, kept), limit)
        namings = [by_name]
        telling = {then: now for then, now in renamed.items() if _is_telling(before.columns[then])}
        if telling:
            namings.append(kept | telling)
        is_complete = len(kept) + len(renamed) == len(before.columns)
        if renamed != telling and is_complete and _is_telling(before.rows):
            # Whole rows bear out a match that a column's few values cannot.
            namings.append(kept | renamed)
        return namings


def _without(columns: Counts, names: Collection[str]) -> Counts:
    return {name: counts for name, counts in columns.items() if name not in names}


def _is_telling(counts: np.ndarray) -> bool:
    return bool(np.count_nonzero(counts) >= _TELLING_VALUES)


def _nearest(before: Counts, now: Counts, limit: int) -> Naming:
    """Pair off the columns that differ in under `limit` rows. Ties keep the columns' order."""
    before, now = _maybe_near(before, now, limit), _maybe_near(now, before, limit)
    if not before or not now:
        return {}
    earlier, later = list(before), list(now)
    distances = cdist(list(before.values()), list(now.values()), "cityblock")
    # A changed row leaves one bucket and enters another.
    distances = np.minimum(distances, 2 * limit)
    shifts = np.subtract.outer(np.arange(len(earlier)), np.arange(len(later)))
    disorder = np.square(shifts) / (len(earlier) + len(later)) ** 3
    places = zip(*linear_sum_assignment(distances + disorder), strict=True)
    pairs = [(earlier[i], later[j]) for i, j in places]
    return {old: new for old, new in pairs if _moved(before[old], now[new]) < limit}


def _maybe_near(columns: Counts, others: Counts, limit: int) -> Counts:
    """Without columns that are far from all the `others`, so a wide table has few pairs to try.

    Under `limit` changed rows touch fewer buckets than there are bands, and leave one band alone.
    """
    n_bands = min(2 * limit - 1, _COLUMN_BUCKETS + 1)

    def bands(counts: np.ndarray) -> list[tuple[int, bytes]]:
        return [(first, counts[first::n_bands].tobytes()) for first in range(n_bands)]

    theirs = {band for counts in others.values() for band in bands(counts)}
    return {name: own for name, own in columns.items() if not theirs.isdisjoint(bands(own))}


def _most_rows(people: np.ndarray) -> int:
    return int(np.bincount(people).max(initial=1))


def _change_between(before: Summary, now: Summary, least: int) -> Change:
    """With a size of 0, its columns are those that are as they were."""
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
