"""The hard rules on edits. The fold enforces them, whatever a model or a journal says."""

import re
from collections.abc import Collection, Mapping, Sequence
from hashlib import blake2b

from keepworth.processors.policy.chunks import readable
from keepworth.schemas import limits
from keepworth.schemas.events import Edit
from keepworth.schemas.stored.rows import CURRENT, Memory, TurnRow

DESTRUCTIVE_OPS = ("replace", "merge", "forget")
MAX_DESTROYED_PER_ROUND = 12
MAX_FORGOTTEN_PER_ROUND = 5
MAX_TARGETS = 8
_TARGETS = {"add": (0, MAX_TARGETS), "merge": (2, MAX_TARGETS)}
_EDGE_PUNCTUATION = re.compile(r"(?<![.,;:!。，！])[.,;:!。，！]++(?=\s|$)")
_WORD = re.compile(
    r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|\d+|[^\W\d\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{3,}"
)
_EMPTY_STARTS = frozenset(
    "the and for has have was are with that very real also user thei like love enjo pref".split()  # noqa: SIM905
)
_ACKNOWLEDGEMENT = re.compile(
    r"\W*+(?:(?:ok(?:ay)?|kk?|alright|all right|got it|i see|noted|cool|great|nice|good|fine|perfect|sounds"
    r"|thanks?(?: you)?|thx|cheers|danke|gut|merci|d.accord|gracias|vale|好的|好|嗯|谢谢)\W*+)*+",
    re.IGNORECASE,
)


def fingerprint(bank: bytes, speaker: str | None, text: str) -> str:
    """The same words from the same speaker are the same memory, however the turns were chunked.

    It is also the id of a memory whose edit names none, as in format 1.
    """
    words = " ".join(_EDGE_PUNCTUATION.sub("", text.casefold().replace("’", "'")).split())
    return "mem-" + blake2b(f"{speaker or ''}\0{words}".encode(), key=bank, digest_size=8).hexdigest()


def violation(
    edit: Edit, turns: Mapping[str, TurnRow], shown: Mapping[str, Memory], *, judged: bool = False
) -> str | None:
    """Why an edit may not be applied, given the round's turns and the memories that the policy saw.

    A merge that was `judged` before is not read again, since its words may have been blanked.
    """
    if edit.refused:
        return edit.refused
    fewest, most = _TARGETS.get(edit.op, (1, 1))
    if not fewest <= len(set(edit.memories)) == len(edit.memories) <= most:
        return f"{edit.op} names the wrong number of memories"
    if any(name not in shown for name in edit.memories):
        return "it names a memory that was not shown"
    if edit.op != "add" and any(shown[name].status not in CURRENT for name in edit.memories):
        return "it names a memory that is no longer current"
    if any(name not in turns or not readable(turns[name]) for name in edit.turns):
        return "it cites a turn that was not shown"
    if edit.op in ("add", "replace", "merge") and not 0 < len(edit.text.strip()) <= limits.MEMORY_CHARS:
        return "its text is empty or too long"
    targets = [shown[name] for name in edit.memories]
    if edit.op == "merge":
        return None if judged else _lossy(edit.text, targets)
    return _ungrounded(edit, turns, targets)


def trespass(
    edit: Edit, turns: Mapping[str, TurnRow], shown: Mapping[str, Memory], pinned: Collection[str]
) -> str | None:
    """Why the cited speakers may not change the memories that an otherwise valid edit names."""
    if any(name in pinned for name in edit.memories) and edit.op != "confirm":
        return "only a person can change a pinned memory"
    speakers = {turn.speaker for turn in voices([turns[name] for name in edit.turns])}
    if edit.op != "merge" and len(speakers) > 1:
        return "it cites the turns of different speakers"
    if not all(may_change(speaker, shown[name]) for speaker in speakers for name in edit.memories):
        return "it changes what another speaker said"
    return None


def may_change(speaker: str | None, memory: Memory) -> bool:
    """What was given ready-made, or said by the assistant, is no one speaker's."""
    return memory.speaker == speaker or not memory.from_user or (not memory.speaker and not memory.sources)


def is_users_word(turn: TurnRow) -> bool:
    """A bare "ok" does not make what the assistant said the user's own."""
    return turn.role == "user" and not is_acknowledgement(turn.text)


def is_acknowledgement(text: str) -> bool:
    return bool(_ACKNOWLEDGEMENT.fullmatch(text))


def voices(turns: Sequence[TurnRow]) -> list[TurnRow]:
    """The turns in which the thing was said: the user's, or else the assistant's."""
    return list(filter(is_users_word, turns)) or [turn for turn in turns if turn.role == "assistant"]


def last_voice(turns: Sequence[TurnRow]) -> TurnRow | None:
    return max(voices(turns), key=lambda turn: (turn.time, turn.number), default=None)


def speaker_of(edit: Edit, cited: Sequence[TurnRow], targets: Sequence[Memory]) -> str | None:
    """Whose memory an edit writes."""
    source = next(iter(targets), None) if edit.op == "merge" else last_voice(cited)
    return source.speaker if source else None


def restates(text: str, part: str) -> bool:
    """Whether most of the part's words are in the text.

    It compares the starts of words, since a new stemmer or stop list must not change a replay.
    """
    held, wanted = ({word[:4] for word in _WORD.findall(words.casefold())} for words in (text, part))
    wanted -= _EMPTY_STARTS
    return 2 * len(held & wanted) > len(wanted) or not wanted


def _lossy(text: str, parts: list[Memory]) -> str | None:
    """A merge cites no turn, so check that its text keeps the words of the memories that it merges."""
    if len({(part.speaker, part.from_user) for part in parts}) > 1:
        return "it merges the memories of different speakers"
    if not all(restates(text, part.text) for part in parts):
        return "it leaves out one of the memories that it merges"
    return None


def _ungrounded(edit: Edit, turns: Mapping[str, TurnRow], targets: list[Memory]) -> str | None:
    cited = [turns[name] for name in edit.turns]
    if not cited:
        return "it cites no turn"
    if any(map(is_users_word, cited)):
        return None
    if any(target.from_user for target in targets):
        return "only a user's turn can change what a user said"
    # An assistant speaks for itself when it has a name, or about its own work.
    own = bool(targets) or edit.section == "lessons"
    for turn in cited:
        answer = turns.get(turn.next or "")
        only_acknowledged = answer is not None and answer.role == "user" and not is_users_word(answer)
        if turn.role == "assistant" and (own or turn.speaker) and not only_acknowledged:
            return None
    return "it rests only on the assistant's words"
