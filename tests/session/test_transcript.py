"""What the server can read in the bytes that clients send."""

import random

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from fedps import Federation, Masking, Plain
from fedps.core.power_sums import PowerSums
from fedps.protocol.messages import Answer, decode
from privacy import Block, Vector
from tests.mechanisms import EXACT

PARTS = [np.array([[1234567.0], [7654321.0]]), np.array([[3.0], [5.0]]), np.array([[9.0]])]


def sent(parts, mechanism):
    fed = Federation(parts, privacy=mechanism, record=True)
    fed.fit(StandardScaler())
    return [message for message in fed.transcript if message.sender.startswith("client")]


@pytest.mark.parametrize("name", EXACT)
def test_a_clients_sums_show_only_under_plain(name):
    own = b"".join(m.payload for m in sent(PARTS, EXACT[name]) if m.sender == "client-0")
    squares = (1234567**2 + 7654321**2).to_bytes(6, "little")
    assert (squares in own) == (name == "plain")


@pytest.mark.parametrize("name", [name for name in EXACT if name != "plain"])
def test_seeding_does_not_repeat_masks_or_keys(name):
    def answers():
        np.random.seed(0)
        random.seed(0)
        bodies = [decode(message.payload).body for message in sent(PARTS, EXACT[name])]
        return {body.mechanism[:32] for body in bodies if isinstance(body, Answer)}

    first = answers()
    assert len(first) == 3
    assert not first & answers()


@pytest.mark.parametrize("mechanism", [*EXACT.values(), Masking(threshold=2)], ids=repr)
def test_replies_look_alike_whatever_a_client_holds(mechanism):
    parts = [np.full((1, 2), 1e-3), np.full((5000, 2), 1e200), np.empty((0, 2), dtype=int)]
    messages = sent(parts, mechanism)
    for number in {message.round for message in messages}:
        assert len({len(m.payload) for m in messages if m.round == number}) == 1
    assert len({decode(m.payload).body.metadata for m in messages if m.round == 1}) == 1


def test_an_overflow_does_not_give_away_the_clients_share():
    """Were the slot left at 0, the first total would be the other clients' sum."""
    parts = [np.array([[1e80]]), *PARTS[1:]]
    blocks = (Block(3, PowerSums(1).bits),)

    def first_total():
        replies = [decode(m.payload).body.mechanism for m in sent(parts, Plain()) if m.round == 2]
        vectors = [Vector(blocks, reply[: blocks[0].nbytes]) for reply in replies]
        return (vectors[0] + vectors[1] + vectors[2]).integers()[0]

    first, again = first_total(), first_total()
    assert first[0] == again[0]
    for slot in (1, 2):
        assert abs(first[slot] - again[slot]).bit_length() > blocks[0].bits - 40
