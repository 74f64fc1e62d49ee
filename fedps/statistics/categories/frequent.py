"""Each column's most frequent value, and sketches that leave most rare values unnamed.

Under Plain the server merges `datasketches`' frequent-items sketches. Otherwise it sums a count-min
table (Cormode and Muthukrishnan, 2005), and then asks for the names that fall in heavy buckets.
"""

import hashlib
import math
import struct
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from fedps.core import names
from fedps.core.column_types import ColumnType
from fedps.core.results import Categories
from fedps.core.sketch import load_datasketches
from fedps.core.table import Table
from fedps.exposure.noting import EVERYONE, note_cells, note_counts, note_size
from fedps.protocol.disclosures import ALL, CLIENTS
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import ClientTask, Derivation, Query, from_bytes, to_bytes
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps, together
from fedps.statistics.categories import iblt, name_counts
from fedps.statistics.categories.counts import DeclaredCounts, in_order, warn_of_rare
from fedps.statistics.categories.iblt_union import Counts, SiftedTable, pooled_names
from fedps.statistics.categories.missing import blanked, missing_names
from fedps.statistics.categories.sieve import leading_counts
from fedps.statistics.categories.tags import (
    PEOPLE,
    ROWS,
    Groups,
    TagCounts,
    decode_names,
    verified_sizes,
)
from fedps.statistics.categories.ties import Contest, winners
from privacy import ProtocolError, Refused

_DEPTH = 3
# A finer sketch would be larger than the exact table, which is then used.
_FINEST = 1e-4
# The expected number of rare values to name in a column, so that none is left without an example.
_SAMPLE = 16
_HEADER = struct.Struct("<BBBBBBHIIQQ")


def _counted(rows: Rows, position: int, apart: tuple[bytes, ...]) -> Counts:
    name_counts.require_cleared(rows)
    counts = name_counts.name_counts(rows, position) if len(rows) else {}
    return {name: count for name, count in counts.items() if name not in apart}


def _hashes(counts: Counts) -> np.ndarray:
    """For each name, a word for each row of the count-min table and one for sampling."""
    digests = b"".join(
        hashlib.blake2s(name, digest_size=4 * _DEPTH + 4).digest() for name in counts
    )
    return np.frombuffer(digests, "<u4").reshape(-1, _DEPTH + 1)


class CountMin(Query, tag="fedps/count-min"):
    reveals = "each column's row counts in hashed buckets, which can confirm a guessed value"
    bits = 40

    width: int
    apart: tuple[bytes, ...]
    buckets: int

    @property
    def length(self) -> int:
        return self.width * _DEPTH * self.buckets

    def local(self, rows: Rows) -> np.ndarray:
        slots = np.zeros((self.width, _DEPTH, self.buckets), dtype=np.int64)
        for position in range(self.width):
            counts = _counted(rows, position, self.apart)
            amounts = np.fromiter(counts.values(), np.int64, len(counts))[:, None]
            buckets = _hashes(counts)[:, :_DEPTH] % self.buckets
            np.add.at(slots[position], (np.arange(_DEPTH), buckets), amounts)
        return slots


class ColumnCensus(Query, tag="fedps/column-census"):
    reveals = "hashed counts that tell roughly how many different values each column has"
    bits = iblt.CENSUS_BITS

    width: int
    apart: tuple[bytes, ...]

    @property
    def length(self) -> int:
        return self.width * iblt.CENSUS_SLOTS

    def local(self, rows: Rows) -> np.ndarray:
        columns = (iblt.Items(_counted(rows, j, self.apart)) for j in range(self.width))
        return np.array([items.census() for items in columns])


class Sifted(Derivation, tag="fedps/sifted"):
    """The values whose buckets are all `heavy`, and a hashed sample of the rest at `rates`."""

    apart: tuple[bytes, ...]
    heavy: np.ndarray
    rates: np.ndarray

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        heavy, columns = np.unpackbits(self.heavy, axis=2), []
        for position in range(rows.width):
            counts = _counted(rows, position, self.apart)
            hashes = _hashes(counts)
            kept = heavy[position, np.arange(_DEPTH), hashes[:, :_DEPTH] % heavy.shape[2]].all(1)
            kept |= hashes[:, _DEPTH] < self.rates[position] * 2**32
            columns.append(dict(compress(counts.items(), kept)))
        return name_counts.Tallied(rows.site, rows.X, None, None, rows.labels, columns)


