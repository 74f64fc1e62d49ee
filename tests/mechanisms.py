"""The exact mechanisms, for tests that must hold under all of them."""

from importlib.util import find_spec

from fedps import BFV, Committee, Masking, Plain
from tests.shared_key import Paillier

EXACT = {
    "plain": Plain(),
    "masking": Masking(),
    "committee": Committee(),
    "paillier": Paillier(key_bits=2048),
}
if find_spec("tenseal"):
    EXACT["bfv"] = BFV()
