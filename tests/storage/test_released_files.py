"""Files that earlier releases saved must keep working. Never regenerate these fixtures."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as pre
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline

import fedps
from tests.pooled import Case, assert_close, fit_pooled

FIXTURES = Path(__file__).parent.parent / "fixtures" / "fitted-v1"
X = pd.DataFrame(
    {
        "size": [1.0, 2, 4, 8, 16, 90, 3, 5],
        "gaps": [np.nan, 7, 1, np.nan, 3, 3, 9, 2],
        "town": ["Łódź", "Oslo", "Oslo", "東京", "Oslo", "Łódź", "Rome", "Łódź"],
    }
)
NUMERIC = [
    pre.StandardScaler(),
    pre.MinMaxScaler((-1, 2)),
    pre.MaxAbsScaler(),
    pre.RobustScaler(),
    pre.Normalizer(),
    pre.Binarizer(threshold=3),
    pre.PowerTransformer(),
    pre.QuantileTransformer(n_quantiles=4),
    pre.SplineTransformer(n_knots=3),
    pre.KBinsDiscretizer(3, strategy="uniform"),
    pre.PolynomialFeatures(),
    pre.FunctionTransformer(np.log),
    VarianceThreshold(),
]
TEXT = [pre.OrdinalEncoder(), pre.OneHotEncoder(min_frequency=2), pre.TargetEncoder(smooth=1.0)]
FEATURES = make_column_transformer(
    *((step, ["size"]) for step in NUMERIC),
    *((step, make_column_selector("town")) for step in TEXT),
    (make_pipeline(SimpleImputer(add_indicator=True), pre.StandardScaler()), ["gaps"]),
    (MissingIndicator(), ["gaps"]),
    ("passthrough", ["size"]),
)
CASES = [
    Case("features", FEATURES, X, X["size"] / 7),
    Case("label-encoder", pre.LabelEncoder(), X, X.town),
    Case("label-binarizer", pre.LabelBinarizer(), X, X.town),
    Case("multi-label-binarizer", pre.MultiLabelBinarizer(), X, [set(town) for town in X.town]),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_format_version_1_loads_whole(case):
    loaded = fedps.load(FIXTURES / f"{case.name}.json", case.estimator)
    pooled = fit_pooled(case)
    if case.estimator is FEATURES:
        # The file holds the interpolated quantiles that scikit-learn found before 1.10.
        quantiles = np.quantile(X[["size"]], np.linspace(0, 1, 4), axis=0)
        pooled.named_transformers_["quantiletransformer"].quantiles_ = quantiles
    expected = pooled.transform(case.transform_input)
    assert_close(loaded.transform(case.transform_input), expected, 1e-5)
