"""A site claims an ε for all its runs only if its records would know of any exact one."""

import pytest
from sklearn.preprocessing import StandardScaler

from fedps import DifferentialPrivacy, Federation
from fedps.sites.ledger import verdict_of
from tests.exposure.change.test_releases import PARTS

PRIVACY = DifferentialPrivacy(1e3, bounds=(-4, 4))


@pytest.mark.parametrize("is_of_first_release", [False, True])
def test_records_that_hold_only_a_cohort_and_a_budget_get_no_plain_claim(is_of_first_release):
    fed = Federation(PARTS, privacy=PRIVACY)
    fed.fit(StandardScaler(), budget_share=0.5)
    client = fed._clients["client-0"]
    if is_of_first_release:
        del client.records["fedps/complete-history/1"]
    fed.fit(StandardScaler())
    (verdict,) = verdict_of(client, PRIVACY)
    assert verdict.startswith("All runs together") != is_of_first_release
    assert ("If it did, no ε holds" in verdict) == is_of_first_release
