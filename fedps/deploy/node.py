"""A deployed site. It is built anew for each message, from its files and its suspended state."""

import hashlib
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from fedps.core.files import replacing
from fedps.core.predictions import model_in
from fedps.csvfiles.tables import naming
from fedps.deploy.applying import applied, target_of
from fedps.deploy.config import SiteConfig
from fedps.deploy.data import SiteData, check_listed, read_site, refuse_identifiers
from fedps.deploy.envelopes import TYPES, SiteEnvelope
from fedps.deploy.fitted import Columns, columns_of, fitted_bytes
from fedps.deploy.noting import warn_of_differences
from fedps.deploy.output import appended, arrow_table, write_tables
from fedps.deploy.products import transformed
from fedps.deploy.records import open_records
from fedps.deploy.site_log import Entry, append
from fedps.deploy.summary import named_values
from fedps.describing import report
from fedps.describing.describer import Describer
from fedps.describing.description import notes_of
from fedps.describing.figures import Figures
from fedps.protocol.exposure import RARE
from fedps.protocol.ledger import printable
from fedps.protocol.messages import Body, Hello, decode
from fedps.protocol.party import Helper, Participant, refusal
from fedps.protocol.requests import from_bytes, to_bytes
from fedps.protocol.rules import Rules
from fedps.protocol.schema import quoted
from fedps.session.client import Client
from privacy import Mechanism, ProtocolError, Refused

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
    entry = partial(Entry, site=config.name, by=by, run="", round=0)
    entries: list[Entry] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            envelope = from_bytes(request, SiteEnvelope)
            message = decode(envelope.message)
            entry = partial(entry, run=message.session.hex(), round=message.round)
            if isinstance(message.body, Hello):
                entries.append(entry(event="asked", details=_asked(message.body, envelope)))
            reply, new_state, party = _answer(config, envelope, message.body, state)
        said = [entry(event=event, details=details) for event, details in _events(party)]
        append(config.log_path, entries + said)
    except Exception as error:
        is_foreseen = isinstance(error, ValueError | RuntimeError | OSError)
        log.error("%s: %s", config.name, printable(str(error)), exc_info=not is_foreseen)
        with suppress(OSError):
            append(
                config.log_path, [*entries, entry(event="refused", details=(f"{error!s:.2000}",))]
            )
        return refusal(error), b""
    # Each round reads the file again, so the first and the last say all that there is.
    if not state or not new_state:
        for note in dict.fromkeys(str(warning.message) for warning in caught):
            log.warning("%s: %s", config.name, printable(note))
    return reply, new_state


def _asked(hello: Hello, envelope: SiteEnvelope) -> tuple[str, ...]:
    steps = ", ".join(str(step.get("use")) for step in envelope.recipe.steps) or "the default steps"
    clients = quoted(hello.clients, most=30)
    task = "to describe its table" if envelope.describing else f"to fit {steps:.2000}"
    return task, f"with {clients:.2000}", f"under {hello.mechanism:.2000}"


def _events(party: Participant) -> Iterator[tuple[Any, tuple[str, ...]]]:
    if not isinstance(party, Client):
        return
    if party.disclosed:
        yield "disclosed", tuple(dict.fromkeys(party.disclosed))
    if isinstance(party.fitted, Describer):
        yield "finished", ("it has the report",)
    elif party.fitted is not None:
        yield "finished", ("it has the fitted file", *named_values(party.fitted))