class FrequentItems(ClientTask, tag="fedps/frequent-items"):
    reveals: ClassVar[str] = (
        "each client's frequent-items sketch, which shows its raw values and their counts"
    )

    apart: tuple[bytes, ...]
    log_size: int

    def run(self, rows: Rows) -> bytes:
        sketches = []
        for position in range(rows.width):
            sketch = load_datasketches().frequent_strings_sketch(self.log_size)
            for name, count in sorted(_counted(rows, position, self.apart).items()):
                sketch.update(name.decode("latin-1"), count)
            sketches.append(sketch.serialize())
        return to_bytes(sketches)


def check_sketch(data: bytes, log_size: int) -> None:
    """Raise ValueError unless the bytes are a whole sketch. datasketches trusts what it reads."""
    # A sketch is also empty after it has grown and then dropped all its items.
    if data in (bytes([1, 1, 10, log_size, used, 5, 0, 0]) for used in range(3, log_size + 1)):
        return
    try:
        *kind, log_used, options, _, n_items, _, weight, slack = _HEADER.unpack_from(data)
        if kind != [4, 1, 10, log_size] or options or not 3 <= log_used <= log_size:
            raise ValueError("its header is wrong")
        if not 0 < n_items <= 0.75 * 2**log_used:
            raise ValueError("it has the wrong number of items")
        counts = struct.unpack_from(f"<{n_items}Q", data, _HEADER.size)
        if not (min(counts) > 0 and sum(counts) + slack <= weight < 2**40):
            raise ValueError("its counts do not add up")
        end = _HEADER.size + 8 * n_items
        for _ in range(n_items):
            start = end + 4
            end = start + struct.unpack_from("<I", data, end)[0]
            data[start:end].decode().encode("latin-1")
    except struct.error:
        raise ValueError("it is cut short") from None
    if end != len(data):
        raise ValueError("it has the wrong length")


def _merged(table: Table, apart: tuple[bytes, ...], error: float) -> Steps[list[Counts]]:
    # A sketch of M slots undercounts by at most 3.5 / M of the rows.
    client_task = FrequentItems(apart, max(3, math.ceil(math.log2(7 / error))))
    table.disclose(SERVER, client_task.reveals)
    replies = yield from table.dispatch(dict.fromkeys(table.context.clients, client_task))
    kind = load_datasketches().frequent_strings_sketch
    merged = [kind(client_task.log_size) for _ in range(table.width)]
    for client in sorted(replies):
        try:
            for sketch, data in zip(merged, from_bytes(replies[client], list[bytes]), strict=True):
                check_sketch(data, client_task.log_size)
                sketch.merge(kind.deserialize(data))
        except (ValueError, ProtocolError) as fault:
            raise ProtocolError(f'client "{client}" sent a damaged sketch: {fault}') from None
    listed = load_datasketches().frequent_items_error_type.NO_FALSE_NEGATIVES
    return [
        {name.encode("latin-1"): low for name, _, low, _ in sketch.get_frequent_items(listed)}
        for sketch in merged
    ]


def _sieved(table: Table, apart: tuple[bytes, ...], error: float) -> Steps[list[Counts]]:
    width = table.width
    totals, census = yield from together(
        table.ask(CountMin(width, apart, 8 * math.ceil(0.5 / error))),
        table.ask(ColumnCensus(width, apart)),
    )
    totals = totals.reshape(width, _DEPTH, -1)
    heavy = totals > error * totals.sum(axis=2, keepdims=True)
    sizes = np.array([iblt.estimate(column) for column in census.reshape(width, -1)])
    # A column with about as few values as could be frequent is listed whole.
    rates = np.where(sizes <= 2 / error, 1.0, _SAMPLE / sizes)
    expected = np.minimum(
        sizes, np.where(rates < 1, heavy.sum(axis=2).max(axis=1) + _SAMPLE, sizes)
    )
    sifted = table.derive(Sifted(apart, np.packbits(heavy, axis=2), rates))
    return (yield from pooled_names(sifted, SiftedTable, int(expected.sum())))


