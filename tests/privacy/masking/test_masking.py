from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from privacy import (
    Block,
    ClientLost,
    Masking,
    Plain,
    ProtocolError,
    Refused,
    Request,
    Seat,
    Session,
    Simulation,
    Vector,
)
from privacy.masking import double_masking, shamir
from privacy.masking.double_masking import KEY_PART, RELEASE, SELF_PART
from privacy.masking.graph import pack_set
from privacy.masking.masks import apply_masks
from privacy.masking.pairwise import signed_streams, split

BLOCKS = (Block(2, 64),)
FIRST, SECOND = Request(0, b"", BLOCKS), Request(1, b"", BLOCKS)
OPEN, DEAL, COLLECT, UNMASK = 1, 2, 3, 4


def vectors(n):
    """Client i holds 2**i, so that a total spells out who is in it."""
    return [Vector.of(BLOCKS, [np.array([1 << i % 60, -i])]) for i in range(n)]


def lose(clients, round_number):
    return {f"client-{i}": round_number for i in clients}


def is_exact(total):
    members = [int(name.removeprefix("client-")) for name in total.cohort]
    return total.values[0].tolist() == [sum(1 << i % 60 for i in members), -sum(members)]


def sent(simulation, round_number):
    messages = [m for m in simulation.transcript if m.round == round_number]
    return {m.sender: m.payload for m in messages if m.receiver == "server"}


class Paused(Exception):
    pass


def paused_before(round_number, mechanism, n, **options):
    """A session whose clients have answered all earlier rounds, and are rebuilt for each call."""

    class Pausing(Simulation):
        def deliver(self, message):
            payload = super().deliver(message)
            if message.round == round_number:
                raise Paused
            return payload

    simulation = Pausing(mechanism, n, rebuild=True, record=True, **options)
    with pytest.raises(Paused):
        simulation.sum(vectors(n))
    return simulation


def release(survivors, n):
    return RELEASE + pack_set([i in survivors for i in range(n)])


@pytest.mark.parametrize(
    ("mechanism", "rounds"),
    [(Masking(), 3), (Masking(neighbours=4), 3), (Masking(5), 5), (Masking(5, 4), 5)],
)
def test_only_the_first_sum_pays_two_rounds_for_a_threshold(mechanism, rounds):
    simulation = Simulation(mechanism, 8, record=True)
    assert all(is_exact(simulation.sum(vectors(8))) for _ in range(2))
    assert simulation.rounds == rounds
    for name in simulation.session.clients:
        up = sum(len(m.payload) for m in simulation.transcript if m.sender == name)
        down = sum(len(m.payload) for m in simulation.transcript if m.receiver == name)
        assert (simulation.bytes_up[name], simulation.bytes_down[name]) == (up, down)


@settings(max_examples=60)
@given(st.dictionaries(st.integers(0, 6), st.integers(1, 5), max_size=4), st.booleans())
def test_with_all_pairs_the_first_sum_succeeds_exactly_while_t_remain(losses, rebuild):
    dropouts = {f"client-{i}": number for i, number in losses.items()}
    simulation = Simulation(Masking(threshold=4), 7, dropouts=dropouts, rebuild=rebuild)
    if sum(number <= UNMASK for number in losses.values()) > 3:
        with pytest.raises(ClientLost):
            simulation.sum(vectors(7))
        return
    total = simulation.sum(vectors(7))
    assert is_exact(total)
    assert total.cohort == tuple(f"client-{i}" for i in range(7) if losses.get(i, 9) > COLLECT)
    if members_lost := sorted(set(total.cohort) & set(dropouts)):
        with pytest.raises(ClientLost) as raised:
            simulation.sum(vectors(7))
        assert set(raised.value.clients) <= set(members_lost)
    else:
        assert is_exact(simulation.sum(vectors(7)))


@given(st.dictionaries(st.integers(0, 19), st.integers(1, 4), max_size=3))
def test_six_neighbours_survive_any_three_losses(losses):
    dropouts = {f"client-{i}": number for i, number in losses.items()}
    simulation = Simulation(Masking(11, neighbours=6), 20, dropouts=dropouts)
    assert is_exact(simulation.sum(vectors(20)))
    if UNMASK not in losses.values():
        assert is_exact(simulation.sum(vectors(20)))


@pytest.mark.parametrize("number", [OPEN, DEAL, COLLECT])
@pytest.mark.parametrize(("lost", "quorum"), [((0, 1, 2), None), ((0,), 5)])
def test_below_the_quorum_the_server_asks_for_no_shares(number, lost, quorum):
    simulation = Simulation(Masking(3), 5, quorum=quorum, dropouts=lose(lost, number))
    with pytest.raises(ClientLost) as raised:
        simulation.sum(vectors(5))
    assert raised.value.clients == tuple(lose(lost, number))
    assert simulation.rounds == number


@pytest.mark.parametrize(("survivors", "quorum"), [({0, 1}, None), ({0, 1, 2, 3}, 5)])
def test_below_the_quorum_a_client_releases_nothing(survivors, quorum):
    simulation = paused_before(UNMASK, Masking(3), 5, quorum=quorum)
    with pytest.raises(Refused, match="it needs"):
        simulation.party("client-0").respond(release(survivors, 5))


