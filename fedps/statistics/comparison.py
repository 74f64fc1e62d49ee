"""Totals that stay hidden, their products, and how they compare with public thresholds.

Each function takes one sum, which it shares with whatever runs `together` with it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fedps.core.table import Table
from fedps.exposure.guard.checks import hold_to_class
from fedps.protocol.comparison import (
    AnyShares,
    Compare,
    CompareAny,
    DealComparison,
    Masked,
    Multiply,
    RollCall,
    Shares,
    TakeRole,
    can_hide_totals,
    open_search_refusal,
)
from fedps.protocol.disclosures import Disclosure
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import ClientTask, Query, pack
from fedps.protocol.schema import quoted
from fedps.protocol.server import Server
from fedps.protocol.steps import OWN_TABLE, Ask, Dispatch, Steps
from privacy import ProtocolError, Vector
from privacy.comparison import hidden
from privacy.comparison.hidden import HiddenTotal, Polynomial, Ticket
from privacy.comparison.roles import ANSWER_BITS, FLAG_BITS, RoleHolder, Roles
from privacy.keys import derive_key

_NOTHING = "totals under masks, which by themselves show nothing"


def hide(
    table: Table, query: Query, compare_bits: int | None = None, bits: int | None = None
) -> Steps[HiddenTotal]:
    """The query's total, which no single party can read. Its slots have `bits`, or the query's.

    With `compare_bits` = n, it can be compared wherever -2**n <= total - threshold < 2**n. Nobody
    can notice an overflow, so both widths must follow from public bounds.
    """
    _require_integers(query)
    yield from hold_to_class(table, query)
    server = table.context.server
    if not server.totals and server.session.quorum < len(server.session.clients):
        yield from table.ask(RollCall())
    ticket = Ticket(next(server.tickets), query.length, bits or query.bits, compare_bits)
    return (yield from _masked_sum(table, ticket, query, {}))


def multiply(
    table: Table, polynomial: Polynomial, compare_bits: int | None = None
) -> Steps[HiddenTotal]:
    """The polynomial's value, under fresh masks. `compare_bits` is as for `hide`."""
    server = table.context.server
    shares = Shares(next(server.tickets), polynomial.length, polynomial.bits)
    ticket = Ticket(next(server.tickets), polynomial.length, polynomial.bits, compare_bits)
    tasks = _multiplying(server, shares.number, polynomial)
    total = yield from _masked_sum(table, ticket, shares, tasks)
    own = _own_part(server).multiply(shares.number, polynomial)
    return replace(total, masked=own.combine(plus=[total.masked]).data)


def reveal(table: Table, polynomial: Polynomial, learned: str) -> Steps[np.ndarray]:
    """The polynomial's value in the open, as signed integers. `learned` is for the ledger."""
    server = table.context.server
    shares = Shares(next(server.tickets), polynomial.length, polynomial.bits)
    tasks = _multiplying(server, shares.number, polynomial)
    _, summed = yield [_dispatch(table, tasks), _ask(table, shares, learned)]
    own = _own_part(server).multiply(shares.number, polynomial)
    return (own + Vector.of(own.blocks, [summed])).integers()[0]


def compare(
    table: Table, total: HiddenTotal, thresholds: Any, learned: str, slots: np.ndarray | None = None
) -> Steps[np.ndarray]:
    """`total[slots] >= thresholds`, where the two broadcast. `learned` is for the ledger."""
    server, ticket = table.context.server, total.ticket
    if ticket.compare_bits is None:
        raise ValueError("a total can be compared only if it was hidden with compare_bits")
    everything = np.arange(ticket.length, dtype=np.uint32)
    slots, thresholds = hidden.paired(
        everything if slots is None else everything[slots], thresholds
    )
    shares = Shares(next(server.tickets), slots.size, ANSWER_BITS)
    task = Compare(shares.number, total, slots.ravel(), hidden.pack(thresholds, ticket.bits))
    tasks = dict.fromkeys(_roles(server).evaluators, task)
    _, answers = yield [_dispatch(table, tasks), _ask(table, shares, learned)]
    if (answers % 2 ** (ANSWER_BITS - 1)).any():
        raise ProtocolError(f"the shares of {quoted([*tasks])} do not add up to comparisons")
    return (answers != 0).reshape(slots.shape)


def any_at_least(
    table: Table, total: HiddenTotal, thresholds: np.ndarray, learned: str
) -> Steps[np.ndarray]:
    """For each threshold in row i: whether any slot in the i-th equal run of `total` reaches it.

    Clients that replay the fit get no answers, so read them only inside `Server.hint`.
    """
    server = table.context.server
    shares = AnyShares(next(server.tickets), thresholds.size, FLAG_BITS)
    tasks = dict.fromkeys(_roles(server).evaluators, CompareAny(shares.number, total, thresholds))
    _, flags = yield [_dispatch(table, tasks), _ask(table, shares, learned)]
    return (flags != 0).reshape(thresholds.shape)


