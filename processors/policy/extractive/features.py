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


def buckets(plains: Sequence[str]) -> NDArray[np.uint16]:
    """For each normalised text, a row with the buckets of its words, word pairs and runs of 2 to 4 letters.

    A bucket occurs once in a row. The rest of the row is bucket 0, which counts for nothing.
    """
    letters = np.array([f" {plain} " for plain in plains])[:, None].view(np.uint32).astype(np.uint64)
    hashes, runs = letters * _MIXER, []
    for size in range(1, _LONGEST_RUN):
        hashes = (hashes[:, :-1] + letters[:, size:]) * _MIXER
        runs.append(hashes * (letters[:, size:] > 0))
    tokens = (" ".join(["^", *_TOKEN.findall(plain), "$"]).encode(errors="replace") for plain in plains)
    words = padded([list(map(xxh32_intdigest, each.split())) for each in tokens]).astype(np.uint64) * _MIXER
    pairs = (words[:, :-1] + (words[:, 1:] >> np.uint64(1))) * _MIXER * (words[:, 1:] > 0)
    found = (np.hstack([*runs, words, pairs]) >> np.uint64(65 - BUCKETS.bit_length())).astype(np.uint16)
    found.sort()
    found[:, 1:] *= found[:, 1:] != found[:, :-1]
    return found


def padded(rows: Sequence[list[int]]) -> NDArray[np.int64]:
    """Filled up with zeros to the length of the longest."""
    width = max(map(len, rows))
    return np.array([row + [0] * (width - len(row)) for row in rows], np.int64)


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
