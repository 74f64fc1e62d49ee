import os

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st

from privacy import Block, Request, Vector
from privacy.masking import masks

BLOCKS = st.builds(Block, st.integers(0, 40), st.sampled_from([8, 24, 48, 64, 368, 544]))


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
