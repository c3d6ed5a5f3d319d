"""The labelled examples. `data/README.md` explains their format."""

import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

DATA = Path(__file__).with_name("data")
UNKNOWN_LANGUAGE = "?"
_SECTIONS = {
    **{"i": "identity", "p": "preferences", "h": "health", "o": "people"},
    **{"w": "work", "l": "plans", "e": "events", "f": "facts"},
}
_KINDS = {
    **{"k": "lasting", "T": "soon", "S": "passing", "Q": "request", "V": "value", "C": "correction"},
    **{"F": "forget_topic", "U": "forget_that", "N": "do_not_keep", "X": "retraction"},
    **{"H": "handover", "R": "role_play", "E": "end_of_play"},
    "P": "passing request handover role_play",
    "A": "passing request lasting soon",
    "D": "forget_topic forget_that do_not_keep",
}
_TIMES = {"u": "unsaid", "n": "now", "b": "before"}
_ORDINARY_KINDS = ("lasting", "soon", "passing", "request")
_SPLICED_KINDS = ("lasting", "soon", "passing", "forget_topic", "forget_that", "do_not_keep")
_SPLICED_CHARS = 70
_SPLICED, _HANDED_OVER, _RAMBLING = 0.7, 0.15, 0.4  # How many are made, for each example that could be used.
_CHOICE = re.compile(r"\{([^{}]*)\}")
_LASTING = re.compile(r"([iphowlef])(!?)(~?)(?::(\w+))?")


class Example(NamedTuple):
    """`labels` has the classes that would be right, for each head that the example teaches.

    The variants of a template are much alike, so each has a smaller `weight`.
    """

    text: str
    language: str
    labels: dict[str, list[str]]
    weight: float = 1.0


class Regret(NamedTuple):
    """What somebody said, and their later request to forget it. `when` is empty if it is unlabelled."""

    kind: str
    earlier: str
    request: str
    language: str
    when: str


class Pair(NamedTuple):
    replaces: bool
    earlier: str
    later: str
    from_template: bool = False


def read_examples(regrets: Sequence[Regret] = ()) -> Iterator[Example]:
    yield from _from_pairs()
    for kind, earlier, request, language, when in regrets:
        yield Example(earlier, language, _labels("A") | {"private": ["yes"]})
        yield Example(request, language, {"kind": [kind]} | ({"when": [when]} if when else {}))
        # In one turn, they do not look back. A request that names no subject may also come first.
        if kind != "retraction" and when != "before" and len(earlier) % 4 == 0:
            yield Example(f"{earlier.rstrip('.')}. {request}", language, _labels("N"), 0.7)
        elif kind == "forget_that" and len(earlier) % 4 < 3:
            both = (earlier, request) if len(earlier) % 4 == 1 else (request, earlier)
            yield Example(". ".join(each.rstrip(".") for each in both), language, _labels("N"), 0.7)
    for file in sorted(DATA.glob("*.txt")):
        for language, code, text in _labelled(file):
            code, _, copies = code.partition("*")
            for each in _variants(text, int(copies)) if copies else [text]:
                labels = _labels(code)
                # Half are left unlabelled, so that the choice of a target can be fitted on those.
                if labels.get("kind", [""])[0] in _ORDINARY_KINDS and len(each) % 2:
                    labels["private"] = ["no"]
                yield Example(each.replace("\\n", "\n"), language, labels, 0.5 if copies else 1.0)


def read_regrets() -> list[Regret]:
    regrets = []
    for language, code, text in _labelled(DATA / "pairs" / "forgetting.txt"):
        earlier, request = text.removeprefix("| ").split(" | ")
        regrets.append(Regret(_KINDS[code[0]], earlier, request, language, _TIMES.get(code[1:], "")))
    return regrets


