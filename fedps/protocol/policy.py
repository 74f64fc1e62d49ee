"""What a client agrees to, whatever the server asks."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from fedps.protocol.rules import Rules
from privacy import Mechanism, Refused
from privacy.identity import Credentials

MAX_REPLY_BYTES = 2**29


@dataclass(frozen=True)
class Policy:
    """A client answers only under one of its own `mechanisms`, with exactly those settings.

    The vertical layout needs `allow_vertical`: some of its answers reach the server unsummed.
    A search that shows its counts needs `allow_open_search`, if the mechanism could hide them.
    With `credentials`, it expects an active adversary.
    """

    mechanisms: Sequence[Mechanism]
    allow_row_disclosure: bool = False
    allow_cohort_change: bool = False
    max_reply_bytes: int = MAX_REPLY_BYTES
    allow_vertical: bool = False
    rules: Rules = field(default_factory=Rules)
    credentials: Credentials | None = None
    # Approvals for one run: of rows that `min_change` would refuse, and of a new cohort.
    accept_change: bool = False
    accept_cohort: bool = False
    allow_open_search: bool = False

    def choose(self, client: str, wanted: str) -> Mechanism:
        for mechanism in self.mechanisms:
            if settings_of(mechanism) == wanted:
                return mechanism
        accepted = " or ".join(settings_of(mechanism) for mechanism in self.mechanisms)
        raise Refused(f'client "{client}" refuses {wanted[:500]}: its policy accepts {accepted}')

    def budget_over(self, run: Mechanism) -> Mechanism | None:
        """The client's own noisy mechanism that covers the run, if it has one."""
        return next((own for own in self.mechanisms if own.noisy and own.admits(run)), None)


def settings_of(mechanism: Mechanism) -> str:
    return json.dumps(mechanism.settings(), sort_keys=True, default=_nested)


def _nested(value: object) -> object:
    if isinstance(value, Mechanism):
        return value.settings()
    raise ValueError(
        f"a mechanism's settings must be JSON values, not {type(value).__name__}. Start the "
        f"attribute's name with an underscore, or override settings()."
    )
