"""The metrics of the whole store, from its partitions' summaries and statuses."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeHistogramMetricFamily, GaugeMetricFamily, Metric

from keepworth.processors.governance import drift
from keepworth.schemas.stored.evidence import Standing
from keepworth.schemas.stored.releases import BASE
from keepworth.schemas.stored.trends import TrafficTotals
from keepworth.streams.monitoring.partition_stats import LIFT_BOUNDS, WORTH_BOUNDS, Histogram, Summary

LISTED_RELEASES = 50
_LEVELS = {
    "banks": "Banks.",
    "memories": "Current memories.",
    "pending_turns": "Turns that the policy has yet to read.",
    "dead_letters": "Dead letters that nobody has dismissed.",
}
_RUNNING_TOTALS = {
    "tasks": "Tasks with a retrieval.",
    "joined_tasks": "Tasks with both a retrieval and an outcome.",
    "expired_outcomes": "Outcomes that met no retrieval in the join window.",
    "edits": "Edits that the fold applied.",
    "refused_edits": "Edits that broke a hard rule.",
}


def gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"keepworth_{name}", meaning, value)


def labelled(
    name: str, meaning: str, label: str, values: Mapping[str, float], *, counter: bool = False
) -> Metric:
    family = (CounterMetricFamily if counter else GaugeMetricFamily)(
        f"keepworth_{name}", meaning, labels=[label]
    )
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def of_store(summaries: Sequence[Summary], now: float) -> Iterator[Metric]:
    yield from _counts(_added(summary.counts for summary in summaries))
    yield from _census(summaries)
    yield from _drift(summaries)
    fallbacks = sum(summary.fallbacks for summary in summaries)
    yield gauge("ranking_fallbacks", "Banks in use whose ranking has fallen back to relevance.", fallbacks)
    yield _releases(summaries)
    idle_s = max((now - summary.idle_since for summary in summaries if summary.idle_since), default=0)
    yield gauge("pending_wait_seconds", "The longest that a bank has waited since its last turn.", idle_s)


def _added(counts: Iterable[Mapping[str, int]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for each in counts:
        total.update(each)
    return total


def _counts(counts: Counter[str]) -> Iterator[Metric]:
    for name, meaning in _LEVELS.items():
        yield gauge(name, meaning, counts[name])
    for name, meaning in _RUNNING_TOTALS.items():
        yield CounterMetricFamily(f"keepworth_{name}", meaning, counts[name])
    events = {kind: counts[f"{kind}s"] for kind in ("turn", "retrieval", "outcome", "round", "duplicate")}
    yield labelled("events", "Events that the fold has seen.", "type", events, counter=True)
    changes = {standing: counts[f"became_{standing}"] for standing in get_args(Standing)}
    yield labelled("standing_changes", "Memories moved to each standing.", "to", changes, counter=True)


def _census(summaries: Sequence[Summary]) -> Iterator[Metric]:
    censuses = [summary.census for summary in summaries]
    found = _added(census.standings for census in censuses)
    standings = {standing: found[standing] for standing in get_args(Standing)}
    yield labelled("standings", "Ids with evidence, by standing.", "standing", standings)
    yield _histogram("worth", WORTH_BOUNDS, [census.worth for census in censuses])
    yield _histogram("lift", LIFT_BOUNDS, [census.lift for census in censuses])


def _histogram(name: str, bounds: Sequence[float], parts: Sequence[Histogram]) -> Metric:
    counts = accumulate(map(sum, zip(*(part.counts for part in parts), strict=True)))
    return GaugeHistogramMetricFamily(
        f"keepworth_{name}",
        f"The {name} of each id with 10 or more credited retrievals.",
        buckets=list(zip([*map(str, bounds), "+Inf"], counts, strict=True)),
        gsum_value=sum(part.total for part in parts),
    )


def _drift(summaries: Sequence[Summary]) -> Iterator[Metric]:
    """Drift is the worst tenant's, since a mean would let steady tenants hide a broken one."""
    parts: dict[str, list[TrafficTotals]] = defaultdict(list)
    for summary in summaries:
        for tenant, recent in summary.recent.items():
            parts[tenant].append(recent)
    tenants = {tenant: TrafficTotals.total(each) for tenant, each in parts.items()}
    score = max((drift.drift_of(recent) or 0 for recent in tenants.values()), key=abs, default=0)
    moved = max((drift.moved_of(recent) or 0 for recent in tenants.values()), default=0)
    suspects = _added(summary.stale for summary in summaries)
    stale = sum(suspects[tenant] for tenant, recent in tenants.items() if not drift.all_moved(recent))
    yield gauge("drift_score", "Recent success less what the same memories usually got.", score)
    yield gauge("moved_ratio", "The share of recent credits to memories far from their record.", moved)
    yield gauge("stale_memories", "Memories that fell well below their record while others held.", stale)
    pooled = TrafficTotals.total(tenants.values())
    if pooled.outcomes:
        yield gauge("success_ratio", "Success of recent outcomes.", pooled.successes / pooled.outcomes)
        yield gauge("baseline_ratio", "Their expected success.", pooled.expected / pooled.outcomes)
    if pooled.credited:
        yield gauge("mean_worth", "Mean worth of recently credited memories.", pooled.worth / pooled.credited)


def _releases(summaries: Sequence[Summary]) -> Metric:
    serving = sorted({release for summary in summaries for release in summary.releases})[:LISTED_RELEASES]
    if not any(role == "live" for _, role in serving):
        serving.append((BASE, "live"))
    family = GaugeMetricFamily("keepworth_release_info", "Releases in service.", labels=["release", "role"])
    for labels in serving:
        family.add_metric(labels, 1)
    return family
