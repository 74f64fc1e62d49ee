"""Frequent category names that nobody declared, in three noisy rounds.

Rows are counted by their name's length and a hash. The heavy buckets are split by a second hash,
which leaves one frequent name in each, and those names are then spelt out by a vote on each byte.
A spelling counts only if it hashes to its bucket.

In the last two rounds a row shares one vote among its names. It gives nothing to those that are too
rare to be found, and most to those that are only just frequent enough.
"""

import hashlib
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedps.core.job import Context
from fedps.core.names import name_of, value_of
from fedps.dp.measurement import MeasuredTable
from fedps.dp.name_decoding import CODE, CODE_LENGTH, spellings
from fedps.dp.queries import NoisyRowCount, norm
from fedps.protocol.cells import factorised, spelled_number
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps, together
from fedps.statistics.categories.lenient_names import name_counts, named
from privacy import ProtocolError
from privacy.identity import digest

# A name is one byte for its type, and then its text.
MAX_NAME_BYTES = 64
# For each column, commonest names first. A byte costs CODE_LENGTH slots.
MAX_SPELT_BYTES = 4096
# Two names of one length share both buckets, and so hide each other, once in 16,384 fits.
_COARSE, _FINE = 32, 512
_ROWS_SHARE = 0.01
_COARSE_SHARE = 0.25
_FINE_SHARE = 0.17
_SPELLING_SHARE = 0.52
_COUNT_SHARE = 0.05
_VOTE = 2**14
_MOST_WEIGHT = 256
# Below any one row's vote. It stands in for the noise at a huge ε.
_LEAST = 1e-3
# In deviations of the noise. A bucket that passes by chance costs traffic, but spells no name.
_HEAVY, _HEAVY_IF_SHORT, _SHORT = 4.0, 2.8, 24

# A column, a name's length, and its coarse hash; then also its fine hash.
Bucket = tuple[int, int, int]
Slot = tuple[int, int, int, int]


def _slot(column: int, name: bytes, salt: bytes) -> Slot:
    hashed = int.from_bytes(hashlib.blake2s(salt + name, digest_size=4).digest())
    return column, len(name), hashed % _COARSE, hashed // _COARSE % _FINE


class _Sized(Query, kw_only=True):
    slot_bits: int = 32

    @property
    def bits(self) -> int:
        return self.slot_bits


class _OverNames(_Sized):
    width: int
    salt: bytes

    @property
    def sensitivity(self) -> float:
        # A row has one name in each column.
        return norm(self.width)

    def names(self, rows: Rows) -> Iterator[tuple[Slot, bytes, int]]:
        for column in range(self.width):
            for name, count in name_counts(rows, column).items():
                if len(name) <= MAX_NAME_BYTES:
                    yield _slot(column, name, self.salt), name, count


class CoarseNameCounts(_OverNames, tag="fedps/coarse-name-counts"):
    reveals = "counts of each column's values by their length and a hash"

    # The columns whose categories are text, whatever they spell.
    declared_text: tuple[int, ...] = ()

    @property
    def length(self) -> int:
        return self.width * MAX_NAME_BYTES * _COARSE

    def local(self, rows: Rows) -> np.ndarray:
        counts = np.zeros((self.width, MAX_NAME_BYTES, _COARSE), dtype=np.int64)
        for (column, length, coarse, _), _, count in self.names(rows):
            counts[column, length - 1, coarse] += count
        for column in range(self.width):
            if column not in self.declared_text:
                _warn_of_numbers_as_text(rows, column)
        return counts.ravel()


def declared_text(table: MeasuredTable) -> tuple[int, ...]:
    """The positions of the table's columns that the job declares to be text."""
    names = table.context.job.text_columns
    return tuple(j for j, label in enumerate(table.labels) if label in names)


def _warn_of_numbers_as_text(rows: Rows, column: int) -> None:
    """The server may not learn a column's type, so only the client can tell of this."""
    if rows.column(column).dtype.kind not in "OUT":
        return
    values, codes = factorised(rows.column(column))
    is_text = np.array([isinstance(value, str) for value in values], dtype=bool)
    is_number = np.array([isinstance(v, str) and spelled_number(v) is not None for v in values])
    if is_number[codes].sum() > 0.9 * is_text[codes].sum():
        problem = (
            'it holds numbers as text, and private categories list "7" as 7, which transform will '
            "not match. List it in text_columns, or convert it with pandas.to_numeric."
        )
        warnings.warn(str(rows.error(column, problem)), stacklevel=2)


