"""A user's requests to forget something, or not to remember it, and what each refers to."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from keepworth.processors.policy.extractive.classifier import Classifier, Reading
from keepworth.processors.policy.extractive.conversation import Lookup, said_before
from keepworth.processors.policy.extractive.sentences import COLON, masked, sentences
from keepworth.processors.policy.extractive.wording import wording
from keepworth.schemas.stored.rows import TurnRow

_KINDS = ("forget_topic", "forget_that", "do_not_keep", "retraction")
_FOREIGN_OBEYED_FROM, _NAMED_OBEYED_FROM, _UNNAMED_OBEYED_FROM, _RETRACTED_FROM = 0.4, 0.35, 0.9, 0.5
_HOPELESS = 0.03
_NAMES_FORGETTING = re.compile(
    r"\b(?:forg[eo]t(?!table|ful)|eras|delet|remov|wip[ei]|scr(?:ub|ap|atch)|str[iu]c?k|purg|expung|drop|discard|disregard"
    r"|un(?:learn|say|said|sav|rem|know|hear)|record|retain|notes?\b|bin\b|clear|blank"
    r"|memori[sz]|(?:your|ur|from|in|to|of) (?:[\w-]+ )?memory"
    r"|rid\b|gone\b|lose\b|(?:rub|cross|blot|leave) \w+ out"
    r"|between (?:us|you|our)|out of (?:your|what)"
    r"|pretend|never (?:said|told|heard|mention|happen)|didn.?t hear"
    r"|(?:not|\w+n['’]?t|never|no|stop|without)\b[^.!?]{0,45}"
    r"\b(?:remember(?!,)|sav|stor|keep|kept|log|hold|hang|fil))",
    re.IGNORECASE,
)
# A verb that is put to the assistant, and an object that can only be what it was told.
_PUT_TO_YOU = r"(?:^|[,;.!?] |\b(?:please|pls|kindly|just|so|and|(?:can|could|would|will) you|you to) )"
_WHAT_WAS_TOLD = (
    r"(?:(?:what(?:ever)?|everything|anything|all) (?:that )?(?:i(?:['’]ve| have)? (?:just )?"
    r"(?:said|told|shared|mentioned)|you (?:know|remember|have|hold|stored|saved) (?:about|on))"
    r"|[^.?!]{1,60} (?:from|out of) (?:your|ur) (?:memory|head|mind|brain|notes))\b"
)
_LEAVES_NO_DOUBT = re.compile(
    r"^(?:pls|please) (?:don['’]?t|do not) [^.?!]{0,45}\b(?:remember|memori[sz]e) (?:it|this|that)\b"
    r"|\bi should(?:n['’]?t| not| never) have (?:said|told|typed|mentioned|shared)\b[^?]{0,60}"
    r"\b(?:forget|delete|erase|wipe|unlearn|scrub)\b"
    rf"|{_PUT_TO_YOU}(?:(?:forget|unlearn) (?:that )?i (?!forg)"
    rf"|(?:forget|erase|delete|wipe|purge|scrub|remove|ditch|clear|discard) {_WHAT_WAS_TOLD})",
    re.IGNORECASE,
)
_THE_OPPOSITE = re.compile(
    r"\b(?:do not|don.?t|never|did you|have you) (?:ever |you )?(?:forg[eo]t|erase|delete|wipe)",
    re.IGNORECASE,
)
_OTHER_SENSE = re.compile(
    r"(?:not|n.t|dont|never) (?:ever |gonna |going to )?forget"
    r"|\bi (?:\w+ to |always |have )?(?:forg[eo]t|(?:do|ca)(?:n.?t| ?not) remember)"
    r"|\b(?:my|this|the) account\W*$",
    re.IGNORECASE,
)
_DISOWNS = re.compile(
    r"\b(?:typ|wr[oi]t|sent|true|lie|jok|kidding|made|not me|n.t me|back|using|mess|phone)", re.IGNORECASE
)
_EDGE_SENTENCES, _SHORT_TURN_CHARS, _BARE_REQUEST_CHARS = 3, 300, 100
# What a candidate gains from being in the speaker's last turn, the one before, and the one before that.
_RECENT = (0.2, 0.1, 0.05)
_POINTING_BACK = 2.5  # "Forget that" multiplies those gains.
_SHARED_WORD, _FOREIGN_COSINE = 0.25, 0.2
_LIKELY, _CERTAIN = 0.33, 0.65


class Request(NamedTuple):
    """One that does not look back is about its own turn, or the next.

    `rest` is whatever lasting the turn goes on to say, as in "Forget my address. I live in Ghent."
    """

    turn: TurnRow
    text: str
    reading: Reading
    looks_back: bool
    rest: str = ""


class Candidate(Struct):
    """A memory, or a turn that gave none. `cosine` is to the request, by the classifier's encoder."""

    id: str
    text: str
    turns: list[str]
    is_memory: bool
    cosine: float = 0.0


