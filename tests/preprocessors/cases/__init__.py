"""Each module here lists `CASES` for one family. Every case meets the same checks."""

import importlib
import pkgutil

FAMILIES = [
    importlib.import_module(f"{__name__}.{module.name}").CASES
    for module in pkgutil.iter_modules(__path__)
]
ALL_CASES = [case for family in FAMILIES for case in family]
