"""Tables split by column, and the comparison with scikit-learn on the whole table."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import clone

from fedps import Federation, Masking


def split(X, widths):
    source, edges = getattr(X, "iloc", X), np.cumsum([0, *widths])
    return [source[:, edges[i] : edges[i + 1]] for i in range(len(widths))]


def federation(X, widths, y=None, privacy=None, **options):
    """The last client holds y."""
    options.setdefault("allow_row_disclosure", True)
    labels = None if y is None else {f"client-{len(widths) - 1}": y}
    return Federation(
        split(X, widths), labels, layout="vertical", privacy=privacy or Masking(), **options
    )


def correlated(n_rows, width, missing=0.0, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 2)) @ random.normal(size=(2, width))
    X += random.normal(scale=0.5, size=X.shape)
    X[random.random(X.shape) < missing] = np.nan
    return X


def framed(X):
    return pd.DataFrame(X, np.arange(len(X))[::-1] * 3, [f"c{j}" for j in range(X.shape[1])])


def dense(X):
    return X.toarray() if sp.issparse(X) else np.asarray(X)


def joined(parts):
    if all(isinstance(part, pd.DataFrame) for part in parts):
        return pd.concat(parts, axis=1)
    return np.hstack([dense(part) for part in parts])


def pooled(estimator):
    estimator = clone(estimator)
    return estimator.set_params(**{k: None for k in estimator.get_params() if "subsample" in k})


def assert_same_table(parts, expected, tolerance=1e-9):
    """To `tolerance` of each column's deviation. DataFrames are matched by column name."""
    ours = joined(parts)
    if isinstance(expected, pd.DataFrame):
        assert sorted(ours.columns) == sorted(expected.columns)
        assert ours.index.equals(expected.index)
        for part in parts:
            assert list(part.columns) == [c for c in expected.columns if c in part.columns]
        ours = ours[expected.columns]
        text = expected.select_dtypes(exclude=["number", "bool"]).columns
        assert ours[text].to_numpy().tolist() == expected[text].to_numpy().tolist()
        ours, expected = ours.drop(columns=text), expected.drop(columns=text)
    ours, expected = dense(ours).astype(float), dense(expected).astype(float)
    assert ours.shape == expected.shape
    scale = np.nanstd(expected, axis=0)
    scale[scale < 1e-12] = 1
    np.testing.assert_allclose((ours - expected) / scale, expected * 0, rtol=0, atol=tolerance)
