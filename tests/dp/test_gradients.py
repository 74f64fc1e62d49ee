"""Before their sum is rounded, each row adds a vector of its own, no longer than the clip."""

import math
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from fedps import DifferentialPrivacy
from fedps.core.names import name_of
from fedps.core.training import Network, n_outputs
from fedps.dp import gradients, kernels
from fedps.dp.gradients import ClippedGradients
from fedps.protocol.policy import Policy
from fedps.protocol.rows import Rows, Site
from privacy import Masking, Refused, Seat, Session

NORM = gradients._NORM
ODD = [math.nan, math.inf, -1e308, 3e38, 1e19, 1e-45, -0.0]
# These take each width of strip, with and without padding, and more than one mask.
widths = st.sampled_from([1, 3, 8, 21, 64, 91, 130])
seeds = st.integers(0, 2**32)


def rows_of(X, y):
    dp = DifferentialPrivacy(1)
    site = Site(Seat(Session(b"", ("client",), 1), "client"), dp, Policy([dp]), {})
    return Rows(site, X, y, None, range(X.shape[1]))


def half_zeros(rng, *shape):
    return rng.normal(size=shape) * rng.integers(2, size=shape)


def step_and_table(seed, inner, n_classes=3, activation="relu", has_bias=True, clip=1e-3):
    rng, classes = np.random.default_rng(seed), tuple(map(name_of, range(n_classes)))
    network = Network(
        (*inner, n_outputs(classes)), classes, np.ones(n_classes), activation, has_bias
    )
    weights = rng.normal(scale=0.3, size=network.size).astype(np.float32)
    X = half_zeros(rng, 150, inner[0])
    X[: len(ODD), 0], X[len(ODD)] = ODD, 0
    return ClippedGradients(1.0, network, weights, clip), X, rng.integers(n_classes, size=len(X))


def unrounded_sum(step, rows, sample):
    with mock.patch.multiple(ClippedGradients, unit=NORM, bits=64):
        return step.over(rows, np.asarray(sample))


def check_sensitivity(step, X, y):
    """Takes the first rows out one by one, which moves all others to another place."""
    rows, everyone = rows_of(X, y), np.arange(len(X))
    before = unrounded_sum(step, rows, everyone)
    for row in range(len(ODD) + 5):
        own = unrounded_sum(step, rows, [row])
        after = unrounded_sum(step, rows, everyone[row + 1 :])
        assert (before - after == own).all(), "a row changed what others add"
        assert sum(term**2 for term in own[own != 0].tolist()) <= NORM**2, "a row is too long"
        before = after


@settings(max_examples=15)
@given(
    seed=seeds,
    inner=st.lists(widths, min_size=1, max_size=3),
    n_classes=st.sampled_from([2, 3, 9]),
    activation=st.sampled_from(["identity", "logistic", "relu", "tanh"]),
    has_bias=st.booleans(),
    clip=st.sampled_from([1e-300, 1e-3, 1.0, 1e9]),
)
def test_each_row_adds_its_own_vector_within_the_clip(
    seed, inner, n_classes, activation, has_bias, clip
):
    with mock.patch.object(gradients, "_BLOCK_UNITS", 1 if seed % 2 else gradients._BLOCK_UNITS):
        check_sensitivity(*step_and_table(seed, inner, n_classes, activation, has_bias, clip))


def test_the_check_catches_a_clip_that_is_slightly_too_wide(monkeypatch):
    monkeypatch.setattr(gradients, "_MARGIN", 1.001)
    with pytest.raises(AssertionError, match="too long"):
        check_sensitivity(*step_and_table(0, (21, 21)))


def test_the_check_catches_a_product_whose_last_bit_depends_on_the_place(monkeypatch):
    def uneven(units, matrix, bias, floor, out):
        multiply(units, matrix, bias, floor, out)
        out[::2] *= np.float32(1 + 2**-23)

    multiply = kernels.multiply
    monkeypatch.setattr(kernels, "multiply", uneven)
    with pytest.raises(AssertionError, match="what others add"):
        check_sensitivity(*step_and_table(0, (21, 21)))


