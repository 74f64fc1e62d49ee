import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from privacy import Block, Request, Vector
from privacy.masking import masks

BLOCKS = st.builds(Block, st.integers(0, 40), st.sampled_from([8, 24, 48, 64, 368, 544]))


@given(st.lists(BLOCKS, min_size=1, max_size=4))
def test_a_vector_masked_in_pieces_gets_each_streams_own_bytes(blocks):
    request, size = Request(3, b"query", tuple(blocks)), sum(block.nbytes for block in blocks)
    vector = Vector(request.blocks, os.urandom(size))
    plus, minus = ([masks.Stream(os.urandom(32)) for _ in range(2)] for _ in range(2))
    whole = [[s.expand(masks._counter(request), bytes(size)) for s in own] for own in (plus, minus)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(masks, "_PIECE_BYTES", 50)
        assert masks.apply_masks(request, vector, plus, minus) == vector.combine(*whole)
