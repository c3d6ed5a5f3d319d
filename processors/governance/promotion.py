"""Whether lifting memories past better matches pays in a bank, found by trying it on a share of its tasks.

Where several memories answer a query and some work better, promotion gains much. Where each query has its own
answer, a memory that works for its own query displaces the answer to a neighbouring one. The share is the
chance that promotion pays, as in Thompson sampling.
"""

from math import sqrt
from statistics import NormalDist

from keepworth.processors.governance.lift import NOISE
from keepworth.schemas.stored.evidence import BankOutcomeStats, Task, TaskOutcome

# Promotion serves worse matches, so it must add this much success to be worth it.
MIN_GAIN = 0.03
# Before any trial: the more a bank's success follows the strength of the match, the less promotion can gain.
PRIOR_GAIN, PRIOR_LOSS_PER_MATCH_WEIGHT, PRIOR_VAR = 0.06, 0.1, 0.06**2
MIN_TASKS = 100
MIN_CHANCE = 0.005
# Trials are forgotten as new ones inform: after about 600 tasks at even odds, and far more at long odds.
KEPT_INFORMATION = 150.0


def chance(stats: BankOutcomeStats) -> float:
    """The share of tasks in which to promote. Neither way is ever ruled out, once there are lifts to try."""
    if stats.joined < MIN_TASKS:
        return 0.0
    trial = stats.promotion
    prior = PRIOR_GAIN - PRIOR_LOSS_PER_MATCH_WEIGHT * max(0.0, stats.calibration.match_weight)
    var = 1 / (1 / PRIOR_VAR + trial.information / NOISE)
    gain = NormalDist(var * (prior / PRIOR_VAR + trial.score / NOISE), sqrt(var))
    return min(1 - MIN_CHANCE, max(MIN_CHANCE, round(1 - gain.cdf(MIN_GAIN), 3)))


def observe(stats: BankOutcomeStats, task: Task, new: TaskOutcome, old: TaskOutcome | None = None) -> None:
    """Count a task in the trial, or count it again when `new` replaces an `old` outcome."""
    trace, trial = task.trace, stats.promotion
    if trace is None or not trace.promotion_chance or task.held_out:
        return
    drawn = trace.promoted - trace.promotion_chance
    information = trace.promotion_chance * (1 - trace.promotion_chance)
    kept = 1.0 if old else 1 - information / KEPT_INFORMATION
    trial.score, trial.information = trial.score * kept, trial.information * kept
    for sign, outcome in ((1, new), (-1, old)):
        if outcome:
            weight = sign * min(1.0, outcome.weight)
            trial.score += weight * drawn * task.excess(outcome)
            trial.information = max(0.0, trial.information + weight * information)
