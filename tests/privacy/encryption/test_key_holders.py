"""A server that cheats gets nothing from a key holder or a committee but the total of a quorum.

Each cheat runs twice. With the masks taken out it reads a client's vector, which shows that the
cheat is a real one.
"""

from dataclasses import replace
from functools import partial

import pytest

from privacy import BFV, Block, Committee, ProtocolError, Refused, Request, Seat, Session, Vector
from privacy.channels import Channels
from privacy.encryption.paillier import Sealed, decryption_request, seal_for_decryption
from privacy.masking import helpers as masks
from tests.shared_key import Paillier, private_key

BLOCKS = (Block(2, 64),)
VECTORS = {name: Vector.of(BLOCKS, [[10**i, -i]]) for i, name in enumerate("abcd", 1)}
SESSION = Session(b"one session", tuple(VECTORS), 3)
FIRST = Request(0, b"query", BLOCKS)
SECOND = replace(FIRST, number=1)
ZEROS = Vector(BLOCKS, bytes(16))

every_mechanism = pytest.mark.parametrize(
    "kind",
    [Paillier, partial(Committee, 2), pytest.param(BFV, marks=pytest.mark.tenseal)],
    ids=["paillier", "committee", "bfv"],
)


class Server:
    """Honest clients and helpers, and a server that asks them whatever it likes."""

    def __init__(self, kind, session=SESSION, told_to_helpers=None):
        self.mechanism, self.session = kind(threshold=3), told_to_helpers or session
        self.clients = {n: self.mechanism.contributor(Seat(session, n)) for n in VECTORS}
        self.helpers = {
            name: kind(threshold=self.session.quorum).helper(Seat(self.session, name))
            for name in self.mechanism.helpers
        }
        self.introductions = {n: p.introduce() for n, p in (self.clients | self.helpers).items()}
        self._keys = dict.fromkeys(VECTORS, b"".join(map(self.introductions.get, self.helpers)))
        self._aggregator = kind(threshold=self.session.quorum).aggregator(
            self.session, self.introductions
        )

    def collect(self, request, names, vectors=VECTORS):
        return {
            name: self.clients[name].contribute(request, vectors[name], self._keys.pop(name, b""))
            for name in names
        }

    def zeros(self, names):
        """Replies that hold nothing, which anyone can make from the public key."""
        client = self.clients["a"]
        if not hasattr(client, "encrypt"):
            return dict.fromkeys(names, ZEROS.data)
        return dict.fromkeys(names, client.encrypt(self.introductions["key-holder"][32:], ZEROS))

    def open(self, request, replies):
        """Has these replies added and opened, with none of the server's own checks."""
        self._aggregator.cohort = tuple(replies)
        self._aggregator.settle = lambda replies: None
        exchange = self._aggregator.sum(request)
        next(exchange)
        messages = exchange.send(replies).messages
        with pytest.raises(StopIteration) as finished:
            exchange.send({n: self.helpers[n].respond(m) for n, m in messages.items()})
        return Vector.of(BLOCKS, finished.value.value.values)


def one_reply_as_the_total(kind):
    server = Server(kind)
    return server.open(FIRST, server.collect(FIRST, "a") | server.zeros("bcd"))


def a_reply_from_an_earlier_sum(kind):
    server = Server(kind)
    earlier = server.collect(FIRST, "abcd")
    server.open(FIRST, earlier)
    return server.open(SECOND, {"a": earlier["a"]} | server.zeros("bcd"))


def a_late_reply(kind):
    server = Server(kind)
    replies = server.collect(FIRST, "abcd")
    late = replies.pop("a")
    total = server.open(FIRST, replies)
    return server.open(SECOND, replies | {"b": late}) - total + VECTORS["b"]


def another_query_for_the_others(kind):
    server = Server(kind)
    nothing = replace(FIRST, context=b"a query whose answer is zero")
    others = server.collect(nothing, "bcd", dict.fromkeys("bcd", ZEROS))
    return server.open(FIRST, server.collect(FIRST, "a") | others)


