"""Reading settings from TOML, and writing files so that a crash never leaves half of one."""

import io
import os
import secrets
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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


def require_place(target: Path) -> None:
    """Raise unless a file can go there, so that long work need not fail at its end."""
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {target}: the folder {target.parent} does not exist")
    if target.is_dir():
        raise ValueError(f"cannot write {target}: it is a folder")


@contextmanager
def replacing(path: str | os.PathLike[str], like: Path | None = None) -> Iterator[Path]:
    """A temporary path to write, which takes the place of `path` if the block succeeds.

    Its permissions are no wider than those of the file that it replaces, or of `like`.
    """
    target = Path(path)
    require_place(target)
    # The suffixes stay last, because writers choose their format by them.
    temporary = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    mode = 0o666
    for model in (target, like):
        if model is not None and model.is_file():
            mode &= model.stat().st_mode | 0o600
    temporary.touch(mode, exist_ok=False)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(data)
