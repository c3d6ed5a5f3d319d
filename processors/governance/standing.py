"""A memory's standing: the verdicts of evidence, people's decisions, and what a new memory starts with."""

from collections.abc import Sequence
from datetime import datetime
from statistics import fmean

from keepworth.processors.fold.state import BankState
from keepworth.processors.governance import holdout, promotion, worth
from keepworth.schemas.events import Edit, Govern
from keepworth.schemas.settings import FoldSettings
from keepworth.schemas.stored.evidence import (
    PRIOR_VAR,
    RECENT_PRIOR_VAR,
    BankOutcomeStats,
    Evidence,
    Review,
    SampleSums,
    Standing,
    Trial,
)
from keepworth.schemas.stored.rows import Change
from keepworth.schemas.stored.tables import EVIDENCE, OUTCOME_STATS, REVIEWS
from keepworth.schemas.stored.trends import SuccessHistory

# A verdict needs two standard deviations and lapses under one, so that it does not flicker.
VERDICT_SDS, LAPSE_SDS, ARCHIVE_SDS = 2.0, 1.0, 4.0
# The fast filter finds a memory that went stale long before the slow one can, but it wanders more.
STALE_SDS = 2.5
# A memory that fails on close matches is sunk long before `min_retrievals`, so this verdict takes only a
# share of those. As a check on the model, it also requires that most of the memory's tasks failed.
UNSOUND_BELOW, UNSOUND_LAPSES_AT, UNSOUND_MAX_WORTH, UNSOUND_RETRIEVALS_SHARE = 0.06, 0.5, 0.25, 0.2
ADAPTIVE_OUTCOMES, ADAPTIVE_MARGIN = 1_000, 0.15
KEPT_RETRIEVALS = 100
KEPT_CHANGES = 20
NEIGHBOURS, NEIGHBOUR_TRUST = 5, 0.5
BOOST_LIFT = 0.05
_LISTED_PINS = 32


def judge(
    bank: BankState, stats: BankOutcomeStats, rows: Sequence[Evidence], arm: str | None, time: datetime
) -> None:
    """Move memories between neutral, preferred and review. Archive only in a task served under `govern`."""
    settings = bank.settings
    bounds = None if settings.verdicts == "lift" else _thresholds(stats, settings)
    governed = arm is not None and arm.partition("/")[0] == "govern"
    for row in rows:
        if row.sound_log_ratio:
            verdict = _verdict(row, stats, bounds, settings.min_retrievals)
        elif row.retrievals >= settings.min_retrievals:
            verdict = _worth_verdict(row, *bounds) if bounds else _lift_verdict(row)
        else:
            continue
        if verdict != row.standing:
            _follow(bank, row, verdict, bounds, time)
        if governed and verdict == "review" and _beyond_doubt(row, settings):
            move(bank, row, "archived", time, f"it stayed harmful under review: {_grounds(row, None)}")


def _thresholds(stats: BankOutcomeStats, settings: FoldSettings) -> tuple[float, float]:
    if settings.verdicts != "adaptive" or not stats.latest:
        return settings.low_worth, settings.high_worth
    rate = sum(stats.latest) / 255 / len(stats.latest)
    low, high = (min(0.9, max(0.1, rate + side * ADAPTIVE_MARGIN)) for side in (-1, 1))
    return low, high


def note_success(stats: BankOutcomeStats, success: float) -> None:
    stats.latest = stats.latest[1 - ADAPTIVE_OUTCOMES :] + bytes([round(255 * success)])


def move(bank: BankState, row: Evidence, standing: Standing, time: datetime, reason: str) -> None:
    if standing != row.standing:
        bank.count(f"became_{standing}")
        if standing == "review":
            bank.put(REVIEWS, row.id, Review(bank.row.name, row.id, time, reason))
        elif row.standing == "review":
            bank.delete(REVIEWS, row.id)
    row.standing = standing
    if standing in ("demoted", "archived"):
        row.trial = None
    _note(row, time, standing, reason)


def keep(bank: BankState, row: Evidence, time: datetime, reason: str) -> None:
    """Clear a memory. It takes fresh evidence to bring it back under review."""
    row.kept_until, row.trial = row.clock + KEPT_RETRIEVALS, None
    row.sound_log_ratio = max(0.0, row.sound_log_ratio)
    move(bank, row, "neutral", time, reason)


def on_govern(bank: BankState, event: Govern) -> None:
    """Apply a person's decision. A reset that names no memory resets the whole bank."""
    stats = bank.edit(OUTCOME_STATS, "", BankOutcomeStats)  # Readers look for evidence only if it exists.
    names = list(dict.fromkeys(event.memories))
    if event.action == "reset" and not names:
        names = sorted(row.id for row in bank.scan(EVIDENCE))
        holdout.restart(bank, stats)
    reason = event.reason or "a person decided so"
    for row in worth.open_rows(bank, names):
        row.decisions += 1
        _decide(bank, row, event, reason)


