"""Events: what the journal holds. They are the same JSON in a file, over HTTP and on Kafka."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from keepworth.schemas import limits
from keepworth.schemas.bank_keys import bank_key

FORMAT = 2
DELETED = "[deleted]"  # What stands in the place of deleted text.
UNDATED = datetime(1, 1, 1, tzinfo=UTC)

Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_CHARS)]
Label = Annotated[str, Meta(max_length=limits.NAME_CHARS)]
Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=0, le=1 << 32)]
Version = Annotated[int, Meta(ge=0, le=1 << 53, description="Refuse the change unless this is the version.")]
Success = bool | Share
Lifetime = Annotated[float, Meta(ge=0, le=1e10)]
Statement = Annotated[str, Meta(min_length=1, max_length=limits.MEMORY_CHARS, pattern=r"\S")]
Scalar = Label | Annotated[int, Meta(ge=-(2**53), le=2**53)] | float | bool | None
Metadata = Annotated[
    dict[Name, Scalar | Annotated[list[Scalar], Meta(max_length=limits.METADATA_VALUES)]],
    Meta(max_length=limits.METADATA_KEYS),
]
Role = Literal["user", "assistant", "system", "tool"]
Op = Literal["add", "replace", "merge", "confirm", "forget"]
Action = Literal[
    "pin", "unpin", "keep", "demote", "archive", "review", "restore", "reset", "boost", "isolate", "confirm"
]


class Envelope(Struct, kw_only=True, omit_defaults=True, gc=False, tag_field="type"):
    """What every event has. Intake fills in all that is missing, so a journaled event is complete."""

    tenant: Label = ""
    bank: Label = ""
    id: Label = ""
    time: datetime = UNDATED
    v: Annotated[int, Meta(ge=0, le=FORMAT, description="The format version.")] = 0
    undated: Annotated[bool, Meta(description="The time is a default, not the sender's.")] = False
    received: Annotated[float, Meta(ge=0, description="When intake saw it, in Unix seconds.")] = 0.0
    mark: Annotated[int, Meta(description="A hash of the content, set by intake.")] = 0
    blanked: Annotated[bool, Meta(description="A deletion has taken text out of it.")] = False
    exported: Annotated[bool, Meta(description="From an export: what came of it may follow.")] = False
    awaited: Annotated[bool, Meta(description="A call waits for its result. Set by intake.")] = False
    new_id: Annotated[bool, Meta(description="The id was made just now, so it was never erased.")] = False

    @property
    def key(self) -> bytes:
        return bank_key(self.tenant, self.bank)


class Verdict(Struct, omit_defaults=True):
    """What the fold made of an event's words, written into it before any of those words are blanked.

    `refused` numbers a round's refused edits, and `echoes` names its turns that repeat a withdrawn memory.
    `same_text` says that an update or correction gave a memory the text that it had. `repeats` has what each
    search for a withdrawn fact found, and for a turn, the withdrawn memories that it repeats.
    """

    refused: list[int] = []
    echoes: list[str] = []
    same_text: bool = False
    repeats: list[list[str]] = []


class Turn(Envelope, kw_only=True, tag="turn"):
    """One message of a conversation. Deleting it also deletes the query and feedback of its `task`."""

    text: str
    role: Role = "user"
    conversation: Label | None = None
    speaker: Label | None = None
    metadata: Metadata | None = None
    task: Name | None = None
    utc_offset_min: Annotated[
        int, Meta(gt=-1440, lt=1440, description="The speaker's time zone. By default, that of `time`.")
    ] = 0
    verdict: Verdict | None = None


class Retrieved(Struct, omit_defaults=True, gc=False):
    """A memory that a task was given. The id may be another store's."""

    id: Name
    score: Annotated[float, Meta(ge=-1e12, le=1e12)] | None = None


class Trace(Struct, omit_defaults=True, gc=False):
    """How Keepworth ranked a retrieval. `background` is the relevance of the tenth best candidate.

    `changed` says that evidence and relevance alone would have served differently. `promoted` says that
    evidence could lift a memory past a better match, which was drawn with the chance `promotion_chance`.
    `displaced` has the memories that evidence sank out of the results, each with the rank that it lost.
    `keys` are those that found the first hit, if it is a lesson.
    """

    background: Share
    changed: bool = False
    promoted: bool = False
    promotion_chance: Share = 0.0
    displaced: Annotated[
        dict[Name, Annotated[int, Meta(ge=1)]], Meta(max_length=limits.MEMORIES_PER_RETRIEVAL)
    ] = {}
    keys: Annotated[list[Name], Meta(max_length=limits.MEMORIES_PER_RETRIEVAL)] | None = None


class Served(Struct, omit_defaults=True, gc=False):
    """What another bank, such as a playbook, gave the task. The task's outcome credits it too."""

    bank: Name
    memories: Annotated[list[Retrieved], Meta(max_length=limits.MEMORIES_PER_RETRIEVAL)]
    arm: Label | None = None
    withheld: Annotated[list[Name], Meta(max_length=limits.MEMORIES_PER_RETRIEVAL)] = []
    trace: Trace | None = None


