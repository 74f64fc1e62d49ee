"""Slots of any width: their arithmetic, and their way through every mechanism."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privacy import (
    BFV,
    Block,
    Committee,
    DifferentialPrivacy,
    Masking,
    Paillier,
    Plain,
    Simulation,
    Vector,
)
from privacy.comparison.hidden import Ticket
from privacy.noise.distributed import plan_noise

EXACT = {
    "plain": Plain(),
    "masking": Masking(),
    "threshold": Masking(threshold=2),
    "committee": Committee(),
    "paillier": Paillier(2048),
    "bfv": BFV(),
}


@dataclass(frozen=True)
class WholeBytes(Plain):
    """A user's mechanism, which has not opted in."""

    def aggregator(self, session, introductions):
        aggregator = super().aggregator(session, introductions)
        add = aggregator.sum

        def checked(request):
            assert all(block.bits % 8 == 0 for block in request.blocks)
            return add(request)

        aggregator.sum = checked
        return aggregator


def wrapped(values, bits):
    half = 1 << (bits - 1)
    return [(int(value) + half) % (2 * half) - half for value in values]


def mechanism_named(name):
    if name == "bfv":
        pytest.importorskip("tenseal")
    return EXACT.get(name, WholeBytes())


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 70)), max_size=4), st.randoms())
def test_slots_of_any_width_add_and_subtract_as_integers_do(shapes, random):
    blocks = tuple(Block(*shape) for shape in shapes)
    size = sum(math.ceil(length * bits / 8) for length, bits in shapes)
    a, b, c = (Vector(blocks, random.randbytes(size)) for _ in range(3))
    result = a.combine(plus=[b.data, b.data], minus=[c.data])
    columns = zip(blocks, a.integers(), b.integers(), c.integers(), result.integers(), strict=True)
    for block, x, y, z, found in columns:
        expected = x.astype(object) + 2 * y.astype(object) - z.astype(object)
        assert found.tolist() == wrapped(expected, block.bits)
    assert Vector.of(blocks, result.integers()) == result


def test_slots_lie_end_to_end_from_the_lowest_bit():
    assert Vector.of([Block(3, 4)], [np.array([1, -1, 2])]).data == b"\xf1\x02"


@pytest.mark.parametrize("name", [*EXACT, "own"])
def test_every_mechanism_adds_slots_of_any_width(name):
    blocks = [Block(5, 1), Block(301, 4), Block(0, 3), Block(2, 32), Block(3, 67)]
    blocks.append(Block(9, 8, compact=True))
    rows = [[np.random.default_rng(i).integers(-99, 99, b.length) for b in blocks] for i in (0, 1)]
    rows.append([np.full(block.length, -1) for block in blocks])
    total = Simulation(mechanism_named(name), 3).sum([Vector.of(blocks, row) for row in rows])
    for block, found, *terms in zip(blocks, total.values, *rows, strict=True):
        assert found.tolist() == wrapped(sum(terms), block.bits)


def upload(mechanism, block):
    simulation = Simulation(mechanism, 3)
    simulation.sum([Vector((block,), bytes(block.nbytes))] * 3)
    return simulation.bytes_up["client-0"]


@pytest.mark.parametrize("name", ["plain", "masking", "threshold", "committee"])
def test_a_slot_takes_its_own_bits_on_the_wire(name):
    sent = [upload(EXACT[name], Block(800, bits)) for bits in (4, 5, 32)]
    assert [sent[1] - sent[0], sent[2] - sent[0]] == [100, 2800]


def test_paillier_adds_only_room_for_carries_to_a_compact_slot():
    # 8 bits and 2 for the carries, in plaintexts of under 2048 bits and ciphertexts of 512 bytes.
    assert upload(Paillier(2048), Block(1024, 8, compact=True)) == 32 + 6 * 512


def test_widths_round_up_for_a_mechanism_that_has_not_opted_in():
    assert upload(WholeBytes(), Block(800, 4)) == 800


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("name", ["committee", "own"])
def test_noise_on_narrow_slots_is_as_declared(name, compact):
    block = Block(4000, 11, sensitivity=10, rho=0.5, compact=compact)
    dp = DifferentialPrivacy(10, colluders=0, over=mechanism_named(name))
    total = Simulation(dp, 3).sum([Vector.of([block], [np.full(4000, -100)])] * 3)
    deviation = 10 if name == "committee" else 10 * math.sqrt(3)
    assert total.noise[0] == pytest.approx(deviation, rel=1e-6)
    # Each bound is over 8 standard errors away.
    assert total.values[0].mean() == pytest.approx(-300, abs=0.15 * deviation)
    assert total.values[0].std() == pytest.approx(deviation, rel=0.1)


def test_noise_makes_a_compact_slot_no_wider():
    dp = DifferentialPrivacy(10, over=Plain())
    assert upload(dp, Block(800, 11, sensitivity=10, rho=0.5, compact=True)) == 1100


def test_narrow_shares_pay_for_not_adding_up_to_a_discrete_gaussian():
    # For ideal Gaussians, shares of σ = 1 would do.
    block = Block(10**6, 16, sensitivity=10, rho=0.5, compact=True)
    plan = plan_noise(block, 100, 100)
    variance = float(plan.variance)
    tau = 10 * sum(math.exp(-2 * math.pi**2 * variance * k / (k + 1)) for k in range(1, 100))
    assert variance > 1.1
    assert (1 / math.sqrt(variance) + 1000 * tau) ** 2 / 2 <= plan.cost <= 0.5


def test_comparisons_still_need_whole_bytes():
    with pytest.raises(ValueError, match="whole bytes"):
        Ticket(0, 3, 12)
