import operator
import os
import random
from dataclasses import dataclass, replace

import numpy as np
import pytest

from privacy import (
    Aggregator,
    Committee,
    Contributor,
    DifferentialPrivacy,
    Masking,
    Mechanism,
    Paillier,
    Plain,
    Round,
    Total,
    Vector,
)
from privacy.masking import pairwise
from privacy.testing import check_mechanism


@pytest.mark.slow
@pytest.mark.parametrize(
    "mechanism",
    [
        Plain(),
        Plain(threshold=3),
        Masking(),
        Masking(threshold=2),
        Masking(neighbours=2),
        Masking(threshold=7, neighbours=3),
        Committee(),
        Committee(members=1, threshold=3),
        Paillier(2048, threshold=3),
        DifferentialPrivacy(1),
        DifferentialPrivacy(0.1, over=Masking(threshold=3)),
        DifferentialPrivacy(10, over=Plain()),
        DifferentialPrivacy(1, over=Committee(threshold=3)),
    ],
    ids=lambda mechanism: type(mechanism).__name__,
)
def test_our_mechanisms_conform(mechanism):
    check_mechanism(mechanism)


def with_totals(base, change):
    class Changed(base):
        def aggregator(self, session, introductions):
            aggregator = super().aggregator(session, introductions)
            honest = aggregator.sum

            def changed(request):
                return change((yield from honest(request)))

            aggregator.sum = changed
            return aggregator

    return Changed


def with_padding(base, pad):
    """Clients append `pad(vector)` to their replies, and the server ignores it."""

    class Padded(base):
        hides_inputs = True

        def contributor(self, seat):
            party = super().contributor(seat)
            honest = party.contribute
            party.contribute = lambda request, v, message: honest(request, v, message) + pad(v)
            return party

        def aggregator(self, session, introductions):
            inner = super().aggregator(session, introductions)

            class Trimming(Aggregator):
                def sum(self, request):
                    size = sum(block.nbytes for block in request.blocks)
                    exchange = inner.sum(request)
                    replies = yield next(exchange)
                    try:
                        exchange.send({name: reply[:size] for name, reply in replies.items()})
                    except StopIteration as finished:
                        return finished.value

            return Trimming(session, introductions)

    return Padded()


class Forgetful(Masking):
    def contributor(self, seat):
        return super().contributor(replace(seat, memory={}))


class Careless(Plain):
    """Goes on with whoever answers."""

    def aggregator(self, session, introductions):
        class Adding(Aggregator):
            def sum(self, request):
                replies = yield Round(dict.fromkeys(self.cohort, b""), collect=True)
                first, *rest = replies.values()
                return Total(Vector(request.blocks, first).combine(rest).integers(), (*replies,))

        return Adding(session, introductions)


def off_by_one(total):
    return replace(total, values=[values + 1 for values in total.values])


def overstate_noise(total):
    return replace(total, noise=[2 * sigma for sigma in total.noise])


@pytest.mark.parametrize(
    ("mechanism", "failure"),
    [
        (with_totals(Masking, off_by_one)(), "totals are right.*is wrong"),
        (with_totals(DifferentialPrivacy, overstate_noise)(1), "noise is as declared"),
        (with_padding(Plain, lambda v: b""), "sent in clear"),
        (with_padding(Masking, lambda v: v.data), "sent in clear"),
        (with_padding(Masking, lambda v: v.data.hex().encode()), "sent in clear"),
        (with_padding(Masking, lambda v: bytes(any(v.data))), "equally long"),
        (with_padding(Masking, lambda v: np.random.bytes(8)), "draws from"),
        (with_padding(Masking, lambda v: random.randbytes(8)), "draws from"),
        (DifferentialPrivacy(1, over=with_padding(Plain, lambda v: b"")), "sent in clear"),
        (Forgetful(), "can be rebuilt"),
        (Careless(), "less than the quorum"),
        (Careless(threshold=3), "with and without"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_mechanism_fails(mechanism, failure):
    with pytest.raises(AssertionError, match=failure):
        check_mechanism(mechanism)


def test_harmless_padding_passes():
    check_mechanism(with_padding(Masking, lambda vector: os.urandom(8)))


def test_a_reused_mask_fails(monkeypatch):
    honest = pairwise.apply_masks
    monkeypatch.setattr(
        pairwise, "apply_masks", lambda request, *rest: honest(replace(request, number=0), *rest)
    )
    with pytest.raises(AssertionError, match="100% alike"):
        check_mechanism(Masking())


def test_the_global_generators_are_left_as_they_were():
    before = random.getstate(), np.random.get_state()[1].tolist()
    check_mechanism(Masking())
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def xor(one, other):
    return replace(one, data=bytes(a ^ b for a, b in zip(one.data, other.data, strict=True)))


def mirrored(vector, pad):
    return pad - vector


def negated(vector, pad):
    return vector.combine(minus=[vector.data, vector.data, pad.data])


# How a client puts the pad on, and how the server takes it off.
PADS = {
    "added": (operator.add, operator.sub),
    "subtracted": (operator.sub, operator.add),
    "mirrored": (mirrored, mirrored),
    "negated": (negated, negated),
    "xor": (xor, xor),
}


@dataclass(frozen=True)
class OpenPad(Mechanism):
    """Clients send a fresh pad in clear, `gap` bytes from the padded vector or a round from it."""

    how: str = "added"
    where: str = "after"
    gap: int = 0
    byte_order: int = 1

    def contributor(self, seat):
        how, where, gap, order = vars(self).values()

        class Client(Contributor):
            def respond(self, size):
                if where == "earlier":
                    seat.memory["pad"] = os.urandom(int(size))
                return seat.memory["pad"][::order]

            def contribute(self, request, vector, message):
                if where != "earlier":
                    seat.memory["pad"] = os.urandom(len(vector.data))
                pad = seat.memory["pad"]
                padded = PADS[how][0](vector, replace(vector, data=pad)).data
                parts = {"after": [padded, pad[::order]], "before": [pad[::order], padded]}
                return os.urandom(gap).join(parts.get(where, [padded]))

        return Client(seat)

    def aggregator(self, session, introductions):
        how, where, _, order = vars(self).values()

        class Server(Aggregator):
            def sum(self, request):
                size = sum(block.nbytes for block in request.blocks)
                ask = Round(dict.fromkeys(self.cohort, b"%d" % size))
                pads = (yield ask) if where == "earlier" else None
                replies = yield replace(ask, collect=True)
                pads = (yield ask) if where == "later" else pads or replies
                self.settle(replies.keys() & pads.keys())
                total = Vector(request.blocks, bytes(size))
                for name in self.cohort:
                    padded, pad = replies[name][:size], pads[name][len(pads[name]) - size :]
                    if where == "before":
                        padded, pad = pad, padded
                    pair = replace(total, data=padded), replace(total, data=pad[::order])
                    total += PADS[how][1](*pair)
                return Total(total.integers(), self.cohort)

        return Server(session, introductions)


@pytest.mark.parametrize(
    "mechanism",
    [
        *(OpenPad(how, where) for how in PADS for where in ("after", "before", "earlier", "later")),
        *(OpenPad(gap=gap) for gap in (1, 3, 13)),
        OpenPad(byte_order=-1),
        DifferentialPrivacy(1, over=OpenPad()),
    ],
    ids=str,
)
def test_a_pad_in_clear_fails(mechanism):
    with pytest.raises(AssertionError, match=r"pads are sealed.*client-0"):
        check_mechanism(mechanism)
