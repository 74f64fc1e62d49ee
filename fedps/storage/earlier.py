"""Keeping a copy of each result that a new run is about to replace or remove."""

import filecmp
import shutil
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from fedps.storage.files import replacing

FOLDER = "earlier"


def set_aside(paths: Iterable[str | Path]) -> list[str]:
    """Copy the files that exist to `earlier/TIME/` beside them. Gives a line for each new copy.

    TIME is when the first of them was written, so the results of one run stay together.
    """
    files = [path for path in map(Path, paths) if path.is_file()]
    if not files:
        return []
    written = datetime.fromtimestamp(files[0].stat().st_mtime, UTC)
    for attempt in count(1):
        name = f"{written:%Y-%m-%dT%H%M%SZ}"
        if attempt > 1:
            name += f"-{attempt}"
        copies = {file: file.parent / FOLDER / name / file.name for file in files}
        if all(_is_free_for(file, copy) for file, copy in copies.items()):
            break
    lines = []
    for file, copy in copies.items():
        if not copy.exists():
            _copy(file, copy)
            lines.append(f"Kept the earlier {file.name} as {copy}")
    return lines


def _is_free_for(file: Path, copy: Path) -> bool:
    return not copy.exists() or filecmp.cmp(file, copy, shallow=False)


def _copy(file: Path, copy: Path) -> None:
    try:
        copy.parent.mkdir(parents=True, exist_ok=True)
        with replacing(copy, like=file) as temporary:
            shutil.copyfile(file, temporary)
    except OSError as error:
        raise ValueError(
            f"cannot keep the earlier {file} as {copy}: {error}. Move it away, and run again."
        ) from None
