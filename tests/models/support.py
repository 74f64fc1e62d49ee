"""Tables for the models' tests, and comparisons to 1e-6 of a column's scale."""

import numpy as np
import sklearn

# Version 1.6 counts rows where it should add weights, and leaves part of sigma_ out.
RIDGE_IS_CURRENT = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 9)


def correlated(n_rows, width, seed=0):
    rng = np.random.default_rng(seed)
    common = rng.normal(size=(n_rows, 2)) @ rng.normal(size=(2, width))
    return common + 0.5 * rng.normal(size=(n_rows, width)) + np.arange(width)


def with_gaps(X, share=0.2, seed=1):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def blobs(n_rows, n_clusters, width, seed=0, apart=8):
    rng = np.random.default_rng(seed)
    centres = rng.normal(scale=apart, size=(n_clusters, width))
    return centres[rng.integers(n_clusters, size=n_rows)] + rng.normal(size=(n_rows, width))


def assert_columns_close(ours, expected, tolerance=1e-6):
    ours, expected = np.asarray(ours, float), np.asarray(expected, float)
    assert ours.shape == expected.shape
    spread = expected.std(axis=0)
    error = np.abs(ours - expected) / np.where(spread > 0, spread, 1)
    assert error.max(initial=0) <= tolerance


def same_ridge(ours, pooled, case):
    X, y = np.asarray(case.X, float), np.ravel(case.y)
    assert np.abs((ours.coef_ - pooled.coef_) * X.std(axis=0)).max() <= 1e-6 * (y.std() or 1)
    assert_columns_close(ours.predict(case.X), pooled.predict(case.X))
    assert ours.n_iter_ == pooled.n_iter_
    for name in ("alpha_", "lambda_", "scores_", "X_offset_", "X_scale_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(pooled, name), 1e-6, 1e-12)
    if RIDGE_IS_CURRENT or len(X) > X.shape[1]:
        assert np.abs(ours.sigma_ - pooled.sigma_).max() <= 1e-6 * np.abs(pooled.sigma_).max()
    assert vars(ours).keys() == vars(pooled).keys()


def same_imputer(ours, pooled, case):
    assert ours.n_iter_ == pooled.n_iter_
    assert [(j, list(near)) for j, near, _ in ours.imputation_sequence_] == [
        (j, list(near)) for j, near, _ in pooled.imputation_sequence_
    ]
    assert list(ours.get_feature_names_out()) == list(pooled.get_feature_names_out())
    assert vars(ours).keys() == vars(pooled).keys()
    result, expected = ours.transform(case.X.copy()), pooled.transform(case.X.copy())
    assert type(result) is type(expected)
    assert_columns_close(result, expected)


def same_clusters(ours, pooled, case):
    assert ours.n_iter_ == pooled.n_iter_
    np.testing.assert_allclose(ours.cluster_centers_, pooled.cluster_centers_, 1e-15, 1e-9)
    np.testing.assert_allclose(ours.inertia_, pooled.inertia_, rtol=1e-9)
    np.testing.assert_array_equal(ours.predict(case.X), pooled.predict(case.X))
    assert list(ours.get_feature_names_out()) == list(pooled.get_feature_names_out())
    assert not hasattr(ours, "labels_")
