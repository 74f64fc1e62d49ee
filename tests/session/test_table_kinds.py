"""Tables of every library and dtype, beside scikit-learn on the pooled rows."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    LabelBinarizer,
    LabelEncoder,
    MinMaxScaler,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
)

import fedps
from fedps import DifferentialPrivacy, Federation
from tests.expected_warnings import DISCLOSURES
from tests.pooled import assert_close

pytestmark = DISCLOSURES

TEXT = pd.Series([""]).dtype


def one_hot():
    return OneHotEncoder(sparse_output=False)


def check(recipe, parts, pooled_table, tmp_path=None):
    fed = Federation(parts)
    fitted, pooled = fed.fit(recipe), clone(recipe).fit(pooled_table)
    assert list(fitted.get_feature_names_out()) == list(pooled.get_feature_names_out())
    if tmp_path is not None:
        fedps.save(fitted, tmp_path / "fitted.json")
        fitted = fedps.load(tmp_path / "fitted.json")
    expected = np.asarray(pooled.transform(pooled_table))
    assert_close(np.vstack([np.asarray(own) for own in fed.transform(fitted)]), expected)
    assert_close(np.asarray(fitted.transform(pooled_table)), expected)
    return fitted


def halves(table):
    rows = getattr(table, "iloc", table)
    return [rows[: len(table) // 2], rows[len(table) // 2 :]]


def by_name(make):
    return [make({"age": [30, 40], "pay": [1e3, 2e3]}), make({"pay": [3e3, 4e3], "age": [50, 60]})]


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table, pa.record_batch])
def test_other_libraries_are_matched_by_name(make):
    fed = Federation(by_name(make))
    scaler = fed.fit(StandardScaler())
    assert scaler.mean_.tolist() == [45, 2500]
    assert scaler.feature_names_in_.tolist() == ["age", "pay"]
    assert np.allclose(fed.transform(scaler)[1], [[0.4472136] * 2, [1.3416408] * 2])
    chosen = ColumnTransformer([("s", MinMaxScaler(), make_column_selector(dtype_include=int))])
    assert np.allclose(fed.fit_transform(chosen)[1], [[2 / 3], [1]])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(("output", "kind"), [("polars", pl.DataFrame), ("pandas", pd.DataFrame)])
@pytest.mark.parametrize("setting", ["exact", "dp", "vertical"])
def test_output_follows_set_output(make, output, kind, setting):
    first = ColumnTransformer([("s", SimpleImputer(), ["age"])], remainder="passthrough")
    recipe = make_pipeline(first, StandardScaler()).set_output(transform=output)
    parts, options = by_name(make), {}
    if setting == "dp":
        options["privacy"] = DifferentialPrivacy(1, bounds=(0, 5000))
    if setting == "vertical":
        parts, options["layout"] = [make({"age": [3, 4]}), make({"pay": [1, 2]})], "vertical"
    results = Federation(parts, **options).fit_transform(recipe)
    assert {type(result) for result in results} == {kind}
    assert {name for result in results for name in result.columns} == {"s__age", "remainder__pay"}


def test_cross_fitting_takes_and_gives_polars():
    parts = [pl.DataFrame({"ward": list("abab" * 3)})] * 2
    y = [pl.Series([0.5, 2.5] * 6)] * 2
    encoder = TargetEncoder(smooth=0.0, cv=2).set_output(transform="polars")
    first, _ = Federation(parts, y).fit_transform(encoder)
    assert first["ward"].to_list()[:2] == [0.5, 2.5]
    fed = Federation(parts, [pa.array(list("xy" * 6))] * 2)
    assert fed.fit_transform(LabelEncoder())[0].tolist() == [0, 1] * 6


def test_a_function_gets_a_polars_frame():
    double = FunctionTransformer(lambda frame: frame.select(pl.col("age") * 2))
    fitted = Federation(by_name(pl.DataFrame)).fit(make_pipeline(double, StandardScaler()))
    assert fitted[-1].mean_.tolist() == [90]


def test_polars_text_is_imputed_where_a_client_has_only_nulls():
    parts = [pl.DataFrame({"c": [None, None]}), pl.DataFrame({"c": ["a", "b", "b", None]})]
    imputer = SimpleImputer(strategy="most_frequent", missing_values=None, add_indicator=True)
    check(make_pipeline(imputer, one_hot()), parts, pl.concat(parts, how="vertical_relaxed"))


def test_a_lazy_frame_is_refused():
    with pytest.raises(ValueError, match="collect"):
        Federation([pl.LazyFrame({"a": [1]})] * 2)


@pytest.mark.parametrize("dtype", ["category", TEXT])
@pytest.mark.parametrize("blank", ["same", "float64", "object"])
def test_a_client_with_no_values_has_no_say_in_the_type(dtype, blank):
    if dtype == "object" and blank == "object":
        pytest.skip("pandas 2 has no dtype for text alone")
    table = pd.DataFrame({"c": pd.Series(["x", "y", np.nan, np.nan], dtype=dtype), "n": 1.0})
    held, empty = halves(table)
    empty = empty if blank == "same" else empty.assign(c=pd.Series(None, empty.index, blank))
    steps = make_pipeline(SimpleImputer(strategy="most_frequent", add_indicator=True), one_hot())
    selector = make_column_selector(dtype_include=str(dtype))
    check(ColumnTransformer([("c", steps, selector)]), [held, empty], table)


@pytest.mark.parametrize("backend", [None, "numpy_nullable", "pyarrow"])
@pytest.mark.parametrize(
    "dtype", ["integer", "number", "floating", "bool", "datetime", "timedelta", np.float32, "Int8"]
)
def test_selectors_see_the_pooled_dtypes(backend, dtype):
    table = pd.DataFrame(
        {
            "whole": [1, 2, 3, 4],
            "small": np.int8([1, 2, 3, 4]),
            "real": np.float32([0.5, 1, 2, 3]),
            "truth": [True, False] * 2,
            "text": list("abab"),
            "day": pd.date_range("2024-01-01", periods=4),
            "zoned": pd.date_range("2024-01-01", periods=4, tz="Europe/Paris"),
            "stay": pd.to_timedelta([1, 2, 3, 4], "D"),
        }
    )
    table = table.convert_dtypes(dtype_backend=backend) if backend else table
    selector = make_column_selector(dtype_include=dtype)
    fitted = Federation(halves(table)).fit(ColumnTransformer([("c", "passthrough", selector)]))
    assert fitted.transformers_[0][2] == selector(table)


def mostly_present(table):
    return table.columns[table.isna().mean() < 0.5]


def swallowing(table):
    try:
        return [name for name in table if table[name].nunique() < 10]
    except TypeError:
        return []


@pytest.mark.parametrize(
    "selector",
    [
        mostly_present,
        swallowing,
        lambda t: [name for name in t if (t[name] == -999).any()],
        lambda t: [name for name, column in t.items() if column.max() > 5],
        lambda t: [name for name in t if "x" in t[name].tolist()],
        lambda t: [0] if len(t) > 10 else [1],
        lambda t: [0] if t.shape[0] > 10 else [1],
        lambda t: np.asarray(t).std(axis=0) > 1,
        lambda t: t.loc[:, lambda u: u.sum() > 3].columns,
        lambda t: t.select_dtypes("number").dropna(axis=1).columns,
    ],
)
def test_a_selector_that_reads_values_is_refused(selector):
    fed = Federation(by_name(pd.DataFrame))
    with pytest.raises(ValueError, match=f'selector {selector.__name__} of the branch "s"'):
        fed.fit(ColumnTransformer([("s", StandardScaler(), selector)]))


@pytest.mark.parametrize(
    "selector",
    [
        lambda t: t.select_dtypes("integer").columns,
        lambda t: t.columns[t.dtypes == "int64"],
        lambda t: [name for name in t if pd.api.types.is_integer_dtype(t[name])],
        lambda t: [name for name, column in t.items() if column.dtype.kind == "i"],
        lambda t: list(t.drop(columns="pay")) if isinstance(t, pd.DataFrame) else [],
        lambda t: ["age"] if "age" in t and t.shape[1] == 2 else [],
        lambda t: make_column_selector("age", dtype_include="number")(t),
    ],
)
def test_a_selector_may_read_names_and_dtypes(selector):
    fitted = Federation(by_name(pd.DataFrame)).fit(
        ColumnTransformer([("s", StandardScaler(), selector)])
    )
    assert fitted.named_transformers_["s"].mean_.tolist() == [45]


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize(
    "branches",
    [
        [("none", StandardScaler(), make_column_selector("absent"))],
        [("gaps", MissingIndicator(), ["age"])],
        [("gaps", MissingIndicator(), ["age"]), ("s", StandardScaler(), ["pay"])],
    ],
)
def test_branches_may_give_no_columns(branches, output, tmp_path):
    parts = by_name(pd.DataFrame)
    recipe = ColumnTransformer(branches).set_output(transform=output)
    check(recipe, parts, pd.concat(parts), tmp_path)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint64, np.int8])
@pytest.mark.parametrize("strategy", ["constant", "most_frequent"])
def test_imputers_transform_every_integer_dtype(dtype, strategy):
    X = np.array([[1, 9], [9, 2], [3, 2], [3, 4]], dtype=dtype)
    imputer = SimpleImputer(strategy=strategy, missing_values=9)
    check(make_pipeline(imputer, StandardScaler()), halves(X), X)


def test_none_stays_one_category_through_pandas_output(tmp_path):
    table = pd.DataFrame({"c": pd.Series([None, None, "a", None], dtype=object)})
    recipe = make_pipeline(SimpleImputer(strategy="constant"), one_hot())
    check(recipe.set_output(transform="pandas"), halves(table), table, tmp_path)


DAYS = pd.Series(pd.to_datetime(["2020-01-01", "2020-03-01", "2021-01-01", "2020-03-01"]))


@pytest.mark.parametrize(
    "table",
    [
        DAYS.to_frame("t"),
        DAYS.dt.as_unit("s").to_frame("t"),
        DAYS.dt.tz_localize("Asia/Tokyo").to_frame("t"),
        (DAYS - DAYS[0]).to_frame("t"),
        pl.DataFrame({"t": DAYS.dt.date.tolist()}),
    ],
    ids=["dates", "seconds", "zoned", "durations", "polars days"],
)
def test_times_are_scaled(table):
    check(make_pipeline(StandardScaler(), MinMaxScaler()), halves(table), table)


def test_times_that_scikit_learn_would_misread_are_refused():
    in_units = [DAYS.dt.as_unit(unit).to_frame("t").assign(n=1.0) for unit in ("s", "ms")]
    on = {name: ColumnTransformer([("s", StandardScaler(), [name])]) for name in "tn"}
    assert Federation(in_units).fit(on["n"]).transform(in_units[0]).shape == (4, 1)
    with pytest.raises(ValueError, match='units "s", "ms"'):
        Federation(in_units).fit(on["t"])
    with pytest.raises(ValueError, match="beside other columns"):
        Federation(in_units[:1] * 2).fit(StandardScaler())
    with pytest.raises(ValueError, match=r'column "t".*NaT'):
        Federation([DAYS.shift().to_frame("t")] * 2).fit(StandardScaler())


@pytest.mark.parametrize(
    "column",
    [
        pd.cut([5, 50, 70, 8], [0, 18, 65, 120]),
        pd.cut([5, 50, np.nan, 8], [0, 18, 65, 120]),
        pd.qcut([0.5, 1.5, 2, 9], 2),
        pd.cut(DAYS, 2),
        DAYS,
        DAYS.dt.date,
        DAYS.dt.to_period("M"),
        DAYS.dt.tz_localize("Europe/Paris"),
        (DAYS - DAYS[0]).astype(object),
        [datetime.time(8), datetime.time(9, 30)] * 2,
        [Decimal("0.35"), Decimal("2.5")] * 2,
    ],
    ids=range(11),
)
def test_bands_and_times_are_categories(column, tmp_path):
    table = pd.DataFrame({"c": column})
    check(one_hot(), halves(table), table, tmp_path)


@pytest.mark.parametrize("names", [[("a", "x"), ("a", "y")], [0.5, 1.5], list(DAYS[:2])])
def test_columns_are_matched_by_names_that_are_not_text(names):
    table = pd.DataFrame(np.arange(8.0).reshape(4, 2) ** 2, columns=pd.Index(names))
    first, second = halves(table)
    recipe = ColumnTransformer([("s", StandardScaler(), [1])], remainder=MinMaxScaler())
    check(recipe, [first, second.iloc[:, ::-1]], table)


def test_indicator_labels_are_judged_on_the_pooled_rows():
    X, y = [np.zeros((2, 1))] * 2, np.array([[0, 1], [1, 0]])
    with pytest.raises(ValueError, match="Multioutput target data is not supported"):
        Federation(X, [y, 2 * y]).fit(LabelBinarizer())
    assert Federation(X, [2 * y, 2 * y]).fit(LabelBinarizer()).classes_.tolist() == [0, 1]


@pytest.mark.parametrize("unit", ["Y", "M", "D", "h", "m"])
def test_numpy_dates_of_any_unit(unit):
    X = np.array([["2020"], ["2021"], ["2020"], ["2023"]], f"M8[{unit}]")
    check(StandardScaler(), halves(X), X)
    encoder = Federation(halves(X)).fit(one_hot())
    assert encoder.categories_[0].dtype == X.dtype
    assert encoder.transform(X).sum(axis=0).tolist() == [2, 1, 1]


@pytest.mark.parametrize(
    "column", [pa.array([0, 3_000_000], pa.date32()), pa.array([0, 1], pa.time64("ns"))]
)
def test_no_odd_time_stops_a_private_fit(column):
    fed = Federation([pa.table({"t": column})] * 2, privacy=DifferentialPrivacy(1, bounds=(0, 1)))
    assert 0 <= fed.fit(StandardScaler()).mean_[0] <= 1


def test_the_ledger_tells_of_a_column_that_a_client_lacks():
    parts = [pd.DataFrame({"a": [1.0, 1.0], "b": b}) for b in (np.nan, 2.0)]
    fed = Federation(parts)
    fed.fit(SimpleImputer(strategy="most_frequent"))
    told = fed.ledger.to_frame().query("party == 'all clients'")
    assert {c for c, text in told[["columns", "learned"]].values if "no value" in text} == {("b",)}


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_whole_numbers_beside_text_turn_float_as_in_the_pooled_polars_frame(output):
    X = pl.DataFrame({"t": ["b", "b", "a", "b", "a"], "w": [7, None, 1, 0, 1]})
    imputer = SimpleImputer(strategy="most_frequent")
    recipe = make_pipeline(imputer, one_hot()).set_output(transform=output)
    names = Federation([X[:2], X[2:]]).fit(recipe).get_feature_names_out()
    assert names.tolist() == recipe.fit(X).get_feature_names_out().tolist()
