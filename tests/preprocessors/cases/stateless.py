import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.feature_selection import VarianceThreshold
from sklearn.preprocessing import Binarizer, FunctionTransformer, Normalizer, PolynomialFeatures

from tests.pooled import Case

rng = np.random.default_rng(2)
X = np.column_stack([rng.normal(0, 1, 12), rng.integers(0, 99, 12), np.full(12, 0.7)])
FRAME = pd.DataFrame(X, columns=list("abc"))
HOLES = np.column_stack([X, np.where(X[:, 0] > 0, X[:, 1], np.nan)])
SPARSE = sp.csr_array(np.where(rng.random(X.shape) < 0.5, 0, X))

CASES = [
    Case("normalizer", Normalizer(), FRAME),
    Case("normalizer-l1-sparse", Normalizer("l1", copy=False), SPARSE),
    Case("normalizer-max", Normalizer("max").set_output(transform="pandas"), FRAME),
    Case("binarizer", Binarizer(threshold=0.5), X),
    Case("binarizer-sparse", Binarizer(threshold=0.7), SPARSE),
    Case("polynomial", PolynomialFeatures((2, 3), include_bias=False, order="F"), FRAME),
    Case("polynomial-sparse", PolynomialFeatures(interaction_only=True), SPARSE),
    Case("function", FunctionTransformer(np.arcsinh, np.sinh, feature_names_out="one-to-one"), X),
    Case("function-options", FunctionTransformer(np.round, kw_args={"decimals": 1}), FRAME),
    Case("function-sparse", FunctionTransformer(abs, validate=True, accept_sparse=True), SPARSE),
    Case("variance", VarianceThreshold(), HOLES),
    Case("variance-threshold", VarianceThreshold(2.0), FRAME),
    Case("variance-sparse", VarianceThreshold(), SPARSE),
]
