"""Changes that `min_change` must see although each column, or most of them, looks as it did."""

import numpy as np
import pandas as pd
import pytest

from fedps.exposure.change.history import History
from fedps.protocol.rows import Rows


def history(table):
    return History(Rows(None, table, None, None, tuple(table.columns)), None)


def records_of(table, *releases):
    return dict(history(table).record_of({f"x/{name}" for name in names}) for names in releases)


def table_of(n_rows):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(n_rows, 2)), columns=["a", "b"])


def test_totals_of_single_columns_do_not_excuse_a_swap():
    before = table_of(40)
    swapped = before.copy()
    swapped.loc[[0, 1], "b"] = before["b"][[1, 0]].to_numpy()
    records = records_of(before, "a", "b", "ab")
    assert {"x/a", "x/b"} <= history(swapped).slightly_changed(records, 5)
    assert not history(before).slightly_changed(records, 5)
    approved = records | records_of(swapped, "ab")
    assert not history(swapped).slightly_changed(approved, 5)


@pytest.mark.parametrize(("n_changed", "refused"), [(3, {"x/b"}), (4, {"x/b"}), (10, set())])
def test_a_few_cells_of_a_small_site_are_not_taken_for_other_units(n_changed, refused):
    before = table_of(10)
    after = before.copy()
    after.loc[: n_changed - 1, "b"] *= 10
    assert history(after).slightly_changed(records_of(before, "ab"), 5) == refused