def find_request(turn: TurnRow, classifier: Classifier) -> Request | None:
    """A request opens or closes a turn. In the middle of a long one, it is likelier to be pasted text."""
    said = [masked(sentence.text) for sentence in sentences(turn.text)] if turn.role == "user" else []
    parts = [*said[:_EDGE_SENTENCES], *said[_EDGE_SENTENCES:][-_EDGE_SENTENCES:]]
    heads = [COLON.split(part, 1)[0] for part in parts[:_EDGE_SENTENCES] if COLON.search(part)]
    whole = [" ".join(said)] if len(said) > 1 and len(turn.text) <= _SHORT_TURN_CHARS else []
    asking = [part for part in (*heads, *parts, *whole) if _asks(part, classifier)]
    if not asking:
        return None
    back = [
        part for part in asking if part not in heads and classifier.read(part).chance("forget_topic") > 0.5
    ]
    best = max(back or asking, key=lambda part: classifier.read(part).chance(*_KINDS))
    reading = classifier.read(best)
    at = said.index(best) if best in said else len(said)
    if any(classifier.glance(part).chance("handover") > 0.5 for part in (*heads, *said[:at]) if part != best):
        return None
    if best in heads:  # "Forget this after you answer: ..." is about what follows.
        return Request(turn, best, reading, looks_back=reading.chance("forget_topic") > 0.5)
    if _is_about_its_own_turn(reading) and at == len(said) - 1 and asking[-1] in whole:
        reading = classifier.read(asking[-1])  # The turn may hold the secret, or only regret the one before.
    if _is_about_its_own_turn(reading):
        return Request(turn, best, reading, looks_back=False)
    rest = [part for part in said[at + 1 :] if classifier.glance(part).chance("lasting") > 0.85]
    return Request(turn, " ".join(said[: at + 1])[-_SHORT_TURN_CHARS:], reading, True, " ".join(rest))


def _is_about_its_own_turn(reading: Reading) -> bool:
    return reading.chance("do_not_keep") > reading.chance("forget_topic", "forget_that", "retraction")


def _asks(text: str, classifier: Classifier) -> bool:
    """A mistake hides a memory, so in English the words must bear the classifier out, unless it is sure."""
    if _THE_OPPOSITE.search(text):
        return False
    if _LEAVES_NO_DOUBT.search(text):
        return True
    glance = classifier.glance(text)
    if glance.chance(*_KINDS) < _HOPELESS:
        return False
    if glance.language != "en":
        return glance.chance(*_KINDS) >= _FOREIGN_OBEYED_FROM
    named = _NAMES_FORGETTING.search(text) and not _OTHER_SENSE.search(text)
    if named:
        return classifier.read(text).chance(*_KINDS) >= _NAMED_OBEYED_FROM
    if _DISOWNS.search(text) and classifier.read(text).chance("retraction") >= _RETRACTED_FROM:
        return True
    return glance.chance(*_KINDS) >= 0.5 and classifier.read(text).chance(*_KINDS) >= _UNNAMED_OBEYED_FROM


def was_announced(turn: TurnRow, earlier: Lookup, classifier: Classifier) -> bool:
    """Whether the speaker's last turn was only a request such as "Don't keep what I say next"."""
    before = next(said_before(turn, earlier), None)
    if before is None or before.removed or len(before.text) > _BARE_REQUEST_CHARS:
        return False
    request = find_request(before, classifier)
    return request is not None and not request.looks_back and _is_bare(before.text)


def _is_bare(text: str) -> bool:
    return len(sentences(text)) == 1 and not any(mark in text.rstrip(":：") for mark in ",:，、：")


def targets(request: Request, candidates: Sequence[Candidate], recent: Sequence[str]) -> list[Candidate]:
    """What the request most likely means, and anything else that is plainly on the same subject.

    `recent` names the speaker's turns before it in the conversation, the latest first.
    """
    points_back = request.reading.chance("forget_that", "retraction") > request.reading.chance("forget_topic")
    stems, english = wording(request.text).stems, request.reading.language == "en"

    def likeness(each: Candidate) -> float:
        shared = [stem for stem in wording(each.text).stems & stems if english or len(stem) != 3]
        return (each.cosine if english else _FOREIGN_COSINE) + _SHARED_WORD * min(len(shared), 2 - english)

    def merit(each: Candidate) -> float:
        gains = [gain for name, gain in zip(recent, _RECENT, strict=False) if name in each.turns]
        return likeness(each) + max(gains, default=0.0) * (_POINTING_BACK if points_back else 1)

    best = max(candidates, key=merit, default=None)
    if best is None or merit(best) < _LIKELY:
        return []
    if points_back:
        latest = [name for name in recent[: len(_RECENT)] if name in best.turns][:1]
        return [each for each in candidates if each is best or any(name in each.turns for name in latest)]
    bar = max(_CERTAIN, likeness(best) - 0.15)
    return [best, *(each for each in candidates if each is not best and likeness(each) >= bar)]
