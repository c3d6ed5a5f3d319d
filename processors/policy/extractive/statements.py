"""A turn's lasting statements, in the speaker's own words."""

import re
from collections.abc import Callable
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from keepworth.processors.policy.extractive.classifier import Classifier, Reading
from keepworth.processors.policy.extractive.conversation import Lookup, question_before, said_before
from keepworth.processors.policy.extractive.dates import dated, expiry
from keepworth.processors.policy.extractive.scoring import (
    KEPT_FROM,
    KEPT_KINDS,
    MAX_CHARS,
    QUESTION_MARKS,
    Scored,
    scored_sentences,
)
from keepworth.processors.policy.extractive.sentences import masked, named_speaker, sentences
from keepworth.schemas.stored.rows import TurnRow

MAX_PER_TURN = 50
_JOINED_FROM = -3.0  # From this score, a sentence may join a kept neighbour.
_PLAY_FROM, _END_FROM, _PLAY_TURNS = 0.25, 0.3, 2
# An offer, such as "Shall I order it?", often scores about a half, and its answer is a bare "yes".
_ASKS_FROM, _ASKS_FROM_FOR_A_WORD = 0.45, 0.75
_ANSWER_CHARS, _LEAD_IN_CHARS = 160, 25
_OPENS_WITH_SPEAKER = re.compile(r"(?:I|my|we|our)\b", re.IGNORECASE)
_REFERS_BACK = re.compile(
    r"(?:he|she|it|they|that|his|her|their|this is|which|because|so(?!,))\b", re.IGNORECASE
)
_CLAUSE_END = re.compile(r"[,;:] | [-–—] |[，、：]")


class Statement(NamedTuple):
    """`corrects` names the turn that this one puts right, as "sorry, the 14th" does."""

    text: str
    section: str
    expires: datetime | None = None
    corrects: str | None = None


def statements(turn: TurnRow, earlier: Lookup, classifier: Classifier) -> list[Statement]:
    """What is worth keeping, with dates worked out and a short answer joined to its question."""
    scored = scored_sentences(turn.text, classifier)
    scored = scored and _outside_play(turn, scored, earlier, classifier)
    if not scored:
        return []
    reply = _answer(turn, scored, earlier, classifier) or _correction(turn, scored, earlier, classifier)
    found = [reply] if reply else [_statement(turn, group, classifier) for group in _groups(scored)]
    return list(dict.fromkeys(found))[:MAX_PER_TURN]


def best_statement(turn: TurnRow, classifier: Classifier) -> Statement | None:
    """The likeliest sentence, however unlikely: for a turn that a model has chosen to keep."""
    scored = scored_sentences(turn.text, classifier)
    return _statement(turn, [max(scored, key=lambda each: each.score)], classifier) if scored else None


def _outside_play(
    turn: TurnRow, scored: list[Scored], earlier: Lookup, classifier: Classifier
) -> list[Scored]:
    """Nothing during a role play, nor the words that end one. A play is rare, so the judge can be asked."""
    since: list[str] = []
    for each in (turn, *islice(said_before(turn, earlier), _PLAY_TURNS)):
        for sentence in sentences(each.text)[:3]:
            since.append(sentence.text)
            if each is not turn and classifier.glance(sentence.text).chance("role_play") > _PLAY_FROM:
                ends = [text for text in since if classifier.study(text).chance("end_of_play") > _END_FROM]
                return [own for own in scored if ends and own.sentence.text not in ends]
    return scored


def _answer(turn: TurnRow, scored: list[Scored], earlier: Lookup, classifier: Classifier) -> Statement | None:
    """A short reply to a question about the speaker, unless it stands alone: "Window or aisle? Aisle."."""
    question = question_before(turn, earlier) if len(turn.text) <= _ANSWER_CHARS else None
    if not question or classifier.glance(question).asks < 0.15:
        return None
    asked, first = classifier.read(question), scored[0]
    needed = _ASKS_FROM if len(turn.text.split()) > 1 else _ASKS_FROM_FOR_A_WORD
    stands_alone = first.score > KEPT_FROM and _OPENS_WITH_SPEAKER.match(first.sentence.text)
    if asked.asks < needed or stands_alone or first.sentence.text.endswith(QUESTION_MARKS):
        return None
    reply = classifier.study(first.sentence.text)
    if reply.chance("request") + reply.chance("passing") / 3 > 0.7:
        return None
    said = [each.sentence.text for each in scored if each is first or each.reading.chance("request") < 0.6]
    text = dated(" ".join(said), first.reading.language, turn.local_time, upcoming=False).text
    return Statement(f"{question} {text}", asked.section)


