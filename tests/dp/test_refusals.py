"""Nothing that a row holds stops a fit, and no request tests the rows for free."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fedps import DifferentialPrivacy, Federation, Plain
from fedps.dp.variation import ClippedClassSums
from fedps.dp.views import Guarded, GuardedStacked
from fedps.protocol.schema import Schema
from privacy import Refused
from privacy.noise import budget

PRIVACY = DifferentialPrivacy(1, bounds=(0, 5), target_bounds=(0, 1), over=Plain())


@pytest.mark.parametrize(
    "convert", [pa.table, pl.from_arrow, lambda t: t.to_pandas(types_mapper=pd.ArrowDtype)]
)
def test_a_date_that_python_cannot_hold_passes_through_a_branch(convert):
    table = convert(pa.table({"x": [1.0, 2.0], "day": pa.array([1, 2932897], pa.date32())}))
    branches = make_column_transformer((StandardScaler(), ["x"]), remainder="passthrough")
    fitted = Federation([table], privacy=PRIVACY).fit(make_pipeline(branches, StandardScaler()))
    assert np.isfinite(fitted[-1].mean_).all()


@pytest.mark.parametrize("library", [pa.table, pl.DataFrame])
def test_a_column_with_no_type_warns(library):
    privacy = DifferentialPrivacy(1, categories={"c": ["a"]}, over=Plain())
    with pytest.warns(UserWarning, match='column "c" has the type Null'):
        Federation([library({"c": [None]})], privacy=privacy).fit(OneHotEncoder())


@pytest.mark.parametrize(
    "request_with",
    [
        lambda matrix: ClippedClassSums((b"a",), matrix, matrix, True),
        lambda matrix: Guarded(b"", Schema(1), matrix, matrix),
        lambda _: GuardedStacked(Schema(1, ("c",), library="polars"), (None,)),
    ],
)
def test_a_request_that_only_some_rows_would_fail_is_refused(request_with):
    with pytest.raises(ValueError, match=r"not a matrix|polars would refuse"):
        request_with(np.zeros((5, 1)))


def test_there_are_no_refunds():
    records = {}
    budget.charge(records, Fraction(1, 2), 1.0, "site")
    with pytest.raises(Refused, match="no refunds"):
        budget.charge(records, Fraction(-1, 2), 1.0, "site")
    assert b'"1/2"' in records[budget.RECORD]


@pytest.mark.parametrize("privacy", [PRIVACY, Plain()], ids=["noisy", "exact"])
def test_the_ledger_names_y_among_the_gram_sums(privacy):
    fed = Federation([np.eye(3)], [np.arange(3) / 2], privacy=privacy, allow_row_disclosure=True)
    fed.fit(Ridge())
    assert fed.ledger.to_frame().learned.str.contains("columns, of y and").any()
