"""Random tables and nested recipes give the pooled result, or an error that names the cause."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import Phase, event, given, reject, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, SelectPercentile, f_regression
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, OrdinalEncoder, StandardScaler

from fedps import Federation, Plain
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.pooled import quiet_reference

VALUES = {
    "whole": [0, 1, 2, 7],
    "real": [-1.5, 0.25, 3.0, 8.5],
    "truth": [False, True],
    "text": ["a", "b", "é"],
    "date": list(pd.to_datetime(["2020-01-01", "2021-06-05", "2024-02-29"])),
}
# The dtypes of a column that has no missing value, and of one that may.
DTYPES = {
    "whole": (["int64", "int32", "uint8"], ["float64", "Int64", "UInt8", "int64[pyarrow]"]),
    "real": ([], ["float64", "Float64", "double[pyarrow]"]),
    "truth": (["bool"], ["boolean", "bool[pyarrow]"]),
    "text": (
        [],
        ["object", pd.Series([""]).dtype, "string", "category", pd.ArrowDtype(pa.string())],
    ),
    "date": ([], ["datetime64[ns]", "datetime64[s]"]),
}
POLARS = {
    "whole": [pl.Int64, pl.UInt8],
    "real": [pl.Float64],
    "truth": [pl.Boolean],
    "text": [pl.String, pl.Categorical],
    "date": [pl.Datetime("us"), pl.Date],
}
# What may stop a fit that scikit-learn would make.
REFUSALS = "|".join(
    [
        "it has NaT|NaTType values|dates or durations beside|could not be promoted by",
        "pd.NA, which missing_values|mixes .*NAType|has no columns to fit",
    ]
)


@st.composite
def tables(draw):
    """The pooled table, the clients' parts, and each column's family."""
    sizes = draw(st.lists(st.integers(0, 3), min_size=2, max_size=3).filter(lambda s: sum(s) > 1))
    families = draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=4))
    is_polars = draw(st.integers(0, 3)) == 0
    pooled, parts = {}, [{} for _ in sizes]
    for position, family in enumerate(families):
        name, cells = f"{family}{position}", st.sampled_from(VALUES[family])
        gaps = draw(st.sampled_from(["none", "some", "a client"]))
        cells = st.one_of(cells, cells, st.none()) if gaps == "some" else cells
        own = [draw(st.lists(cells, min_size=size, max_size=size)) for size in sizes]
        if gaps == "a client":
            own[0] = [None] * sizes[0]
        everyone = [cell for column in own for cell in column]
        has_values = any(cell is not None for cell in everyone)
        if is_polars:
            dtype = draw(st.sampled_from(POLARS[family]))
            make = _polars_column
        else:
            complete, any_ = DTYPES[family]
            dtype = draw(st.sampled_from(any_ if None in everyone else complete + any_))
            make = pd.Series
        pooled[name] = make(everyone, dtype=dtype)
        for part, column in zip(parts, own, strict=True):
            its_dtype = dtype
            may_differ = has_values and dtype != "object" and family != "date"
            if may_differ and all(cell is None for cell in column):
                others = [pl.Null] if is_polars else ["float64", "object"]
                its_dtype = draw(st.sampled_from([dtype, *others]))
            elif not is_polars and dtype == "float64" and family == "whole" and None not in column:
                its_dtype = "int64" if None in everyone[len(own[0]) :] and any(own[0]) else dtype
            part[name] = make(column, dtype=its_dtype)
    frame = pl.DataFrame if is_polars else pd.DataFrame
    parts = [
        frame(part if j == 0 else dict(reversed(part.items()))) for j, part in enumerate(parts)
    ]
    return frame(pooled), parts


def _polars_column(cells, dtype):
    cells = [c.to_pydatetime() if isinstance(c, pd.Timestamp) else c for c in cells]
    return pl.Series(cells).cast(dtype)


def one_hot():
    return OneHotEncoder(sparse_output=False)


NUMERIC = [
    StandardScaler(),
    MinMaxScaler(),
    MissingIndicator(),
    make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
    make_pipeline(SimpleImputer(strategy="median"), one_hot()),
    make_union(StandardScaler(), make_pipeline(SimpleImputer(), MinMaxScaler())),
]
ANY = [
    one_hot(),
    OneHotEncoder(),
    make_pipeline(OrdinalEncoder(), StandardScaler()),
    make_pipeline(SimpleImputer(strategy="most_frequent"), one_hot()),
    make_pipeline(SimpleImputer(strategy="constant", keep_empty_features=True), one_hot()),
    SimpleImputer(strategy="most_frequent", add_indicator=True),
    MissingIndicator(),
    make_union(OrdinalEncoder(), one_hot()),
    "passthrough",
    "drop",
]
BY_DTYPE = ["number", "integer", "floating", np.int32, "Int64", "bool", "category", "datetime"]


def named(pattern):
    return lambda table: [name for name in table.columns if re.search(pattern, name)]


def branches(is_polars, nested):
    by_name = st.sampled_from(["whole", "real|whole", "truth", "text", "date", "text|whole", "^$"])
    selectors = by_name.map(named)
    numeric = st.sampled_from(["whole", "real|whole", "real|truth", "date"]).map(named)
    if not is_polars:
        by_dtype = st.sampled_from([*BY_DTYPE, ["object", "string"]])
        selectors |= by_dtype.map(lambda dtype: make_column_selector(dtype_include=dtype))
        selectors |= st.just(make_column_selector(dtype_exclude=["number", "datetime"]))
        numeric |= st.just(make_column_selector(dtype_include="number"))
    choices = st.tuples(st.sampled_from(ANY), selectors)
    choices |= st.tuples(st.sampled_from(NUMERIC), numeric)
    if nested:
        choices |= st.tuples(transformers(is_polars, False), selectors)
    return choices


@st.composite
def transformers(draw, is_polars, nested=True):
    chosen = draw(st.lists(branches(is_polars, nested), min_size=1, max_size=2))
    steps = [(f"b{j}", step, selector) for j, (step, selector) in enumerate(chosen)]
    return ColumnTransformer(steps, remainder=draw(st.sampled_from(["drop", "passthrough"])))


@st.composite
def problems(draw):
    pooled, parts = draw(tables())
    is_polars = isinstance(pooled, pl.DataFrame)
    output = draw(st.sampled_from(["default", "pandas", "polars" if is_polars else "pandas"]))
    steps = [("first", draw(transformers(is_polars)))]
    if draw(st.booleans()):
        by_name = output != "default"
        later = transformers(output == "polars", False) if by_name else st.sampled_from(ANY[:4])
        steps.append(("second", draw(later)))
    return pooled, parts, clone(Pipeline(steps)).set_output(transform=output)


def cells(table):
    """Plain values, with None for every missing one."""
    if isinstance(table, pl.DataFrame):
        rows = table.rows()
    else:
        rows = table.toarray() if sp.issparse(table) else table
        rows = rows.astype(object).to_numpy() if isinstance(rows, pd.DataFrame) else rows
        rows = [list(row) for row in rows]
    return [[None if pd.isna(cell) else cell for cell in row] for row in rows]


def names_out(fitted):
    """A scaled value may end up in a name, and differ in its last digit."""
    names = fitted.get_feature_names_out()
    return [re.sub(r"-?\d+\.\d+(e-\d+)?", lambda m: f"{float(m[0]) + 1e-9:.6f}", n) for n in names]


def assert_same_cells(ours, expected):
    assert len(ours) == len(expected)
    for own, other in zip(ours, expected, strict=True):
        assert len(own) == len(other)
        for a, b in zip(own, other, strict=True):
            is_real = isinstance(b, float) and a is not None
            assert np.isclose(a, b, rtol=1e-7, atol=1e-7) if is_real else a == b, (own, other)


@pytest.mark.slow
@DISCLOSURES
@DEGENERATE_COLUMNS
@settings(max_examples=150, phases=[Phase.generate])
@given(problems())
def test_equal_to_pooled_or_refused(problem):
    table, parts, recipe = problem
    with quiet_reference():
        try:
            pooled = clone(recipe).fit(table)
            expected = pooled.transform(table)
        except Exception:
            pooled = None
        fed = Federation(parts, privacy=Plain())
        try:
            fitted = fed.fit(recipe)
            results = fed.transform(fitted)
        except ValueError as error:
            event("refused" if pooled is None else "refused, unlike scikit-learn")
            assert pooled is None or re.search(REFUSALS, str(error)), error
            return
        if pooled is None:
            event("fitted, unlike scikit-learn")
            return
        event("fitted")
        names = [names_out(fitted), names_out(pooled)]
        assert names[0] == names[1], names
        assert {type(result) for result in results} == {type(expected)}, (results, expected)
        if expected.shape[1]:
            assert_same_cells([row for own in results for row in cells(own)], cells(expected))
            assert_same_cells(cells(fitted.transform(table)), cells(expected))


# The tables above are full of ties, which leave these steps' choices to rounding error.
REDUCERS = st.sampled_from(
    [
        PCA(2),
        SelectKBest(k=2),
        SelectPercentile(f_regression, percentile=70),
        MinMaxScaler(),
    ]
)
NESTED_REDUCERS = st.one_of(
    REDUCERS,
    st.builds(make_union, REDUCERS, REDUCERS.map(clone)),
    REDUCERS.map(lambda step: ColumnTransformer([("b", step, [3, 0, 1])], remainder="passthrough")),
)


@pytest.mark.slow
@settings(max_examples=30, phases=[Phase.generate])
@given(
    NESTED_REDUCERS,
    st.sampled_from([StandardScaler(), Ridge(), LinearRegression()]),
    st.sampled_from(["default", "pandas", "polars"]),
    st.lists(st.integers(0, 16), min_size=1, max_size=3).map(sorted),
    st.integers(0, 2**32 - 1),
)
def test_reducers_and_regressions_equal_the_pooled_ones(first, last, output, cuts, seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(16, 4)), random.permutation(16) % 3
    recipe = clone(make_pipeline(first, last)).set_output(transform=output)
    method = "transform" if hasattr(last, "transform") else "predict"
    try:
        expected = getattr(clone(recipe).fit(X, y), method)(X)
    except pl.exceptions.DuplicateError:
        # scikit-learn 1.6 stacks a union's polars frames before it renames their columns.
        reject()
    fitted = Federation(
        np.split(X, cuts), np.split(y, cuts), privacy=Plain(), allow_row_disclosure=True
    ).fit(recipe)
    ours = getattr(fitted, method)(X)
    assert type(ours) is type(expected)
    assert list(getattr(ours, "columns", [])) == list(getattr(expected, "columns", []))
    np.testing.assert_allclose(ours, expected, atol=1e-7)
