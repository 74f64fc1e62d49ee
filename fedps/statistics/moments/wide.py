"""The moments of a very wide table: the totals of `PowerSums` in half the bytes, with no rationals.

A column's one slot is [Σx² | Σx | count | check bits]. Clients build it in 32-bit limbs, for all
columns at once. A client with any sum that does not fit sends a uniformly random vector, and the
server then asks for `PowerSums`.
"""

import secrets
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from fedps.core.fixed_point import FRACTION_BITS, HEADROOM, note_rounding
from fedps.core.power_sums import PowerSums, centred_sums, fillers, sparse_centred_sums
from fedps.core.results import Moments
from fedps.core.table import Table
from fedps.exposure.noting import note_moments
from fedps.protocol.requests import FLAG_BITS, Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.statistics import sanity
from fedps.statistics.moments.columns import exact_moments

WIDE = 1000

_LIMB = 32
_COUNT_BITS, _FIRST_BITS, _SECOND_BITS = 48, 160, 288
_FIRST_FRACTION = 104


class PackedPowerSums(Query, tag="fedps/packed-power-sums"):
    reveals = PowerSums.reveals
    bits = FLAG_BITS + _COUNT_BITS + _FIRST_BITS + _SECOND_BITS

    width: int

    @property
    def length(self) -> int:
        return self.width

    def local(self, rows: Rows) -> np.ndarray:
        X, size = rows.numbers(), self.bits // 8
        with np.errstate(all="ignore"):
            if sp.issparse(X):
                centred, values, _, zeros = sparse_centred_sums(X, None)
            else:
                centred, values = centred_sums(X, None, rows.has_nan()), X
                zeros = np.zeros(self.width)
            try:
                slots = _slots(centred, values, centred[0] + zeros)
            except OverflowError:
                slots = secrets.token_bytes(size * self.width)
        return np.frombuffer(slots, f"V{size}")

    def read(self, total: np.ndarray) -> Sequence[np.ndarray] | None:
        """Counts, then sums and squares in units of 2**-FRACTION_BITS. None if any did not fit."""
        if (total & (1 << FLAG_BITS) - 1).any():
            return None
        count, rest = _split(total >> FLAG_BITS, _COUNT_BITS)
        first, second = _split(rest, _FIRST_BITS)
        return count, first << FRACTION_BITS - _FIRST_FRACTION, second


def table_moments(table: Table) -> Steps[Moments]:
    if table.width < WIDE or table.weighted:
        return (yield from exact_moments(table))
    query = PackedPowerSums(table.width)
    note_rounding(table)
    total = yield from table.ask(query)
    sums = query.read(total)
    if sums is None:
        table.disclose("server", "that some client has a very large or very small sum")
        return (yield from exact_moments(table))
    pooled, is_sound = _moments(*sums)
    sanity.check(table, count=pooled.count, mean=pooled.mean)
    sanity.require(table, is_sound, "a variance is negative")
    shares = map(query.read, table.context.server.shares(query) or ())
    seen = [_moments(*own)[0] for own in shares if own is not None]
    note_moments(table, seen or [pooled], has_squares=True)
    return pooled


def _moments(
    count: np.ndarray, first: np.ndarray, second: np.ndarray
) -> tuple[Moments, np.ndarray]:
    """Also whether each variance is at most a rounding below 0. Python divides integers exactly."""
    observed = count > 0
    divisor, square = np.where(observed, count, 1), first * first
    spread = (divisor * second << FRACTION_BITS) - square
    mean = np.ldexp((first / divisor).astype(np.float64), -FRACTION_BITS)
    variance = np.ldexp((spread / (divisor * divisor)).astype(np.float64), -2 * FRACTION_BITS)
    is_sound = variance >= -1e-6 * mean * mean
    mean, variance = np.where(observed, [mean, np.maximum(variance, 0)], np.nan)
    return Moments(count.astype(np.float64), mean, variance, np.sqrt(variance)), is_sound


def _split(slots: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """The signed field in the low bits, and the rest."""
    rest = slots + (1 << bits - 1) >> bits
    return slots - (rest << bits), rest


def _slots(centred: np.ndarray, values: np.ndarray, n_observed: np.ndarray) -> bytes:
    """As `expand_centred`, with each product written exactly as two floats."""
    count, centre, first, second = centred
    high, low = _product(count, centre)
    products = (*_product(centre, high), *_product(centre, low), *_product(2 * centre, first))
    squares = _carried(_limbs([second, *products], FRACTION_BITS, _SECOND_BITS))

    depth = np.frexp(second)[1] - 53 + FRACTION_BITS
    below = (1 << np.clip(depth - _LIMB * np.arange(8)[:, None], 0, _LIMB)) - 1
    telling = np.flatnonzero((second > 0) & (squares[:8] & below).any(axis=0))
    if (depth[telling] < 32).any():
        raise OverflowError
    drawn = np.frombuffer(fillers(centred, values, len(telling)), ">u4").reshape(-1, 8)
    squares[:8, telling] += drawn.T[::-1] & below[:, telling]
    limb, bit = np.divmod(depth[telling].astype(np.int64) - 1, _LIMB)
    squares[limb, telling] -= 1 << bit

    counts = n_observed.astype(np.int64)
    head = np.array([0 * counts, counts << FLAG_BITS - _LIMB, 0 * counts])
    sums = _limbs([high, low, first], _FIRST_FRACTION, _FIRST_BITS)
    return _carried(np.vstack([head, sums, squares])).astype("<u4").T.tobytes()


def _product(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rounded product, and its error (Dekker, 1971)."""
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    rounded = a * b
    return rounded, a_high * b_high - rounded + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Veltkamp's split into two floats of 26 bits each, whose products are exact."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _limbs(terms: Sequence[np.ndarray], fraction: int, bits: int) -> np.ndarray:
    """The sum of up to eight terms in fixed point, with a row for each limb and no carries."""
    limbs = np.zeros((bits // _LIMB, len(terms[0])))
    for term in terms:
        rest = term * 2.0**fraction
        largest = np.abs(rest).max()
        # NaN fails this too.
        if not largest < 2.0 ** (bits - HEADROOM - 3):
            raise OverflowError
        for position in range(int(np.frexp(largest)[1]) // _LIMB, -1, -1):
            whole = np.trunc(rest * 2.0 ** (-_LIMB * position))
            limbs[position] += whole
            rest -= whole * 2.0 ** (_LIMB * position)
            if not rest.any():
                break
        if rest.any():
            raise OverflowError
    return limbs.astype(np.int64)


def _carried(limbs: np.ndarray) -> np.ndarray:
    for position in range(1, len(limbs)):
        limbs[position] += limbs[position - 1] >> _LIMB
    limbs &= (1 << _LIMB) - 1
    return limbs
