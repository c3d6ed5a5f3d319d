"""How a question is put to the answering model, and how its reply is scored."""

import re
from collections import Counter
from string import ascii_uppercase

from keepworth.trainer.evaluation.cases import Question

_ARTICLES = {"a", "an", "the"}
_ANSWERER = "You are the user's assistant. Use what you know about them, which is given as data."


def answer_messages(question: Question, notes: str) -> list[dict[str, str]]:
    """The notes come first, so that a server's prefix cache serves all the questions about them."""
    if question.options:
        listed = "\n".join(map("({}) {}".format, ascii_uppercase, question.options))
        ask = f"Which reply suits this user best?\n{listed}\n\nAnswer with the letter alone."
    else:
        ask = "Answer in a few words, with no explanation."
    known = f"What you know:\n{notes}\n\n" if notes else ""
    content = f"{known}The user says: {question.text}\n\n{ask}"
    return [{"role": "system", "content": _ANSWERER}, {"role": "user", "content": content}]


def without_thoughts(reply: str) -> str:
    """What a reasoning model says after its `<think>` block. Nothing, if it was cut off inside that."""
    return reply.rpartition("</think>")[2].partition("<think>")[0].strip()


def score(question: Question, reply: str) -> float:
    """1 or 0 for multiple choice, and word F1 for an open answer."""
    if question.options:
        return float(chosen_option(reply, question.options) == question.answer)
    return word_f1(reply, question.answer)


def chosen_option(reply: str, options: list[str]) -> str | None:
    """The option that a reply names or quotes. The article in "A good choice is (C)" is not a choice."""
    by_letter = dict(zip(ascii_uppercase, options, strict=False))
    for pattern in (
        r"^\W*([A-Za-z])(?:[^\w\s'’]|\s*$|\n)",
        r"\(([A-Za-z])\)",
        r"\b([A-Z])\b(?! [a-z])|\b([B-H])\b",
    ):
        for match in re.finditer(pattern, reply):
            if option := by_letter.get(match[match.lastindex or 0].upper()):
                return option
    return next((option for option in options if option in reply), None)


def word_f1(reply: str, answer: str) -> float:
    said, wanted = _words(reply), _words(answer)
    shared = (said & wanted).total()
    return 2 * shared / (said.total() + wanted.total()) if shared else 0.0


def _words(text: str) -> Counter[str]:
    """An answer that is only an article, such as the option letter A, keeps it."""
    words = re.findall(r"\w+", text.casefold())
    return Counter([word for word in words if word not in _ARTICLES] or words)