def _sketch_error(table: Table) -> float | None:
    sketch = table.context.job.sketch
    # A sketch names some rare values.
    if sketch is None or table.context.min_count or sketch.rank_error < _FINEST:
        return None
    return sketch.rank_error


def frequent_categories(table: Table) -> Steps[list[Categories]]:
    if (error := _sketch_error(table)) is None:
        return (yield from table.categories())
    types, found = yield from together(table.column_types(), _sketched(table, (names.NAN,), error))
    n_named = [len(counts) for counts, _ in found]
    note_cells(table, n_named, n_named, bound=True, party=CLIENTS)
    return [
        replace(in_order(table, j, counts, types[j]), others=others)
        for j, (counts, others) in enumerate(found)
    ]


def most_frequent(table: Table, marker: Any = np.nan) -> Steps[list[Any]]:
    missing, error = missing_names(marker), _sketch_error(table)
    if error is None:
        return (yield from _exact_modes(table, marker))
    types, found = yield from together(table.column_types(), _sketched(table, missing, error))
    note_cells(table, 1, 1, bound=True, party=CLIENTS)
    return [_mode(counts, missing, kind) for (counts, _), kind in zip(found, types, strict=True)]


def _exact_modes(table: Table, marker: Any) -> Steps[list[Any]]:
    """Each column's most frequent value. The server counts under tags, and reads no other."""
    missing, context = missing_names(marker), table.context
    counted, is_whole = yield from leading_counts(table, missing)
    contests = context.server.hint(lambda: _contests(table, counted, is_whole), list[Contest])
    most = [0] * table.width
    claimed = [Counts() for _ in range(table.width)]
    for contest in contests:
        _check_contest(table, contest)
        most[contest.column] = contest.count
        claimed[contest.column] = dict.fromkeys(contest.tags or (), contest.count)
    if len(contests) != np.count_nonzero(most):
        raise Refused(f"{table.step}: the server chose two most frequent values for a column")
    n_observed = [0] * table.width
    if context.server.is_active or (context.min_count and not all(most)):
        groups = Groups(counted.tagged, tuple(map(tuple, claimed)))
        sizes = yield from verified_sizes(table, groups, claimed, ROWS)
        n_observed = [int(own[:, PEOPLE].sum()) for own in sizes]
    _note_modes(table, counted.rows, most)
    choice = yield from winners(table, counted.tagged, contests)
    stand_ins = {
        j: _stand_in(table.select([j]), marker, counted.types[j], n_observed[j])
        for j in range(table.width)
        if n_observed[j] and not most[j]
    }
    columns, *fills = yield from together(
        decode_names(table, choice, len(contests)), *stand_ins.values()
    )
    if [max(counts.values(), default=0) for counts in columns] != most:
        raise ProtocolError(f"{table.step}: two counts of a most frequent value disagree")
    modes = [_mode(own, missing, kind) for own, kind in zip(columns, counted.types, strict=True)]
    for j, fill in zip(stand_ins, fills, strict=True):
        modes[j] = fill
    return modes


def _contests(table: Table, counted: TagCounts, is_whole: list[bool]) -> list[Contest]:
    """In each column, the tags with the most rows among those that reach `min_count`."""
    contests, context = [], table.context
    for j, (rows, people) in enumerate(zip(counted.rows, counted.people, strict=True)):
        common = {tag: count for tag, count in rows.items() if people[tag] >= context.min_count}
        if not common:
            continue
        most = max(common.values())
        tied = tuple(sorted(tag for tag, count in common.items() if count == most))
        # A list of all the tags would show clients the column. Replay can only verify a list.
        do_all_tie = is_whole[j] and 1 < len(tied) == len(rows)
        is_unlisted = do_all_tie and (most == 1 or not context.server.is_active)
        contests.append(Contest(j, most, None if is_unlisted else tied))
    return contests


