"""The whole product on the server index, against the same on Edge."""

import pytest

import keepworth
from keepworth.streams.index.qdrant_server import _Limits
from tests.support.indexes import compare_recalls, use_server_index

pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes have no effect", "ignore:Local mode performs")
SAID = [
    "I live in Ghent.",
    "I am allergic to peanuts.",
    "My order is ZX-4410b.",
    "I play cello in a quartet.",
]


def answers(folder):
    with keepworth.connect(folder) as kw:
        turns = [{"type": "turn", "id": text, "text": text, "time": "2026-03-01T09:00:00Z"} for text in SAID]
        kw.send(turn | {"bank": bank} for bank in ("ann", "bo") for turn in turns)
        kw.flush()
        kw.bank("bo").erase()
        assert kw.bank("bo").recall("ZX-4410b").hits == []
        found = [kw.bank("ann").recall(query).hits for query in ("ZX-4410b", "What can't I eat?")]
        return {(number, hit.text): hit.score for number, hits in enumerate(found) for hit in hits}


def test_both_indexes_give_the_same_hits_and_scores(tmp_path, monkeypatch):
    on_edge = answers(tmp_path / "edge")
    use_server_index(monkeypatch)
    on_server = answers(tmp_path / "server")
    assert next(iter(on_edge)) == (0, "My order is ZX-4410b.")
    assert list(on_server) == list(on_edge) and on_server == pytest.approx(on_edge, abs=1e-4)


@pytest.mark.parametrize("limits", [_Limits(), _Limits(5, 1_000)], ids=["plain", "strict"])
def test_a_recall_on_a_server_takes_three_requests_and_loses_nothing(tmp_path, monkeypatch, limits):
    use_server_index(monkeypatch)
    with keepworth.connect(tmp_path) as kw:
        ann = kw.bank("ann")
        for text in [*SAID, "Always answer in Dutch.", "I moved to Lille."]:
            said = [{"role": "user", "content": text}, {"role": "assistant", "content": f"Noted: {text}"}]
            ann.add(said, conversation="c", metadata={"agent": "billing"})
        ann.remember("Her name is Ann.", id="name")
        ann.govern("pin", "name")
        kw.flush()
        ann.recall("Where do I live?", task="t")
        ann.outcome("t", False, feedback="Ask for the new address first.", teach="playbook")
        kw.flush()
        index = kw.transport.node.index
        index._limits = min(limits, index._limits)  # A real server may have its own.
        for query, options in [
            ("Where do I live?", {}),
            ("Which peanuts, cello, quartet, order or Ghent did I mention last March?", {}),
            ("What can't I eat?", {"where": {"agent": "billing"}, "conversation": "c"}),
            ("Where do I live?", {"also": ["playbook"], "task": "t-2"}),
            ("What do you know about me?", {}),
        ]:
            stepwise, together, same = compare_recalls(kw, "ann", query, **options)
            assert same and together <= 3 < stepwise, query

        ann.erase()  # The guess at the bank's row is now wrong.
        ann.add("I live in Oslo.")
        kw.flush()
        assert [hit.text for hit in ann.recall("Where do I live?").hits] == ["I live in Oslo."]
