"""A site that takes the recipe from the server. It is built anew for each message, as on Flower."""

import hashlib
import logging
import warnings
from pathlib import Path

import msgspec

from fedps.deploy.config import SiteConfig
from fedps.deploy.envelopes import SiteEnvelope
from fedps.deploy.sitting import Sitting, check_identifiers, check_seat, read_rows
from fedps.deploy.turns import logged
from fedps.protocol.ledger import printable
from fedps.protocol.messages import Body, Hello
from fedps.protocol.party import Participant, refusal
from fedps.protocol.requests import from_bytes, to_bytes
from privacy import ProtocolError, Refused

log = logging.getLogger("fedps")


class _Suspended(msgspec.Struct, frozen=True):
    """`source` is a digest of the file and the way to read it, which must last through a fit."""

    party: bytes
    mechanism: str
    source: bytes


def answer(
    config: SiteConfig, request: bytes, state: bytes, by: str = "the server"
) -> tuple[bytes, bytes]:
    """The reply for the server, and the state for the next message, which must stay at the site.

    It never raises. An error goes to the site's log, and the reply says only what may travel.
    """
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            with logged(config, request, by) as turn:
                reply, new_state, turn.party = _answer(config, turn.envelope, turn.body, state)
    except Exception as error:
        is_foreseen = isinstance(error, ValueError | RuntimeError | OSError)
        log.error("%s: %s", config.name, printable(str(error)), exc_info=not is_foreseen)
        return refusal(error), b""
    # Each round reads the file again, so the first and the last say all that there is.
    if not state or not new_state:
        for note in dict.fromkeys(str(warning.message) for warning in caught):
            log.warning("%s: %s", config.name, printable(note))
    return reply, new_state


def _answer(
    config: SiteConfig, envelope: SiteEnvelope, body: Body, state: bytes
) -> tuple[bytes, bytes, Participant]:
    if (recipe := envelope.recipe) is None or (task := envelope.task) == "score":
        raise ProtocolError("the message is for a site that has its own copy of the recipe")
    if isinstance(body, Hello):
        before, settings = None, body.mechanism
    elif state:
        before = from_bytes(state, _Suspended)
        settings = before.mechanism
    else:
        raise ProtocolError("a message came from a fit that this site is not in")
    mechanism = config.policy().choose(config.name, settings)
    check_seat(config, mechanism, body.quorum if isinstance(body, Hello) else config.min_clients)
    source = _digest(config, envelope)
    if before is not None and before.source != source:
        raise Refused("its file, or the way to read it, changed during the fit")
    site = None if config.data is None else read_rows(config, recipe, mechanism, task)
    if site is not None and before is None:
        check_identifiers(config, site, recipe, mechanism, task)
    sitting = Sitting(config, recipe, task, site)
    reply = sitting.handle(envelope.message, envelope.types, before.party if before else b"")
    if sitting.has_ended:
        return reply, b"", sitting.party
    return reply, to_bytes(_Suspended(sitting.party.suspend(), settings, source)), sitting.party


def _digest(config: SiteConfig, envelope: SiteEnvelope) -> bytes:
    if config.data is None:
        return b""
    with Path(config.data).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(to_bytes([config.reading, config.rules, envelope.recipe, envelope.task]))
    return digest.digest()
