"""Fit a recipe across real sites, with Flower's Message API as a pipe for the protocol's bytes.

Public: `fit` for a ServerApp; `serve` and `transformed_rows` for a ClientApp.
"""

import logging
import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fedps.csvfiles.cells import is_parquet
from fedps.protocol.ledger import printable
from fedps.protocol.schema import quoted
from fedps.sites.config import SiteConfig, read_config
from fedps.sites.fitted import Result
from fedps.sites.node import answer
from fedps.sites.recipes import read_recipe
from fedps.sites.server import fit_sites
from privacy import ProtocolError

__all__ = ["Result", "fit", "serve", "transformed_rows"]

_ACTION = "fedps"
_POLL_SECONDS = 0.25

log = logging.getLogger("fedps")
# Flower streams this one to whoever started the run, so only the server writes to it.
run_log = logging.getLogger("flwr")


def fit(
    grid: Grid, recipe: str | os.PathLike[str], sites: Sequence[str], *, timeout: float = 300.0
) -> Result:
    """Fit the recipe file over the named sites. Each ends with the fitted file and its own rows.

    A site that does not answer a round within `timeout` seconds raises `ClientLost`, and one
    that refuses raises `ValueError` or `BudgetExceeded`.
    """
    if not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
    return fit_sites(read_recipe(recipe), sites, _Pipe(grid, timeout))


def serve(app: ClientApp) -> None:
    """Make a ClientApp answer `fit`, as the site whose file the node config names under `site`."""

    @app.query(_ACTION)
    def handle(message: Message, context: Context) -> Message:
        # Flower sends an exception's text to the server, so none may get out of here.
        try:
            fields = _reply(message, context)
        except Exception as error:
            log.error("this node cannot take part: %s", printable(str(error)))
            fields = {}
        return Message(_content(**fields), reply_to=message)


def transformed_rows(context: Context) -> pd.DataFrame:
    """This site's rows from its latest fit, with the target last."""
    try:
        path = Path(_config(context).transformed)
        if is_parquet(path):
            return pd.read_parquet(path)
        return pd.read_csv(
            path, keep_default_na=False, na_values=[""], float_precision="round_trip"
        )
    except (ValueError, OSError) as error:
        log.error("no transformed rows: %s", printable(str(error)))
    raise ValueError("this site has no transformed rows; see its own log")


def _config(context: Context) -> SiteConfig:
    if "site" not in context.node_config:
        raise ValueError("start the SuperNode with --node-config \"site='/path/to/site.toml'\"")
    return read_config(str(context.node_config["site"]))


def _reply(message: Message, context: Context) -> dict[str, str | bytes]:
    config, request = _config(context), message.content.config_records[_ACTION]
    invited, payload = request["to"], request["payload"]
    if not isinstance(invited, list) or not isinstance(payload, bytes):
        raise ProtocolError("the message is damaged")
    if config.name not in invited:
        return {"name": config.name}
    # The context stays in the SuperNode, which is where the session's keys belong.
    kept = context.state.config_records.get(_ACTION, ConfigRecord()).get("state")
    reply, state = answer(config, payload, kept if isinstance(kept, bytes) else b"")
    context.state[_ACTION] = ConfigRecord({"state": state})
    return {"name": config.name, "payload": reply}


def _content(**fields: str | bytes | list[str]) -> RecordDict:
    return RecordDict({_ACTION: ConfigRecord(dict(fields))})


class _Pipe:
    """Carries one fit. The opening message is the same for all, so it goes to every node, and the
    replies tell which node is which site without a round of their own.
    """

    def __init__(self, grid: Grid, timeout: float) -> None:
        self._grid, self._timeout = grid, timeout
        self._nodes: dict[str, int] = {}
        self._is_open = False

    def __call__(self, messages: Mapping[str, bytes]) -> dict[str, bytes]:
        deadline = time.monotonic() + self._timeout
        pending: dict[str, int] = {}
        greeted: set[int] = set()
        replies: dict[str, bytes] = {}
        if self._is_open:
            pending = self._push({self._nodes[n]: ([n], data) for n, data in messages.items()})
        while True:
            if not self._is_open and (new := set(self._grid.get_node_ids()) - greeted):
                opening = (list(messages), next(iter(messages.values())))
                pending |= self._push(dict.fromkeys(new, opening))
                greeted |= new
            for reply in self._grid.pull_messages(list(pending)) if pending else ():
                if (node := pending.pop(reply.metadata.reply_to_message_id, None)) is not None:
                    replies |= self._read(node, reply, messages)
            is_complete = not pending if self._is_open else len(replies) == len(messages)
            if is_complete or (left := deadline - time.monotonic()) <= 0:
                break
            time.sleep(min(_POLL_SECONDS, left))
        self._is_open = True
        run_log.info("FedPS round: %d of %d parties answered", len(replies), len(messages))
        return replies

    def _push(self, parcels: Mapping[int, tuple[list[str], bytes]]) -> dict[str, int]:
        """The node of each message that Flower took, by the message's id."""
        messages = [
            Message(_content(to=to, payload=data), node, f"query.{_ACTION}", ttl=self._timeout)
            for node, (to, data) in parcels.items()
        ]
        ids = self._grid.push_messages(messages)
        return {id_: node for id_, node in zip(ids, parcels, strict=False) if id_}

    def _read(self, node: int, reply: Message, expected: Mapping[str, bytes]) -> dict[str, bytes]:
        known = next((name for name, known in self._nodes.items() if known == node), None)
        who = f"node {node}" if known is None else f'site "{known}"'
        if reply.has_error():
            run_log.warning("%s failed: %s", who, printable(f"{reply.error.reason!s:.300}"))
            return {}
        fields = reply.content.config_records.get(_ACTION, ConfigRecord())
        name, payload = fields.get("name"), fields.get("payload")
        if not isinstance(name, str):
            run_log.warning("%s cannot read its site file; see its own log", who)
            return {}
        if name not in expected or not isinstance(payload, bytes) or known not in (None, name):
            run_log.warning("%s is %r, and not one of %s", who, name[:60], quoted(list(expected)))
            return {}
        if self._nodes.setdefault(name, node) != node:
            raise ProtocolError(f'two nodes say that they are "{name}". Stop or rename one.')
        return {name: payload}
