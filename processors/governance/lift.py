"""Lift: how much a memory changes the chance of success.

The model is `success = expected + the bank's offset in the context + the sum of the memories' lifts`, fitted
by a Kalman filter with a diagonal covariance. A slow filter gives verdicts; a fast one, which forgets, ranks.
"""

from collections.abc import Sequence

from keepworth.schemas.stored.evidence import BankOutcomeStats, ContextOffset, Evidence, Task, TaskOutcome

NOISE = 0.22
SLOW_DRIFT = 1e-7
FAST_DRIFT = 2e-4
OFFSET_DRIFT = 5e-5
CONTEXTS_PER_BANK = 128
CALIBRATION_DECAY = 0.999
USUAL_RATE = 0.03
REPAID_SHARE, MAX_REPAID = 0.02, 1.0
SETTLED_OUTCOMES = 75
MAX_FAST_SLOW_GAP = 0.2


def learn(
    stats: BankOutcomeStats, rows: Sequence[Evidence], task: Task, result: TaskOutcome, match_effect: float
) -> None:
    """Update the bank's offset and the rows from what the strength of the match leaves unexplained."""
    level = _level(stats, task.label)
    excess, var = task.excess(result) - match_effect, level.var
    task.errors, task.spreads = (excess - level.offset, excess - level.recent), (var, var)
    slow, fast = update(rows, task, result)
    if level.pending_correction:
        level.pending_correction = _repay(rows, level.pending_correction, slow, fast)
    error, recent_error = task.errors
    _calibrate(stats, level, excess - level.recent - recent_error, recent_error, result.weight)
    level.offset += var * error * slow
    level.recent += var * recent_error * fast
    level.var = var - var * var * slow + OFFSET_DRIFT
    level.clock = task.level_clock = level.clock + 1


def update(rows: Sequence[Evidence], task: Task, result: TaskOutcome) -> tuple[float, float]:
    """Let the rows explain what is still unexplained of the task. Returns the two filters' precisions."""
    (error, recent_error), (spread, recent_spread) = task.errors, task.spreads
    for row in rows:
        error -= row.lift
        spread += row.lift_var
        recent_error -= row.recent
        recent_spread += row.recent_var
    task.errors, task.spreads = (error, recent_error), (spread, recent_spread)
    slow, fast = _precision(spread, result), _precision(recent_spread, result)
    step, recent_step = error * slow, recent_error * fast
    for row in rows:
        var = row.lift_var
        row.lift += var * step
        row.lift_var = var - var * var * slow + SLOW_DRIFT
        var = row.recent_var
        row.recent += var * recent_step
        row.recent_var = var - var * var * fast + FAST_DRIFT
    return slow, fast


def relearn(
    stats: BankOutcomeStats,
    credits: Sequence[tuple[Evidence, int]],
    task: Task,
    old: TaskOutcome,
    new: TaskOutcome,
) -> None:
    """Swap one outcome for another, to first order. `credits` has each row's clock when it was credited."""
    (error, recent_error), (spread, recent_spread) = task.errors, task.spreads
    change = new.success - old.success
    task.errors = error + change, recent_error + change
    slow, fast = _swap(error, spread, old, new), _swap(recent_error, recent_spread, old, new)
    before = _sums(credits)
    for row, clock in credits:
        age = row.clock - clock
        row.lift, row.lift_var = _amended(row.lift, row.lift_var, SLOW_DRIFT, age, *slow)
        # The fast filter takes a correction as news, however old its task. Cap its gap from the slow one,
        # so that a burst of corrections cannot sink a memory.
        low = min(row.recent, row.lift - MAX_FAST_SLOW_GAP)
        high = max(row.recent, row.lift + MAX_FAST_SLOW_GAP)
        recent, row.recent_var = _amended(row.recent, row.recent_var, FAST_DRIFT, 0, *fast)
        row.recent = min(high, max(low, recent))
    level = _level(stats, task.label)
    age = max(0, level.clock - task.level_clock)
    level.recent, _ = _amended(level.recent, level.var, OFFSET_DRIFT, age, *fast)
    level.offset, level.var = _amended(level.offset, level.var, OFFSET_DRIFT, age, *slow)
    if forgotten := 1 - _kept(level.var, OFFSET_DRIFT) ** age:
        moved = zip(level.pending_correction or (0.0, 0.0), before, _sums(credits), strict=True)
        debt, recent_debt = (owed + forgotten * (now - was) for owed, was, now in moved)
        level.pending_correction = debt, recent_debt


