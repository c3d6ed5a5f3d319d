"""Soundness: the chance that a memory is right, from how tasks went beside what their matches promised.

The model is `P(success) = promise * product(1 - blame of each unsound memory served)`. The promise is a
logistic regression on the strength of the match, which each bank fits to its own outcomes, and the blame
falls with a memory's rank. So a failure counts for much against a close first match, and for little against
the best of a poor lot. Only a retrieval that Keepworth ranked says how strong its match was.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import log, prod, sqrt
from operator import mul
from statistics import fmean

from keepworth.schemas.events import Retrieval
from keepworth.schemas.stored.evidence import (
    Calibration,
    Evidence,
    Match,
    RunningMean,
    TaskOutcome,
    sigmoid,
)

MAX_PROMISE = 0.97
# The share of its tasks that an unsound memory fails when it is served alone.
SOLE_BLAME = 0.9
# Tasks may well succeed without a sound memory too, so that counts against it only in part.
DISPLACED_SUCCESS_WEIGHT = 0.6
# The bounds let a long record be overturned within a few tasks when the world changes.
MIN_LOG_RATIO, MAX_LOG_RATIO = -8.0, 3.0
LEARNING_RATE, GRADIENT_DECAY = 0.3, 0.999
MAX_FEATURE = 3.0
# In an outage of the agent or its labels nearly every task fails, whatever was served.
OUTAGE_SUCCESS, OUTAGE_STARTS, OUTAGE_ENDS = 0.03, 0.001, 0.02


def match_of(event: Retrieval, names: list[str]) -> Match | None:
    """How well a ranked retrieval matched. `names` are the memories that it added to its task."""
    if event.trace is None or not names:
        return None
    return Match(names, event.memories[0].score or 0.0, event.trace.background, event.trace.displaced)


def match_effect(model: Calibration, matches: Sequence[Match]) -> float:
    """How much more success these matches promise than the bank's usual one."""
    if not model.promise.count:
        return 0.0
    return fmean(_promise(model, _features(model, match)) for match in matches) - model.promise.mean


def learn(
    model: Calibration, match: Match, rows: Mapping[str, Evidence], expected: float, outcome: TaskOutcome
) -> None:
    """Judge the memories of one retrieval by its task's outcome, and refit the promise."""
    model.best.add(match.best)
    model.margin.add(match.best - match.background)
    model.ease.add(_logit(expected))
    model.promise.add(_promise(model, _features(model, match)))
    forecast = _Forecast(model, match, rows, expected)
    outage = model.outage * (1 - OUTAGE_ENDS) + (1 - model.outage) * OUTAGE_STARTS
    forecast.judge(outcome, outage)
    if_outage, if_not = (_likelihood(chance, outcome) for chance in (OUTAGE_SUCCESS, forecast.chance))
    model.outage = outage * if_outage / (outage * if_outage + (1 - outage) * if_not)
    match.outage = model.outage
    forecast.refit(outcome, 1 - match.outage)


def relearn(
    model: Calibration,
    match: Match,
    rows: Mapping[str, Evidence],
    expected: float,
    old: TaskOutcome,
    new: TaskOutcome,
) -> None:
    """Take back what an outcome taught, and judge by the one that replaces it."""
    for row, step in zip(_named(rows, [*match.names, *match.displaced]), match.steps, strict=True):
        _move(row, -step)
    forecast = _Forecast(model, match, rows, expected)
    forecast.judge(new, match.outage)
    forecast.refit(old, match.outage - 1)
    forecast.refit(new, 1 - match.outage)


