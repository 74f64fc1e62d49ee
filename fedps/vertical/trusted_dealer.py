"""Inner products between clients' columns, from randomness that the server deals.

After Du and Atallah (2001). The holders of A and B get masks R and S, and send each other A + R
and B + S, sealed. Then AᵀB = Aᵀ(B + S) − (A + R)ᵀS + RᵀS, where the server knows the last term.
It knows S too, so either of the other terms alone would give it AᵀS. A mask from the pair's own key
hides them, and cancels in their sum.
"""

import os
from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from fedps.protocol.messages import SERVER
from fedps.protocol.peers import Boxes, channels, collect, post, relay
from fedps.protocol.requests import to_bytes
from fedps.protocol.steps import Steps
from fedps.vertical import ring
from fedps.vertical.columns import Columns, chunks
from fedps.vertical.part import LocalTask, Part, Report
from privacy import ProtocolError
from privacy.keys import KEY_BYTES

# The most masked cells that a client gets in one round: 16 MB.
MAX_CELLS = 2**20

Pair = tuple[str, str]


def dealer_products(
    table: Columns, tag: str, widths: Mapping[str, int], n_rows: int
) -> Steps[dict[Pair, np.ndarray]]:
    """For each two clients in `widths`, the products of the integers that they noted as `tag`."""
    table.disclose(
        "all clients",
        "each other's columns under uniform masks from the server; a client that colludes with "
        "the server could read them",
    )
    table.disclose(SERVER, "the masks that it dealt, but none of the masked columns")
    widths = dict(widths)
    pairs = list(combinations(widths, 2))
    totals: dict[Pair, np.ndarray] = defaultdict(int)  # type: ignore[arg-type]
    for start, stop in chunks(n_rows, MAX_CELLS // sum(widths.values()) // (len(widths) - 1)):
        seeds = {name: os.urandom(KEY_BYTES) for name in widths}
        masks = {name: ring.uniform(seeds[name], stop - start, widths[name]) for name in widths}
        for a, b in pairs:
            totals[a, b] += ring.products(masks[a], masks[b])
        client_tasks = {
            name: MaskColumns(tag, start, stop, seeds[name], [*widths]) for name in widths
        }
        outboxes = yield from table.ask(client_tasks)
        inboxes = relay(outboxes, widths)
        yield from table.tell(
            {n: MultiplyMasked(tag, start, stop, seeds[n], widths, inboxes[n]) for n in widths}
        )
    terms = yield from table.ask(dict.fromkeys(widths, HiddenTerms(tag)), dict[str, np.ndarray])
    for a, b in pairs:
        for name, peer in ((a, b), (b, a)):
            if np.shape(terms[name].get(peer)) != (widths[a], widths[b], 2):
                raise ProtocolError(f'client "{name}" sent products of the wrong shape')
            totals[a, b] += ring.from_words(terms[name][peer])
    return {pair: ring.signed(total) for pair, total in totals.items()}


class MaskColumns(Report, tag="fedps/mask-columns"):
    tag: str
    start: int
    stop: int
    seed: bytes
    parties: list[str]

    def answer(self, part: Part) -> bytes:
        own = part.notes[self.tag][self.start : self.stop]
        message = ring.masked(own, ring.uniform(self.seed, *own.shape)).tobytes()
        peers = [name for name in self.parties if name != part.client]
        return post(part.site, f"{self.tag}/{self.start}", dict.fromkeys(peers, message))


class MultiplyMasked(LocalTask, tag="fedps/multiply-masked"):
    tag: str
    start: int
    stop: int
    seed: bytes
    widths: dict[str, int]
    boxes: Boxes

    def do(self, part: Part) -> None:
        own = part.notes[self.tag][self.start : self.stop]
        mask = ring.uniform(self.seed, *own.shape)
        peers = [name for name in self.widths if name != part.client]
        messages = collect(part.site, f"{self.tag}/{self.start}", self.boxes, peers)
        terms = part.notes.setdefault((self.tag, "terms"), defaultdict(int))
        for peer, message in messages.items():
            theirs = np.frombuffer(message, "<u8").reshape(len(own), self.widths[peer], 2)
            if _comes_first(part, peer):
                terms[peer] += ring.products(own, theirs)
            else:
                terms[peer] -= ring.products(theirs, mask)


class HiddenTerms(Report, tag="fedps/hidden-terms"):
    tag: str

    def answer(self, part: Part) -> bytes:
        hidden = {}
        for peer, terms in part.notes.pop((self.tag, "terms")).items():
            mask = pair_mask(part, peer, self.tag, terms.shape)
            hidden[peer] = ring.to_words(terms + mask if _comes_first(part, peer) else terms - mask)
        return to_bytes(hidden)


def pair_mask(part: Part, peer: str, tag: str, shape: tuple[int, int]) -> np.ndarray:
    return ring.from_words(ring.uniform(channels(part.site).shared_key(peer, tag), *shape))


def _comes_first(part: Part, peer: str) -> bool:
    clients = part.site.seat.session.clients
    return clients.index(part.client) < clients.index(peer)
