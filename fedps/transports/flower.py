"""Fit a recipe across real sites, over Flower's Message API.

Public: `fit` and `describe` for a ServerApp; `serve` and `transformed_rows` for a ClientApp.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from pathlib import Path
from typing import TypeVar

import pandas as pd
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fedps.apply.fitted import Result
from fedps.apply.reading_back import read_transformed
from fedps.describing.description import Description
from fedps.protocol.schema import printable, quoted
from fedps.recipes.recipe import read_recipe
from fedps.sites.node import answer
from fedps.sites.server import describe_sites, fit_sites
from fedps.sites.site_file import SiteConfig, read_config
from privacy import ClientLost, ProtocolError

__all__ = ["Result", "describe", "fit", "serve", "transformed_rows"]

T = TypeVar("T")

_ACTION = "fedps"
_POLL_SECONDS = 0.25
_POLLS_PER_SECOND = 40

log = logging.getLogger("fedps")
# Flower streams this one to whoever started the run, so only the server writes to it.
run_log = logging.getLogger("flwr")


def fit(
    grid: Grid, recipe: str | os.PathLike[str], sites: Sequence[str], *, timeout: float = 300.0
) -> Result:
    """Fit the recipe file over the named sites. Each ends with the fitted file and its own rows.

    Parameters
    ----------
    grid : flwr.serverapp.Grid
        The grid that the ServerApp was given.
    recipe : str or path
        The recipe's TOML file. Its `[clients]`, `[roster]` and `[score]` tables are ignored.
    sites : sequence of str
        The names in the sites' own files, without helpers such as the key holder.
    timeout : float, default 300
        Seconds to wait for each round. The first includes the wait for nodes to connect.

    Returns
    -------
    Result
        The fitted estimator and its ledger.

    Raises
    ------
    ValueError
        If an argument or the recipe is wrong, or a site refuses or cannot answer.
    BudgetExceeded
        If a site has too little privacy budget left.
    ClientLost
        If a site that the fit needs does not answer in time.
    ConnectionError
        If the SuperLink does not take a message, in time or at its size.

    Notes
    -----
    Flower does not tell a site who started a run, so the site's log has the run's number.

    Flower polls, and starts a new process for every message, so the site reads its file in each
    round. `FLWR_SUPEREXEC_TASK_POLL_INTERVAL=0.25` at each SuperNode shortens one of the waits.

    A site is lost if its SuperNode restarts during the fit. No site writes a result before the
    last round. If one is lost in that round, the others hold complete files. This still raises,
    unless a `threshold` is set: the ledger then says who missed the result. With a `threshold`, a
    site learns the cohort from the message after the first total, so a fit that fails on that
    total records none.

    The ledger's bytes leave out Flower's own framing, polling and TLS. Each message to a site also
    carries the recipe and the column types, so `bytes_down` is larger than in a simulation.
    """
    return _over_flower(fit_sites, grid, recipe, sites, timeout)


def describe(
    grid: Grid, recipe: str | os.PathLike[str], sites: Sequence[str], *, timeout: float = 300.0
) -> Description:
    """Describe the sites' pooled table. Each site writes a report with its own notes.

    Parameters
    ----------
    grid, recipe, sites, timeout
        As for `fit`, whose errors it raises too. The recipe's `[describe]` table may name `by`.

    Returns
    -------
    Description
        The pooled figures, without notes.
    """
    return _over_flower(describe_sites, grid, recipe, sites, timeout)


def _over_flower(
    run: Callable[..., T],
    grid: Grid,
    recipe: str | os.PathLike[str],
    sites: Sequence[str],
    timeout: float,
) -> T:
    if not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
    pipe = _Pipe(grid, timeout)
    try:
        return run(read_recipe(recipe), sites, pipe)
    except Exception as error:
        if hasattr(error, "ledger"):
            run_log.warning("%s", error.ledger)
        if isinstance(error, ClientLost):
            cause = pipe.undelivered(error.clients)
            if cause:
                raise ClientLost(error.clients, cause) from None
        raise


def serve(app: ClientApp) -> None:
    """Make a ClientApp answer `fit`, as the site whose file the node config names under `site`.

    It returns nothing, and its handler never raises: errors go to the site's own log.

    Parameters
    ----------
    app : flwr.clientapp.ClientApp
        The app, which gains a handler for the query "fedps".
    """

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
    """This site's rows from its latest fit, with the target last.

    Parameters
    ----------
    context : flwr.app.Context
        The context that the ClientApp was given.

    Returns
    -------
    pandas.DataFrame
        Features are float64 or text. A text target becomes numbers if that merges no labels and
        loses no digits, unless the read option `text` lists it.

    Raises
    ------
    ValueError
        If there are no rows to read. Only the site's log has the cause, since Flower sends an
        exception's text to the server.
    """
    try:
        config = _config(context)
        return read_transformed(Path(config.transformed), Path(config.fitted))
    except Exception as error:
        log.error("no transformed rows: %s", printable(str(error)))
    raise ValueError("this site has no transformed rows; see its own log")


def _config(context: Context) -> SiteConfig:
    if "site" not in context.node_config:
        raise ValueError("start the SuperNode with --node-config \"site='/path/to/site.toml'\"")
    return read_config(str(context.node_config["site"]))


def _reply(message: Message, context: Context) -> dict[str, str | bytes]:
    config = _config(context)
    request = message.content.config_records[_ACTION]
    invited, payload = request["to"], request["payload"]
    if not isinstance(invited, list) or not isinstance(payload, bytes):
        raise ProtocolError("the message is damaged")
    if config.name not in invited:
        return {"name": config.name}
    # The context stays in the SuperNode, which is where the session's keys belong.
    kept = context.state.config_records.get(_ACTION, ConfigRecord()).get("state")
    by = f"whoever started Flower run {context.run_id}"
    reply, state = answer(config, payload, kept if isinstance(kept, bytes) else b"", by)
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
        self._rejected: set[int] = set()
        self._is_open = False

    def __call__(self, messages: Mapping[str, bytes]) -> dict[str, bytes]:
        is_over = threading.Event()
        try:
            replies = self._exchange(messages, is_over)
        finally:
            is_over.set()
        self._is_open = True
        run_log.info("FedPS round: %d of %d parties answered", len(replies), len(messages))
        return replies

    def undelivered(self, sites: Sequence[str]) -> str:
        """Why these sites are silent, if the SuperLink turned their messages down."""
        nodes = {self._nodes[name] for name in sites if name in self._nodes}
        if len(nodes) < len(sites):
            # A site that has never answered may be any node that has no name.
            nodes |= self._rejected - set(self._nodes.values())
        rejected = sorted(nodes & self._rejected)
        return self._rejection(*rejected) if rejected else ""

    def _exchange(
        self, messages: Mapping[str, bytes], is_over: threading.Event
    ) -> dict[str, bytes]:
        deadline = time.monotonic() + self._timeout
        # Many sites must not flood the SuperLink, nor a slow poll use up their time.
        pause = min(max(_POLL_SECONDS, len(messages) / _POLLS_PER_SECOND), self._timeout / 20)
        pending: dict[Future[Message | None], int] = {}
        greeted: set[int] = set()
        replies: dict[str, bytes] = {}

        def send(node: int, to: list[str], payload: bytes) -> None:
            if message_id := self._push(node, to, payload):
                pending[_in_background(partial(self._pull, message_id, pause, is_over))] = node

        def is_waiting() -> bool:
            if self._is_open:
                return bool(pending)
            # A node may yet connect, and be one of the sites.
            return len(replies) < len(messages)

        if self._is_open:
            for name, payload in messages.items():
                send(self._nodes[name], [name], payload)
        while is_waiting():
            if not self._is_open:
                for node in set(self._in_time(self._grid.get_node_ids)) - greeted:
                    send(node, list(messages), next(iter(messages.values())))
                    greeted.add(node)
            left = max(0, deadline - time.monotonic())
            if not pending:
                time.sleep(min(_POLL_SECONDS, left))
            for pull in wait(pending, min(_POLL_SECONDS, left), FIRST_COMPLETED).done:
                node = pending.pop(pull)
                reply = pull.result()
                if reply is not None:
                    replies |= self._read(node, reply, messages)
            if not left:
                break
        return replies

    def _push(self, node: int, to: list[str], payload: bytes) -> str | None:
        """The message's id, if the SuperLink took it.

        Messages go one by one, since Flower drops a whole batch that is too large, and its
        simulation does not say which of a batch it has dropped.
        """
        content = _content(to=to, payload=payload)
        message = Message(content, node, f"query.{_ACTION}", ttl=self._timeout)
        ids = list(self._in_time(partial(self._grid.push_messages, [message])))
        if not ids:
            # Going on would shut a healthy site out of the cohort for good.
            raise ConnectionError(
                f"the SuperLink did not accept a message of {len(payload):,} bytes for "
                f"{self._who(node)}, most likely as too large; Flower's log has the reason. Raise "
                f"the size limit of any proxy before the SuperLink, or fit fewer columns at a time."
            )
        if not ids[0]:
            self._rejected.add(node)
            run_log.warning("%s", self._rejection(node))
        return ids[0]

    def _pull(self, message_id: str, pause: float, is_over: threading.Event) -> Message | None:
        """Poll for one reply, in a thread of its own.

        Once a reply is announced, Flower waits for minutes for the rest of it, whatever its time
        to live. That would hold up any other reply in the same call or thread until it expired.
        """
        while not is_over.is_set():
            for reply in self._grid.pull_messages([message_id]):
                if reply.metadata.reply_to_message_id == message_id:
                    return reply
            is_over.wait(pause)
        return None

    def _in_time(self, request: Callable[[], T]) -> T:
        # Flower retries without end while the SuperLink is out of reach.
        future = _in_background(request)
        if not wait([future], self._timeout).done:
            raise ConnectionError(
                f"the SuperLink did not accept a request within {self._timeout:g} seconds. Check "
                f"that it is running, or raise the timeout."
            )
        return future.result()

    def _rejection(self, *nodes: int) -> str:
        return (
            f"the SuperLink did not accept the message for {', '.join(map(self._who, nodes))}. It "
            f"does so once a node is unregistered or out of the federation, or the run has ended; "
            f"see the SuperLink's log"
        )

    def _name(self, node: int) -> str | None:
        return next((name for name, known in self._nodes.items() if known == node), None)

    def _who(self, node: int) -> str:
        name = self._name(node)
        return f"node {node}" if name is None else f'site "{name}"'

    def _read(self, node: int, reply: Message, expected: Mapping[str, bytes]) -> dict[str, bytes]:
        known, who = self._name(node), self._who(node)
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


def _in_background(task: Callable[[], T]) -> Future[T]:
    """Run a call that may never return. An executor's thread would keep the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
