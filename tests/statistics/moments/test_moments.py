"""Moments on the inputs that break other tools."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.preprocessing import Normalizer, StandardScaler

from fedps import Federation, Plain
from tests.mechanisms import EXACT
from tests.pooled import split


def column(*values):
    return np.array(values, dtype=float).reshape(-1, 1)


@pytest.fixture(params=EXACT)
def fit(request):
    return lambda parts: Federation(parts, privacy=EXACT[request.param]).fit(StandardScaler())


@pytest.mark.parametrize(
    ("parts", "mean", "variance"),
    [
        ([column(1, 3), column(50, 70), column(900, 1100)], 354, 212585.667),
        ([column(0, 2), column(100, 102, 104, 106)], 69, 2315.667),
        ([column(), column(1, 2, 3), column(4, 5, 6)], 3.5, 2.91667),
        ([column(7), column(np.nan, np.nan), column(1, 4)], 4, 6),
    ],
)
def test_known_answers(fit, parts, mean, variance):
    scaler = fit(parts)
    assert scaler.mean_[0] == mean
    assert scaler.var_[0] == pytest.approx(variance, rel=2e-6)


def test_offsets_and_scales_need_no_setting(fit):
    X = np.random.default_rng(0).normal([1e9, 1e-4, 0.7], [1, 1e-5, 0], (500, 3))
    expected = [np.std(X[:, 0] - 1e9), np.std(X[:, 1]), 1]
    np.testing.assert_allclose(fit(split(X)).scale_, expected, rtol=1e-12)


@pytest.mark.parametrize("magnitude", [1e-120, 1e20, 1e150, 1e300])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_extreme_values_get_a_wider_window(magnitude, container):
    parts = [container(column(*values) * magnitude) for values in ((1, 3), (5, 0, 6))]
    scaler = Federation(parts).fit(StandardScaler(with_mean=False))
    assert scaler.mean_[0] == pytest.approx(3 * magnitude, rel=1e-14, abs=0)
    assert scaler.var_[0] == pytest.approx(5.2 * magnitude * magnitude, rel=1e-14, abs=0)
    assert scaler.scale_[0] == pytest.approx(5.2**0.5 * magnitude, rel=1e-14, abs=0)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "Int64", "Float32", "object"])
def test_any_numeric_dtype_gives_the_float64_result(fit, dtype):
    values = pd.DataFrame({"x": [2**30, 2**30 + 128, -(2**30), 256, 2**30]})
    scaler = fit(split(values.astype(dtype)))
    assert scaler.var_[0] == pytest.approx(values.x.to_numpy(float).var(), rel=1e-14)


@pytest.mark.parametrize(("dtype", "gap"), [("bool", False), ("boolean", pd.NA)])
def test_booleans_are_numbers(fit, dtype, gap):
    frame = pd.DataFrame({"x": pd.Series([True, False, True, gap], dtype=dtype)})
    assert fit(split(frame)).mean_[0] == frame.x.astype("Float64").mean()


@pytest.mark.parametrize("estimator", [StandardScaler(with_mean=False), Normalizer()])
@pytest.mark.parametrize(
    ("value", "cause"), [(np.inf, "infinite"), (-np.inf, "infinite"), ("n/a", "text")]
)
def test_a_bad_value_names_the_client_and_column(estimator, value, cause):
    good = pd.DataFrame({"height": [1.0, 2.0], "age": [3.0, 4.0]})
    fed = Federation({"north": good, "south": good.assign(age=[5.0, value])})
    with pytest.raises(ValueError, match=f'client "south", column "age".*{cause}'):
        fed.fit(estimator)


def test_an_infinite_value_in_a_sparse_part_names_its_column():
    parts = [sp.csr_array(np.eye(3)), sp.csr_array(np.diag([0, 1, np.inf]))]
    with pytest.raises(ValueError, match='client "client-1", column 2'):
        Federation(parts).fit(StandardScaler(with_mean=False))


@given(
    arrays(float, 12, elements=st.floats(-1e6, 1e6, width=32) | st.just(np.nan)),
    arrays(float, 12, elements=st.sampled_from([0, 0.25, 1, 3])),
    st.sampled_from([0, 1e9]),
    st.lists(st.integers(0, 12), max_size=4),
)
def test_moments_match_exact_fractions_for_any_split(values, weights, offset, cuts):
    X, cuts = (values + offset)[:, None], sorted(cuts)
    fed = Federation(split(X, cuts), privacy=Plain())
    scaler = fed.fit(StandardScaler(), sample_weight=split(weights, cuts))
    pairs = [(Fraction(x), Fraction(w)) for x, w in zip(X[:, 0], weights, strict=True) if x == x]
    if not (count := sum(w for _, w in pairs)):
        assert np.isnan(scaler.mean_[0])
        return
    mean = sum(x * w for x, w in pairs) / count
    variance = float(sum((x - mean) ** 2 * w for x, w in pairs) / count)
    assert scaler.mean_[0] == pytest.approx(float(mean), rel=1e-15, abs=1e-12 * variance**0.5)
    assert scaler.var_[0] == pytest.approx(variance, rel=1e-12, abs=1e-60)


def test_costs_on_cover(cover):
    fed = Federation(np.array_split(cover, 30))
    scaler = fed.fit(StandardScaler())
    np.testing.assert_allclose(scaler.scale_, cover.std(axis=0), rtol=1e-9)
    assert fed.ledger.rounds <= 4
    assert max(fed.ledger.bytes_up.values()) <= 10_000
