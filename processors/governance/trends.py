"""Sums up traffic by the hour, and compares each memory's latest outcomes with its own record.

When outcome labels break, every memory departs from its record together: that is drift. When the world
changes under a few memories, they fall further than the rest: those are stale.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from keepworth.processors.fold.state import BankState
from keepworth.processors.governance.drift import DRIFT_LIMIT, SUSPECTS, all_moved, suspect_errors
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.events import Retrieval, Turn
from keepworth.schemas.stored.evidence import Evidence, TaskOutcome
from keepworth.schemas.stored.rows import Day
from keepworth.schemas.stored.tables import DAYS, EVIDENCE, STRETCHES
from keepworth.schemas.stored.trends import RECENT_OUTCOMES, RecentOutcomes, SuccessHistory, TrafficTotals

# The reference window is about a week, or a memory's last 1,000 outcomes if that is longer.
REFERENCE_S = 7 * 86_400
REFERENCE_OUTCOMES = 1_000
# The recent sums are halved at this many compared outcomes, or at ten times as many of any kind.
LATEST_OUTCOMES = 400
_RECORD_OUTCOMES = 10
_MAX_UNSETTLED = 20_000
_REVIEW_OUTCOMES = 10
# By a record's length: how far an outcome moves `usual` and `recent`, and the gap that needs a closer look.
_RATES = [(1 / (n + 1), max(4 / (n + 4), 1 / RECENT_OUTCOMES)) for n in range(REFERENCE_OUTCOMES)]
_MIN_GAPS_SQUARED = [(suspect_errors(0) * SuccessHistory(n).error) ** 2 for n in range(REFERENCE_OUTCOMES)]


@lru_cache(maxsize=4096)
def day_key(tenant: str, day: int) -> bytes:
    return DAYS.key(bank_key(tenant, ""), str(day))


def on_event(bank: BankState, event: Turn | Retrieval) -> None:
    tenants, banks = _hour_sums(bank, event.time.timestamp())
    if isinstance(event, Turn):
        tenants.turns += 1
        banks.turns += 1
    else:
        tenants.retrievals += 1
        banks.retrievals += 1


def on_outcome(bank: BankState, new: TaskOutcome, replaced: TaskOutcome | None, received: float) -> None:
    """Count the outcome that now stands for a task, in place of the one that it replaced."""
    latest, expected = bank.totals.latest, new.expected or 0.0
    if received > latest.received:
        latest.received = received
    if replaced is None:
        if int(latest.recent.outcomes) % _REVIEW_OUTCOMES == 0:
            _review(latest)
        _count((*_hour_sums(bank, new.time), latest.recent), 1, new.success, expected)
        return
    _count(_hour_sums(bank, new.time), 1, new.success, expected)
    was_expected = expected if replaced.expected is None else replaced.expected
    _count(_hour_sums(bank, replaced.time), -1, -replaced.success, -was_expected)
    # The recent sums fade, so they may no longer hold all of the old outcome.
    successes = latest.recent.successes + new.success - replaced.success
    latest.recent.successes = min(latest.recent.outcomes, max(0.0, successes))


def _count(each: Sequence[TrafficTotals], outcomes: int, successes: float, expected: float) -> None:
    for sums in each:
        sums.outcomes += outcomes
        sums.successes += successes
        sums.expected += expected


def on_erase(bank: BankState) -> None:
    """Take the bank's traffic out of its tenant's."""
    tenant, latest = bank.row.tenant, bank.totals.latest
    parts: dict[int, list[TrafficTotals]] = defaultdict(list)
    for stretch in bank.scan(STRETCHES):
        for hour, sums in stretch.hours.items():
            parts[hour].append(sums)
    for hour, each in parts.items():
        hours = bank.state.edit(DAYS, day_key(tenant, hour // 24), Day).hours
        left = hours.pop(hour, TrafficTotals()).without(TrafficTotals.total(each))
        if left.turns or left.retrievals or left.outcomes or left.credited:
            hours[hour] = left
        elif hour == latest.hour:
            latest.hour = 0
    if parts and not latest.hour:
        days = bank.state.scan(DAYS, bank_key(tenant, ""))
        latest.hour = max((hour for _, day in days for hour in day.hours), default=0)


def on_credit(bank: BankState, rows: Sequence[Evidence], success: float, time: float) -> None:
    """Note how a task with these memories went, at `time` in Unix seconds. The caller saves the rows."""
    if not rows:
        return
    latest = bank.totals.latest
    worth, gaps, usuals, compared, moved = 0.0, 0.0, 0.0, 0, 0.0
    for row in rows:  # The fold's hottest loop, so the usual case calls nothing.
        history = row.history
        count, usual, recent = history.outcomes, history.usual, history.recent
        gap, has_record = recent - usual, count >= _RECORD_OUTCOMES
        if gap * gap > _MIN_GAPS_SQUARED[count if count < REFERENCE_OUTCOMES else -1]:
            far, fell_alone = _look_closer(bank, row, gap)
            moved += far
            has_record = has_record and not fell_alone  # What stale memories explain is not drift.
        if has_record:
            usuals += usual
            compared += 1
        elif count == _RECORD_OUTCOMES - 1:
            latest.watched += 1
        worth += row.worth
        gaps += gap
        history.outcomes = count + 1
        usual_rate, recent_rate = _RATES[count] if count < REFERENCE_OUTCOMES else _late_rates(history, time)
        history.usual = usual + (success - usual) * usual_rate
        history.recent = recent + (success - recent) * recent_rate
    size = len(rows)
    worth, moved, gaps = worth / size, moved / size, gaps / size
    for each in (*_hour_sums(bank, time), latest.recent):
        each.credited += 1
        each.worth += worth
        each.moved += moved
        each.gap += gaps
        if compared:
            each.compared += 1
            each.drift += success - usuals / compared


def _look_closer(bank: BankState, row: Evidence, gap: float) -> tuple[bool, bool]:
    """Whether a memory is far from its record, and whether it fell further than the rest."""
    latest = bank.totals.latest
    noise = suspect_errors(latest.watched) * row.history.error
    if gap < -noise and not latest.unsettled:
        _suspect(latest, EVIDENCE.key(bank.key, row.id))
    return abs(gap) > max(noise, DRIFT_LIMIT), gap - latest.recent.common_fall < -noise


def _late_rates(history: SuccessHistory, time: float) -> tuple[float, float]:
    """A busy memory's reference follows time, or a storm of outcomes would make any change usual at once."""
    elapsed_s, history.time = time - history.time, max(time, history.time)
    usual_rate = max(1 / history.outcomes, min(elapsed_s / REFERENCE_S, 1 / REFERENCE_OUTCOMES))
    return usual_rate, 1 / RECENT_OUTCOMES


