"""Expand keys into uniform vectors with AES-256-CTR."""

import hashlib
from collections.abc import Callable, Iterable, Iterator

from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.ciphers.modes import CTR

from privacy.keys import derive_key
from privacy.mechanism import Request
from privacy.vector import Block, Vector

_FIRST_BLOCK = CTR(bytes(16))
_PIECE_BYTES = 96 * 1024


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
        return self.starting_at(counter)(zeros)

    def starting_at(self, counter: bytes) -> Callable[[bytes], bytes]:
        """`expand` in pieces: each call goes on where the last has ended."""
        self._context.reset_nonce(counter)
        return self._context.update


def apply_masks(
    request: Request, vector: Vector, plus: Iterable[Stream], minus: Iterable[Stream]
) -> Vector:
    """Add and subtract the masks that the streams give for this request."""
    counter = _counter(request)
    added, subtracted = (
        [stream.bound_to(request.transcript).starting_at(counter) for stream in streams]
        for streams in (plus, minus)
    )

    def masked(piece: Vector) -> bytes:
        zeros = bytes(len(piece.data))
        return piece.combine((f(zeros) for f in added), (f(zeros) for f in subtracted)).data

    return Vector(vector.blocks, b"".join(map(masked, _pieces(vector))))


def _pieces(vector: Vector) -> Iterator[Vector]:
    """A long vector in parts whose masks stay in the processor's cache."""
    if len(vector.data) <= 4 * _PIECE_BYTES:
        yield vector
        return
    start = 0
    for block in vector.blocks:
        step = max(1, 8 * _PIECE_BYTES // block.bits)
        for done in range(0, block.length, step):
            part = Block(min(step, block.length - done), block.bits)
            yield Vector((part,), vector.data[start : (start := start + part.nbytes)])


def _counter(request: Request) -> bytes:
    # The number keeps sums apart, the digest binds the query, and the rest counts up to 64 GiB.
    query = hashlib.sha256(request.context).digest()[:8]
    return request.number.to_bytes(4, "big") + query + bytes(4)
