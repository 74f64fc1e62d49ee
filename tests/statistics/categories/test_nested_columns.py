"""Two columns that differ in one row must show neither its other categories nor its y."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

from fedps import Federation, Rules
from fedps.core.fixed_point import nearest_floats, read_slots
from fedps.core.job import SingledOut
from fedps.exposure.guard import leverage, spans
from fedps.preprocessors import target
from fedps.statistics.linear.gram import symmetric
from fedps.transcripts import read_sums
from tests.pooled import split

INDEX, ROW, CUTS = np.arange(150), 60, (50, 100)
ILLNESS = np.eye(3)[INDEX % 3]


def sums_named(fed, name):
    return [each for each in read_sums(fed.transcript) if each.name == name]


def test_the_guards_own_counts_leave_out_a_flagged_rows_other_indicators():
    X = np.column_stack([INDEX <= ROW, INDEX < ROW, ILLNESS])

    def row_read():
        with pytest.raises(SingledOut, match="column 0, 1 singles"):
            (fed := Federation(split(X, CUTS), record=True)).fit(PCA())
        (seen,) = sums_named(fed, "IndicatorProducts")
        products = symmetric(seen.total.astype(float), len(seen.query.columns) + 1)
        return (products[1] - products[2])[1:].tolist()

    assert row_read() == [1, 0]
    with patch.object(spans, "_in_a_relation", lambda matrix: np.ones(matrix.shape[1], bool)):
        assert row_read() == X[ROW, :4].tolist()


def test_a_row_that_stands_out_only_at_its_client_needs_no_two_way_counts():
    is_twin = np.isin(INDEX, [0, 70, 71, 72])
    X = np.column_stack([ILLNESS, is_twin, ~is_twin])
    (fed := Federation(split(X, CUTS), record=True)).fit(PCA())
    assert sums_named(fed, "IndicatorSpans")
    assert not sums_named(fed, "IndicatorProducts")


@pytest.mark.parametrize("adversary", ["passive", "active"])
@pytest.mark.parametrize("cross_fits", [False, True])
def test_target_encoder_folds_columns_that_differ_by_one_row(cross_fits, adversary):
    i = np.arange(480)
    X = pd.DataFrame({name: np.array([*"abcd"])[i % 4] for name in ("illness", "ward")})
    X.loc[ROW + 1, "ward"] = "a"
    y = np.random.default_rng(0).normal(size=len(X))
    recipe = TargetEncoder(cv=2, random_state=0)
    recipe = make_pipeline(recipe, StandardScaler()) if cross_fits else recipe

    def is_read():
        parts = split(X, (160, 320)), split(y, (160, 320))
        fed = Federation(*parts, rules=Rules(min_count=5), adversary=adversary, record=True)
        fed.fit(recipe)
        seen = sums_named(fed, "TargetSums")
        sums = np.hstack([nearest_floats(read_slots(s.query, s.total))[1::3] for s in seen])
        return np.isclose(sums[:, None] - sums, y[ROW + 1], rtol=0, atol=1e-9).any()

    assert not is_read()
    with patch.object(target, "_MAX_COMPARED", 0):
        assert is_read()


def test_a_site_cannot_read_the_one_row_of_an_indicator_that_lies_outside_it():
    age = np.random.default_rng(0).normal(50, 10, len(INDEX))
    X = pd.DataFrame({"twins": 1.0 * ((INDEX < 6) | (INDEX == ROW)), "age": age})

    def fit(X):
        return Federation(split(X, CUTS), rules=Rules(min_count=5)).fit(PCA())

    with pytest.raises(SingledOut, match=r'just one row.*outside one client.*Drop column "twins"'):
        fit(X)
    fit(X.drop(columns="twins"))
    with patch.object(leverage.LoneOutsider, "local", lambda self, _: np.zeros(self.length, int)):
        pca = fit(X)
    products = pca.get_covariance() * (len(X) - 1) + len(X) * np.outer(pca.mean_, pca.mean_)
    assert products[0, 1] - age[:6].sum() == pytest.approx(age[ROW])
