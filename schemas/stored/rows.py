"""Rows: what the fold keeps. They are stored as arrays, so add fields only at the end, with defaults."""

from datetime import datetime
from typing import Any, Literal, cast

from msgspec import Struct, field
from msgspec.structs import replace

from keepworth.schemas.events import UNDATED, Item, Metadata, Retract, Role, Verdict
from keepworth.schemas.stored.trends import HoldoutBet, RecentOutcomes, TrafficTotals
from keepworth.schemas.times import at_offset

MemoryStatus = Literal["active", "outdated", "replaced", "corrected", "forgotten", "deleted", "unconfirmed"]
CURRENT: tuple[MemoryStatus, ...] = ("active", "outdated")
TAUGHT_RELEASE = "taught"  # The `release` of a lesson.


class Row(Struct, array_like=True, gc=False):
    """The base of every stored row."""


class Cut(Row):
    """Events that lie before a position and are dated `before` a time have lost their raw text."""

    position: int
    before: datetime


class DeletionReceipt(Row):
    """What a deletion destroyed. `found` is whether the bank ever had what it named."""

    time: datetime
    position: int
    turns: int = 0
    memories: int = 0
    found: bool = False


class BankRow(Row):
    """A bank's counts and cursors. After an erasure it keeps the epoch and loses the name.

    `erased_received` is when the latest erasure arrived. One of format 1 covers all dated `erased_before` it.
    Its records lie in the stretches from `first_stretch` to `stretch`. `oldest_text` is at most the Unix time
    of the oldest raw text among them. `deletions` leaves out those of retention, and `receipts` has the
    latest few by their events' ids. `watched` has the memories withdrawn of late, each with the number of the
    first turn that is no longer checked for repeating it.

    Its queue of relays runs from `relayed` to `relays`, and `playbooks` are the banks that it has taught. Of
    its `turns`, some are `cases`, the latest of which came before the number `last_case`. `credits` counts
    the outcomes that other banks relayed to it. `pinned` names the memories pinned last, for the core.
    """

    tenant: str
    name: str = ""
    epoch: int = 0
    erased_at: datetime = UNDATED
    erased_position: int = 0
    turns: int = 0
    cursor: int = 0
    rounds: int = 0
    memories: int = 0
    retrievals: int = 0
    outcomes: int = 0
    received: float = 0.0
    pending_tokens: int = 0
    pending_position: int = 0
    pending_received: float = 0.0
    pending_exported: bool = False
    speakers: list[str] = []
    first_stretch: int = 0
    stretch: int = 0
    oldest_text: float | None = None
    deletions: int = 0
    receipts: dict[str, DeletionReceipt] = {}
    cuts: list[Cut] = []
    erased_received: float = 0.0
    erased_before: datetime = UNDATED
    has_hidden: bool = False
    watched: dict[str, int] = {}
    relays: int = 0
    relayed: int = 0
    relay_position: int = 0
    relay_exported: bool = False
    playbooks: list[str] = []
    cases: int = 0
    last_case: int = 0
    credits: int = 0
    pinned: list[str] = []
    prompt_tokens: int = 0
    completion_tokens: int = 0

    @property
    def deleted_position(self) -> int:
        return max((receipt.position for receipt in self.receipts.values()), default=0)

    @property
    def next_round(self) -> tuple[int, int, int]:
        """The `place` that an `evolved` event must have to be applied."""
        return self.epoch, self.rounds, self.deletions


class CaseRow(Row):
    """A task that a playbook was taught. It was `served` these ids there, and its key now finds `lesson`."""

    source: str = ""
    task: str = ""
    success: float = 0.0
    feedback: str = ""
    account: str = ""
    tentative: bool = False
    served: list[str] = []
    lesson: str = ""
    superseded: bool = False