def a_reply_from_an_earlier_session(kind):
    """The Paillier of these tests keeps one key, as a key holder at its worst would."""
    earlier, server = Server(kind), Server(kind)
    return server.open(FIRST, earlier.collect(FIRST, "a") | server.zeros("bcd"))


def a_smaller_federation_for_the_helpers(kind):
    server = Server(kind, told_to_helpers=Session(SESSION.id, ("a", "b"), 2))
    return server.open(FIRST, server.collect(FIRST, "ab")) - VECTORS["b"]


def take_the_masks_out(monkeypatch):
    monkeypatch.setattr(masks, "apply_masks", lambda request, vector, plus, minus: vector)


@every_mechanism
def test_the_total_of_a_quorum_opens(kind):
    server = Server(kind)
    for request in (FIRST, SECOND):
        total = server.open(request, server.collect(request, "abd"))
        assert total.integers()[0].tolist() == [10110, -7]


@every_mechanism
@pytest.mark.parametrize(
    "cheat",
    [
        one_reply_as_the_total,
        a_reply_from_an_earlier_sum,
        a_late_reply,
        another_query_for_the_others,
        a_smaller_federation_for_the_helpers,
    ],
)
def test_a_cheat_reads_noise(kind, cheat, monkeypatch):
    assert is_noise(cheat(kind))
    take_the_masks_out(monkeypatch)
    assert cheat(kind) == VECTORS["a"]


def is_noise(vector):
    return all(abs(int(value)) > 2**20 for value in vector.integers()[0])


def test_so_does_a_later_session_even_under_the_same_key(monkeypatch):
    assert is_noise(a_reply_from_an_earlier_session(Paillier))
    take_the_masks_out(monkeypatch)
    assert a_reply_from_an_earlier_session(Paillier) == VECTORS["a"]


def test_masks_must_be_bound_to_the_clients_and_the_quorum(monkeypatch):
    def bound_to_the_id_alone(seat):
        return Channels(seat.session.id, seat.name, seat.memory, "helper")

    monkeypatch.setattr(masks, "channels", bound_to_the_id_alone)
    assert a_smaller_federation_for_the_helpers(Committee) == VECTORS["a"]


@every_mechanism
def test_helpers_open_each_sum_once_and_for_one_quorum(kind):
    server = Server(kind)
    replies = server.collect(FIRST, "abcd")
    with pytest.raises(Refused, match="2 clients; it needs 3"):
        Server(kind).open(FIRST, {name: replies[name] for name in "ab"})
    server.open(FIRST, replies)
    with pytest.raises(Refused, match="twice for sum 0"):
        server.open(FIRST, replies)
    with pytest.raises(Refused, match="two different cohorts"):
        server.open(SECOND, {name: replies[name] for name in "bcd"})
    with pytest.raises(Refused, match="twice for sum 0"):
        server.collect(FIRST, "a")


@every_mechanism
def test_a_client_listed_three_times_is_no_quorum(kind):
    server = Server(kind, Session(b"id", ("a", "a", "a", "b"), 3))
    with pytest.raises(Refused, match="count a client twice"):
        server.open(FIRST, server.collect(FIRST, "a"))


def test_outside_sums_the_key_holder_decrypts_only_what_a_client_sealed():
    server, key = Server(Paillier), private_key(2048).public
    holder, seat = server.helpers["key-holder"], server.clients["a"].seat
    reply = server.collect(FIRST, "a")["a"]
    sealed, blinds = seal_for_decryption(seat, key, key.encrypt([42]))
    (opened,) = key.read_plaintexts(holder.respond(decryption_request([sealed])), 1, "")
    assert opened != 42 and (opened - blinds[0]) % key.n == 42

    for box in (reply, sealed.box + reply):
        with pytest.raises(ProtocolError, match="damaged"):
            holder.respond(decryption_request([Sealed("a", sealed.public_key, box)]))
    with pytest.raises(ProtocolError, match="damaged"):
        holder.respond(b"\0" + reply)
    stranger = replace(seat, name="stranger", memory=dict(seat.memory))
    with pytest.raises(ProtocolError, match="damaged"):
        holder.respond(decryption_request([seal_for_decryption(stranger, key, [key.base])[0]]))
