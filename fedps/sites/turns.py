"""What a site enters in its log for each message, before its reply leaves."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from fedps.apply.summary import named_values
from fedps.protocol.messages import Body, Hello, decode
from fedps.protocol.party import Participant
from fedps.protocol.requests import from_bytes
from fedps.protocol.schema import quoted
from fedps.recipes.recipe import Recipe
from fedps.session.client import Client
from fedps.sites.audit_log import Entry, append
from fedps.sites.envelopes import SiteEnvelope
from fedps.sites.site_file import SiteConfig


@dataclass
class Turn:
    """One message. Whoever answers it sets `party`, and `accepted` if an approval was used."""

    envelope: SiteEnvelope
    body: Body
    round: int
    session: str
    party: Participant | None = None
    accepted: Sequence[str] = ()


@contextmanager
def logged(
    config: SiteConfig, request: bytes, by: str, own: Recipe | None = None
) -> Iterator[Turn]:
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
        yield (turn := Turn(envelope, message.body, message.round, message.session.hex()))
        said = [entry(event=event, details=details) for event, details in _events(turn)]
        append(config.log_path, entries + said)
    except Exception as error:
        with suppress(OSError):
            refused = entry(event="refused", details=(f"{error!s:.2000}",))
            append(config.log_path, [*entries, refused])
        raise


def log_refusal(config: SiteConfig, error: Exception) -> None:
    """For a run that the site refused before it connected."""
    details = (f"{error!s:.2000}",)
    run = secrets.token_hex(16)
    entry = Entry(
        site=config.name, by="its own recipe", run=run, round=0, event="refused", details=details
    )
    with suppress(OSError):
        append(config.log_path, [entry])


def _asked(hello: Hello, task: str, recipe: Recipe) -> tuple[str, ...]:
    steps = ", ".join(str(step.get("use")) for step in recipe.steps) or "the default steps"
    what = "its table" if task == "describe" else steps
    clients = quoted(hello.clients, most=30)
    return f"to {task} {what:.2000}", f"with {clients:.2000}", f"under {hello.mechanism:.2000}"


def _events(turn: Turn) -> Iterator[tuple[Any, tuple[str, ...]]]:
    if not isinstance(party := turn.party, Client):
        return
    if turn.accepted:
        yield "accepted", tuple(turn.accepted)
    if party.disclosed:
        yield "disclosed", tuple(dict.fromkeys(party.disclosed))
    if party.fitted is None:
        return
    if turn.envelope.task == "fit":
        yield "finished", ("it has the fitted file", *named_values(party.fitted))
    else:
        is_score = turn.envelope.task == "score"
        yield "finished", ("it has the score" if is_score else "it has the report",)
