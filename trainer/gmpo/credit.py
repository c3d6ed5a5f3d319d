"""Where the reward goes: from a batch of trajectories to an advantage for each generated token."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from statistics import fmean, stdev
from typing import NamedTuple

from keepworth.processors.policy.llm.prompt import MERGE
from keepworth.schemas.settings.training import TrainingSettings
from keepworth.trainer.rollouts.endpoints import Sample
from keepworth.trainer.rollouts.rollouts import RolloutRound, Trajectory, groups

Spell = Callable[[list[int]], list[str]]  # The text of each token.
_WHOLE = ""  # Stands for the trajectory among the ids of its turns.
_KEY = re.compile(rf'"(\d{{1,4}}|{MERGE})"\s*:')


class Credited(NamedTuple):
    sample: Sample
    advantages: list[float]


def advantages(rewards: Sequence[float], *, standardised: bool) -> list[float]:
    """Each reward's distance from the group's mean: in deviations, or over the group's rate of success.

    The second makes a rare success weigh more than a rare slip. Otherwise the many decisions that are already
    right would grow ever surer, and end the exploration before the few wrong ones were learned.
    """
    mean, low, high = fmean(rewards), min(rewards), max(rewards)
    if high - low < 1e-6:
        return [0.0] * len(rewards)
    scale = stdev(rewards) if standardised else (mean - low) / (high - low)
    return [(reward - mean) / scale for reward in rewards]


def credited(trajectories: Sequence[Trajectory], settings: TrainingSettings, spell: Spell) -> list[Credited]:
    """The conversations that have something to teach. A group's trajectories are adjacent."""
    grouped, share = groups(trajectories, settings.train_group), settings.policy_answer_share
    if settings.policy_credit == "trajectory":
        return [each for group in grouped for each in _by_trajectory(group, share)]
    return [each for group in grouped for each in _by_turn(group, share, spell)]


def turn_rewards(group: Sequence[Trajectory], answer_share: float) -> list[dict[str, float]]:
    """Each trajectory's reward, worked out for the decision on each turn alone.

    A turn that holds the target earns the answer. What the others keep can crowd the target out or mislead,
    so they earn what is left unexplained: the answer, less its mean where the same evidence was kept.
    """
    evidence = group[0].episode.question.evidence_turns
    decided = [{n: (t, item) for item in each.rounds for n, t in item.turns.items()} for each in group]
    kept = [{name for name in evidence & turns.keys() if turns[name][0].edits} for turns in decided]
    found = []
    for trajectory, turns, own in zip(group, decided, kept, strict=True):
        expected = fmean(each.correct for each, theirs in zip(group, kept, strict=True) if theirs == own)
        rewards = {}
        for name, (tally, item) in turns.items():
            compliance = 1.0 if item.compliance is None else item.compliance
            answer = trajectory.correct - (0 if name in evidence else expected)
            rewards[name] = (1 - answer_share) * tally.soundness * compliance + answer_share * answer
        found.append(rewards)
    return found


def _by_trajectory(group: Sequence[Trajectory], share: float) -> Iterator[Credited]:
    found = advantages([trajectory.reward(share) for trajectory in group], standardised=True)
    for trajectory, advantage in zip(group, found, strict=True) if any(found) else ():
        for sample in filter(None, (item.reply.sample for item in trajectory.rounds)):
            yield Credited(sample, [advantage] * len(sample.completion))


def _by_turn(group: Sequence[Trajectory], share: float, spell: Spell) -> Iterator[Credited]:
    """A decision is compared with the group's others on that turn."""
    rewards: dict[str, dict[int, float]] = defaultdict(dict)
    for at, turns in enumerate(turn_rewards(group, share)):
        for name, reward in (turns | {_WHOLE: group[at].reward(share)}).items():
            rewards[name][at] = reward
    found = {
        name: dict(zip(each, advantages([*each.values()], standardised=False), strict=True))
        for name, each in rewards.items()
    }
    for at, trajectory in enumerate(group):
        for item in trajectory.rounds:
            if sample := item.reply.sample:
                owners = _owners(item, spell(sample.completion))
                if any(any(found[name].values()) for name in set(owners)):
                    yield Credited(sample, [found[name][at] for name in owners])


def _owners(item: RolloutRound, pieces: Sequence[str]) -> list[str]:
    """The turn that each token decides on: the one whose key came last."""
    prompt = item.prompt
    names = {str(number): prompt.turns[number - 1].id for number in prompt.asked}
    if len(names) == 1 and not prompt.alike:
        return [*names.values()] * len(pieces)
    if item.edits is None:  # The fault that made it unreadable could lie anywhere.
        return [_WHOLE] * len(pieces)
    keys = list(_KEY.finditer("".join(pieces)))
    owners, starts = [_WHOLE, *(names.get(key[1], _WHOLE) for key in keys)], [key.end() for key in keys]
    return [owners[bisect_left(starts, end)] for end in accumulate(map(len, pieces))]
