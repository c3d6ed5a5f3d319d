"""The words that carry a sentence's meaning, for comparing what was said with what is remembered."""

from functools import lru_cache

from keepworth.processors.text.keywords import keywords

_CACHED_CHARS = 500


def content_words(text: str) -> frozenset[str]:
    """A bank's memories are compared again in every round, so short texts are cached."""
    return _cached(text) if len(text) <= _CACHED_CHARS else frozenset(keywords(text))


def overlap(one: frozenset[str], other: frozenset[str]) -> float:
    """The share of all their words that both have."""
    return len(one & other) / (len(one | other) or 1)


def one_of(options: str) -> str:
    """A pattern for any of some whole words, given with spaces between them and `_` for a space within."""
    return rf"\b(?:{'|'.join(options.split()).replace('_', '[ ]')})\b"


@lru_cache(maxsize=16_384)
def _cached(text: str) -> frozenset[str]:
    return frozenset(keywords(text))
