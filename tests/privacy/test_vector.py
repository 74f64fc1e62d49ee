import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privacy import Block, Vector

WIDTHS = [8, 16, 24, 32, 40, 48, 64, 72, 96, 320, 6464]


def wrapped(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


@pytest.mark.slow
@pytest.mark.versions
@settings(max_examples=80)
@given(
    shapes=st.lists(st.tuples(st.integers(0, 3), st.sampled_from(WIDTHS)), max_size=6),
    n_plus=st.sampled_from([0, 1, 31, 70]),
    n_minus=st.sampled_from([0, 1, 33]),
    alphabet=st.sampled_from([range(256), [255], [0, 255], [0] * 20 + [1]]),
)
def test_combine_agrees_with_python_integers(shapes, n_plus, n_minus, alphabet):
    blocks = tuple(Block(*shape) for shape in shapes)
    size = sum(block.nbytes for block in blocks)
    draws = np.random.default_rng(0).choice(alphabet, (1 + n_plus + n_minus, size))
    rows = [row.astype(np.uint8).tobytes() for row in draws]
    total = Vector(blocks, rows[0]).combine(rows[1 : 1 + n_plus], rows[1 + n_plus :])
    expected, start = [], 0
    for block in blocks:
        for _ in range(block.length):
            stop = start + block.bits // 8
            slot = [int.from_bytes(row[start:stop], "little") for row in rows]
            expected.append(wrapped(sum(slot[: 1 + n_plus]) - sum(slot[1 + n_plus :]), block.bits))
            start = stop
    assert [value for array in total.integers() for value in array.tolist()] == expected


@pytest.mark.parametrize("bits", WIDTHS)
@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64, np.uint32])
def test_packing_extends_the_sign_and_wraps(bits, dtype):
    values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
    for array in (np.array(values, dtype), np.array(values, object)):
        (read,) = Vector.of([Block(4, bits)], [array]).integers()
        assert read.tolist() == [wrapped(value, bits) for value in values]


def test_long_vectors_are_added_one_at_a_time():
    size = 1 << 20
    start = Vector((Block(size // 8, 32), Block(size // 8, 32)), bytes(size))
    tracemalloc.start()
    total = start.combine((bytes([1]) * size for _ in range(50)), [bytes([2]) * size])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total.data == bytes([48]) * size
    assert peak < 8 * size


def test_a_vector_of_another_length_is_refused():
    with pytest.raises(ValueError, match="4 bytes"):
        Vector((Block(1, 32),), bytes(4)).combine([bytes(3), bytes(5)])
