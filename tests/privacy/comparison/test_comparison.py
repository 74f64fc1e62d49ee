import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privacy import (
    Block,
    DifferentialPrivacy,
    Masking,
    Plain,
    Refused,
    Simulation,
    Vector,
)
from privacy.comparison.hidden import HiddenTotal, Ticket, pack, slot_bits
from privacy.comparison.point_function import PointFunction
from privacy.comparison.roles import RoleHolder, Roles
from privacy.comparison.simulation import _role_holders, compare_in, secure_compare
from privacy.testing import check_mechanism
from tests.mechanisms import EXACT

quickly = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def signed(bits):
    half = 1 << (bits - 1)
    ends = sorted({-half, -half + 1, -1, 0, half - 1})
    return st.sampled_from(ends) | st.integers(-half, half - 1)


def as_points(values):
    return np.asarray(values, "<u2").view(np.uint8).reshape(-1, 2)


@pytest.mark.parametrize("bits", [0, 1, 6, 7, 8, 9])
def test_the_point_function_compares_every_pair_of_points(bits):
    everything = np.arange(2**bits)
    rng, function = np.random.default_rng(bits), PointFunction(bytes(16), bits)
    roots = [rng.bytes(16 * len(everything)) for _ in range(2)]
    words = function.deal(roots, as_points(everything))
    secret, public = (grid.ravel() for grid in np.meshgrid(everything, everything))
    first, second = (
        function.exceeds(i, roots[i], words, secret, as_points(public)) for i in (0, 1)
    )
    np.testing.assert_array_equal(first ^ second, secret > public)


def test_no_bit_of_a_key_or_of_one_share_follows_the_secret():
    n, rng, function = 4000, np.random.default_rng(0), PointFunction(bytes(16), 12)
    for secret in (0, 2**12 - 1):
        roots = [rng.bytes(16 * n) for _ in range(2)]
        words = function.deal(roots, as_points([secret] * n))
        bits = np.unpackbits(np.frombuffer(words, np.uint8).reshape(-1, n, 16), axis=2)
        assert np.abs(bits.mean(axis=1) - 0.5).max() < 0.05
        share = function.exceeds(0, roots[0], words, np.arange(n), as_points([77] * n))
        assert abs(share.mean() - 0.5) < 0.05


@quickly
@given(st.data(), st.sampled_from([0, 1, 7, 8, 15, 20, 63, 64, 71, 127, 200]), st.integers(2, 4))
def test_it_agrees_with_plain_integers_to_the_ends_of_the_ring(data, compare_bits, n_clients):
    ticket = Ticket(0, 4, slot_bits(compare_bits), compare_bits)
    rows = st.lists(signed(ticket.bits), min_size=4, max_size=4)
    simulation = Simulation(Plain(), n_clients)
    arrays = {name: np.array(data.draw(rows), object) for name in simulation.session.clients}
    gaps = np.array(data.draw(st.lists(signed(compare_bits + 1), min_size=12, max_size=12)), object)
    slots = np.arange(12) % 4
    thresholds = sum(arrays.values())[slots] - gaps
    answers = compare_in(simulation, ticket, arrays, slots, thresholds)
    assert answers.tolist() == [gap >= 0 for gap in gaps]


@quickly
@given(st.data(), st.sampled_from([2, 8, 31, 63, 64, 130]), st.integers(2, 5))
def test_totals_of_extreme_values_do_not_wrap(data, bits, n_clients):
    values = data.draw(st.lists(signed(bits), min_size=n_clients, max_size=n_clients))
    total_bits = bits + (n_clients - 1).bit_length()
    thresholds = [*data.draw(st.lists(signed(total_bits))), sum(values), sum(values) + 1]
    answers = secure_compare([[value] for value in values], thresholds, Plain(), bits=bits)
    assert answers.tolist() == [sum(values) >= threshold for threshold in thresholds]


@pytest.mark.parametrize("name", EXACT)
def test_every_exact_mechanism_carries_it(name):
    vectors = np.random.default_rng(0).integers(-9, 9, (5, 2, 3))
    thresholds = np.arange(-4, 5).reshape(-1, 1, 1)
    answers = secure_compare(list(vectors), thresholds, EXACT[name], bits=8)
    np.testing.assert_array_equal(answers, vectors.sum(axis=0) >= thresholds)


