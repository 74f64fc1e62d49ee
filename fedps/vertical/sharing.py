"""Values that some clients show to all the others, sealed from the server, such as weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedps.protocol.messages import SERVER
from fedps.protocol.peers import Boxes, RowTask, collect, peers_of, post, relay
from fedps.protocol.requests import ClientTask, from_bytes, to_bytes
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.vertical.columns import Columns
from fedps.vertical.part import LocalTask, Part, as_part

_WEIGHTS = "weights"


def publish(part: Part, tag: str, value: Any) -> bytes:
    """An answer that carries `value`. The server sees its length, which must tell nothing new."""
    message = to_bytes(value)
    part.notes[tag] = {part.client: message}
    return post(part.site, tag, dict.fromkeys(peers_of(part.site), message))


def published(part: Part, tag: str, kind: Any) -> dict[str, Any]:
    """What each sender published, this client included."""
    return {name: from_bytes(message, kind) for name, message in part.notes[tag].items()}


class Shared(RowTask):
    tag: str

    def value(self, part: Part) -> Any:
        raise NotImplementedError

    def run(self, rows: Rows) -> bytes:
        part = as_part(rows)
        return publish(part, self.tag, self.value(part))


class OpenMail(LocalTask, tag="fedps/open-mail"):
    tag: str
    boxes: Boxes

    def do(self, part: Part) -> None:
        messages = collect(part.site, self.tag, self.boxes, list(self.boxes))
        part.notes.setdefault(self.tag, {}).update(messages)


def share(table: Columns, tag: str, client_tasks: Mapping[str, ClientTask]) -> Steps[None]:
    """Run tasks that `publish`, in one round. Later requests can read what was `published`."""
    outboxes = yield from table.ask(client_tasks)
    inboxes = relay(outboxes, table.clients)
    yield from table.tell({name: OpenMail(tag, boxes) for name, boxes in inboxes.items()})


class OwnWeights(Shared, tag="fedps/own-weights"):
    def value(self, part: Part) -> np.ndarray:
        if part.weights is None or not part.weights.any():
            raise ValueError(f'client "{part.client}" needs a sample_weight above 0 for some row')
        return part.weights


def share_weights(table: Columns, holder: str) -> Steps[None]:
    """One client has the sample weights, and every client needs them."""
    table.disclose("all clients", "each row's sample weight")
    table.disclose(SERVER, "the number of rows")
    yield from share(table, _WEIGHTS, {holder: OwnWeights(_WEIGHTS)})


def weights_of(part: Part) -> np.ndarray | None:
    if _WEIGHTS not in part.notes:
        return None
    (weights,) = published(part, _WEIGHTS, np.ndarray).values()
    return weights.copy()
