"""The gate: a candidate against the live release, in pairs on the same held-out episodes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from keepworth.schemas.settings.training import TrainingSettings
from keepworth.schemas.stored.releases import Estimate, Verdict
from keepworth.trainer.rollouts.rollouts import Trajectory

DRAWS = 10_000
MARGIN = 0.05
_CATEGORIES, _CATEGORY_BANKS = 20, 5
Values = NDArray[np.float64]


def by_bank(trajectories: Sequence[Trajectory], measure: Callable[[Trajectory], float]) -> Values:
    """One mean a bank, since a bank's episodes share their turns and are not independent evidence.

    If the episodes were held out by conversation, it is one a conversation.
    """
    banks: dict[str, list[float]] = defaultdict(list)
    for trajectory in trajectories:
        banks[trajectory.episode.unit].append(measure(trajectory))
    return np.array([fmean(banks[bank]) for bank in sorted(banks)])


def accuracy(trajectories: Sequence[Trajectory]) -> Values:
    return by_bank(trajectories, lambda trajectory: trajectory.correct)


def soundness(trajectories: Sequence[Trajectory]) -> Values:
    return by_bank(trajectories, lambda trajectory: trajectory.soundness)


def resampled_means(values: Values, seed: int = 0) -> Values:
    distinct, counts = np.unique(values, return_counts=True)
    draws = np.random.default_rng(seed).multinomial(len(values), counts / len(values), DRAWS)
    return np.asarray(draws @ distinct / len(values))


def interval(mean: float, means: Values, confidence: float) -> Estimate:
    low, high = np.quantile(means, [(1 - confidence) / 2, (1 + confidence) / 2])
    return Estimate(float(mean), float(low), float(high))


def estimate(values: Values, confidence: float) -> Estimate:
    """The mean with a percentile bootstrap interval."""
    return interval(values.mean(), resampled_means(values), confidence)


def chance_of_luck(gains: Values) -> float:
    """A one-sided sign-flip test. It holds its level with few banks, where the bootstrap is too bold."""
    sizes, counts = np.unique(np.abs(gains), return_counts=True)
    positive = np.random.default_rng(0).binomial(counts, 0.5, (DRAWS, len(counts)))
    as_good = (2 * positive - counts) @ sizes >= gains.sum() - 1e-9
    return float((as_good.sum() + 1) / (DRAWS + 1))


def compare(
    current: Sequence[Trajectory],
    candidate: Sequence[Trajectory],
    settings: TrainingSettings,
    objection: str | None = None,
    *,
    own_rule: bool = False,
) -> Verdict:
    """Only right answers can win: compliance is left out, because a guideline would grade itself.

    An `objection` refuses it whatever it gains. An operator's `own_rule` need not gain, and may keep less.
    """
    confidence = settings.gate_confidence
    unit: Literal["banks", "conversations"] = "conversations" if current[0].episode.conversation else "banks"
    old, new = accuracy(current), accuracy(candidate)
    gain, sound = estimate(new - old, confidence), _precision if own_rule else soundness
    passed, reason = False, "Its gain could be chance."
    if len(old) < settings.gate_banks:
        reason = f"Only {len(old)} {unit} are held out, and the gate needs {settings.gate_banks}."
    elif objection:
        reason = objection
    elif gain.mean <= 0 and not (own_rule and gain.low >= -MARGIN):
        reason = f"It answers {'worse than' if gain.mean < 0 else 'no better than'} the live release."
    elif estimate(sound(candidate) - sound(current), confidence).high < -MARGIN:
        reason = "Its edits are less sound: more are junk or unsupported, or it leaves more out."
    elif gain.low > 0 and chance_of_luck(new - old) <= (1 - confidence) / 2:
        passed, reason = True, f"It answers better than the live release on held-out {unit}."
    elif own_rule and gain.low >= -MARGIN:
        passed, reason = True, "It adds your own rule to the live guideline, and answers no worse."
    scores = estimate(old, confidence), estimate(new, confidence)
    return Verdict(passed, reason, len(old), len(current), *scores, gain, unit)


def _precision(trajectories: Sequence[Trajectory]) -> Values:
    return by_bank(trajectories, lambda trajectory: trajectory.tally.precision)


def _junk(trajectories: Sequence[Trajectory]) -> Values:
    return by_bank(trajectories, lambda trajectory: trajectory.tally.edits - trajectory.tally.good)


def over_warmup(warmed: Sequence[Trajectory], trained: Sequence[Trajectory], confidence: float) -> str:
    """What GMPO itself added."""
    gain, junk = (estimate(each(trained) - each(warmed), confidence) for each in (accuracy, _junk))
    return f"Against the warm-up alone, right answers changed by {gain}, and junk edits an episode by {junk}."


def scores(sides: Mapping[str, Sequence[Trajectory]]) -> dict[str, float]:
    """Each side's measures, and right answers by category. One that few banks use could name a user."""
    found: dict[str, float] = {}
    for side, trajectories in sides.items():
        found[f"{side}: right answers"] = float(accuracy(trajectories).mean())
        found[f"{side}: sound edits"] = float(soundness(trajectories).mean())
        found[f"{side}: junk edits an episode"] = float(_junk(trajectories).mean())
        unneeded = by_bank(trajectories, lambda trajectory: trajectory.tally.unneeded)
        found[f"{side}: unneeded edits an episode"] = float(unneeded.mean())
        categories: dict[str, list[Trajectory]] = defaultdict(list)
        for trajectory in trajectories:
            categories[trajectory.episode.question.category].append(trajectory)
        for category, members in sorted(categories.items(), key=lambda item: -len(item[1]))[:_CATEGORIES]:
            if category and len({item.episode.bank for item in members}) >= _CATEGORY_BANKS:
                found[f"{side}: right answers in {category}"] = float(accuracy(members).mean())
    return found
