"""`train watch`: runs each loop when it is due, tries what passes the gate, and settles the canary."""

import time
from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from keepworth.calls.activity import Cursor
from keepworth.calls.releases import ListReleases, PromoteRelease, ReleaseView, RollBackRelease, ShowRelease
from keepworth.schemas.errors import ConflictError, InvalidError, UnavailableError
from keepworth.schemas.events import Correct, Erase, Event, Forget, Outcome, Turn
from keepworth.schemas.settings import Settings
from keepworth.schemas.stored.releases import FORMAT, Stage, Version
from keepworth.sdk.client import Keepworth
from keepworth.streams import metrics
from keepworth.streams.models.chat import RefusedPromptError
from keepworth.streams.storage.files import write_whole
from keepworth.trainer.data import datasets
from keepworth.trainer.releases import canary
from keepworth.trainer.runs import commands
from keepworth.trainer.runs.run import Show, TooFewBanksError
from keepworth.trainer.runs.workspace import Store

_RETRIED = (ConflictError, InvalidError, RefusedPromptError, UnavailableError)
TURNS_PER_OUTCOME = 20  # Plain chats give episodes too, but far fewer.
LONGEST_WAIT_S = 86_400


class Failure(Struct):
    """How long a loop waits after a run that failed, and until when."""

    wait_s: float
    until: float = 0.0


class Marks(Struct):
    """When each loop last finished, in Unix seconds."""

    guideline: float = 0.0
    policy: float = 0.0
    v: Version = FORMAT
    failed: dict[Stage, Failure] = {}


