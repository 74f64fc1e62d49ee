"""Expand keys into uniform vectors with AES-256-CTR."""

import hashlib
from collections.abc import Iterable, Iterator, MutableMapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.ciphers.modes import CTR

from privacy.keys import derive_key
from privacy.mechanism import Request
from privacy.tally import BATCH_ROWS, Tally, pieces
from privacy.vector import Vector

_BLOCK_BYTES = 16
_FIRST_BLOCK = CTR(bytes(_BLOCK_BYTES))
_PIECE_BYTES = 1 << 20
_BATCH_BYTES = 1 << 18


class Stream:
    """One key's keystream. Setting a key up costs more than a short mask, so keep the object."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._context = Cipher(AES(key), _FIRST_BLOCK).encryptor()

    def bound_to(self, transcript: bytes) -> "Stream":
        """A stream of its own for each transcript. A counter has no room for a whole hash."""
        return Stream(derive_key(self._key, transcript, b"transcript"))

    def expand(self, counter: bytes, zeros: bytes) -> bytes:
        """As much keystream as `zeros` is long, from a 16-byte `counter` on."""
        return self.opened_at(counter).update(zeros)

    def opened_at(self, counter: bytes) -> CipherContext:
        """A cipher that turns zeros into the keystream, until this stream is opened again."""
        self._context.reset_nonce(counter)
        return self._context


def apply_masks(
    request: Request, vector: Vector, plus: Iterable[Stream], minus: Iterable[Stream]
) -> Vector:
    """Add and subtract the masks that the streams give for this request. Each may come once.

    A long vector is masked piece by piece, so that no mask leaves the processor's cache.
    """
    counter = _counter(request)
    adding = _opened(plus, request.transcript, counter)
    subtracting = _opened(minus, request.transcript, counter)
    runs = [(block.length, block.bits) for block in vector.blocks]
    data = np.frombuffer(vector.data, np.uint8)
    masked = []
    for piece, span in pieces(runs, _PIECE_BYTES):
        tally = Tally(piece, data[span])
        for ciphers, operation in ((adding, np.add), (subtracting, np.subtract)):
            for rows in _next_masks(ciphers, span.stop - span.start):
                tally.accumulate(rows, operation)
        masked.append(tally.total())
    return Vector(vector.blocks, b"".join(masked))


def claim_sum(memory: MutableMapping[str, bytes], entry: str, number: int) -> bool:
    """Use up a sum's number, or give False. Two vectors under one mask show their difference."""
    if number < int(memory.get(entry, b"0")):
        return False
    memory[entry] = b"%d" % (number + 1)
    return True


def _opened(streams: Iterable[Stream], transcript: bytes, counter: bytes) -> list[CipherContext]:
    if transcript:
        streams = [stream.bound_to(transcript) for stream in streams]
    return [stream.opened_at(counter) for stream in streams]


def _next_masks(ciphers: Sequence[CipherContext], size: int) -> Iterator[np.ndarray]:
    """A row of `size` bytes from each cipher, in batches. Each batch overwrites the last."""
    n_rows = max(1, min(len(ciphers), BATCH_ROWS, _BATCH_BYTES // size))
    zeros = bytes(size)
    # `update_into` asks for a spare block at the end.
    buffer = np.empty(n_rows * size + _BLOCK_BYTES, np.uint8)
    rows = buffer[:-_BLOCK_BYTES].reshape(n_rows, size)
    whole = buffer.data
    targets = [whole[start:] for start in range(0, rows.size, size)]
    for start in range(0, len(ciphers), n_rows):
        batch = ciphers[start : start + n_rows]
        for cipher, target in zip(batch, targets, strict=False):
            cipher.update_into(zeros, target)
        yield rows[: len(batch)]


def _counter(request: Request) -> bytes:
    # The number keeps sums apart, the digest binds the query, and the rest counts up to 64 GiB.
    query = hashlib.sha256(request.context).digest()[:8]
    return request.number.to_bytes(4, "big") + query + bytes(4)
