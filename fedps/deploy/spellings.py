"""The server's agreement on column names that differ between sites only in letter case."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from fedps.csvfiles.names import require_same, respelled
from fedps.protocol.messages import Welcome, decode, encode
from fedps.session.coordinator import Transport
from privacy import ProtocolError


class Spellings:
    """A transport whose sites all seem to spell their columns as the first does.

    `names` must go to the sites with each later message. It stays empty if they already agree.
    """

    def __init__(self, transport: Transport, must_agree: bool = True) -> None:
        self._must_agree = must_agree
        self._transport, self._is_settled = transport, False
        self.names: tuple[str, ...] = ()

    def __call__(self, messages: Mapping[str, bytes]) -> Mapping[str, bytes]:
        replies = dict(self._transport(messages))
        if self._is_settled:
            return replies
        self._is_settled = True
        welcomes = _welcomes(replies)
        agreed: dict[str, None] = {}
        tables = {}
        for site in (site for site in messages if site in welcomes):
            envelope, held = welcomes[site], welcomes[site].body.holdings
            names = tables[f'site "{site}"'] = tuple(respelled(held.table.names, agreed))
            agreed.update(dict.fromkeys(names))
            if names != held.table.names:
                held = replace(held, table=replace(held.table, names=names))
                replies[site] = encode(
                    replace(envelope, body=replace(envelope.body, holdings=held))
                )
                self.names = tuple(agreed)
        if self._must_agree:
            require_same(tables, " (in a recipe, list it as drop under [read])")
        return replies


def _welcomes(replies: Mapping[str, bytes]) -> dict[str, Any]:
    """The replies that name columns, or none if the protocol has a fault to report first."""
    try:
        envelopes = {site: decode(reply) for site, reply in replies.items()}
    except ProtocolError:
        return {}
    welcomes = {}
    for site, envelope in envelopes.items():
        if not isinstance(envelope.body, Welcome):
            return {}
        if (held := envelope.body.holdings) is not None:
            if held.table.names is None or not all(isinstance(n, str) for n in held.table.names):
                return {}
            welcomes[site] = envelope
    return welcomes
