"""Add integer vectors under a privacy mechanism."""

from privacy.comparison.simulation import secure_compare
from privacy.config import from_config
from privacy.encryption.bfv import BFV
from privacy.encryption.paillier import Paillier
from privacy.errors import BudgetExceeded, ClientLost, ProtocolError, Refused
from privacy.masking.aggregation import Masking
from privacy.masking.committee import Committee
from privacy.mechanism import (
    Aggregator,
    Contributor,
    Exchange,
    Mechanism,
    Party,
    Request,
    Round,
    Seat,
    Session,
    Total,
)
from privacy.noise.differential import DifferentialPrivacy
from privacy.noise.noisy import NoisyMechanism
from privacy.plain import Plain
from privacy.simulation import Simulation
from privacy.summation import secure_sum
from privacy.vector import Block, Vector

__all__ = [
    "BFV",
    "Aggregator",
    "Block",
    "BudgetExceeded",
    "ClientLost",
    "Committee",
    "Contributor",
    "DifferentialPrivacy",
    "Exchange",
    "Masking",
    "Mechanism",
    "NoisyMechanism",
    "Paillier",
    "Party",
    "Plain",
    "ProtocolError",
    "Refused",
    "Request",
    "Round",
    "Seat",
    "Session",
    "Simulation",
    "Total",
    "Vector",
    "from_config",
    "secure_compare",
    "secure_sum",
]
