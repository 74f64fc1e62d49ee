"""The server's side of one session. It sees bytes and totals, never rows."""

import secrets
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar, cast

import msgspec
import numpy as np

from fedps.protocol.closeness import are_close
from fedps.protocol.disclosures import CLIENTS, Disclosure, FitRecord
from fedps.protocol.group_key import DealKey, TakeKey
from fedps.protocol.introductions import keys_in
from fedps.protocol.messages import (
    SERVER,
    Answer,
    Body,
    ClientMetadata,
    Done,
    Envelope,
    Finish,
    Hello,
    NewView,
    Refusal,
    Task,
    Welcome,
    Work,
    decode,
    encode,
    step_of,
)
from fedps.protocol.packages import installed
from fedps.protocol.policy import settings_of
from fedps.protocol.requests import ClientTask, Query, from_bytes, pack, to_bytes
from fedps.protocol.schema import printable
from fedps.protocol.steps import OWN_TABLE, Ask, Consult, Dispatch, ShareKey, Steps, View
from fedps.protocol.sums import Transcript, check_size, request_for
from fedps.protocol.withheld import Redaction
from privacy import (
    Aggregator,
    BudgetExceeded,
    ClientLost,
    Mechanism,
    Plain,
    ProtocolError,
    Refused,
    Session,
    Total,
    Vector,
)
from privacy.verifier import Signed, extended, first_transcript

T = TypeVar("T")
B = TypeVar("B", Welcome, Answer, Done)

# Yields a round's messages by receiver, and is sent the replies by sender.
Conversation = Generator[dict[str, bytes], Mapping[str, bytes], T]

_METADATA = "each client's column names, its kind of table, and if it has labels or weights"
_FOLLOW_UPS = (
    "the later queries, which show parts of earlier totals, such as the ranges that are searched, "
    "means and table sizes"
)
_KEYED = (
    "no guess can be tested against a keyed tag by the server alone. It could be with one client's "
    "help"
)
# With a threshold several clients deal a key, so that one dropout costs no round.
_DEALERS = 3


