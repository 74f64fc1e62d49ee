"""A client's checks on a server that may cheat.

Every client signs each reply, together with all that it was told and has heard so far. The server
forwards the signed replies with its next message. So a client goes on only while a quorum has seen
the same as it has.
"""

from collections.abc import Mapping, MutableMapping, Sequence
from typing import NamedTuple

from privacy.errors import Refused
from privacy.identity import Credentials, digest

ADVERSARIES = ("passive", "active")

_SESSIONS = "active/sessions/1"


class Signed(NamedTuple):
    """A reply as it is forwarded."""

    reply: bytes
    signature: bytes


def is_active(adversary: object) -> bool:
    if adversary not in ADVERSARIES:
        raise ValueError(f'adversary must be "passive" or "active", not {adversary!r:.60}')
    return adversary == "active"


def is_new_session(records: MutableMapping[str, bytes], session_id: bytes) -> bool:
    """It records the session. Signatures from an earlier one would pass in a second of its id."""
    mark = digest("session", session_id)[:16]
    earlier = records.get(_SESSIONS, b"")
    if mark in earlier:
        return False
    records[_SESSIONS] = earlier + mark
    return True


def first_transcript(session_id: bytes, clients: Sequence[str], quorum: int, terms: bytes) -> bytes:
    return digest("transcript", session_id, str(quorum), terms, *clients)


def extended(transcript: bytes, told: bytes) -> bytes:
    """The running hash of what all clients are told in common. Masks are derived from it."""
    return digest("transcript", transcript, told)


class TranscriptVerifier:
    """What one client has verified in a session. A mechanism finds it as `seat.verifier`.

    Attributes
    ----------
    introductions : dict of str to bytes
        The signed introduction of each client that opened the session.
    present : tuple of str
        The clients that signed the last round.
    survivors : tuple of str or None
        The cohort, once a quorum has signed the same list of it.
    """

    def __init__(
        self,
        name: str,
        credentials: Credentials,
        session_id: bytes,
        clients: Sequence[str],
        quorum: int,
        terms: bytes,
        records: MutableMapping[str, bytes],
    ) -> None:
        self._name, self._credentials, self._quorum = name, credentials, quorum
        if strangers := [client for client in clients if client not in credentials.roster]:
            raise self.refusal(
                f"invented the client {strangers[0]!r:.60}, who is not on the roster"
            )
        if len(set(clients)) < len(clients):
            raise self.refusal("listed a client twice")
        if not is_new_session(records, session_id):
            raise self.refusal("reused an earlier session, as for a replayed introduction")
        self.transcript = first_transcript(session_id, clients, quorum, terms)
        self.introductions: dict[str, bytes] = {}
        self.present = tuple(clients)
        self.survivors = self.present if quorum == len(clients) else None
        keys = (credentials.roster[client] for client in clients)
        self._heard = digest("roster", credentials.terms, *keys)
        self._own: tuple[bytes, bytes] | None = None
        self._rounds = 0
        self._confirmed_in: int | None = None

    def refusal(self, deed: str) -> Refused:
        """The error for something that the server did."""
        return Refused(f'client "{self._name}" stops, since the server {deed}')

    def sign(self, reply: bytes) -> bytes:
        """Sign the client's reply to this round."""
        content = digest("reply", reply)
        signature = self._credentials.sign("reply", *self._statement(self._name, content))
        self._own = content, signature
        return signature

    def hear(self, evidence: Mapping[str, Signed]) -> None:
        """Check the last round's replies, before anything else in the server's message."""
        names = tuple(name for name in self.present if name in evidence)
        if len(names) < len(evidence) or self._name not in names or len(names) < self._quorum:
            raise self.refusal("did not forward a quorum's signed replies, its own among them")
        contents = {name: digest("reply", evidence[name].reply) for name in names}
        for name, content in contents.items():
            if not self._is_genuine(name, content, evidence[name].signature):
                raise self.refusal(self._forgery(name))
        if self._confirmed_in == self._rounds:
            self.survivors = self.present
        fields = (field for pair in contents.items() for field in pair)
        self.present = names
        self._heard = digest("heard", self._heard, *fields)
        self._rounds += 1

    def learn(self, told: bytes) -> None:
        """Add something that all clients are told to the transcript."""
        self.transcript = extended(self.transcript, told)

    def note(self, hints: Sequence[bytes]) -> None:
        """Sign these too from now on, so that clients who were sent others find out."""
        self._heard = digest("hints", self._heard, *hints)

    def confirm(self) -> None:
        """Let this round's signature stand for the clients that are `present` as the survivors."""
        if self._confirmed_in is not None or self.survivors is not None:
            raise self.refusal("asked it to confirm a second list of survivors")
        self._confirmed_in = self._rounds
        self.learn(b"survivors")

    def _is_genuine(self, name: str, content: bytes, signature: bytes) -> bool:
        if name == self._name:
            return (content, signature) == self._own
        statement = self._statement(name, content)
        return self._credentials.is_signed(name, signature, "reply", *statement)

    def _statement(self, name: str, content: bytes) -> tuple[bytes | str, ...]:
        return name, self.transcript, self._heard, content

    def _forgery(self, name: str) -> str:
        if not self._rounds:
            return (
                f'forwarded an introduction that "{name}" did not sign for this session: a swapped '
                f"key, a replayed introduction, or another roster or recipe"
            )
        if self._confirmed_in == self._rounds:
            return f'gave "{name}" another list of survivors'
        return f'changed a reply of "{name}" and so the total, or told it something else'
