"""Damaged and oversized messages, in both directions."""

from contextlib import suppress
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedps import BudgetExceeded, ClientLost, DifferentialPrivacy, Masking, Plain
from fedps.protocol import messages
from fedps.protocol.messages import Envelope, Refusal, Work, decode, encode
from fedps.protocol.requests import pack
from fedps.sites.node import answer
from fedps.sites.site_file import read_config
from fedps.statistics.categories.column_types import TraitFlags
from privacy import ProtocolError, Refused
from tests.damage import FITS, ODD_VALUES, edited_message, fit_through, no_runaway
from tests.expected_warnings import DEGENERATE_COLUMNS, DISCLOSURES
from tests.shared_key import Paillier
from tests.sites.support import Sites

pytestmark = [DEGENERATE_COLUMNS, DISCLOSURES]

MECHANISMS = {
    "plain": Plain(),
    "masking": Masking(threshold=2),
    "paillier": Paillier(),
    "dp": DifferentialPrivacy(5, bounds=(0, 9)),
}


@cache
def traffic(name, mechanism):
    seen = []
    fit_through(name, MECHANISMS[mechanism], lambda _, message: seen.append(message) or message)
    return seen


def only(chosen, damage):
    return lambda number, message: damage(message) if number == chosen else message


@st.composite
def line_noise(draw):
    """A function that cuts, flips, lengthens or replaces bytes."""
    where, junk = draw(st.integers(0, 10**6)), draw(st.binary(min_size=1, max_size=40))

    def flip(data):
        at = where // 8 % len(data)
        return data[:at] + bytes([data[at] ^ 1 << where % 8]) + data[at + 1 :]

    kinds = [flip, lambda data: data[: where % len(data)], lambda data: data + junk, lambda _: junk]
    return draw(st.sampled_from(kinds))


@pytest.mark.parametrize("mechanism", MECHANISMS)
@settings(max_examples=15)
@given(st.data(), line_noise())
def test_damage_on_the_line_always_stops_the_fit(mechanism, data, damage):
    number = data.draw(st.integers(0, len(traffic("imputer", mechanism)) - 1))
    with (
        no_runaway(),
        pytest.raises(ProtocolError, match='client "b"' if number % 2 else "message"),
    ):
        fit_through("imputer", MECHANISMS[mechanism], only(number, damage))


@settings(max_examples=200)
@given(st.data(), line_noise())
def test_the_decoder_takes_no_damaged_message(data, damage):
    message = data.draw(st.sampled_from(traffic("default", "masking")))
    with pytest.raises(ProtocolError):
        decode(damage(message))


@pytest.mark.parametrize(
    ("name", "mechanism"),
    [*((name, "plain") for name in FITS), *(("imputer", m) for m in MECHANISMS if m != "plain")],
)
@settings(max_examples=10)
@given(data=st.data(), place=st.integers(0, 10**6), value=st.sampled_from(ODD_VALUES))
def test_a_wrong_field_gives_a_documented_error_at_worst(name, mechanism, data, place, value):
    number = data.draw(st.integers(0, len(traffic(name, mechanism)) - 1))
    damage = only(number, lambda message: edited_message(message, place, value))
    # Another well-formed value can make another valid fit, which no decoder could tell.
    with no_runaway(), suppress(ValueError, ClientLost, BudgetExceeded):
        fit_through(name, MECHANISMS[mechanism], damage)


@pytest.mark.parametrize("number", [2, 3])
def test_an_oversized_message_is_refused_unread(monkeypatch, number):
    monkeypatch.setattr(messages, "MAX_MESSAGE_BYTES", 10**5)
    with pytest.raises(ProtocolError, match="over the limit"):
        fit_through("imputer", Plain(), only(number, lambda message: message + bytes(10**5)))


@pytest.mark.parametrize(
    ("width", "error", "text"),
    [(2**40, Refused, "refuses a reply"), (99, ProtocolError, "does not fit its table")],
)
def test_a_request_of_the_wrong_size_is_refused(width, error, text):
    def ask(message):
        envelope, task = decode(message), messages.Task(0, pack(TraitFlags(width)))
        return encode(Envelope(envelope.session, envelope.round, Work(b"", queries=(task,))))

    with no_runaway(), pytest.raises(error, match=text):
        fit_through("imputer", Plain(), only(2, ask))


@pytest.mark.parametrize(
    "content", [b"\xdd\xff\xff\xff\xff", b"\x93\xc6\xff\xff\xff\xff", b"\x91" * 10**6]
)
def test_claimed_lengths_and_deep_nesting_cost_nothing(content):
    with no_runaway(), pytest.raises(ProtocolError, match="damaged"):
        decode(bytes([messages.VERSION]) + messages._checksum(content) + content)


@given(st.binary(max_size=60), st.binary(max_size=10))
def test_a_deployed_site_answers_junk_with_a_refusal(tmp_path_factory, junk, state):
    sites = Sites(tmp_path_factory.mktemp("junk"), {"a": "x\n1\n"})
    reply, _ = answer(read_config(sites.path("a", "site.toml")), junk, state)
    assert isinstance(body := decode(reply).body, Refusal) and body.cause == "protocol"
