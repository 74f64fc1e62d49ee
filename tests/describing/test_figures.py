"""A description equals pandas on the pooled rows, less what too few rows hold."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from fedps import DifferentialPrivacy, DisclosureWarning, Federation, Rules
from fedps.describing.numbers import round_edges
from tests import public_data
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.mechanisms import EXACT
from tests.public_data import dealt

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]

rng, N = np.random.default_rng(0), 600
ROWS = pd.DataFrame(
    {
        "age": np.r_[7777, rng.integers(20, 80, N - 1)],
        "lab": np.where(rng.random(N) < 0.2, np.nan, rng.normal(1e6, 3, N)),
        "dose": np.where(rng.random(N) < 0.3, np.nan, rng.lognormal(size=N)),
        "flag": rng.random(N) < 0.3,
        "same": 2.5,
        "ward": ["kuru"] * 4 + [None] * 9 + [*rng.choice(["a", "b", "c"], N - 13)],
        "arm": rng.choice(["drug", "placebo"], N),
    }
)
PARTS = dealt(ROWS, 3)
DECLARED = {
    "bounds": {"age": (0, 100), "lab": (999_980, 1_000_020), "dose": (0, 30), "same": (0, 5)},
    "categories": {"flag": [0, 1], "ward": "private", "arm": ["drug", "placebo"]},
}


def assert_as_pandas(table, pooled):
    numbers = pooled.select_dtypes(["number", bool]).astype(float)
    expected = numbers.describe().T.drop(columns=["count", "min", "max"])
    pd.testing.assert_frame_equal(
        table.loc[expected.index, expected.columns],
        expected,
        rtol=1e-9,
        atol=1e-12,
        check_index_type=False,
        check_column_type=False,
    )
    assert table["count"].to_dict() == pooled.count().to_dict()
    assert table["missing"].to_dict() == pooled.isna().sum().to_dict()


def assert_correlates(description, pooled, withheld=()):
    expected = pooled.corr(numeric_only=True)
    for a, b in withheld:
        expected.loc[a, b] = expected.loc[b, a] = np.nan
    assert list(description.correlation) == list(expected)
    np.testing.assert_allclose(description.correlation, expected, rtol=0, atol=1e-9)


@pytest.mark.versions
@pytest.mark.parametrize("privacy", EXACT.values(), ids=EXACT)
def test_every_exact_mechanism_gives_pandas_figures(privacy):
    pooled = ROWS[["lab", "dose", "ward"]]
    description = Federation(dealt(pooled, 3), privacy=privacy).describe()
    assert_as_pandas(description.table, pooled)
    assert_correlates(description, pooled)
    assert description.categories["ward"].to_dict() == dict(ROWS["ward"].value_counts()[:3])


@pytest.mark.parametrize("name", ["adult", "bank", "heart"])
def test_public_data_within_twelve_rounds_of_an_open_search(name):
    parts = getattr(public_data, name)()
    parts = parts if name == "heart" else dealt(parts, 5)
    fed, pooled = Federation(parts, search="open"), pd.concat(parts.values())
    description = fed.describe()
    assert_as_pandas(description.table, pooled)
    withheld = []
    if name == "heart":
        # Only two rows lack it, and its sums would show them.
        assert description.correlation["restecg"].isna().all()
        pooled["restecg"] = np.nan
        has = pooled.select_dtypes("number").notna()
        withheld = [(a, b) for a in has for b in has if 0 < (has[a] & ~has[b]).sum() < 5]
        assert len(withheld) == 14
    assert_correlates(description, pooled, withheld)
    assert fed.ledger.rounds <= 12


CELL = st.sampled_from([np.nan, 0.0, 1.0, -2.5, 40.0, 1e4])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning")
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=14), st.integers(0, 14))
def test_with_empty_rules_any_table_is_as_in_pandas(cells, cut):
    pooled = pd.DataFrame(cells, columns=["a", "b"])
    description = Federation(
        [pooled[:cut], pooled[cut:]], rules=Rules(), allow_row_disclosure=True
    ).describe()
    assert_as_pandas(description.table, pooled)
    assert_correlates(description, pooled)
    for name, bins in description.histograms.items():
        assert bins.sum() == pooled[name].count()
        assert [pooled[name].between(b.left, b.right, "left").sum() for b in bins.index] == [*bins]


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array, pl.from_pandas])
def test_other_kinds_of_table(convert):
    pooled = ROWS[["age", "same"]].astype(float)
    parts, y = [convert(pooled[:100]), convert(pooled[100:])], [[0] * 100, [0, 1] * 250]
    table = Federation(parts, y).describe().table
    np.testing.assert_allclose(table["mean"], [*pooled.mean(), 250 / N])


@pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning")
def test_groups_are_those_of_pandas():
    X, y = ({n: part[c] for n, part in PARTS.items()} for c in (list(ROWS)[:-1], "arm"))
    description = Federation(X, y).describe(by="arm")
    assert list(description.groups) == ["drug", "placebo"]
    for value, rows in ROWS.groupby("arm"):
        group = description.groups[value]
        assert_as_pandas(group.table, rows)
        assert group.categories["ward"]["a"] == (rows["ward"] == "a").sum()
        assert description.first_table().loc[("rows", "n"), value] == str(len(rows))


def test_a_small_group_is_left_out_and_what_subtraction_shows_is_said():
    parts = {name: part.dropna(subset="ward") for name, part in PARTS.items()}
    for rules in (None, Rules(min_count=5)):
        with pytest.warns(UserWarning, match="subtracting the groups"):
            assert len(Federation(parts, rules=rules).describe(by="ward").groups) == 2
    parts = {name: part.replace("kuru", None) for name, part in parts.items()}
    with pytest.warns(DisclosureWarning, match="in no group: 4"):
        assert list(Federation(parts, rules=Rules()).describe(by="ward").groups) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("by", "problem"), [("wart", "not a column"), ("lab", "Cut it into bands")]
)
def test_a_column_that_cannot_group_is_named(by, problem):
    with pytest.raises(ValueError, match=problem):
        Federation(PARTS).describe(by=by)


@pytest.mark.parametrize("rules", [None, Rules(min_rows=10), Rules(min_count=5, extremes=False)])
def test_nothing_of_fewer_than_five_rows_is_in_a_report(rules, tmp_path):
    few = np.r_[[31337.0] * 4, [np.nan] * (N - 4)]
    pooled = ROWS.assign(
        few=few, lone=np.arange(N) == 9, note=["31337 or so"] * 4 + ["x"] * (N - 4)
    )
    fed = Federation(dealt(pooled, 3), rules=rules, record=True)
    description = fed.describe()
    description.to_html(tmp_path / "report.html")
    for text in ((tmp_path / "report.html").read_text("utf-8"), repr(description)):
        assert not re.search("kuru|7,?777|31,?337", text)
    assert not any(b"kuru" in message.payload for message in fed.transcript)
    assert min(bins.min() for bins in description.histograms.values()) >= 5
    assert description.table.loc["few"].isna().tolist() == [False] * 2 + [True] * 5
    assert description.correlation["lone"].isna().all()


def test_the_ledger_counts_the_cells_that_pairwise_sums_isolate():
    pooled = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    counts = []
    for n_gaps in (1, 50):
        parts = dealt(pooled.assign(b=pooled["b"].where(pooled.index >= n_gaps)), 2)
        fed = Federation(parts, rules=Rules(), allow_row_disclosure=True)
        fed.describe()
        counts.append(fed.ledger.exposure()["readable"][0])
    assert counts[0] == counts[1] + 1


@given(st.floats(-1e9, 1e9), st.floats(1e-3, 1e9), st.booleans())
def test_edges_are_few_ascending_and_cover_the_quartiles(low, spread, is_whole):
    if edges := round_edges([low, low, low + spread], 1.0, is_whole):
        assert len(edges) <= 24
        assert (np.diff(edges) > 0).all()
        assert edges[0] <= low < low + spread < edges[-1]


@pytest.mark.filterwarnings("ignore:description")
def test_under_dp_it_has_error_bars_and_spends_its_share():
    pooled = pd.concat([ROWS[1:]] * 10)
    fed = Federation(dealt(pooled, 3), privacy=DifferentialPrivacy(1e5, **DECLARED))
    description = fed.describe(by="arm", budget_share=0.5)
    assert (
        sum(fed.ledger.to_frame()["rho"].fillna(0)) <= 0.5 * fed._coordinator.mechanism.rho * 1.001
    )
    np.testing.assert_allclose(description.table.loc["age", "mean"], pooled["age"].mean(), 0.02)
    assert description.groups["drug"].table.loc["age", "count"] == pytest.approx(
        (pooled["arm"] == "drug").sum(), 0.02
    )
    bars = description.errors.query("column == 'age'").set_index("statistic")
    assert list(bars.index) == ["count", "missing", "mean", "std", "25%", "50%", "75%"]
    estimates = description.table.loc["age", bars.index]
    assert ((bars["low"] <= estimates) & (estimates <= bars["high"])).all()
    assert "95% error bars" in description._repr_html_()
    assert not fed.ledger.exposure()["readable"].any()
    with pytest.raises(ValueError, match="by needs the values"):
        fed.describe(by="ward")


@pytest.mark.parametrize("declared", [DECLARED, {"bounds": "private", "categories": "private"}])
def test_heavy_noise_and_sites_that_disagree_never_stop_it(declared):
    parts = PARTS | {"odd": ROWS[:5].drop(columns="dose").assign(age="old"), "none": ROWS[:0]}
    description = Federation(parts, privacy=DifferentialPrivacy(0.05, **declared)).describe()
    assert list(description.table.index) == [name for name in ROWS if name != "dose"]
    assert "Every pooled figure has noise" in description._repr_html_()


def test_users_text_stays_text_and_the_page_fetches_nothing(tmp_path):
    evil = '"><img src=x onerror=alert(1)>$x$\x1b'
    rows = ROWS.rename(columns={"age": evil, "arm": f"{evil}2"}).replace("drug", evil)
    parts = {evil: rows[:300].assign(**{f"{evil}3": 1}), "b": rows[300:]}
    description = Federation(parts).describe(by=f"{evil}2")
    description.to_html(tmp_path / "report.html")
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.feed(page := (tmp_path / "report.html").read_text("utf-8"))
    assert not {"img", "script", "link", "src", "href", "onerror"} & set(tags)
    assert {"svg", "table", "li"} <= set(tags)
    assert "&lt;img" in page
    assert "\x1b" not in page + repr(description)


@pytest.mark.parametrize("n_marked", [1, 6])
def test_no_correlation_rests_on_one_marked_row(n_marked):
    pooled = pd.DataFrame({"a": rng.normal(size=60), "b": 1.0 * (np.arange(60) < n_marked)})
    pooled.loc[1:5, "a"] = pooled.loc[30, "b"] = np.nan
    assert np.isnan(Federation(dealt(pooled, 2)).describe().correlation.loc["a", "b"])


@pytest.mark.filterwarnings("ignore:description")
def test_under_dp_bounds_alone_make_columns_numeric_and_notes_are_marked():
    parts = [np.zeros((50, 2)), rng.normal(size=(50, 2)), np.zeros((0, 2))]
    description = Federation(parts, privacy=DifferentialPrivacy(1e4, bounds=(-9, 9))).describe()
    assert description.table["mean"].notna().all()
    assert "ε does not cover them" in repr(description)
