"""Rows of governance: what outcomes have taught about each memory."""

from collections.abc import Iterable
from datetime import datetime
from math import log, sqrt, tanh
from typing import Literal

from msgspec import field

from keepworth.schemas.events import Served, Trace
from keepworth.schemas.stored.rows import Change, Memory, Row, TurnRow
from keepworth.schemas.stored.trends import HoldoutBet, SuccessHistory

Standing = Literal["neutral", "preferred", "review", "demoted", "archived"]
CheckState = Literal["passing", "doubtful", "fallback"]
PRIOR_VAR = 0.005
RECENT_PRIOR_VAR = 0.025
PRIOR_SOUNDNESS = 0.85
HOLDOUT, NO_MEMORY = "holdout", "no-memory"
RUNNING_VALUES = 200
_PRIOR_LOG_ODDS = log(PRIOR_SOUNDNESS / (1 - PRIOR_SOUNDNESS))


def sigmoid(log_odds: float) -> float:
    return 0.5 + 0.5 * tanh(log_odds / 2)


class SampleSums(Row):
    """Enough of a sample for its mean and the mean's variance."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, parts: Iterable["SampleSums"], less: "SampleSums | None" = None) -> "SampleSums":
        whole = cls(-less.count, -less.total, -less.squares) if less else cls()
        for part in parts:
            whole.count += part.count
            whole.total += part.total
            whole.squares += part.squares
        return whole

    def add(self, value: float, times: int = 1) -> None:
        self.count += times
        self.total += times * value
        self.squares += times * value * value

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0.0

    @property
    def mean_var(self) -> float:
        """Counts two more values of the widest spread, so that a few alike do not look certain."""
        scatter = max(0.0, self.squares - self.total * self.mean)
        return (scatter + 0.5) / (self.count + 2) / max(1, self.count)


class Slice(Row):
    """A memory's counters in one context or dimension. They decay on the memory's clock, when next used.

    `surprise / tasks` is how much better the slice's tasks went than lift predicted.
    """

    hits_up: float = 0.0
    hits_down: float = 0.0
    retrievals: int = 0
    surprise: float = 0.0
    tasks: float = 0.0
    clock: int = 0
    day: float = 0.0

    @property
    def worth(self) -> float:
        total = self.hits_up + self.hits_down
        return self.hits_up / total if total > 0 else 0.5


class Trial(Row):
    """An isolation test: success less its baseline, in tasks given the memory and tasks denied it."""

    given: SampleSums
    denied: SampleSums


class Evidence(Row, omit_defaults=True):
    """The counters of one id: a memory's, a turn's or another store's.

    `lift` is the slow estimate, for verdicts; `recent` is the fast one, for ranking. `clock` counts credits
    and, unlike `retrievals`, survives a reset. `served` is a packed log of the latest tasks.
    `sound_log_ratio` says how much likelier its outcomes were if it is sound. `decisions` counts people's
    decisions on it. No default is a list or dict, which the garbage collector would have to track.
    """

    id: str
    hits_up: float = 0.0
    hits_down: float = 0.0
    retrievals: int = 0
    lift: float = 0.0
    lift_var: float = PRIOR_VAR
    recent: float = 0.0
    recent_var: float = RECENT_PRIOR_VAR
    clock: int = 0
    history: SuccessHistory = field(default_factory=SuccessHistory)
    served: bytes = b""
    standing: Standing = "neutral"
    changes: tuple[Change, ...] = ()
    contexts: dict[str, Slice] | None = None
    dimensions: dict[str, Slice] | None = None
    initial_worth: float = 0.5
    day: float = 0.0
    pinned: bool = False
    kept_until: int = 0
    reset_at: int = 0
    trial: Trial | None = None
    sound_log_ratio: float = 0.0
    decisions: int = 0

    @staticmethod
    def blank(id: str, initial_worth: float) -> "Evidence":
        """For an id that no outcome has credited."""
        return Evidence(id, initial_worth=initial_worth)

    @property
    def worth(self) -> float:
        total = self.hits_up + self.hits_down
        return self.hits_up / total if total > 0 else self.initial_worth

    @property
    def lift_sd(self) -> float:
        return sqrt(self.lift_var)

    @property
    def soundness(self) -> float:
        """The chance that the memory is right."""
        return sigmoid(_PRIOR_LOG_ODDS + self.sound_log_ratio)

    @property
    def boosted(self) -> bool:
        """Whether a person has raised its lift since the last reset."""
        decisions = (c.status for c in reversed(self.changes) if c.status in ("boosted", "reset"))
        return next(decisions, None) == "boosted"


def version_of(row: Memory | TurnRow | None, evidence: Evidence | None) -> int:
    """It grows when an id's text or status changes, or a person decides on it, and never with an outcome."""
    return (row.revision if row else 0) + (evidence.decisions if evidence else 0)


class TaskOutcome(Row, omit_defaults=True):
    """What a task keeps of its outcome. `time` is in Unix seconds."""

    success: float
    time: float
    undated: bool
    weight: float = 1.0
    context: str | None = None
    dimensions: dict[str, float] | None = None
    expected: float | None = None


class Match(Row):
    """The memories that one ranked retrieval added to a task, in order, and the first one's relevance.

    `displaced` is the trace's. `steps` is how far the outcome moved the `sound_log_ratio` of the `names` and
    then of those, and `outage` is the chance that there was one.
    """

    names: list[str]
    best: float
    background: float
    displaced: dict[str, int] = {}
    steps: list[float] = []
    outage: float = 0.0


