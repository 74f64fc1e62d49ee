"""A site's audit log: what it was asked, by whom, what it refused and what it disclosed.

Each line is one JSON object. The site only ever appends, and does so before its reply leaves.
"""

import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal

import msgspec

from fedps.apply.summary import named_values
from fedps.protocol.messages import Body, Hello, decode
from fedps.protocol.party import Participant
from fedps.protocol.requests import from_bytes
from fedps.protocol.schema import printable, quoted
from fedps.recipes.recipe import Recipe
from fedps.session.client import Client
from fedps.sites.envelopes import SiteEnvelope
from fedps.sites.site_file import SiteConfig

FORMAT = "fedps-site-log"
VERSION = 1
MAX_LOG_BYTES = 2**30

Event = Literal["asked", "accepted", "disclosed", "refused", "finished"]


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """`by` names who asked, and `run` is the session. `details` depend on the `event`."""

    format: str = FORMAT
    version: int = VERSION
    time: str = msgspec.field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    site: str
    by: str
    run: str
    round: int
    event: Event
    details: tuple[str, ...] = ()


@dataclass
class Exchange:
    """One message and its reply.

    Whoever answers it sets `party`, and `accepted` if an approval was used.
    """

    envelope: SiteEnvelope
    body: Body
    round: int
    session: str
    party: Participant | None = None
    accepted: Sequence[str] = ()


@contextmanager
def logged(
    config: SiteConfig, request: bytes, by: str, own: Recipe | None = None
) -> Iterator[Exchange]:
    """`own` is the site's copy of the recipe, if it has one."""
    entry = partial(Entry, site=config.name, by=by, run="", round=0)
    entries: list[Entry] = []
    try:
        envelope = from_bytes(request, SiteEnvelope)
        message = decode(envelope.message)
        entry = partial(entry, run=message.session.hex(), round=message.round)
        if isinstance(message.body, Hello):
            details = _asked(message.body, envelope.task, own or envelope.recipe or Recipe())
            entries.append(entry(event="asked", details=details))
        exchange = Exchange(envelope, message.body, message.round, message.session.hex())
        yield exchange
        said = [entry(event=event, details=details) for event, details in _events(exchange)]
        _append(config.log_path, entries + said)
    except Exception as error:
        with suppress(OSError):
            refused = entry(event="refused", details=(f"{error!s:.2000}",))
            _append(config.log_path, [*entries, refused])
        raise


def log_refusal(config: SiteConfig, error: Exception) -> None:
    """For a run that the site refused before it connected."""
    details = (f"{error!s:.2000}",)
    run = secrets.token_hex(16)
    entry = Entry(
        site=config.name, by="its own recipe", run=run, round=0, event="refused", details=details
    )
    with suppress(OSError):
        _append(config.log_path, [entry])


def _asked(hello: Hello, task: str, recipe: Recipe) -> tuple[str, ...]:
    steps = ", ".join(str(step.get("use")) for step in recipe.steps) or "the default steps"
    what = "its table" if task == "describe" else steps
    clients = quoted(hello.clients, most=30)
    return f"to {task} {what:.2000}", f"with {clients:.2000}", f"under {hello.mechanism:.2000}"


def _events(exchange: Exchange) -> Iterator[tuple[Event, tuple[str, ...]]]:
    party = exchange.party
    if not isinstance(party, Client):
        return
    if exchange.accepted:
        yield "accepted", tuple(exchange.accepted)
    if party.disclosed:
        yield "disclosed", tuple(dict.fromkeys(party.disclosed))
    if party.fitted is None:
        return
    if exchange.envelope.task == "fit":
        yield "finished", ("it has the fitted file", *named_values(party.fitted))
    elif exchange.envelope.task == "score":
        yield "finished", ("it has the score",)
    else:
        yield "finished", ("it has the report",)


def _append(path: Path, entries: list[Entry]) -> None:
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
        first = run[0]
        yield printable(f'{first.time}  site "{first.site}", run {first.run[:8]} by {first.by}')
        said = dict.fromkeys((entry.event, text) for entry in run for text in entry.details)
        yield from (printable(f"  {event:9}  {text}") for event, text in said)
        if run[-1].event not in ("finished", "refused"):
            last_round = max(entry.round for entry in run)
            yield f"  The run has not ended here. Its last round was {last_round}."
        yield ""
    if damaged := [number for number in read if isinstance(number, int)]:
        yield f"Damaged, and left out: line {quoted(damaged)}."
