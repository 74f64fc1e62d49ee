"""Writing files so that a crash never leaves half of one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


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
