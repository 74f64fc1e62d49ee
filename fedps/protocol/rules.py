"""A site's own limits on what exact totals may show of its rows."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Self

from fedps.protocol.schema import Label, quoted
from privacy import Refused

_LEAST = ("min_count", "min_rows", "min_change")
NO_EXTREMES = "extremes=False, and this step shows a column's minimum or maximum"
EXTREMES_ADVICE = (
    "Use a step that needs neither, such as StandardScaler or RobustScaler, or DifferentialPrivacy"
)


@dataclass(frozen=True)
class Rules:
    """Limits that a client enforces itself, whatever the server asks. Each is off by default.

    Parameters
    ----------
    columns : list, optional
        The only columns whose names or values may be used. The client's table is those alone.
    min_count : int, optional
        A category that fewer pooled rows hold is never named to anyone, and counts as unknown.
        A fit runs under the strictest among its clients.
    extremes : bool, default True
        False refuses any step that shows a column's exact minimum or maximum.
    min_rows : int, optional
        A client with fewer rows refuses exact totals.
    min_change : int, optional
        A client refuses exact totals if its rows differ from those of earlier ones, but by fewer
        than this many.

    Raises
    ------
    ValueError
        For a value that a rule cannot take.

    Examples
    --------
    >>> from sklearn.preprocessing import OneHotEncoder
    >>> import fedps
    >>> parts = [[["flu"]] * 3 + [["rabies"]], [["flu"]] * 2]
    >>> fed = fedps.Federation(parts, rules=fedps.Rules(min_count=5))
    >>> fed.fit(OneHotEncoder(handle_unknown="ignore")).categories_
    [array(['flu'], dtype=object)]
    """

    columns: Collection[Label] | None = None
    min_count: int | None = None
    extremes: bool = True
    min_rows: int | None = None
    min_change: int | None = None

    def __post_init__(self) -> None:
        for rule in _LEAST:
            object.__setattr__(self, rule, _checked_least(rule, getattr(self, rule)))
        if not isinstance(self.extremes, bool):
            raise ValueError(f"extremes must be true or false, not {self.extremes!r:.60}")
        if self.columns is not None:
            object.__setattr__(self, "columns", _checked_columns(self.columns))

    def __str__(self) -> str:
        parts = [f"{rule}={getattr(self, rule)}" for rule in _LEAST if getattr(self, rule)]
        if not self.extremes:
            parts.append("extremes=False")
        if self.columns is not None:
            parts.append("a list of columns")
        return ", ".join(parts)

    def __and__(self, other: Self) -> "Rules":
        """The stricter of each rule."""
        least: dict[str, Any] = {
            rule: max(getattr(self, rule) or 0, getattr(other, rule) or 0) for rule in _LEAST
        }
        columns = other.columns if self.columns is None else self.columns
        if columns is not None and other.columns is not None:
            columns = [name for name in columns if name in other.columns]
        return Rules(columns, extremes=self.extremes and other.extremes, **least)


def _checked_least(rule: str, value: Any) -> int | None:
    """None if the rule is off."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ValueError(f"{rule} must be a whole number, not {value!r:.60}")
    if not 0 <= int(value) < 2**31:
        raise ValueError(f"{rule} must be from 0 to 2**31, not {value!r:.60}")
    # One row behind a category, or one changed row, is no limit at all.
    smallest_limit = 1 if rule == "min_rows" else 2
    return int(value) if int(value) >= smallest_limit else None


def _checked_columns(columns: Any) -> tuple[Label, ...]:
    if isinstance(columns, Iterable) and not isinstance(columns, str | Mapping):
        listed: tuple[Any, ...] = tuple(columns)
        if all(isinstance(name, str | Integral | tuple) for name in listed):
            return listed
    raise ValueError(f"columns must be a list of names, not {columns!r:.60}")


def rules_from(table: Any) -> Rules:
    """The rules in a `[rules]` table."""
    keys = [rule.name for rule in fields(Rules)]
    if not isinstance(table, Mapping):
        raise ValueError(f"rules must be a table with any of {', '.join(keys)}")
    if unknown := [key for key in table if key not in keys]:
        raise ValueError(f"there is no rule {unknown[0]!r:.60}. They are {', '.join(keys)}.")
    return Rules(**table)


class Breach(Refused):
    """A request that breaks a client's rule. The client adds its own name and the step's."""

    def __init__(self, rule: str, way_out: str = "") -> None:
        super().__init__(rule, way_out)
        self.rule, self.way_out = rule, way_out

    def by(self, client: str, step: str) -> Refused:
        way_out = f"{self.way_out}, or change" if self.way_out else "Change"
        return Refused(
            f'client "{client}" refuses {step[:200] or "this fit"}: its rules say {self.rule}. '
            f"{way_out} that client's rules."
        )


def unlisted(columns: list[Label]) -> Breach:
    rule = f"which columns may be used, and do not list {quoted(columns):.200}"
    return Breach(rule, "Leave that out of the recipe")


def require_extremes(rules: Rules) -> None:
    if not rules.extremes:
        raise Breach(NO_EXTREMES, EXTREMES_ADVICE)


def require_count(rules: Rules, vouched: int, problem: str) -> None:
    """`vouched` is the fewest rows behind anything that the total shows, on the server's word."""
    if vouched < (rules.min_count or 0):
        way_out = "Have the server fit under that rule, as FedPS's own does"
        raise Breach(f"min_count={rules.min_count}, and {problem}", way_out)