def has_separate_roles(table: Table) -> bool:
    """False for two clients that replay, one of which can then read every hidden total."""
    roles = _roles(table.context.server)
    return roles.dealer not in roles.evaluators


def at_least(table: Table, query: Query, thresholds: Any) -> Steps[np.ndarray]:
    """`Table.at_least` under an exact mechanism."""
    _, thresholds = hidden.paired(np.arange(query.length), thresholds)
    _require_integers(query)
    if not hidden.fits_in(thresholds, query.bits):
        raise ValueError(f"a threshold is beyond the {query.bits} bits of {type(query).__name__}")
    if not can_hide_totals(table.context.mechanism):
        return np.asarray((yield from table.ask(query)) >= thresholds, dtype=bool)
    # The difference of two signed integers takes one more bit.
    total = yield from hide(table, query, query.bits, hidden.slot_bits(query.bits))
    learned = f"only whether it reaches public thresholds: {query.reveals}"
    return (yield from compare(table, total, thresholds, learned))


def require_open_search(table: Table, way_out: str) -> None:
    """What a client would say to an open search, but before any of it, and with a way out."""
    if can_hide_totals(table.context.mechanism):
        for client, held in table.context.metadata.items():
            if not held.allows_open_search:
                raise open_search_refusal(client, table.step, way_out)


def _require_integers(query: Query) -> None:
    if query.real:
        raise ValueError(
            f"only a total of integers can be compared. Have {type(query).__name__} scale and "
            f"round its values, and leave out real = True."
        )


def _masked_sum(
    table: Table, ticket: Ticket, query: Query, tasks: Mapping[str, ClientTask]
) -> Steps[HiddenTotal]:
    """The dealer's keys travel beside the sum."""
    server = table.context.server
    roles, own = _roles(server), _own_part(server)
    has_keys = ticket.compare_bits is not None
    deals = {roles.dealer: DealComparison(ticket)} if has_keys and roles.dealer != SERVER else {}
    _note_roles(table, roles)
    *_, dealt, summed = yield [
        _dispatch(table, {name: TakeRole(_keys_for(server, name)) for name in roles.clients}),
        _dispatch(table, tasks),
        _dispatch(table, deals),
        _ask(table, Masked(ticket, pack(query)), _NOTHING),
    ]
    keys = own.deal(ticket) if has_keys and roles.dealer == SERVER else dealt.get(roles.dealer, b"")
    if len(keys) != ticket.key_bytes:
        raise ProtocolError(f'client "{roles.dealer}" sent comparison keys of the wrong length')
    return HiddenTotal(ticket, own.masked(ticket, Vector.of([ticket.block], [summed])).data, keys)


def _multiplying(server: Server, number: int, polynomial: Polynomial) -> dict[str, ClientTask]:
    roles = _roles(server)
    # The dealer needs only the tickets.
    tickets = {n: HiddenTotal(total.ticket, b"") for n, total in polynomial.totals.items()}
    without_totals = replace(polynomial, totals=tickets)
    return {
        name: Multiply(number, polynomial if name in roles.evaluators else without_totals)
        for name in roles.clients
    }


def _roles(server: Server) -> Roles:
    return Roles.among(server.cohort, server.is_active)


def _own_part(server: Server) -> RoleHolder:
    """The server deals for two clients. Otherwise its part is zeros."""
    holder = RoleHolder(SERVER, _roles(server), server.session.id, {})
    for peer in holder.strangers():
        holder.keep_secret(peer, _secret_with(server, peer))
    return holder


def _keys_for(server: Server, name: str) -> dict[str, bytes]:
    return {
        peer: _secret_with(server, name) if peer == SERVER else server.public_keys[peer]
        for peer in sorted(_roles(server).peers_of(name))
    }


def _secret_with(server: Server, client: str) -> bytes:
    return derive_key(server.dealer_secret, server.session.id, client.encode())


def _dispatch(table: Table, tasks: Mapping[str, ClientTask]) -> Dispatch:
    return Dispatch(OWN_TABLE, tasks, table.step)


def _ask(table: Table, query: Query, learned: str) -> Ask:
    return Ask(table.view, query, Disclosure(SERVER, learned, table.step, table._sources))


def _note_roles(table: Table, roles: Roles) -> None:
    """Once for each fit, name the role-holders and say what two of them could learn."""
    first, second = (f'"{name}"' for name in roles.evaluators)
    hidden_totals = "the hidden totals, such as every count of a search"
    if roles.dealer == SERVER:
        risk = f"The server together with either of them could read {hidden_totals}"
        dealer = "The server"
    elif roles.dealer in roles.evaluators:
        risk = f"With two roles, {first} can read {hidden_totals}"
        dealer = first
    else:
        risk = f"Any two of the three together could read {hidden_totals}"
        dealer = f'"{roles.dealer}"'
    holders = f"{dealer} deals the keys of secure comparisons, and {first} and {second} evaluate"
    caveat, caveats = f"{holders} them. {risk}.", table.context.server.ledger.caveats
    if caveat not in caveats:
        caveats.append(caveat)
        table.context.note(Disclosure("role-holders", caveat))
