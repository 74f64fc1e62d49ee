"""Add integer vectors under a privacy mechanism."""

from privacy.errors import BudgetExceeded, ClientLost, ProtocolError, Refused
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
from privacy.plain import Plain
from privacy.vector import Block, Vector

__all__ = [
    "Aggregator",
    "Block",
    "BudgetExceeded",
    "ClientLost",
    "Contributor",
    "Exchange",
    "Mechanism",
    "Party",
    "Plain",
    "ProtocolError",
    "Refused",
    "Request",
    "Round",
    "Seat",
    "Session",
    "Total",
    "Vector",
]
