"""One level of a search that learns only on which side of each threshold a value lies.

Each answer follows from the value that is sought, and the next thresholds from the answers. So the
whole search, with its length, shows that value and nothing else.
"""

from typing import NamedTuple, Self

import msgspec
import numpy as np

from fedps.statistics.order.intervals import Intervals, floats_of, keys_of

# These are exact as floats, so every machine makes the same guesses.
_POWERS_OF_TEN = np.array([float(10**decimals) for decimals in range(13)])
_KEY_OF_ONE = keys_of(np.ones(1))[0]
_N_GUESSED = 3


class Narrowed(NamedTuple):
    """For each search, its value if that is known and otherwise NaN, and the part that holds it."""

    values: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Thresholds(msgspec.Struct, frozen=True, array_like=True):
    """The edges of the intervals' parts, and the neighbours of two likely values in each.

    One of those is the shortest decimal, which ends a search early on recorded data. The other is
    the interval's lower end, which does so on float32. The first level tries 0 and 1.
    """

    intervals: Intervals
    guesses: np.ndarray

    def __post_init__(self) -> None:
        self.intervals.check_keys(self.guesses)

    @classmethod
    def within(cls, intervals: Intervals) -> Self:
        if not intervals.fan:
            return cls(intervals, np.zeros(len(intervals), np.int64))
        return cls(intervals, _shortest_decimals(intervals.low, intervals.high))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.intervals), self.intervals.parts + 1 + _N_GUESSED

    @property
    def n_decisive(self) -> int:
        """How many of each interval's last keys are likely to end its search.

        All are at the first level, which may find no value, and once a part is a single key.
        """
        if not self.intervals.fan or (self.intervals.steps == 1).any():
            return self.shape[1]
        return _N_GUESSED

    def subset(self, positions: np.ndarray) -> Self:
        each = self.intervals
        kept = Intervals(
            each.columns[positions], each.low[positions], each.high[positions], each.fan
        )
        return type(self)(kept, self.guesses[positions])

    def keys(self) -> np.ndarray:
        """A row for each interval, which begins with its edges."""
        intervals = self.intervals
        edge = intervals.low if intervals.fan else np.full(len(intervals), _KEY_OF_ONE)
        keys = np.empty(self.shape, np.int64)
        keys[:, :-_N_GUESSED] = intervals.edges()
        keys[:, -3], keys[:, -2], keys[:, -1] = edge + 1, self.guesses, self.guesses + 1
        return keys

    def encloses(self, is_reached: np.ndarray) -> np.ndarray:
        """Whether each row of answers puts its value inside its interval."""
        return is_reached[:, 0] & ~is_reached[:, self.intervals.parts]

    def narrow(self, home: np.ndarray, is_reached: np.ndarray) -> Narrowed:
        """Row i of `is_reached` tells if a value is at least each key of interval `home[i]`."""
        keys, parts = self.keys()[home], self.intervals.parts
        floor = np.where(is_reached, keys, keys[:, [0]]).max(axis=1)
        ceiling = np.where(is_reached, keys[:, [parts]], keys).min(axis=1)
        values = np.where(floor + 1 == ceiling, floats_of(floor), np.nan)
        # A wrong guess moves no end, which keeps the ends round in binary.
        part = np.count_nonzero(is_reached[:, 1:parts], axis=1)
        each = np.arange(len(home))
        return Narrowed(values, keys[each, part], keys[each, part + 1])


def _shortest_decimals(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """In each interval, the key of a number with the fewest decimals, or else its lower end."""
    with np.errstate(over="ignore", under="ignore"):
        keys = keys_of(np.ceil(floats_of(low)[:, None] * _POWERS_OF_TEN) / _POWERS_OF_TEN)
    is_inside = (low[:, None] <= keys) & (keys < high[:, None])
    shortest = keys[np.arange(len(low)), is_inside.argmax(axis=1)]
    return np.where(is_inside.any(axis=1), shortest, low)