def test_a_client_will_not_mask_for_a_roster_below_the_quorum():
    simulation = paused_before(2, Masking(), 3)
    roster = simulation.transcript[-1].payload
    pair = roster[:32] + pack_set([True, True, False]) + roster[33:65]
    with pytest.raises(Refused, match="it needs 3"):
        simulation.party("client-0").contribute(FIRST, vectors(1)[0], pair)


def test_a_client_will_not_sit_in_a_session_with_too_low_a_quorum():
    with pytest.raises(Refused, match="at least 3"):
        Masking(3).contributor(Seat(Session(b"id", tuple("abcd"), 2), "a"))


class Cutting(Simulation):
    """Loses the clients that `choose` picks from the session's graph, as vectors are collected."""

    def __init__(self, mechanism, n, choose):
        super().__init__(mechanism, n)
        self.choose = choose

    def deliver(self, message):
        if message.round == COLLECT:
            self._dropouts = lose(self.choose(self.party("client-0").neighbourhood.graph), COLLECT)
        return message.payload


def test_the_server_asks_for_no_shares_when_the_graph_splits():
    simulation = Cutting(Masking(6, neighbours=2), 10, lambda graph: graph.neighbours(0))
    with pytest.raises(ClientLost, match="split"):
        simulation.sum(vectors(10))
    assert simulation.rounds == COLLECT


def test_the_server_asks_for_no_shares_when_too_few_holders_remain():
    mechanism = Masking(6, neighbours=4, share_threshold=4)
    simulation = Cutting(mechanism, 10, lambda graph: graph.neighbours(0)[:2])
    with pytest.raises(ClientLost, match="4 of its shares"):
        simulation.sum(vectors(10))
    assert simulation.rounds == COLLECT


def test_no_client_releases_shares_when_the_graph_splits():
    simulation = paused_before(UNMASK, Masking(6, neighbours=2), 10)
    survivors = set(range(10)) - set(simulation.party("client-0").neighbourhood.graph.neighbours(0))
    for client in survivors:
        with pytest.raises(Refused, match="not connected"):
            simulation.party(f"client-{client}").respond(release(survivors, 10))


def test_a_client_with_too_few_neighbours_left_releases_nothing():
    simulation = paused_before(UNMASK, Masking(6, neighbours=4), 10)
    lost = simulation.party("client-0").neighbourhood.graph.neighbours(0)[:3]
    with pytest.raises(Refused, match="too few of its neighbours"):
        simulation.party("client-0").respond(release(set(range(10)) - set(lost), 10))


def test_a_client_never_releases_both_kinds_of_share():
    simulation = paused_before(UNMASK, Masking(3), 5)
    assert len(simulation.party("client-0").respond(release(range(5), 5))) == 5 * 32 + 4
    with pytest.raises(Refused, match="both kinds"):
        simulation.party("client-0").respond(release(range(4), 5))


def test_a_client_releases_nothing_out_of_turn_or_against_itself():
    with pytest.raises(Refused, match="before it has sent"):
        paused_before(COLLECT, Masking(3), 5).party("client-0").respond(release(range(5), 5))
    simulation = paused_before(UNMASK, Masking(3), 5, dropouts=lose([4], DEAL))
    for survivors in ({1, 2, 3}, {0, 1, 4}):
        with pytest.raises(Refused, match="omits it or revives"):
            simulation.party("client-0").respond(release(survivors, 5))


@pytest.mark.parametrize("mechanism", [Masking(), Masking(2)])
def test_a_client_never_masks_two_vectors_alike(mechanism):
    simulation = Simulation(mechanism, 3, rebuild=True)
    simulation.sum(vectors(3))
    simulation.sum(vectors(3))
    for request in (FIRST, SECOND, replace(SECOND, context=b"another query")):
        with pytest.raises(Refused, match="second vector"):
            simulation.party("client-0").contribute(request, vectors(2)[1], b"")


def test_the_one_time_masks_cover_one_vector_only():
    simulation = paused_before(UNMASK, Masking(2), 3)
    shares = next(m.payload for m in simulation.transcript if m.round == COLLECT)
    with pytest.raises(Refused, match="second vector"):
        simulation.party("client-0").contribute(SECOND, vectors(2)[1], shares)


def test_a_mask_is_bound_to_its_query():
    simulation = Simulation(Masking(), 2)
    simulation.sum(vectors(2))
    seat, vector = simulation.seats["client-0"], vectors(1)[0]

    def reply(context):
        twin = Masking().contributor(replace(seat, memory=dict(seat.memory)))
        return twin.contribute(replace(SECOND, context=context), vector, b"")

    assert reply(b"mean") == reply(b"mean") != reply(b"variance")


