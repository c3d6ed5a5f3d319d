"""What a request to forget refers to. A candidate's merit is its log-odds against there being no target."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepworth.processors.policy.extractive.classifier import Classifier, Reading
from keepworth.processors.policy.extractive.forgetting import Request
from keepworth.processors.policy.extractive.network import Vector
from keepworth.processors.policy.extractive.wording import wording

RECENT_TURNS = 3
NEAREST = 10  # Besides the recent, only so many candidates are put to the judge.
_PLAIN_FROM, _POSSIBLE_FROM = 4.0, 0.1
_BEST_MATCHES = 2


class Candidate(NamedTuple):
    """A memory with the turns that it came from, or a turn."""

    id: str
    text: str
    turns: list[str]
    is_memory: bool


class _Pieces(NamedTuple):
    """A text's distinct word pieces, with vectors of unit length."""

    rows: NDArray[np.intp]
    vectors: Vector
    rarity: Vector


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
    rows = list(range(len(candidates)))
    if classifier.glance(request.text).language == "en":
        near = nearest(request.text, [each.text for each in candidates], classifier)
        rows = [row for row in rows if ages[row] < RECENT_TURNS or row in near]
    likeness = likenesses(request.text, [candidates[row].text for row in rows], classifier)
    times = classifier.glance(request.text).times
    merits, timeless = (
        target_features(request.reading, times, likeness, each) @ classifier.weights["target"]
        for each in ([ages[row] for row in rows], [RECENT_TURNS] * len(rows))
    )
    shown = [candidates[row] for row in rows]
    names_subject = _share_of_topic(request.reading) > 0.5
    found = _likeliest(shown, merits, names_subject) + _possible_turns(shown, merits, candidates)
    if names_subject and merits.max() >= 0:
        found += [each for each, merit in zip(shown, timeless, strict=True) if merit > _PLAIN_FROM]
    return [each for each in shown if each in found]


def _likeliest(candidates: Sequence[Candidate], merits: Vector, names_subject: bool) -> list[Candidate]:
    """The best candidate, with what else is meant of the same turn."""
    if merits.max() < 0:
        return []
    best, found = candidates[int(merits.argmax())], []
    for each, merit in zip(candidates, merits, strict=True):
        # A memory that is most of the chosen turn must go with it, or the turn's words would still show.
        is_most_of_it = not best.is_memory and 2 * len(each.text) > len(best.text)
        is_beside_best = each is best or not set(best.turns).isdisjoint(each.turns)
        if is_beside_best and (merit >= 0 or not names_subject or is_most_of_it):
            found.append(each)
    return found


def _possible_turns(
    shown: Sequence[Candidate], merits: Vector, everything: Sequence[Candidate]
) -> list[Candidate]:
    """Little is lost by hiding a turn that gave no memory, so a fair chance that it is meant is enough."""
    chances = np.exp(merits - np.logaddexp.reduce(merits, initial=0))
    sources = {name for each in everything if each.is_memory for name in each.turns}
    return [
        each
        for each, chance in zip(shown, chances, strict=True)
        if not each.is_memory and each.id not in sources and chance >= _POSSIBLE_FROM
    ]


def nearest(request: str, texts: Sequence[str], classifier: Classifier) -> list[int]:
    """The rows of the texts that are most like the request, by the encoder and by their words."""
    vector, stems = classifier.encode(request), wording(request).stems
    scores = [classifier.encode(text) @ vector + bool(wording(text).stems & stems) / 4 for text in texts]
    return sorted(range(len(texts)), key=lambda row: -scores[row])[:NEAREST]


def likenesses(request: str, texts: Sequence[str], classifier: Classifier) -> Vector:
    """For each text, the signs that the request means it, wherever it was said.

    The judge and the encoder read only English, so every sign has one weight there and one elsewhere.
    """
    asked, stems = classifier.glance(request), wording(request).stems
    pieces, signs = _pieces(request, classifier), []
    for text in texts:
        said, shared = classifier.glance(text), wording(text).stems & stems
        telling = sum(len(stem) not in (3, 4) for stem in shared)  # Short words are mostly grammar.
        subject = np.sqrt(said.sections * asked.sections).sum()
        by_pieces = _by_pieces(pieces, _pieces(text, classifier))
        signs.append([1.0, min(telling, 2), *by_pieces, said.private**0.5, subject])
    found = np.zeros((len(texts), 2 * len(signs[0]) + 2), np.float32)
    if asked.language != "en":
        found[:, : len(signs[0])] = signs
        return found
    verdicts = classifier.relation("forgets", [(text, request) for text in texts])
    cosines = [4 * classifier.encode(text) @ classifier.encode(request) for text in texts]
    found[:, len(signs[0]) :] = np.column_stack([signs, verdicts, cosines])
    return found


def _pieces(text: str, classifier: Classifier) -> _Pieces:
    rows = np.unique(classifier.pieces(text))
    vectors, rarity = (classifier.weights[name][rows].astype(np.float32) for name in ("pieces", "rarity"))
    return _Pieces(rows, vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6), rarity)


def _by_pieces(asked: _Pieces, said: _Pieces) -> tuple[float, float]:
    """How far two texts have the same rare word pieces, and how far they have ones of like meaning."""
    rarity = np.outer(asked.rarity, said.rarity)
    same = (rarity * (asked.rows[:, None] == said.rows)).sum()
    alike = (rarity * (asked.vectors @ said.vectors.T)).max(axis=1)
    return float(np.log1p(same)), float(np.sort(alike)[-_BEST_MATCHES:].sum())


def target_features(reading: Reading, times: Vector, likeness: Vector, ages: Sequence[int]) -> Vector:
    """Likeness counts in one way for "forget my salary", and in another for "forget that".

    What it counts to be recent depends also on whether the request says "just now" or "back in May".
    """
    share, age = _share_of_topic(reading), np.eye(RECENT_TURNS + 1)[list(ages)]
    by_age = [each * age for each in (*(share * times), 1 - share)]
    return np.hstack([share * likeness, (1 - share) * likeness, *by_age], dtype=np.float32)


def _share_of_topic(reading: Reading) -> float:
    return reading.chance("forget_topic") / (
        reading.chance("forget_topic", "forget_that", "retraction") + 1e-9
    )
