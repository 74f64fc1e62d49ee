"""The reference for every fit: scikit-learn on the pooled rows."""

import warnings
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.interpolate import BSpline
from sklearn.base import BaseEstimator, clone

from fedps import Federation
from fedps.registry import declaration_of


@dataclass
class Case:
    """An estimator and a table. `compare(ours, pooled, case)` replaces the usual comparison."""

    name: str
    estimator: object
    X: object
    y: object = None
    weights: object = None
    compare: Callable | None = None
    options: dict = field(default_factory=dict)

    @property
    def transform_input(self):
        return self.y if declaration_of(self.estimator).reads_labels else self.X


def split(rows, cuts=None):
    """By default four uneven parts: one has a single row and one has none."""
    if rows is None:
        return None
    n = rows.shape[0] if hasattr(rows, "shape") else len(rows)
    cuts = [0, *((n // 3, n // 3, min(n, n // 3 + 1)) if cuts is None else cuts), n]
    source = getattr(rows, "iloc", rows)
    return [source[cuts[i] : cuts[i + 1]] for i in range(len(cuts) - 1)]


def consenting(*parts, **options):
    """A federation whose clients accept that a fit shows their rows."""
    return Federation(*parts, **{"allow_row_disclosure": True} | options)


def federate(case, mechanism, cuts=None, **options):
    """The federation, and the estimator that it fitted.

    Cases are tiny or odd on purpose, so it consents to their rows being shown unless told not to.
    """
    options = case.options | options
    fed = consenting(split(case.X, cuts), split(case.y, cuts), privacy=mechanism, **options)
    return fed, fed.fit(case.estimator, sample_weight=split(case.weights, cuts))


@contextmanager
def quiet_reference():
    """What the libraries say of an odd table in the reference fit is not under test."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn|scipy|numpy")
        yield


def fit_pooled(case):
    estimator = clone(case.estimator)
    estimator.set_params(**{k: None for k in estimator.get_params() if k.endswith("subsample")})
    if declaration_of(estimator).reads_labels:
        return estimator.fit(case.y)
    weights = {} if case.weights is None else {"sample_weight": case.weights}
    with quiet_reference():
        return estimator.fit(_copy_with_unsigned_zeros(case.X), case.y, **weights)


def _copy_with_unsigned_zeros(X):
    """Which of 0.0 and -0.0 names the category in scikit-learn depends on the CPU's sort."""
    X = X.copy()
    if isinstance(X, pd.DataFrame):
        for position, dtype in enumerate(X.dtypes):
            if dtype.kind == "f":
                X.isetitem(position, X.iloc[:, position] + 0.0)
    elif isinstance(X, np.ndarray) and X.dtype.kind == "f":
        X += 0.0
    return X


def assert_equal_to_pooled(ours, case):
    pooled = fit_pooled(case)
    assert type(ours) is type(pooled)
    if case.compare is not None:
        case.compare(ours, pooled, case)
        return
    assert_close(ours, pooled)
    if hasattr(pooled, "transform"):
        expected = pooled.transform(case.transform_input.copy())
        assert_close(ours.transform(case.transform_input.copy()), expected, 1e-7)
    if hasattr(pooled, "get_feature_names_out") and hasattr(ours, "get_feature_names_out"):
        assert_close(_names_out(ours), _names_out(pooled))


def _names_out(estimator):
    try:
        return estimator.get_feature_names_out()
    except AttributeError:
        return None


def assert_close(ours, expected, tolerance=1e-9, where="result"):
    """Numbers agree to `tolerance`, relative to themselves; everything else is equal."""
    if isinstance(expected, BaseEstimator):
        learned = [k for k in vars(expected) if k.endswith("_") and not k.startswith("_")]
        for name in learned + (["steps"] if hasattr(expected, "steps") else []):
            assert_close(getattr(ours, name), getattr(expected, name), tolerance, f"{where}.{name}")
    elif isinstance(expected, BSpline):
        assert_close(
            [*ours.tck, ours.extrapolate], [*expected.tck, expected.extrapolate], tolerance, where
        )
    elif isinstance(expected, np.random.RandomState):
        assert isinstance(ours, np.random.RandomState), where
    elif isinstance(expected, dict):
        assert ours.keys() == expected.keys(), where
        for key in expected:
            assert_close(ours[key], expected[key], tolerance, f"{where}[{key!r}]")
    elif sp.issparse(expected):
        assert sp.issparse(ours), where
        assert_close(ours.toarray(), expected.toarray(), tolerance, where)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, expected, rtol=tolerance, atol=tolerance, obj=where)
    elif np.asarray(expected, dtype=getattr(expected, "dtype", object)).dtype.kind in "fiub":
        assert np.shape(ours) == np.shape(expected), where
        # The floor serves results that are 0 in exact arithmetic.
        floor = tolerance if where == "result" else 1e-14
        np.testing.assert_allclose(ours, expected, rtol=tolerance, atol=floor, err_msg=where)
    elif isinstance(expected, list | tuple | np.ndarray):
        assert len(ours) == len(expected), where
        for position, item in enumerate(expected):
            assert_close(ours[position], item, tolerance, f"{where}[{position}]")
    elif isinstance(expected, float):
        np.testing.assert_allclose(ours, expected, rtol=tolerance, atol=1e-14, err_msg=where)
    else:
        assert ours is expected or ours == expected, where
