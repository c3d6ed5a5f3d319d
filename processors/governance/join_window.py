"""The join window. Tasks are chained into cohorts by arrival, so the queue costs no row of its own."""

from keepworth.processors.fold.state import BankState
from keepworth.processors.governance.worth import DAY_S
from keepworth.schemas.stored.evidence import BankOutcomeStats, Cohort, Task
from keepworth.schemas.stored.tables import OUTCOME_STATS, SEEN, TASKS

COHORTS_PER_WINDOW = 4
EXPIRED_PER_TASK = 8


def open_task(bank: BankState, name: str) -> tuple[BankOutcomeStats, Task]:
    stats = bank.outcome_stats = bank.outcome_stats or bank.edit(OUTCOME_STATS, "", BankOutcomeStats)
    if stats.cohorts and stats.cohorts[0].closed < bank.row.received - _window_s(bank):
        _expire(bank, stats)
    return stats, bank.edit(TASKS, name, _new_task, bank, stats, name)


def _new_task(bank: BankState, stats: BankOutcomeStats, name: str) -> Task:
    """Queue a task. It stays for the window at least, and a quarter longer if the bank stays busy."""
    now, cohorts = bank.row.received, stats.cohorts
    if not cohorts or (now - cohorts[-1].opened) * COHORTS_PER_WINDOW > _window_s(bank):
        cohorts.append(Cohort(now, now, None))
    cohort = cohorts[-1]
    task = Task(cohort.newest)
    cohort.closed, cohort.newest = now, name
    return task


def _expire(bank: BankState, stats: BankOutcomeStats) -> None:
    """Drop a few tasks whose window has passed. An event adds at most one, so expiry keeps up."""
    cohorts, horizon = stats.cohorts, bank.row.received - _window_s(bank)
    budget = EXPIRED_PER_TASK
    while cohorts and cohorts[0].closed < horizon and budget:
        budget -= 1
        name = cohorts[0].newest
        task = None if name is None else bank.get(TASKS, name)
        if name is None or task is None:
            del cohorts[0]
            continue
        cohorts[0].newest = task.previous
        bank.delete(TASKS, name)
        for event in task.undated_events or ():
            bank.delete(SEEN, event)
        if task.result is None and task.shares is not None:
            bank.count("expired_retrievals")
        elif task.result and task.shares is None:
            bank.count("expired_outcomes")


def _window_s(bank: BankState) -> float:
    return bank.settings.join_window_days * DAY_S