def test_a_late_reply_stays_unreadable():
    simulation = Simulation(Masking(3), 5, dropouts=lose([4], COLLECT), record=True)
    assert is_exact(simulation.sum(vectors(5)))
    request = [m for m in simulation.transcript if m.receiver == "client-4"][-1]
    vector, session_id = vectors(5)[4], simulation.session.id
    late = simulation.party("client-4").contribute(FIRST, vector, request.payload)

    # All that the server was given about client-4 is its one-time key.
    shares = [split(reply, 32)[4] for reply in sent(simulation, UNMASK).values()]
    secrets = simulation.seats["client-4"].memory["masking/secrets"]
    assert shamir.recover([1, 2, 3, 4], shares) == secrets[KEY_PART]
    pair = double_masking._one_time_pair(secrets[KEY_PART], session_id)
    keys = {
        i: double_masking._mask_key(pair, "", sent(simulation, OPEN)[f"client-{i}"], session_id)
        for i in range(4)
    }
    added, subtracted = signed_streams(4, keys)
    stripped = apply_masks(FIRST, Vector(BLOCKS, late), subtracted, added)
    assert (np.abs(stripped.integers()[0] - vector.integers()[0]) > 1 << 32).all()

    # What still covers it is the self mask, whose shares nobody will release.
    self_mask = double_masking._self_mask(secrets[SELF_PART], session_id)
    assert apply_masks(FIRST, stripped, [], [self_mask]) == vector
    for i in range(4):
        with pytest.raises(Refused):
            simulation.party(f"client-{i}").respond(release(range(5), 5))


def test_the_shared_key_is_not_the_one_that_seals_and_masks_later_sums():
    simulation = Simulation(Masking(2), 3, record=True)
    simulation.sum(vectors(3))
    introduction = sent(simulation, OPEN)["client-0"]
    assert simulation.party("client-0").channels.public_key == introduction[:32]
    assert introduction[:32] != introduction[32:]


class Damaging(Simulation):
    def __init__(self, mechanism, number, damage):
        super().__init__(mechanism, 3)
        self.number, self.damage = number, damage

    def deliver(self, message):
        is_hit = (message.round, message.sender) == (self.number, "client-1")
        return self.damage(message.payload) if is_hit else message.payload


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b + b"\0", lambda b: b""])
@pytest.mark.parametrize(
    ("mechanism", "number"),
    [(Plain(), 2), (Masking(), 1), (Masking(), 2), *((Masking(2), n) for n in (1, 2, 3, 4))],
)
def test_a_reply_of_the_wrong_length_names_its_sender(mechanism, number, damage):
    with pytest.raises(ProtocolError, match='"client-1"'):
        Damaging(mechanism, number, damage).sum(vectors(3))


@pytest.mark.parametrize("number", [OPEN, DEAL, UNMASK])
def test_damaged_keys_and_shares_name_their_sender(number):
    with pytest.raises(ProtocolError, match='"client-1"'):
        Damaging(Masking(2), number, lambda b: b[:-32] + bytes(32)).sum(vectors(3))


@settings(max_examples=60)
@given(st.sampled_from([DEAL, COLLECT, UNMASK]), st.sampled_from([b"", b"D", b"R"]), st.binary())
def test_a_client_answers_rubbish_with_a_clear_error(number, kind, body):
    # A release that lists all nine clients is no rubbish.
    assume(not (kind + body).startswith(RELEASE + b"\xff"))
    simulation = paused_before(number, Masking(9), 9)
    with pytest.raises((ProtocolError, Refused), match="client-0"):
        simulation.party("client-0").respond(kind + body)
    with pytest.raises((ProtocolError, Refused), match="client-0"):
        simulation.party("client-0").contribute(FIRST, vectors(1)[0], body)


def test_the_graph_is_drawn_anew_for_each_session():
    def neighbours():
        simulation = Simulation(Masking(neighbours=4), 20)
        simulation.sum(vectors(20))
        return [simulation.party("client-0").neighbourhood.graph.neighbours(i) for i in range(20)]

    assert neighbours() != neighbours()


def test_with_neighbours_traffic_grows_only_by_three_bits_a_client():
    def traffic(n):
        simulation = Simulation(Masking(n // 2 + 1, neighbours=6), n)
        assert is_exact(simulation.sum(vectors(n)))
        return simulation.bytes_up["client-0"], simulation.bytes_down["client-0"]

    (few_up, few_down), (many_up, many_down) = traffic(16), traffic(400)
    assert (many_up, many_down) == (few_up, few_down + 3 * (400 - 16) // 8)


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 1},
        {"threshold": 2.5},
        {"threshold": True},
        {"threshold": "3"},
        {"neighbours": 1},
        {"neighbours": -4},
        {"share_threshold": 3, "neighbours": 4},
        {"share_threshold": 2, "neighbours": 4, "threshold": 9},
        {"share_threshold": 5, "neighbours": 4, "threshold": 9},
    ],
)
def test_invalid_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Masking(**options)


@pytest.mark.parametrize("kind", [Masking, Plain])
def test_a_threshold_is_a_majority(kind):
    assert [kind(t).quorum(6) for t in (4, 6, None)] == [4, 6, 6]
    for threshold in (3, 7):
        with pytest.raises(ValueError, match="from 4 to 6"):
            Simulation(kind(threshold), 6)


def test_a_secure_sum_refuses_one_client():
    with pytest.raises(ValueError, match="at least 2 clients"):
        Simulation(Masking(), 1)
