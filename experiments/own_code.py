"""The code that a config names as "module:Name", and digests that show when it was edited."""

import hashlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

_NAMING_KEYS = {"mechanism", "over", "use", "model", "algorithm", "compressor"}
_NAMING_LISTS = {"partitions", "metrics"}
# The manifest has the versions of these, and an upgrade must not lock a folder.
_LIBRARIES = {"fedps", "fedps_experiments", "privacy", "sklearn"}


def fingerprints(table: Any) -> dict[str, str]:
    """A digest of the module behind each name in a config, or in a part of one."""
    found = {}
    for name in _names(table):
        if name.partition(":")[0].partition(".")[0] in _LIBRARIES:
            continue
        try:
            code = resolve_name(name)
        except (ImportError, AttributeError, ValueError):
            # The options of a user's own class may hold any text. Real names have their own checks.
            continue
        found[f"the code of {name}"] = code_fingerprint(code)
    return found


def code_fingerprint(code: object) -> str:
    source = getattr(inspect.getmodule(code), "__file__", None)
    return "" if source is None else hashlib.sha256(Path(source).read_bytes()).hexdigest()


def _names(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from _names(inner, inner_key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _names(item, key)
    elif isinstance(value, str) and ":" in value and key in _NAMING_KEYS | _NAMING_LISTS:
        yield value
