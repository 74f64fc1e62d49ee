"""A client's part in secure comparison: the requests that hide, multiply and compare totals.

A role-holder's share comes from a client task. It waits in memory for the query of the same
message, which carries it into the sum.
"""

from collections.abc import Sequence

import numpy as np

from fedps.protocol.group_key import group_channels
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import HarmlessTask, Packed, Query, from_bytes, to_bytes, unpack
from fedps.protocol.rows import Rows, Site
from fedps.protocol.withheld import WithheldQuery
from privacy import Block, Mechanism, ProtocolError, Refused, Seat, Vector
from privacy.comparison.hidden import HiddenTotal, Polynomial, Ticket, pack
from privacy.comparison.roles import RoleHolder, Roles
from privacy.keys import KEY_BYTES

_ABSENT = "fedps/absent"
_SHARE = "fedps/share/"


def check_search(search: object) -> None:
    if search not in ("secure", "open"):
        raise ValueError(f'search must be "secure" or "open", not {search!r:.60}')


def can_hide_totals(mechanism: Mechanism) -> bool:
    """Under Plain the server reads each client's vector, and noisy totals cannot be compared."""
    return mechanism.hides_inputs and not mechanism.noisy


def open_search_refusal(client: str, step: str, way_out: str) -> Refused:
    return Refused(
        f'client "{client}" refuses {step[:200] or "this fit"}: an open search shows the server '
        f"every count on its way. {way_out}, or put allow_open_search = true at the top of that "
        f"client's site file."
    )


def note_absent(seat: Seat, absent: Sequence[str]) -> None:
    """Keep who is missing from the cohort, from which the roles follow."""
    seat.memory.setdefault(_ABSENT, to_bytes(absent))


def role_holder(site: Site) -> RoleHolder:
    """The client works the roles out for itself, so the server cannot choose who holds them."""
    seat, session = site.seat, site.seat.session
    if not can_hide_totals(site.mechanism):
        raise Refused(f'"{seat.name}" cannot hide a total under {type(site.mechanism).__name__}')
    cohort = set(session.clients)
    if session.quorum < len(cohort):
        if _ABSENT not in seat.memory:
            raise Refused(f'"{seat.name}" hides no total until the cohort is fixed')
        cohort -= from_bytes(seat.memory[_ABSENT], set[str])
    if len(cohort) < session.quorum:
        raise Refused(f'"{seat.name}" hides no total of fewer than {session.quorum} clients')
    roles = Roles.among(cohort, is_active=seat.verifier is not None)
    return RoleHolder(seat.name, roles, session.id, seat.memory)


class TakeRole(HarmlessTask, tag="fedps/take-role"):
    """`keys` are the peers' public keys. A server that deals gives a secret in place of its own."""

    keys: dict[str, bytes]

    def run(self, rows: Rows) -> bytes:
        holder = role_holder(rows.site)
        for peer in holder.strangers():
            key = self.keys.get(peer, b"")
            if len(key) != KEY_BYTES:
                raise ProtocolError(f'"{holder.name}" got no valid key for "{peer}"')
            if peer == SERVER:
                holder.keep_secret(peer, key)
            else:
                ends = group_channels(rows.site.seat)
                ends.connect({peer: key})
                holder.keep_secret(peer, ends.shared_key(peer, "comparison"))
        return b""


class DealComparison(HarmlessTask, tag="fedps/deal-comparison"):
    ticket: Ticket

    def run(self, rows: Rows) -> bytes:
        _check_size(rows.site, self.ticket.key_bytes + self.ticket.block.nbytes)
        return role_holder(rows.site).deal(self.ticket)


class Compare(HarmlessTask, tag="fedps/compare"):
    number: int
    total: HiddenTotal
    slots: np.ndarray
    thresholds: bytes

    def run(self, rows: Rows) -> bytes:
        share = role_holder(rows.site).compare(self.number, self.total, self.slots, self.thresholds)
        rows.site.seat.memory[f"{_SHARE}{self.number}"] = share.data
        return b""


