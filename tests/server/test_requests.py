import codecs
import gzip
import json

import httpx
import psutil
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings

from keepworth.schemas import limits
from keepworth.server.openapi import openapi
from tests.support.processes import serving

TURN = {"type": "turn", "bank": "b", "text": "Hi."}
LINES = {"Content-Type": "application/x-ndjson"}
OPERATIONS = [(path, method) for path, methods in openapi()["paths"].items() for method in methods]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    key = "an-operator-key-for-this-test"
    with serving(tmp_path_factory.mktemp("requests"), "--operator-key", key) as running:
        running.headers = {"Authorization": f"Bearer {key}"}
        with httpx.Client(base_url=running.url, headers=running.headers, timeout=60) as running.http:
            yield running


@pytest.mark.parametrize("body", [TURN, [TURN], {"events": [TURN]}])
def test_events_come_alone_or_in_a_batch(server, body):
    assert server.http.post("/v1/events", json=body).json()["accepted"] == 1


@pytest.mark.parametrize("saved", [gzip.compress, codecs.BOM_UTF8.__add__])
def test_a_body_may_be_packed_or_begin_with_a_byte_order_mark(server, saved):
    answer = server.http.post("/v1/events", content=saved(json.dumps(TURN).encode()), headers=LINES)
    assert answer.json()["accepted"] == 1


def test_a_bad_line_does_not_stop_the_others(server):
    body = f"{json.dumps(TURN)}\r\n\r\n{{broken\r\n".encode() + b"\xff\xfe\n"
    receipt = server.http.post("/v1/events", content=body, headers=LINES).json()
    assert (receipt["accepted"], receipt["refused"]) == (1, 2)


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (lambda: b" " * (limits.BATCH_BYTES + 1), {}, 413),
        (lambda: (b" " * 2**20 for _ in range(9)), {}, 413),
        (lambda: b"1\n" * 4_000_000, LINES, 413),
        (lambda: b"[" + b"1," * 4_000_000 + b"1]", {}, 413),
        (lambda: b"[" * 1_000_000, {}, 400),
        (lambda: gzip.compress(b" " * 10 * limits.BATCH_BYTES), {"Content-Encoding": "gzip"}, 413),
    ],
)
def test_input_past_a_limit_is_refused_in_bounded_memory(server, body, headers, status):
    answer = server.http.post("/v1/events", content=body(), headers=headers)
    assert answer.status_code == status
    assert answer.json()["error"]
    assert psutil.Process(server.process.pid).memory_info().rss < 800 << 20


@pytest.mark.parametrize(("path", "method"), OPERATIONS)
def test_no_request_drawn_from_the_schema_or_against_it_gives_a_500(server, path, method):
    operation = schemathesis.openapi.from_dict(openapi())[path][method]
    modes = schemathesis.GenerationMode

    @given(operation.as_strategy(modes.POSITIVE) | operation.as_strategy(modes.NEGATIVE))
    @settings(max_examples=8, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    def check(case):
        answer = case.call(base_url=server.url, headers=server.headers, timeout=120)
        assert answer.status_code < 500, answer.text

    check()
    server.http.post("/v1/restore").raise_for_status()  # A request may have said that one is under way.
    assert server.http.get("/v1/status").json()["problems"] == []


def test_an_event_is_described_as_a_sender_writes_it():
    described = openapi()
    turn = described["components"]["schemas"]["Turn"]
    assert set(turn["required"]) == set(list(turn["properties"])[:3]) == {"type", "bank", "text"}
    filled = [field.get("description", "").startswith("Set by") for field in turn["properties"].values()]
    assert filled == sorted(filled) and "Set by" in turn["properties"]["mark"]["description"]
    assert "0001-01-01" not in json.dumps(described)
