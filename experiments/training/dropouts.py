"""Turning a config's dropout rate into lost clients, and a mechanism that can do without them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from privacy import Mechanism, from_config
from privacy.config import EXACT_NAMES

from ..network import Network


def client_name(number: int) -> str:
    return f"client-{number}"


def count(rate: float, clients: int) -> int:
    return int(rate * clients + 0.5)


def draw(rate: float, clients: int, rng: np.random.Generator) -> set[int]:
    return set(rng.permutation(clients)[: count(rate, clients)].tolist())


def worst_round(mechanism: Mechanism) -> int:
    """The round that collects vectors. A client lost there has had all the set-up spent on it."""
    return mechanism.carrier.collecting_round


def tolerant_mechanism(
    table: Mapping[str, Any], rate: float, clients: int, network: Network | None = None
) -> Mechanism:
    """The table's mechanism. If it sets no threshold, it gets the highest that `rate` allows.

    Nobody knows how many will miss a deadline, so with one it gets the lowest there is.
    """
    remaining = clients - count(rate, clients)
    if 2 * remaining <= clients:
        raise ValueError(
            f"a dropout_rate of {rate:g} leaves {remaining} of {clients} clients, and more than "
            f"half must remain. Lower it."
        )
    threshold = clients // 2 + 1 if network and network.deadline_s else remaining
    mechanism = from_config(_with_threshold(table, threshold) if threshold < clients else table)
    if mechanism.quorum(clients) > remaining:
        raise ValueError(
            f"a dropout_rate of {rate:g} leaves {remaining} of {clients} clients, but the "
            f"mechanism needs {mechanism.quorum(clients)}. Lower the rate or the threshold."
        )
    return mechanism


def without_threshold(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if not key.endswith("threshold")}


def _with_threshold(table: Any, threshold: int) -> Any:
    table = {"mechanism": table} if isinstance(table, str) else table
    if not isinstance(table, Mapping):
        return table
    name = table.get("mechanism", "masking")
    if name == "dp":
        return {**table, "over": _with_threshold(table.get("over", {}), threshold)}
    # A user's class takes part if it has the same option, and the table leaves that unset.
    takes_one = name in EXACT_NAMES or getattr(from_config(table), "threshold", 0) is None
    return {"threshold": threshold, **table} if takes_one else table
