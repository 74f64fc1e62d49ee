"""Private federated preprocessing with scikit-learn's own estimators.

The names exported here are the public interface. Submodules are internal unless the docs say so.
"""

from fedps.core.job import LocalFit
from fedps.core.sketch import Sketch
from fedps.core.table import Table
from fedps.core.training import Training
from fedps.describing.description import Description
from fedps.dp.domains import Domain
from fedps.exposure.ledger import DisclosureWarning
from fedps.federation import Federation
from fedps.protocol.requests import Query
from fedps.protocol.rules import Rules
from fedps.protocol.steps import together
from fedps.registry import fits
from fedps.storage.documents import load, save
from privacy import (
    BFV,
    BudgetExceeded,
    ClientLost,
    Committee,
    DifferentialPrivacy,
    Masking,
    Paillier,
    Plain,
)

__version__ = "0.2.0"

__all__ = [
    "BFV",
    "BudgetExceeded",
    "ClientLost",
    "Committee",
    "Description",
    "DifferentialPrivacy",
    "DisclosureWarning",
    "Domain",
    "Federation",
    "LocalFit",
    "Masking",
    "Paillier",
    "Plain",
    "Query",
    "Rules",
    "Sketch",
    "Table",
    "Training",
    "fits",
    "load",
    "save",
    "together",
]
