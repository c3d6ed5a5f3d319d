"""Rules that name a subject, put to the model one turn at a time. Its answers correct the draft's guess.

A small model copies the guess whatever its prompt says, yet it can tell whether one message is about one
subject. It still decides on the whole round afterwards, so a capable one keeps the last word.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from keepworth.processors.policy.instructions import rules_for_a_model, rules_in
from keepworth.processors.policy.llm.prompt import Prompt
from keepworth.processors.text.tokens import clip
from keepworth.schemas.stored.instructions import SKIP, Instructions
from keepworth.schemas.stored.rows import TurnRow

# The text of the model's reply to each of some conversations.
Ask = Callable[[list[list[dict[str, str]]]], Sequence[str]]

CHECK, CHECK_TOKENS = "Answer yes or no.", 1
MAX_RULES = 12
_TEXT_TOKENS, _SUBJECT_TOKENS = 300, 60
_KEEP = "(?:keep|store|save|record|remember)"
_RULE = re.compile(
    rf"(?:[-*] )?(?:(?P<wanted>always {_KEEP})|(?:never|do not|don['’]t) {_KEEP}|leave out) "
    r"(?P<subject>.+?)[.!;]?",
    re.IGNORECASE,
)
_CONDITION = re.compile(r"\b(?:unless|except|if|but|only|without|other than|apart from)\b", re.IGNORECASE)


class Rule(NamedTuple):
    """A turn about the `subject` gets this `guess`. With None it is kept, in whichever section."""

    subject: str
    guess: str | None

    def changes(self, guess: str) -> bool:
        """No rule moves a turn out of `health`, on which the core relies."""
        if self.guess is None:
            return guess == SKIP
        return guess != self.guess and (self.guess == SKIP or guess != "health")


def as_sentence(subject: str, *, wanted: bool) -> str:
    return f"{'Always' if wanted else 'Never'} keep {subject}."


def checkable_rules(guideline: str, instructions: Instructions) -> list[Rule]:
    """A later one overrules an earlier: the operator the guideline, and leaving out keeping."""
    sections = [
        Rule(purpose.rstrip(". ") or name, name)
        for name, purpose in instructions.sections.items()
        if name not in instructions.off
    ]
    rules = [*_parsed(rules_in(guideline)), *sections, *_parsed(rules_for_a_model(instructions))]
    return rules[-MAX_RULES:]


def correct_guesses(prompts: Sequence[Prompt], rules: Sequence[Rule], ask: Ask) -> None:
    """A turn is asked about only under the rules that would change its guess."""
    for rule in rules:
        due = [(prompt, turn) for prompt in prompts for turn in _changeable(prompt, rule)]
        texts = [_kept_text(prompt, turn) if rule.guess == SKIP else turn.text for prompt, turn in due]
        for (prompt, turn), found in zip(due, are_about(rule.subject, texts, ask), strict=True):
            if found:
                prompt.set_guess(turn, rule.guess or prompt.drafted_section(turn) or "facts")


def are_about(subject: str, texts: Sequence[str], ask: Ask) -> list[bool]:
    """Any reply but yes is a no, so a model that thinks first is left to follow its prompt."""
    subject = clip(subject, _SUBJECT_TOKENS)
    question = f"Does this message tell or ask anything about {subject}, even indirectly?\nMessage: "
    system = {"role": "system", "content": CHECK}
    prompts = [[system, {"role": "user", "content": question + clip(text, _TEXT_TOKENS)}] for text in texts]
    return [reply.strip().lower().startswith("yes") for reply in ask(prompts)] if prompts else []


def _parsed(sentences: Sequence[str]) -> list[Rule]:
    """A rule with a condition is left to the prompt: its exception is about its subject too."""
    matches = (_RULE.fullmatch(sentence) for sentence in sentences if not _CONDITION.search(sentence))
    rules = [Rule(match["subject"], None if match["wanted"] else SKIP) for match in matches if match]
    return sorted(dict.fromkeys(rules), key=lambda rule: rule.guess == SKIP)


def _changeable(prompt: Prompt, rule: Rule) -> Iterator[TurnRow]:
    turns = (prompt.turns[number - 1] for number in prompt.asked)
    return (turn for turn in turns if rule.changes(prompt.guess(turn)))


def _kept_text(prompt: Prompt, turn: TurnRow) -> str:
    return " ".join(edit.text for edit in prompt.drafted(turn)) or turn.text
