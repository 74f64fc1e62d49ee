"""The cost of a sum over a secret sample, and the one Rényi order that it pins."""

import json
import math
import os
from pathlib import Path

import dp_accounting
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from privacy import (
    Block,
    BudgetExceeded,
    DifferentialPrivacy,
    Plain,
    Refused,
    Request,
    Seat,
    Session,
    Vector,
)
from privacy.noise import budget
from privacy.noise.sampling import poisson_sample, sampled_cost

FIXTURES = Path(__file__).parents[2] / "fixtures"
DP = DifferentialPrivacy(1, over=Plain())


def spend(records, rho, rate=1.0, run=DP, policy=None):
    seat = Seat(Session(b"id", ("site",), 1), "site", records=records, policy=policy)
    blocks = (Block(1, 8, 1, rho, rate),)
    run.contributor(seat).contribute(Request(0, b"", blocks), Vector(blocks, b"\0"), b"")
    return json.loads(records[budget.RECORD])


@given(st.floats(0.7, 50), st.floats(1e-4, 1), st.integers(2, 64))
def test_the_cost_is_that_of_dp_accounting(multiplier, rate, order):
    event = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(multiplier))
    (theirs,) = dp_accounting.rdp.RdpAccountant([order]).compose(event).rdp
    ours = order * sampled_cost(0.5 / multiplier**2, rate, order)
    assert ours == pytest.approx(theirs, rel=1e-6, abs=1e-14)


@pytest.mark.parametrize("n_shares", [1, 3])
@pytest.mark.parametrize(("shift", "rate", "order"), [(1, 0.3, 22), (3, 0.02, 8), (2, 0.5, 2)])
def test_the_cost_bounds_sums_of_discrete_gaussians_both_ways(n_shares, shift, rate, order):
    share = np.exp(-(np.arange(-90, 91) ** 2) / 32)
    noise = share = share / share.sum()
    for _ in range(n_shares - 1):
        noise = np.convolve(noise, share, "same")
    without = np.log(noise[shift:])
    with_row = np.log((1 - rate) * noise[shift:] + rate * noise[:-shift])
    adding, removing = (
        logsumexp(order * p + (1 - order) * q) / (order - 1)
        for p, q in ((with_row, without), (without, with_row))
    )
    bound = order * sampled_cost(shift**2 / (32 * n_shares), rate, order)
    assert removing <= adding <= bound < 1.001 * adding


def test_rows_are_sampled_independently():
    """Each of the two checks raises a false alarm once in 1e7."""
    chosen = np.zeros(400_000, dtype=bool)
    chosen[poisson_sample(len(chosen), 0.1, os.urandom)] = True
    assert stats.binomtest(int(chosen.sum()), len(chosen), 0.1).pvalue > 1e-7
    assert stats.binomtest(int((chosen[::2] & chosen[1::2]).sum()), 200_000, 0.01).pvalue > 1e-7


def test_the_first_sampled_sum_pins_the_order_and_lowers_the_cap():
    assert DP.order == 22
    records = {}
    assert "order" not in spend(records, 0.01)
    assert spend(records, 0.01, 0.1)["order"] == 22
    assert DP.spent(records) == pytest.approx(0.01 + sampled_cost(0.01, 0.1, 22))
    cap = budget.rho_at(22, 1, 1e-6)
    assert budget.epsilon_for(cap, 1e-6, 22) <= 1 < budget.epsilon_for(DP.rho, 1e-6, 22)
    with pytest.raises(BudgetExceeded):
        spend(records, DP.rho - DP.spent(records))
    spend(records, cap - DP.spent(records))


def test_a_run_with_another_order_is_charged_and_capped_at_the_pinned_one():
    records = {budget.RECORD: (FIXTURES / "budget-v2.json").read_bytes()}
    looser = DifferentialPrivacy(8, over=Plain())
    assert looser.order < 22
    assert spend(records, 0.1, 0.1, looser)["order"] == 22
    assert looser.spent(records) == pytest.approx(3 / 256 + sampled_cost(0.1, 0.1, 22))
    with pytest.raises(BudgetExceeded):
        spend(records, budget.rho_at(22, 8, 1e-6), run=looser)


def test_a_sites_policy_sets_the_order():
    policy = DifferentialPrivacy(8, over=Plain())
    assert spend({}, 0.01, 0.1, policy=policy)["order"] == policy.order != DP.order


def test_a_spend_stored_without_an_order_counts_against_sampled_sums():
    records = {budget.RECORD: (FIXTURES / "budget-v1.json").read_bytes()}
    assert DP.rho - 3 / 256 < sampled_cost(0.02, 0.9, 22) < DP.rho
    with pytest.raises(BudgetExceeded):
        spend(records, 0.02, 0.9)
    assert spend({}, 0.02, 0.9)["version"] == 2


@pytest.mark.parametrize("rate", [0.0, -0.1, 1.5, math.nan])
def test_a_rate_that_is_no_chance_is_refused(rate):
    with pytest.raises(Refused, match="sampling_rate"):
        spend({}, 0.01, rate)
