"""Client-level DP: the norm that is paid for, the noise that is added, and the ε that is shown."""

import math
import re
from collections import Counter

import numpy as np
import pytest

from fedps_experiments.config import Training
from fedps_experiments.training.averaging import build_averager
from fedps_experiments.training.client_dp import DistributedNoise
from fedps_experiments.training.compression import Plan, Rotation, Rounding
from fedps_experiments.training.parties import Parties
from privacy import BudgetExceeded, Committee, DifferentialPrivacy, Session
from privacy.noise.distributed import plan_noise
from tests.experiments.support import results

DP = {"mechanism": "dp", "epsilon": 3, "over": "committee"}
NOISES = pytest.mark.parametrize("noise", ["distributed", "central"])


def averager(n_clients=4, **keys):
    training = Training(**{"privacy": DP, "unit": "client", "rounds": 2, "bits": 16} | keys)
    return build_averager(training, range(1, n_clients + 1), Parties(n_clients), seed=0)


def one_round(averaging, update, number=1):
    asked = averaging.asked(number)
    return averaging.means({client: [update] for client in asked}, asked, number)


def gaussian_epsilon(multiplier, rounds):
    """ε by dp-accounting, for Gaussian noise of `multiplier` times the sensitivity."""
    accounting = pytest.importorskip("dp_accounting")
    accountant = accounting.rdp.RdpAccountant(np.geomspace(1.1, 200, 2000))
    return accountant.compose(accounting.GaussianDpEvent(multiplier), rounds).get_epsilon(1e-6)


@NOISES
def test_epsilon_is_dp_accountings_for_the_noise_that_is_measured(noise):
    averaging = averager(noise=noise, bits=24, clip=0.5, privacy=DP | {"colluders": 0})
    for number in (1, 2):
        total = 4 * one_round(averaging, np.zeros(100_000), number).values[0]
        # The deviation is measured to 0.22%, so this bound is over 8 standard errors away.
        expected = gaussian_epsilon(total.std() / 0.5, number)
        assert averaging.epsilon() == pytest.approx(expected, rel=0.02)
    assert 2.999 < averaging.epsilon() <= 3


def test_epsilon_pays_for_the_rounded_norm_and_for_sums_of_narrow_shares():
    dp, n_clients, length = DifferentialPrivacy(20, over=Committee()), 1000, 400
    noise = DistributedNoise(dp, dp.rho, 1.0, length, 13, n_clients)
    plan = plan_noise(noise.block, n_clients - 1, n_clients)
    session = Session(b"", tuple(map(str, range(n_clients))), n_clients)
    assert dp.noise(noise.block, session) == plan.deviation(n_clients)

    # Theorem 1 of Kairouz, Liu and Steinke (2021), in steps, with β = e^-½ and one colluder.
    norm, variance = 1 / noise.step, float(plan.variance)
    rounded = math.sqrt(norm**2 + length / 4 + norm + math.sqrt(length) / 2)
    tau = 10 * sum(math.exp(-2 * math.pi**2 * variance * k / (k + 1)) for k in range(1, 999))
    honest = math.sqrt(999 * variance)
    claimed = dp.epsilon_of(float(plan.cost))
    assert claimed <= 20
    assert claimed == pytest.approx(gaussian_epsilon(1 / (rounded / honest + 20 * tau), 1), 1e-4)
    # An account that left out either would claim less.
    assert gaussian_epsilon(honest / rounded, 1) < 0.999 * claimed
    assert gaussian_epsilon(1 / (norm / honest + 20 * tau), 1) < 0.999 * claimed


def test_no_update_is_longer_than_the_sensitivity_once_it_is_rounded():
    dp, rng = DifferentialPrivacy(3), np.random.default_rng(0)
    noise = DistributedNoise(dp, dp.rho, 1.0, 100, 9, 4)
    plan = Plan(100, 9, noise.step, 4)
    updates = rng.normal(0, 50, (200, 100))
    sent = [noise.encode(update, plan, rng).integers()[0] for update in updates]
    assert np.linalg.norm(sent, axis=1).max() <= noise.block.sensitivity
    # Clipping and rounding alone would pass it.
    unit = updates / np.linalg.norm(updates, axis=1, keepdims=True)
    unchecked = [Rotation(Rounding()).encode(update, plan, rng) for update in unit]
    assert np.linalg.norm(unchecked, axis=1).max() > noise.block.sensitivity


