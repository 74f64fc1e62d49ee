"""Under DP too, a description tells apart the whole numbers that floats would merge."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import OneHotEncoder

from fedps import DifferentialPrivacy, Federation
from privacy import Plain

pytestmark = pytest.mark.filterwarnings("ignore::fedps.dp.measurement.NoiseWarning")

LARGE = [2**53, 2**53 + 1]
CELLS = pd.Series(np.repeat(LARGE, [30, 60]))
COUNTS = {LARGE[0]: 30, LARGE[1]: 60}


def federation(X, y, **declared):
    privacy = DifferentialPrivacy(1e7, over=Plain(), **declared)
    return Federation([X], None if y is None else [y], privacy=privacy)


@pytest.mark.parametrize("y", [CELLS, CELLS.tolist()], ids=["series", "list"])
def test_labels_stay_apart_in_the_whole_and_in_groups(y):
    X = pd.DataFrame({"arm": np.arange(90) % 2})
    fed = federation(X, y, categories={"arm": [0, 1]}, target_classes=LARGE)
    by_label = fed.describe(by="y", budget_share=0.5)
    assert by_label.categories["y"].to_dict() == COUNTS
    assert {label: own.table["count"]["arm"] for label, own in by_label.groups.items()} == COUNTS
    assert fed.describe(by="arm").groups[0].categories["y"].to_dict() == {
        label: count // 2 for label, count in COUNTS.items()
    }


def test_such_categories_of_a_feature_are_refused_until_they_are_text():
    X = CELLS.to_frame("code")
    with pytest.raises(ValueError, match="Hold them as text"):
        federation(X, None, categories={"code": LARGE}).describe()
    found = federation(X.astype(str), None, categories={"code": [*map(str, LARGE)]}).describe()
    assert found.categories["code"].to_dict() == {str(label): n for label, n in COUNTS.items()}


@pytest.mark.parametrize("odd", [None, "text", 0.5, 10**400], ids=["none", "text", "float", "huge"])
def test_one_odd_label_changes_no_other_and_stops_nothing(odd):
    X = pd.DataFrame({"arm": np.arange(91) % 2})
    fed = federation(X, [*CELLS.tolist(), odd], categories={"arm": [0, 1]}, target_classes=LARGE)
    assert fed.describe(by="y").categories["y"].to_dict() == COUNTS


@pytest.mark.parametrize("last", [1, np.nan], ids=["integers", "floats"])
def test_a_feature_beside_the_labels_is_read_alike_in_either_type(last):
    X = pd.DataFrame({"code": [*CELLS, last]})
    fed = federation(X, [*CELLS, 1], categories={"code": [LARGE[1], 5]}, target_classes=LARGE)
    assert fed.describe().categories["code"][LARGE[1]] == 90


def test_a_declared_category_beyond_the_floats_is_fitted_but_not_described():
    fed = federation(
        pd.DataFrame({"code": [0, 1] * 45}), None, categories={"code": [0, 1, 10**400]}
    )
    with pytest.raises(ValueError, match="Hold them as text"):
        fed.describe()
    assert fed.fit(OneHotEncoder()).categories_[0].tolist() == [0, 1, 10**400]