def _correction(
    turn: TurnRow, scored: list[Scored], earlier: Lookup, classifier: Classifier
) -> Statement | None:
    """It takes the section of what it corrects, and is dropped if that gave no memory."""
    if len(turn.text) > _ANSWER_CHARS or scored[0].reading.chance("correction") < 0.1:
        return None
    reading, before = classifier.study(scored[0].sentence.text), next(said_before(turn, earlier), None)
    if before is None or reading.chance("correction") < 0.4:
        return None
    return Statement(" ".join(each.sentence.text for each in scored), reading.section, corrects=before.id)


def _groups(scored: list[Scored]) -> list[list[Scored]]:
    """Each kept sentence, with the neighbours that complete it or that its pronouns need."""
    groups: list[list[Scored]] = []
    for each in scored:
        group = groups[-1] if groups else []
        fits = sum(len(member.sentence.text) + 1 for member in (*group, each)) <= MAX_CHARS
        if group and fits and not each.sentence.opens_paragraph and _belong(group[-1], each):
            group.append(each)
        else:
            groups.append([each])
    return [group for group in groups if max(each.score for each in group) > KEPT_FROM]


def _belong(first: Scored, second: Scored) -> bool:
    if _REFERS_BACK.match(second.sentence.text) and second.reading.chance("request") < 0.5:
        return True
    if first.sentence.text[-1].isalnum():  # A line with no stop is a heading or an item of a list.
        return False
    weaker, stronger = sorted((first, second), key=lambda each: each.score)
    if weaker.score > KEPT_FROM:  # News often takes two sentences: "New flat! It's in Leith."
        is_news = max(first.reading.change, second.reading.change) > 0.5
        return is_news and not _OPENS_WITH_SPEAKER.match(second.sentence.text)
    is_part = weaker.score > _JOINED_FROM or weaker.reading.chance("value") > 0.3
    return is_part and stronger.score > KEPT_FROM and not weaker.sentence.text.endswith(QUESTION_MARKS)


def _statement(turn: TurnRow, group: list[Scored], classifier: Classifier) -> Statement:
    reading = max(group, key=lambda each: each.score).reading
    text = group[0].sentence.text
    for each in group[1:]:
        text += " " * (not text.endswith(("。", "！", "？"))) + each.sentence.text
    if name := named_speaker(turn.text):
        text = text if named_speaker(text) else f"{name}: {text}"
    elif len(group) == 1:
        text = _trimmed(text, classifier.glance)
    soon = reading.chance("soon") > reading.chance("lasting")
    text, last_day = dated(text, reading.language, turn.local_time, upcoming=soon)
    if soon:
        return Statement(text, "plans", expiry(last_day, turn.local_time))
    return Statement(text, reading.section)


def _trimmed(text: str, glance: Callable[[str], Reading]) -> str:
    """Without a greeting before the statement, or a question after it."""

    def is_kept(part: str) -> bool:
        return glance(part).chance(*KEPT_KINDS) > 0.6

    if masked(text) != text:
        return text
    for cut in _CLAUSE_END.finditer(text, 1, _LEAD_IN_CHARS):
        head, rest = text[: cut.start()], text[cut.end() :]
        if _OPENS_WITH_SPEAKER.match(rest) and glance(head).chance(*KEPT_KINDS) < 0.35 and is_kept(rest):
            text = rest
            break
    cuts = list(_CLAUSE_END.finditer(text)) if text.endswith(QUESTION_MARKS) else []
    if cuts and glance(text[cuts[-1].end() :]).chance("request") > 0.8 and is_kept(text[: cuts[-1].start()]):
        return text[: cuts[-1].start()]
    return text
