"""One real fit, scored by a server that knows both tables and wonders which one it is fitting."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fedps.audit.subject import Subject
from fedps.core.job import Context
from fedps.protocol.messages import Answer, ClientMetadata, decode
from fedps.protocol.party import Helper
from fedps.protocol.policy import Policy
from fedps.protocol.requests import SampledQuery
from fedps.protocol.rows import Rows, Site
from fedps.protocol.schema import Schema
from fedps.protocol.steps import OWN_TABLE, Ask, Steps, View
from fedps.protocol.sums import block_for
from fedps.session.client import Client
from fedps.session.coordinator import Coordinator
from fedps.session.fitting import run_job
from fedps.session.in_process import InProcess
from fedps.storage.documents import code_in
from privacy import Block, Plain, Request, Seat, Session

# It holds every row. The others hold none, and only add their noise.
HOLDER, _BYSTANDER = "client-0", "client-1"
ALL_SUMS = "the likelihood ratio of all sums"
SIZE = "the size of the client's replies"


@dataclass
class Observation:
    """Test statistics by name, the ρ that queries cost, and the ρ of the row's true effect."""

    statistics: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    charged: float = 0.0
    used: float = 0.0


class Observer:
    """Runs fits with new clients, keys and budgets each time. Only helpers keep their records."""

    def __init__(self, subject: Subject, n_clients: int) -> None:
        self.subject = subject
        dp = subject.mechanism
        self._names = [f"client-{number}" for number in range(n_clients)]
        self._policy = Policy([dp])
        self._helpers = [Helper(name, self._policy) for name in dp.helpers]
        self.reads_replies = isinstance(dp.carrier, Plain)

    def watch(self, with_row: bool) -> Observation:
        subject = self.subject
        observation = Observation()
        clients = []
        for name in self._names:
            table = subject.table(with_row) if name == HOLDER else subject.first_rows(0)
            clients.append(Client(name, *table, policy=self._policy))
            clients[-1].prepare(subject.job.recipe)
        deliver = InProcess([*clients, *self._helpers])
        replies: list[bytes] = []

        def transport(messages: Mapping[str, bytes]) -> Mapping[str, bytes]:
            answers = deliver(messages)
            replies.append(answers.get(HOLDER, b""))
            # Noise decides how long the queries are. A client with no rows shows that length.
            observation.statistics[SIZE] += len(replies[-1]) - len(answers.get(_BYSTANDER, b""))
            return answers

        def program(
            context: Context, metadata: Mapping[str, ClientMetadata]
        ) -> Steps[tuple[None, None]]:
            steps = run_job(replace(context, job=subject.job), metadata)
            yield from self._score(steps, context.server.session, replies, observation)
            return None, None

        with warnings.catch_warnings(action="ignore"):
            coordinator = Coordinator(self._names, subject.mechanism)
            coordinator.fit(replace(subject.job, program=program), transport)
        return observation

    def _score(
        self, steps: Steps[Any], session: Session, replies: list[bytes], observation: Observation
    ) -> Steps[None]:
        """Run the fit. Its queries depend on earlier noise, so each is answered anew for both."""
        # One seat, so that both draw the same folds for the rows that they share.
        seat = Seat(session, HOLDER)
        rivals = [_Rival(self.subject, seat, with_row) for with_row in (False, True)]
        totals: Any = None
        while True:
            try:
                batch = steps.send(totals)
            except StopIteration:
                return
            totals = yield batch
            asks = [ask for ask in batch if isinstance(ask, Ask)]
            seen = self._alone(asks, session, replies[-1]) if self.reads_replies else totals
            for ask, values in zip(asks, seen, strict=True):
                absent, present = (rival.answer(ask) for rival in rivals)
                rho = ask.note.rho or 0
                sensitivity = ask.query.sensitivity or 1
                step = (present - absent) / sensitivity
                ratio = log_likelihood_ratio(_block(ask), values, absent, present)
                observation.statistics[ALL_SUMS] += ratio
                observation.statistics[f"the likelihood ratio of {type(ask.query).__name__}"] += (
                    ratio
                )
                observation.charged += rho
                observation.used += rho * float(step @ step)

    def _alone(self, asks: list[Ask], session: Session, reply: bytes) -> Any:
        """The holder's own noisy vector: the total of its reply and of zeros for the others."""
        answer = decode(reply).body
        assert isinstance(answer, Answer)
        aggregator = self.subject.mechanism.aggregator(session, dict.fromkeys(self._names, b""))
        exchange = aggregator.sum(Request(0, b"", tuple(map(_block, asks))))
        next(exchange)
        zeros = dict.fromkeys(self._names, bytes(len(answer.mechanism)))
        try:
            exchange.send(zeros | {HOLDER: answer.mechanism})
        except StopIteration as finished:
            return finished.value.values
        raise ValueError("cannot read one client's reply: a sum over Plain took several rounds")


def _block(ask: Ask) -> Block:
    return block_for(ask.query, ask.noise_rho)


def log_likelihood_ratio(
    block: Block, seen: np.ndarray, absent: np.ndarray, present: np.ndarray
) -> float:
    """For the Gaussian noise that the block declares. The two answers are sums over all rows."""
    effect = present - absent
    rate = block.sampling_rate
    rho, sensitivity = block.rho or 0, block.sensitivity or 1
    precision = 2 * rho / sensitivity**2
    ratio = precision * float(effect @ (seen - rate * absent - effect / 2))
    if rate >= 1:
        return ratio
    # A sample that lacks the row looks the same on both tables.
    return float(np.logaddexp(math.log1p(-rate), math.log(rate) + ratio))


class _Rival:
    """The auditor's own copy of one of the two tables, which answers with no noise or sampling."""

    def __init__(self, subject: Subject, seat: Seat, with_row: bool) -> None:
        dp = subject.mechanism
        X, y = subject.table(with_row)
        site = Site(seat, dp, Policy([dp]), code_in(subject.job.recipe))
        self._views = {OWN_TABLE: Rows(site, X, y, None, Schema.of(X).labels)}

    def answer(self, ask: Ask) -> np.ndarray:
        query = ask.query
        rows = self._rows(ask.view)
        if isinstance(query, SampledQuery):
            return query.over(rows, np.arange(len(rows))).astype(np.float64).ravel()
        return np.asarray(query.local(rows), dtype=np.float64).ravel()

    def _rows(self, view: View) -> Rows:
        if view not in self._views:
            assert view.derivation is not None
            self._views[view] = view.derivation.apply(*map(self._rows, view.parents))
            if view.derivation.supersedes_parent:
                del self._views[view.parents[0]]
        return self._views[view]
