"""A user's requests to forget something, or not to remember it."""

import re
from typing import NamedTuple

from keepworth.processors.policy.extractive.classifier import FORGETTING_KINDS, Classifier, Reading
from keepworth.processors.policy.extractive.conversation import Lookup, said_before
from keepworth.processors.policy.extractive.scoring import hands_over
from keepworth.processors.policy.extractive.sentences import COLON, SHORT_TURN_CHARS, sentences
from keepworth.schemas.stored.rows import TurnRow

# The judge costs an embedding, so it sees only what a glance leaves possible.
_POSSIBLE_FROM, _POSSIBLE_IN_PART_FROM = 0.11, 0.25
_OBEYED_FROM, _FOREIGN_OBEYED_FROM = 0.45, 0.53
_NAMES_SUBJECT_FROM = 0.8  # Then a statement that follows is news, and not the secret.
_EDGE_SENTENCES, _BARE_REQUEST_CHARS = 2, 100
# A request that retells its secret reads like a first telling, but for these words.
_TOLD_BEFORE = re.compile(r"(?i)(?<!as )(?<!like )\bI (?:told you|(?:mentioned|confided|let slip) that)\b")


class Request(NamedTuple):
    """One that does not look back is about its own turn, or the next.

    `rest` is whatever lasting the turn goes on to say, as in "Forget my address. I live in Ghent."
    """

    turn: TurnRow
    text: str
    reading: Reading
    rest: str = ""

    @property
    def looks_back(self) -> bool:
        is_new = 2 * self.reading.chance("do_not_keep") >= self.reading.chance(*FORGETTING_KINDS)
        return not is_new or _TOLD_BEFORE.search(self.text) is not None


def find_request(turn: TurnRow, classifier: Classifier) -> Request | None:
    """A short turn is judged whole. In the middle of a long one, a request is likelier to be pasted text."""
    said = [sentence.text for sentence in sentences(turn.text)] if turn.role == "user" else []
    edges = [*said[:_EDGE_SENTENCES], *said[_EDGE_SENTENCES:][-_EDGE_SENTENCES:]]
    is_short = len(turn.text) <= SHORT_TURN_CHARS
    parts = said if is_short else edges
    chances = [classifier.glance(part).chance(*FORGETTING_KINDS) for part in parts]
    whole = classifier.glance(turn.text).chance(*FORGETTING_KINDS) if is_short and said else 0.0
    if whole < _POSSIBLE_FROM and max(chances, default=0) < _POSSIBLE_IN_PART_FROM:
        return None
    at = said.index(parts[chances.index(max(chances))])
    text = " ".join(said) if is_short else said[at]
    request = Request(turn, text, classifier.study(text))
    chance, needed = request.reading.chance(*FORGETTING_KINDS), _OBEYED_FROM
    if request.reading.language != "en":  # Without the judge, talk around a request can drown it out.
        chance, needed = (chance + max(chances)) / 2, _FOREIGN_OBEYED_FROM
    if chance < needed:
        return None
    lead_ins = [*(COLON.split(part, 1)[0] for part in said[:at]), *COLON.split(said[at], 1)[:-1]]
    if any(hands_over(part, classifier) for part in lead_ins):
        return None
    rest = [part for part in said[at + 1 :] if classifier.glance(part).chance("lasting") > 0.85]
    if not rest:
        return request
    asked = " ".join(part for part in said if part not in rest)
    if (alone := classifier.study(asked)).chance("forget_topic") > _NAMES_SUBJECT_FROM:
        return Request(turn, asked, alone, " ".join(rest))
    return request._replace(text=asked, rest=" ".join(rest)) if request.looks_back else request


def was_announced(turn: TurnRow, earlier: Lookup, classifier: Classifier) -> bool:
    """Whether the speaker's last turn was only a request such as "Don't keep what I say next"."""
    before = next(said_before(turn, earlier), None) if turn.role == "user" else None
    if before is None or before.removed or not _is_bare(before.text):
        return False
    request = find_request(before, classifier)
    return request is not None and not request.looks_back


def _is_bare(text: str) -> bool:
    if len(text) > _BARE_REQUEST_CHARS:
        return False
    return len(sentences(text)) == 1 and not any(mark in text.rstrip(":：") for mark in ",:，、：")
