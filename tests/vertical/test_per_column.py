"""Per-column steps and composites, against scikit-learn on the whole table."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import preprocessing as p
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline

from fedps import DifferentialPrivacy, Federation, LocalFit
from tests.expected_warnings import DEGENERATE_COLUMNS
from tests.mechanisms import EXACT
from tests.vertical.support import (
    assert_same_table,
    correlated,
    federation,
    framed,
    pooled,
    split,
)

pytestmark = DEGENERATE_COLUMNS


WIDTHS = [2, 0, 1, 2]
NUMBERS = framed(correlated(40, 5) * [1, 1e-4, 1, 1e3, 1])
GAPS = framed(correlated(40, 5, missing=0.2)).assign(c2=np.nan, c3=1.0)
CODES = framed(np.random.default_rng(0).integers(3, size=(40, 5)))
MIXED = GAPS.assign(c1=list("abcd") * 10, c2=NUMBERS.c2, c4=["x", "y", None, "y"] * 10)
MIXED = MIXED.astype({"c1": object, "c4": object})


def one_hot(**options):
    return p.OneHotEncoder(sparse_output=False, **options)


def columns(*branches, **options):
    return ColumnTransformer([(f"b{i}", *branch) for i, branch in enumerate(branches)], **options)


def row_sums(X):
    return X.sum(axis=1).to_frame("sum")


CASES = [
    (p.StandardScaler(), NUMBERS + 1e9 * (np.arange(5) == 0)),
    (p.MinMaxScaler((-1, 2), clip=True), NUMBERS),
    (p.MaxAbsScaler(copy=False), NUMBERS),
    (p.RobustScaler(quantile_range=(10, 80)), NUMBERS),
    (p.QuantileTransformer(n_quantiles=10, subsample=12), NUMBERS),
    (p.PowerTransformer(), NUMBERS),
    (p.Binarizer(threshold=0.2), NUMBERS),
    (p.KBinsDiscretizer([2, 3, 4, 5, 6], encode="onehot-dense", subsample=9), NUMBERS),
    (p.KBinsDiscretizer(3, encode="ordinal", strategy="kmeans"), NUMBERS),
    (p.SplineTransformer(knots=np.arange(15.0).reshape(3, 5) - 7), NUMBERS),
    (p.FunctionTransformer(np.tanh), NUMBERS),
    (VarianceThreshold(0.1), GAPS.drop(columns="c2").assign(c2=0.0)[GAPS.columns]),
    (SimpleImputer(add_indicator=True), GAPS),
    (SimpleImputer(strategy="median", keep_empty_features=True), GAPS),
    (MissingIndicator(), GAPS),
    (p.OrdinalEncoder(categories=[[0, 1, 2, j + 3] for j in range(5)]), CODES),
    (one_hot(drop=[0, 1, 2, 0, 1]), CODES),
    (one_hot(max_categories=2), CODES),
    (make_pipeline(SimpleImputer(), "passthrough", p.StandardScaler()), GAPS),
    (columns((p.MinMaxScaler(), ["c4", "c0"]), ("drop", [1]), remainder="passthrough"), NUMBERS),
    (columns((p.MinMaxScaler(), slice("c1", "c3")), (p.Binarizer(), [])), NUMBERS),
    (columns((p.MinMaxScaler(), [True, False] * 2 + [True]), remainder=p.Binarizer()), NUMBERS),
    (columns(("passthrough", [-1, 0]), transformer_weights={"b0": 3}), NUMBERS),
    (columns((p.PolynomialFeatures(), ["c3", "c4"]), (p.Normalizer(), slice(0, 2))), NUMBERS),
    (columns((p.FunctionTransformer(row_sums), ["c0", "c1"]), remainder="passthrough"), NUMBERS),
    (
        columns(
            (make_pipeline(SimpleImputer(), p.StandardScaler()), make_column_selector("c[023]")),
            (one_hot(), make_column_selector(dtype_include=object)),
            verbose_feature_names_out="{feature_name}/{transformer_name}",
        ),
        MIXED,
    ),
    (make_pipeline(one_hot(), columns((p.StandardScaler(), ["c4_1", "c0_2"]))), CODES),
    (
        make_pipeline(
            columns((SimpleImputer(add_indicator=True), ["c4", "c0", "c3", "c1"])),
            columns((p.StandardScaler(), [0, 3, 5]), remainder="passthrough"),
        ),
        GAPS,
    ),
    (
        make_pipeline(
            columns((one_hot(), ["c3", "c0", "c4"]), remainder="passthrough"),
            p.OrdinalEncoder(categories=[range(j + 3) for j in range(11)]),
            columns((p.Normalizer(), [1, 4, 10]), remainder="passthrough"),
        ),
        CODES,
    ),
]


@pytest.mark.parametrize(("step", "X"), CASES, ids=lambda value: type(value).__name__)
def test_equal_to_pooled_on_own_and_new_rows(step, X):
    step, before = pooled(step).set_params(**step.get_params(deep=False)), X.copy()
    step.set_output(transform="pandas")
    fed, reference = federation(X, WIDTHS), pooled(step)
    assert_same_table(fed.fit_transform(step), reference.fit_transform(X.copy()))
    fitted, new = fed.fit(step), X.iloc[5:17]
    assert isinstance(fitted, LocalFit)
    parts = fed.transform(fitted, [part.iloc[:, ::-1] for part in split(new, WIDTHS)])
    assert_same_table(parts, reference.transform(new.copy()))
    nothing = fed.transform(fitted, split(X.iloc[:0], WIDTHS))
    assert [part.shape for part in nothing] == [(0, part.shape[1]) for part in parts]
    pd.testing.assert_frame_equal(X, before)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix, pd.DataFrame])
def test_unnamed_columns(container):
    X = container(CODES.to_numpy(dtype=np.float32))
    step = make_pipeline(p.MaxAbsScaler(), p.StandardScaler(with_mean=False))
    expected = pooled(step).fit_transform(X.astype(np.float64))
    assert_same_table(federation(X, WIDTHS).fit_transform(step), expected)


def test_arrays_get_the_names_of_the_pooled_table():
    step, X = one_hot().set_output(transform="pandas"), CODES.to_numpy()
    assert_same_table(federation(X, WIDTHS).fit_transform(step), pooled(step).fit_transform(X))


def test_a_sparse_share_of_a_dense_table_can_be_centred():
    X = NUMBERS.assign(c0=np.arange(40) % 8)
    step = columns((p.OneHotEncoder(), ["c0"]), ("passthrough", ["c1", "c2", "c3", "c4"]))
    step = make_pipeline(step, p.StandardScaler())
    assert_same_table(federation(X, [1, 4]).fit_transform(step), pooled(step).fit_transform(X))


@pytest.mark.parametrize("privacy", [*EXACT.values(), DifferentialPrivacy(1.0)], ids=type)
def test_the_traffic_does_not_depend_on_the_data(privacy):
    def sizes(X):
        fed = federation(X, WIDTHS, privacy=privacy, allow_row_disclosure=False, record=True)
        step = columns(
            (p.OneHotEncoder(), make_column_selector(dtype_include=object)),
            remainder=make_pipeline(SimpleImputer(), p.RobustScaler()),
        )
        assert sum(part.shape[1] for part in fed.fit_transform(step)) > 5
        assert not fed.ledger.epsilon
        assert not any(
            b"secret" in message.payload for message in fed.transcript if message.sender != "server"
        )
        return [(m.round, m.sender, m.receiver, len(m.payload)) for m in fed.transcript]

    larger = pd.concat([MIXED] * 30, ignore_index=True)
    assert sizes(MIXED) == sizes(
        larger.assign(c1=[f"secret {i % 50}" for i in range(1200)]).astype({"c1": object})
    )


def test_widths_reach_the_server_only_with_a_ledger_row():
    def announced(step):
        fed = federation(CODES, WIDTHS, y=np.arange(40.0), record=True)
        fed.fit(step)
        was_asked = any(b"fedps/column-order" in message.payload for message in fed.transcript)
        assert was_asked == fed.ledger.to_frame().learned.str.contains("how many columns").any()
        return was_asked

    assert not announced(make_pipeline(one_hot(), p.StandardScaler()))
    assert not announced(make_pipeline(p.StandardScaler(), BayesianRidge()))
    assert announced(make_pipeline(one_hot(), BayesianRidge()))


def test_target_encoder_cross_fits_beside_y():
    y = np.random.default_rng(1).normal(size=40)
    step = columns((p.TargetEncoder(cv=4, shuffle=False), ["c3", "c4"]), remainder="passthrough")
    step.set_output(transform="pandas")
    fed, reference = federation(CODES, WIDTHS, y), pooled(step)
    assert_same_table(fed.fit_transform(step), reference.fit_transform(CODES, y))
    assert_same_table(fed.transform(fed.fit(step)), reference.transform(CODES))


def test_labels_are_encoded_by_their_holder():
    fed = Federation(
        {"a": np.ones((3, 1)), "b": np.ones((3, 1))}, {"b": ["y", "n", "y"]}, layout="vertical"
    )
    nothing, codes = fed.fit_transform(p.LabelEncoder())
    assert nothing is None
    assert codes.tolist() == [1, 0, 1]
    assert fed.transform(fed.fit(p.LabelEncoder()), {"b": ["n"]})[1].tolist() == [0]


def test_clients_estimators_and_weights():
    weights, fed = np.arange(40.0), federation(NUMBERS, WIDTHS)
    fitted = fed.fit(make_pipeline(p.StandardScaler()), sample_weight={"client-2": weights})
    first, none, *rest = fed.local_estimators(fitted, "standardscaler")
    assert none is None
    means = np.concatenate([scaler.mean_ for scaler in (first, *rest)])
    np.testing.assert_allclose(means, np.average(NUMBERS, axis=0, weights=weights))
    assert "each row's sample weight" in str(fed.ledger)