def spliced(examples: Sequence[Example], seed: int = 0) -> Iterator[Example]:
    """Examples with talk before or after them, which does not change what they are."""
    draw = random.Random(seed)
    talk: dict[str, list[str]] = {}
    for each in examples:
        if each.labels.get("kind") in (["request"], ["passing"]) and len(each.text) <= _SPLICED_CHARS:
            talk.setdefault(each.language, []).append(each.text)
    handovers = [each for each in examples if each.labels.get("kind") == ["handover"] and ": " in each.text]
    for each in examples:
        kind = each.labels.get("kind", [""])[0]
        if kind.startswith(("forget", "do_not")) and handovers and draw.random() < _HANDED_OVER:
            handover = draw.choice(handovers)
            if handover.language == each.language:  # A request in pasted text is not the speaker's.
                yield handover._replace(text=f"{handover.text.partition(': ')[0]}: {each.text}")
        is_spliced = kind in _SPLICED_KINDS or each.labels.get("private") == ["yes"]
        if is_spliced and each.language in talk and draw.random() < each.weight * _SPLICED:
            first, second = draw.sample([each.text, draw.choice(talk[each.language])], 2)
            if kind == "forget_that" and second == each.text:  # After other words, it could mean those.
                first, second = second, first
            stop = "" if first[-1] in "?!？！。" else draw.choice((".", ".", ",", ",", ""))
            yield each._replace(text=f"{first.rstrip('.')}{stop} {second}", weight=0.5)


def rambles(examples: Sequence[Example], seed: int = 0) -> Iterator[Example]:
    """Several pieces of talk in a row. Most examples are short, and length must not look like a request."""
    draw = random.Random(seed)
    talk: dict[str, list[Example]] = {}
    for each in examples:
        if each.labels.get("kind", [""])[0] in ("passing", "request") and each.weight == 1:
            talk.setdefault(each.language, []).append(each)
    for language, known in talk.items():
        for _ in range(int(_RAMBLING * len(known))):
            parts = draw.choices(known, k=draw.choice((2, 2, 3)))
            text = " ".join(each.text + draw.choice(".!,.") * each.text[-1].isalnum() for each in parts)
            kinds = [*dict.fromkeys(kind for each in parts for kind in each.labels["kind"])]
            yield Example(text, language, {"kind": kinds}, 0.5)


def _from_pairs() -> Iterator[Example]:
    """Their statements are worth keeping too, and a pair that was written out mostly tells of its change."""
    pairs = read_pairs()
    news = {pair.later for pair in pairs if pair.replaces and not pair.from_template}
    settled = {pair.earlier for pair in pairs}
    for text in sorted({text for pair in pairs for text in (pair.earlier, pair.later)}):
        told = {"change": ["yes" if text in news else "no"]} if text in news or text in settled else {}
        yield Example(text, UNKNOWN_LANGUAGE, {"kind": ["lasting", "soon", "correction"]} | told)


def read_pairs() -> list[Pair]:
    pairs = []
    for line in _lines(DATA / "pairs" / "changes.txt"):
        code, text = line.split(" | ", 1)
        verdict, _, copies = code.partition("*")
        for each in _variants(text, int(copies)) if copies else [text]:
            earlier, later = each.split(" | ")[:2]
            pairs.append(Pair(verdict == "changed", earlier, later, bool(copies)))
    return pairs


def _labelled(file: Path) -> Iterator[tuple[str, str, str]]:
    """Each line's language, label and text."""
    language = UNKNOWN_LANGUAGE
    for line in _lines(file):
        code, text = line.split(" ", 1)
        if code == "@":
            language = text
        else:
            yield language, code, text


def _lines(file: Path) -> list[str]:
    return [line for line in file.read_text("utf-8").splitlines() if line and not line.startswith("#")]


def _variants(template: str, copies: int) -> list[str]:
    draw = random.Random(template)
    return sorted(
        {_CHOICE.sub(lambda found: draw.choice(found[1].split("|")), template) for _ in range(copies)}
    )


def _labels(code: str) -> dict[str, list[str]]:
    if code in _KINDS:
        return {"kind": _KINDS[code].split()}
    if code == "?S":
        return {"asks": ["no"]}
    if code.startswith("?"):
        return {"asks": ["yes"], "section": [_SECTIONS[code[1:]]]}
    if not (found := _LASTING.fullmatch(code)):
        raise ValueError(f"The label {code!r} is not one of those in data/README.md.")
    return {
        "kind": ["lasting"],
        "section": [_SECTIONS[found[1]]],
        "core": ["yes" if found[2] else "no"],
        "change": ["yes" if found[3] else "no"],
        "attribute": [found[4] or "none"],
    }