def settled(stats: BankOutcomeStats, task: Task, rows: Sequence[Evidence]) -> bool:
    """False while a flood of corrections has moved all lifts one way, so that no verdict rests on it."""
    pending_correction = _level(stats, task.label).pending_correction
    if not pending_correction or not rows:
        return True
    return abs(pending_correction[0]) * NOISE < SETTLED_OUTCOMES * max(row.lift_var for row in rows)


def _sums(credits: Sequence[tuple[Evidence, int]]) -> tuple[float, float]:
    return sum(row.lift for row, _ in credits), sum(row.recent for row, _ in credits)


def _repay(
    rows: Sequence[Evidence], pending_correction: tuple[float, float], slow: float, fast: float
) -> tuple[float, float] | None:
    """Take from the memories served next what late corrections gave to others, since lift is relative.

    The offset has forgotten an old task and cannot take its share of a correction. Without this, refunds that
    always come late would sink every memory.
    """
    debt, recent_debt = pending_correction
    for row in rows:
        paid = _instalment(debt, row.lift_var * slow)
        recent_paid = _instalment(recent_debt, row.recent_var * fast)
        row.lift, row.recent = row.lift - paid, row.recent - recent_paid
        debt, recent_debt = debt - paid, recent_debt - recent_paid
    return (debt, recent_debt) if abs(debt) + abs(recent_debt) > 1e-6 else None


def _instalment(debt: float, gain: float) -> float:
    return max(-MAX_REPAID * gain, min(MAX_REPAID * gain, debt * REPAID_SHARE))


def _calibrate(
    stats: BankOutcomeStats, level: ContextOffset, predicted: float, error: float, weight: float
) -> None:
    """Regress results on what the fast lifts predicted, beyond what they usually predict in the context."""
    unusual = predicted - level.usual
    rate = 1 / (level.clock + 1)
    level.usual += unusual * (rate if rate > USUAL_RATE else USUAL_RATE)
    if level.clock:
        counted = unusual * weight if weight < 1 else unusual
        stats.predicted_x_actual = stats.predicted_x_actual * CALIBRATION_DECAY + counted * (unusual + error)
        stats.predicted_sq = stats.predicted_sq * CALIBRATION_DECAY + counted * unusual


def _level(stats: BankOutcomeStats, context: str | None) -> ContextOffset:
    levels, name = stats.levels, context or ""
    if name not in levels and len(levels) >= CONTEXTS_PER_BANK:
        name = ""
    return levels.get(name) or levels.setdefault(name, ContextOffset())


def _precision(spread: float, result: TaskOutcome) -> float:
    """A weak outcome is a noisy one. A heavy one is still a single observation."""
    trust = result.weight if result.weight < 1 else 1.0
    return trust / (NOISE + trust * spread)


def _swap(error: float, spread: float, old: TaskOutcome, new: TaskOutcome) -> tuple[float, float, float]:
    was, now = _precision(spread, old), _precision(spread, new)
    return (error + new.success - old.success) * now - error * was, was, now


def _kept(var: float, drift: float) -> float:
    return max(0.5, 1 - drift / var)


def _amended(
    mean: float, var: float, drift: float, age: int, step: float, was: float, now: float
) -> tuple[float, float]:
    """An observation's gain shrinks with the variance, and with the drift of each update since."""
    gain = var * (1 + var * was) * _kept(var, drift) ** (age + 1)
    return min(1.0, max(-1.0, mean + gain * step)), max(var / 2, var - gain * gain * (now - was))
