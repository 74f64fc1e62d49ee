"""Compressed means, a researcher's own compressor, and the checker."""

import re
import runpy
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedps_experiments
from fedps_experiments.config import Training
from fedps_experiments.training.averaging import Averager, build_averager
from fedps_experiments.training.compression import Plan, Rotation, Rounding
from fedps_experiments.training.compressor_checks import check_compressor
from fedps_experiments.training.fedavg import Examples, FedAvg
from fedps_experiments.training.parties import Parties
from privacy import Plain
from tests.experiments.support import results

GUIDE = (Path(__file__).parents[3] / "docs/algorithms.md").read_text("utf-8")
BATCHES = [1, 5, 2]
UPDATES = np.random.default_rng(0).normal(0, 0.01, (3, 400)).astype(np.float32)
MEAN = np.average(UPDATES, axis=0, weights=BATCHES)


def averager(mechanism="plain", **keys):
    table = {"mechanism": mechanism} if isinstance(mechanism, str) else mechanism
    return build_averager(Training(privacy=table, **keys), BATCHES, Parties(3), seed=0)


def rounds(averaging, *scales, first=1):
    """A round of UPDATES at each scale."""
    return [
        averaging.means({i: [scale * row] for i, row in enumerate(UPDATES)}, range(3), number)
        for number, scale in enumerate(scales, first)
    ]


def error(estimate, truth):
    return np.linalg.norm(estimate - truth) / np.linalg.norm(truth)