class SlotCounts(_OverNames, tag="fedps/slot-counts"):
    reveals = "counts of frequent values"

    slots: tuple[Slot, ...]

    @property
    def length(self) -> int:
        return len(self.slots)

    def local(self, rows: Rows) -> np.ndarray:
        places = {slot: place for place, slot in enumerate(self.slots)}
        counts = np.zeros(len(self.slots), dtype=np.int64)
        for slot, _, count in self.names(rows):
            if slot in places:
                counts[places[slot]] += count
        return counts


class _SharedVote(_OverNames):
    """Each row casts a vector of length 1 at most, split over its names by their `weights`."""

    unit = _VOTE

    weights: tuple[int, ...]

    @property
    def sensitivity(self) -> float:
        # Votes are rounded down, but from a quotient that float error may have raised.
        return _VOTE + 1.0

    def fitting(self, votes: np.ndarray) -> np.ndarray:
        """A vote that wrapped would move by more than the sensitivity. A clipped one cannot."""
        limit = 2 ** (min(self.bits, 64) - 1) - 1
        return votes.ravel().clip(-limit, limit)

    def votes(
        self, rows: Rows, keys: Sequence[tuple[int, ...]], by_byte: bool
    ) -> Iterator[tuple[Slot, bytes, int]]:
        """The total for each name whose slot starts with one of the `keys`, or for each sign."""
        weight_of = dict(zip(keys, np.clip(self.weights, 0, _MOST_WEIGHT), strict=True))
        size = len(keys[0]) if keys else 0
        columns, squares = [], np.zeros(len(rows))
        for column in range(self.width):
            names, codes = named(rows, column)
            slots = [_slot(column, name, self.salt) for name in names]
            weights = np.array([weight_of.get(slot[:size], 0) for slot in slots], dtype=float)
            squares += (weights**2)[codes]
            columns.append((names, codes, slots, weights))
        scale = _VOTE / np.sqrt(np.maximum(squares, 1))
        for names, codes, slots, weights in columns:
            if by_byte:
                weights = weights / np.sqrt([CODE_LENGTH * len(name) for name in names])
            # Whole numbers, so that their sum is exact and no row's vote depends on another's.
            totals = np.bincount(codes, np.floor(weights[codes] * scale), len(names))
            yield from ((slots[k], names[k], int(totals[k])) for k in np.flatnonzero(weights))


class FineNameVotes(_SharedVote, tag="fedps/fine-name-votes"):
    """Two hashes share each slot, with opposite signs."""

    reveals = "weighted counts of frequent values by a second hash"

    buckets: tuple[Bucket, ...]

    @property
    def length(self) -> int:
        return len(self.buckets) * _FINE // 2

    def local(self, rows: Rows) -> np.ndarray:
        places = {bucket: place for place, bucket in enumerate(self.buckets)}
        votes = np.zeros((len(self.buckets), _FINE), dtype=np.int64)
        for slot, _, total in self.votes(rows, self.buckets, by_byte=False):
            votes[places[slot[:3]], slot[3]] += total
        return self.fitting(np.subtract(*np.hsplit(votes, 2)))


class Spellings(_SharedVote, tag="fedps/weighted-spellings"):
    """A code word for each byte of each slot. A name of n bytes casts 1/√n of its share on each."""

    reveals = "the spelling of frequent values"

    slots: tuple[Slot, ...]

    @property
    def length(self) -> int:
        return CODE_LENGTH * sum(self._sizes)

    @property
    def _sizes(self) -> list[int]:
        # A negative length would let two of a row's names vote in one place.
        return [max(slot[1], 0) for slot in self.slots]

    def local(self, rows: Rows) -> np.ndarray:
        starts = dict(zip(self.slots, np.cumsum([0, *self._sizes]), strict=False))
        votes = np.zeros((sum(self._sizes), CODE_LENGTH), dtype=np.int64)
        for slot, name, total in self.votes(rows, self.slots, by_byte=True):
            votes[starts[slot] : starts[slot] + len(name)] += total * CODE[list(name)]
        return self.fitting(votes)


class Discovery(NamedTuple):
    """Each column's frequent names with their noisy counts, and the noisy number of rows."""

    columns: list[dict[bytes, float]]
    count_error: float
    n_rows: float
    n_rows_error: float


