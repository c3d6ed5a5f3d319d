"""The server index in place of Edge: on the tests' Qdrant server, or else in its client's local mode."""

import threading
from dataclasses import replace
from unittest import mock

from qdrant_client import QdrantClient

from keepworth.calls.recall import Recall
from keepworth.schemas.api.status import Caller
from keepworth.schemas.settings import load_settings
from keepworth.streams.hosts import embedded
from keepworth.streams.hosts.node import Node
from keepworth.streams.index.qdrant_server import ServerIndex, drop_server_index, open_server_index
from tests.support import qdrant


class _OneAtATime:
    """Local mode, unlike a server, is not safe to share between threads."""

    def __init__(self):
        self._client, self._lock = QdrantClient(":memory:"), threading.Lock()

    def __getattr__(self, name):
        def locked(*args, **options):
            with self._lock:
                return getattr(self._client, name)(*args, **options)

        return locked


def open_index(dimensions):
    """Closing it drops it."""
    if not qdrant.NAMED:
        index = ServerIndex(_OneAtATime(), "test")
        index.create(dimensions)
        return index
    settings = load_settings(**qdrant.fresh_collection())
    index = open_server_index(settings, dimensions)
    close = index.close
    index.close = lambda: close() or drop_server_index(settings)
    return index


def use_server_index(monkeypatch):
    def node(settings, intake, journal, index, *rest):
        return Node(settings, intake, journal, index, *rest, read_together=index.read)

    monkeypatch.setattr(embedded, "open_edge", lambda _, embedder: open_index(embedder.embed(["x"]).shape[1]))
    monkeypatch.setattr(embedded, "Node", node)


def compare_recalls(kw, bank, query, **options):
    """The requests of a recall that reads step by step, those of a real one, and whether they agree."""
    node, thread = kw.transport.node, threading.get_ident()
    client, requests, answers = node.index._client, [], []

    class Counted:
        def __getattr__(self, name):
            requests[-1] += threading.get_ident() == thread
            return getattr(client, name)

    for each in (replace(node, read_together=None), node):
        requests.append(0)
        with mock.patch.object(node.index, "_client", Counted()):
            found = Recall(bank=bank, query=query, **options).run(each, Caller())
        answers.append([(hit.id, hit.status, round(hit.score, 4)) for hit in (*found.hits, *found.core)])
    return *requests, answers[0] == answers[1]
