"""What the server index sends over HTTP, and what it makes of failures. The server here is scripted."""

import json
import socket
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from keepworth.schemas.errors import InvalidError, UnavailableError
from keepworth.schemas.settings import load_settings
from keepworth.streams.index import qdrant_server
from keepworth.streams.index.base import Point, Search
from keepworth.streams.index.layout import point_id

pytestmark = pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")
DONE = {"status": "completed", "operation_id": 1}
VERSION = (200, {"title": "qdrant", "version": "1.19.0"})
EMPTY_COLLECTION = {
    "status": "green",
    "optimizer_status": "ok",
    "segments_count": 1,
    "payload_schema": {"time": {"data_type": "float", "points": 0}},
    "config": {
        "params": {},
        "hnsw_config": {"m": 0, "payload_m": 16, "ef_construct": 100, "full_scan_threshold": 10_000},
        "optimizer_config": {"default_segment_number": 0, "flush_interval_sec": 5},
    },
}


@pytest.fixture
def qdrant():
    """Answers each request with the next of `replies`, as a status and a result, and then with success."""
    script = SimpleNamespace(replies=[], requests=[])

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
            script.requests.append(SimpleNamespace(path=self.path, key=self.headers["api-key"], body=body))
            status, result = (
                script.replies.pop(0) if script.replies else (200, [DONE] if "/batch" in self.path else DONE)
            )
            wrapped = {"result": result, "status": "ok", "time": 0}
            self.send_response(status)
            self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(json.dumps(result if self.path == "/" else wrapped).encode())

        do_GET = do_PUT = do_POST = do_DELETE = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        script.settings = load_settings(qdrant=f"http://127.0.0.1:{server.server_port}", qdrant_api_key="k-1")
        yield script
        server.shutdown()


@pytest.fixture
def index(qdrant):
    qdrant.replies += [VERSION, (200, {"exists": True}), (200, EMPTY_COLLECTION)]
    with closing(qdrant_server.open_server_index(qdrant.settings, 3)) as opened:
        qdrant.requests.clear()
        yield opened


def upsert_of(request):
    return request.body["operations"][-1]["upsert"]


def test_a_node_that_loses_the_race_to_create_still_adds_the_missing_field_indexes(qdrant):
    qdrant.replies += [
        VERSION,
        (200, {"exists": False}),
        (409, None),
        (200, {"exists": True}),
        (200, EMPTY_COLLECTION),
    ]
    qdrant_server.open_server_index(qdrant.settings, 3).close()
    fields = {r.body["field_name"]: r.body["field_schema"] for r in qdrant.requests if "/index" in r.path}
    assert fields.keys() == {"shelf", "bank", "embedded", "links", "epoch", "version", "tags", "ordinals"}
    assert fields["shelf"] == {"type": "keyword", "is_tenant": True}
    assert {request.key for request in qdrant.requests} == {"k-1"}


def test_upserts_wait_carry_their_condition_and_stay_under_the_request_limit(qdrant, index):
    body = "x" * (qdrant_server.REQUEST_CHARS // 2)
    index.upsert([Point(point_id(bytes([n])), "a", version, body) for n, version in enumerate([7, 7, 7, 8])])
    assert [len(upsert_of(request)["points"]) for request in qdrant.requests] == [2, 1, 1]
    assert all("wait=true" in request.path for request in qdrant.requests)
    assert upsert_of(qdrant.requests[-1])["update_filter"] == {
        "must": [{"key": "version", "range": {"lte": 8}}]
    }


def test_an_older_server_is_refused_before_anything_is_created(qdrant):
    qdrant.replies.append((200, {"title": "qdrant", "version": "1.9.7"}))
    with pytest.raises(InvalidError, match=r"1\.9\.7.*needs 1\.19"):
        qdrant_server.open_server_index(qdrant.settings, 3)
    assert len(qdrant.requests) == 1


def test_a_write_that_is_only_queued_is_not_taken_for_done(qdrant, index):
    name = point_id(b"one")
    for write, *arguments in (
        (index.upsert, [Point(name, "a", 1, "")]),
        (index.delete, [name]),
        (index.erase, "bank", 1),
    ):
        queued = {"status": "wait_timeout", "operation_id": 1}
        qdrant.replies.append((200, [queued] if write == index.upsert else queued))
        with pytest.raises(UnavailableError, match="in time"):
            write(*arguments)


def test_requests_shrink_to_the_limits_of_a_strict_mode_that_is_turned_on_later(qdrant, index):
    def answer(*numbers):
        return {"points": [{"id": n, "version": 0, "score": 1 / n} for n in numbers]}

    strict = {"enabled": True, "search_max_batchsize": 5, "max_query_limit": 2, "upsert_max_batchsize": 3}
    described = EMPTY_COLLECTION | {"config": EMPTY_COLLECTION["config"] | {"strict_mode_config": strict}}
    qdrant.replies += [(400, None), (200, described)]
    qdrant.replies += [(200, [answer(1, 2), *[answer(9)] * 4]), (200, [answer(), answer(3)])]
    found = index.search([Search(np.ones(3, np.float32), ["a"], 3)] * 6)
    assert [[name for name, _ in listed] for listed in found] == [["1", "2", "3"], *[["9"]] * 4, []]
    batches = [request.body["searches"] for request in qdrant.requests[2:]]
    assert [[(s["offset"], s["limit"]) for s in batch] for batch in batches] == [
        [(0, 2)] * 5,
        [(0, 2), (2, 1)],
    ]
    assert "exact" not in json.dumps(batches)

    qdrant.requests.clear()
    qdrant.replies.append((200, {"points": []}))
    index.scroll("a", 2_000)
    index.upsert([Point(point_id(bytes([n])), "a", 1, "") for n in range(4)])
    scroll, *upserts = qdrant.requests
    assert (scroll.body["limit"], [len(upsert_of(each)["points"]) for each in upserts]) == (2, [3, 1])


def test_a_rebuild_drops_the_collection(qdrant):
    qdrant.replies.append((200, True))
    qdrant_server.drop_server_index(qdrant.settings)
    assert [request.path for request in qdrant.requests] == ["/collections/keepworth"]


@pytest.mark.parametrize(
    ("status", "remedy"),
    [(401, "API_KEY"), (404, "a worker"), (429, "busy"), (400, "its log"), (503, "its log")],
)
def test_a_refusal_is_one_sentence_that_quotes_nothing(qdrant, index, status, remedy):
    qdrant.replies.append((status, "a user's secret"))
    with pytest.raises(UnavailableError, match=remedy) as raised:
        index.fetch([point_id(b"one")])
    assert "secret" not in str(raised.value)


def test_a_server_that_is_down_is_an_outage():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        settings = load_settings(qdrant=f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(UnavailableError, match="out of reach"):
            qdrant_server.open_server_index(settings, 3)


def test_an_address_that_is_no_web_url_is_refused():
    with pytest.raises(InvalidError, match="must be a URL"):
        qdrant_server.open_server_index(load_settings(qdrant="ftp://127.0.0.1"), 3)
