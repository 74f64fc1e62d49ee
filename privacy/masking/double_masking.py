"""A first sum that survives dropouts (Bonawitz et al., CCS 2017), in three rounds.

1. Each client deals shares of two secrets to its circle: its one-time key and its self mask.
2. It sends its vector under the self mask, and under pairwise masks from the one-time key.
3. For each of its circle it releases one share: of the self mask if that client's vector came, and
   of the one-time key if not. A vector that comes late thus keeps its self mask for good.

Later sums use plain pairwise masks, from the key that sealed the shares and is never shared.
"""

import zlib
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from privacy.channels import OVERHEAD
from privacy.errors import ClientLost, ProtocolError
from privacy.keys import KEY_BYTES, KeyPair, derive_key
from privacy.masking import shamir
from privacy.masking.graph import Graph, pack_set, set_bytes, unpack_set
from privacy.masking.masks import Stream, apply_masks
from privacy.masking.pairwise import PairwiseAggregator, PairwiseContributor, signed_streams, split
from privacy.mechanism import Exchange, Request, Round, Seat, Session, Total
from privacy.plain import add_replies, check_lengths
from privacy.vector import Vector

DEAL, RELEASE = b"D", b"R"
# The secrets, and each share of them, are the one-time key's part and then the self mask's.
KEY_PART, SELF_PART = slice(0, KEY_BYTES), slice(KEY_BYTES, 2 * KEY_BYTES)
_BOX_BYTES = 2 * KEY_BYTES + OVERHEAD
_CHECKSUM_BYTES = 4
_SECRETS, _OWN_SHARE = "masking/secrets", "masking/own-share"
_DEALERS, _SHARES, _COHORT = "masking/dealers", "masking/shares", "masking/cohort"


class DoubleContributor(PairwiseContributor):
    introduction_bytes = 2 * KEY_BYTES

    def __init__(
        self, seat: Seat, degree: int | None, threshold: int, share_threshold: int | None
    ) -> None:
        super().__init__(seat, degree)
        self._thresholds = threshold, share_threshold
        if _SECRETS not in seat.memory:
            seat.memory[_SECRETS] = shamir.random_words(KEY_BYTES)
        self._secrets = seat.memory[_SECRETS]

    def introduce(self) -> bytes:
        return super().introduce() + self._one_time.public

    def respond(self, message: bytes) -> bytes:
        if message[:1] == DEAL:
            return self._deal(message[1:])
        if message[:1] == RELEASE:
            return self._release(message[1:])
        return super().respond(message)

    def contribute(self, request: Request, vector: Vector, message: bytes) -> bytes:
        if _COHORT in self.seat.memory:
            return super().contribute(request, vector, message)
        if _DEALERS in self.seat.memory:
            raise self.refusal("mask a second vector before the first sum has ended")
        self.claim(request)
        session_id = self.seat.session.id
        introductions = self.neighbourhood.introductions
        keys = {
            peer: _mask_key(self._one_time, self.names[peer], introductions[peer], session_id)
            for peer in self._keep_shares(message)
        }
        plus, minus = signed_streams(self.index, keys)
        plus.append(_self_mask(self._secrets[SELF_PART], session_id))
        return apply_masks(request, vector, plus, minus).data

    def peers(self) -> Iterable[int]:
        cohort = unpack_set(self.seat.memory[_COHORT], len(self.names))
        return [peer for peer in super().peers() if cohort[peer]]

    @cached_property
    def _one_time(self) -> KeyPair:
        return _one_time_pair(self._secrets[KEY_PART], self.seat.session.id)

    def _deal(self, message: bytes) -> bytes:
        self.accept_neighbourhood(message)
        graph = self.neighbourhood.graph
        circle = graph.circle(self.index)
        needed = _shares_needed(graph, len(circle), *self._thresholds)
        shares = dict(zip(circle, shamir.share(self._secrets, needed, len(circle)), strict=True))
        self.seat.memory[_OWN_SHARE] = shares.pop(self.index)
        boxes = [self.channels.seal(self.names[peer], "shares", s) for peer, s in shares.items()]
        return _commitment(self._secrets[SELF_PART], self.seat.session.id) + b"".join(boxes)

    def _keep_shares(self, message: bytes) -> list[int]:
        """Open the boxes from the neighbours that dealt, and return those neighbours."""
        graph, introductions = self.neighbourhood
        start = set_bytes(len(self.names))
        dealers = self._read_subset(message[:start], graph.members)
        verifier = self.seat.verifier
        if verifier is not None and self._named(dealers) != verifier.present:
            raise verifier.refusal("sent another list of dealers than the one that is signed")
        peers = [peer for peer in introductions if dealers[peer]]
        if len(message) != start + len(peers) * _BOX_BYTES:
            raise self.damaged("list of shares")
        shares = {
            peer: self.channels.open(self.names[peer], "shares", box)
            for peer, box in zip(peers, split(message[start:], _BOX_BYTES), strict=True)
        }
        shares[self.index] = self.seat.memory[_OWN_SHARE]
        self.seat.memory[_SHARES] = b"".join([shares[owner] for owner in sorted(shares)])
        self.seat.memory[_DEALERS] = message[:start]
        return peers

    def _release(self, message: bytes) -> bytes:
        memory = self.seat.memory
        graph = self.neighbourhood.graph
        if _COHORT in memory:
            raise self.refusal("release shares twice: both kinds would unmask a client")
        if _DEALERS not in memory:
            raise self.refusal("release shares before it has sent its vector")
        dealers = unpack_set(memory[_DEALERS], len(self.names))
        survivors = self._read_subset(message, dealers)
        verifier = self.seat.verifier
        if verifier is not None and self._named(survivors) != verifier.survivors:
            raise verifier.refusal("sent a list of survivors that no quorum has signed")
        if not graph.connects(survivors):
            raise self.refusal("release shares: the remaining clients are not connected")
        circle = graph.circle(self.index)
        # Later sums have no self mask, so nothing else keeps a client out of too small a piece.
        if survivors[circle].sum() < _shares_needed(graph, len(circle), *self._thresholds):
            raise self.refusal("release shares: too few of its neighbours remain")
        memory[_COHORT] = message
        owners = [owner for owner in circle if dealers[owner]]
        shares = zip(owners, split(memory.pop(_SHARES), 2 * KEY_BYTES), strict=True)
        released = [share[SELF_PART if survivors[owner] else KEY_PART] for owner, share in shares]
        return _with_checksum(b"".join(released))

    def _named(self, clients: np.ndarray) -> tuple[str, ...]:
        return tuple(self.names[client] for client in np.flatnonzero(clients).tolist())

    def _read_subset(self, data: bytes, of: np.ndarray) -> np.ndarray:
        """The clients that remain: a quorum of those that there were, this one among them."""
        if len(data) != set_bytes(len(self.names)):
            raise self.damaged("list of clients")
        subset = unpack_set(data, len(self.names))
        if not subset[self.index] or (subset & ~of).any():
            raise self.refusal("accept a list of clients that omits it or revives a lost one")
        self.require_quorum(int(subset.sum()))
        return subset


