"""`min_change` knows a column by its values too, so a new name hides no small change."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

from fedps.exposure.change import history
from fedps.protocol.rows import Rows
from privacy import Refused
from tests.exposure.change.test_releases import OWN, PARTS, PEOPLE, Site, with_one_cell_changed

NAMES = {
    "one": list("xbc"),
    "all": list("xyz"),
    "exchanged": list("bac"),
}


def fit(site, own, people=None, **approvals):
    others = [part.iloc[:, : own.shape[1]].set_axis(own.columns, axis=1) for part in PARTS[1:]]
    return site.fit(own, StandardScaler(), people, others, **approvals)


@pytest.mark.parametrize("names", NAMES.values(), ids=NAMES)
def test_a_new_name_alone_passes_and_with_one_changed_cell_is_refused(names):
    site, renamed = Site(), OWN.set_axis(names, axis=1)
    fit(site, OWN)
    changed = with_one_cell_changed(renamed, names[0])
    with pytest.raises(Refused, match=f'in column "{names[0]}", so'):
        fit(site, changed)
    fit(site, renamed)
    assert fit(site, changed, accept_change=True).accepted
    assert not fit(site, changed).accepted


@pytest.mark.parametrize(("people", "n_rows"), [(None, 1), (PEOPLE, 7)], ids=["row", "person"])
def test_one_fewer_is_refused_with_only_a_renamed_column_left(people, n_rows):
    site, renamed = Site(), OWN[["a"]].set_axis(["x"], axis=1)
    fit(site, OWN, people)
    with pytest.raises(Refused, match="min_change=5"):
        fit(site, renamed[n_rows:], None if people is None else people[n_rows:])
    if people is None:
        fit(site, renamed[5:])


def test_whole_rows_tell_a_renamed_indicator_from_another_with_like_counts():
    site, marks = Site(), np.arange(70) % 2
    fit(site, OWN.assign(c=marks))
    fit(site, OWN[["a", "b"]].assign(other=np.arange(70) < 36))
    with pytest.raises(Refused, match='in column "renamed", so'):
        fit(site, OWN[["a", "b"]].assign(renamed=[1, *marks[1:]]))


def test_another_indicator_alone_is_not_taken_for_a_renamed_one():
    site = Site()
    fit(site, pd.DataFrame({"smokes": np.arange(70) % 2}))
    assert not fit(site, pd.DataFrame({"drinks": np.arange(70) < 36})).accepted


@pytest.mark.parametrize("n_changed", [1, 4, 5])
def test_a_wide_table_in_new_units_is_not_compared_pair_by_pair(n_changed):
    def history_of(X, labels):
        return history.History(Rows(None, X, None, None, labels), None)

    X = np.random.default_rng(0).normal(size=(200, 300))
    records = dict([history_of(X, range(300)).record_of([f"x/{j}" for j in range(300)])])
    X[:, 1:] *= 2
    X[:n_changed, 0] += 1
    today = history_of(X, ["renamed", *range(1, 300)])
    with patch.object(history, "cdist", wraps=history.cdist) as distances:
        assert today.slightly_changed(records, 5) == ({"x/renamed"} if n_changed < 5 else set())
    assert all(len(call.args[0]) == 1 for call in distances.call_args_list)