class TurnRow(Row):
    """A turn, linked to its spoken neighbours in the conversation and to the memories that cite it.

    `removed` says whether only its "text" is gone, or "all" that came from it too; the text is then a
    placeholder. `explains` names the memories whose history quotes a policy's reason that cited it.
    `hidden_by` names the withdrawn memories or turns that it repeats, and itself if it was forgotten by name.
    """

    id: str
    number: int
    time: datetime
    role: Role
    text: str
    speaker: str | None = None
    conversation: str | None = None
    previous: str | None = None
    next: str | None = None
    memories: list[str] = []
    hidden: bool = False
    metadata: Metadata | None = None
    task: str | None = None
    removed: Literal["", "text", "all"] = ""
    explains: list[str] = []
    hidden_by: list[str] = []
    revision: int = 0
    utc_offset_min: int = 0
    case: CaseRow | None = None

    @property
    def local_time(self) -> datetime:
        return at_offset(self.time, self.utc_offset_min)

    @property
    def spoken(self) -> bool:
        """System prompts and tool output are kept, but never searched or remembered."""
        return self.role in ("user", "assistant")

    @property
    def withdrawn(self) -> bool:
        """No search may find it, and no policy may read it."""
        return self.hidden or bool(self.removed)


class Change(Row):
    """One line of a memory's history. A `quoted` reason is in a policy's own words."""

    time: datetime
    status: str
    reason: str
    quoted: bool = False


class Memory(Row):
    """One remembered item. It held from `time`, was last said at `confirmed`, and stopped at `until`.

    `written` is when a person last corrected it. `versions` names the rows that hold its earlier texts, each
    of which is a `version_of` it. Its metadata comes from its turns, unless it was given its own. A deleted
    memory leaves a row with a placeholder for its text. `revision` grows with each change of text or status.

    Once it is forgotten, `hidden_by` names the memory that it repeats, if that is why; `displaced` has the
    status that older memories had under it; and `turns_before` counts the bank's turns until then. `given_by`
    is the id of the event in which a person gave its text.
    """

    id: str
    text: str
    section: str
    time: datetime
    confirmed: datetime
    sources: list[str] = []
    speaker: str | None = None
    from_user: bool = True
    release: str = ""
    status: MemoryStatus = "active"
    until: datetime | None = None
    replaces: list[str] = []
    replaced_by: str | None = None
    changes: list[Change] = []
    metadata: Metadata | None = None
    own_metadata: bool = False
    expires: datetime | None = None
    written: datetime | None = None
    versions: list[str] = []
    version_of: str | None = None
    given_by: str | None = None
    hidden_by: str | None = None
    displaced: dict[str, MemoryStatus] = {}
    turns_before: int = 0
    revision: int = 0
    utc_offset_min: int = 0
    keys: int = 0  # How many cases find it, if it is a lesson.
    sharpens: str | None = None  # The lesson that it will replace, once it is confirmed.
    item: Item | None = None  # With one, `time` is when it was first put, and no earlier text is kept.

    @property
    def local_confirmed(self) -> datetime:
        return at_offset(self.confirmed, self.utc_offset_min)

    @property
    def withdrawn(self) -> bool:
        """A person forgot, corrected or deleted it, so no search may find it."""
        return self.status in ("forgotten", "corrected", "deleted")

    @property
    def searchable(self) -> bool:
        return not self.withdrawn and (self.item is None or self.item.indexed)

    @property
    def by_a_person(self) -> bool:
        """Its text was given or corrected, so it does not rest on its sources."""
        return self.release in ("given", "corrected")

    @property
    def last_word(self) -> datetime:
        """When it was last said or corrected. Nothing that was said earlier may undo it."""
        return max(self.confirmed, self.written or self.confirmed)

    def as_of(self, moment: datetime) -> "Memory | None":
        """The memory as it stood then. What a person forgot or corrected stays so at every date."""
        if self.time > moment or self.withdrawn:
            return None
        past = sorted((change for change in self.changes if change.time <= moment), key=lambda c: c.time)
        status = cast("MemoryStatus", past[-1].status) if past else "active"
        return replace(
            self, status=status, confirmed=self.confirmed if self.confirmed <= moment else self.time
        )


class Pending(Row):
    """A turn in the queue for the policy."""

    turn: str
    tokens: int
    position: int