def on_new_memory(bank: BankState, name: str, edit: Edit) -> None:
    """A merged memory says what its parts said, so it takes their evidence. A replacement is another
    claim, so it takes only a pin: the old claim's failures are often why it was replaced."""
    parts = [row for old in edit.memories if edit.op != "add" and (row := bank.get(EVIDENCE, old))]
    if edit.op == "merge" and parts:
        _merge(bank, worth.open_rows(bank, [name])[0], parts, len(set(edit.memories)))
    elif bank.settings.cold_start == "similar":
        _start_from_neighbours(bank, name, [other for other in edit.similar if other not in edit.memories])
    if any(part.pinned for part in parts):
        _set_pinned(bank, worth.open_rows(bank, [name])[0], True)


def forgive(bank: BankState, name: str, time: datetime, reason: str) -> None:
    """The cause of a memory's failures is gone, so they stop counting against it."""
    row = bank.get(EVIDENCE, name)
    if row and (min(row.lift, row.recent, row.sound_log_ratio) < 0 or row.standing == "review"):
        row.lift, row.recent, row.sound_log_ratio = (
            max(0.0, x) for x in (row.lift, row.recent, row.sound_log_ratio)
        )
        row.lift_var, row.recent_var = PRIOR_VAR, RECENT_PRIOR_VAR
        if row.standing == "review":
            move(bank, row, "neutral", time, reason)
        bank.put(EVIDENCE, name, row)


def drop_evidence(bank: BankState, name: str) -> None:
    if bank.get(EVIDENCE, name):
        bank.delete(EVIDENCE, name)
        bank.delete(REVIEWS, name)


def on_status(bank: BankState, name: str, time: datetime, *, current: bool) -> None:
    """A memory that no longer holds needs no review, until it is said again."""
    row = bank.get(EVIDENCE, name)
    if row is None or row.standing != "review":
        return
    if not current:
        bank.delete(REVIEWS, name)
    elif bank.get(REVIEWS, name) is None:
        bank.put(REVIEWS, name, Review(bank.row.name, name, time, _grounds(row, None)))


def _verdict(
    row: Evidence, stats: BankOutcomeStats, bounds: tuple[float, float] | None, min_retrievals: int
) -> Standing:
    unsound = not bounds and _unsound(row) and row.retrievals >= UNSOUND_RETRIEVALS_SHARE * min_retrievals
    if unsound and promotion.chance(stats) < 0.5:  # Otherwise memories differ by degree, and lift decides.
        return "review"
    if row.retrievals < min_retrievals:  # Only a review for unsoundness can lapse this early.
        return "neutral" if row.standing == "review" else row.standing
    return _worth_verdict(row, *bounds) if bounds else _lift_verdict(row)


def _unsound(row: Evidence) -> bool:
    limit = UNSOUND_LAPSES_AT if row.standing == "review" else UNSOUND_BELOW
    return row.sound_log_ratio < 0 and row.soundness < limit and row.worth <= UNSOUND_MAX_WORTH


def _lift_verdict(row: Evidence) -> Standing:
    standing, lift, recent = row.standing, row.lift, row.recent
    sds = LAPSE_SDS if standing == "review" else STALE_SDS
    if recent < 0 and recent * recent > sds * sds * row.recent_var:
        return "review"
    sds = LAPSE_SDS if standing == ("preferred" if lift > 0 else "review") else VERDICT_SDS
    if lift * lift <= sds * sds * row.lift_var:
        return "neutral"
    return "preferred" if lift > 0 else "review"


def _worth_verdict(row: Evidence, low: float, high: float) -> Standing:
    return "review" if row.worth < low else "preferred" if row.worth > high else "neutral"


def _follow(
    bank: BankState, row: Evidence, verdict: Standing, bounds: tuple[float, float] | None, time: datetime
) -> None:
    if row.standing in ("demoted", "archived"):
        return
    if verdict != "review" or row.clock >= row.kept_until:
        move(bank, row, verdict, time, _grounds(row, bounds))
    elif row.standing == "preferred":
        move(bank, row, "neutral", time, _grounds(row, bounds))


def _beyond_doubt(row: Evidence, settings: FoldSettings) -> bool:
    harmful = max(row.lift, row.recent) < -ARCHIVE_SDS * row.lift_sd
    waiting = row.standing in ("review", "demoted") and not row.pinned and not row.trial
    return harmful and waiting and row.retrievals >= settings.min_retrievals


