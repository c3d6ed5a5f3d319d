"""The trained classifier: what kind of thing a sentence is, in any of its languages.

It averages two quick models. A linear one reads hashed runs of letters and, in English, a sentence encoder's
vector. A small network reads word pieces, whose vectors come from a multilingual model and so carry meaning
across languages. The judge, which is that encoder with a trained adapter, settles the hard cases in English.
`python -m keepworth.trainer.writer` fits the weights.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from keepworth.processors.policy.extractive import features
from keepworth.processors.policy.extractive.network import Vector, pooled, windows
from keepworth.processors.policy.extractive.sentences import masked

# A row of logits for each text, or for each pair of an earlier and a later text.
Judge = Callable[[Sequence[str] | Sequence[tuple[str, str]]], Vector]

# Each head's classes, in the order of the weights' columns.
HEADS: dict[str, tuple[str, ...]] = {
    "kind": (
        *("lasting", "soon", "passing", "request", "value", "correction"),
        *("forget_topic", "forget_that", "do_not_keep", "retraction", "handover", "role_play", "end_of_play"),
    ),
    "section": ("identity", "preferences", "health", "people", "work", "plans", "events", "facts"),
    "attribute": (
        *("none", "name", "home", "age", "partner", "job", "study", "tool", "provider", "schedule"),
        *("car", "device", "plan", "pet", "medicine", "diet", "contact"),
    ),
    "when": ("unsaid", "now", "before"),
    "core": ("no", "yes"),
    "change": ("no", "yes"),
    "asks": ("no", "yes"),
    "private": ("no", "yes"),
}
FORGETTING_KINDS = ("forget_topic", "forget_that", "do_not_keep", "retraction")
# The judge's columns are the kinds of a text, and then what the later text of a pair may do to the earlier.
RELATIONS = ("forgets", "replaces")
_JUDGED_CHARS, _CACHED_READINGS, _BATCH = 400, 8_192, 32
_JUDGES_SHARE = 0.8
_ENDS = np.cumsum([len(classes) for classes in HEADS.values()]).tolist()
COLUMNS = {head: slice(end - len(HEADS[head]), end) for head, end in zip(HEADS, _ENDS, strict=True)}
_STARTS = np.array([columns.start for columns in COLUMNS.values()])
_SIZES = np.array([len(classes) for classes in HEADS.values()])


class Reading(Struct, frozen=True):
    """A text's chance of each kind, and what it would be as a memory.

    `core` is the chance that it is a standing instruction or a safety need, and `change` that it tells of a
    change. `asks` is the chance that, as the assistant's question, it asks for a lasting fact.
    `private` is the chance that it is the sort of thing that people ask to have forgotten. `times` has the
    chances of each class of "when": what a request to forget says of when its subject came up.
    """

    kinds: dict[str, float]
    sections: Vector
    attributes: Vector
    times: Vector
    core: float
    change: float
    asks: float
    private: float
    section: str
    language: str
    logits: Vector
    buckets: NDArray[np.uint16]

    def chance(self, *kinds: str) -> float:
        return sum(map(self.kinds.__getitem__, kinds))


class Classifier:
    """`glance` is the cheapest reading. `read` adds the sentence encoder, and `study` the judge."""

    def __init__(
        self, weights: Mapping[str, NDArray[Any]], encode: Callable[[str], Vector], judge: Judge
    ) -> None:
        self.weights, self.encode, self.judge = weights, encode, judge
        self._vocabulary = features.Vocabulary(weights["vocabulary"].tobytes().decode().split("\n"))
        self._languages: list[str] = weights["languages"].tolist()
        # A sentence is read several times in its round, and a memory in every round that compares it.
        self._glanced: dict[str, Reading] = {}
        self.read, self.study = (lru_cache(_CACHED_READINGS)(each) for each in (self._read, self._study))

    def glance(self, text: str) -> Reading:
        return self._glanced.get(text) or self._glance([text])[0]

    def expect(self, texts: Iterable[str]) -> None:
        """Glance at these now, since a text costs several times less in a batch than alone."""
        new = sorted({text for text in texts if text not in self._glanced}, key=len)
        for start in range(0, min(len(new), _CACHED_READINGS // 2), _BATCH):
            self._glance(new[start : start + _BATCH])

    def pieces(self, text: str) -> list[int]:
        """The rows of the text's word pieces in the weights."""
        return self._vocabulary.pieces(features.normalised(text))

    def relation(self, name: str, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """The judge's log-odds of one of `RELATIONS`, for each earlier and later text in English."""
        shown = [(as_judged(earlier), as_judged(later)) for earlier, later in pairs]
        column = len(HEADS["kind"]) + RELATIONS.index(name)
        return self.judge(shown)[:, column].tolist() if pairs else []

    def _glance(self, texts: Sequence[str]) -> list[Reading]:
        weights, plains = self.weights, list(map(features.normalised, texts))
        buckets = features.buckets(plains)
        summed = weights["hashed"].take(buckets.T, axis=0).sum(axis=0, dtype=np.int32).astype(np.float32)
        sizes = (buckets > 0).sum(axis=1, keepdims=True, dtype=np.float32)
        linear = summed * weights["hashed_scale"] / np.sqrt(sizes) + weights["bias"]
        logits = linear[:, : _ENDS[-1]] + self._by_pieces(list(map(self._vocabulary.pieces, plains)))
        languages = [self._languages[at] for at in linear[:, _ENDS[-1] :].argmax(axis=1).tolist()]
        readings = _readings(logits, languages, buckets)
        if len(self._glanced) > _CACHED_READINGS:
            self._glanced = {}
        self._glanced.update(zip(texts, readings, strict=True))
        return readings

    def _by_pieces(self, texts: list[list[int]]) -> Vector:
        weights, pieces = self.weights, features.padded(texts)
        lengths = np.array([[len(text)] for text in texts], np.float32)
        present = (np.arange(pieces.shape[1]) < lengths)[..., None]
        # Row by row: for one whole product BLAS would start threads, which spin for far longer than it takes.
        rows = windows(weights["pieces"].take(pieces, axis=0) * present)[:, :, None]
        hidden = np.maximum((rows @ weights["patterns"])[:, :, 0] + weights["pattern_bias"], 0) * present
        return np.asarray((pooled(hidden, lengths)[:, None] @ weights["output"])[:, 0])

    def _read(self, text: str) -> Reading:
        if (reading := self.glance(text)).language != "en":
            return reading
        logits = reading.logits + self.encode(text) @ self.weights["encoded"]
        return _readings(logits[None], ["en"], [reading.buckets])[0]

    def _study(self, text: str) -> Reading:
        if (reading := self.glance(text)).language != "en":
            return reading
        logits, kinds = reading.logits.copy(), COLUMNS["kind"]
        logits[kinds] += _JUDGES_SHARE * (self.judge([as_judged(text)])[0, kinds] - logits[kinds])
        return _readings(logits[None], ["en"], [reading.buckets])[0]


def as_judged(text: str) -> str:
    """A closing shout becomes a stop, since in the examples it comes mostly with passing remarks."""
    shown = masked(text)[:_JUDGED_CHARS].encode(errors="replace").decode()
    return shown.rstrip("!") + "." * shown.endswith("!")


def _readings(logits: Vector, languages: list[str], buckets: Iterable[NDArray[np.uint16]]) -> list[Reading]:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    chances = odds / np.add.reduceat(odds, _STARTS, axis=1).repeat(_SIZES, axis=1)
    sections, attributes, times = (chances[:, COLUMNS[head]] for head in ("section", "attribute", "when"))
    kinds = [dict(zip(HEADS["kind"], row, strict=True)) for row in chances[:, COLUMNS["kind"]].tolist()]
    yeses = chances[:, COLUMNS["core"].start + 1 :: 2].T.tolist()
    names = [HEADS["section"][at] for at in sections.argmax(axis=1).tolist()]
    return list(map(Reading, kinds, sections, attributes, times, *yeses, names, languages, logits, buckets))
