import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer

from fedps import Federation, Plain
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.pooled import Case, assert_close, assert_equal_to_pooled, federate

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]

NAN = np.nan
STRATEGIES = ["mean", "median", "most_frequent", "constant"]


@pytest.mark.slow
@settings(max_examples=80)
@given(
    arrays(float, (9, 3), elements=st.sampled_from([NAN, NAN, 0, 0, 1, 2.5, -7])),
    st.lists(st.integers(0, 9), min_size=1, max_size=3).map(sorted),
    st.sampled_from(STRATEGIES),
    st.sampled_from([NAN, -1]),
    st.sampled_from([np.asarray, sp.csr_array, pd.DataFrame]),
    st.booleans(),
)
def test_any_table_and_split(X, cuts, strategy, marker, container, keep):
    X = container(np.column_stack([np.nan_to_num(X, nan=marker), np.arange(9)]))
    imputer = SimpleImputer(
        strategy=strategy, missing_values=marker, keep_empty_features=keep, add_indicator=True
    )
    case = Case("", imputer, X)
    assert_equal_to_pooled(federate(case, Plain(), cuts)[1], case)


def test_the_median_leaves_the_marker_out():
    fed = Federation([[[1], [-1], [-1]], [[-1], [4], [9]]])
    assert fed.fit(SimpleImputer(strategy="median", missing_values=-1)).statistics_ == [4]


@pytest.mark.parametrize("marker", [None, pd.NA, "?"])
@pytest.mark.parametrize("strategy", ["most_frequent", "constant"])
def test_text_with_any_marker(marker, strategy):
    X = np.array([[marker, 2], ["b", 2.5], [marker, 2.5], ["a", marker], [marker, 2]], dtype=object)
    case = Case("", SimpleImputer(strategy=strategy, missing_values=marker, add_indicator=True), X)
    assert_equal_to_pooled(federate(case, Plain())[1], case)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_nullable_columns(strategy):
    X = pd.DataFrame({"a": [1, None, 4, 4], "b": [True, False, None, True]}).convert_dtypes()
    case = Case("", SimpleImputer(strategy=strategy, missing_values=pd.NA), X)
    assert_equal_to_pooled(federate(case, Plain())[1], case)


@pytest.mark.parametrize("strategy", ["most_frequent", "constant"])
def test_a_client_with_integers_takes_a_fractional_filling(strategy):
    fed = Federation([np.array([[1], [-1]]), np.array([[0.5], [0.5]])])
    imputer = SimpleImputer(strategy=strategy, missing_values=-1, fill_value=0.5)
    assert fed.fit_transform(imputer)[0].tolist() == [[1], [0.5]]


def test_a_sparse_indicator_makes_a_sparse_output_as_pooled():
    X = np.where(np.eye(8), NAN, 1.0)
    recipe = make_column_transformer((MissingIndicator(sparse=True), slice(0, 8)))
    assert_close(
        sp.vstack(Federation([X[:3], X[3:]]).fit_transform(recipe)), recipe.fit_transform(X)
    )


@pytest.mark.parametrize("strategy", ["mean", "most_frequent", "constant"])
def test_sparse_input_is_never_made_dense(strategy):
    part = sp.csc_array(([NAN, 4.0], ([0, 1], [0, 0])), shape=(2**36, 1))
    fitted = Federation([part, part]).fit(SimpleImputer(strategy=strategy, add_indicator=True))
    assert fitted.statistics_ == [8 / (2**37 - 2) if strategy == "mean" else 0]


@pytest.mark.parametrize(
    ("last", "imputer", "message"),
    [
        ([[1.0]], SimpleImputer(strategy=np.max), "callable strategy"),
        ([[1.0]], SimpleImputer(missing_values=None), "cannot stand among numbers"),
        ([[1.0]], SimpleImputer(strategy="constant", fill_value="x"), "cannot be cast"),
        ([["a"]], SimpleImputer(), '"client-1", column 0.*needs numbers'),
        ([[NAN]], SimpleImputer(missing_values=-1), '"client-1", column 0.*does not cover'),
        ([[NAN]], MissingIndicator(missing_values=-1), '"client-1", column 0.*does not cover'),
        ([[np.inf]], SimpleImputer(strategy="constant"), '"client-1", column 0.*infinite'),
        (sp.csr_array([[1.0]]), SimpleImputer(missing_values=0), "sparse"),
    ],
)
def test_bad_input_is_explained(last, imputer, message):
    with pytest.raises(ValueError, match=message):
        Federation([[[1.0]], last]).fit(imputer)
