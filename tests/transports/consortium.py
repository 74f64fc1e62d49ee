"""Real `fedps serve` and `fedps join` processes on 127.0.0.1, and a proxy that mistreats them."""

import http.client
import itertools
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
import tomllib
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from fedps.sites.member import Member
from fedps.sites.roster import read_key, read_terms
from fedps.sites.site_file import read_config
from fedps.transports.https import tls, wire
from fedps_experiments.cli import app, main

SITES = ("north", "east", "south")
PATIENCE = 120
# Forking a process that has imported everything saves seconds for each party.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        __name__,
        "fedps.apply.applying",
        "fedps.transports.https.joining",
        "fedps.transports.https.serving",
        "fedps.sites.server",
        "uvicorn.protocols.http.h11_impl",
        "httpcore",
    ]
)


def rows(seed, n=120):
    rng = np.random.default_rng(seed)
    age = rng.normal(50 + 3 * seed, 9, n).round()
    weight = np.where(rng.random(n) < 0.1, np.nan, rng.normal(75, 12, n).round(1))
    ward = rng.choice(["eye", "ear", "hip", "knee"][seed % 2 :], n)
    return pd.DataFrame({"age": age, "weight": weight, "ward": ward, "back": 1 * (age > 53)})


def _command(arguments, log, proxy, fatal_round):
    for key in [key for key in os.environ if key.lower().endswith("_proxy")]:
        del os.environ[key]
    if proxy:
        os.environ["HTTPS_PROXY"] = proxy
    with open(log, "w") as file:
        os.dup2(file.fileno(), 1), os.dup2(file.fileno(), 2)
    answer, rounds = Member.answer, itertools.count(1)

    def answer_and_perhaps_die(self, request):
        reply = answer(self, request)
        if next(rounds) == fatal_round:
            os.kill(os.getpid(), signal.SIGKILL)
        return reply

    Member.answer = answer_and_perhaps_die
    sys.argv[1:] = arguments
    main()


class Party:
    def __init__(self, log, *arguments, proxy=None, fatal_round=None):
        self.log = log
        log.write_text("")
        given = [str(each) for each in arguments], log, proxy, fatal_round
        self.process = PROCESSES.Process(target=_command, args=given, daemon=True)
        self.process.start()

    @property
    def output(self):
        return " ".join(self.log.read_text("utf-8").split())

    def says(self, pattern):
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            is_alive = self.process.is_alive()
            if found := re.search(pattern, self.output):
                return found
            assert is_alive, self.output
            time.sleep(0.01)
        raise TimeoutError(self.output)

    def status(self):
        self.process.join(PATIENCE)
        assert self.process.exitcode is not None and "Traceback" not in self.output, self.output
        return self.process.exitcode


