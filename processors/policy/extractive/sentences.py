"""A turn's sentences, and the marks that show pasted text: quotations, code and tagged blocks."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from sentencex import get_sentence_boundaries

from keepworth.processors.text.inserted import without_blocks

MAX_READ_CHARS, SHORT_TURN_CHARS = 20_000, 400
_BLOCK = re.compile(r"```.*?(?:```|\Z)|\"\"\".*?(?:\"\"\"|\Z)|^(?:>|\t| {4})[^\n]*", re.DOTALL | re.MULTILINE)
_QUOTED = re.compile(
    r"\"[^\"]{1,2000}\"|“[^”]{1,2000}”|„[^“”]{1,2000}[“”]|«[^»]{1,2000}»|「[^」]{1,2000}」"
    r"|(?<![\w'])'(?:[^'\n]|(?<=\w)'(?=\w)){20,2000}+'(?!\w)"
)
_LINE = re.compile(r"\S.*")
# German writes "3. Mai", with a stop that ends no sentence.
_ORDINAL_STOP = re.compile(r"(?<=\d)\.(?= (?:Jan|Feb|Mär|Apr|Mai\b|Ju[nl]i\b|Aug|Sep|Okt|Nov|Dez))")
_WRAPPED = re.compile(r"(?<=[^\n]{59}[a-z,]) ?\n(?=[a-z])")  # Text pasted from a page breaks in mid-sentence.
_BULLET = re.compile(r"(?:[-*•]|\d{1,2}[.)]) +")
_CODE = re.compile(
    r"[{}|\\]|</?\w+>|==|=>|\w\(\)|\w\.\w+\(|\w ?= ?[\w\"'\[]|;$|^(?:#|//|/\*|-- )|\s(?:#|//) "
)
_NAME_PREFIX = re.compile(
    r"(?:\[(\w[\w .'-]{1,30})\]:?|([A-ZÀ-ÞА-Я][\w'-]{1,20}(?: [A-Z][\w'-]{1,20})?):) +(?=\S)"
)
_NOT_A_NAME = re.compile(
    r"update|note|fyi|btw|ps|edit|correction|context|background|reminder|remember|news|important|also|question",
    re.IGNORECASE,
)
COLON = re.compile(r":(?:\s|$)|：")
_PASTED = "\0"


class Sentence(NamedTuple):
    """`opens_paragraph` follows a blank line. `shows_paste` has a quotation or block in or after it."""

    text: str
    opens_paragraph: bool
    shows_paste: bool


def masked(text: str) -> str:
    """The text as the classifier reads it: what is quoted is not the speaker's own claim."""
    return _QUOTED.sub('"…"', _BLOCK.sub("\n", text))


@lru_cache(maxsize=256)  # A round's turns, each of which is split several times.
def sentences(text: str) -> tuple[Sentence, ...]:
    """Lines of code are left out. Of a huge turn, only the start and the end are read."""
    return tuple(_sentences(text))


def _sentences(text: str) -> Iterator[Sentence]:
    if len(text) > MAX_READ_CHARS:
        half = MAX_READ_CHARS // 2
        text = text[:half].rpartition("\n")[0] + "\n\n" + text[-half:].partition("\n")[2]
    elif (quote := _QUOTED.fullmatch(text.strip())) and len(list(_spans(quote[0][1:-1]))) == 1:
        text = quote[0][1:-1]  # A turn that is all one quoted sentence is the speaker's own.
    text = _BLOCK.sub(f"\n{_PASTED}\n", without_blocks(text))
    text = _WRAPPED.sub(" ", text)
    blanked = _QUOTED.sub(lambda quote: f'"{"x" * (len(quote[0]) - 2)}"', text)  # No sentence ends in one.
    previous_end = 0
    for start, end in _spans(blanked):
        if blanked[start] != _PASTED and not _CODE.search(blanked[start:end]):
            pasted = '"xxx' in blanked[start:end] or blanked[end : end + 20].lstrip().startswith(
                (_PASTED, '"x')
            )
            yield Sentence(text[start:end], blanked.count("\n", previous_end, start) > 1, pasted)
        previous_end = end


def named_speaker(text: str) -> str:
    """The name in "Ben: I live in Cork.", as a group chat's log has it."""
    found = _NAME_PREFIX.match(text)
    name = (found[1] or found[2]) if found else ""
    return "" if _NOT_A_NAME.fullmatch(name) else name


def without_name(text: str) -> str:
    return _NAME_PREFIX.sub("", text, 1) if named_speaker(text) else text


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each sentence starts and ends. In a chat, the end of a line ends one too."""
    for line in _LINE.finditer(_ORDINAL_STOP.sub("_", text)):
        offset = bullet.end() if (bullet := _BULLET.match(line[0])) else 0
        for found in get_sentence_boundaries("en", line[0][offset:]):
            start = line.start() + offset + found["start_index"]
            if sentence := found["text"].rstrip():
                yield start, start + len(sentence)