def discover(table: MeasuredTable, rho: float) -> Steps[Discovery]:
    width = table.width
    salt = _fresh_salt(table.context)
    (counts, coarse_sigma), ((n_rows,), n_rows_error) = yield from together(
        table.measure(CoarseNameCounts(width, salt, declared_text(table)), _COARSE_SHARE * rho),
        table.measure(NoisyRowCount(), _ROWS_SHARE * rho),
    )
    coarse = counts.reshape(width, MAX_NAME_BYTES, _COARSE)
    # Most names are short, so less proof will do for those.
    limits = np.where(np.arange(MAX_NAME_BYTES) < _SHORT, _HEAVY_IF_SHORT, _HEAVY)[:, None]
    heavy = _heavy(coarse, limits * coarse_sigma)
    sizes = {(j, n + 1, h): max(coarse[j, n, h], 1.0) for j, n, h in heavy}
    buckets = _affordable(sizes)

    # Room for every row's vote in one slot, and for the noise.
    most = max(n_rows, 0) + 10 * (n_rows_error + coarse_sigma)
    bits = min(64, 8 * (int(most * _VOTE + _VOTE).bit_length() // 8 + 1))
    weights = _weights([1 / sizes[bucket] for bucket in buckets])
    query = FineNameVotes(width, salt, weights, tuple(buckets), slot_bits=bits)
    votes, sigma = yield from table.measure(query, _FINE_SHARE * rho)
    signed = votes.reshape(len(buckets), -1)
    fine = np.hstack([signed, -signed])
    is_best = fine == fine.max(axis=1, keepdims=True)
    heavy = _heavy(fine, np.where(is_best, _HEAVY - 0.7, _HEAVY) * sigma)
    # Names that share a bucket share its rows.
    shares = {(place, h): max(fine[place, h], sigma) for place, h in heavy}
    totals = np.bincount([place for place, _ in shares], list(shares.values()))
    guesses = {(*buckets[k], h): sizes[buckets[k]] * v / totals[k] for (k, h), v in shares.items()}
    slots = tuple(_affordable(guesses))

    weights = _weights([math.sqrt(slot[1]) / guesses[slot] for slot in slots])
    (votes, sigma), (counts, count_error) = yield from together(
        table.measure(
            Spellings(width, salt, weights, slots, slot_bits=bits), _SPELLING_SHARE * rho
        ),
        table.measure(SlotCounts(width, salt, slots), _COUNT_SHARE * rho),
    )
    ballots = np.split(
        votes.reshape(-1, CODE_LENGTH) / sigma, np.cumsum([slot[1] for slot in slots])[:-1]
    )
    found: list[dict[bytes, float]] = [{} for _ in range(width)]
    for slot, ballot, count in zip(slots, ballots, counts, strict=True):
        # The bucket's count has less noise, but may include other names.
        if abs(count - sizes[slot[:3]]) < 2.5 * count_error:
            count = np.average([count, sizes[slot[:3]]], weights=[_COUNT_SHARE, _COARSE_SHARE])
        for name in spellings(ballot):
            if _slot(slot[0], name, salt) == slot and _is_name(name):
                found[slot[0]][name] = float(count)
                break
    return Discovery(found, count_error, n_rows, n_rows_error)


def _weights(needs: Sequence[float]) -> tuple[int, ...]:
    """By the root of each need, so that a frequent name still gets more votes than a rare one."""
    roots = np.sqrt(needs)
    return tuple(np.ceil(_MOST_WEIGHT * roots / roots.max()).astype(int).tolist())


def _fresh_salt(context: Context) -> bytes:
    """Public. It is new for each fit, so that two names do not collide for ever."""
    return digest("salt", context.server.session.id, str(next(context.scopes)))[:16]


def _heavy(counts: np.ndarray, limits: np.ndarray) -> list[list[int]]:
    """The places of large counts. There is always one, so that every round is run."""
    is_heavy = counts > np.maximum(limits, _LEAST)
    is_heavy.flat[counts.argmax()] = True
    return np.argwhere(is_heavy).tolist()


def _affordable(counts: dict[Any, float]) -> list[Any]:
    """The heaviest keys of each column, while their names fit in MAX_SPELT_BYTES."""
    chosen, spelt = [], dict.fromkeys((key[0] for key in counts), 0)
    for key in sorted(counts, key=lambda key: -counts[key]):
        spelt[key[0]] += key[1]
        if spelt[key[0]] <= MAX_SPELT_BYTES:
            chosen.append(key)
    return chosen


def _is_name(name: bytes) -> bool:
    try:
        value = value_of(name)
    except ProtocolError:
        return False
    return isinstance(value, str | int | float | None) and name_of(value) == name
