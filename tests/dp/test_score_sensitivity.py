"""Whatever model the server sends, a row changes only its own part of a score."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier

from fedps.core.predictions import forward
from fedps.dp.queries import BinCounts
from fedps.dp.views import GuardedTarget
from fedps.session.scoring import Predicted
from fedps.statistics.scores import Errors, Graded, LogLosses, Marked
from fedps.storage.documents import dumps
from privacy import Refused
from tests.dp.test_sensitivity import NAMES, NUMBERS, change, one_row, rows_of
from tests.preprocessors.cases.logistic import labelled


def altered(model, **attributes):
    vars(model.fit(NUMBERS, [0, 1, 0, 1])).update(attributes)
    return dumps(model)


MODELS = {
    "usual": altered(LogisticRegression()),
    "huge": altered(LogisticRegression(), coef_=np.array([[1e308, -1e308]])),
    "not finite": altered(LogisticRegression(), coef_=np.array([[np.inf, np.nan], [0, -np.inf]])),
    "a bias for each row": altered(Ridge(), intercept_=np.array([[0.0], [9.0]])),
}
VIEWS = [Graded(NAMES, True), LogLosses(NAMES), Marked(NAMES, 2, 0), Errors()]


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=15)
@given(table=st.lists(one_row, max_size=3), row=one_row, probabilities=st.booleans())
def test_one_row_moves_one_count_and_no_other_row(model, table, row, probabilities):
    for derivation in VIEWS:

        def view(rows, derivation=derivation):
            predictions = Predicted(MODELS[model], probabilities, 1).apply(rows)
            return derivation.apply(predictions, GuardedTarget(1).apply(rows))

        before, after = (view(rows_of(rows)).numbers() for rows in (table, [row, *table]))
        np.testing.assert_array_equal(after[1:], before)
        query = BinCounts((np.arange(9) / 2,) * after.shape[1], np.ones(10 * after.shape[1], bool))
        assert change(query, view, table, row) <= query.sensitivity**2


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sp.csc_array])
@pytest.mark.parametrize(
    "model", [LogisticRegression(), MLPClassifier((30, 9), activation="tanh", max_iter=2)], ids=repr
)
def test_a_predictions_rounding_does_not_depend_on_the_other_rows(model, container):
    X, y = labelled(60, 20, 9)
    whole = forward(model.fit(X, y), container(X), True)
    for start in range(1, len(X)):
        np.testing.assert_array_equal(forward(model, container(X[start:]), True), whole[start:])


def test_a_client_refuses_what_is_no_row_wise_model():
    with pytest.raises(Refused, match="each row alone"):
        Predicted(dumps(KMeans(2).fit(NUMBERS)), False, 1).apply(rows_of([]))
