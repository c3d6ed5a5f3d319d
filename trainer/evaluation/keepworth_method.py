"""Histories through the product itself, in a scratch store that is removed afterwards."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from keepworth.schemas.events import Turn
from keepworth.schemas.settings import Settings
from keepworth.schemas.settings.policy import PolicySettings
from keepworth.schemas.settings.recall import RecallSettings
from keepworth.sdk.bank import Bank
from keepworth.sdk.client import Keepworth
from keepworth.trainer.evaluation.cases import History, Question
from keepworth.trainer.evaluation.evidence_measures import Notes, Prepared, evidence_found, stages

_NEVER_IDLE_S = 1e9


@contextmanager
def scratch_store(settings: Settings) -> Iterator[Keepworth]:
    """It takes the user's models, and nothing that could lead to their folder, server or brokers."""
    names = {*PolicySettings.model_fields, *RecallSettings.model_fields, "timeout_s", "flush_timeout_s"}
    with TemporaryDirectory(prefix="keepworth-eval-") as folder:
        taken: dict[str, Any] = {name: getattr(settings, name) for name in names} | {"idle_s": _NEVER_IDLE_S}
        own = Settings.model_construct(data=Path(folder), **taken)
        with Keepworth.open(own) as kw:
            yield kw


def send_turns(kw: Keepworth, bank: str, turns: Sequence[Turn]) -> None:
    kw.send(msgspec.to_builtins(turn) | {"bank": bank} for turn in turns)


def through_keepworth(histories: Sequence[History], settings: Settings, k: int) -> list[dict[str, Prepared]]:
    """For each history, the notes from `recall` and those from `profile`. The banks advance together."""
    banks = {
        str(number): {"keepworth": Prepared(), "profile": Prepared()} for number in range(len(histories))
    }
    with scratch_store(settings) as kw:
        for step in zip_longest(*map(stages, histories), fillvalue=([], [])):
            for name, (turns, _) in zip(banks, step, strict=True):
                send_turns(kw, name, turns)
            kw.flush()
            for name, (_, questions) in zip(banks, step, strict=True):
                if questions:
                    _take_notes(kw.bank(name), questions, k, banks[name])
        for event in kw.export():
            if event["type"] == "evolved":
                tokens = event.get("prompt_tokens", 0) + event.get("completion_tokens", 0)
                for prepared in banks[event["bank"]].values():
                    prepared.writing_tokens += tokens
                    prepared.refused += bool(event.get("skipped"))
    return list(banks.values())


def _take_notes(bank: Bank, questions: Sequence[Question], k: int, into: dict[str, Prepared]) -> None:
    profile = bank.profile()
    remembered = [turn for memory in bank.memories() for turn in memory.sources]
    for question in questions:
        found = bank.recall(question.text, k)
        sources = [turn for hit in found.hits for turn in hit.sources]
        on_top = [turn for hit in found.hits[:3] if hit.kind == "memory" for turn in hit.sources]
        measures = evidence_found(f"recall@{k}", question, sources, k) | evidence_found(
            f"memory@{min(3, k)}", question, on_top
        )
        into["keepworth"].notes.append(Notes(question, found.as_prompt(), measures))
        into["profile"].notes.append(Notes(question, profile, evidence_found("kept", question, remembered)))
