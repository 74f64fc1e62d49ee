"""Descriptions of large labels, far dates and people with many rows, and what a report says."""

import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedps import DifferentialPrivacy, Federation
from fedps.describing.cells import as_numbers
from tests.public_data import dealt

rng, N = np.random.default_rng(4), 240
ROWS = pd.DataFrame({"x": rng.normal(size=N), "arm": ["drug", "none"] * (N // 2)})
LAST_DAY = (datetime.date(9999, 12, 31) - datetime.date(1970, 1, 1)).days


def text_of(description):
    return " ".join(
        re.sub("<style>.*</style>|<[^>]*>", " ", description._repr_html_(), flags=re.S).split()
    )


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", object])
def test_labels_that_floats_would_merge_stay_apart(dtype):
    y = pd.Series([2**53] * 100 + [2**53 + 1] * (N - 100), dtype=dtype, name="y")
    fed = Federation([ROWS[::2], ROWS[1::2]], [y[::2], y[1::2]])
    assert fed.describe().categories["y"].to_dict() == {2**53: 100, 2**53 + 1: N - 100}
    description = fed.describe(by="y")
    assert description.first_table().loc["rows", "n"].to_dict() == {
        "all": str(N),
        str(2**53): "100",
        str(2**53 + 1): str(N - 100),
    }
    assert "y" not in description.notes["column"].tolist()


@pytest.mark.parametrize("far", [1e4, 1e9, -1e15, 1e60])
def test_a_correlation_is_not_lost_to_values_outside_its_rows(far):
    u = 5 + rng.normal(size=N) / 10
    table = pd.DataFrame({"u": u, "v": u + rng.normal(size=N) / 10, "w": np.where(u > 5, 3, u)})
    table.loc[:5, ["u", "v"]] = far, np.nan
    found = Federation(dealt(table, 3)).describe().correlation
    assert found.loc["u", "v"] == pytest.approx(table[6:].corr().loc["u", "v"], abs=1e-9)


def test_a_column_that_is_constant_in_a_pairs_rows_has_no_correlation():
    table = pd.DataFrame(
        {"u": np.r_[np.full(100, 0.1), rng.random(N - 100)], "v": ROWS["x"].where(ROWS.index < 100)}
    )
    assert np.isnan(Federation(dealt(table, 3)).describe().correlation.loc["u", "v"])


@pytest.mark.versions
@given(st.dates(), st.sampled_from(["s", "us", "arrow", "date", "datetime", "zoned"]))
def test_any_date_counts_as_its_days_since_1970(day, kind):
    times = pd.Series(np.array([day, None], f"M8[{'us' if kind == 'us' else 's'}]"))
    cells = {
        "arrow": lambda: pd.Series([day, None], dtype=pd.ArrowDtype(pa.date32())),
        "date": lambda: [day, None],
        "datetime": lambda: pd.Series(
            [datetime.datetime(*day.timetuple()[:3]), None], dtype=object
        ),
        "zoned": lambda: times.dt.tz_localize("UTC"),
    }.get(kind, lambda: times)()
    np.testing.assert_array_equal(
        as_numbers(cells), [(day - datetime.date(1970, 1, 1)).days, np.nan]
    )


def with_open_ends():
    days = np.datetime64("2024-01-01") + np.arange(N) % 60
    days[::10] = "9999-12-31"
    return ROWS.assign(until=days.astype("M8[s]"))


def test_dates_are_described_and_printed_as_dates():
    table = with_open_ends()
    description = Federation(dealt(table, 3)).describe(by="arm")
    days = table["until"].to_numpy().astype("M8[D]").astype(int)
    assert days.max() == LAST_DAY
    assert description.table.loc["until", "mean"] == pytest.approx(days.mean())
    median = str(np.datetime64(int(np.median(days)), "D"))
    assert median in repr(description) and median in text_of(description)
    assert description.first_table().loc[("until", "median [IQR]"), "all"].startswith(median)
    assert re.search(r'text-anchor="middle">202\d-\d\d-\d\d<', description._repr_html_())


def test_the_last_date_does_not_stop_a_private_description():
    privacy = DifferentialPrivacy(epsilon=1, bounds=(0, 10))
    parts = dealt(with_open_ends().drop(columns="arm"), 3)
    assert list(Federation(parts, privacy=privacy).describe().table.index) == ["x", "until"]


def test_a_group_without_a_category_shows_0_and_a_withheld_count_is_blank():
    ward = np.where(ROWS["arm"] == "drug", rng.choice([*"abcd"], N), rng.choice([*"ad"], N))
    ward[[1, 3]] = "b"
    table = Federation(dealt(ROWS.assign(ward=ward), 3)).describe(by="arm").first_table()
    assert table.loc[("ward", "c, n (%)"), "none"] == "0 (0.0%)"
    assert table.loc[("ward", "b, n (%)"), "none"] == ""


def test_a_group_is_withheld_if_subtraction_would_show_the_rows_in_none():
    arm = ["x"] * 20 + ["y"] * 100 + ["z"] * (N - 121) + [None]
    with pytest.warns(UserWarning, match='the group "x" is left out'):
        assert list(Federation(dealt(ROWS.assign(arm=arm), 3)).describe(by="arm").groups) == [*"yz"]
    mended = ROWS.assign(arm=pd.Series(arm).fillna("z"))
    assert list(Federation(dealt(mended, 3)).describe(by="arm").groups) == [*"xyz"]


@pytest.mark.parametrize("knows_people", [True, False])
def test_nothing_rests_on_one_person_with_many_rows(knows_people):
    is_his = np.arange(N) < 40
    table = ROWS.assign(
        x=np.where(is_his, 50, ROWS["x"]),
        ward=np.where(is_his, "kuru", "flu"),
        lab=np.where(is_his, rng.random(N), np.nan),
        early=np.where(np.arange(N) < 140, rng.random(N), np.nan),
        late=np.where(is_his | (np.arange(N) >= 140), rng.random(N), np.nan),
    )
    cuts = [slice(0, 80), slice(80, 160), slice(160, N)]
    people = [np.where(is_his, -1, np.arange(N))[cut] for cut in cuts]
    fed = Federation([table[cut] for cut in cuts], people=people if knows_people else None)
    description = fed.describe(by="arm")
    shown = {
        "category": "kuru" in text_of(description),
        "mean": description.table.loc["lab"].notna()["mean"],
        "group's mean": description.groups["drug"].table.loc["lab"].notna()["mean"],
        "bin": description.histograms["x"].iloc[-1] == 40,
        "correlation": description.correlation.notna().loc["early", "late"],
    }
    assert shown == dict.fromkeys(shown, not knows_people)


def test_a_report_has_its_date_and_sites():
    before = datetime.date.today()
    text = text_of(Federation(dealt(ROWS, 3)).describe())
    made = re.search(r"Date (\S+) Sites site-0, site-1, site-2", text)[1]
    assert before <= datetime.date.fromisoformat(made) <= datetime.date.today()


def test_a_private_report_has_no_exact_note_and_a_bar_on_each_count():
    parts = dealt(ROWS.assign(x=rng.normal(75, 5, N)), 3)
    parts["site-0"].iloc[:8, 0] = 999
    parts["site-1"].iloc[:30, 0] = np.nan
    assert "10% of the values here" in text_of(Federation(parts).describe())
    privacy = DifferentialPrivacy(
        epsilon=20, bounds={"x": (0, 150)}, categories={"arm": ["drug", "none"]}
    )
    description = Federation(parts, privacy=privacy).describe(by="arm")
    assert "10% of the values here" in repr(description)
    text = text_of(description)
    assert "of the values here" not in text
    assert re.search(r"About \d+ ± \d+ rows", text)
    assert re.search(r" x \d+ ± \d+ \d+ ± \d+ \(", text)
    table = description.first_table()
    counts = table[table.index.get_level_values(1).str.match(r"n$|.*n \(%\)")]
    assert len(counts) == 2 and counts.stack().str.contains("±").all()
    low, high = description.errors.set_index(["column", "statistic"]).loc[("x", "missing")]
    assert low <= description.table.loc["x", "missing"] < high
