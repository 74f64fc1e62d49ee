"""A client's own run of the server's program, on the signed totals.

Under DP a client guards its own ε without this. Replay there keeps the server from spending the
budget on other queries, and from changing the result.
"""

import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from fedps.core.job import Job
from fedps.exposure.ledger import FitLedger
from fedps.protocol.closeness import are_alike
from fedps.protocol.messages import Answer, Body, Envelope, Finish, Hello, Welcome, Work
from fedps.protocol.packages import check_versions, differences
from fedps.protocol.requests import from_bytes, to_bytes
from fedps.protocol.server import Server
from fedps.protocol.withheld import Redaction
from fedps.session.coordinator import Coordinator
from privacy import Mechanism, ProtocolError, Refused
from privacy.verifier import TranscriptVerifier


class _ReplayedServer(Server):
    """It yields what it would send, and takes the server's word where rounding could differ."""

    hints: deque[bytes]
    verifier: TranscriptVerifier

    def agreed(self, own: Any, accepts: Callable[[Any], bool], kind: Any = None) -> Any:
        hint = self._next_hint()
        if hint == to_bytes(own):
            return own
        theirs = from_bytes(hint, kind or type(own))
        if not accepts(theirs):
            raise self.verifier.refusal("changed a result: the signed totals give another")
        return theirs

    def hint(self, derive: Callable[[], Any], kind: Any) -> Any:
        return from_bytes(self._next_hint(), kind)

    def _next_hint(self) -> bytes:
        if not self.hints:
            raise self.verifier.refusal("changed a result, or left out one that the fit calls for")
        self._hints.append(self.hints.popleft())
        return self._hints[-1]

    def _exchange(self, bodies: Mapping[str, Body], expected: Any) -> Any:
        self._hints = []
        replies = yield bodies
        self.lost.update(name for name in bodies if name not in replies)
        redaction = Redaction(next(iter(bodies.values())))
        return {name: redaction.padded(reply) for name, reply in replies.items()}


class Replay:
    def __init__(
        self,
        name: str,
        job: Job,
        mechanism: Mechanism,
        opening: Envelope,
        verifier: TranscriptVerifier,
    ) -> None:
        hello = opening.body
        assert isinstance(hello, Hello)
        self._name = name
        self._verifier = verifier
        self._is_noisy = mechanism.noisy
        self._versions = hello.versions
        check_versions(name, hello.versions)
        self._server = _ReplayedServer(
            mechanism, hello.clients, hello.quorum, FitLedger(""), None, True, opening.session
        )
        self._server.verifier = verifier
        job = replace(job, training=job.training and replace(job.training, callback=None))
        coordinator = Coordinator(hello.clients, mechanism, adversary="active")
        self._conversation: Any = coordinator.converse(self._server, job, hello.recipe)
        next(self._conversation)

    def check(self, envelope: Envelope) -> None:
        """Raise Refused unless the message is the one that the replies so far lead to."""
        try:
            self._check(envelope)
        except Refused as refusal:
            if other := differences(self._versions):
                advice = "Install the same versions, to rule out that as the cause"
                raise Refused(f"{refusal}. Note that {other}. {advice}.") from None
            raise

    def _check(self, envelope: Envelope) -> None:
        self._server.hints = deque(envelope.hints)
        replies = {n: from_bytes(s.reply, Welcome | Answer) for n, s in envelope.evidence.items()}
        try:
            # The real server gives the warnings.
            with warnings.catch_warnings(action="ignore"):
                expected = self._conversation.send(replies).get(self._name)
        except (Refused, ProtocolError):
            raise
        except (StopIteration, ValueError, RuntimeError) as error:
            raise self._verifier.refusal(
                "sent an extra query: the fit has ended or failed"
            ) from error
        deviation = _deviation(expected, envelope.body, self._is_noisy)
        if deviation is not None:
            raise self._verifier.refusal(deviation)


def _request_pairs(expected: Work | Finish, got: Work | Finish) -> Iterator[tuple[Any, Any]]:
    """The two messages' requests side by side, with None where one has fewer."""
    yield from zip_longest(
        (view.derivation for view in expected.views), (view.derivation for view in got.views)
    )
    if isinstance(expected, Work) and isinstance(got, Work):
        for own, other in (
            (expected.queries, got.queries),
            (expected.client_tasks, got.client_tasks),
        ):
            yield from zip_longest((task.request for task in own), (task.request for task in other))


def _deviation(expected: Body | None, got: Body, is_noisy: bool) -> str | None:
    """What the server did, if not what was expected."""
    if type(expected) is not type(got):
        return "ended the fit early" if isinstance(got, Finish) else "sent an extra query"
    assert isinstance(expected, Work | Finish)
    assert isinstance(got, Work | Finish)
    if (
        isinstance(expected, Work)
        and isinstance(got, Work)
        and len(got.queries) > len(expected.queries)
    ):
        return "sent an extra query"
    for own, other in _request_pairs(expected, got):
        if other is None:
            return f"left out {own.type!r}, which the recipe and the signed totals call for"
        if not are_alike(own, other, lenient=is_noisy):
            if own is None or own.type != other.type:
                name = repr(other.type[:60])
                return f"sent another query than the recipe and the signed totals call for: {name}"
            return (
                f"sent {own.type!r} with other values than the recipe and the signed totals give, "
                f"such as a false count, a changed total, another model or a swapped key"
            )
    if isinstance(expected, Finish) and isinstance(got, Finish) and expected.fitted != got.fitted:
        return "changed the result: the signed totals give another"
    if not are_alike(expected, got, lenient=is_noisy):
        return "sent another message than the fit calls for"
    return None
