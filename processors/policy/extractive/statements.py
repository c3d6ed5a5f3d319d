"""A turn's lasting statements, in the speaker's own words."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import accumulate, islice
from math import log
from typing import NamedTuple

from keepworth.processors.policy.extractive.classifier import Classifier, Reading
from keepworth.processors.policy.extractive.conversation import Lookup, question_before, said_before
from keepworth.processors.policy.extractive.dates import dated, expiry
from keepworth.processors.policy.extractive.sentences import (
    COLON,
    Sentence,
    masked,
    named_speaker,
    sentences,
    without_name,
)
from keepworth.schemas.stored.rows import TurnRow

MAX_PER_TURN = 50
MAX_CHARS = 500
_MAX_SENTENCES = 160
# Scores are log-odds that a sentence is worth keeping. From the second, it may join a kept neighbour.
KEPT_FROM, JOINED_FROM = 0.0, -3.0
_DOUBT, _FOREIGN_DOUBT = 0.75, 1.05
_NEED_CREDIT, _INSTRUCTION_CREDIT = 0.9, 0.5  # A missed allergy costs more than a stray memory.
_IMPERSONAL_DOUBT, _IMPERSONAL_SLOPE, _TERSE_CHARS = 1.3, 2.5, 70
_FRAGMENT_DOUBT, _QUESTION_DOUBT = 3.0, 1.5
_CLEAR_FROM = 1.2  # The encoder seldom moves a score further than this.
_WHOLE_TURN_WEIGHT, _SHORT_TURN_CHARS = 0.5, 400
# Each sentence of a long text is another chance of a mistake, and long texts are mostly pasted.
_DOUBT_PER_LOG_LENGTH = 0.7
_PLAY_FROM, _PLAY_TURNS = 0.25, 2
# An offer, such as "Shall I order it?", often scores about a half, and its answer is a bare "yes".
_ASKS_FROM, _ASKS_FROM_FOR_A_WORD = 0.45, 0.75
_ANSWER_CHARS, _LEAD_IN_CHARS = 160, 25
_KEPT_KINDS, _HANDOVER_KINDS = ("lasting", "soon"), ("handover", "role_play")
_QUESTION_MARKS = ("?", "？", "؟")
_FIRST_PERSON = re.compile(  # In a chat, "I" is often left out, as it is from a request to remember.
    r"\b(?:i|im|ive|my|mine|we|us|our|ours)\b|^(?:have|got|been|had|am|can'?t|diagnosed|born|remember)\b",
    re.IGNORECASE,
)
_OPENS_WITH_SPEAKER = re.compile(r"(?:I|my|we|our)\b", re.IGNORECASE)
_REFERS_BACK = re.compile(r"(?:he|she|it|they|that|his|her|their|this is|which|because|so)\b", re.IGNORECASE)
_STATEMENT_END = re.compile(r"[,;:.!] | [-–—] |[，、：。！]")
_CLAUSE_END = re.compile(r"[,;:] | [-–—] |[，、：]")


class Statement(NamedTuple):
    """`corrects` names the turn that this one puts right, as "sorry, the 14th" does."""

    text: str
    section: str
    expires: datetime | None = None
    corrects: str | None = None


class _Scored(NamedTuple):
    sentence: Sentence
    reading: Reading
    score: float


def statements(turn: TurnRow, earlier: Lookup, classifier: Classifier) -> list[Statement]:
    """What is worth keeping, with dates worked out and a short answer joined to its question."""
    scored = _scored(turn.text, classifier)
    if not scored:
        return []
    reply = _answer(turn, scored, earlier, classifier) or _correction(turn, scored, earlier)
    found = [reply] if reply else [_statement(turn, group, classifier) for group in _groups(scored)]
    if found and _in_role_play(turn, earlier, classifier):
        return []
    return list(dict.fromkeys(found))[:MAX_PER_TURN]


def best_statement(turn: TurnRow, classifier: Classifier) -> Statement | None:
    """The likeliest sentence, however unlikely: for a turn that a model has chosen to keep."""
    scored = _scored(turn.text, classifier)
    return _statement(turn, [max(scored, key=lambda each: each.score)], classifier) if scored else None


def _scored(text: str, classifier: Classifier) -> list[_Scored]:
    own = [each for each in _own_sentences(text, classifier) if len(each.text) <= MAX_CHARS]
    if not own:
        return []
    judge = _in_short_turn if len(text) <= _SHORT_TURN_CHARS else _in_long_turn
    return judge(text, own, classifier)


def _in_short_turn(text: str, own: list[Sentence], classifier: Classifier) -> list[_Scored]:
    """Sarcasm and hypotheses often span sentences, so the best sentence is weighed against the whole.

    Only the whole goes through the encoder, and the index needs that vector anyway.
    """
    doubt = _doubt_of_impersonal(masked(text))
    parts = [_judged(each, classifier.glance, doubt) for each in own]
    best = max(each.score for each in parts)
    is_all_own = 1 < len(own) == len(sentences(text))
    whole = own[0]._replace(text=text if is_all_own else " ".join(each.text for each in own))

    def blended(read: Callable[[str], Reading]) -> float:
        score = _judged(whole, read, doubt).score
        return score if len(own) == 1 else best + _WHOLE_TURN_WEIGHT * (score - best)

    if abs(score := blended(classifier.glance)) < _CLEAR_FROM:
        score = blended(classifier.read)
    # The others lose nothing if the best stays, so that a second fact is not lost beside a certain one.
    shift = score - best if score <= KEPT_FROM or best <= KEPT_FROM else 0.0
    return [each._replace(score=each.score + shift) for each in parts]


def _in_long_turn(text: str, own: list[Sentence], classifier: Classifier) -> list[_Scored]:
    paragraphs = list(accumulate(each.opens_paragraph for each in own))
    lengths: Counter[int] = Counter()
    for paragraph, each in zip(paragraphs, own, strict=True):
        lengths[paragraph] += len(each.text)
    scored = []
    for paragraph, each in zip(paragraphs, own, strict=True):
        doubt = _doubt_of_length(lengths[paragraph]) + _doubt_of_length(len(text)) / (1 if paragraph else 2)
        impersonal = _doubt_of_impersonal(masked(each.text), len(text))
        judged = _judged(each, classifier.glance, impersonal)
        if abs(judged.score - doubt) < _CLEAR_FROM:
            judged = _judged(each, classifier.read, impersonal)
        scored.append(judged._replace(score=judged.score - doubt))
    return scored


def _judged(sentence: Sentence, read: Callable[[str], Reading], impersonal_doubt: float) -> _Scored:
    text = without_name(sentence.text)
    reading = read(text)
    doubt = _DOUBT if reading.language == "en" else _FOREIGN_DOUBT
    if text.endswith(":") or (" " not in text and text.isascii()):  # A heading, a link or a lone word.
        doubt += _FRAGMENT_DOUBT
    elif text.endswith(_QUESTION_MARKS) and not _STATEMENT_END.search(text):
        doubt += _QUESTION_DOUBT
    else:
        doubt -= reading.core * (_NEED_CREDIT if reading.section == "health" else _INSTRUCTION_CREDIT)
    if reading.language == "en":  # News and standing orders often name nobody.
        doubt += impersonal_doubt * (1 - max(reading.change, reading.core * (len(text) <= 2 * _TERSE_CHARS)))
    chance = reading.chance(*_KEPT_KINDS) * (1 + reading.chance("correction"))  # "Email me instead" is both.
    return _Scored(sentence, reading, _log_odds(chance) - doubt)


def _doubt_of_impersonal(text: str, turn_chars: int = 0) -> float:
    """Pasted prose and questions about the world name no speaker. People drop the "I" only when brief."""
    if _FIRST_PERSON.search(text):
        return 0.0
    return _IMPERSONAL_DOUBT + _IMPERSONAL_SLOPE * log(max(1.0, (turn_chars or len(text)) / _TERSE_CHARS))


def _doubt_of_length(chars: int) -> float:
    return _DOUBT_PER_LOG_LENGTH * log(max(1.0, chars / _SHORT_TURN_CHARS))


def _own_sentences(text: str, classifier: Classifier) -> Iterator[Sentence]:
    """Those before a handover, such as "Translate this:", unless a quotation or block marks its end."""

    def hands_over(words: str) -> bool:
        chance = classifier.glance(words).chance(*_HANDOVER_KINDS)
        return (classifier.read(words).chance(*_HANDOVER_KINDS) if 0.2 < chance < 0.7 else chance) > 0.5

    found = list(sentences(text))
    del found[_MAX_SENTENCES // 2 : -_MAX_SENTENCES // 2]
    has_closing = len(found) > 2 and found[-1].opens_paragraph and not COLON.search(text[-200:])
    if has_closing and hands_over(found[-1].text):  # "Summarise the above."
        return
    for sentence in found:
        head, *rest = COLON.split(masked(sentence.text), 1)
        if (rest or sentence is not found[-1]) and not sentence.shows_paste and hands_over(head):
            return
        yield sentence


def _in_role_play(turn: TurnRow, earlier: Lookup, classifier: Classifier) -> bool:
    for each in (turn, *islice(said_before(turn, earlier), _PLAY_TURNS)):
        for sentence in sentences(each.text)[:3]:
            reading = classifier.glance(sentence.text)
            if reading.chance("end_of_play") > 0.3:
                return False
            if each is not turn and reading.chance("role_play") > _PLAY_FROM:
                return True
    return False


def _answer(
    turn: TurnRow, scored: list[_Scored], earlier: Lookup, classifier: Classifier
) -> Statement | None:
    """A short reply to a question about the speaker, unless it stands alone: "Window or aisle? Aisle."."""
    question = question_before(turn, earlier) if len(turn.text) <= _ANSWER_CHARS else None
    if not question or classifier.glance(question).asks < 0.15:
        return None
    asked, first = classifier.read(question), scored[0]
    replies = 1 - first.reading.chance("request") - first.reading.chance("passing") / 3
    needed = _ASKS_FROM if len(turn.text.split()) > 1 else _ASKS_FROM_FOR_A_WORD
    stands_alone = first.score > KEPT_FROM and _OPENS_WITH_SPEAKER.match(first.sentence.text)
    if asked.asks < needed or replies < 0.25 or stands_alone or first.sentence.text.endswith(_QUESTION_MARKS):
        return None
    said = [each.sentence.text for each in scored if each is first or each.reading.chance("request") < 0.6]
    text = dated(" ".join(said), first.reading.language, turn.local_time, upcoming=False).text
    return Statement(f"{question} {text}", asked.section)


def _correction(turn: TurnRow, scored: list[_Scored], earlier: Lookup) -> Statement | None:
    """It takes the section of what it corrects, and is dropped if that gave no memory."""
    reading, before = scored[0].reading, next(said_before(turn, earlier), None)
    if before is None or len(turn.text) > _ANSWER_CHARS or reading.chance("correction") < 0.4:
        return None
    return Statement(" ".join(each.sentence.text for each in scored), reading.section, corrects=before.id)


def _groups(scored: list[_Scored]) -> list[list[_Scored]]:
    """Each kept sentence, with the neighbours that complete it or that its pronouns need."""
    groups: list[list[_Scored]] = []
    for each in scored:
        group = groups[-1] if groups else []
        fits = sum(len(member.sentence.text) + 1 for member in (*group, each)) <= MAX_CHARS
        if group and fits and not each.sentence.opens_paragraph and _belong(group[-1], each):
            group.append(each)
        else:
            groups.append([each])
    return [group for group in groups if max(each.score for each in group) > KEPT_FROM]


def _belong(first: _Scored, second: _Scored) -> bool:
    if _REFERS_BACK.match(second.sentence.text) and second.reading.chance("request") < 0.5:
        return True
    if first.sentence.text[-1].isalnum():  # A line with no stop is a heading or an item of a list.
        return False
    weaker, stronger = sorted((first, second), key=lambda each: each.score)
    if weaker.score > KEPT_FROM:  # News often takes two sentences: "New flat! It's in Leith."
        is_news = max(first.reading.change, second.reading.change) > 0.5
        return is_news and not _OPENS_WITH_SPEAKER.match(second.sentence.text)
    is_part = weaker.score > JOINED_FROM or weaker.reading.chance("value") > 0.1
    return is_part and stronger.score > KEPT_FROM


def _statement(turn: TurnRow, group: list[_Scored], classifier: Classifier) -> Statement:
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
        return glance(part).chance(*_KEPT_KINDS) > 0.6

    if masked(text) != text:
        return text
    for cut in _CLAUSE_END.finditer(text, 1, _LEAD_IN_CHARS):
        head, rest = text[: cut.start()], text[cut.end() :]
        if (
            _OPENS_WITH_SPEAKER.match(rest)
            and glance(head).chance("request", "passing") > 0.6
            and is_kept(rest)
        ):
            text = rest
            break
    cuts = list(_CLAUSE_END.finditer(text)) if text.endswith(_QUESTION_MARKS) else []
    if cuts and glance(text[cuts[-1].end() :]).chance("request") > 0.8 and is_kept(text[: cuts[-1].start()]):
        return text[: cuts[-1].start()]
    return text


def _log_odds(chance: float) -> float:
    return log((chance + 1e-4) / (1 - chance + 1e-4))
