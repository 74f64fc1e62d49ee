import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MaxAbsScaler,
    MinMaxScaler,
    QuantileTransformer,
    RobustScaler,
    SplineTransformer,
)

from fedps.sklearn_compat.versions import SKLEARN
from tests.pooled import Case

rng = np.random.default_rng(1)
X = np.column_stack([rng.uniform(-3, 9, 30), rng.integers(1, 8, 30)])
ONE = X[:, :1]
CONSTANT = np.column_stack([X[:, 1], np.full(30, 0.7)])
HOLES = np.where(rng.random(X.shape) < 0.2, np.nan, X)
HOLES[:10, 0] = np.nan
FRAME = pd.DataFrame(X, columns=["a", "b"])
SPARSE = sp.csr_array(np.where(rng.random(X.shape) < [0.4, 1], 0, HOLES))
WEIGHTS = rng.random(30) * (rng.random(30) < 0.8)
WEIGHTS[X[:, 0].argmax()] = 0
COPIES = rng.integers(0, 4, 30).astype(float)
TOP_HEAVY = np.column_stack([X[:, 1] > 3, X[:, 1].clip(max=4), 1e-9 * (X[:, 1] > 3)])


def bins(n_bins=3, **options):
    return KBinsDiscretizer(n_bins, **options)


CASES = [
    Case("minmax", MinMaxScaler((-1, 3), clip=True), HOLES),
    Case("minmax-constant", MinMaxScaler(), CONSTANT),
    Case("minmax-frame", MinMaxScaler(copy=False).set_output(transform="pandas"), FRAME),
    Case("maxabs", MaxAbsScaler(), -HOLES),
    Case("maxabs-sparse", MaxAbsScaler(), SPARSE),
    Case("robust", RobustScaler(), HOLES),
    Case("robust-range", RobustScaler(quantile_range=(10, 80), unit_variance=True), CONSTANT),
    Case("robust-no-scale", RobustScaler(with_scaling=False), FRAME),
    Case("robust-neither", RobustScaler(with_scaling=False, with_centering=False), X),
    Case("robust-sparse", RobustScaler(with_centering=False), SPARSE),
    Case("quantile", QuantileTransformer(n_quantiles=4, output_distribution="normal"), HOLES),
    Case("quantile-few-rows", QuantileTransformer(), FRAME[:5]),
    Case("quantile-sparse", QuantileTransformer(n_quantiles=3, subsample=5), abs(SPARSE)),
    Case("quantile-stored", QuantileTransformer(n_quantiles=3, ignore_implicit_zeros=True), SPARSE),
    Case("spline", SplineTransformer().set_output(transform="pandas"), FRAME),
    Case("spline-weighted", SplineTransformer(3, 1, include_bias=False), ONE, weights=WEIGHTS),
    Case("spline-periodic", SplineTransformer(3, 2, knots="quantile", extrapolation="periodic"), X),
    Case(
        "spline-quantile-weighted",
        SplineTransformer(4, knots="quantile", extrapolation="linear", order="F"),
        ONE,
        weights=WEIGHTS,
    ),
    Case(
        "spline-given",
        SplineTransformer(
            knots=[[0, 1], [1, 2], [5, 3]], extrapolation="continue", sparse_output=True
        ),
        X,
    ),
    Case("spline-constant", SplineTransformer(), CONSTANT),
    Case("spline-constant-sparse", SplineTransformer(sparse_output=True), CONSTANT),
    Case("spline-tied-knots", SplineTransformer(knots="quantile"), TOP_HEAVY),
    Case("kbins-ties-at-the-top", bins(5, encode="ordinal"), TOP_HEAVY),
    Case("kbins-uniform", bins(strategy="uniform", dtype=np.float32), CONSTANT),
    Case("kbins-quantile", bins([2, 9], encode="onehot-dense"), FRAME),
    Case("kbins-quantile-weighted", bins(encode="ordinal", subsample=5), ONE, weights=COPIES),
    Case("kbins-kmeans", bins([3, 2], strategy="kmeans"), X),
    Case("kbins-kmeans-weighted", bins(strategy="kmeans"), ONE, weights=WEIGHTS),
]
if "quantile_method" in bins().get_params():
    CASES += [
        Case("kbins-uniform-weighted", bins(strategy="uniform"), ONE, weights=WEIGHTS),
        Case("kbins-hazen", bins(quantile_method="hazen"), ONE),
    ]
if "handle_missing" in SplineTransformer().get_params():
    CASES.append(Case("spline-nan", SplineTransformer(handle_missing="zeros"), HOLES))
if SKLEARN >= (1, 10):
    CASES += [
        Case("quantile-weighted", QuantileTransformer(n_quantiles=9), HOLES, weights=WEIGHTS),
        Case("quantile-copies", QuantileTransformer(n_quantiles=11), HOLES, weights=COPIES),
    ]
