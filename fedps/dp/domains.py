"""What is public about each column's values.

A domain steers accuracy, never privacy: every query clips for itself.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fedps.core.column_types import Kind
from fedps.protocol.cells import LARGEST
from fedps.protocol.schema import Schema, quoted
from privacy import NoisyMechanism

PRIVATE: Literal["private"] = "private"
Bounds = tuple[float, float]


class Undeclared(ValueError):
    """A fit needs bounds or categories that nobody declared."""


class OpenKinds(Exception):
    """Ends a dry run that needs to know which columns are numeric."""


@dataclass(frozen=True, eq=False)
class Domain:
    """What is public about a column's values under differential privacy.

    It steers accuracy and never privacy, since every query clips for itself.

    Parameters
    ----------
    bounds : (float, float) or "private", optional
        The least and the greatest value, or "private" to estimate them from the budget.
    categories : tuple or "private", optional
        The values that it can take, or "private" to find them from the budget.
    kind : optional
        Internal: whether the column is numeric, or None if that is open.

    Examples
    --------
    >>> import fedps
    >>> def unit_interval(fitted, domains, width):  # For fedps.fits(..., domain=unit_interval).
    ...     return [fedps.Domain(bounds=(0.0, 1.0))] * width
    >>> unit_interval(None, [], 1)[0].bounds
    (0.0, 1.0)
    """

    bounds: Bounds | Literal["private"] | None = None
    categories: tuple[Any, ...] | Literal["private"] | None = None
    kind: Kind | None = None

    def times(self, weight: float) -> "Domain":
        """The domain of this column once it is multiplied.

        Parameters
        ----------
        weight : float
            The factor, which may be negative.

        Returns
        -------
        Domain
        """
        if not isinstance(self.bounds, tuple):
            return Domain(self.bounds, PRIVATE, Kind.FLOAT)
        return between(*sorted(weight * end for end in self.bounds))


def between(low: float, high: float, categories: Any = PRIVATE) -> Domain:
    """The domain of a computed column. Bounds are kept finite and apart."""
    low, high = (float(min(max(end, -1e300), 1e300)) for end in (low, high))
    if not low < high:
        low, high = low - max(0.5, abs(low) / 2), low + max(0.5, abs(low) / 2)
    return Domain((low, high), categories, Kind.FLOAT)


INDICATOR = between(0, 1, (0.0, 1.0))


def listed(categories: tuple[Any, ...], bounds: Any = None) -> Domain:
    """The domain of a column with these categories. Numbers also bound it."""
    present = [value for value in categories if value is not None and value == value]
    if not present or any(isinstance(value, str) for value in present):
        return Domain(bounds, categories, Kind.OBJECT)
    if isinstance(bounds, tuple):
        return Domain(bounds, categories, Kind.FLOAT)
    return between(min(present), max(present), categories)


def declared_domains(dp: NoisyMechanism, schema: Schema) -> tuple[Domain, ...]:
    bounds = _by_position("bounds", dp.bounds, schema)
    categories = _by_position("categories", dp.categories, schema)
    by_bounds, by_categories = isinstance(dp.bounds, Mapping), isinstance(dp.categories, Mapping)
    domains = []
    for j in range(schema.width):
        own_bounds = bounds.get(j) if by_bounds else dp.bounds
        own_categories = categories.get(j) if by_categories else dp.categories
        if isinstance(own_categories, tuple):
            # Bounds for the whole table say less about a column than its own categories do.
            domain = listed(own_categories, own_bounds if by_bounds else None)
            domains.append(Domain(domain.bounds or own_bounds, own_categories, domain.kind))
            continue
        kind = None
        if j in bounds or (by_categories and not by_bounds and j not in categories):
            kind = Kind.FLOAT
        elif by_bounds or by_categories:
            kind = Kind.OBJECT
        domains.append(Domain(own_bounds, own_categories, kind))
    return tuple(domains)


def target_domain(dp: NoisyMechanism) -> Domain:
    if isinstance(dp.target_classes, tuple):
        kind = listed(dp.target_classes).kind
        return Domain(dp.target_bounds, dp.target_classes, kind)
    return Domain(dp.target_bounds, dp.target_classes)


def _by_position(option: str, declared: Any, schema: Schema) -> dict[int, Any]:
    if not isinstance(declared, Mapping):
        return {}
    positions: dict[Any, int] = {j: j for j in range(schema.width)}
    positions |= {label: j for j, label in enumerate(schema.labels)}
    if unknown := [column for column in declared if column not in positions]:
        raise ValueError(
            f"{option} names the column {quoted(unknown)}, which the table lacks. Its columns "
            f"are {quoted(schema.labels)}."
        )
    found = {positions[column]: value for column, value in declared.items()}
    if len(found) < len(declared):
        raise ValueError(f"{option} gives one column twice, by name and by index. Remove one.")
    return found


def simplest(low: float, high: float, closed: bool = False) -> float:
    """The number with the fewest digits from `low` up to `high`: the likeliest to be a tie."""
    if low <= 0 < high or (closed and high == 0):
        return 0.0
    first = -math.floor(math.log10(max(abs(low), abs(high)) or 1))
    for digits in range(first, first + 17):
        for near in (low / 2 + high / 2, low, high):
            candidate = round(float(near), digits) if abs(near) < 1e308 else near
            if low <= candidate < high or (closed and candidate == high):
                return candidate
    return low


def indicators(step: Any, domains: Sequence[Domain], width: int) -> list[Domain]:
    """The output domains of a step that gives only 0 and 1."""
    return [INDICATOR] * width


def selected(selector: Any, domains: Sequence[Domain], width: int) -> list[Domain]:
    """The output domains of a step that keeps some of its columns."""
    return [domains[j] for j in selector.get_support(indices=True)]


def bounds_of(domains: Sequence[Domain]) -> tuple[np.ndarray, np.ndarray]:
    known = [d.bounds if isinstance(d.bounds, tuple) else (-LARGEST, LARGEST) for d in domains]
    low, high = np.array(known).T
    return low, high
