"""A client that expects the server to cheat."""

import os
from dataclasses import replace
from typing import Any

import msgspec

from fedps.core.job import Job
from fedps.protocol.messages import Envelope, Finish, Hello, Welcome, Work
from fedps.protocol.policy import settings_of
from fedps.protocol.requests import from_bytes, to_bytes
from fedps.protocol.schema import quoted
from fedps.protocol.withheld import Redaction
from fedps.session.client import Client
from fedps.session.replay import Replay
from fedps.storage.documents import dumps
from privacy import Mechanism, ProtocolError, Refused, Seat
from privacy.identity import digest
from privacy.verifier import TranscriptVerifier

_SEEDS = "fedps/seed/1/"


class VerifyingClient(Client):
    """It takes part in the one session that `approve` permits, and signs each reply.

    Its policy has the credentials. A session lives in memory alone, and ends at any refusal.
    """

    _approved: tuple[Job, Mechanism] | None = None
    _verifier: TranscriptVerifier | None = None
    _replay: Replay | None = None

    def approve(self, job: Job, mechanism: Mechanism) -> None:
        self._approved = job, mechanism

    def forget(self) -> None:
        super().forget()
        self._verifier = self._replay = None

    def _reply_to(self, envelope: Envelope) -> Envelope:
        try:
            if isinstance(envelope.body, Hello):
                verifier = self._open(envelope)
            else:
                verifier = self._hear(envelope)
            reply = super()._reply_to(envelope)
        except Exception:
            # A server that may try again could use refusals to probe what passes.
            self.forget()
            raise
        body = reply.body
        redaction = Redaction(envelope.body)
        if redaction.is_needed:
            body = msgspec.structs.replace(body, salt=os.urandom(32))
        signature = verifier.sign(to_bytes(redaction.redacted(body)))
        return msgspec.structs.replace(reply, body=body, signature=signature)

    def _open(self, envelope: Envelope) -> TranscriptVerifier:
        hello, credentials = envelope.body, self.policy.credentials
        assert isinstance(hello, Hello)
        assert credentials is not None
        if self._approved is None:
            raise Refused(f'client "{self.name}" has approved no further run')
        job, mechanism = self._approved
        self._approved = None
        terms = envelope.session, hello.clients, hello.quorum, to_bytes(hello)
        verifier = self._verifier = TranscriptVerifier(self.name, credentials, *terms, self.records)
        if hello.mechanism != settings_of(mechanism) or not hello.is_active:
            raise verifier.refusal("asked for a weaker mechanism, or another than it has approved")
        mechanism.check_active(len(hello.clients))
        expected = set(self.releases.cohort or credentials.roster)
        if self.policy.allow_cohort_change or self.policy.accept_cohort:
            # Only its own roster, and never the server, may leave a client out.
            expected &= set(credentials.roster)
        if absent := sorted(expected - set(hello.clients)):
            raise verifier.refusal(f"asked for a smaller cohort, without {quoted(absent)}")
        self._replay = Replay(self.name, job, mechanism, envelope, verifier)
        # A rerun draws the same, so that a server cannot abort until it likes the draw.
        self._seed_key = _SEEDS + digest("seed", dumps(job.recipe)).hex()
        return verifier

    def _hear(self, envelope: Envelope) -> TranscriptVerifier:
        verifier, replay, body = self._verifier, self._replay, envelope.body
        if verifier is None or replay is None or not isinstance(body, Work | Finish):
            raise ProtocolError(f'"{self.name}" got a message from a fit that it is not in')
        verifier.hear(envelope.evidence)
        if not verifier.introductions:
            welcomes = ((n, from_bytes(s.reply, Welcome)) for n, s in envelope.evidence.items())
            verifier.introductions = {name: welcome.introduction for name, welcome in welcomes}
        verifier.note(envelope.hints)
        replay.check(envelope)
        if isinstance(body, Work) and body.confirm:
            if body != Work(confirm=True):
                raise verifier.refusal("sent a query with its list of survivors")
            verifier.confirm()
        elif isinstance(body, Work):
            if body.mechanism and verifier.survivors is not None and not body.queries:
                # Before any share leaves, or an abort and a rerun would subtract.
                self.releases.fix_cohort(verifier.survivors)
            if told := body.told():
                verifier.learn(told)
        return verifier

    def _sit(self, mechanism: Mechanism, seat: Seat, hello: Hello) -> None:
        super()._sit(mechanism, replace(seat, verifier=self._verifier), hello)

    def _seed(self) -> bytes:
        return self.records.setdefault(self._seed_key, os.urandom(32))


def client_for(name: str, X: Any, y: Any, **options: Any) -> Client:
    """A verifying one if its policy has credentials."""
    if options["policy"].credentials is None:
        return Client(name, X, y, **options)
    return VerifyingClient(name, X, y, **options)
