"""A site that takes the recipe from the server. It is built anew for each message, as on Flower."""

import hashlib
import logging
import warnings
from functools import partial
from pathlib import Path

import msgspec

from fedps.apply.fitted import ledger_path
from fedps.protocol.messages import Hello
from fedps.protocol.party import refusal
from fedps.protocol.requests import from_bytes, to_bytes
from fedps.protocol.schema import printable
from fedps.recipes.data import SiteData
from fedps.session.client import Client
from fedps.sites.audit_log import Exchange, logged
from fedps.sites.checks import Approval, check_records
from fedps.sites.envelopes import SiteEnvelope
from fedps.sites.ledger import verdict_of, write_ledger
from fedps.sites.records import open_records, read_records
from fedps.sites.site_file import SiteConfig
from fedps.sites.site_session import SiteSession, check_seat, policy_for, read_rows
from privacy import Mechanism, ProtocolError, Refused, Session

log = logging.getLogger("fedps")

_APPROVALS = "fedps/used-approvals/1/"
_HOW_TO_ACCEPT = (
    'On Flower, put accept_change = "DATE AND REASON" at the top of its site file in place of that '
    "option. Each text approves one run."
)


class _Suspended(msgspec.Struct, frozen=True):
    """`source` is a digest of the file and the way to read it, which must last through a fit."""

    party: bytes
    mechanism: str
    source: bytes
    approval: Approval


def answer(
    config: SiteConfig, request: bytes, state: bytes, by: str = "the server"
) -> tuple[bytes, bytes]:
    """The reply for the server, and the state for the next message, which must stay at the site.

    It never raises. An error goes to the site's log, and the reply says only what may travel.
    """
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            with logged(config, request, by) as exchange:
                reply, new_state, mechanism = _answer(config, exchange, state)
            if not new_state:
                _conclude(config, exchange, mechanism)
    except Exception as error:
        is_foreseen = isinstance(error, ValueError | RuntimeError | OSError)
        log.error("%s: %s", config.name, printable(str(error)), exc_info=not is_foreseen)
        return refusal(error), b""
    # Each round reads the file again, so the first and the last say all that there is.
    if not state or not new_state:
        for note in dict.fromkeys(str(warning.message) for warning in caught):
            _say(config, note)
    return reply, new_state


def _say(config: SiteConfig, line: str) -> None:
    log.warning("%s: %s", config.name, printable(line))


def _answer(config: SiteConfig, exchange: Exchange, state: bytes) -> tuple[bytes, bytes, Mechanism]:
    envelope, body = exchange.envelope, exchange.body
    recipe, task = envelope.recipe, envelope.task
    if recipe is None or task == "score":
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
    approval = Approval() if before is None else before.approval
    if site is not None and isinstance(body, Hello):
        approval = _approval_for(body, config, site, mechanism)
        exchange.accepted = approval.gives_away
    policy = approval.granted(policy_for(config, recipe, site))
    site_session = SiteSession(config, recipe, task, site, policy, partial(_say, config))
    exchange.party = site_session.party
    reply = site_session.handle(envelope.message, envelope.types, before.party if before else b"")
    if site_session.has_ended:
        return reply, b"", mechanism
    suspended = _Suspended(site_session.party.suspend(), settings, source, approval)
    return reply, to_bytes(suspended), mechanism


def _approval_for(
    hello: Hello, config: SiteConfig, site: SiteData, mechanism: Mechanism
) -> Approval:
    session = Session(b"", hello.clients, hello.quorum)
    policy = config.policy(site.rules)
    check = partial(check_records, config, site, policy, session, mechanism.noisy)
    approval = check(accepts=True)
    used = read_records(Path(config.records))
    if config.accept_change and _APPROVALS + config.accept_change not in used:
        _use_approval(config)
        for line in approval.gives_away:
            _say(config, f"You have approved {line}.")
    elif approval.gives_away:
        try:
            check(accepts=False)
        except Refused as error:
            raise Refused(f"{error} {_HOW_TO_ACCEPT}") from None
        return Approval()
    return approval


def _use_approval(config: SiteConfig) -> None:
    """The next run uses it up, needed or not, so that none lies in wait for a later change."""
    with open_records(Path(config.records)) as records:
        key = f"{_APPROVALS}{config.accept_change}"
        if key in records:
            raise Refused("another run has just used its accept_change. Write a new text there.")
        records[key] = b""


def _conclude(config: SiteConfig, exchange: Exchange, mechanism: Mechanism) -> None:
    assert isinstance(exchange.party, Client)
    result = config.report if exchange.envelope.task == "describe" else config.fitted
    write_ledger(
        ledger_path(result), config, verdict_of(exchange.party, mechanism), [exchange.session]
    )


def _digest(config: SiteConfig, envelope: SiteEnvelope) -> bytes:
    if config.data is None:
        return b""
    with Path(config.data).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(to_bytes([config.reading, config.rules, envelope.recipe, envelope.task]))
    return digest.digest()
