"""Tests on the operating system's randomness each raise a false alarm less than once in 1e7."""

import json
import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from dp_accounting.pld import privacy_loss_distribution as pld
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from privacy import (
    Block,
    BudgetExceeded,
    DifferentialPrivacy,
    Masking,
    Plain,
    Refused,
    Request,
    Seat,
    Session,
    Simulation,
    Vector,
    from_config,
)
from privacy.noise import budget
from privacy.noise.distributed import plan_noise
from privacy.testing import _seeded_generators
from tests.shared_key import Paillier

STORED = (Path(__file__).parents[2] / "fixtures" / "budget-v1.json").read_bytes()


class TrustedSum(Plain):
    """Takes shares of noise like a secure sum, without a thousand clients' key agreements."""

    hides_inputs = True


def zeros(*blocks):
    return Vector(blocks, bytes(sum(block.nbytes for block in blocks)))


def noise_of(mechanism, n, length, **options):
    block = Block(length, 16, sensitivity=1, rho=mechanism.rho)
    total = Simulation(mechanism, n, **options).sum([zeros(block)] * n)
    return total.values[0], total.noise[0]


def has_deviation(values, deviation):
    low, high = stats.chi2.ppf([1e-8, 1 - 1e-8], len(values))
    return low < np.sum((values / deviation) ** 2) < high


def spend(mechanism, records, *rhos):
    client = mechanism.contributor(Seat(Session(b"id", ("site",), 1), "site", records=records))
    vector = zeros(*(Block(1, 8, 1, rho) for rho in rhos))
    return client.contribute(Request(0, b"", vector.blocks), vector, b"")


@pytest.mark.parametrize("epsilon", [0.1, 0.3, 1, 3, 10])
@pytest.mark.parametrize(("n_shares", "steps"), [(1, 1), (29, 4)])
def test_epsilon_is_just_above_the_pld_accountant(epsilon, n_shares, steps):
    dp = DifferentialPrivacy(epsilon)
    plan = plan_noise(Block(1, 32, 1, dp.rho / steps), n_shares, 30)
    loss = pld.from_discrete_gaussian_mechanism(
        math.sqrt(n_shares * plan.variance),
        sensitivity=256**plan.shift,
        value_discretization_interval=epsilon / 1000,
    )
    theirs = loss.self_compose(steps).get_epsilon_for_delta(1e-6)
    ours = dp.epsilon_of(float(steps * plan.cost))
    assert theirs <= ours <= 1.15 * theirs
    assert epsilon * (1 - 1e-9) <= ours <= epsilon


@given(st.floats(1e-4, 1e9), st.floats(1e-30, 0.5))
def test_the_most_that_a_client_honours_stays_within_epsilon(epsilon, delta):
    dp = DifferentialPrivacy(epsilon, delta)
    assert dp.epsilon_of(dp.rho * (1 + 2**-36)) <= epsilon
    assert dp.epsilon_of(dp.rho) == pytest.approx(epsilon, rel=1e-5)
    assert dp.rho + 2 * math.sqrt(-dp.rho * math.log(delta)) > epsilon
    assert dp.epsilon_of(0) == 0


@pytest.mark.parametrize("n", [2, 30, 1000])
def test_the_cost_covers_the_correction_for_summed_shares(n):
    plan = plan_noise(Block(7, 8, 4 * n, n / 2), n, n)
    assert plan.variance == 16
    tau = 10 * sum(math.exp(-2 * math.pi**2 * 16 * k / (k + 1)) for k in range(1, n))
    assert 7 * tau <= plan.cost - Fraction(n, 2) < 1e-60


@pytest.mark.parametrize(("n", "over"), [(3, Masking()), (30, Masking()), (1000, TrustedSum())])
def test_summed_noise_has_the_right_variance(n, over):
    dp = DifferentialPrivacy(10, over=over)
    values, noise = noise_of(dp, n, 4000 if n == 1000 else 20_000)
    assert noise == pytest.approx(math.sqrt(n / (n - 1) / (2 * dp.rho)))
    assert has_deviation(values, noise)
    assert not has_deviation(values, noise * 1.2)


