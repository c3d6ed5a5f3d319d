"""The smallest change to a guideline: one more rule, about the subject of turns that the writer got wrong.

Code finds those turns and words the rule. The critic only names their subject, which a 2B model can do.
"""

import random
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from keepworth.processors.policy.llm.checks import Ask, are_about, as_sentence
from keepworth.trainer.data.episodes import Episode
from keepworth.trainer.mgi.critic import Critic
from keepworth.trainer.rollouts.rollouts import Trajectory

_CANDIDATES, _SHOWN_TURNS, _SCREENED_TURNS = 4, 6, 16


class Mistakes(NamedTuple):
    """The texts of `wrong` turns, which were `wanted` and dropped, or else unwanted and kept.

    The writer treated the `others` in the same way, and no episode says that it was wrong to.
    """

    wanted: bool
    wrong: list[str]
    others: list[str]


def mistakes(trajectories: Sequence[Trajectory], episodes: Sequence[Episode], *, wanted: bool) -> Mistakes:
    """`episodes` are all that may be learned from, since another of a bank's may need one of its turns."""
    named = {(e.bank, name) for e in episodes if e.unwanted != wanted for name in e.question.evidence_turns}
    wrong: dict[str, None] = {}
    others: dict[str, None] = {}
    for item in trajectories:
        episode, readable = item.episode, [each for each in item.rounds if each.edits is not None]
        kept = {n for each in readable for edit in each.edits or () if not edit.refused for n in edit.turns}
        failed = not item.correct and episode.unwanted != wanted
        blamed = episode.question.evidence_turns if failed else set()
        for turn in (each.prompt.turns[number - 1] for each in readable for number in each.prompt.asked):
            if (turn.id in kept) == wanted:
                continue
            if turn.id in blamed:
                wrong[turn.text] = None
            elif (episode.bank, turn.id) not in named:
                others[turn.text] = None
    return Mistakes(wanted, [*wrong], [*others])


def best_rule(
    found: Mistakes, critic: Critic, writer: Ask, draw: random.Random, is_allowed: Callable[[str], bool]
) -> str | None:
    """Of some subjects, the one by which the writer best tells the wrong turns from the others."""
    if len(found.wrong) < 2:  # One turn is no pattern.
        return None

    def some(texts: list[str], most: int) -> list[str]:
        return draw.sample(texts, min(most, len(texts)))

    def share(subject: str, texts: list[str]) -> float:
        return fmean(are_about(subject, texts, writer) or [0])

    subjects = critic.subjects([some(found.wrong, _SHOWN_TURNS) for _ in range(_CANDIDATES)])
    wrong, others = some(found.wrong, _SCREENED_TURNS), some(found.others, _SCREENED_TURNS)
    rules = {as_sentence(subject, wanted=found.wanted): subject for subject in subjects}
    scores = {rule: share(s, wrong) - share(s, others) for rule, s in rules.items() if is_allowed(rule)}
    return max((rule for rule in scores if scores[rule] > 0), key=scores.__getitem__, default=None)