class Retrieval(Envelope, kw_only=True, tag="retrieval"):
    """The memories that were recalled for a task.

    `no_memory` is the chance that the task had of getting none, and `groups` names the sections, releases and
    ages of what it got. A `relayed` one is another bank's task, which the tenant's rates count there.
    """

    task: Name
    memories: Annotated[list[Retrieved], Meta(max_length=limits.MEMORIES_PER_RETRIEVAL)]
    query: str | None = None
    context: Label | None = None
    arm: Annotated[Label, Meta(description="The experiment arm that served the task.")] | None = None
    withheld: Annotated[list[Name], Meta(max_length=limits.MEMORIES_PER_RETRIEVAL)] = []
    expected: Share | None = None
    trace: Trace | None = None
    also: Annotated[list[Served], Meta(max_length=limits.BANKS_PER_RECALL)] | None = None
    no_memory: Share = 0.0
    groups: Annotated[list[str], Meta(max_length=limits.MEMORIES_PER_RETRIEVAL)] | None = None
    relayed: bool = False


class Outcome(Envelope, kw_only=True, tag="outcome"):
    """How a task went. A later outcome for the same task replaces the earlier one.

    `teach` names the playbook that may learn a lesson from the task. The `feedback` is then taken for the
    operator's word, unless it is `tentative`: a user's or a model's, which needs confirming.
    """

    task: Name
    success: Success
    context: Label | None = None
    weight: Annotated[float, Meta(ge=0, le=1000)] = 1.0
    dimensions: Annotated[dict[Name, Success], Meta(max_length=limits.DIMENSIONS_PER_OUTCOME)] = {}
    response: str | None = None
    reference: str | None = None
    feedback: str | None = None
    expected: Share | None = None
    pooled: Annotated[bool, Meta(description="`expected` is for all contexts: intake knew none.")] = False
    teach: Name | None = None
    tentative: bool = False
    relayed: bool = False


class Case(Envelope, kw_only=True, tag="case"):
    """A task of the bank `source`, for a playbook to learn from. It replaces any earlier of its conversation.

    `task` and `conversation` are opaque. `account` is its trajectory, without the user's names and numbers.
    """

    task: Name
    conversation: Name
    source: Label = ""
    source_task: Label = ""
    success: Share = 0.0
    query: str = ""
    feedback: str = ""
    account: str = ""
    tentative: bool = False


class Retract(Envelope, kw_only=True, tag="retract", forbid_unknown_fields=True):
    """Destroys a playbook's cases of some tasks, named by their conversations, once those are deleted."""

    tasks: Annotated[list[Name], Meta(max_length=limits.TASKS_PER_RETRACTION)]


class Relayed(Envelope, kw_only=True, tag="relayed"):
    """What the bank's events owed to other banks is in the journal, up to the event whose id is `last`."""

    epoch: int
    last: Label
    nothing_to_teach: Count = 0


class Item(Struct, omit_defaults=True, frozen=True):
    """What makes a memory an entry of a key-value store. `value` is a JSON object as text, never redacted.

    No search finds one that is not `indexed`. It expires `ttl_s` after it was last put or renewed.
    """

    key: str
    value: str
    indexed: bool = True
    ttl_s: Lifetime | None = None


class Remember(Envelope, kw_only=True, tag="memory"):
    """A ready-made memory, stored as it is under the id `memory`, or else the event's own.

    A known `memory` is updated. It keeps its section and metadata unless they are given, but not its expiry.
    """

    text: Statement
    section: Name | None = None
    memory: Name | None = None
    metadata: Metadata | None = None
    expires: datetime | None = None
    version: Version | None = None
    verdict: Verdict | None = None
    item: Item | None = None


class Renew(Envelope, kw_only=True, tag="renew"):
    """These items were read, so each that has a time to live starts it again."""

    memories: Annotated[list[Name], Meta(max_length=limits.MEMORIES_PER_RETRIEVAL)]


class Correct(Envelope, kw_only=True, tag="correct"):
    """A person replaces a memory's text."""

    memory: Name
    text: Statement
    version: Version | None = None
    successor: Annotated[Name, Meta(description="In format 1, the id of the new text.")] | None = None
    verdict: Verdict | None = None


class Forget(Envelope, kw_only=True, tag="forget"):
    """A person hides a memory or turn, and whatever in the bank repeats it."""

    memory: Name
    version: Version | None = None
    verdict: Verdict | None = None


class Govern(Envelope, kw_only=True, tag="govern", forbid_unknown_fields=True):
    """A person's decision about some memories. A reset that names none takes the whole bank."""

    action: Action
    memories: Annotated[list[Name], Meta(max_length=limits.MEMORIES_PER_RETRIEVAL)] = []
    amount: Annotated[float, Meta(gt=0, le=1000)] | None = None
    reason: Label | None = None
    versions: Annotated[dict[Name, Version], Meta(max_length=limits.MEMORIES_PER_RETRIEVAL)] = {}


