"""PCA on hard tables, its choice of rank, and under DP."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedps import DifferentialPrivacy, Federation, Plain
from tests.dp import support as dp
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.pooled import Case, assert_close, federate
from tests.vertical import support as vertical

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]


rng = np.random.default_rng(0)
MANY = rng.uniform(-1, 1, (2000, 4)) * [4, 2, 1, 0.2] @ np.linalg.qr(rng.normal(size=(4, 4)))[0]
X = MANY[:20]
TABLES = {
    "float32": X.astype(np.float32),
    "constant": np.column_stack([X, np.full(20, 0.5)]),
    "collinear": np.column_stack([X, 2 * X[:, 0]]),
    "wide": rng.normal(size=(20, 23)),
    "offset": X + 1e5,
}


def fitted(pca, X):
    return federate(Case("", pca, X), Plain())[1]


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("pca", [PCA(3, whiten=True), PCA(0.8)], ids=repr)
def test_it_equals_the_full_decomposition(pca, table):
    pooled = clone(pca).set_params(svd_solver="full").fit(TABLES[table].astype(np.float64))
    assert_close(fitted(pca, TABLES[table]), pooled, 1e-7)


@pytest.mark.parametrize("table", ["constant", "wide"])
def test_axes_of_no_variance_complete_the_basis(table):
    X = TABLES[table]
    pca = fitted(PCA(), X)
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(min(X.shape)), atol=1e-9)
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(X)), X, atol=1e-9)


@settings(max_examples=60)
@given(st.integers(0, 2**32 - 1), st.integers(1, 8), st.integers(9, 60), st.floats(0.05, 2))
def test_mle_chooses_the_pooled_rank(seed, width, n_rows, noise):
    random = np.random.default_rng(seed)
    rank = random.integers(1, width + 1)
    X = random.normal(size=(n_rows, rank)) @ random.normal(size=(rank, width))
    X += random.normal(scale=noise, size=X.shape)
    assert fitted(PCA("mle"), X).n_components_ == PCA("mle").fit(X).n_components_


@pytest.mark.parametrize("table", ["constant", "collinear"])
def test_mle_finds_an_exact_rank(table):
    assert fitted(PCA("mle"), TABLES[table]).n_components_ == 4


@pytest.mark.parametrize(
    ("pca", "table", "message"),
    [
        (PCA(5), X, "needs 5 columns"),
        (PCA(4), X[:3], "needs 4 rows"),
        (PCA(1), X[:1], "at least 2 rows"),
        (PCA(1), np.where(X > 1, np.nan, X), "has NaN"),
        (PCA(0.5, svd_solver="randomized"), X, "Pass a count"),
        (PCA(1, svd_solver="full"), sp.csr_array(X), "no sparse input"),
        (PCA("mle"), np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]), "equal variances"),
    ],
)
def test_bad_input_is_named(pca, table, message):
    with pytest.raises(ValueError, match=message):
        Federation([table, table[:0]], privacy=Plain(), allow_row_disclosure=True).fit(pca)


def test_vertically_it_takes_one_clients_columns():
    fed = vertical.federation(X, [2, 2])
    with pytest.raises(ValueError, match="PCA reads columns of"):
        fed.fit(PCA(1))
    recipe = make_column_transformer((PCA(1), [0, 1]), (PCA(1), [2, 3]))
    vertical.assert_same_table(fed.transform(fed.fit(recipe)), clone(recipe).fit_transform(X))


@pytest.mark.parametrize("pca", [PCA(2), PCA(0.9, whiten=True), PCA("mle")], ids=repr)
def test_with_next_to_no_noise_it_is_the_pooled_one(pca):
    recipe = make_pipeline(pca, StandardScaler())
    ours = dp.federation(MANY, bounds=(-5, 5)).fit(recipe)
    np.testing.assert_allclose(ours.transform(MANY), clone(recipe).fit_transform(MANY), atol=0.02)


@pytest.mark.parametrize("pca", [PCA(), PCA(0.9, whiten=True), PCA("mle")], ids=repr)
def test_odd_cells_and_heavy_noise_never_stop_a_fit(pca):
    odd = X.astype(object)
    odd[:6, 0] = [np.inf, -1e308, "?", None, -50, np.nan]
    fed = Federation([odd, X[:0], X], privacy=DifferentialPrivacy(0.1, bounds=(-5, 5)))
    assert np.isfinite(fed.fit(make_pipeline(pca, StandardScaler())).transform(X)).all()
    assert 0 < fed.ledger.epsilon <= 0.1
