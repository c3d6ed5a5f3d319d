"""A candidate's score: its relevance, moved by what outcomes have taught about it."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from math import exp, expm1, log, sqrt, tanh
from statistics import NormalDist, fmean

from keepworth.schemas.api.ranking import Ranked
from keepworth.schemas.settings.governance import GovernanceSettings
from keepworth.schemas.stored.evidence import PRIOR_SOUNDNESS, BankOutcomeStats, Evidence

# Evidence multiplies the relevance that a candidate has above a floor, a share of the best one's. So what
# lies below the floor never passes what lies above it, unless that is demoted.
FLOOR = 1 / 3
# Bounds on lift's part of that factor, as powers of e. The one on a loss grows with each retrieval.
MAX_GAIN, MAX_LOSS = 2.0, 3.0
FIRST_LOSS, LOSS_PER_RETRIEVAL = 0.6, 0.15
# The next two are multiplied by `worth_share`. The second is the relevance that a memory loses when its
# soundness falls by a factor of e, in units of the bank's usual margin of the best match.
LIFT_STRENGTH, SOUNDNESS_STRENGTH = 70, 1.0
# Outside promotion, lift sinks a memory only by as much as it is this many standard deviations below zero.
PROVEN_SDS = 2.5
DRAW_SDS = 0.25
FULL_RETRIEVALS = 4
CONTEXT_PRIOR_TASKS = 30
_normal = NormalDist().inv_cdf


class Scorer:
    """Scores one request's candidates, of which the most relevant has the relevance `best`.

    Evidence only sinks candidates, unless the request is `promoting`.
    """

    def __init__(
        self,
        stats: BankOutcomeStats,
        settings: GovernanceSettings,
        best: float,
        context: str | None,
        *,
        promoting: bool,
    ) -> None:
        self._settings, self._context, self._promoting = settings, context or "", promoting
        self._floor = FLOOR * best
        self._lift_strength = LIFT_STRENGTH * settings.worth_share * (stats.trust if promoting else 1.0)
        usual_margin = stats.calibration.margin.mean / ((best - self._floor) or 1.0)
        self._soundness_strength = SOUNDNESS_STRENGTH * settings.worth_share * usual_margin

    def score(self, item: Ranked, row: Evidence, draw: float) -> None:
        """`draw` is the task's exploration of this candidate, in standard deviations."""
        by = self._by_lift if self._settings.rank_by == "lift" else self._by_worth
        taught, drawn = by(item.relevance, row, draw)
        if row.pinned:
            taught, drawn = max(taught, item.relevance), max(drawn, item.relevance)
        item.score, item.learned, item.explored = drawn, taught - item.relevance, drawn - taught

    def _by_lift(self, relevance: float, row: Evidence, draw: float) -> tuple[float, float]:
        lift, spread = self._lift(row), sqrt(row.recent_var)
        if not (self._promoting or (lift > 0 and row.boosted)):
            lift = min(0.0, lift + PROVEN_SDS * spread)
        taught = self._moved(relevance, lift, row)
        return taught, self._moved(relevance, lift + draw * spread, row) if draw else taught

    def _lift(self, row: Evidence) -> float:
        lift = min(row.recent, row.lift) if row.standing == "review" else row.recent
        if row.contexts and len(row.contexts) > 1 and (part := row.contexts.get(self._context)):
            lift += part.surprise / (part.tasks + CONTEXT_PRIOR_TASKS)
        return lift * _evidence_weight(row)

    def _moved(self, relevance: float, lift: float, row: Evidence) -> float:
        power = 0.0
        if lift:
            bound = MAX_GAIN if lift > 0 else min(MAX_LOSS, FIRST_LOSS + LOSS_PER_RETRIEVAL * row.retrievals)
            power = bound * tanh(self._lift_strength * lift / bound)
        if row.sound_log_ratio < 0:
            power += (
                self._soundness_strength * _evidence_weight(row) ** 2 * log(row.soundness / PRIOR_SOUNDNESS)
            )
        return relevance + max(0.0, relevance - self._floor) * expm1(power)

    def _by_worth(self, relevance: float, row: Evidence, draw: float) -> tuple[float, float]:
        """Orders as `(1 - share) * relevance + share * worth` does; a newcomer keeps its relevance."""
        settings, part = self._settings, (row.contexts or {}).get(self._context)
        proven = (
            counters.worth
            for counters in (part, row)
            if counters and counters.retrievals >= settings.min_retrievals
        )
        scale = settings.worth_share / (1 - settings.worth_share)
        taught = relevance + scale * (next(proven, row.initial_worth) - 0.5)
        return taught, taught + scale * draw * 0.5 / sqrt(1 + row.retrievals)


def _evidence_weight(row: Evidence) -> float:
    """A memory's first tasks count only in part, since one failure must not bury it."""
    return min(1.0, row.retrievals / FULL_RETRIEVALS) if row.retrievals else 1.0


def demote(item: Ranked) -> None:
    """A person's decision, which holds whatever the evidence says."""
    item.score = min(item.score, item.relevance * exp(-MAX_LOSS))
    item.learned, item.explored = item.score - item.relevance, 0.0


def explorer(
    exploration: float,
    uniform: Callable[[str], float],
    clusters: Mapping[str, str],
    evidence: Mapping[str, Evidence],
) -> Callable[[str], float]:
    """Each id's draw. It is up to twice as wide in a cluster that was retrieved less than the others."""
    counts: dict[str, list[int]] = defaultdict(list)
    for name, cluster in clusters.items():
        counts[cluster].append(evidence[name].retrievals if name in evidence else 0)
    means = {cluster: fmean(retrievals) for cluster, retrievals in counts.items()}
    usual = fmean(means.values()) if means else 0.0

    def draw(name: str) -> float:
        neglect = max(1.0, 2 - means[clusters[name]] / usual) if usual and name in clusters else 1.0
        return DRAW_SDS * exploration * neglect * _normal(uniform(f"explore {name}"))

    return draw