class Server:
    """Call `open`, then `run` for each program, then `finish`."""

    _aggregator: Aggregator

    def __init__(
        self,
        mechanism: Mechanism,
        clients: Sequence[str],
        quorum: int,
        ledger: FitRecord,
        transcript: Transcript | None = None,
        is_active: bool = False,
        session_id: bytes | None = None,
    ) -> None:
        self.mechanism = mechanism
        self.session = Session(session_id or secrets.token_bytes(16), tuple(clients), quorum)
        self.is_active = is_active
        self._told = b""
        self._evidence: dict[str, Signed] = {}
        self._hints: list[bytes] = []
        self._signed_keys: dict[str, Signed] = {}
        self._introduced: set[str] = set()
        self.ledger = ledger
        self.cohort = self.session.clients
        self.lost: set[str] = set()
        self.totals = 0
        self.has_collected = False
        self._transcript = transcript
        self.has_key = False
        self._key_tasks: dict[str, ClientTask] = {}
        self._shares: dict[int, list[np.ndarray]] = {}
        self._last_sum: tuple[Sequence[Ask], list[Vector]] = (), []
        self._round = 0
        self.step = ""
        self._views = {OWN_TABLE: 0}
        self._unsent: list[NewView] = []
        self._cohort_is_announced = False
        # For secure comparison: numbers that serve once each, and a key for when the server deals.
        self.tickets = count()
        self.dealer_secret = secrets.token_bytes(32)

    def open(self, recipe: bytes) -> Conversation[dict[str, ClientMetadata]]:
        """Agree on the recipe and mechanism, and learn what the clients hold."""
        session, helpers = self.session, self.mechanism.helpers
        settings = settings_of(self.mechanism)
        versions = installed() if self.is_active else {}
        hello = Hello(session.clients, session.quorum, settings, recipe, self.is_active, versions)
        if self.is_active:
            self._told = first_transcript(
                session.id, session.clients, session.quorum, to_bytes(hello)
            )
        replies = yield from self._exchange(dict.fromkeys((*self.cohort, *helpers), hello), Welcome)
        self.cohort = tuple(name for name in self.cohort if name in replies)
        if len(self.cohort) < session.quorum or self.lost.intersection(helpers):
            raise ClientLost(self.lost, f"the fit needs {session.quorum} clients")
        metadata = {}
        for name in self.cohort:
            described = replies[name].metadata
            if described is None:
                raise ProtocolError(f'client "{name}" did not describe its table')
            metadata[name] = described
        introductions = {name: reply.introduction for name, reply in replies.items()}
        self._aggregator = self.mechanism.aggregator(session, introductions)
        self.introductions = introductions
        self.public_keys = {name: replies[name].public_key for name in self.cohort}
        self.note(Disclosure(SERVER, _METADATA))
        for party in (CLIENTS, *helpers):
            self.note(Disclosure(party, "the recipe, and who takes part"))
        for party, learned in self.mechanism.disclosures(session):
            self.note(Disclosure(party, learned))
        return metadata

    def run(self, program: Steps[T]) -> Conversation[T]:
        answers: Any = None
        while True:
            try:
                batch = program.send(answers)
            except StopIteration as finished:
                return finished.value
            for_clients = [request for request in batch if not isinstance(request, Consult)]
            from_clients = []
            if for_clients:
                from_clients = yield from self._serve_with_key(for_clients)
            served = iter(from_clients)
            answers = []
            for request in batch:
                if isinstance(request, Consult):
                    answers.append((yield from self._consult(request)))
                else:
                    answers.append(next(served))

    def share_key(self) -> Steps[None]:
        """Give all clients a key that the server lacks. It takes a round, the first time only."""
        while not self.has_key:
            yield [ShareKey()]

    def shares(self, query: Query) -> list[np.ndarray] | None:
        """Each client's own vector for a query of the latest sum, if they came in clear."""
        asks, vectors = self._last_sum
        if vectors and not self._shares:
            blocks = zip(*(vector.integers() for vector in vectors), strict=True)
            self._shares = {id(a.query): list(own) for a, own in zip(asks, blocks, strict=True)}
        return self._shares.get(id(query))

    def agreed(self, own: T, accepts: Callable[[T], bool], kind: Any = None) -> T:
        """A value that rounding could change. A client that replays the fit takes the server's.

        It does so if it is the same, or if the client `accepts` it. `kind` is its type on the wire.
        """
        if self.is_active:
            self._hints.append(to_bytes(own))
        return own

    def hint(self, derive: Callable[[], T], kind: Any) -> T:
        """What the server derives from a `WithheldQuery`'s total. `kind` is its type on the wire.

        A client that replays never calls `derive`, and takes the server's value unchecked. So the
        value must be fit for clients to see, and the program must verify it before it relies on it.
        """
        value = derive()
        if not self.is_active:
            return value
        self._hints.append(to_bytes(value))
        # Both sides go on from the same bytes.
        return cast(T, from_bytes(self._hints[-1], kind))

    def is_at_most(self, value: float, limit: float) -> bool:
        """For a stopping rule. Near the limit, a client that replays accepts either answer."""
        return self.agreed(
            bool(value <= limit), lambda _: are_close(value, limit, 1e-4 * abs(limit))
        )

    def check_size(self, asks: Sequence[Ask]) -> None:
        n_forwarded = len(self.cohort) if self.is_active else 0
        check_size(asks, n_forwarded)

    def announce(self, view: View) -> None:
        """Send a view with the next message, although no request reads it."""
        self._number(view)

    def finish(
        self, fitted: bytes, output: View | None, score: float | None = None
    ) -> Conversation[set[str]]:
        """Broadcast the result. Gives the clients that did not confirm it."""
        if self._hints:
            yield from self._settle_hints()
        number = None if output is None else self._number(output)
        finish = Finish(fitted, self._new_views(), number, self._absent(), score)
        replies = yield from self._exchange(dict.fromkeys(self.cohort, finish), Done)
        return set(self.cohort) - set(replies)

    def _settle_hints(self) -> Conversation[None]:
        """No client takes a result until it has seen that a quorum was sent the same hints."""
        replies = yield from self._exchange(dict.fromkeys(self.cohort, Work(settle=True)), Answer)
        if len(replies) < self.session.quorum:
            raise ClientLost(self.lost, f"{self.session.quorum} clients must confirm the result")

    def _serve_with_key(
        self, batch: Sequence[Ask | Dispatch | ShareKey]
    ) -> Conversation[list[Any]]:
        """`_serve`, with the dealing of a key beside the requests, or its delivery before them."""
        requests = [request for request in batch if not isinstance(request, ShareKey)]
        deals = self._key_deals() if len(requests) < len(batch) else {}
        key_tasks = Dispatch(OWN_TABLE, deals | self._key_tasks)
        self._key_tasks = {}
        dealt, *answers = yield from self._serve([key_tasks, *requests])
        if deals and dealt:
            self._deliver_key(*next(iter(dealt.items())))
        served = iter(answers)
        return [None if isinstance(request, ShareKey) else next(served) for request in batch]

    def _key_deals(self) -> dict[str, ClientTask]:
        may_drop_out = 0 if self.totals else len(self.cohort) - self.session.quorum
        deals: dict[str, ClientTask] = {}
        for dealer in self.cohort[: min(_DEALERS, may_drop_out + 1)]:
            others = {name: self.public_keys[name] for name in self.cohort if name != dealer}
            deals[dealer] = DealKey(others)
        return deals

    def _deliver_key(self, dealer: str, reply: bytes) -> None:
        boxes = from_bytes(reply, dict[str, bytes])
        public_key = self.public_keys[dealer]
        self._key_tasks = {n: TakeKey(dealer, public_key, boxes.get(n, b"")) for n in self.cohort}
        self.has_key = True
        counts = "check each count" if self.is_active else "take the server's word for each count"
        counts = f"clients {counts}"
        self.note(Disclosure(SERVER, f"that the clients share a key; {_KEYED}, and {counts}"))

    def _serve(self, batch: Sequence[Ask | Dispatch]) -> Conversation[list[Any]]:
        asks = [request for request in batch if isinstance(request, Ask)]
        self.check_size(asks)
        dispatches = [request for request in batch if isinstance(request, Dispatch)]
        queries = tuple(
            Task(self._number(a.view), pack(a.query), a.noise_rho, a.note.step) for a in asks
        )
        client_tasks: dict[str, list[Task]] = {name: [] for name in self.cohort}
        for dispatch in dispatches:
            for name, client_task in dispatch.client_tasks.items():
                view = self._number(dispatch.view)
                client_tasks[name].append(Task(view, pack(client_task), step=dispatch.step))
        shared = Work(None, self._new_views(), self.totals, queries, absent=self._absent())
        told = shared.told() if self.is_active else b""
        if told:
            self._told = extended(self._told, told)
        work = {name: _with(shared, client_tasks=tuple(client_tasks[name])) for name in self.cohort}

        if asks:
            total, replies = yield from self._sum(asks, queries, work)
            totals = iter(total.values)
        else:
            replies = yield from self._exchange(work, Answer)
        results = {}
        for name in self.cohort:
            if name not in replies:
                raise ClientLost(self.lost, "the fit needs every client's answer")
            if len(replies[name].client_tasks) != len(client_tasks[name]):
                raise ProtocolError(f'client "{name}" sent the wrong number of answers')
            results[name] = iter(replies[name].client_tasks)
        answers: list[Any] = []
        for request in batch:
            if isinstance(request, Ask):
                answers.append(next(totals))
            else:
                answered = [name for name in request.client_tasks if name in results]
                answers.append({name: next(results[name]) for name in answered})
        return answers

    def _consult(self, request: Consult) -> Conversation[bytes]:
        replies = yield from self._exchange({request.helper: Work(request.message)}, Answer)
        if request.helper not in replies:
            raise ClientLost([request.helper], "the fit needs its answer")
        return replies[request.helper].mechanism

    def _sum(
        self, asks: Sequence[Ask], tasks: Sequence[Task], work: Mapping[str, Work]
    ) -> Conversation[tuple[Total, dict[str, Answer]]]:
        request = request_for(self.totals, tasks, [ask.query for ask in asks], self._told)
        exchange = self._aggregator.sum(request)
        if self.totals == 1:
            self.note(Disclosure(CLIENTS, _FOLLOW_UPS))
        payloads: Any = None
        collected: dict[str, Answer] = {}
        while True:
            try:
                step = exchange.send(payloads)
            except StopIteration as finished:
                total: Total = finished.value
                break
            if collected and self.is_active and not self.totals:
                yield from self._agree_on_survivors(collected)
            bodies = {}
            for name, message in step.messages.items():
                if step.collect and name in work:
                    bodies[name] = _with(work[name], mechanism=message)
                else:
                    bodies[name] = Work(message)
            if step.collect:
                self.has_collected = True
                # Clients spend their budget as they answer, even if the total never arrives.
                first_note = len(self.ledger.disclosures)
                due = self.ledger.rounds + 1
                self.ledger.disclosures += [replace(ask.note, round=due) for ask in asks]
            replies = yield from self._exchange(bodies, Answer)
            payloads = {name: reply.mechanism for name, reply in replies.items()}
            if step.collect:
                collected = replies
        for i, noise in enumerate(total.noise or ()):
            self.ledger.disclosures[first_note + i] = replace(
                self.ledger.disclosures[first_note + i], noise=noise / asks[i].query.unit
            )
        self.cohort = tuple(total.cohort)
        self.totals += 1
        in_clear = self.cohort if type(self.mechanism) is Plain else ()
        self._last_sum = asks, [Vector(request.blocks, collected[n].mechanism) for n in in_clear]
        self._shares = {}
        if self._transcript is not None:
            self._transcript.totals[self.session.id, request.number] = total
        return total, collected

    def _agree_on_survivors(self, survivors: Mapping[str, Answer]) -> Conversation[None]:
        """Before any share is released, a quorum signs one list (Bonawitz et al., 2017)."""
        if self.session.quorum < len(self.session.clients):
            self._told = extended(self._told, b"survivors")
            replies = yield from self._exchange(
                dict.fromkeys(survivors, Work(confirm=True)), Answer
            )
            if len(replies) < self.session.quorum:
                raise ClientLost(self.lost, f"{self.session.quorum} clients must confirm the sum")

    def _exchange(
        self, bodies: Mapping[str, Body], expected: type[B]
    ) -> Conversation[dict[str, B]]:
        self._round += 1
        self.step = step_of(next(iter(bodies.values()), Work()))
        # A party that missed a round stays out, so that its late reply is never read.
        receivers = [name for name in bodies if name not in self.lost]
        introductions = {}
        if self._signed_keys and not self._introduced.issuperset(receivers):
            introductions = self._signed_keys
            self._introduced.update(receivers)
        extras = b"", self._evidence, tuple(self._hints), introductions
        self._evidence, self._hints = {}, []
        # Where all get the same, it is encoded once.
        distinct = {id(bodies[name]): bodies[name] for name in receivers}
        encoded = {
            key: encode(Envelope(self.session.id, self._round, body, *extras))
            for key, body in distinct.items()
        }
        received = yield {name: encoded[id(bodies[name])] for name in receivers}
        self.lost.update(name for name in receivers if name not in received)
        return {
            name: self._read(name, received[name], expected, bodies[name])
            for name in receivers
            if name in received
        }

    def _read(self, name: str, data: bytes, expected: type[B], sent: Body) -> B:
        try:
            envelope = decode(data)
        except ProtocolError as error:
            raise ProtocolError(f'cannot read the reply of client "{name}": {error}') from None
        body = envelope.body
        if isinstance(body, Refusal):
            if body.cause == "data":
                self.note(Disclosure(SERVER, f'that the data of "{name}" failed a check here'))
            failure = BudgetExceeded if body.cause == "budget" else Refused
            raise failure(f'client "{name}" stopped the fit: {printable(body.text)}')
        if (envelope.session, envelope.round) != (self.session.id, self._round):
            raise ProtocolError(f'client "{name}" sent a repeated or late reply')
        if not isinstance(body, expected):
            raise ProtocolError(
                f'client "{name}" sent {type(body).__name__} where {expected.__name__} was due'
            )
        if self.is_active:
            forwarded = Redaction(sent).redacted(body)
            self._evidence[name] = Signed(to_bytes(forwarded), envelope.signature)
        elif isinstance(body, Welcome) and envelope.signature:
            self._signed_keys[name] = Signed(keys_in(body), envelope.signature)
        return body

    def _number(self, view: View) -> int:
        if view not in self._views:
            assert view.derivation is not None
            parents = tuple(self._number(parent) for parent in view.parents)
            self._unsent.append(NewView(pack(view.derivation), parents))
            self._views[view] = len(self._views)
        return self._views[view]

    def _new_views(self) -> tuple[NewView, ...]:
        views, self._unsent = tuple(self._unsent), []
        return views

    def _absent(self) -> tuple[str, ...] | None:
        if self._cohort_is_announced or not self.totals:
            return None
        self._cohort_is_announced = True
        return tuple(sorted(set(self.session.clients) - set(self.cohort)))

    def note(self, disclosure: Disclosure) -> None:
        """Enter it in the ledger, under the current round."""
        self.ledger.disclosures.append(replace(disclosure, round=self.ledger.rounds))


def _with(work: Work, **changes: Any) -> Work:
    return msgspec.structs.replace(work, **changes)
