"""A client's memory of what it has released, and the rules that rest on it.

Two exact totals can be subtracted. So a client refuses a second one that differs from an earlier
one by one client, or by a few rows.
"""

from collections.abc import Collection, MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedps.exposure.change.fingerprints import WEIGHTS, shown_name
from fedps.exposure.change.history import History, has_summary
from fedps.protocol.party import one_copy
from fedps.protocol.policy import Policy
from fedps.protocol.requests import from_bytes, to_bytes
from fedps.protocol.rows import Rows
from fedps.protocol.rules import Breach
from fedps.protocol.schema import quoted
from privacy import Refused

_COHORT = "fedps/cohort/1"
_EXACT_TOTALS = "fedps/exact-totals/1"
# In records that have noted any exact totals from their start. Those of 0.2.0 did not.
_COMPLETE = "fedps/complete-history/1"


@dataclass(frozen=True)
class Releases:
    """What the policy's approval of a change gives away is added to `accepted`."""

    client: str
    policy: Policy
    records: MutableMapping[str, bytes]
    accepted: list[str]

    @property
    def cohort(self) -> list[str] | None:
        """The clients that earlier totals cover."""
        if _COHORT not in self.records:
            return None
        return from_bytes(self.records[_COHORT], list[str])

    @property
    def has_exact_totals(self) -> bool:
        return _EXACT_TOTALS in self.records or has_summary(self.records)

    @property
    def is_complete(self) -> bool:
        """Whether `has_exact_totals` would know of any that came before the first noisy ones."""
        return _COMPLETE in self.records

    def note_first_noisy_run(self) -> None:
        """For records in which nothing is spent yet, so any earlier totals were exact."""
        if self.cohort is None:
            self.records[_COMPLETE] = b""
        else:
            self.note_exact_totals()

    def note_exact_totals(self) -> None:
        self.records[_EXACT_TOTALS] = b""

    def fix_cohort(self, cohort: Sequence[str]) -> None:
        record = to_bytes(cohort)
        if self.records.get(_COHORT) != record:
            self.check_cohort(cohort, len(cohort))
            self.records[_COHORT] = one_copy(record)

    def check_cohort(self, clients: Sequence[str], quorum: int) -> None:
        if self.policy.allow_cohort_change or _COHORT not in self.records:
            return
        changed: set[str] = set()
        if self.records[_COHORT] != to_bytes(clients):
            changed = set(self.cohort or ()) ^ set(clients)
        if not changed and quorum == len(clients):
            return
        who = quoted(sorted(changed)) if changed else "a client that drops out"
        loss = f"totals with and without {who} would give away its share"
        if not self.policy.accept_cohort:
            raise Refused(
                f'client "{self.client}" refuses a change of cohort: {loss}. Run with the same '
                f"clients and no threshold, or approve this one run with --accept-change."
            )
        self._accept(f"a change of cohort: {loss}")

    def check_rows(self, own: Rows, people: np.ndarray | None) -> None:
        """Raise Breach unless the rules allow exact totals of these rows."""
        rules, unit = self.policy.rules, "rows" if people is None else "people"
        if _headcount(own, people) < (rules.min_rows or 0):
            problem = f"min_rows={rules.min_rows}, and it has fewer {unit}"
            raise Breach(problem, "Fit without that client, use DifferentialPrivacy")
        if not rules.min_change or not has_summary(self.records):
            return
        changed = _history(own, people).slightly_changed(self.records, rules.min_change)
        if not changed:
            return
        loss = (
            f"fewer than {rules.min_change} of its {unit} differ from those of earlier totals, in "
            f"{_listed(changed)}, so subtracting the totals would show them"
        )
        if not self.policy.accept_change:
            raise Breach(
                f"min_change={rules.min_change}, and {loss}",
                "Use the earlier rows, wait until more have changed, approve this one run with "
                "--accept-change",
            )
        self._accept(f"a small change: {loss}")

    def note_columns(
        self, own: Rows, people: np.ndarray | None, released: Collection[str], superseded: str
    ) -> str:
        """Record these columns in place of the `superseded` record. Gives the key if it is new."""
        key, summary = _history(own, people).record_of(released)
        self.records.pop(superseded, None)
        if key in self.records:
            return ""
        self.records[key] = summary
        return key

    def _accept(self, change: str) -> None:
        if change not in self.accepted:
            self.accepted.append(change)


def _history(own: Rows, people: np.ndarray | None) -> History:
    return own.cached("history", lambda: History(own, people))


def _headcount(own: Rows, people: np.ndarray | None) -> int:
    if people is None:
        return len(own) if own.weights is None else int(np.count_nonzero(own.weights))
    return len(np.unique(people if own.weights is None else people[own.weights > 0]))


def _listed(keys: Collection[str]) -> str:
    # Every added or removed row changes the weights, so they are named only if nothing else is.
    names = list(dict.fromkeys(shown_name(key) for key in sorted(keys) if key != WEIGHTS))
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(names[:3] or [shown_name(WEIGHTS)]) + more
