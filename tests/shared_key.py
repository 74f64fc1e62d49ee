"""Paillier with one key for a whole test run, which spares each federation new primes and tables.

Only the key holder's records are filled in beforehand, as if it had served an earlier fit.
"""

from functools import cache

import privacy
from privacy.homomorphic import PrivateKey
from privacy.paillier import KeyHolder


@cache
def private_key(bits=2048):
    return PrivateKey.generate(bits)


class Paillier(privacy.Paillier):
    def __init__(self, key_bits=2048, threshold=None):
        super().__init__(key_bits, threshold)

    def helper(self, seat):
        name = KeyHolder.record_name(self.key_bits)
        seat.records.setdefault(name, private_key(self.key_bits).to_bytes())
        return super().helper(seat)
