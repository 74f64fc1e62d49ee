"""Each module here lists `CASES` for one family. Every case meets the same checks."""

import importlib
import pkgutil

ALL_CASES = [
    case
    for module in pkgutil.iter_modules(__path__)
    for case in importlib.import_module(f"{__name__}.{module.name}").CASES
]
