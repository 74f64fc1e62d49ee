"""Privacy amplification by sampling: a secret Poisson sample, and what a sum over it costs.

The cost is the Rényi divergence of the sampled Gaussian (Mironov, Talwar and Zhang, 2019). It also
bounds a sum of discrete Gaussians. Their formula for a whole order expands binomially, and needs
only that the noise's own divergence at each order k is at most k·ρ. Their Theorem 5, that adding a
row is the worse direction, needs only noise that is symmetric about an integer.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import gammaln, logsumexp

from privacy.noise.gaussian import RandomBytes

# Far above the rounding error of `sampled_cost`.
_SAFETY = 1 + 1e-9


def poisson_sample(n_rows: int, rate: float, random_bytes: RandomBytes) -> np.ndarray:
    """The positions of rows that are each chosen independently, with a chance of at most `rate`."""
    if rate >= 1:
        return np.arange(n_rows)
    return np.flatnonzero(np.frombuffer(random_bytes(4 * n_rows), "<u4") < int(rate * 2**32))


@lru_cache(maxsize=1024)
def sampled_cost(rho: float, rate: float, order: int) -> float:
    """The divergence at `order`, divided by it, of a `rho`-zCDP sum over a sample at `rate`.

    It adds up with costs in zCDP, but the total then holds at this order alone.
    """
    if rate >= 1:
        return rho
    k = np.arange(2.0, order + 1)
    choices = gammaln(order + 1) - gammaln(k + 1) - gammaln(order - k + 1)
    chances = choices + k * math.log(rate) + (order - k) * math.log1p(-rate)
    # The chances add up to 1, so only the excess over it is summed, which keeps small costs exact.
    exponents = k * (k - 1) * rho
    excess = logsumexp(chances + exponents + np.log(-np.expm1(-exponents)))
    return float(np.logaddexp(0, excess)) / (order * (order - 1)) * _SAFETY
