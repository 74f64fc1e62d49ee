"""A minimum policy: a run may ask for more privacy than it states, and never for less."""

import json
from dataclasses import dataclass
from typing import Any

from fedps.protocol.policy import Policy, settings_of
from privacy import (
    BFV,
    Committee,
    DifferentialPrivacy,
    Masking,
    Mechanism,
    Paillier,
    Plain,
    Refused,
)

# A server's word never imports anything, so a user's own mechanism must match the policy exactly.
_KINDS = (Plain, Masking, Committee, Paillier, BFV, DifferentialPrivacy)
_BUILT_IN = {kind.__name__: kind for kind in _KINDS}


@dataclass(frozen=True)
class MinimumPolicy(Policy):
    def choose(self, client: str, wanted: str) -> Mechanism:
        try:
            return super().choose(client, wanted)
        except Refused:
            mechanism = _built_in(wanted)
            if mechanism is None or not any(_admits(m, mechanism) for m in self.mechanisms):
                raise
            return mechanism

    def trusts_noise_of(self, run: Mechanism) -> bool:
        """Whether a budget of the site's own covers the run. Another may add next to no noise."""
        return any(m.noisy and (m is run or _admits(m, run)) for m in self.mechanisms)


def _admits(least: Mechanism, run: Mechanism) -> bool:
    """An inherited `admits` knows nothing of what a subclass adds, so it has no say."""
    return all("admits" in vars(type(m)) for m in (least, least.carrier)) and least.admits(run)


def _built_in(settings: str) -> Mechanism | None:
    try:
        mechanism = json.loads(settings, object_hook=_from_json)
        return mechanism if settings_of(mechanism) == settings else None
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return None


def _from_json(table: dict[str, Any]) -> Any:
    if "columns" in table:
        return dict(table["columns"])
    if "float" in table:
        return float(table["float"])
    return _BUILT_IN[table.pop("mechanism")](**table)
