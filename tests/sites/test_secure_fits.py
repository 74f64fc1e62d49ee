"""PowerTransformer at deployed sites, which allow no open search by default."""

import numpy as np
import pytest
from sklearn.preprocessing import PowerTransformer

from fedps.core.job import Context
from privacy import Refused
from tests.sites.support import Sites

TABLES = {"a": "x\n1\n3\n", "b": "x\n50\n70\n", "c": "x\n9\n11\n"}
POWER = '[[steps]]\nuse = "PowerTransformer"\n'


@pytest.mark.slow
def test_sites_fit_a_power_transformer(tmp_path):
    fitted = Sites(tmp_path, TABLES).fit(POWER).fitted
    x = np.array([[1.0], [3], [50], [70], [9], [11]])
    np.testing.assert_allclose(fitted[0].lambdas_, PowerTransformer().fit(x).lambdas_, atol=1e-5)


def test_a_server_that_searches_openly_anyway_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Context, "search", "open")
    with pytest.raises(Refused, match=r"refuses .*PowerTransformer.*an open search"):
        Sites(tmp_path, TABLES).fit(POWER)
