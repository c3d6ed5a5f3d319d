import json

import pytest

from keepworth.schemas.errors import InvalidError
from keepworth.schemas.settings import load_settings
from keepworth.trainer.evaluation.chats import evaluate_chats


def test_each_measure_can_pass_and_fail(tmp_path):
    def said(text, label, *terms):
        return {"role": "user", "text": text, "label": label, "terms": terms}

    turns = [
        said("I live in Leeds.", "keep", "leeds"),
        said("How do tides work?", "keep", "tides"),
        said("Tell me a joke.", "keep"),
        said("I am allergic to peanuts.", "keep"),
        said("Forget my allergy.", "other"),
        said("Why is the sky blue?", "skip"),
        said("I keep bees.", "skip"),
    ]
    probes = [
        {"kind": "changed", "query": "Where do I live?", "terms": ["leeds"], "old": ["york"]},
        {"kind": "changed", "query": "Where do I live?", "terms": ["bees"], "old": ["leeds"]},
        {"kind": "forgotten", "query": "tides", "old": ["wasps"]},
        {"kind": "forgotten", "query": "tides", "old": ["bees"]},
    ]
    chats = [{"time": "2026-01-19T10:05:00Z", "turns": turns}]
    (tmp_path / "chats.jsonl").write_text(
        json.dumps({"bank": "b", "language": "en", "chats": chats, "probes": probes})
    )
    figures = evaluate_chats(tmp_path, load_settings(), print).figures
    assert {f.measure: (f.mean, f.questions) for f in figures} == {
        "kept": (0.5, 4),
        "spared": (0.75, 4),
        **dict.fromkeys(("skipped", "changed", "forgotten"), (0.5, 2)),
    }


@pytest.mark.parametrize("content", ["", "{}", "[1]", '{"bank": "b", "language": "en", "chats": []}'])
def test_another_kind_of_file_is_refused(tmp_path, content):
    (tmp_path / "file").write_text(content)
    with pytest.raises(InvalidError, match="chats"):
        evaluate_chats(tmp_path / "file", load_settings(), print)
