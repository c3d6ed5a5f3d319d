import re
from types import SimpleNamespace

import httpx
import pytest

import keepworth
from keepworth.calls import all_calls
from keepworth.calls.api_keys import CreateKey, RevokeKey
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.settings import load_settings
from keepworth.server.app import create_app
from keepworth.server.auth import Guard
from tests.support.processes import serving

PUBLIC = re.compile(r"/(healthz|readyz|metrics|openapi\.json|docs|static.*)?")
BODIES = {
    "query": "quince",
    "text": "Overwritten.",
    "scope": "admin",
    "messages": "Hello.",
    "items": [],
    "candidates": [{"id": "m", "score": 1}],
}
ROUTES = [
    *((call.route.method, call.route.path, call.route.scope, call.__struct_fields__) for call in all_calls()),
    ("POST", "/v1/events", "write", ()),
    ("POST", "/v1/traces", "write", ()),
    ("POST", "/v1/logs", "write", ()),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    with serving(folder) as running, keepworth.connect(folder) as operator:
        ours = operator.tenant("ours")
        ours.bank("b").remember("Likes quince jam.", id="m")
        ours.send([{"type": "turn", "bank": "b", "text": ["quince"]}])
        keys = {scope: ours.call(CreateKey(scope=scope)).key for scope in ("read", "write", "admin")}
        keys["theirs"] = operator.tenant("theirs").call(CreateKey(scope="admin")).key
        ours.flush()
        with httpx.Client(base_url=running.url, timeout=60) as http:
            yield SimpleNamespace(http=http, keys=keys, ours=ours, folder=folder)


def ask(server, route, key, **headers):
    method, path, _, fields = route
    body = {name: value for name, value in BODIES.items() if name in fields} if method == "POST" else None
    headers |= {"Authorization": f"Bearer {server.keys.get(key, key)}"} if key else {}
    path = re.sub(r"{\w+}", "m", path.replace("{bank}", "b"))
    return server.http.request(method, path, json=body, headers=headers)


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: f"{route[0]} {route[1]}")
def test_every_route_holds_against_no_key_a_read_key_and_another_tenant(server, route):
    before = list(server.ours.export())
    assert ask(server, route, None).status_code == ask(server, route, "kw_guess").status_code == 401
    assert (ask(server, route, "read").status_code == 403) == (route[2] != "read")
    assert ask(server, route, "theirs", **{"Keepworth-Tenant": "ours"}).status_code == 403
    theirs = ask(server, route, "theirs")
    assert theirs.status_code < 500
    assert "quince" not in theirs.text
    assert "ours" not in re.findall(r"\w+", theirs.text)
    assert list(server.ours.export()) == before


def guard_of(kw, **settings):
    node = kw.transport.node
    return Guard(load_settings(**settings), node.journal, node.index, node.progress)


def test_the_walk_misses_no_route(kw):
    app = create_app(kw.transport.node, guard_of(kw), kw.transport.host.require_ready)
    paths = {route.path for route in app.routes if not PUBLIC.fullmatch(route.path)}
    assert paths == {route[1] for route in ROUTES}


@pytest.mark.parametrize(
    ("key", "event"),
    [
        ("theirs", {"type": "turn", "tenant": "ours", "bank": "b", "text": "Planted."}),
        ("theirs", {"type": "erase", "erased": "0" * 32}),
        ("write", {"type": "erase", "bank": "b"}),
        ("write", {"type": "document", "shelf": "releases", "name": "x"}),
        ("admin", {"type": "document", "tenant": "\0keyring", "shelf": "keys", "name": "x"}),
    ],
)
def test_an_event_cannot_reach_past_its_key(server, key, event):
    headers = {"Authorization": f"Bearer {server.keys[key]}"}
    assert server.http.post("/v1/events", json=event, headers=headers).status_code == 403


def test_keys_are_stored_hashed_and_a_revoked_one_ends(server):
    created = server.ours.call(CreateKey(scope="read"))
    route = ("GET", "/v1/status", "read", ())
    assert ask(server, route, created.key).status_code == 200
    logs = b"".join(path.read_bytes() for path in server.folder.glob("journal/*.log"))
    assert created.info.id.encode() in logs
    assert created.key[-20:].encode() not in logs
    server.ours.call(RevokeKey(id=created.info.id))
    assert ask(server, route, created.key).status_code == 401


def test_metrics_hold_no_names_or_text(server):
    assert not re.search(r'quince|"b"|"m"', server.http.get("/metrics").text)


def test_only_loopback_is_served_without_keys(kw):
    with pytest.raises(InvalidError, match="keepworth keys create"):
        guard_of(kw, host="0.0.0.0")
    kw.call(CreateKey(scope="read"))
    assert guard_of(kw, host="0.0.0.0").token


def test_a_page_from_elsewhere_cannot_reach_an_open_server_and_the_rate_is_limited(tmp_path):
    with serving(tmp_path, "--requests-per-s", 3) as server, httpx.Client(base_url=server.url) as http:
        event = {"type": "turn", "bank": "b", "text": "Hi."}
        for headers in (
            {"Origin": "https://elsewhere.example"},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1"},
            {"Host": "rebound.example"},
            {"Sec-Fetch-Site": "cross-site"},
        ):
            assert http.post("/v1/events", json=event, headers=headers).status_code == 403
            assert http.get("/v1/export", headers=headers).status_code == 403
        assert http.post("/v1/events", json=event, headers={"Origin": server.url}).status_code == 200
        assert any(http.get("/v1/status").status_code == 429 for _ in range(200))


def test_a_key_teaches_only_a_bank_that_it_may_write(server):
    outcome = {"type": "outcome", "bank": "b", "task": "t", "success": 0, "feedback": "Hi.", "teach": "p"}
    for key, extra in (
        ("read", {}),
        ("theirs", {"tenant": "ours"}),
        ("write", {"type": "case", "conversation": "c"}),
    ):
        headers = {"Authorization": f"Bearer {server.keys[key]}"}
        assert server.http.post("/v1/events", json=[outcome | extra], headers=headers).status_code == 403
    server.ours.flush()
    assert server.ours.bank("p").memories() == []
