"""What a store keeps, skips, changes and forgets, on chats with labelled turns and probes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from keepworth.schemas.errors import InvalidError
from keepworth.schemas.events import Name, Role
from keepworth.schemas.settings import Settings
from keepworth.sdk.bank import Bank
from keepworth.trainer.evaluation.keepworth_method import scratch_store
from keepworth.trainer.evaluation.report import Figure, mean_with_interval

_MAX_UNRELATED_HITS, _MAX_CORE = 1, 4


class _Turn(Struct):
    role: Role
    text: str
    label: str = ""
    terms: list[str] = []


class _Chat(Struct):
    time: datetime
    turns: list[_Turn]


class _Probe(Struct):
    kind: Literal["find", "must", "changed", "forgotten", "unrelated"]
    query: str
    terms: list[str] = []
    old: list[str] = []


class _User(Struct):
    bank: Name
    language: str
    chats: Annotated[list[_Chat], Meta(min_length=1)]
    probes: list[_Probe] = []


class ChatsReport(Struct):
    """A figure's category is `en` or `other`, by the user's language. `counts` are the store's own."""

    figures: list[Figure]
    counts: dict[str, int]


def evaluate_chats(path: Path, settings: Settings, show: Callable[[str], None]) -> ChatsReport:
    """The users' chats go in side by side, and each is evolved before that user's next."""
    users = _read(path / "chats.jsonl" if path.is_dir() else path)
    passed: dict[tuple[str, str], list[float]] = defaultdict(list)
    with scratch_store(settings) as kw:
        for chat in range(most := max(len(user.chats) for user in users)):
            show(f"Writing chat {chat + 1} of {most}")
            kw.send(
                event for user in users for _, event in _events(user) if event["conversation"] == str(chat)
            )
            kw.flush()
        for user in users:
            bank = kw.bank(user.bank)
            for measure, passes in (*_judge_turns(bank, user), *_judge_probes(bank, user)):
                passed[measure, "en" if user.language == "en" else "other"].append(passes)
        counts = kw.status().counts
    method = "llm" if settings.llm_url else "extractive"
    figures = [
        Figure(*key, method, len(each), *mean_with_interval(each)) for key, each in sorted(passed.items())
    ]
    return ChatsReport(figures, counts)


def _read(file: Path) -> list[_User]:
    try:
        users = msgspec.json.Decoder(_User).decode_lines(file.read_bytes())
    except (OSError, ValueError) as error:
        raise InvalidError(f"{file} does not hold labelled chats ({str(error)[:300]}).") from error
    if not users:
        raise InvalidError(f"{file} holds no chats.")
    return users


def _events(user: _User) -> Iterator[tuple[_Turn, dict[str, Any]]]:
    for number, chat in enumerate(user.chats):
        for at, turn in enumerate(chat.turns):
            place = {"bank": user.bank, "id": f"{number}.{at}", "conversation": str(number)}
            said = {"role": turn.role, "text": turn.text, "time": chat.time + timedelta(minutes=at)}
            yield turn, {"type": "turn", **place, **said}


def _judge_turns(bank: Bank, user: _User) -> Iterator[tuple[str, bool]]:
    ever, now = bank.memories(history=True), bank.memories()
    for turn, event in _events(user):
        if turn.label == "keep":
            citing = [memory for memory in ever if event["id"] in memory.sources]
            text = " ".join(memory.text for memory in citing).lower()
            yield "kept", bool(text) and all(term in text for term in turn.terms)
            yield "spared", all(memory.status != "forgotten" for memory in citing)
        elif turn.label == "skip":
            yield "skipped", not any(memory.sources == [event["id"]] for memory in now)


def _judge_probes(bank: Bank, user: _User) -> Iterator[tuple[str, bool]]:
    for probe in user.probes:
        found = bank.recall(probe.query)
        prompt = found.as_prompt().lower()
        first = min(map(prompt.find, probe.terms), default=-1)  # Negative if any term is missing.
        if probe.kind == "forgotten":
            yield probe.kind, not any(old in prompt + bank.profile().lower() for old in probe.old)
        elif probe.kind == "unrelated":
            yield probe.kind, len(found.hits) <= _MAX_UNRELATED_HITS and len(found.core) <= _MAX_CORE
        else:
            stale = probe.kind == "changed" and any(0 <= prompt.find(old) < first for old in probe.old)
            yield probe.kind, first >= 0 and not stale
