"""Memories as users see them."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from keepworth.schemas.events import Metadata, Role
from keepworth.schemas.stored.evidence import Standing

ListedStatus = Literal[
    "active", "outdated", "replaced", "corrected", "forgotten", "archived", "expired", "unconfirmed"
]
Order = Literal["newest", "highest_lift", "lowest_lift", "most_used"]


class MemoryView(Struct, kw_only=True):
    """An id from another store has no text here. `lift_low` to `lift_high` is two standard deviations.

    `status` is the text's own, "archived" or "expired". `standing` is what evidence or a person made of the
    memory. `soundness` is the chance that it is right, once a task from `recall` or `rerank` has judged it.
    An earlier text of a memory has an id of its own, and names that memory in `version_of`. `keys` counts the
    tasks by whose queries a lesson is found. A change that is given this `version` is refused if anyone has
    changed the memory since.
    """

    id: str
    version: int = 0
    text: str = ""
    status: str = "active"
    section: str = ""
    speaker: str | None = None
    sources: list[str] = []
    time: datetime | None = None
    until: datetime | None = None
    replaces: list[str] = []
    replaced_by: str | None = None
    version_of: str | None = None
    metadata: Metadata = {}
    expires: datetime | None = None
    release: str = ""
    keys: int = 0
    worth: float = 0.5
    lift: float = 0.0
    lift_low: float = 0.0
    lift_high: float = 0.0
    recent_lift: float = 0.0
    soundness: float | None = None
    retrievals: int = 0
    standing: Standing = "neutral"
    pinned: bool = False
    isolated: bool = False

    @property
    def state(self) -> str:
        """Status, standing and marks in a few words."""
        words = [self.status, self.standing, "pinned" * self.pinned, "isolated" * self.isolated]
        return " ".join(dict.fromkeys(w for w in words if w not in ("", "active", "neutral"))) or "active"


class TurnView(Struct):
    id: str
    time: datetime
    role: Role
    text: str
    speaker: str | None
    conversation: str | None
    metadata: Metadata = {}


class ChangeView(Struct):
    time: datetime
    status: str
    reason: str


class ServedView(Struct):
    task: str
    success: float
    time: datetime


class LessonSource(Struct):
    """A task that taught a lesson."""

    bank: str
    task: str
    time: datetime
    success: float


class SliceView(Struct):
    worth: float
    retrievals: int


class Explanation(Struct, kw_only=True):
    """Where a memory came from, and why it stands as it does. `tasks` are the last few, newest first."""

    memory: MemoryView
    turns: list[TurnView]
    replaces: list[MemoryView]
    replaced_by: MemoryView | None
    changes: list[ChangeView]
    tasks: list[ServedView]
    contexts: dict[str, SliceView]
    dimensions: dict[str, SliceView]
    taught_by: list[LessonSource] = []

    @property
    def versions(self) -> list[MemoryView]:
        """Those of `replaces` that are its own earlier texts, oldest first."""
        return [old for old in self.replaces if old.version_of == self.memory.id]
