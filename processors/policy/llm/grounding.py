"""A model's decisions as edits. One that the speaker's words do not support is marked as refused."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from keepworth.processors.fold import edit_rules
from keepworth.processors.policy.extractive.classifier import Classifier
from keepworth.processors.policy.extractive.dates import dated, expiry
from keepworth.processors.policy.extractive.statements import best_statement
from keepworth.processors.policy.instructions import rules_for_a_model, sections_off
from keepworth.processors.policy.llm import support
from keepworth.processors.policy.llm.prompt import Prompt, is_short
from keepworth.processors.policy.llm.replies import Decision
from keepworth.processors.text.tokens import clip, estimate_tokens
from keepworth.schemas.events import Edit
from keepworth.schemas.stored.instructions import SKIP
from keepworth.schemas.stored.rows import Memory, TurnRow

_NOT_SHOWN = ""  # No turn or memory has this id, so the rules refuse the edit.
_OWN_WORDS_TOKENS = 125
_YEAR = re.compile(r"\b20\d\d\b")
_UNSUPPORTED = "the speaker's words do not support it"


def grounded_edits(decisions: Sequence[Decision], prompt: Prompt, classifier: Classifier) -> list[Edit]:
    """The draft has the last word on a turn whose edits were all refused, or whose section is off."""
    instructions, draft = prompt.background.instructions, prompt.background.draft
    off = sections_off(instructions)
    closed = {name for edit in draft if edit.section in off for name in edit.turns}
    edits = [edit for decision in decisions for edit in _edits(decision, prompt, classifier)]
    edits = [edit for edit in edits if closed.isdisjoint(edit.turns)]
    failed = {name for edit in edits if edit.refused and edit.op != "forget" for name in edit.turns}
    failed -= {name for edit in edits if not edit.refused for name in edit.turns}
    failed -= {name for name, guess in prompt.corrected.items() if guess == SKIP}
    # The model may have reworded a turn to leave out what an instruction forbids.
    drafted = closed if rules_for_a_model(instructions) else closed | failed
    edits += [replace(edit) for edit in draft if not drafted.isdisjoint(edit.turns)]
    order = {turn.id: number for number, turn in enumerate(prompt.turns)}
    return sorted(edits, key=lambda edit: max((order.get(n, 0) for n in edit.turns), default=len(order)))


def _edits(decision: Decision, prompt: Prompt, classifier: Classifier) -> Iterator[Edit]:
    section = " ".join((decision.section or "").lower().split())
    edit = Edit(
        decision.op,
        text=" ".join((decision.text or "").split()) if decision.op not in ("confirm", "forget") else "",
        section=section if section in prompt.background.instructions.section_names else "",
        memories=[] if decision.op == "add" else _ids(decision.memories, prompt.memories),
        turns=_ids(decision.turns, prompt.turns),
    )
    turns, shown = {turn.id: turn for turn in prompt.turns}, {memory.id: memory for memory in prompt.memories}
    if edit.op == "add" and not edit.text and edit.turns[-1] in turns:
        yield from _in_own_words(turns[edit.turns[-1]], edit.section, prompt, classifier)
        return
    refusal = edit_rules.violation(edit, turns, shown) or edit_rules.trespass(
        edit, turns, shown, prompt.background.pinned
    )
    if not refusal:
        cited, targets = [turns[name] for name in edit.turns], [shown[name] for name in edit.memories]
        refusal = _ground(edit, cited, targets, prompt)
        if not refusal and edit.text and (voice := edit_rules.last_voice(cited)):
            _add_dates(edit, voice, classifier)
    yield Edit(edit.op, memories=edit.memories, turns=edit.turns, refused=refusal) if refusal else edit


def _in_own_words(turn: TurnRow, section: str, prompt: Prompt, classifier: Classifier) -> list[Edit]:
    """The statements that the default writer found, or else the turn: if long, its likeliest sentence."""
    drafted = prompt.drafted(turn)
    if not drafted:
        is_long = estimate_tokens(turn.text) > _OWN_WORDS_TOKENS
        best = best_statement(turn, classifier) if is_long else None
        text = best.text if best else clip(turn.text, _OWN_WORDS_TOKENS)
        edit = Edit("add", text, section or "facts", turns=[turn.id])
        _add_dates(edit, turn, classifier)
        return [edit]
    moved = section and section != prompt.drafted_section(turn)
    return [replace(edit, section=section if moved else edit.section) for edit in drafted]


def _ground(edit: Edit, cited: list[TurnRow], targets: list[Memory], prompt: Prompt) -> str | None:
    """Why the words do not bear the edit out. If they do, it is completed from the draft."""
    held = " ".join(memory.text for memory in targets)
    if edit.op == "merge":
        return None if support.supports(held, "", edit.text) else "it adds to the memories that it merges"
    # A turn that says nothing of it is no source: deleting that turn would have to delete the memory.
    voices = edit_rules.voices(cited)
    voices = [turn for turn in voices if support.mentioned_share(edit.text or held, turn.text)] or voices
    edit.turns = [turn.id for turn in cited if turn in voices or turn.role != voices[0].role]
    said = " ".join(turn.text for turn in voices)
    edit.section = edit.section or (targets[0].section if targets else "facts")
    if edit.op == "confirm":
        same = support.mentioned_share(held, said) >= 1 / 2 and not support.denies_more(held, said)
        return None if same else _UNSUPPORTED
    if edit.op == "forget":
        return None if support.withdraws(said, held) else _UNSUPPORTED
    if not _is_supported(edit.text, voices, held, prompt):
        return _UNSUPPORTED
    if targets and not _can_replace(edit.text, said, targets[0]):
        edit.op, edit.memories = "add", []
        if not _is_supported(edit.text, voices, "", prompt):
            return _UNSUPPORTED
    _follow_draft(edit, [drafted for turn in voices for drafted in prompt.drafted(turn)])
    return None


def _is_supported(text: str, voices: list[TurnRow], replaced: str, prompt: Prompt) -> bool:
    said = " ".join(turn.text for turn in voices)
    before = [earlier.text for turn in voices if (earlier := prompt.before(turn))]
    context = " ".join([replaced, *before, *(turn.speaker or "" for turn in voices)])
    # "Yes" or "the second one" takes all its words from the question. It may add a memory, and change none.
    answers = not replaced and is_short(voices[-1]) and "?" in " ".join(before) and support.agrees(said)
    if support.denies_more(said, text) and not (replaced and support.brings_news(said, replaced, text)):
        return False
    return support.supports(f"{said} {context}" if answers else said, context, text)


def _can_replace(text: str, said: str, old: Memory) -> bool:
    """Otherwise both stay. So that one allergy cannot displace another, health needs most of its words."""
    if old.section == "health":
        return support.mentioned_share(old.text, said) > 1 / 2
    return support.mentioned_share(old.text, f"{text} {said}") > 0


def _follow_draft(edit: Edit, drafted: list[Edit]) -> None:
    """A reworded statement expires, and outdates others, as the statement itself would."""
    same = max(drafted, key=lambda each: support.mentioned_share(edit.text, each.text), default=None)
    if same and support.mentioned_share(edit.text, same.text):
        edit.id, edit.expires = same.id, same.expires
        edit.memories = edit.memories if edit.op == "replace" else list(same.memories)


def _add_dates(edit: Edit, said: TurnRow, classifier: Classifier) -> None:
    """A plan expires only if it is for one occasion: "no deploys on Thursdays" names a day too."""
    reading = classifier.read(edit.text)
    once = reading.chance("soon") > reading.chance("lasting") or bool(_YEAR.search(edit.text))
    upcoming = edit.section == "plans" and once
    edit.text, last_day = dated(edit.text, reading.language, said.local_time, upcoming=upcoming)
    if upcoming and last_day and last_day >= said.local_time.date() and not edit.expires:
        edit.expires = expiry(last_day, said.local_time)


def _ids(numbers: Sequence[int], shown: Sequence[TurnRow] | Sequence[Memory]) -> list[str]:
    return list(dict.fromkeys(shown[n - 1].id if 1 <= n <= len(shown) else _NOT_SHOWN for n in numbers))
