"""A stand-in for Flower's Grid, which sends nothing anywhere. Importing it skips without Flower."""

import os
import threading
import time
from copy import deepcopy
from types import SimpleNamespace

import pytest

from examples.flower.loopback import OFFLINE

# Flower reads these as it is imported.
os.environ.update(OFFLINE)
pytest.importorskip("flwr")

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.supercore.task_identity import TaskIdentity

from fedps.transports import flower


def act_as_a_server_app(monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
    monkeypatch.setattr(flower, "_POLL_SECONDS", 0.01)


class Grid:
    """Behaves as Flower 1.42's HttpGrid and SuperLink do. A fault is keyed by (site, round).

    stalled: the reply is announced and the rest never comes, so the whole pull waits.
    rejected: the SuperLink does not store the message, and its id is empty.
    too large: the request gets HTTP status 413, and no ids come back.
    unreachable: the push is retried without end.
    """

    def __init__(self, site_files, app=None):
        self.faults, self.released, self.gave_up = {}, threading.Event(), False
        self.down, self.up = dict.fromkeys(site_files, 0), dict.fromkeys(site_files, 0)
        self._rounds, self._stored = dict.fromkeys(site_files, 0), {}
        self._app, self._site_lock = app or ClientApp(), threading.Lock()
        if app is None:
            flower.serve(self._app)
        self.nodes = dict(enumerate(site_files, 11))
        self._contexts = {
            name: Context(1, node, {"site": str(site_files[name])}, RecordDict(), {})
            for node, name in self.nodes.items()
        }
        self.run, self.received = SimpleNamespace(run_id=1), []

    def get_node_ids(self):
        return list(self.nodes)

    def push_messages(self, messages):
        ids = []
        for message in messages:
            name = self.nodes[message.metadata.dst_node_id]
            self._rounds[name] += 1
            fault = self.faults.get((name, self._rounds[name]))
            message.metadata.__dict__["_message_id"] = message.object_id
            if fault == "too large":
                return []
            if fault == "unreachable":
                self._hang()
            ids.append("" if fault == "rejected" else message.metadata.message_id)
            self._stored[ids[-1]] = (message, name, fault, [])
        return ids

    def pull_messages(self, message_ids):
        replies = []
        for message_id in message_ids:
            message, name, fault, polls = self._stored[message_id]
            polls.append(None)
            if time.time() > message.metadata.created_at + message.metadata.ttl:
                replies.append(Message(Error(3, "expired"), reply_to=message))
            elif fault == "stalled":
                self._hang()
                replies.append(Message(Error(3, "objects are unavailable"), reply_to=message))
            # The healthy sites' replies come after one that stalls.
            elif len(polls) > 1:
                replies.append(self._answer(message, name))
        return replies

    def send_and_receive(self, messages, timeout=None):
        """What Flower's own workflows call. `received` keeps a copy of each reply."""
        replies = []
        for message in map(deepcopy, messages):
            name = self.nodes[message.metadata.dst_node_id]
            try:
                replies.append(self._app(message, self._contexts[name]))
            except Exception as error:
                replies.append(Message(Error(2, str(error)), reply_to=message))
            self.received.append((name, deepcopy(replies[-1])))
        return replies

    def _answer(self, message, name):
        with self._site_lock:
            reply = self._app(message, self._contexts[name])
        self.down[name] += len(message.content["fedps"]["payload"])
        self.up[name] += len(reply.content["fedps"].get("payload", b""))
        return reply

    def _hang(self):
        self.gave_up |= not self.released.wait(60)