def _review(latest: RecentOutcomes) -> None:
    """Broken labels hit the best memories hardest, so for a while afterwards those would look stale."""
    if latest.recent.compared >= LATEST_OUTCOMES or latest.recent.outcomes >= 10 * LATEST_OUTCOMES:
        latest.recent = latest.recent.halved()
    if all_moved(latest.recent):
        latest.unsettled = min(latest.unsettled + 2 * _REVIEW_OUTCOMES, _MAX_UNSETTLED)
        latest.suspects.clear()
    else:
        latest.unsettled = max(0, latest.unsettled - _REVIEW_OUTCOMES)


def _suspect(latest: RecentOutcomes, key: bytes) -> None:
    latest.suspects.pop(key.hex(), None)  # Reinserting keeps them in the order last seen.
    latest.suspects[key.hex()] = latest.received
    if len(latest.suspects) > SUSPECTS:
        del latest.suspects[next(iter(latest.suspects))]


def _hour_sums(bank: BankState, time: float) -> tuple[TrafficTotals, TrafficTotals]:
    """The tenant's sums for the hour of a Unix time, and the part of them that an erasure would take out."""
    hour = int(time // 3600)
    if hour not in bank.hour_sums:
        assert bank.stretch is not None
        bank.totals.latest.hour = max(bank.totals.latest.hour, hour)
        tenants = bank.state.edit(DAYS, day_key(bank.row.tenant, hour // 24), Day).hours
        banks = bank.stretch.hours
        bank.hour_sums[hour] = (
            tenants.setdefault(hour, TrafficTotals()),
            banks.setdefault(hour, TrafficTotals()),
        )
    return bank.hour_sums[hour]
