import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privacy import DifferentialPrivacy, Masking, Plain, secure_sum


def rows_of(values):
    return st.lists(st.lists(values, min_size=3, max_size=3), min_size=2, max_size=5)


@given(rows_of(st.integers(-(2**255), 2**255 - 1)), st.sampled_from([Plain(), Masking()]))
def test_python_integers_add_exactly(rows, mechanism):
    assert secure_sum(rows, mechanism).tolist() == [sum(c) for c in zip(*rows, strict=True)]


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_totals_never_wrap(dtype):
    ends = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    assert secure_sum([np.array(ends, dtype)] * 5).tolist() == [5 * end for end in ends]


@pytest.mark.parametrize("bits", [31, 32, 3000])
def test_the_declared_width_is_held_to(bits):
    half = 2 ** (bits - 1)
    assert secure_sum([[-half, half - 1]] * 3, bits=bits).tolist() == [-3 * half, 3 * half - 3]
    for value in (half, -half - 1):
        with pytest.raises(ValueError, match=r'"b".*raise `bits`'):
            secure_sum({"a": [0], "b": [value]}, bits=bits)


@given(rows_of(st.floats(-1e18, 1e18).filter(lambda x: x == 0 or abs(x) > 1e-3)))
def test_floats_add_with_one_rounding(rows):
    expected = [math.fsum(column) for column in zip(*rows, strict=True)]
    assert secure_sum(np.array(rows)).tolist() == expected


def test_floats_round_to_the_declared_fraction():
    assert secure_sum([[0.3, -0.3], [1, 2]], fraction_bits=2).tolist() == [1.25, 1.75]
    assert secure_sum([[1e-100], [3e-100]], fraction_bits=400).tolist() == [1e-100 + 3e-100]


def test_shapes_and_types_are_kept():
    total = secure_sum([np.eye(2, dtype=bool), [[1, 2], [3, 4]]])
    assert (total.dtype, total.tolist()) == (np.int64, [[2, 2], [3, 5]])
    assert secure_sum([[], []]).shape == (0,)
    assert secure_sum([2, 3]) == 5


def test_the_width_does_not_follow_the_values():
    widths = []

    class Watched(Plain):
        def aggregator(self, session, introductions):
            aggregator = super().aggregator(session, introductions)
            run = aggregator.sum
            aggregator.sum = lambda request: widths.append(request.blocks) or run(request)
            return aggregator

    secure_sum([[0], [1]], Watched())
    secure_sum([[2**200], [1]], Watched())
    assert widths[0] == widths[1]


@pytest.mark.parametrize(
    "bad",
    [[1], [1, np.nan], [1, np.inf], [1, 1e19], [1, 2**256], [0.5, 10**400], [1, "2"], [1, None]],
)
def test_bad_input_names_its_client(bad):
    with pytest.raises(ValueError, match='"client-1"'):
        secure_sum([[1, 2], bad])


@pytest.mark.parametrize(("vectors", "mechanism"), [([], Plain()), ([[1], [2]], "masking")])
def test_bad_arguments_are_refused(vectors, mechanism):
    with pytest.raises(ValueError, match=r"needs clients|expected a mechanism"):
        secure_sum(vectors, mechanism)


def test_a_noisy_sum_carries_the_noise_that_rho_buys():
    mechanism, rows = DifferentialPrivacy(5, colluders=0), np.full((3, 2000), 7)
    total = secure_sum(rows, mechanism, sensitivity=2, rho=0.02)
    assert total.mean() == pytest.approx(21, abs=1.5)
    assert total.std() == pytest.approx(2 / math.sqrt(2 * 0.02), rel=0.15)
    with pytest.raises(ValueError, match="sensitivity"):
        secure_sum(rows, mechanism)
