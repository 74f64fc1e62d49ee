"""The pooled figures that a description consists of. Every client is sent them."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from fedps.dp.error_bars import Z95
from fedps.protocol.schema import Label

LEVELS = {"25%": 0.25, "50%": 0.5, "75%": 0.75}


@dataclass
class Column:
    """A figure is NaN if it is unknown, or if too few rows stand behind it.

    `edges` cut the whole line into `bins`. `categories` has the values that enough rows hold, the
    commonest first. Under DP, `bars` has 95% intervals by statistic, and `noise` is the deviation
    of a category's count. `absent` has the common values that no row of a group holds. The figures
    of a column that `is_date` are days since 1970.
    """

    name: Label
    is_number: bool
    count: float = math.nan
    mean: float = math.nan
    std: float = math.nan
    quartiles: list[float] = field(default_factory=lambda: [math.nan] * len(LEVELS))
    edges: list[float] = field(default_factory=list)
    bins: list[float] = field(default_factory=list)
    categories: dict[Any, float] | None = None
    bars: dict[str, list[float]] = field(default_factory=dict)
    noise: float = 0.0
    bin_noise: float = 0.0
    is_whole: bool = False
    is_date: bool = False
    absent: list[Any] = field(default_factory=list)
    people: int | None = None

    @property
    def statistics(self) -> dict[str, float]:
        return {
            "mean": self.mean,
            "std": self.std,
            **dict(zip(LEVELS, self.quartiles, strict=True)),
        }

    @property
    def category_margin(self) -> float:
        """Half the 95% bar of a category's count."""
        return Z95 * self.noise

    @property
    def support(self) -> float:
        """What `min_count` is held against: its people if they are known, or else its cells."""
        return self.count if self.people is None else self.people


@dataclass
class Figures:
    """`least` is the fewest rows behind any figure. `groups` have the rows of each value of `by`.

    Three kinds of column are not described: the `partial` ones, each with the clients that have it,
    the `mixed` ones, which are numbers at some clients and text at others, and `identifiers`.
    With `counts_people`, `least` is a number of people. `noise` is the deviation of `n_rows` and of
    each column's count.
    """

    n_rows: float
    columns: list[Column]
    least: int = 0
    noisy: bool = False
    target: Label | None = None
    correlated: list[Label] = field(default_factory=list)
    correlation: Any = None
    by: Label | None = None
    groups: dict[Any, "Figures"] = field(default_factory=dict)
    partial: dict[Label, list[str]] = field(default_factory=dict)
    mixed: list[Label] = field(default_factory=list)
    identifiers: list[Label] = field(default_factory=list)
    sites: list[str] = field(default_factory=list)
    counts_people: bool = False
    noise: float = 0.0

    @property
    def margin(self) -> float:
        """Half the 95% bar of `n_rows`, and of a column's count."""
        return Z95 * self.noise

    @property
    def missing_margin(self) -> float:
        """That of a count of missing cells, which is the difference of those two."""
        return math.sqrt(2) * self.margin

    @classmethod
    def of(cls, data: dict[str, Any]) -> "Figures":
        """From what `dataclasses.asdict` gave."""
        columns = [Column(**column) for column in data["columns"]]
        groups = {value: cls.of(group) for value, group in data["groups"].items()}
        return replace(cls(**data), columns=columns, groups=groups)
