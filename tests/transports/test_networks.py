"""The HTTPS transport on slow links and behind proxies, and how a run is brought to an end."""

import base64
import os
import signal
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import httpx
import pandas as pd
import pytest

import fedps
from fedps.transports.https import joining, wire
from fedps.transports.https.joining import address_of, take_part
from fedps.transports.https.proxies import proxy_for
from fedps.transports.https.serving import listen, serving
from privacy.identity import fresh_credentials
from tests.transports.consortium import SITES, Consortium, rows

SCALE = 'target = "back"\n[read]\ndrop = ["ward", "weight"]\n[[steps]]\nuse = "StandardScaler"\n'
CREDENTIALS = fresh_credentials(["server", "north"])


@pytest.fixture(autouse=True)
def no_proxy_of_the_machines(monkeypatch):
    for key in [key for key in os.environ if key.lower().endswith("_proxy")]:
        monkeypatch.delenv(key)


class Proxy(socketserver.ThreadingTCPServer):
    """A tunnel to 127.0.0.1. `judge` gives its status, and `pace` a pause for each upload."""

    daemon_threads = True

    def __init__(self, judge=lambda request: "200 OK", pace=lambda piece: 0):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.judge, self.pace, self.requests = judge, pace, []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        request = self.request.recv(2**16).decode()
        self.server.requests.append(request)
        status = self.server.judge(request)
        self.request.sendall(f"HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n".encode())
        if status == "200 OK":
            port = int(request.split()[1].rpartition(":")[2])
            with socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(
                    target=self.carry, args=[server, self.request], daemon=True
                ).start()
                self.carry(self.request, server, self.server.pace)

    def carry(self, source, sink, pace=lambda piece: 0):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while piece := source.recv(1024):
                time.sleep(pace(piece))
                sink.sendall(piece)
            sink.shutdown(socket.SHUT_RDWR)


def terms(name):
    return SimpleNamespace(name=name, credentials=CREDENTIALS[name], digests={}, clients=[])


def join(port, answer=bytes, timeout=5, deadline=60, say=print):
    member = SimpleNamespace(answer=answer, has_results=False)
    address = address_of(f"https://127.0.0.1:{port}")
    take_part(address, terms("north"), member, 5, timeout, say, deadline)


@contextmanager
def run(answer=bytes, timeout=5, deadline=60, site_deadline=60):
    """A transport to one site, and that site's outcome."""
    with listen("127.0.0.1", 0) as listener, ThreadPoolExecutor() as pool:
        site = pool.submit(join, listener.getsockname()[1], answer, timeout, site_deadline)
        with serving(listener, terms("server"), 5, timeout, print, deadline) as transport:
            yield transport, site


def slowly(message):
    time.sleep(0.1)
    return message


@pytest.mark.slow
def test_a_reply_arrives_though_its_upload_outlasts_every_time_out(monkeypatch):
    monkeypatch.setattr(wire, "POLL_SECONDS", 0.2)
    reply = os.urandom(200_000)
    with Proxy(pace=lambda piece: len(piece) / 100_000) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        with run(lambda message: reply, timeout=1) as (transport, site):
            assert transport({"north": b"ask"}) == {"north": reply}
    site.result()


def test_a_site_that_answers_just_in_time_meets_the_deadline():
    cause = r'deadline of 0\.5 seconds. The slowest party was "north".*--deadline'
    with pytest.raises(TimeoutError, match=cause), run(slowly, deadline=0.5) as (transport, site):
        for _ in range(50):
            assert transport({"north": b"ask"})
    with pytest.raises(ConnectionAbortedError, match=cause):
        site.result()


def test_a_site_has_a_deadline_of_its_own(capsys):
    with run(slowly, site_deadline=0.3) as (transport, site):
        assert not all(transport({"north": b"ask"}) for _ in range(50))
    with pytest.raises(TimeoutError, match=r"this site's deadline of 0\.3 seconds"):
        site.result()
    assert '"north" has reached its own --deadline' in capsys.readouterr().out


def test_a_site_that_was_busy_while_the_server_ended_does_not_wait_for_its_time_out(monkeypatch):
    monkeypatch.setattr(joining, "_CLOSED_SECONDS", 0.1)
    monkeypatch.setattr("fedps.transports.https.mailboxes._LINGER_SECONDS", 0.01)
    has_ended = threading.Event()

    def answer(message):
        has_ended.wait(30)
        return message

    with ThreadPoolExecutor() as pool:
        with listen("127.0.0.1", 0) as listener, pytest.raises(TimeoutError):
            site = pool.submit(join, listener.getsockname()[1], answer, 30)
            with serving(listener, terms("server"), 5, 5, print, 0.5) as transport:
                transport({"north": b"ask"})
        has_ended.set()
        with pytest.raises(ConnectionError, match="has stopped, and the run with it"):
            site.result()


