"""The least of the values that tie for most frequent, found without naming the others.

Tags have no order. So each client takes its own least tied value as bytes that sort like the
values, and the server finds the least of those one byte at a time, by flags. The flags follow from
the winner itself. Probes end a search early, and show only whether the clients still differ.
"""

import datetime
import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

from fedps.core.names import value_of
from fedps.core.table import Table
from fedps.protocol.requests import Derivation, FlagQuery, Frozen, Query, flags
from fedps.protocol.rows import Rows
from fedps.protocol.rules import require_count, require_extremes
from fedps.protocol.steps import Steps, done, together
from fedps.statistics.categories.iblt_union import Counts
from fedps.statistics.categories.name_counts import Cleared
from fedps.statistics.categories.tags import Tagged
from fedps.statistics.order.intervals import PROBE_BITS, Intervals, keys_of
from privacy import ProtocolError

# Values compare only within a family. The last one takes all else, such as None.
_FAMILIES: tuple[Any, ...] = (
    (int, float, Decimal),
    str,
    datetime.datetime,
    datetime.date,
    datetime.time,
    datetime.timedelta,
    pd.Period,
    pd.Interval,
    object,
)
_NUMBERS, _CHUNK = 0, 7
_CHUNKS = Intervals(np.zeros(1, np.int32), np.zeros(1, np.int64), np.full(1, 256**_CHUNK), 1)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Contest(Frozen):
    """One column's tied `tags`, which have `count` rows each. None stands for all its tags.

    The winner's key starts with `prefix`, or is all of it once `settled`. `mixed` values go by the
    name of their type, as in scikit-learn. Only tags that begin with `tag_start` take part.
    """

    column: int
    count: int
    tags: tuple[bytes, ...] | None
    prefix: bytes = b""
    mixed: bool = False
    settled: bool = False
    tag_start: bytes = b""


def _family(value: Any) -> int:
    return next(place for place, kinds in enumerate(_FAMILIES) if isinstance(value, kinds))


def order_key(value: Any) -> bytes:
    """Bytes that sort as the values of one family do, once padded with zeros."""
    if isinstance(value, str):
        return bytes(byte + 1 for byte in value.encode())
    if isinstance(value, pd.Interval):
        return order_key(value.left) + order_key(value.right) + order_key(value.closed)
    if isinstance(value, datetime.datetime | datetime.timedelta):
        value = (pd.Timestamp if isinstance(value, datetime.datetime) else pd.Timedelta)(value)
        return order_key(Fraction(int(value.asm8.view(np.int64)), _PER_SECOND[value.unit]))
    if isinstance(value, datetime.date | pd.Period):
        return order_key(value.ordinal if isinstance(value, pd.Period) else value.toordinal())
    if not isinstance(value, int | float | Decimal | Fraction) or value != value:
        return order_key(str(value))
    # A float at or below the number, then what is left over, which whole numbers past 2**53 have.
    exact: Any = Fraction(value)
    below = float(exact if isinstance(value, float) else max(min(exact, 1e308), -1e308))
    below = math.nextafter(below, -math.inf) if below > exact else below
    rest = float(min(max(exact - Fraction(below), 0), 1e308))
    keys = keys_of(np.array([below, rest])).tolist()
    return (keys[0] + 2**63).to_bytes(8) + keys[1].to_bytes(8)


class _Entry(Frozen):
    """A contest, and how its column was tagged."""

    tagged: Tagged
    contest: Contest

    def tied(self, rows: Rows) -> list[tuple[bytes, Any]]:
        """This client's tied values, each after its tag."""
        contest, rules = self.contest, rows.site.policy.rules
        require_count(rules, contest.count, "the most frequent value is rarer")
        own, kind = self.tagged.by_tag(rows, contest.column), self.tagged.type_of(contest.column)
        if contest.count == 1 and kind.is_number:
            # Where all values differ, the winner is the minimum.
            require_extremes(rules)
        tags = list(own) if contest.tags is None else [tag for tag in contest.tags if tag in own]
        tags = [tag for tag in tags if tag.startswith(contest.tag_start)]
        return [(tag, kind.as_object(value_of(own[tag][0]))) for tag in tags]

    def contender(self, rows: Rows) -> tuple[bytes, bytes] | None:
        """The key and the tag of this client's least tied value, if it may still win."""
        contest = self.contest

        def least() -> tuple[bytes, bytes] | None:
            tied = self.tied(rows)
            if not tied:
                return None
            if contest.mixed or len({_family(value) for _, value in tied}) > 1:
                return min((order_key(f"{type(v)}\0{v}"), tag) for tag, v in tied)
            tag, value = min(tied, key=lambda pair: pair[1])
            return order_key(value).rstrip(b"\0"), tag

        place = self.tagged.scope, contest.column, contest.count, contest.tags, contest.mixed
        own = rows.cached((place, contest.tag_start), least)
        if own is None:
            return None
        key = own[0].ljust(len(contest.prefix), b"\0")
        is_in = key == contest.prefix if contest.settled else key.startswith(contest.prefix)
        return own if is_in else None


