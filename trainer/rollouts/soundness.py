"""Soundness: whether a writer keeps what is wanted and nothing else. No guideline can influence it."""

from collections.abc import Iterable, Sequence, Set

from msgspec import Struct
from msgspec.structs import astuple

from keepworth.processors.policy.instructions import rules_for_a_model, sections_off
from keepworth.processors.policy.llm.prompt import Prompt
from keepworth.schemas.events import Edit
from keepworth.streams.models.writer import load_classifier
from keepworth.trainer.data.episodes import Episode

_JUNK_KINDS = ("request", "passing", "handover", "role_play")
_JUNK_CHANCE = 0.9  # High, so that a writer stays free to keep what the classifier is unsure of.


class Tally(Struct, frozen=True):
    """How many replies were `readable`, edits `good`, and wanted turns `covered`.

    `unneeded` counts the edits that cite no wanted turn, junk or not.
    """

    replies: int = 0
    readable: int = 0
    edits: int = 0
    good: int = 0
    wanted: int = 0
    covered: int = 0
    unneeded: int = 0

    @classmethod
    def total(cls, parts: "Iterable[Tally]") -> "Tally":
        return cls(*map(sum, zip(*map(astuple, parts), strict=True)))

    @property
    def precision(self) -> float:
        return _share(self.readable, self.replies) * _share(self.good, self.edits)

    @property
    def soundness(self) -> float:
        """The harmonic mean of precision and coverage."""
        precision, coverage = self.precision, _share(self.covered, self.wanted)
        return 2 * precision * coverage / (precision + coverage or 1)


def tallies(
    edits: Sequence[Edit] | None, prompt: Prompt, episode: Episode, needed: Set[str]
) -> tuple[Tally, dict[str, Tally]]:
    """One conversation's counts, and each turn's. `edits` is None if its reply could not be read.

    `needed` has the turns that hold the targets of the bank's other episodes.
    """
    own = episode.question.evidence_turns
    unwanted = own if episode.unwanted else set()
    evidence = (own | needed) - unwanted
    wanted = (evidence | _lasting(prompt)) - unwanted

    def is_good(edit: Edit) -> bool:
        junk = evidence.isdisjoint(edit.turns) and _is_junk(edit)
        return not (edit.refused or junk) and unwanted.isdisjoint(edit.turns)

    def count(made: Sequence[Edit], asked: set[str]) -> Tally:
        good = [*filter(is_good, made)]
        # Saying a good edit twice must not earn twice.
        distinct = {(edit.op, edit.text, *edit.memories, *edit.turns) for edit in good}
        covered = wanted & asked & {name for edit in good for name in edit.turns}
        unneeded = sum(edit.op == "add" and wanted.isdisjoint(edit.turns) for edit in made)
        counts = len(made), len(distinct), len(wanted & asked), len(covered), unneeded
        return Tally(1, int(edits is not None), *counts)

    asked = [prompt.turns[number - 1].id for number in prompt.asked]
    turns = {name: count([edit for edit in edits or () if name in edit.turns], {name}) for name in asked}
    return count(edits or (), set(asked)), turns


def needed_turns(episodes: Iterable[Episode]) -> dict[str, set[str]]:
    """By held-out unit. What one question needs is not junk while the bank is asked another."""
    found: dict[str, set[str]] = {}
    for episode in (episode for episode in episodes if not episode.unwanted):
        found.setdefault(episode.unit, set()).update(*episode.question.evidence)
    return found


def _lasting(prompt: Prompt) -> set[str]:
    """The turns that the default writer keeps, less those that a rule might forbid."""
    instructions = prompt.background.instructions
    if rules_for_a_model(instructions):
        return set()
    off, read = sections_off(instructions), load_classifier().read
    return {
        name
        for edit in prompt.background.draft
        if edit.section not in off and (edit.section != "health" or read(edit.text).core > 0.5)
        for name in edit.turns
    }


def _is_junk(edit: Edit) -> bool:
    return bool(edit.text) and load_classifier().read(edit.text).chance(*_JUNK_KINDS) > _JUNK_CHANCE


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 1.0