class Counts(Struct):
    outcomes: int = 0
    failures: float = 0.0
    corrections: int = 0
    turns: int = 0

    def add(self, event: Event) -> None:
        if isinstance(event, Outcome):
            self.outcomes += 1
            self.failures += 1 - event.success
        self.corrections += isinstance(event, Correct | Forget)
        self.turns += isinstance(event, Turn) and event.role == "user"

    @property
    def episodes(self) -> int:
        """Roughly how many episodes they give. A task's own turns do not count again beside its outcome."""
        return self.corrections + max(self.outcomes, self.turns // TURNS_PER_OUTCOME)

    @classmethod
    def total(cls, parts: "Collection[Counts]") -> "Counts":
        return cls(*map(sum, zip(*map(astuple, parts), strict=True)))

    def rise_over(self, earlier: "Counts") -> float:
        """The larger rise, of failures or of corrections, per outcome."""
        if not (self.outcomes and earlier.outcomes):
            return 0.0
        return max(
            self.failures / self.outcomes - earlier.failures / earlier.outcomes,
            self.corrections / self.outcomes - earlier.corrections / earlier.outcomes,
        )


class Signals:
    """Counts `before` and `after` the last MGI, and since the last GMPO. By bank, as one may be erased."""

    def __init__(self, marks: Marks) -> None:
        self.marks = marks
        self.before: dict[bytes, Counts] = defaultdict(Counts)
        self.after: dict[bytes, Counts] = defaultdict(Counts)
        self.since_policy: dict[bytes, Counts] = defaultdict(Counts)

    def add(self, event: Event) -> None:
        if isinstance(event, Erase):
            for counts in (self.before, self.after, self.since_policy):
                counts.pop(event.key, None)
            return
        (self.after if event.received > self.marks.guideline else self.before)[event.key].add(event)
        if event.received > self.marks.policy:
            self.since_policy[event.key].add(event)


def due(signals: Signals, settings: Settings, now: float) -> list[Stage]:
    """The guideline goes first, since the adapter is trained to follow it."""
    sides = signals.before, signals.after, signals.since_policy
    before, after, fresh = (Counts.total(side.values()) for side in sides)
    marks, least = signals.marks, settings.watch_outcomes
    late = after.episodes >= least and now - marks.guideline >= settings.watch_guideline_s
    found: list[Stage] = []
    if late or (after.outcomes >= least and after.rise_over(before) >= settings.watch_rise):
        found.append("guideline")
    if settings.policy_model and fresh.episodes >= least and now - marks.policy >= settings.watch_policy_s:
        found.append("policy")
    return found


class Watcher:
    """All that it must remember is in the journal or its folder, so it can be killed at any moment.

    It reads the journal from the start when it begins to count something else, and else only what is new.
    """

    def __init__(self, store: Store, say: Show) -> None:
        self._store, self._settings, self._say = store, store.settings, say
        self._path = store.folder / "watch.json"
        self._problem = ""
        self._tally: Signals | canary.CanaryOutcomes | None = None
        self._cursor: Cursor | None = None

    def watch(self) -> None:
        while True:
            try:
                self.tick(patient=True)
                self._problem = ""
            except _RETRIED as error:
                if self._problem != (problem := str(error)):
                    self._say(f"Trying again later: {problem}")
                self._problem = problem
            time.sleep(self._settings.watch_poll_s)

    def tick(self, *, patient: bool = False) -> None:
        """If `patient`, a loop whose last run failed sits out its wait."""
        marks = msgspec.json.decode(self._path.read_bytes(), type=Marks) if self._path.exists() else Marks()
        with self._store.locked(), self._store.connect() as kw:
            self._store.tidy(kw)
            serving, now = kw.call(ListReleases(limit=0)).serving, datetime.now(UTC)
            if serving.canary:
                outcomes = self._tally
                if not isinstance(outcomes, canary.CanaryOutcomes) or outcomes.serving != serving:
                    outcomes = canary.CanaryOutcomes(serving, self._settings, now)
                self._catch_up(kw, outcomes)
                found = canary.compare(outcomes, self._settings, now)
            else:
                signals, counted_from = self._tally, replace(marks, failed={})
                if not isinstance(signals, Signals) or signals.marks != counted_from:
                    signals = Signals(counted_from)
                self._catch_up(kw, signals)
                stages = due(signals, self._settings, now.timestamp())
        if serving.canary:
            self._settle(found)
            return
        waiting = {stage for stage, each in marks.failed.items() if patient and each.until > now.timestamp()}
        if stage := next((stage for stage in stages if stage not in waiting), None):
            self._run(stage, marks)

    def _run(self, stage: Stage, marks: Marks) -> None:
        """A failure is written down, so that the wait also holds if it ends the process."""
        try:
            view = self._train(stage)
        except Exception:
            last = marks.failed.get(stage, Failure(self._settings.watch_poll_s))
            wait_s = min(2 * last.wait_s, LONGEST_WAIT_S)
            marks.failed[stage] = Failure(wait_s, time.time() + wait_s)
            write_whole(self._path, msgspec.json.encode(marks))
            raise
        if view and view.release.verdict.passed and not self._was_rolled_back(view):
            self._promote(view.id, self._settings.canary_share)
        else:
            metrics.TRAINING_RUNS.labels("rejected").inc()
        marks.failed.pop(stage, None)
        setattr(marks, stage, time.time())
        write_whole(self._path, msgspec.json.encode(marks))

    def _catch_up(self, kw: Keepworth, tally: Signals | canary.CanaryOutcomes) -> None:
        """A tally is kept only with the cursor that ends a whole read, so no event is counted twice."""
        after, self._tally = self._cursor if tally is self._tally else None, None
        self._tally, self._cursor = tally, datasets.read_activity(kw, tally.add, after)

    def _train(self, stage: Stage) -> ReleaseView | None:
        train = commands.train_guideline if stage == "guideline" else commands.train_policy
        try:
            result = train(self._store, lambda _: None)
        except Exception as error:
            if not isinstance(error, TooFewBanksError):
                metrics.TRAINING_RUNS.labels("failed").inc()
            raise
        self._say(f"{result.summary} Report: {result.report}")
        return result.release

    def _was_rolled_back(self, view: ReleaseView) -> bool:
        """MGI may well find the same guideline again, and a rollback must stick."""
        content = view.release.guideline, view.release.adapter
        others = self._store.call(ListReleases(limit=1000)).releases
        return any(
            (o.release.guideline, o.release.adapter) == content for o in others if o.status == "rolled back"
        )

    def _promote(self, name: str, share: float) -> None:
        self._store.call(PromoteRelease(id=name, share=share))
        if share == 1:
            metrics.TRAINING_RUNS.labels("promoted").inc()
        self._say(f"{name} now serves {share:.0%} of banks.")

    def _settle(self, found: canary.CanaryComparison) -> None:
        flagged = self._store.call(ShowRelease(id=found.canary)).erased_banks
        if found.decision == "roll back" or flagged:
            self._store.call(RollBackRelease(id=found.canary))
            metrics.TRAINING_RUNS.labels("rejected").inc()
            reason = (
                "It learned from an erased bank" if flagged else f"Its gain in live outcomes was {found.gain}"
            )
            self._say(f"{found.canary} was rolled back. {reason}.")
        elif found.decision == "promote":
            self._promote(found.canary, 1.0)
