"""A round's prompt, and the proposal that a reply to it makes. Production and the trainer share both."""

from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

from msgspec.structs import replace

from keepworth.processors.policy.chunks import Proposal, readable
from keepworth.processors.policy.extractive.classifier import Classifier
from keepworth.processors.policy.llm.grounding import grounded_edits
from keepworth.processors.policy.llm.prompt import Background, Prompt, render_prompt
from keepworth.processors.policy.llm.replies import Decision
from keepworth.processors.policy.llm.shown_memories import SHOWN_MEMORY_TOKENS, choose_view, overlapping
from keepworth.processors.policy.memory_ids import name_memories
from keepworth.schemas.stored.rows import CURRENT, Memory, TurnRow

# For each of some turns, the ids of at most so many current memories, the closest in meaning first.
Neighbours = Callable[[Sequence[TurnRow], int], Sequence[Sequence[str]]]

PROBE = " ".join(["Hello, is anyone there?"] * 30)
_SEARCHED_TURNS, _FOUND_PER_TURN = 32, 8


def build_prompt(
    guideline: str,
    chunk: Sequence[TurnRow],
    memories: Iterable[Memory],
    number: int,
    neighbours: Neighbours,
    background: Background,
    chunk_tokens: int,
    turn_tokens: int | None = None,
    is_pinned: Callable[[str], bool] = lambda _: False,
) -> Prompt:
    """The prompt of a bank's round of this `number`. A bank that fits in it whole is not searched.

    `turn_tokens` is set below `chunk_tokens` after one turn has overflowed the model's context.
    """
    current = [memory for memory in memories if memory.status in CURRENT]
    view, merge_candidates = choose_view(chunk, current), []
    if len(view) < len(current):
        merge_candidates = overlapping(current, number)
        view = choose_view(chunk, current, _nearest(chunk, neighbours), merge_candidates)
    if turn_tokens is not None and turn_tokens < chunk_tokens:
        view, chunk_tokens = view[-1 - turn_tokens // SHOWN_MEMORY_TOKENS :], turn_tokens
    background = replace(background, pinned=[memory.id for memory in view if is_pinned(memory.id)])
    return render_prompt(guideline, chunk, view, chunk_tokens, merge_candidates, background)


def earlier_turns(chunk: Sequence[TurnRow], find: Callable[[str], TurnRow | None]) -> list[TurnRow]:
    """The turns of earlier rounds that the chunk's own may be answering."""
    inside = {turn.id for turn in chunk}
    found = (find(turn.previous) for turn in chunk if turn.previous and turn.previous not in inside)
    return [turn for turn in found if turn and readable(turn)]


def proposal_from(
    decisions: Sequence[Decision],
    prompt: Prompt,
    bank: bytes,
    memories: Sequence[Memory],
    classifier: Classifier,
    release: str,
) -> Proposal:
    """A drafted edit may outdate an earlier one of the draft, which the model has reworded or skipped."""
    edits = grounded_edits(decisions, prompt, classifier)
    drafted_ids = [edit.id for edit in edits]
    name_memories(bank, edits, prompt.turns, memories)
    ids = {old: edit.id for old, edit in zip(drafted_ids, edits, strict=True)} | {
        m.id: m.id for m in memories
    }
    shown = [memory.id for memory in prompt.memories]
    for edit in (edit for edit in edits if edit.op == "add"):
        edit.memories = list(dict.fromkeys(ids[name] for name in edit.memories if name in ids))
        shown += edit.memories
    return Proposal(edits, list(dict.fromkeys(shown)), release)


def probe_prompt(failed: Prompt) -> Prompt:
    """The same rules with no user's words, and as long as the shortest that a real prompt is cut to."""
    turn = TurnRow("probe", 0, failed.turns[0].time, "user", PROBE)
    probe = render_prompt("", [turn], [], background=Background(failed.background.instructions))
    probe.messages[0] = failed.messages[0]
    return probe


def _nearest(turns: Sequence[TurnRow], neighbours: Neighbours) -> list[str]:
    """Each turn's best match by meaning, then each one's second best, and so on. Users' turns come first."""
    searched = sorted(filter(readable, turns), key=lambda turn: (turn.role != "user", -len(turn.text)))
    found = neighbours(searched[:_SEARCHED_TURNS], _FOUND_PER_TURN)
    return [name for names in zip_longest(*found) for name in names if name]
