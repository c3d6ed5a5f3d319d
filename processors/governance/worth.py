"""Memory Worth: decayed counts of the successes and failures that each memory was retrieved for."""

from collections.abc import Sequence
from math import exp

from keepworth.processors.fold.state import BankState
from keepworth.processors.governance import recent_tasks
from keepworth.schemas.events import Retrieved
from keepworth.schemas.settings import FoldSettings
from keepworth.schemas.stored.evidence import Evidence, Slice, Task, TaskOutcome
from keepworth.schemas.stored.tables import EVIDENCE

DAY_S = 86_400
HYBRID_BONUS = 0.3
SLICES_PER_MEMORY = 64


def open_rows(bank: BankState, names: Sequence[str] | dict[str, float]) -> list[Evidence]:
    """The evidence of these ids, made if need be and saved with whatever is then done to it."""
    return bank.edit_all(EVIDENCE, names, Evidence.blank, bank.settings.initial_worth)


def shares_of(memories: Sequence[Retrieved], settings: FoldSettings) -> dict[str, float]:
    """Each distinct memory's share of one retrieval. A softmax needs a score on every memory."""
    if settings.weighting == "softmax":
        scores = {memory.id: memory.score for memory in memories if memory.score is not None}
        if scores and all(memory.id in scores for memory in memories):
            best = max(scores.values())
            total = sum(exp(score - best) for score in scores.values())
            return {name: exp(score - best) / total for name, score in scores.items()}
    names = [memory.id for memory in memories]
    shares = dict.fromkeys(names, 1 / (len(names) or 1))
    return shares if len(shares) == len(names) else dict.fromkeys(shares, 1 / len(shares))


def weights_of(task: Task) -> list[float]:
    """The weight of each credit so far, before the outcome's own weight."""
    shares = list(task.shares.values()) if task.shares else []
    return list(map(sum, zip(shares, task.bonuses, strict=False))) if task.bonuses else shares


def credit(
    rows: Sequence[Evidence], name: str, task: Task, result: TaskOutcome, settings: FoldSettings
) -> list[float]:
    """Credit the task's last `rows`, and return their weights."""
    if settings.weighting == "hybrid":
        task.bonuses = [*(task.bonuses or ()), *(HYBRID_BONUS * row.worth for row in rows)]
    weights = weights_of(task)[len(task.clocks) :]
    counted = weights
    if settings.daily_decay < 1:
        counted = [w * _advance_day(row, result, settings) for row, w in zip(rows, weights, strict=True)]
    decay, clocks, entry = settings.decay, [*task.clocks], recent_tasks.entry(name, result)
    cut = -max(recent_tasks.KEPT_BYTES, len(entry))
    up = result.weight * result.success
    down = result.weight - up
    for row, weight in zip(rows, counted, strict=True):
        row.hits_up = row.hits_up * decay + weight * up
        row.hits_down = row.hits_down * decay + weight * down
        row.retrievals += 1
        row.clock = clock = row.clock + 1
        clocks.append(clock)
        row.served = (row.served + entry)[cut:]
    task.clocks = tuple(clocks)
    return counted


def remainder(row: Evidence, clock: int, result: TaskOutcome, settings: FoldSettings) -> float:
    """How much is left today of a credit given at `clock`."""
    return float(settings.decay ** (row.clock - clock)) * _advance_day(row, result, settings)


def amend(counters: Evidence | Slice, weight: float, success: float) -> None:
    """Add a credit, or with a negative weight take one back, leaving no residue of rounding."""
    up, down = counters.hits_up + weight * success, counters.hits_down + weight * (1 - success)
    if weight < 0:
        residue = 1e-13 * (counters.hits_up + counters.hits_down)
        up, down = up if up > residue else 0.0, down if down > residue else 0.0
    counters.hits_up, counters.hits_down = up, down


def credit_slices(
    rows: Sequence[Evidence],
    weights: Sequence[float],
    task: Task,
    result: TaskOutcome,
    settings: FoldSettings,
    times: int = 1,
    left: float = 1.0,
) -> None:
    """Count `times` retrievals, with `left` of each undecayed, under the task's context and dimensions."""
    context, dimensions = task.label, result.dimensions or {}
    trust = times * left * min(1.0, result.weight)
    surprise = trust * task.errors[1]
    for row, share in zip(rows, weights, strict=True):
        weight = share * result.weight
        if context:
            row.contexts = row.contexts or {}
            if part := _count(row, row.contexts, context, weight, result.success, times, settings):
                part.surprise += surprise
                part.tasks += trust
        for name in dimensions:
            row.dimensions = row.dimensions or {}
            _count(row, row.dimensions, name, weight, dimensions[name], times, settings)


def _count(
    row: Evidence,
    slices: dict[str, Slice],
    name: str,
    weight: float,
    success: float,
    times: int,
    settings: FoldSettings,
) -> Slice | None:
    part = slices.get(name)
    if part is None:
        if len(slices) >= SLICES_PER_MEMORY:
            return None
        part = slices[name] = Slice(clock=row.clock, day=row.day)
    left = settings.decay ** (row.clock - part.clock)
    if row.day != part.day:
        left *= settings.daily_decay ** (row.day - part.day)
    part.clock, part.day = row.clock, row.day
    part.hits_up *= left
    part.hits_down *= left
    part.surprise *= left
    part.tasks *= left
    part.retrievals += times
    amend(part, weight, success)
    return part


def _advance_day(row: Evidence, result: TaskOutcome, settings: FoldSettings) -> float:
    """Decay the counters up to the outcome's time. Returns what is left of an outcome from before theirs."""
    if settings.daily_decay == 1:
        return 1.0
    day = result.time / DAY_S
    if day <= row.day:
        return float(settings.daily_decay ** (row.day - day))
    left = settings.daily_decay ** (day - row.day)
    row.hits_up *= left
    row.hits_down *= left
    row.day = day
    return 1.0
