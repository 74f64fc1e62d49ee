from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedps.statistics.linear.gram import gram_from, product_sums, symmetric
from tests.models.support import correlated


def pooled_gram(parts, weights=None):
    weights = weights or [None] * len(parts)
    total = sum(product_sums(X.copy(), w) for X, w in zip(parts, weights, strict=True))
    return gram_from(symmetric(total, parts[0].shape[1] + 1))


@given(
    n_rows=st.integers(1, 12),
    exponents=st.lists(st.integers(-150, 150), min_size=1, max_size=5),
    offset=st.sampled_from([0, 1e9]),
    seed=st.integers(0, 99),
)
def test_scatter_matches_exact_fractions(n_rows, exponents, offset, seed):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n_rows, len(exponents))) + offset) * 10.0 ** np.array(exponents)
    w, cut = rng.integers(1, 9, n_rows) / 4, [rng.integers(n_rows + 1)]
    gram = pooled_gram(np.split(X, cut), np.split(w, cut))

    exact, weights = np.vectorize(Fraction)(X), np.vectorize(Fraction)(w)
    mean = weights @ exact / weights.sum()
    scatter = (((exact - mean).T * weights) @ (exact - mean)).astype(float)
    norms = np.sqrt(scatter.diagonal())
    assert gram.weight == w.sum()
    assert (np.abs(gram.mean - mean.astype(float)) <= 1e-14 * np.abs(X).max(axis=0)).all()
    assert (np.abs(gram.root.T @ gram.root - scatter) <= 1e-9 * np.outer(norms, norms)).all()


def test_small_singular_values_survive():
    X = correlated(200, 3)
    X[:, 2] = X[:, 0] + 1e-10 * X[:, 2]
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    found = np.linalg.svd(pooled_gram(np.array_split(X, 3)).root, compute_uv=False)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_constant_column_has_no_scatter_or_correlation():
    X = np.column_stack([correlated(50, 2), np.full(50, 0.7)])
    gram = pooled_gram(np.array_split(X, 3))
    assert gram.mean[2] == 0.7
    assert not gram.root[:, 2].any()
    assert np.isnan(gram.correlations()[2]).all()
    assert gram.correlations()[0, 1] == pytest.approx(np.corrcoef(X[:, :2].T)[0, 1])
