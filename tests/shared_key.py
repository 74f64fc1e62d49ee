"""Paillier with one key for a whole test run, which spares each federation new primes and tables.

Only the making of the encryption key is replaced. The keys for masks are new in each session.
"""

from functools import cache

import privacy
from privacy.encryption.paillier_keys import PrivateKey


@cache
def private_key(bits=2048):
    return PrivateKey.generate(bits)


class Paillier(privacy.Paillier):
    def __init__(self, key_bits=2048, threshold=None):
        super().__init__(key_bits, threshold)

    def helper(self, seat):
        holder = super().helper(seat)
        holder.generate = lambda: private_key(self.key_bits).to_bytes()
        return holder


class ShortKeyPaillier(Paillier):
    """For tests of what is computed. Its key is too short to be allowed, and many times quicker."""

    packs_bits = True

    def __init__(self, threshold=None):
        super().__init__(threshold=threshold)
        object.__setattr__(self, "key_bits", 512)