class _Forecast:
    """What the model expects of one retrieval's task."""

    def __init__(
        self, model: Calibration, match: Match, rows: Mapping[str, Evidence], expected: float
    ) -> None:
        self.model, self.match = model, match
        self.rows, self.displaced = _named(rows, match.names), _named(rows, match.displaced)
        self.features = [*_features(model, match), _logit(expected) - model.ease.mean]
        self.promise = _promise(model, self.features)
        self.blames = _blames(len(self.rows))
        self.spared = [
            1 - blame * (1 - row.soundness) for blame, row in zip(self.blames, self.rows, strict=True)
        ]
        self.chance = self.promise * prod(self.spared)

    def judge(self, outcome: TaskOutcome, outage: float) -> None:
        """Bayes' rule for each memory, with the others as sound as they now seem."""
        self.match.steps = []
        regardless = outage * _likelihood(OUTAGE_SUCCESS, outcome)
        for row, blame, spared in zip(self.rows, self.blames, self.spared, strict=True):
            if_sound, if_unsound = (
                regardless + (1 - outage) * _likelihood(self.chance / spared * kept, outcome)
                for kept in (1, 1 - blame)
            )
            self.match.steps.append(_move(row, log(if_sound / if_unsound)))
        # If tasks go on failing without a sunk memory, its queries were hard or needed it.
        for row, rank in zip(self.displaced, self.match.displaced.values(), strict=True):
            blame = self.blames[min(rank, len(self.blames)) - 1]
            if_sound, if_unsound = (
                regardless + (1 - outage) * _likelihood(self.chance * kept, outcome)
                for kept in (1 - blame, 1)
            )
            step = log(if_sound / if_unsound)
            self.match.steps.append(_move(row, max(step, DISPLACED_SUCCESS_WEIGHT * step)))

    def refit(self, outcome: TaskOutcome, weight: float) -> None:
        """One AdaGrad step on the outcome's log-likelihood."""
        model = self.model
        error = (outcome.success - self.chance) / (1 - self.chance) * (1 - self.promise)
        for at, feature in enumerate(self.features):
            gradient = weight * min(1.0, outcome.weight) * error * feature
            model.gradient_squares[at] = model.gradient_squares[at] * GRADIENT_DECAY + gradient**2
            model.weights[at] += LEARNING_RATE * gradient / sqrt(1 + model.gradient_squares[at])


def _named(rows: Mapping[str, Evidence], names: Iterable[str]) -> list[Evidence]:
    """A row that was reset or deleted meanwhile gets a stand-in, which is not saved."""
    return [rows.get(name) or Evidence(name) for name in names]


def _features(model: Calibration, match: Match) -> list[float]:
    """Standard scores, so that another store's scale of relevance works as well as our own."""
    return [1.0, _standard(match.best, model.best), _standard(match.best - match.background, model.margin)]


def _promise(model: Calibration, features: Sequence[float]) -> float:
    """Without the last feature, it is the promise in a context of the usual ease."""
    return min(MAX_PROMISE, sigmoid(sum(map(mul, model.weights, features))))


def _blames(count: int) -> list[float]:
    """By rank. They add up to less in a longer list, where the rest can outvote one unsound memory."""
    harmonic = sum(1 / rank for rank in range(1, count + 1))
    return [SOLE_BLAME / rank / harmonic**1.5 for rank in range(1, count + 1)]


def _likelihood(chance: float, outcome: TaskOutcome) -> float:
    """A weak outcome counts in part. A heavy one is still a single observation."""
    whole = chance**outcome.success * (1 - chance) ** (1 - outcome.success)
    return float(max(whole, 1e-12) ** min(1.0, outcome.weight))


def _move(row: Evidence, step: float) -> float:
    """Returns how far the row really moved, within its bounds."""
    before = row.sound_log_ratio
    row.sound_log_ratio = min(MAX_LOG_RATIO, max(MIN_LOG_RATIO, before + step))
    return row.sound_log_ratio - before


def _standard(value: float, usual: RunningMean) -> float:
    return max(-MAX_FEATURE, min(MAX_FEATURE, (value - usual.mean) / sqrt(usual.var + 1e-8)))


def _logit(chance: float) -> float:
    chance = min(0.98, max(0.02, chance))
    return log(chance / (1 - chance))