def _grounds(row: Evidence, bounds: tuple[float, float] | None) -> str:
    if bounds:
        return (
            f"worth {row.worth:.2f} against {bounds[0]:.2f} and {bounds[1]:.2f} over {row.retrievals} tasks"
        )
    if _unsound(row):
        return f"soundness {row.soundness:.2f} and worth {row.worth:.2f} over {row.retrievals} tasks"
    lift = f"lift {row.lift:+.2f} ± {VERDICT_SDS * row.lift_sd:.2f} over {row.retrievals} tasks"
    return f"{lift}, and {row.recent:+.2f} ± {VERDICT_SDS * row.recent_var**0.5:.2f} of late"


def _note(row: Evidence, time: datetime, status: str, reason: str) -> None:
    row.changes = (*row.changes[1 - KEPT_CHANGES :], Change(time, status, reason))


def _set_pinned(bank: BankState, row: Evidence, pinned: bool) -> None:
    row.pinned = pinned
    others = [name for name in bank.row.pinned if name != row.id]
    bank.row.pinned = [*others[1 - _LISTED_PINS :], row.id] if pinned else others


def _decide(bank: BankState, row: Evidence, event: Govern, reason: str) -> None:
    time = event.time
    match event.action:
        case "pin" | "unpin":
            _set_pinned(bank, row, event.action == "pin")
            _note(row, time, "pinned" if row.pinned else "unpinned", reason)
        case "keep" | "restore":
            keep(bank, row, time, reason)
        case "demote":
            move(bank, row, "demoted", time, reason)
        case "archive":
            move(bank, row, "archived", time, reason)
        case "review":
            row.kept_until = 0
            move(bank, row, "review", time, reason)
        case "isolate":
            row.trial = row.trial or Trial(SampleSums(), SampleSums())
            _note(row, time, "isolated", reason)
        case "reset":
            _reset(row, bank.settings)
            _note(row, time, "reset", reason)
        case "boost":
            _boost(row, event.amount or 1.0)
            _note(row, time, "boosted", reason)
    doubted = ("review", "preferred") if event.action == "reset" else ("review",)
    if event.action in ("reset", "boost") and row.standing in doubted:
        move(bank, row, "neutral", time, f"its evidence changed with a {event.action}")


def _reset(row: Evidence, settings: FoldSettings) -> None:
    row.hits_up = row.hits_down = row.lift = row.recent = row.sound_log_ratio = 0.0
    row.lift_var, row.recent_var, row.history = PRIOR_VAR, RECENT_PRIOR_VAR, SuccessHistory()
    row.retrievals, row.reset_at, row.initial_worth = 0, row.clock, settings.initial_worth
    row.contexts = row.dimensions = row.trial = None


def _boost(row: Evidence, amount: float) -> None:
    """Adds `amount` of success to worth. Lift rises too, and grows less sure, so outcomes can correct it."""
    row.hits_up += amount
    row.sound_log_ratio = max(0.0, row.sound_log_ratio)
    row.lift = min(1.0, row.lift + BOOST_LIFT * amount)
    row.recent = min(1.0, row.recent + BOOST_LIFT * amount)
    row.lift_var, row.recent_var = (max(var, PRIOR_VAR / 2) for var in (row.lift_var, row.recent_var))


def _merge(bank: BankState, row: Evidence, parts: Sequence[Evidence], count: int) -> None:
    """The parts may have served the same tasks, so they are averaged, at half the certainty."""
    row.hits_up = sum(part.hits_up for part in parts) / count
    row.hits_down = sum(part.hits_down for part in parts) / count
    row.retrievals = sum(part.retrievals for part in parts) // count
    row.day = max(part.day for part in parts)
    row.lift = sum(part.lift for part in parts) / count
    row.recent = sum(part.recent for part in parts) / count
    row.sound_log_ratio = sum(part.sound_log_ratio for part in parts) / count
    disagreement = fmean((part.lift - row.lift) ** 2 for part in parts)
    unknown = (count - len(parts)) * PRIOR_VAR
    row.lift_var = min(PRIOR_VAR, 2 * (sum(p.lift_var for p in parts) + unknown) / count + disagreement)
    row.recent_var = max(RECENT_PRIOR_VAR / 2, *(part.recent_var for part in parts))
    for part in parts:  # A merge must not bring back what was put away.
        if part.standing in ("demoted", "archived") and row.standing != "archived" and part.changes:
            move(bank, row, part.standing, part.changes[-1].time, f"it was merged from {part.id}")


def _start_from_neighbours(bank: BankState, name: str, similar: Sequence[str]) -> None:
    """Halfway from neutral to the neighbours' mean, with all of a newcomer's uncertainty."""
    rows = [row for other in similar[:NEIGHBOURS] if (row := bank.get(EVIDENCE, other)) and row.retrievals]
    if rows:
        (new,) = worth.open_rows(bank, [name])
        trust = NEIGHBOUR_TRUST * len(rows) / len(similar[:NEIGHBOURS])
        new.initial_worth += trust * (fmean(row.worth for row in rows) - new.initial_worth)
        new.lift = new.recent = trust * fmean(row.lift for row in rows)
