"""Private federated preprocessing with scikit-learn's own estimators.

The names exported here are the public interface. Submodules are internal unless the docs say so.
They load on first use, so that `fedps --help` does not wait for scikit-learn.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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

__version__ = "0.3.0"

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

_DEFINED_IN = {
    "BFV": "privacy",
    "BudgetExceeded": "privacy",
    "ClientLost": "privacy",
    "Committee": "privacy",
    "Description": "fedps.describing.description",
    "DifferentialPrivacy": "privacy",
    "DisclosureWarning": "fedps.exposure.ledger",
    "Domain": "fedps.dp.domains",
    "Federation": "fedps.federation",
    "LocalFit": "fedps.core.job",
    "Masking": "privacy",
    "Paillier": "privacy",
    "Plain": "privacy",
    "Query": "fedps.protocol.requests",
    "Rules": "fedps.protocol.rules",
    "Sketch": "fedps.core.sketch",
    "Table": "fedps.core.table",
    "Training": "fedps.core.training",
    "fits": "fedps.registry",
    "load": "fedps.storage.documents",
    "save": "fedps.storage.documents",
    "together": "fedps.protocol.steps",
}

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _DEFINED_IN:
            raise AttributeError(f"module 'fedps' has no attribute {name!r}")
        # This registers every estimator, before `load` needs one or `fits` replaces one.
        import_module("fedps.federation")
        globals()[name] = getattr(import_module(_DEFINED_IN[name]), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _enable_iterative_imputer(impute: ModuleType) -> None:
    # It is experimental before scikit-learn 1.10, and from then on enabling it warns.
    if "IterativeImputer" not in vars(impute):
        import_module("sklearn.experimental.enable_iterative_imputer")


class _ImputeLoader(SourceFileLoader):
    """Importing FedPS enables IterativeImputer. This does so once `sklearn.impute` is loaded."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "sklearn.impute":
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = cls(name, spec.loader.path)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _enable_iterative_imputer(module)


if "sklearn.impute" in sys.modules:
    _enable_iterative_imputer(sys.modules["sklearn.impute"])
else:
    sys.meta_path.insert(0, _ImputeLoader)