@NOISES
def test_clients_weigh_the_same_and_their_vectors_are_clipped_as_one(noise):
    averaging = averager(2, noise=noise, bits=24, privacy=DP | {"epsilon": 1e7})
    sent = {0: [np.array([30.0, 0]), np.array([40.0])], 1: [np.array([0, 0.2]), np.zeros(1)]}
    first, second = averaging.means(sent, range(2), 1).values
    assert [*first, *second] == pytest.approx([0.3, 0.1, 0.4], abs=0.005)
    assert averaging.opening_bytes == 0


@NOISES
def test_the_noise_does_not_follow_the_seed(noise):
    first, second = (one_round(averager(noise=noise), np.zeros(50)).values[0] for _ in range(2))
    assert first.tolist() != second.tolist()


def test_the_upload_has_the_bits_that_are_set():
    wide, narrow = (one_round(averager(bits=bits), np.zeros(800)).bytes_up for bits in (16, 11))
    # The three members of the committee send a vector each, too.
    assert wide - narrow == (4 + 3) * 500


@NOISES
def test_a_client_pays_in_full_for_the_rounds_that_it_joins(noise):
    averaging = averager(8, noise=noise, rounds=5, client_share=0.25)
    joined, dp = Counter(), DifferentialPrivacy(3)
    for number in range(1, 6):
        joined.update(one_round(averaging, np.zeros(10), number).counted)
    spent = [dp.spent(averaging._records[f"client-{i}"]) / dp.rho for i in range(8)]
    most = max(joined.values())
    assert most < 5
    assert spent == pytest.approx([joined[i] / most for i in range(8)])


@NOISES
def test_a_resumed_training_remembers_what_is_spent(noise):
    first, resumed = averager(noise=noise), averager(noise=noise)
    one_round(first, np.zeros(10))
    resumed.restore(first.state())
    assert resumed.epsilon() == first.epsilon() > 0
    one_round(resumed, np.zeros(10), 2)
    with pytest.raises(BudgetExceeded):
        one_round(resumed, np.zeros(10), 3)


def test_too_few_bits_are_refused_and_the_least_are_named():
    with pytest.raises(ValueError, match="no room for the noise") as refusal:
        one_round(averager(bits=4), np.zeros(1000))
    least = int(re.search(r"at least (\d+)", str(refusal.value))[1])
    with pytest.raises(ValueError, match=f"at least {least}"):
        one_round(averager(bits=least - 1), np.zeros(1000))
    assert one_round(averager(bits=least), np.zeros(1000)).counted == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"privacy": {"mechanism": "masking"}}, 'needs the mechanism "dp"'),
        ({"compressor": "rotation"}, "Remove training.compressor"),
        ({"unit": "row"}, 'training.unit = "client"'),
        ({"unit": "row", "noise": "central", "privacy": {}}, 'needs training.unit = "client"'),
    ],
    ids=["exact", "compressor", "row", "central"],
)
def test_settings_that_would_not_protect_a_client_are_refused(keys, reason):
    with pytest.raises(ValueError, match=reason):
        averager(**keys)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_total_epsilon_is_empty_after_preprocessing_that_protects_only_rows(tmp_path):
    rows = results(
        tmp_path,
        approaches=["local", "federated"],
        steps=[{"use": "StandardScaler", "columns": "all"}],
        privacy={"mechanism": "dp", "epsilon": 10, "bounds": [0, 8]},
        training={"unit": "client", "bits": 16, "privacy": DP},
    )
    local, federated = (rows[rows["approach"] == name] for name in ("local", "federated"))
    assert set(rows["algorithm"]) == {"fedavg"}
    assert local["total_epsilon"].is_monotonic_increasing
    assert local["total_epsilon"].iloc[-1] == pytest.approx(3, 1e-3)
    assert federated["total_epsilon"].isna().all()
    assert federated["epsilon"].tolist() == pytest.approx([10] * 3, 1e-3)


@NOISES
@pytest.mark.parametrize(
    ("wild", "counts_as"),
    [(1e4, 1), (1e30, 1), (1e300, 0), (np.inf, 0), (np.nan, 0)],
    ids=["large", "huge", "overflowing", "infinite", "nan"],
)
def test_no_update_stops_a_round(noise, wild, counts_as):
    averaging = averager(2, noise=noise, bits=24, privacy=DP | {"epsilon": 1e7})
    sent = {0: [np.array([wild, 0])], 1: [np.array([0, 0.2])]}
    (mean,) = averaging.means(sent, range(2), 1).values
    assert mean == pytest.approx([counts_as / 2, 0.1], abs=0.005)
