import hmac
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.stats import chisquare

from privacy import ProtocolError, Refused
from privacy.channels import OVERHEAD, Channels
from privacy.keys import KeyPair, derive_key
from privacy.masking import shamir
from privacy.masking.graph import Graph
from privacy.masking.masks import Stream

hexes = bytes.fromhex


def test_mask_expansion_matches_nist_sp_800_38a_f_5_5():
    stream = Stream(hexes("603deb1015ca71be2b73aef0857d77811f352c073b6108d72d9810a30914dff4"))
    plain = hexes("6bc1bee22e409f96e93d7e117393172aae2d8a571e03ac9c9eb76fac45af8e51")
    cipher = hexes("601ec313775789a5b7a7f504bbf3d228f443e3ca4d62b59aca84e990cacaf5c5")
    keystream = bytes(a ^ b for a, b in zip(plain, cipher, strict=True))
    # A mask that ends inside a block must leave nothing over for the next one.
    for length in (32, 5, 32):
        mask = stream.expand(hexes("f0f1f2f3f4f5f6f7f8f9fafbfcfdfeff"), bytes(length))
        assert mask == keystream[:length]


def test_key_derivation_matches_rfc_5869_case_1():
    key = derive_key(b"\x0b" * 22, bytes(range(13)), bytes(range(0xF0, 0xFA)))
    assert key.hex() == "3cb25f25faacd57a90434f64d0362f2a2d2d0a90cf1a5a4c5db02d56ecc4c5bf"


def test_key_agreement_matches_rfc_7748_section_6_1():
    a = KeyPair(hexes("77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a"))
    b = KeyPair(hexes("5dab087e624a8a4b79e17f8b83800ee66f3bb1292618b6fd1c2f8b27ff88e0eb"))
    secret = hexes("4a5d9d5ba4ce2de1728e3bf480350f25e07e21c947d19e3376f09b3c1e161742")
    assert a.public.hex() == "8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a"
    assert a.agree("b", b.public) == b.agree("a", a.public) == secret
    extracted = hmac.digest(b"session", secret, "sha256")
    expected = hmac.digest(extracted, a.public + b.public + b"purpose\x01", "sha256")
    assert a.shared_key("b", b.public, b"session", b"purpose") == expected
    assert b.shared_key("a", a.public, b"session", b"purpose") == expected


def test_shares_are_the_values_of_the_drawn_polynomial():
    drawn = iter([np.array([65535, 166], "<u2").tobytes(), np.array([65000], "<u2").tobytes()])
    shares = shamir.share((1234).to_bytes(2, "little"), 3, 6, lambda _: next(drawn))
    expected = [(1234 + 166 * x + 65000 * x * x) % 65521 for x in range(1, 7)]
    assert [int.from_bytes(share, "little") for share in shares] == expected


def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not():
    secret = shamir.random_words(16)
    shares = dict(enumerate(shamir.share(secret, 4, 7), 1))
    for size in (3, 4, 5):
        for points in combinations(shares, size):
            assert (shamir.recover(points, [shares[x] for x in points]) == secret) == (size >= 4)


def test_sharing_is_exact_among_a_thousand():
    secret = shamir.random_words(16)
    assert shamir.recover(range(301, 1001), shamir.share(secret, 700, 1000)[300:]) == secret


def test_one_share_of_a_constant_is_uniform():
    share = shamir.share(bytes(40_000), 2, 3, np.random.default_rng(0).bytes)[1]
    counts = np.histogram(np.frombuffer(share, "<u2"), 50, (0, shamir.PRIME))[0]
    assert chisquare(counts).pvalue > 0.001


@settings(max_examples=200)
@given(st.lists(st.integers(0, 4), min_size=3, max_size=30), st.integers(2, 9))
def test_graphs_are_regular_and_connectivity_agrees_with_scipy(states, degree):
    members, survivors = np.array([4, *states]) > 0, np.array([4, *states]) > 2
    graph, edges = Graph(members, degree, bytes(32)), np.zeros((len(members),) * 2, bool)
    for client in np.flatnonzero(members):
        edges[client, graph.neighbours(client)] = True
    assert (edges == edges.T).all()
    assert set(edges.sum(1)[members]) == {min(degree + degree % 2, members.sum() - 1)}
    pieces = connected_components(edges[survivors][:, survivors])[0]
    assert graph.connects(survivors) == (pieces == 1)


@pytest.fixture
def end():
    """Builds a client's end of the channels anew on each call, as a deployment does."""
    memories = {name: {} for name in "abc"}

    def build(name, session_id=b"one"):
        return Channels(session_id, name, memories[name])

    for name in memories:
        build(name).connect({peer: build(peer).public_key for peer in memories if peer != name})
    return build


def test_a_sealed_message_opens_at_its_receiver(end):
    box = end("a").seal("b", "rows/0", b"a private row")
    assert end("b").open("a", "rows/0", box) == b"a private row"
    assert len(box) == len(b"a private row") + OVERHEAD
    assert b"private" not in box
    assert box != end("a").seal("b", "rows/0", b"a private row")


def test_a_box_is_bound_to_its_session_ends_and_purpose(end):
    box = end("a").seal("b", "rows/0", b"row")
    for receiver, sender, purpose, sent in [
        (end("b", b"two"), "a", "rows/0", box),
        (end("c"), "a", "rows/0", box),
        (end("b"), "c", "rows/0", box),
        (end("a"), "b", "rows/0", box),
        (end("b"), "a", "rows/1", box),
        (end("b"), "a", "rows/0", box[:-1]),
        (end("b"), "a", "rows/0", b""),
        (end("b"), "stranger", "rows/0", box),
    ]:
        with pytest.raises(ProtocolError, match=f'"{sender}"'):
            receiver.open(sender, purpose, sent)


def test_shared_keys_differ_by_pair_and_purpose(end):
    key = end("a").shared_key("b", "x")
    assert key == end("b").shared_key("a", "x")
    assert key not in (end("a").shared_key("b", "y"), end("a").shared_key("c", "x"))


def test_a_changed_or_invalid_public_key_is_refused(end):
    with pytest.raises(Refused, match='"b"'):
        end("a").connect({"b": end("c").public_key})
    end("a").connect({"d": bytes(32)})
    with pytest.raises(ProtocolError, match='"d"'):
        end("a").seal("d", "x", b"")
