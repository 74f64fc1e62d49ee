"""The state machine that clients and a mechanism's helpers share: bytes in, bytes out."""

from collections.abc import MutableMapping
from typing import Any, TypeVar, cast

import msgspec

from fedps.protocol.introductions import Introductions
from fedps.protocol.messages import (
    Answer,
    Body,
    Envelope,
    Hello,
    NewView,
    Refusal,
    Welcome,
    Work,
    decode,
    encode,
)
from fedps.protocol.policy import Policy
from fedps.protocol.requests import from_bytes, to_bytes
from privacy import BudgetExceeded, Mechanism, Party, ProtocolError, Refused, Seat, Session
from privacy.identity import Credentials

T = TypeVar("T")

_LATEST: dict[type, Any] = {}


def one_copy(value: T) -> T:
    """The last such value, if it is equal. Parties share only its storage, and no work.

    Otherwise, n simulated clients would hold n lists of n names.
    """
    if _LATEST.get(type(value)) != value:
        _LATEST[type(value)] = value
    return cast(T, _LATEST[type(value)])


class State(msgspec.Struct):
    """All that a party must keep between two messages of one session. It holds secret keys."""

    session: bytes
    hello: Hello
    round: int
    memory: dict[str, bytes] = {}
    views: list[NewView] = []


class Participant:
    """`records` outlive sessions; a deployed party passes a mapping that is kept on disk.

    Against a passive adversary, a party that has a roster sets `credentials` before its session.
    """

    def __init__(
        self, name: str, policy: Policy, records: MutableMapping[str, bytes] | None = None
    ) -> None:
        self.name = name
        self.policy = policy
        self.records = {} if records is None else records
        self.state: State | None = None
        self.credentials: Credentials | None = None
        self._introductions: Introductions | None = None

    def handle(self, message: bytes) -> bytes:
        return encode(self._reply_to(decode(message)))

    def _reply_to(self, envelope: Envelope) -> Envelope:
        if isinstance(envelope.body, Hello):
            return self._reply_to_hello(envelope, envelope.body)
        if self.state is None or self.state.session != envelope.session:
            raise ProtocolError(f'"{self.name}" got a message from a fit that it is not in')
        if envelope.round <= self.state.round:
            raise ProtocolError(f'"{self.name}" got round {envelope.round} twice, or late')
        self.state.round = envelope.round
        if self._introductions is not None:
            self._introductions.check(envelope.introductions)
        try:
            reply = self._answer(self.state, envelope.body)
        except (IndexError, TypeError, AttributeError, ArithmeticError, MemoryError) as error:
            # Positions and shapes come from the server, and only their use shows them wrong.
            raise ProtocolError(
                f'"{self.name}" got a request that does not fit its table ({error!r:.200})'
            ) from error
        return Envelope(envelope.session, envelope.round, reply)

    def _reply_to_hello(self, envelope: Envelope, hello: Hello) -> Envelope:
        if self.state is not None and self.state.session == envelope.session:
            raise ProtocolError(f'"{self.name}" was greeted twice in one fit')
        hello = msgspec.structs.replace(hello, clients=one_copy(hello.clients))
        self._join(State(envelope.session, hello, envelope.round))
        welcome = self._welcome(hello)
        signature = b"" if self._introductions is None else self._introductions.sign(welcome)
        return Envelope(envelope.session, envelope.round, welcome, signature)

    def suspend(self) -> bytes:
        """The state, for `resume` in another process. Never send it to the server."""
        return to_bytes(self.state)

    def resume(self, suspended: bytes) -> None:
        state = from_bytes(suspended, State | None)
        if state is not None:
            self._join(state)

    def _join(self, state: State) -> None:
        self.state = None
        hello = state.hello
        if hello.is_active != (self.policy.credentials is not None):
            asked = "active" if hello.is_active else "passive"
            raise Refused(f'"{self.name}" refuses adversary="{asked}": it was set up for the other')
        mechanism = self.policy.choose(self.name, hello.mechanism)
        if not mechanism.quorum(len(hello.clients)) <= hello.quorum <= len(hello.clients):
            raise Refused(f'"{self.name}" refuses sums over only {hello.quorum} clients')
        session = Session(state.session, hello.clients, hello.quorum)
        own = self.policy.budget_over(mechanism)
        seat = Seat(session, self.name, state.memory, self.records, own)
        if self.credentials is not None and not hello.is_active:
            self._introductions = Introductions(self.credentials, seat, hello)
        self._sit(mechanism, seat, hello)
        self.state = state

    def _sit(self, mechanism: Mechanism, seat: Seat, hello: Hello) -> None:
        raise NotImplementedError

    def _welcome(self, hello: Hello) -> Welcome:
        raise NotImplementedError

    def _answer(self, state: State, body: Body) -> Body:
        raise NotImplementedError


class Helper(Participant):
    """A party without data, such as Paillier's key holder."""

    _party: Party

    def _sit(self, mechanism: Mechanism, seat: Seat, hello: Hello) -> None:
        self._party = mechanism.helper(seat)

    def _welcome(self, hello: Hello) -> Welcome:
        return Welcome(self._party.introduce())

    def _answer(self, state: State, body: Body) -> Body:
        if not isinstance(body, Work) or body.mechanism is None:
            raise ProtocolError(f'"{self.name}" did not expect {type(body).__name__}')
        return Answer(self._party.respond(body.mechanism))


def refusal(error: Exception) -> bytes:
    """What a deployed party sends in place of an error. Errors about its data stay at home."""
    if isinstance(error, BudgetExceeded):
        body = Refusal("budget", str(error)[:4000])
    elif isinstance(error, Refused):
        body = Refusal("policy", str(error)[:4000])
    elif isinstance(error, ProtocolError):
        body = Refusal("protocol", "it got a damaged or unexpected message; see its own log")
    else:
        body = Refusal("data", "it could not answer from its data; see its own log")
    return encode(Envelope(b"", 0, body))