class Sharing(Row):
    """A task's part in other banks. What they served is `unsent` until it has an outcome."""

    unsent: list[Served] = []
    credited: list[str] = []
    teach: str | None = None
    outcome_at: int = 0


class Task(Row, omit_defaults=True):
    """A task's retrievals and outcome, kept for the join window.

    `shares` is None until a retrieval comes. `clocks` has, in the same order, each memory's clock when it
    was credited. `errors` and `spreads` are the two lift filters' innovations and their variances.
    `turns` is its trajectory, and `query_at` the journal position of its first retrieval. What most tasks
    have is in tuples, since the garbage collector would go on tracking lists.
    """

    previous: str | None
    shares: dict[str, float] | None = None
    result: TaskOutcome | None = None
    expected: float | None = None
    clocks: tuple[int, ...] = ()
    errors: tuple[float, float] = (0.0, 0.0)
    spreads: tuple[float, float] = (0.0, 0.0)
    level_clock: int = 0
    context: str | None = None
    arm: str | None = None
    withheld: list[str] | None = None
    bonuses: list[float] | None = None
    trials: list[str] | None = None
    trace: Trace | None = None
    matches: list[Match] | None = None
    undated_events: tuple[str, ...] | None = None
    turns: list[str] | None = None
    query_at: int = 0
    query_hash: int = 0
    sharing: Sharing | None = None
    relayed: bool = False
    no_memory: float = 0.0
    groups: list[str] | None = None
    later_retrievals: int = 0
    later_outcomes: int = 0

    @property
    def label(self) -> str | None:
        """The context that the task counts under: its outcome's, or else its first retrieval's."""
        return (self.result and self.result.context) or self.context

    @property
    def held_out(self) -> bool:
        return (self.arm or "").startswith(HOLDOUT)

    def excess(self, outcome: TaskOutcome) -> float:
        """How much better the task went than expected."""
        return outcome.success - (self.expected or 0.0)


class Cohort(Row):
    """The tasks that arrived between two times, as a chain from the `newest` back."""

    opened: float
    closed: float
    newest: str | None


class ContextOffset(Row):
    """How a bank's tasks in one context stand against the tenant's baseline, slowly and of late.

    `usual` is the running sum of the fast lifts served, and `pending_correction` what late corrections
    added to lifts.
    """

    offset: float = 0.0
    recent: float = 0.0
    var: float = 0.01
    usual: float = 0.0
    clock: int = 0
    pending_correction: tuple[float, float] | None = None


class RunningMean(Row):
    """The mean and variance of about the latest `RUNNING_VALUES` values."""

    count: int = 0
    mean: float = 0.0
    var: float = 0.0

    def add(self, value: float) -> None:
        self.count = min(self.count + 1, RUNNING_VALUES)
        self.mean += (value - self.mean) / self.count
        self.var += ((value - self.mean) ** 2 - self.var) / self.count


class Calibration(Row):
    """How a bank's success follows the strength of a match, when the memories served are sound.

    `weights` are for a constant, the `best` relevance, its `margin` over the background, and the `ease` of
    the task's context. `outage` is the chance that tasks are failing now whatever is served.
    """

    weights: list[float] = field(default_factory=lambda: [1.5, 0.3, 0.3, 0.0])
    gradient_squares: list[float] = field(default_factory=lambda: [0.0] * 4)
    best: RunningMean = field(default_factory=RunningMean)
    margin: RunningMean = field(default_factory=RunningMean)
    ease: RunningMean = field(default_factory=RunningMean)
    promise: RunningMean = field(default_factory=RunningMean)
    outage: float = 0.0

    @property
    def match_weight(self) -> float:
        return self.weights[1] + self.weights[2]


class PromotionTrial(Row):
    """`score / information` estimates how much success promotion adds."""

    score: float = 0.0
    information: float = 0.0


class BankOutcomeStats(Row, omit_defaults=True):
    """What a bank's outcomes have in common, whatever was retrieved, and the queue of its open tasks.

    `latest` has a byte for each of the latest outcomes, and is kept only for adaptive thresholds. `check` is
    where the comparison with the holdout stands. Of the `joined` tasks, the `relayed` ones are other banks',
    and have arms of their own. `memory_arms` compares tasks with memory and with none, and `groups` sums the
    tasks that were served each section, release or age of memory, with all of them under "".
    """

    joined: int = 0
    predicted_sq: float = 0.0
    predicted_x_actual: float = 0.0
    levels: dict[str, ContextOffset] = {}
    cohorts: list[Cohort] = []
    arms: dict[str, SampleSums] = {}
    latest: bytes = b""
    calibration: Calibration = field(default_factory=Calibration)
    promotion: PromotionTrial = field(default_factory=PromotionTrial)
    bet: HoldoutBet = field(default_factory=HoldoutBet)
    check: CheckState = "passing"
    relayed: int = 0
    relayed_arms: dict[str, SampleSums] = {}
    memory_arms: dict[str, SampleSums] = {}
    groups: dict[str, SampleSums] = {}

    @property
    def trust(self) -> float:
        """How much of what lift predicted has come true here: a regression's slope, with a prior of 0.3."""
        return min(1.0, max(0.05, (self.predicted_x_actual + 0.3) / (self.predicted_sq + 1)))


class Review(Row):
    """A memory that awaits a decision. These rows make up a tenant's queue."""

    bank: str
    id: str
    since: datetime
    reason: str
