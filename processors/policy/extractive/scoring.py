"""How far each sentence of a turn is worth keeping. A score is the classifier's log-odds, less any doubts."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from math import log
from typing import NamedTuple

from keepworth.processors.policy.extractive.classifier import Classifier, Reading
from keepworth.processors.policy.extractive.sentences import (
    COLON,
    SHORT_TURN_CHARS,
    Sentence,
    masked,
    sentences,
    without_name,
)

MAX_CHARS = 500
KEPT_FROM = 0.0
KEPT_KINDS, _HANDOVER_KINDS = ("lasting", "soon"), ("handover", "role_play")
QUESTION_MARKS = ("?", "？", "؟")
_MAX_SENTENCES = 160
_DOUBT, _FOREIGN_DOUBT = 0.15, 0.7
_NEED_CREDIT, _INSTRUCTION_CREDIT = 0.9, 0.5  # A missed allergy costs more than a stray memory.
_IMPERSONAL_DOUBT, _IMPERSONAL_SLOPE, _TERSE_CHARS = 1.3, 2.5, 70
_LAID_OUT_DOUBT = 3.5  # For impersonal text of several lines, which is seldom typed.
_FRAGMENT_DOUBT, _QUESTION_DOUBT = 3.0, 1.5
_CLEAR_FROM = 0.8  # The judge costs an embedding, so it is asked only about a score within this.
_CLEAR_FROM_IN_LONG_TURN = 2.5  # Little is kept of those, and much of that would be junk.
_FEW_WORDS, _CLEAR_FROM_FEW_WORDS = 3, 4.0  # So few give the quick models little to go on.
_WHOLE_TURN_WEIGHT, _LONGER_TURN_WEIGHT = 0.5, 0.2  # In a longer turn, talk drowns out a fact.
_JUDGED_WHOLE_CHARS = 90  # The judge costs by the word, so of a longer turn it reads one sentence.
# Each sentence of a long text is another chance of a mistake, and long texts are mostly pasted.
_DOUBT_PER_LOG_LENGTH = 0.7
_FIRST_PERSON = re.compile(  # In a chat, "I" is often left out, as it is from a request to remember.
    r"\b(?:i|im|ive|my|mine|we|us|our|ours)\b|^(?:have|got|been|had|am|can'?t|diagnosed|born|remember)\b",
    re.IGNORECASE,
)
_ASKS = re.compile(r"(?:is|are|does) ", re.IGNORECASE)  # People often leave the question mark out.
# One word before a comma, as in "Anyway, is it open?", is no statement.
_STATEMENT_END = re.compile(r" [^ ]*, |[;:.!] | [-–—] |[，、：。！]")


class Scored(NamedTuple):
    sentence: Sentence
    reading: Reading
    score: float


def expect_turns(texts: Iterable[str], classifier: Classifier) -> None:
    """Have the classifier glance in one batch at what will be asked of it about these turns."""
    parts = []
    for text in texts:
        parts += [sentence.text for sentence in sentences(text)[:_MAX_SENTENCES]]
        parts += [text] if len(text) <= SHORT_TURN_CHARS else []
    classifier.expect(parts)


def scored_sentences(text: str, classifier: Classifier) -> list[Scored]:
    own = [each for each in _own_sentences(text, classifier) if len(each.text) <= MAX_CHARS]
    if not own:
        return []
    judge = _in_short_turn if len(text) <= SHORT_TURN_CHARS else _in_long_turn
    return judge(text, own, classifier)


def _in_short_turn(text: str, own: list[Sentence], classifier: Classifier) -> list[Scored]:
    """Sarcasm and hypotheses often span sentences, so the best sentence is weighed against the whole."""
    doubt = _doubt_of_impersonal(masked(text))
    parts = [_judged(each, classifier.glance, doubt) for each in own]
    best = max(each.score for each in parts)
    is_all_own = 1 < len(own) == len(sentences(text))
    whole = own[0]._replace(text=text if is_all_own else " ".join(each.text for each in own))

    weight = _WHOLE_TURN_WEIGHT if len(text) <= _JUDGED_WHOLE_CHARS else _LONGER_TURN_WEIGHT

    def blended(read: Callable[[str], Reading]) -> float:
        score = _judged(whole, read, doubt).score
        return score if len(own) == 1 else best + weight * (score - best)

    clear_from = _CLEAR_FROM if len(text.split()) > _FEW_WORDS else _CLEAR_FROM_FEW_WORDS
    if abs(score := blended(classifier.glance)) < clear_from:
        if len(text) <= _JUDGED_WHOLE_CHARS:
            score = blended(classifier.study)
        else:
            likeliest = max(parts, key=lambda each: each.score).sentence
            score += _judged(likeliest, classifier.study, doubt).score - best
    # The others lose nothing if the best stays, so that a second fact is not lost beside a certain one.
    shift = score - best if score <= KEPT_FROM or best <= KEPT_FROM else 0.0
    return [each._replace(score=each.score + shift) for each in parts]


def _in_long_turn(text: str, own: list[Sentence], classifier: Classifier) -> list[Scored]:
    paragraphs = list(accumulate(each.opens_paragraph for each in own))
    lengths: Counter[int] = Counter()
    for paragraph, each in zip(paragraphs, own, strict=True):
        lengths[paragraph] += len(each.text)
    scored = []
    for paragraph, each in zip(paragraphs, own, strict=True):
        doubt = _doubt_of_length(lengths[paragraph]) + _doubt_of_length(len(text)) / (1 if paragraph else 2)
        impersonal = _doubt_of_impersonal(masked(each.text), len(text))
        judged = _judged(each, classifier.glance, impersonal)
        if -_CLEAR_FROM < judged.score - doubt < _CLEAR_FROM_IN_LONG_TURN:
            judged = _judged(each, classifier.study, impersonal)
        scored.append(judged._replace(score=judged.score - doubt))
    return scored


def _judged(sentence: Sentence, read: Callable[[str], Reading], impersonal_doubt: float) -> Scored:
    text = without_name(sentence.text)
    reading = read(text)
    doubt = _DOUBT if reading.language == "en" else _FOREIGN_DOUBT
    if text.endswith(":") or (" " not in text and text.isascii()):  # A heading, a link or a lone word.
        doubt += _FRAGMENT_DOUBT
    elif (text.endswith(QUESTION_MARKS) or _ASKS.match(text)) and not _STATEMENT_END.search(text):
        doubt += _QUESTION_DOUBT
    else:
        doubt -= reading.core * (_NEED_CREDIT + doubt if reading.section == "health" else _INSTRUCTION_CREDIT)
    if reading.language == "en":  # Brief news and standing orders often name nobody.
        excuse = max(reading.change, reading.core) ** 2 if impersonal_doubt < _LAID_OUT_DOUBT else 0.0
        doubt += impersonal_doubt * (1 - excuse)
    chance = reading.chance(*KEPT_KINDS) * (1 + reading.chance("correction"))  # "Email me instead" is both.
    return Scored(sentence, reading, _log_odds(chance) - doubt)


def _doubt_of_impersonal(text: str, turn_chars: int = 0) -> float:
    """Pasted prose and questions about the world name no speaker. People drop the "I" only when brief."""
    if _FIRST_PERSON.search(text):
        return 0.0
    doubt = _IMPERSONAL_DOUBT + _IMPERSONAL_SLOPE * log(max(1.0, (turn_chars or len(text)) / _TERSE_CHARS))
    return max(doubt, _LAID_OUT_DOUBT) if "\n" in text.strip() else doubt


def _doubt_of_length(chars: int) -> float:
    return _DOUBT_PER_LOG_LENGTH * log(max(1.0, chars / SHORT_TURN_CHARS))


def hands_over(words: str, classifier: Classifier) -> bool:
    """Whether what follows is somebody else's text, or play."""
    chance = classifier.glance(words).chance(*_HANDOVER_KINDS)
    return (classifier.study(words).chance(*_HANDOVER_KINDS) if 0.12 < chance < 0.7 else chance) > 0.5


def _own_sentences(text: str, classifier: Classifier) -> Iterator[Sentence]:
    """Those before a handover, such as "Translate this:", unless a quotation or block marks its end."""

    found = list(sentences(text))
    del found[_MAX_SENTENCES // 2 : -_MAX_SENTENCES // 2]
    has_closing = len(found) > 2 and found[-1].opens_paragraph and not COLON.search(text[-200:])
    if has_closing and hands_over(found[-1].text, classifier):  # "Summarise the above."
        return
    for sentence in found:
        head, *rest = COLON.split(masked(sentence.text), 1)
        if (rest or sentence is not found[-1]) and not sentence.shows_paste and hands_over(head, classifier):
            return
        yield sentence


def _log_odds(chance: float) -> float:
    return log((chance + 1e-4) / (1 - chance + 1e-4))