def example(with_text):
    blocks = re.findall(r"^```\w+\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)
    (block,) = (block for block in blocks if with_text in block)
    return block


def test_32_bits_add_fixed_point_numbers_in_every_round():
    pairs = zip(UPDATES.astype(float), BATCHES, strict=True)
    expected = sum(np.rint(row * (2**23 * batches / 8)) for row, batches in pairs) / 2**23
    for means in rounds(averager(bits=32), 1, 1):
        assert means.values[0].tolist() == expected.tolist()
        assert means.bytes_up == 3 * (1600 + 4)


@pytest.mark.parametrize(("bits", "most"), [(4, 0.5), (5, 0.25), (8, 0.03), (16, 0.002)])
def test_later_rounds_send_their_bits_and_stay_near_the_mean(bits, most):
    first, second = rounds(averager(bits=bits), 1, 1)
    assert (first.bytes_up, second.bytes_up) == (3 * (1600 + 4), 3 * (50 * bits + 4))
    assert second.bytes_down == 3 * 8
    assert most / 3 < error(second.values[0], MEAN) < most


@pytest.mark.parametrize(
    "table",
    ["masking", {"threshold": 2}, "committee", {"mechanism": "paillier", "key_bits": 2048}],
    ids=["masking", "threshold", "committee", "paillier"],
)
def test_the_mechanism_does_not_change_a_compressed_mean(table):
    own, plain = (rounds(averager(each, bits=5), 1, 1)[1] for each in (table, "plain"))
    assert own.values[0].tolist() == plain.values[0].tolist()


def test_clients_values_may_wrap_if_their_total_does_not():
    averaging = build_averager(Training(bits=8), [1, 1], Parties(2), seed=0)
    sent = {0: [UPDATES[0] + 100 * UPDATES[1]], 1: [UPDATES[0] - 100 * UPDATES[1]]}
    averaging.means(sent, range(2), 1)
    assert error(averaging.means(sent, range(2), 2).values[0], UPDATES[0]) < 0.03


def test_a_round_after_a_total_of_zero_has_32_bits():
    sent = [means.bytes_up // 3 - 4 for means in rounds(averager(bits=8), 1, 0, 1, 1)]
    assert sent == [1600, 400, 1600, 400]


def test_16_bits_hold_a_total_ten_times_the_last():
    assert error(rounds(averager(bits=16), 1, 10)[1].values[0], 10 * MEAN) < 0.001


def test_each_vector_has_its_own_step_and_a_short_one_stays_exact():
    averaging = averager({"mechanism": "plain", "threshold": 2}, bits=8)
    sent = {i: [UPDATES[i], 1000 * UPDATES[i, :90], np.array([0.5])] for i in (0, 1)}
    averaging.means(sent, range(3), 1)
    means = averaging.means(sent, range(3), 2)
    mean = np.average(UPDATES[:2], axis=0, weights=BATCHES[:2])
    assert error(means.values[0], mean) < 0.03
    assert error(means.values[1], 1000 * mean[:90]) < 0.03
    assert (means.values[2].tolist(), means.counted, means.share) == ([0.5], {0, 1}, 0.75)


def test_clients_records_last_across_rounds_and_checkpoints():
    class Counting(Plain):
        def contributor(self, seat):
            seat.records["sessions"] = seat.records.get("sessions", b"") + b"."
            return super().contributor(seat)

    first, parties = Averager(Counting(), BATCHES), Parties(3)
    rounds(first, 1, 1)
    Averager(Counting(), BATCHES, parties).restore(first.state())
    assert parties.records["client-1"] == {"sessions": b"..."}


def test_a_stopped_training_resumes_exactly(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    parts = [Examples(rng.normal(size=(20, 9)).astype("f4"), np.arange(20) % 2) for _ in range(3)]

    def training():
        return FedAvg(parts, parts[0], 2, Training(model="logistic", rounds=4, bits=4), 0.1, 0)

    def stop_at_the_third(self, sent, asked, number):
        if number == 3:
            raise KeyboardInterrupt
        return means(self, sent, asked, number)

    whole, means = training().run(tmp_path / "whole"), Averager.means
    with monkeypatch.context() as patch:
        patch.setattr("fedps_experiments.training.fedavg._SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(Averager, "means", stop_at_the_third)
        with pytest.raises(KeyboardInterrupt):
            training().run(tmp_path / "stopped")
    assert list((tmp_path / "stopped").iterdir())
    resumed = training().run(tmp_path / "stopped")
    assert (resumed.parameters, resumed.train_bytes) == (whole.parameters, whole.train_bytes)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1, 70), st.integers(0, 99))
def test_rotating_and_rounding_errs_by_under_a_step_for_each_value(length, seed):
    rng, plan = np.random.default_rng(seed), Plan(length, 16, 0.01, 1, seed)
    update, compressor = rng.normal(size=length), Rotation(Rounding())
    decoded = compressor.decode(compressor.encode(update, plan, rng), plan)
    assert np.linalg.norm(decoded - update) < 0.01 * np.sqrt(length)


class Floor(Rounding):
    def encode(self, update, plan, rng):
        return np.floor(update / plan.step).astype(int)


class Shrinking(Rounding):
    def decode(self, total, plan):
        return 0.98 * super().decode(total, plan)


class Offset(Rounding):
    """Right only while every client answers."""

    def encode(self, update, plan, rng):
        return super().encode(update, plan, rng) + 1

    def decode(self, total, plan):
        return super().decode(total - plan.n_clients, plan)


class Majority(Rounding):
    def decode(self, total, plan):
        return np.sign(total) * plan.step


class Sparse(Rounding):
    def encode(self, update, plan, rng):
        return super().encode(update[update > 0], plan, rng)


class OwnSigns(Rounding):
    def encode(self, update, plan, rng):
        return super().encode(update * rng.choice([-1, 1], len(update)), plan, rng)


def test_the_built_in_compressor_passes_the_checker():
    small = {"length": 200, "n_clients": 3}
    coarse, fine = (check_compressor(Rotation(Rounding()), bits, **small) for bits in (4, 8))
    assert coarse / fine == pytest.approx(16, rel=0.05)


@pytest.mark.parametrize(
    ("compressor", "reason"),
    [
        (Rotation(Shrinking()), "biased"),
        (Rotation(OwnSigns()), "biased"),
        (Rotation(Offset()), "does not commute"),
        (Majority(), "does not commute"),
        (Sparse(), "different numbers"),
        (Rounding(), "do not fit in 8 bits"),
    ],
    ids=["shrinking", "own-signs", "offset", "majority", "sparse", "unrotated"],
)
def test_the_checker_catches_a_broken_compressor(compressor, reason):
    with pytest.raises(AssertionError, match=reason):
        check_compressor(compressor, n_clients=3)


def test_the_checker_allows_a_bias_only_on_request():
    with pytest.raises(AssertionError, match="allow_bias=True"):
        check_compressor(Floor(), 16, n_clients=3)
    assert check_compressor(Floor(), 16, n_clients=3, allow_bias=True) < 0.01


class Floats(Rounding):
    def encode(self, update, plan, rng):
        return update


@pytest.mark.parametrize(
    ("compressor", "reason"),
    [
        ("top_k", "module:Class"),
        ({"share": 1}, "module:Class"),
        ("no_such_module:Blocks", "PYTHONPATH"),
        ("pathlib:Path", "not a subclass"),
        ({"use": f"{__name__}:Floor", "share": 1}, "options"),
        (f"{__name__}:Floats", "flat array of integers"),
        (f"{__name__}:Sparse", "equally many"),
    ],
    ids=["name", "no-use", "module", "class", "option", "floats", "lengths"],
)
def test_a_bad_compressor_is_refused(compressor, reason):
    with pytest.raises(ValueError, match=reason):
        rounds(averager(bits=8, compressor=compressor), 1, 1)


@pytest.mark.slow
def test_the_guides_compressor_runs_in_a_sweep_and_is_plotted(tmp_path, monkeypatch):
    module = tmp_path / "my_compressor.py"
    module.write_text(example("class RandomBlocks"), "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_compressor", raising=False)
    assert check_compressor(runpy.run_path(str(module))["RandomBlocks"]()) == pytest.approx(1, 0.05)

    rows = fedps_experiments.run(tomllib.loads(example("my_compressor:")), tmp_path / "out", jobs=1)
    built_in, own = (run for _, run in rows.groupby("run", sort=False))
    assert own["bytes_up"].diff().iloc[-1] < 0.35 * built_in["bytes_up"].diff().iloc[-1]
    assert own["accuracy"].iloc[-1] > 0.7
    figure = fedps_experiments.plot(tmp_path / "out")["compression"]
    assert any("RandomBlocks" in text.get_text() for text in figure.legends[0].get_texts())


def test_a_sweep_of_bits_shows_in_the_upload(tmp_path):
    rows = results(tmp_path, sweep={"training.bits": [32, 4]})
    last_round = rows.groupby("training.bits")["bytes_up"].agg(lambda sent: sent.diff().iloc[-1])
    # Three clients send 35 parameters, and their numbers of batches.
    assert last_round.to_dict() == {4: 3 * (18 + 4), 32: 3 * (140 + 4)}
