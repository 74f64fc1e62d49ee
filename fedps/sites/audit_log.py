"""A site's own log: what it was asked, by whom, what it refused and what it disclosed.

Each line is one JSON object. The site only ever appends, and does so before its reply leaves.
"""

import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Literal

import msgspec

from fedps.protocol.schema import printable, quoted

FORMAT, VERSION = "fedps-site-log", 1
MAX_LOG_BYTES = 2**30


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """`by` names who asked, and `run` is the session. `details` depend on the `event`."""

    format: str = FORMAT
    version: int = VERSION
    time: str = msgspec.field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    site: str
    by: str
    run: str
    round: int
    event: Literal["asked", "accepted", "disclosed", "refused", "finished"]
    details: tuple[str, ...] = ()


def append(path: Path, entries: list[Entry]) -> None:
    if entries:
        # It may quote the site's cells in an error, so only its owner may read it.
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.seek(max(file.tell() - 1, 0))
            # A crash may have cut the last line short.
            opening = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(opening + msgspec.json.Encoder().encode_lines(entries))
            file.flush()
            os.fsync(file.fileno())


def is_log(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.search(rb'"format"\s*:\s*"%s"' % FORMAT.encode(), file.read(2**16)))


def read_log(path: Path) -> Iterator[Entry | int]:
    """The entries, with the number of any line that is not one."""
    if path.stat().st_size > MAX_LOG_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_LOG_BYTES:,} bytes. Split it.")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, start=1):
            try:
                entry = msgspec.json.decode(line, type=Entry)
            except msgspec.DecodeError:
                if line.strip():
                    yield number
                continue
            if entry.version != VERSION:
                raise ValueError(
                    f"{path}: line {number} has format version {entry.version}, and this release "
                    f"reads {VERSION}. Upgrade FedPS."
                )
            yield entry


def log_lines(path: Path) -> Iterator[str]:
    """The log for a person: a paragraph for each run, in which nothing is said twice."""
    read = list(read_log(path))
    entries = (entry for entry in read if isinstance(entry, Entry))
    for _, group in groupby(entries, lambda entry: (entry.site, entry.run)):
        run = list(group)
        first, rounds = run[0], max(entry.round for entry in run)
        yield printable(f'{first.time}  site "{first.site}", run {first.run[:8]} by {first.by}')
        said = dict.fromkeys((entry.event, text) for entry in run for text in entry.details)
        yield from (printable(f"  {event:9}  {text}") for event, text in said)
        if run[-1].event not in ("finished", "refused"):
            yield f"  The run has not ended here. Its last round was {rounds}."
        yield ""
    if damaged := [number for number in read if isinstance(number, int)]:
        yield f"Damaged, and left out: line {quoted(damaged)}."
