"""Reading and checking a file of settings in TOML."""

import io
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

TOML_VERSION = 1
MAX_TOML_BYTES = 2**24
_UNKNOWN_KEY = 'unknown key "{key}". Choose from: {keys}.'

S = TypeVar("S", bound=msgspec.Struct)


def read_toml(path: Path) -> dict[str, Any]:
    """A recipe, site file or config. Errors do not name the file."""
    if not path.exists() or path.is_dir():
        raise ValueError("there is no such file")
    with path.open("rb") as file:
        data = file.read(MAX_TOML_BYTES + 1)
    if len(data) > MAX_TOML_BYTES:
        raise ValueError(f"it is over the limit of {MAX_TOML_BYTES:,} bytes")
    try:
        return tomllib.loads(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read())
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"it is not valid TOML in UTF-8: {error}") from None


def check_version(table: Mapping[str, Any]) -> None:
    if (version := table.get("version", TOML_VERSION)) != TOML_VERSION:
        raise ValueError(
            f"its format version is {version!r:.20}, and this release reads {TOML_VERSION}. "
            f"Upgrade FedPS."
        )


def as_struct(table: Mapping[str, Any], kind: type[S], unknown: str = _UNKNOWN_KEY) -> S:
    """A table of settings, with its version, keys and values checked. `unknown` is a message."""
    if "version" in kind.__struct_fields__:
        check_version(table)
    _check_keys(table, kind, unknown)
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        raise ValueError(f"wrong value for {key[:-1]}: {problem}" if key else problem) from None


def _check_keys(table: Mapping[str, Any], kind: Any, unknown: str, prefix: str = "") -> None:
    """msgspec would name an unknown key, but not the valid ones."""
    types = {each.encode_name: each.type for each in msgspec.structs.fields(kind)}
    for key, value in table.items():
        if key not in types:
            raise ValueError(unknown.format(key=f"{prefix}{key!s:.60}", keys=", ".join(types)))
        if isinstance(value, dict) and hasattr(types[key], "__struct_fields__"):
            _check_keys(value, types[key], unknown, f"{key}.")
