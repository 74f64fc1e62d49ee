"""What every noisy mechanism needs in order to fit estimators: a budget, and declarations."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar

from privacy.mechanism import Mechanism, Seat, Session
from privacy.noise import budget
from privacy.noise.declarations import (
    PRIVATE,
    check_columns,
    check_labels,
    check_number,
    check_range,
    to_json,
)
from privacy.noise.sampling import sampled_cost
from privacy.vector import Block

DECLARATIONS = ("bounds", "categories", "target_bounds", "target_classes")

_PREPAID = "dp/prepaid"
# How far a mechanism's own sum of costs may be rounded up. The budget keeps more than this spare.
_ROUNDING = Fraction(1, 2**44)


@dataclass(frozen=True)
class NoisyMechanism(Mechanism):
    """The base of a mechanism whose totals carry noise, under a budget in zero-concentrated DP.

    A subclass can fit estimators. It defines `noise`, `contributor` and `aggregator`. Its clients
    add noise for each block's `sensitivity` and `rho`, and call `charge` before they reply.

    Parameters
    ----------
    epsilon : float
        The bound on privacy loss, above 0.
    delta : float, default 1e-6
        The δ of (ε, δ)-DP, between 0 and 1.
    bounds : (float, float), "private" or dict, optional
        The range that numbers are clipped to, "private" to estimate it from the budget, or a dict
        of either by column name or index.
    categories : "private" or dict, optional
        "private" to find them from the budget, or a dict of that or of lists by column.
    target_bounds, target_classes : optional
        The same for the target, without the dict.

    Raises
    ------
    ValueError
        For a value that an option cannot take.
    """

    epsilon: float
    delta: float = 1e-6
    _: KW_ONLY
    bounds: Any = None
    categories: Any = None
    target_bounds: Any = None
    target_classes: Any = None

    # Whether its clients charge a sampled block `sampled_cost` in place of its `rho`.
    credits_sampling: ClassVar[bool] = False

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "epsilon": check_number("epsilon", self.epsilon, 0, 1e30),
            "delta": check_number("delta", self.delta, 0, 1),
        }
        checks = (check_range, check_labels, check_range, check_labels)
        for option, check in zip(DECLARATIONS, checks, strict=True):
            value = getattr(self, option)
            if isinstance(value, Mapping) and not option.startswith("target"):
                checked[option] = check_columns(option, value, check)
            elif value is not None:
                checked[option] = check(option, value)
        if isinstance(checked.get("categories"), tuple):
            raise ValueError(f'categories must be "{PRIVATE}" or a dict of lists by column')
        for option, value in checked.items():
            object.__setattr__(self, option, value)

    @cached_property
    def rho(self) -> float:
        """The whole budget, in zero-concentrated DP."""
        return budget.rho_for(self.epsilon, self.delta)

    @property
    def order(self) -> int:
        """The whole Rényi order at which this budget is largest."""
        return budget.order_for(self.epsilon, self.delta)

    def epsilon_of(self, rho: float) -> float:
        """Convert a spend to ε, at this mechanism's δ.

        Parameters
        ----------
        rho : float
            The spend, in zero-concentrated DP.

        Returns
        -------
        float
        """
        return budget.epsilon_for(rho, self.delta)

    def spent(self, records: Mapping[str, bytes]) -> float:
        """The budget that a client has spent, under any settings.

        Parameters
        ----------
        records : mapping of str to bytes
            What the client keeps across sessions.

        Returns
        -------
        float
            Its ρ in zero-concentrated DP.

        Raises
        ------
        Refused
            If the record of the spend is damaged.
        """
        return float(budget.read_record(records)[0])

    def left(self, spent: float) -> float:
        """The budget that remains. Shares of it fit, however floats round them.

        Parameters
        ----------
        spent : float
            The ρ that has been spent.

        Returns
        -------
        float
            The ρ that is left, at least 0.
        """
        return budget.left(spent, self.rho)

    def charge(self, seat: Seat, rho: float | Fraction, sampled: bool = False) -> None:
        """Record what a reply costs. A client calls this before it replies.

        Parameters
        ----------
        seat : Seat
            The client, whose `records` hold its spend.
        rho : float or Fraction
            The cost, in zero-concentrated DP.
        sampled : bool
            Whether the cost holds only at the client's Rényi order, which it then pins for good.

        Raises
        ------
        BudgetExceeded
            If less than that is left. Nothing is recorded then.
        Refused
            If the record of the spend is damaged.
        """
        paid = Fraction(seat.memory.pop(_PREPAID, b"0").decode())
        if 0 < rho <= paid * (1 + _ROUNDING):
            return
        account = account_of(self, seat)
        limit, order = self.rho, None
        if account.order and (sampled or account.pinned):
            limit, order = account.cap, account.order
        owed = Fraction(rho) - paid if rho > 0 else Fraction(rho)
        budget.charge(seat.records, owed, limit, seat.name, order)

    def prepay(self, seat: Seat, blocks: Sequence[Block]) -> None:
        """Record what a reply will cost, before the client reads its rows.

        FedPS calls this. The next `charge` then records only what it costs beyond that.

        Parameters
        ----------
        seat : Seat
            The client, whose `records` hold its spend.
        blocks : sequence of Block
            The reply's blocks.

        Raises
        ------
        BudgetExceeded
            If less than that is left. Nothing is recorded then.
        """
        seat.memory.pop(_PREPAID, None)
        cost = self._cost(seat, blocks)
        sampled = self.credits_sampling and any(block.sampling_rate < 1 for block in blocks)
        self.charge(seat, cost, sampled)
        seat.memory[_PREPAID] = str(cost).encode()

    def _cost(self, seat: Seat, blocks: Sequence[Block]) -> Fraction:
        order = account_of(self, seat).order if self.credits_sampling else None
        total = Fraction(0)
        for block in blocks:
            rho = block.rho or 0.0
            if order and block.sampling_rate < 1:
                rho = sampled_cost(rho, block.sampling_rate, order)
            total += Fraction(rho)
        return total

    @abstractmethod
    def noise(self, block: Block, session: Session) -> float:
        """The standard deviation of the block's total if every client answers.

        Parameters
        ----------
        block : Block
            It declares its `sensitivity` and `rho`.
        session : Session
            The clients and their quorum.

        Returns
        -------
        float
        """

    @property
    def noisy(self) -> bool:
        return True

    def settings(self) -> dict[str, Any]:
        own = {field.name: to_json(getattr(self, field.name)) for field in fields(self)}
        return {"mechanism": type(self).__name__, **own}


def account_of(mechanism: Mechanism, seat: Seat) -> budget.Account:
    """The client's order is the one that it has pinned, or else its policy's, or else the run's."""
    spent = mechanism.spent(seat.records)
    if not isinstance(mechanism, NoisyMechanism):
        return budget.Account(spent)
    own = seat.policy if isinstance(seat.policy, NoisyMechanism) else mechanism
    pinned = budget.read_record(seat.records)[1]
    if not (pinned or mechanism.credits_sampling):
        return budget.Account(spent)
    order = pinned or own.order
    cap = min(
        budget.rho_at(order, own.epsilon, own.delta),
        budget.rho_at(mechanism.order, mechanism.epsilon, mechanism.delta),
    )
    return budget.Account(spent, order, cap, bool(pinned))
