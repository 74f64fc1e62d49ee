"""Expand keys into uniform vectors with AES-256-CTR."""

import hashlib
from collections.abc import Iterable, MutableMapping

from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.ciphers.modes import CTR

from privacy.keys import derive_key
from privacy.mechanism import Request
from privacy.vector import Vector

_FIRST_BLOCK = CTR(bytes(16))


class Stream:
    """One key's keystream. Setting a key up costs more than a short mask, so keep the object."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._context = Cipher(AES(key), _FIRST_BLOCK).encryptor()

    def bound_to(self, transcript: bytes) -> "Stream":
        """A stream of its own for each transcript. A counter has no room for a whole hash."""
        return Stream(derive_key(self._key, transcript, b"transcript")) if transcript else self

    def expand(self, counter: bytes, zeros: bytes) -> bytes:
        """As much keystream as `zeros` is long, from a 16-byte `counter` on."""
        self._context.reset_nonce(counter)
        return self._context.update(zeros)


def apply_masks(
    request: Request, vector: Vector, plus: Iterable[Stream], minus: Iterable[Stream]
) -> Vector:
    """Add and subtract the masks that the streams give for this request."""
    counter = _counter(request)
    zeros = bytes(len(vector.data))

    def mask(stream: Stream) -> bytes:
        return stream.bound_to(request.transcript).expand(counter, zeros)

    return vector.combine(map(mask, plus), map(mask, minus))


def claim_sum(memory: MutableMapping[str, bytes], entry: str, number: int) -> bool:
    """Use up a sum's number, or give False. Two vectors under one mask show their difference."""
    if number < int(memory.get(entry, b"0")):
        return False
    memory[entry] = b"%d" % (number + 1)
    return True


def _counter(request: Request) -> bytes:
    # The number keeps sums apart, the digest binds the query, and the rest counts up to 64 GiB.
    query = hashlib.sha256(request.context).digest()[:8]
    return request.number.to_bytes(4, "big") + query + bytes(4)
