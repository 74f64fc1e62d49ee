import math
import random
from pathlib import Path

import gmpy2
import phe
import pytest
from gmpy2 import mpz

from privacy import ProtocolError
from privacy.encryption.paillier_keys import FixedBasePowers, PrivateKey, PublicKey
from tests.shared_key import private_key

STORED = (Path(__file__).parents[2] / "fixtures" / "paillier-key-v1.json").read_bytes()


def test_plain_phe_decrypts_our_ciphertexts():
    key = private_key()
    public = phe.PaillierPublicKey(int(key.public.n))
    theirs = phe.PaillierPrivateKey(public, *key._factors)
    values = [0, 1, -1, 2**64, -(2**1000), 7, 7]
    ciphertexts = key.public.encrypt(values)
    assert [theirs.decrypt(phe.EncryptedNumber(public, int(c))) for c in ciphertexts] == values
    assert len(set(ciphertexts)) == len(values)


def test_keys_have_the_form_that_short_exponents_need():
    for key in (private_key(), PrivateKey.generate(2048), PrivateKey.generate(2064)):
        p, q = key._factors
        assert gmpy2.is_prime(p) and gmpy2.is_prime(q)
        assert (p % 4, q % 4, math.gcd(p - 1, q - 1)) == (3, 3, 2)
        assert key.public.bits == 2 * p.bit_length() == 2 * q.bit_length()
        assert key.decrypt([key.public.base]) == [0]
        assert gmpy2.legendre(key.public.base, p) == gmpy2.legendre(key.public.base, q) == -1


def test_a_rerandomised_inner_product():
    key = private_key()
    public, left, right = key.public, [3, -(2**70), 5, 9], [2**64, 11, -13, 0]
    product = public.add(map(public.multiply, public.encrypt(left), right))
    fresh = public.rerandomise(public.shift(product, -17))
    assert fresh != public.shift(product, -17)
    assert key.decrypt([fresh]) == [(3 * 2**64 - 11 * 2**70 - 65 - 17) % public.n]


def test_tables_of_every_size_give_the_true_power():
    rng, modulus = random.Random(0), mpz(2**127 - 1)
    powers, sizes = FixedBasePowers(mpz(3), modulus, 1024), set()
    for count in (0, 1, 1, 4, 30, 200, 1500):
        exponents = [2**1024 - 1, 0, *(rng.getrandbits(1024) for _ in range(count))][:count]
        assert powers.of(exponents) == [pow(3, e, modulus) for e in exponents]
        sizes.add(powers._teeth)
    assert len(sizes) >= 4


def test_the_first_stored_format_still_opens():
    key = PrivateKey.from_bytes(STORED, 2048)
    assert key.decrypt(key.public.encrypt([42])) == [42]
    assert key.to_bytes() == STORED.strip()


@pytest.mark.parametrize(
    "data",
    [b"", STORED[:-9], STORED.replace(b'"version":1', b'"version":2'), STORED.replace(b"A", b"B")],
    ids=["empty", "cut", "newer", "altered"],
)
def test_a_damaged_private_key_is_refused(data):
    with pytest.raises(ValueError, match="damaged"):
        PrivateKey.from_bytes(data, 2048)


def test_a_short_modulus_in_a_long_message_is_refused():
    data = bytearray(private_key().public.to_bytes())
    data[128:256] = bytes(128)
    with pytest.raises(ProtocolError, match="2048 bits"):
        PublicKey.from_bytes(bytes(data), 2048)
