import os
from unittest.mock import patch

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st

from privacy import Block, Request, Vector
from privacy.masking import masks

BLOCKS = st.builds(Block, st.integers(0, 40), st.sampled_from([3, 8, 13, 24, 48, 64, 368, 544]))


def keystream(key, request, size):
    cipher = Cipher(algorithms.AES(key), modes.CTR(masks._counter(request)))
    return Vector(request.blocks, cipher.encryptor().update(bytes(size)))


@given(st.lists(BLOCKS, min_size=1, max_size=4))
def test_a_mask_is_its_keys_aes_keystream_however_often_the_stream_is_used(blocks):
    size = sum(block.nbytes for block in blocks)
    vector = Vector(tuple(blocks), os.urandom(size))
    keys = [os.urandom(32) for _ in range(3)]
    streams = [masks.Stream(key) for key in keys]
    for number in (3, 4):
        request = Request(number, b"query", vector.blocks)
        a, b, c = (keystream(key, request, size) for key in keys)
        assert masks.apply_masks(request, vector, streams[:2], streams[2:]) == vector + a + b - c


@given(st.lists(BLOCKS, max_size=4), st.integers(1, 200), st.integers(1, 400), st.integers(0, 70))
def test_masking_piece_by_piece_gives_the_whole_masks(blocks, piece_bytes, batch_bytes, n_keys):
    size = sum(block.nbytes for block in blocks)
    vector = Vector(tuple(blocks), os.urandom(size))
    request = Request(0, b"query", vector.blocks)
    keys = [os.urandom(32) for _ in range(n_keys)]
    streams = [masks.Stream(key) for key in keys]
    with patch.multiple(masks, _PIECE_BYTES=piece_bytes, _BATCH_BYTES=batch_bytes):
        masked = masks.apply_masks(request, vector, streams[::2], streams[1::2])
    whole = [keystream(key, request, size).data for key in keys]
    assert masked == vector.combine(whole[::2], whole[1::2])