def passes_a_message():
    with run() as (transport, site):
        replies = transport({"north": b"ask"})
    site.result()
    return replies == {"north": b"ask"}


def test_a_proxy_that_wants_a_password_is_named_at_once_and_then_takes_it(monkeypatch):
    token = base64.b64encode(b"user:secret").decode()
    with Proxy(lambda request: "200 OK" if token in request else "407 Log in") as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        with pytest.raises(ConnectionError, match=r"407 Log in.*USER:PASSWORD@"):
            join(proxy.server_address[1])
        assert len(proxy.requests) == 1
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", "//user:secret@"))
        assert passes_a_message()


def test_a_proxy_that_allows_only_port_443_is_named_with_the_ways_out(monkeypatch):
    with Proxy(lambda request: "403 Forbidden") as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        with pytest.raises(ConnectionError, match=r"403 Forbidden.*serve --port 443.*NO_PROXY"):
            join(proxy.server_address[1])
        monkeypatch.setenv("NO_PROXY", "[::1],fd00::/8,::1,127.0.0.1")
        assert passes_a_message() and len(proxy.requests) == 1


def test_a_proxy_that_cannot_reach_the_server_yet_is_asked_again(monkeypatch):
    statuses = iter(["503 Service Unavailable"] * 2)
    with Proxy(lambda request: next(statuses, "200 OK")) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        assert passes_a_message() and len(proxy.requests) >= 3


@pytest.mark.parametrize(
    ("entry", "covered", "other"),
    [
        ("::1", "[::1]:8443", "[::2]:8443"),
        ("[::1]", "[0::1]", "127.0.0.1"),
        ("[::1]:8443", "[::1]:8443", "[::1]"),
        ("fd00::/8", "[fd12::5]", "[fe80::5]"),
        ("10.0.0.0/8", "10.1.2.3:8443", "110.1.2.3"),
        (".example.org", "a.example.org", "anexample.org"),
        ("Example.org:443", "example.org", "example.org:8443"),
        ("https://example.org", "example.org", "example.com"),
    ],
)
def test_no_proxy_is_read_in_every_usual_form(monkeypatch, entry, covered, other):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", f"localhost, {entry}")
    assert proxy_for(httpx.URL(f"https://{covered}")) is None
    assert proxy_for(httpx.URL(f"https://{other}")) == "http://proxy.invalid:3128"


@pytest.fixture
def sites(tmp_path):
    yield (made := Consortium(tmp_path, SCALE))
    made.stop()


@pytest.mark.slow
@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM], ids=lambda sign: sign.name)
@pytest.mark.parametrize("stopped", ["server", "north"])
def test_when_one_party_is_stopped_all_end_and_say_why(sites, stopped, sign):
    """The time-out is longer than the test waits. One site is held, so that the run cannot end."""
    is_free = threading.Event()

    def hold(piece):
        if "round 1" in parties["server"].output:
            is_free.wait(60)
        return 0

    with Proxy(pace=hold) as proxy:
        parties = {"server": sites.serve()}
        for name in SITES:
            parties[name] = sites.join(name, proxy=proxy.url if name == "east" else None)
        parties["north"].says("round 1")
        os.kill(parties[stopped].process.pid, sign)
        parties["server"].says("was stopped")
        is_free.set()
        for name, party in parties.items():
            assert party.status() != 0 and "Task" not in party.output, party.output
            who = "server" if stopped == "server" else "site" if name == stopped else '"north"'
            assert f"{who} was stopped" in party.output


@pytest.mark.slow
def test_a_site_that_is_stopped_before_the_run_begins_may_join_again(sites):
    server, north = sites.serve(), sites.join("north")
    north.says("Joined so far")
    north.process.terminate()
    server.says("Waiting for it to join again")
    sites.finish(server)


@pytest.mark.slow
def test_a_fit_finishes_though_one_reply_takes_over_a_minute(sites):
    tunnels = []

    def throttle(piece):
        """The site's reply in round 2 crawls: each piece of it, up to 1 kB, takes 33 seconds."""
        if "round 2" in north.output and not tunnels:
            tunnels.append(len(proxy.requests))
            return 33
        if len(tunnels) == 1:
            time.sleep(33)
            tunnels.append(len(proxy.requests))
        return 0

    server = sites.serve()
    with Proxy(pace=throttle) as proxy:
        sites.joiners = SITES[1:]
        north = sites.join("north", proxy=proxy.url)
        sites.finish(server)
        assert north.status() == 0
    # So it was that upload which arrived, and not a second try.
    assert tunnels[0] == tunnels[1]
    mean = pd.concat([rows(seed) for seed in range(3)])["age"].mean()
    assert fedps.load(sites.folder / "north/fitted.json")[0].mean_ == pytest.approx([mean])
