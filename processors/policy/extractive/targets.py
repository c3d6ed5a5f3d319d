"""What a request to forget refers to. A candidate's merit is its log-odds against there being no target."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keepworth.processors.policy.extractive.classifier import Classifier, Reading
from keepworth.processors.policy.extractive.forgetting import Request
from keepworth.processors.policy.extractive.network import Vector
from keepworth.processors.policy.extractive.wording import wording

RECENT_TURNS = 3
NEAREST = 10  # Besides the recent, only so many candidates are put to the judge.
_PLAIN_FROM = 3.5


class Candidate(NamedTuple):
    """A memory with the turns that it came from, or a turn."""

    id: str
    text: str
    turns: list[str]
    is_memory: bool


def targets(
    request: Request, candidates: Sequence[Candidate], recent: Sequence[str], classifier: Classifier
) -> list[Candidate]:
    """What the request most likely means, and anything else that is plainly on the same subject.

    `recent` names the speaker's turns before it in the conversation, the latest first.
    """
    if not candidates:
        return []
    recent = recent[:RECENT_TURNS]
    ages = [next((at for at, name in enumerate(recent) if name in c.turns), RECENT_TURNS) for c in candidates]
    near = nearest(request.text, [each.text for each in candidates], classifier)
    rows = [row for row, age in enumerate(ages) if age < RECENT_TURNS or row in near]
    likeness = likenesses(request.text, [candidates[row].text for row in rows], classifier)
    merits, timeless = (
        target_features(request.reading, likeness, each) @ classifier.weights["target"]
        for each in ([ages[row] for row in rows], [RECENT_TURNS] * len(rows))
    )
    if merits.max() < 0:
        return []
    best, names_subject = candidates[rows[merits.argmax()]], _share_of_topic(request.reading) > 0.5
    found = []
    for row, merit, by_subject in zip(rows, merits, timeless, strict=True):
        each = candidates[row]
        # A memory that is most of the chosen turn must go with it, or the turn's words would still show.
        is_meant = (
            merit >= 0 or not names_subject or (not best.is_memory and 2 * len(each.text) > len(best.text))
        )
        is_beside_best = each is best or not set(best.turns).isdisjoint(each.turns)
        if (is_beside_best and is_meant) or (names_subject and by_subject > _PLAIN_FROM):
            found.append(each)
    return found


def nearest(request: str, texts: Sequence[str], classifier: Classifier) -> list[int]:
    """The rows of the texts that are most like the request, by the encoder and by their words."""
    vector, stems = classifier.encode(request), wording(request).stems
    scores = [classifier.encode(text) @ vector + bool(wording(text).stems & stems) / 4 for text in texts]
    return sorted(range(len(texts)), key=lambda row: -scores[row])[:NEAREST]


def likenesses(request: str, texts: Sequence[str], classifier: Classifier) -> Vector:
    """For each text, the signs that the request means it, wherever it was said."""
    asked, stems = classifier.glance(request), wording(request).stems
    english = asked.language == "en"
    pairs = [(text, request) for text in texts]
    verdicts = classifier.relation("forgets", pairs) if english else [0.0] * len(texts)
    rows = []
    for text, verdict in zip(texts, verdicts, strict=True):
        said, shared = classifier.glance(text), wording(text).stems & stems
        telling = sum(len(stem) not in (3, 4) for stem in shared)  # Short words are mostly grammar.
        cosine = 4 * float(classifier.encode(text) @ classifier.encode(request))
        signs = [1.0, bool(shared), min(telling, 2)]
        # Where the judge and the encoder cannot read, coarser signs stand in for them.
        coarse = [said.private**0.5, np.sqrt(said.sections * asked.sections).sum()]
        in_english, in_others = [*signs, verdict, cosine], [*signs, *coarse]
        rows.append([*(english * each for each in in_english), *((not english) * each for each in in_others)])
    return np.array(rows, np.float32)


def target_features(reading: Reading, likeness: Vector, ages: Sequence[int]) -> Vector:
    """Each sign counts in one way for "forget my salary", and in another for "forget that"."""
    signs, share = np.hstack([likeness, np.eye(RECENT_TURNS + 1)[list(ages)]]), _share_of_topic(reading)
    return np.hstack([share * signs, (1 - share) * signs], dtype=np.float32)


def _share_of_topic(reading: Reading) -> float:
    return reading.chance("forget_topic") / (
        reading.chance("forget_topic", "forget_that", "retraction") + 1e-9
    )