def test_masking_needs_root_n_less_noise_than_plain():
    masked, _ = noise_of(DifferentialPrivacy(1), 30, 20_000)
    plain, noise = noise_of(DifferentialPrivacy(1, over=Plain()), 30, 20_000)
    assert has_deviation(plain, noise)
    assert plain.std() / masked.std() == pytest.approx(math.sqrt(29), rel=0.05)


def test_the_fewest_honest_clients_still_add_the_whole_noise():
    dp = DifferentialPrivacy(1, colluders=2, over=Masking(threshold=4))
    values, noise = noise_of(dp, 6, 20_000, dropouts={"client-0": 3})
    assert noise == pytest.approx(math.sqrt(5 / 2 / (2 * dp.rho)))
    assert has_deviation(values, noise)
    outnumbered = DifferentialPrivacy(1, colluders=9)
    assert noise_of(outnumbered, 3, 1)[1] == pytest.approx(math.sqrt(3 / (2 * dp.rho)))


def test_noise_is_independent_unseedable_and_on_a_grid():
    dp, rows = DifferentialPrivacy(1, over=Plain()), []
    block = Block(5000, 32, 1, dp.rho / 4)
    for _ in range(2):
        with _seeded_generators():
            run = Simulation(dp, 1)
            rows += [*run.sum([zeros(block, block)]).values, *run.sum([zeros(block)]).values]
    rows = np.array(rows)
    assert np.array_equal(rows, np.rint(rows))
    correlations = np.corrcoef(np.vstack([rows[:, 1:], rows[:, :-1]])) - np.eye(12)
    assert np.abs(correlations).max() < 7 / math.sqrt(5000)


@pytest.mark.parametrize("over", [Plain(), Masking(), Paillier()], ids=repr)
def test_totals_at_the_ends_of_their_range_survive_scale_and_noise(over):
    dp = DifferentialPrivacy(100, over=over)
    sizes = [(8, 1e-9), (8, 1e6), (24, 1), (56, 1), (64, 2.0**58), (64, 0.1), (256, 2**200)]
    blocks = [Block(3, bits, sensitivity, 1) for bits, sensitivity in sizes] + [Block(0, 8, 1, 1)]
    ends = [[-(2 ** (b.bits - 1)), -1, 2 ** (b.bits - 1) - 1][: b.length] for b in blocks]
    run = Simulation(dp, 2, rebuild=True)
    total = run.sum([Vector.of(blocks, [np.array(e, object) for e in ends]), zeros(*blocks)])
    for block, values, noise, expected in zip(blocks, total.values, total.noise, ends, strict=True):
        assert values.dtype == float
        assert noise == dp.noise(block, run.session)
        np.testing.assert_allclose(values, np.array(expected, float), rtol=1e-15, atol=7 * noise)


@given(st.floats(0.01, 50), st.floats(0.01, 0.99), st.lists(st.floats(1e-3, 1), min_size=1))
def test_what_is_left_can_be_spent_in_float_shares_and_then_nothing(epsilon, first, weights):
    dp, records = DifferentialPrivacy(epsilon, over=Plain()), {}
    spend(dp, records, dp.rho * first)
    left = dp.left(dp.spent(records))
    for weight in weights:
        spend(dp, records, *[left * weight / sum(weights) / 3] * 3)
    assert dp.left(dp.spent(records)) == 0
    assert dp.epsilon_of(dp.spent(records)) <= epsilon
    with pytest.raises(BudgetExceeded):
        spend(dp, records, 1e-30)


def test_overspending_is_refused_and_costs_nothing():
    dp, records = DifferentialPrivacy(1, over=Plain()), {}
    with pytest.raises(BudgetExceeded, match="site"):
        spend(dp, records, dp.rho / 2, dp.rho / 2 * (1 + 1e-9))
    assert records == {}


def test_the_spend_is_recorded_before_the_reply_and_never_refunded():
    class Failing(Plain):
        def contributor(self, seat):
            client = super().contributor(seat)
            client.contribute = lambda *_: 1 / 0
            return client

    dp, records = DifferentialPrivacy(1, over=Failing()), {}
    with pytest.raises(ZeroDivisionError):
        spend(dp, records, 0.01)
    assert dp.spent(records) == 0.01


