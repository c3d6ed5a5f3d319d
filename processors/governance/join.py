"""Joins a task's retrievals to its outcome, in whatever order they come, and credits each memory once."""

from keepworth.processors.fold import dead_letters
from keepworth.processors.fold.state import BankState
from keepworth.processors.governance import (
    experiments,
    join_window,
    lift,
    recent_tasks,
    soundness,
    standing,
    trends,
    worth,
)
from keepworth.processors.intake.success_rate import remember_rate
from keepworth.schemas.events import Outcome, Retrieval, Trace
from keepworth.schemas.stored.evidence import NO_MEMORY, BankOutcomeStats, Evidence, Task, TaskOutcome
from keepworth.schemas.stored.lessons import KeySuccess
from keepworth.schemas.stored.rows import ReusedTask
from keepworth.schemas.stored.tables import EVIDENCE, KEY_SUCCESSES, REUSED_TASKS

MEMORIES_PER_TASK = 10_000
_REUSED_AFTER = 5
_EXPIRING_EVENTS_PER_TASK = 64


def on_retrieval(bank: BankState, event: Retrieval) -> Task | None:
    """Returns the task, unless the retrieval was refused."""
    stats, task = _open(bank, event)
    shares = worth.shares_of(event.memories, bank.settings)
    if task.shares is not None and len(task.shares) + len(task.withheld or ()) >= MEMORIES_PER_TASK:
        reason = f"The task already has {MEMORIES_PER_TASK:,} memories; give each task an id of its own."
        dead_letters.refuse(bank, event, reason)
        return None
    if event.withheld:
        task.withheld = list(dict.fromkeys([*(task.withheld or ()), *event.withheld]))
    if event.trace:
        _add_trace(task, event, event.trace, [name for name in shares if name not in (task.shares or ())])
    if event.groups is not None and not (task.result and task.shares is not None):
        task.groups = list(dict.fromkeys([*(task.groups or ()), *event.groups]))
    if task.shares is not None:
        task.later_retrievals += 1
        _note_reuse(bank, task, event)
        _add_retrieval(bank, stats, task, task.shares, shares, event)
        return task
    task.shares, task.context, task.arm = shares, event.context, event.arm
    task.relayed, task.no_memory = event.relayed, event.no_memory
    bank.count("tasks", not event.relayed)
    if event.context and not (task.result and task.result.context):
        task.expected = event.expected
    if task.result:
        _join(bank, stats, task, task.result, event)
    return task


def on_outcome(bank: BankState, event: Outcome) -> Task | None:
    """The one rule for which outcome counts: the latest by its time, or by arrival if only one has a time.

    Returns the task, if this is now its outcome.
    """
    stats, task = _open(bank, event)
    old, new = task.result, _result_of(event)
    if old:
        task.later_outcomes += 1
        _note_reuse(bank, task, event)
    if old and new.time < old.time and new.undated == old.undated:
        bank.count("stale_outcomes")
        return None
    if not event.relayed:
        trends.on_outcome(bank, new, old, event.received)
    if old is None:
        task.result = new
        if not (event.pooled and task.context):
            task.expected = event.expected
        if task.shares is not None:
            _join(bank, stats, task, new, event)
    else:
        bank.count("replaced_outcomes", not event.relayed)
        new.context = new.context or old.context
        if task.shares is not None:
            _replace(bank, stats, task, old, new, event)
        task.result = new
    return task


def _note_reuse(bank: BankState, task: Task, event: Retrieval | Outcome) -> None:
    """A task may recall often, or have its outcome revised. Much of both means many tasks under one id."""
    if min(task.later_retrievals, task.later_outcomes) >= _REUSED_AFTER and not event.relayed:
        bank.count("reused_task_events")
        bank.put(
            REUSED_TASKS, "", ReusedTask(event.bank, event.task, task.later_outcomes + 1, event.received)
        )


def _add_trace(task: Task, event: Retrieval, trace: Trace, fresh: list[str]) -> None:
    """The experiments follow a task's first retrieval that evidence changed, unless they have counted it."""
    if task.shares is None or not (task.result or (task.trace and task.trace.changed)):
        task.trace = trace
    if match := soundness.match_of(event, fresh):
        task.matches = [*(task.matches or ()), match]


def _result_of(event: Outcome) -> TaskOutcome:
    result = TaskOutcome(
        float(event.success), event.time.timestamp(), event.undated, event.weight, event.context
    )
    result.expected = event.expected
    if event.dimensions:
        result.dimensions = {name: float(success) for name, success in event.dimensions.items()}
    return result


def _open(bank: BankState, event: Retrieval | Outcome) -> tuple[BankOutcomeStats, Task]:
    stats, task = join_window.open_task(bank, event.task)
    # A live event is retried within moments, so its id can expire with its task. A log may be read again.
    if event.undated and event.v != 1 and len(task.undated_events or ()) < _EXPIRING_EVENTS_PER_TASK:
        task.undated_events = (*(task.undated_events or ()), event.id)
    return stats, task


