"""The exact mechanisms, for tests that must hold under all of them."""

from fedps import Masking, Plain

EXACT = {"plain": Plain(), "masking": Masking()}
