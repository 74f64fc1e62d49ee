"""Differential privacy over another mechanism: clients add noise, and keep their own budgets."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from fractions import Fraction
from typing import Any

from privacy.masking.aggregation import Masking
from privacy.mechanism import (
    Aggregator,
    Contributor,
    Exchange,
    Mechanism,
    Party,
    Request,
    Seat,
    Session,
    Total,
)
from privacy.noise.budget import rho_at
from privacy.noise.distributed import NoisePlan, perturb, plan_noise
from privacy.noise.noisy import DECLARATIONS, NoisyMechanism, account_of
from privacy.quorum import check_quorum
from privacy.vector import Block, Vector


@dataclass(frozen=True)
class DifferentialPrivacy(NoisyMechanism):
    """Differential privacy: clients add discrete Gaussian noise, and keep their own budgets.

    All that a client ever sends is (`epsilon`, `delta`)-DP for adding or removing one row.

    Each block of a sum declares its `sensitivity` and `rho`. Its `bits` must hold any client's
    value as a signed integer, since a value that wraps moves by more than the sensitivity. In a
    `compact` block the noise wraps with the values, so those may be of any size.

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
    colluders : int, default 1
        How many clients may tell the server their noise. The others' noise is enough.
    over : Mechanism, default Masking()
        The exact mechanism that adds the noisy vectors. If it shows each one to the server, every
        client adds the whole noise; otherwise a share, sized by its `fewest_honest`.

    Raises
    ------
    ValueError
        For a value that an option cannot take.

    Notes
    -----
    A fit's results differ from the exact ones in these ways, besides their noise:

    - A variance is never below its own error. So a rare indicator is not scaled up by a huge
      factor, and a constant column gets a small variance. Thin, distant tails can make it too
      small.
    - Quantiles are in order, and within the bounds. If one tied value fills most of the last range
      searched, the answer is the number there with the fewest digits. `quantile_method`, `sketch`
      and `search` have no effect.
    - Extremes mark the range that holds nearly all rows, so a few outliers may fall outside it. In
      a small table it widens towards the bounds, and for a column that looks constant it is the
      bounds.
    - The most frequent value has the largest noisy count. For a column that has only bounds, it is
      the largest tie, or else the median.
    - Missing indicators mark the columns with clearly more missing values than noise.
      `MissingIndicator(error_on_new=True)` and IterativeImputer mark all. No column is dropped as
      empty.
    - In TargetEncoder each row draws its own fold, so `shuffle`, `random_state` and stratification
      play no part. Categories are also shrunk as far as noise outweighs them.
    - The scores and p-values of feature selection allow for the noise. They are approximate, above
      all with several classes of very different sizes.
    - PCA and the regressions shrink correlations as far as noise explains them, so with few rows a
      regression tends to the noisy mean.
    - KMeans and IterativeImputer take a fixed number of steps, so `tol` and `skip_complete` have no
      effect. KMeans takes at most 6 from its start. Fewer sweeps leave more budget for each, so
      with under 100,000 rows, try `max_iter=2` for the imputer. Centres and imputed values stay
      within the bounds.

    Selectors and imputers take a column's type from the declarations. The first line that applies
    decides:

    - A list of categories makes it `float64` if they are numbers, and otherwise `object`. Numbers
      also bound the column.
    - With a `bounds` dict, the columns in it are `float64`, and the others `object`.
    - With a `categories` dict, the columns in it are `object`, and the others `float64`.
    - Otherwise a noisy vote of the cells decides, for one round and 2% of the fit's budget.

    Only text and numbers can be categories. Each column gets 4,096 bytes of private names,
    commonest first. If noise hides all of a column's private categories or bounds, the fit warns
    and goes on. The budget is split as if categories were equally common, so a `drop` list may be
    refused together with `max_categories` or a fractional `min_frequency`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.preprocessing import StandardScaler
    >>> import fedps
    >>> parts = [np.full((5000, 1), age) for age in (30.0, 40.0, 50.0)]
    >>> fed = fedps.Federation(parts, privacy=fedps.DifferentialPrivacy(1.0, bounds=(0, 100)))
    >>> round(fed.fit(StandardScaler()).mean_[0])
    40
    """

    _: KW_ONLY
    colluders: int = 1
    over: Mechanism = field(default_factory=Masking)

    def __post_init__(self) -> None:
        if type(self.colluders) is not int or self.colluders < 0:
            raise ValueError(f"colluders must be an int of at least 0, not {self.colluders!r}")
        if not isinstance(self.over, Mechanism) or self.over.noisy:
            raise ValueError(f"over must be an exact mechanism like Masking(), not {self.over!r}")
        super().__post_init__()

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
        return self._plan([block], session)[0].deviation(len(session.clients))

    @property
    def credits_sampling(self) -> bool:  # type: ignore[override]
        # A tiny ε needs a Rényi order beyond those at which a sampled sum can be costed.
        return rho_at(self.order, self.epsilon, self.delta) > self.rho / 2

    @property
    def hides_inputs(self) -> bool:
        return self.over.hides_inputs

    @property
    def packs_bits(self) -> bool:
        return type(self) is DifferentialPrivacy and self.over.packs_bits

    @property
    def helpers(self) -> tuple[str, ...]:
        return self.over.helpers

    @property
    def carrier(self) -> Mechanism:
        return self.over

    def settings(self) -> dict[str, Any]:
        own = super().settings()
        agreed = ("mechanism", "epsilon", "delta", *DECLARATIONS, "colluders")
        return {**{key: own[key] for key in agreed}, "over": self.over.settings()}

    def admits(self, run: Mechanism) -> bool:
        # Bounds and categories are public, and the guarantee holds whatever they are.
        return (
            isinstance(run, DifferentialPrivacy)
            and run.rho <= self.rho
            and run.hides_inputs == self.hides_inputs
            and (run.colluders >= self.colluders or not run.hides_inputs)
            and self.over.admits(run.over)
        )

    def quorum(self, n_clients: int) -> int:
        return self.over.quorum(n_clients)

    def fewest_honest(self, session: Session, colluders: int) -> int:
        return max(1, self.over.fewest_honest(session, colluders)) if self.hides_inputs else 1

    def disclosures(self, session: Session) -> list[tuple[str, str]]:
        return self.over.disclosures(session)

    def check_active(self, n_clients: int, colluders: int = 0) -> None:
        self.over.check_active(n_clients, max(colluders, self.colluders))

    def contributor(self, seat: Seat) -> Contributor:
        check_quorum(self, seat.session)
        return _NoisyContributor(seat, self)

    def aggregator(self, session: Session, introductions: Mapping[str, bytes]) -> Aggregator:
        self._warn_of_extra_noise(session)
        return _NoisyAggregator(session, introductions, self)

    def helper(self, seat: Seat) -> Party:
        return self.over.helper(seat)

    def _plan(self, blocks: Sequence[Block], session: Session) -> list[NoisePlan]:
        n_shares = self.fewest_honest(session, self.colluders)
        return [plan_noise(block, n_shares, len(session.clients)) for block in blocks]

    def _cost(self, seat: Seat, blocks: Sequence[Block]) -> Fraction:
        order = account_of(self, seat).order
        return sum((plan.cost_at(order) for plan in self._plan(blocks, seat.session)), Fraction(0))

    def _warn_of_extra_noise(self, session: Session) -> None:
        fewest = self.fewest_honest(session, self.colluders)
        usual = super().fewest_honest(session, self.colluders)
        if fewest < usual:
            warnings.warn(
                f"over {self.over!r}, the server and colluders={self.colluders} may isolate a sum "
                f"with only {fewest} of the {usual} honest clients. To keep ε = {self.epsilon:g} "
                f"true, the noise is {math.sqrt(usual / fewest):.3g} times as large. For less "
                f"noise, lower `colluders` or strengthen `over`: under Masking, raise "
                f"`neighbours`, `threshold` or `share_threshold`.",
                stacklevel=3,
            )


def _widened(request: Request, plans: Sequence[NoisePlan]) -> Request:
    return replace(request, blocks=tuple(plan.wide for plan in plans))


class _NoisyContributor(Contributor):
    def __init__(self, seat: Seat, mechanism: DifferentialPrivacy) -> None:
        super().__init__(seat)
        self._mechanism = mechanism
        self._inner = mechanism.over.contributor(seat)

    def introduce(self) -> bytes:
        return self._inner.introduce()

    def respond(self, message: bytes) -> bytes:
        return self._inner.respond(message)

    def contribute(self, request: Request, vector: Vector, message: bytes) -> bytes:
        if vector.blocks != request.blocks:
            raise ValueError("the vector does not have the blocks of the request")
        plans = self._mechanism._plan(request.blocks, self.seat.session)
        cost = self._mechanism._cost(self.seat, request.blocks)
        sampled = any(block.sampling_rate < 1 for block in request.blocks)
        self._mechanism.charge(self.seat, cost, sampled)
        noisy = perturb(vector, plans, os.urandom)
        return self._inner.contribute(_widened(request, plans), noisy, message)


class _NoisyAggregator(Aggregator):
    def __init__(
        self, session: Session, introductions: Mapping[str, bytes], mechanism: DifferentialPrivacy
    ) -> None:
        super().__init__(session, introductions)
        self._mechanism = mechanism
        self._inner = mechanism.over.aggregator(session, introductions)

    def sum(self, request: Request) -> Exchange[Total]:
        plans = self._mechanism._plan(request.blocks, self.session)
        total = yield from self._inner.sum(_widened(request, plans))
        self.cohort = total.cohort
        return Total(
            [plan.rescale(values) for plan, values in zip(plans, total.values, strict=True)],
            total.cohort,
            [plan.deviation(len(total.cohort)) for plan in plans],
        )
