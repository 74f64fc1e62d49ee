"""The exact mechanisms, for tests that must hold under all of them."""

from fedps import Masking, Plain
from tests.shared_key import Paillier

EXACT = {"plain": Plain(), "masking": Masking(), "paillier": Paillier(key_bits=2048)}
