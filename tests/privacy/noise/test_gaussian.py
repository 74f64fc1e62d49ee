import math
import random
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from privacy.noise import gaussian
from privacy.noise.gaussian import discrete_gaussian


def seeded(seed=0):
    return random.Random(seed).randbytes


def fit_p_value(samples, variance):
    """Chi-squared against the exact probabilities, with the tails pooled."""
    edge = int(4 * math.sqrt(variance))
    support = np.arange(-10 * edge, 10 * edge + 1)
    weights = np.exp(-(support**2) / (2 * float(variance)))
    expected = np.bincount(support.clip(-edge, edge) + edge, weights / weights.sum())
    observed = np.bincount(samples.clip(-edge, edge) + edge, minlength=len(expected))
    return stats.chisquare(observed, expected * len(samples)).pvalue


@pytest.mark.parametrize("variance", [Fraction(1), Fraction(16), Fraction(1001, 7)])
def test_samples_fit_the_exact_probabilities(variance):
    samples = discrete_gaussian(variance, 1_000_000, seeded())
    assert fit_p_value(samples, variance) > 1e-3
    assert fit_p_value(samples, variance * Fraction(102, 100)) < 1e-6


def test_a_rounded_continuous_gaussian_would_fail_the_fit():
    samples = np.rint(np.random.default_rng(0).normal(size=1_000_000)).astype(int)
    assert fit_p_value(samples, Fraction(1)) < 1e-6


@pytest.mark.parametrize("log_sigma", [23, 24, 50, 55, 56, 64, 400])
def test_wide_noise_is_normal_down_to_its_last_bits(log_sigma):
    samples = discrete_gaussian(Fraction(4**log_sigma), 30_000, seeded(log_sigma))
    assert stats.kstest(samples.astype(float) / 2.0**log_sigma, "norm").pvalue > 1e-4
    assert stats.chisquare(np.bincount((samples % 64).astype(int))).pvalue > 1e-4


@pytest.mark.parametrize("variance", [Fraction(16), Fraction(4**50, 3), Fraction(4**70)])
def test_float_screening_changes_no_decision(variance, monkeypatch):
    width = math.isqrt(2 * math.ceil(variance))
    screened = gaussian._accepted(variance, width, 3000, seeded())
    monkeypatch.setattr(gaussian, "_MARGIN", math.inf)
    assert gaussian._accepted(variance, width, 3000, seeded()).tolist() == screened.tolist()


@pytest.mark.parametrize(("band", "gamma"), [(0, Fraction(1, 3)), (2, Fraction(5)), (20, 200)])
def test_a_near_tie_is_decided_by_as_many_bits_as_it_takes(band, gamma):
    gamma = Fraction(gamma)
    with localcontext(prec=200):
        chance = (-Decimal(gamma.numerator) / gamma.denominator).exp() * 2**band
        digits = int(chance * 2**400)
    for real, expected in ((digits - 1, True), (digits + 1, False)):
        stream = iter(real.to_bytes(50)[2:])
        decision = gaussian._is_below(
            real >> 384, band, gamma, lambda n, stream=stream: bytes(next(stream) for _ in range(n))
        )
        assert decision is expected


def test_the_tail_is_not_cut_off():
    """The rarest coins and the smallest real give a value beyond every band that floats screen."""
    script = iter([bytes(4), bytes(4), b"\1", b"\1", b"\0"])
    values = gaussian._accepted(Fraction(16), 5, 1, lambda n: next(script, bytes(n)))
    assert values.tolist() == [17 * 5]


def test_a_uniform_draw_drops_the_words_that_would_bias_it():
    words = np.array([2**32 - 1, 2**32 - 2, 4], "<u4").tobytes()
    assert gaussian._uniform_below(3, 3, lambda n: words).tolist() == [2, 1]
