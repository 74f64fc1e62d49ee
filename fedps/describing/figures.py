"""The pooled figures that a description consists of. Every client is sent them."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from fedps.protocol.schema import Label

LEVELS = {"25%": 0.25, "50%": 0.5, "75%": 0.75}


@dataclass
class Column:
    """A figure is NaN if it is unknown, or if too few rows stand behind it.

    `edges` cut the whole line into `bins`. `categories` has the values that enough rows hold, the
    commonest first. Under DP, `bars` has 95% intervals by statistic, and `noise` is the deviation
    of a count.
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


@dataclass
class Figures:
    """`least` is the fewest rows behind any figure. `groups` have the rows of each value of `by`.

    Two kinds of column are not described: the `partial` ones, each with the clients that have it,
    and the `mixed` ones, which are numbers at some clients and text at others.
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

    @classmethod
    def of(cls, data: dict[str, Any]) -> "Figures":
        """From what `dataclasses.asdict` gave."""
        columns = [Column(**column) for column in data["columns"]]
        groups = {value: cls.of(group) for value, group in data["groups"].items()}
        return replace(cls(**data), columns=columns, groups=groups)
