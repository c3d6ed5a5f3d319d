"""The two ways to put a round to a model. An adapter is served in the form that it was trained in.

`round` is one conversation, whose JSON reply may reword, replace and merge. `turn` is one short conversation
for each turn, whose reply is one word. A very small model can learn only the second.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from keepworth.processors.policy.extractive.conversation import question_before
from keepworth.processors.policy.llm.prompt import RULES, Prompt, is_short
from keepworth.processors.policy.llm.replies import (
    BadReplyError,
    Decision,
    parse_reply,
    render_reply,
    reply_schema,
)
from keepworth.processors.text.tokens import clip
from keepworth.schemas.events import Edit
from keepworth.schemas.stored.instructions import SKIP
from keepworth.schemas.stored.releases import PromptForm

_TURN_RULES = f'Reply "{SKIP}", or the section of memory in which to keep the message.'
_TURN_TOKENS = 300


class Form(NamedTuple):
    """`split` gives a round's conversations. The others take one of those."""

    split: Callable[[Prompt], list[Prompt]]
    schema: Callable[[Prompt], dict[str, Any] | None]
    parse: Callable[[str, Prompt], list[Decision]]
    render: Callable[[Sequence[Edit], Prompt], str]


def _by_turn(prompt: Prompt) -> list[Prompt]:
    """The guideline and the instructions stay. Memories are not shown: the draft knows what is outdated."""
    system = {"role": "system", "content": _TURN_RULES + prompt.messages[0]["content"].removeprefix(RULES)}
    parts = [replace(prompt, asked=[number], open=[], alike=[]) for number in prompt.asked]
    return [replace(part, messages=[system, {"role": "user", "content": _shown(part)}]) for part in parts]


def _shown(part: Prompt) -> str:
    turn = part.turns[part.asked[0] - 1]
    question = question_before(turn, lambda _: part.before(turn)) if is_short(turn) else None
    lines = [question and f"Asked: {clip(question, _TURN_TOKENS)}", clip(turn.text, _TURN_TOKENS)]
    return "\n".join([*filter(None, lines), f"Guess: {_word(part.background.draft, part)}"])


def _parse_word(reply: str, part: Prompt) -> list[Decision]:
    word = reply.strip().lower()
    if word not in (SKIP, *part.background.instructions.section_names):
        raise BadReplyError("The model's reply is not a section.", empty=not word)
    return [] if word == SKIP else [Decision("add", part.asked, word)]


def _word(edits: Sequence[Edit], part: Prompt) -> str:
    turn = part.turns[part.asked[0] - 1]
    kept = (edit for edit in edits if turn.id in edit.turns and edit.op not in ("forget", "merge"))
    return next((edit.section or "facts" for edit in kept), SKIP)


FORMS: dict[PromptForm, Form] = {
    "round": Form(lambda prompt: [prompt], reply_schema, parse_reply, render_reply),
    "turn": Form(_by_turn, lambda _: None, _parse_word, _word),
}
