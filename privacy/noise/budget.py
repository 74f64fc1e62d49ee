"""The privacy budget in zero-concentrated DP (ρ), and each client's record of what it has spent.

ρ converts to (ε, δ) as in Canonne, Kamath and Steinke (2020). Every Rényi order α gives a valid ε,
so an imprecise search for the best order can only err on the safe side.

The cost of a sampled sum holds at one whole order only. So the first one pins that order in the
client's record, and from then on its spend converts to ε at that order alone. Such costs add
up with ρ, even when later queries depend on earlier answers (Feldman and Zrnic, 2021).
"""

import math
import sys
from collections.abc import Callable, Mapping, MutableMapping
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Literal

import msgspec

from privacy.errors import BudgetExceeded, Refused

RECORD = "dp/spent"
MAX_ORDER = 4096
Order = Annotated[int, msgspec.Meta(ge=2, le=MAX_ORDER)]

# The budget on offer stays 4 parts of dust under what ε allows, and a client honours 1 part over
# it. So shares that were split in floats always fit, and the true spend never passes ε.
_DUST = 2.0**-36


def rho_for(epsilon: float, delta: float) -> float:
    """The budget ρ that gives (`epsilon`, `delta`)-DP."""
    x = _first_order(lambda x: _epsilon_at(x, _rho_best_at(x, delta), delta) <= epsilon, delta)
    return (epsilon - _epsilon_at(x, 0.0, delta)) / (1 + x) * (1 - 4 * _DUST)


def rho_at(order: int, epsilon: float, delta: float) -> float:
    """The budget ρ if it converts at `order` alone."""
    return max(0.0, epsilon - _epsilon_at(order - 1, 0.0, delta)) / order * (1 - 4 * _DUST)


@lru_cache
def order_for(epsilon: float, delta: float) -> int:
    """The whole order that leaves the largest budget."""
    return max(range(2, MAX_ORDER + 1), key=lambda order: rho_at(order, epsilon, delta))


def epsilon_for(rho: float, delta: float, order: int | None = None) -> float:
    """The ε that a spend of `rho` amounts to, at `order` or else at the best one."""
    if rho == 0:
        return 0.0
    x = order - 1 if order else _first_order(lambda x: _rho_best_at(x, delta) <= rho, delta)
    return max(0.0, _epsilon_at(x, rho, delta))


def _epsilon_at(x: float, rho: float, delta: float) -> float:
    """The bound at order α = 1 + x."""
    return (1 + x) * rho - (math.log(delta) + math.log1p(x)) / x - math.log1p(1 / x)


def _rho_best_at(x: float, delta: float) -> float:
    """The ρ for which order 1 + x gives the least ε."""
    return -(math.log(delta) + math.log1p(x)) / x**2


def _first_order(holds: Callable[[float], bool], delta: float) -> float:
    """The least x at which `holds`, by bisection of its logarithm. Orders stay under 1/δ."""
    low, high = -100.0, min(100.0, math.log1p(-delta) - math.log(delta))
    for _ in range(64):
        middle = (low + high) / 2
        if holds(math.exp(middle)):
            high = middle
        else:
            low = middle
    return math.exp(high)


def left(spent: float, budget: float) -> float:
    """What remains of `budget`: zero once only the dust of rounding does."""
    return budget - spent if budget - spent > budget * _DUST else 0.0


class Account(msgspec.Struct, frozen=True, array_like=True):
    """A client's standing in one session. It depends on settings and past requests alone.

    Sampled sums cost their divergence at `order`, if there is one. Once one has `pinned` that
    order, `spent` may not pass `cap`.
    """

    spent: Annotated[float, msgspec.Meta(ge=0, le=1e300)] = 0.0
    order: Order | None = None
    cap: Annotated[float, msgspec.Meta(ge=0, le=1e300)] = 0.0
    pinned: bool = False


class _Record(msgspec.Struct, omit_defaults=True):
    """Version 2 has an order. A release that would convert at any order then refuses it."""

    version: Literal[1, 2]
    # An exact fraction, as text because JSON readers round long numbers.
    rho: Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,1000}(/[1-9][0-9]{0,999})?$")]
    order: Order | None = None


def _version_for(order: int | None) -> Literal[1, 2]:
    return 2 if order else 1


def read_record(records: Mapping[str, bytes]) -> tuple[Fraction, int | None]:
    """All that this client has ever spent, under any settings, and the order that is pinned."""
    if RECORD not in records:
        return Fraction(0), None
    try:
        record = msgspec.json.decode(records[RECORD], type=_Record)
        spent = Fraction(record.rho)
        if spent < sys.float_info.max and record.version == _version_for(record.order):
            return spent, record.order
    except (msgspec.DecodeError, ValueError):
        pass
    raise Refused(
        "the record of the spent privacy budget is damaged, or from a newer release. Restore it or "
        "upgrade; deleting it would forget what has been spent."
    )


def charge(
    records: MutableMapping[str, bytes],
    cost: Fraction,
    budget: float,
    name: str,
    order: int | None = None,
) -> None:
    """Add `cost` to the records of client `name` and pin `order`, or raise and leave them alone."""
    if cost < 0:
        raise Refused(f'client "{name}" refuses a negative cost: there are no refunds')
    spent, pinned = read_record(records)
    remaining = left(float(spent), budget)
    if cost and (not remaining or spent + cost > Fraction(budget) * (1 + Fraction(_DUST))):
        raise BudgetExceeded(
            f'client "{name}" has ρ = {remaining:.6g} left of {budget:.6g}, which is less than the '
            f"request costs. Give earlier fits a smaller share of the budget, or raise epsilon."
        )
    order = pinned or order
    records[RECORD] = msgspec.json.encode(_Record(_version_for(order), str(spent + cost), order))
