"""Compare the total of a researcher's own vectors with thresholds, under a mechanism."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from privacy.channels import Channels
from privacy.comparison.hidden import (
    HiddenTotal,
    Ticket,
    as_integers,
    fits_in,
    pack,
    paired,
    slot_bits,
)
from privacy.comparison.roles import ANSWER_BITS, RoleHolder, Roles
from privacy.masking.aggregation import Masking
from privacy.mechanism import Mechanism
from privacy.simulation import SERVER, Simulation
from privacy.vector import Block, Vector

_MAX_BITS = 4096


def secure_compare(
    vectors: Sequence[Any] | Mapping[str, Any],
    thresholds: Any,
    mechanism: Mechanism | None = None,
    *,
    bits: int = 64,
) -> np.ndarray:
    """Whether the total of the clients' arrays reaches public thresholds, and nothing else.

    It takes two ordinary sums. The first three clients by name hold masks, and two of them would
    have to collude to read the total. With two clients, the server is the third.

    Parameters
    ----------
    vectors : sequence or mapping of array-like
        The clients' integers, in order or by name. All arrays have one shape.
    thresholds : array-like
        Integers, which broadcast against that shape. A total may meet any number of them.
    mechanism : Mechanism, default Masking()
        Any exact mechanism. The total is hidden only if it hides the clients' vectors.
    bits : int, default 64
        The public width of one client's signed values. Totals get spare bits and cannot wrap.
        Time and traffic grow in proportion.

    Returns
    -------
    numpy.ndarray of bool
        `total >= thresholds`.

    Raises
    ------
    ValueError
        If the shapes differ, a value does not fit in `bits`, or the mechanism adds noise.

    Examples
    --------
    >>> from privacy import secure_compare
    >>> secure_compare([[1, 0], [2, 1], [2, 3]], 5).tolist()
    [True, False]
    """
    mechanism = Masking() if mechanism is None else mechanism
    if not isinstance(mechanism, Mechanism) or mechanism.noisy:
        raise ValueError(f"expected an exact mechanism such as Masking(), not {mechanism!r}")
    if type(bits) is not int or not 2 <= bits <= _MAX_BITS:
        raise ValueError(f"bits must be an int from 2 to {_MAX_BITS}, not {bits!r}")
    if not isinstance(vectors, Mapping):
        vectors = {f"client-{i}": vector for i, vector in enumerate(vectors)}
    simulation = Simulation(mechanism, list(vectors))
    arrays = {name: as_integers(v, f'the values of client "{name}"') for name, v in vectors.items()}
    first = next(iter(arrays.values()))
    for name, array in arrays.items():
        if array.shape != first.shape:
            raise ValueError(f'client "{name}" has shape {array.shape}, the first {first.shape}')
        if not fits_in(array, bits):
            raise ValueError(f'client "{name}" has a value beyond {bits} signed bits; raise `bits`')

    total_bits = bits + (len(arrays) - 1).bit_length()
    slots, thresholds = paired(np.arange(first.size).reshape(first.shape), thresholds)
    if not fits_in(thresholds, total_bits):
        raise ValueError(f"a threshold is beyond {total_bits} signed bits; raise `bits`")
    ticket = Ticket(0, first.size, slot_bits(total_bits), total_bits)
    answers = compare_in(simulation, ticket, arrays, slots.ravel(), thresholds.ravel())
    return answers.reshape(slots.shape)


def compare_in(
    simulation: Simulation,
    ticket: Ticket,
    arrays: Mapping[str, np.ndarray],
    slots: np.ndarray,
    thresholds: np.ndarray,
) -> np.ndarray:
    """The two sums of one comparison, in a session that loses no client."""
    roles = Roles.among(simulation.session.clients)
    holders = _role_holders(simulation, roles)
    vectors = {
        name: holders[name].masked(ticket, Vector.of([ticket.block], [array]))
        for name, array in arrays.items()
    }
    summed = Vector.of([ticket.block], simulation.sum(vectors, b"hide").values)
    masked = holders[SERVER].masked(ticket, summed)
    total = HiddenTotal(ticket, masked.data, holders[roles.dealer].deal(ticket))

    block, packed = Block(len(slots), ANSWER_BITS), pack(thresholds, ticket.bits)
    shares = dict.fromkeys(arrays, Vector((block,), bytes(block.nbytes)))
    for name in roles.evaluators:
        shares[name] = holders[name].compare(ticket.number + 1, total, slots, packed)
    return simulation.sum(shares, b"compare").values[0] != 0


def _role_holders(simulation: Simulation, roles: Roles) -> dict[str, RoleHolder]:
    session_id = os.urandom(16)
    names = (SERVER, *simulation.session.clients)
    holders = {name: RoleHolder(name, roles, session_id, {}) for name in names}
    ends = {name: Channels(session_id, name, {}) for name in (roles.dealer, *roles.evaluators)}
    for name, own in ends.items():
        for peer in holders[name].strangers():
            own.connect({peer: ends[peer].public_key})
            holders[name].keep_secret(peer, own.shared_key(peer, "comparison"))
    return holders
