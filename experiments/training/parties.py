"""The simulated parties of one run, who keep their records from preprocessing to training."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import fedps
from fedps.protocol.party import Participant
from fedps.session.coordinator import Transport
from privacy import Mechanism, NoisyMechanism
from privacy.noise.budget import RECORD, epsilon_for, read_record

from ..network import Meter, Network
from . import dropouts
from .shards import Stream


class Parties:
    def __init__(self, clients: int, network: Network | None = None, seed: int = 0) -> None:
        self.names = [dropouts.client_name(i) for i in range(clients)]
        self.records: dict[str, dict[str, bytes]] = defaultdict(dict)
        share = network.slow_share if network else 0
        slow = dropouts.draw(share, clients, Stream.SLOW_CLIENTS.rng(seed))
        self.meter = Meter(network, self.names, [self.names[i] for i in slow])

    def federation(
        self, parts: Sequence[Any], y: Sequence[Any], **options: Any
    ) -> fedps.Federation:
        """These parties on other rows. They remember what they spent, and may form a new cohort."""
        for name in self.names:
            self.records[name] = {k: v for k, v in self.records[name].items() if k == RECORD}
        # A client may meet the deadline for one sum, and miss it for a longer one.
        restarts = self.meter.network.deadline_s is not None
        return _Federation(self, parts, y, restart_on_dropout=restarts, **options)

    def epsilon(self, dp: Mechanism) -> float:
        """The largest ε that any client's record shows, at the δ of `dp`."""
        assert isinstance(dp, NoisyMechanism)
        standings = {read_record(kept) for kept in self.records.values()}
        return max(epsilon_for(float(spent), dp.delta, order) for spent, order in standings)


@dataclass(frozen=True)
class _Charged:
    name: str
    handle: Callable[[bytes], bytes]


class _Federation(fedps.Federation):
    def __init__(self, run: Parties, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._parties = run

    def _transport(self, parties: Sequence[Participant]) -> Transport:
        meter = self._parties.meter
        for party in parties:
            party.records = self._parties.records[party.name]
        charged: Any = [_Charged(p.name, meter.charging(p.name)(p.handle)) for p in parties]
        deliver = super()._transport(charged)

        @meter.charging(None)
        def transport(messages: Mapping[str, bytes]) -> Mapping[str, bytes]:
            return meter.end_round(messages, deliver(messages))

        return transport
