"""What a request declares that it shows, and the entries that the server makes for the ledger."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from fedps.protocol.schema import Label

CLIENTS = "all clients"
# A value is rare if fewer rows hold it.
RARE = 5
# As a number of cells or rows: however many there are.
ALL = 2**40


class DisclosureClass(StrEnum):
    """What an estimator or a query shows under an exact mechanism, besides its result."""

    RESULT_ONLY = "result only"
    GUARDED_SUMS = "guarded sums"
    NEEDS_CONSENT = "needs consent"


@dataclass(frozen=True, eq=False)
class Exposure:
    """Cells that a party can read after one statistic, for some input columns by position.

    With `bound`, the counts may be too high. `rows` is how many whole rows they make up.
    """

    party: str
    step: str
    columns: np.ndarray
    readable: np.ndarray
    rare: np.ndarray
    bound: bool
    rows: int = 0


@dataclass(frozen=True)
class Disclosure:
    """One thing that a party learned. Under DP, `rho` is its cost and `noise` its deviation.

    A sum over a sample has a `sampling_rate`. Its `noise_multiplier` is the deviation of the honest
    clients' noise, in units of the sensitivity.
    """

    party: str
    learned: str
    step: str = ""
    columns: tuple[Label, ...] = ()
    round: int = 0
    rho: float | None = None
    noise: float | None = None
    sampling_rate: float | None = None
    noise_multiplier: float | None = None


@dataclass(frozen=True, eq=False)
class ErrorBars:
    """A step's noisy estimates of one statistic, by column, and a 95% interval for each."""

    step: str
    statistic: str
    columns: tuple[Label, ...]
    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray
    level: np.ndarray | float = np.nan
    step_class: type | None = None


@dataclass
class FitRecord:
    """What the server notes of one fit, whether or not it succeeded. `failure` is why it did not.

    `columns` are its input's, `n_rows` is their length if a total showed it, and `caveats` are
    what the verdict says besides the counts.
    """

    estimator: str
    rounds: int = 0
    bytes_up: dict[str, int] = field(default_factory=dict)
    bytes_down: dict[str, int] = field(default_factory=dict)
    epsilon: float | None = None
    cohort: list[str] = field(default_factory=list)
    disclosures: list[Disclosure] = field(default_factory=list)
    error_bars: list[ErrorBars] = field(default_factory=list, repr=False)
    mechanism: str = ""
    failure: str = ""
    new_rows: bool = False
    n_rows: int = 0
    parties: tuple[str, ...] = field(default=(), repr=False)
    columns: tuple[Label, ...] = field(default=(), repr=False)
    caveats: list[str] = field(default_factory=list, repr=False)
    readings: list[Exposure] = field(default_factory=list, repr=False)