class TiedFamilies(FlagQuery, tag="fedps/tied-families"):
    reveals = "which kinds of value tie for most frequent, such as numbers or text"
    length = len(_FAMILIES)

    entry: _Entry

    def local(self, rows: Rows) -> np.ndarray:
        held = {_family(value) for _, value in self.entry.tied(rows)}
        return flags([family in held for family in range(self.length)])


class TieFlags(FlagQuery, tag="fedps/tie-flags"):
    """For each next byte: whether a key is no larger than ending there, or than going on."""

    reveals = "the least of the values that tie for most frequent, one byte at a time"
    length = 512

    entry: _Entry

    def local(self, rows: Rows) -> np.ndarray:
        if (own := self.entry.contender(rows)) is None:
            return flags(np.zeros(self.length))
        rest = own[0][len(self.entry.contest.prefix) :]
        # Each byte has two flags: for a key that ends with it, and for one that goes on.
        first = 2 * rest[0] if rest else 0
        if len(rest) > 1:
            first += 1
        return flags(np.arange(self.length) >= first)


class TieProbe(Query, tag="fedps/tie-probe"):
    """The start of the contenders' tag, or the next bytes of their `key`, if they all agree."""

    reveals = (
        "whether the clients' own least tied values are the same; for text, how long a beginning "
        "they share"
    )
    bits = PROBE_BITS
    length = 2

    entry: _Entry
    key: bool

    def local(self, rows: Rows) -> np.ndarray:
        offsets = []
        if (own := self.entry.contender(rows)) is not None:
            chunk = own[0][len(self.entry.contest.prefix) :] if self.key else own[1]
            offsets.append(int.from_bytes(chunk[:_CHUNK], "little"))
        keys = np.array(offsets, dtype=np.int64)
        return _CHUNKS.probe(np.array([own is not None]), keys, keys)

    def agreed(self, table: Table) -> Steps[bytes | None]:
        (single,), (key,) = _CHUNKS.read_probes((yield from table.ask(self)))
        return int(key).to_bytes(_CHUNK, "little") if single else None


class Winners(Derivation, tag="fedps/winners"):
    """Each contest's winner, and no other value."""

    tagged: Tagged
    contests: tuple[Contest, ...]

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        columns: list[Counts] = [{} for _ in range(rows.width)]
        for contest in self.contests:
            if (own := _Entry(self.tagged, contest).contender(rows)) is not None:
                name, count = self.tagged.by_tag(rows, contest.column)[own[1]]
                columns[contest.column][name] = count
        return Cleared(rows.site, rows.X, None, None, rows.labels, columns)


def winners(table: Table, tagged: Tagged, contests: list[Contest]) -> Steps[Winners]:
    """The derivation that keeps the least value of each contest."""
    decided = yield from together(*(_decide(table, tagged, contest) for contest in contests))
    return Winners(tagged, tuple(decided))


def _decide(table: Table, tagged: Tagged, opening: Contest) -> Steps[Contest]:
    contest = opening
    if contest.tags is not None and len(contest.tags) == 1:
        return contest
    entry = _Entry(tagged, contest)
    families, start = yield from together(
        table.ask(TiedFamilies(entry)), TieProbe(entry, key=False).agreed(table)
    )
    if np.count_nonzero(families) > 1:
        contest, start = replace(contest, mixed=True), None
    # The beginning that two numbers share could all but name the other one.
    may_probe = contest.mixed or not families[_NUMBERS]
    while start is None and not contest.settled:
        entry = _Entry(tagged, contest)
        probes = (
            TieProbe(entry, key).agreed(table) if may_probe else done(None) for key in (False, True)
        )
        raised, start, chunk = yield from together(table.ask(TieFlags(entry)), *probes)
        if not raised.any():
            raise ProtocolError(f"{table.step}: a client's rows changed during the fit. Fit again.")
        byte, goes_on = divmod(int(np.flatnonzero(raised)[0]), 2)
        more = chunk if goes_on and chunk and chunk[-1] else bytes([byte])
        contest = replace(contest, prefix=contest.prefix + more, settled=not goes_on)
    if start is None:
        return contest
    return replace(opening, tag_start=start)
