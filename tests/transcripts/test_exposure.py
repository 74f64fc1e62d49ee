"""A curious server reads each transcript. What it reads is true, and the ledger has counted it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn import cluster, decomposition, feature_selection, impute, linear_model
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union

from fedps import DifferentialPrivacy, DisclosureWarning, Federation, Masking, Plain
from fedps.registry import _DECLARATIONS, steps_in
from fedps.transcripts import read_cells, read_sums, subtract
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.mechanisms import EXACT

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]


N, rng = 3000, np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "age": rng.integers(18, 90, N).astype(float),
        "bmi": rng.normal(27, 4, N).round(1),
        "lab": rng.lognormal(size=N),
        "smoker": 1.0 * (rng.random(N) < 0.3),
        "implant": 1.0 * (np.arange(N) == 1234),
        "illness": ["kuru", "yaws", "yaws", *rng.choice(["flu", "cold", "gout"], N - 3)],
    }
)
NUMBERS, DECIMALS = ["age", "bmi", "lab", "smoker", "implant"], {"age": 0, "bmi": 1}
REAL, CLASS = rng.normal(size=N), np.r_[2, rng.integers(2, size=N - 1)]
ONE_HOT = pre.OneHotEncoder(sparse_output=False)
WITH_WORDS = make_column_transformer((ONE_HOT, ["illness"]), remainder="passthrough")

FITS = [
    *[
        (step, NUMBERS, None)
        for step in (
            pre.StandardScaler(),
            pre.MinMaxScaler(),
            pre.MaxAbsScaler(),
            pre.RobustScaler(),
            pre.QuantileTransformer(n_quantiles=100),
            pre.PowerTransformer(),
            pre.SplineTransformer(),
            pre.Normalizer(),
            pre.Binarizer(),
            pre.PolynomialFeatures(),
            pre.FunctionTransformer(),
            *(pre.KBinsDiscretizer(3, strategy=s) for s in ("uniform", "quantile", "kmeans")),
            *(impute.SimpleImputer(strategy=s) for s in ("mean", "median", "most_frequent")),
            impute.MissingIndicator(),
            impute.IterativeImputer(max_iter=1),
            impute.KNNImputer(),
            feature_selection.VarianceThreshold(),
            decomposition.PCA(),
            cluster.KMeans(2, init=TABLE.loc[:1, NUMBERS], max_iter=3),
            make_union(pre.StandardScaler(), pre.MinMaxScaler()),
        )
    ],
    (pre.OrdinalEncoder(), ["age", "illness"], None),
    (ONE_HOT, ["age", "illness"], None),
    (
        pre.OneHotEncoder(categories=[["flu", "kuru"]], min_frequency=2, handle_unknown="ignore"),
        ["illness"],
        None,
    ),
    (pre.TargetEncoder(), ["age", "illness"], REAL),
    (pre.LabelEncoder(), NUMBERS, CLASS),
    (pre.LabelBinarizer(), NUMBERS, CLASS),
    (pre.MultiLabelBinarizer(), NUMBERS, CLASS[:, None]),
    (feature_selection.SelectKBest(k=2), NUMBERS, CLASS),
    (feature_selection.SelectPercentile(feature_selection.f_regression), NUMBERS, REAL),
    (linear_model.BayesianRidge(), NUMBERS, REAL),
    (linear_model.Ridge(), NUMBERS, REAL),
    (linear_model.LinearRegression(), NUMBERS, REAL),
    (linear_model.LogisticRegression(), NUMBERS[:4], CLASS % 2),
    (MLPClassifier(2, random_state=0), NUMBERS[:4], CLASS % 2),
    (make_pipeline(WITH_WORDS, linear_model.BayesianRidge()), ["age", "lab", "illness"], REAL),
]


def thirds(rows):
    return None if rows is None else [rows[k * 1000 : (k + 1) * 1000] for k in range(3)]


def fit(step, columns, y=None, **options):
    fed = Federation(thirds(TABLE[columns]), thirds(y), record=True, **options)
    fed.fit(step)
    return fed


def holders(table, column, value):
    cells = table[column]
    if isinstance(value, str):
        return (cells == value).to_numpy()
    return np.isclose(cells, value, rtol=1e-9, atol=1e-7)


def true_counts(cells, table):
    """By column, the cells read and the rare ones. Every claim must be true."""
    read = {column: np.zeros((2, len(table)), bool) for column in table}
    for cell in cells[~cells["derived"]].itertuples():
        rows = np.flatnonzero(holders(table, cell.column, cell.value))
        assert 0 < cell.count <= len(rows), cell
        read[cell.column][: 1 + (len(rows) < 5), rows[: cell.count]] = True
    return pd.DataFrame({column: found.sum(axis=1) for column, found in read.items()})


def test_every_estimator_is_read():
    tried = {type(step) for recipe, _, _ in FITS for step in steps_in(recipe)}
    assert tried == {kind for kind in _DECLARATIONS if kind.__module__.startswith("sklearn")}


@pytest.mark.parametrize("privacy", [Masking(), Plain()], ids=str)
@pytest.mark.parametrize(("step", "columns", "y"), FITS, ids=lambda x: type(x).__name__)
def test_the_ledger_counts_what_the_server_reads(step, columns, y, privacy):
    assert_counted(step, columns, y, privacy)


@pytest.mark.parametrize(
    "step", [pre.MinMaxScaler(), pre.RobustScaler(), pre.PowerTransformer()], ids=str
)
def test_the_ledger_counts_what_an_open_search_shows(step):
    assert_counted(step, NUMBERS, None, Masking(), search="open")


def assert_counted(step, columns, y, privacy, **options):
    fed = fit(step, columns, y, privacy=privacy, allow_row_disclosure=True, **options)
    sums, table = (
        read_sums(fed.transcript),
        TABLE[columns].assign(**{} if y is None else {"y": y.ravel()}),
    )
    if isinstance(step, pre.MultiLabelBinarizer):
        sums = [
            each.__class__(**vars(each) | {"columns": ("y",), "derived": False}) for each in sums
        ]
    cells = read_cells(sums, decimals=DECIMALS)
    read = true_counts(cells, table)
    if not privacy.hides_inputs:
        parts = enumerate(thirds(table))
        own = sum(true_counts(read_cells(sums, f"client-{k}", DECIMALS), part) for k, part in parts)
        read.loc[0] = np.maximum(read.loc[0], own.loc[0])
    exposure = fed.ledger.exposure().query("party == 'server'").set_index("column")
    assert list(exposure.index) == list(table)
    for column, (readable, rare) in read.items():
        counted = exposure.loc[column]
        assert counted["readable"] >= readable and counted["rare"] >= rare, column
        assert counted["bound"] or counted["readable"] <= 2 * readable, column


@pytest.mark.parametrize("privacy", EXACT.values(), ids=EXACT)
def test_one_hot_and_a_regression_show_a_whole_row_only_with_consent(privacy):
    recipe, columns = (
        make_pipeline(WITH_WORDS, linear_model.BayesianRidge()),
        ["age", "lab", "illness"],
    )
    fed = fit(recipe, columns, REAL, privacy=privacy, allow_row_disclosure=True)
    row = read_cells(read_sums(fed.transcript)).dropna(subset="row")["value"].to_numpy(float)
    np.testing.assert_allclose(row[-3:], [*TABLE.loc[0, ["age", "lab"]], REAL[0]], atol=1e-7)
    assert fed.ledger.verdict()[0].startswith("The server may be able to read 1 whole row")
    assert (fed.ledger.exposure().query("party == 'all clients'")["readable"] > 0).all()

    fed = Federation(thirds(TABLE[columns]), thirds(REAL), privacy=privacy, record=True)
    with pytest.raises(ValueError, match='column "illness"'):
        fed.fit(recipe)
    assert "GramSums" not in {each.name for each in read_sums(fed.transcript)}
    assert fed.ledger.verdict()[0].startswith("It failed")


def test_naming_a_rare_value_warns_even_if_it_is_grouped():
    with pytest.warns(
        DisclosureWarning, match='names 2 values that fewer than 5 rows hold, in column "illness"'
    ):
        fed = fit(pre.OneHotEncoder(min_frequency=11), ["illness"])
    assert fed.ledger.exposure().values.tolist() == [
        ["server", "illness", N, 3, False],
        ["all clients", "illness", 5, 2, False],
    ]


def test_nothing_is_readable_from_a_scaler_on_continuous_rows_or_under_dp():
    (fed := Federation(np.split(rng.normal(size=(1000, 4)), 4))).fit(pre.StandardScaler())
    assert fed.ledger.exposure()["readable"].tolist() == [0] * 8
    categories = {"illness": sorted(set(TABLE["illness"]))}
    for step, columns in [
        (pre.QuantileTransformer(n_quantiles=9), NUMBERS),
        (impute.SimpleImputer(strategy="most_frequent"), ["illness"]),
    ]:
        declared = {"bounds": (0, 100)} if len(columns) > 1 else {"categories": categories}
        fed = fit(step, columns, privacy=DifferentialPrivacy(0.01, **declared))
        assert fed.ledger.exposure()["readable"].tolist() == [0] * 2 * len(columns)
        assert read_cells(read_sums(fed.transcript)).empty


def test_noisy_counts_that_look_like_true_ones_are_not_read():
    privacy = DifferentialPrivacy(0.01, categories={"illness": ["flu", "cold"]})
    fed = fit(impute.SimpleImputer(strategy="most_frequent"), ["illness"], privacy=privacy)
    plausible = [replace(s, total=np.abs(s.total).round()) for s in read_sums(fed.transcript)]
    assert read_cells(plausible).empty
    assert len(read_cells([replace(each, noise=0) for each in plausible]))


def test_a_most_frequent_imputer_shows_only_the_winners():
    fed = fit(impute.SimpleImputer(strategy="most_frequent"), list(TABLE))
    cells = read_cells(read_sums(fed.transcript))
    assert dict(zip(cells["column"], cells["value"], strict=True)) == TABLE.mode().iloc[0].to_dict()
    assert len(cells) == TABLE.shape[1]


VALUES = [
    st.sampled_from([-(2**70), -(2**70) + 1, -3, 0, 1, 255, 256, 2**53, 2**53 + 1]),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text("ab\0é", max_size=3).map(lambda text: "a long beginning " * (len(text) % 2) + text),
    st.dates(),
    st.timedeltas(pd.Timedelta(days=-9).to_pytimedelta(), pd.Timedelta(days=9).to_pytimedelta()),
]


@pytest.mark.slow
@pytest.mark.parametrize("values", VALUES, ids=["whole", "float", "text", "date", "duration"])
@given(data=st.data())
def test_a_tie_goes_to_the_least_and_names_no_other(values, data):
    cells = data.draw(st.lists(values, min_size=3, max_size=7, unique=True))
    parts = [np.array(cells[k::3], dtype=object)[:, None] for k in range(3)]
    fed = Federation(parts, record=True)
    assert fed.fit(impute.SimpleImputer(strategy="most_frequent")).statistics_[0] == min(cells)
    assert read_cells(read_sums(fed.transcript))["value"].tolist() == [min(cells)]


@pytest.mark.parametrize(
    ("step", "levels"),
    [
        (impute.SimpleImputer(strategy="median"), [0.5]),
        (pre.RobustScaler(), [0.25, 0.5, 0.75]),
        (pre.MinMaxScaler(), [0, 1]),
        (pre.PowerTransformer(), [0, 1]),
    ],
    ids=["median", "quartiles", "extremes", "power"],
)
def test_a_secure_search_shows_just_the_values_on_which_its_result_rests(step, levels):
    columns = ["age", "bmi", "lab"]
    fed = fit(step, columns)
    cells = read_cells(read_sums(fed.transcript), decimals=DECIMALS).query("not derived")
    for column in columns:
        sides = [np.quantile(TABLE[column], levels, method=side) for side in ("lower", "higher")]
        assert set(cells["value"][cells["column"] == column]) == set(np.ravel(sides))
    counted = fed.ledger.exposure().query("party == 'server'")["readable"].sum()
    assert cells["count"].sum() == counted <= 2 * len(levels) * len(columns)


def test_a_value_at_two_quantiles_shows_the_cells_between_them():
    sums = read_sums(fit(pre.RobustScaler(), ["implant"]).transcript)
    # Ranks 749 to 2,250, counted from 0.
    assert read_cells(sums)[["value", "count"]].values.tolist() == [[0, 1502]]
    assert read_cells(sums, "client-0").empty


def test_a_narrower_open_search_shows_fewer_cells_in_more_rounds():
    wide, narrow = (
        fit(pre.RobustScaler(), ["age", "bmi"], search="open", search_width=w) for w in (None, 4)
    )
    read = [
        read_cells(read_sums(f.transcript), decimals=DECIMALS)["count"].sum()
        for f in (wide, narrow)
    ]
    assert read[1] < read[0] / 1.5 and narrow.ledger.rounds > wide.ledger.rounds
    fitted = [f.fit(pre.RobustScaler()) for f in (wide, narrow)]
    assert fitted[0].scale_.tolist() == fitted[1].scale_.tolist()


@pytest.mark.parametrize("privacy", [Masking(), Plain()], ids=str)
def test_the_replies_add_up_to_the_total_and_only_plain_ones_can_be_read(privacy):
    sums = read_sums(fit(ONE_HOT, ["illness"], privacy=privacy).transcript)
    for each in sums:
        wrapped = (
            sum(reply.astype(object) for reply in each.replies.values()) - each.total
        ) % 2**each.query.bits
        assert not wrapped.any()
    assert ("kuru" in set(read_cells(sums, "client-0")["value"])) == (privacy == Plain())


def test_subtracting_two_fits_gives_the_added_row():
    sums = []
    for n_rows in (N - 1, N):
        fed = Federation(thirds(TABLE[NUMBERS][:n_rows]), record=True)
        fed.fit(pre.StandardScaler())
        sums.insert(0, read_sums(fed.transcript))
    row = read_cells(subtract(*sums))["value"].to_numpy(float)
    np.testing.assert_allclose(row, TABLE[NUMBERS].iloc[-1], atol=1e-9)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_columns_keep_their_input_names_through_a_pipeline(output):
    branches = make_column_transformer((ONE_HOT, ["illness"]), (impute.SimpleImputer(), ["lab"]))
    recipe = make_pipeline(branches, pre.MinMaxScaler()).set_output(transform=output)
    entries = fit(recipe, ["age", "lab", "illness"]).ledger.to_frame()
    assert set(entries[entries["step"].str.startswith("MinMax")]["columns"]) == {("illness", "lab")}


def test_the_ledger_opens_with_its_verdict_and_keeps_names_as_text():
    name = "<img src=x>\x1b[2J"
    parts = [part.rename(columns={"illness": name}) for part in thirds(TABLE[["illness"]])]
    (fed := Federation(parts)).fit(ONE_HOT)
    heading, worst, *_ = str(fed.ledger).splitlines()
    assert heading.startswith("Under Masking") and "read 3 cells whose value fewer than 5" in worst
    assert "\x1b" not in str(fed.ledger)
    assert "&lt;img" in fed.ledger._repr_html_() and "<img" not in fed.ledger._repr_html_()


def test_a_sparse_table_and_the_vertical_layout_are_counted():
    fed = Federation([sp.csr_array(part) for part in thirds(TABLE[["smoker", "lab"]].to_numpy())])
    fed.fit(pre.StandardScaler(with_mean=False))
    assert fed.ledger.exposure()["readable"].tolist() == [N, 0, 0, 0]
    fed = Federation(
        [TABLE[["age"]], TABLE[["lab"]]],
        {"client-0": REAL},
        layout="vertical",
        allow_row_disclosure=True,
    )
    fed.fit(pre.StandardScaler())
    assert not fed.ledger.exposure()["readable"].any()
    fed.fit(linear_model.BayesianRidge())
    assert fed.ledger.exposure()[:3].values.tolist() == [
        ["server", c, N, N, True] for c in ("age", "lab", "y")
    ]
