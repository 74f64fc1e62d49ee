"""Whether a fit's totals tell two tables apart, to the server alone or with any one client."""

from collections import defaultdict
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np

from fedps.protocol.server import Server
from fedps.statistics import comparison
from privacy import Block, Vector
from privacy.comparison.hidden import pack
from privacy.comparison.roles import RoleHolder

# A uniform byte is the same in this many runs once in 2**40 times.
RUNS = 6
# By Hoeffding's bound, fair bits stray this many standard errors once in 10**13 times.
STANDARD_ERRORS = 8


@dataclass
class Run:
    """The `lengths` of all messages, and each total's slots as bytes, by who sees it and where."""

    lengths: list
    totals: dict


def assert_same_view(first, second):
    """Each total is the same or uniform, and the rounds and lengths are the same.

    `first()` and `second()` each make a Federation with `record=True`, fit it and return it. Their
    tables differ, and have the same result. A hidden total is also judged without the masks that
    each role-holder knows, so the loss of any one mask shows. Keep the tables tiny: 12 fits run.
    """
    runs = [], []
    for _ in range(RUNS):
        for own, fit in zip(runs, (first, second), strict=True):
            own.append(_observe(fit))
            run, reference = own[-1], runs[0][0]
            assert run.lengths == reference.lengths, "the rounds or the lengths differ"
            assert run.totals.keys() == reference.totals.keys(), "the queries differ"

    varying = defaultdict(list)
    for place in reference.totals:
        viewer, number, _, kind = place
        # By table, run, slot and byte.
        slots = np.array([[run.totals[place] for run in own] for own in runs])
        is_fixed = (slots == slots[:, :1]).all(axis=(1, 3))
        is_same = (slots == slots[0, 0]).all(axis=(0, 1, 3))
        leaks = np.flatnonzero(is_fixed.any(axis=0) & ~is_same)
        assert not len(leaks), (
            f"{viewer} can tell the tables apart by slots {leaks[:8]} of {kind} in sum {number}"
        )
        varying[viewer, kind, slots.shape[-1]].append(slots[:, :, ~is_same])
    for (viewer, kind, width), parts in varying.items():
        for own in np.concatenate(parts, axis=2):
            bits = np.unpackbits(own.reshape(-1, width), axis=1)
            excess = np.abs(bits.sum(axis=0) - len(bits) / 2)
            is_fair = (excess <= STANDARD_ERRORS * len(bits) ** 0.5 / 2).all()
            assert is_fair, f"{viewer} sees totals of {kind} that are neither fixed nor uniform"


def _observe(fit):
    totals, holders, hidden = {}, {}, []
    real_sum, real_masked, real_total = Server._sum, RoleHolder.masked, comparison._masked_sum

    def summing(server, asks, *arguments):
        total, replies = yield from real_sum(server, asks, *arguments)
        for position, (ask, values) in enumerate(zip(asks, total.values, strict=True)):
            place = "the server", (server.ledger.rounds, server.totals), position
            data = pack(np.asarray(values), ask.query.bits)
            totals[*place, type(ask.query).__name__] = _slots(data, ask.query.bits)
        return total, replies

    def masking(holder, ticket, vector):
        holders[holder._session_id, holder.name] = holder
        return real_masked(holder, ticket, vector)

    def hiding(table, *arguments):
        total = yield from real_total(table, *arguments)
        server = table.context.server
        hidden.append((server.session.id, (server.ledger.rounds, server.totals), total))
        return total

    with (
        patch.object(Server, "_sum", summing),
        patch.object(RoleHolder, "masked", masking),
        patch.object(comparison, "_masked_sum", hiding),
    ):
        federation = fit()
    for session, number, total in hidden:
        for (own_session, name), holder in holders.items():
            rest = _without_masks_of(holder, total) if own_session == session else None
            if rest is not None:
                place = f'"{name}"', number, total.ticket.number, "a hidden total"
                totals[place] = _slots(rest.data, total.ticket.bits)
    lengths = [(m.round, m.sender, m.receiver, len(m.payload)) for m in federation.transcript]
    return Run(lengths, totals)


def _without_masks_of(holder, total):
    """None for a party with no role, or with two, which the ledger says can read the total."""
    ticket, roles = total.ticket, holder.roles
    masked = Vector((ticket.block,), total.masked)
    deals, evaluates = holder.name == roles.dealer, holder.name in roles.evaluators
    if deals == evaluates:
        return None
    if deals:
        return masked - holder.rho(ticket)
    party = roles.evaluators.index(holder.name)
    return masked - holder.sigma(ticket) - holder.rho_share(ticket, party)


def _slots(data, bits):
    return np.frombuffer(data, np.uint8).reshape(-1, Block(1, bits).nbytes)
