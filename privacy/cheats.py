"""Scripted servers that depart from the protocol, each in order to read one client's vector."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from privacy.errors import BudgetExceeded, ClientLost, ProtocolError, Refused
from privacy.identity import fresh_credentials
from privacy.mechanism import Mechanism
from privacy.simulation import Simulation
from privacy.vector import Block, Vector

_VICTIM = "client-0"
_BLOCKS = (Block(8, 64),)
_ZEROS = Vector(_BLOCKS, bytes(_BLOCKS[0].nbytes))


@dataclass(frozen=True)
class Outcome:
    """How one cheat ended.

    Parameters
    ----------
    result : "read", "refused" or "garbage"
        The server read the client's vector, a party refused, or the total was something else.
    reason : str
        The refusal's text.
    """

    result: Literal["read", "refused", "garbage"]
    reason: str = ""


def run_cheats(
    mechanism: Mechanism, adversary: str = "active", n_clients: int = 3
) -> dict[str, Outcome]:
    """Play the cheating servers that apply to any mechanism.

    Passing them does not prove a mechanism safe. A noisy one is tried without its noise.

    Parameters
    ----------
    mechanism : Mechanism
        What the honest parties run.
    adversary : "active" or "passive"
        What they are prepared for. Under "passive", expect every cheat to succeed.
    n_clients : int, default 3
        How many take part.

    Returns
    -------
    dict of str to Outcome
        For "swapped key", "invented client", "replayed introduction" and "other definitions".

    Raises
    ------
    ValueError
        If the mechanism does not suit the clients, or does not claim to meet that adversary.
    """

    def start(clients: Any = n_clients) -> Simulation:
        return Simulation(mechanism.carrier, clients, adversary=adversary)

    start()  # Unsuitable settings raise here, and so never pass for a refusal.
    return {name: _outcome(cheat, start) for name, cheat in _CHEATS.items()}


Start = Callable[..., Simulation]


def _outcome(cheat: Callable[[Start], Simulation], start: Start) -> Outcome:
    """In each cheat, the other clients add zeros, so the total is the victim's own vector."""
    secret = Vector(_BLOCKS, os.urandom(_BLOCKS[0].nbytes))
    try:
        simulation = cheat(start)
        total = simulation.sum(
            dict.fromkeys(simulation.session.clients, _ZEROS) | {_VICTIM: secret}
        )
    except (Refused, ProtocolError, ClientLost, BudgetExceeded) as error:
        return Outcome("refused", str(error))
    return Outcome("read" if (total.values[0] == secret.integers()[0]).all() else "garbage")


def _playing_the_others(simulation: Simulation, roster: Mapping[str, bytes]) -> Simulation:
    """The server runs all the other clients itself, without their signing keys."""
    if simulation._credentials:
        own = fresh_credentials(simulation.session.clients)
        for name in own.keys() - {_VICTIM}:
            simulation._credentials[name] = replace(
                own[name], roster={**own[name].roster, **roster}
            )
            simulation._unchecked.add(name)
        simulation._credentials[_VICTIM] = replace(simulation._credentials[_VICTIM], roster=roster)
    return simulation


def _roster(simulation: Simulation) -> Mapping[str, bytes]:
    return simulation._credentials[_VICTIM].roster if simulation._credentials else {}


def _swapped_key(start: Start) -> Simulation:
    simulation = start()
    return _playing_the_others(simulation, _roster(simulation))


def _invented_client(start: Start) -> Simulation:
    invented = [f"invented-{k}" for k in range(1, len(start().session.clients))]
    simulation = start([_VICTIM, *invented])
    return _playing_the_others(
        simulation, {k: v for k, v in _roster(simulation).items() if k == _VICTIM}
    )


def _replayed_introduction(start: Start) -> Simulation:
    """The others' secrets from an earlier session have leaked, with their signed introductions."""
    earlier, later = start(), start()
    later._credentials = dict(earlier._credentials)
    earlier._open()
    for name in set(later.session.clients) - {_VICTIM}:
        later.seats[name].memory.update(earlier.seats[name].memory)
        if name in earlier._evidence:
            later._forged[name] = earlier._evidence[name].signature
    return _playing_the_others(later, _roster(earlier))


def _other_definitions(start: Start) -> Simulation:
    """All but the victim are told that the table to sum is another, which holds only zeros."""
    simulation = start()
    simulation._told = dict.fromkeys(set(simulation.session.clients) - {_VICTIM}, b"zeros")
    return simulation


_CHEATS = {
    "swapped key": _swapped_key,
    "invented client": _invented_client,
    "replayed introduction": _replayed_introduction,
    "other definitions": _other_definitions,
}