def _join(
    bank: BankState, stats: BankOutcomeStats, task: Task, result: TaskOutcome, event: Retrieval | Outcome
) -> None:
    stats.joined += 1
    if task.expected is None:
        task.expected = 0.5
    if task.relayed:
        stats.relayed += 1
    else:
        bank.count("joined_tasks")
        remember_rate(bank.totals.baselines, task.label, task.expected, result.success)
    if task.arm:
        experiments.tally(stats, task, result, 1)
    if task.arm == NO_MEMORY:  # It says nothing of any memory, nor of how the bank's tasks usually go.
        return
    if task.trace and task.trace.keys and result.success >= 0.5:
        for name in task.trace.keys:
            bank.put(KEY_SUCCESSES, name, KeySuccess(bank.row.turns))
    if bank.settings.verdicts == "adaptive":
        standing.note_success(stats, result.success)
    rows = worth.open_rows(bank, task.shares or {})
    match_effect = soundness.match_effect(stats.calibration, task.matches) if task.matches else 0.0
    lift.learn(stats, rows, task, result, match_effect)
    _credit(bank, stats, task, result, rows, event)
    trends.on_credit(bank, rows, result.success, result.time)
    if task.arm:
        experiments.observe(bank, stats, task, result, rows, event.time)


def _credit(
    bank: BankState,
    stats: BankOutcomeStats,
    task: Task,
    result: TaskOutcome,
    rows: list[Evidence],
    event: Retrieval | Outcome,
) -> None:
    settings = bank.settings
    weights = worth.credit(rows, event.task, task, result, settings)
    if task.context or result.context or result.dimensions:
        worth.credit_slices(rows, weights, task, result, settings)
    if task.matches:
        by_id = _judged_rows(bank, task, rows)
        for match in (match for match in task.matches if not match.steps):
            soundness.learn(stats.calibration, match, by_id, task.expected or 0.0, result)
    # The holdout keeps serving the same close matches together, so it cannot say which of them does harm.
    confounded = task.trace and task.held_out and len(rows) > 1
    if not confounded and lift.settled(stats, task, rows):
        standing.judge(bank, stats, rows, task.arm, event.time)


def _add_retrieval(
    bank: BankState,
    stats: BankOutcomeStats,
    task: Task,
    known: dict[str, float],
    shares: dict[str, float],
    event: Retrieval,
) -> None:
    """A memory in several retrievals keeps its largest share, so their order does not matter."""
    grown = {name: share - known[name] for name, share in shares.items() if share > known.get(name, share)}
    fresh = [name for name in shares if name not in known]
    result = task.result
    if result is None and event.context and not task.context:
        task.context, task.expected = event.context, event.expected
    if task.arm == NO_MEMORY:  # Such a task credits nothing, whenever its retrievals come.
        result = None
    if result and grown:
        for row, clock, _ in _credits(bank, task):
            if row.id in grown:
                _amend(bank, row, clock, task, result, grown[row.id], 0)
    known.update({name: shares[name] for name in (*grown, *fresh)})
    if result and fresh:
        rows = worth.open_rows(bank, fresh)
        lift.update(rows, task, result)
        _credit(bank, stats, task, result, rows, event)


def _replace(
    bank: BankState, stats: BankOutcomeStats, task: Task, old: TaskOutcome, new: TaskOutcome, event: Outcome
) -> None:
    """The new outcome takes the old one's place in each memory's history, and has decayed as far."""
    if task.arm:
        experiments.tally(stats, task, old, -1)
        experiments.tally(stats, task, new, 1)
    if task.arm == NO_MEMORY:
        return
    credits = _credits(bank, task)
    for row, clock, weight in credits:
        _amend(bank, row, clock, task, old, -weight, -1)
    lift.relearn(stats, [(row, clock) for row, clock, _ in credits], task, old, new)
    task.result = new
    for row, clock, weight in credits:
        _amend(bank, row, clock, task, new, weight, 1)
        row.served = row.served.replace(
            recent_tasks.entry(event.task, old), recent_tasks.entry(event.task, new)
        )
    experiments.revise(bank, stats, task, old, new)
    rows = [row for row, _, _ in credits]
    by_id = _judged_rows(bank, task, rows)
    for match in task.matches or ():
        soundness.relearn(stats.calibration, match, by_id, task.expected or 0.0, old, new)
    if lift.settled(stats, task, rows):
        standing.judge(bank, stats, rows, None, event.time)


def _judged_rows(bank: BankState, task: Task, served: list[Evidence]) -> dict[str, Evidence]:
    """Soundness also judges the memories that the task's rankings displaced."""
    displaced = [name for match in task.matches or () for name in match.displaced if bank.get(EVIDENCE, name)]
    return {row.id: row for row in (*worth.open_rows(bank, displaced), *served)}


def _credits(bank: BankState, task: Task) -> list[tuple[Evidence, int, float]]:
    """The task's credits that no reset or deletion has wiped: each row, its clock then, and the weight."""
    credits = zip(worth.open_rows(bank, task.shares or {}), task.clocks, worth.weights_of(task), strict=True)
    return [(row, clock, weight) for row, clock, weight in credits if row.reset_at < clock <= row.clock]


def _amend(
    bank: BankState, row: Evidence, clock: int, task: Task, result: TaskOutcome, weight: float, times: int
) -> None:
    left = worth.remainder(row, clock, result, bank.settings)
    worth.amend(row, weight * left * result.weight, result.success)
    worth.credit_slices([row], [weight * left], task, result, bank.settings, times, left)
