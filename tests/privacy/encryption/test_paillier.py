import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import privacy
from privacy import Block, ClientLost, Plain, ProtocolError, Simulation, Vector
from privacy.encryption.key_holder import encryption_key
from privacy.encryption.paillier_keys import PrivateKey
from privacy.encryption.paillier_packing import Packing
from tests.shared_key import Paillier

BLOCKS = (Block(5, 8), Block(0, 32), Block(20, 64), Block(3, 72), Block(2, 6464))
SMALL = (Block(3, 64),)


def random_vectors(blocks, n, seed=0):
    rng = random.Random(seed)
    return [Vector(blocks, rng.randbytes(sum(b.nbytes for b in blocks))) for _ in range(n)]


def listed(total):
    return [(array.dtype, array.tolist()) for array in total.values]


def added(packing, vectors):
    return [sum(column) for column in zip(*map(packing.pack, vectors), strict=True)]


@pytest.mark.parametrize("rebuild", [False, True])
def test_totals_equal_plain_ones_in_two_rounds_each(rebuild):
    ours, plain = Simulation(Paillier(), 3, rebuild=rebuild), Simulation(Plain(), 3)
    for blocks in (BLOCKS, (), SMALL):
        vectors = random_vectors(blocks, 3)
        assert listed(ours.sum(vectors)) == listed(plain.sum(vectors))
    assert ours.rounds == 1 + 3 * 2


@given(
    shapes=st.lists(st.tuples(st.integers(0, 9), st.sampled_from([8, 24, 64, 1992, 6464]))),
    n=st.sampled_from([2, 3, 8, 9, 64, 65]),
    fill=st.sampled_from([None, 0, 255]),
)
def test_packed_sums_stay_under_the_modulus_and_unpack_exactly(shapes, n, fill):
    blocks = tuple(Block(*shape) for shape in shapes[:4])
    vectors = random_vectors(blocks, n)
    if fill is not None:
        vectors = [Vector(blocks, bytes([fill]) * len(vectors[0].data))] * n
    packing = Packing(blocks, n, 2048)
    totals = added(packing, vectors)
    assert len(totals) == packing.count
    assert all(0 <= total < 2**2047 for total in totals)
    assert packing.unpack(totals) == sum(vectors[1:], vectors[0])


@pytest.mark.parametrize("bits", [64, 6464])
def test_the_decrypted_integers_do_not_show_carries(bits):
    """Both cases total zero; one carries out of every byte. No byte may tell them apart."""
    blocks = (Block(2, bits),)
    packing = Packing(blocks, 2, 2048)

    def view(*values):
        vectors = [Vector.of(blocks, [np.array([v, v])]) for v in values]
        rows = [[t.to_bytes(256, "little") for t in added(packing, vectors)] for _ in range(400)]
        return np.array([np.frombuffer(b"".join(row), np.uint8) for row in rows])

    quiet, carrying = view(0, 0), view(-1, 1)
    fixed = (quiet == quiet[0]).all(axis=0) & (carrying == carrying[0]).all(axis=0)
    assert np.array_equal(quiet[0, fixed], carrying[0, fixed])
    p_values = stats.ks_2samp(quiet[:, ~fixed], carrying[:, ~fixed]).pvalue
    assert p_values.min() > 1e-7 / len(p_values)


def test_the_key_holder_sees_only_blinded_totals():
    run = Simulation(Paillier(), 2, record=True)
    run.sum([Vector(SMALL, bytes(24))] * 2)
    (opened,) = [m.payload for m in run.transcript if m.sender == "key-holder" and m.round == 3]
    # Unblinded, this plaintext would be zero in all but a few dozen of its 256 bytes.
    assert opened.count(0) < 32


def test_each_session_has_its_own_key_and_stores_none():
    mechanism, keys, records = privacy.Paillier(2048), [], {}
    for _ in range(2):
        random.seed(0)
        np.random.seed(0)
        seat = privacy.Seat(Simulation(mechanism, 2).session, "key-holder", records=records)
        keys.append(encryption_key(mechanism.helper(seat).introduce()))
    assert keys[0] != keys[1] and not records


def test_a_key_in_old_records_is_kept_and_never_used():
    stored = (Path(__file__).parents[2] / "fixtures" / "paillier-key-v1.json").read_bytes()
    records = {"paillier/private-key-2048": stored}
    run = Simulation(privacy.Paillier(2048), 2, records={"key-holder": records})
    vectors = random_vectors(SMALL, 2)
    assert listed(run.sum(vectors)) == listed(Simulation(Plain(), 2).sum(vectors))
    assert run.party("key-holder").key.public != PrivateKey.from_bytes(stored, 2048).public
    assert records == {"paillier/private-key-2048": stored}


def test_a_threshold_leaves_out_a_client_lost_before_the_first_total_only():
    vectors = random_vectors(SMALL, 5)
    run = Simulation(Paillier(threshold=3), 5, dropouts={"client-1": 2, "client-4": 4})
    total = run.sum(vectors)
    assert total.cohort == ("client-0", "client-2", "client-3", "client-4")
    assert listed(total) == listed(Simulation(Plain(), 4).sum(vectors[:1] + vectors[2:]))
    decrypted = run.bytes_down["key-holder"]
    with pytest.raises(ClientLost, match="client-4"):
        run.sum(vectors)
    assert run.bytes_down["key-holder"] == decrypted


def test_nothing_is_decrypted_below_the_quorum():
    run = Simulation(Paillier(), 3, dropouts={"client-1": 2})
    with pytest.raises(ClientLost, match="client-1"):
        run.sum(random_vectors(SMALL, 3))
    assert run.bytes_down["key-holder"] == 0


@pytest.mark.parametrize("round_", [1, 3])
def test_a_lost_key_holder_is_named(round_):
    with pytest.raises(ClientLost, match="key-holder"):
        Simulation(Paillier(), 2, dropouts={"key-holder": round_}).sum(random_vectors(SMALL, 2))


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"\xff" * len(data)])
@pytest.mark.parametrize("at", [(1, "key-holder"), (2, "client-1"), (3, "key-holder")])
def test_a_damaged_reply_names_its_sender(at, damage):
    class Damaging(Simulation):
        def deliver(self, message):
            hit = (message.round, message.sender) == at
            return damage(message.payload) if hit else message.payload

    with pytest.raises(ProtocolError, match=at[1]):
        Damaging(Paillier(), 2).sum(random_vectors(SMALL, 2))


def test_a_client_refuses_a_shorter_key_than_agreed():
    client = Simulation(privacy.Paillier(3072), 2).party("client-0")
    request = privacy.Request(0, b"", SMALL)
    key = Simulation(Paillier(2048), 2).party("key-holder").introduce()
    with pytest.raises(ProtocolError, match="3072"):
        client.contribute(request, random_vectors(SMALL, 1)[0], key)


@pytest.mark.parametrize(
    ("options", "n"),
    [
        ({"key_bits": 1024}, 3),
        ({"key_bits": 2049}, 3),
        ({"key_bits": 2**20}, 3),
        ({"key_bits": "3072"}, 3),
        ({"threshold": 4}, 3),
        ({"threshold": 2}, 4),
        ({}, 1),
    ],
)
def test_unsafe_settings_are_refused(options, n):
    with pytest.raises(ValueError, match=r"key_bits|threshold|at least 2"):
        privacy.Paillier(**options).quorum(n)