class Conversation(Row):
    last_turn: str | None = None
    last_unspoken: str | None = None


class Seen(Row):
    """An event's content, to tell a retry from a reused id. `time` is None if it was a default.

    `mark` is 0 once the event's text has been deleted. `refused_at` is when a refused event arrived, or a
    dead letter was dismissed: one with this id that arrives later is a new try.
    """

    mark: int
    time: datetime | None
    position: int = 0
    refused_at: float = 0.0


class Result(Row):
    """What became of an event that a call waits for. `next` names the bank's next result.

    `refusal` is the reason for one, and `missing` says that it was for want of what the event named.
    `versions` are those that the event left, and `also` names the other memories that it hid or restored.
    """

    received: float
    next: str = ""
    refusal: str = ""
    missing: bool = False
    versions: dict[str, int] = {}
    also: list[str] = []
    position: int = 0


class ResultQueue(Row):
    """The ends of a bank's chain of results."""

    oldest: str = ""
    newest: str = ""


class DeadLetterRow(Row):
    """A dead letter."""

    id: str
    bank: str
    time: datetime
    reason: str
    source: str = ""
    raw: str = ""
    position: int = 0

    @property
    def skipped_turn(self) -> str | None:
        """The id of the turn, if the letter is for one that the policy gave up on."""
        skipped = self.id.startswith("skipped-") and self.source.startswith("turn ") and not self.raw
        return self.source.removeprefix("turn ") if skipped else None


class RefusedEdit(Struct):
    """Why an edit was refused, and which turns and memories it named. Its text is not kept."""

    bank: str
    time: datetime
    op: str
    reason: str
    turns: list[str]
    memories: list[str]
    release: str


class LatestRefusedEdits(Row):
    latest: list[RefusedEdit] = []


class ReusedTask(Row):
    """A bank's latest task id that seems to stand for many tasks, and when its last outcome arrived."""

    bank: str
    task: str
    outcomes: int
    received: float


class DocumentRow(Row):
    """The latest document of a name."""

    shelf: str
    name: str
    time: datetime
    body: dict[str, Any] | None


class Totals(Row):
    """One tenant's counts in one partition, and its latest baselines by context.

    `bet` is the holdout's against the tenant's young banks. `fallbacks` has the opaque keys of the banks
    whose ranking has fallen back, each with when it last served a task.
    """

    tenant: str
    counts: dict[str, int] = {}
    baselines: dict[str, float] = {}
    latest: RecentOutcomes = field(default_factory=RecentOutcomes)
    bet: HoldoutBet = field(default_factory=HoldoutBet)
    fallbacks: dict[str, float] = {}


class Day(Row):
    """One tenant's traffic in one partition on one day of event time, by hours since 1970."""

    hours: dict[int, TrafficTotals] = {}


class Stretch(Row):
    """The positions of some of a bank's records, each as a step from the one before.

    The raw text in them is dated from `oldest` to `newest`, in Unix seconds, and `turns` may still have some.
    `hours` is what they added to the tenant's traffic, which an erasure takes out again.
    """

    steps: list[int] = []
    last: int = 0
    oldest: float | None = None
    newest: float = 0.0
    turns: list[str] = []
    hours: dict[int, TrafficTotals] = {}


class Tombstone(Row):
    """The position of the latest deletion of a conversation, memory or task, and whether it ever existed."""

    position: int
    found: bool = True


class KeptVerdict(Row):
    """A verdict that the event at a position does not carry yet."""

    position: int
    verdict: Verdict


class Purge(Row):
    """A note that the stores still hold bytes that a bank has lost, and in which stretches of the journal.

    The `retractions` take the same out of the playbooks that the bank taught.
    `tokens` are for the journal to keep in the place of erased events, the latest erasure's first.
    """

    position: int
    stretches: list[int] = []
    retractions: list[Retract] = []
    tokens: bytes = b""


class KeptOut(Row):
    """Some of the tokens by which a bank knows its erased and deleted events, packed."""

    erased: bytes = b""
    deleted: bytes = b""
