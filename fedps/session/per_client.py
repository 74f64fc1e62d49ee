"""What a user passes for each simulated client: tables, labels, rules and dropouts."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from fedps.exposure.change.fingerprints import Overlap, overlap_of, table_hashes
from fedps.protocol.frames import names_of, ordered_like
from fedps.protocol.rules import Rules
from fedps.protocol.schema import quoted

PerClient = Sequence[Any] | Mapping[str, Any]


def by_name(values: PerClient, what: str, names: list[str] | None = None) -> dict[str, Any]:
    if isinstance(values, Mapping):
        if odd := [name for name in values if not isinstance(name, str) or not name]:
            raise ValueError(f"the keys of {what} must be clients' names as text, not {odd[0]!r}")
        if names is not None and set(values) != set(names):
            differ = sorted(set(values) ^ set(names))
            raise ValueError(f"{what} must name the same clients as parts: see {quoted(differ)}")
        return dict(values)
    if not isinstance(values, list | tuple):
        raise ValueError(
            f"{what} must be a list or dict with one entry per client, not {type(values).__name__}"
        )
    names = [f"client-{i}" for i in range(len(values))] if names is None else names
    if len(values) != len(names):
        raise ValueError(f"{what} has {len(values)} entries, for {len(names)} clients")
    return dict(zip(names, values, strict=True))


def column_names(labels: Mapping[str, Any]) -> list[Any] | None:
    """Those of the first y that has several, and names them."""
    named = (names_of(y) for y in labels.values())
    return next((names for names in named if names is not None and len(names) > 1), None)


def in_one_order(labels: Mapping[str, Any], order: list[Any] | None = None) -> dict[str, Any]:
    """Each client's y with its columns matched by name, in this `order` or else the first's."""
    order = order or column_names(labels)
    for client, y in labels.items():
        own = names_of(y)
        if order is not None and own is not None and set(own) != set(order):
            raise ValueError(
                f'client "{client}" has the columns {quoted(own)} in y, where {quoted(order)} are '
                f"expected. Name them alike, or pass arrays to match them by position."
            )
    return {client: ordered_like(y, order) for client, y in labels.items()}


def checked_rules(rules: Any, names: list[str]) -> dict[str, Rules]:
    none = Rules()
    if rules is None:
        return dict.fromkeys(names, none)
    given = rules if isinstance(rules, Mapping) else dict.fromkeys(names, rules)
    if not all(isinstance(own, Rules) for own in given.values()):
        raise ValueError(f"rules must be fedps.Rules(...), or a dict of them, not {rules!r:.60}")
    if unknown := sorted(set(given) - set(names), key=str):
        raise ValueError(f"rules names {quoted(unknown)}, but the clients are {quoted(names)}")
    return {name: given.get(name, none) for name in names}


def checked_dropouts(dropouts: Mapping[str, int], names: list[str]) -> dict[str, int]:
    for name, first_round in dropouts.items():
        if name not in names:
            raise ValueError(f"dropouts names {name!r}, but the clients are {quoted(names)}")
        if not isinstance(first_round, Integral) or first_round < 1:
            raise ValueError(f"dropouts[{name!r}] must be a round from 1 up, not {first_round!r}")
    return dict(dropouts)


def of_one_client(values: PerClient, what: str, names: list[str]) -> dict[str, Any]:
    """In the vertical layout, one client holds whatever comes with each row."""
    if not isinstance(values, Mapping) or len(values) != 1 or next(iter(values)) not in names:
        raise ValueError(
            f"in the vertical layout, {what} is a dict with one entry, under the name of the "
            f"client that holds it: one of {quoted(names)}"
        )
    return dict(values)


def are_new_rows(tables: Sequence[Any], held: Sequence[Any], noisy: bool) -> bool:
    """Whether the `tables` are of other people than those that clients hold, copied or not."""
    given = [X for X in tables if X.shape[0]]
    if {id(X) for X in given} <= {id(X) for X in held}:
        return False
    order = names_of(held[0])
    by_client = [table_hashes(ordered_like(X, order)) for X in held]
    everyones = np.concatenate(by_client)
    found = set()
    for X in given:
        hashes = table_hashes(ordered_like(X, order))
        is_copy = any(np.array_equal(hashes, own) for own in by_client)
        found.add(Overlap.ALL if is_copy else overlap_of(everyones, hashes))
    if found <= {Overlap.NONE}:
        return True
    if found != {Overlap.ALL} and noisy:
        raise ValueError(
            "these parts mix rows that the clients hold with new ones, and under DP each kind "
            "has its own budget. Score the new rows alone."
        )
    return False
