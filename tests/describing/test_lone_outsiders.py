"""A site must not read another's row by subtracting its own share from a group's figures."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from fedps import Federation, Rules
from fedps.describing.queries import GroupOutsiders


def test_a_group_with_one_row_outside_a_site_is_left_out_and_merging_it_works():
    wards = np.resize(["east", "east", "west"], 60).astype(object)
    wards[[0, 1, 2, 3, 4, 5, 30]] = "burns"
    X = pd.DataFrame({"ward": wards, "age": np.random.default_rng(0).normal(50, 10, 60)})

    def groups(X):
        fed = Federation([X[:20], X[20:40], X[40:]], rules=Rules(min_count=5))
        return fed.describe(by="ward")._figures.groups

    with pytest.warns(UserWarning, match="is left out, or a client could subtract"):
        assert list(groups(X)) == ["east"]
    assert list(groups(X.replace("burns", "west"))) == ["east", "west"]
    with patch.object(GroupOutsiders, "local", lambda self, _: np.zeros(self.length, int)):
        burns = groups(X)["burns"]
    assert 7 * burns.columns[1].mean - X["age"][:6].sum() == pytest.approx(X["age"][30])