def test_a_sparse_table_gives_the_sum_of_the_dense_one():
    step, X, y = step_and_table(0, (91, 8))
    sample = np.arange(len(X))
    dense = unrounded_sum(step, rows_of(X, y), sample)
    assert dense.any()
    assert (unrounded_sum(step, rows_of(sp.csr_array(X), y), sample) == dense).all()


def test_a_row_that_is_infinite_in_float32_adds_nothing_and_has_no_logits():
    step, _, _ = step_and_table(0, (1, 3), activation="tanh")
    rows = rows_of(np.array([[math.inf], [-1e308], [math.nan], [1.0]]), np.array([0, 0, 0, 2]))
    assert not unrounded_sum(step, rows, [0, 1, 2]).any()
    _, classes, _ = gradients.logits_of(step.network, step.weights, rows)
    assert classes.tolist() == [2]


@pytest.mark.parametrize("n_columns", [2, 4])
def test_a_table_that_is_not_as_wide_as_its_labels_reaches_no_kernel(n_columns):
    step, _, _ = step_and_table(0, (3,))
    rows = rows_of(sp.csr_array(np.ones((2, n_columns))), np.arange(2))
    rows = rows.holding(rows.X, labels=range(3))
    problem = f"3 inputs got {n_columns} columns"
    with mock.patch.object(kernels, "multiply", side_effect=AssertionError):
        with pytest.raises(ValueError, match=problem):
            step.local(rows)
        with pytest.raises(ValueError, match=problem):
            gradients.logits_of(step.network, step.weights, rows)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("kernel", ["multiply", "square_norms", "add_outer_products"])
def test_a_kernel_runs_although_no_row_has_a_class(kernel, container):
    """Otherwise the time that it takes to load would tell whether some row has a rare class."""
    step, _, _ = step_and_table(0, (3, 8))
    rows = rows_of(container(np.ones((2, 3))), np.array([7, 7]))
    with mock.patch.object(kernels, kernel, wraps=getattr(kernels, kernel)) as watched:
        assert step.local(rows).tolist() == [0] * step.length
    assert watched.called


def test_gradients_without_noise_need_the_client_s_consent():
    step, X, y = step_and_table(0, (3,))
    noisy = rows_of(X, y).site
    step.permit(noisy)
    with pytest.raises(Refused, match="allow_row_disclosure"):
        step.permit(replace(noisy, mechanism=Masking()))


@settings(max_examples=25)
@given(seed=seeds, n_rows=st.sampled_from([1, 64, 131]), n_in=widths, n_out=widths)
def test_the_kernels_agree_with_numpy(seed, n_rows, n_in, n_out):
    """Whole numbers, so that both sides are exact."""
    rng = np.random.default_rng(seed)
    inputs, errors, layer = (
        np.rint(20 * half_zeros(rng, *shape)).astype(np.float32)
        for shape in ((n_rows, n_in), (n_rows, n_out), (n_in + 1, n_out))
    )
    product, squares = np.empty_like(errors), np.empty(n_rows)
    kernels.multiply(inputs, layer[:-1], layer[-1], np.float32(-50), product)
    assert (product == np.maximum(inputs @ layer[:-1] + layer[-1], -50)).all()
    kernels.square_norms(inputs, squares)
    assert (squares == (inputs**2).sum(axis=1)).all()

    total, scales = np.ones(layer.shape, np.int64), rng.uniform(0, 100, (2, n_rows))
    kernels.add_outer_products(total, inputs, scales[0], errors, scales[1])
    with_ones = np.column_stack([inputs, np.ones(n_rows)])
    assert (total == 1 + np.trunc(with_ones.T * scales[0]) @ np.trunc(errors.T * scales[1]).T).all()
