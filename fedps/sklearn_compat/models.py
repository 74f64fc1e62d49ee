"""The private names of KMeans, MLPClassifier, IterativeImputer and KNNImputer."""

from typing import Any

import numpy as np
from sklearn import impute
from sklearn.impute._iterative import _ImputerTriplet
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads

# It is experimental before scikit-learn 1.10, and from then on enabling it warns.
if "IterativeImputer" not in vars(impute):
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
IterativeImputer = impute.IterativeImputer


def complete_kmeans(kmeans: Any) -> None:
    kmeans._n_features_out = len(kmeans.cluster_centers_)
    kmeans._n_threads = _openmp_effective_n_threads()


def complete_mlp(mlp: Any) -> None:
    mlp._label_binarizer = LabelBinarizer().fit(mlp.classes_)


def link(column: int, neighbours: np.ndarray, model: Any) -> Any:
    return _ImputerTriplet(column, neighbours, model)


def empty_columns(imputer: Any) -> np.ndarray:
    return imputer._is_empty_feature


def limits(imputer: Any) -> np.ndarray:
    return np.array([imputer._min_value, imputer._max_value], dtype=np.float64)


def set_limits(imputer: Any, low: np.ndarray, high: np.ndarray) -> None:
    imputer._min_value, imputer._max_value = low, high


def set_filled_columns(imputer: Any, filled: np.ndarray) -> None:
    imputer._valid_mask = filled
