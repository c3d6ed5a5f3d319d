"""Statements that a user makes again in a later conversation, which shows that they were worth keeping."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keepworth.processors.policy.extractive.scoring import MAX_CHARS
from keepworth.processors.policy.extractive.sentences import sentences
from keepworth.processors.policy.extractive.wording import wording
from keepworth.processors.text.facts import Fact
from keepworth.processors.text.words import content_words
from keepworth.schemas.stored.rows import TurnRow
from keepworth.streams.models.writer import load_classifier
from keepworth.trainer.data.episodes import conversation_of

# Below the default writer's bar, since being repeated speaks for a statement too.
_LASTING_CHANCE = 0.3
_RAREST_WORDS, _LATEST_USES = 3, 20
_NUMBER = re.compile(r"\d+")


class Repeat(NamedTuple):
    """A `statement` in the conversation that began with `opening`, and the `earlier` turns that made it."""

    opening: TurnRow
    statement: str
    earlier: list[TurnRow]


def says(text: str, statement: str) -> bool:
    """Whether a text has all of a statement's names and numbers, and a sentence with most of its words."""
    stated, fact = wording(statement), Fact(statement)
    if not set(_NUMBER.findall(statement)) <= set(_NUMBER.findall(text)):
        return False
    if not content_words(" ".join(stated.values)) <= content_words(text):
        return False
    parts = [each.text for each in sentences(statement)]
    if len(parts) > 1:
        return all(says(text, part) for part in parts)
    return any(
        fact.is_echoed_in(each.text) and wording(each.text).negated == stated.negated
        for each in sentences(text)
    )


def repeats(turns: Sequence[TurnRow]) -> Iterator[Repeat]:
    """Each one once a conversation. What the opening itself says needs no memory."""
    openings: dict[tuple[str, str | None], TurnRow] = {}
    found: dict[str, list[str]] = defaultdict(list)
    uses: dict[tuple[str | None, str], list[TurnRow]] = defaultdict(list)
    for turn in (turn for turn in turns if turn.role == "user"):
        opening = openings.setdefault((conversation_of(turn), turn.speaker), turn)
        for text in _assertions(turn) if turn is not opening else ():
            listed = filter(None, (uses.get((turn.speaker, word)) for word in sorted(content_words(text))))
            near = {
                t.number: t for each in sorted(listed, key=len)[:_RAREST_WORDS] for t in each[-_LATEST_USES:]
            }
            earlier = [t for _, t in sorted(near.items()) if _is_before(t, opening) and says(t.text, text)]
            known = (opening.text, *found[opening.id])
            if earlier and not any(says(each, text) for each in known) and _may_last(text):
                found[opening.id].append(text)
                yield Repeat(opening, text, earlier)
        for word in content_words(turn.text):
            uses[turn.speaker, word].append(turn)


def _is_before(turn: TurnRow, other: TurnRow) -> bool:
    """By the journal's order and by time."""
    return turn.number < other.number and turn.time <= other.time


def _assertions(turn: TurnRow) -> Iterator[str]:
    texts = (each.text for each in sentences(turn.text))
    return (t for t in texts if len(t) <= MAX_CHARS and not t.endswith(("?", "？", "؟")) and content_words(t))


def _may_last(text: str) -> bool:
    return load_classifier().read(text).chance("lasting", "soon") >= _LASTING_CHANCE
