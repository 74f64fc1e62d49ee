"""What a fit may spend, and how that is split over its statistics before any is asked for."""

from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any

from msgspec.structs import replace
from sklearn.utils import get_tags

from fedps.protocol.disclosures import Disclosure, FitRecord
from fedps.registry import declaration_of, steps_in
from privacy import BudgetExceeded, Mechanism, NoisyMechanism
from privacy.noise.budget import Account, epsilon_for, left

_ROUNDING = 1e-12
TRAINING = "gradient steps"
TRAINING_SHARE = 0.8

# The different standings among the clients.
Accounts = Collection[Account]
UNSPENT: Accounts = (Account(),)
# A step, one of its statistics, and that statistic's weight.
BudgetRequest = tuple[str, str, float]


class DryRun:
    """Notes what each statistic of a fit will want."""

    def __init__(self) -> None:
        self.requests: list[BudgetRequest] = []

    def allocation(self, step: str, statistic: str, weight: float) -> float:
        self.requests.append((step, statistic, weight))
        return weight


class Plan:
    """Splits `rho` over a dry run's requests by their weights, once training has its `share`."""

    def __init__(
        self, requests: Sequence[BudgetRequest], rho: float, share: float | None = None
    ) -> None:
        total = sum(weight for _, statistic, weight in requests if statistic != TRAINING)
        trains = any(statistic == TRAINING for _, statistic, _ in requests)
        if not trains:
            share = 0
        elif not share:
            share = TRAINING_SHARE if total else 1
        if total and share == 1:
            step, statistic, _ = requests[0]
            raise ValueError(f"training's share=1 leaves {step} nothing for its {statistic}")
        self._shares: dict[tuple[str, str], deque[float]] = defaultdict(deque)
        for step, statistic, weight in requests:
            own = share if statistic == TRAINING else (1 - share) * weight / total
            self._shares[step, statistic].append(rho * own)

    def allocation(self, step: str, statistic: str, weight: float) -> float:
        shares = self._shares[step, statistic]
        if not shares:
            raise BudgetExceeded(
                f"{step} asks for {statistic} more often than when the budget was split. Under "
                f"DP a step's statistics must not depend on the totals. Fit it on its own."
            )
        return shares.popleft()


def spent_in(fit: FitRecord) -> float:
    return sum(entry.rho or 0.0 for entry in fit.disclosures)


def charged(accounts: Accounts, entries: Sequence[Disclosure]) -> Accounts:
    rho = sum(entry.rho or 0.0 for entry in entries)
    pins = _samples(entries)
    return {replace(a, spent=a.spent + rho, pinned=a.pinned or pins) for a in accounts}


def epsilon_of_fit(mechanism: Mechanism, fit: FitRecord) -> float | None:
    if isinstance(mechanism, NoisyMechanism) and _samples(fit.disclosures):
        return epsilon_for(spent_in(fit), mechanism.delta, mechanism.order)
    return mechanism.epsilon_of(spent_in(fit))


def epsilon_of_clients(mechanism: Mechanism, accounts: Accounts) -> float | None:
    """The largest ε that any client's record shows."""
    if not isinstance(mechanism, NoisyMechanism):
        return mechanism.epsilon_of(max(account.spent for account in accounts))
    return max(
        epsilon_for(a.spent, mechanism.delta, a.order)
        if a.pinned
        else mechanism.epsilon_of(a.spent)
        for a in accounts
    )


def _samples(entries: Sequence[Disclosure]) -> bool:
    """Whether any cost holds at some orders only, since it is below its noise's own ρ."""
    return any(e.noise_multiplier and e.rho != 0.5 / e.noise_multiplier**2 for e in entries)


def whole_and_left(
    dp: NoisyMechanism, accounts: Accounts, pins: bool = False
) -> tuple[float, float]:
    """The budget is a little smaller at one Rényi order, so also for a fit that `pins` one."""
    caps = {a: a.cap if a.order and (pins or a.pinned) else dp.rho for a in accounts}
    return min(caps.values()), min(left(account.spent, cap) for account, cap in caps.items())


def available(
    dp: NoisyMechanism, accounts: Accounts, share: float | None, used: float = 0, pins: bool = False
) -> float:
    """The ρ for a fit that has `used` some of its share before a restart."""
    whole, remaining = whole_and_left(dp, accounts, pins)
    wanted = remaining if share is None else share * whole - used
    negligible = dp.rho * _ROUNDING if used else 0
    if not remaining or wanted <= negligible:
        if not whole:
            raise BudgetExceeded(
                f"ε = {dp.epsilon:g} is too small for the Rényi order at which an earlier training "
                f"fixed a client's account. Raise epsilon."
            )
        cause = "the restart gets no refund" if used else "earlier fits spent the budget"
        raise BudgetExceeded(
            f"nothing is left of ε = {dp.epsilon:g} for this fit: {cause}. Give each fit a "
            f"budget_share, or fit all the steps as one Pipeline."
        )
    unspent = dp.left(max(account.spent for account in accounts))
    if wanted > unspent + dp.rho * _ROUNDING:
        raise BudgetExceeded(
            f"budget_share={share:g} is more than the {unspent / dp.rho:.6g} that is left"
        )
    return min(wanted, remaining)


def check_options(weighted: bool, share: Any) -> None:
    if share is not None and (
        isinstance(share, bool) or not isinstance(share, Real) or not 0 < float(share) <= 1
    ):
        raise ValueError(f"budget_share must be above 0 and at most 1, not {share!r}")
    if weighted:
        raise ValueError(
            "differential privacy cannot take sample_weight: nothing bounds a weight, so nothing "
            "bounds one row's effect. Fit without weights."
        )


def learns(recipe: Any) -> bool:
    """Whether any step may need a statistic."""
    steps = (s for s in steps_in(recipe) if not declaration_of(s).parts)
    return any(get_tags(step).requires_fit for step in steps)
