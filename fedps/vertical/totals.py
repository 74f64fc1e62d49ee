"""The first primitive: for each row, a sum across clients that the server cannot read.

It is an ordinary sum of the mechanism, to which a receiver adds a mask of its own.
"""

import os
from typing import ClassVar

import numpy as np

from fedps.protocol.disclosures import Disclosure
from fedps.protocol.messages import SERVER
from fedps.protocol.peers import require_row_disclosure
from fedps.protocol.requests import FLAG_BITS, Packed, Query, pack, unpack
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Ask, Steps
from fedps.vertical.alignment import common_key
from fedps.vertical.columns import Columns, new_tag
from fedps.vertical.part import LocalTask, Part, as_part
from privacy.keys import KEY_BYTES
from privacy.masking.masks import Stream

# The most slots in one sum: 8 MB from each client.
MAX_SLOTS = 2**20
LIMBS = 3
EXPONENT_DIGITS, ALL_DIGITS = 3, 16
FLAGS_PER_DIGIT = 15


class RowTotal(Query):
    """A total over rows `start` to `stop` for `receiver`, or for all clients if that is None."""

    slots_per_row: ClassVar[int] = 1
    # What its own fields tell every client.
    shows_all: ClassVar[str] = ""
    # False if clients' terms are random, so that a total shows only whether it is zero.
    has_exact_digits: ClassVar[bool] = True

    tag: str
    receiver: str | None
    start: int
    stop: int

    @property
    def length(self) -> int:
        return (self.stop - self.start) * self.slots_per_row

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)

    def terms(self, part: Part) -> np.ndarray:
        """This client's int64 terms."""
        raise NotImplementedError

    def receive(self, part: Part, total: np.ndarray) -> None:
        raise NotImplementedError

    def local(self, rows: Rows) -> np.ndarray:
        part = as_part(rows)
        require_row_disclosure(part.site, type(self).__name__)
        terms = self.terms(part).ravel()
        if self.receiver is None:
            part.notes[self.tag] = common_key(part, self.tag)
            masker = part.site.seat.session.clients[0]
        else:
            masker = self.receiver
            if part.client == masker:
                part.notes[self.tag] = os.urandom(KEY_BYTES)
        if part.client != masker:
            return terms
        return terms + own_mask(part.notes[self.tag], self.length)


def keystream(key: bytes, words: int) -> np.ndarray:
    """Uniform int64 words. Use a key once."""
    return np.frombuffer(Stream(key).expand(bytes(16), bytes(8 * words)), "<i8")


def own_mask(key: bytes, words: int) -> np.ndarray:
    """What keeps a total from the server. Only its receivers have the key."""
    return keystream(key, words)


class TakeTotal(LocalTask, tag="fedps/take-total"):
    query: Packed
    masked: np.ndarray

    def do(self, part: Part) -> None:
        query = unpack(self.query, RowTotal)
        spare = 64 - query.bits
        total = self.masked - own_mask(part.notes.pop(query.tag), query.length)
        # Shifting up and down again extends the sign of a narrower slot.
        query.receive(part, total << spare >> spare)


def add_up(table: Columns, query: RowTotal) -> Steps[None]:
    """The receivers have the total before their next request. `reveals` says what it is."""
    learned = "the size of each per-row total, but not its values, which a client has masked"
    if not table.context.mechanism.hides_inputs:
        learned = f"each client's own terms of {query.reveals}"
    receivers = table.clients if query.receiver is None else (query.receiver,)
    shown = query.reveals
    if len(table.clients) == 2:
        shown += "; with two clients, so the other's own terms"
    elif query.has_exact_digits:
        shown += "; its exact digits can show the size and sign of single clients' terms"
    table.disclose(query.receiver or "all clients", shown)
    table.may_show_rows("all clients")
    if not table.context.mechanism.hides_inputs:
        table.may_show_rows(SERVER)
    if query.shows_all:
        table.disclose("all clients", query.shows_all)
    note = Disclosure(SERVER, learned, table.step, table.names or ())
    (masked,) = yield [Ask(table.view, query, note)]
    yield from table.tell(dict.fromkeys(receivers, TakeTotal(pack(query), masked)))


def to_limbs(part: Part, values: np.ndarray, top: int) -> np.ndarray:
    """Reals below 2**top in magnitude, in fixed point of about 180 bits, with room for the sum."""
    bits = _limb_bits(part)
    rest = np.ldexp(values.ravel(), bits - top)
    limbs = np.empty((LIMBS, values.size), np.int64)
    for limb in limbs:
        whole = np.trunc(rest)
        limb[:] = whole
        rest -= whole
        rest *= 2.0**bits
    return limbs


def from_limbs(part: Part, limbs: np.ndarray, top: int) -> np.ndarray:
    unit = 2.0 ** -_limb_bits(part)
    high, middle, low = limbs.reshape(LIMBS, -1)
    return np.ldexp(((low * unit + middle) * unit + high) * unit, top)


def _limb_bits(part: Part) -> int:
    return 62 - len(part.site.seat.session.clients).bit_length()


class Peaks:
    """A search for the largest of the clients' values, in each position. They are 0 or more."""

    def __init__(self, own: np.ndarray) -> None:
        # Floats that are not negative sort as their bits do.
        self.own = np.abs(own, dtype=np.float64).view(np.int64)
        self.found = np.zeros_like(self.own)

    @property
    def values(self) -> np.ndarray:
        """The largest values, once ALL_DIGITS are found."""
        return self.found.view(np.float64)

    @property
    def exponents(self) -> np.ndarray:
        """The least e with each value below 2**e, once EXPONENT_DIGITS are found."""
        return (self.found >> 52) - 1022


class PeakDigit(RowTotal, tag="fedps/peak-digit"):
    """Slot t is random if a client that may still hold the peak has a digit above t, else 0."""

    reveals = "the leading digits of a maximum across clients; to its holder, those of the next"
    bits = FLAG_BITS
    slots_per_row = FLAGS_PER_DIGIT
    has_exact_digits = False

    peaks: str
    digit: int

    @property
    def _shift(self) -> int:
        return 60 - 4 * self.digit

    def terms(self, part: Part) -> np.ndarray:
        peaks = part.notes[self.peaks]
        # A client that has fallen behind gets a negative digit, and raises nothing.
        digits = (peaks.own[self.span] - peaks.found[self.span]) >> self._shift
        raised = digits[:, None] > np.arange(FLAGS_PER_DIGIT)
        return np.where(raised.ravel(), keystream(os.urandom(KEY_BYTES), self.length), 0)

    def receive(self, part: Part, total: np.ndarray) -> None:
        digits = np.count_nonzero(total.reshape(-1, FLAGS_PER_DIGIT), axis=1)
        part.notes[self.peaks].found[self.span] += digits << self._shift


def find_peaks(table: Columns, peaks: str, start: int, stop: int, digits: int) -> Steps[None]:
    """Every client learns that many hexadecimal digits of the Peaks that it noted as `peaks`."""
    for digit in range(digits):
        yield from add_up(table, PeakDigit(new_tag(), None, start, stop, peaks, digit))
