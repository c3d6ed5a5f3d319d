"""Keeps users' details out of what a release stores. A guideline is shown with every bank's turns."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from keepworth.processors.intake.redact import redact
from keepworth.processors.text.words import content_words
from keepworth.trainer.data.episodes import Episode

MASK = "…"
# A word that this many banks use belongs to the domain, and identifies no one.
COMMON_BANKS = 3
QUOTE_WORDS = 6
_WORD = re.compile(r"\w+")


class Details:
    """`public` is text that was not written from users' words, such as the guideline so far."""

    def __init__(self, episodes: Sequence[Episode], public: str) -> None:
        texts: dict[str, set[str]] = defaultdict(set)
        for episode in episodes:
            texts[episode.bank].update(_texts(episode))
        banks = Counter(word for held in texts.values() for word in content_words("\n".join(held)))
        self._common = {word for word, count in banks.items() if count >= COMMON_BANKS}
        self._public, self._public_quotes = content_words(public), set(_quotes(public))

    def masked(self, text: str, seen: Sequence[Episode]) -> str:
        """The text without secrets, nor the names, rare words and quotations of the episodes behind it."""
        sources = {source for episode in seen for source in _texts(episode)}
        speakers = " ".join({turn.speaker or "" for episode in seen for turn in episode.turns})
        private = (content_words("\n".join(sources)) - self._common | content_words(speakers)) - self._public
        quotes = {quote for source in sources for quote in _quotes(source)} - self._public_quotes
        text = redact(text)
        quoted = {
            start + step
            for start, quote in enumerate(_quotes(text))
            if quote in quotes
            for step in range(QUOTE_WORDS)
        }
        places = itertools.count()
        return _WORD.sub(
            lambda w: MASK if next(places) in quoted or content_words(w[0]) & private else w[0], text
        )


def _texts(episode: Episode) -> Iterator[str]:
    yield from (turn.text for turn in episode.turns)
    yield from (episode.question.text, episode.question.answer, episode.feedback, episode.response)
    yield from (*episode.question.options, *episode.recalled)


def _quotes(text: str) -> Iterator[tuple[str, ...]]:
    words = [word.casefold() for word in _WORD.findall(text)]
    return (tuple(words[at : at + QUOTE_WORDS]) for at in range(len(words) - QUOTE_WORDS + 1))
