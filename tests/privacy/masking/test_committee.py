"""What a committee's parties refuse, and what the server sees."""

from dataclasses import replace

import msgspec
import pytest

from privacy import (
    Block,
    ClientLost,
    Committee,
    ProtocolError,
    Refused,
    Request,
    Simulation,
    Vector,
)
from privacy.masking.helpers import heading

BLOCKS = (Block(4, 64),)
VECTORS = [Vector.of(BLOCKS, [[i, -i, 7, 2**62]]) for i in range(5)]
NEXT = Request(1, b"", BLOCKS)


def after_one_sum(**options):
    run = Simulation(Committee(threshold=3), 5, record=True, rebuild=True, **options)
    return run, run.sum(VECTORS)


def order(run, cohort, request=NEXT, shapes=((4, 64),), keys=b""):
    return heading(request, run.session, cohort) + msgspec.msgpack.encode([bytes(32), shapes, keys])


def test_a_client_lost_at_its_vector_costs_no_round():
    run, total = after_one_sum(dropouts={"client-1": 2})
    assert total.values[0].tolist() == [9, -9, 28, 0]
    assert run.rounds == 3


def test_a_clients_traffic_does_not_depend_on_the_number_of_clients():
    for n_clients in (2, 40):
        run = Simulation(Committee(), n_clients)
        for _ in range(2):
            run.sum(VECTORS[:1] * n_clients)
        assert run.bytes_up["client-0"] == 32 + 2 * len(VECTORS[0].data)
        assert run.bytes_down["client-0"] == 3 * 32


def test_it_takes_every_member_to_read_a_client():
    run, _ = after_one_sum()
    sent = {(m.round, m.sender): m.payload for m in run.transcript}
    seen = Vector(BLOCKS, sent[2, "client-0"])
    for name in run.mechanism.helpers:
        assert seen != VECTORS[0]
        # A member that colludes keeps its private key, and drops its checks.
        memory = {"helper/private": run.seats[name].memory["helper/private"]}
        member = run.mechanism.helper(replace(run.seats[name], memory=memory))
        asked = next(m.payload for m in run.transcript if (m.round, m.receiver) == (3, name))
        digest, shapes, _ = msgspec.msgpack.decode(asked[5:])
        body = msgspec.msgpack.encode([digest, shapes, sent[1, "client-0"]])
        seen -= Vector(BLOCKS, member.answer(0, ("client-0",), body))
    assert seen == VECTORS[0]


def test_a_member_answers_once_for_one_cohort_that_is_a_quorum():
    run, _ = after_one_sum()
    clients = run.session.clients
    for message, reason in [
        (order(run, clients, replace(NEXT, number=0)), "twice for sum 0"),
        (order(run, clients[1:]), "different cohorts"),
        (order(run, clients[:2]), "2 clients; it needs 3"),
    ]:
        with pytest.raises(Refused, match=reason):
            run.party("member-0").respond(message)
    assert len(run.party("member-0").respond(order(run, clients))) == 32


def test_masks_of_another_width_are_unrelated():
    run, _ = after_one_sum()
    seat, answers = run.seats["member-0"], []
    for shapes in ([(4, 64)], [(2, 128)]):
        member = run.mechanism.helper(replace(seat, memory=dict(seat.memory)))
        answers.append(member.respond(order(run, run.session.clients, shapes=shapes)))
    assert answers[0][:8] != answers[1][:8]


@pytest.mark.parametrize(
    "changes",
    [
        {"shapes": [(2**40, 64)]},
        {"shapes": [(0, 2**60)]},
        {"shapes": [(-1, 64)]},
        {"shapes": "text"},
        {"keys": bytes(5 * 32)},
    ],
)
def test_a_member_refuses_a_damaged_order(changes):
    run, _ = after_one_sum()
    with pytest.raises(ProtocolError, match="damaged"):
        run.party("member-0").respond(order(run, run.session.clients, **changes))


def test_a_client_masks_one_vector_for_each_sum_and_never_goes_unmasked():
    run, _ = after_one_sum()
    with pytest.raises(Refused, match="twice"):
        run.party("client-0").contribute(replace(NEXT, number=0), VECTORS[0], b"")
    for keys in (b"", bytes(64), bytes(96)):
        with pytest.raises(ProtocolError):
            Simulation(Committee(), 5).party("client-0").contribute(NEXT, VECTORS[0], keys)


@pytest.mark.parametrize("number", [1, 3])
def test_a_lost_member_is_named(number):
    with pytest.raises(ClientLost, match='"member-2"'):
        after_one_sum(dropouts={"member-2": number})


@pytest.mark.parametrize("members", [0, None, True, 2.0, 10**9])
def test_a_wrong_size_is_refused(members):
    with pytest.raises(ValueError, match="members must be"):
        Committee(members)
