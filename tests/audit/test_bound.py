"""The statistics of an audit, on samples whose true ε is known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, binomtest

from fedps.audit.bound import least_rate, log_ratio, lower_bound


def samples(absent, present):
    return tuple(pd.DataFrame(values).add_prefix("s") for values in (absent, present))


@given(st.integers(1, 3000), st.floats(0, 1), st.floats(0, 1), st.sampled_from([0, 1e-6, 0.2]))
def test_the_bound_comes_from_exact_binomial_intervals(trials, first, second, delta):
    often, seldom = round(first * trials), round(second * trials)
    low, high = (binomtest(count, trials).proportion_ci(0.99) for count in (often, seldom))
    expected = max(low.low - delta, 0) / high.high
    assert np.exp(log_ratio(often, seldom, trials, delta, 0.99)) == pytest.approx(expected, 1e-6)


@pytest.mark.parametrize("rate", [0.001, 0.3, 0.97])
def test_a_limit_is_too_high_no_more_often_than_its_risk(rate):
    counts = np.arange(201)
    assert binom.pmf(counts, 200, rate)[least_rate(counts, 200, 1e-7) > rate].sum() <= 1e-7


@pytest.mark.parametrize("direction", [1, -1])
def test_it_comes_close_to_the_epsilon_of_laplace_noise_from_below(direction):
    noise = np.random.default_rng(0).laplace(size=(2, 20_000))
    finding = lower_bound(samples(noise[0], noise[1] + direction), 0, 1 - 1e-6)
    assert 0.8 < finding.epsilon <= 1


def test_a_rare_leak_counts_only_beyond_delta():
    """A tenth of the runs give the row away, which (0, 0.1)-DP allows."""
    leaks = np.random.default_rng(0).random(4000) < 0.1
    for pair in (samples(leaks * 0, leaks * 1), samples(leaks * 1, leaks * 0)):
        assert lower_bound(pair, 1e-6, 0.99).epsilon > 3
        assert lower_bound(pair, 0.1, 0.99).epsilon == 0


def test_the_runs_that_choose_the_test_do_not_count():
    absent, present = np.zeros((2, 400))
    present[:100] = 1
    finding = lower_bound(samples(absent, present), 0, 0.99)
    assert (finding.counts, finding.trials, finding.epsilon) == ((0, 0), 300, 0)


def test_choosing_among_many_useless_statistics_raises_no_alarm():
    noise = np.random.default_rng(0).normal(size=(2, 200, 300))
    assert lower_bound(samples(*noise), 0, 0.99).epsilon == 0