def _answer(
    config: SiteConfig, envelope: SiteEnvelope, body: Body, state: bytes
) -> tuple[bytes, bytes, Participant]:
    policy = config.policy()
    if isinstance(body, Hello):
        before, settings = None, body.mechanism
    elif state:
        before = from_bytes(state, _Suspended)
        settings = before.mechanism
    else:
        raise ProtocolError("a message came from a fit that this site is not in")
    mechanism = policy.choose(config.name, settings)
    if isinstance(body, Hello) and body.quorum < config.min_clients:
        raise Refused(
            f"its policy needs sums over at least {config.min_clients} clients, not {body.quorum}"
        )
    if (config.data is None) != (config.name in mechanism.helpers):
        raise Refused("a client's site file must name its data, and a helper's must not")
    source = _digest(config, envelope)
    if before is not None and before.source != source:
        raise Refused("its file, or the way to read it, changed during the fit")
    site = None if config.data is None else _read(config, Path(config.data), envelope, mechanism)

    with open_records(Path(config.records)) as records:
        party: Participant
        if site is None:
            party = Helper(config.name, policy, records)
        else:
            X = site.features()
            X.attrs[TYPES] = site.types
            is_counted = envelope.describing and not mechanism.noisy
            if before is None and not (is_counted or policy.trusts_noise_of(mechanism)):
                refuse_identifiers(site, X, envelope.recipe, config.keep)
            party = Client(
                config.name, X, site.y, policy=config.policy(site.rules), records=records
            )
        if before is not None:
            party.resume(before.party)
        reply = party.handle(envelope.message)
    if site is not None and isinstance(party, Client) and party.fitted is not None:
        if isinstance(party.fitted, Describer) != envelope.describing:
            raise ProtocolError("the result is not of the kind that was announced")
        if envelope.describing:
            _report(config, site, party)
        else:
            _save(config, site, envelope, party)
        return reply, b"", party
    return reply, to_bytes(_Suspended(party.suspend(), settings, source)), party


def _digest(config: SiteConfig, envelope: SiteEnvelope) -> bytes:
    if config.data is None:
        return b""
    with Path(config.data).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(to_bytes([config.reading, config.rules, envelope.recipe, envelope.describing]))
    return digest.digest()


def _read(config: SiteConfig, path: Path, envelope: SiteEnvelope, mechanism: Mechanism) -> SiteData:
    for result in (config.fitted, config.transformed, config.report, config.records):
        if not Path(result).parent.is_dir():
            raise ValueError(f"cannot write {result}: its folder does not exist")
    config.check_imports(recipe := envelope.recipe)
    options = config.read_options(recipe)
    rules, describing = [config.policy().rules], envelope.describing
    if describing and not rules[0].min_count:
        # This stands in for the refusal of identifiers, so no recipe may lift it.
        rules.append(Rules(min_count=RARE))
    site = read_site(path, options, recipe, mechanism, envelope.spellings, True, rules, describing)
    check_listed(config.name, site, recipe, describing)
    return site


def _report(config: SiteConfig, site: SiteData, client: Client) -> None:
    """The pooled figures with this site's own notes, which go nowhere else."""
    figures = Figures.of(client.fitted.figures_)
    with _kept_at_home(config, site, "no report"):
        notes = notes_of(config.name, client.X, client.y, figures)
        page = report.page(report.body(figures, notes, ()))
        with replacing(config.report, like=site.path) as file:
            file.write_bytes(page.encode(errors="backslashreplace"))


@contextmanager
def _kept_at_home(config: SiteConfig, site: SiteData, what: str) -> Iterator[None]:
    """Under DP even the fact that the rows raised an error must not reach the server."""
    try:
        yield
    except Exception as error:
        if site.strict:
            raise
        log.error("%s: %s: %s", config.name, what, printable(str(error)))


def _save(config: SiteConfig, site: SiteData, envelope: SiteEnvelope, client: Client) -> None:
    types = site.types_given(envelope.types)
    columns = columns_of(client.fitted, types, envelope.recipe.target, site.options)
    with _kept_at_home(config, site, "no notes"):
        warn_of_differences(config.name, client.X, client.fitted, not site.strict)
    with replacing(config.fitted) as fitted_file:
        fitted_file.write_bytes(fitted_bytes(client.fitted, columns))
        if model_in(client.fitted) is not None:
            # A model gives no rows, and an earlier fit's must not pass for this one's.
            Path(config.transformed).unlink(missing_ok=True)
            return
        try:
            with replacing(config.transformed, like=site.path) as rows_file, naming(site.path):
                write_tables(_tables(site, columns, client), rows_file)
        except Exception as error:
            if site.strict:
                raise
            # An earlier fit's rows must not pass for this one's.
            Path(config.transformed).unlink(missing_ok=True)
            log.error("%s: no transformed rows: %s", config.name, printable(str(error)))


def _tables(site: SiteData, columns: Columns, client: Client) -> Any:
    if client.output is not None:
        return [appended(arrow_table(client.output, columns.types), target_of(site.cells, columns))]
    product = transformed(client.fitted, columns)
    return applied(client.fitted, product, columns, [site.cells], site.options, site.strict)
