from collections import Counter

import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from fedps import Federation, Masking, Plain, Sketch
from fedps.core.sketch import load_datasketches
from fedps.statistics.categories import frequent
from privacy import ProtocolError, Refused
from tests.expected_warnings import DISCLOSURES
from tests.pooled import assert_close, split

pytestmark = DISCLOSURES

rng = np.random.default_rng(0)
MODE = SimpleImputer(strategy="most_frequent")
WORDS = np.array([f"wörd {n}" for n in rng.zipf(1.3, 6000)] + [np.nan], dtype=object)[:, None]
mechanisms = pytest.mark.parametrize(
    "mechanism",
    [pytest.param(Plain(), marks=pytest.mark.datasketches), Masking()],
    ids=["plain", "masking"],
)


def sketching(X, mechanism, error=0.02):
    return Federation(split(X), privacy=mechanism, sketch=Sketch(error), record=True)


@mechanisms
@pytest.mark.filterwarnings("error")
def test_the_mode_is_within_the_error(mechanism):
    rng, n = np.random.default_rng(1), 4000
    spread = rng.normal(size=n)
    X = np.column_stack(
        [
            np.where(rng.random(n) < 0.03, 7.5, spread),
            spread,
            np.where(rng.random(n) < 0.8, np.nan, rng.integers(4, size=n)),
            np.full(n, np.nan),
        ]
    )
    fed = sketching(X, mechanism)
    found = fed.fit(MODE).statistics_
    assert found[0] == 7.5
    assert found[1] in spread
    np.testing.assert_array_equal(found[2:], MODE.fit(X).statistics_[2:])
    assert fed.ledger.rounds <= 4
    assert fed.ledger.to_frame()["learned"].str.contains("raw values").any() == (
        mechanism == Plain()
    )


@mechanisms
@pytest.mark.parametrize("options", [{"min_frequency": 0.05}, {"max_categories": 4}])
def test_clearly_frequent_categories_encode_as_pooled(mechanism, options):
    encoder = OneHotEncoder(handle_unknown="infrequent_if_exist", **options)
    fitted = sketching(WORDS, mechanism, 0.01).fit(encoder)
    assert_close(fitted.transform(WORDS), encoder.fit_transform(WORDS))
    assert len(fitted.categories_[0]) < len(encoder.categories_[0]) / 10


@mechanisms
def test_every_value_over_the_error_is_listed_and_missing_keeps_its_code(mechanism):
    encoder = OrdinalEncoder(
        max_categories=999, handle_unknown="use_encoded_value", unknown_value=-1
    )
    fitted = sketching(WORDS, mechanism).fit(encoder)
    heavy = {word for word, count in Counter(WORDS[:, 0]).items() if count > 0.02 * len(WORDS)}
    assert heavy < set(fitted.categories_[0])
    assert len(fitted.infrequent_categories_[0]) == 1
    assert np.isnan(fitted.transform(WORDS[-1:]))


@pytest.mark.datasketches
def test_sketches_that_drop_every_value_still_give_a_mode():
    parts = np.arange(26.0).reshape(2, 13, 1)
    fed = Federation(list(parts), privacy=Plain(), sketch=Sketch(0.5))
    assert fed.fit(MODE).statistics_[0] in parts
    assert fed.ledger.rounds == 4


@pytest.mark.datasketches
def test_an_encoder_that_refuses_unknown_values_stays_exact():
    encoder = OrdinalEncoder(min_frequency=50)
    assert_close(sketching(WORDS, Plain()).fit(encoder), encoder.fit(WORDS))


def test_a_masked_sketch_is_small_and_hides_names():
    fed = sketching(WORDS, Masking())
    assert fed.fit(MODE).statistics_ == ["wörd 1"]
    # The open search lists every name. The secure one does not, so a sketch saves less.
    for search, saving in (("open", 4), ("secure", 1)):
        exact = Federation(split(WORDS), search=search)
        assert exact.fit(MODE).statistics_ == ["wörd 1"]
        assert fed.ledger.bytes_up["client-0"] < exact.ledger.bytes_up["client-0"] / saving
    assert not any("wörd 1".encode() in m.payload for m in fed.transcript if m.receiver == "server")


def test_a_masked_client_never_sends_a_raw_sketch(monkeypatch):
    monkeypatch.setattr(frequent, "_sieved", frequent._merged)
    with pytest.raises(Refused, match="only under Plain"):
        sketching(WORDS, Masking()).fit(MODE)


@pytest.mark.datasketches
def test_a_damaged_sketch_names_its_client(monkeypatch):
    damaged = frequent.to_bytes([b"\4\1\n" + b"\xff" * 40])
    monkeypatch.setattr(frequent.FrequentItems, "run", lambda self, rows: damaged)
    with pytest.raises(ProtocolError, match='"client-0" sent a damaged sketch'):
        sketching(WORDS, Plain()).fit(MODE)


@pytest.mark.datasketches
def test_whatever_passes_the_check_is_safe_to_merge():
    kind = load_datasketches().frequent_strings_sketch
    sketch = kind(4)
    for word in WORDS[:200, 0]:
        sketch.update(word)
    data = sketch.serialize()
    frequent.check_sketch(data, 4)
    for end in range(len(data)):
        with pytest.raises(ValueError):
            frequent.check_sketch(data[:end], 4)
    for place in range(len(data)):
        for byte in (0, 1, 5, 127, 255):
            changed = data[:place] + bytes([byte]) + data[place + 1 :]
            try:
                frequent.check_sketch(changed, 4)
            except ValueError:
                continue
            merged = kind(4)
            merged.merge(kind.deserialize(changed))
            assert 0 < merged.num_active_items <= 12
