"""A whole audit, and its result in words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from fedps.audit.bound import Finding, lower_bound
from fedps.audit.observer import Observer
from fedps.audit.subject import Subject

MIN_RUNS, MAX_RUNS = 8, 10**6
MAX_CLIENTS = 1000


@dataclass(frozen=True)
class Report:
    """`reach` is the share of the charged ρ that the extra row's true effect is worth."""

    subject: Subject
    finding: Finding
    runs: int
    confidence: float
    reach: float | None
    reads_replies: bool
    n_clients: int

    @property
    def refutes_claim(self) -> bool:
        return self.finding.epsilon > self.subject.claim

    def lines(self) -> list[str]:
        dp = self.subject.mechanism
        claim = self.subject.claim
        finding = self.finding
        event = finding.event
        view = "one client's replies" if self.reads_replies else "the totals"
        relation = "≥" if event.sign > 0 else "≤"
        reach = "nothing, since the fit asks for no statistic"
        if self.reach is not None:
            reach = f"{self.reach:.0%} of the ρ that the queries were charged"
        mechanism = type(dp).__name__
        if dp.carrier is not dp:
            mechanism += f" over {type(dp.carrier).__name__}"
        return [
            f"{type(self.subject.job.recipe).__name__} under {mechanism}, judged from {view}",
            *self._training(),
            f"Runs:        {self.runs:,} on each table; {self.runs - finding.trials:,} chose the "
            f"test and {finding.trials:,} counted it",
            f"Extra row:   it uses {reach}",
            f"Test:        {event.statistic} {relation} {event.sign * event.threshold:.4g}",
            f"Counted:     {finding.counts[1]:,} with the row, {finding.counts[0]:,} without",
            f"Claimed:     ε = {claim:.4g} at δ = {dp.delta:g}",
            f"Lower bound: ε ≥ {finding.epsilon:.3f} with {100 * self.confidence:.12g}% confidence",
            self._verdict(),
            *self._unread(),
        ]

    def _training(self) -> list[str]:
        training = self.subject.job.training
        if training is None:
            return []
        return [
            f"Training:    steps = {training.steps}, sampling_rate = {training.sampling_rate:g}, "
            f"clip = {training.clip:g}"
        ]

    def _unread(self) -> list[str]:
        if self.subject.mechanism.hides_inputs or self.reads_replies or self.n_clients == 1:
            return []
        return [
            "This mechanism shows the server each client's vector, which the totals hide. "
            "To test that view, pass --clients 1."
        ]

    def _verdict(self) -> str:
        ceiling = self.finding.ceiling
        if self.refutes_claim:
            return "FAILED: the lower bound exceeds the claim."
        if ceiling <= self.subject.claim:
            return (
                f"Inconclusive: these runs can show no more than ε ≥ {ceiling:.2f}, whatever "
                f"leaks. Raise --runs, or lower --epsilon."
            )
        return (
            f"Passed: the bound is within the claim, where these runs could have shown up to "
            f"{ceiling:.2f}. That is no proof of privacy."
        )


def run_audit(
    candidates: Sequence[Subject],
    runs: int,
    confidence: float,
    n_clients: int = 3,
    progress: Callable[[], object] = lambda: None,
) -> Report:
    """`runs` fits on each table of the pair whose extra row, in a trial fit, has most effect.

    `progress` is called after each two fits.
    """
    if not MIN_RUNS <= runs <= MAX_RUNS:
        raise ValueError(f"runs must be from {MIN_RUNS} to {MAX_RUNS:,}, not {runs}")
    if not 0.5 <= confidence < 1:
        raise ValueError(f"confidence must be from 0.5 to below 1, such as 0.99, not {confidence}")
    if not 1 <= n_clients <= MAX_CLIENTS:
        raise ValueError(f"clients must be from 1 to {MAX_CLIENTS:,}, not {n_clients}")
    observers = (Observer(candidate, n_clients) for candidate in candidates)
    observer = max(observers, key=lambda observer: observer.watch(with_row=True).used)
    subject = observer.subject
    observations = []
    for _ in range(runs):
        observations += [observer.watch(with_row) for with_row in (False, True)]
        progress()
    # A statistic is 0 in a run that did not ask its query.
    table = pd.DataFrame([observation.statistics for observation in observations]).fillna(0)
    samples = (table.iloc[0::2], table.iloc[1::2])
    finding = lower_bound(samples, subject.mechanism.delta, confidence)
    charged = sum(observation.charged for observation in observations)
    reach = sum(observation.used for observation in observations) / charged if charged else None
    return Report(subject, finding, runs, confidence, reach, observer.reads_replies, n_clients)
