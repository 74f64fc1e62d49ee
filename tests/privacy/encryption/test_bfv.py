"""What BFV's server and key holder see, and what its parties refuse."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privacy import BFV, Block, ProtocolError, Refused, Request, Simulation, Vector
from privacy.encryption import lattice
from privacy.encryption.lattice import DEGREE, PLAIN_MODULI
from privacy.encryption.lattice_packing import LatticePacking, _signed
from privacy.masking.helpers import heading
from privacy.testing import check_mechanism

BLOCKS = (Block(3, 32),)
ZEROS = Vector(BLOCKS, bytes(12))
MODULI = np.array(PLAIN_MODULI, np.uint64)[:, None]
NEXT = Request(1, b"", BLOCKS)


@pytest.fixture(scope="module")
def run():
    run = Simulation(BFV(threshold=2), 3, record=True, rebuild=True)
    run.sum([ZEROS] * 3)
    return run


def payload(run, number, sender):
    return next(m.payload for m in run.transcript if (m.round, m.sender) == (number, sender))


def summed(packing, vectors):
    return sum(packing.pack(vector) for vector in vectors) % MODULI


@pytest.mark.slow
@pytest.mark.tenseal
def test_it_conforms():
    check_mechanism(BFV(threshold=2), 3)


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(1, 40)), max_size=3),
    st.sampled_from([2, 8, 9, 128, 129, 2048, 2**16]),
    st.data(),
)
def test_packed_sums_equal_pythons(shapes, n_clients, data):
    blocks = tuple(Block(length, 8 * width) for length, width in shapes)
    size = sum(block.nbytes for block in blocks)
    vector = Vector(
        blocks, data.draw(st.just(b"\xff" * size) | st.binary(min_size=size, max_size=size))
    )
    packing = LatticePacking(blocks, n_clients)
    # All clients draw the same guards here, which takes the totals to the ends of their range.
    totals = packing.unpack(packing.pack(vector) * np.uint64(n_clients) % MODULI)
    expected = [values.astype(object) * n_clients for values in vector.integers()]
    assert totals == Vector.of(blocks, expected)


@pytest.mark.parametrize("bits", [8, 48, 64])
def test_no_bit_of_a_decrypted_piece_shows_a_carry(bits):
    blocks = (Block(2000, bits),)
    packing, frequencies = LatticePacking(blocks, 2), []
    for pair in ((0, 0), (1, -1)):
        vectors = [Vector.of(blocks, [np.full(2000, value)]) for value in pair]
        n_limbs = -(-bits // 48)
        pieces = _signed(summed(packing, vectors)[0, :, : 2000 * n_limbs]).reshape(2000, n_limbs)
        frequencies.append([((pieces >> bit) & 1).mean(axis=0) for bit in range(96)])
        # A carry of one is lost among guards that are spread this widely.
        assert np.ptp(pieces >> 48, axis=0).min() > 2**40
    assert np.abs(np.subtract(*frequencies)).max() < 0.12


@pytest.mark.tenseal
def test_the_key_holder_decrypts_uniform_values(run):
    opened = (
        lattice.read_plaintexts(payload(run, 3, "key-holder")[len(ZEROS.data) :], 1, "") / MODULI
    )
    counts, _ = np.histogram(opened, 8, (0, 1))
    assert np.abs(counts / (2 * DEGREE / 8) - 1).max() < 0.15


@pytest.mark.tenseal
def test_seal_finds_the_totals_noise_flooded_and_a_clients_small(run, tmp_path):
    def spare_bits(data):
        seal, ciphertexts = lattice.seal(), lattice.read_ciphertexts(data, 1, "")[0]
        keys = run.party("key-holder").key._keys
        for context, key, residues in zip(lattice._contexts(), keys, ciphertexts, strict=True):
            loaded = lattice._load(seal.Ciphertext(), context, residues, tmp_path / "file")
            yield seal.Decryptor(context, key).invariant_noise_budget(loaded)

    assert min(spare_bits(payload(run, 2, "client-0"))) >= lattice.FLOOD_BITS - 14
    assert max(spare_bits(payload(run, 3, "server")[-lattice.CIPHERTEXT_BYTES :])) <= 1


def test_the_flood_fills_its_range_and_leaves_room_to_decrypt():
    ciphertexts = np.zeros((1, 2, 2, 2, DEGREE), np.uint64)
    lattice.flood(ciphertexts)
    (p, q), (first, second) = lattice.MODULI, ciphertexts[0, 0, 0].astype(object)
    half = 2 ** (lattice.FLOOD_BITS - 1)
    shifted = (first * q * pow(q, -1, p) + second * p * pow(p, -1, q) + half) % (p * q)
    assert shifted.max() < 2 * half
    for bit in range(lattice.FLOOD_BITS):
        assert abs(((shifted >> bit) & 1).mean() - 0.5) < 0.04
    assert half + 2**13 * 2**32 < p * q // (2 * max(PLAIN_MODULI))


@pytest.mark.tenseal
def test_each_session_has_its_own_key_and_stores_none(run):
    other = Simulation(BFV(), 3).party("key-holder")
    other.introduce()
    sent = lattice.read_ciphertexts(payload(run, 2, "client-0"), 1, "")
    assert not run.party("key-holder").key.decrypt(sent)[..., 3:].any()
    assert other.key.decrypt(sent)[..., 3:].all()
    assert not run.seats["key-holder"].records


@pytest.mark.tenseal
def test_the_key_holder_answers_once_for_one_cohort_that_is_a_quorum(run):
    clients, body = run.session.clients, payload(run, 2, "client-0")
    for request, cohort, reason in [
        (replace(NEXT, number=0), clients, "twice for sum 0"),
        (NEXT, clients[:2], "different cohorts"),
        (NEXT, clients[:1], "1 clients; it needs 2"),
    ]:
        with pytest.raises(Refused, match=reason):
            run.party("key-holder").respond(heading(request, run.session, cohort) + body)


@pytest.mark.tenseal
@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-8] + b"\xff" * 8])
@pytest.mark.parametrize(
    "sent",
    [(1, "key-holder"), (2, "server"), (2, "client-1"), (3, "server"), (3, "key-holder")],
    ids=str,
)
def test_a_damaged_message_names_its_sender(sent, damage):
    class Damaging(Simulation):
        def deliver(self, message):
            is_hit = (message.round, message.sender) == sent
            return damage(message.payload) if is_hit else message.payload

    with pytest.raises(ProtocolError, match=f'"{sent[1]}" sent'):
        Damaging(BFV(), 2).sum([ZEROS] * 2)


@pytest.mark.tenseal
def test_a_client_keeps_to_one_key(run):
    other = Simulation(BFV(), 3).party("key-holder").introduce()
    with pytest.raises(ProtocolError, match="changed the key"):
        run.party("client-0").contribute(NEXT, ZEROS, other)


@pytest.mark.tenseal
def test_a_sum_too_large_for_the_flood_is_refused(run):
    with pytest.raises(ValueError, match="cannot hide the noise"):
        next(run._aggregator.sum(Request(1, b"", (Block(2**29, 32),))))


def test_without_tenseal_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tenseal", None)
    run = Simulation(BFV(), 2, record=True)
    with pytest.raises(ValueError, match="extra `lattice`"):
        run.sum([ZEROS] * 2)
    assert not any(message.payload for message in run.transcript)
