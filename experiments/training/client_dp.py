"""Client-level DP for one round's sum: clipping, rounding under a bound on the norm, and noise.

Clients add the noise in shares, as in Kairouz, Liu and Steinke (2021). As a baseline, a trusted
server adds it instead, as in McMahan et al. (2018).
"""

import math
import os
from collections.abc import Mapping, MutableMapping
from fractions import Fraction

import numpy as np

from privacy import Block, DifferentialPrivacy, Mechanism, Session, Total, Vector
from privacy.noise.budget import charge
from privacy.noise.gaussian import discrete_gaussian

from .compression import DEVIATIONS, FULL_BITS, Plan, Rotation, Rounding

# Far above the rounding error of a norm that is worked out in floats.
_SAFETY = 1 + 1e-9


def covers(approach: str) -> bool:
    """Whether a client's rows reach the others through training alone.

    Federated preprocessing protects a row at most, even under DP.
    """
    return approach in ("none", "transfer", "local")


def clipped(update: np.ndarray, clip: float) -> np.ndarray:
    """An update with no finite norm counts as zero, since an error would leave without noise."""
    with np.errstate(over="ignore"):
        norm = float(np.linalg.norm(update))
    if not math.isfinite(norm):
        return np.zeros_like(update)
    return update * (clip / max(norm, clip))


def norm_after_rounding(norm: float, length: int) -> float:
    """A bound that stochastic rounding keeps with a chance of at least 1 − e^−½, or 39%."""
    return math.sqrt(norm**2 + length / 4 + norm + math.sqrt(length) / 2)


class ConditionalRounding(Rounding):
    """Rounds again until the norm is at most `bound`, which is then the sensitivity."""

    def __init__(self, bound: float) -> None:
        self._bound = bound

    def encode(self, update: np.ndarray, plan: Plan, rng: np.random.Generator) -> np.ndarray:
        while True:
            integers = super().encode(update, plan, rng)
            if np.linalg.norm(integers) * _SAFETY <= self._bound:
                return integers


class DistributedNoise:
    """Sums of `length` values that each cost `rho`. The mechanism adds the noise, and charges."""

    def __init__(
        self,
        dp: DifferentialPrivacy,
        rho: float,
        clip: float,
        length: int,
        bits: int,
        n_clients: int,
    ) -> None:
        self.mechanism: Mechanism = dp
        self._dp, self._rho, self._clip, self._length = dp, rho, clip, length
        self._session = Session(b"", tuple(map(str, range(n_clients))), dp.quorum(n_clients))
        norm = self._largest_norm(bits)
        self.step = clip / norm
        self.block = self._block(norm, bits)
        self._compressor = Rotation(ConditionalRounding(norm_after_rounding(norm, length)))

    def encode(self, update: np.ndarray, plan: Plan, rng: np.random.Generator) -> Vector:
        integers = self._compressor.encode(clipped(update, self._clip), plan, rng)
        return Vector.of([self.block], [integers])

    def decode(
        self, total: Total, plan: Plan, records: Mapping[str, MutableMapping[str, bytes]]
    ) -> np.ndarray:
        return self._compressor.decode(total.values[0], plan)

    def _block(self, norm: float, bits: int) -> Block:
        sensitivity = norm_after_rounding(norm, self._length)
        return Block(self._length, bits, sensitivity, self._rho, compact=True)

    def _bits_needed(self, norm: float) -> float:
        """For the total of updates that are `norm` steps long, and all point the same way."""
        n_clients = len(self._session.clients)
        signal = n_clients * norm / math.sqrt(self._length)
        rounding = math.sqrt(n_clients) / 2
        noise = self._dp.noise(self._block(norm, FULL_BITS), self._session)
        return 1 + math.log2(DEVIATIONS * math.hypot(signal, rounding, noise))

    def _largest_norm(self, bits: int) -> float:
        """The most steps that the clip can span. The more, the less rounding adds to the norm."""
        # Below this, more of the noise would be there to hide the rounding than the update.
        low, high = math.sqrt(self._length) / 2, 2.0**bits * math.sqrt(self._length)
        least = math.ceil(self._bits_needed(low))
        if least > FULL_BITS:
            raise ValueError(
                f"the noise needs {least} bits, and {FULL_BITS} is the most. Raise epsilon, or "
                f"lower training.rounds."
            )
        if bits < least:
            raise ValueError(
                f"training.bits = {bits} leaves no room for the noise on {self._length:,} values "
                f"from {len(self._session.clients):,} clients. Set it to at least {least}."
            )
        while high > 1.001 * low:
            middle = math.sqrt(low * high)
            if self._bits_needed(middle) <= bits:
                low = middle
            else:
                high = middle
        return low


class CentralNoise:
    """The same sums if the server is trusted: it sees the exact total, and adds the noise."""

    def __init__(
        self, dp: DifferentialPrivacy, rho: float, clip: float, length: int, n_clients: int
    ) -> None:
        self.mechanism = dp.over
        self._budget, self._rho, self._clip = dp.rho, Fraction(rho), clip
        # The grid is so fine that a discrete Gaussian on it is as good as a continuous one.
        norm = 2 ** (FULL_BITS - 2) // n_clients
        self.step = clip / norm * _SAFETY
        self.block = Block(length, FULL_BITS)
        self._variance = max(norm**2 / (2 * self._rho), Fraction(1))

    def encode(self, update: np.ndarray, plan: Plan, rng: np.random.Generator) -> Vector:
        # Rounding towards zero never lengthens a vector.
        integers = np.trunc(clipped(update, self._clip) / self.step).astype(np.int64)
        return Vector.of([self.block], [integers])

    def decode(
        self, total: Total, plan: Plan, records: Mapping[str, MutableMapping[str, bytes]]
    ) -> np.ndarray:
        for name in total.cohort:
            charge(records[name], self._rho, self._budget, name)
        noise = discrete_gaussian(self._variance, self.block.length, os.urandom)
        return (total.values[0] + noise).astype(np.float64) * self.step
