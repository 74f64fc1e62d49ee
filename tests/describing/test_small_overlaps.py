"""No sum behind a correlation may cover a few rows, or differ from another by a few."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from fedps import Federation, Rules
from fedps.describing import numbers
from fedps.describing.queries import PairSums

ROW = np.arange(90)
VALUES = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 3)), columns=["a", "b", "full"])
# Column "a" is in the first 31 rows. Each "b" sets row 30 apart among those, and no other way.
OTHERS = {
    "shared": VALUES["b"].where((ROW >= 30) & (ROW < 70)),
    "not shared": VALUES["b"].where((ROW < 70) & (ROW != 30)),
    "marked": 1.0 * ((ROW >= 30) & (ROW < 60)),
}


def described(table, **options):
    """The correlations, and the values of "a" that one sum or a difference of two gives."""
    sent, values = [], PairSums.values

    def recorded(query, rows):
        sent.append((query, values(query, rows)))
        return sent[-1][1]

    with patch.object(PairSums, "values", recorded):
        found = Federation([table[k::3] for k in range(3)], **options).describe().correlation
    query, totals = sent[0][0], sum(own for _, own in sent[:3])
    # Over all its rows a standardised column sums to 0. An indicator's values differ by 1 / scale.
    sums = np.r_[totals, -totals, totals * query.scale[1]]
    return found, sums * query.scale[0] + query.centre[0]


def withholding_nothing(table, *_):
    yield from ()
    return np.zeros((table.width, table.width), bool)


@pytest.mark.parametrize("other", OTHERS.values(), ids=OTHERS)
def test_no_total_gives_the_one_row_that_a_pair_sets_apart(other):
    table = VALUES.assign(a=VALUES["a"].where(ROW <= 30), b=other)
    found, readable = described(table)
    assert not np.isclose(readable, table["a"][30]).any()
    expected = table.corr()
    expected.loc["a", "b"] = expected.loc["b", "a"] = np.nan
    np.testing.assert_allclose(found, expected)
    with patch.object(numbers, "withheld_pairs", withholding_nothing):
        assert np.isclose(described(table)[1], table["a"][30]).any()


@pytest.mark.parametrize(
    ("n_shared", "rules", "is_shown"),
    [(4, None, False), (5, None, True), (2, Rules(), False), (3, Rules(), True)],
    ids=["4", "5", "2 without rules", "3 without rules"],
)
def test_a_pair_needs_min_count_rows_and_at_least_three(n_shared, rules, is_shown):
    table = VALUES.assign(a=VALUES["a"][: 30 + n_shared], b=OTHERS["shared"])
    assert described(table, rules=rules)[0].notna().loc["a", "b"] == is_shown


@pytest.mark.parametrize(
    ("gaps", "options", "is_shown"),
    [
        ([0, 1], {}, False),
        ([0, 1, 2], {}, True),
        ([0, 1], {"allow_row_disclosure": True}, True),
        ([0, 3, 1, 4], {"people": [np.arange(30) // 2] * 3}, False),
        ([0, 3, 1, 2], {"people": [np.arange(30) // 2] * 3}, True),
    ],
    ids=["2 rows", "3 rows", "2 rows with consent", "2 people", "3 people"],
)
def test_a_full_column_is_not_summed_over_all_rows_but_two(gaps, options, is_shown):
    """The sum and the sum of squares of those two would give both cells."""
    table = VALUES.assign(a=VALUES["a"].mask(np.isin(ROW, gaps)))
    expected = table.corr()
    if not is_shown:
        expected.loc["a", ["b", "full"]] = expected.loc[["b", "full"], "a"] = np.nan
    np.testing.assert_allclose(described(table, rules=Rules(), **options)[0], expected)


def test_a_replaying_client_gets_no_sums_with_one_row_outside_it():
    is_shared = np.isin(ROW, [30, 33, 36, 39, 42, 43])
    table = VALUES.assign(a=VALUES["a"].where((ROW < 30) | is_shared), b=OTHERS["shared"])
    found = described(table, adversary="active")[0]
    assert found.isna().loc["a"].tolist() == [False, True, False]


@pytest.mark.parametrize("offset", [0, 1.7e9])
@pytest.mark.parametrize("distance", [200, -200, 0])
def test_gaps_hide_no_outlier_of_a_column_far_from_zero(offset, distance):
    far = (offset + VALUES["b"] + distance * (ROW == 20)).where(ROW < 60)
    table = pd.DataFrame({"a": VALUES["a"], "far": far})
    found = Federation([table[i::3] for i in range(3)]).describe().correlation.loc["a", "far"]
    expected = np.nan if distance else table.corr().loc["a", "far"]
    assert found == pytest.approx(expected, abs=1e-6, nan_ok=True)


@pytest.mark.parametrize("code", [-9999, -999999, 999999])
def test_a_far_code_beside_gaps_hides_no_corrected_copy(code):
    a = VALUES["a"].mask(ROW < 6, code).where(ROW < 75)
    table = VALUES.assign(a=a, b=a + 0.1 * (ROW == 20))
    found = Federation([table[i::3] for i in range(3)]).describe().correlation
    assert found["full"].isna().tolist() == [True, True, False]


@pytest.mark.parametrize("high", [-1, 0, 1, 2])
def test_a_client_with_one_side_of_an_indicator_and_gaps_hides_no_relation(high):
    """Column "b" marks where "a" is high or missing, and row 40 too."""
    is_high, is_gap = (ROW < 30) | (ROW % 2 == 1), ROW % 3 == 0
    a = np.where(is_gap, np.nan, high - 1 + is_high)
    table = VALUES.assign(a=a, b=1.0 * (is_high | is_gap | (ROW == 40)))
    found = Federation([table[:30], table[30:60], table[60:]]).describe().correlation
    assert found["full"].isna().tolist() == [True, True, False]