class CompareAny(HarmlessTask, tag="fedps/compare-any"):
    """The total is cut into equal runs of slots, and each run has a row of `thresholds`."""

    number: int
    total: HiddenTotal
    thresholds: np.ndarray

    def run(self, rows: Rows) -> bytes:
        ticket, (n_runs, n_thresholds) = self.total.ticket, self.thresholds.shape
        _check_size(rows.site, ticket.block.nbytes * n_thresholds)
        slots = np.arange(ticket.length).reshape(n_runs, -1).repeat(n_thresholds, axis=0)
        thresholds = pack(self.thresholds.repeat(slots.shape[1]), ticket.bits)
        share = role_holder(rows.site).compare_any(self.number, self.total, slots, thresholds)
        rows.site.seat.memory[f"{_SHARE}{self.number}"] = share.data
        return b""


class Multiply(HarmlessTask, tag="fedps/multiply"):
    number: int
    polynomial: Polynomial

    def run(self, rows: Rows) -> bytes:
        _check_size(rows.site, Block(self.polynomial.length, self.polynomial.bits).nbytes)
        share = role_holder(rows.site).multiply(self.number, self.polynomial)
        rows.site.seat.memory[f"{_SHARE}{self.number}"] = share.data
        return b""


class Shares(Query, tag="fedps/shares"):
    """What `Compare` or `Multiply` has left under this `number`, and zeros at other clients."""

    reveals = "comparisons or products of hidden totals"

    number: int
    n_slots: int
    slot_bits: int

    @property
    def length(self) -> int:
        return self.n_slots

    @property
    def bits(self) -> int:
        return self.slot_bits

    def local(self, rows: Rows) -> np.ndarray:
        block = Block(self.length, self.bits)
        share = rows.site.seat.memory.pop(f"{_SHARE}{self.number}", bytes(block.nbytes))
        return _slots(Vector((block,), share))


class AnyShares(Shares, WithheldQuery, tag="fedps/any-shares"):
    """An evaluator knows the weights in these flags, so it could tell which slots raised one."""

    reveals = "whether any of some hidden totals reaches a threshold"


class Masked(Query, tag="fedps/masked"):
    """Carries another query, whose total it hides."""

    ticket: Ticket
    query: Packed

    @property
    def reveals(self) -> str:  # type: ignore[override]
        return f"under masks, so that no single party sees it: {unpack(self.query, Query).reveals}"

    @property
    def length(self) -> int:
        return self.ticket.length

    @property
    def bits(self) -> int:
        return self.ticket.bits

    def permit(self, site: Site) -> None:
        unpack(self.query, Query).permit(site)

    def local(self, rows: Rows) -> np.ndarray:
        query = unpack(self.query, Query)
        if query.length != self.length:
            raise ProtocolError("a hidden total must have the length of its query")
        values = np.asarray(query.local(rows))
        if values.dtype.kind == "V" and query.bits != self.bits:
            (values,) = Vector.of([Block(query.length, query.bits)], [values]).integers()
        vector = Vector.of([self.ticket.block], [values])
        return _slots(role_holder(rows.site).masked(self.ticket, vector))


class RollCall(Query, tag="fedps/roll-call"):
    """An empty sum, which fixes the cohort."""

    reveals = "which clients take part"
    length = 0

    def local(self, rows: Rows) -> np.ndarray:
        return np.zeros(0, np.int64)


def _slots(vector: Vector) -> np.ndarray:
    return np.frombuffer(vector.data, f"V{vector.blocks[0].bits // 8}")


def _check_size(site: Site, size: int) -> None:
    if size > site.policy.max_reply_bytes:
        raise Refused(
            f'client "{site.seat.name}" refuses comparisons that need {size:,} bytes: its limit is '
            f"{site.policy.max_reply_bytes:,}. Fit fewer columns at a time."
        )
