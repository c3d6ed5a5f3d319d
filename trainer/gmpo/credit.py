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
from keepworth.trainer.rollouts.rollouts import RolloutRound, Trajectory

Spell = Callable[[list[int]], list[str]]  # The text of each token.
_WHOLE = ""  # Stands for the trajectory among the ids of its turns.
_KEY = re.compile(rf'"(\d{{1,4}}|{MERGE})"\s*:')


class Credited(NamedTuple):
    sample: Sample
    advantages: list[float]


def advantages(rewards: Sequence[float], *, scaled: bool) -> list[float]:
    """Each reward's distance from the group's mean, in deviations if `scaled`; all 0 if they are equal."""
    mean, spread = fmean(rewards), stdev(rewards) if len(rewards) > 1 else 0.0
    return [(reward - mean) / (spread if scaled else 1) if spread > 1e-6 else 0.0 for reward in rewards]


def credited(trajectories: Sequence[Trajectory], settings: TrainingSettings, spell: Spell) -> list[Credited]:
    """The conversations that have something to teach. A group's trajectories are adjacent."""
    size, share = settings.train_group, settings.policy_answer_share
    groups = [trajectories[start : start + size] for start in range(0, len(trajectories), size)]
    if settings.policy_credit == "trajectory":
        return [each for group in groups for each in _shared(group, share)]
    return [each for group in groups for each in _by_turn(group, share, spell)]


def turn_rewards(trajectory: Trajectory, answer_share: float) -> dict[str, float]:
    """The trajectory's reward, worked out for each turn's decision alone.

    A turn that holds the target earns the answer, as all do if none is known to. The others get a fraction
    of it, since what they keep can crowd the target out or mislead the answer.
    """
    tallies = {name: (each, item) for item in trajectory.rounds for name, each in item.turns.items()}
    evidence = {name for fact in trajectory.episode.question.evidence for name in fact} & tallies.keys()
    rewards = {}
    for name, (tally, item) in tallies.items():
        compliance = 1.0 if item.compliance is None else item.compliance
        answer = trajectory.correct / (1 if name in evidence or not evidence else len(tallies))
        rewards[name] = (1 - answer_share) * tally.soundness * compliance + answer_share * answer
    return rewards


def _shared(group: Sequence[Trajectory], share: float) -> Iterator[Credited]:
    found = advantages([trajectory.reward(share) for trajectory in group], scaled=True)
    for trajectory, advantage in zip(group, found, strict=True) if any(found) else ():
        for sample in filter(None, (item.reply.sample for item in trajectory.rounds)):
            yield Credited(sample, [advantage] * len(sample.completion))


def _by_turn(group: Sequence[Trajectory], share: float, spell: Spell) -> Iterator[Credited]:
    """A decision is compared with the group's others on that turn. Scaling would make a fraction a whole."""
    rewards: dict[str, dict[int, float]] = defaultdict(dict)
    for at, trajectory in enumerate(group):
        for name, reward in (turn_rewards(trajectory, share) | {_WHOLE: trajectory.reward(share)}).items():
            rewards[name][at] = reward
    found = {
        name: dict(zip(each, advantages([*each.values()], scaled=False), strict=True))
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