class DoubleAggregator(PairwiseAggregator):
    introduction_bytes = 2 * KEY_BYTES

    def __init__(
        self,
        session: Session,
        introductions: Mapping[str, bytes],
        degree: int | None,
        threshold: int,
        share_threshold: int | None,
    ) -> None:
        super().__init__(session, introductions, degree)
        self._thresholds = threshold, share_threshold
        self._silent: set[str] = set()
        members = np.flatnonzero(self.graph.members).tolist()
        self._circles = {client: self.graph.circle(client) for client in members}

    def sum(self, request: Request) -> Exchange[Total]:
        if self._silent:
            raise ClientLost(self._silent, "earlier totals include its share")
        if self.has_sent_neighbourhoods:
            return (yield from super().sum(request))

        deals = yield Round({name: DEAL + own for name, own in self.neighbourhoods().items()})
        self.cohort = tuple(name for name in self.cohort if name in deals)
        self.require_quorum(self.cohort)
        dealers = self.as_set(set(self.cohort))

        replies = yield Round(self._deliveries(deals, dealers), collect=True)
        self.settle(replies)
        masked = add_replies(request, {name: replies[name] for name in self.cohort})
        survivors = self.as_set(set(self.cohort))
        if not self.graph.connects(survivors):
            raise self.lost(self.cohort, "the neighbour graph has split; raise `neighbours`")
        # Find out now whether enough holders remain, so that no share is released in vain.
        self._choose_holders(dealers, survivors, self.cohort)

        releases = yield Round(dict.fromkeys(self.cohort, RELEASE + pack_set(survivors)))
        self._silent = set(self.cohort) - set(releases)
        secrets = self._recover(releases, dealers, survivors)
        plus, minus = self._leftover_masks(secrets, deals, survivors)
        return Total(apply_masks(request, masked, plus, minus).integers(), self.cohort)

    def _deliveries(self, deals: Mapping[str, bytes], dealers: np.ndarray) -> dict[str, bytes]:
        names = self.session.clients
        head = pack_set(dealers)
        inboxes = {client: [head] for client in np.flatnonzero(dealers).tolist()}
        for dealer in inboxes:
            deal = deals[names[dealer]]
            peers = [peer for peer in self._circles[dealer] if peer != dealer]
            check_lengths({names[dealer]: deal}, KEY_BYTES + len(peers) * _BOX_BYTES)
            for peer, box in zip(peers, split(deal[KEY_BYTES:], _BOX_BYTES), strict=True):
                if peer in inboxes:
                    inboxes[peer].append(box)
        return {names[client]: b"".join(inbox) for client, inbox in inboxes.items()}

    def _choose_holders(
        self, dealers: np.ndarray, survivors: np.ndarray, present: Iterable[str]
    ) -> dict[int, dict[int, int]]:
        """For each secret that masks the total, just enough of its holders, by share point."""
        is_present = self.as_set(set(present)).tolist()
        chosen = {}
        for owner in np.flatnonzero(dealers).tolist():
            circle = self._circles[owner]
            holders = [(x, holder) for x, holder in enumerate(circle, 1) if is_present[holder]]
            needed = _shares_needed(self.graph, len(circle), *self._thresholds)
            if len(holders) >= needed:
                chosen[owner] = dict(holders[:needed])
            elif survivors[circle].any():
                raise self.lost(present, f"removing a mask needs {needed} of its shares")
        return chosen

    def _recover(
        self, releases: Mapping[str, bytes], dealers: np.ndarray, survivors: np.ndarray
    ) -> dict[int, bytes]:
        names = self.session.clients
        has_dealt = dealers.tolist()
        shares = {}
        present = [name for name in self.cohort if name in releases]
        for holder in np.flatnonzero(self.as_set(set(present))).tolist():
            release = releases[names[holder]]
            owners = [owner for owner in self._circles[holder] if has_dealt[owner]]
            check_lengths({names[holder]: release}, len(owners) * KEY_BYTES + _CHECKSUM_BYTES)
            body = release[:-_CHECKSUM_BYTES]
            if release != _with_checksum(body):
                raise ProtocolError(f'client "{names[holder]}" sent damaged shares')
            shares[holder] = dict(zip(owners, split(body, KEY_BYTES), strict=True))
        return {
            owner: shamir.recover(list(holders), [shares[h][owner] for h in holders.values()])
            for owner, holders in self._choose_holders(dealers, survivors, present).items()
        }

    def _leftover_masks(
        self, secrets: Mapping[int, bytes], deals: Mapping[str, bytes], survivors: np.ndarray
    ) -> tuple[list[Stream], list[Stream]]:
        """What to add and subtract: lost clients' pairwise masks, and survivors' self masks."""
        names, session_id = self.session.clients, self.session.id
        plus: list[Stream] = []
        minus: list[Stream] = []
        for owner, secret in secrets.items():
            name = names[owner]
            if survivors[owner]:
                is_right = _commitment(secret, session_id) == deals[name][:KEY_BYTES]
                minus.append(_self_mask(secret, session_id))
            else:
                pair = _one_time_pair(secret, session_id)
                is_right = pair.public == self.introductions[name][KEY_BYTES:]
                keys = {
                    peer: _mask_key(pair, names[peer], self.introductions[names[peer]], session_id)
                    for peer in self._circles[owner]
                    if survivors[peer]
                }
                added, subtracted = signed_streams(owner, keys)
                plus += added
                minus += subtracted
            if not is_right:
                raise ProtocolError(
                    f'the secret of client "{name}" does not check out: it, or a client that '
                    f"holds a share of it, sent a damaged message"
                )
        return plus, minus


def _shares_needed(
    graph: Graph, circle_size: int, threshold: int, share_threshold: int | None
) -> int:
    if graph.is_complete:
        return threshold
    return share_threshold or circle_size // 2 + 1


def _one_time_pair(secret: bytes, session_id: bytes) -> KeyPair:
    return KeyPair(derive_key(secret, session_id, b"one-time key"))


def _mask_key(pair: KeyPair, peer: str, introduction: bytes, session_id: bytes) -> bytes:
    return pair.shared_key(peer, introduction[KEY_BYTES:], session_id, b"first mask")


def _self_mask(secret: bytes, session_id: bytes) -> Stream:
    return Stream(derive_key(secret, session_id, b"self mask"))


def _commitment(secret: bytes, session_id: bytes) -> bytes:
    """Lets the server tell a recovered self mask from a damaged one."""
    return derive_key(secret, session_id, b"commitment")


def _with_checksum(shares: bytes) -> bytes:
    """A commitment shows that some share was damaged, and this shows whose."""
    return shares + zlib.crc32(shares).to_bytes(_CHECKSUM_BYTES, "little")