def _check_contest(table: Table, contest: Contest) -> None:
    """A client that replays has it on the server's word."""
    is_opening = contest == Contest(contest.column, contest.count, contest.tags)
    is_verifiable = contest.tags or contest.count == 1 or not table.context.server.is_active
    if not (is_opening and is_verifiable and 0 <= contest.column < table.width):
        raise Refused(f"{table.step}: the server chose most frequent values that cannot be checked")


def _note_modes(table: Table, counts: list[Counts], most: list[int]) -> None:
    context = table.context
    warn_of_rare(table, [[count] if count else [] for count in most])
    for party in EVERYONE:
        note_counts(table, [[count] for count in most], party)
    if not context.mechanism.hides_inputs:
        # In a tie, each client's flags show the beginning of its own least value.
        n_tied = [list(column.values()).count(n) for column, n in zip(counts, most, strict=True)]
        rivals = np.clip(np.array(n_tied) - 1, 0, len(context.clients) - 1) * most
        note_cells(table, rivals, rivals, bound=True)


def _stand_in(column: Table, marker: Any, kind: ColumnType, n_observed: int) -> Steps[Any]:
    """For a column in which no value reaches `min_count`: its mean, or scikit-learn's constant."""
    if not kind.is_number:
        return "missing_value"
    if n_observed < column.context.min_count:
        return 0
    numbers = blanked(column, marker) if isinstance(marker, Real) else column
    return float((yield from numbers.means())[0])


def _mode(counts: Counts, missing: tuple[bytes, ...], kind: ColumnType) -> Any:
    counts = {name: count for name, count in kind.respelled(counts).items() if name not in missing}
    if not counts:
        return np.nan
    most = max(counts.values())
    tied = [kind.as_object(names.value_of(name)) for name in counts if counts[name] == most]
    try:
        return min(tied)
    except TypeError:
        return min(tied, key=lambda value: (str(type(value)), str(value)))


def _sketched(
    table: Table, apart: tuple[bytes, ...], error: float
) -> Steps[list[tuple[Counts, int]]]:
    """Each column's listed counts and its number of other rows. Names `apart` are always listed."""
    is_plain = not table.context.mechanism.hides_inputs
    sketch = _merged if is_plain else _sieved
    totals, found = yield from together(
        table.ask(DeclaredCounts((apart,) * table.width, False)), sketch(table, apart, error)
    )
    totals = totals.reshape(table.width, -1)
    rest = totals[:, -1]
    least = rest * error / (2 if is_plain else 1)
    rates = _SAMPLE / np.maximum(rest, 1)
    while True:
        lacking = list(map(_lacks_example, found, rest, least))
        if not any(lacking):
            break
        nothing = np.zeros((table.width, _DEPTH, 1), dtype=np.uint8)
        sample = table.derive(Sifted(apart, nothing, np.where(lacking, rates, 0.0)))
        sampled = yield from pooled_names(sample, SiftedTable, _SAMPLE * sum(lacking))
        for counts, more in zip(found, sampled, strict=True):
            counts.update(more)
        if rates[lacking].min() >= 1:
            break
        rates *= _SAMPLE
    # Its buckets can confirm a guess at any value.
    note_size(table, totals[0].sum())
    note_cells(table, ALL, ALL, bound=True)
    columns = []
    for j, counts in enumerate(found):
        listed = counts if sum(counts.values()) == rest[j] else _frequent(counts, least[j])
        others = int(rest[j]) - sum(listed.values())
        listed |= {name: int(n) for name, n in zip(apart, totals[j, :-1], strict=True) if n}
        columns.append((listed, others))
    return columns


def _lacks_example(counts: Mapping[bytes, int], n_rows: int, least: float) -> bool:
    return sum(counts.values()) < n_rows and all(count > least for count in counts.values())


def _frequent(counts: Mapping[bytes, int], least: float) -> Counts:
    """The frequent values, and one rare value with a count of 0 that stands for all the others."""
    rare = sorted((-count, name) for name, count in counts.items() if count <= least)
    return {n: count for n, count in counts.items() if count > least} | {n: 0 for _, n in rare[:1]}
