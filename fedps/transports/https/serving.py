"""The server's end: it listens in a thread, while the run goes on in the caller's."""

import asyncio
import math
import socket
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Route

from fedps.session.coordinator import Transport, is_public, public_cause
from fedps.sites.roster import Terms
from fedps.transports.https import tls, wire
from fedps.transports.https.mailboxes import Mailboxes, Overdue
from privacy import ClientLost

T = TypeVar("T")


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        problem = f"cannot listen on {host}, port {port}: {error}"
        if isinstance(error, PermissionError):
            problem += ". A low port needs privileges: grant them, or forward it to a high one."
        raise ValueError(problem) from None
    # Connections inherit it. Without it, each round waits 40 ms for a delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def serving(
    listener: socket.socket,
    terms: Terms,
    wait: float,
    timeout: float,
    say: Callable[[str], None],
    deadline: float = wire.DEADLINE_SECONDS,
) -> Iterator[Transport]:
    """A transport to the parties that join within `wait`. They hear how the block has ended.

    `timeout` is for a party's silence in one round, and `deadline` for all rounds together.
    """
    mailboxes = Mailboxes(terms, timeout, deadline, say)
    config = uvicorn.Config(
        Starlette(routes=[Route(wire.ROUTE, mailboxes.handle, methods=["POST"])]),
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="critical",
        proxy_headers=False,
        server_header=False,
        # On a slow link, even the head of the next request can take long.
        timeout_keep_alive=math.ceil(max(60, timeout)),
        timeout_graceful_shutdown=1,
    )
    config.load()
    config.ssl = tls.server_context(terms.credentials.key)
    server = uvicorn.Server(config)
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()

    def run() -> None:
        # Closing the runner cancels whatever an interrupted call has left waiting.
        with runner:
            runner.run(server.serve([listener]))

    thread = threading.Thread(target=run, daemon=True)

    def call(coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    def transport(messages: Mapping[str, bytes]) -> Mapping[str, bytes]:
        return call(mailboxes.exchange(messages))

    thread.start()
    failure = ""
    try:
        call(mailboxes.gather(wait))
        yield transport
    except (KeyboardInterrupt, SystemExit):
        failure = "the server was stopped"
        say("The server was stopped. Telling the sites.")
        raise
    except BaseException as error:
        if isinstance(error, ClientLost):
            causes = [cause for cause in map(mailboxes.cause, error.clients) if cause]
            if causes:
                error.reason += f" ({'; '.join(causes[:3])})"
        if isinstance(error, Overdue):
            failure = str(error)
        elif is_public(error):
            failure = public_cause(error)
        else:
            failure = "the server's own output has the cause"
        raise
    finally:
        call(mailboxes.end(failure))
        server.should_exit = True
        thread.join()
