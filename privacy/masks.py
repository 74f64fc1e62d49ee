"""Expand keys into uniform vectors with AES-256-CTR."""

import hashlib
from collections.abc import Iterable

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
    counter, zeros = _counter(request), bytes(len(vector.data))
    return vector.combine(
        (stream.bound_to(request.transcript).expand(counter, zeros) for stream in plus),
        (stream.bound_to(request.transcript).expand(counter, zeros) for stream in minus),
    )


def _counter(request: Request) -> bytes:
    # The number keeps sums apart, the digest binds the query, and the rest counts up to 64 GiB.
    query = hashlib.sha256(request.context).digest()[:8]
    return request.number.to_bytes(4, "big") + query + bytes(4)