class Delete(Envelope, kw_only=True, tag="delete", forbid_unknown_fields=True):
    """Destroys one of: a memory or turn, a conversation, or all that is dated before a time.

    With `keep_memories`, as retention sends it, `before` destroys only raw text.
    """

    memory: Name | None = None
    conversation: Name | None = None
    before: datetime | None = None
    keep_memories: bool = False
    version: Version | None = None
    verdict: Verdict | None = None

    def __post_init__(self) -> None:
        if sum(named is not None for named in (self.memory, self.conversation, self.before)) != 1:
            raise ValueError("A deletion names exactly one of `memory`, `conversation` and `before`")
        if self.keep_memories and self.before is None:
            raise ValueError("Only a deletion with `before` can keep the memories")
        if self.version is not None and self.memory is None:
            raise ValueError("Only a deletion with `memory` takes a `version`")


class Erase(Envelope, kw_only=True, tag="erase", forbid_unknown_fields=True):
    """Destroys a bank. Intake swaps the name for `erased`, so the permanent marker has no content."""

    erased: Annotated[str, Meta(pattern=r"^([0-9a-f]{32})?\Z")] = ""

    @property
    def key(self) -> bytes:
        return bytes.fromhex(self.erased) if self.erased else bank_key(self.tenant, self.bank)


class Erased(Envelope, kw_only=True, tag="erased"):
    """What a purge leaves of an erased bank's events: tokens, by which they are known if they come again."""

    erased: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
    tokens: bytes

    @property
    def key(self) -> bytes:
        return bytes.fromhex(self.erased)


class Edit(Struct, omit_defaults=True):
    """One change to a bank's memory, with the prompt's numbers resolved to ids.

    The `memories` of an `add` are those that it may outdate: they are marked, never hidden. `id` is that of
    the memory that it writes, and `expires` is when that stops being true.
    """

    op: Op
    text: str = ""
    section: str = ""
    memories: list[str] = []
    turns: list[str] = []
    reason: str = ""
    similar: list[str] = []
    id: str = ""
    expires: datetime | None = None
    refused: Annotated[Label, Meta(description="Why the policy's own checks refused it.")] = ""


class Teaching(Struct, omit_defaults=True):
    """What a playbook learns from one `case`: the `lesson` of that id, which is new if it has a `text`.

    A `trusted` one is the operator's word, and takes over these `keys` from one that has stopped working.
    """

    case: str
    lesson: str
    text: str = ""
    trusted: bool = False
    sharpens: str | None = None
    keys: list[str] = []


class Evolved(Envelope, kw_only=True, tag="evolved"):
    """A policy's verdict on the turns at a bank's cursor. A user asked to forget the `hidden` turns."""

    epoch: int
    round: int
    turns: list[str]
    edits: list[Edit]
    shown: list[str] = []
    release: str = ""
    skipped: str = ""
    prompt_tokens: Count = 0
    completion_tokens: Count = 0
    deletions: int = 0
    hidden: list[str] = []
    lessons: list[Teaching] = []
    verdict: Verdict | None = None

    @property
    def place(self) -> tuple[int, int, int]:
        """The bank's epoch, rounds and deletions when the round began."""
        return self.epoch, self.round, self.deletions


class Dead(Envelope, kw_only=True, tag="dead"):
    """Input that was refused. `raw` is kept only if the bank is known, so that erasure can reach it."""

    reason: str
    source: str = ""
    raw: str = ""


class Dismiss(Envelope, kw_only=True, tag="dismiss"):
    """Removes a dead letter. With `evolve`, a turn that the policy gave up on goes to it again."""

    letter: Name
    evolve: bool = False


class Document(Envelope, kw_only=True, tag="document", forbid_unknown_fields=True):
    """A tenant's record, such as a release. The last one of a name wins; a null body removes it.

    `version` is compared with that field of the body that it replaces.
    """

    shelf: Name
    name: Name
    body: dict[str, Any] | None = None
    version: Version | None = None


class Barrier(Envelope, kw_only=True, tag="barrier"):
    """Asks for every earlier turn of its partition to be evolved now."""


PublicEvent = Turn | Retrieval | Outcome
WritableEvent = PublicEvent | Remember | Renew | Correct | Forget
LessonEvent = Case | Retract | Relayed
DestructiveEvent = Delete | Erase | Erased
Event = (
    WritableEvent | LessonEvent | DestructiveEvent | Govern | Evolved | Dead | Dismiss | Document | Barrier
)

Judged = Turn | Remember | Correct | Forget | Delete | Evolved  # Those that can carry a verdict.

encode_event = msgspec.json.Encoder().encode
_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
decode_event = _decoder.decode


def uncompared_fields(kind: str, memory: object) -> tuple[str, ...]:
    """Those that format 1 ignored. They tell no events apart, so a log that it imported still counts once.

    It had no updates, so an event that names a `memory` is compared whole.
    """
    if kind == "turn":
        return "metadata", "task", "utc_offset_min"
    return ("metadata", "expires") if kind == "memory" and not memory else ()


def type_of(event: Envelope) -> str:
    return str(event.__struct_config__.tag)
