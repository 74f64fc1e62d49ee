"""The exact mechanisms, for tests that must hold under all of them."""

from importlib.util import find_spec

from fedps import BFV, Committee, Masking, Plain
from tests.shared_key import ShortKeyPaillier

EXACT = {
    "plain": Plain(),
    "masking": Masking(),
    "committee": Committee(),
    "paillier": ShortKeyPaillier(),
}
if find_spec("tenseal"):
    EXACT["bfv"] = BFV()