def test_nothing_to_compare():
    assert secure_compare([[], []], 0).shape == (0,)
    assert secure_compare([[1], [2]], []).shape == (0,)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([[0.5], [1]], 0), {}, 'client "client-0" must be integers'),
        (([[1], [1]], 0.5), {}, "thresholds must be integers"),
        (([[1], [1, 2]], 0), {}, "has shape"),
        (([[1, 2], [1, 2]], [1, 2, 3]), {}, "do not suit"),
        (([[128], [1]], 0), {"bits": 8}, "value beyond 8 signed bits"),
        (([[1], [1]], 256), {"bits": 8}, "threshold is beyond 9 signed bits"),
        (([[1], [1]], 0), {"bits": 10**6}, "bits must be"),
        (([[1]], 0, Plain()), {}, "at least 2 clients"),
        (([[1]] * 3, 0, DifferentialPrivacy(1.0)), {}, "an exact mechanism"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        secure_compare(*arguments, **options)


def test_roles_follow_from_the_names_alone():
    assert Roles.among("dcba") == Roles.among("abcd", True) == Roles("c", ("a", "b"))
    assert Roles.among("ba") == Roles("server", ("a", "b"))
    assert Roles.among("ba", is_active=True) == Roles("a", ("a", "b"))


@pytest.fixture
def holders():
    return _role_holders(Simulation(Masking(), list("abcd")), Roles.among("abcd"))


def zeros(ticket):
    return Vector((ticket.block,), bytes(ticket.block.nbytes))


def test_masks_and_keys_differ_between_slots_and_between_tickets(holders):
    tickets = [Ticket(0, 50, 64, 20), Ticket(1, 50, 64, 20), Ticket(0, 50, 64, 21)]
    dealer, evaluator = holders["c"], holders["a"]
    drawn = [mask(ticket).data for ticket in tickets for mask in (dealer.rho, evaluator.sigma)]
    drawn += [dealer.deal(ticket)[: -ticket.length] for ticket in tickets]
    words = np.frombuffer(b"".join(drawn), "<u8")
    assert len(np.unique(words)) == len(words)


def test_the_top_bit_of_the_mask_is_hidden_from_each_evaluator(holders):
    ticket = Ticket(0, 4000, 8, 7)
    top = holders["c"].rho(ticket).integers()[0] < 0
    correction = np.frombuffer(holders["c"].deal(ticket), np.uint8)[-ticket.length :]
    for party, name in enumerate("ab"):
        guess = correction ^ holders[name]._key_share(ticket, party)[1]
        assert abs((guess == top).mean() - 0.5) < 0.07


@pytest.mark.parametrize("name", "abcd")
def test_a_client_refuses_a_second_use_of_a_mask(holders, name):
    ticket = Ticket(0, 1, 8, 7)
    holder = holders[name]
    holder.masked(ticket, zeros(ticket))
    rebuilt = RoleHolder(name, holder.roles, holder._session_id, dict(holder._memory))
    with pytest.raises(Refused, match="one mask twice"):
        rebuilt.masked(ticket, zeros(ticket))


def test_an_evaluator_keeps_a_key_to_one_total_and_a_pad_to_one_answer(holders):
    ticket, evaluator = Ticket(0, 1, 8, 7), holders["a"]
    keys, question = holders["c"].deal(ticket), (np.array([0]), pack(np.array([3]), 8))
    with pytest.raises(Refused, match="has put no mask"):
        evaluator.compare(1, HiddenTotal(ticket, b"1", keys), *question)
    evaluator.masked(ticket, zeros(ticket))
    for number in (2, 3):
        share = evaluator.compare(number, HiddenTotal(ticket, b"1", keys), *question)
        assert share.blocks == (Block(1, 8),)
    with pytest.raises(Refused, match="one mask twice"):
        evaluator.compare(3, HiddenTotal(ticket, b"1", keys), *question)
    with pytest.raises(Refused, match="one key for two totals"):
        evaluator.compare(4, HiddenTotal(ticket, b"2", keys), *question)


def test_check_mechanism_compares(monkeypatch):
    check_mechanism(Plain())
    monkeypatch.setattr(PointFunction, "exceeds", lambda *a: np.zeros(len(a[-1]), np.uint8))
    with pytest.raises(AssertionError, match="comparisons are right"):
        check_mechanism(Plain())