class Consortium:
    """Everyone has run `fedps init`, and has the same recipe."""

    def __init__(self, folder, recipe, helpers=()):
        self.folder, self.parties, self.joiners = folder, [], (*SITES, *helpers)
        self.lines = {name: self.init(name) for name in ("server", *helpers)}
        for seed, name in enumerate(SITES):
            rows(seed).to_csv(folder / f"{name}.csv", index=False)
            self.lines[name] = self.init(name, "--data", folder / f"{name}.csv")
        self.recipe = self.write("recipe.toml", recipe)
        self._consent_to(tomllib.loads(recipe).get("privacy"))

    def _consent_to(self, privacy):
        """What a site must write in its own file before it takes part under this table."""
        for name in self.joiners if isinstance(privacy, dict) else ():
            text = self.site(name).read_text()
            if privacy.get("mechanism") == "dp":
                text = text.replace('"masking"', f'"dp"\nepsilon = {privacy["epsilon"]}')
            if privacy.get("threshold") == 2:
                text = "min_clients = 2\n" + text.replace("min_clients = 3\n", "")
            self.site(name).write_text(text)

    def init(self, name, *options, out=None):
        arguments = ["init", name, "--out", self.folder / (out or name), *options]
        result = CliRunner().invoke(app, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
        return re.search(r'^\S+ = "ed25519:.*\n', result.output, re.MULTILINE)[0]

    def write(self, file, recipe, **lines):
        (self.folder / file).write_text(
            f"{recipe}\n[roster]\n" + "".join((self.lines | lines).values())
        )
        return self.folder / file

    def site(self, name):
        return self.folder / name / "site.toml"

    def terms(self, name):
        return read_terms(self.recipe, read_config(self.site(name)))

    def start(self, name, *arguments, **options):
        log = self.folder / f"{name}-{len(self.parties)}.log"
        self.parties.append(Party(log, *arguments, "--site", self.site(name), **options))
        return self.parties[-1]

    def serve(self, *options, port=0):
        server = self.start("server", "serve", self.recipe, "--port", port, *options)
        self.url = server.says(r"Listening on (\S+)")[1]
        return server

    def join(self, name, *arguments, recipe=None, **options):
        return self.start(name, "join", self.url, recipe or self.recipe, *arguments, **options)

    def finish(self, server, **options):
        parties = [server, *(self.join(name, **options) for name in self.joiners)]
        assert [party.status() for party in parties] == [0] * len(parties), server.output
        return parties

    def fitted(self):
        return {(self.folder / n / "fitted.json").read_bytes() for n in ("server", *SITES)}

    def stop(self):
        for party in self.parties:
            party.process.kill()
            party.process.join()


class FaultyProxy(ThreadingHTTPServer):
    """It is lent the server's key, so that it can mistreat single requests inside TLS."""

    FAULTS = ("drop", "repeat", "cut request", "delay", "lose answer", "cut answer", "replay", None)
    daemon_threads = True

    def __init__(self, server_key):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        key = read_key(server_key)
        self.inner = tls.server_context(key)
        self.outer = tls.client_context(key.public_key().public_bytes_raw())
        self.url, self.done = f"http://127.0.0.1:{self.server_port}", Counter()
        self.faults, self.seen = itertools.cycle(self.FAULTS), {}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """Sites hang up on a proxy like this."""


class _Tunnel(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_CONNECT(self):
        assert self.path.startswith("127.0.0.1:")
        self.target = self.path
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.request = self.server.inner.wrap_socket(self.connection, server_side=True)
        self.setup()
        self.close_connection = False

    def forward(self, ticket, body, length, waits=True):
        server = http.client.HTTPSConnection(self.target, context=self.server.outer)
        try:
            server.request(
                "POST", wire.ROUTE, body, {wire.HEADER: ticket, "content-length": length}
            )
            return ((response := server.getresponse()).status, response.read()) if waits else None
        finally:
            server.close()

    def do_POST(self):
        length, seen = self.headers["content-length"], self.server.seen
        request = self.headers[wire.HEADER], self.rfile.read(int(length)), length
        # Each request suffers one fault, so that its next try gets through.
        fault = None if request in seen or length == "0" else next(self.server.faults)
        earlier, seen[request] = list(seen)[-4:], True
        self.server.done[fault] += 1
        self.close_connection = fault in ("drop", "cut request", "lose answer", "cut answer")
        if fault == "cut request":
            self.forward(request[0], request[1][:-3], length, waits=False)
        if fault in ("drop", "cut request"):
            return
        time.sleep(0.1 * (fault == "delay"))
        for extra in {"repeat": [request], "replay": earlier}.get(fault, ()):
            with suppress(OSError):
                self.forward(*extra, waits=False)
        status, answer = self.forward(*request)
        if fault != "lose answer":
            head = f"HTTP/1.1 {status} -\r\ncontent-length: {len(answer)}\r\n\r\n".encode()
            self.wfile.write(head + (answer[:-1] if fault == "cut answer" else answer))

    def finish(self):
        super().finish()
        self.request.close()

    def log_message(self, *_):
        pass
