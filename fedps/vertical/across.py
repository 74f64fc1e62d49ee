"""The protocols of steps that read several clients' columns at once. Each declares itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fedps.protocol.steps import Steps
from fedps.vertical.columns import Columns, Learned

Fit = Callable[[Any, Columns], Steps[Learned]]


@dataclass(frozen=True)
class Across:
    """`shows` is what it discloses of each row. `check(step, name)` refuses options beforehand."""

    fit: Fit
    shows: str = ""
    needs_products: bool = False
    check: Callable[[Any, str], None] = lambda step, name: None


_ACROSS: dict[type, Across] = {}


def fits_across(estimator: type, **facts: Any) -> Callable[[Fit], Fit]:
    def register(fit: Fit) -> Fit:
        _ACROSS[estimator] = Across(fit, **facts)
        return fit

    return register


def across_of(step: Any) -> Across | None:
    return _ACROSS.get(type(step))
