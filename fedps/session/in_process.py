"""Simulation: parties live in this process, and still exchange only bytes."""

import math
from collections.abc import Iterable, Mapping

from fedps.protocol.party import Participant


class InProcess:
    """Carries one fit. A party named in `dropouts` answers nothing from that round on."""

    def __init__(
        self, parties: Iterable[Participant], dropouts: Mapping[str, int] | None = None
    ) -> None:
        self._parties = {party.name: party for party in parties}
        self._dropouts = dropouts or {}
        self._round = 0

    def __call__(self, messages: Mapping[str, bytes]) -> dict[str, bytes]:
        self._round += 1
        return {
            name: self._parties[name].handle(message)
            for name, message in messages.items()
            if self._round < self._dropouts.get(name, math.inf)
        }
