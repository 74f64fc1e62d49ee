"""Every preprocessor and option, under every exact mechanism, against the pooled fit."""

import pytest
from sklearn.preprocessing import PowerTransformer

import fedps
from fedps.storage.documents import dumps
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.mechanisms import EXACT
from tests.pooled import assert_close, assert_equal_to_pooled, consenting, federate, split
from tests.preprocessors.cases import ALL_CASES, FAMILIES

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]

# Even the shortest sum is slow under BFV, and a family's cases ask for the same kinds of sums.
# A network asks for one kind hundreds of times, so a test below gives it a few steps instead.
UNDER_BFV = {family[0].name for family in FAMILIES} - {"mlp"}

# These take hundreds of rounds.
SLOW = {"mlp", "power-yeo-johnson", "power-box-cox", "power-unscaled"}


def marked(case):
    marks = [pytest.mark.slow] if case.name in SLOW else []
    return pytest.param(case, id=case.name, marks=marks)


@pytest.mark.versions
@pytest.mark.parametrize("case", [marked(case) for case in ALL_CASES])
def test_fit_equals_pooled_under_every_exact_mechanism(case, tmp_path):
    files = {}
    names = [name for name in EXACT if name != "bfv" or case.name in UNDER_BFV]
    for name in names:
        fed, fitted = federate(case, EXACT[name])
        assert_equal_to_pooled(fitted, case)
        fedps.save(fitted, tmp_path / name)
        files[name] = (tmp_path / name).read_bytes()
    if isinstance(case.estimator, PowerTransformer):
        # Plain always searches openly, and the last digits of λ depend on the search.
        fedps.save(federate(case, EXACT["masking"], search="open")[1], tmp_path / "open")
        assert files.pop("plain") == (tmp_path / "open").read_bytes()
    assert len(set(files.values())) == 1, "the mechanisms' parameters are not bit-identical"

    loaded = fedps.load(tmp_path / name, recipe=case.estimator)
    assert_close(loaded, fitted, tolerance=0)
    if hasattr(fitted, "transform"):
        parts = fed.transform(loaded)
        assert parts[1].shape == (0, *parts[0].shape[1:])


def test_a_network_takes_the_same_steps_under_every_exact_mechanism():
    (case,) = (case for case in ALL_CASES if case.name == "mlp")
    files = set()
    for mechanism in EXACT.values():
        fed = consenting(split(case.X), split(case.y), privacy=mechanism)
        files.add(dumps(fed.fit(case.estimator, training=fedps.Training(steps=3))))
    assert len(files) == 1
