"""How much noise a block gets, what that costs, and how a client adds its share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import groupby

import numpy as np

from privacy.errors import Refused
from privacy.noise.gaussian import MAX_VARIANCE, RandomBytes, discrete_gaussian
from privacy.noise.sampling import sampled_cost
from privacy.vector import Block, Vector

# Narrower discrete Gaussians do not add up to one, and are nearly always 0 below σ = 0.3.
MIN_SIGMA = 4
# Noise is sub-Gaussian, so it passes this many σ with probability under 2**-100.
_TAIL_SIGMAS = 12
# Far above the rounding error of a cost that is worked out in floats.
_SAFETY = 1 + 1e-9


@dataclass(frozen=True)
class NoisePlan:
    """Each client multiplies `block` by 256**`shift`, and adds noise of `variance`, in `wide`."""

    block: Block
    wide: Block
    shift: int
    variance: Fraction
    cost: Fraction

    def deviation(self, n_clients: int) -> float:
        """The standard deviation of a total of `n_clients`, in the block's own units."""
        return math.ldexp(math.sqrt(n_clients * self.variance), -8 * self.shift)

    def cost_at(self, order: int | None) -> Fraction:
        """The cost with its credit for sampling, which holds at that Rényi order alone."""
        if order is None or self.block.sampling_rate == 1:
            return self.cost
        return Fraction(sampled_cost(float(self.cost), self.block.sampling_rate, order))

    def rescale(self, total: np.ndarray) -> np.ndarray:
        if total.dtype == object:
            return (total / 256**self.shift).astype(float)
        return total / 256.0**self.shift


@lru_cache(maxsize=4096)
def plan_noise(block: Block, n_shares: int, n_clients: int) -> NoisePlan:
    """The plan by which any `n_shares` of `n_clients` shares of noise give the block its ρ."""
    sensitivity = _positive("sensitivity", block.sensitivity)
    rho = _positive("rho", block.rho)
    if _positive("sampling_rate", block.sampling_rate) > 1:
        raise Refused("a block's `sampling_rate` must be at most 1")
    variance = sensitivity**2 / (2 * rho * n_shares)
    if not Fraction(1, MAX_VARIANCE) <= variance <= MAX_VARIANCE:
        raise Refused("a block's sensitivity and rho ask for noise beyond 2**±400; rescale it")
    if block.compact:
        return _compact_plan(block, sensitivity, rho, n_shares)
    shift = 0
    while variance < MIN_SIGMA**2:
        variance *= 256**2
        shift += 1

    # A sum of n discrete Gaussians is not quite one. Kairouz, Liu and Steinke (2021) bound the
    # extra ρ per slot by 10 Σ exp(−2π²σ²k / (k+1)) over k < n; at σ ≥ 4 a term is under 2**-227.
    correction = Fraction(10 * (n_shares - 1) * block.length, 2**227)
    cost = (sensitivity * 256**shift) ** 2 / (2 * n_shares * variance) + correction

    tail = _TAIL_SIGMAS * (math.isqrt(math.ceil(n_clients * variance)) + 1)
    bits = max(block.bits + 8 * shift, tail.bit_length() + 1) + 1
    if block.bits % 8 == 0:
        bits += -bits % 8
    return NoisePlan(block, Block(block.length, bits), shift, variance, cost)


def _compact_plan(block: Block, sensitivity: Fraction, rho: Fraction, n_shares: int) -> NoisePlan:
    """Noise on the block's own integers, which wraps with them.

    Reducing a noisy sum modulo 2**bits is post-processing, so it costs nothing. But shares may be
    narrow here. By Kairouz, Liu and Steinke (2021), their sum is ε²/2-zCDP for
    ε = Δ / (σ √n) + τ √length, where τ = 10 Σ exp(−2π²σ²k / (k+1)) over 0 < k < n.
    """
    if block.sampling_rate < 1:
        raise Refused("a compact block earns no credit for sampling; leave `sampling_rate` at 1")
    k = np.arange(1, n_shares)

    def cost_of(sigma: float) -> float:
        tau = 10 * np.exp(-2 * math.pi**2 * sigma**2 * k / (k + 1)).sum()
        epsilon = float(sensitivity) / (sigma * math.sqrt(n_shares)) + tau * math.sqrt(block.length)
        return float(epsilon**2 / 2 * _SAFETY)

    # The sampler needs σ ≥ 1. τ falls so fast that a few small steps make up for it.
    sigma = max(1.0, float(sensitivity) / math.sqrt(2 * rho * n_shares) * _SAFETY)
    while cost_of(sigma) > rho:
        sigma *= 1.001
    wide = Block(block.length, block.bits, compact=True)
    return NoisePlan(block, wide, 0, Fraction(sigma) ** 2, Fraction(cost_of(sigma)))


def perturb(vector: Vector, plans: Sequence[NoisePlan], random_bytes: RandomBytes) -> Vector:
    """One client's vector, scaled and with its share of noise, in the plans' wide blocks."""
    if any(block.compact or block.bits % 8 for block in vector.blocks):
        return _perturb_each(vector, plans, random_bytes)
    scaled, noises, start = [], [], 0
    # Neighbouring blocks that are treated alike take one call of the sampler.
    for (bits, wide_bits, shift, variance), run in groupby(
        plans, lambda plan: (plan.block.bits, plan.wide.bits, plan.shift, plan.variance)
    ):
        length = sum(plan.block.length for plan in run)
        stop = start + length * bits // 8
        scaled.append(_resize(vector.data[start:stop], bits // 8, shift, wide_bits // 8))
        noise = discrete_gaussian(variance, length, random_bytes)
        if noise.dtype == object:
            noises.append(Vector.of([Block(length, wide_bits)], [noise]).data)
        else:
            noises.append(_resize(noise.astype("<i8").tobytes(), 8, 0, wide_bits // 8))
        start = stop
    wide = Vector(tuple(plan.wide for plan in plans), b"".join(scaled))
    return wide.combine(plus=[b"".join(noises)])


def _perturb_each(vector: Vector, plans: Sequence[NoisePlan], random_bytes: RandomBytes) -> Vector:
    """The same for slots of any width, one block at a time."""
    noisy = []
    for plan, values in zip(plans, vector.integers(), strict=True):
        if plan.wide.bits > 64:
            values = values.astype(object)
        noise = discrete_gaussian(plan.variance, len(values), random_bytes)
        noisy.append(values * 256**plan.shift + noise)
    return Vector.of([plan.wide for plan in plans], noisy)


def _positive(name: str, value: object) -> Fraction:
    number = value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, int | float) or not 0 < number < math.inf:
        raise Refused(f"differential privacy needs a positive `{name}` on every block")
    return Fraction(number)


def _resize(data: bytes, width: int, shift: int, new_width: int) -> bytes:
    """Signed slots of `width` bytes, times 256**`shift`, in slots of `new_width` bytes."""
    slots = np.frombuffer(data, np.uint8).reshape(-1, width)
    resized = np.zeros((len(slots), max(new_width, shift + width)), np.uint8)
    resized[:, shift : shift + width] = slots
    # An arithmetic shift spreads the sign bit over a whole byte.
    resized[:, shift + width :] = (slots[:, -1:].view(np.int8) >> 7).view(np.uint8)
    return resized[:, :new_width].tobytes()
