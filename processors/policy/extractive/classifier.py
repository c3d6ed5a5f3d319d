"""The trained classifier: what kind of thing a sentence is, in any of its languages.

It averages two models. A linear one reads hashed runs of letters and, in English, a sentence encoder's
vector. A small network reads word pieces, whose vectors come from a multilingual model and so carry meaning
across languages. `python -m keepworth.trainer.writer` fits the weights.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from math import sqrt
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from keepworth.processors.policy.extractive import features
from keepworth.processors.policy.extractive.network import Vector, pooled, windows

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
    "core": ("no", "yes"),
    "change": ("no", "yes"),
    "asks": ("no", "yes"),
}
_CACHED_READINGS = 4_096
_ENDS = np.cumsum([len(classes) for classes in HEADS.values()]).tolist()
COLUMNS = {head: slice(end - len(HEADS[head]), end) for head, end in zip(HEADS, _ENDS, strict=True)}
_STARTS = np.array([columns.start for columns in COLUMNS.values()])
_SIZES = np.array([len(classes) for classes in HEADS.values()])


class Reading(Struct, frozen=True):
    """A text's chance of each kind, and what it would be as a memory.

    `core` is the chance that it is a standing instruction or a safety need, and `change` that it tells of a
    change. `asks` is the chance that, as the assistant's question, it asks for a lasting fact.
    """

    kinds: dict[str, float]
    sections: Vector
    attributes: Vector
    core: float
    change: float
    asks: float
    language: str
    logits: Vector
    buckets: NDArray[np.uint16]

    def chance(self, *kinds: str) -> float:
        return sum(map(self.kinds.__getitem__, kinds))

    @property
    def section(self) -> str:
        return HEADS["section"][int(self.sections.argmax())]


class Classifier:
    """`read` uses the sentence encoder, `encode`. `glance` does without, at about a tenth of the cost."""

    def __init__(self, weights: Mapping[str, NDArray[Any]], encode: Callable[[str], Vector]) -> None:
        self.weights, self.encode = weights, encode
        self._vocabulary = features.Vocabulary(weights["vocabulary"].tobytes().decode().split("\n"))
        self._languages: list[str] = weights["languages"].tolist()
        # A sentence is read several times in its round, and a memory in every round that compares it.
        self.glance, self.read = (lru_cache(_CACHED_READINGS)(each) for each in (self._glance, self._read))

    def _glance(self, text: str) -> Reading:
        weights, plain = self.weights, features.normalised(text)
        buckets, pieces = features.buckets(plain), self._vocabulary.pieces(plain)
        summed = np.ones(len(buckets), np.float32) @ weights["hashed"].take(buckets, axis=0).astype(
            np.float32
        )
        linear = summed * weights["hashed_scale"] / sqrt(len(buckets)) + weights["bias"]
        # Row by row: for one whole product BLAS would start threads, which spin for far longer than it takes.
        rows = windows(weights["pieces"].take(pieces, axis=0))[:, None]
        hidden = (rows @ weights["patterns"])[:, 0] + weights["pattern_bias"]
        logits = linear[: _ENDS[-1]] + pooled(np.maximum(hidden, 0), len(pieces)) @ weights["output"]
        return _reading(logits, self._languages[int(linear[_ENDS[-1] :].argmax())], buckets)

    def _read(self, text: str) -> Reading:
        if (reading := self.glance(text)).language != "en":
            return reading
        return _reading(reading.logits + self.encode(text) @ self.weights["encoded"], "en", reading.buckets)


def _reading(logits: Vector, language: str, buckets: NDArray[np.uint16]) -> Reading:
    odds = np.exp(logits - logits.max())
    chances = odds / np.add.reduceat(odds, _STARTS).repeat(_SIZES)
    listed = chances.tolist()
    return Reading(
        dict(zip(HEADS["kind"], listed, strict=False)),
        chances[COLUMNS["section"]],
        chances[COLUMNS["attribute"]],
        listed[COLUMNS["core"]][1],
        listed[COLUMNS["change"]][1],
        listed[COLUMNS["asks"]][1],
        language,
        logits,
        buckets,
    )
