"""A text as the classifier sees it: hashed runs of letters and words, and pieces of a fixed vocabulary."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

from keepworth.processors.policy.extractive.sentences import masked

BUCKETS = 1 << 15
_READ_CHARS = 500
_WORD_START = "▁"  # As in the vocabulary.
_LONGEST_PIECE, _LONGEST_RUN = 14, 4
_CACHED_WORDS = 16_384
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_TOKEN = re.compile(r"[\w']+|[^\w\s]")
_DIGIT = re.compile(r"\d")


def normalised(text: str) -> str:
    """No quotations, one case, one apostrophe and one digit. A closing stop or shout tells nothing."""
    folded = unicodedata.normalize("NFKC", masked(text)[:_READ_CHARS]).lower().replace("’", "'")
    return _DIGIT.sub("0", " ".join(folded.split()).rstrip(".。!"))


def buckets(plain: str) -> NDArray[np.uint16]:
    """The buckets of a normalised text's runs of 2 to 4 characters, words and pairs of words."""
    letters = np.frombuffer(f" {plain} ".encode("utf-32-le", "replace"), np.uint32).astype(np.uint64)
    hashes, runs = letters * _MIXER, []
    for size in range(1, _LONGEST_RUN):
        hashes = (hashes[:-1] + letters[size:]) * _MIXER
        runs.append(hashes)
    tokens = " ".join(["^", *_TOKEN.findall(plain), "$"]).encode(errors="replace").split()
    words = np.array(list(map(xxh32_intdigest, tokens)), np.uint64) * _MIXER
    pairs = (words[:-1] + (words[1:] >> np.uint64(1))) * _MIXER
    found = (np.concatenate([*runs, words, pairs]) >> np.uint64(65 - BUCKETS.bit_length())).astype(np.uint16)
    found.sort()
    return np.concatenate([found[:1], found[1:][found[1:] != found[:-1]]])


class Vocabulary:
    """Cuts each word into the longest pieces that it has, from the left."""

    def __init__(self, names: Sequence[str]) -> None:
        self._rows = dict(zip(names, range(len(names)), strict=True))
        self._cut = lru_cache(_CACHED_WORDS)(self._cut_word)

    def pieces(self, plain: str) -> list[int]:
        """At least one, for a normalised text."""
        return [row for word in plain.split() or [""] for row in self._cut(_WORD_START + word)]

    def _cut_word(self, word: str) -> list[int]:
        found, start = [], 0
        while start < len(word):
            end = min(len(word), start + _LONGEST_PIECE)
            while end > start and word[start:end] not in self._rows:
                end -= 1
            if end > start:
                found.append(self._rows[word[start:end]])
            start = max(end, start + 1)
        return found