def test_a_stored_spend_holds_under_other_settings():
    records = {"dp/spent": STORED}
    other = DifferentialPrivacy(1, 1e-7, colluders=0, over=TrustedSum())
    assert other.spent(records) == 3 / 256
    with pytest.raises(BudgetExceeded):
        spend(other, records, other.rho / 2)
    with pytest.raises(BudgetExceeded):
        spend(DifferentialPrivacy(0.1, over=Plain()), records, 1e-9)
    spend(other, records, 1 / 256)
    assert json.loads(records["dp/spent"]) == {"version": 1, "rho": "1/64"}


@pytest.mark.parametrize(
    "record",
    [b"", b"\xff", STORED[:-4], STORED.replace(b":1", b":2")]
    + [STORED.replace(b"3/256", rho) for rho in (b"-3/256", b"3/0", b"1e999999999", b"9" * 999)],
    ids=range(8),
)
def test_a_damaged_record_is_not_taken_for_a_fresh_budget(record):
    records = {budget.RECORD: record}
    with pytest.raises(Refused, match="damaged"):
        spend(DifferentialPrivacy(1, over=Plain()), records, 1e-3)
    assert records == {budget.RECORD: record}


@pytest.mark.parametrize("bad", [None, 0, -1, math.nan, math.inf, 1e-300, 10**400], ids=range(7))
def test_a_client_refuses_a_block_that_it_cannot_cost(bad):
    run = Simulation(DifferentialPrivacy(1, over=Plain()), 1)
    for block in (Block(1, 8, bad, 0.01), Block(1, 8, 1, bad)):
        with pytest.raises(Refused, match=r"sensitivity|rho"):
            run.party("client-0").contribute(Request(0, b"", (block,)), zeros(block), b"")
    assert run.seats["client-0"].records == {}


@pytest.mark.parametrize(
    ("option", "value"),
    [("epsilon", value) for value in (-1, 0, math.nan, math.inf, "1", True)]
    + [("delta", value) for value in (0, 1, None)]
    + [("bounds", value) for value in ((2, 1), (1, 1), (0, math.inf), (1,), "auto", 5, {0, 1})]
    + [("bounds", value) for value in ({"age": (9, 0)}, {1.5: (0, 1)}, (-1e308, 1e308))]
    + [("categories", value) for value in (["a"], {"c": "ab"}, {"c": []}, {"c": ["a", "a"]})]
    + [("target_bounds", {"y": (0, 1)}), ("target_classes", [[0]]), ("colluders", -1)]
    + [("over", Masking), ("over", DifferentialPrivacy(1))],
)
def test_a_bad_setting_is_named(option, value):
    with pytest.raises(ValueError, match=option):
        DifferentialPrivacy(**{"epsilon": 1, option: value})


def test_settings_survive_json_and_tell_an_index_from_a_name():
    def settings(**options):
        return DifferentialPrivacy(1, **options).settings()

    rich = settings(
        bounds={0: np.array([0, 1], np.float32), "age": "private"},
        categories={np.int64(1): ["1", 1, None, np.nan]},
        target_classes=np.arange(3),
        over=Paillier(),
    )
    assert json.loads(json.dumps(rich, allow_nan=False)) == rich
    assert settings(bounds={0: (0, 1)}) != settings(bounds={"0": (0, 1)})
    ordered = settings(bounds={0: (0, 1), "a": (0, 2)})
    assert ordered == settings(bounds={"a": [0.0, 2.0], 0: [0, 1]})


def test_a_config_gives_the_same_mechanism():
    table = {"mechanism": "dp", "epsilon": 1, "bounds": [0, 5], "over": "plain"}
    assert from_config(table) == DifferentialPrivacy(1.0, bounds=(0, 5), over=Plain())


def test_each_block_gets_its_own_noise():
    dp = DifferentialPrivacy(10, over=Plain())
    blocks = [Block(5000, 32, sensitivity, 0.1) for sensitivity in (10, 10, 20, 0.01, 10)]
    total = Simulation(dp, 1).sum([zeros(*blocks)])
    for block, values in zip(blocks, total.values, strict=True):
        assert has_deviation(values, block.sensitivity / math.sqrt(0.2))
