from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.impute import IterativeImputer
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline

import fedps
from tests.models.support import assert_columns_close

FIXTURE = Path(__file__).parents[1] / "fixtures" / "models-v1.json"
STEPS = np.arange(24.0)
X = np.column_stack([np.sin(STEPS), np.sin(STEPS) + np.cos(3 * STEPS) / 4])
X[::5, 0] = X[1::7, 1] = np.nan
Y = np.sin(STEPS) + STEPS / 50


def recipe():
    imputer = IterativeImputer(max_iter=1, tol=9, add_indicator=True, min_value=-0.5)
    return make_pipeline(imputer, KMeans(2, init=[[-1, -1, 0, 0], [1, 1, 0, 0]]), BayesianRidge())


def test_a_file_from_scikit_learn_1_6_predicts_as_this_versions_pooled_fit():
    loaded, pooled = fedps.load(FIXTURE), recipe().fit(X, Y)
    assert_columns_close(loaded.predict(X), pooled.predict(X))
    np.testing.assert_array_equal(loaded[:2].predict(X), pooled[:2].predict(X))
    assert list(loaded[:1].get_feature_names_out()) == list(pooled[:1].get_feature_names_out())
