"""PowerTransformer and AUC at deployed sites, which allow no open search by default."""

import numpy as np
import pytest
from sklearn.preprocessing import PowerTransformer

from fedps.apply.fitted import read_score
from fedps.core.job import Context
from privacy import Refused
from tests.sites.support import Sites

pytestmark = pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning")

TABLES = {"a": "x,y\n1,0\n3,1\n", "b": "x,y\n50,0\n70,1\n", "c": "x,y\n9,0\n11,1\n"}
POWER = '[[steps]]\nuse = "PowerTransformer"\ncolumns = ["x"]\n'
AUC = """target = "y"
allow_row_disclosure = true
[[steps]]
use = "LogisticRegression"
[score]
metric = "auc"
"""
CONSENT = "allow_row_disclosure = true\n"


@pytest.mark.slow
def test_sites_fit_a_power_transformer(tmp_path):
    fitted = Sites(tmp_path, TABLES).fit('target = "y"\n' + POWER).fitted
    x = np.array([[1.0], [3], [50], [70], [9], [11]])
    np.testing.assert_allclose(fitted[0].lambdas_, PowerTransformer().fit(x).lambdas_, atol=1e-5)


def test_sites_score_auc(tmp_path):
    sites = Sites(tmp_path, TABLES, CONSENT)
    sites.fit(AUC)
    assert read_score(sites.path("a", "fitted.json")).value == 0.66667


@pytest.mark.parametrize(("recipe", "step"), [(POWER, "PowerTransformer"), (AUC, "auc")])
def test_a_server_that_searches_openly_anyway_is_refused(tmp_path, monkeypatch, recipe, step):
    monkeypatch.setattr(Context, "search", "open")
    with pytest.raises(Refused, match=f"refuses .*{step}.*an open search"):
        Sites(tmp_path, TABLES, CONSENT).fit(recipe)
